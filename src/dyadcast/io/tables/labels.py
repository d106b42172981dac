"""Finding and parsing label tables. See docs/inputs.md."""

import logging
import re
from collections.abc import Collection, Iterator
from dataclasses import replace
from pathlib import Path

from dyadcast.corpus import CORRECTION_LABELS, QUALITY_LABELS, Entry, Label, Labels, TrackKey
from dyadcast.errors import DyadcastError, collect_problem, raise_problems
from dyadcast.io.number_parsing import parse_number, parse_seconds
from dyadcast.io.tables.cells import KeyMatcher, fold_id, format_ids, normalize_id
from dyadcast.io.tables.reader import (
    Row,
    Table,
    find_ambiguous_times,
    parse_table,
    read_table_bytes,
)
from dyadcast.skeleton import HANDS, POSE_PARTS

logger = logging.getLogger(__name__)

TIME_COLUMNS = ("start", "end")
FRAME_COLUMNS = ("start_frame", "end_frame")
PARTS_BY_NAME: dict[str, tuple[str, ...]] = {part: (part,) for part in POSE_PARTS}
PARTS_BY_NAME |= {"hands": HANDS, "all": tuple(POSE_PARTS), "gaze": ("gaze",)}

_SYNONYMS = {"both_hands": "hands", "left": "left_hand", "right": "right_hand"}
_SYNONYMS |= {"switch": "switched", "swapped": "switched", "invisible": "not_visible"}
_SYNONYMS |= {"interpolated": "interpolate"}
# The last three cannot be read. They are listed so that such a file is an error, not ignored.
_TABLE_SUFFIXES = {".csv", ".tsv", ".txt", ".xlsx", ".xlsm", ".xls", ".ods", ".numbers"}


def get_default_label_path(directory: Path, key: TrackKey) -> Path:
    """Return the label file of an entry whose `labels` cell is empty."""
    return directory / "labels" / f"{key}.csv"


def find_label_files(directory: Path, key: TrackKey) -> list[Path]:
    """Return the files at the default label path, in any table format and letter case."""
    paths = filter(_is_table_file, get_default_label_path(directory, key).parent.glob("*"))
    stem = key.participant.casefold()
    return sorted(path for path in paths if normalize_id(path.stem).casefold() == stem)


def attach_default_labels(entry: Entry, directory: Path) -> Entry:
    """Return a copy of `entry` with its default label file, and that file's labels if any."""
    paths = find_label_files(directory, entry.key)
    if not paths:
        return replace(entry, label_path=get_default_label_path(directory, entry.key))
    if len(paths) > 1:
        raise DyadcastError(f"{paths[0]} and {paths[1]} are both for {entry.key}. Keep only one")
    labels = read_labels(paths[0], [entry.key])[entry.key]
    return replace(entry, label_path=paths[0], labels=labels if labels.items else None)


def check_unused_label_files(directory: Path, entries: Collection[Entry]) -> Iterator[str]:
    """Warn of label files that no entry reads. Yield a problem if only an id's spelling differs."""
    paths = sorted(filter(_is_table_file, directory.glob("labels/*/*/*")))
    if not paths:
        return
    used_paths = {entry.label_path.resolve() for entry in entries if entry.label_path}
    entries_by_ids = {tuple(map(fold_id, entry.key)): entry for entry in entries}
    for path in paths:
        if path.resolve() in used_paths or not has_labels(path):
            continue
        ids = path.with_suffix("").parts[-3:]  # session, task and participant
        entry = entries_by_ids.get(tuple(map(fold_id, ids)))
        if not entry:
            logger.warning("%s: no row has these ids, so its labels are not applied.", path)
        elif not any(map(path.samefile, find_label_files(directory, entry.key))):
            yield f"{path} would be ignored, since its row is now {entry.key}. Rename either"


def has_labels(path: Path) -> bool:
    """Return whether a file may hold labels: it has rows, or is invalid and not empty."""
    try:
        return bool(parse_label_table(path, read_table_bytes(path)).rows)
    except DyadcastError:
        return path.stat().st_size > 0


def _is_table_file(path: Path) -> bool:
    is_temporary = path.name.startswith((".", "~$"))  # of macOS, LibreOffice and Excel
    return path.suffix.lower() in _TABLE_SUFFIXES and not is_temporary and path.is_file()


def read_labels(path: Path, keys: Collection[TrackKey]) -> dict[TrackKey, Labels]:
    """Read the labels of each of `keys`, the entries that share this file."""
    return parse_labels(path, parse_label_table(path, read_table_bytes(path)), keys)


def parse_label_table(path: Path, content: bytes) -> Table:
    """Parse a label file's `content` into rows of text cells. `path` is not read."""
    optional_columns = *TIME_COLUMNS, *FRAME_COLUMNS, *TrackKey._fields
    return parse_table(path, content, ("part", "label"), optional_columns)


def parse_labels(path: Path, table: Table, keys: Collection[TrackKey]) -> dict[TrackKey, Labels]:
    """Parse each row into a label of the one key that matches its id columns."""
    labels_by_key: dict[TrackKey, list[Label]] = {key: [] for key in keys}
    problems = list(find_ambiguous_times(table.rows))
    matcher = KeyMatcher(keys)
    for row in table.rows:
        with collect_problem(problems, f"row {row.number}"):
            label = _parse_label(row)
            labels_by_key[_find_unique_key(row, matcher)].append(label)
    raise_problems(str(path), problems)
    return {key: Labels(str(path), tuple(labels)) for key, labels in labels_by_key.items()}


def _find_unique_key(row: Row, matcher: KeyMatcher) -> TrackKey:
    keys = matcher.find_keys(row)
    if not keys:
        raise DyadcastError(f"{format_ids(row)} matches no sheet row that names this file")
    if len(keys) > 1:
        raise DyadcastError(
            f"matches both {keys[0]} and {keys[1]}, which share this file. Select one with the "
            "columns session, task and participant"
        )
    return keys[0]


def _parse_label(row: Row) -> Label:
    row.check_width()
    parts = PARTS_BY_NAME[_parse_choice(row, "part", PARTS_BY_NAME)]
    kind = _parse_choice(row, "label", QUALITY_LABELS + CORRECTION_LABELS)
    if kind in {"switched", "not_visible"} and not set(parts) <= set(HANDS):
        raise DyadcastError(f"only hands can be {kind}, not {row['part']}")
    if kind == "interpolate" and "gaze" in parts:
        raise DyadcastError(f"gaze cannot be interpolated. Choose from {', '.join(QUALITY_LABELS)}")
    if kind == "switched":
        parts = HANDS
    columns = tuple(column for column in TIME_COLUMNS + FRAME_COLUMNS if row.get_optional(column))
    if columns not in (TIME_COLUMNS, FRAME_COLUMNS):
        raise DyadcastError("give either start and end in seconds, or start_frame and end_frame")
    in_frames = columns == FRAME_COLUMNS
    start, end = _parse_frame_range(row) if in_frames else _parse_time_range(row)
    return Label(parts, kind, start, end, in_frames, row.number)


def _parse_time_range(row: Row) -> tuple[float, float]:
    start, end = parse_seconds(row["start"]), parse_seconds(row["end"])
    if not 0 <= start < end:
        raise DyadcastError(
            f"invalid label range: start={start:g}, end={end:g}. Expected 0 <= start < end"
        )
    return start, end


def _parse_frame_range(row: Row) -> tuple[float, float]:
    for column in FRAME_COLUMNS:
        if match := re.fullmatch(r"([1-9]\d{0,2})\.000", row[column]):
            cell = row.cells[column]
            raise DyadcastError(f"{column}: {cell!r} could be {match[1]} or {match[1]}000")
    start, end = parse_number(row["start_frame"]), parse_number(row["end_frame"])
    if not (start.is_integer() and end.is_integer() and 0 <= start <= end):
        raise DyadcastError(
            f"invalid label range: start_frame={start:g}, end_frame={end:g}. Expected integers "
            "with 0 <= start_frame <= end_frame"
        )
    return start, end


def _parse_choice(row: Row, column: str, choices: Collection[str]) -> str:
    name = re.sub(r"[\s-]+", "_", row[column].lower())
    name = _SYNONYMS.get(name, name)
    if name not in choices:
        raise DyadcastError(f"unknown {column} {row[column]!r}. Choose from {', '.join(choices)}")
    return name
