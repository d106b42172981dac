"""The scores of a sheet with val rows, external predictions and an experiment that fails."""

import json
import re
from pathlib import Path

import numpy as np
import pytest
from support import make_swaying_track, read_csv, run_dyadcast

from dyadcast.io import parquet
from dyadcast.skeleton import POSE_PARTS

pytestmark = pytest.mark.slow


CONFIG = {
    "recordings": "sheet.csv",
    "compare": ["damped_velocity", "external", "custom_models:Failing"],
    "experiments": {"external": {"predictions": "external.json"}},
    "segments": {"method": "stride", "stride": 50},
    "protocol": "unfiltered",
}


def write_study(directory):
    rows, predictions = ["session,task,participant,source,split"], {}
    pose = {part: np.zeros((78, 2))[points].tolist() for part, points in POSE_PARTS.items()}
    for index, split in enumerate(["train", "val", "test", "test"]):
        track = make_swaying_track(8, phase=index)
        track.provenance["detect"] = {"frames": len(track)}
        parquet.save_track(track, directory / f"{index}.parquet")
        rows.append(f"{index},talk,p{index},{index}.parquet,{split}")
        frames = {f"{frame:05d}": pose for frame in range(100, 200)}
        predictions[index] = {f"talk_p{index}": frames}
    (directory / "sheet.csv").write_text("\n".join(rows))
    (directory / "external.json").write_text(json.dumps(predictions))
    (directory / "config").mkdir()
    (directory / "config/config.yaml").write_text(json.dumps(CONFIG))


def read_results(directory):
    paths = directory.glob("results/scores/*.csv")
    page = Path(directory, "results/report/index.html").read_text()
    return {path.stem: read_csv(path) for path in paths} | {"page": page}


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    """The results after a run in which one training fails, and after the next, which succeeds."""
    directory = tmp_path_factory.mktemp("scores")
    write_study(directory)
    (directory / "fail").touch()
    result = run_dyadcast("run", "report", cwd=directory, module="forking")
    failed = read_results(directory) | {"result": result}
    (directory / "fail").unlink()
    result = run_dyadcast("run", "report", cwd=directory, module="forking")
    assert result.returncode == 0, result.stdout
    return failed, read_results(directory), directory


def test_failed_experiment_fails_the_run_and_keeps_the_other_scores(runs):
    failed, complete, directory = runs
    result = failed["result"]
    assert result.returncode
    assert "Error: Failing: the file `fail` exists." in result.stdout
    assert "Missing: Failing" in result.stdout
    for table in "summary", "differences", "by_participant":
        others = [row for row in complete[table] if row["experiment"] != "Failing"]
        assert failed[table] == others
        assert 0 < len(others) < len(complete[table])
    assert "The run did not finish" in failed["page"]
    assert "Scores on test" in failed["page"]
    assert "The run did not finish" not in complete["page"]
    assert not list(directory.glob("results/outdated/scores/*"))


def test_val_scores_that_guided_training_are_marked_and_not_ranked(runs):
    _, results, _ = runs
    rows = [row for row in results["summary"] if row["guided_training"] == "True"]
    marked = {(row["experiment"], row["split"]) for row in rows}
    assert marked == {("damped_velocity", "val"), ("Failing", "val")}
    tables = dict(re.findall(r"Scores on (\w+)</h3>(.*?)</table>", results["page"], re.DOTALL))
    assert "No model is ranked" in tables["val"]
    assert '<td class="best">' not in tables["val"]
    assert "has the lowest mean error" in tables["test"]
    assert '<td class="best">' in tables["test"]


def test_external_predictions_have_an_unknown_look_ahead(runs):
    rows = runs[1]["summary"]
    assert {row["experiment"] for row in rows if row["look_ahead"] == "unknown"} == {"external"}
    assert "The forecasts of external were made by another tool" in runs[1]["page"]


def test_two_recordings_give_differences_without_confidence_intervals(runs):
    _, results, _ = runs
    rows = [row for row in results["differences"] if row["experiment"] == "external"]
    assert {row["reference"] for row in rows} == {"zero_velocity", "damped_velocity"}
    assert {(row["low"], row["high"], row["protocol"]) for row in rows} == {("", "", "unfiltered")}
    page = results["page"]
    assert "Protocol: unfiltered" in page
    assert "too few recordings" in page
    assert '<svg class="better"' not in page
    assert '<svg class="worse"' not in page
