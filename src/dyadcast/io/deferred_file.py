"""A file for h5py that hides write errors from HDF5, which ignores some and crashes on others."""

import os
from collections.abc import Buffer, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from dyadcast.io.atomic import write_atomically


class DeferredFile:
    """A binary file whose writes stay in memory until `commit_writes`.

    Only that method can fail on a full disk, and HDF5 never calls it. Call it after each batch of
    data, so that memory use is bounded.
    """

    def __init__(self, file: BinaryIO) -> None:
        self._file = file  # empty and unbuffered
        self._position = self._size = 0
        self._pending: list[tuple[int, bytearray]] = []  # offsets and data, in the order written
        self._pending_end = -1  # the offset after the last of them

    def commit_writes(self) -> None:
        """Write the pending data to the disk. After an `OSError`, the content is unchanged."""
        for offset, data in self._pending:
            self._file.seek(offset)
            written_count = 0
            while written_count < len(data):
                written_count += self._file.write(data[written_count:])
        self._file.truncate(self._size)
        self._pending, self._pending_end = [], -1

    def write(self, data: Buffer) -> None:
        if self._position != self._pending_end:
            self._pending.append((self._position, bytearray()))
        offset, merged = self._pending[-1]
        merged += data
        self._position = self._pending_end = offset + len(merged)
        self._size = max(self._size, self._position)

    def read(self, size: int) -> bytes:
        """Return `size` bytes. As HDF5 expects, those that were never written are zeros."""
        start, stop = self._position, self._position + size
        self._file.seek(start)
        content = bytearray(self._file.read(size).ljust(size, b"\0"))
        for offset, data in self._pending:
            if offset < stop and offset + len(data) > start:
                low, high = max(offset, start), min(offset + len(data), stop)
                content[low - start : high - start] = data[low - offset : high - offset]
        self._position = stop
        return bytes(content)

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> None:
        origins = {os.SEEK_SET: 0, os.SEEK_CUR: self._position, os.SEEK_END: self._size}
        self._position = origins[whence] + offset

    def tell(self) -> int:
        return self._position

    def truncate(self, size: int) -> None:
        self._size = size

    def flush(self) -> None:
        """Do nothing. HDF5 requires this method, but only `commit_writes` may write."""


@contextmanager
def write_deferred(path: Path) -> Iterator[DeferredFile]:
    """Yield an empty file for h5py, and rename it to `path` on success."""
    with write_atomically(path) as temporary_path, temporary_path.open("w+b", buffering=0) as file:
        deferred_file = DeferredFile(file)
        yield deferred_file
        deferred_file.commit_writes()
