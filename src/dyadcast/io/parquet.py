"""Saving and loading of tracks as Parquet files."""

import json
import math
import operator
import os
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from enum import IntEnum
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from pydantic import BaseModel, FiniteFloat, PositiveInt

from dyadcast.errors import DyadcastError, raise_problems
from dyadcast.io import limits
from dyadcast.io.atomic import write_atomically
from dyadcast.io.reading import (
    check_file,
    check_format_version,
    check_timestamps,
    parse_json,
    wrap_parse_errors,
)
from dyadcast.track import (
    ALL_COLUMNS,
    COLUMNS,
    MAX_DRIFT_PPM,
    UNFILTERED_COLUMNS,
    UNSMOOTHED_COLUMNS,
    CleaningStep,
    ColumnSpec,
    Track,
    describe_missing_column,
)

FORMAT_VERSION = 2  # format 1 differs only in that it never has the UNFILTERED_COLUMNS
_METADATA_KEY = b"dyadcast"
# Files are read and written by row group, so that no second copy of the track is in memory.
_GROUP_ROWS = 8192
_READABLE_COLUMNS = COLUMNS | {name: COLUMNS[part] for part, name in UNFILTERED_COLUMNS.items()}


class _Header(BaseModel):
    """A track's attributes, which are stored as JSON in the schema's metadata."""

    size: tuple[PositiveInt, PositiveInt]
    depth_unit: str
    offset: FiniteFloat
    cleaning: tuple[str, ...]
    provenance: dict[str, Any]


def save_track(track: Track, path: str | os.PathLike[str]) -> None:
    """Write `track` atomically to a Parquet file."""
    header = {"format_version": FORMAT_VERSION}
    header |= {name: getattr(track, name) for name in _Header.model_fields}
    empty_table = _convert_to_table(track.rows(slice(0)))
    with (
        write_atomically(path) as temporary_path,
        pq.ParquetWriter(
            temporary_path,
            empty_table.schema.with_metadata({_METADATA_KEY: json.dumps(header)}),
            compression="zstd",
            use_dictionary=[name for name, spec in COLUMNS.items() if spec.enum_type],
            write_page_checksum=True,
        ) as writer,
    ):
        for start in range(0, len(track), _GROUP_ROWS):
            batch = track.rows(slice(start, start + _GROUP_ROWS))
            writer.write_table(_convert_to_table(batch))


def load_track(
    path: str | os.PathLike[str], columns: Collection[str] | None = None, unsmoothed: bool = False
) -> Track:
    """Load a track from a Parquet file that dyadcast wrote.

    Args:
        path: The file to read.
        columns: The columns to read in addition to `time`. By default, all.
        unsmoothed: Read the final landmarks as they were before smoothing. Landmarks that were
            already filtered on import are unchanged, and `cleaning` still lists those filters.
    """
    columns = _validate_columns(path, columns)
    with _open_track_file(path) as reader:
        reader.validate_timeline()
        return reader.read_groups(reader.group_indices, columns, unsmoothed)


def load_track_batches(
    path: str | os.PathLike[str], columns: Collection[str] | None = None, unsmoothed: bool = False
) -> Iterator[Track]:
    """Yield the result of `load_track` by row group, so that memory use is bounded."""
    columns = _validate_columns(path, columns)
    with _open_track_file(path) as reader:
        reader.validate_timeline()
        for group_index in reader.group_indices:
            yield reader.read_groups([group_index], columns, unsmoothed)


def read_row_group_sizes(path: Path) -> list[int]:
    """Return the number of rows in each row group of a stored track."""
    with _open_track_file(path) as reader:
        return reader.row_counts


def load_row_group(
    path: Path, group_index: int, columns: Collection[str], unsmoothed: bool
) -> Track:
    """Load one row group like `load_track`, but without validating the file's timestamps."""
    with _open_track_file(path) as reader:
        return reader.read_groups([group_index], columns, unsmoothed)


def load_detection_chunk(path: Path) -> Track:
    """Load a chunk of a detection, in which a frame that did not decode has no time."""
    with _open_track_file(path) as reader:
        return reader.read_groups(reader.group_indices, columns=None, unsmoothed=False)


def _validate_columns(
    path: str | os.PathLike[str], columns: Collection[str] | None
) -> list[str] | None:
    """Return the requested column names as a list. A string is one name."""
    if columns is None:
        return None
    names = [columns] if isinstance(columns, str) else list(columns)
    unknown_names = [name for name in names if name not in _READABLE_COLUMNS]
    raise_problems(str(path), [describe_missing_column(name) for name in unknown_names])
    return names


@contextmanager
def _open_track_file(path: str | os.PathLike[str]) -> Iterator[_TrackReader]:
    path = Path(path)
    check_file(path)
    with wrap_parse_errors(path, "not a readable dyadcast track"), path.open("rb") as file:
        yield _TrackReader(path, pq.ParquetFile(file, page_checksum_verification=True))


class _TrackReader:
    """Validates a file's header and sizes on construction, and reads row groups on request."""

    def __init__(self, path: Path, file: pq.ParquetFile) -> None:
        self._path, self._file, self._schema = path, file, file.schema_arrow
        self._header = _parse_header(path, self._schema.metadata or {})
        self.group_indices = range(file.num_row_groups)
        groups = [file.metadata.row_group(index) for index in self.group_indices]
        self.row_counts = [group.num_rows for group in groups]
        limits.FRAME_COUNT.check_value(path, sum(map(abs, self.row_counts)))
        for group in groups:
            limits.UNPACKED_BYTES.check_value(path, group.total_byte_size)

    def validate_timeline(self) -> None:
        """Check `time` and `frame`, before the larger columns are allocated for all rows."""
        row_count = sum(self.row_counts)
        if not row_count:
            raise DyadcastError(f"{self._path}: the track has no rows")
        timeline = Track.create_empty(row_count, self._header.size, ["time", "frame"])
        self._fill_columns(timeline, self.group_indices, {name: name for name in timeline.columns})
        times, frames = timeline.time, timeline.frame
        check_timestamps(self._path, times)
        limits.FRAME_COUNT.check_value(self._path, int(frames.max()) + 1)
        if (np.diff(times) <= 0).any() or (np.diff(frames, prepend=-1) <= 0).any():
            raise ValueError("its times or frame numbers are not strictly increasing")
        if "detect" in self._header.provenance:  # exports write a record per frame of the video
            frame_count = operator.index(self._header.provenance["detect"]["frames"])
            limits.FRAME_COUNT.check_value(self._path, frame_count)
            if frame_count <= frames[-1]:
                raise ValueError(f"it has frame {frames[-1]} of a video of {frame_count} frames")

    def read_groups(
        self, group_indices: Sequence[int], columns: Collection[str] | None, unsmoothed: bool
    ) -> Track:
        """Read the row groups `group_indices`. See `load_track` for the other arguments."""
        requested = _READABLE_COLUMNS.keys() if columns is None else {"time", *columns}
        row_count = sum(self.row_counts[index] for index in group_indices)
        names = [name for name in COLUMNS if name in requested]
        track = Track.create_empty(row_count, self._header.size, names)
        track = replace(track, **dict(self._header))
        for name in UNFILTERED_COLUMNS.values():
            if name in requested and name in self._schema.names:
                spec = _READABLE_COLUMNS[name]
                track.columns[name] = np.empty((row_count, *spec.shape), spec.dtype)

        stored_names = {name: name for name in track.columns}
        if unsmoothed and set(UNSMOOTHED_COLUMNS.values()) <= set(self._schema.names):
            stored_names = {name: UNSMOOTHED_COLUMNS.get(name, name) for name in track.columns}
            undone_steps = CleaningStep.ONE_EURO, CleaningStep.FACE_MEAN
            track.cleaning = tuple(step for step in track.cleaning if step not in undone_steps)
            track.try_record_step(CleaningStep.LIVE_ONE_EURO)
        self._fill_columns(track, group_indices, stored_names)
        return track

    def _fill_columns(
        self, track: Track, group_indices: Sequence[int], stored_names: dict[str, str]
    ) -> None:
        """Fill `track` in place. `stored_names` maps its columns to those of the file."""
        for name, stored_name in stored_names.items():
            actual_type, expected_type = self._schema.field(stored_name).type, _get_arrow_type(name)
            if actual_type != expected_type:
                raise ValueError(f"column {stored_name} is {actual_type}, expected {expected_type}")
        start = 0
        for index in group_indices:
            table = self._file.read_row_group(index, list(stored_names.values()), use_threads=False)
            if len(table) != self.row_counts[index]:
                raise ValueError(
                    f"row group {index} has {len(table)} rows, expected {self.row_counts[index]}"
                )
            rows = slice(start, start + len(table))
            for name, stored_name in stored_names.items():
                track[name][rows] = _decode_column(name, table[stored_name].combine_chunks())
            start = rows.stop


def _parse_header(path: Path, metadata: dict[bytes, bytes]) -> _Header:
    if _METADATA_KEY not in metadata:
        raise DyadcastError(f"{path}: is a Parquet file, but not a dyadcast track")
    fields = parse_json(path, metadata[_METADATA_KEY])
    check_format_version(path, "track", fields, FORMAT_VERSION)
    header = _Header.model_validate(fields)
    limits.FRAME_PIXELS.check_value(path, math.prod(header.size))
    limits.TIME_SECONDS.check_value(path, abs(header.offset))
    drift_ppm = header.provenance.get("drift_ppm", 0)
    if not abs(drift_ppm) <= MAX_DRIFT_PPM:
        raise ValueError(f"drift_ppm is {drift_ppm}, outside ±{MAX_DRIFT_PPM}")
    return header


def _convert_to_table(track: Track) -> pa.Table:
    names = [name for name in ALL_COLUMNS if name in COLUMNS or name in track]
    return pa.table({name: _encode_column(track[name], ALL_COLUMNS[name]) for name in names})


@cache
def _get_arrow_type(name: str) -> pa.DataType:
    spec = _READABLE_COLUMNS[name]
    return _encode_column(np.empty(0, spec.dtype), spec).type


# Arrays are converted through their buffers, since `pa.array` and `to_numpy` import pandas where
# it is installed, which slows every command that saves or loads a track.


def _encode_column(values: np.ndarray, spec: ColumnSpec) -> pa.Array:
    flat = values.ravel()
    data = np.packbits(flat, bitorder="little") if flat.dtype == bool else flat
    arrow_type = pa.from_numpy_dtype(flat.dtype)
    array = pa.Array.from_buffers(arrow_type, len(flat), [None, pa.py_buffer(data)])
    if spec.enum_type:
        return pa.DictionaryArray.from_arrays(array, _encode_member_names(spec.enum_type))
    if spec.shape:
        return pa.FixedSizeListArray.from_arrays(array, math.prod(spec.shape))
    return array


def _encode_member_names(enum_type: type[IntEnum]) -> pa.Array:
    names = [member.name.lower().encode() for member in enum_type]
    offsets = np.cumsum([0, *map(len, names)], dtype=np.int32)
    buffers = [None, pa.py_buffer(offsets), pa.py_buffer(b"".join(names))]
    return pa.Array.from_buffers(pa.string(), len(names), buffers)


def _decode_column(name: str, array: pa.Array) -> np.ndarray:
    spec = _READABLE_COLUMNS[name]
    if array.null_count or (spec.shape and array.values.null_count):
        raise ValueError(f"column {name} has null values")
    if spec.enum_type:
        codes = [spec.enum_type[label.upper()] for label in array.dictionary.to_pylist()]
        return np.array(codes)[np.from_dlpack(array.indices).astype(int)]
    if spec.shape:
        return np.from_dlpack(array.values).reshape(-1, *spec.shape)
    if spec.dtype is np.bool_:
        bits = np.unpackbits(np.frombuffer(array.buffers()[1], np.uint8), bitorder="little")
        return bits[array.offset : array.offset + len(array)]
    return np.from_dlpack(array)
