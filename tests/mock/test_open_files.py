"""More streams than the process may have files."""

import asyncio
import subprocess
import sys
from urllib.parse import urlsplit

import pytest

pytest.importorskip("resource")

PROGRAM = """
import resource, sys
resource.setrlimit(resource.RLIMIT_NOFILE, (40, int(sys.argv[1])))
from inferplan.mock import MockServer
with MockServer(speed=float("inf")) as server:
    print(server.url, flush=True)
    sys.stdin.read()
"""
STREAMS = 60
BODY = b'{"prompt": "a", "max_tokens": 2, "stream": true}'


async def answers(url):
    """All connect before any asks, so the server needs a file for each."""
    address = urlsplit(url)
    connections = [await asyncio.open_connection(address.hostname, address.port) for _ in range(STREAMS)]

    async def answer(reader, writer):
        writer.write(b"POST /v1/completions HTTP/1.1\r\nhost: a\r\ncontent-length: %d\r\n\r\n%s" % (len(BODY), BODY))
        text = await reader.readuntil(b"[DONE]")
        writer.close()
        return text

    return await asyncio.wait_for(asyncio.gather(*(answer(*each) for each in connections)), 60)


@pytest.mark.parametrize(("hard_limit", "lines"), [(200, 0), (40, 1)])
def test_it_raises_the_limit_or_says_once_that_it_cannot(tmp_path, hard_limit, lines):
    log = tmp_path / "log"
    command = [sys.executable, "-c", PROGRAM, str(hard_limit)]
    with (
        log.open("w") as errors,
        subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=errors, text=True) as process,
    ):
        streams = asyncio.run(answers(process.stdout.readline().strip()))
    assert [stream.split()[1] for stream in streams] == [b"200"] * STREAMS
    assert ["ulimit" in line for line in log.read_text().splitlines()] == [True] * lines
