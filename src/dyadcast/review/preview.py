"""Applying labels to a stored track without loading all of its landmarks."""

from copy import deepcopy
from functools import cached_property, lru_cache, partial
from itertools import accumulate, pairwise
from pathlib import Path

import numpy as np

from dyadcast.clean import anomalies
from dyadcast.clean.labels import FrameLabels, apply_frame_labels, expand_labels
from dyadcast.clean.sides import correct_mirroring_inplace
from dyadcast.corpus import Labels
from dyadcast.io import parquet
from dyadcast.skeleton import PARTS, POSE_PARTS
from dyadcast.stages.finish import FinishOptions, apply_timing_inplace
from dyadcast.track import COLUMNS, Origin, Track

_STATUS_COLUMNS = [f"{part}_{suffix}" for part in PARTS for suffix in ("origin", "quality")]
_ANOMALY_BATCH_ROWS = 2048
_CACHED_ROW_GROUPS = 3


class Preview:
    """The result of the workflow's mirroring and labelling steps, computed on demand.

    Attributes:
        outline: The unlabelled track, with one placeholder point for each part that is present.
            That suffices to validate labels and to compute every frame's status. Its `time` is
            on the source's time base, like labels and the video's timestamps.
        time_scale: The factor that corrects that time base for clock drift.
    """

    def __init__(self, path: Path, options: FinishOptions) -> None:
        self.path = path
        self._is_mirrored = options.mirrored
        self._status = parquet.load_track(path, ["frame", "valid", *_STATUS_COLUMNS])
        drift_ppm = self._status.drift_ppm if options.drift_ppm is None else options.drift_ppm
        self.time_scale = 1 + drift_ppm / 1e6
        apply_timing_inplace(self._status, options)

        self.outline = _copy_with_all_columns(self._status, one_point=True)
        for part in POSE_PARTS:
            self.outline[part][self.outline[f"{part}_origin"] != Origin.MISSING] = 0
        if self._is_mirrored:
            correct_mirroring_inplace(self.outline)

        self._row_group_boundaries = [0, *accumulate(parquet.read_row_group_sizes(path))]
        load_row_group = partial(parquet.load_row_group, path, columns=PARTS, unsmoothed=True)
        self._load_row_group = lru_cache(_CACHED_ROW_GROUPS)(load_row_group)

    def apply_labels(self, labels: Labels) -> tuple[Track, FrameLabels | None]:
        """Return the labelled outline and the labels per frame. Raise if `labels` are invalid."""
        if not labels.items:
            return self.outline, None
        frame_labels = expand_labels(self.outline, labels)
        track = deepcopy(self.outline)
        apply_frame_labels(track, frame_labels, labels.file)
        return track, frame_labels

    def load_rows(self, rows: range, frame_labels: FrameLabels | None) -> Track:
        """Return `rows` of the track with their landmarks, labelled but not smoothed."""
        window = slice(rows.start, rows.stop)
        if frame_labels:
            window = _extend_to_interpolation_anchors(rows, frame_labels)
        track = _copy_with_all_columns(self._status.rows(window))
        self._load_landmarks_inplace(track, window)
        if self._is_mirrored:
            correct_mirroring_inplace(track)
        if frame_labels:
            window_labels = {
                part: {kind: values[window] for kind, values in by_kind.items()}
                for part, by_kind in frame_labels.items()
            }
            apply_frame_labels(track, window_labels, str(self.path))
        return track.rows(slice(rows.start - window.start, rows.stop - window.start))

    def find_anomalies(self, frame_labels: FrameLabels | None) -> list[anomalies.Anomaly]:
        """Return the anomalies that remain after applying `frame_labels`."""
        track = _copy_with_all_columns(self._reduced_track, one_point=True)
        if frame_labels:
            apply_frame_labels(track, frame_labels, str(self.path))
        return anomalies.find_anomalies(track)

    @cached_property
    def unlabelled_anomalies(self) -> list[anomalies.Anomaly]:
        return self.find_anomalies(None)

    @cached_property
    def _reduced_track(self) -> Track:
        row_count = len(self.outline)
        boundaries = pairwise([*range(0, row_count, _ANOMALY_BATCH_ROWS), row_count])
        batches = (self.load_rows(range(start, stop), None) for start, stop in boundaries)
        return anomalies.reduce_track(batches)

    def _load_landmarks_inplace(self, track: Track, window: slice) -> None:
        """Copy the stored landmarks of the rows in `window` into `track`."""
        for index, (group_start, group_stop) in enumerate(pairwise(self._row_group_boundaries)):
            start, stop = max(window.start, group_start), min(window.stop, group_stop)
            if start < stop:
                group = self._load_row_group(index)
                source_rows = slice(start - group_start, stop - group_start)
                target_rows = slice(start - window.start, stop - window.start)
                for part in PARTS:
                    track[part][target_rows] = group[part][source_rows]


def _copy_with_all_columns(partial_track: Track, one_point: bool = False) -> Track:
    """Return a copy with empty columns for those not loaded, optionally of one point per part."""
    track = deepcopy(partial_track)
    for name in COLUMNS.keys() - partial_track.columns:
        shape, dtype, fill_value, _ = COLUMNS[name]
        if one_point and name.removesuffix("_live") in POSE_PARTS:
            shape = (1, 3)
        track.columns[name] = np.full((len(track), *shape), fill_value, dtype)
    return track


def _extend_to_interpolation_anchors(rows: range, frame_labels: FrameLabels) -> slice:
    """Return the smallest superset of `rows` whose first and last row are not interpolated."""
    is_interpolated = np.any([by_kind["interpolate"] for by_kind in frame_labels.values()], axis=0)
    anchors = np.flatnonzero(~is_interpolated)
    first = anchors[anchors <= rows[0]][-1]
    last = anchors[anchors >= rows[-1]][0]
    return slice(first, last + 1)
