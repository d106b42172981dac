"""Export to DeepLabCut's single-individual CSV format."""

from pathlib import Path
from typing import BinaryIO

import numpy as np
import pyarrow as pa
from pyarrow import csv

from dyadcast.exports.stream import KEYPOINT_NAMES, TrackStream, stack_keypoints
from dyadcast.io.atomic import write_atomically
from dyadcast.skeleton import POSE_PARTS

_BLOCK_FRAMES = 4096
_COLUMN_COUNT = 3 * len(KEYPOINT_NAMES)


def save_deeplabcut(stream: TrackStream, path: Path) -> None:
    """Write a row for every frame from 0, since the format has no times. Absent ones are empty."""
    header_rows = [
        ["scorer", *[f"dyadcast_{stream.smoothing}"] * _COLUMN_COUNT],
        ["bodyparts", *np.repeat(KEYPOINT_NAMES, 3)],
        ["coords", *["x", "y", "likelihood"] * len(KEYPOINT_NAMES)],
    ]
    with write_atomically(path) as temporary_path, temporary_path.open("wb") as file:
        file.writelines(",".join(row).encode() + b"\n" for row in header_rows)
        next_frame = 0
        for batch in stream.iter_masked_batches(POSE_PARTS):
            points, scores = stack_keypoints(batch)
            values = np.dstack([points.round(2), scores.round(3)]).reshape(len(batch), -1)
            stop_frame = int(batch.frame[-1]) + 1
            for start in range(next_frame, stop_frame, _BLOCK_FRAMES):
                block_frames = np.arange(start, min(start + _BLOCK_FRAMES, stop_frame))
                _write_block(file, block_frames, batch.frame, values)
            next_frame = stop_frame


def _write_block(
    file: BinaryIO, block_frames: np.ndarray, frames: np.ndarray, values: np.ndarray
) -> None:
    """Write a row for each of `block_frames`, from the rows of `values` that `frames` numbers."""
    is_in_block = (frames >= block_frames[0]) & (frames <= block_frames[-1])
    block = np.full((_COLUMN_COUNT, len(block_frames)), np.nan, np.float32)
    block[:, frames[is_in_block] - block_frames[0]] = values[is_in_block].T
    columns = [pa.array(column, from_pandas=True) for column in (block_frames, *block)]
    table = pa.table(columns, names=[str(index) for index in range(len(columns))])
    csv.write_csv(table, file, csv.WriteOptions(include_header=False))
