"""Cross-validation: the assignment of recordings to folds, and the settings that it excludes."""

from collections import Counter
from collections.abc import Collection, Mapping

from dyadcast.config import Config
from dyadcast.corpus import RecordingKey, TrackKey
from dyadcast.errors import DyadcastError
from dyadcast.runtime.hashing import compute_short_hash


def assign_folds(
    keys: Collection[TrackKey], groups: Mapping[RecordingKey, str], fold_count: int, seed: int
) -> dict[TrackKey, int]:
    """Return the fold, from 1, in which each track is tested. Folds have similar track counts.

    Args:
        groups: Each recording's group, from `group_recordings`. A group is never divided.
        seed: Determines the order of groups of equal size.
    """
    sizes = Counter(groups[key.recording] for key in keys)
    if fold_count > len(sizes):
        raise DyadcastError(
            f"folds: {fold_count} exceeds the number of groups that share no participant, which is "
            f"{len(sizes)}. Recordings with a common participant form one group."
        )
    fold_sizes = dict.fromkeys(range(1, fold_count + 1), 0)
    folds_by_group = {}
    for group in sorted(sizes, key=lambda g: (-sizes[g], compute_short_hash(f"{seed} {g}"), g)):
        fold = min(fold_sizes, key=fold_sizes.__getitem__)
        folds_by_group[group] = fold
        fold_sizes[fold] += sizes[group]
    return {key: folds_by_group[groups[key.recording]] for key in keys}


def check_fold_settings(config: Config) -> None:
    """Raise for a setting that requires fixed splits."""
    conflicts = {
        "papers: true": config.papers,
        "challenge.experiments": bool(config.challenge.experiments),
    }
    lists = {f"segment_lists.{name}": value for name, value in config.segment_lists.items()}
    for key, settings in ({"segments": config.segments} | lists).items():
        conflicts[f"{key}.method: published"] = settings.method == "published"
        conflicts[f"{key}.fit_on: val"] = settings.method == "clusters" and settings.fit_on == "val"
        conflicts[f"{key}.splits: [val]"] = set(settings.splits) == {"val"}
    for setting, is_set in conflicts.items():
        if is_set:
            raise DyadcastError(describe_fold_conflict(f"`{setting}`", config))


def describe_fold_conflict(subject: str, config: Config) -> str:
    """Return the error message for a setting or target that cross-validation excludes."""
    return f"{subject} needs fixed splits, and cannot be used with `folds: {config.folds}`."
