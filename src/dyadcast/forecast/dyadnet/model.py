"""dyadnet's inference, loss and calibration."""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import ClassVar

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from dyadcast.forecast.batch import Batch
from dyadcast.forecast.dyadnet import calibration
from dyadcast.forecast.dyadnet.features import FAST_BASIS_COUNT, POSITION_FEATURE_COUNT, Features
from dyadcast.forecast.dyadnet.losses import OBJECTIVES, compute_norms, sum_energy_score
from dyadcast.forecast.dyadnet.networks import NOISE_SIZE, HandForecast, Networks
from dyadcast.forecast.dyadnet.trajectories import (
    CENTRE_COUNT,
    HAND_CENTRES,
    RECENT_FRAMES,
    Trajectories,
)
from dyadcast.forecast.neural import NeuralForecaster, WeightShapes
from dyadcast.forecast.training_set import TrainingSet
from dyadcast.registry import DyadnetSettings
from dyadcast.skeleton import POSE_MIRROR, POSE_PARTS, POSE_POINTS, SCORED_PARTS

_POSE_INDICES = torch.arange(POSE_POINTS)
_BODY = POSE_PARTS["body"]
# The networks get the body's points first, so that the wrists' indices are the same in any subset.
_NETWORK_ORDER = torch.cat(
    [_POSE_INDICES[_BODY], _POSE_INDICES[: _BODY.start], _POSE_INDICES[_BODY.stop :]]
)
_POSE_ORDER = _NETWORK_ORDER.argsort()
_NETWORK_MIRROR = _POSE_ORDER[torch.tensor(POSE_MIRROR)[_NETWORK_ORDER]]

_WARM_UP_FRACTION = 0.1  # of the training
_TRAINING_POINTS = 4  # per step, of the face and of each hand, whose points are highly correlated
_TRAINING_SAMPLES = 3
_SAMPLER_FRACTION = 0.4  # of a batch, on which the sampler trains
_DRIFT_PENALTY = 0.1  # the weight of the squared final displacement from the slow basis functions
_UNFILTERED_DROPOUT = 0.1  # so that the model also works on tracks without unfiltered landmarks
_CALIBRATION_WINDOWS, _CALIBRATION_BATCH_SIZE, _CALIBRATION_SAMPLES = 2048, 32, 19


class Dyadnet(NeuralForecaster):
    """A point forecast, sampled futures and absent hands, from three small networks."""

    network: Networks
    settings_class = DyadnetSettings
    trains_on_appearing_hands = True
    live_copy_frames = RECENT_FRAMES
    keeps_best_weights = False  # the last ones are annealed, and a small validation set is noisy
    renamed_attributes: ClassVar = {
        "mover": "displacement_head",
        "reader": "encoder",
        "own": "point",
        "identity": "index_embedding",
        "out": "output",
        "cues": "context_encoders",
        "unrest": "log_scale",
        "hand_finder": "hand_head",
        "read": "encoder",
        "visible": "visibility",
        "moves": "displacement",
        "pose": "mean_pose",
        "trust": "shrinkage",
        "finds_hands": "hand_head_enabled",
    }

    def build(self) -> Networks:
        return Networks(self.settings, self.coder.sizes, self.window)

    def migrate_weights(
        self, weights: dict[str, np.ndarray], shapes: WeightShapes
    ) -> dict[str, np.ndarray]:
        """Format 1 has no motion features and no gates. Zero weights keep its forecasts."""
        weights = super().migrate_weights(weights, shapes)
        if "displacement_head.gates.weight" in weights:
            return weights
        for name in ("gates.weight", "gates.bias"):
            key = f"displacement_head.{name}"
            weights[key] = np.zeros(shapes[key], np.float32)
        for name in ("point.weight", "limb.0.weight"):
            key = f"displacement_head.encoder.{name}"
            padded = np.zeros(shapes[key], np.float32)
            padded[:, :POSITION_FEATURE_COUNT] = weights[key]
            weights[key] = padded
        return weights

    # Inference

    def pixels(self, batch: Batch) -> Tensor:
        trajectories, _, coefficients = self._run_with_mirror(batch)
        return _convert_to_poses(trajectories, self._compute_positions(trajectories, coefficients))

    @torch.inference_mode()
    def forecast_samples(self, batch: Batch, count: int, seed: int) -> np.ndarray:
        trajectories, features, coefficients = self._run_with_mirror(batch.map_arrays(torch.tensor))
        generator = torch.Generator().manual_seed(seed)
        deviations = self._sample_deviations(trajectories, features, count, generator)
        positions = self._compute_positions(trajectories, coefficients)
        samples = positions + deviations * self.network.spread[_NETWORK_ORDER]
        return _convert_to_poses(trajectories, samples).numpy()

    @torch.inference_mode()
    def forecast_absent_hands(self, batch: Batch) -> tuple[np.ndarray, np.ndarray]:
        trajectories, features, coefficients = self._run_with_mirror(batch.map_arrays(torch.tensor))
        hands = self.network.hand_head(trajectories, features.full)
        forecasts_position, forecasts_visibility = self.network.hand_head_enabled
        hand_positions = hands.last_visible
        if forecasts_position:
            hand_positions = hands.positions.masked_fill(~hands.is_anchored, torch.nan)
        positions = self._compute_positions(trajectories, coefficients)
        positions = torch.where(_is_absent_hand(trajectories), hand_positions, positions)
        is_visible = trajectories.observed[:, HAND_CENTRES, 0, -1:].isfinite()
        probabilities = hands.logits.sigmoid() * (is_visible | forecasts_visibility)
        return _convert_to_poses(trajectories, positions).numpy(), probabilities.mT.numpy()

    def _run_with_mirror(self, batch: Batch) -> tuple[Trajectories, Features, Tensor]:
        """Average the coefficients for the person and for their mirror image.

        The trajectories and features that it returns are the unmirrored ones.
        """
        batch = replace(batch, future=None)
        points = _NETWORK_ORDER.to(batch.size.device)
        mirrored = Trajectories.from_batch(batch, points, mirrored=True)
        _, mirrored_coefficients = self._predict_coefficients(batch, mirrored, mirrored=True)
        trajectories = Trajectories.from_batch(batch, points)
        features, coefficients = self._predict_coefficients(batch, trajectories, mirrored=False)
        flip_x = coefficients.new_tensor([[-1], [1]])
        flipped_back = mirrored_coefficients[:, _NETWORK_MIRROR] * flip_x
        return trajectories, features, (coefficients + flipped_back) / 2

    def _predict_coefficients(
        self, batch: Batch, trajectories: Trajectories, mirrored: bool
    ) -> tuple[Features, Tensor]:
        features = self.network.feature_extractor(trajectories.observed)
        context = {**batch.context, "parts": features.full[:, -CENTRE_COUNT:].flatten(1)}
        if batch.partner:
            centres = Trajectories.from_batch(batch.partner, trajectories.points[:0], mirrored)
            context["partner"] = self.network.feature_extractor(centres.observed).full.flatten(1)
        return features, self.network.displacement_head(trajectories, features, context)

    def _compute_positions(self, trajectories: Trajectories, coefficients: Tensor) -> Tensor:
        shrunk = coefficients * self.network.shrinkage[_NETWORK_ORDER]
        return trajectories.last + shrunk @ self.network.basis

    def _sample_deviations(
        self,
        trajectories: Trajectories,
        features: Features,
        count: int,
        generator: torch.Generator | None = None,
    ) -> Tensor:
        shape = count, len(trajectories.values), 1 + CENTRE_COUNT, NOISE_SIZE
        noise = torch.randn(shape, generator=generator).to(trajectories.values.device)
        return self.network.sampler(features.full, trajectories.points, noise)

    # Training

    def optimiser(self) -> torch.optim.Optimizer:
        return torch.optim.AdamW(
            self.network.parameters(),
            lr=self.settings.learning_rate,
            weight_decay=self.settings.weight_decay,
            fused=True,
        )

    def rate_factor(self, done: float) -> float:
        """Return a linear warm-up, times a cosine decay."""
        return min(done / _WARM_UP_FRACTION, 1) * (1 + math.cos(math.pi * done)) / 2

    def fit(self, data: TrainingSet, seed: int) -> list[dict[str, float]]:
        losses = super().fit(data, seed)
        data.move_to(torch.device("cpu"))
        self._calibrate_network(data)
        return losses

    def loss(self, batch: Batch) -> tuple[Tensor, Tensor]:
        """Return the point forecast's loss, plus the auxiliary losses in training mode."""
        is_training = self.network.training
        points, point_weights = self._select_points(batch.size.device, subsample=is_training)
        mirrored = is_training and bool(torch.rand(1) < 0.5)
        trajectories = Trajectories.from_batch(batch, points, mirrored)
        if is_training:
            trajectories = trajectories.augment_randomly()
            if self.protocol.name == "filtered":
                trajectories.drop_unfiltered_inplace(_UNFILTERED_DROPOUT)
        features, coefficients = self._predict_coefficients(batch, trajectories, mirrored)
        forecast = coefficients @ self.network.basis

        truth = trajectories.future - trajectories.last
        is_known = truth[:, :, 0].isfinite()
        truth = truth.nan_to_num(0, 0, 0)
        is_scored = is_known.clone()
        is_scored[..., self.settings.horizon :] = False
        objective = OBJECTIVES[self.settings.goal](batch.observed, trajectories)
        total = (objective(compute_norms(forecast - truth), is_scored) * point_weights).sum()
        count = (is_scored.sum(dim=2) * point_weights).sum()
        if not is_training:
            return total, count

        drift = coefficients[..., FAST_BASIS_COUNT:] @ self.network.basis[FAST_BASIS_COUNT:, -1]
        drift_loss = _DRIFT_PENALTY * drift.square().sum(dim=2).mean()
        hand_loss = self._compute_hand_loss(trajectories, features)
        residuals = truth - forecast.detach()
        sampler_loss = self._compute_sampler_loss(trajectories, features, residuals, is_known)
        return total + (drift_loss + sampler_loss + hand_loss) * count, count

    def _compute_hand_loss(self, trajectories: Trajectories, features: Features) -> Tensor:
        """Return the visibility's cross-entropy, plus the distance for hands that appear."""
        hands = self.network.hand_head(trajectories, features.full)
        centres = trajectories.values[:, HAND_CENTRES, 0, -self.window.predicted :]
        cross_entropy = functional.binary_cross_entropy_with_logits(
            hands.logits, centres.isfinite().float(), weight=(~centres.isinf()).float()
        )
        future = trajectories.future
        is_appearing = _is_absent_hand(trajectories)[:, :, 0] & future[:, :, 0].isfinite()
        distances = compute_norms(hands.positions - future.nan_to_num(0, 0, 0)) * is_appearing
        return cross_entropy + distances.sum() / len(distances) / self.window.predicted

    def _compute_sampler_loss(
        self, trajectories: Trajectories, features: Features, residuals: Tensor, is_known: Tensor
    ) -> Tensor:
        """Return the mean energy score of sampled deviations, on the batch's first windows."""
        windows = slice(math.ceil(len(is_known) * _SAMPLER_FRACTION))
        trajectories, is_known = trajectories.select_windows(windows), is_known[windows]
        features = Features(*(tensor[windows] for tensor in features))
        deviations = self._sample_deviations(trajectories, features, _TRAINING_SAMPLES)
        energy = sum_energy_score(deviations, residuals[windows], is_known, trajectories.points)
        return energy / is_known.sum().clamp(min=1)

    def _select_points(self, device: torch.device, subsample: bool) -> tuple[Tensor, Tensor]:
        """Return the points in the loss, and how many points each represents.

        The body's are always included as inputs, with a weight of 0 if the body is not forecast.
        """
        body_points = _POSE_INDICES[_BODY]
        points = [body_points]
        weights = [torch.full(body_points.shape, float("body" in self.parts))]
        for part in (part for part in self.parts if part != "body"):
            selected = part_points = _POSE_INDICES[POSE_PARTS[part]]
            if subsample:
                selected = part_points[torch.randperm(len(part_points))[:_TRAINING_POINTS]]
            points.append(selected)
            weights.append(torch.full(selected.shape, len(part_points) / len(selected)))
        return torch.cat(points).to(device), torch.cat(weights).to(device)

    # Calibration

    @torch.no_grad()
    def _calibrate_network(self, data: TrainingSet) -> None:
        batches = list(self._run_validation_batches(data, sample_count=1))
        shrinkage = calibration.fit_shrinkage(batches, self.network.basis, self.settings.horizon)
        self.network.shrinkage.copy_(shrinkage)
        hand_gains = torch.stack([batch.hand_gains for batch in batches]).sum(dim=0)
        self.network.hand_head_enabled.copy_(hand_gains > 0)
        sampled_batches = self._run_validation_batches(data, _CALIBRATION_SAMPLES)
        self.network.spread.copy_(
            calibration.fit_spread(sampled_batches, self.network.basis, shrinkage)
        )

    def _run_validation_batches(
        self, data: TrainingSet, sample_count: int
    ) -> Iterator[calibration.ValidationBatch]:
        generator = torch.Generator().manual_seed(0)
        for batch in data.iterate_batches(data.val, _CALIBRATION_WINDOWS, _CALIBRATION_BATCH_SIZE):
            trajectories, features, coefficients = self._run_with_mirror(batch)
            deviations = self._sample_deviations(trajectories, features, sample_count, generator)
            logits, *point_fields = self.network.hand_head(trajectories, features.full)
            hands = HandForecast(logits, *(tensor[:, _POSE_ORDER] for tensor in point_fields))
            truth = Trajectories.from_batch(batch, _POSE_INDICES)
            yield calibration.ValidationBatch(
                coefficients=coefficients[:, _POSE_ORDER],
                deviations=deviations[:, :, _POSE_ORDER],
                displacements=truth.future - truth.last,
                objective=OBJECTIVES[self.settings.goal](batch.observed, truth),
                hand_gains=calibration.compute_hand_gains(hands, truth),
            )


def _is_absent_hand(trajectories: Trajectories) -> Tensor:
    """Return a mask (B, points, 2, 1) of the hand points that the last observed frame lacks."""
    is_hand = trajectories.points >= SCORED_PARTS["hands"].start
    return trajectories.last.isnan() & is_hand[:, None, None]


def _convert_to_poses(trajectories: Trajectories, positions: Tensor) -> Tensor:
    """Convert normalised positions in the networks' order to pixels in the pose's order."""
    return trajectories.to_pixels(positions)[..., _POSE_ORDER, :]
