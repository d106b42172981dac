"""Early checks for errors that Snakemake or Slurm would report as a traceback or once per job."""

import logging
import subprocess
import sys
import tempfile
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path

from platformdirs import user_cache_path

from dyadcast.errors import DyadcastError
from dyadcast.io.atomic import wrap_write_errors

log = logging.getLogger(__name__)


@contextmanager
def exit_on_error() -> Iterator[None]:
    """End the process with an error's message, where Snakemake would print a traceback."""
    try:
        yield
    except DyadcastError as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(1)


def check_writable(directory: Path) -> None:
    """Create `directory` if necessary, and raise unless a file can be written in it."""
    with wrap_write_errors(directory):
        directory.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=directory).close()


def check_source_cache() -> None:
    """Raise unless the user's cache is writable, which Snakemake requires even in a dry run."""
    check_writable(user_cache_path("snakemake", "snakemake"))


def check_partitions(requests: Collection[tuple[str | None, int]]) -> None:
    """Raise for an unknown Slurm partition, and warn if a GPU job's partition has no GPU.

    Args:
        requests: Each job's comma-separated partitions (None for the default) and GPU count.
    """
    command = ["sinfo", "--all", "--noheader", "--format=%P %G"]
    try:
        output = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    except OSError, subprocess.CalledProcessError:
        return  # another executor, or sbatch will name the problem
    rows = [line.partition(" ") for line in output.splitlines()]
    partitions = {name.removesuffix("*") for name, _, _ in rows}
    gpu_partitions = {name.removesuffix("*") for name, _, resources in rows if "gpu" in resources}
    default = next((name.removesuffix("*") for name, _, _ in rows if name.endswith("*")), "")
    for request, gpu_count in requests:
        names = set((request or default).split(","))
        if request and (unknown := sorted(names - partitions)):
            raise DyadcastError(
                f"Slurm has no partition {unknown[0]!r}. Set gpu_partition and slurm_partition to "
                f"one of {', '.join(sorted(partitions))}."
            )
        # Not an error, since some clusters move a job to a partition that fits it.
        if gpu_count and gpu_partitions.isdisjoint(names):
            message = "Warning: the partition %s has no GPU. Set gpu_partition, or device: cpu."
            log.warning(message, request or default)
