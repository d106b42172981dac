"""Run a model on the windows of a segment list, with one recording in memory at a time."""

import json
import textwrap
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np

from dyadcast.config import DEFAULT_WINDOW, EvaluationProtocol, Window
from dyadcast.corpus import TrackFile, TrackKey
from dyadcast.errors import DyadcastError
from dyadcast.evaluate.challenge.conversion import get_frame_names, get_view_name
from dyadcast.evaluate.challenge.submission import read_submission
from dyadcast.forecast.forecaster import Forecaster, PersonInputs, iter_model_inputs
from dyadcast.forecast.store import load_model
from dyadcast.io import parquet
from dyadcast.io.tables.segment_list import SegmentRecord, read_segment_list
from dyadcast.registry import MODELS
from dyadcast.runtime.progress import track_progress
from dyadcast.segments.windows import Poses
from dyadcast.skeleton import get_image_scale
from dyadcast.track import CleaningStep

_BATCH_SIZE = 32


@dataclass
class ForecastBatch:
    """The forecasts for B windows of one person."""

    track: TrackFile
    side: int  # the person's number in the recording, 1 or 2, in the order of the views
    inputs: PersonInputs
    window_indices: np.ndarray  # (B,): in the segment list
    rows: np.ndarray  # (B,): the track's last observed rows
    forecast: np.ndarray  # (B, predicted, 78, 2)

    @property
    def poses(self) -> Poses:
        return self.inputs.poses

    @property
    def last_observed(self) -> np.ndarray:
        """The live pose in the last observed frame, (B, 78, 2)."""
        return self.poses.live[self.rows, :, :2]


class ExternalPredictions:
    """Forecasts that another program wrote in the challenge's format."""

    def __init__(self, path: Path, protocol: EvaluationProtocol) -> None:
        self.protocol = protocol
        self._submission = read_submission(path)
        self._used_rows: set[int] = set()

    def get_forecasts(self, track: TrackFile, poses: Poses, rows: np.ndarray) -> np.ndarray:
        """Return (B, 50, 78, 2). Raise if a frame is in two windows, in this or an earlier call."""
        submission = self._submission
        view = track.key.session, get_view_name(track)
        frame_names = [name for row in rows for name in get_frame_names(poses, row)]
        submission_rows = submission.find_rows(view, frame_names)
        expected_count = len(self._used_rows) + len(submission_rows)
        self._used_rows.update(submission_rows)
        if len(self._used_rows) < expected_count:
            raise DyadcastError(
                f"{submission.name}: has one pose per frame, but segments of {'/'.join(view)} "
                "overlap, so a later forecast would be scored for an earlier segment. Use a "
                "segment list without overlap."
            )
        points = submission.points[submission_rows]
        return points.reshape(len(rows), -1, *points.shape[1:])


def load_forecaster(
    name: str, model_directory: Path | None, protocol: EvaluationProtocol
) -> Forecaster | ExternalPredictions:
    """Load the model `name` or, without a `model_directory`, the predictions in the file `name`.

    `protocol` applies only to predictions, because a stored model records its protocol.
    """
    if model_directory:
        return load_model(model_directory, MODELS.load_class(name))
    return ExternalPredictions(Path(name), protocol)


def read_split_windows(
    directory: Path, split: str, tracks: list[TrackFile], window: Window = DEFAULT_WINDOW
) -> list[SegmentRecord]:
    """Read the windows of `split` from a segment list's directory. Raise if there is none."""
    if windows := read_segment_list(directory / f"{split}.csv", tracks):
        return windows
    summary = json.loads((directory / "summary.json").read_bytes())
    candidate_count = sum(summary["splits"][split]["candidates"])
    track_names = textwrap.shorten(", ".join(str(track.key) for track in tracks), 200)
    raise DyadcastError(
        f"Too few segments to score: the {len(tracks)} {split} tracks hold {candidate_count}. "
        f"A segment needs {window.seconds:g} s (window: {window}) in which the people are in view "
        f"and no absent hand appears. The list is {directory / split}.csv, for {track_names}."
    )


def split_into_batches(values: np.ndarray) -> Iterator[np.ndarray]:
    """Yield consecutive slices of at most 32 values."""
    return (values[start : start + _BATCH_SIZE] for start in range(0, len(values), _BATCH_SIZE))


def iter_forecast_batches(
    windows: list[SegmentRecord], tracks: list[TrackFile], model: Forecaster | ExternalPredictions
) -> Iterator[ForecastBatch]:
    """Yield the forecasts for all `windows`, ordered by track, and show progress."""
    indices_by_key = defaultdict(list)
    for index, window in enumerate(windows):
        indices_by_key[window.key].append(index)
    recordings = {key.recording for key in indices_by_key}
    required_tracks = [track for track in tracks if track.key.recording in recordings]
    with track_progress("Forecasting", len(windows)) as advance:
        for track, side, inputs in iter_model_inputs(required_tracks, model.protocol):
            for indices in split_into_batches(np.array(indices_by_key[track.key], int)):
                last_observed_frames = [windows[index].init - 1 for index in indices]
                rows = np.searchsorted(inputs.poses.frame, last_observed_frames)
                if isinstance(model, ExternalPredictions):
                    forecast = model.get_forecasts(track, inputs.poses, rows)
                else:
                    forecast = model.forecast_rows(inputs, rows)
                yield ForecastBatch(track, side, inputs, indices, rows, forecast)
                advance(len(indices))


class ScoringConditions(NamedTuple):
    """The properties of a split's tracks that qualify its scores."""

    unit: str  # px, or px_720p if the frames' shorter sides differ
    pixels_per_unit: dict[TrackKey, float]
    may_look_ahead: bool  # whether any live landmarks may depend on later frames


def read_scoring_conditions(tracks: list[TrackFile]) -> ScoringConditions:
    """Read the conditions from the tracks' headers."""
    scales, may_look_ahead = {}, False
    for file in tracks:
        track = parquet.load_track(file.path, ())
        scales[file.key] = get_image_scale(track.size)
        # Only dyadcast's extraction is known to be causal.
        is_extracted = "detect" in track.provenance and "edit" not in track.provenance
        if not is_extracted or CleaningStep.RELEASED in track.cleaning:
            may_look_ahead = True
    if len(set(scales.values())) > 1:
        return ScoringConditions("px_720p", scales, may_look_ahead)
    return ScoringConditions("px", dict.fromkeys(scales, 1.0), may_look_ahead)
