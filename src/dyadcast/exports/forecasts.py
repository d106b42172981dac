"""A model's forecasts for one track, as a CSV table or drawn on the frames of a video."""

from pathlib import Path

import numpy as np
import pyarrow as pa
from pyarrow import csv

from dyadcast.evaluate.forecasts import split_into_batches
from dyadcast.exports.drawing import draw_pose_inplace
from dyadcast.forecast.forecaster import Forecaster, PersonInputs
from dyadcast.io.atomic import write_atomically
from dyadcast.runtime.progress import track_progress
from dyadcast.skeleton import POSE_POINT_NAMES

_POINT_COLUMNS = [f"{point}_{axis}" for point in POSE_POINT_NAMES for axis in "xy"]
_SCHEMA = pa.schema(
    {"frame": pa.int64(), "time": pa.float64(), "step": pa.int64(), "forecast_time": pa.float64()}
    | dict.fromkeys(_POINT_COLUMNS, pa.float32())
)
FORECAST_HEADER = ",".join(_SCHEMA.names)


def save_forecast_table(
    model: Forecaster, inputs: PersonInputs, rows: np.ndarray, path: Path
) -> None:
    """Write a table row for each predicted frame of the forecasts after the track's `rows`."""
    options = csv.WriteOptions(quoting_style="none", quoting_header="none")
    offsets, poses = model.protocol.window.predicted_offsets, inputs.poses
    with (
        write_atomically(path) as temporary_path,
        csv.CSVWriter(temporary_path, _SCHEMA, write_options=options) as writer,
        track_progress("Forecasting", len(rows)) as advance,
    ):
        for batch_rows in split_into_batches(rows):
            points = model.forecast_rows(inputs, batch_rows).reshape(-1, len(_POINT_COLUMNS))
            times = poses.time[batch_rows] - poses.offset
            columns = [
                poses.frame[batch_rows].repeat(len(offsets)),
                times.repeat(len(offsets)).round(6),
                np.tile(np.arange(1, len(offsets) + 1), len(batch_rows)),
                np.add.outer(times, offsets).ravel().round(6),
                *points.round(2).T,
            ]
            arrays = [pa.array(values, from_pandas=True) for values in columns]
            writer.write_table(pa.table(arrays, schema=_SCHEMA))
            advance(len(batch_rows))


class ForecastRenderer:
    """Draws on each frame the pose that the latest earlier forecast gave for that frame's time."""

    def __init__(self, model: Forecaster, inputs: PersonInputs, rows: np.ndarray) -> None:
        """`rows` are the increasing last observed rows of the forecasts."""
        self._model, self._inputs, self._rows = model, inputs, rows
        self._forecast_index, self._forecast = -1, np.empty(0)

    def draw_forecast(self, rgb: np.ndarray, frame_number: int) -> str:
        """Draw on `rgb` (H, W, 3) in place, and return text for the frame's caption."""
        poses, window = self._inputs.poses, self._model.protocol.window
        row = np.searchsorted(poses.frame, frame_number)
        index = int(np.searchsorted(self._rows, row)) - 1
        if index < 0:
            return ""
        elapsed = poses.time[row] - poses.time[self._rows[index]]
        step = max(round(elapsed * window.fps), 1)
        if step > window.predicted:
            return ""
        if index != self._forecast_index:
            self._forecast = self._model.forecast_rows(self._inputs, self._rows[[index]])[0]
            self._forecast_index = index
        pose = self._forecast[step - 1]
        if np.isnan(pose).all():
            return ""
        draw_pose_inplace(rgb, pose, poses.size)
        return f"   white: forecast from {elapsed:.2f} s earlier"
