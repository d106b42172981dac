"""Grids and cross-validation, on a corpus whose errors are known."""

import inspect

import pytest
from custom_models import Drifting, Mistaken
from drifting_corpus import write_corpus
from support import read_csv, run_dyadcast
from workflow_runs import list_errors, run_workflow

from dyadcast import load_model

pytestmark = pytest.mark.slow

GRID = {
    "compare": ["mine"],
    "experiments": {"mine": {"model": "custom_models:Drifting", "grid": {"params.speed": [1, 2]}}},
}
MEAN_FRAME = 25.5  # a speed error of 1 px per frame gives this MPJPE


def read_mpjpe_rows(path):
    return [row for row in read_csv(path) if (row["part"], row["metric"]) == ("all", "mpjpe")]


def test_grid_winner_is_best_on_val_although_worst_on_test(tmp_path):
    write_corpus(tmp_path, [("a", "a", "val", 2), ("b", "b", "test", 1)], **GRID)
    run_workflow(tmp_path, "report", "--cores", "1")
    rows = read_mpjpe_rows(tmp_path / "results/scores/summary.csv")
    scores = {
        row["experiment"]: (float(row["value"]), row["grid"], row["selected"])
        for row in rows
        if row["split"] == "test" and row["experiment"] != "zero_velocity"
    }
    assert scores == {
        "mine": (pytest.approx(MEAN_FRAME, abs=0.1), "", ""),
        "mine-speed_1": (pytest.approx(0, abs=0.1), "mine", "False"),
        "mine-speed_2": (pytest.approx(MEAN_FRAME, abs=0.1), "mine", "True"),
    }
    assert load_model(tmp_path / "results/models/mine", Drifting).params == {"speed": 2}


def test_mistake_in_model_is_reported_with_file_and_line(tmp_path):
    methods = "forecast", "load_weights"
    experiments = {m: {"model": "custom_models:Mistaken", "params": {"method": m}} for m in methods}
    write_corpus(tmp_path, [("a", "a", "test", 1)], compare=methods, experiments=experiments)
    targets = [f"results/scores/main/test/{method}.npz" for method in methods]
    errors = "".join(list_errors(run_dyadcast("run", *targets, cwd=tmp_path, module="forking")))
    line = inspect.getsourcelines(Mistaken.fail_in)[1] + 2
    for method in methods:
        assert (
            f"ValueError: a mistake in {method} ({inspect.getfile(Mistaken)}, line {line},"
            in errors
        )


def test_each_fold_selects_its_winner_without_its_test_data(tmp_path):
    speeds = {"slow": 1, "fast": 2}
    rows = [(f"{name}{i}", name, "", speed) for name, speed in speeds.items() for i in (1, 2)]
    write_corpus(tmp_path, rows, folds=2, **GRID)
    run_workflow(tmp_path, "report", "--cores", "1")
    scores = tmp_path / "results/scores"
    folds = {row["participant"]: row["fold"] for row in read_csv(scores / "by_participant.csv")}
    expected = {folds["slow"]: "mine-speed_2", folds["fast"]: "mine-speed_1"}
    for table in "grid", "by_fold":
        rows = read_csv(scores / f"{table}.csv")
        assert {r["fold"]: r["experiment"] for r in rows if r["selected"] == "True"} == expected
    rows = read_mpjpe_rows(scores / "summary.csv")
    assert {row["split"] for row in rows} == {"test"}
    speed_errors = {"zero_velocity": 1.5, "mine": 1, "mine-speed_1": 0.5, "mine-speed_2": 0.5}
    assert {row["experiment"]: float(row["value"]) / MEAN_FRAME for row in rows} == pytest.approx(
        speed_errors, abs=0.01
    )
    page = (tmp_path / "results/report/index.html").read_text()
    assert "Scores per fold" in page
    assert "mine has the lowest mean error" in page
    assert "; ".join(f"speed = {expected[fold][-1]} in fold {fold}" for fold in "12") in page
    table = (tmp_path / "results/tables/comparison/test_folds.tex").read_text()
    assert r"mine & 25.50 & 25.50 & \textbf{25.50}" in table
    assert "speed" not in table
