"""Applying a reviewer's labels to a track (thesis section III-B2).

`switched` is applied first, so the other labels refer to the hands' corrected sides.
"""

from collections.abc import Iterator

import numpy as np

from dyadcast.corpus import CORRECTION_LABELS, QUALITY_LABELS, Label, Labels
from dyadcast.errors import raise_problems
from dyadcast.io.time_range import find_rows_in_range
from dyadcast.skeleton import HANDS, PARTS, POSE_PARTS
from dyadcast.track import CleaningStep, Origin, Quality, Track, find_runs, is_present

_CONFLICTING_KINDS = [
    ("correct", "mild"),
    ("correct", "severe"),
    ("mild", "severe"),
    ("not_visible", "interpolate"),
]
_END_TOLERANCE_SECONDS = 0.5  # users round the duration that a video player shows

# By part and label kind, (T,) row numbers in the label table. 0 means no label.
FrameLabels = dict[str, dict[str, np.ndarray]]


def apply_labels(track: Track, labels: Labels) -> None:
    """Validate `labels`, and apply them to `track` in place."""
    apply_frame_labels(track, expand_labels(track, labels), labels.file)


def expand_labels(track: Track, labels: Labels) -> FrameLabels:
    """Return the ranges of `labels` expanded to one value per row of `track`.

    Raises:
        DyadcastError: If a label is outside the track or conflicts with another one.
    """
    if CleaningStep.LABELS in track.cleaning:
        raise_problems(labels.file, ["its track already has labels applied. Expected a raw track"])
    kinds = QUALITY_LABELS + CORRECTION_LABELS
    frame_labels = {
        part: {kind: np.zeros(len(track), np.int32) for kind in kinds} for part in PARTS
    }
    for label in labels.items:
        for part in label.parts:
            frame_labels[part][label.kind][get_label_rows(track, label)] = label.row_number
    problems = [*_find_range_problems(track, labels), *_find_conflicts(track, frame_labels)]
    raise_problems(labels.file, problems)
    return frame_labels


def apply_frame_labels(track: Track, frame_labels: FrameLabels, file: str) -> None:
    """Apply `frame_labels` to `track` in place, and record the counts for Table I.

    Args:
        track: A whole track, or a slice whose first and last row are not to be interpolated.
        frame_labels: The labels of the same rows.
        file: The label table's name, for error messages.
    """
    track.try_record_step(CleaningStep.LABELS)
    is_switched = frame_labels["left_hand"]["switched"] > 0
    track.swap_hands(is_switched)
    track.swap_live_hands(is_switched)
    for hand in HANDS:
        track.mark_swapped(hand, is_switched)

    problems = []
    counts = {}
    for part, row_numbers in frame_labels.items():
        is_hidden = row_numbers["not_visible"] > 0
        masks = {
            "switched": row_numbers["switched"] > 0,
            "interpolated": row_numbers["interpolate"] > 0,
            "fixed_visibility": is_hidden & is_present(track[part]),
        }
        track.clear_part(part, is_hidden)
        track[f"{part}_live"][is_hidden] = np.nan
        qualities = track[f"{part}_quality"]
        for kind in QUALITY_LABELS:
            qualities[row_numbers[kind] > 0] = Quality[kind.upper()]
        problems += _interpolate_part(track, part, row_numbers["interpolate"])
        masks |= {quality.name.lower(): qualities == quality for quality in Quality}
        counts[part] = {"frames": int(track.valid.sum())}
        counts[part] |= {name: int((mask & track.valid).sum()) for name, mask in masks.items()}
    raise_problems(file, problems)

    track.provenance["labels"] = {part: counts[part] for part in POSE_PARTS}
    # The first and last frame of each range, since the columns show only that the hand is missing.
    track.provenance["not_visible"] = {}
    for hand in HANDS:
        row_ranges = find_runs(frame_labels[hand]["not_visible"] > 0) - [0, 1]  # inclusive ends
        track.provenance["not_visible"][hand] = track.frame[row_ranges].tolist()


def get_label_rows(track: Track, label: Label) -> slice:
    """Return the rows that `label` covers. Its end is inclusive in frames, but not in seconds."""
    if label.in_frames:
        return slice(*np.searchsorted(track.frame, [label.start, label.end + 1]))
    return find_rows_in_range(track.time, label.start, label.end)


def _find_range_problems(track: Track, labels: Labels) -> Iterator[str]:
    """Yield a message for each label that ends after `track`, or covers none of its rows."""
    frame_interval = track.get_frame_interval()
    for label in labels.items:
        if label.in_frames:
            start, end = track.frame[0], track.frame[-1]
            tolerance, template = 0.0, "frame {:d}"
        else:
            start, end = track.time[0], track.time[-1] + frame_interval
            tolerance, template = _END_TOLERANCE_SECONDS, "{:.2f} s"
        rows = get_label_rows(track, label)
        prefix = f"row {label.row_number}:"
        if label.end > end + tolerance or label.start > end:
            yield f"{prefix} lies beyond the recording's end, at {template.format(end)}"
        elif rows.start == rows.stop:
            yield f"{prefix} covers no frame of the track, which starts at {template.format(start)}"


def _find_conflicts(track: Track, frame_labels: FrameLabels) -> Iterator[str]:
    """Yield a message for each pair of labels that contradict each other."""
    for part, row_numbers in frame_labels.items():
        for first_kind, second_kind in _CONFLICTING_KINDS:
            rows = np.flatnonzero((row_numbers[first_kind] > 0) & (row_numbers[second_kind] > 0))
            pairs = np.column_stack([row_numbers[first_kind][rows], row_numbers[second_kind][rows]])
            unique_pairs, first_indices = np.unique(pairs, return_index=True, axis=0)
            for (first, second), row in zip(unique_pairs, rows[first_indices], strict=True):
                yield (
                    f"rows {first} and {second}: the {part} cannot be both {first_kind} and "
                    f"{second_kind}, from frame {track.frame[row]} on"
                )


def _interpolate_part(track: Track, part: str, row_numbers: np.ndarray) -> list[str]:
    """Interpolate each labelled run linearly and in place, and set its quality to CORRECT.

    Live landmarks do not change, since interpolation looks ahead.

    Returns:
        A message for each run that lacks a usable row on either side.
    """
    is_usable = is_present(track[part]) & (track[f"{part}_quality"] <= Quality.CORRECT)
    problems = []
    for start, stop in find_runs(row_numbers > 0):
        neighbours = [start - 1, stop]
        if start == 0 or stop == len(track) or not is_usable[neighbours].all():
            problems.append(
                f"row {row_numbers[start]}: interpolating needs a {part} that is neither missing "
                f"nor wrong in frames {track.frame[start] - 1} and {track.frame[stop - 1] + 1}"
            )
            continue
        rows = slice(start, stop)
        before, after = track[part][neighbours]
        fractions = np.interp(track.time[rows], track.time[neighbours], [0, 1])
        points = before + fractions[:, None, None] * (after - before)
        if part == "body":  # a joint that a detected body lacks is occluded or outside the frame
            body = track.body[rows]
            points[np.isnan(body) & is_present(body)[:, None, None]] = np.nan
        track.set_part(part, rows, points, np.nan, Origin.INTERPOLATED)
        track[f"{part}_quality"][rows] = Quality.CORRECT
    return problems
