"""Forecasters that the tests name by import path, as a user's custom models."""

from pathlib import Path
from typing import ClassVar

import numpy as np

from dyadcast import DyadcastError
from dyadcast.forecast.baselines import ZeroVelocity


class Abstaining(ZeroVelocity):
    """Zero velocity, without the points that are moving."""

    def forecast(self, batch):
        is_moving = np.diff(batch.observed[:, -2:, :, :2], axis=1).any(axis=-1, keepdims=True)
        return np.where(is_moving, np.nan, super().forecast(batch))

    def forecast_samples(self, batch, count, seed):
        return np.repeat(self.forecast(batch)[None], count, axis=0)


class Probabilistic(ZeroVelocity):
    """Returns samples, and forecasts an absent hand at its mean observed position."""

    def forecast_samples(self, batch, count, seed):
        return self.forecast(batch) * np.linspace(1, 1.1, count).reshape(-1, 1, 1, 1, 1)

    def forecast_absent_hands(self, batch):
        positions = np.nanmean(batch.observed[..., :2], axis=1, keepdims=True)
        return positions.repeat(50, axis=1), np.full((len(positions), 50, 2), 0.5)


class Failing(ZeroVelocity):
    """Its training fails while the working directory has a file named `fail`."""

    def fit(self, data, seed):
        if Path("fail").exists():
            raise DyadcastError("the file `fail` exists.")
        return []


class Drifting(ZeroVelocity):
    """Moves every point to the right by `speed` pixels per frame, times `gain`."""

    def forecast(self, batch):
        velocity = np.array([self.params["speed"] * self.params.get("gain", 1), 0])
        return super().forecast(batch) + np.arange(1, 51).reshape(-1, 1, 1) * velocity


class Mistaken(ZeroVelocity):
    """Raises an exception in the method that `params` names."""

    def forecast(self, batch):
        return self.fail_in("forecast")

    def load_weights(self, weights):
        self.fail_in("load_weights")

    def fail_in(self, method):
        if method == self.params["method"]:
            raise ValueError(f"a mistake in {method}")


class Declaring(ZeroVelocity):
    """Declares the defaults of its hyperparameters, and reads them indirectly."""

    params: ClassVar = {"speed": 1, "gain": 2}

    def forecast(self, batch):
        return super().forecast(batch) * np.prod(list(self.params.values()))
