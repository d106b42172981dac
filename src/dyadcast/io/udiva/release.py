"""Discovery of a UDIVA release's files in any directory layout, and reading of its metadata."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import Any

from dyadcast.corpus import (
    UDIVA_TASKS,
    Entry,
    Person,
    Source,
    TimeIntervals,
    TrackKey,
    find_connected_recordings,
)
from dyadcast.errors import DyadcastError, raise_problems
from dyadcast.io import limits
from dyadcast.io.reading import read_json, wrap_parse_errors
from dyadcast.io.tables.reader import read_table

_VIEW = r"(?P<session>\d{6})/(?P<camera>FC[12])_(?P<task>[TAGL])"
_VIDEO_PATTERN = re.compile(rf"/{_VIEW}\.mp4$", re.IGNORECASE)
_ANNOTATION_PATTERN = re.compile(
    rf"/{_VIEW}/annotations_(?P<kind>raw|cleaned)\w*\.(hdf5|zip)$", re.IGNORECASE
)
_TABLE_PATTERN = re.compile(r"(sessions|parts)_(train|val|validation|test)(_unmasked)?\.csv")
_SEGMENT_LISTS = {"val": "validation_segments_topredict.csv", "test": "test_segments_topredict.csv"}
# The kinds of file in each set, by preference. Only the talk task of val and test was cleaned.
_ANNOTATION_SETS = {
    "released_raw": ("raw", "raw_masked"),
    "released_cleaned": ("cleaned", "cleaned_masked", "raw", "raw_masked"),
    "released_masked": ("cleaned_masked", "raw_masked", "cleaned", "raw"),
}

_TRAITS = "openmindedness conscientiousness extraversion agreeableness negativeemotionality"
_MOODS = "good bad happy sad friendly unfriendly tense relaxed"
_PARTICIPANT_COLUMNS = ["gender", "age", "country", "education"]
_PARTICIPANT_COLUMNS += [f"{trait}_z" for trait in _TRAITS.split()]
_PRE_SESSION_COLUMNS = ["fatigue_before", *(f"peqpn_{mood}_before" for mood in _MOODS.split())]

# Without these, the training sessions form two groups that share no participant.
_BRIDGING_SESSIONS = {"040090", "098126"}

type _View = tuple[str, str, str]  # session, task and camera


@dataclass
class Release:
    """A release's entries, one per camera and recording, and its segment lists by split."""

    entries: list[Entry]
    segment_lists: dict[str, Path]


def read_release(
    root: Path, tasks: Collection[str] | None = None, excluded_directory: Path | None = None
) -> Release:
    """Find a release's files at any depth under `root`, by the last components of their paths.

    Args:
        root: The directory that holds the extracted archives.
        tasks: The tasks to include. By default, all.
        excluded_directory: A results directory, whose exports would match the same patterns.
    """
    paths = sorted(_walk_files(root, excluded_directory))
    view_files = _find_view_files(paths)
    views = sorted(view for view in view_files if not tasks or view[1] in tasks)
    if not views:
        raise DyadcastError(_describe_empty_release(root, tasks, paths))
    metadata = _Metadata(paths)
    unknown_sessions = sorted({session for session, *_ in views} - metadata.splits.keys())
    problems = [
        f"no sessions_*.csv lists {session}, so the participant of each camera is unknown"
        for session in unknown_sessions
    ]
    raise_problems(str(root), problems)
    task_intervals = read_time_intervals([p for p in paths if p.name == "task_limits.json"])
    defects = read_time_intervals([p for p in paths if p.name == "defective_segments.json"])
    paths_by_name = {path.name.lower(): path for path in paths}

    entries = []
    for view in views:
        session, task, camera = view
        both_cameras = session, task, ""
        files = view_files[view]
        intervals = task_intervals.get(view) or task_intervals.get(both_cameras)
        person = Person()
        if intervals:  # the videos continue for minutes outside their task
            starts, ends = zip(*intervals, strict=True)
            person = Person(start=min(starts), end=max(ends))
        entry = Entry(
            TrackKey(session, task, metadata.get_participant(session, camera)),
            source=Source((files["video"],)) if "video" in files else None,
            split=metadata.splits[session],
            person=person,
            view=camera,
            transcript=paths_by_name.get(f"{session}_{task}.srt"),
            metadata=metadata.get_fields(view),
            released_annotations=_select_annotation_files(files),
            task_intervals=intervals,
            defect_intervals=defects.get(view, ()) + defects.get(both_cameras, ()),
        )
        entries.append(entry)
    segment_lists = {
        split: paths_by_name[name]
        for split, name in _SEGMENT_LISTS.items()
        if name in paths_by_name
    }
    return Release(entries, segment_lists)


def read_time_intervals(paths: list[Path]) -> dict[_View, TimeIntervals]:
    """Return the (start, end) seconds in JSON files, by view. A camera of "" means both."""
    intervals = {}
    message = "must map sessions and tasks to lists of [start, end] seconds"
    for path in paths:
        with wrap_parse_errors(path, message):
            for session, tasks in read_json(path).items():
                for task_key, value in tasks.items():
                    pairs_by_camera = value if isinstance(value, dict) else {"": value}
                    for camera_key, pairs in pairs_by_camera.items():
                        task, camera = _parse_task_and_camera(task_key, camera_key)
                        intervals[session.zfill(6), task, camera] = _parse_intervals(path, pairs)
    return intervals


def split_training_sessions(keys: list[TrackKey]) -> dict[TrackKey, str]:
    """Return the thesis's split of the training sessions: 102 as "train" and 12 as "val".

    The two sessions that connect these groups are omitted. For an incomplete release every key
    is "train", and training then holds out validation data itself.
    """
    if _BRIDGING_SESSIONS.issubset(key.session for key in keys):
        kept_keys = [key for key in keys if key.session not in _BRIDGING_SESSIONS]
        groups = find_connected_recordings(kept_keys)
        if len(groups) == 2:
            smaller_group = min(groups, key=len)
            return {key: "val" if key.recording in smaller_group else "train" for key in kept_keys}
    return dict.fromkeys(keys, "train")


def _walk_files(root: Path, excluded_directory: Path | None) -> Iterator[Path]:
    """Yield the files under `root`, following symbolic links and skipping hidden directories."""
    visited = {excluded_directory.resolve()} if excluded_directory else set()
    for directory, subdirectories, file_names in root.walk(follow_symlinks=True):
        resolved = directory.resolve()
        if resolved in visited:
            subdirectories.clear()
            continue
        visited.add(resolved)
        subdirectories[:] = sorted(
            name for name in subdirectories if not name.startswith((".", "__MACOSX"))
        )
        yield from (directory / name for name in file_names)


def _find_view_files(paths: list[Path]) -> dict[_View, dict[str, Path]]:
    """Return each view's files by kind: "video", or a kind in `_ANNOTATION_SETS`."""
    candidates: dict[tuple[_View, str], list[Path]] = defaultdict(list)
    for path in paths:
        text = f"/{path.as_posix()}"
        if match := _VIDEO_PATTERN.search(text):
            kind = "video"
        elif match := _ANNOTATION_PATTERN.search(text):
            kind = match["kind"].lower() + ("_masked" if _is_masked(path) else "")
        else:
            continue
        view = match["session"], UDIVA_TASKS[match["task"].upper()], match["camera"].upper()
        candidates[view, kind].append(path)
    view_files: dict[_View, dict[str, Path]] = defaultdict(dict)
    for (view, kind), copies in candidates.items():
        view_files[view][kind] = _select_copy(copies)
    return view_files


def _is_masked(path: Path) -> bool:
    archive_name = path.parent.parent.parent.name  # such as talk_annotations_test_masked
    has_suffix = path.stem.endswith("_masked") or archive_name.endswith("_masked")
    return has_suffix and "unmasked" not in path.stem


def _select_copy(paths: list[Path]) -> Path:
    """Return the best copy: preferably unmasked, then unzipped. Ties must match in size."""
    ranks = {path: ("unmasked" not in path.stem, path.suffix == ".zip") for path in paths}
    best = [path for path in paths if ranks[path] == min(ranks.values())]
    if len({path.stat().st_size for path in best}) > 1:
        raise DyadcastError(f"{best[0]} and {best[1]} differ, but are the same view. Remove one.")
    return best[0]


def _select_annotation_files(files: dict[str, Path]) -> dict[str, Path]:
    """Map each annotation set to its preferred file, given a view's `files` by kind."""
    selected = {}
    for set_name, kinds in _ANNOTATION_SETS.items():
        if available := [files[kind] for kind in kinds if kind in files]:
            selected[set_name] = available[0]
    return selected


def _describe_empty_release(root: Path, tasks: Collection[str] | None, paths: list[Path]) -> str:
    task_clause = f" for the tasks {sorted(tasks)}" if tasks else ""
    message = (
        f"{root}: has no UDIVA files such as 053094/FC1_T/annotations_raw.hdf5 or "
        f"053094/FC1_T.mp4{task_clause}."
    )
    if any(path.suffix == ".zip" for path in paths):
        message += " Its archives are encrypted: extract them with the key of your licence."
    return message


def _parse_task_and_camera(task_key: str, camera_key: str) -> tuple[str, str]:
    if match := re.fullmatch(r"(FC[12])_([TAGL])", task_key):
        return UDIVA_TASKS[match[2]], match[1]
    if not task_key.isalpha():
        raise ValueError(f"invalid task {task_key!r}, expected a name such as talk or FC1_T")
    return task_key.lower(), camera_key[: len("FC1")].upper()


def _parse_intervals(path: Path, pairs: Any) -> TimeIntervals:
    intervals = tuple((float(start), float(end)) for start, end in pairs)
    for seconds in chain.from_iterable(intervals):
        limits.TIME_SECONDS.check_value(path, abs(seconds))
    return intervals


class _Metadata:
    """The tables sessions_*.csv and parts_*.csv. `splits` maps each session to its split."""

    def __init__(self, paths: list[Path]) -> None:
        self.splits: dict[str, str] = {}
        self._sessions: dict[str, dict[str, str]] = {}
        self._participants: dict[str, dict[str, str]] = defaultdict(dict)
        # Unmasked tables come last, so that they fill the cells that the others leave empty.
        for path in sorted(paths, key=lambda path: "unmasked" in path.name):
            match = _TABLE_PATTERN.fullmatch(path.name.lower())
            if match and match[1] == "sessions":
                self._read_sessions(path, "val" if match[2] == "validation" else match[2])
            elif match:
                self._read_participants(path)

    def get_participant(self, session: str, camera: str) -> str:
        """Return the id in column PART.1 for FC1, or PART.2 for FC2."""
        # The order of the two halves of the session id does not determine the camera.
        return self._sessions[session][f"part.{camera[-1]}"].zfill(3)

    def get_fields(self, view: _View) -> dict[str, str]:
        """Return the participant and pre-session metadata, or {} for an unlisted participant."""
        session, task, camera = view
        participant_cells = self._participants.get(self.get_participant(session, camera))
        if not participant_cells:
            return {}
        session_cells = self._sessions[session]
        fields = {name: participant_cells.get(name, "") for name in _PARTICIPANT_COLUMNS}
        for name in _PRE_SESSION_COLUMNS:
            fields[name] = session_cells.get(f"{name}_part.{camera[-1]}", "")
        for name in "language", "known":
            fields[name] = session_cells.get(name, "")
        return fields | {"task": task}

    def _read_sessions(self, path: Path, split: str) -> None:
        id_columns = ["id", "part.1", "part.2"]
        for row in read_table(path, id_columns):
            for column in id_columns:
                if not re.fullmatch(r"\d{1,6}", row[column]):
                    raise DyadcastError(
                        f"{path}: row {row.number}: {column.upper()} is {row[column]!r}. "
                        "Expected 1 to 6 digits."
                    )
            session = row["id"].zfill(6)
            self._sessions[session] = row.cells
            self.splits[session] = split

    def _read_participants(self, path: Path) -> None:
        for row in read_table(path, ["id"]):
            filled_cells = {name: cell for name, cell in row.cells.items() if cell}
            self._participants[row["id"].zfill(3)] |= filled_cells
