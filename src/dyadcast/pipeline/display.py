"""The progress display of a run, updated from Snakemake's job events and from the jobs' logs."""

import sys
import threading
import time
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from rich import progress
from rich.console import Console, RenderableType
from rich.table import Column
from rich.text import Text

from dyadcast.runtime.progress import (
    FIRST_LOG_SECONDS,
    STATUS_SEPARATOR,
    format_progress_bar,
    get_next_log_time,
)


@dataclass
class _RunningJob:
    log: str
    bar: progress.TaskID
    log_offset: int = 0
    activity: str = ""
    status: str = ""  # such as a training's losses
    fraction: float = 0
    activity_start: float = field(default_factory=time.monotonic)

    def read_new_lines(self) -> Iterator[str]:
        """Yield the complete lines that the job has logged since the last call."""
        with suppress(OSError), Path(self.log).open("rb") as file:
            file.seek(self.log_offset)
            for line in file:
                if line.endswith(b"\n"):
                    self.log_offset += len(line)
                    yield line.decode(errors="replace").rstrip()


class _StatusProgress(progress.Progress):
    """Bars, followed by a line for each task's field `status`, which is too long for a column."""

    def get_renderables(self) -> Iterator[RenderableType]:
        yield from super().get_renderables()
        for task in self.tasks:
            if status := task.fields.get("status"):
                yield Text(f"{task.description}: {status}", style="dim", overflow="fold")


class Display:
    """Shows live progress bars, or prints a progress line from time to time.

    Args:
        job_seconds: Each job's estimated CPU seconds (None if unknown), by the path of its log.
        is_live: Whether to show bars if standard error is a terminal.
    """

    def __init__(self, job_seconds: Mapping[str, float | None], is_live: bool) -> None:
        self._job_seconds = job_seconds
        self._total_seconds = max(sum(filter(None, job_seconds.values())), 1)
        self._running: dict[int, _RunningJob] = {}
        self._ended: set[str] = set()
        self._failed: set[str] = set()
        self._ended_seconds = 0.0
        self._next_log_time = FIRST_LOG_SECONDS
        self._start_time = time.monotonic()
        name_column = Column(no_wrap=True, max_width=36)
        self._progress = _StatusProgress(
            progress.TextColumn("{task.description}", markup=False, table_column=name_column),
            progress.BarColumn(20),
            progress.TaskProgressColumn(),
            progress.TextColumn("{task.fields[remaining]}", markup=False),
            console=Console(file=sys.stderr, soft_wrap=True),
            auto_refresh=False,
            transient=True,
            redirect_stdout=False,
        )
        self._total_bar = self._progress.add_task("", total=1, remaining="")
        self._is_live = is_live and self._progress.console.is_interactive and sys.stderr.isatty()
        if self._is_live:
            self._progress.start()
        self._lock = threading.Lock()
        self._closed = threading.Event()
        threading.Thread(target=self._refresh_periodically, daemon=True).start()

    def start_job(self, job_id: int, log: str, name: str) -> None:
        """Add a bar named `name`, which follows the job's log file."""
        with self._lock:
            self._failed.discard(log)  # it is being retried
            bar = self._progress.add_task(f"  {name}", total=None, remaining="")
            self._running[job_id] = _RunningJob(log, bar)

    def end_job(self, job_id: int, has_failed: bool) -> None:
        """Print the job's remaining messages, and remove its bar."""
        with self._lock:
            if job := self._running.pop(job_id, None):
                self._read_log(job)
                self._progress.remove_task(job.bar)
                if job.log not in self._ended:
                    self._ended.add(job.log)
                    self._ended_seconds += self._job_seconds.get(job.log) or 0
                if has_failed:
                    self._failed.add(job.log)

    def close(self) -> None:
        """Stop refreshing, and clear the bars."""
        with self._lock:
            self._closed.set()
            if self._is_live:
                self._progress.stop()

    def _refresh_periodically(self) -> None:
        while not self._closed.wait(0.5):
            with self._lock:
                if not self._closed.is_set():
                    self._refresh_progress()

    def _read_log(self, job: _RunningJob) -> None:
        for line in job.read_new_lines():
            level, _, text = line.partition(": ")
            if level in {"INFO", "WARNING"}:
                print(text, file=sys.stderr)
            elif level == "PROGRESS":
                fraction, _, activity = text.partition(" ")
                if float(fraction) < job.fraction or not job.activity:
                    job.activity_start = time.monotonic()
                job.activity, _, job.status = activity.partition(STATUS_SEPARATOR)
                job.fraction = float(fraction)

    def _refresh_progress(self) -> None:
        seconds = self._ended_seconds
        activities = []
        is_predictable = True
        for job in self._running.values():
            self._read_log(job)
            job_seconds = self._job_seconds.get(job.log)
            is_predictable &= job_seconds is not None
            seconds += job.fraction * (job_seconds or 0)
            if job.activity:
                remaining = _format_remaining(job.activity_start, job.fraction)
                activity = f"{job.activity} {job.fraction:.0%} {remaining}".strip()
                activities.append(f"{activity}, {job.status}" if job.status else activity)
                self._progress.update(job.bar, total=1, completed=job.fraction, remaining=remaining)
                self._progress.update(job.bar, description=f"  {job.activity}", status=job.status)
        fraction = min(seconds / self._total_seconds, 1)
        count = f"{len(self._ended)} of {len(self._job_seconds)} jobs"
        count += f", {len(self._failed)} failed" if self._failed else ""
        # The time spent on an unpredictable job would distort the rate of the others.
        remaining = _format_remaining(self._start_time, fraction) if is_predictable else ""
        if self._is_live:
            self._progress.update(self._total_bar, description=count, completed=fraction)
            self._progress.update(self._total_bar, remaining=remaining, refresh=True)
        elif (elapsed := time.monotonic() - self._start_time) >= self._next_log_time:
            self._next_log_time = get_next_log_time(elapsed)
            total = f"{format_progress_bar(fraction)}, {count} {remaining}".strip()
            print("; ".join([total, *activities[:3]]), file=sys.stderr)


def format_duration(seconds: float) -> str:
    """Return a rounded duration in seconds, minutes or hours."""
    if seconds < 90:
        return f"{max(round(seconds), 1)} s"
    return f"{round(seconds / 60)} min" if seconds < 5400 else f"{seconds / 3600:.1f} h"


def _format_remaining(start_time: float, fraction: float) -> str:
    elapsed = time.monotonic() - start_time
    is_reliable = 0 < fraction < 1 and (fraction > 0.05 or elapsed > 60)
    return f"({format_duration(elapsed * (1 - fraction) / fraction)} left)" if is_reliable else ""
