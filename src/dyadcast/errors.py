"""The exception for problems that the user can fix."""

import sys
import traceback
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from difflib import get_close_matches
from pathlib import Path
from types import FrameType

_MAX_LISTED_PROBLEMS = 50


class DyadcastError(Exception):
    """A problem that the user can fix. Commands print its message without a traceback."""


@contextmanager
def collect_problem(problems: list[str], prefix: str) -> Iterator[None]:
    """Suppress a `DyadcastError`, and append its message to `problems` after `prefix`."""
    try:
        yield
    except DyadcastError as error:
        problems.append(f"{prefix}: {error}")


def raise_problems(heading: str, problems: Sequence[str]) -> None:
    """Raise one `DyadcastError` that lists all `problems`, if there are any."""
    if not problems:
        return
    if len(problems) == 1:
        raise DyadcastError(f"{heading}: {problems[0]}")
    lines = [f"{heading} has {len(problems)} problems:", *problems[:_MAX_LISTED_PROBLEMS]]
    if len(problems) > _MAX_LISTED_PROBLEMS:
        lines.append(f"and {len(problems) - _MAX_LISTED_PROBLEMS} more")
    raise DyadcastError("\n  ".join(lines))


def suggest_name(name: str, valid_names: Collection[str]) -> str:
    """Return a sentence with the valid name that is closest to `name`, or else with all."""
    if matches := get_close_matches(name, valid_names, n=1):
        return f"Did you mean {matches[0]}?"
    return f"Expected one of {', '.join(sorted(valid_names))}."


def describe_exception(error: BaseException) -> str:
    """Return an exception's type and message, and the innermost file and line of the user's code.

    Without such a frame, the location is in the first installed package that dyadcast called,
    which may be the user's.
    """
    if isinstance(error, SyntaxError) and error.filename:
        return f"{type(error).__name__}: {error.msg} ({error.filename}, line {error.lineno})"
    description = f"{type(error).__name__}: {error}".removesuffix(": ")
    frames = list(traceback.walk_tb(error.__traceback__))
    external_package = next(filter(None, (_get_external_package(f) for f, _ in frames)), None)
    user_frames = [(frame, line) for frame, line in frames if _is_user_frame(frame)]
    package_frames = [
        (f, line) for f, line in frames if _get_external_package(f) == external_package
    ]
    for frame, line in (user_frames or package_frames)[-1:]:
        description += f" ({frame.f_code.co_filename}, line {line}, in {frame.f_code.co_name})"
    return description


def is_user_exception(error: BaseException) -> bool:
    """Return whether the exception's traceback passes through code that is not installed."""
    return any(_is_user_frame(frame) for frame, _ in traceback.walk_tb(error.__traceback__))


def _is_user_frame(frame: FrameType) -> bool:
    is_installed = {"site-packages", "dist-packages"} & {*Path(frame.f_code.co_filename).parts}
    return bool(_get_external_package(frame)) and not is_installed


def _get_external_package(frame: FrameType) -> str | None:
    """Return a frame's package, or None for dyadcast, its scripts and the standard library."""
    package = frame.f_globals.get("__name__", "").partition(".")[0]
    return None if package in {"dyadcast", "__main__", *sys.stdlib_module_names} else package
