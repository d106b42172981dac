"""Runs one job inside its script, whose arguments are RESULTS RULE THREADS [NAME].

The job's log is its standard error. The logger plugin reads progress and warnings from there.
"""

import json
import logging
import shutil
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any, get_type_hints

from pydantic import TypeAdapter

from dyadcast.errors import DyadcastError, describe_exception, is_user_exception
from dyadcast.io.atomic import get_resume_directory, wrap_write_errors, write_json
from dyadcast.pipeline.cleanup import back_up_edited_document
from dyadcast.pipeline.locks import lock_job, reserve_gpu
from dyadcast.pipeline.plan_file import JobSpec, read_job, read_value
from dyadcast.pipeline.records import Records, TaskSpec
from dyadcast.runtime.hashing import compute_short_hash
from dyadcast.runtime.progress import set_progress_callback

log = logging.getLogger("dyadcast")

FAILURE_DIRECTORY = ".run/failures"  # a file per failed task, with its message
LOG_END_MARKER = "END"  # ends the log, unless the job was killed


def run_job[Arguments](run_task: Callable[[Arguments, Path], None]) -> None:
    """Call `run_task(arguments, output)` for each of the job's tasks, and record the results.

    The annotation of its parameter `arguments` gives the class to deserialise. A single task's
    failure fails the job. A batch continues, and lists the failed results in its receipt.
    """
    adapter = TypeAdapter[Arguments](get_type_hints(run_task)["arguments"])
    with _open_job() as (results, job), ExitStack() as stack:
        if job.resources.gpus:
            stack.enter_context(reserve_gpu())
        records, config = Records(results), read_value(results, "config")
        failed = _read_failed_results(results, job)

        def call_stage(task: TaskSpec) -> None:
            arguments = adapter.validate_python(json.loads(task.arguments))
            run_task(arguments, results / task.outputs[0])

        for index, task in enumerate(job.tasks):
            if len(job.tasks) > 1:
                _log_progress(task.outputs[0], index / len(job.tasks))
            if not _run_task(task, call_stage, records, config, failed):
                failed.update(task.outputs)
        if job.receipt:
            write_receipt(records, job, failed)
        elif failed:
            sys.exit(1)


def verify_batches() -> None:
    """Exit with status 1 if a batch failed to write a required result. Its log has the cause."""
    with _open_job() as (results, job):
        if failed := _read_failed_results(results, job).intersection(job.required):
            log.error("Missing: %s", ", ".join(sorted(failed)))
            sys.exit(1)
        write_receipt(Records(results), job, set())


def get_thread_count() -> int:
    """Return the number of threads that Snakemake has assigned to this job."""
    return int(sys.argv[3])


def get_failure_file(results: Path, task: TaskSpec) -> Path:
    """Return the file that holds a task's error message if it has failed."""
    return results / FAILURE_DIRECTORY / f"{compute_short_hash(task.outputs[0])}.json"


@contextmanager
def _open_job() -> Iterator[tuple[Path, JobSpec]]:
    results, rule, name = _parse_arguments()
    logging.basicConfig(format="%(levelname)s: %(message)s")
    logging.raiseExceptions = False  # or a full disk gives a traceback for each line of the log
    log.setLevel(logging.INFO)
    set_progress_callback(_log_progress)
    try:
        with lock_job(results):
            yield results, read_job(results, f"{rule}/{name}")
    except DyadcastError as error:
        sys.exit(f"ERROR: {error}")
    except SystemExit, KeyboardInterrupt:
        _log_line(LOG_END_MARKER)
        raise
    _log_line(LOG_END_MARKER)


def _run_task(
    task: TaskSpec,
    call_stage: Callable[[TaskSpec], None],
    records: Records,
    config: dict[str, Any],
    failed: set[str],
) -> bool:
    """Run a task, and return whether it succeeded. A failed task leaves no stale output."""
    output = records.results / task.outputs[0]
    failure_file = get_failure_file(records.results, task)
    try:
        back_up_edited_document(records.results, output)
        recorded_attempt = records.read_record(task.outputs[0]).get("attempt")
        with wrap_write_errors(output):
            failure_file.unlink(missing_ok=True)
            if not recorded_attempt:
                for name in task.outputs:
                    records.delete_record(name)
            output.unlink(missing_ok=True)  # Snakemake has removed it, unless this is a batch
        if not failed.isdisjoint(task.inputs):
            return False
        description = _describe_task(task, records)
        # Chunks and checkpoints are reused only with the same key, inputs and packages.
        dependencies = [description["key"], description["versions"]]
        dependencies += [*description["inputs"].values(), *description["sources"].values()]
        new_attempt = compute_short_hash(json.dumps(dependencies))
        if recorded_attempt != new_attempt:
            shutil.rmtree(get_resume_directory(output), ignore_errors=True)
            records.write_record(task.outputs[0], {"attempt": new_attempt})
        call_stage(task)
        records.record_outputs(task, description, config)
        shutil.rmtree(get_resume_directory(output), ignore_errors=True)
        return True
    except DyadcastError as error:
        message, cause = str(error), error.__context__
        # Loading a stored model reports any exception, also one of its class, as a bad file.
        if cause and not isinstance(cause, DyadcastError) and is_user_exception(cause):
            location = describe_exception(cause)
            message += "" if location in message else f". The cause is {location}"
        log.error("%s", message)
    except MemoryError:
        raise  # a retry of the job gets more memory
    except Exception as error:
        log.exception("This is a bug in dyadcast, or in a class that the config names.")
        log_file = get_log_file(*_parse_arguments())
        message = f"{output}: {describe_exception(error)}. The traceback is in {log_file}"
    with suppress(DyadcastError):  # the run reports a full disk by itself
        write_json(failure_file, message)
    return False


def _describe_task(task: TaskSpec, records: Records) -> dict[str, Any]:
    try:
        return records.describe_task(task)
    except OSError as error:
        raise DyadcastError(f"{error.filename}: cannot be read: {error.strerror}") from None


def write_receipt(
    records: Records, job: JobSpec, failed: set[str], if_changed: bool = False
) -> None:
    """Write the receipt of a batch or a verify job, or with `if_changed` only a new digest.

    The digest covers the verified results, so that an importing workflow reruns when they change.
    """
    assert job.receipt
    path = records.results / job.receipt
    hashes = [records.get_hash(name) for name in job.required]
    digest = compute_short_hash(json.dumps(hashes))
    if if_changed and path.exists() and json.loads(path.read_bytes())["digest"] == digest:
        return
    write_json(path, {"failed": sorted(failed), "inputs": job.inputs, "digest": digest})


def _read_failed_results(results: Path, job: JobSpec) -> set[str]:
    receipts = [json.loads((results / name).read_bytes()) for name in job.input_receipts]
    return {name for receipt in receipts for name in receipt["failed"]}


def get_log_file(results: Path, rule: str, name: str) -> Path:
    """Return the log file of a job, as its rule declares it."""
    return results / "logs" / (f"{rule}/{name}.log" if name else f"{rule}.log")


def _parse_arguments() -> tuple[Path, str, str]:
    """Return the results directory, the rule and the job's name."""
    directory, rule, _, *name = sys.argv[1:]
    return Path(directory), rule, "".join(name)


def _log_progress(description: str, fraction: float) -> None:
    _log_line(f"PROGRESS: {fraction:.3f} {description}")


def _log_line(text: str) -> None:
    with suppress(OSError):
        print(text, file=sys.stderr, flush=True)
