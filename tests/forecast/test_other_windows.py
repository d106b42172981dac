"""Training, storing and running models under other windows."""

import numpy as np
import pytest
import torch
from support import ROOT, make_moving_track, make_swaying_track, save_track_file

import dyadcast
from dyadcast.config import DEFAULT_WINDOW, EvaluationProtocol, TrainSettings, Window
from dyadcast.corpus import TrackKey
from dyadcast.features.context import Context, ContextEncoder, FeatureSeries
from dyadcast.forecast.dyadnet.features import FeatureExtractor, create_exponential_basis
from dyadcast.forecast.forecaster import Forecaster, PersonInputs
from dyadcast.forecast.hold_out import split_windows
from dyadcast.forecast.linear import LinearForecaster
from dyadcast.forecast.neural import NeuralForecaster
from dyadcast.forecast.training_set import TrainingSet
from dyadcast.registry import MODELS, list_models
from dyadcast.segments.windows import Poses
from dyadcast.stages import train

WINDOWS = [
    Window(observed=2, predicted=1, fps=10),
    Window(observed=7, predicted=60, fps=50),
    Window(observed=160, predicted=20, fps=30),
]
VELOCITY = np.array([15, 20])  # px/s


def make_linear_track(seconds, rate=25, factor=1):
    return make_moving_track(np.arange(seconds * rate)[:, None] / rate * VELOCITY * factor, rate)


def train_and_load(directory, name, window, track, **settings):
    tracks = [
        save_track_file(directory, f"{split}/t/{split}", track, split) for split in ("train", "val")
    ]
    protocol = EvaluationProtocol(window=window)
    train.train_model(name, tracks, directory / name, TrainSettings(**settings), 0, "cpu", protocol)
    return dyadcast.load_model(directory / name)


@pytest.mark.parametrize("window", WINDOWS, ids=str)
@pytest.mark.parametrize(
    "name", ["linear_prop", "damped_velocity", pytest.param("linear_ar", marks=pytest.mark.slow)]
)
def test_stored_model_extrapolates_constant_velocity(tmp_path, name, window):
    model = train_and_load(tmp_path, name, window, make_linear_track(9), stride=5)
    assert model.window == window
    track = make_linear_track(7, rate=30, factor=-2)
    displacements = model.predict(track, 200)[:, 0] - Poses.from_track(track).live[200, 0, :2]
    seconds = np.arange(1, window.predicted + 1)[:, None] / window.fps
    np.testing.assert_allclose(displacements, -2 * VELOCITY * seconds, rtol=0.15)


def test_return_to_mean_ends_at_the_mean_of_the_observed_frames(tmp_path):
    track = make_linear_track(4)
    model = train_and_load(tmp_path, "rto_mean", Window(observed=11, predicted=7, fps=10), track)
    expected = Poses.from_track(track).live[75, :, :2] - 0.5 * VELOCITY
    np.testing.assert_allclose(model.predict(track, 75)[6], expected, atol=1e-3)


def test_gaussian_deviation_grows_with_time(tmp_path):
    window = Window(observed=5, predicted=30, fps=10)
    track = make_linear_track(6)
    model = train_and_load(tmp_path, "gaussian", window, track)
    np.testing.assert_allclose(720 * model.deviations[[9, 29], 0], [VELOCITY, 3 * VELOCITY], 0.01)
    assert model.sample(track, 50, n=3).shape == (3, 30, 78, 2)


@pytest.mark.slow
@pytest.mark.parametrize("window", WINDOWS, ids=str)
def test_dyadnet_learns_and_samples(tmp_path, window):
    track = make_swaying_track(10)
    settings = {"max_steps": 60, "batch_size": 12, "learning_rate": 0.01, "val_stride": 15}
    model = train_and_load(tmp_path, "dyadnet", window, track, **settings)
    assert model.settings.horizon == window.predicted
    poses, rows = Poses.from_track(track, model.protocol), np.array([150, 170, 190])
    truth = poses.cut_future_windows(rows)
    forecasts = np.array([model.predict(track, row) for row in rows])
    held_error = np.abs(poses.live[rows, None, :, :2] - truth).mean()
    assert np.abs(forecasts - truth).mean() < 0.85 * held_error
    samples = model.sample(track, 150, n=3)
    assert samples.shape == (3, window.predicted, 78, 2)
    assert np.isfinite(samples).all()
    assert model.predict_with_absent_hands(track, 150)[1].shape == (window.predicted, 2)


@pytest.mark.slow
def test_dyadnet_starts_from_a_model_of_another_window(tmp_path):
    directory = ROOT / "tests/stored/models-2/dyadnet"
    settings = {"max_steps": 1, "learning_rate": 1e-9, "batch_size": 2, "pretrained": directory}
    model = train_and_load(tmp_path, "dyadnet", WINDOWS[1], make_swaying_track(3), **settings)
    expected = dyadcast.load_model(directory).network.displacement_head.output.weight
    assert expected.any()
    torch.testing.assert_close(model.network.displacement_head.output.weight, expected)


def test_dyadnet_constants_are_in_seconds():
    window = Window(observed=200, predicted=100, fps=50)
    torch.testing.assert_close(
        create_exponential_basis(window)[:, 1::2], create_exponential_basis(DEFAULT_WINDOW)
    )
    fast, default = (
        FeatureExtractor(each)(torch.tensor(each.observed_offsets).float().expand(1, 1, 2, -1))
        for each in (window, DEFAULT_WINDOW)
    )
    torch.testing.assert_close(fast.full, default.full, atol=0.03, rtol=0)


@pytest.mark.parametrize("window", WINDOWS, ids=str)
@pytest.mark.parametrize(
    "name", [*list_models("baseline"), "damped_velocity", "linear_ar", "dyadnet"]
)
def test_forecast_reads_no_later_row(name, window):
    torch.manual_seed(0)
    rng = np.random.default_rng(0)
    protocol = EvaluationProtocol(window=window)
    model = MODELS.load_class(name).from_protocol(protocol, TrainSettings(partner=True))
    if isinstance(model, NeuralForecaster):
        for weights in model.network.parameters():
            torch.nn.init.normal_(weights, std=0.1)
    if isinstance(model, LinearForecaster):
        model.load_weights({"coefficients": rng.normal(size=model.get_shape())})
    shift = rng.normal(size=(200, 2))

    def forecast_row(first_changed_row):
        track = make_moving_track(shift + 9 * (np.arange(200) >= first_changed_row)[:, None], 24)
        poses = Poses.from_track(track, protocol)
        # Unlike `predict`, evaluation passes the complete track.
        return model.forecast_rows(PersonInputs(poses, poses, Context()), np.array([150]))

    expected = forecast_row(200)
    assert np.isfinite(expected).all()
    np.testing.assert_array_equal(forecast_row(151), expected)
    assert (forecast_row(150) != expected).any()


@pytest.mark.parametrize("window", WINDOWS, ids=str)
def test_training_windows_equal_those_of_inference(tmp_path, window):
    track = make_swaying_track(9, rate=24)
    tracks = [
        save_track_file(tmp_path, f"{split}/t/{split}", track, split) for split in ("train", "val")
    ]
    protocol = EvaluationProtocol(window=window)
    data = TrainingSet(tracks, TrainSettings(), 0, protocol=protocol, live_copy_frames=13)
    batch, poses = data.get_batch(data.train[:5]), Poses.from_track(track, protocol)
    rows = data.train[:5]  # the first track's rows are the buffer's
    np.testing.assert_allclose(batch.observed, poses.cut_observed_windows(rows), atol=0.2)
    np.testing.assert_allclose(batch.future, poses.cut_future_windows(rows), atol=0.05)
    assert batch.filtered.shape == batch.unfiltered.shape == (5, 13, 78, 2)
    assert data.minutes == pytest.approx((9 - window.seconds) / 60, rel=0.1)


def test_stride_counts_frames_at_the_rate_of_the_window(tmp_path):
    track = make_swaying_track(9, rate=30)
    tracks = [
        save_track_file(tmp_path, f"{split}/t/{split}", track, split) for split in ("train", "val")
    ]
    protocol = EvaluationProtocol(window=Window(observed=10, predicted=10, fps=10))
    data = TrainingSet(tracks, TrainSettings(stride=2, val_stride=10), 0, protocol=protocol)
    assert (set(np.diff(data.train)), set(np.diff(data.val))) == ({6}, {30})


def test_hold_out_by_time_leaves_a_gap_of_one_window():
    key, times = TrackKey("1", "t", "a"), np.arange(1000) / 10
    window = Window(observed=120, predicted=80, fps=10)
    split = split_windows({key: times}, set(), 0.1, 0, False, window)
    assert times[split.val[key]][0] - times[split.train[key]][-1] == pytest.approx(20)


def test_context_covers_the_observed_seconds():
    series = FeatureSeries(np.arange(1.0, 21), np.arange(1.0, 21)[:, None])
    context, window = Context(None, series, series), Window(observed=15, predicted=5, fps=10)
    encoder = ContextEncoder.from_contexts([context], window)
    inputs = encoder.encode_context(context, np.array([10.0]), window)
    assert encoder.sizes["audio"] == 2
    np.testing.assert_allclose(inputs["audio"], [[-3 / 19, -1 / 19]], 1e-5)  # 9 and 10 in [1, 20]
    assert inputs["transcript"].tolist() == [[9.5]]


def test_custom_model_reads_or_assigns_window_in_its_constructor():
    class Reading(Forecaster):
        def __init__(self, settings):
            super().__init__(settings)
            self.frame_count = self.window.predicted

    class Assigning(Forecaster):
        def __init__(self, settings):
            super().__init__(settings)
            self.window = 3

        def forecast(self, batch):
            return batch.observed[:, -self.window :, :, :2].mean(1, keepdims=True).repeat(50, 1)

    assert Reading.from_protocol(EvaluationProtocol(window=WINDOWS[1])).frame_count == 60
    assert Assigning(None).predict(make_linear_track(1), 9).shape == (50, 78, 2)


def test_paper_model_rejects_another_window():
    model = MODELS.load_class("tcn").from_protocol(EvaluationProtocol(window=WINDOWS[0]))
    with pytest.raises(dyadcast.DyadcastError, match=r"Tcn needs window: {observed: 100, predic"):
        model.build()


def test_format_1_has_the_default_window():
    assert dyadcast.load_model(ROOT / "tests/stored/models-1/dyadnet").window == DEFAULT_WINDOW
