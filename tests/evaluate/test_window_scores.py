"""Segments, scores and the report's examples under other windows, against worked values."""

from itertools import pairwise

import numpy as np
import pytest
from support import make_moving_track, read_csv, save_track_file

from dyadcast import DyadcastError
from dyadcast.config import EvaluationProtocol, SegmentSettings, TrainSettings, Window
from dyadcast.evaluate.metrics import get_metric_frames
from dyadcast.evaluate.results import ExperimentResults
from dyadcast.report.figures import ForecastExamples
from dyadcast.segments.sampling import Candidates, MotionHistograms, choose_segments
from dyadcast.segments.windows import Poses
from dyadcast.stages import evaluate, segments, train

VELOCITY = np.array([15, 20])  # 25 px/s


def make_linear_track(seconds, rate=30, velocity=VELOCITY):
    return make_moving_track(np.arange(seconds * rate)[:, None] / rate * velocity, rate)


def score_model(directory, name, window, seconds=12):
    """Run the stages from segments to errors on a track at 30 fps, and return the errors' path."""
    protocol = EvaluationProtocol(window=window)
    tracks = [save_track_file(directory, "1/t/a", make_linear_track(seconds), "test")]
    settings = SegmentSettings(method="stride", stride=60)
    segment_directory, model, errors = (directory / name for name in ("list", "model", "a.npz"))
    segments.sample_segments(tracks, ["test"], [], segment_directory, settings, 0, protocol)
    train.train_model(name, [], model, TrainSettings(), 0, protocol=protocol)
    evaluate.evaluate_model(
        name, model, segment_directory, "test", tracks, False, True, errors, protocol
    )
    return errors


def read_scores(errors):
    rows = ExperimentResults.from_files([errors]).tabulate_scores()
    return {row["metric"]: row["value"] for row in rows if row["part"] == "all"}


# Each value is the mean time of the metric's frames, in seconds.
@pytest.mark.parametrize(
    ("observed", "predicted", "fps", "expected"),
    [
        (100, 50, 25, {"mpjpe": 1.02, "st": 0.22, "mt": 0.82, "lt": 1.62, "fde": 2}),
        (40, 20, 10, {"mpjpe": 1.05, "st": 0.25, "mt": 0.85, "lt": 1.65, "fde": 2}),
        (2, 200, 50, {"mpjpe": 2.01, "st": 0.21, "mt": 0.81, "lt": 1.61, "fde": 4}),
        (200, 45, 30, {"mpjpe": 23 / 30, "st": 6.5 / 30, "mt": 24.5 / 30, "fde": 1.5}),
        (5, 10, 25, {"mpjpe": 0.22, "st": 0.22, "fde": 0.4}),
        (3, 1, 10, {"mpjpe": 0.1, "fde": 0.1}),
        (4, 4, 2, {"mpjpe": 1.25, "mt": 0.75, "lt": 1.75, "fde": 2}),
    ],
)
def test_zero_velocity_error_is_speed_times_time(tmp_path, observed, predicted, fps, expected):
    window = Window(observed=observed, predicted=predicted, fps=fps)
    scores = read_scores(score_model(tmp_path, "zero_velocity", window))
    seconds = {name: scores[name] / 25 for name in {"mpjpe", "st", "mt", "lt", "fde"} & {*scores}}
    assert seconds == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize("fps", [10, 30, 50])
def test_motion_metrics_do_not_depend_on_the_rate(tmp_path, fps):
    errors = score_model(tmp_path, "linear_prop", Window(observed=2, predicted=2 * fps, fps=fps))
    scores = read_scores(errors)
    assert scores["fde"] == pytest.approx(0, abs=0.02)
    assert scores["speed"] == pytest.approx(25 * 0.04, rel=1e-3)
    assert scores["step_lt"] == pytest.approx(VELOCITY.mean() * 0.04, rel=1e-3)
    assert scores["delta"] == pytest.approx(25 * 2 * 78**0.5, rel=1e-3)
    realism = ExperimentResults.from_files([errors]).tabulate_realism()
    speed = next(row for row in realism if row["metric"] == "speed_median")
    assert speed["truth"] == pytest.approx(25, rel=0.03)


def test_terms_at_a_fractional_rate():
    frames = get_metric_frames(60, 30000 / 1001)  # frame 12 is at 0.4004 s
    assert (frames["st"], frames["mt"], frames["lt"]) == (
        slice(0, 11),
        slice(11, 35),
        slice(35, 59),
    )


def test_examples_follow_the_window(tmp_path):
    errors = score_model(tmp_path, "zero_velocity", Window(observed=30, predicted=15, fps=10))
    examples = ForecastExamples({"zero_velocity": errors})
    assert (examples.create_player_data()["fps"], examples.predicted_seconds) == (10, 1.5)
    assert np.load(errors)["example_observed"].shape[1] == 20
    first = read_csv(tmp_path / "list/test.csv")[0]
    assert (first["init"], first["end"]) == ("88", "132")  # after 2.9 s, until 4.4 s


def test_too_short_track_gives_an_error_that_names_the_window(tmp_path):
    with pytest.raises(DyadcastError, match=r"7 s \(window: {observed: 60, predicted: 10, fps: 10"):
        score_model(tmp_path, "zero_velocity", Window(observed=60, predicted=10, fps=10), seconds=6)


@pytest.mark.parametrize("fps", [10, 30, 50])
def test_sampled_segments_are_dense_and_do_not_overlap(tmp_path, fps):
    protocol = EvaluationProtocol(window=Window(observed=fps, predicted=fps // 2, fps=fps))
    tracks = [save_track_file(tmp_path, "1/t/a", make_linear_track(20), "test")]
    records, _ = choose_segments(tracks, None, SegmentSettings(), 0, protocol)
    assert {record.end - record.init + 1 for record in records} == {15}
    gaps = [second.init - first.init for first, second in pairwise(records)]
    assert 45 <= min(gaps) <= max(gaps) <= 90


def test_speed_bins_do_not_depend_on_the_rate():
    track = make_linear_track(3, velocity=np.array([108, 36]))  # 4.55 px per 40 ms: bin 1 of 0 to 2
    for fps in (10, 25, 50):
        window = Window(observed=fps, predicted=fps, fps=fps)
        poses = Poses.from_track(track, EvaluationProtocol(window=window))
        candidates = Candidates.from_poses([poses], SegmentSettings())
        (features,) = MotionHistograms(candidates, False).compute_features(
            candidates.end_indices[-1:]
        )
        assert features[: 74 * 33].reshape(74, 3, 11).sum(axis=2).tolist() == [[0, 1, 0]] * 74
