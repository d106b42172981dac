"""dyadnet's three networks. Each applies the same weights to every landmark.

Attribute names are keys in stored weights: see `Dyadnet.renamed_attributes`.
"""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from dyadcast.config import TrainSettings, Window
from dyadcast.forecast.dyadnet.features import (
    BASIS_COUNT,
    FEATURE_COUNT,
    MOTION_FEATURE_COUNT,
    POSITION_FEATURE_COUNT,
    VECTOR_COUNT,
    FeatureExtractor,
    Features,
    compute_asinh,
    compute_motion,
    create_exponential_basis,
    create_sine_basis,
)
from dyadcast.forecast.dyadnet.trajectories import CENTRE_COUNT, HAND_CENTRES, Trajectories
from dyadcast.segments.windows import REFERENCE_FPS
from dyadcast.skeleton import HANDS, POSE_ELBOWS, POSE_PARTS, POSE_POINTS, POSE_WRISTS

NOISE_SIZE = 6  # per limb, and as many again for the person
_BASE_WIDTH = 64
_GATED_BASIS_COUNT = 4  # the fastest basis functions
# Indices among the trajectories, which start with the body's points.
_ELBOWS = [point - POSE_PARTS["body"].start for point in POSE_ELBOWS]
_WRISTS = [point - POSE_PARTS["body"].start for point in POSE_WRISTS]
_LIMB_ANCHORS = [0, 0, *_WRISTS]  # the chest for the face and the body, then each hand's wrist


def _assign_limbs() -> Tensor:
    """Return each point's limb: its part's index, except that a forearm belongs to its hand."""
    limbs = torch.empty(POSE_POINTS, dtype=torch.long)
    for index, points in enumerate(POSE_PARTS.values()):
        limbs[points] = index
    for hand, *forearm in zip(HANDS, POSE_ELBOWS, POSE_WRISTS, strict=True):
        limbs[forearm] = list(POSE_PARTS).index(hand)
    return limbs


POINT_LIMBS = _assign_limbs()


def _create_zero_linear(input_size: int, output_size: int) -> nn.Linear:
    """Create a layer with zero parameters, so that training starts from zero velocity."""
    layer = nn.Linear(input_size, output_size)
    for parameter in layer.parameters():
        nn.init.zeros_(parameter)
    return layer


class _FeatureDropout(nn.Module):
    """Dropout on (B, points, features), with one mask per window."""

    def __init__(self, probability: float) -> None:
        super().__init__()
        self.probability = probability

    def forward(self, values: Tensor) -> Tensor:
        mask = functional.dropout(torch.ones_like(values[:, :1]), self.probability, self.training)
        return values * mask


class _PointEncoder(nn.Module):
    """Sums embeddings of a point's features, of its index, and of its limb's features."""

    point_limbs: Tensor

    def __init__(self, point_size: int, limb_size: int, width: int) -> None:
        super().__init__()
        self.point = nn.Linear(point_size, width)
        self.index_embedding = nn.Parameter(torch.zeros(POSE_POINTS, width))
        self.limb = nn.Sequential(nn.Linear(limb_size, width), nn.GELU(), nn.Linear(width, width))
        self.register_buffer("point_limbs", POINT_LIMBS, persistent=False)

    def forward(self, point_features: Tensor, limb_features: Tensor, points: Tensor) -> Tensor:
        limb_embeddings = self.limb(limb_features).index_select(1, self.point_limbs[points])
        return self.point(point_features) + self.index_embedding[points] + limb_embeddings


class _Trunk(nn.Module):
    """Two dense layers, the second with a residual connection."""

    def __init__(self, width: int, dropout: float) -> None:
        super().__init__()
        self.first, self.second = (
            nn.Sequential(_FeatureDropout(dropout), nn.Linear(width, width), nn.GELU())
            for _ in range(2)
        )

    def forward(self, values: Tensor) -> Tensor:
        hidden = self.first(functional.gelu(values))
        return hidden + self.second(hidden)


class DisplacementHead(nn.Module):
    """The point forecast: each landmark's coefficients of the exponential basis functions."""

    def __init__(
        self, width: int, dropout: float, context_sizes: dict[str, int], window: Window
    ) -> None:
        super().__init__()
        self.rate_ratio = window.fps / REFERENCE_FPS
        input_size = POSITION_FEATURE_COUNT + MOTION_FEATURE_COUNT
        self.encoder = _PointEncoder(input_size + 2 * VECTOR_COUNT + 2, 2 * input_size, width)
        self.trunk = _Trunk(width, dropout)
        self.output = _create_zero_linear(width, 2 * BASIS_COUNT)
        self.gates = _create_zero_linear(width, 3 * VECTOR_COUNT * _GATED_BASIS_COUNT)
        # With few participants, a wider layer would memorise their contexts.
        bottleneck_size = max(width // 8, 1)
        self.context_encoders = nn.ModuleDict()
        for name, size in context_sizes.items():
            self.context_encoders[name] = nn.Sequential(
                nn.Linear(size, bottleneck_size),
                nn.Tanh(),
                nn.Dropout(0.5),
                _create_zero_linear(bottleneck_size, CENTRE_COUNT * width),
            )

    def forward(
        self, trajectories: Trajectories, features: Features, context: dict[str, Tensor]
    ) -> Tensor:
        """Return (B, points, 2, 6): a direct output, plus gated sums of recent motion vectors."""
        limbs = self.encoder.point_limbs[trajectories.points]
        vectors, motion_features = compute_motion(
            trajectories.recent, features.offsets, self.rate_ratio
        )
        centre_vectors = vectors[:, -CENTRE_COUNT:].index_select(1, limbs)
        anchor_vectors = vectors[:, _LIMB_ANCHORS].index_select(1, limbs)
        relative_vectors = vectors[:, :-CENTRE_COUNT] - centre_vectors
        centres = trajectories.observed[:, -CENTRE_COUNT:, :, -1:].index_select(1, limbs)
        relative_position = (trajectories.last - centres).nan_to_num()
        relative = compute_asinh(torch.cat([100 * relative_vectors, 10 * relative_position], 3))

        # `Dyadnet.migrate_weights` relies on both inputs starting with `features.position`.
        inputs = torch.cat([features.position, motion_features], dim=2)
        point_inputs = torch.cat([inputs[:, :-CENTRE_COUNT], relative.flatten(2)], dim=2)
        limb_inputs = torch.cat([inputs[:, -CENTRE_COUNT:], inputs[:, _LIMB_ANCHORS]], dim=2)
        hidden = self.encoder(point_inputs, limb_inputs, trajectories.points)
        for name, context_encoder in self.context_encoders.items():
            limb_embeddings = context_encoder(context[name]).unflatten(1, (CENTRE_COUNT, -1))
            hidden = hidden + limb_embeddings.index_select(1, limbs)
        hidden = self.trunk(hidden)

        gates = 0.3 * self.gates(hidden).unflatten(-1, (-1, _GATED_BASIS_COUNT))
        gated = torch.cat([relative_vectors, centre_vectors, anchor_vectors], dim=3) @ gates
        direct = 0.1 * self.output(hidden).unflatten(-1, (2, -1))
        return direct + functional.pad(gated, (0, BASIS_COUNT - _GATED_BASIS_COUNT))


class DeviationSampler(nn.Module):
    """Maps noise to deviations of the future from the point forecast."""

    basis: Tensor

    def __init__(self, width: int, window: Window) -> None:
        super().__init__()
        basis = torch.cat([create_exponential_basis(window), create_sine_basis(window)])
        self.register_buffer("basis", basis, persistent=False)
        self.encoder = _PointEncoder(FEATURE_COUNT, FEATURE_COUNT, width)
        self.noise = nn.Linear(2 * NOISE_SIZE, width)
        self.log_scale = nn.Sequential(
            nn.GELU(), nn.Dropout(0.2), _create_zero_linear(width, len(self.basis))
        )
        self.output = nn.Sequential(
            nn.GELU(), nn.Linear(width, width), nn.GELU(), nn.Linear(width, 2 * len(self.basis))
        )

    def forward(self, features: Tensor, points: Tensor, noise: Tensor) -> Tensor:
        """Map `noise` (n, B, 1 + limbs, NOISE_SIZE) to deviations (n, B, points, 2, predicted).

        A point reads the person's noise, which comes first, and its limb's.
        """
        hidden = self.encoder(features[:, :-CENTRE_COUNT], features[:, -CENTRE_COUNT:], points)
        person_noise = noise[:, :, :1].expand(-1, -1, CENTRE_COUNT, -1)
        limb_embeddings = self.noise(torch.cat([person_noise, noise[:, :, 1:]], dim=-1))
        noise_embeddings = limb_embeddings.index_select(2, self.encoder.point_limbs[points])
        coefficients = self.output(0.3 * hidden + noise_embeddings).unflatten(-1, (2, -1))
        scales = 0.1 * self.log_scale(hidden).clamp(max=4).exp()[:, :, None]
        return (coefficients * scales) @ self.basis


class HandForecast(NamedTuple):
    """The fields after `logits` cover all points, but are valid only for the hands' points."""

    logits: Tensor  # (B, 2, predicted), of each hand being visible
    positions: Tensor  # (B, points, 2, predicted)
    last_visible: Tensor  # (B, points, 2, 1): the last position in the window, or NaN
    is_anchored: Tensor  # (B, points, 1, 1): whether the wrist or a last position is known


class HandHead(nn.Module):
    """Forecasts each hand's visibility, and the position of a hand that is currently absent."""

    basis: Tensor

    def __init__(self, width: int, window: Window) -> None:
        super().__init__()
        self.rate_ratio = window.fps / REFERENCE_FPS
        exponentials = create_exponential_basis(window)[2:5]
        basis = torch.cat([exponentials.new_ones(1, window.predicted), exponentials])
        self.register_buffer("basis", basis, persistent=False)
        self.encoder = nn.Sequential(
            nn.Linear(2 * FEATURE_COUNT + 6, width), nn.GELU(), nn.Dropout(0.5)
        )
        self.visibility = _create_zero_linear(width + 2, len(self.basis))
        # Coefficients for x and y, and for each of three directions.
        self.displacement = _create_zero_linear(width, (2 + 3) * len(self.basis))
        # Each point's offset from the wrist, along and across the forearm.
        self.mean_pose = nn.Parameter(torch.zeros(POSE_POINTS, 2))

    def forward(self, trajectories: Trajectories, features: Tensor) -> HandForecast:
        observed = trajectories.observed
        wrists = observed[:, _WRISTS]
        forearms = (wrists - observed[:, _ELBOWS])[..., -1].nan_to_num()
        is_visible = ~observed[:, HAND_CENTRES, 0].isnan()
        frames = torch.arange(trajectories.observed_count, device=is_visible.device)
        last_visible_frames = (is_visible * frames).amax(dim=2)
        last_visible_wrists = _gather_frames(wrists, last_visible_frames)

        # Whether each hand is visible now, and the log time since it last was.
        frames_since_visible = (len(frames) - last_visible_frames) / self.rate_ratio
        state = torch.stack([4.0 * is_visible[..., -1] - 2, frames_since_visible.log() - 2], dim=2)
        wrist_displacements = (wrists[..., -1] - last_visible_wrists).nan_to_num()
        columns = [
            features[:, _WRISTS],
            features[:, HAND_CENTRES],
            state,
            torch.asinh(10 * wrist_displacements),
            forearms,
        ]
        hidden = self.encoder(torch.cat(columns, dim=2))
        logits = 4 * self.visibility(torch.cat([hidden, state], dim=2)) @ self.basis

        sides = _get_hand_sides(trajectories.points)
        last_visible = _gather_frames(observed[:, :-CENTRE_COUNT], last_visible_frames[:, sides])
        wrist = wrists[:, sides, :, -1]
        anchor = torch.where(wrist.isnan(), last_visible, wrist)
        last_offset = last_visible - last_visible_wrists[:, sides]
        along = forearms[:, sides]
        across = along.flip(2) * along.new_tensor([-1, 1])
        mean_pose = 3 * self.mean_pose[trajectories.points]
        mean_offset = mean_pose[:, :1] * along + mean_pose[:, 1:] * across
        directions = torch.stack([last_visible - anchor, last_offset - mean_offset, along], dim=3)
        directions = directions.nan_to_num()
        outputs = self.displacement(hidden).unflatten(2, (-1, len(self.basis)))[:, sides]
        coefficients = 0.3 * outputs[:, :, :2] + directions @ outputs[:, :, 2:]
        positions = coefficients @ self.basis + (anchor.nan_to_num() + mean_offset)[..., None]
        is_anchored = anchor[:, :, :1, None].isfinite()
        return HandForecast(
            logits + state[..., :1], positions, last_visible[..., None], is_anchored
        )


def _gather_frames(positions: Tensor, frames: Tensor) -> Tensor:
    """Select one frame per trajectory, (B, n), from `positions` (B, n, 2, frames)."""
    return positions.gather(3, frames[:, :, None, None].expand(-1, -1, 2, 1)).squeeze(3)


def _get_hand_sides(points: Tensor) -> Tensor:
    """Return 1 for the right hand's limb, and 0 for all other points."""
    left_hand_limb = list(POSE_PARTS).index(HANDS[0])
    return (POINT_LIMBS.to(points.device)[points] - left_hand_limb).clamp(min=0)


class Networks(nn.Module):
    """The three networks, and the buffers that calibration sets after training."""

    basis: Tensor
    shrinkage: Tensor
    spread: Tensor
    hand_head_enabled: Tensor  # for the positions, and for the visibility, of absent hands

    def __init__(
        self, settings: TrainSettings, context_sizes: dict[str, int], window: Window
    ) -> None:
        super().__init__()
        width = max(round(_BASE_WIDTH * settings.width), 4)
        context_sizes = dict(context_sizes)
        if settings.partner:
            context_sizes["partner"] = CENTRE_COUNT * FEATURE_COUNT
        if settings.width >= 2:  # on a small corpus, the other parts' features only add noise
            context_sizes["parts"] = CENTRE_COUNT * FEATURE_COUNT
        self.feature_extractor = FeatureExtractor(window)
        self.displacement_head = DisplacementHead(
            width, settings.dropout or 0, context_sizes, window
        )
        self.sampler = DeviationSampler(3 * width // 4, window)
        self.hand_head = HandHead(width // 2, window)
        self.register_buffer("basis", create_exponential_basis(window), persistent=False)
        self.register_buffer("shrinkage", torch.ones(POSE_POINTS, 1, BASIS_COUNT))
        self.register_buffer("spread", torch.ones(POSE_POINTS, 1, 1))
        self.register_buffer("hand_head_enabled", torch.ones(2, dtype=torch.bool))
