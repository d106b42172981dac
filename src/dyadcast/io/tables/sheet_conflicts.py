"""Checks across a sheet's rows: duplicate ids, inconsistent partners and leaks between splits."""

import hashlib
import math
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import NamedTuple

from dyadcast.corpus import Entry, Region, TrackKey, find_shared_participants, group_recordings
from dyadcast.errors import DyadcastError
from dyadcast.io.reading import wrap_parse_errors
from dyadcast.io.tables.cells import fold_id

_BLOCK_BYTES = 2**16
_FULL_FRAME = Region(0, 0, 1, 1)
_MULTI_PERSON_SOURCE_KINDS = {"video", "openpose"}


class _Usage(NamedTuple):
    """One row's use of one file, or of an OpenPose directory."""

    row_number: int
    entry: Entry
    path: Path


def find_conflicts(
    entries: dict[int, Entry], allow_shared_participants: bool, has_folds: bool = False
) -> Iterator[str]:
    """Yield a problem per conflict between `entries`, which are keyed by row number."""
    yield from _find_id_conflicts(entries)
    if has_folds:
        yield from _find_fold_leaks(entries)
        return
    if not allow_shared_participants:
        yield from _find_participant_leaks(entries)
    yield from _find_frame_leaks(entries, "Use one split")


def _find_fold_leaks(entries: dict[int, Entry]) -> Iterator[str]:
    """Treat each participant group as a split, since any two may be in different folds."""
    groups = group_recordings([entry.key for entry in entries.values()])
    grouped = {
        number: replace(entry, split=f"the group of {groups[entry.key.recording]}")
        for number, entry in entries.items()
    }
    return _find_frame_leaks(grouped, "With folds, use one participant id")


def _find_id_conflicts(entries: dict[int, Entry]) -> Iterator[str]:
    first_rows: dict[TrackKey, int] = {}
    # By column and folded id: the first row that has it, and its spelling there.
    spellings: dict[tuple[str, str], tuple[int, str]] = {}
    rows_by_recording = defaultdict(list)
    for number, entry in entries.items():
        first_row = first_rows.setdefault(entry.key, number)
        if first_row != number:
            yield (
                f"row {number}: repeats row {first_row} ({entry.key}). A partner needs another "
                "participant id, and another recording needs another session or task"
            )
            continue
        rows_by_recording[entry.key.recording].append(number)
        for column, text in entry.key._asdict().items():
            first_row, spelling = spellings.setdefault((column, fold_id(text)), (number, text))
            if spelling != text:
                yield f"row {number}: {column} {text!r} is spelt {spelling!r} in row {first_row}"
    for numbers in rows_by_recording.values():
        for problem in _find_partner_conflicts([entries[number] for number in numbers]):
            yield f"rows {', '.join(map(str, numbers[:10]))}: {problem}"


def _find_partner_conflicts(partners: list[Entry]) -> Iterator[str]:
    if len(partners) > 2:
        yield "a recording has at most two people, but these share session and task"
    elif len(partners) == 2:
        first, second = partners
        if first.split and second.split and first.split != second.split:
            yield f"partners must be in one split, not {first.split} and {second.split}"
        if first.source and first.source == second.source:
            if first.source.kind not in _MULTI_PERSON_SOURCE_KINDS:
                yield "partners share one source, which holds only one person"
            elif first.person.region == second.person.region:
                yield "partners share one source, so each needs a different region"


def _find_participant_leaks(entries: dict[int, Entry]) -> Iterator[str]:
    first_rows: dict[tuple[str, str | None], int] = {}
    for number, entry in entries.items():
        first_rows.setdefault((entry.key.participant, entry.split), number)
    for participant, splits in find_shared_participants(entries.values()).items():
        locations = [f"{split} (row {first_rows[participant, split]})" for split in splits]
        yield (
            f"participant {participant} is in {' and '.join(locations)}. Keep each person in one "
            "split, or set allow_shared_participants: true"
        )


def _find_frame_leaks(entries: dict[int, Entry], advice: str) -> Iterator[str]:
    """Yield a problem per row that overlaps another split's row in content, time and region.

    Files are compared by size and then by their first block. They are read completely only if
    those match and their rows overlap.
    """
    usages = [
        _Usage(number, entry, path)
        for number, entry in entries.items()
        if entry.source and entry.split
        # The other files of a MediaPipe source may be empty, and so equal for different people.
        for path in (entry.source.files if entry.video else entry.source.files[:1])
    ]
    groups = _refine_groups([usages], _get_size)
    groups = _refine_groups(groups, _hash_first_block)
    groups = [group for group in groups if any(_find_overlaps(group))]
    problems = {}
    for group in _refine_groups(groups, _hash_content):
        for first, second in _find_overlaps(group):
            rows = first.row_number, second.row_number
            files = first.path if first.path == second.path else f"{first.path} = {second.path}"
            problems[rows] = (
                f"rows {rows[0]}, {rows[1]}: the same frames are in {first.entry.split} and "
                f"{second.entry.split} ({files}). {advice}, or disjoint times or regions"
            )
    yield from (problems[rows] for rows in sorted(problems))


def _refine_groups(
    groups: Iterable[list[_Usage]], get_key: Callable[[Path], Hashable]
) -> list[list[_Usage]]:
    """Divide each group by `get_key(path)`, and return the subgroups that span several splits."""
    get_key = cache(get_key)
    subgroups: list[list[_Usage]] = []
    for group in filter(_spans_splits, groups):
        first_path = group[0].path.resolve()
        if all(usage.path.resolve() == first_path for usage in group):
            subgroups.append(group)
            continue
        by_key = defaultdict(list)
        for usage in group:
            with wrap_parse_errors(usage.path, "cannot be read"):
                by_key[get_key(usage.path)].append(usage)
        subgroups += filter(_spans_splits, by_key.values())
    return subgroups


def _spans_splits(group: list[_Usage]) -> bool:
    return len({usage.entry.split for usage in group}) > 1


def _list_files(path: Path) -> list[Path]:
    return sorted(path.glob("[!.]*_keypoints.json")) if path.is_dir() else [path]


def _get_size(path: Path) -> int:
    """Return a file's byte count, or a directory's file count."""
    return len(_list_files(path)) if path.is_dir() else path.stat().st_size


def _hash_first_block(path: Path) -> bytes:
    """Hash the start of a file, or of a directory's middle file, as its first are often empty."""
    files = _list_files(path)
    with files[len(files) // 2].open("rb") as file:
        return hashlib.sha256(file.read(_BLOCK_BYTES)).digest()


def _hash_content(path: Path) -> bytes:
    """Hash a file, or a directory's OpenPose files regardless of their names."""
    digest = hashlib.sha256()
    for member in _list_files(path):
        with member.open("rb") as file:
            digest.update(hashlib.file_digest(file, "sha256").digest())
    return digest.digest()


def _find_overlaps(group: list[_Usage]) -> Iterator[list[_Usage]]:
    """Yield pairs of usages from different splits that overlap in time and region, by row."""
    read_duration = cache(_read_duration)
    intervals = [(*_get_interval(usage, read_duration), usage) for usage in group]
    # A sweep over start times. By split and region: the latest end so far, and its usage.
    active: dict[tuple[str | None, Region], tuple[float, _Usage]] = {}
    for start, end, usage in sorted(intervals, key=lambda interval: interval[0]):
        if end <= start:
            continue
        active = {key: (until, other) for key, (until, other) in active.items() if until > start}
        split, region = usage.entry.split, _get_region(usage.entry)
        for (other_split, other_region), (_, other) in active.items():
            if other_split != split and region.overlaps_region(other_region):
                yield sorted((usage, other), key=lambda member: member.row_number)
                break
        if (split, region) not in active or active[split, region][0] < end:
            active[split, region] = end, usage


def _get_interval(usage: _Usage, read_duration: Callable[[Path], float]) -> tuple[float, float]:
    """Return the row's `start` and `end` relative to the file, which may be one of several."""
    person, video = usage.entry.person, usage.entry.video
    start, end = person.start or 0, person.end or math.inf
    if not video or len(video.files) == 1 or not (person.start or person.end):
        return start, end
    files = video.files[: video.files.index(usage.path) + 1]
    *previous_durations, duration = map(read_duration, files)
    offset = sum(previous_durations)
    return max(start - offset, 0), min(end - offset, duration or math.inf)


def _read_duration(path: Path) -> float:
    """Return a video's duration in seconds, or 0 if it is unreadable, which its job reports."""
    from dyadcast.io.media import read_video_header

    try:
        return read_video_header(path).duration
    except DyadcastError:
        return 0


def _get_region(entry: Entry) -> Region:
    """Return the region that a row uses, which is the full frame of a single-person source."""
    assert entry.source
    region = entry.person.region if entry.source.kind in _MULTI_PERSON_SOURCE_KINDS else None
    return region or _FULL_FRAME
