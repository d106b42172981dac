import numpy as np
import pytest
from support import make_swaying_track, save_track_file

import dyadcast
from dyadcast import DyadcastError
from dyadcast.features.context import Context
from dyadcast.forecast.baselines import RtoMeanL, ZeroVelocity
from dyadcast.forecast.forecaster import PersonInputs, compute_central_interval
from dyadcast.segments.windows import Poses


def test_predict_equals_the_batched_forecast():
    model, track = RtoMeanL(), make_swaying_track(10, rate=30)  # this model reads every frame
    inputs = PersonInputs(Poses.from_track(track), None, Context())
    forecasts = model.forecast_rows(inputs, np.array([150, 201]))
    np.testing.assert_allclose(model.predict(track, 201), forecasts[1], atol=1e-3)


@pytest.mark.parametrize("row", [-1, 200])
def test_predict_rejects_a_row_outside_the_track(row):
    with pytest.raises(DyadcastError, match=f"last_observed={row}. Expected 0 to 199"):
        ZeroVelocity().predict(make_swaying_track(8), row)


def test_predict_rejects_missing_columns_and_unreadable_features(tmp_path):
    path = save_track_file(tmp_path, "1/t/a", make_swaying_track(8), "test").path
    with pytest.raises(DyadcastError, match="loaded without"):
        ZeroVelocity().predict(dyadcast.load(path, ["body"]), 120)
    for audio in (path, tmp_path / "absent.npz"):
        with pytest.raises(DyadcastError, match=audio.name):
            ZeroVelocity().predict(dyadcast.load(path), 120, audio=audio)


@pytest.mark.parametrize(
    ("count", "message"),
    [(0, "n=0. Expected 1 to"), (1, "does not implement forecast_samples.* gaussian, dyadnet")],
)
def test_sample_rejects_an_invalid_count_and_a_deterministic_model(count, message):
    with pytest.raises(DyadcastError, match=message):
        ZeroVelocity().sample(make_swaying_track(8), 150, n=count)


@pytest.mark.parametrize("sample_count", [1, 2, 19, 50])
def test_central_interval_equals_weibull_quantiles(sample_count):
    samples = np.random.default_rng(0).normal(size=(sample_count, 3))
    expected = np.quantile(samples, [0.05, 0.95], axis=0, method="weibull")
    np.testing.assert_allclose(compute_central_interval(samples, 0.9), expected)
