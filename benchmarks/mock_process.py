"""What the mock's benchmarks share: the server as a process of its own, and a client that costs little."""

import asyncio
import json
import os
import subprocess
import sys
import tempfile
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager
from dataclasses import dataclass
from http.client import HTTPConnection
from pathlib import Path
from typing import IO
from urllib.parse import urlsplit

MODEL = "llama-3.1-8b"
_END_OF_STREAM = b"\r\n0\r\n\r\n"


@dataclass
class Mock:
    """Its processor time and memory are read from /proc, so those need Linux."""

    url: str
    pid: int
    errors: IO[str]

    def log(self) -> str:
        self.errors.seek(0)
        return self.errors.read().strip()

    def cpu_s(self) -> float:
        fields = Path(f"/proc/{self.pid}/stat").read_text(encoding="ascii").rpartition(")")[2].split()
        return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")

    def resident_mib(self) -> float:
        pages = int(Path(f"/proc/{self.pid}/statm").read_text(encoding="ascii").split()[1])
        return pages * os.sysconf("SC_PAGE_SIZE") / 2**20

    def metric(self, name: str) -> float:
        connection = HTTPConnection(urlsplit(self.url).netloc)
        connection.request("GET", "/metrics")
        lines = connection.getresponse().read().decode().splitlines()
        connection.close()
        return sum(float(line.split()[-1]) for line in lines if line.startswith((f"{name} ", f"{name}{{")))


@contextmanager
def mock(*flags: str, one_core: bool = False) -> Iterator[Mock]:
    program = "import sys, inferplan.cli; sys.exit(inferplan.cli.main())"
    if one_core:
        program = f"import os; os.sched_setaffinity(0, [{max(os.sched_getaffinity(0))}]); {program}"
    command = [sys.executable, "-c", program, "mock", MODEL, "--port", "0", *flags]
    with (
        tempfile.TemporaryFile("a+", encoding="utf-8") as errors,
        subprocess.Popen(command, stdout=subprocess.PIPE, stderr=errors, encoding="utf-8") as process,
    ):
        try:
            server = Mock(process.stdout.readline().strip().rpartition(" ")[2], process.pid, errors)
            if not server.url:
                sys.exit(server.log())
            yield server
        finally:
            process.terminate()
            process.communicate()


class Connection:
    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self._reader, self._writer = reader, writer

    async def post(self, path: str, body: dict) -> AsyncIterator[bytes]:
        """The response's body as it comes. A stream's is left in HTTP's chunks."""
        data = json.dumps(body).encode()
        self._writer.write(f"POST {path} HTTP/1.1\r\nhost: mock\r\ncontent-length: {len(data)}\r\n\r\n".encode() + data)
        head = await self._reader.readuntil(b"\r\n\r\n")
        if not head.startswith(b"HTTP/1.1 200"):
            raise RuntimeError(head.decode())
        if not body.get("stream"):
            yield await self._reader.readexactly(int(head.partition(b"content-length: ")[2].split()[0]))
            return
        tail = b""
        while tail != _END_OF_STREAM:
            part = await self._reader.read(2**16)
            if not part:
                raise RuntimeError("the stream was cut")
            tail = (tail + part)[-len(_END_OF_STREAM) :]
            yield part


@asynccontextmanager
async def connect(server: Mock) -> AsyncIterator[Connection]:
    address = urlsplit(server.url)
    reader, writer = await asyncio.open_connection(address.hostname, address.port)
    try:
        yield Connection(reader, writer)
    finally:
        writer.close()


def machine() -> str:
    return f"{os.cpu_count()} cores, load average {os.getloadavg()[0]:.1f}"
