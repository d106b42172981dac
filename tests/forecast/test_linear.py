import numpy as np
import pytest
from support import make_moving_track, make_swaying_track, save_track_file

import dyadcast
from dyadcast.clean.filters import smooth_track_inplace
from dyadcast.config import EvaluationProtocol, SmoothSettings, TrainSettings
from dyadcast.forecast.linear import fit_least_distance
from dyadcast.segments.windows import Poses
from dyadcast.stages import train
from dyadcast.track import UNFILTERED_COLUMNS

ROWS = np.arange(110, 240, 10)


def fit_model(directory, name, tracks, protocol="filtered"):
    files = [
        save_track_file(directory, f"{n}/talk/{n}", track, "train")
        for n, track in enumerate(tracks)
    ]
    train.train_model(
        name,
        files,
        directory / name,
        TrainSettings(stride=5),
        0,
        protocol=EvaluationProtocol(name=protocol),
    )
    return dyadcast.load_model(directory / name)


def compute_error(model, track, truth):
    forecasts = np.array([model.predict(track, row) for row in ROWS])
    return np.linalg.norm(forecasts - truth.cut_future_windows(ROWS), axis=-1).mean()


def create_random_walk(seed):
    steps = np.random.default_rng(seed).normal(0, 1, (300, 2))
    track = make_moving_track(steps.cumsum(axis=0))
    smooth_track_inplace(track, SmoothSettings())
    return track


def test_least_distance_fit_ignores_outliers_and_nan_targets():
    features = np.random.default_rng(0).normal(0, 10, (200, 2, 3))
    expected = np.array([[1, 0.5], [-2, 0], [0, 3]])
    targets = features @ expected
    targets[:20] = 500  # least squares would be off by more than 1
    targets[20:40, :, 1] = np.nan
    assert fit_least_distance(features, targets) == pytest.approx(expected, abs=0.01)


@pytest.mark.slow
def test_damped_velocity_learns_the_frame_index_from_constant_velocity(tmp_path):
    tracks = [make_moving_track(np.arange(300)[:, None] * [[n - 0.5, 0.5]]) for n in range(3)]
    model = fit_model(tmp_path, "damped_velocity", tracks)
    track = make_moving_track(np.arange(150)[:, None] * [[-2, 1]])
    displacements = model.predict(track, 120) - Poses.from_track(track).live[120, :, :2]
    expected = np.arange(1, 51)[:, None, None] * np.tile([-2, 1], (78, 1))
    assert displacements == pytest.approx(expected, rel=0.01)


@pytest.mark.slow
@pytest.mark.parametrize("protocol", ["filtered", "unfiltered"])
def test_linear_ar_extrapolates_a_sinusoid(tmp_path, protocol):
    model = fit_model(
        tmp_path, "linear_ar", [make_swaying_track(12, phase=n) for n in range(3)], protocol
    )
    track = make_swaying_track(12, phase=5)
    assert compute_error(model, track, Poses.from_track(track)) < 1  # zero velocity's is 60 px


@pytest.mark.slow
def test_linear_ar_uses_the_unfiltered_landmarks_and_works_without_them(tmp_path):
    model = fit_model(tmp_path, "linear_ar", [create_random_walk(seed) for seed in range(8)])
    track = create_random_walk(99)
    truth = Poses.from_track(track)
    with_unfiltered = compute_error(model, track, truth)
    for name in UNFILTERED_COLUMNS.values():
        del track.columns[name]
    zero_velocity_error = np.linalg.norm(
        truth.live[ROWS, None, :, :2] - truth.cut_future_windows(ROWS), axis=-1
    ).mean()
    assert with_unfiltered < compute_error(model, track, truth) < zero_velocity_error
