"""Temporary memory-mapped arrays, for data that may exceed the machine's memory."""

import logging
import math
import mmap
import os
import shutil
import tempfile
import weakref
from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property
from multiprocessing import context, reduction
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from dyadcast.errors import DyadcastError
from dyadcast.io.downloads import get_cache_directory

log = logging.getLogger(__name__)

DIRECTORY_VARIABLE = "DYADCAST_TMPDIR"
_CHUNK_ROWS = 4096
_RAM_FILE_SYSTEMS = {"tmpfs", "ramfs", "devtmpfs"}


class ArrayFile:
    """An array in a temporary file, to which rows are appended.

    The file has no name, so the operating system frees it however the process ends. It is written
    by system calls, since a full disk kills a process that writes to a mapping (SIGBUS).
    """

    def __init__(self, directory: Path, dtype: DTypeLike, row_shape: tuple[int, ...] = ()) -> None:
        self.directory, self.row_shape = directory, row_shape
        self.dtype: np.dtype[Any] = np.dtype(dtype)
        self.row_bytes = self.dtype.itemsize * math.prod(row_shape)
        self._row_count = 0
        try:
            self._file = tempfile.TemporaryFile(buffering=0, dir=directory)  # noqa: SIM115
        except OSError as error:
            raise _create_write_error(directory, error.strerror) from None
        weakref.finalize(self, self._file.close)

    def __len__(self) -> int:
        return self._row_count

    def append_rows(self, rows: np.ndarray) -> None:
        """Append `rows`, (N, *row_shape), converted to the file's dtype."""
        content = np.ascontiguousarray(rows, self.dtype).reshape(-1).view(np.uint8)
        try:
            while len(content):
                content = content[self._file.write(content) :]
        except OSError as error:
            raise _create_write_error(self.directory, error.strerror) from None
        self._row_count += len(rows)
        vars(self).pop("_mapping", None)

    def map_array(self) -> np.ndarray:
        """Return all rows, which are read on demand. The array keeps the file alive."""
        content = self._mapping if self._row_count else bytearray()
        return np.frombuffer(content, self.dtype).reshape(-1, *self.row_shape)

    def iterate_chunks(self) -> Iterator[np.ndarray]:
        """Yield all rows in chunks, whose copies are small enough for memory."""
        rows = self.map_array()
        for start in range(0, len(rows), _CHUNK_ROWS):
            yield rows[start : start + _CHUNK_ROWS]

    def prefetch_rows(self, starts: np.ndarray, stops: np.ndarray) -> None:
        """Start reading the ranges of rows into the page cache, without waiting for them."""
        if not hasattr(mmap, "MADV_WILLNEED"):
            return
        first_bytes = starts.clip(0) * self.row_bytes // mmap.PAGESIZE * mmap.PAGESIZE
        byte_counts = stops.clip(max=self._row_count) * self.row_bytes - first_bytes
        for first_byte, byte_count in zip(first_bytes.tolist(), byte_counts.tolist(), strict=True):
            if byte_count > 0:
                self._mapping.madvise(mmap.MADV_WILLNEED, first_byte, byte_count)

    @cached_property
    def _mapping(self) -> mmap.mmap:
        try:
            os.fsync(self._file.fileno())  # a network file system reports a full disk only here
            return mmap.mmap(self._file.fileno(), 0)
        except OSError as error:
            raise _create_write_error(self.directory, error.strerror) from None

    def __reduce__(self) -> tuple[Any, ...]:
        """Share the file with a worker process that is being started. Otherwise copy the rows."""
        if os.name == "posix" and context.get_spawning_popen():
            layout = {
                name: value
                for name, value in vars(self).items()
                if name not in ("_file", "_mapping")
            }
            return _open_shared_file, (reduction.DupFd(self._file.fileno()), layout)
        return _copy_to_file, (self.directory, self.map_array())


def _open_shared_file(descriptor: Any, layout: dict[str, Any]) -> ArrayFile:
    file = object.__new__(ArrayFile)
    vars(file).update(layout)
    file._file = os.fdopen(descriptor.detach(), "rb+", buffering=0)
    weakref.finalize(file, file._file.close)
    return file


def _copy_to_file(directory: Path, rows: np.ndarray) -> ArrayFile:
    file = ArrayFile(directory, rows.dtype, rows.shape[1:])
    file.append_rows(rows)
    return file


def choose_temporary_directory(preferred: Path | None = None) -> Path:
    """Return the first writable directory that is not in RAM, and create it if necessary.

    The order is `$DYADCAST_TMPDIR`, `preferred`, the system's temporary directory, /var/tmp and
    dyadcast's cache.
    """
    configured = os.environ.get(DIRECTORY_VARIABLE)
    if configured and not _create_writable_directory(Path(configured)):
        raise DyadcastError(f"{DIRECTORY_VARIABLE}={configured}: is not a writable directory.")
    system_directory = tempfile.gettempdir()
    persistent_directory = "/var/tmp" if os.name == "posix" else None
    candidates = configured, preferred, system_directory, persistent_directory
    for directory in map(Path, filter(None, [*candidates, get_cache_directory()])):
        if _create_writable_directory(directory) and not is_in_ram(directory):
            return directory
    log.warning("No writable disk was found, so the poses stay in RAM. Set %s.", DIRECTORY_VARIABLE)
    return Path(system_directory)


def is_in_ram(directory: Path) -> bool:
    """Return whether `directory` is on one of Linux's RAM-backed file systems."""
    with suppress(OSError):
        mounts = Path("/proc/self/mountinfo").read_text(errors="replace").splitlines()
        device = directory.stat().st_dev
        for fields in map(str.split, mounts):
            if fields[2] == f"{os.major(device)}:{os.minor(device)}":
                return fields[fields.index("-") + 1] in _RAM_FILE_SYSTEMS
    return False


def check_free_space(directory: Path, byte_count: int) -> None:
    """Raise unless the disk of `directory` has `byte_count` bytes free."""
    free_bytes = shutil.disk_usage(directory).free
    if free_bytes < byte_count:
        cause = f"at least {byte_count / 1e9:.3g} GB are needed, and {free_bytes / 1e9:.3g} GB free"
        raise _create_write_error(directory, cause)


def _create_writable_directory(directory: Path) -> bool:
    """Create `directory` if it is missing, and return whether it is writable."""
    with suppress(OSError):
        directory.mkdir(parents=True, exist_ok=True)
    return directory.is_dir() and os.access(directory, os.W_OK)


def _create_write_error(directory: Path, cause: str | None) -> DyadcastError:
    return DyadcastError(
        f"{directory}: cannot hold the temporary file of poses: {cause}. "
        f"Free some disk space, or set {DIRECTORY_VARIABLE} to a directory on another disk."
    )
