"""Atomic writes: an output is either complete or absent."""

import csv
import errno
import json
import os
import re
import shutil
import tempfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from dyadcast.errors import DyadcastError

_TEMPORARY_PREFIX = ".writing-"
_TEMPORARY_PATH_COMPONENT = re.compile(re.escape(_TEMPORARY_PREFIX) + r"\w+[/\\]")
_MIN_FREE_BYTES = 2**16


@contextmanager
def write_atomically(path: str | os.PathLike[str]) -> Iterator[Path]:
    """Yield a temporary path for a file or directory, and rename it to `path` on success."""
    path = Path(path)
    with wrap_write_errors(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=path.parent, prefix=_TEMPORARY_PREFIX) as directory:
            temporary_path = Path(directory, path.name)
            try:
                yield temporary_path
            except Exception as error:
                # Each library raises a different exception when the disk is full.
                if not isinstance(error, DyadcastError) and is_disk_full(path.parent):
                    raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC)) from None
                raise
            # Without fsync, a power failure could leave an empty file under the final name.
            for file_path in filter(Path.is_file, Path(directory).rglob("*")):
                with file_path.open("rb+" if os.name == "nt" else "rb") as file:
                    os.fsync(file.fileno())
            temporary_path.replace(path)


@contextmanager
def wrap_write_errors(path: Path) -> Iterator[None]:
    """Convert an `OSError` to a `DyadcastError` that names the final path."""
    try:
        yield
    except OSError as error:
        name = _TEMPORARY_PATH_COMPONENT.sub("", str(path))
        raise DyadcastError(f"{name}: cannot be written: {error.strerror or error}") from None


def get_resume_directory(output_path: Path) -> Path:
    """Return the directory for an output's partial work. Snakemake deletes the output itself."""
    return output_path.with_name(f".{output_path.name}.resume")


def is_disk_full(directory: Path) -> bool:
    """Return whether `directory` exists on a disk with almost no free space."""
    return directory.exists() and shutil.disk_usage(directory).free < _MIN_FREE_BYTES


def find_temporary_directories(directory: Path) -> Iterator[Path]:
    """Yield the temporary directories of killed or running writers under `directory`."""
    # A stage's directory may be a symlink to another disk. Deeper symlinks may form cycles.
    for root in (directory, *filter(Path.is_symlink, directory.glob("*"))):
        for parent, names, _ in os.walk(root):
            yield from (Path(parent, name) for name in names if name.startswith(_TEMPORARY_PREFIX))
            names[:] = [name for name in names if not name.startswith(_TEMPORARY_PREFIX)]


def write_json(path: str | os.PathLike[str], value: Any) -> None:
    """Write indented JSON atomically."""
    with write_atomically(path) as temporary_path:
        temporary_path.write_text(json.dumps(value, indent=2) + "\n", encoding="utf-8")


def write_csv(
    path: str | os.PathLike[str], columns: Sequence[str], rows: Iterable[Mapping[str, Any]]
) -> None:
    """Write a UTF-8 CSV file with a header atomically."""
    with (
        write_atomically(path) as temporary_path,
        temporary_path.open("w", encoding="utf-8", newline="") as file,
    ):
        writer = csv.DictWriter(file, columns, lineterminator="\n")
        writer.writeheader()
        writer.writerows(rows)
