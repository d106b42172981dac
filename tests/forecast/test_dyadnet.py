from dataclasses import replace

import numpy as np
import pytest
import torch
from support import ROOT, make_moving_track, make_swaying_track, save_track_file, set_part

import dyadcast
from dyadcast.clean.filters import smooth_track_inplace
from dyadcast.config import DEFAULT_WINDOW, SmoothSettings, TrainSettings
from dyadcast.forecast.baselines import ZeroVelocity
from dyadcast.forecast.batch import Batch
from dyadcast.forecast.dyadnet.calibration import ValidationBatch, fit_shrinkage
from dyadcast.forecast.dyadnet.features import create_exponential_basis
from dyadcast.forecast.dyadnet.losses import ChallengeObjective, DistanceObjective
from dyadcast.forecast.dyadnet.model import Dyadnet
from dyadcast.forecast.dyadnet.trajectories import RECENT_FRAMES, Trajectories
from dyadcast.segments.windows import Poses
from dyadcast.skeleton import FACE_MIRROR, POSE_MIRROR, POSE_PARTS, reduce_to_pose
from dyadcast.stages import train
from dyadcast.track import UNFILTERED_COLUMNS

SETTINGS = {"max_steps": 120, "batch_size": 12, "learning_rate": 0.01, "val_stride": 25}
ROWS = np.array([120, 150, 190])
LEFT_HAND = POSE_PARTS["left_hand"]


def create_track(phase):
    """Return a swaying track without a face. Its left hand is absent for 25 of every 100 frames."""
    track = make_swaying_track(16, phase=phase)
    set_part(track, "face", slice(None), None)
    set_part(track, "left_hand", np.arange(len(track)) % 100 >= 75, None)
    return track


def train_model(directory, train_track, val_track, name="dyadnet", **settings):
    tracks = [
        save_track_file(directory, "1/a/1", train_track, "train"),
        save_track_file(directory, "2/a/2", val_track, "val"),
    ]
    train.train_model(name, tracks, directory / name, TrainSettings(**SETTINGS | settings), seed=0)
    return dyadcast.load_model(directory / name)


def compute_error(model, track):
    forecasts = [model.predict(track, row) for row in ROWS]
    truth = Poses.from_track(track).cut_future_windows(ROWS)
    return np.nanmean(np.linalg.norm(forecasts - truth, axis=-1))


def create_batch(track):
    return Batch(Poses.from_track(track).cut_observed_windows(ROWS), np.ones((3, 2), np.float32))


@pytest.fixture(scope="module")
def model_parent(tmp_path_factory):
    return tmp_path_factory.mktemp("dyadnet")


@pytest.fixture(scope="module")
def model(model_parent):
    return train_model(model_parent, create_track(0), create_track(1))


@pytest.mark.slow
def test_beats_zero_velocity_on_periodic_motion(model):
    track = create_track(2)
    assert compute_error(model, track) < 0.6 * compute_error(ZeroVelocity(), track)


@pytest.mark.slow
def test_forecasts_are_equivariant_to_translation_and_scale(model):
    def predict_absent_hands(track, row):
        return model.predict_with_absent_hands(track, row)[0]

    track, transformed = create_track(2), create_track(2)
    for part in POSE_PARTS:
        set_part(transformed, part, slice(None), 2.5 * track[part] + (300, -70, 0))
    for method in (model.predict, model.sample, predict_absent_hands):
        expected = 2.5 * method(track, 180) + (300, -70)
        np.testing.assert_allclose(method(transformed, 180), expected, atol=0.3)


@pytest.mark.slow
def test_forecast_is_equivariant_to_mirroring(model):
    batch = create_batch(create_track(2))
    mirrored = replace(batch, observed=batch.observed[:, :, POSE_MIRROR] * np.float32([-1, 1, 1]))
    expected = model.forecast(batch)[:, :, POSE_MIRROR] * (-1, 1)
    np.testing.assert_allclose(model.forecast(mirrored), expected, atol=0.01)


@pytest.mark.slow
def test_unfiltered_landmarks_are_an_optional_input(model):
    track = create_track(2)
    smooth_track_inplace(track, SmoothSettings())
    original = model.predict(track, 150)
    track["right_hand_live_unfiltered"][150] += 5
    assert np.abs(model.predict(track, 150) - original)[:, 58:].mean() > 0.1
    for name in UNFILTERED_COLUMNS.values():
        del track.columns[name]
    assert compute_error(model, track) < 0.8 * compute_error(ZeroVelocity(), track)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(12))
def test_only_missing_and_untrained_parts_are_nan(model, seed):
    rng, track = np.random.default_rng(seed), make_swaying_track(6)
    for part in POSE_PARTS:
        start, stop = np.sort(rng.integers(-80, 230, 2)).clip(0)
        set_part(track, part, slice(start, stop), None)
    row = rng.choice([0, 1, 30, 149])
    expected = np.isfinite(ZeroVelocity().predict(track, row))
    expected[:, POSE_PARTS["face"]] = False
    assert (np.isfinite(model.predict(track, row)) == expected).all()
    assert (np.isfinite(model.sample(track, row, n=2)) == expected).all()
    future, probabilities = model.predict_with_absent_hands(track, row)
    assert np.isnan(future[:, POSE_PARTS["face"]]).all()
    assert ((probabilities >= 0) & (probabilities <= 1)).all()
    np.testing.assert_array_equal(future[expected], model.predict(track, row)[expected])


@pytest.mark.slow
def test_absent_hand_forecast_beats_its_last_visible_position(model):
    track = create_track(2)
    future, probabilities = model.predict_with_absent_hands(track, 190)
    truth = Poses.from_track(track).cut_future_windows(np.array([190]))[0, :, LEFT_HAND]
    error = np.nanmean(np.linalg.norm(future[:, LEFT_HAND] - truth, axis=-1))
    baseline_error = np.nanmean(np.linalg.norm(track.left_hand[174, 1:, :2] - truth, axis=-1))
    assert error < 0.8 * baseline_error
    assert np.isnan(model.predict(track, 190)[:, LEFT_HAND]).all()
    assert probabilities[0, 0] < 0.5 < probabilities[-1, 0]
    assert probabilities[:, 1].min() > 0.6


@pytest.mark.slow
def test_samples_depend_on_the_seed_and_are_correlated_within_a_hand(model):
    track = create_track(2)
    samples = model.sample(track, last_observed=150, n=30)
    np.testing.assert_array_equal(samples, model.sample(track, 150, n=30))
    assert (samples != model.sample(track, 150, n=30, seed=1))[:, :, 28:].all()
    hand = samples[:, -1, POSE_PARTS["right_hand"]]
    centred_hand = hand - hand.mean(axis=1, keepdims=True)
    assert centred_hand.std(axis=0).mean() < 0.5 * hand.std(axis=0).mean()


@pytest.mark.slow
def test_falls_back_to_zero_velocity_if_validation_contradicts_training(tmp_path):
    shifts = np.outer(np.arange(300), (0, 2.0))
    track = make_moving_track(shifts)
    model = train_model(tmp_path, track, make_moving_track(0 * shifts), max_steps=30)
    expected = ZeroVelocity().predict(track, 150)
    np.testing.assert_allclose(model.predict(track, 150), expected, atol=0.01)


@pytest.mark.slow
def test_absent_hand_keeps_its_last_position_without_training_examples(tmp_path):
    model = train_model(tmp_path, make_swaying_track(10), make_swaying_track(8), max_steps=5)
    track = create_track(2)
    future, probabilities = model.predict_with_absent_hands(track, 190)
    np.testing.assert_allclose(future[:, LEFT_HAND], [track.left_hand[174, 1:, :2]] * 50, atol=0.01)
    assert not probabilities[:, 0].any()


@pytest.mark.slow
def test_pretraining_transfers_to_another_rate_size_and_parts(model, model_parent, tmp_path):
    def create_1080p_track(phase):
        angle = 2 * np.pi * np.arange(420) / 30 / 3 + phase
        shifts = 60 * np.column_stack([np.sin(angle), np.cos(angle)])
        return make_moving_track(shifts, 30, (1920, 1080))

    *tracks, test_track = map(create_1080p_track, range(3))
    pretrained = model_parent / "dyadnet"
    settings = {"max_steps": 3, "learning_rate": 0.001, "partner": True}
    baseline = train_model(tmp_path / "a", *tracks, **settings)
    fine_tuned = train_model(tmp_path / "b", *tracks, **settings, pretrained=pretrained)
    assert compute_error(fine_tuned, test_track) < 0.8 * compute_error(baseline, test_track)
    with pytest.raises(dyadcast.DyadcastError, match=r"dyadnet: has width 1 .* Expected width 2"):
        train_model(tmp_path / "c", *tracks, width=2, pretrained=pretrained)
    with pytest.raises(dyadcast.DyadcastError, match="is not a trained Tcn"):
        train_model(tmp_path / "d", *tracks, "tcn", pretrained=pretrained)


@pytest.mark.slow
def test_accepts_a_pretrained_model_of_format_1(tmp_path):
    settings = {"width": 1 / 8, "max_steps": 1, "learning_rate": 1e-6}
    settings["pretrained"] = ROOT / "tests/stored/models-1/dyadnet"
    model = train_model(tmp_path, make_swaying_track(10), make_swaying_track(8), **settings)
    track = make_swaying_track(10, phase=2)
    assert compute_error(model, track) < 0.8 * compute_error(ZeroVelocity(), track)


def test_augmentation_transforms_live_copies_like_observed_frames():
    torch.manual_seed(0)
    observed = torch.tensor(create_batch(make_swaying_track(8)).observed[:1])
    recent = observed[:, -RECENT_FRAMES:, :, :2]
    batch = Batch(observed, None, filtered=recent, unfiltered=recent)
    original = Trajectories.from_batch(batch, torch.arange(78), mirrored=True)
    augmented = original.augment_randomly()
    assert (augmented.observed - original.observed).abs().mean() > 0.01
    for copy in augmented.recent.split(RECENT_FRAMES, dim=3):
        torch.testing.assert_close(copy[..., -5:], augmented.observed[..., -5:])


def test_pose_mirror_matches_face_mirror():
    parts = {part: make_swaying_track(1)[part] for part in POSE_PARTS}
    mirrored = reduce_to_pose(parts | {"face": parts["face"][:, FACE_MIRROR]})
    expected = reduce_to_pose(parts)[:, POSE_MIRROR[:28]]
    np.testing.assert_allclose(mirrored[:, :28], expected, rtol=1e-6)


def test_shrinkage_is_fitted_per_part():
    """The forecast is exact for the face, inverted for the body, and partly right for the hands."""
    coefficients = torch.ones(4, 78, 2, 6)
    basis = create_exponential_basis(DEFAULT_WINDOW)
    truth = coefficients @ basis
    truth[:, POSE_PARTS["body"]] *= -1
    truth[:, 38:] = coefficients[:, 38:, :, :3] @ basis[:3]
    batch = ValidationBatch(coefficients, None, truth, DistanceObjective(truth, None), None)
    shrinkage = fit_shrinkage([batch], basis, horizon=50)
    assert shrinkage[[0, 30, 50], 0][:, [0, 5]].tolist() == [[1, 1], [0, 0], [1, 0.5]]


def test_forecast_depends_on_partner_and_context():
    torch.manual_seed(0)
    model = Dyadnet(TrainSettings(partner=True, width=2))
    model.coder.sizes = {"audio": 4}
    for parameter in model.network.parameters():
        torch.nn.init.normal_(parameter, std=0.1)
    partner, audio = create_batch(create_track(1)), np.zeros((3, 4), np.float32)
    batch = replace(create_batch(create_track(0)), partner=partner, context={"audio": audio})
    absent_partner = replace(partner, observed=np.nan * partner.observed)
    for change in {"partner": absent_partner}, {"context": {"audio": audio + 1}}:
        difference = model.forecast(replace(batch, **change)) - model.forecast(batch)
        body_difference = difference[:, :, POSE_PARTS["body"]]
        assert np.isfinite(body_difference).all()
        assert np.abs(body_difference).max() > 1e-3


@pytest.mark.parametrize(
    ("minutes", "width", "step_count"), [(0.2, 1, 200), (15, 1, 1600), (9600, 6, 77_237)]
)
def test_default_size_scales_with_the_corpus(minutes, width, step_count):
    defaults = Dyadnet.settings_class.get_corpus_defaults(minutes)
    assert defaults["width"] == width
    assert defaults["max_steps"] == pytest.approx(step_count, rel=0.01)


def test_challenge_objective_scores_the_worst_hand_point_and_saturates():
    poses = torch.tensor(create_batch(make_swaying_track(8)).observed[:1, ..., :2])
    trajectories = Trajectories.from_batch(Batch(poses, None), torch.arange(78))
    objective = ChallengeObjective(poses, trajectories)

    def compute_loss(points, distance):
        distances = torch.zeros(1, 78, 50)
        distances[:, points] = distance
        return objective(distances, torch.ones(1, 78, 50, dtype=torch.bool)).sum().item()

    assert compute_loss(40, 0.01) == compute_loss(LEFT_HAND, 0.01)
    assert compute_loss(40, 0.01) < compute_loss(40, 0.02) < compute_loss(40, 5)
    assert compute_loss(40, 5) == compute_loss(40, 9)
