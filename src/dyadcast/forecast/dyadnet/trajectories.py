"""Windows as trajectories of points and of part centres, normalised by the person's size.

Nothing here depends on the image, so forecasts are equivariant to translation and scale.
"""

import math
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from dyadcast.forecast.batch import Batch, pad_history
from dyadcast.skeleton import (
    HANDS,
    POSE_ELBOWS,
    POSE_EYES,
    POSE_KNUCKLES,
    POSE_MIRROR,
    POSE_PARTS,
    POSE_ROOTS,
    POSE_SHOULDERS,
)

CENTRE_COUNT = len(POSE_PARTS)
HAND_CENTRES = slice(-len(HANDS), None)  # among the trajectories, which end with the part centres
RECENT_FRAMES = 10  # of the filtered and of the unfiltered live landmarks
_BODY = POSE_PARTS["body"]
_OPPOSITE_HAND = dict(zip(HANDS, reversed(HANDS), strict=True))
_CENTRE_MIRROR = [list(POSE_PARTS).index(_OPPOSITE_HAND.get(part, part)) for part in POSE_PARTS]
# Pairs of points, each with the ratio of a shoulder width to its length.
_UPPER_ARMS = [list(pair) for pair in zip(POSE_SHOULDERS, POSE_ELBOWS, strict=True)]
_BODY_PAIRS = [(pair, 1.0) for pair in (POSE_SHOULDERS, *_UPPER_ARMS)]
_FALLBACK_PAIRS = [(POSE_EYES, 5.5), *((pair, 6.0) for pair in POSE_KNUCKLES)]
_FACE_EXTENT_RATIO = 2.5  # likewise, for the longer side of the bounding box of a face
# Standard deviations of the augmentation: the rotation in radians, and the others as logarithms.
_ROTATION_STD, _SCALE_STD, _AXIS_SCALE_STD, _SPEED_STD = 0.4, 0.3, 0.15, 0.15


@dataclass
class Trajectories:
    """Positions in shoulder widths, relative to the chest in the last observed frame."""

    values: Tensor  # (B, points + 4 centres, 2, frames)
    points: Tensor  # the index of each point in the pose
    origin: Tensor  # (B, 1, 2, 1) pixels
    shoulder_width: Tensor  # (B, 1, 1, 1) pixels
    recent: Tensor  # like `values`: RECENT_FRAMES filtered frames, then as many unfiltered ones
    observed_count: int  # the leading frames of `values`; at least RECENT_FRAMES, by padding

    @classmethod
    def from_batch(cls, batch: Batch, points: Tensor, mirrored: bool = False) -> Trajectories:
        """Select `points`. `values` has the observed frames, then those of `batch.future`."""
        observed = batch.observed[..., :2]
        history = pad_history(batch.observed, RECENT_FRAMES)
        observed_count = history.shape[1]
        windows = [history] if batch.future is None else [history, batch.future]
        frame_count = sum(window.shape[1] for window in windows)
        if batch.filtered is None:  # as for a partner
            filtered = history[:, -RECENT_FRAMES:, :, :2]
            windows += [filtered, filtered * torch.nan]
        else:
            windows += [batch.filtered, batch.unfiltered]
        source_points = points.new_tensor(POSE_MIRROR)[points] if mirrored else points
        # The set of joints is fixed per window, so a wrist that appears does not move the centre.
        is_in_centre = observed[:, -1, _BODY].isfinite()
        is_in_centre |= ~is_in_centre.any(dim=1, keepdim=True)
        values = torch.cat(
            [_select_trajectories(window, source_points, is_in_centre) for window in windows], dim=3
        )
        centres = values[:, -CENTRE_COUNT:]
        chest = observed[:, -1, POSE_ROOTS["body"]]
        mean_centre = centres[..., :observed_count].nanmean(dim=(1, 3)).nan_to_num()
        origin = torch.where(chest.isnan(), mean_centre, chest)[:, None, :, None]
        shoulder_width = _estimate_shoulder_width(observed)[:, None, None, None]
        values.sub_(origin).div_(shoulder_width)
        if mirrored:
            centres.copy_(centres[:, _CENTRE_MIRROR])
            values[:, :, 0] *= -1
        recent = values[..., frame_count:]
        return cls(
            values[..., :frame_count], points, origin, shoulder_width, recent, observed_count
        )

    @property
    def observed(self) -> Tensor:
        """The points and the centres, (B, points + 4, 2, observed)."""
        return self.values[..., : self.observed_count]

    @property
    def last(self) -> Tensor:
        """The points in the last observed frame, (B, points, 2, 1)."""
        return self.values[:, :-CENTRE_COUNT, :, self.observed_count - 1, None]

    @property
    def future(self) -> Tensor:
        """The points, (B, points, 2, predicted)."""
        return self.values[:, :-CENTRE_COUNT, :, self.observed_count :]

    def to_pixels(self, positions: Tensor) -> Tensor:
        """Convert (..., B, points, 2, predicted) to pixels (..., B, predicted, points, 2)."""
        return (positions * self.shoulder_width + self.origin).movedim(-1, -3)

    def augment_randomly(self) -> Trajectories:
        """Return a copy that is rotated and scaled per window, and time-warped per batch."""
        count, device = len(self.values), self.values.device
        angle = _ROTATION_STD * torch.randn(count, 1, 1, 1, device=device)
        log_scale = _AXIS_SCALE_STD * torch.randn(count, 1, 2, 1, device=device)
        log_scale += _SCALE_STD * torch.randn(count, 1, 1, 1, device=device)
        x_axis = torch.cat([angle.cos(), angle.sin()], dim=2) * log_scale.exp()
        y_axis = torch.cat([-angle.sin(), angle.cos()], dim=2) * log_scale.exp()
        values, recent = (
            (positions[:, :, :1] * x_axis).addcmul_(positions[:, :, 1:], y_axis)
            for positions in (self.values, self.recent)
        )
        speed = math.exp(_SPEED_STD * torch.randn(1).item())
        live_copies = recent.unflatten(3, (2, RECENT_FRAMES))
        recent = _warp_time(live_copies, RECENT_FRAMES - 1, speed).flatten(3)
        return replace(
            self, values=_warp_time(values, self.observed_count - 1, speed), recent=recent
        )

    def select_windows(self, windows: slice) -> Trajectories:
        """Return a slice of the batch."""
        return Trajectories(
            self.values[windows],
            self.points,
            self.origin[windows],
            self.shoulder_width[windows],
            self.recent[windows],
            self.observed_count,
        )

    def drop_unfiltered_inplace(self, probability: float) -> None:
        """Set the unfiltered frames of random windows to NaN."""
        is_dropped = torch.rand(len(self.recent), 1, 1, 1, device=self.recent.device) < probability
        self.recent[..., RECENT_FRAMES:].masked_fill_(is_dropped, torch.nan)


def compute_mean_distance(observed: Tensor, pair: list[int]) -> Tensor:
    """Return the mean distance between two points per window, or 0 if they are never present."""
    x, y = (observed[:, :, pair[0], axis] - observed[:, :, pair[1], axis] for axis in (0, 1))
    return torch.hypot(x, y).nanmean(1).nan_to_num()


def _estimate_shoulder_width(observed: Tensor) -> Tensor:
    """Use the upper arms for a person in profile, and the eyes or palms if there is no body.

    If an eye is covered too, use the extent of the face's other points.
    """

    def get_max_estimate(pairs: list[tuple[list[int], float]]) -> Tensor:
        estimates = [compute_mean_distance(observed, pair) * ratio for pair, ratio in pairs]
        return torch.stack(estimates).amax(dim=0)

    from_body, fallback = get_max_estimate(_BODY_PAIRS), get_max_estimate(_FALLBACK_PAIRS)
    face = observed[:, -1, POSE_PARTS["face"]]
    extent = (face[:, None] - face[:, :, None]).nan_to_num().amax(dim=(1, 2, 3))
    fallback = torch.where(fallback > 0, fallback, _FACE_EXTENT_RATIO * extent)
    return torch.where(from_body > 0, from_body, fallback).clamp(min=1e-2)


def _select_trajectories(window: Tensor, points: Tensor, is_in_centre: Tensor) -> Tensor:
    """Convert (B, frames, 78, axes) to (B, points + 4 centres, 2, frames).

    `is_in_centre` (B, 10, 2) marks the joints of the body's centre. The other centres are
    computed per axis, which is three times as fast.
    """
    # Each coordinate is gathered separately, since copies along an axis of length 2 are slow.
    selected = torch.stack([window[..., axis].mT[:, points] for axis in (0, 1)], dim=2)
    joints = window[:, :, _BODY, :2].permute(0, 2, 3, 1).contiguous()
    centres = []
    for part, part_points in POSE_PARTS.items():
        if part == "body":
            is_included = is_in_centre[..., None]
            centre = torch.where(is_included, joints, 0).sum(dim=1) / is_included.sum(dim=1)
        else:
            centre = torch.stack([window[:, :, part_points, axis].mean(2) for axis in (0, 1)], 1)
        centres.append(centre[:, None])
    return torch.cat([selected, *centres], dim=1)


def _warp_time(values: Tensor, fixed_frame: int, speed: float) -> Tensor:
    """Resample the last axis at `speed`.

    Frames past its end become inf, for unknown, since NaN means that a point is not visible.
    """
    frame_count = values.shape[-1]
    positions = fixed_frame + (torch.arange(frame_count) - fixed_frame) * speed
    known_count = int((positions <= frame_count - 1).sum())
    positions = positions.clamp(0, frame_count - 1).to(values.device)
    before, after = (
        values.gather(-1, frames.long().expand_as(values))
        for frames in (positions.floor(), positions.ceil())
    )
    warped = before.lerp_(after, positions.frac())
    warped[..., known_count:] = torch.inf
    return warped
