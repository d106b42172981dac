"""Segment lists in the challenge's CSV format: session, task, init and end."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from dyadcast.corpus import TrackFile, TrackKey, get_view_directory_name
from dyadcast.errors import DyadcastError, raise_problems
from dyadcast.io import limits
from dyadcast.io.atomic import write_csv
from dyadcast.io.reading import read_bytes
from dyadcast.io.tables.cells import format_ids
from dyadcast.io.tables.reader import Row, stream_table

_CHALLENGE_COLUMNS = ("session", "task", "init", "end")
_EXTRA_COLUMNS = ("participant", "cluster")


class SegmentRecord(NamedTuple):
    """One person in one segment. `init` and `end` are the first and last predicted frame."""

    key: TrackKey
    init: int
    end: int
    cluster: int = 0
    row_number: int = 0  # in the CSV file


def get_challenge_task_name(track: TrackFile) -> str:
    """Return a track's value in the `task` column, which for UDIVA also names the view."""
    if track.view in {"FC1", "FC2"}:
        return get_view_directory_name(track.view, track.key.task)
    return track.key.task


def write_segment_list(
    path: Path, records: Iterable[SegmentRecord], tracks: list[TrackFile]
) -> None:
    """Write one row per record. `tracks` must include every record's key."""
    task_names = {track.key: get_challenge_task_name(track) for track in tracks}
    rows = (
        {**key._asdict(), "task": task_names[key], "init": init, "end": end, "cluster": cluster}
        for key, init, end, cluster, _ in records
    )
    write_csv(path, _CHALLENGE_COLUMNS + _EXTRA_COLUMNS, rows)


def read_segment_list(path: Path, tracks: list[TrackFile]) -> list[SegmentRecord]:
    """Read the segments of `tracks`. A row without a view or participant gives both partners."""
    keys_by_recording: dict[tuple[str, str], list[TrackKey]] = defaultdict(list)
    for track in tracks:
        for task in {get_challenge_task_name(track), track.key.task}:
            keys_by_recording[track.key.session, task].append(track.key)
    records, problems = [], []
    for row in _stream_rows(path):
        try:  # `collect_problem` is too slow for millions of rows
            records += _parse_row(row, keys_by_recording)
        except DyadcastError as error:
            problems.append(f"row {row.number}: {error}")
    raise_problems(str(path), problems)
    return records


def count_segment_rows(path: Path) -> int:
    """Count a segment list's data rows without parsing them."""
    return sum(1 for _ in _stream_rows(path))


def _stream_rows(path: Path) -> Iterator[Row]:
    content = read_bytes(path, limits.SEGMENT_BYTES)
    return stream_table(path, content, _CHALLENGE_COLUMNS, _EXTRA_COLUMNS, limits.SEGMENT_ROWS)


def _parse_row(
    row: Row, keys_by_recording: dict[tuple[str, str], list[TrackKey]]
) -> list[SegmentRecord]:
    numbers = row["init"], row["end"], row["cluster"] or "0"
    if not all(re.fullmatch(r"[0-9]{1,9}", number) for number in numbers):
        raise DyadcastError(f"init, end and cluster should be non-negative integers, not {numbers}")
    session, task = row["session"], row["task"]
    # The release's lists drop a session's leading zeros.
    keys = keys_by_recording.get((session, task)) or keys_by_recording[session.zfill(6), task]
    keys = [key for key in keys if row["participant"] in ("", key.participant)]
    if not keys:
        raise DyadcastError(f"{format_ids(row)} is not among the recordings that are scored")
    init, end, cluster = map(int, numbers)
    return [SegmentRecord(key, init, end, cluster, row.number) for key in keys]
