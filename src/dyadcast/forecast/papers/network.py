"""The structure that the papers' networks have in common: embedding, encoder, fusion and decoder.

An offset is a landmark's displacement from one frame to the next, as in the papers.
"""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise
from typing import Literal

import torch
from torch import Tensor, nn

from dyadcast.registry import ModelSettings

# Inputs are divided by these lengths in pixels, since raw pixels would saturate the gates.
_POSITION_UNIT, _OFFSET_UNIT = 100, 4
_FUSION_SIZE = 64  # of the embeddings of the partner's state, the audio and the transcript


@dataclass(frozen=True)
class LayerSizes:
    """The sizes from which an encoder or a decoder is built."""

    width: float  # the multiplier of the papers' layer sizes
    dropout: float
    landmark_count: int
    channel_count: int  # per landmark: its position, and optionally its offset
    embedding_size: int  # per frame, including the contexts that are fused there
    horizon: int

    def scale_units(self, unit_count: int) -> int:
        """Return the size of a layer that has `unit_count` units in the papers."""
        return max(round(unit_count * self.width), 4)


class Encoder(nn.Module):
    """Maps a window to a list of `state_count` states, whose last axis has `state_size`."""

    state_size: int
    state_count = 1
    takes_embeddings = True  # (B, 100, embedding_size), or else (B, 100, landmarks, channels)


@dataclass(frozen=True)
class Architecture:
    """What distinguishes one of the papers' networks."""

    create_encoder: Callable[[LayerSizes], Encoder]
    decoder: Literal["lstm", "gru", "direct", "per_landmark"]
    head_sizes: tuple[int, ...]  # of the decoder's dense layers, at a width of 1
    dropout: float = 0.5


class RecurrentDecoder(nn.Module):
    """The residual decoder: each offset is added to the pose, which is fed back."""

    def __init__(self, architecture: Architecture, sizes: LayerSizes, state_size: int) -> None:
        super().__init__()
        cell_class = nn.LSTMCell if architecture.decoder == "lstm" else nn.GRUCell
        self.cell = cell_class(sizes.embedding_size, state_size)
        self.head = _create_head(architecture, sizes, state_size, sizes.landmark_count * 3)

    def forward(
        self,
        states: list[Tensor],
        position: Tensor,
        offset: Tensor,
        is_moving: Tensor,
        embed_pose: Callable[[Tensor, Tensor], Tensor],
        frame_count: int,
    ) -> Tensor:
        """Return offsets (B, frame_count, L, 3), from the last `position` and `offset`."""
        hidden = states[0]
        cell_state = states[1] if len(states) > 1 else torch.zeros_like(hidden)
        offsets = []
        for _ in range(frame_count):
            if isinstance(self.cell, nn.LSTMCell):
                hidden, cell_state = self.cell(embed_pose(position, offset), (hidden, cell_state))
            else:
                hidden = self.cell(embed_pose(position, offset), hidden)
            offset = self.head(hidden).view_as(position) * is_moving
            position = position + offset
            offsets.append(offset)
        return torch.stack(offsets, dim=1)


class DirectDecoder(nn.Module):
    """Outputs all offsets (B, horizon, L, 3) at once, from one state or from one per landmark."""

    def __init__(self, architecture: Architecture, sizes: LayerSizes, state_size: int) -> None:
        super().__init__()
        self.shape = sizes.landmark_count, sizes.horizon, 3
        landmarks_per_state = 1 if architecture.decoder == "per_landmark" else sizes.landmark_count
        output_size = sizes.horizon * 3 * landmarks_per_state
        self.head = _create_head(architecture, sizes, state_size, output_size)

    def forward(self, state: Tensor) -> Tensor:
        return self.head(state).view(-1, *self.shape).transpose(1, 2)


class Network(nn.Module):
    """An encoder and a decoder with one pose embedding, and the fusion of partner and contexts.

    Fusion `v1` appends a context to every frame's embedding, and `v2` to the decoder's first state.
    """

    def __init__(
        self,
        architecture: Architecture,
        settings: ModelSettings,
        landmark_count: int,
        context_sizes: dict[str, int],
    ) -> None:
        super().__init__()
        self.settings = settings
        dropout = architecture.dropout if settings.dropout is None else settings.dropout
        channel_count = 6 if settings.offsets else 3
        pose_size = max(round(512 * settings.width), 4)
        self.embedding = _create_dense(landmark_count * channel_count, pose_size, dropout)

        self.contexts = nn.ModuleDict()
        fused_sizes = {"v1": 0, "v2": 0}
        for name, input_size in sorted(context_sizes.items()):
            size = settings.metadata_size if name == "metadata" else _FUSION_SIZE
            self.contexts[name] = _create_dense(input_size, size) if size else nn.Identity()
            fused_sizes[getattr(settings, name)] += size or input_size

        embedding_size = pose_size + fused_sizes["v1"]
        sizes = LayerSizes(
            settings.width, dropout, landmark_count, channel_count, embedding_size, settings.horizon
        )
        self.encoder = architecture.create_encoder(sizes)
        state_size = self.encoder.state_size + fused_sizes["v2"]
        self.partner = nn.ModuleList()
        if settings.partner:
            state_size += _FUSION_SIZE
            for _ in range(self.encoder.state_count):
                self.partner.append(_create_dense(self.encoder.state_size, _FUSION_SIZE))

        self.decoder: RecurrentDecoder | DirectDecoder
        if architecture.decoder in {"lstm", "gru"}:
            self.decoder = RecurrentDecoder(architecture, sizes, state_size)
        else:
            self.decoder = DirectDecoder(architecture, sizes, state_size + fused_sizes["v1"])

    def forward(
        self,
        landmarks: Tensor,
        partner: Tensor | None,
        context: dict[str, Tensor],
        is_forecast: Tensor,
        frame_count: int,
    ) -> Tensor:
        """Map `landmarks` (B, 100, L, 3) to displacements (B, frame_count, L, 2) from the last.

        They are zero for a landmark that is missing, or false in `is_forecast` (L,).
        """
        fused: dict[str, list[Tensor]] = {"v1": [], "v2": []}
        for name, layer in self.contexts.items():
            fused[getattr(self.settings, name)].append(layer(context[name]))
        v1, v2 = fused["v1"], fused["v2"]
        partner_states = []
        if partner is not None:
            # The partner passes through the same encoder, without this person's context.
            states = self._encode_window(partner, [torch.zeros_like(vector) for vector in v1])
            partner_states = [layer(s) for layer, s in zip(self.partner, states, strict=True)]
        is_moving = ~landmarks[:, -1].isnan() & is_forecast[:, None]

        if isinstance(self.decoder, RecurrentDecoder):

            def embed_pose(position: Tensor, offset: Tensor) -> Tensor:
                return self._embed_features(self._compute_features(position, offset), v1)

            states = [
                _append_vectors(state, [*partner_states[index : index + 1], *v2])
                for index, state in enumerate(self._encode_window(landmarks, v1))
            ]
            position = landmarks[:, -1].nan_to_num()
            offset = _compute_offsets(landmarks[:, -2:])[:, -1]
            offsets = self.decoder(states, position, offset, is_moving, embed_pose, frame_count)
            return offsets[..., :2].float().cumsum(dim=1)

        # A horizon below `frame_count` is rolled out by observing the forecast so far.
        sequence, observed_count = landmarks, landmarks.shape[1]
        while sequence.shape[1] < observed_count + frame_count:
            (state,) = self._encode_window(sequence[:, -observed_count:], v1)
            state = _append_vectors(state, [*partner_states, *v2, *v1])
            offsets = self.decoder(state) * is_moving[:, None]
            positions = sequence[:, -1:] + offsets.float().cumsum(dim=1)
            sequence = torch.cat([sequence, positions], dim=1)
        future = sequence[:, observed_count : observed_count + frame_count]
        return (future - landmarks[:, -1:])[..., :2].nan_to_num()

    def _encode_window(self, landmarks: Tensor, v1: list[Tensor]) -> list[Tensor]:
        features = self._compute_features(landmarks.nan_to_num(), _compute_offsets(landmarks))
        if self.encoder.takes_embeddings:
            features = self._embed_features(features, v1)
        return self.encoder(features)

    def _compute_features(self, positions: Tensor, offsets: Tensor) -> Tensor:
        scaled = positions / _POSITION_UNIT
        if not self.settings.offsets:
            return scaled
        return torch.cat([scaled, offsets / _OFFSET_UNIT], dim=-1)

    def _embed_features(self, features: Tensor, v1: list[Tensor]) -> Tensor:
        return _append_vectors(self.embedding(features.flatten(-2)), v1)


def _create_dense(input_size: int, output_size: int, dropout: float = 0) -> nn.Module:
    return nn.Sequential(
        nn.Linear(input_size, output_size), nn.LeakyReLU(0.01), nn.Dropout(dropout)
    )


def _create_head(
    architecture: Architecture, sizes: LayerSizes, input_size: int, output_size: int
) -> nn.Module:
    """Create dense layers whose output starts at zero, so training starts from zero velocity."""
    layer_sizes = [input_size, *map(sizes.scale_units, architecture.head_sizes)]
    output_layer = nn.Linear(layer_sizes[-1], output_size)
    nn.init.zeros_(output_layer.weight)
    nn.init.zeros_(output_layer.bias)
    hidden_layers = [_create_dense(*pair, sizes.dropout) for pair in pairwise(layer_sizes)]
    return nn.Sequential(*hidden_layers, output_layer)


def _compute_offsets(landmarks: Tensor) -> Tensor:
    """Return offsets that are zero in the first frame, and where a part appears or disappears."""
    return landmarks.diff(dim=1, prepend=landmarks[:, :1]).nan_to_num()


def _append_vectors(values: Tensor, vectors: list[Tensor]) -> Tensor:
    """Concatenate on the last axis, repeating a per-window vector over frames or landmarks."""
    if not vectors:
        return values
    expanded = [
        vector[:, None].expand(-1, values.shape[1], -1) if vector.dim() < values.dim() else vector
        for vector in vectors
    ]
    return torch.cat([values, *expanded], dim=-1)
