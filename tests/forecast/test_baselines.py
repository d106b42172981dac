import numpy as np
import pytest
from support import make_moving_track, make_swaying_track, save_track_file, set_part

import dyadcast
from dyadcast.config import TrainSettings
from dyadcast.forecast.baselines import LinearProp, RtoMean, RtoMeanL, ZeroVelocity
from dyadcast.stages import train

FACE_POINT, CHEST, FIXED_JOINT, LEFT_HAND_POINT = 0, 28, 36, 40


def test_zero_velocity_repeats_the_live_pose():
    track = make_swaying_track(8)
    track.body[:] += 100  # the final landmarks, which no model may observe
    future = ZeroVelocity().predict(track, last_observed=120)
    assert future.shape == (50, 78, 2)
    assert (future[:, CHEST] == track["body_live"][120, 9, :2]).all()


@pytest.mark.parametrize(
    ("model", "point", "expected"),
    [
        (LinearProp(), FACE_POINT, [2, 100]),
        (LinearProp(), FIXED_JOINT, [1.8, 90]),
        (LinearProp(TrainSettings(velocity_of="landmark")), FIXED_JOINT, [0, 0]),
        (LinearProp(), LEFT_HAND_POINT, [0, 0]),
        (RtoMeanL(), CHEST, [-1.98, -99]),
        (RtoMean(), FIXED_JOINT, [-1.782, -89.1]),
    ],
)
def test_displacement_in_the_first_and_last_frame(model, point, expected):
    """All moves 2 px per frame, except one of the ten joints. The left hand has just appeared."""
    track = make_moving_track(np.outer(np.arange(160) - 100, (2, 0)))
    track["body_live"][:, 20, 0] = 0
    set_part(track, "left_hand", slice(None, 105), None)
    displacements = model.predict(track, 105) - ZeroVelocity().predict(track, 105)
    assert displacements[[0, 49], point, 0] == pytest.approx(expected, abs=0.01)


@pytest.mark.slow
def test_gaussian_samples_have_the_variance_of_the_training_displacements(tmp_path):
    steps = np.random.default_rng(0).normal(0, (3, 1), (6000, 2))
    walk = make_moving_track(steps.cumsum(axis=0))
    tracks = [
        save_track_file(tmp_path, "1/a/1", walk, "train"),
        save_track_file(tmp_path, "2/a/2", make_swaying_track(8), "val"),
    ]
    train.train_model("gaussian", tracks, tmp_path / "model", TrainSettings(stride=10), seed=0)
    model = dyadcast.load_model(tmp_path / "model")
    deviations = model.sample(walk, 100, n=2000)[:, 24, 30] - model.predict(walk, 100)[24, 30]
    displacements = walk.body[25:, 0, :2] - walk.body[:-25, 0, :2]
    expected = np.sqrt(np.square(displacements).mean(axis=0))
    assert deviations.std(axis=0) == pytest.approx(expected, rel=0.06)
