"""The plan file: an SQLite table of a run's jobs, written at the run's start.

A job reads only its row, so its start-up time is independent of the sample sheet's length, and
edits to the sheet or the config during a run do not affect it.
"""

import json
import sqlite3
from collections.abc import Iterable
from contextlib import closing
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any
from urllib.parse import quote

from pydantic import BaseModel

from dyadcast.io.atomic import write_atomically
from dyadcast.pipeline.records import TaskSpec

PLAN_FILE = ".run/plan.db"


@dataclass
class Resources:
    """The resources that a job's first attempt requests."""

    threads: int = 1
    megabytes: int = 2000
    minutes: int = 60
    gpus: int = 0


@dataclass
class JobSpec:
    """A job in serialisable form."""

    inputs: dict[str, list[str]]  # paths, by the names of the rule's inputs
    resources: Resources
    is_grouped: bool  # whether a cluster runs it in one submission with its connected jobs
    tasks: list[TaskSpec] = field(default_factory=list)
    receipt: str | None = None  # the output of a batch or a verify job, which lists failed results
    input_receipts: list[str] = field(default_factory=list)
    required: list[str] = field(default_factory=list)  # the results that a verify job checks


def encode_json(value: object) -> str:
    """Return JSON from which pydantic restores `value`, including which settings were given."""
    return json.dumps(value, default=_encode_value)


def _encode_value(value: Any) -> Any:
    if isinstance(value, Path):
        return str(value)
    if isinstance(value, BaseModel):
        return value.model_dump(mode="json", exclude_unset=True)
    return {field.name: getattr(value, field.name) for field in fields(value)}


def write_plan(results: Path, rows: Iterable[tuple[str, object]]) -> None:
    """Write the plan file from (id, value) pairs. A job's id is `rule/name`."""
    with closing(sqlite3.connect(":memory:")) as database:
        database.execute("CREATE TABLE plan (id TEXT PRIMARY KEY, value TEXT)")
        encoded = ((row_id, encode_json(value)) for row_id, value in rows)
        database.executemany("INSERT INTO plan VALUES (?, ?)", encoded)
        database.commit()
        with write_atomically(results / PLAN_FILE) as temporary:
            temporary.write_bytes(database.serialize())


def read_value(results: Path, row_id: str) -> Any:
    """Return the decoded JSON value of one row."""
    # An immutable database needs no locks, which network file systems implement badly.
    uri = f"file:{quote((results / PLAN_FILE).as_posix())}?immutable=1"
    with closing(sqlite3.connect(uri, uri=True)) as database:
        (text,) = database.execute("SELECT value FROM plan WHERE id = ?", [row_id]).fetchone()
    return json.loads(text)


def read_job(results: Path, job_id: str) -> JobSpec:
    """Return the job with the id `rule/name`."""
    values = read_value(results, job_id)
    values["resources"] = Resources(**values["resources"])
    values["tasks"] = [TaskSpec(**task) for task in values["tasks"]]
    return JobSpec(**values)
