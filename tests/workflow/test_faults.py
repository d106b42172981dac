"""Kills, a second run, a full disk and a bad video. benchmarks/kills.py kills at random."""

import hashlib
import json
import os
import resource
import shutil
import signal
import tempfile
from pathlib import Path

import numpy as np
import pytest
import torch
from review import studies
from slurm import SlurmRun, make_wait_command
from support import make_swaying_track, save_track_file

from benchmarks.kills import COMMANDS, WorkflowProcess, hash_results, write_study
from dyadcast.config import TrainSettings
from dyadcast.errors import DyadcastError
from dyadcast.pipeline.cleanup import (
    archive_removed_rows,
    archive_summaries,
    remove_temporary_files,
)
from dyadcast.pipeline.locks import lock_job, lock_run
from dyadcast.stages import export, train

RUN_SCORES = [*COMMANDS["dyadcast run"], "scores"]


@pytest.fixture(scope="module")
def reference_study(tmp_path_factory):
    study = write_study(tmp_path_factory.mktemp("reference_study") / "study")
    status, output = WorkflowProcess([*RUN_SCORES, "--cores", "1"], study).wait()
    assert status == 0, output
    return study


@pytest.fixture
def other_disk(tmp_path):
    with tempfile.TemporaryDirectory(dir="/dev/shm") as directory:
        assert Path(directory).stat().st_dev != tmp_path.stat().st_dev
        yield Path(directory)


@pytest.fixture
def start_run():
    """A function that starts a run, which is killed if it outlives the test."""
    runs = []

    def start_process(*arguments):
        runs.append(WorkflowProcess(*arguments))
        return runs[-1]

    yield start_process
    for run in runs:
        if run.process.poll() is None:
            os.killpg(run.process.pid, signal.SIGKILL)


def hash_file(path):
    return hashlib.sha256(path.read_bytes()).hexdigest()


@pytest.mark.slow
def test_killed_runs_resume_to_identical_results(reference_study, tmp_path, other_disk, start_run):
    study, second = tmp_path / "first", tmp_path / "second"
    for directory in study, second:
        shutil.copytree(reference_study, directory, ignore=shutil.ignore_patterns("results", ".*"))
        (directory / "results").symlink_to(other_disk)
    training_log = other_disk / "logs/train/Checkpointing.log"

    run = start_run([*RUN_SCORES, "--cores", "1"], study)  # on more, all chunks would end at once
    assert run.wait_until(lambda: list(other_disk.glob("detected/.*.resume/[0-9]*")))
    os.killpg(run.process.pid, signal.SIGSTOP)
    status, output = start_run(RUN_SCORES, second).wait()
    assert status
    assert f"is locked by process {run.process.pid} on" in output
    run.list_workers()[0].kill()
    os.killpg(run.process.pid, signal.SIGCONT)
    status, output = run.wait()
    assert status
    assert "BrightGaze: its process stopped" in output
    assert list(other_disk.glob("detected/.*.resume/[0-9]*"))

    run = start_run([*COMMANDS["snakemake"], "--", "scores"], study)
    assert run.wait_until(lambda: list(other_disk.glob("models/.*.resume/*.safetensors")))
    os.killpg(run.process.pid, signal.SIGKILL)
    run.wait()
    (other_disk / "scores/.writing-abc").mkdir(parents=True)
    mtimes = {path: path.stat().st_mtime_ns for path in other_disk.glob("repaired/*/*/*")}

    # A job that outlives its run is awaited, and its result is kept.
    run = start_run(RUN_SCORES, study)
    assert run.wait_until(
        lambda: training_log.exists() and "Resuming after step" in training_log.read_text()
    )
    run.process.kill()
    run.wait()
    os.killpg(run.process.pid, signal.SIGSTOP)
    last_run = start_run(RUN_SCORES, second)
    has_waited = last_run.wait_until(lambda: "Waiting for a job" in last_run.read_output())
    os.killpg(run.process.pid, signal.SIGCONT)
    status, output = last_run.wait()
    assert has_waited, output
    assert status == 0, output
    assert "Resuming after step" in training_log.read_text()

    assert hash_results(other_disk) == hash_results(reference_study / "results")
    assert len(mtimes) == 2
    assert all(path.stat().st_mtime_ns == mtime for path, mtime in mtimes.items())
    assert not list(other_disk.glob("*/.*.resume"))


@pytest.mark.slow
def test_job_resumes_after_a_slurm_timeout(reference_study, tmp_path):
    """The sheet and the config are also overwritten meanwhile, which no job may notice."""
    study = tmp_path / "study"
    shutil.copytree(reference_study, study, ignore=shutil.ignore_patterns("results", ".*"))
    background = [
        make_wait_command("results/detected/.*.resume/[0-9]*"),
        "scancel --signal=STOP 1",
        "stat --format='%i %y %n' results/detected/.*.resume/[0-9]* >chunks_before.txt",
        "echo overwritten | tee sheet.csv >config/config.yaml",
        "scontrol update JobId=1 TimeLimit=0",
        "until squeue --noheader --jobs=2 2>/dev/null | grep -q .; do sleep 0.5; done",
        "until [ $(ls results/detected/.*.resume | wc -l) -gt $(wc -l <chunks_before.txt) ]",
        "do sleep 0.05; done",
        "stat --format='%i %y %n' results/detected/.*.resume/[0-9]* >chunks_after.txt",
    ]
    options = "tracks", "--set-threads", "detect=1"
    status, output, jobs = SlurmRun(
        study, *options, background="\n".join(background)
    ).wait_for_result()
    assert status == 0, output
    assert [job["JobState"] for job in jobs[:2]] == ["TIMEOUT", "COMPLETED"]
    assert jobs[0]["Comment"] == jobs[1]["Comment"]
    before, after = ((study / f"chunks_{time}.txt").read_text() for time in ("before", "after"))
    assert set() < set(before.splitlines()) < set(after.splitlines())
    assert hash_results(study / "results/tracks") == hash_results(
        reference_study / "results/tracks"
    )


@pytest.mark.slow
def test_manifest_links_a_table_to_its_lineage(reference_study):
    results = reference_study / "results"
    manifest = json.loads((results / "manifest.json").read_bytes())
    table = manifest["tables"]["scores/summary.csv"]
    assert table["sha256"] == hash_file(results / "scores/summary.csv")
    assert table["inputs_unchanged"]
    assert table["sources"] == {"clip.mp4": hash_file(reference_study / "clip.mp4")}
    assert table["versions"]["torch"] == torch.__version__.partition("+")[0]
    assert {"pose_detection.tflite", "models/Checkpointing"} < table["weights"].keys()
    assert {"detect", "repair", "finish", "train", "evaluate"} < table["code"].keys()
    model = manifest["steps"]["models/Checkpointing"]
    assert "models/Checkpointing" in table["steps"]
    assert model["arguments"]["settings"]["batch_size"] == 16
    track = "tracks/1/talk/a.parquet"
    assert model["inputs"] == {track: hash_file(results / track)}
    assert table["config"]["extract"]["chunk_seconds"] == 6


@pytest.mark.slow
def test_corrupt_video_archives_stale_scores_and_tracks(reference_study, tmp_path):
    study = shutil.copytree(reference_study, tmp_path / "study")
    (study / "clip.mp4").write_text("no video")
    status, output = WorkflowProcess(RUN_SCORES, study).wait()
    assert status
    assert "Error: clip.mp4: cannot be read as video" in output
    assert not [*study.glob("results/scores/*.csv"), *study.glob("results/manifest.json")]
    assert (study / "results/outdated/scores/summary.csv").exists()
    assert not list(study.glob("results/tracks/*/*/*"))
    assert (study / "results/outdated/tracks/1/talk/a.parquet").exists()
    assert (
        "rule detect:"
        in WorkflowProcess([*RUN_SCORES[:-1], "tracks", "--dry-run"], study).wait()[1]
    )


@pytest.mark.parametrize("format", ["csv", "deeplabcut", "netcdf", "udiva", "skeleton"])
def test_failed_export_write_is_reported_and_keeps_the_old_file(format, tmp_path):
    track = save_track_file(tmp_path, "1/a/1", make_swaying_track(0.4), "train")
    out = tmp_path / "out" / f"it{export.SUFFIXES[format]}"
    arguments = {"tracks": [track.path], "format": format, "smoothing": "none", "out": out}
    export.write_export(**arguments, videos=[()])
    before, limits = out.read_bytes(), resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (len(before) // 2, limits[1]))
    try:
        with pytest.raises(DyadcastError) as caught:
            export.write_export(**arguments, videos=[()])
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert caught.match(f"{out}: cannot be written: .*File too large")
    assert [path.read_bytes() for path in out.parent.iterdir()] == [before]


def test_archive_may_be_on_another_disk(tmp_path, other_disk):
    (tmp_path / "outdated").symlink_to(other_disk)
    files = [tmp_path / name for name in ("tracks/1/a/1.parquet", "tables/papers/table_1.csv")]
    for file in files:
        file.parent.mkdir(parents=True)
        file.write_text(file.name)
    archive_removed_rows(tmp_path, planned=[])
    archive_summaries(tmp_path, [tmp_path / "tables/papers"])
    assert not any(map(Path.exists, files))
    assert all((other_disk / file.relative_to(tmp_path)).read_text() == file.name for file in files)


@pytest.mark.slow
def test_review_server_reads_results_on_another_disk_during_a_run(
    tmp_path, other_disk, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    studies.write_numbered_video("a.mp4", np.arange(20) / 25)
    studies.write_study({"a": make_swaying_track(0.8)})
    results = shutil.move(tmp_path / "results", other_disk / "moved")
    (results / "review/.writing-now").mkdir(parents=True)
    with lock_run(results), studies.run_server(pathvars={"results": str(results)}) as server:
        remove_temporary_files(results)
        person = server.catalogue.get_person(0)
        assert person.encode_landmarks(0)
        assert person.video.get_proxy_chunk(0).is_relative_to(results)
    assert (results / "review/.writing-now").exists()
    assert not Path("results").exists()


def test_job_is_dropped_after_a_newer_run_has_started(tmp_path, monkeypatch):
    with lock_run(tmp_path), lock_job(tmp_path):
        token = os.environ["DYADCAST_RUN"]
    with lock_run(tmp_path):
        pass
    monkeypatch.setenv("DYADCAST_RUN", token)
    with pytest.raises(DyadcastError, match="a newer run has taken over"), lock_job(tmp_path):
        pass


@pytest.mark.slow
def test_training_is_independent_of_the_torch_thread_count(tmp_path):
    tracks = [
        save_track_file(tmp_path, f"{n}/a/{n}", make_swaying_track(8, phase=n), "train")
        for n in (1, 2)
    ]
    settings = TrainSettings(width=0.125, batch_size=32, max_steps=2, validation_metric="loss")
    try:
        for threads in 1, 2:
            torch.set_num_threads(threads)
            train.train_model("tcn_mlp", tracks, tmp_path / f"on {threads}", settings, seed=0)
    finally:
        torch.set_num_threads(1)
    assert len({hash_file(path) for path in tmp_path.glob("on */weights.safetensors")}) == 1
