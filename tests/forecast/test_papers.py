"""The papers' representation and networks: every network learns, and every fusion is used."""

from dataclasses import replace
from itertools import product

import numpy as np
import pytest
import torch
from support import make_moving_track, make_swaying_track, read_csv, save_track_file, set_part

import dyadcast
from dyadcast.config import TrainSettings
from dyadcast.features.context import FeatureSeries
from dyadcast.forecast.baselines import ZeroVelocity
from dyadcast.forecast.papers.model import decode_displacements, encode_poses
from dyadcast.forecast.training_set import TrainingSet
from dyadcast.registry import MODELS, list_models
from dyadcast.segments.windows import Poses
from dyadcast.stages import train

SETTINGS = {"width": 1 / 32, "dropout": 0, "weight_decay": 0, "learning_rate": 0.01}
SETTINGS |= {"batch_size": 12, "max_steps": 60, "validate_every": 20, "val_stride": 10}
SETTINGS |= {"parts": ["body"], "inputs": "own", "horizon": 10}
SETTINGS |= {"early_stopping": False, "validation_metric": "loss"}
SEQ2SEQ_SETTINGS = TrainSettings(
    width=1 / 32, batch_size=16, learning_rate=0.005, dropout=0, max_epochs=6, val_stride=10
)


def create_linear_track(speed, row_count=160):
    """Return a track that moves along x by `speed` pixels per frame."""
    return make_moving_track(np.outer(np.arange(row_count) - 100, (speed, 0)))


def create_faceless_track(phase):
    track = make_swaying_track(16, phase=phase)
    set_part(track, "face", slice(None), None)
    return track


def compute_error(model, track, row, frame_count, **inputs):
    truth = Poses.from_track(track).cut_future_windows(np.array([row]))[0]
    distances = np.linalg.norm(model.predict(track, row, **inputs) - truth, axis=-1)
    return np.nanmean(distances[:frame_count])


def train_model(directory, name, tracks, **settings):
    train.train_model(name, tracks, directory, TrainSettings(**SETTINGS | settings), seed=0)
    return dyadcast.load_model(directory)


def write_cued_person(directory, index, split, modality):
    """Write a person who starts to move in a direction that only `modality` indicates.

    Returns the track, the recording's files, and the keyword arguments of `predict`.
    """
    sign = (-1) ** index
    track = make_moving_track(np.outer(np.maximum(np.arange(150) - 99, 0), (3 * sign, 0)))
    file = save_track_file(directory, f"{index}/t/a{index}", track, split)
    if modality == "partner":
        partner = create_linear_track(3 * sign, 100)  # too short for a window
        partner_file = save_track_file(directory, f"{index}/t/b{index}", partner, split)
        return track, [file, partner_file], {modality: partner}
    if modality == "metadata":
        value = {"side": "left" if sign < 0 else "right"}
    else:
        value, times = directory / f"{index}.npz", np.arange(0.2, 6, 0.2)
        signs = np.where(times < 3.97, sign, -sign)  # inverted after the last observed frame
        FeatureSeries(times, np.outer(signs, np.ones(8, np.float32))).save_npz(value)
    return track, [replace(file, **{modality: value})], {modality: value}


@pytest.fixture(scope="module")
def linear_tracks(tmp_path_factory):
    directory = tmp_path_factory.mktemp("linear")
    rows = [(-3, "train"), (-1, "train"), (1, "train"), (3, "train"), (-3, "val"), (3, "val")]
    return [
        save_track_file(directory, f"{index}/t/{index}", create_linear_track(speed), split)
        for index, (speed, split) in enumerate(rows)
    ]


@pytest.fixture(scope="module")
def faceless_tracks(tmp_path_factory):
    directory = tmp_path_factory.mktemp("faceless")
    return [
        save_track_file(directory, "1/a/1", create_faceless_track(0), "train"),
        save_track_file(directory, "2/a/2", create_faceless_track(1), "val"),
    ]


@pytest.fixture(scope="module")
def seq2seq_directory(faceless_tracks, tmp_path_factory):
    directory = tmp_path_factory.mktemp("model") / "seq2seq_lstm"
    train.train_model("seq2seq_lstm", faceless_tracks, directory, SEQ2SEQ_SETTINGS, seed=0)
    return directory


def test_landmarks_are_relative_to_their_roots():
    poses = torch.rand(1, 2, 78, 2, generator=torch.Generator().manual_seed(0)) * 1000
    size = torch.tensor([[2560.0, 1440]])
    landmarks, points = encode_poses(poses, size), (poses - size / 2)[0, 0] / 2
    eyes = (points[11] + points[14]) / 2
    expected = {0: points[0] - eyes, 78: eyes, 28: points[28], 30: points[30] - points[28]}
    expected |= {46: points[46], 38: points[38] - points[46], 77: points[77] - points[66]}
    for index, value in expected.items():
        torch.testing.assert_close(landmarks[0, 0, index], value)
    decoded = decode_displacements(landmarks.diff(dim=1), poses[:, :1], size)
    torch.testing.assert_close(decoded[:, 0], poses[:, 1], atol=1e-3, rtol=0)


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("seq2seq_lstm", 15_184_621),  # the thesis's
        ("seq2seq_gru", pytest.approx(12.0e6, rel=0.01)),  # a GRU is 3/4 of an LSTM
        ("tcn", pytest.approx(30.9e6, rel=0.01)),  # the thesis's
    ],
)
def test_parameter_count(name, expected):
    network = MODELS.load_class(name)().network
    assert sum(parameter.numel() for parameter in network.parameters()) == expected


@pytest.mark.slow
@pytest.mark.parametrize("name", list_models("network"))
def test_network_beats_zero_velocity_at_seen_and_unseen_speeds(name, linear_tracks, tmp_path):
    settings = {"width": 1 / 8, "learning_rate": 0.002, "max_steps": 120}
    model = train_model(tmp_path / name, name, linear_tracks, **settings)

    def compute_relative_error(speed, frame_count):
        ratios = [
            compute_error(model, track, 105, frame_count)
            / compute_error(ZeroVelocity(), track, 105, frame_count)
            for track in map(create_linear_track, (-speed, speed))
        ]
        return np.mean(ratios)

    assert compute_relative_error(3, frame_count=10) < 0.3
    assert compute_relative_error(2, frame_count=10) < 0.6
    if name in {"tcn", "tcn_mlp", "stgnn"}:  # these roll out by observing their forecast
        assert compute_relative_error(2, frame_count=50) < 0.7
    assert np.isnan(model.predict(create_linear_track(1), 105)[:, :28]).all()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "modality", "fusion"),
    [
        ("seq2seq_lstm", "partner", True),
        *product(["seq2seq_lstm"], ["metadata", "audio", "transcript"], ["v1", "v2"]),
        ("tcn_mlp", "partner", True),
        ("tcn_gru", "audio", "v2"),
        ("tcn", "metadata", "v1"),
    ],
)
def test_fusion_beats_the_model_without_it(name, modality, fusion, tmp_path):
    people = [
        write_cued_person(tmp_path, index, "train" if index < 12 else "val", modality)
        for index in range(14)
    ]
    files = [file for _, recording_files, _ in people for file in recording_files]
    plain_files = [replace(file, metadata=None, audio=None, transcript=None) for file in files]
    settings = {"max_steps": 100, "max_epochs": 100, "learning_rate": 0.005}
    fused = train_model(tmp_path / "fused", name, files, **settings, **{modality: fusion})
    plain = train_model(tmp_path / "plain", name, plain_files, **settings)
    val_people = people[12:]
    fused_error = sum(compute_error(fused, track, 99, 10, **cue) for track, _, cue in val_people)
    plain_error = sum(compute_error(plain, track, 99, 10) for track, _, _ in val_people)
    assert fused_error < 0.4 * plain_error


@pytest.mark.slow
@pytest.mark.parametrize("name", list_models("network"))
def test_network_trains_with_all_options(name, tmp_path):
    files = []
    for index in range(11):
        split = "train" if index < 10 else "val"
        track, (file,), _ = write_cued_person(tmp_path, index, split, "audio")
        files.append(replace(file, metadata={"age": "3"}, transcript=file.audio))
    settings = {"partner": True, "metadata": "v2", "audio": "v1", "transcript": "v2"}
    settings |= {"metadata_size": 16, "offsets": False, "inputs": "all", "parts": ["hands"]}
    model = train_model(tmp_path / "model", name, files, max_steps=1, batch_size=2, **settings)
    future = model.predict(track, 20, metadata={}, audio=file.audio, transcript=file.audio)
    assert np.isfinite(future).all(axis=(0, 2)).tolist() == [False] * 38 + [True] * 40


@pytest.mark.slow
@pytest.mark.parametrize("name", ["seq2seq_gru", "tcn_mlp"])
def test_forecast_is_invariant_to_the_camera_distance(name, linear_tracks, tmp_path):
    settings = {"max_steps": 2, "learning_rate": 0.05}
    model = train_model(tmp_path / "model", name, linear_tracks, **settings)
    track = create_linear_track(2)
    expected = model.predict(track, 105)
    track["body_live"][..., 2] += 2500
    np.testing.assert_allclose(model.predict(track, 105), expected, atol=0.01)
    track["body_live"][:, 20, 2] += 300  # the relative depth of a joint is still an input
    assert np.nanmax(np.abs(model.predict(track, 105) - expected)) > 0.01


@pytest.mark.slow
def test_only_missing_and_untrained_parts_are_nan(seq2seq_directory):
    track = make_swaying_track(8)
    set_part(track, "left_hand", slice(3, None), None)
    future = dyadcast.load_model(seq2seq_directory).predict(track, 5)
    is_finite = np.isfinite(future).all(axis=(0, 2))
    assert is_finite.tolist() == [False] * 28 + [True] * 10 + [False] * 20 + [True] * 20


@pytest.mark.slow
def test_stored_weights_have_the_lowest_validation_mpjpe(seq2seq_directory, faceless_tracks):
    data = TrainingSet(faceless_tracks, SEQ2SEQ_SETTINGS, 0)
    total, count = dyadcast.load_model(seq2seq_directory).sum_distances(data.get_batch(data.val))
    expected = min(float(row["val_mpjpe"]) for row in read_csv(seq2seq_directory / "losses.csv"))
    assert (total / count).item() == pytest.approx(expected, rel=1e-4)


@pytest.mark.slow
def test_training_stops_early_and_is_deterministic(faceless_tracks, tmp_path):
    # The validation track stops at frame 99, so learning the training track's motion is harmful.
    stopping = create_faceless_track(0).rows(np.minimum(np.arange(150), 99))
    stopping.time[:], stopping.frame[:] = np.arange(150) / 25, np.arange(150)
    tracks = [faceless_tracks[0], save_track_file(tmp_path, "2/a/2", stopping, "val")]
    settings = SEQ2SEQ_SETTINGS.model_copy(
        update={"patience": 2, "stride": 10, "max_epochs": 50, "dropout": 0.5}
    )
    for name in "ab":
        train.train_model("seq2seq_lstm", tracks, tmp_path / name, settings, seed=3)
    assert [row["epoch"] for row in read_csv(tmp_path / "a/losses.csv")] == ["0.0", "1.0", "2.0"]
    assert len({(tmp_path / name / "weights.safetensors").read_bytes() for name in "ab"}) == 1
