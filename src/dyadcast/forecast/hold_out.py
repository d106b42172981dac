"""The split of the training windows into those that train and those that validate."""

from collections import Counter, defaultdict
from typing import Literal, NamedTuple

import numpy as np

from dyadcast.config import DEFAULT_WINDOW, Window
from dyadcast.corpus import RecordingKey, TrackKey, find_connected_recordings
from dyadcast.segments.windows import TIME_TOLERANCE

_MAX_PARTICIPANT_FRACTION = 0.3  # of the windows; equals the upper limit of train.hold_out

type HoldOutMethod = Literal["sheet", "participant", "recording", "time"]


class WindowSplit(NamedTuple):
    """A mask over each track's windows, for training and for validation."""

    train: dict[TrackKey, np.ndarray]
    val: dict[TrackKey, np.ndarray]
    method: HoldOutMethod


def split_windows(
    end_times: dict[TrackKey, np.ndarray],
    val_recordings: set[RecordingKey],
    fraction: float,
    seed: int,
    needs_unseen_participant: bool,
    window: Window = DEFAULT_WINDOW,
) -> WindowSplit:
    """Split windows into training and validation.

    Args:
        end_times: The time of each window's last observed frame, by track.
        val_recordings: The sheet's val recordings. Without any, about `fraction` of the windows
            is held out.
        needs_unseen_participant: Validate on one participant if holding out recordings leaves
            all participants in the training data.
    """
    window_counts = {key: len(times) for key, times in end_times.items()}
    method: HoldOutMethod = "sheet"
    if not val_recordings:
        val_recordings, method = hold_out_recordings(window_counts, fraction, seed)
    if method == "time" and any(window_counts.values()):
        return _split_by_time(end_times, fraction, window)
    val_keys = {key for key in end_times if key.recording in val_recordings}
    if needs_unseen_participant and method == "recording":
        participant = _choose_validation_participant(window_counts, val_recordings)
        if participant is not None:
            val_keys = {key for key in end_times if key.participant == participant}
            method = "participant"
    # Broadcast masks take no memory.
    train = {key: np.broadcast_to(key not in val_keys, n) for key, n in window_counts.items()}
    val = {key: np.broadcast_to(key in val_keys, n) for key, n in window_counts.items()}
    return WindowSplit(train, val, method)


def hold_out_recordings(
    window_counts: dict[TrackKey, int], fraction: float, seed: int
) -> tuple[set[RecordingKey], HoldOutMethod]:
    """Choose recordings with about `fraction` of the windows, and no training participant.

    If shared participants connect all recordings, it takes all recordings of some participants,
    so that at least those are unseen in training, though their partners are not. For a single
    recording it returns none, with the method `time`.
    """
    counts: Counter[RecordingKey] = Counter()
    for key, count in window_counts.items():
        if count:
            counts[key.recording] += count
    keys = [key for key in window_counts if key.recording in counts]
    if len(components := find_connected_recordings(keys)) > 1:
        return _choose_groups(components, counts, fraction, seed), "participant"
    if len(counts) <= 1:
        return set(), "time"
    recordings_by_participant = defaultdict(set)
    for key in sorted(keys):
        recordings_by_participant[key.participant].add(key.recording)
    max_count = _MAX_PARTICIPANT_FRACTION * counts.total()
    groups = [
        recordings
        for recordings in recordings_by_participant.values()
        if _count_windows(recordings, counts) <= max_count
    ]
    groups = groups or [{recording} for recording in sorted(counts)]
    return _choose_groups(groups, counts, fraction, seed), "recording"


def _split_by_time(
    end_times: dict[TrackKey, np.ndarray], fraction: float, window: Window
) -> WindowSplit:
    """Validate on the last windows. No frame is in both a training and a validation window."""
    all_times = np.concatenate(list(end_times.values()))
    first_val_end = np.quantile(all_times, 1 - fraction, method="lower")
    val_start = first_val_end + window.observed_offsets[0] - TIME_TOLERANCE
    train = {key: times + window.predicted_seconds < val_start for key, times in end_times.items()}
    val = {key: times >= first_val_end for key, times in end_times.items()}
    return WindowSplit(train, val, "time")


def _choose_validation_participant(
    window_counts: dict[TrackKey, int], held_out: set[RecordingKey]
) -> str | None:
    """Return the participant with the lowest window count, if all occur outside `held_out`.

    That is the case in a corpus of one dyad, where no choice of recordings yields a new person.
    """
    counts: Counter[str] = Counter()
    for key, count in window_counts.items():
        if count:
            counts[key.participant] += count
    training = {key.participant for key in window_counts if key.recording not in held_out}
    if len(counts) < 2 or not training.issuperset(counts):
        return None
    return min(sorted(counts), key=counts.__getitem__)


def _choose_groups(
    groups: list[set[RecordingKey]], counts: Counter[RecordingKey], fraction: float, seed: int
) -> set[RecordingKey]:
    """Return the union of random groups with about `fraction` of the windows, or the smallest."""
    target_count = fraction * counts.total()
    chosen: set[RecordingKey] = set()
    error = target_count
    for index in np.random.default_rng(seed).permutation(len(groups)):
        candidate = chosen | groups[index]
        candidate_error = abs(_count_windows(candidate, counts) - target_count)
        if candidate_error < error:
            chosen, error = candidate, candidate_error
    return chosen or min(groups, key=lambda group: _count_windows(group, counts))


def _count_windows(recordings: set[RecordingKey], counts: Counter[RecordingKey]) -> int:
    return sum(counts[recording] for recording in recordings)
