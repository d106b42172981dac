"""Checks that all readers share: existence, limits before allocation, and parser errors."""

import json
import re
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import accumulate
from pathlib import Path
from typing import TYPE_CHECKING, Any, TextIO

from dyadcast.errors import DyadcastError
from dyadcast.io import limits
from dyadcast.io.limits import Limit, Location
from dyadcast.runtime.hashing import compute_short_hash

if TYPE_CHECKING:  # a job that only fingerprints files starts faster without numpy
    import numpy as np

_MIN_PAUSE_SECONDS = 2  # between two frames
_JSON_STRING = re.compile(rb'"(?:[^"\\]++|\\.)*+"?', re.DOTALL)
_DEPTH_CHANGES = dict.fromkeys(b"[{", 1) | dict.fromkeys(b"]}", -1)
_NON_BRACKET_BYTES = bytes(byte for byte in range(256) if byte not in _DEPTH_CHANGES)


@contextmanager
def wrap_parse_errors(location: Location, message: str) -> Iterator[None]:
    """Convert any exception to a `DyadcastError` of the form `location: message (cause)`.

    A library's parser can raise almost any exception for a corrupt file or one of another format.
    """
    try:
        yield
    except DyadcastError, MemoryError:
        raise
    except Exception as error:
        cause = f"{error} is missing" if isinstance(error, KeyError) else str(error)
        cause = " ".join(cause[:300].split()) or type(error).__name__
        raise DyadcastError(f"{location}: {message} ({cause})") from None


def check_file(path: Path) -> None:
    """Raise `DyadcastError` unless `path` is a non-empty regular file."""
    try:
        size = path.stat().st_size
    except FileNotFoundError, NotADirectoryError, ValueError:
        raise DyadcastError(f"{path}: no such file") from None
    except OSError as error:
        raise DyadcastError(f"{path}: {error.strerror}") from None
    if not path.is_file():
        raise DyadcastError(f"{path}: is not a file")
    if not size:
        raise DyadcastError(f"{path}: the file is empty")


def read_bounded_lines(path: Path, file: TextIO) -> Iterator[str]:
    """Yield the lines of `file`, and raise `DyadcastError` at one that exceeds the length limit."""
    while line := file.readline(int(limits.LINE_LENGTH.maximum) + 1):
        limits.LINE_LENGTH.check_value(path, len(line))
        yield line


def check_file_size(path: Path, limit: Limit) -> None:
    """Raise `DyadcastError` unless `path` is a non-empty file of at most `limit` bytes."""
    check_file(path)
    limit.check_value(path, path.stat().st_size)


def read_bytes(path: Path, limit: Limit) -> bytes:
    """Read a non-empty file of at most `limit` bytes."""
    check_file_size(path, limit)
    with wrap_parse_errors(path, "cannot be read"):
        return path.read_bytes()


def fingerprint_file(path: Path) -> str:
    """Return a digest of the file system's metadata on a file, or on a directory's files.

    It includes the inode and ctime, to detect a replacement with the same size and mtime.
    """
    descriptions = []
    for file in sorted(path.rglob("*")) if path.is_dir() else [path]:
        status = file.stat()
        fields = file.name, status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns
        descriptions.append(ascii(fields))
    return compute_short_hash("".join(descriptions), length=32)


def read_json(path: Path) -> Any:
    """Read a JSON file within the limits. The caller wraps syntax errors."""
    return parse_json(path, read_bytes(path, limits.JSON_BYTES))


def parse_json(location: Location, content: bytes) -> Any:
    """Parse JSON within the limits on size and nesting. The caller wraps syntax errors."""
    limits.JSON_BYTES.check_value(location, len(content))
    check_json_nesting(location, content)
    return json.loads(content)


def check_json_nesting(location: Location, content: bytes) -> None:
    """Check the nesting depth of JSON without parsing it."""
    brackets = _JSON_STRING.sub(b"", content).translate(None, _NON_BRACKET_BYTES)
    depths = accumulate(map(_DEPTH_CHANGES.__getitem__, brackets), initial=0)
    limits.NESTING_DEPTH.check_value(location, max(depths))


def check_zip_members(
    location: Location, members: list[zipfile.ZipInfo], limit: Limit = limits.UNPACKED_BYTES
) -> None:
    """Check the members' total declared size, at which zipfile truncates, before unpacking."""
    limit.check_value(location, sum(member.file_size for member in members))
    for member in members:
        # zipfile decompresses the other methods without a bound, and truncates afterwards.
        if member.compress_type not in {zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED}:
            raise DyadcastError(
                f"{location}: unsupported compression method. Zip it again with deflate"
            )


def check_timestamps(location: Location, times: np.ndarray) -> None:
    """Check the count, range and total pauses of (T,) timestamps in seconds.

    Segments are resampled to a regular grid, so one outlier could cost as much as a day of video.
    """
    limits.FRAME_COUNT.check_value(location, len(times))
    limits.TIME_SECONDS.check_value(location, float(abs(times).max()))
    intervals = times[1:] - times[:-1]
    pauses = intervals[intervals >= _MIN_PAUSE_SECONDS]
    limits.PAUSE_SECONDS.check_value(location, float(pauses.sum()))


def check_format_version(location: Location, kind: str, header: Any, newest: int) -> None:
    """Check a stored header's `format_version`. Call this before reading its other keys."""
    version = header["format_version"]
    if type(version) is not int or version < 1:
        raise ValueError(f"invalid format_version {version!r}")
    if version > newest:
        raise DyadcastError(
            f"{location}: {kind} format {version} is newer than this dyadcast reads ({newest}). "
            "Upgrade dyadcast."
        )
