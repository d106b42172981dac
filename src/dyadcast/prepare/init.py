"""`dyadcast init`: the config and the draft sheet of a new study."""

import csv
import io
import os
import re
from collections import Counter
from contextlib import suppress
from pathlib import Path, PurePosixPath

from dyadcast.errors import DyadcastError
from dyadcast.io.atomic import write_atomically
from dyadcast.io.config_file import STUDY_CONFIG_PATH, read_config_values
from dyadcast.prepare.recordings import Recording, find_recordings, get_recording_name, guess_ids

_SHEET_NAME = "recordings.tsv"
_COLUMNS = ("session", "task", "participant", "split", "source", "start", "end", "offset", "region")
_INVALID_SOURCE_CHARACTER = re.compile(r'[|\\"\x00-\x1f\ud800-\udfff]')
_CONFIG_TEXT = f"""\
# The sheet, with a row per person and recording.
recordings: {_SHEET_NAME}

# What a run writes besides the tracks. There are also netcdf (movement), deeplabcut, elan,
# skeleton (a video without the person) and overlay (a video that shows the person).
exports: [csv]
"""
_SHEET_INSTRUCTIONS = """
The ids are guesses from the file names. Open the sheet, and check:
  session, task  Partners have the same in both.
  participant    One person has one id in all their rows.
  region         If one video shows both people, copy its row. Give each of the two rows
                 its own participant, and set region to left in one, right in the other.
  split          Only to train forecasts: train, val or test.
"""


def create_study(directory: Path, video_directory: Path | None = None) -> list[str]:
    """Write a config and a sheet with one row per recording. Nothing is overwritten.

    Args:
        directory: The study's directory.
        video_directory: Where to search for videos, by default `directory`.

    Returns:
        The lines to print for the user.
    """
    config_path, sheet_path = directory / STUDY_CONFIG_PATH, directory / _SHEET_NAME
    for path in config_path, sheet_path:
        if path.exists():
            raise DyadcastError(f"{path} already exists, so nothing was written.")
    if video_directory and not video_directory.is_dir():
        raise DyadcastError(f"{video_directory}: no such directory")
    candidates, problems = find_recordings(video_directory or directory)
    recordings = []
    for recording in candidates:
        source = _format_source(recording[0].path, directory)
        if _INVALID_SOURCE_CHARACTER.search(source):
            problems.append(f"{source!r}: a sheet cannot name this file. Rename it")
        else:
            recordings.append(recording)
    rows = _draft_rows(recordings, directory)
    with (
        write_atomically(config_path) as temporary_config_path,
        write_atomically(sheet_path) as temporary_sheet_path,
    ):
        temporary_config_path.write_text(_CONFIG_TEXT, encoding="utf-8")
        _write_sheet(temporary_sheet_path, rows)
    return [
        *(f"Left out {problem}." for problem in problems),
        f"Wrote {config_path} and {sheet_path}.",
        *_describe_next_steps(directory, recordings, rows),
    ]


def get_configured_sheet_path() -> Path:
    """Return the sheet that the working directory's config names."""
    if not STUDY_CONFIG_PATH.exists():
        raise DyadcastError(
            f"{STUDY_CONFIG_PATH}: no such file. Run `dyadcast init`, or name a sheet."
        )
    recordings = read_config_values([], {}).get("recordings")
    if not isinstance(recordings, str) or recordings == "demo":
        raise DyadcastError(f"{STUDY_CONFIG_PATH}: recordings is {recordings!r}. Expected a sheet")
    return Path(recordings).expanduser()


def _draft_rows(recordings: list[Recording], directory: Path) -> list[dict[str, str]]:
    parents = [recording[0].path.parent.absolute() for recording in recordings]
    root = os.path.commonpath(parents or [directory])
    relative_paths = [
        PurePosixPath(parent.relative_to(root).as_posix(), get_recording_name(recording))
        for parent, recording in zip(parents, recordings, strict=True)
    ]
    rows = []
    ids = guess_ids(relative_paths)
    for recording, (session, participant) in zip(recordings, ids, strict=True):
        source = "|".join(_format_source(file.path, directory) for file in recording)
        rows.append(
            {"session": session, "task": "talk", "participant": participant, "source": source}
        )
    return sorted(rows, key=lambda row: row["session"])


def _write_sheet(path: Path, rows: list[dict[str, str]]) -> None:
    buffer = io.StringIO()
    writer = csv.DictWriter(buffer, _COLUMNS, delimiter="\t", lineterminator="\n")
    writer.writeheader()
    writer.writerows(rows)
    text = buffer.getvalue()
    # Excel decodes a file as UTF-8 only if it starts with a byte order mark.
    path.write_text(text, "utf-8" if text.isascii() else "utf-8-sig")


def _format_source(path: Path, directory: Path) -> str:
    """Return `path` for the `source` column: relative to `directory` where possible."""
    path = path.parent.resolve() / path.name
    with suppress(ValueError):  # on Windows, another drive has no relative path
        path = path.relative_to(directory.resolve(), walk_up=True)
    text = path.as_posix()
    # A spreadsheet would evaluate =1+1.mp4 as a formula, and the sheet's reader expands ~.
    return text if re.match(r"[\w./]", text) else f"./{text}"


def _describe_next_steps(
    directory: Path, recordings: list[Recording], rows: list[dict[str, str]]
) -> list[str]:
    location = "" if directory == Path() else f" in {directory}"
    if not recordings:
        return [
            "No video was found. Give the sheet a row per person and recording.",
            f"Then run `dyadcast run`{location}.",
        ]
    session_sizes = Counter(row["session"] for row in rows)
    pair_count = sum(size == 2 for size in session_sizes.values())
    lines = [f"Recordings: {len(recordings)}. Pairs of partners among them: {pair_count}."]
    for recording in recordings:
        if len(recording) > 1:
            names = ", ".join(file.path.name for file in recording)
            lines.append(f"Joined as one recording: {names}")
    return [
        *lines,
        _SHEET_INSTRUCTIONS,
        f"Then{location} `dyadcast sync` aligns the cameras, and `dyadcast run` does the rest.",
    ]
