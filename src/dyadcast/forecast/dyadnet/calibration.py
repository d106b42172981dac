"""The calibration of a trained dyadnet on validation windows."""

from collections.abc import Iterable
from typing import NamedTuple

import torch
from torch import Tensor

from dyadcast.forecast.dyadnet.features import BASIS_COUNT, FAST_BASIS_COUNT
from dyadcast.forecast.dyadnet.losses import Objective, compute_norms
from dyadcast.forecast.dyadnet.networks import HandForecast
from dyadcast.forecast.dyadnet.trajectories import HAND_CENTRES, Trajectories
from dyadcast.forecast.forecaster import compute_central_interval
from dyadcast.skeleton import POSE_POINTS, SCORED_PARTS

_GROUPS = [SCORED_PARTS[name] for name in ("face", "body", "hands")]
_SHRINKAGE_GRID = torch.tensor([0, 0.25, 0.5, 0.75, 1])
_SPREAD_GRID = 1.06 ** torch.arange(-6, 19.0)
_COVERAGE = 0.9
_SPREAD_PRIOR_WINDOWS = 400  # with this many windows, the fitted log spread is halved


class ValidationBatch(NamedTuple):
    """The networks' outputs for validation windows, with points in the pose's order."""

    coefficients: Tensor  # (B, 78, 2, 6)
    deviations: Tensor  # (samples, B, 78, 2, predicted), from the point forecast
    displacements: Tensor  # (B, 78, 2, predicted): the truth minus the last pose, NaN where unknown
    objective: Objective
    hand_gains: Tensor  # see `compute_hand_gains`


def compute_hand_gains(hands: HandForecast, trajectories: Trajectories) -> Tensor:
    """Return by how much the hand head beats persistence on absent hands.

    Returns:
        The reduction in summed distance against the last visible position, and the reduction in
        summed Brier score against a visibility of 0.
    """
    baseline_errors = compute_norms(hands.last_visible - trajectories.future)
    errors = compute_norms(hands.positions - trajectories.future)
    is_absent = trajectories.last[:, :, 0].isnan()
    position_gain = ((baseline_errors - errors) * is_absent)[:, SCORED_PARTS["hands"]].nansum()

    last_observed = trajectories.observed_count - 1
    visibility = trajectories.values[:, HAND_CENTRES, 0, last_observed:].isfinite().float()
    last, future = visibility[..., :1], visibility[..., 1:]
    brier_scores = (hands.logits.sigmoid() - future).square()
    visibility_gain = ((future - brier_scores) * (1 - last)).sum()
    return torch.stack([position_gain, visibility_gain])


def fit_shrinkage(batches: Iterable[ValidationBatch], basis: Tensor, horizon: int) -> Tensor:
    """Return factors (78, 1, 6) for the coefficients. A factor of 0 gives zero velocity.

    Each group of points gets the pair of factors, for the fast and the slow basis functions, with
    the lowest validation loss. Since validation sets are small and noisy, that pair is then moved
    halfway to 1, unless the result is no better than zero velocity.
    """
    pairs = torch.cartesian_prod(_SHRINKAGE_GRID, _SHRINKAGE_GRID)
    basis_counts = torch.tensor([FAST_BASIS_COUNT, BASIS_COUNT - FAST_BASIS_COUNT])
    grid = pairs.repeat_interleave(basis_counts, dim=1)
    candidates = torch.cat([grid, (grid + 1) / 2])
    losses = torch.zeros(len(candidates), POSE_POINTS)
    for batch in batches:
        target = batch.displacements.nan_to_num()
        is_known = ~batch.displacements[:, :, 0].isnan()
        is_known[..., horizon:] = False
        for index, factors in enumerate(candidates):
            distances = compute_norms(batch.coefficients * factors @ basis - target)
            losses[index] += batch.objective(distances, is_known).sum(dim=0)
    shrinkage = torch.empty(POSE_POINTS, 1, BASIS_COUNT)
    for group in _GROUPS:
        group_losses = losses[:, group].sum(dim=1)
        best = int(group_losses[: len(grid)].argmin())
        halfway = best + len(grid)
        shrinkage[group] = candidates[halfway if group_losses[halfway] < group_losses[0] else best]
    return shrinkage


def fit_spread(batches: Iterable[ValidationBatch], basis: Tensor, shrinkage: Tensor) -> Tensor:
    """Return factors (78, 1, 1) for the deviations, so that 90% intervals cover 90%."""
    covered_counts = torch.zeros(len(_SPREAD_GRID), POSE_POINTS)
    known_counts = torch.zeros(POSE_POINTS)
    window_count = 0
    for batch in batches:
        window_count += len(batch.displacements)
        bounds = compute_central_interval(batch.deviations.numpy(), _COVERAGE)
        lower, upper = torch.from_numpy(bounds)
        errors = batch.displacements - batch.coefficients * shrinkage @ basis
        known_counts += errors.isfinite().sum(dim=(0, 2, 3))
        for index, factor in enumerate(_SPREAD_GRID):
            is_covered = (errors >= factor * lower) & (errors <= factor * upper)
            covered_counts[index] += is_covered.sum(dim=(0, 2, 3))
    spread = torch.ones(POSE_POINTS, 1, 1)
    for group in _GROUPS:
        if known_count := known_counts[group].sum():
            coverages = covered_counts[:, group].sum(dim=1) / known_count
            spread[group] = _SPREAD_GRID[(coverages - _COVERAGE).abs().argmin()]
    return spread ** (window_count / (window_count + _SPREAD_PRIOR_WINDOWS))
