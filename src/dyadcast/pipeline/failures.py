"""Failure reporting: the cause of each failed job, and partial scores and a partial report."""

import json
import logging
from collections.abc import Iterable
from datetime import datetime
from pathlib import Path

from dyadcast.corpus import TrackKey
from dyadcast.errors import DyadcastError
from dyadcast.io.atomic import is_disk_full, write_atomically
from dyadcast.pipeline import cleanup
from dyadcast.pipeline.plan import Job, Plan
from dyadcast.pipeline.worker import LOG_END_MARKER, get_failure_file, get_log_file
from dyadcast.stages.arguments import CollectScores
from dyadcast.study.task import REPORT_PAGE, Task

log = logging.getLogger(__name__)

_TRACK_RULES = {"fetch_sample", "detect", "repair", "finish"}

type Failures = dict[str, list[TrackKey]]  # by error message, the people left without a track


def collect_failures(plan: Plan, jobs: Iterable[Job], start_time: float) -> Failures:
    """Return the failures of `jobs`. `start_time` is the run's start, as a file's mtime."""
    failures: Failures = {}
    for job in jobs:
        for task in job.tasks:
            failure_file = get_failure_file(plan.results, plan.specs[task])
            if failure_file.exists():
                people = failures.setdefault(json.loads(failure_file.read_bytes()), [])
                people += task.people if task.rule in _TRACK_RULES else ()
        log_file = get_log_file(plan.results, job.rule, job.name)
        has_started = log_file.exists() and log_file.stat().st_mtime >= start_time
        if has_started and (cause := _describe_kill(log_file)):
            job_name = f"{job.rule} {job.name}".strip()
            failures[f"{job_name}: {cause} Its log is {log_file}"] = []
    # A job cannot write its message to a disk that is full.
    full_directory = next(filter(is_disk_full, [plan.results, Path.cwd()]), None)
    if full_directory:
        failures[f"{full_directory}: the disk is full. Free some space, and run again."] = []
    return failures


def _describe_kill(log_file: Path) -> str | None:
    """Return a message if the log belongs to a job that crashed or was killed."""
    lines = log_file.read_text(encoding="utf-8", errors="replace").splitlines()
    if not lines or LOG_END_MARKER in lines or "KeyboardInterrupt" in lines:
        return None
    cause = "crashed or was killed, as happens when its memory or time runs out."
    return f"{cause} Its last message was {lines[-1]!r}." if lines[1:] else cause


def report_failures(plan: Plan, failures: Failures, jobs: list[Job], with_report: bool) -> None:
    """Log `failures`, and archive the stale tracks and exports of the affected people.

    If collect_scores is among `jobs`, write the scores of the experiments that have succeeded.
    If `with_report`, also write a partial report.
    """
    for message in failures:
        log.error("Error: %s", message)
    causes = {key: message for message, people in failures.items() for key in people}
    stale = plan.find_stale_tasks(is_forced=lambda task: False)
    tracks = {
        task.outputs[0] for task in stale if task.rule == "finish" and task.people[0] in causes
    }
    exports = [
        task.outputs[0]
        for task in stale
        if task.rule == "export" and not tracks.isdisjoint(task.inputs["tracks"])
    ]
    try:
        cleanup.archive_results(plan.results, [*tracks, *exports])
        with write_atomically(plan.results / "logs/last_failed_run.txt") as temporary:
            temporary.write_text("\n".join([f"{datetime.now()}", *failures, ""]), encoding="utf-8")
        summary = None
        for job in jobs:
            if job.rule == "collect_scores" and job.tasks[0] in stale:
                summary = _write_partial_scores(plan, job.tasks[0], stale)
        if with_report:
            _write_partial_report(plan, list(failures), causes, stale, summary)
    except (DyadcastError, OSError) as error:
        log.warning("No report could be written: %s", error)


def _write_partial_scores(plan: Plan, task: Task, stale: set[Task]) -> Path | None:
    """Write the scores of experiments that are current for all seeds, and return summary.csv.

    Return None if there is no such experiment.
    """
    from dyadcast.stages import evaluate

    assert isinstance(task.arguments, CollectScores)
    errors = {
        key: paths
        for key, paths in task.arguments.errors
        if stale.isdisjoint(plan.producers[path] for path in paths)
    }
    if not errors:
        return None
    # A record without a key is stale, so the next run collects the scores again.
    for path in task.outputs:
        plan.records.write_record(plan.records.get_name(path), {"is_partial": True})
    summary = task.outputs[0]
    selections = {
        name: paths
        for name, paths in task.arguments.selections.items()
        if stale.isdisjoint(plan.producers[path] for path in paths)
    }
    evaluate.collect_scores(errors, task.arguments.references, summary, selections)
    missing = dict.fromkeys(key[0] for key, _ in task.arguments.errors if key not in errors)
    log.info("%s has the scores that exist. Missing: %s", summary, ", ".join(missing) or "none")
    return summary


def _write_partial_report(
    plan: Plan,
    messages: list[str],
    causes: dict[TrackKey, str],
    stale: set[Task],
    summary: Path | None,
) -> None:
    """Write a partial report, unless a complete one exists and every track is current."""
    from dyadcast.stages import report

    study, output = plan.workload.study, plan.results / REPORT_PAGE
    failed = {}
    for key in study.entries:
        track_path = study.get_track_path(key)
        if plan.producers[track_path] in stale or not track_path.exists():
            failed[key] = causes.get(key, "The run ended without making its track.")
    if not failed and not summary and output.exists() and plan.records.read_record(REPORT_PAGE):
        return
    tracks = study.list_tracks([key for key in study.entries if key not in failed])
    other_messages = [message for message in messages if message not in failed.values()]
    cleanup.archive_summaries(plan.results, {output})
    reports = plan.workload.reports
    notices = reports.list_notices() if summary else reports.list_corpus_notices()
    report.write_partial_report(output, tracks, failed, other_messages, notices, summary)
    log.info("The partial report is %s", output)
