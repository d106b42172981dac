"""dyadnet's losses. Trajectories are (..., B, points, 2, frames), masks (B, points, frames)."""

from typing import Protocol

import torch
from torch import Tensor
from torch.nn import functional

from dyadcast.forecast.dyadnet.networks import POINT_LIMBS
from dyadcast.forecast.dyadnet.trajectories import CENTRE_COUNT, Trajectories, compute_mean_distance
from dyadcast.skeleton import HEAD_TO_SHOULDER_RATIO, POSE_EYES, POSE_KNUCKLES, POSE_PARTS

# The challenge scores errors up to these: 0.25 pupil distances, half a head, and half a palm.
_FACE_LIMIT, _BODY_LIMIT, _HAND_LIMIT = 0.25, 0.5, 0.5
_MIN_REFERENCE_LENGTH = 0.08  # of a palm or a pupil distance, in shoulder widths


def compute_norms(vectors: Tensor) -> Tensor:
    """Return the Euclidean norms over the x-y axis, with a finite gradient at zero."""
    return (vectors.square().sum(dim=-2) + 1e-8).sqrt()


class Objective(Protocol):
    """The loss that the setting `goal` selects."""

    def __call__(self, distances: Tensor, is_known: Tensor) -> Tensor:
        """Reduce distances (B, points, frames) to a loss per window and point, (B, points)."""


class DistanceObjective:
    """The distance, weighted towards early frames. Rare large moves would dominate its square."""

    def __init__(self, poses: Tensor, trajectories: Trajectories) -> None:
        """Take the arguments of every objective, of which this one needs none."""

    def __call__(self, distances: Tensor, is_known: Tensor) -> Tensor:
        weights = torch.arange(1, distances.shape[-1] + 1, device=distances.device).rsqrt()
        return (distances * is_known) @ (weights / weights.mean())


class ChallengeObjective:
    """A smooth form of the challenge's scores, which saturate at a limit per part.

    The error of a face or a hand is that of its worst point.
    """

    def __init__(self, poses: Tensor, trajectories: Trajectories) -> None:
        pupil_distance, *palm_lengths = (
            compute_mean_distance(poses, pair) / trajectories.shoulder_width.flatten()
            for pair in (POSE_EYES, *POSE_KNUCKLES)
        )
        face_limit = _FACE_LIMIT * pupil_distance.clamp(min=_MIN_REFERENCE_LENGTH)
        hand_limit = _HAND_LIMIT * torch.maximum(*palm_lengths).clamp(min=_MIN_REFERENCE_LENGTH)
        body_limit = torch.full_like(hand_limit, _BODY_LIMIT * HEAD_TO_SHOULDER_RATIO)
        self._limits = [face_limit, body_limit, hand_limit, hand_limit]
        self._points = trajectories.points

    def __call__(self, distances: Tensor, is_known: Tensor) -> Tensor:
        losses = torch.zeros_like(distances)
        for (part, points), limit in zip(POSE_PARTS.items(), self._limits, strict=True):
            is_in_part = (self._points >= points.start) & (self._points < points.stop)
            if is_in_part.any():
                errors = (distances * is_known)[:, is_in_part] / limit[:, None, None]
                if part != "body":
                    errors = errors.amax(dim=1, keepdim=True)
                losses[:, is_in_part] = (1.3 * errors).tanh() * limit[:, None, None].mean()
        return (losses * is_known).sum(dim=2)


OBJECTIVES: dict[str, type[DistanceObjective | ChallengeObjective]] = {
    "distance": DistanceObjective,
    "challenge": ChallengeObjective,
}


def sum_energy_score(samples: Tensor, truth: Tensor, is_known: Tensor, points: Tensor) -> Tensor:
    """Sum the energy score per point and frame, and per limb over all its points and frames.

    The second term keeps the points of a limb together.
    """
    limb_masks = functional.one_hot(POINT_LIMBS.to(points.device)[points], CENTRE_COUNT).float()
    limb_counts = is_known.sum(dim=2).float() @ limb_masks

    def sum_norms(differences: Tensor) -> Tensor:
        squares = differences.square().sum(dim=-2) * is_known
        limb_norms = (squares.sum(dim=-1) @ limb_masks * limb_counts + 1e-8).sqrt()
        return ((squares + 1e-8).sqrt().sum() + limb_norms.sum() / 2) / len(samples)

    return sum_norms(samples - truth) - sum_norms(samples - samples.roll(1, dims=0)) / 2
