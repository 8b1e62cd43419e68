"""This machine's CPU and RAM."""

import contextlib
import json
import math
import os
import platform
import re
import subprocess
import sys
from pathlib import Path

from inferplan import files, units
from inferplan.errors import InferplanError
from inferplan.hardware.detect import tools
from inferplan.hardware.device import Hardware
from inferplan.notes import Note

ROOT = Path("/")
# Bandwidth is given everywhere as the peak, of which a streaming read gets this much (46 of 51 GB/s on DDR4-3200).
_STREAM_SHARE = 0.9
_BUSY_SHARE = 0.25  # of the cores
_PORTABLE_CHASSIS = ("8", "9", "10", "14", "30", "31", "32")  # SMBIOS: portable, laptop, notebook, tablet and the like
_THREAD_VARIABLES = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "VECLIB_MAXIMUM_THREADS")


def cpu() -> Hardware:
    ram_gib = round(usable_ram_gib(), 1)
    cores, name = _cores(), _cpu_name()
    read_gb_s, tflops, busy = _speeds(f"{name}, {cores} cores, {ram_gib} GiB", cores, ram_gib)
    bandwidth_gb_s = round(read_gb_s / _STREAM_SHARE, 1)
    again = f" (delete {_cache_file()} to measure again)"
    if busy:
        again = ", while other programs kept it busy: it is faster than that, and is measured again once it is quiet"
    note = (
        f"no GPU is used; the CPU was measured at {read_gb_s:.3g} GB/s and {tflops:.3g} TFLOPS on "
        f"{units.plural(cores, 'core')}{again}"
    )
    return Hardware(
        "this-cpu",
        ram_gib,
        bandwidth_gb_s,
        tflops,
        stack="cpu",
        link="none",
        title=name,
        count=1,
        host_ram_gib=ram_gib,
        host_bandwidth_gb_s=bandwidth_gb_s,
        notes=(Note("cpu_measured", note),),
    )


def usable_ram_gib() -> float:
    """All of it, or a container's limit."""
    return min([physical_ram_gib(), *_cgroup_memory_gib()])


def physical_ram_gib() -> float:
    if sys.platform == "win32":
        import ctypes

        # MEMORYSTATUSEX: its own length and the load in the first 8 bytes, then the physical total.
        status = (ctypes.c_ulonglong * 8)(64)
        ctypes.windll.kernel32.GlobalMemoryStatusEx(status)
        return status[1] / units.GIB
    if total := re.search(r"^MemTotal:\s*(\d+) kB", read(ROOT / "proc/meminfo"), re.MULTILINE):
        return int(total[1]) * 1024 / units.GIB
    if (size := sysctl("hw.memsize")).isdecimal():
        return int(size) / units.GIB
    return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") / units.GIB


def is_laptop() -> bool:
    """By the firmware's word for the case, which only Linux shows as a file."""
    return read(ROOT / "sys/class/dmi/id/chassis_type") in _PORTABLE_CHASSIS


def sysctl(name: str) -> str:
    # On macOS it lies in /usr/sbin, which jobs and apps often lack in their PATH.
    answers = (tools.optional_output(tool, "-n", name).strip() for tool in ("sysctl", "/usr/sbin/sysctl"))
    return next(filter(None, answers), "")


def read(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8", errors="replace").strip()
    except OSError:
        return ""


def _cgroup_values(file: str) -> list[str]:
    """`file` in this process's control group and in each above it, since the limits of all of them hold."""
    own = re.search(r"^0::/(.*)$", read(ROOT / "proc/self/cgroup"), re.MULTILINE)
    group = Path(own[1] if own else "")
    return [read(ROOT / "sys/fs/cgroup" / folder / file) for folder in (group, *group.parents)]


def _cgroup_memory_gib() -> list[float]:
    limits = [*_cgroup_values("memory.max"), read(ROOT / "sys/fs/cgroup/memory/memory.limit_in_bytes")]
    return [int(limit) / units.GIB for limit in limits if limit.isdecimal()]


def _cores() -> int:
    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    old_style = " ".join(read(ROOT / f"sys/fs/cgroup/cpu/cpu.cfs_{part}_us") for part in ("quota", "period"))
    quotas = (re.fullmatch(r"([1-9]\d*) ([1-9]\d*)", text) for text in (*_cgroup_values("cpu.max"), old_style))
    return min([allowed, *(math.ceil(int(quota[1]) / int(quota[2])) for quota in quotas if quota)])


def _cpu_name() -> str:
    model = re.search(r"^model name\s*:(.+)$", read(ROOT / "proc/cpuinfo"), re.MULTILINE)
    name = model[1] if model else sysctl("machdep.cpu.brand_string") or platform.processor()
    return " ".join(name.split())[:100] or "CPU"


def _cache_file() -> Path:
    folder = os.environ.get("XDG_CACHE_HOME") or os.environ.get("LOCALAPPDATA") or os.path.expanduser("~/.cache")  # noqa: PTH111
    return Path(folder, "inferplan", "cpu.json")


def _speeds(machine: str, cores: int, ram_gib: float) -> tuple[float, float, bool]:
    """GB/s, TFLOPS, and whether the machine was busy when they were measured.

    They are kept, so that answers repeat and a calibration stays valid: a busy machine's only until it is quiet.
    """
    cache, busy = _cache_file(), _is_busy()
    match tools.json_in(read(cache)):
        case {"machine": kept, "read_gb_s": float(read_gb_s), "tflops": float(tflops), "busy": bool(was_busy)}:
            if kept == machine and (busy or not was_busy):
                return read_gb_s, tflops, was_busy
    read_gb_s, tflops = _probe(cores, ram_gib)
    with contextlib.suppress(OSError, InferplanError):
        cache.parent.mkdir(parents=True, exist_ok=True)
        record = {"machine": machine, "read_gb_s": read_gb_s, "tflops": tflops, "busy": busy}
        files.write_text(cache, json.dumps(record))
    return read_gb_s, tflops, busy


def _is_busy() -> bool:
    """By the last minute's load, less this process. That counts every core of the host, even in a container."""
    if sys.platform != "win32":  # which keeps no load average
        with contextlib.suppress(OSError):
            return os.getloadavg()[0] - 1 > _BUSY_SHARE * (os.cpu_count() or 1)
    return False


def _probe(cores: int, ram_gib: float) -> tuple[float, float]:
    # In a process of its own, because BLAS fixes its number of threads when it is loaded.
    buffer_mib = max(16, min(max(512, 16 * cores), int(ram_gib * 1024 / 8)))
    command = [sys.executable, "-P", str(Path(__file__).with_name("probe.py")), str(buffer_mib)]
    environment = os.environ | dict.fromkeys(_THREAD_VARIABLES, str(cores))
    try:
        done = subprocess.run(command, capture_output=True, env=environment, timeout=60, check=True)
        read_gb_s, tflops = map(float, done.stdout.split())
    except (OSError, subprocess.SubprocessError, ValueError):
        raise InferplanError(
            "this CPU's speed could not be measured; name a typical one, such as cpu-32gb, or give a .toml file",
            argument="hardware",
        ) from None
    return read_gb_s, tflops
