"""File locks: one run per results directory, and one job per GPU.

The kernel holds the locks, so none outlives its process. A killed run can leave jobs behind,
locally or on a cluster. The next run waits for those that are running, and writes a new token.
Jobs that start later find that their token is outdated, and change nothing.
"""

import errno
import getpass
import json
import logging
import os
import socket
import tempfile
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import datetime
from itertools import cycle
from pathlib import Path

from filelock import BaseFileLock, FileLock, Timeout

from dyadcast.errors import DyadcastError
from dyadcast.io.atomic import wrap_write_errors, write_atomically
from dyadcast.runtime.device import GPU_RESERVED_VARIABLE, VISIBLE_DEVICES_VARIABLE, list_gpus

log = logging.getLogger(__name__)

_TOKENS_VARIABLE = "DYADCAST_RUN"
_TOKEN_FILE = ".run/token"
_JOB_LOCK_DIRECTORY = ".run/jobs"
_UNSUPPORTED_ERRNOS = {errno.ENOSYS, errno.ENOLCK, errno.ENOTSUP}


def get_run_tokens() -> dict[str, str]:
    """Return the tokens of the runs that this process belongs to, by results directory."""
    return json.loads(os.environ.get(_TOKENS_VARIABLE, "{}"))


@contextmanager
def lock_run(results: Path) -> Iterator[str]:
    """Lock `results`, wait for an earlier run's jobs, and yield the new run's token."""
    try:
        lock = _acquire_lock(results / ".run/lock", results, timeout=0)
    except Timeout:
        holder = _read_token(results) or "a run that is starting"
        raise DyadcastError(
            f"Results directory {results} is locked by {holder}. Wait for that run, or stop it."
        ) from None
    tokens = get_run_tokens()
    try:
        with wrap_write_errors(results):
            (results / _TOKEN_FILE).unlink(missing_ok=True)
            _wait_for_jobs(results)
        token = f"process {os.getpid()} on {socket.gethostname()} since {datetime.now()}"
        with write_atomically(results / _TOKEN_FILE) as temporary:
            temporary.write_text(token, encoding="utf-8")
        os.environ[_TOKENS_VARIABLE] = json.dumps(tokens | {results.as_posix(): token})
        yield token
    finally:
        os.environ[_TOKENS_VARIABLE] = json.dumps(tokens)
        lock.release()


@contextmanager
def lock_job(results: Path) -> Iterator[None]:
    """Hold a lock for which a later run waits, and raise if that run has already started.

    The lock is acquired before the token is checked, so that a new run cannot miss this job.
    """
    path = results / _JOB_LOCK_DIRECTORY / uuid.uuid4().hex
    lock = _acquire_lock(path, results)
    try:
        token = get_run_tokens().get(results.as_posix())
        if token is not None and token != _read_token(results):
            raise DyadcastError(f"{results}: a newer run has taken over, so this job is dropped.")
        yield
    finally:
        _remove_lock(lock)


def _acquire_lock(path: Path, results: Path, timeout: float = -1) -> BaseFileLock:
    # A soft lock would remain after SIGKILL, and block every later run.
    lock = FileLock(path, timeout, thread_local=False, fallback_to_soft=False)
    try:
        lock.acquire(poll_interval=0.2)
    except Timeout:
        raise
    except OSError as error:
        if error.errno not in _UNSUPPORTED_ERRNOS:
            raise DyadcastError(f"{results}: cannot be written: {error.strerror}") from None
        raise DyadcastError(
            f"{results}: its file system does not support locks (flock: {error.strerror}). Mount "
            "it with locks, or choose another directory with pathvars: {results: DIRECTORY}."
        ) from None
    return lock


def _wait_for_jobs(results: Path) -> None:
    for path in (results / _JOB_LOCK_DIRECTORY).glob("*"):
        try:
            lock = _acquire_lock(path, results, timeout=2)
        except Timeout:
            log.warning("Waiting for a job of an earlier run. If you end it, this run resumes it.")
            lock = _acquire_lock(path, results)
        _remove_lock(lock)


def _remove_lock(lock: BaseFileLock) -> None:
    lock.release()
    with suppress(OSError):  # fails on Windows while another process has it open
        Path(lock.lock_file).unlink()


def _read_token(results: Path) -> str:
    with suppress(FileNotFoundError):
        return (results / _TOKEN_FILE).read_text(encoding="utf-8")
    return ""


@contextmanager
def reserve_gpu() -> Iterator[None]:
    """Wait for a GPU that no other job of this user holds, and make only that one visible.

    Snakemake counts GPUs, but does not assign them.
    """
    os.environ[GPU_RESERVED_VARIABLE] = "1"
    for name, gpu_id in cycle(list_gpus().items()):
        path = Path(tempfile.gettempdir(), f"dyadcast-{getpass.getuser()}", f"{gpu_id}.lock")
        try:
            lock = FileLock(path).acquire(timeout=0.2)
        except Timeout:
            continue
        os.environ[VISIBLE_DEVICES_VARIABLE] = name
        with lock:
            yield
        return
    yield  # there is no GPU
