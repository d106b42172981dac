"""Temporal convolutional networks: the thesis's shallow one, and the supplement's dilated one."""

from itertools import pairwise

from torch import Tensor, nn

from dyadcast.config import DEFAULT_WINDOW
from dyadcast.forecast.papers.model import PaperModel
from dyadcast.forecast.papers.network import Architecture, Encoder, LayerSizes

_DILATIONS = (1, 3, 9, 27, 59)  # with a kernel size of 2, the receptive field is 100 frames


class _ConvolutionEncoder(Encoder):
    def __init__(self, convolutions: list[nn.Conv1d], state_size: int) -> None:
        super().__init__()
        self.state_size = state_size
        self.layers = nn.Sequential()
        for convolution in convolutions:
            # With torch's default initialisation, the signal vanishes within ten layers.
            nn.init.kaiming_normal_(convolution.weight, a=0.01)
            self.layers.extend([convolution, nn.LeakyReLU(0.01)])

    def forward(self, embeddings: Tensor) -> list[Tensor]:
        return [self.layers(embeddings.transpose(1, 2)).flatten(1)]


def _create_shallow_encoder(sizes: LayerSizes) -> Encoder:
    channel_counts = [sizes.embedding_size, *map(sizes.scale_units, (64, 128, 256))]
    convolutions = [nn.Conv1d(*pair, kernel_size=3) for pair in pairwise(channel_counts)]
    output_length = DEFAULT_WINDOW.observed - 2 * len(convolutions)
    to_one_channel = nn.Conv1d(channel_counts[-1], 1, 1)
    encoder = _ConvolutionEncoder([*convolutions, to_one_channel], output_length)
    del encoder.layers[-1]  # an activation would suppress the only channel wherever it is negative
    return encoder


def _create_dilated_encoder(sizes: LayerSizes) -> Encoder:
    width = sizes.scale_units(512)
    convolutions = []
    for dilation in _DILATIONS:
        input_size = sizes.embedding_size if dilation == 1 else width
        convolutions.append(nn.Conv1d(input_size, width, 2, dilation=dilation))
        convolutions.append(nn.Conv1d(width, width, 1))
    return _ConvolutionEncoder(convolutions, width)


class Tcn(PaperModel):
    architecture = Architecture(_create_shallow_encoder, "direct", (256, 2500), dropout=0.3)


class TcnLstm(PaperModel):
    architecture = Architecture(_create_dilated_encoder, "lstm", (1024, 512), dropout=0.3)


class TcnGru(PaperModel):
    architecture = Architecture(_create_dilated_encoder, "gru", (1024, 512), dropout=0.3)


class TcnMlp(PaperModel):
    architecture = Architecture(_create_dilated_encoder, "direct", (1024, 512), dropout=0.3)
