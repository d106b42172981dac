"""The workflow's overhead: the demo, keypoint imports, process start-up and planning."""

import json
import os
import shutil
import sys
from collections.abc import Iterator
from itertools import combinations, islice, product
from pathlib import Path
from unittest.mock import patch

import numpy as np

from benchmarks.measure import DYADCAST, ROOT, measure_command, print_result
from benchmarks.videos import encode_video, loop_clip
from dyadcast.corpus import UDIVA_TASKS

# The session count of each split in UDIVA, and a range of participant ids for it.
_SPLITS = {
    "train": (116, range(1, 700)),
    "val": (18, range(700, 860)),
    "test": (11, range(860, 999)),
}
_TASK_SECONDS = 489  # so that the 1,160 videos have 14.2 million frames
_UDIVA_OPTIONS = ["--configfile", ROOT / "config/udiva.yaml"]
_REGENERATE_OPTIONS = ["exports", "--configfile", ROOT / "config/udiva-regenerate.yaml"]
_SLURM_OPTIONS = ["--profile", "profiles/slurm"]
_DRY_RUNS = {
    "udiva.yaml": _UDIVA_OPTIONS,
    "udiva-regenerate.yaml": _REGENERATE_OPTIONS,
    "udiva.yaml, on Slurm": _UDIVA_OPTIONS + _SLURM_OPTIONS,
    "udiva-regenerate.yaml, on Slurm": _REGENERATE_OPTIONS + _SLURM_OPTIONS,
}


def benchmark_demo(clips: list[Path], temp_directory: Path) -> None:
    """Time the whole workflow on the demo, and a second run with nothing to do."""
    command = [*DYADCAST, "run", "--config", "recordings=demo"]
    first_run = measure_command(command, 2, temp_directory)
    print_result("The demo", f"{first_run.wall_seconds:.0f} s", "under 300 on two cores")
    report = temp_directory / "results/report/index.html"
    first_mtime = report.stat().st_mtime_ns
    second_run = measure_command(command, 2, temp_directory)
    status = "up to date" if report.stat().st_mtime_ns == first_mtime else "REBUILT"
    print_result(f"A second run, with the report {status}", f"{second_run.wall_seconds:.1f} s")


def benchmark_importing(sheets: list[Path], temp_directory: Path) -> None:
    """Time `run tracks` on many short keypoint files, where process start-up could dominate."""
    for index, sheet in enumerate(sheets):
        study = temp_directory / str(index)
        study.mkdir()
        command = [*DYADCAST, "run", "tracks", "--config", f"recordings={sheet}"]
        first_run = measure_command(command, 2, study)
        second_run = measure_command(command, 2, study)
        track_count = len(list(study.glob("results/tracks/*/*/*.parquet")))
        print_result(f"{sheet.name}: {track_count} tracks", f"{first_run.cpu_seconds:.1f} s of CPU")
        print_result("  again, with nothing to do", f"{second_run.cpu_seconds:.1f} s of CPU")


def benchmark_job_overhead(clips: list[Path], temp_directory: Path) -> None:
    """Measure the time outside the stages for two five-minute videos, and each rule's usage."""
    video = loop_clip(clips[0], temp_directory / "long.mp4", 300)
    rows = ["session,task,participant,source"]
    for participant in range(2):
        shutil.copyfile(video, temp_directory / f"{participant}.mp4")
        rows.append(f"1,talk,{participant},{participant}.mp4")
    (temp_directory / "sheet.csv").write_text("\n".join(rows))
    python_path = [str(ROOT / "benchmarks/job_meter"), os.environ.get("PYTHONPATH", "")]
    with patch.dict(os.environ, PYTHONPATH=os.pathsep.join(python_path)):
        command = [*DYADCAST, "run", "--config", "recordings=sheet.csv"]
        total_seconds = measure_command(command, 2, temp_directory).cpu_seconds

    jobs = [json.loads(line) for line in (temp_directory / "jobs.jsonl").read_text().splitlines()]
    overhead = total_seconds - sum(job["stage_seconds"] for job in jobs)
    label = f"Outside the stages of {len(jobs)} jobs: {overhead:.1f} of {total_seconds:.0f} s"
    print_result(label, f"{overhead / total_seconds:.1%}", "under 5%")
    last_job_by_rule = {job["rule"]: job for job in jobs}
    for rule, job in last_job_by_rule.items():
        seconds = job["startup_seconds"] + job["stage_seconds"]
        usage = f"{seconds:.0f} s, {job['peak_megabytes']:.0f} MB"
        print_result(rule, usage, f"requests {job['runtime']} min, {job['mem_mb']} MB")


def benchmark_planning(clips: list[Path], temp_directory: Path) -> None:
    """Time dry runs on a generated release of UDIVA's size, and with ten times the sessions."""
    studies = [temp_directory / "1x", temp_directory / "10x"]
    for study, scale in zip(studies, (1, 10), strict=True):
        _write_release(study / "udiva", scale)
        (study / "weights").mkdir()
    for name, options in _DRY_RUNS.items():
        command = [*DYADCAST, "run", "--dry-run", *options]
        small, large = (measure_command(command, 1, study) for study in studies)
        print_result(name, small.format_cpu_and_memory(), "under 15 s and 500 MB")
        time_ratio = large.cpu_seconds / small.cpu_seconds
        memory_ratio = large.peak_megabytes / small.peak_megabytes
        label = f"  ten times as large: {large.format_cpu_and_memory()}"
        print_result(label, f"{time_ratio:.1f}x, {memory_ratio:.1f}x", "at most 10x")
    job_times = ", ".join(f"{_time_cluster_job(study):.2f} s" for study in studies)
    print_result("Snakemake inside one cluster job, at both sizes", job_times, "equal")


def _time_cluster_job(study: Path) -> float:
    """Return the CPU seconds of a trivial job, started as Snakemake's cluster executors do."""
    measure_command([*DYADCAST, "run", "results/models/zero_velocity", *_UDIVA_OPTIONS], 1, study)
    command = [sys.executable, "-m", "snakemake", "--snakefile", ROOT / "Snakefile"]
    command += _UDIVA_OPTIONS
    command += ["--target-jobs", "fit_baseline:run=zero_velocity"]
    command += ["--allowed-rules", "fit_baseline"]
    command += ["--force", "--nolock", "--no-hooks", "--cores", "1", "--mode", "remote"]
    return measure_command(command, 1, study).cpu_seconds


def _write_release(root: Path, scale: int) -> None:
    """Write a release with `scale` times UDIVA's sessions.

    Planning reads only video headers, so all videos and all annotations are links to one file each.
    """
    root.mkdir(parents=True)
    video = encode_video(root / ".video.mp4", [np.zeros((720, 1280, 3), np.uint8)] * 25)
    annotations = root / ".annotations"
    annotations.touch()
    for path in video, annotations:
        os.truncate(path, 2 * 10**6)  # planning hashes small files, and real ones are large
    task_limits = {}
    for split, (session_count, participants) in _SPLITS.items():
        pairs = islice(_generate_pairs(participants), session_count * scale)
        sessions = [f"{first:03d}{second:03d}" for first, second in pairs]
        _write_tables(root, split, sessions)
        for session in sessions:
            task_limits[session] = {
                task: [[60, 60 + _TASK_SECONDS]] for task in UDIVA_TASKS.values()
            }
        for session, task_letter, camera in product(sessions, UDIVA_TASKS, "12"):
            view = f"{session}/FC{camera}_{task_letter}"
            _create_link(root / split / f"recordings/{view}.mp4", video)
            view_directory = root / split / "annotations" / view
            _create_link(view_directory / "annotations_raw.hdf5", annotations)
            if split != "train" and task_letter == "T":
                _create_link(view_directory / "annotations_cleaned.hdf5", annotations)
    (root / "task_limits.json").write_text(json.dumps(task_limits))


def _generate_pairs(participants: range) -> Iterator[tuple[int, int]]:
    """Yield all pairs within each consecutive group of five participants."""
    for start in range(0, len(participants) - 4, 5):
        yield from combinations(participants[start : start + 5], 2)


def _write_tables(root: Path, split: str, sessions: list[str]) -> None:
    session_rows = [f"{session},{session[:3]},{session[3:]}" for session in sessions]
    participants = {int(digits) for session in sessions for digits in (session[:3], session[3:])}
    participant_rows = [f"{participant},30" for participant in sorted(participants)]
    tables = {
        f"sessions_{split}": ["ID,PART.1,PART.2", *session_rows],
        f"parts_{split}": ["ID,AGE", *participant_rows],
    }
    if split != "train":
        prefix = "validation" if split == "val" else split
        rows = [f"{session},FC{camera}_T,110,159" for session, camera in product(sessions, "12")]
        tables[f"{prefix}_segments_topredict"] = ["session,task,init,end", *rows]
    for name, rows in tables.items():
        (root / f"{name}.csv").write_text("\n".join(rows))


def _create_link(path: Path, target: Path) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.hardlink_to(target)
