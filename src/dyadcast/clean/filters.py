"""The thesis's filters: one-euro for the body and hands, and a three-frame mean for the face."""

import math

import numpy as np

from dyadcast.clean.cuts import find_cuts
from dyadcast.config import SmoothSettings
from dyadcast.skeleton import HANDS, get_image_scale
from dyadcast.track import UNFILTERED_COLUMNS, UNSMOOTHED_COLUMNS, CleaningStep, Track

_THESIS_FPS = 25
_BLOCK_ROW_COUNT = 256  # bounds the size of temporary copies

# The last raw values, the last filtered values, and the filtered speed.
type OneEuroState = tuple[np.ndarray, np.ndarray, np.ndarray]


def smooth_track_inplace(track: Track, settings: SmoothSettings) -> None:
    """Filter the landmarks of `track`, skipping the filters that it has already passed.

    Every filter restarts at a cut. The live face is not filtered, since its mean looks ahead.
    """
    cuts = {suffix: find_cuts(track, suffix) for suffix in ("", "_live")}
    if track.try_record_step(CleaningStep.ONE_EURO):
        track.provenance["smooth"] = settings.model_dump()
        for part, name in UNSMOOTHED_COLUMNS.items():
            track.columns[name] = track[part].copy()
        suffixes = [""]
        if CleaningStep.LIVE_ONE_EURO not in track.cleaning:
            suffixes.append("_live")
            for part, name in UNFILTERED_COLUMNS.items():
                track.columns[name] = track[f"{part}_live"].copy()
        restarts = {part + suffix: cuts[suffix] for part in ("body", *HANDS) for suffix in suffixes}
        filter_columns_inplace(track, restarts, settings)
    if settings.face_mean and track.try_record_step(CleaningStep.FACE_MEAN):
        for shot in np.split(track.face, np.flatnonzero(cuts[""])):
            filter_three_frame_mean_inplace(shot)


def filter_columns_inplace(
    track: Track,
    restarts: dict[str, np.ndarray],
    settings: SmoothSettings,
    state: OneEuroState | None = None,
) -> OneEuroState | None:
    """Apply the one-euro filter to each column in `restarts`, which maps it to a mask of cuts.

    The columns are concatenated, since the cost depends on the rows and hardly on the points.
    `state` is the result of a previous call that ended with this call's first row.
    """
    names = list(restarts)
    point_counts = [track[name].shape[1] for name in names]
    column_betas = [settings.hand_beta if "hand" in name else settings.body_beta for name in names]
    point_betas = np.repeat(column_betas, point_counts)[:, None] / get_image_scale(track.size)
    column_restarts = np.column_stack(list(restarts.values()))
    for start in range(0, len(track) - 1, _BLOCK_ROW_COUNT):
        rows = slice(start, start + _BLOCK_ROW_COUNT + 1)  # blocks overlap by one row
        block = track.rows(rows)
        points = np.concatenate([block[name] for name in names], axis=1)
        state = filter_one_euro_inplace(
            points,
            block.time,
            settings.min_cutoff,
            point_betas,
            settings.derivative_cutoff,
            state,
            np.repeat(column_restarts[rows], point_counts, axis=1)[..., None],
        )
        filtered_columns = np.split(points, np.cumsum(point_counts)[:-1], axis=1)
        for name, filtered in zip(names, filtered_columns, strict=True):
            block[name][:] = filtered
    return state


def restore_unfiltered_live(track: Track) -> None:
    """Undo the filtering of the live landmarks in place, for a track loaded with `unsmoothed`.

    Later steps then edit one live copy, from which smoothing derives both again.
    """
    has_unfiltered = all(name in track for name in UNFILTERED_COLUMNS.values())
    step = CleaningStep.LIVE_ONE_EURO
    if has_unfiltered and step in track.cleaning:
        for part, name in UNFILTERED_COLUMNS.items():
            track.columns[f"{part}_live"] = track.columns.pop(name)
        track.cleaning = tuple(other for other in track.cleaning if other != step)


def filter_one_euro_inplace(
    values: np.ndarray,
    times: np.ndarray,
    min_cutoff: float,
    beta: float | np.ndarray,
    derivative_cutoff: float,
    state: OneEuroState | None = None,
    restarts: np.ndarray | None = None,
) -> OneEuroState:
    """Apply the one-euro filter to each coordinate, restarting after every NaN.

    The speed is measured from the previous *filtered* value: from the raw one, the thesis's
    settings would lag twice as much. That lag is weighted as at 25 fps, so that every frame rate
    gives the same response.

    Args:
        values: (T, ...) pixels. All rows but the first are overwritten.
        times: (T,) seconds.
        min_cutoff: The cut-off frequency at rest, in Hz.
        beta: Its increase with speed, in Hz per pixel per second.
        derivative_cutoff: The cut-off frequency for the speed, in Hz.
        state: The result of a previous call that ended with this call's first row.
        restarts: A mask of further restarts, which broadcasts to `values`.
    """
    first_row = values[0].astype(np.float64)
    raw, filtered, speed = state or (first_row, first_row, np.zeros_like(first_row))
    for row, elapsed in enumerate(np.diff(times).tolist(), 1):
        previous_raw, raw = raw, values[row].astype(np.float64)
        radians_per_hz = 2 * math.pi * elapsed
        raw_speed = (previous_raw - filtered) * _THESIS_FPS + (raw - previous_raw) / elapsed
        speed += (raw_speed - speed) / (1 + 1 / (radians_per_hz * derivative_cutoff))
        cutoff = min_cutoff + beta * np.abs(speed)
        filtered = filtered + (raw - filtered) / (1 + 1 / (radians_per_hz * cutoff))
        is_restart = np.isnan(filtered)
        if restarts is not None:
            is_restart |= restarts[row]
        if is_restart.any():
            filtered[is_restart] = raw[is_restart]
            speed[is_restart] = 0
        values[row] = filtered
    return raw, filtered, speed


def filter_three_frame_mean_inplace(values: np.ndarray) -> None:
    """Average each row of `values` (T, N, ...) with its two neighbours, where neither is NaN."""
    for point in range(values.shape[1]):  # one at a time, to avoid a copy of the whole array
        series = values[:, point]
        mean = (series[:-2] + series[1:-1] + series[2:]) / 3
        np.copyto(series[1:-1], mean, where=~np.isnan(mean))
