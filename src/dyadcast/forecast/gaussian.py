"""The probabilistic baseline: zero velocity plus Gaussian noise that is fitted on training data."""

import numpy as np

from dyadcast.forecast.baselines import ZeroVelocity
from dyadcast.forecast.batch import Batch
from dyadcast.forecast.training_set import TrainingSet
from dyadcast.registry import GaussianSettings
from dyadcast.skeleton import POSE_PARTS, POSE_POINTS

_MAX_WINDOWS, _BATCH_SIZE = 8192, 256


class Gaussian(ZeroVelocity):
    """Samples a random walk per part, scaled by a standard deviation per frame, point and axis."""

    settings_class = GaussianSettings
    deviations: np.ndarray  # (predicted, 78, 2), as fractions of the image's shorter side

    def fit(self, data: TrainingSet, seed: int) -> list[dict[str, float]]:
        squared_sums, counts = np.zeros((2, self.window.predicted, POSE_POINTS, 2))
        for tensors in data.iterate_batches(data.train, _MAX_WINDOWS, _BATCH_SIZE):
            batch = tensors.map_arrays(np.asarray)
            displacements = (batch.future - batch.last_pose) / _get_shorter_side(batch)
            squared_sums += np.nansum(np.square(displacements), axis=0)
            counts += np.isfinite(displacements).sum(axis=0)
        self.deviations = np.sqrt(squared_sums / np.maximum(counts, 1)).astype(np.float32)
        return []

    def forecast_samples(self, batch: Batch, count: int, seed: int) -> np.ndarray:
        shape = count, len(batch.size), self.window.predicted, len(POSE_PARTS), 2
        walks = np.random.default_rng(seed).standard_normal(shape, np.float32).cumsum(axis=2)
        walks /= np.sqrt(np.arange(1, self.window.predicted + 1))[:, None, None]  # to unit variance
        part_sizes = [points.stop - points.start for points in POSE_PARTS.values()]
        noise = walks.repeat(part_sizes, axis=3)
        return self.forecast(batch) + noise * self.deviations * _get_shorter_side(batch)

    def get_weights(self) -> dict[str, np.ndarray]:
        return {"deviations": self.deviations}

    def load_weights(self, weights: dict[str, np.ndarray]) -> None:
        self.deviations = weights["deviations"].reshape(self.window.predicted, POSE_POINTS, 2)


def _get_shorter_side(batch: Batch) -> np.ndarray:
    return batch.size.min(axis=1)[:, None, None, None]
