"""Progress reporting: a rich bar on a terminal, and otherwise a callback or log lines."""

import logging
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta

log = logging.getLogger(__name__)

type AdvanceCallback = Callable[[int], None]  # takes the number of newly completed steps
type ProgressCallback = Callable[[str, float], None]  # takes a description and a fraction

FIRST_LOG_SECONDS = 3.0
STATUS_SEPARATOR = " | "  # in the description that a callback receives
_UPDATE_SECONDS = 1.0

_progress_callback: ProgressCallback | None = None


def set_progress_callback(callback: ProgressCallback | None) -> None:
    """Send this process's progress to `callback`, at most once a second, instead of showing it."""
    global _progress_callback
    _progress_callback = callback


@contextmanager
def track_progress(
    description: str, total: int, get_status: Callable[[], str] | None = None
) -> Iterator[AdvanceCallback]:
    """Yield a thread-safe function that counts completed steps, out of `total`.

    That function calls `get_status` at most once a second, and shows its text after the bar.
    """
    total = max(total, 1)

    def format_status() -> str:
        return STATUS_SEPARATOR + get_status() if get_status else ""

    def log_progress(fraction: float, elapsed: float) -> None:
        remaining = timedelta(seconds=round(elapsed * (1 - fraction) / fraction))
        bar = format_progress_bar(fraction)
        log.info("%s %s, %s left%s", description, bar, remaining, format_status())

    if callback := _progress_callback:
        callback(description, 0)
        yield _create_step_counter(
            total, lambda fraction, _: callback(description + format_status(), fraction)
        )
        return
    if not sys.stderr.isatty():
        yield _create_step_counter(total, log_progress, FIRST_LOG_SECONDS, get_next_log_time)
        return

    from rich import progress
    from rich.console import Console
    from rich.table import Column

    with progress.Progress(
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(),
        progress.TaskProgressColumn(),
        progress.TimeRemainingColumn(elapsed_when_finished=True),
        progress.TextColumn("{task.fields[status]}", markup=False, table_column=Column()),
        console=Console(stderr=True),
        refresh_per_second=2,
    ) as bar:
        task_id = bar.add_task(description, total=1, status="")

        def update_bar(fraction: float, elapsed: float) -> None:
            bar.update(task_id, completed=fraction, status=get_status() if get_status else "")

        yield _create_step_counter(total, update_bar)
        bar.update(task_id, completed=1)


def format_progress_bar(fraction: float) -> str:
    """Return a bar of 20 characters and a percentage, for a log line."""
    return f"[{'#' * round(fraction * 20):-<20}] {100 * fraction:3.0f}%"


def get_next_log_time(elapsed: float) -> float:
    """Return the elapsed seconds at which the next progress line is due.

    The interval grows from 10 s to 5 min, to bound the log's length in a long run.
    """
    return elapsed + min(max(10, elapsed / 10), 300)


def _create_step_counter(
    total: int,
    report: Callable[[float, float], None],
    next_report_time: float = _UPDATE_SECONDS,
    get_next_report_time: Callable[[float], float] = lambda elapsed: elapsed + _UPDATE_SECONDS,
) -> AdvanceCallback:
    """Return a counter that calls `report(fraction, elapsed_seconds)` whenever that is due."""
    lock = threading.Lock()
    start_time = time.monotonic()
    completed = 0

    def advance(step_count: int) -> None:
        nonlocal completed, next_report_time
        with lock:
            completed += step_count
            elapsed = time.monotonic() - start_time
            if elapsed < next_report_time or not completed:
                return
            next_report_time = get_next_report_time(elapsed)
            report(min(completed / total, 1), elapsed)

    return advance
