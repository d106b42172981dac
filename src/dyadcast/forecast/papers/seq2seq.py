"""Seq2seq: one recurrent layer encodes the past, and another decodes one offset per frame."""

from functools import partial

from torch import Tensor, nn

from dyadcast.forecast.papers.model import PaperModel
from dyadcast.forecast.papers.network import Architecture, Encoder, LayerSizes


class RecurrentEncoder(Encoder):
    """Returns the final hidden state, and for an LSTM also the cell state."""

    def __init__(self, layer_class: type[nn.LSTM | nn.GRU], sizes: LayerSizes) -> None:
        super().__init__()
        self.state_size = sizes.scale_units(1024)
        self.state_count = 2 if layer_class is nn.LSTM else 1
        self.layer = layer_class(sizes.embedding_size, self.state_size, batch_first=True)

    def forward(self, embeddings: Tensor) -> list[Tensor]:
        _, states = self.layer(embeddings)
        return [state[0] for state in (states if self.state_count == 2 else [states])]


class Seq2seqLstm(PaperModel):
    architecture = Architecture(partial(RecurrentEncoder, nn.LSTM), "lstm", (1024, 1024))


class Seq2seqGru(PaperModel):
    architecture = Architecture(partial(RecurrentEncoder, nn.GRU), "gru", (1024, 1024))
