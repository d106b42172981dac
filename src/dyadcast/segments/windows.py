"""Cut windows of observed and predicted frames from a track of any frame rate.

A window is identified by the track's row of its last observed frame. That frame is therefore never
interpolated, and the observed frames depend on no later row.
"""

from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np

from dyadcast.config import DEFAULT_PROTOCOL, DEFAULT_WINDOW, EvaluationProtocol, Window
from dyadcast.errors import DyadcastError
from dyadcast.io import parquet
from dyadcast.skeleton import HANDS, POSE_PARTS, reduce_to_pose
from dyadcast.track import UNFILTERED_COLUMNS, CleaningStep, Quality, Track, UdivaFlag, is_present

REFERENCE_FPS = 25  # constants and metrics that are per frame refer to this rate
TIME_TOLERANCE = 1e-4  # seconds within which two timestamps are equal
_MAX_ROW_INTERVAL = 0.3  # seconds; a longer interval between rows is not interpolated

_SUFFIXES = ("", "_live", "_visible", "_quality", "_flag")
_PART_COLUMNS = [part + suffix for part in POSE_PARTS for suffix in _SUFFIXES]
POSE_COLUMNS = ["frame", "valid", "masked", *_PART_COLUMNS]
_LIVE_FILTER_STEPS = {CleaningStep.ONE_EURO, CleaningStep.LIVE_ONE_EURO, CleaningStep.RELEASED}


class InterpolationIndices(NamedTuple):
    """The two rows that enclose each timestamp."""

    nearer: np.ndarray
    farther: np.ndarray
    fraction: np.ndarray  # the farther row's weight; NaN outside the track and in a long interval


def find_interpolation_indices(times: np.ndarray, timestamps: np.ndarray) -> InterpolationIndices:
    """Locate `timestamps`, of any shape, among the increasing `times` of a track's rows."""
    before = (np.searchsorted(times, timestamps + TIME_TOLERANCE) - 1).clip(0)
    after = np.minimum(before + 1, len(times) - 1)
    elapsed = timestamps - times[before]
    interval = times[after] - times[before]
    is_exact = np.abs(elapsed) <= TIME_TOLERANCE
    is_between = (elapsed > 0) & (elapsed < interval) & (interval <= _MAX_ROW_INTERVAL) & ~is_exact
    fraction = np.divide(elapsed, interval, out=np.where(is_exact, 0.0, np.nan), where=is_between)
    after = np.where(is_between, after, before)
    is_after_nearer = fraction > 0.5
    return InterpolationIndices(
        nearer=np.where(is_after_nearer, after, before),
        farther=np.where(is_after_nearer, before, after),
        fraction=np.where(is_after_nearer, 1 - fraction, fraction).astype(np.float32),
    )


def resample_poses(times: np.ndarray, poses: np.ndarray, timestamps: np.ndarray) -> np.ndarray:
    """Interpolate `poses` (T, points, axes) linearly, to (*timestamps.shape, points, axes).

    A point is NaN if it is NaN in the nearer row, so gaps do not grow.
    """
    indices = find_interpolation_indices(times, timestamps)
    nearer = poses[indices.nearer]
    if not indices.fraction.any():
        return nearer
    change = poses[indices.farther] - nearer
    return nearer + indices.fraction[..., None, None] * np.where(np.isnan(change), 0, change)


def subsample_by_stride(seconds: np.ndarray, stride: int, fps: float = REFERENCE_FPS) -> np.ndarray:
    """Return the index of the first of the increasing `seconds` in every `stride` frames."""
    bins = (seconds + TIME_TOLERANCE) * fps // stride
    return np.unique(bins, return_index=True)[1]


@dataclass
class Poses:
    """A track reduced to the 78 forecast points, on the time base shared with the partner.

    Landmarks are in pixels, and NaN where missing or masked. The methods' `rows` are the last
    observed rows of N windows.
    """

    time: np.ndarray  # (T,): the source's time * time_scale + offset, in seconds
    frame: np.ndarray
    valid: np.ndarray
    live: np.ndarray  # (T, 78, 3), which models observe: `filtered` or `unfiltered`, by protocol
    filtered: np.ndarray
    unfiltered: np.ndarray | None  # None if the track has no unfiltered live landmarks
    final: np.ndarray  # (T, 78, 2), which forecasts are scored against
    is_correct: dict[str, np.ndarray]  # (T,) by part: labelled correct
    is_severe: dict[str, np.ndarray]  # labelled severe, and masked for that reason
    is_trusted: dict[str, np.ndarray]  # correct or, in an unreviewed track, not flagged as wrong
    hidden_hands: np.ndarray  # (T, 2): marked as not visible. All False in a track without hands.
    size: tuple[int, int]
    offset: float
    time_scale: float
    window: Window = DEFAULT_WINDOW

    @classmethod
    def from_track(cls, track: Track, protocol: EvaluationProtocol = DEFAULT_PROTOCOL) -> Poses:
        """Reduce `track`. Only `from_file` smooths `final` for the unfiltered protocol."""
        _check_protocol(track, protocol, "The track")
        filtered = reduce_to_pose({part: track[f"{part}_live"] for part in POSE_PARTS})
        unfiltered = _get_unfiltered_poses(track, filtered)
        final = reduce_to_pose({part: track[part][..., :2] for part in POSE_PARTS})

        is_correct, is_severe = {}, {}
        for part, points in POSE_PARTS.items():
            quality = track[f"{part}_quality"]
            is_correct[part] = quality == Quality.CORRECT
            is_severe[part] = (quality == Quality.SEVERE) & protocol.masks_severe
            is_hidden = is_present(final[:, points]) & ~track[f"{part}_visible"]
            for poses in filtered, unfiltered, final:
                if poses is not None:
                    poses[~track.valid | is_hidden | is_severe[part], points] = np.nan

        if CleaningStep.LABELS in track.cleaning or any(map(np.any, is_correct.values())):
            is_trusted = is_correct
        else:
            is_trusted = {part: track[f"{part}_flag"] != UdivaFlag.FALSE for part in POSE_PARTS}
        is_hand_visible = np.column_stack([track[f"{hand}_visible"] for hand in HANDS])
        return cls(
            time=track.time + track.offset,
            frame=track.frame,
            valid=track.valid & ~track["masked"],
            live=filtered if unfiltered is None or protocol.name == "filtered" else unfiltered,
            filtered=filtered,
            unfiltered=unfiltered,
            final=final,
            is_correct=is_correct,
            is_severe=is_severe,
            is_trusted=is_trusted,
            hidden_hands=~is_hand_visible & is_hand_visible.any(),
            size=track.size,
            offset=track.offset,
            time_scale=track.time_scale,
            window=protocol.window,
        )

    @classmethod
    def from_file(cls, path: Path, protocol: EvaluationProtocol = DEFAULT_PROTOCOL) -> Poses:
        """Load a track. Under the unfiltered protocol, `final` gets the zero-lag smoothing."""
        is_unfiltered = protocol.name == "unfiltered"
        columns = [*POSE_COLUMNS, *UNFILTERED_COLUMNS.values()]
        track = parquet.load_track(path, columns, unsmoothed=is_unfiltered)
        _check_protocol(track, protocol, str(path))
        poses = cls.from_track(track, protocol)
        if is_unfiltered:
            # Imported here because it loads scipy, which planning a run does not need.
            from dyadcast.clean.zero_lag import filter_zero_lag_inplace

            filter_zero_lag_inplace(poses.final, track.time, track.get_frame_interval())
        return poses

    def find_latest_rows(self, timestamps: np.ndarray) -> np.ndarray:
        """Return the last row at or before each timestamp, or -1 if none is within 0.3 s."""
        rows = np.searchsorted(self.time, timestamps + TIME_TOLERANCE) - 1
        return np.where(timestamps - self.time[rows] <= _MAX_ROW_INTERVAL, rows, -1)

    def cut_observed_windows(self, rows: np.ndarray) -> np.ndarray:
        """Return the live landmarks, (N, observed, 78, 3). A row of -1 gives NaN."""
        return self.cut_history(self.live, rows, self.window.observed)

    def cut_history(self, poses: np.ndarray, rows: np.ndarray, frame_count: int) -> np.ndarray:
        """Return the last `frame_count` observed frames of `poses`, which has this track's rows."""
        timestamps = self.time[rows, None] + self.window.observed_offsets[-frame_count:]
        windows = resample_poses(self.time, poses, timestamps)
        windows[rows < 0] = np.nan
        return windows

    def cut_future_windows(self, rows: np.ndarray, correct_only: bool = False) -> np.ndarray:
        """Return the truth, (N, predicted, 78, 2). With `correct_only`, untrusted parts are NaN."""
        timestamps = self.time[rows, None] + self.window.predicted_offsets
        windows = resample_poses(self.time, self.final, timestamps)
        if correct_only:
            nearest_rows = find_interpolation_indices(self.time, timestamps).nearer
            for part, points in POSE_PARTS.items():
                windows[~self.is_trusted[part][nearest_rows], points] = np.nan
        return windows

    def cut_future_hidden_hands(self, rows: np.ndarray) -> np.ndarray:
        """Return `hidden_hands` in the predicted frames, (N, predicted, 2)."""
        timestamps = self.time[rows, None] + self.window.predicted_offsets
        return self.hidden_hands[find_interpolation_indices(self.time, timestamps).nearer]

    def find_window_bounds(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the start row and the exclusive stop row of each row's window."""
        start_times = self.time + self.window.observed_offsets[0]
        end_times = self.time + self.window.predicted_seconds
        starts = np.searchsorted(self.time, start_times + TIME_TOLERANCE) - 1
        stops = np.searchsorted(self.time, end_times - TIME_TOLERANCE) + 1
        return starts, stops

    def has_complete_window(self) -> np.ndarray:
        """Return whether each row's window is valid throughout and shows the person.

        Some point must be present in the last observed frame, and some in a predicted frame.
        """
        starts, stops = self.find_window_bounds()
        intervals = np.diff(self.time, prepend=self.time[0])
        is_break = ~self.valid | (intervals > _MAX_ROW_INTERVAL)
        is_inside = (starts >= 0) & (stops <= len(self.time))
        is_continuous = self.valid[starts] & (_count_in_ranges(is_break, starts + 1, stops) == 0)
        has_person = is_present(self.live[..., 0]) & self._is_present_in_future(slice(None))
        return is_inside & is_continuous & has_person

    def has_no_appearing_hand(self) -> np.ndarray:
        """Return False for each row in which a hand is absent that appears in the predicted frames.

        The thesis drops those windows.
        """
        left, right = (
            is_present(self.live[:, points, 0]) | ~self._is_present_in_future(points)
            for points in (POSE_PARTS[hand] for hand in HANDS)
        )
        return left & right

    def is_window_correct(self) -> np.ndarray:
        """Return whether all frames of each row's window are labelled correct.

        A frame needs a correct face and body, and one correct hand if any hand is present.
        """
        has_part = {
            part: is_present(self.final[:, points, 0]) | self.is_severe[part]
            for part, points in POSE_PARTS.items()
        }
        has_correct = {part: has_part[part] & self.is_correct[part] for part in POSE_PARTS}
        has_hand = has_part["left_hand"] | has_part["right_hand"]
        is_frame_correct = has_correct["left_hand"] | has_correct["right_hand"] | ~has_hand
        for part in ("face", "body"):
            if has_part[part].any():  # some corpora lack a part altogether
                is_frame_correct &= has_correct[part]
        is_frame_correct &= np.any(list(has_correct.values()), axis=0)
        return _count_in_ranges(~is_frame_correct, *self.find_window_bounds()) == 0

    def _is_present_in_future(self, points: slice) -> np.ndarray:
        has_points = is_present(self.final[:, points, 0])
        _, stops = self.find_window_bounds()
        return _count_in_ranges(has_points, np.arange(len(has_points)) + 1, stops) > 0


def _count_in_ranges(mask: np.ndarray, starts: np.ndarray, stops: np.ndarray) -> np.ndarray:
    """Return `mask[start:stop].sum()` for each range, clipped to the length of `mask`."""
    totals = np.concatenate([[0], np.cumsum(mask)])
    return totals[stops.clip(0, len(mask))] - totals[starts.clip(0, len(mask))]


def describe_filtered_source(source_name: str) -> str:
    """Return the error message for `protocol: unfiltered` on landmarks imported after filtering."""
    return (
        f"{source_name} arrived filtered, and a filter cannot be undone, so `protocol: unfiltered` "
        "has no unfiltered landmarks to observe or to score against. Use `protocol: filtered`, or "
        "extract the tracks from the videos."
    )


def _check_protocol(track: Track, protocol: EvaluationProtocol, track_name: str) -> None:
    """Raise if `track` lacks the landmarks that `protocol` needs."""
    if protocol.name == "filtered" or _has_unfiltered_live(track):
        return
    if CleaningStep.RELEASED in track.cleaning:
        raise DyadcastError(describe_filtered_source(track_name))
    raise DyadcastError(
        f"{track_name} has no unfiltered live landmarks, which `protocol: unfiltered` needs: it "
        "has track format 1, or was loaded without the `_live_unfiltered` columns. Create it again "
        "from its video or keypoints, or use `protocol: filtered`."
    )


def is_raw_track(track: Track) -> bool:
    """Return whether the track's live landmarks have passed no filter."""
    return _LIVE_FILTER_STEPS.isdisjoint(track.cleaning)


def _has_unfiltered_live(track: Track) -> bool:
    return is_raw_track(track) or all(column in track for column in UNFILTERED_COLUMNS.values())


def _get_unfiltered_poses(track: Track, live: np.ndarray) -> np.ndarray | None:
    """Return the live poses before filtering, which for a raw track are `live` itself."""
    if is_raw_track(track):
        return live
    if not _has_unfiltered_live(track):
        return None
    columns = {part: UNFILTERED_COLUMNS.get(part, f"{part}_live") for part in POSE_PARTS}
    return reduce_to_pose({part: track[column] for part, column in columns.items()})
