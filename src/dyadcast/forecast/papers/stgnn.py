"""STGNN: gated temporal convolutions, and propagation over a learnt graph of the landmarks.

Tensors are (B, channels, landmarks, frames). Details that the supplement omits follow MTGNN.
"""

from typing import ClassVar

import torch
from torch import Tensor, nn

from dyadcast.config import DEFAULT_WINDOW
from dyadcast.forecast.papers.model import PaperModel
from dyadcast.forecast.papers.network import Architecture, Encoder, LayerSizes

_KERNEL_SIZES, _BLOCK_COUNT, _HOP_COUNT = (2, 3, 9, 11), 3, 2
_NEIGHBOUR_COUNT = 20  # edges kept per landmark
_SATURATION = 3  # the gain before tanh
_RETAIN_RATIO = 0.05  # the weight of the input in each hop
_FRAMES_LOST_PER_BLOCK = max(_KERNEL_SIZES) - 1


class _GraphLearner(nn.Module):
    """Returns a sparse, directed adjacency matrix from learnt node embeddings."""

    def __init__(self, landmark_count: int, width: int) -> None:
        super().__init__()
        self.nodes = nn.Parameter(torch.randn(2, landmark_count, width))
        self.projections = nn.ModuleList(nn.Linear(width, width) for _ in range(2))

    def forward(self) -> Tensor:
        source, target = (
            torch.tanh(_SATURATION * projection(nodes))
            for projection, nodes in zip(self.projections, self.nodes, strict=True)
        )
        scores = source @ target.T - target @ source.T  # antisymmetric: one direction per edge
        thresholds = scores.topk(min(_NEIGHBOUR_COUNT, len(scores))).values[:, -1:]
        return torch.tanh(_SATURATION * scores).relu() * (scores >= thresholds)


class _Block(nn.Module):
    """A gated inception convolution, then mix-hop propagation in both edge directions."""

    def __init__(
        self, sizes: LayerSizes, channel_count: int, skip_size: int, frame_count: int
    ) -> None:
        super().__init__()
        branch_size = 2 * channel_count // len(_KERNEL_SIZES)  # half filters and half gates
        self.inception = nn.ModuleList(
            nn.Conv2d(channel_count, branch_size, (1, size)) for size in _KERNEL_SIZES
        )
        self.dropout = nn.Dropout(sizes.dropout)
        self.skip = nn.Conv2d(channel_count, skip_size, (1, frame_count))
        self.mix = nn.Conv2d(channel_count * (1 + 2 * _HOP_COUNT), channel_count, 1)
        self.norm = nn.LayerNorm([channel_count, sizes.landmark_count, frame_count])

    def forward(self, values: Tensor, adjacency: Tensor) -> tuple[Tensor, Tensor]:
        """Return the output, 10 frames shorter than `values`, and the skip connection (1 frame)."""
        frame_count = values.shape[-1] - _FRAMES_LOST_PER_BLOCK
        branches = torch.cat([layer(values)[..., -frame_count:] for layer in self.inception], dim=1)
        gated = self.dropout(branches[:, ::2].tanh() * branches[:, 1::2].sigmoid())
        hops = [gated]
        for edges in adjacency, adjacency.T:
            with_self_loops = edges + torch.eye(len(edges), device=edges.device)
            transition = with_self_loops / with_self_loops.sum(dim=1, keepdim=True)
            hop = gated
            for _ in range(_HOP_COUNT):
                hop = _RETAIN_RATIO * gated + (1 - _RETAIN_RATIO) * (transition @ hop)
                hops.append(hop)
        mixed = self.mix(torch.cat(hops, dim=1)) + values[..., -frame_count:]
        return self.norm(mixed), self.skip(gated)


class GraphEncoder(Encoder):
    """Returns one state per landmark, from the sum of the skip connections."""

    takes_embeddings = False

    def __init__(self, sizes: LayerSizes) -> None:
        super().__init__()
        self.state_size = sizes.scale_units(64)
        channel_count = sizes.scale_units(32) // 4 * 4
        frame_counts = [
            DEFAULT_WINDOW.observed - _FRAMES_LOST_PER_BLOCK * (index + 1)
            for index in range(_BLOCK_COUNT)
        ]
        self.graph = _GraphLearner(sizes.landmark_count, sizes.scale_units(40))
        self.input_projection = nn.Conv2d(sizes.channel_count, channel_count, 1)
        self.blocks = nn.ModuleList(
            _Block(sizes, channel_count, self.state_size, count) for count in frame_counts
        )
        self.first_skip = nn.Conv2d(
            sizes.channel_count, self.state_size, (1, DEFAULT_WINDOW.observed)
        )
        self.last_skip = nn.Conv2d(channel_count, self.state_size, (1, frame_counts[-1]))

    def forward(self, features: Tensor) -> list[Tensor]:
        features = features.permute(0, 3, 2, 1).contiguous()
        adjacency = self.graph()
        values = self.input_projection(features)
        skip_sum = self.first_skip(features)
        for block in self.blocks:
            values, skip = block(values, adjacency)
            skip_sum = skip_sum + skip
        state = nn.functional.leaky_relu(skip_sum + self.last_skip(values), 0.01)
        return [state[..., 0].transpose(1, 2)]


class Stgnn(PaperModel):
    architecture = Architecture(GraphEncoder, "per_landmark", (128,), dropout=0.3)
    renamed_attributes: ClassVar = {"start": "input_projection", "maps": "projections"}
