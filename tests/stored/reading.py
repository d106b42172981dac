"""What is noted of a fixture when it is made, and compared ever after."""

import hashlib
from pathlib import Path

import numpy as np

from dyadcast import load

HERE = Path(__file__).parent
FRAMES = [0, 9, 24, 49]


def digests(columns):
    """Each column's shape and a hash of its values, whatever their type."""

    def digest(values):
        numbers = np.nan_to_num(values.astype("<f8"), nan=-1e9)
        return f"{values.shape} {hashlib.sha256(numbers.tobytes()).hexdigest()[:16]}"

    return {name: digest(values) for name, values in columns.items()}


def compute_forecasts(model, directory):
    """For the track of the same format as the models in `directory`."""
    track = load(HERE / directory.name.replace("models", "track") / "track.parquet")
    window = {"track": track, "last_observed": 23, "partner": track}
    window["metadata"] = {"age": "32", "language": "Spanish"}
    found = {"best": model.predict(**window)[FRAMES]}
    if model.supports_method("forecast_samples"):
        found["sample"] = model.sample(**window, n=1, seed=3)[0, FRAMES]
    if model.supports_method("forecast_absent_hands"):
        future, found["chances"] = model.predict_with_absent_hands(**window | {"last_observed": 14})
        found["absent_hands"] = future[FRAMES]
    return found
