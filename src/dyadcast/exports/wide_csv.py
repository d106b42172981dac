"""Export to CSV with a named column per coordinate, for R and spreadsheets."""

from collections.abc import Iterable
from enum import IntEnum
from pathlib import Path

import numpy as np
import pyarrow as pa
from pyarrow import csv

from dyadcast.io.atomic import write_atomically
from dyadcast.skeleton import PARTS, POINT_NAMES
from dyadcast.track import COLUMNS, Track

_STATUS_SUFFIXES = ("confidence", "visible", "origin", "quality")


def save_csv(track: Track | Iterable[Track], path: Path, smoothing: str | None = None) -> None:
    """Write the final landmarks of a track, or of its batches. A missing value is an empty cell.

    `smoothing`, if given, is only recorded in a column of that name.
    """
    batches = [track] if isinstance(track, Track) else track
    options = csv.WriteOptions(quoting_style="none", quoting_header="none")
    with (
        write_atomically(path) as temporary_path,
        csv.CSVWriter(temporary_path, _get_schema(smoothing), write_options=options) as writer,
    ):
        for batch in batches:
            writer.write_table(_build_table(batch, smoothing))


def list_headers() -> list[str]:
    """Return the header lines of `save_csv`, with and without the smoothing column."""
    return [",".join(_get_schema(smoothing).names) for smoothing in ("none", None)]


def _get_schema(smoothing: str | None) -> pa.Schema:
    return _build_table(Track.create_empty(0, (0, 0)), smoothing).schema


def build_columns(track: Track, smoothing: str | None = None) -> dict[str, np.ndarray]:
    """Return a (T,) array per table column, from the loaded columns of `track`."""
    columns = {"time": track.time, "shared_time": track.time + track.offset}
    columns |= {name: track[name] for name in ("frame", "valid") if name in track}
    if smoothing:
        columns["smoothing"] = np.full(len(track), smoothing)
    for part in PARTS:
        for name in (f"{part}_{suffix}" for suffix in _STATUS_SUFFIXES):
            if name in track:
                columns[name] = _decode_enum(track[name], COLUMNS[name].enum_type)
        if part in track:
            points = [part] if part == "gaze" else [f"{part}_{name}" for name in POINT_NAMES[part]]
            names = [f"{point}_{axis}" for point in points for axis in "xyz"]
            columns |= dict(zip(names, track[part].reshape(len(track), len(names)).T, strict=True))
    return columns


def _decode_enum(values: np.ndarray, enum_type: type[IntEnum] | None) -> np.ndarray:
    """Return the member names for the codes in `values`, or `values` without an `enum_type`."""
    if enum_type is None:
        return values
    return np.array([member.name.lower() for member in enum_type])[values]


def _build_table(track: Track, smoothing: str | None) -> pa.Table:
    columns = build_columns(track, smoothing)
    for name, values in columns.items():
        if values.dtype.kind == "f":
            columns[name] = values.round(_get_decimal_count(name))
    return pa.table({name: pa.array(values, from_pandas=True) for name, values in columns.items()})


def _get_decimal_count(column: str) -> int:
    if column.endswith("time"):
        return 6
    if column.endswith("_confidence"):
        return 3
    return 4 if column.startswith("gaze") else 2
