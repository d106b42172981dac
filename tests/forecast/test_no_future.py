"""Truncating real video, the partner's and the audio at the last observed frame changes nothing."""

import wave
from dataclasses import replace
from itertools import product

import numpy as np
import pytest
import torch
from support import read_images, write_lossless_video, write_vggish_weights

from dyadcast.config import (
    AudioSettings,
    Config,
    EvaluationProtocol,
    ExtractSettings,
    TrainSettings,
)
from dyadcast.corpus import Person, Source
from dyadcast.features.context import Context, ContextEncoder
from dyadcast.forecast.linear import LinearForecaster
from dyadcast.forecast.neural import NeuralForecaster
from dyadcast.registry import MODELS
from dyadcast.stages import features
from dyadcast.stages.extract import extract_file
from dyadcast.track import UNFILTERED_COLUMNS, is_present

FRAME_RATE, SAMPLE_RATE = 30, 48_000
PARTNER_OFFSET = -0.01  # seconds, so that the last observed frame lies between two of the partner's


def create_models(coder):
    """Yield every model under both protocols, with random weights, so that it reads its input."""
    torch.manual_seed(0)
    for name, protocol in product(MODELS.entries, ["filtered", "unfiltered"]):
        model = MODELS.load_class(name)(TrainSettings(width=1 / 16, partner=True, audio="v1"))
        model.protocol, model.coder = EvaluationProtocol(name=protocol), coder
        if isinstance(model, NeuralForecaster):
            for weights in model.network.parameters():
                torch.nn.init.normal_(weights, std=0.1)
        if isinstance(model, LinearForecaster):
            model.load_weights(
                {"coefficients": np.random.default_rng(0).normal(size=model.get_shape())}
            )
        yield model


def embed_audio(directory, samples):
    path = directory / f"{len(samples)}.wav"
    with wave.open(str(path), "wb") as file:
        file.setparams((1, 2, SAMPLE_RATE, 0, "NONE", ""))
        file.writeframes(samples.tobytes())
    settings = AudioSettings(
        weights=write_vggish_weights(directory / "vggish.pth"), hop_seconds=0.1
    )
    features.embed_audio(Source((path,)), Person(), path.with_suffix(".npz"), settings, "cpu")
    return path.with_suffix(".npz")


@pytest.mark.slow
def test_forecasts_do_not_depend_on_later_frames(pianist_video, tmp_path):
    frames = read_images(pianist_video, range(150, 330))
    config = Config(recordings="", extract=ExtractSettings(chunk_seconds=2.4))
    loudness = np.random.default_rng(0).uniform(0, 3000, len(frames))
    samples = np.random.default_rng(1).normal(0, loudness.repeat(SAMPLE_RATE // FRAME_RATE))
    samples = samples.astype("<i2")

    def extract_track(frame_count):
        video = write_lossless_video(
            tmp_path / f"{frame_count}.mkv", frames[:frame_count], FRAME_RATE
        )
        return extract_file(video, tmp_path / "out.parquet", Person(), config, raw=False, workers=1)

    def predict_row(model, row, track, partner, features):
        return model.predict(track, row, replace(partner, offset=PARTNER_OFFSET), audio=features)

    full, full_audio = extract_track(len(frames)), embed_audio(tmp_path, samples)
    models = list(
        create_models(ContextEncoder.from_contexts([Context.from_files(audio=full_audio)]))
    )
    # The hard cases: inside a gap that repair has filled, and between two calls of a network.
    filled = is_present(full.right_hand) & ~is_present(full["right_hand_live"])
    tracked = (full.body != full["body_live"]).any(axis=(1, 2)) & (full["body_origin"] == 2)
    for row in np.flatnonzero(filled)[-1], np.flatnonzero(tracked)[-10]:
        short = extract_track(row + 1)
        short_audio = embed_audio(tmp_path, samples[: row * SAMPLE_RATE // FRAME_RATE])
        assert short.body[row] != pytest.approx(full.body[row]) or filled[row]
        for name in UNFILTERED_COLUMNS.values():
            np.testing.assert_array_equal(short[name], full[name][: row + 1])
        for model in models:
            expected = predict_row(model, row, full, full, full_audio)
            assert np.isfinite(expected[:, 28:38]).all()
            np.testing.assert_array_equal(
                predict_row(model, row, short, short, short_audio), expected
            )

    # The comparison can fail: every network reads the partner and the audio.
    other_audio = embed_audio(tmp_path, samples[:0:-1])
    for model in (model for model in models if isinstance(model, NeuralForecaster)):
        expected = predict_row(model, row, full, full, full_audio)[:, 28:38]
        for inputs in (full.rows(slice(row - 5)), full_audio), (full, other_audio):
            assert (predict_row(model, row, full, *inputs)[:, 28:38] != expected).any()
