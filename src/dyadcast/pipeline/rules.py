"""The interface between the workflow's rules and the plan: inputs, resources and commands.

Snakemake parses the rules again inside each cluster job. There, the values are read from the plan
file, and neither the sheet nor the planner is loaded.
"""

import atexit
import logging
import sys
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from functools import cache, cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from snakemake.io import ancient
from snakemake.settings.types import DeploymentMethod
from snakemake.utils import format as format_command

from dyadcast.pipeline.locks import get_run_tokens, lock_job
from dyadcast.pipeline.plan_file import PLAN_FILE, Resources, read_job, read_value
from dyadcast.pipeline.preflight import check_writable, exit_on_error

if TYPE_CHECKING:
    from dyadcast.pipeline.run import Run

type InputFunction = Callable[[Any], list[Any]]

open_runs: list[Run] = []  # for `dyadcast run`, which runs Snakemake in its own process


class Pipeline:
    """The state that all rules share.

    Args:
        workflow: Snakemake's `workflow` object.
        config: Snakemake's `config` mapping.
        script_directory: The directory of the rules' scripts.
    """

    def __init__(self, workflow: Any, config: Mapping[str, Any], script_directory: Path) -> None:
        self.workflow = workflow
        self.config = config
        self.script_directory = script_directory
        # Snakemake compares paths as text, so `./out/` is normalised here.
        self.results = Path(workflow.pathvars.apply("<results>")).expanduser()
        if self.results == Path():  # a result's path must start with that of its directory
            self.results = Path.cwd()
        self.scripts: dict[str, Path] = {}
        self._rules: dict[str, RuleJobs] = {}
        self.is_main_process = workflow.is_main_process
        _configure_logging()
        if self.is_main_process:
            with exit_on_error():
                check_writable(Path.cwd() / ".snakemake")
        elif run_tokens := get_run_tokens():
            # The config may name another directory by now, if it was edited during the run.
            if self.results.as_posix() not in run_tokens:
                self.results = Path(next(iter(run_tokens)))
            # Lock here, since Snakemake is about to delete the job's outputs.
            job_lock = ExitStack()
            atexit.register(job_lock.close)
            with exit_on_error():
                job_lock.enter_context(lock_job(self.results))

    @cached_property
    def run(self) -> Run:
        """The `Run`, created by the first input function: only then can a dry run be detected."""
        from dyadcast.pipeline.run import Run

        rules_by_command = {jobs.command: name for name, jobs in self._rules.items()}
        rule_names = {
            rule.name: rules_by_command[rule.shellcmd]
            for rule in self.workflow.rules
            if rule.shellcmd in rules_by_command
        }
        with exit_on_error():
            run = Run(self.workflow, self.config, self.results, self.scripts, rule_names)
        open_runs.append(run)
        # Snakemake skips its handlers in a module, and if nothing is due.
        atexit.register(self._close_at_exit)
        return run

    def add_rule(self, name: str, script: str, wildcard: str | None = None) -> RuleJobs:
        """Register a rule and its script. The value of its only `wildcard` is a job's name."""
        self.scripts[name] = self.script_directory / script
        self._rules[name] = RuleJobs(self, name, wildcard)
        return self._rules[name]

    def get_target(self, name: str) -> InputFunction:
        """Return the input function of a target such as `tracks`."""

        def list_inputs(wildcards: Any) -> list[Any]:
            if not self.is_main_process:
                return read_value(self.results, f"target/{name}")
            with exit_on_error():
                return self.run.list_target_inputs(name)

        return list_inputs

    def get_batch(self, wildcards: Any) -> list[Any]:
        """Return the inputs of a single track or export: its batch's receipt, if it is pending."""
        run, path = self.run, self.results / wildcards.file
        task = run.plan.producers.get(path)
        if task in run.plan.pending:
            run.backdate_output(path)
            return [file.as_posix() for file in [*run.plan.get_receipts([path]), run.plan_marker]]
        # A target needs a rule. Any other current file must match none, since Snakemake's default
        # triggers would rerun that rule for its changed inputs.
        is_target = task and path in run.target_paths
        return [] if is_target else [_get_missing_input(wildcards.file)]

    def start_run(self) -> None:
        """Handle Snakemake's `onstart`."""
        with exit_on_error():
            self.run.start_execution()

    def close_run(self, has_succeeded: bool) -> None:
        """Handle Snakemake's `onsuccess` and `onerror`."""
        with exit_on_error():
            self.run.close(with_report=True)
        if has_succeeded and self.run.has_failures:  # in a batch that no job has checked
            sys.exit(1)

    def _close_at_exit(self) -> None:
        with exit_on_error():
            self.run.close()


class RuleJobs:
    """Input functions, resources and the shell command for the jobs of one rule."""

    def __init__(self, pipeline: Pipeline, rule: str, wildcard: str | None) -> None:
        self._pipeline = pipeline
        self._rule = rule
        self._wildcard = wildcard
        self._input_names: set[str] = set()
        self._read_job = cache(lambda job_id: read_job(pipeline.results, job_id))
        self.resources: dict[str, Callable[..., Any]] = {
            "mem_mb": lambda wildcards, attempt: self._get_resources(wildcards).megabytes * attempt,
            "runtime": lambda wildcards, attempt: self._get_resources(wildcards).minutes * attempt,
        }
        self.gpu_resources = self.resources | {
            "gpu": lambda wildcards: self._get_resources(wildcards).gpus
        }
        if pipeline.config.get("gpu_partition"):
            self.gpu_resources["slurm_partition"] = self._get_partition

    @property
    def command(self) -> str:
        """The shell command. Snakemake's `script:` fails if the interpreter's path has a space."""
        pipeline = self._pipeline
        methods = pipeline.workflow.deployment_settings.deployment_method
        python = "python" if DeploymentMethod.CONDA in methods else sys.executable
        script, results = pipeline.scripts[self._rule].as_posix(), pipeline.results.as_posix()
        command = format_command("{words:q}", words=[python, "-P", script, results, self._rule])
        command = command.replace("{", "{{").replace("}", "}}")  # Snakemake formats it again
        job_name = f"{{wildcards.{self._wildcard}:q}}" if self._wildcard else ""
        # START distinguishes this log from the empty one of a job that has never started.
        return f"echo START >{{log:q}} && {command} {{threads}} {job_name} >>{{log:q}} 2>&1"

    def get_input(self, name: str) -> InputFunction:
        """Return the input function of the rule's input `name`."""
        self._input_names.add(name)
        return lambda wildcards: self._list_inputs(self._get_job_id(wildcards), name)

    def get_plan(self, wildcards: Any) -> list[Any]:
        """Return the input that triggers a pending job. For other jobs it is marked `ancient`."""
        pipeline, job_id = self._pipeline, self._get_job_id(wildcards)
        plan_file = pipeline.results / PLAN_FILE
        if not pipeline.is_main_process:
            return [plan_file.as_posix()]
        job = pipeline.run.plan.jobs.get(job_id)
        if job is None:
            return [_get_missing_input(job_id)]
        assert job.inputs.keys() <= self._input_names, f"rule {self._rule} has an undeclared input"
        if not job.is_pending:
            return [ancient(plan_file.as_posix())] if plan_file.exists() else []
        with exit_on_error():
            pipeline.run.prepare_job(job)
        return [pipeline.run.plan_marker.as_posix()]

    def get_threads(self, wildcards: Any) -> int:
        return self._get_resources(wildcards).threads

    @property
    def group(self) -> Callable[[Any], str | None] | None:
        """The rule's `group:` function. A cluster runs a group's connected jobs as one job."""
        if self._pipeline.workflow.resource_settings.nodes is None:
            return None
        return lambda wildcards: "batch" if self._is_grouped(self._get_job_id(wildcards)) else None

    def _is_grouped(self, job_id: str) -> bool:
        if not self._pipeline.is_main_process:
            return self._read_job(job_id).is_grouped
        plan = self._pipeline.run.plan
        return job_id in plan.jobs and plan.is_grouped(plan.jobs[job_id])

    def _get_job_id(self, wildcards: Sequence[str]) -> str:
        return f"{self._rule}/{''.join(wildcards)}"

    def _list_inputs(self, job_id: str, name: str) -> list[Any]:
        if not self._pipeline.is_main_process:
            return list(self._read_job(job_id).inputs.get(name, ()))
        run = self._pipeline.run
        if (job := run.plan.jobs.get(job_id)) is None:
            return []
        paths = run.plan.select_inputs(job.inputs.get(name, ()), job.is_pending)
        return [ancient(p.as_posix()) if run.is_ancient(p, job) else p.as_posix() for p in paths]

    def _get_resources(self, wildcards: Any) -> Resources:
        job_id = self._get_job_id(wildcards)
        if not self._pipeline.is_main_process:
            return self._read_job(job_id).resources
        plan = self._pipeline.run.plan
        return plan.get_resources(plan.jobs[job_id]) if job_id in plan.jobs else Resources()

    def _get_partition(
        self, wildcards: Any, input: Any, attempt: int, threads: int, rulename: str, async_run: Any
    ) -> str | None:
        if self._get_resources(wildcards).gpus:
            return self._pipeline.config["gpu_partition"]
        # A rule's resource hides that of --default-resources, even where it is None.
        defaults = self._pipeline.workflow.resource_settings.default_resources or {}
        if "slurm_partition" not in defaults:
            return None
        context = {"input": input, "attempt": attempt, "threads": threads, "rulename": rulename}
        return defaults["slurm_partition"].evaluate(wildcards, async_run=async_run, **context).value


def _get_missing_input(name: str) -> str:
    """Return a path that does not exist, and that explains the error if Snakemake prints it.

    Given this input, Snakemake tries other rules, then an existing file, and then fails.
    """
    return f"(the sheet and the config define no {name})"


def _configure_logging() -> None:
    logger = logging.getLogger("dyadcast")
    if not logger.handlers:
        logger.addHandler(logging.StreamHandler())
        logger.setLevel(logging.INFO)
    logging.raiseExceptions = False  # or a full disk gives a traceback for each line of the log
