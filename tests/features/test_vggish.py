"""From a recording's audio to VGGish embeddings."""

from fractions import Fraction

import av
import numpy as np
import pytest
import torch
from support import write_vggish_weights

from dyadcast import DyadcastError
from dyadcast.config import AudioSettings
from dyadcast.corpus import Person, Source
from dyadcast.features.context import FeatureSeries
from dyadcast.features.vggish import Vggish, compute_log_mel
from dyadcast.io.audio import read_audio
from dyadcast.stages import features


def test_log_mel_of_a_sine_matches_the_reference_implementation():
    sine = np.sin(2 * np.pi * 1000 * np.arange(48_000) / 16_000)
    patches = compute_log_mel(np.array([sine[n * 15_360 :][:15_600] for n in range(3)]))
    assert patches.shape == (3, 96, 64)
    assert patches.mean(axis=(0, 1)).argmax() == 19
    statistics = patches.mean(), patches.std(), patches.max()
    assert statistics == pytest.approx((-3.4296, 2.1266, 4.8111), abs=1e-3)


def test_rejects_a_checkpoint_that_is_not_vggish(tmp_path):
    torch.save({"conv1.weight": torch.zeros(1)}, tmp_path / "other.pth")
    torch.save({"code": print}, tmp_path / "code.pth")
    for name in ("other.pth", "code.pth"):
        with pytest.raises(
            DyadcastError, match=f"{name}: is damaged, or is not a VGGish checkpoint"
        ):
            Vggish(tmp_path / name, True, None, torch.device("cpu"))


def write_video_with_audio(path, samples, rate=44_100, start_seconds=0):
    with av.open(path, "w") as container:
        video_stream = container.add_stream("ffv1", 25)
        video_stream.codec_context.width = video_stream.codec_context.height = 16
        audio_stream = container.add_stream("pcm_s16le", rate, layout="mono")
        container.mux(
            video_stream.encode(av.VideoFrame.from_ndarray(np.zeros((16, 16, 3), np.uint8)))
        )
        for start in range(0, len(samples), 1000):
            frame = av.AudioFrame.from_ndarray(samples[None, start : start + 1000], "s16", "mono")
            frame.sample_rate, frame.time_base = rate, Fraction(1, rate)
            frame.pts = start + round(start_seconds * rate)
            container.mux(audio_stream.encode(frame))
    return path


def test_delayed_audio_is_aligned_with_the_video_time_base(tmp_path):
    samples = np.repeat(np.int16([0, 16384]), 44_100)
    audio = read_audio(
        [write_video_with_audio(tmp_path / "a.mkv", samples, start_seconds=0.5)], 16_000, [0]
    )
    assert (audio > 0.25).argmax() / 16_000 == pytest.approx(1.5, abs=0.002)
    assert audio[30_000] == pytest.approx(0.5, abs=0.001)


@pytest.mark.slow
def test_audio_features_do_not_depend_on_later_samples(tmp_path):
    noise = np.random.default_rng(0).integers(-9000, 9000, 8 * 44_100).astype(np.int16)
    settings = AudioSettings(weights=write_vggish_weights(tmp_path / "vggish.pth"))

    def embed_window(name, samples, end_time):
        source = Source((write_video_with_audio(tmp_path / f"{name}.mkv", samples),))
        features.embed_audio(source, Person(), tmp_path / f"{name}.npz", settings)
        return FeatureSeries.from_file(tmp_path / f"{name}.npz").sample_each_second(
            np.array([end_time])
        )

    silenced = np.where(np.arange(len(noise)) < 5 * 44_100, noise, 0)
    assert np.isfinite(embed_window("complete", noise, 5.0)).all()
    np.testing.assert_array_equal(
        embed_window("complete", noise, 5.0), embed_window("cut", silenced, 5.0)
    )
    assert (embed_window("complete", noise, 5.2) != embed_window("cut", silenced, 5.2)).any()


@pytest.mark.slow
def test_device_error_is_not_reported_as_an_invalid_checkpoint(tmp_path):
    # No build of torch has an FPGA back end, so the transfer raises a RuntimeError, as CUDA's do.
    with pytest.raises(RuntimeError, match=r"(?i)fpga"):
        Vggish(write_vggish_weights(tmp_path / "vggish.pth"), True, None, torch.device("fpga"))


@pytest.mark.slow
def test_rejects_a_file_that_is_not_the_pca_parameters(tmp_path):
    np.savez(tmp_path / "pca.npz", pca_means=np.zeros(128))
    weights = write_vggish_weights(tmp_path / "vggish.pth")
    with pytest.raises(DyadcastError, match=r"pca\.npz: .* not Google's .*pca_eigen_vectors"):
        Vggish(weights, True, tmp_path / "pca.npz", torch.device("cpu"))
