"""Checkpoint selection, the horizon, resuming and out-of-memory errors."""

import itertools
import logging
import re
import sys
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from support import ROOT, make_moving_track, read_csv, save_track_file

import dyadcast
from dyadcast.config import TrainSettings
from dyadcast.forecast import trainer
from dyadcast.forecast.batch import Batch
from dyadcast.forecast.neural import NeuralForecaster
from dyadcast.forecast.papers.tcn import TcnMlp
from dyadcast.forecast.trainer import Trainer
from dyadcast.forecast.training_set import TrainingSet
from dyadcast.runtime import progress
from dyadcast.stages import train
from dyadcast.study.costs import estimate_step_count

pytestmark = pytest.mark.slow  # the first optimiser imports torch's compiler

SETTINGS = {"batch_size": 64, "weight_decay": 0, "learning_rate": 0.05, "device": "cpu"}
SETTINGS |= {"val_stride": 1, "max_steps": 30, "early_stopping": False}


class ConstantVelocity(NeuralForecaster):
    """All points move right at one learnt speed, fitted by squared error."""

    def build(self):
        network = torch.nn.Module()
        network.speed = torch.nn.Parameter(torch.zeros(()))
        return network

    def pixels(self, batch):
        offsets = torch.outer(torch.arange(1.0, 51), torch.tensor([1.0, 0]))[:, None]
        return batch.observed[:, -1:, :, :2] + self.network.speed * offsets

    def loss(self, batch):
        errors = (self.pixels(batch) - batch.future)[..., 0]
        return errors.nan_to_num().square().sum(), errors.isfinite().sum()


def write_tracks(directory, speeds):
    """Write one train and one val track per speed, in pixels per frame, with four windows each."""
    return [
        save_track_file(directory, f"{split}{index}/t/{split}{index}", create_track(speed), split)
        for index, speed in enumerate(speeds)
        for split in ("train", "val")
    ]


def create_track(speed):
    return make_moving_track(np.outer(np.arange(153) - 100, (speed, 0)))


def fit_model(model_class, tracks, **settings):
    model = model_class(TrainSettings(**SETTINGS | settings))
    model.fit(TrainingSet(tracks, model.settings, 0), 0)
    return model


@pytest.mark.parametrize(
    ("speeds", "metric", "expected_speed"),
    [
        ((0, 0, 3), "loss", 1),  # the mean minimises the squared error
        ((0, 0, 3), "mpjpe", 0),  # the median minimises the distance, and it is step 0
        ((0.5, 0.5, 2), "mpjpe", 0.5),
    ],
)
def test_validation_metric_selects_the_checkpoint(tmp_path, speeds, metric, expected_speed):
    model = fit_model(ConstantVelocity, write_tracks(tmp_path, speeds), validation_metric=metric)
    assert model.network.speed.item() == pytest.approx(expected_speed, abs=0.05)


@pytest.mark.parametrize(
    ("settings", "expected"),
    [({}, 13), ({"patience": 2}, 5), ({"max_epochs": 7}, 7), ({"early_stopping": False}, 30)],
)
def test_estimated_step_count_matches_the_trainer(tmp_path, settings, expected):
    """An epoch is one step of 0.05, so the third reaches the median speed and validates best."""
    model = ConstantVelocity(TrainSettings(**SETTINGS | {"early_stopping": True} | settings))
    data = TrainingSet(write_tracks(tmp_path, (0.15, 0.15, 9)), model.settings, 0)
    assert model.fit(data, 0)[-1]["step"] == expected
    assert estimate_step_count(model.settings, len(data.train)) == expected


def test_stored_model_records_the_mpjpe_from_step_0(tmp_path):
    settings = TrainSettings(**SETTINGS | {"width": 1 / 64, "max_steps": 1})
    train.train_model("tcn_mlp", write_tracks(tmp_path, (1, 2, 3)), tmp_path / "model", settings, 0)
    rows = read_csv(tmp_path / "model/losses.csv")
    assert [row["step"] for row in rows] == ["0", "1"]
    # Zero velocity's error at a mean speed of 2, over frames 1 to 50.
    assert float(rows[0]["val_mpjpe"]) == pytest.approx(2 * 25.5, abs=0.01)


def test_mpjpe_is_in_720p_pixels_and_scores_a_nan_forecast_at_the_last_position():
    model = ConstantVelocity()
    model.network.speed.data.fill_(torch.nan)
    model.parts = ["body"]
    observed, future = torch.zeros(1, 100, 78, 3), torch.tensor([6.0, 8]).repeat(1, 50, 78, 1)
    observed[:, -1, 28] = future[:, :, 29] = torch.nan
    total, count = model.sum_distances(Batch(observed, torch.tensor([[2560.0, 1440]]), future))
    assert (total.item(), count.item()) == (5 * 8 * 50, 8 * 50)


@pytest.mark.parametrize("horizon", [10, 50])
def test_horizon_applies_to_the_documented_custom_model(tmp_path, horizon):
    namespace = {"__name__": "momentum"}
    page = (ROOT / "docs/own-model.md").read_text()
    exec(re.findall(r"```python\n(.*?)```", page, re.S)[0], namespace)
    tracks = write_tracks(tmp_path, (1, 2, 3))
    model = fit_model(namespace["Momentum"], tracks, horizon=horizon, max_steps=2)
    assert model.network.gains.flatten().nonzero().flatten().tolist() == list(range(horizon))


def read_events(directory, name):
    """Return the steps and the values of one of TensorBoard's curves, without any purging."""
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    events = EventAccumulator(str(directory), purge_orphaned_data=False).Reload().Scalars(name)
    return [event.step for event in events], [event.value for event in events]


def train_tcn(directory, tracks, **settings):
    settings = TrainSettings(**SETTINGS | {"width": 1 / 32, "validation_metric": "loss"} | settings)
    event_directory = directory.with_suffix(".events")
    train.train_model("tcn_mlp", tracks, directory, settings, 0, event_directory=event_directory)
    return dyadcast.load_model(directory)


def test_interrupted_training_resumes_to_identical_files(tmp_path, monkeypatch):
    tracks = write_tracks(tmp_path, (-3, -1, 1, 3))
    settings = {"batch_size": 6, "learning_rate": 0.01, "dropout": 0.3, "validate_every": 5}
    train_tcn(tmp_path / "complete", tracks, **settings)
    monkeypatch.setattr(trainer, "CHECKPOINT_SECONDS", 0)
    run_step, steps = Trainer.run_step, []

    def interrupt_step_20(self, step, rows):
        steps.append(step)
        if len(steps) == 20:
            raise KeyboardInterrupt
        return run_step(self, step, rows)

    monkeypatch.setattr(Trainer, "run_step", interrupt_step_20)
    with pytest.raises(KeyboardInterrupt):
        train_tcn(tmp_path / "resumed", tracks, **settings)
    train_tcn(tmp_path / "resumed", tracks, **settings)
    assert steps[20:] == list(range(20, 31))  # within an epoch, and between two validations
    for name in ("weights.safetensors", "losses.csv"):
        expected = (tmp_path / "complete" / name).read_bytes()
        assert (tmp_path / "resumed" / name).read_bytes() == expected


def test_tensorboard_has_each_validation_once_after_a_resume(tmp_path, monkeypatch):
    tracks = write_tracks(tmp_path, (1, 2, 3))
    run_step, steps = Trainer.run_step, []

    def interrupt_step_5(self, step, rows):
        steps.append(step)
        monkeypatch.setattr(trainer, "CHECKPOINT_SECONDS", 0 if step == 2 else np.inf)
        if len(steps) == 5:
            raise KeyboardInterrupt
        return run_step(self, step, rows)

    monkeypatch.setattr(Trainer, "run_step", interrupt_step_5)
    with pytest.raises(KeyboardInterrupt):
        train_tcn(tmp_path / "model", tracks, max_steps=6)
    assert read_events(tmp_path / "model.events", "val_loss")[0] == [1, 2, 3, 4]
    train_tcn(tmp_path / "model", tracks, max_steps=6)
    assert steps[5:] == [3, 4, 5, 6]
    rows = read_csv(tmp_path / "model/losses.csv")
    for name in ("train_loss", "val_loss"):
        event_steps, values = read_events(tmp_path / "model.events", name)
        assert event_steps == [1, 2, 3, 4, 5, 6]
        assert values == pytest.approx([float(row[name]) for row in rows])


def test_progress_and_log_show_the_losses_without_tensorboard(tmp_path, monkeypatch, caplog):
    reports = []
    monkeypatch.setitem(sys.modules, "tensorboard", None)
    monkeypatch.setattr(progress, "_progress_callback", lambda text, _: reports.append(text))
    monkeypatch.setattr(
        progress, "time", SimpleNamespace(monotonic=itertools.count(step=2).__next__)
    )
    with caplog.at_level(logging.INFO):
        train_tcn(tmp_path / "narrow", write_tracks(tmp_path, (1, 2, 3)), max_steps=3)
    rows = read_csv(tmp_path / "narrow/losses.csv")
    train_loss, val_loss = (f"{float(rows[2][name]):.4g}" for name in ("train_loss", "val_loss"))
    assert f"narrow, step 3: train_loss {train_loss}, val_loss {val_loss}" in caplog.messages
    previous = f"{float(rows[1]['val_loss']):.4g}"
    expected = f"Training narrow | step 3 of 3, train_loss {train_loss}, val_loss {previous}"
    assert reports[-1] == expected
    assert not (tmp_path / "narrow.events").exists()


def test_non_finite_loss_raises_with_the_experiment_name(tmp_path):
    message = r"diverging: The loss is no longer finite at step .* \(now 1e\+20\)"
    with pytest.raises(dyadcast.DyadcastError, match=message):
        train_tcn(tmp_path / "diverging", write_tracks(tmp_path, (1, 2, 3)), learning_rate=1e20)
    assert not (tmp_path / "diverging").exists()


def test_checkpoint_restores_the_loss_scale(tmp_path):
    model = ConstantVelocity(TrainSettings(**SETTINGS))
    data = TrainingSet(write_tracks(tmp_path, (1, 2, 3)), model.settings, 0)
    first, second = Trainer(model, data, 0), Trainer(model, data, 0)
    first._scaler, second._scaler = torch.GradScaler("cpu", 8), torch.GradScaler("cpu", 1024)
    first._save_checkpoint(tmp_path / "checkpoint")
    second._load_checkpoint(tmp_path / "checkpoint")
    assert second._scaler.get_scale() == 8


def test_out_of_memory_in_the_optimiser_names_the_width(tmp_path, monkeypatch):
    def raise_out_of_memory(self):
        raise torch.OutOfMemoryError

    monkeypatch.setattr(torch.optim.Adam, "step", raise_out_of_memory)
    with pytest.raises(dyadcast.DyadcastError, match=r"in the optimiser's step.* train\.width"):
        fit_model(ConstantVelocity, write_tracks(tmp_path, (1, 2, 3)))


class MemoryLimitedModel(TcnMlp):
    """Simulates CUDA's out-of-memory error above a batch size, in training or in validation."""

    max_train_size = max_val_size = 64

    def loss(self, batch):
        max_size = self.max_train_size if self.network.training else self.max_val_size
        if len(batch.observed) > max_size:
            raise torch.OutOfMemoryError
        return super().loss(batch)


def train_with_memory_limit(tracks, **limits):
    """Return the microbatch count and the validation losses."""
    settings = {"width": 1 / 32, "dropout": 0, "max_steps": 3, "learning_rate": 0.002}
    model = MemoryLimitedModel(TrainSettings(**SETTINGS | settings))
    vars(model).update(limits)
    torch.manual_seed(0)
    limited_trainer = Trainer(model, TrainingSet(tracks, model.settings, 0), 0)
    losses = [row["val_loss"] for row in limited_trainer.train_network()]
    return limited_trainer.microbatch_count, losses


@pytest.mark.parametrize(
    ("limit", "expected_count"), [({"max_train_size": 3}, 4), ({"max_val_size": 6}, 8)]
)
def test_out_of_memory_retries_with_microbatches(tmp_path, limit, expected_count):
    tracks = write_tracks(tmp_path, (1, 2, 3))
    _, expected_losses = train_with_memory_limit(tracks)
    microbatch_count, losses = train_with_memory_limit(tracks, **limit)
    assert microbatch_count == expected_count
    assert losses == pytest.approx(expected_losses, rel=1e-4)
    assert losses[-1] < 0.99 * losses[0]


@pytest.mark.parametrize("limit", ["max_train_size", "max_val_size"])
def test_out_of_memory_at_microbatch_size_1_names_the_width(tmp_path, limit):
    message = r"out of memory .* train\.width \(now 0\.03125\)"
    with pytest.raises(dyadcast.DyadcastError, match=message):
        train_with_memory_limit(write_tracks(tmp_path, (1, 2, 3)), **{limit: 0})
