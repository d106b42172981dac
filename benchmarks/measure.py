"""Measure the time and memory of commands and calls, and print results with their targets."""

import os
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).parents[1]
DYADCAST = [sys.executable, "-m", "dyadcast"]
# A child inherits its parent's peak memory, so the command is started by this minimal process.
_LAUNCHER = """
import os, sys
redirect = [(os.POSIX_SPAWN_DUP2, 2, 1)]
pid = os.posix_spawnp(sys.argv[1], sys.argv[1:], os.environ, file_actions=redirect)
_, status, usage = os.wait4(pid, 0)
print(usage.ru_utime + usage.ru_stime, usage.ru_maxrss)
sys.exit(bool(status))
"""


class ResourceUsage(NamedTuple):
    cpu_seconds: float
    wall_seconds: float
    peak_megabytes: float

    def format_cpu_and_memory(self) -> str:
        return f"{self.cpu_seconds:.1f} s, {self.peak_megabytes:.0f} MB"


def measure_command(
    command: list, core_count: int | None = 1, cwd: Path | None = None
) -> ResourceUsage:
    """Run a command on `core_count` cores (None for all), and exit if it fails. Requires Linux."""
    cores = sorted(os.sched_getaffinity(0))
    if core_count:
        cores = cores[-core_count:]
    start_time = time.perf_counter()
    result = subprocess.run(
        [sys.executable, "-S", "-c", _LAUNCHER, *map(str, command)],
        capture_output=True,
        cwd=cwd,
        preexec_fn=lambda: os.sched_setaffinity(0, cores),
    )
    wall_seconds = time.perf_counter() - start_time
    if result.returncode:
        sys.exit(f"{command} failed:\n{result.stderr.decode(errors='replace')[-3000:]}")
    cpu_seconds, peak_kilobytes = map(float, result.stdout.split())
    return ResourceUsage(cpu_seconds, wall_seconds, peak_kilobytes / 1024)


def time_call(function: Callable, *arguments, timer: Callable = time.process_time) -> float:
    """Return the seconds that `function(*arguments)` takes, by default in CPU time."""
    start_time = timer()
    function(*arguments)
    return timer() - start_time


def print_result(name: str, value: str, target: str = "") -> None:
    print(f"  {name:<58}{value:>16}   {target}", flush=True)
