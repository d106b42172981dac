"""Kill a small study at random times, rerun it, and compare with an uninterrupted run.

Usage: python -m benchmarks.kills [--count 30] [--per-study 3] [--seed 0]
"""

import argparse
import json
import os
import random
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from fractions import Fraction
from itertools import cycle, islice
from pathlib import Path
from typing import NamedTuple

import psutil

from benchmarks.measure import DYADCAST, ROOT, print_result
from benchmarks.videos import RATE, encode_video, iter_letterboxed_images
from dyadcast.io.demo import PIANIST
from dyadcast.io.downloads import compute_sha256, fetch_assets
from dyadcast.io.video import Video

COMMANDS = {
    "dyadcast run": [*DYADCAST, "run"],
    "snakemake": [sys.executable, "-m", "snakemake", "-s", ROOT / "Snakefile", "--cores", "all"],
}
# Kills cycle through this list, so the process group gets twice as many as the others.
_KILL_TARGETS = ["process group", "one job", "one worker", "process group", "Snakemake only"]
_BACKEND = "benchmarks.bright_gaze:BrightGaze"
CONFIG = {
    "recordings": "sheet.csv",
    "compare": ["zero_velocity", "benchmarks.checkpointing:Checkpointing"],
    "allow_shared_participants": True,
    "exports": [],
    "extract": {
        "gaze": _BACKEND,
        "interpreters": {_BACKEND: sys.executable},
        "chunk_seconds": 6,
        "lead_in_seconds": 0.2,
    },
    "segments": {"method": "stride", "keep_appearing_hands": True},
    "train": {
        "batch_size": 16,
        "max_steps": 20,
        "validate_every": 5,
        "val_stride": 10,
        "width": 0.25,
    },
}
_SHEET = """session,task,participant,source,split,start,end
1,talk,a,clip.mp4,train,,15
2,talk,a,clip.mp4,test,15,
"""
_CLIP_SECONDS, _CLIP_SIZE, _FRAME_STRIDE = 22, (480, 270), 3


def write_study(directory: Path) -> Path:
    """Write the config, the sheet and a small video into `directory`, and return it."""
    (directory / "config").mkdir(parents=True)
    (directory / "config/config.yaml").write_text(json.dumps(CONFIG))
    (directory / "sheet.csv").write_text(_SHEET)
    sample = Video(fetch_assets([PIANIST])[PIANIST.name])
    images = iter_letterboxed_images(sample, _CLIP_SIZE)
    images = islice(images, 0, _CLIP_SECONDS * RATE, _FRAME_STRIDE)
    encode_video(directory / "clip.mp4", images, _CLIP_SIZE, rate=Fraction(RATE, _FRAME_STRIDE))
    return directory


def hash_results(results_directory: Path) -> dict[str, str]:
    """Map each result's relative path to its SHA-256, excluding logs and run state.

    Hidden directories are included too, so that leftover temporary ones are detected.
    """
    hashes = {}
    for path in results_directory.rglob("*"):
        name = path.relative_to(results_directory)
        if name.parts[0] in {"logs", "outdated", ".run"} or path.name == ".snakemake_timestamp":
            continue
        if path.is_file():
            hashes[name.as_posix()] = compute_sha256(path)
        elif path.name.startswith("."):
            hashes[name.as_posix()] = "directory"
    return hashes


class WorkflowProcess:
    """A workflow command in a new process group. Only processes of that command are killed."""

    def __init__(self, command: list, study: Path) -> None:
        self._output = tempfile.TemporaryFile("a+")  # noqa: SIM115 (closed by `wait`)
        python_path = os.pathsep.join(filter(None, [str(ROOT), os.environ.get("PYTHONPATH")]))
        self.process = subprocess.Popen(
            list(map(str, command)),
            cwd=study,
            env=os.environ | {"PYTHONPATH": python_path},
            stdout=self._output,
            stderr=self._output,
            process_group=0,
        )

    def wait(self) -> tuple[int, str]:
        """Wait for the command to exit, and return its exit status and output."""
        exit_status = self.process.wait()
        with self._output:
            return exit_status, self.read_output()

    def read_output(self) -> str:
        self._output.seek(0)
        return self._output.read()

    def wait_until[T](self, condition: Callable[[], T]) -> T | None:
        """Poll `condition`, and return its first truthy value, or None if the command exits."""
        while self.process.poll() is None:
            with suppress(psutil.Error):
                if value := condition():
                    return value
            time.sleep(0.1)
        return None

    def get_cpu_seconds(self) -> float:
        """Return the process tree's CPU time, which measures progress independently of load."""
        # The first four fields are the user and system times of a process and its exited children.
        return sum(sum(process.cpu_times()[:4]) for process in self._list_processes())

    def list_jobs(self) -> list[psutil.Process]:
        return self._find_processes("workflow/scripts/")

    def list_workers(self) -> list[psutil.Process]:
        return self._find_processes("children/main.py")

    def kill_target(self, target: str, rng: random.Random) -> str:
        """Send SIGKILL to one of `_KILL_TARGETS`.

        Returns:
            The names of the interrupted jobs, or "" if no such process is running.
        """
        job_names = sorted(map(_get_script_name, self.list_jobs()))
        if target == "process group":
            os.killpg(self.process.pid, signal.SIGKILL)
        elif target == "Snakemake only":
            self.process.kill()
        else:
            candidates = self.list_jobs() if target == "one job" else self.list_workers()
            if not candidates:
                return ""
            process = rng.choice(candidates)
            job_names = [_get_script_name(process) if target == "one job" else "detect"]
            process.kill()
        return ", ".join(job_names) or "no job"

    def _list_processes(self) -> list[psutil.Process]:
        root = psutil.Process(self.process.pid)
        return [root, *root.children(recursive=True)]

    def _find_processes(self, script: str) -> list[psutil.Process]:
        """Return the processes that run `script`, excluding the shells that start them."""
        matches = []
        for process in self._list_processes():
            arguments = process.cmdline()[1:3]
            if arguments[:1] != ["-c"] and script in " ".join(arguments):
                matches.append(process)
        return matches


def _get_script_name(job: psutil.Process) -> str:
    return Path(job.cmdline()[2]).stem


class _Sample(NamedTuple):
    cpu_seconds: float
    has_jobs: bool
    has_workers: bool


def _profile_run(study: Path) -> tuple[float, dict[str, tuple[float, float]]]:
    """Run a study on one core without kills.

    Returns:
        The CPU time at which the first job starts, and the interval of CPU time in which each
        kill target exists.
    """
    run = WorkflowProcess([*COMMANDS["dyadcast run"], "--cores", "1"], study)
    samples = []

    def record_sample() -> None:
        cpu_seconds = run.get_cpu_seconds()
        samples.append(_Sample(cpu_seconds, bool(run.list_jobs()), bool(run.list_workers())))

    run.wait_until(record_sample)  # never truthy, so this polls until the run exits
    exit_status, output = run.wait()
    if exit_status:
        sys.exit(output)
    total_seconds = samples[-1].cpu_seconds
    print_result("An uninterrupted run, on one core", f"{total_seconds:.0f} s of CPU")
    worker_times = [sample.cpu_seconds for sample in samples if sample.has_workers]
    intervals = dict.fromkeys(_KILL_TARGETS, (0, total_seconds))
    intervals["one worker"] = worker_times[0], worker_times[-1]
    startup_seconds = next(sample.cpu_seconds for sample in samples if sample.has_jobs)
    return startup_seconds, intervals


def _run_and_kill(
    command: list, study: Path, target: str, cpu_seconds: float, rng: random.Random
) -> str | None:
    """Kill `target` after `cpu_seconds`. Return the interrupted jobs, or None if the run ended."""
    run = WorkflowProcess(command, study)
    job_names = run.wait_until(
        lambda: run.get_cpu_seconds() >= cpu_seconds and run.kill_target(target, rng)
    )
    run.wait()
    return job_names


def _finish_and_compare(command: list, study: Path, expected_hashes: dict[str, str]) -> str | None:
    """Complete the study. Return a description of the failure, or None if the results match."""
    exit_status, output = WorkflowProcess(command, study).wait()
    if exit_status:
        return f"FAILED\n{output}"
    differences = expected_hashes.items() ^ hash_results(study / "results").items()
    return f"DIFFERS in {sorted({path for path, _ in differences})}" if differences else None


def benchmark_kills(kill_count: int, kills_per_study: int, seed: int, temp_directory: Path) -> bool:
    """Return whether all studies had identical results after `kill_count` kills in total."""
    rng = random.Random(seed)
    template = write_study(temp_directory / "template")
    reference_study = shutil.copytree(template, temp_directory / "reference")
    startup_seconds, intervals = _profile_run(reference_study)
    expected_hashes = hash_results(reference_study / "results")

    pending_targets = list(islice(cycle(_KILL_TARGETS), kill_count))
    commands = cycle(COMMANDS.items())
    total_counts, identical_counts = Counter(), Counter()
    while pending_targets:
        command_name, command = next(commands)
        study = Path(tempfile.mkdtemp(dir=temp_directory))
        shutil.copytree(template, study, dirs_exist_ok=True)
        targets = pending_targets[:kills_per_study]
        schedule = sorted((rng.uniform(*intervals[target]), target) for target in targets)
        completed_seconds, killed_targets = 0.0, []
        for kill_time, target in schedule:
            job_names = _run_and_kill(command, study, target, kill_time - completed_seconds, rng)
            if not job_names:
                break  # the run finished first, so this kill moves to the next study
            print(f"    {target} at {kill_time:.1f} s, in {job_names}", flush=True)
            pending_targets.remove(target)
            killed_targets.append(target)
            completed_seconds = kill_time - startup_seconds
        failure = _finish_and_compare(command, study, expected_hashes)
        print(f"  Then {command_name} again: {failure or 'identical'}", flush=True)
        total_counts.update(killed_targets)
        if not failure:
            identical_counts.update(killed_targets)

    for target, count in total_counts.items():
        label = f"{len(expected_hashes)} files identical after killing: {target}"
        print_result(label, f"{identical_counts[target]} of {count}")
    return identical_counts == total_counts


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.kills")
    parser.add_argument("--count", type=int, default=30, help="the total number of kills")
    parser.add_argument("--per-study", type=int, default=3, help="consecutive kills of one study")
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as temp_directory:
        is_identical = benchmark_kills(
            arguments.count, arguments.per_study, arguments.seed, Path(temp_directory)
        )
    sys.exit(0 if is_identical else 1)


if __name__ == "__main__":
    main()
