"""From tracks to the tables of scores, against worked values."""

import numpy as np
import pytest
from support import make_moving_track, read_csv, save_track_file, set_part

from dyadcast.config import SegmentSettings, TrainSettings
from dyadcast.evaluate.forecasts import read_scoring_conditions
from dyadcast.stages import evaluate, segments, train
from dyadcast.track import CleaningStep

HD, UHD, PORTRAIT_HD = (1280, 720), (3840, 2160), (720, 1280)


def create_track(size=HD, speed=1.0, row_count=160):
    """Return a track whose zero-velocity MPJPE is 25.5 * `speed`, in 720p pixels per frame."""
    shift = np.arange(row_count)[:, None] * [0, speed * min(size) / 720]
    return make_moving_track(shift, size=size)


def compute_tables(directory, tracks, models=("zero_velocity",)):
    """Return a function that selects rows of one table by the values of their columns."""
    files = [
        save_track_file(directory, f"{n}/t/{n}", track, "test") for n, track in enumerate(tracks)
    ]
    training = [save_track_file(directory, "train/t/train", create_track(row_count=1000), "train")]
    segments.sample_segments(
        files, ["test"], [], directory / "segments", SegmentSettings(method="stride"), 0
    )
    errors = {}
    for model in models:
        name = model.rpartition(":")[2]
        train.train_model(model, training, directory / name, TrainSettings(), 0)
        output = directory / f"{name}.npz"
        evaluate.evaluate_model(
            model, directory / name, directory / "segments", "test", files, False, True, output
        )
        errors[name, "main", "test"] = [output]
    evaluate.collect_scores(errors, ["zero_velocity"], directory / "summary.csv")

    def select_rows(table, **values):
        values = {"part": "all", "metric": "mpjpe"} | values
        rows = read_csv(directory / f"{table}.csv")
        return [row for row in rows if all(row.get(k, v) == v for k, v in values.items())]

    return select_rows


@pytest.mark.parametrize(
    ("sizes", "unit", "expected"),
    [
        ((HD, UHD), "px_720p", [25.5, 51]),
        ((UHD, UHD), "px", [76.5, 153]),
        ((HD, PORTRAIT_HD), "px", [25.5, 51]),
    ],
)
def test_mixed_resolutions_are_pooled_in_720p_pixels(tmp_path, sizes, unit, expected):
    tracks = [create_track(size, speed) for speed, size in enumerate(sizes, 1)]
    select_rows = compute_tables(tmp_path, tracks, ["zero_velocity", "linear_prop"])
    (row,) = select_rows("summary", experiment="zero_velocity")
    assert (float(row["value"]), row["unit"]) == (pytest.approx(np.mean(expected)), unit)
    rows = select_rows("by_participant", experiment="zero_velocity")
    assert [float(row["value"]) for row in rows] == pytest.approx(expected)
    (row,) = select_rows("differences")
    assert float(row["difference"]) == pytest.approx(-np.mean(expected), abs=0.01)
    assert row["unit"] == unit


@pytest.mark.slow
def test_scores_of_a_mixed_corpus_are_independent_of_its_resolutions(tmp_path):
    values = []
    for index, size in enumerate([(1920, 1080), UHD]):
        tracks = [create_track(), create_track(size, 2, row_count=300)]
        set_part(tracks[1], "left_hand", slice(150, 170), None)
        directory = tmp_path / str(index)
        compute_tables(directory, tracks, ["zero_velocity", "custom_models:Probabilistic"])
        tables = "summary", "by_cluster", "samples", "absent_hands"
        rows = [row for table in tables for row in read_csv(directory / f"{table}.csv")]
        assert {"energy", "mpjpe_appearing"} < {row["metric"] for row in rows}
        values.append([float(row["value"]) for row in rows])
    np.testing.assert_allclose(*values, rtol=1e-4)


def test_nan_forecasts_for_moving_points_improve_no_score(tmp_path):
    tracks = [create_track(speed=0), create_track(speed=2)]
    select_rows = compute_tables(tmp_path, tracks, ["zero_velocity", "custom_models:Abstaining"])
    baseline, abstaining = select_rows("summary")
    assert float(abstaining["value"]) == float(baseline["value"]) == pytest.approx(25.5)
    assert (abstaining["points"], abstaining["forecast_share"]) == (baseline["points"], "0.5")
    assert [row["difference"] for row in select_rows("differences")] == ["0.0"]
    for metric in "energy", "best_of_20":
        (row,) = select_rows("samples", metric=metric)
        assert float(row["value"]) == pytest.approx(25.5)
    rows = select_rows("realism", metric="speed_wasserstein")
    assert [float(row["value"]) for row in rows] == pytest.approx([25] * 3, rel=0.03)


@pytest.mark.parametrize(
    ("provenance", "cleaning", "expected"),
    [
        ({"detect": {"frames": 160}}, (), False),
        ({"detect": {"frames": 160}, "import": {"format": "track"}}, (), False),
        ({"detect": {"frames": 160}}, (CleaningStep.RELEASED.value,), True),
        ({"import": {"format": "openpose"}}, (), True),
        ({"import": {"format": "track"}}, (), True),
    ],
)
def test_only_extracted_tracks_have_no_look_ahead(tmp_path, provenance, cleaning, expected):
    tracks = [create_track(), create_track()]
    tracks[0].provenance, tracks[0].cleaning = provenance, cleaning
    tracks[1].provenance = {"detect": {"frames": 160}}
    files = [save_track_file(tmp_path, f"1/t/{n}", track, "test") for n, track in enumerate(tracks)]
    assert read_scoring_conditions(files).may_look_ahead == expected
