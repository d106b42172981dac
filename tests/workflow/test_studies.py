"""A study with a sheet, through `dyadcast run`."""

import os
import signal
import subprocess
import sys
import time

import pytest
from pympi import Eaf
from support import make_still_track, read_csv, read_images, run_dyadcast, write_video
from workflow_runs import list_errors

from dyadcast import load
from dyadcast.io import parquet

pytestmark = pytest.mark.slow


SHEET = ("--config", "recordings=sheet.csv")


@pytest.fixture
def study(tmp_path, close_up_video):
    write_video(tmp_path / "a {b} $c é.mp4", read_images(close_up_video, range(8)))
    return tmp_path


def write_sheet(study, *rows, columns="session,task,participant,source"):
    (study / "sheet.csv").write_text("\n".join([columns, *rows]))


def test_run_without_splits_writes_tracks_exports_and_coverage(study):
    write_sheet(study, "007,free talk,José (2),a {b} $c é.mp4")
    result = run_dyadcast("run", *SHEET, "pathvars={results: ./out/}", cwd=study)
    assert result.returncode == 0, result.stdout
    assert len(load(study / "out/tracks/007/free talk/José (2).parquet")) == 8
    assert read_csv(study / "out/tables/coverage.csv")[0]["face"] == "1.0"
    assert "nothing is scored" in (study / "out/report/index.html").read_text()
    assert not (study / "out/models").exists()
    assert not (study / "results").exists()
    assert not list((study / "out").rglob("*.mp4"))
    # It prints an estimate and the paths of the results, and Snakemake's log is in a file.
    assert " jobs to do, on 1 s of video: roughly " in result.stdout.splitlines()[0]
    assert f"Look at:\n  {study / 'out/report/index.html'}\n" in result.stdout
    (log,) = (study / ".snakemake/log").iterdir()
    assert "rule detect:" in log.read_text()
    assert "rule detect:" not in result.stdout


def test_corrupt_video_fails_the_run_without_blocking_other_videos(study):
    (study / "bad.mp4").write_text("no video")
    write_sheet(study, "1,talk,a,bad.mp4", "1,talk,b,a {b} $c é.mp4")
    result = run_dyadcast("run", "tracks", *SHEET, cwd=study)
    assert result.stdout.startswith("Warning: bad.mp4: cannot be read as video")
    (message,) = list_errors(result)
    assert "bad.mp4: cannot be read as video" in message
    assert [path.name for path in (study / "results/tracks").rglob("*.parquet")] == ["b.parquet"]


def test_too_few_segments_are_reported(study):
    rows = "1,talk,a,a {b} $c é.mp4,train,,0.2", "2,talk,b,a {b} $c é.mp4,test,0.2,"
    write_sheet(study, *rows, columns="session,task,participant,source,split,start,end")
    *trainings, scoring = list_errors(run_dyadcast("run", *SHEET, cwd=study))
    assert "Too few segments to score: the 1 test tracks hold 0" in scoring
    assert len(trainings) == 2  # damped_velocity and dyadnet
    assert all("Too few segments to train: 0 for training" in error for error in trainings)


@pytest.mark.parametrize(
    ("row", "setting", "message"),
    [
        ("1,talk,a,absent.mp4", "seed=0", "sheet.csv: row 2: source: absent.mp4: no such file"),
        ("1,talk,a,a {b} $c é.mp4", "sead=0", "sead: unknown key. Did you mean seed?"),
        ("1,talk,a,a {b} $c é.mp4", "compare=[lstm]", "There is no model 'lstm'"),
        ("1,talk,a,a {b} $c é.mp4", "seed", "defined as name=value"),
        ("1,talk,a,a {b} $c é.mp4", "weights=nowhere", "nowhere: no such directory"),
    ],
)
def test_invalid_sheet_or_config_stops_the_run_before_any_job(study, row, setting, message):
    write_sheet(study, row)
    result = run_dyadcast("run", *SHEET, setting, cwd=study)
    assert len(list_errors(result)) == 1
    assert message in result.stdout
    assert not list(study.glob("results/[!.]*"))


def test_unknown_target_and_invalid_config_file_are_reported(study):
    write_sheet(study, "1,talk,a,a {b} $c é.mp4")
    (message,) = list_errors(run_dyadcast("run", "trakcs", *SHEET, cwd=study))
    assert "no target 'trakcs'" in message
    (study / "mine.yaml").write_text("seed: 1\nexports: [csv\n")
    (message,) = list_errors(run_dyadcast("run", "--configfile", "mine.yaml", cwd=study))
    assert "mine.yaml, line 3: invalid YAML" in message
    assert "tracks" in run_dyadcast("run", "--list-target-rules", *SHEET, cwd=study).stdout.split()


def test_sigint_ends_all_processes_and_the_next_run_resumes(study):
    write_sheet(study, "1,talk,a,a {b} $c é.mp4")
    process = subprocess.Popen(
        [sys.executable, "-m", "dyadcast", "run", "tracks", *SHEET],
        cwd=study,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        start_new_session=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )
    while process.poll() is None and not list(study.glob("results/logs/detect/*.log")):
        time.sleep(0.02)
    os.killpg(process.pid, signal.SIGINT)  # as a terminal does
    output = process.communicate()[0]  # the jobs hold this pipe too
    assert process.returncode == 130
    assert output.splitlines()[-1].startswith("Stopped.")
    assert "Traceback" not in output
    assert not (study / "results/tracks/1/talk/a.parquet").exists()
    assert run_dyadcast("run", "tracks", *SHEET, cwd=study).returncode == 0
    assert len(load(study / "results/tracks/1/talk/a.parquet")) == 8


@pytest.mark.parametrize("options", [[], ["--no-hooks"]])
def test_exports_track_the_sheet_and_edited_elan_documents_are_backed_up(tmp_path, options):
    parquet.save_track(make_still_track(50), tmp_path / "raw.parquet")
    (tmp_path / "labels.csv").write_text("part,label,start,end\nleft_hand,not_visible,0,1")
    columns = "session,task,participant,source,offset,mirrored,labels"
    write_sheet(tmp_path, "1,a b,é (2),raw.parquet,2.5,yes,labels.csv", columns=columns)
    assert (
        "no video for an overlay"
        in list_errors(run_dyadcast("run", *SHEET, "exports=[overlay]", cwd=tmp_path))[0]
    )
    assert (
        run_dyadcast("run", "exports", *SHEET, "exports=[csv,elan]", cwd=tmp_path).returncode == 0
    )
    rows = read_csv(tmp_path / "results/exports/csv/1/a b/é (2).csv")
    assert (rows[25]["shared_time"], rows[25]["smoothing"]) == ("3.5", "zero_lag")
    # Mirrored, the hand at 480 is the left one.
    assert [row["left_hand_wrist_x"] for row in rows] == [""] * 25 + ["480"] * 25

    document = tmp_path / "results/exports/elan/1/a b/1_a b.eaf"
    edited = Eaf(str(document))
    edited.add_tier("my gestures")
    document.unlink()
    edited.to_file(str(document))
    arguments = "exports", *options, *SHEET, "exports=[elan]", "export_smoothing=none"
    result = run_dyadcast("run", *arguments, cwd=tmp_path)
    assert result.returncode == 0, result.stdout
    assert options or "was edited" in result.stdout
    (backup,) = (tmp_path / "results/outdated").rglob("*.eaf")
    assert "my gestures" in Eaf(str(backup)).tiers
    assert "my gestures" not in Eaf(str(document)).tiers
    assert read_csv(tmp_path / "results/exports/csv/1/a b/é (2).csv")[0]["smoothing"] == "none"

    (tmp_path / "results/exports/csv/1/a b/mine.csv").write_text("my onsets")
    write_sheet(tmp_path, "1,a b,renamed,raw.parquet")
    assert run_dyadcast("run", "tracks", *SHEET, cwd=tmp_path).returncode == 0
    assert [path.name for path in tmp_path.glob("results/exports/csv/*/*/*")] == ["mine.csv"]
    assert (tmp_path / "results/outdated/exports/csv/1/a b/é (2).csv").exists()


def test_failed_runs_archive_the_last_complete_scores_and_report(tmp_path):
    def run_sheet(*rows, columns="session,task,participant,source"):
        write_sheet(tmp_path, *rows, columns=columns)
        settings = "compare=[zero_velocity]", "segments={method: stride}", "exports=[]"
        return run_dyadcast("run", *SHEET, *settings, cwd=tmp_path, module="forking").returncode

    parquet.save_track(make_still_track(160), tmp_path / "a.parquet")
    (tmp_path / "bad.mp4").write_text("no video")
    results, outdated = tmp_path / "results", tmp_path / "results/outdated"
    assert run_sheet("1,t,a,a.parquet,test", columns="session,task,participant,source,split") == 0
    scores, page = ((results / f).read_text() for f in ("scores/summary.csv", "report/index.html"))
    assert run_sheet("1,t,a,a.parquet", "2,t,b,bad.mp4")
    assert run_sheet("1,t,a,a.parquet", "2,t,b,bad.mp4")
    assert not list(results.glob("scores/*.csv"))
    assert (outdated / "scores/summary.csv").read_text() == scores
    assert (outdated / "report/index.html").read_text() == page
