"""Transformers after PoseFormer: over the frames, and optionally first over the landmarks."""

import torch
from torch import Tensor, nn

from dyadcast.config import DEFAULT_WINDOW
from dyadcast.forecast.papers.model import PaperModel
from dyadcast.forecast.papers.network import Architecture, Encoder, LayerSizes

_BLOCK_COUNT, _MAX_HEADS, _LANDMARK_WIDTH = 4, 8, 32
_DROP_PATH_RATES = torch.linspace(0, 0.2, _BLOCK_COUNT).tolist()  # stochastic depth, per block
_RENAMED_ATTRIBUTES = {
    "start": "input_projection",
    "places": "position_embedding",
    "feed": "feed_forward",
}


class _Block(nn.Module):
    """A pre-norm transformer block with stochastic depth."""

    def __init__(self, width: int, drop_path_rate: float) -> None:
        super().__init__()
        self.drop_path_rate = drop_path_rate
        self.norm = nn.LayerNorm(width)
        # A narrow model has fewer heads, so that each has a multiple of four dimensions.
        head_count = max(count for count in (1, 2, 4, _MAX_HEADS) if width % (4 * count) == 0)
        self.attention = nn.MultiheadAttention(width, head_count, batch_first=True)
        self.feed_forward = nn.Sequential(
            nn.LayerNorm(width), nn.Linear(width, 2 * width), nn.GELU(), nn.Linear(2 * width, width)
        )

    def forward(self, tokens: Tensor) -> Tensor:
        normalised = self.norm(tokens)
        attended, _ = self.attention(normalised, normalised, normalised, need_weights=False)
        tokens = tokens + self._drop_path(attended)
        return tokens + self._drop_path(self.feed_forward(tokens))

    def _drop_path(self, branch: Tensor) -> Tensor:
        mask = branch.new_ones(len(branch), 1, 1)
        return branch * nn.functional.dropout(mask, self.drop_path_rate, self.training)


class _Transformer(nn.Module):
    def __init__(self, input_size: int, width: int, token_count: int) -> None:
        super().__init__()
        self.input_projection = (
            nn.Linear(input_size, width) if input_size != width else nn.Identity()
        )
        self.position_embedding = nn.Parameter(0.02 * torch.randn(token_count, width))
        blocks = [_Block(width, rate) for rate in _DROP_PATH_RATES]
        self.blocks = nn.Sequential(*blocks, nn.LayerNorm(width))

    def forward(self, tokens: Tensor) -> Tensor:
        return self.blocks(self.input_projection(tokens) + self.position_embedding)


class TemporalEncoder(Encoder):
    """Attends over the frames, and returns their learnt weighted mean."""

    def __init__(self, sizes: LayerSizes, input_size: int | None = None) -> None:
        super().__init__()
        self.state_size = sizes.scale_units(512) // 4 * 4
        input_size = input_size or sizes.embedding_size
        self.temporal = _Transformer(input_size, self.state_size, DEFAULT_WINDOW.observed)
        self.average = nn.Conv1d(DEFAULT_WINDOW.observed, 1, 1)

    def forward(self, frames: Tensor) -> list[Tensor]:
        return [self.average(self.temporal(frames))[:, 0]]


class SpatioTemporalEncoder(TemporalEncoder):
    """Embeds each frame by attention over its landmarks."""

    takes_embeddings = False

    def __init__(self, sizes: LayerSizes) -> None:
        landmark_width = sizes.scale_units(_LANDMARK_WIDTH) // 4 * 4
        super().__init__(sizes, sizes.landmark_count * landmark_width)
        self.spatial = _Transformer(sizes.channel_count, landmark_width, sizes.landmark_count)

    def forward(self, frames: Tensor) -> list[Tensor]:
        embeddings = self.spatial(frames.flatten(0, 1))
        return super().forward(embeddings.reshape(*frames.shape[:2], -1))


class TransformerT(PaperModel):
    architecture = Architecture(TemporalEncoder, "gru", (1024, 512))
    renamed_attributes = _RENAMED_ATTRIBUTES


class TransformerSt(PaperModel):
    architecture = Architecture(SpatioTemporalEncoder, "gru", (1024, 512))
    renamed_attributes = _RENAMED_ATTRIBUTES
