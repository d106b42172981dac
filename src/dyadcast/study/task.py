"""The unit of caching: one call of a stage, with the files that it reads and writes."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from dyadcast.corpus import TrackKey

REPORT_PAGE = "report/index.html"  # relative to the results directory
METHODS_FILES = "report/methods.txt", "report/methods.tex"


class Cost(NamedTuple):
    """The estimated CPU time and memory of a task."""

    seconds: float  # summed over threads
    megabytes: float
    megabytes_per_thread: float = 0
    max_threads: int = 1


@dataclass(eq=False)
class Task:
    """A task is a Snakemake job of `rule`, or a part of one if it is batched."""

    rule: str
    name: str  # the value of the rule's wildcard, or "" if it has none or is batched
    outputs: Sequence[Path]
    arguments: object  # a class of `dyadcast.stages.arguments`
    estimate_cost: Callable[[], Cost]
    # Other tasks' outputs and the user's files, by the names of the rule's inputs:
    inputs: Mapping[str, Sequence[Path]] = field(default_factory=dict)
    # Hashed for the manifest only, since `arguments` holds what is read from them:
    parsed_files: Sequence[Path] = ()
    # The fps, start and end, if it reads only a time range of its OpenPose directory:
    source_range: tuple[float, float | None, float | None] | None = None
    # Stages, back ends and models whose versions count. By default, the stage named as the rule.
    components: Sequence[str] = ()
    people: Sequence[TrackKey] = ()  # the people who have no track if it fails
    is_batched: bool = False  # it may share a job with other tasks of its rule
    uses_gpu: bool = False
    is_intermediate: bool = False  # its output may be deleted until another task needs it
    prepare: Callable[[], object] | None = (
        None  # runs before any job, on a host with internet access
    )
