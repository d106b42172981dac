"""VGGish: a 128-dimensional embedding of each 0.975 s of audio, with user-supplied weights."""

from pathlib import Path

import numpy as np
import torch
from numpy.lib.stride_tricks import sliding_window_view
from torch import Tensor
from torch.nn import functional

from dyadcast.io.checkpoints import load_checkpoint, wrap_weights_errors

SAMPLE_RATE, PATCH_SAMPLES = 16_000, 15_600
_WINDOW_SAMPLES, _HOP_SAMPLES, _FFT_SIZE = 400, 160, 512
_PATCH_FRAMES, _MEL_BANDS, _EMBEDDING_SIZE = 96, 64, 128
# The layers' indices in torchvggish's checkpoint.
_CONV_LAYERS, _POOLED_LAYERS, _LINEAR_LAYERS = (0, 3, 6, 8, 11, 13), (0, 3, 8, 13), (0, 2, 4)


def compute_log_mel(patches: np.ndarray) -> np.ndarray:
    """Return the log-mel spectrograms (N, 96, 64) of `patches` (N, 15600), samples in [-1, 1]."""
    frames = sliding_window_view(patches, _WINDOW_SAMPLES, axis=1)[:, ::_HOP_SAMPLES]
    periodic_hann = np.hanning(_WINDOW_SAMPLES + 1)[:-1]
    magnitudes = np.abs(np.fft.rfft(frames * periodic_hann, _FFT_SIZE))
    return np.log(magnitudes @ _create_mel_filters() + 0.01).astype(np.float32)


def _create_mel_filters() -> np.ndarray:
    """Return triangular filters from 125 to 7500 Hz, (FFT bins, bands)."""
    min_mel, max_mel = _convert_to_mel(np.array([125, 7500]))
    centres = np.linspace(min_mel, max_mel, _MEL_BANDS + 2)[1:-1]
    bin_mels = _convert_to_mel(np.fft.rfftfreq(_FFT_SIZE, 1 / SAMPLE_RATE))[:, None]
    return np.maximum(1 - np.abs(bin_mels - centres) / (centres[1] - centres[0]), 0)


def _convert_to_mel(hertz: np.ndarray) -> np.ndarray:
    return 1127 * np.log1p(hertz / 700)


class Vggish:
    """The VGGish network.

    Args:
        weights: A checkpoint of torchvggish.
        relu: Whether a ReLU follows the last layer.
        pca: Google's vggish_pca_params.npz, to whiten the embeddings and quantise them to 0-255.
    """

    def __init__(self, weights: Path, relu: bool, pca: Path | None, device: torch.device) -> None:
        self._relu, self._device = relu, device
        with wrap_weights_errors(weights, "a VGGish checkpoint of torchvggish"):
            state = load_checkpoint(weights)
            self._weights = {name: tensor.cpu() for name, tensor in state.items()}
            self._run_network(torch.zeros(1, 1, _PATCH_FRAMES, _MEL_BANDS))  # checks the shapes
        # Outside that block, so that a CUDA error is not reported as a damaged file.
        self._weights = {name: tensor.to(device) for name, tensor in self._weights.items()}
        self._pca = None
        if pca:
            with wrap_weights_errors(pca, "Google's vggish_pca_params.npz"), np.load(pca) as file:
                means = file["pca_means"].reshape(_EMBEDDING_SIZE)
                components = file["pca_eigen_vectors"].reshape(_EMBEDDING_SIZE, _EMBEDDING_SIZE)
            self._pca = means, components

    def embed_patches(self, patches: np.ndarray) -> np.ndarray:
        """Return the embeddings (N, 128) of `patches` (N, 15600), sampled at 16 kHz."""
        spectrograms = torch.from_numpy(compute_log_mel(patches))[:, None]
        outputs = self._run_network(spectrograms.to(self._device))
        embeddings = (outputs.relu() if self._relu else outputs).cpu().numpy()
        if self._pca is None:
            return embeddings
        means, components = self._pca
        whitened = (embeddings - means) @ components.T
        return ((whitened.clip(-2, 2) + 2) * 255 / 4).round().astype(np.float32)

    @torch.inference_mode()
    def _run_network(self, values: Tensor) -> Tensor:
        def get_parameters(layer: str) -> tuple[Tensor, Tensor]:
            return self._weights[f"{layer}.weight"], self._weights[f"{layer}.bias"]

        for index in _CONV_LAYERS:
            weight, bias = get_parameters(f"features.{index}")
            values = functional.conv2d(values, weight, bias, padding=1).relu()
            if index in _POOLED_LAYERS:
                values = functional.max_pool2d(values, 2)
        values = values.permute(0, 2, 3, 1).flatten(1)  # channels last, as in TensorFlow
        for index in _LINEAR_LAYERS:
            values = functional.linear(values.relu(), *get_parameters(f"embeddings.{index}"))
        return values.view(len(values), _EMBEDDING_SIZE)
