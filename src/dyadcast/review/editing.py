"""Editing label tables: versioned saves, the undo history, and the rows that an edit changes."""

import math
from collections import deque
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from dyadcast.clean.labels import get_label_rows
from dyadcast.corpus import CORRECTION_LABELS, QUALITY_LABELS, Labels, TrackKey
from dyadcast.errors import DyadcastError
from dyadcast.io.tables.editor import ConcurrentEditError, RowValues, TableEdit, write_if_unchanged
from dyadcast.io.tables.labels import (
    FRAME_COLUMNS,
    PARTS_BY_NAME,
    TIME_COLUMNS,
    parse_label_table,
    parse_labels,
)
from dyadcast.io.tables.reader import Table, read_table_bytes
from dyadcast.runtime.hashing import compute_short_hash
from dyadcast.skeleton import HANDS
from dyadcast.track import Track

LABEL_KINDS = QUALITY_LABELS + CORRECTION_LABELS
# The kinds that a new label replaces in its range. An interpolated frame counts as correct.
REPLACED_KINDS = {
    "correct": {"mild", "severe"},
    "mild": {"correct", "severe", "interpolate"},
    "severe": {"correct", "mild", "interpolate"},
    "not_visible": {"interpolate"},
    "interpolate": {"not_visible"},
    "switched": set(),
}
_EMPTY_TABLE = b"part,label,start_frame,end_frame\n"
_MAX_HISTORY_LENGTH = 200

type FileContent = bytes | None  # None if the file does not exist


def compute_version(content: FileContent) -> str:
    """Return the hash by which the page identifies a version of a label table."""
    return compute_short_hash(content or b"")


class LabelFile:
    """A label table on disk. Saving never overwrites a change made by another program."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.keys: list[TrackKey] = []  # of all tracks that use this table

    def read_content(self) -> FileContent:
        return read_table_bytes(self.path) if self.path.exists() else None

    def read_for_edit(self, expected_version: str) -> bytes:
        """Return the content, or an empty table if there is no file. Raise if it has changed."""
        return self._read_version(expected_version) or _EMPTY_TABLE

    def parse_table(self, content: FileContent) -> Table:
        return parse_label_table(self.path, content or _EMPTY_TABLE)

    def parse_labels(self, content: FileContent, key: TrackKey) -> Labels:
        """Return the labels in `content` that belong to the track `key`."""
        return parse_labels(self.path, self.parse_table(content), self.keys)[key]

    def replace_content(self, expected_version: str, content: FileContent) -> FileContent:
        """Save `content`, or delete the file if it is None. Return the previous content."""
        previous = self._read_version(expected_version)
        try:
            write_if_unchanged(self.path, previous, content or _EMPTY_TABLE)
        except ConcurrentEditError:
            raise self._create_conflict_error() from None
        if content is None:
            self.path.unlink()
        return previous

    def _read_version(self, expected_version: str) -> FileContent:
        content = self.read_content()
        if compute_version(content) != expected_version:
            raise self._create_conflict_error()
        return content

    def _create_conflict_error(self) -> DyadcastError:
        return DyadcastError(
            f"{self.path} was changed elsewhere, so this edit was not saved. The page now shows "
            "that version: check it, and edit again."
        )


@dataclass(frozen=True)
class Change:
    """A saved edit. `summary` is sent to the page, and `summary["text"]` is the edit's name."""

    file: LabelFile
    before: FileContent
    after: FileContent
    summary: dict[str, Any]


class History:
    """The undo and redo stacks of one recording, across the label tables of its partners."""

    def __init__(self) -> None:
        self._stacks: dict[str, deque[Change]] = {
            action: deque(maxlen=_MAX_HISTORY_LENGTH) for action in ("undo", "redo")
        }

    def record_change(self, change: Change) -> None:
        """Push `change` on the undo stack, and clear the redo stack."""
        self._stacks["undo"].append(change)
        self._stacks["redo"].clear()

    def get_next_summaries(self) -> dict[str, dict[str, Any] | None]:
        """Return the summaries of the changes that undo and redo would apply next."""
        return {name: stack[-1].summary if stack else None for name, stack in self._stacks.items()}

    def apply_action(self, action: str) -> str:
        """Apply "undo" or "redo" to one change, and return a status message."""
        if not self._stacks[action]:
            raise DyadcastError(f"There is nothing to {action} in this recording.")
        change = self._stacks[action][-1]
        is_undo = action == "undo"
        expected = change.after if is_undo else change.before
        restored = change.before if is_undo else change.after
        if change.file.read_content() != expected:
            raise DyadcastError(
                f"{change.file.path} was changed elsewhere, in another program or recording. "
                f"To {action} “{change.summary['text']}” would discard that change."
            )
        change.file.replace_content(compute_version(expected), restored)
        self._stacks[action].pop()
        self._stacks["redo" if is_undo else "undo"].append(change)
        return f"{'Undone' if is_undo else 'Redone'}: {change.summary['text']}"


def build_label_row(
    track: Track, table: Table, key: TrackKey, part: str, kind: str, rows: range
) -> RowValues:
    """Return the table row that labels `rows` of the track, in frames if `table` allows it."""
    in_frames = all(column in table.header for column in FRAME_COLUMNS)
    cells = {**key._asdict(), "part": part, "label": kind}
    cells |= _build_range_cells(track, rows, in_frames)
    return {column: value for column, value in cells.items() if column in table.header}


def plan_clearing(
    track: Track, labels: Labels, part: str, rows: range, kinds: Collection[str] = LABEL_KINDS
) -> TableEdit:
    """Return the edit that removes `part` in `rows` from the labels of `kinds`.

    The remainders of a label (other frames and other parts) keep its other cells.
    """
    edit = TableEdit()
    cleared_parts = set(PARTS_BY_NAME[part])
    for label in labels.items:
        label_rows = range(len(track))[get_label_rows(track, label)]
        overlap = range(max(label_rows.start, rows.start), min(label_rows.stop, rows.stop))
        if not overlap or cleared_parts.isdisjoint(label.parts) or label.kind not in kinds:
            continue
        outside = range(label_rows.start, overlap.start), range(overlap.stop, label_rows.stop)
        remainders = [_build_range_cells(track, side, label.in_frames) for side in outside if side]
        if label.kind != "switched":  # one hand cannot stay switched alone
            kept_parts = [name for name in label.parts if name not in cleared_parts]
            if all(hand in kept_parts for hand in HANDS):
                kept_parts = [name for name in kept_parts if name not in HANDS] + ["hands"]
            overlap_cells = _build_range_cells(track, overlap, label.in_frames)
            remainders += [{"part": name, **overlap_cells} for name in kept_parts]
        edit.replaced[label.row_number] = remainders
    return edit


def _build_range_cells(track: Track, rows: range, in_frames: bool) -> RowValues:
    """Return the start and end cells: inclusive frame numbers, or seconds with an exclusive end."""
    if in_frames:
        return dict(zip(FRAME_COLUMNS, track.frame[[rows[0], rows[-1]]].tolist(), strict=True))
    is_at_end = rows.stop == len(track)
    end = track.time[-1] + track.get_frame_interval() if is_at_end else track.time[rows.stop]
    # Rounded down to 0.1 ms, so that neither time falls after the start of its frame.
    # The 1e-3 keeps floating-point error from lowering a time that is already a multiple of that.
    times = (math.floor(time * 1e4 + 1e-3) / 1e4 for time in (track.time[rows.start], end))
    return dict(zip(TIME_COLUMNS, times, strict=True))
