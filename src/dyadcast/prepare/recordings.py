"""Finding the recordings in a directory, and guessing their ids from their paths."""

import os
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from dyadcast.errors import DyadcastError
from dyadcast.io.media import CREATION_TOLERANCE_SECONDS, VideoHeader, read_video_header
from dyadcast.io.tables.cells import fold_id, is_word_character, normalize_id

type Recording = list[VideoHeader]  # its files, in order
type _SessionAndRole = tuple[str, str]  # the role distinguishes a session's two recordings

_VIDEO_SUFFIXES = {".mp4", ".m4v", ".mov", ".mts", ".m2ts", ".mkv", ".avi", ".webm", ".mxf", ".wmv"}
_VIDEO_SUFFIXES |= {".mpg", ".mpeg", ".mod", ".dv", ".3gp", ".flv"}
# GoPro puts the chapter number first: GH010042, GH020042, or GOPR0042, GP010042.
_GOPRO_NAME = re.compile(r"(G[HXP])(\d\d)(\d{4})|GOPR(\d{4})", re.IGNORECASE)
_PART_NAME = re.compile(r"(.*[\W_])(?:part|pt|chapter)[\W_]?(\d+)", re.IGNORECASE)
_COUNTER_NAME = re.compile(r"(.*?)(\d{3,})")
_CAMERA_NAME = re.compile(
    r"(?<![a-z])((?:cam|camera|view|fc|pp?|person)[ _-]?(?:\d{1,2}|[a-d])|left|right)(?![a-z\d])",
    re.IGNORECASE,
)
_FILE_SIZE_LIMITS = (2**31, 4 * 10**9, 2**32)  # the bytes at which cameras start a new file
_MIN_SPLIT_SIZE_FRACTION = 0.97  # of such a limit
_TIMESTAMP_TOLERANCE_SECONDS = 0.25


class _Series(NamedTuple):
    """The common components of the paths of consecutively numbered files."""

    directory: Path
    name: str
    suffix: str
    is_chaptered: bool  # the names alone prove that the files are one recording


def find_recordings(directory: Path) -> tuple[list[Recording], list[str]]:
    """Find the videos under `directory`, and join the files that a camera split.

    Returns:
        The recordings, sorted by name, and an error message per unreadable file.
    """
    headers, problems = [], []
    for path in _find_video_files(directory):
        try:
            headers.append(read_video_header(path))
        except DyadcastError as error:
            problems.append(str(error))
    recordings: list[Recording] = []
    for header in sorted(headers, key=lambda header: _parse_file_name(header.path)):
        if recordings and _is_continuation(recordings[-1][-1], header):
            recordings[-1].append(header)
        else:
            recordings.append([header])
    return recordings, problems


def get_recording_name(recording: Recording) -> str:
    """Return the first file's stem, without its `_part1` if there are further parts."""
    stem = recording[0].path.stem
    match = _PART_NAME.fullmatch(stem)
    return match[1][:-1] if match and len(recording) > 1 else stem  # without the separator


def _find_video_files(directory: Path) -> Iterator[Path]:
    for parent, subdirectories, names in os.walk(directory):
        subdirectories[:] = sorted(
            name for name in subdirectories if name[0] not in ".$" and name != "results"
        )
        for name in sorted(names):
            if not name.startswith(".") and Path(name).suffix.lower() in _VIDEO_SUFFIXES:
                yield Path(parent, name)


def _parse_file_name(path: Path) -> tuple[_Series, int]:
    """Return a file's series and its number in that series."""
    suffix = path.suffix.lower()
    if match := _GOPRO_NAME.fullmatch(path.stem):
        prefix, chapter, counter, first_file_counter = match.groups()
        name = (prefix or "GP").upper() + (counter or first_file_counter)
        return _Series(path.parent, name, suffix, is_chaptered=True), int(chapter or 0)
    if match := _PART_NAME.fullmatch(path.stem):
        return _Series(path.parent, match[1], suffix, is_chaptered=True), int(match[2])
    if match := _COUNTER_NAME.fullmatch(path.stem):
        return _Series(path.parent, match[1], suffix, is_chaptered=False), int(match[2])
    # An unnumbered file gets -2, so that no file, even one numbered 0, is its successor.
    return _Series(path.parent, path.stem, suffix, is_chaptered=False), -2


def _is_continuation(previous: VideoHeader, current: VideoHeader) -> bool:
    series, number = _parse_file_name(previous.path)
    if _parse_file_name(current.path) != (series, number + 1):
        return False
    if (previous.codec, previous.size) != (current.codec, current.size):
        return False
    if series.is_chaptered:
        return True
    # A plain counter also increments between recordings, so it needs more evidence.
    gap = current.start_timestamp - previous.start_timestamp - previous.duration
    if abs(gap) < _TIMESTAMP_TOLERANCE_SECONDS:
        return True
    previous_time, current_time = previous.creation_time, current.creation_time
    if previous_time and current_time and previous_time != current_time:
        return abs(current_time - previous_time - previous.duration) <= CREATION_TOLERANCE_SECONDS
    byte_count = previous.path.stat().st_size
    return any(_MIN_SPLIT_SIZE_FRACTION < byte_count / limit <= 1 for limit in _FILE_SIZE_LIMITS)


def guess_ids(paths: Sequence[PurePosixPath]) -> list[tuple[str, str]]:
    """Return a session id and a participant id per recording. Partners share the session id.

    Args:
        paths: The recordings' relative paths, without suffixes.
    """
    groups = _group_partners(paths)
    session_ids = _make_unique(_sanitize_id(session) or "1" for session, _ in groups)
    role_counts = Counter(role.casefold() for _, roles in groups for role in roles.values())
    sessions_by_index, names_by_index = {}, {}
    for session_id, (_, roles) in zip(session_ids, groups, strict=True):
        for index, role in roles.items():
            # cam1 shows a different person in each session. A shared id would link their splits.
            name = f"{session_id}_{role}" if role_counts[role.casefold()] > 1 else role
            sessions_by_index[index] = session_id
            names_by_index[index] = _sanitize_id(name) or "person"
    participants = dict(zip(names_by_index, _make_unique(names_by_index.values()), strict=True))
    return [(sessions_by_index[index], participants[index]) for index in range(len(paths))]


def _group_partners(paths: Sequence[PurePosixPath]) -> list[tuple[str, dict[int, str]]]:
    """Return each session's name, with the role of its one or two paths by their index."""
    groups = []
    unpaired = dict(enumerate(paths))
    camera_splitters = _split_by_camera_name, _split_by_camera_directory
    for split_path in (*camera_splitters, _split_by_last_word, _split_by_directory):
        roles_by_session: dict[str, dict[int, str]] = defaultdict(dict)
        for index, path in unpaired.items():
            if session_and_role := split_path(path):
                session, role = session_and_role
                roles_by_session[session][index] = role
        for session, roles in roles_by_session.items():
            if len(roles) == 2 and len(set(roles.values())) == 2:
                groups.append((session, roles))
                for index in roles:
                    del unpaired[index]
    return groups + [(str(path), {index: path.name}) for index, path in unpaired.items()]


def _split_by_camera_name(path: PurePosixPath) -> _SessionAndRole | None:
    """Match 01_cam1 and 01_cam2, or cam1/01 and cam2/01."""
    text = str(path)
    matches = list(_CAMERA_NAME.finditer(text))
    if not matches:
        return None
    start, end = matches[-1].span()
    return text[:start] + text[end:], text[start:end]


def _split_by_camera_directory(path: PurePosixPath) -> _SessionAndRole | None:
    """Match 01/cam1/GH010042 and 01/cam2/00007."""
    return _split_by_camera_name(path.parent)


def _split_by_last_word(path: PurePosixPath) -> _SessionAndRole | None:
    """Match 01_anna and 01_ben."""
    match = re.fullmatch(r"(.*\d.*)[ _-]([^\W\d_]+)", path.name)
    return (str(path.parent / match[1]), match[2]) if match else None


def _split_by_directory(path: PurePosixPath) -> _SessionAndRole | None:
    """Match 01/anna and 01/ben. Names with digits are more likely one camera's recordings."""
    return None if re.search(r"\d", path.name) else (str(path.parent), path.name)


def _sanitize_id(text: str) -> str:
    """Make a valid id from the last 50 characters and 100 bytes, where paths differ most."""
    text = "".join(c if is_word_character(c) else "_" for c in normalize_id(text))
    text = re.sub("_+", "_", text)[-50:]
    text = text.encode()[-100:].decode(errors="ignore")
    return re.sub(r"^[\W_]+", "", text).rstrip("_")


def _make_unique(names: Iterable[str]) -> list[str]:
    """Append _2, _3 and so on to each name that equals an earlier one under `fold_id`."""
    unique_names: dict[str, str] = {}  # by folded id
    for name in names:
        candidate, number = name, 1
        while fold_id(candidate) in unique_names:
            number += 1
            candidate = f"{name}_{number}"
        unique_names[fold_id(candidate)] = candidate
    return list(unique_names.values())
