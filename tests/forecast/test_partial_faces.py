"""Every model on a face of which only some points are NaN."""

import numpy as np
import pytest
import torch
from support import make_swaying_track, save_track_file, set_part

from dyadcast.config import TrainSettings
from dyadcast.features.context import Context
from dyadcast.forecast.batch import Batch
from dyadcast.forecast.dyadnet.trajectories import Trajectories
from dyadcast.forecast.forecaster import PersonInputs
from dyadcast.forecast.neural import NeuralForecaster
from dyadcast.forecast.training_set import TrainingSet
from dyadcast.registry import MODEL_ENTRIES, MODELS
from dyadcast.segments.windows import Poses
from dyadcast.skeleton import POSE_EYES, POSE_PARTS

# The 68 points of a face. The masks cover one eye, and the nose, mouth and chin.
EYE, MASK = np.r_[17:22, 36:42], np.r_[3:14, 30:36, 48:68]
# An eye is covered: in the future only, from the last observed frame on, and until just before it.
ROWS = np.array([110, 130, 160])


@pytest.fixture(scope="module")
def track():
    track = make_swaying_track(9)
    face = track.face.copy()
    face[:, MASK] = np.nan
    face[130:160, EYE] = np.nan
    set_part(track, "face", slice(None), face)
    return track


@pytest.fixture(scope="module")
def tracks(track, tmp_path_factory):
    directory = tmp_path_factory.mktemp("tracks")
    return [
        save_track_file(directory, f"{split}/t/{split}", track, split) for split in ("train", "val")
    ]


CASES = [(name, "distance") for name in MODEL_ENTRIES] + [("dyadnet", "challenge")]


@pytest.mark.parametrize(("name", "goal"), CASES)
def test_losses_and_present_points_are_finite(track, tracks, name, goal):
    settings = TrainSettings(width=1 / 64, horizon=25, goal=goal, stride=5, val_stride=30)
    model = MODELS.load_class(name)(settings)
    data = TrainingSet(tracks, model.settings, 0, live_copy_frames=model.live_copy_frames)
    if isinstance(model, NeuralForecaster):
        torch.manual_seed(0)
        for weights in model.network.parameters():
            torch.nn.init.normal_(weights, std=0.1)
        model.network.train()
        total, count = model.compute_horizon_loss(data.get_batch(ROWS))
        (total / count).backward()
        model.network.eval()
        gradients = [weights.grad for weights in model.network.parameters()]
        assert all(value.isfinite().all() for value in (total, *gradients) if value is not None)
    else:
        model.fit(data, 0)

    poses = Poses.from_track(track)
    is_present = np.isfinite(poses.live[ROWS, :, 0])
    assert is_present[:, POSE_EYES].sum(axis=1).tolist() == [2, 1, 2]
    assert not is_present[:, POSE_PARTS["face"]].all(axis=1).any()
    inputs = PersonInputs(poses, None, Context())
    futures = [model.forecast_rows(inputs, ROWS)]
    if model.supports_method("forecast_samples"):
        futures += list(model.sample_rows(inputs, ROWS, 2, 0))
    for future in futures:
        np.testing.assert_array_equal(np.isfinite(future).all(axis=(1, 3)), is_present)


def test_dyadnet_scales_a_face_without_a_body_or_an_eye_by_its_extent():
    observed = torch.full((1, 100, 78, 2), torch.nan)
    observed[:, :, :3] = torch.tensor([[100.0, 50], [180, 60], [140, 110]])
    trajectories = Trajectories.from_batch(Batch(observed, None), torch.arange(78))
    assert trajectories.shoulder_width.item() == 2.5 * 80
