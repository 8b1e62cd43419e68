"""CPU seconds that commands take from a cold start, each in a fresh interpreter. `estimate` is allowed 0.5.

    python benchmarks/cold_start.py [--runs N] [--imports]

Bytecode is compiled first, as an installer does. Exits 1 if a median is over the limit. Not for Windows, which does
not report a child's CPU time.
"""

import argparse
import os
import resource
import statistics
import subprocess
import sys
import tempfile

LIMIT_S = 0.5
COMMANDS = (
    "--version",
    "estimate --help",
    "estimate qwen3.8-27b --on g6e.xlarge --weights fp8",
    "estimate qwen3.8-27b --on g6e.xlarge --weights fp8 --json",
    "estimate llama-3.1-8b --on m4-pro",
    "estimate llama-3.1-8b --on l4 --on h100 --on m4-pro",
    "estimate llama-3.3-70b --on rtx-4090",
    "estimate deepseek-v3 --on 8xh100",
)


def run(arguments, environment):
    """The CPU seconds and the stderr of one run."""
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    done = subprocess.run([sys.executable, *arguments], env=environment, capture_output=True, text=True, check=False)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    if done.returncode > 1 or "Traceback" in done.stderr:
        sys.exit(done.stderr)
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime, done.stderr


def print_slowest_imports(environment):
    _, log = run(["-X", "importtime", "-m", "inferplan", *COMMANDS[2].split()], environment)
    rows = [line.removeprefix("import time:").split("|") for line in log.splitlines()[1:]]
    print("\nSlowest imports, in wall-clock ms without what they import:")
    for own_us, _, module in sorted(rows, key=lambda row: -int(row[0]))[:15]:
        print(f"{int(own_us) / 1000:6.1f}  {module.strip()}")


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--runs", type=int, default=7)
    parser.add_argument("--imports", action="store_true", help="also list the slowest imports")
    options = parser.parse_args()
    slowest_s = 0.0
    with tempfile.TemporaryDirectory() as bytecode:
        environment = os.environ | {"PYTHONPYCACHEPREFIX": bytecode, "PYTHONDONTWRITEBYTECODE": ""}
        print("median    most  command")
        for arguments in (["-c", "pass"], *(["-m", "inferplan", *command.split()] for command in COMMANDS)):
            _, *seconds = (run(arguments, environment)[0] for _ in range(1 + options.runs))
            slowest_s = max(slowest_s, statistics.median(seconds))
            print(f"{statistics.median(seconds):6.3f}  {max(seconds):6.3f}  python {' '.join(arguments)}")
        if options.imports:
            print_slowest_imports(environment)
    return slowest_s > LIMIT_S


if __name__ == "__main__":
    sys.exit(main())
