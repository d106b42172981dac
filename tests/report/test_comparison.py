"""The LaTeX tables, the figure of error against time and the methods paragraph."""

import json
from pathlib import Path

import numpy as np
import pytest
from report.score_rows import create_difference_rows, create_score_rows
from support import make_moving_track, make_still_track, save_track_file

from dyadcast.config import (
    DEFAULT_WINDOW,
    EvaluationProtocol,
    ExtractSettings,
    SegmentSettings,
    TrainSettings,
    Window,
)
from dyadcast.evaluate.results import ExperimentResults
from dyadcast.report.comparison import format_horizon_table, plot_errors_by_time
from dyadcast.report.latex import escape_latex
from dyadcast.report.methods.models import ExperimentRecord, describe_experiments
from dyadcast.report.methods.tracks import describe_tracks
from dyadcast.report.tables import create_score_tables
from dyadcast.stages import comparison, evaluate, methods, segments, tables, train
from dyadcast.stages.arguments import ComparisonDesign, ExperimentDesign, SegmentListDesign
from dyadcast.track import CleaningStep

SHORT_WINDOW = Window(observed=20, predicted=10, fps=10)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("my_gru 5% & #1 ${x}", r"my\_gru 5\% \& \#1 \$\{x\}"),
        (r"\input{a}", r"\textbackslash{}input\{a\}"),
        ("[a]--b\n\nc", "{[}a]-{}-b  c"),
        ("é\N{GREEK SMALL LETTER BETA}", "é\\ifdefined\\Umathchar β\\else{U+03B2}\\fi{}"),
    ],
)
def test_text_is_escaped(text, expected):
    assert escape_latex(text) == expected


def format_table(rows, bounds):
    (table,) = create_score_tables(rows, create_difference_rows(rows, (-3, -1), 9))
    return format_horizon_table(table, bounds, DEFAULT_WINDOW, "the test split")


def test_table_has_intervals_and_marks_the_lowest_error():
    rows = create_score_rows({"my_gru": 8, "zero_velocity": 10})
    source = format_table(rows, {("my_gru", "all"): (7, 9.5)})
    assert r"my\_gru & " + r"\textbf{8.00} & " * 5 + r"$-2.00$ \\" in source
    assert "$[7.00, 9.50]$" in source
    assert "$[-3.00, -1.00]$" in source
    assert "zero velocity & " + "10.00 & " * 5 + r"-- \\" in source


def test_table_on_validation_data_ranks_no_model():
    rows = create_score_rows({"a": 8, "zero_velocity": 10})
    rows[0]["guided_training"] = "True"
    source = format_table(rows, {})
    assert "validation data of a" in source
    assert "textbf" not in source
    assert "$[" not in source


def test_long_table_is_split():
    source = format_table(create_score_rows({f"model{index}": index for index in range(20)}), {})
    assert (source.count(r"\begin{table}"), source.count(r"\label")) == (2, 1)
    assert source.count("    model") == 20


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    """Zero velocity's results with a short window, for a person who moves at 25 px per second."""
    results = tmp_path_factory.mktemp("results")
    track = make_moving_track(np.arange(160)[:, None] * [0, 1])
    files = [save_track_file(results, "1/t/a", track, "test")]
    protocol = EvaluationProtocol(window=SHORT_WINDOW)
    settings = SegmentSettings(method="stride")
    segments.sample_segments(files, ["test"], [], results / "segments", settings, 0, protocol)
    model = results / "model"
    train.train_model("zero_velocity", [], model, TrainSettings(), 0, protocol=protocol)
    error_path = results / "errors.npz"
    arguments = "zero_velocity", model, results / "segments", "test", files
    evaluate.evaluate_model(*arguments, False, True, error_path, protocol)
    errors = {("zero_velocity", "main", "test"): [error_path]}
    evaluate.collect_scores(errors, ["zero_velocity"], results / "summary.csv")
    tables.tabulate_scores(results / "summary.csv", results / "scores.csv")
    tables.tabulate_coverage(files, results / "coverage.csv")
    return results


def list_tables(results):
    return {path.stem: path for path in results.glob("*.csv")}


@pytest.mark.slow
def test_table_and_figure_follow_the_window(results):
    comparison.tabulate_comparisons(list_tables(results), SHORT_WINDOW, results / "latex")
    source = (results / "latex/test.tex").read_text()
    assert r"Model & 0--1 s & 0--0.4 s & at 1 s \\" in source
    assert r"zero velocity & 13.75 & 6.25 & 25.00 \\" in source
    errors = {"zero_velocity": ExperimentResults.from_files([results / "errors.npz"])}
    figure = plot_errors_by_time(errors, SHORT_WINDOW)
    assert [axes.get_title() for axes in figure.axes] == ["All points", "Face", "Body", "Hands"]
    seconds = np.arange(1, 11) / 10
    for axes in figure.axes:
        np.testing.assert_allclose(axes.lines[0].get_data(), [seconds, 25 * seconds], rtol=1e-4)


@pytest.mark.slow
def test_methods_describe_a_run_without_training(results):
    design = ComparisonDesign(
        EvaluationProtocol(window=SHORT_WINDOW),
        None,
        {
            "zero_velocity": ExperimentDesign([results / "model"], 1, False, ""),
            "external": ExperimentDesign([], 1, False, ""),
        },
        {"main": SegmentListDesign(results / "segments", "")},
    )
    arguments = results / "methods.txt", [results / "1/t/a.parquet"], list_tables(results)
    paragraph = methods.write_methods(*arguments, design)
    for phrase in (
        "the test split has 1 track of 1 participant in 1 session",
        "20 observed frames (2 s) and 10 predicted (1 s), at 10 fps",
        "For zero_velocity, no training took place. For external, the forecasts were read from",
    ):
        assert phrase in paragraph
    assert not any(word in paragraph for word in ("seed", "checkpoint", "confidence", "PyTorch"))
    assert r"zero\_velocity" in (results / "methods.tex").read_text()
    assert "window" not in methods.write_methods(*arguments, None)


def test_methods_count_the_tracks_of_each_origin_and_cleaning_step():
    extracted, released = make_still_track(1), make_still_track(1)
    settings = ExtractSettings(body="metrabs", gaze="none")
    extracted.provenance = {"detect": {"settings": settings.model_dump()}}
    extracted.cleaning = ("swaps", "labels")
    released.provenance = {"import": {"format": "udiva"}}
    released.cleaning = tuple(set(CleaningStep) - {CleaningStep.MIRROR})
    assert list(describe_tracks([extracted, released])) == [
        "In 1 of 2 tracks, landmarks were extracted from video with MediaPipe's networks (face and "
        "hands; preset fast) and MeTRAbs (body).",
        "In 1 of 2 tracks, landmarks were imported from UDIVA's released annotations.",
        "In 1 of 2 tracks, cleaning included correction of swapped hands.",
        "In all tracks, cleaning included review labels.",
    ]


@pytest.mark.parametrize(
    ("keeps_best", "early_stopping", "val_mpjpe", "uses_val_split", "expected"),
    [
        (True, False, "3", True, "the checkpoint with the lowest MPJPE on the val split was kept."),
        (True, False, "", False, "the checkpoint with the lowest loss on recordings held out"),
        (False, True, "", True, "loss on the val split was kept, with early stopping after 10"),
        (False, False, "", True, "the final weights were kept."),
    ],
)
def test_methods_state_the_checkpoint_selection_and_the_seeds(
    keeps_best, early_stopping, val_mpjpe, uses_val_split, expected
):
    path = Path(__file__).parents[1] / "stored/models-1/seq2seq_gru/model.json"
    header = json.loads(path.read_bytes())
    header["provenance"] |= {"keeps_best_weights": keeps_best, "seed": 7}
    header["settings"] |= {"early_stopping": early_stopping, "patience": 10}
    losses = [{"step": "12", "val_mpjpe": val_mpjpe}]
    record = ExperimentRecord([header], [losses], 2, uses_val_split, "", [])
    paragraph = " ".join(describe_experiments({"mine": record}))
    assert expected in paragraph
    assert "mine (seq2seq_gru)" in paragraph
    assert "means over 2 random seeds (7 and 8)" in paragraph


@pytest.mark.parametrize(("final_mpjpe", "is_initial"), [("9.5", False), ("10.5", True)])
def test_methods_state_that_the_initial_weights_were_kept(final_mpjpe, is_initial):
    path = Path(__file__).parents[1] / "stored/models-1/seq2seq_gru/model.json"
    header = json.loads(path.read_bytes())
    header["provenance"]["keeps_best_weights"] = True
    losses = [{"step": "0", "val_mpjpe": "10"}, {"step": "12", "val_mpjpe": final_mpjpe}]
    record = ExperimentRecord([header], [losses], 1, True, "", [])
    paragraph = " ".join(describe_experiments({"mine": record}))
    assert ("was kept (the initial weights)" in paragraph) == is_initial
