"""A memory limit for a child process on Linux."""

import resource
from pathlib import Path


def cap_memory(megabytes):
    """Limit this process's address space to its current size plus `megabytes`."""
    mapped = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
    resource.setrlimit(resource.RLIMIT_AS, (mapped + megabytes * 10**6, resource.RLIM_INFINITY))
