"""config/udiva.yaml from end to end, with tiny models, on a generated release."""

import json
import re
import wave
import zipfile

import h5py
import numpy as np
import pytest
from releases import get_view_directory, write_sessions, write_with_h5py
from support import ROOT, make_swaying_track, read_csv, run_dyadcast, write_vggish_weights
from workflow_runs import run_workflow

from dyadcast.evaluate.challenge.scores import score_files
from dyadcast.io import parquet

pytestmark = pytest.mark.slow


SESSIONS = {"train": ["001002", "003004"], "val": ["005006"], "test": ["007008"]}
TINY_TRAINING = (
    "train={width: 0.016, max_steps: 2, validate_every: 1, batch_size: 4, learning_rate: 0.01}"
)
UDIVA = "--configfile", ROOT / "config/udiva.yaml", "--config", TINY_TRAINING


@pytest.fixture(scope="module")
def checked_release(tmp_path_factory):
    """A study directory with a generated release, and the result of its target check."""
    directory = tmp_path_factory.mktemp("papers")
    root = directory / "udiva"
    for split, sessions in SESSIONS.items():
        write_sessions(root, split, sessions)
        for session, camera in ((session, camera) for session in sessions for camera in (1, 2)):
            track = make_swaying_track(13, phase=int(session) + camera)
            for kind in ("raw",) if split == "train" else ("raw", "cleaned"):
                write_with_h5py(
                    track,
                    get_view_directory(root, split, session, camera) / f"annotations_{kind}.hdf5",
                )
        if split != "train":
            rows = [
                f"{int(session)},FC{n}_T,{init},{init + 49}" for init in (110, 270) for n in (1, 2)
            ]
            name = f"{split.replace('val', 'validation')}_segments_topredict.csv"
            (root / name).write_text("\n".join(["session,task,init,end", *rows]))
    checked = run_dyadcast("run", "check", *UDIVA, cwd=directory, module="forking")
    assert [path.name for path in (directory / "results/models").iterdir()] == ["zero_velocity"]
    return directory, checked


@pytest.fixture(scope="module")
def study(checked_release):
    directory, _ = checked_release
    run_workflow(directory, "all", "submissions", *UDIVA)
    return directory


def test_check_fails_on_a_release_that_is_not_udiva(checked_release):
    directory, result = checked_release
    rows = {row["figure"]: row for row in read_csv(directory / "results/tables/check.csv")}
    assert [*rows["challenge segments of val"].values()][1:] == ["2", "598", "0%", "DIFFERS"]
    assert len(rows) == 18
    assert "DIFFERS" in result.stdout
    assert result.returncode == 1
    assert "figures differ from the published ones" in result.stdout


def test_all_paper_tables_and_figures_are_written(study):
    results = study / "results"
    for name in [*(f"table_{n}" for n in range(1, 7)), *(f"supplement_{n}" for n in range(1, 4))]:
        rows = read_csv(results / f"tables/papers/{name}.csv")
        assert r"\bottomrule" in (results / f"tables/papers/{name}.tex").read_text()
        for row in rows:
            if row.get("fused", "").startswith("audio"):
                assert row["note"].startswith("skipped: VGGish's weights")
                assert not row["mpjpe"]
            else:
                assert not row["note"], (name, row)
    for number in (7, *range(10, 16)):
        assert (results / f"figures/papers/figure_{number}.png").stat().st_size > 10_000
    page = (results / "report/index.html").read_text()
    assert page.count("Thesis, Figure") == 14
    assert "Skipped, since VGGish" in page


def test_table_cell_has_the_measured_and_the_published_score(study):
    results = study / "results"
    expected_fields = {
        "experiment": "short_gru",
        "split": "test",
        "part": "hands",
        "metric": "lt_2022",
    }
    (score,) = [
        row
        for row in read_csv(results / "scores/summary.csv")
        if expected_fields.items() <= row.items()
    ]
    truth, *rows = read_csv(results / "tables/papers/supplement_3.csv")
    assert (rows[5]["lt_2022"], rows[5]["lt_2022_published"]) == (
        f"{float(score['value']):.2f}",
        "31.99",
    )
    # A circle of 40 px in 3 s is 3.35 px a frame, and 2 / pi of that along each axis.
    assert float(truth["step"]) == pytest.approx(2.13, abs=0.05)


def test_shared_experiment_is_trained_once(study):
    log = sorted((study / ".snakemake/log").glob("*.log"))[1]  # of the fixture's second run
    trained = re.findall(r"output: results/models/(.*)", log.read_text())
    assert len(trained) == len(set(trained)) == 35


def test_submissions_reproduce_the_scores_of_table_six(study):
    directory = study / "results/challenge"
    ensemble = read_csv(study / "results/tables/papers/table_6.csv")[-1]
    files = (
        directory / "test/ground_truth.json",
        directory / "test/ensemble.json",
        directory / "distances.csv",
    )
    scores = score_files(*files, 0.25)
    for part in ("face", "body", "hands"):
        assert ensemble[f"test_{part}"] == f"{scores[part]:.4f}"


def test_external_predictions_are_scored_in_the_same_tables(study):
    (study / "results/challenge/val/ground_truth.json").copy(study / "oracle.json")
    settings = ["--config", "recordings=udiva", "pathvars={results: other}", "compare=[oracle]"]
    settings += ["experiments={oracle: {predictions: oracle.json}}"]
    run_workflow(study, "scores", *settings, "segments={method: published, splits: [val]}")
    errors = {
        row["experiment"]: float(row["value"])
        for row in read_csv(study / "other/scores/summary.csv")
        if (row["metric"], row["part"]) == ("mpjpe", "all")
    }
    assert errors["oracle"] < 0.3 < 30 < errors["zero_velocity"]

    (study / "twice.csv").write_text("session,task,init,end" + "\n5006,FC1_T,110,159" * 2)
    overlapping = "segments={method: published, published: twice.csv}"
    assert "overlap" in run_dyadcast("run", "scores", *settings, overlapping, cwd=study).stdout


def test_unused_settings_retrain_nothing(study):
    training = TINY_TRAINING.replace("{", "{device: cpu, velocity_frames: 5, ")
    planned = run_workflow(study, "-n", *UDIVA[:-1], training, "compare=[short_face]")
    assert "output: results/models/linear_prop" in planned  # it reads velocity_frames
    assert "rule train" not in planned


def test_zero_velocity_submission_from_masked_annotations_matches_the_kit(shared_data, tmp_path):
    release = shared_data / "challenge/release/val"
    for archive in release.rglob("annotations_raw.zip"):
        directory = tmp_path / "udiva/talk_annotations_val_masked/053094" / archive.parent.name
        with h5py.File(
            zipfile.ZipFile(archive).extract("annotations_raw.hdf5", directory), "r+"
        ) as file:
            for frame in range(130, 180):
                file[f"{frame:05d}"].clear()
    (tmp_path / "udiva/metadata").symlink_to(release / "metadata")
    settings = (
        "--config",
        "recordings=udiva",
        "compare=[zero_velocity]",
        "segments={method: published}",
    )
    run_workflow(tmp_path, "submissions", *settings)
    expected = json.loads((shared_data / "challenge/release_expected/predictions.json").read_text())
    for parts in expected["053094"]["FC1_T"].values():
        parts["left_hand"] = -1  # the kit repeats it although it is marked as not visible
    assert (
        json.loads((tmp_path / "results/challenge/val/zero_velocity.json").read_text()) == expected
    )
    assert (
        "has a truth to score against"
        in run_dyadcast("run", "scores", *settings, cwd=tmp_path).stdout
    )


@pytest.fixture
def context_study(tmp_path):
    """A sheet with audio, transcripts and metadata."""
    rows = ["session,task,participant,split,source,audio,transcript"]
    for number, split in enumerate(("train", "val", "test")):
        parquet.save_track(make_swaying_track(8, phase=number), tmp_path / f"{number}.parquet")
        rows.append(f"{number},chat,p{number},{split},{number}.parquet,a.wav,a.srt")
    (tmp_path / "s.csv").write_text("\n".join(rows))
    (tmp_path / "people.csv").write_text("participant,age\np0,20\np1,30\np2,40")
    (tmp_path / "a.srt").write_text("1\n00:00:01,000 --> 00:00:03,000\nHello there.\n")
    with wave.open(str(tmp_path / "a.wav"), "w") as file:
        file.setparams((1, 2, 8000, 0, "NONE", ""))
        file.writeframes(np.random.default_rng(0).integers(-999, 999, 64_000, np.int16).tobytes())
    write_vggish_weights(tmp_path / "vggish.pth")
    return tmp_path


def test_all_context_inputs_and_two_seeds_run_on_a_sheet(context_study):
    fused = (
        "experiments={fused: {model: tcn_mlp, metadata: v1, audio: v2, transcript: v1, seeds: 2, "
        "validation_metric: loss}}"
    )
    settings = (
        "--config",
        "recordings=s.csv",
        "compare=[fused]",
        fused,
        TINY_TRAINING,
        "metadata=people.csv",
    )
    output = run_dyadcast("run", *settings, cwd=context_study).stdout
    assert "fused cannot run: VGGish's weights" in output
    assert not (context_study / "results").exists()
    model = "transcripts={model: sentence-transformers/all-MiniLM-L6-v2}"
    run_workflow(
        context_study, *settings, "audio={weights: vggish.pth}", model, "references=[rto_mean]"
    )
    stored = json.loads((context_study / "results/models/fused-seed2/model.json").read_text())
    assert stored["context"]["sizes"] == {"metadata": 1, "audio": 512, "transcript": 384}
    row = read_csv(context_study / "results/scores/summary.csv")[-1]
    assert (row["experiment"], row["seeds"]) == ("fused", "2")
    assert float(row["seed_sd"]) > 0
    references = {
        row["reference"] for row in read_csv(context_study / "results/scores/differences.csv")
    }
    assert references == {"zero_velocity", "rto_mean"}


def test_paper_config_skips_experiments_that_another_corpus_cannot_run(context_study):
    files = ROOT / "config/udiva.yaml", ROOT / "config/own-corpus.yaml"
    planned = run_workflow(
        context_study, "-n", "--configfile", *files, "--config", "recordings=s.csv"
    )
    assert "rule tabulate_papers" in planned
    assert "models/short_stgnn" in planned
    assert "models/tcn_talk" not in planned
    assert "models/short_partner" not in planned


def test_documented_custom_model_runs_and_retrains_alone_after_an_edit(context_study):
    example = (ROOT / "docs/own-model.md").read_text().split("```python\n")[1].split("```")[0]
    (context_study / "momentum.py").write_text(example)
    training = "train={width: 0.016, max_steps: 30, learning_rate: 0.05, batch_size: 16}"
    settings = "--config", "recordings=s.csv", "compare=[tcn_mlp,'momentum:Momentum']", training
    result = run_dyadcast(
        "run", "scores", *settings, cwd=context_study, PYTHONPATH=str(context_study)
    )
    assert result.returncode == 0, result.stdout
    rows = read_csv(context_study / "results/scores/differences.csv")
    assert next(float(row["difference"]) for row in rows if row["experiment"] == "Momentum") < 0
    (context_study / "momentum.py").write_text(example + "\nEDITED = True\n")
    planned = run_dyadcast(
        "run", "scores", "-n", *settings, cwd=context_study, PYTHONPATH=str(context_study)
    ).stdout
    assert re.findall(r"output: results/models/(.*)", planned) == ["Momentum"]
