"""Planning: finds the stale tasks, and builds jobs that make Snakemake run exactly those.

Snakemake only compares modification times. So a pending job has an input that is newer than its
outputs, the plan file, and a current job declares no input that is pending or missing.
"""

import json
import math
import re
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, cached_property
from itertools import chain, groupby
from operator import attrgetter
from pathlib import Path

from dyadcast.pipeline.keys import describe_arguments, get_code_version, hash_code
from dyadcast.pipeline.plan_file import JobSpec, Resources, encode_json
from dyadcast.pipeline.records import Records, TaskSpec
from dyadcast.runtime.hashing import compute_short_hash
from dyadcast.study.task import Cost, Task
from dyadcast.study.workload import Workload

# Margins over the estimated cost, for slower machines and busy disks.
_MEMORY_MARGIN = 1.3
_TIME_MARGIN = 3
_START_MINUTES = 5
# Overheads of a job.
_START_SECONDS = 1.5
_SNAKEMAKE_MEGABYTES = 300
_CUDA_MEGABYTES = 3000
# These resume from checkpoints, so a shorter time limit loses nothing and fits more queues.
_RESUMABLE_RULES = {"detect", "train"}
_MAX_RESUMABLE_MINUTES = 12 * 60
# A batch's estimated work is much longer than the start of its process, or of its Slurm job.
_BATCH_SECONDS = 5
_CLUSTER_BATCH_SECONDS = 300
_LOCAL_BATCH_COUNT = 64
# Snakemake reads braces as wildcards, and passes a job's inputs through a cluster's shell.
_PLAIN_PATH = re.compile(r"[\w./][\w./-]*")


@dataclass(eq=False)
class Job:
    """A Snakemake job: one task, a batch of tasks, or a verification of batched results."""

    rule: str
    name: str
    outputs: Sequence[Path]
    tasks: list[Task] = field(default_factory=list)
    required: Sequence[Path] = ()  # the results that a verify job checks
    inputs: dict[str, list[Path]] = field(default_factory=dict)
    is_pending: bool = False

    @property
    def id(self) -> str:
        return f"{self.rule}/{self.name}"

    @cached_property
    def cost(self) -> Cost:
        """The total time of the job's tasks, and the memory of the largest one."""
        costs = [task.estimate_cost() for task in self.tasks] or [Cost(0, 100)]
        largest = max(costs, key=lambda cost: cost.megabytes)
        return largest._replace(seconds=_START_SECONDS + sum(cost.seconds for cost in costs))


class Plan:
    """The jobs of a run, and which of them are pending.

    Args:
        workload: All tasks of the study.
        scripts: The script of each rule, whose code is part of the cache keys.
        is_forced: Whether a task must rerun regardless of its record.
        cores: The number of local cores, or None if jobs are submitted to a cluster.
    """

    def __init__(
        self,
        workload: Workload,
        scripts: Mapping[str, Path],
        is_forced: Callable[[Task], bool],
        cores: int | None,
    ) -> None:
        self.workload, self.results = workload, workload.study.results
        self.records = Records(self.results)
        self.producers = {path: task for task in workload.tasks for path in task.outputs}
        self._hash_script = cache(lambda rule: hash_code(scripts[rule]))
        # A back end with a separate interpreter need not be installed in this one.
        interpreters = workload.study.config.extract.interpreters
        self._get_version = cache(lambda name: get_code_version(name, name in interpreters))
        self._get_name = cache(self.records.get_name)
        self.specs = {task: self.describe_task(task) for task in workload.tasks}
        self.edited_tracks: dict[str, str] = {}  # their new hashes, by name
        self.stale = self.find_stale_tasks(is_forced)
        self.pending = self.stale | {
            task for task in workload.tasks if not task.outputs[0].exists()
        }
        self.jobs: dict[str, Job] = {}
        self._jobs_by_output: dict[Path, Job] = {}
        self._receipts: dict[Path, Path] = {}  # the receipt of each batched result
        self._add_jobs()
        task_counts = Counter(task.rule for task in self.stale)
        # Videos and people run in parallel. Only spare cores go to the threads of one job.
        self._max_threads = {
            rule: max(cores // max(task_counts[rule], 1), 1) if cores else math.inf
            for rule in ("detect", "repair")
        }

    def find_stale_tasks(self, is_forced: Callable[[Task], bool]) -> set[Task]:
        """Return the tasks whose records do not match, and their transitive dependants.

        Tracks that were edited in place are added to `edited_tracks`.
        """
        stale: set[Task] = set()
        stale_names: set[str] = set()
        for task, spec in self.specs.items():
            # A deleted track or intermediate is recreated identically, so it invalidates nothing.
            may_be_deleted = task.is_intermediate or task.is_batched
            if (
                is_forced(task)
                or not stale_names.isdisjoint(spec.inputs)
                or not self.records.is_current(spec)
                or not (may_be_deleted or task.outputs[0].exists())
            ):
                stale.add(task)
                stale_names.update(spec.outputs)
            elif task.rule == "finish" and task.outputs[0].exists():
                # A track that a user has edited stays, and what was made from it is stale.
                digest = self.records.find_edit(spec.outputs[0])
                if digest:
                    self.edited_tracks[spec.outputs[0]] = digest
        return stale

    def resolve_files(self, paths: Sequence[Path]) -> list[Path]:
        """Return `paths`, with the batched results replaced by the receipt of one verify job.

        That job is added to the plan. It is needed because a batch succeeds even if some of its
        tasks fail, so that the other tracks are still exported.
        """
        batched = [path for path in paths if path in self._receipts]
        if not batched:
            return list(paths)
        names = list(map(self._get_name, batched))
        name = f"{names[0].partition('/')[0]}-{compute_short_hash('|'.join(names), length=8)}"
        if f"verify/{name}" not in self.jobs:
            verify_job = Job("verify", name, [self._get_receipt("verify", name)], required=batched)
            verify_job.inputs["batches"] = self.get_receipts(batched)
            verify_job.is_pending = any(self.producers[path] in self.pending for path in batched)
            self._add_job(verify_job)
        unbatched = [path for path in paths if path not in self._receipts]
        return [*self.jobs[f"verify/{name}"].outputs, *unbatched]

    def get_receipts(self, paths: Iterable[Path]) -> list[Path]:
        """Return `paths`, with each batched result replaced by its batch's receipt."""
        return list(dict.fromkeys(self._receipts.get(path, path) for path in paths))

    def select_inputs(self, paths: Iterable[Path], is_pending: bool) -> list[Path]:
        """Return those of a job's input `paths` that are declared to Snakemake."""
        selected = []
        for path in paths:
            producer = self._jobs_by_output.get(path)
            if producer is None:
                is_selected = _is_declarable(path)
            else:
                is_selected = is_pending if producer.is_pending else path.exists()
            if is_selected:
                selected.append(path)
        return selected

    def is_result(self, path: Path) -> bool:
        """Return whether `path` is the output of a job."""
        return path in self._jobs_by_output

    def is_pending(self, path: Path) -> bool:
        """Return whether `path` is the output of a pending job."""
        return path in self._jobs_by_output and self._jobs_by_output[path].is_pending

    def get_resources(self, job: Job) -> Resources:
        """Return the resources of a job's first attempt: its estimated cost, with margins."""
        gpu_count = int(any(task.uses_gpu for task in job.tasks))
        if not job.is_pending:
            return Resources(gpus=gpu_count)
        cost = job.cost
        threads = int(min(cost.max_threads, self._max_threads.get(job.rule, math.inf)))
        megabytes = cost.megabytes + threads * cost.megabytes_per_thread
        megabytes += gpu_count * _CUDA_MEGABYTES
        megabytes += self.workload.study.on_cluster * _SNAKEMAKE_MEGABYTES
        seconds = cost.seconds / (1 if gpu_count else threads)
        minutes = _START_MINUTES + round(_TIME_MARGIN * seconds / 60)
        if job.rule in _RESUMABLE_RULES:
            minutes = min(minutes, _MAX_RESUMABLE_MINUTES)
        megabytes = 100 * math.ceil(_MEMORY_MARGIN * megabytes / 100)
        return Resources(threads, megabytes, minutes, gpu_count)

    def is_grouped(self, job: Job) -> bool:
        """Return whether `job` is in a chain of short CPU jobs, which a cluster runs as one.

        A job that would connect two chains is not grouped.
        """
        if job.rule == "export":
            return sum(map(self.is_pending, job.inputs["tracks"])) <= 1
        return job.rule in {"repair", "finish"} and not job.tasks[0].uses_gpu

    def describe_job(self, job: Job) -> JobSpec:
        """Return `job` in the form that the plan file stores."""
        inputs = {
            name: [path.as_posix() for path in self.select_inputs(paths, job.is_pending)]
            for name, paths in job.inputs.items()
        }
        spec = JobSpec(inputs, self.get_resources(job), self.is_grouped(job))
        for task in job.tasks:
            spec.tasks.append(replace(self.specs[task], arguments=encode_json(task.arguments)))
        if job.outputs[0] not in self.producers:
            spec.receipt = self._get_name(job.outputs[0])
            paths = chain(*job.inputs.values())
            receipts = [
                path for path in paths if self.is_pending(path) and path not in self.producers
            ]
            spec.input_receipts = list(map(self._get_name, receipts))
            spec.required = list(map(self._get_name, job.required))
        return spec

    def describe_task(self, task: Task) -> TaskSpec:
        """Return `task` in serialisable form, with its cache key."""
        versions = {name: self._get_version(name) for name in task.components or [task.rule]}
        code = compute_short_hash(json.dumps([versions, self._hash_script(task.rule)]))
        description = describe_arguments(task.arguments, self.records)
        paths = dict.fromkeys(chain(*task.inputs.values()))
        inputs = [self._get_name(path) for path in paths if path in self.producers]
        sources = [path.as_posix() for path in paths if path not in self.producers]
        return TaskSpec(
            task.rule,
            list(map(self._get_name, task.outputs)),
            compute_short_hash(f"{code} {len(sources)} {description}"),
            code,
            description,
            inputs,
            sources,
            [path.as_posix() for path in task.parsed_files],
            task.source_range,
        )

    def _add_jobs(self) -> None:
        for _, group in groupby(self.workload.tasks, attrgetter("rule")):
            tasks = list(group)
            for batch in self._form_batches([task for task in tasks if task.is_batched]):
                self._add_batch(batch)
            for task in (task for task in tasks if not task.is_batched):
                inputs = {name: self.resolve_files(paths) for name, paths in task.inputs.items()}
                job = Job(task.rule, task.name, task.outputs, [task], inputs=inputs)
                job.is_pending = task in self.pending
                self._add_job(job)
        for target in "tracks", "exports":  # adds their verify jobs
            self.resolve_files(self.workload.list_target_files(target))

    def _form_batches(self, tasks: list[Task]) -> list[list[Task]]:
        """Batch the pending tasks that wait for the same jobs, so that no failure blocks others."""
        durations = {task: task.estimate_cost().seconds for task in tasks if task in self.pending}
        max_seconds = max(_BATCH_SECONDS, sum(durations.values()) / _LOCAL_BATCH_COUNT)
        if self.workload.study.on_cluster:
            max_seconds = _CLUSTER_BATCH_SECONDS
        batches = [[task] for task in tasks if task not in self.pending]
        open_batches: dict[frozenset[Path], tuple[list[Task], float]] = {}
        for task, seconds in durations.items():
            inputs = self.get_receipts(chain(*task.inputs.values()))
            awaited = frozenset(filter(self.is_pending, inputs))
            batch, batch_seconds = open_batches.get(awaited, ([], math.inf))
            if batch_seconds + seconds > max_seconds:
                batch, batch_seconds = [], 0
                batches.append(batch)
            batch.append(task)
            open_batches[awaited] = batch, batch_seconds + seconds
        return batches

    def _add_batch(self, tasks: list[Task]) -> None:
        rule, name = tasks[0].rule, self._get_name(tasks[0].outputs[0])
        receipt = self._get_receipt(rule, name)
        job = Job(rule, name, [receipt], tasks, is_pending=tasks[0] in self.pending)
        inputs: dict[str, list[Path]] = defaultdict(list)
        for task in tasks:
            self._receipts[task.outputs[0]] = receipt
            for input_name, paths in task.inputs.items():
                # Without the user's files, a batch's inputs do not depend on its members.
                inputs[input_name] += filter(self.producers.__contains__, paths)
        job.inputs = {key: self.get_receipts(paths) for key, paths in inputs.items() if paths}
        self._add_job(job)

    def _add_job(self, job: Job) -> None:
        receipt = job.outputs[0]
        if receipt not in self.producers and not job.is_pending and receipt.exists():
            # With Snakemake's default triggers, as in a module, other inputs would mean a rerun.
            inputs = json.loads(receipt.read_bytes())["inputs"]
            job.inputs = {name: list(map(Path, paths)) for name, paths in inputs.items()}
        self.jobs[job.id] = job
        self._jobs_by_output |= dict.fromkeys(job.outputs, job)

    def _get_receipt(self, rule: str, name: str) -> Path:
        return self.results / f".run/receipts/{rule}/{name}.json"


def _is_declarable(source: Path) -> bool:
    """Return whether a source file can be declared as an input to Snakemake.

    Snakemake fails a job whose input has a future mtime, as a camera's clock can cause.
    """
    is_plain = _PLAIN_PATH.fullmatch(source.as_posix()) and source.exists()
    return bool(is_plain) and source.stat().st_mtime < time.time()
