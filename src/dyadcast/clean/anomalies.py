"""The ranges of a track that need review, for both the report and the review page.

Both compute them after labels are applied and before smoothing. The thresholds are heuristic.
To add a kind of anomaly, write a generator and append it to `_DETECTORS`.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

import numpy as np

from dyadcast.geometry.boxes import compute_distance
from dyadcast.skeleton import BODY_WRIST, HAND_WRIST, HANDS, POSE_PARTS, Body, get_image_scale
from dyadcast.track import Origin, Quality, Track, find_runs, is_present

COLUMNS = (
    "frame",
    "valid",
    *(part + suffix for part in POSE_PARTS for suffix in ("", "_origin", "_quality")),
)
MAX_LISTED = 200  # anomalies per track, in the report and on the review page

# In shoulder widths per frame at 25 fps. A fast gesture stays under 0.5.
_MAX_STEP = {"face": 0.3, "body": 0.3, "left_hand": 0.6, "right_hand": 0.6}
_MIN_COVERAGE = {"face": 0.8, "body": 0.8, "left_hand": 0.5, "right_hand": 0.5}
_MIN_GAP_SECONDS, _MERGE_SECONDS, _MAX_SWAP_SECONDS = 1.0, 1.0, 20.0
_PART_GROUPS = {"hands": HANDS, "all": tuple(POSE_PARTS)}
# The score and text of each kind of range that `identity.choice` records.
_IDENTITY_ANOMALIES = {
    "rival": (6.8, "Ambiguous participant"),
    "motionless": (6.6, "Motionless person"),
    "unrecognised": (6.4, "Unidentified person excluded"),
    "linked": (3, "Participant re-identified"),
}
_CENTROID = -1  # the centroid's index in a face or hand from `reduce_track`
_SWAP_SCORE = 4
_SWAP_DISTANCE_RATIO = 3  # by which swapping the sides must reduce a distance


@dataclass(frozen=True)
class Anomaly:
    """A range of rows that may be wrong."""

    kind: str  # identity, swap, jump, gap or coverage
    part: str  # a part name of the label table
    first: int  # row indices, both inclusive
    last: int
    score: float  # the integer part ranks kinds, and the highest is listed first
    text: str

    def overlaps_with(self, other: Anomaly) -> bool:
        """Return whether `other` has this kind and part, and a row in common."""
        is_same_type = (self.kind, self.part) == (other.kind, other.part)
        return is_same_type and self.first <= other.last and other.first <= self.last


def reduce_track(chunks: Iterable[Track]) -> Track:
    """Join consecutive chunks, keeping only the first point and the centroid of a face or hand.

    The result has a fifth of the landmarks, so it can stay in memory while labels are edited.
    """
    columns: dict[str, list[np.ndarray]] = {name: [] for name in ("time", *COLUMNS)}
    for chunk in chunks:
        for name, arrays in columns.items():
            values = chunk[name]
            if name in {"face", *HANDS}:
                values = np.stack([values[:, 0], _average_points(values)], axis=1)
            arrays.append(values)
    return replace(chunk, columns={name: np.concatenate(columns[name]) for name in columns})


def find_anomalies(track: Track) -> list[Anomaly]:
    """Return the ranges of a reduced track that are valid and not yet reviewed, the worst first."""
    anomalies = [anomaly for detector in _DETECTORS for anomaly in detector(track)]
    anomalies = [anomaly for anomaly in anomalies if _needs_review(track, anomaly)]
    return sorted(anomalies, key=lambda anomaly: (-anomaly.score, anomaly.first))


def _needs_review(track: Track, anomaly: Anomaly) -> bool:
    """Return whether `anomaly` has valid rows, of which less than half have a quality label."""
    rows = slice(anomaly.first, anomaly.last + 1)
    parts = _PART_GROUPS.get(anomaly.part, (anomaly.part,))
    qualities = [track[f"{part}_quality"][rows] for part in parts]
    is_labelled = np.any(np.not_equal(qualities, Quality.UNLABELLED), axis=0)
    is_valid = track.valid[rows]
    return bool((is_labelled & is_valid).sum() < is_valid.sum() / 2)


def _find_swaps(track: Track) -> Iterator[Anomaly]:
    """Yield hands that exchange positions, or that lie at the opposite wrists of the body."""
    is_opposite = _is_at_opposite_wrist(track)
    rows = (np.flatnonzero(_is_exchange(track)) + 1).tolist()
    # An exchange that follows opposite hands ends a swap, so it cannot start one.
    ends_swap = {row: is_opposite[row - 1] and not is_opposite[row] for row in rows}
    while rows:
        first = last = rows.pop(0)
        if ends_swap[first]:
            continue
        if rows and track.time[rows[0]] - track.time[first] <= _MAX_SWAP_SECONDS:
            last = rows.pop(0) - 1
        elif is_opposite[first]:
            continue  # its range is reported from `is_opposite` below
        is_opposite[first : last + 1] = False
        yield Anomaly("swap", "hands", first, last, _SWAP_SCORE, "Left and right hands swapped")
    for group in _group_rows(track, is_opposite):
        first, last = group[[0, -1]].tolist()
        yield Anomaly("swap", "hands", first, last, _SWAP_SCORE, "Hand at the opposite wrist")


def _find_flipped_bodies(track: Track) -> Iterator[Anomaly]:
    for first, stop in find_runs(track["body_origin"] == Origin.SWAPPED).tolist():
        last = stop - 1
        score = 1 + _saturate_score(track.time[last] - track.time[first])
        yield Anomaly("swap", "body", first, last, score, "Sides swapped by cleaning")


def _find_jumps(track: Track) -> Iterator[Anomaly]:
    """Yield the ranges from a step above `_MAX_STEP` to the step that reverts it, if any."""
    # The limit does not shrink above 25 fps, since detection errors do not depend on the rate.
    step_unit = _measure_shoulder_width(track) * np.maximum(np.diff(track.time) * 25, 1)
    is_exchange = _is_exchange(track)
    for part, max_step in _MAX_STEP.items():
        # Only points in both frames count, so that a leg that enters the view is not a jump.
        shifts = _average_points(np.diff(track[part], axis=0))
        relative_steps = np.hypot(shifts[:, 0], shifts[:, 1]) / step_unit / max_step
        if part in HANDS:
            relative_steps[is_exchange] = 0
        for rows in _group_rows(track, np.r_[False, relative_steps > 1]):
            first = int(rows[0])
            last = max(first, int(rows[-1]) - 1)
            score = 2 + _saturate_score(relative_steps[rows - 1].max())
            yield Anomaly("jump", part, first, last, score, f"{_format_part(part)} jumps")


def _find_gaps(track: Track) -> Iterator[Anomaly]:
    frame_interval = track.get_frame_interval()
    for part, is_expected in _find_expected_rows(track).items():
        for first, stop in find_runs(is_expected & ~is_present(track[part])).tolist():
            last = stop - 1
            seconds = track.time[last] - track.time[first] + frame_interval
            if seconds >= _MIN_GAP_SECONDS - 1e-6:
                score = (0 if part in HANDS else 1) + _saturate_score(seconds / 5)
                yield Anomaly("gap", part, first, last, score, f"{_format_part(part)} is missing")


def _find_low_coverage(track: Track) -> Iterator[Anomaly]:
    """Yield, for each part with low coverage, the span of its missing and unlabelled rows."""
    if _is_empty(track):
        yield Anomaly("coverage", "all", 0, len(track) - 1, 7, "No person detected")
    for part, is_expected in _find_expected_rows(track).items():
        is_missing = is_expected & ~is_present(track[part])
        rows = np.flatnonzero(is_missing & (track[f"{part}_quality"] == Quality.UNLABELLED))
        # A wrist may be in view for a few frames only.
        min_count = _MIN_GAP_SECONDS / track.get_frame_interval() if part in HANDS else 1
        expected_count = is_expected.sum()
        if len(rows) >= min_count and 1 - len(rows) / expected_count < _MIN_COVERAGE[part]:
            coverage = 1 - float(is_missing.sum() / expected_count)
            text = f"{_format_part(part)} in {coverage:.0%} of frames"
            if part in HANDS:
                text += " with its wrist"
            yield Anomaly("coverage", part, int(rows[0]), int(rows[-1]), 6 - coverage, text)


def _find_identity_anomalies(track: Track) -> Iterator[Anomaly]:
    for entry in track.provenance.get("identity", []):
        first, stop = np.searchsorted(track.frame, [entry["first_frame"], entry["last_frame"] + 1])
        if first < stop:
            score, text = _IDENTITY_ANOMALIES[entry["kind"]]
            yield Anomaly("identity", "all", int(first), int(stop) - 1, score, text)


_DETECTORS = (
    _find_identity_anomalies,
    _find_low_coverage,
    _find_swaps,
    _find_flipped_bodies,
    _find_jumps,
    _find_gaps,
)


def _find_expected_rows(track: Track) -> dict[str, np.ndarray]:
    """Return, for each part that the source has, a mask of the rows that should have it.

    A hand is expected where the body's wrist is inside the frame, unless labelled not visible.
    """
    if _is_empty(track):
        return {}
    masks = {part: track.valid.copy() for part in _list_source_parts(track)}
    for hand in masks.keys() & {*HANDS}:
        wrist = track.body[:, BODY_WRIST[hand], :2]
        masks[hand] &= ((wrist >= 0) & (wrist < track.size)).all(axis=1)
        for first, last in track.provenance.get("not_visible", {}).get(hand, []):
            start, stop = np.searchsorted(track.frame, [first, last + 1])
            masks[hand][start:stop] = False
    return masks


def _list_source_parts(track: Track) -> list[str]:
    """Return the parts for which a back end ran, or that the imported file has in any frame."""
    backends = track.provenance.get("detect", {}).get("settings")
    parts = []
    for part in POSE_PARTS:
        group = "hands" if part in HANDS else part
        if backends:
            is_in_source = backends[group] != "none"
        else:
            names = _PART_GROUPS.get(group, (part,))
            is_in_source = any(is_present(track[name]).any() for name in names)
        if is_in_source:
            parts.append(part)
    return parts


def _is_empty(track: Track) -> bool:
    return not any(is_present(track[part]).any() for part in POSE_PARTS)


def _is_exchange(track: Track) -> np.ndarray:
    """Return, for each pair of consecutive rows, whether the hands exchange positions."""
    left, right = (track[hand][:, _CENTROID] for hand in HANDS)
    direct = compute_distance(left[1:], left[:-1]) + compute_distance(right[1:], right[:-1])
    crossed = compute_distance(left[1:], right[:-1]) + compute_distance(right[1:], left[:-1])
    min_distance = 0.5 * _measure_shoulder_width(track)
    return (direct > _SWAP_DISTANCE_RATIO * crossed) & (direct > min_distance)


def _is_at_opposite_wrist(track: Track) -> np.ndarray:
    """Return, for each row, whether a hand is far from its side's wrist and near the opposite one.

    Hands that cleaning or a label has swapped need only be nearer to the opposite wrists.
    """
    hands = np.stack([track[hand][:, HAND_WRIST] for hand in HANDS])
    wrists = np.stack([track.body[:, BODY_WRIST[hand]] for hand in HANDS])
    same_side = compute_distance(hands, wrists)
    opposite_side = compute_distance(hands, wrists[::-1])
    min_distance = 0.25 * _measure_shoulder_width(track)
    is_far = (same_side > _SWAP_DISTANCE_RATIO * opposite_side) & (same_side > min_distance)
    is_swapped = np.any([track[f"{hand}_origin"] == Origin.SWAPPED for hand in HANDS], axis=0)
    is_nearer_opposite = np.nansum(same_side - opposite_side, axis=0) > 0
    return is_far.any(axis=0) | (is_swapped & is_nearer_opposite)


def _measure_shoulder_width(track: Track) -> float:
    """Return the median shoulder width in pixels, or a typical one if there is no body."""
    widths = compute_distance(track.body[:, Body.LEFT_SHOULDER], track.body[:, Body.RIGHT_SHOULDER])
    upper_arms = compute_distance(track.body[:, Body.LEFT_SHOULDER], track.body[:, Body.LEFT_ELBOW])
    sizes = np.fmax(widths, upper_arms)  # in profile the shoulders coincide
    sizes = sizes[sizes > 0]
    return float(np.median(sizes)) if len(sizes) else 200 * get_image_scale(track.size)


def _average_points(points: np.ndarray) -> np.ndarray:
    """Return the mean (T, 3) of the finite `points` (T, N, 3), NaN for a row without any."""
    total = np.zeros((len(points), 3), np.float32)
    count = np.zeros((len(points), 1), np.float32)
    for point in points.swapaxes(0, 1):  # one at a time, to avoid a copy of the whole array
        is_known = ~np.isnan(point[:, :1])
        total += np.where(is_known, point, 0)
        count += is_known
    return total / np.where(count > 0, count, np.nan)


def _group_rows(track: Track, mask: np.ndarray) -> list[np.ndarray]:
    """Split the indices of `mask` wherever two are more than `_MERGE_SECONDS` apart."""
    rows = np.flatnonzero(mask)
    splits = np.flatnonzero(np.diff(track.time[rows]) > _MERGE_SECONDS) + 1
    return np.split(rows, splits) if len(rows) else []


def _saturate_score(value: float) -> float:
    """Map `value` >= 0 to [0, 1), to rank anomalies within one kind."""
    return float(value / (1 + value))


def _format_part(part: str) -> str:
    return part.replace("_", " ").capitalize()
