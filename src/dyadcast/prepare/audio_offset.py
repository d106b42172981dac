"""Estimating the time offset and drift between two audio recordings of one scene.

Cross-correlation of onset envelopes gives candidate offsets. Each is refined by GCC-PHAT on windows
across the overlap, whose offsets agree only if both microphones recorded the same audio.
"""

from dataclasses import dataclass

import numpy as np
from scipy import fft, signal, stats

from dyadcast.errors import DyadcastError

SAMPLE_RATE = 8000

# Onset envelopes
_HOP_SAMPLES = 80
_FRAME_SAMPLES = 256
_FRAMES_PER_BATCH = 8192
_BAND_START_BINS = [3, 8, 16, 28, 48, 80]  # a bin is 31 Hz wide
_RISE_FRAMES = 3  # the interval over which an onset's rise in power is measured
_POWER_FLOOR = 1e-4  # relative to a band's mean power
_CANDIDATE_COUNT = 3

# Refinement
_MIN_WINDOW_SECONDS, _MAX_WINDOW_SECONDS = 2.0, 6.0
_MIN_WINDOW_COUNT, _MAX_WINDOW_COUNT = 3, 40
_MIN_OVERLAP_SECONDS = _MIN_WINDOW_SECONDS * _MIN_WINDOW_COUNT
_SEARCH_RADIUS_SAMPLES = 2 * SAMPLE_RATE  # around a candidate, to allow for drift
_TAPER_FRACTION = 0.05  # of a window; its abrupt ends would otherwise correlate
_MAGNITUDE_FLOOR = 1e-3  # relative to the cross-spectrum's median magnitude
_ECHO_SECONDS = 0.25  # a correlation peak's radius, including its echoes
_MIN_PEAK_RATIO = 1.4  # to the highest correlation outside that radius
_INLIER_SECONDS = 0.02  # two speakers are at different distances from the microphones
_MAX_DRIFT_SLOPE = 0.002  # seconds per second; a steeper line could fit two random peaks


@dataclass(frozen=True)
class AudioMatch:
    """The alignment of two recordings. Times are in seconds."""

    offset: float  # to add to the second recording's time to get the first's, at `midpoint`
    overlap: float  # the duration that both recordings cover
    midpoint: float  # of the overlap, in the second recording's time
    window_count: int
    inlier_count: int = 0  # the windows that agree with `offset` and `drift`
    drift: float = 0  # the increase of the offset from the overlap's start to its end
    outlier_offsets: tuple[float, ...] = ()  # of the other windows that have a distinct peak


def match_audio(first: np.ndarray, second: np.ndarray) -> AudioMatch:
    """Align two mono signals of shape (samples,) at `SAMPLE_RATE`.

    Raises:
        DyadcastError: If a signal is too short or silent, or the match is weak or ambiguous.
    """
    if min(len(first), len(second)) < _MIN_OVERLAP_SECONDS * SAMPLE_RATE:
        raise DyadcastError(f"matching needs at least {_MIN_OVERLAP_SECONDS:g} s of audio")
    if not (np.ptp(first) > 0 and np.ptp(second) > 0):
        raise DyadcastError("one of the two audio signals is silent")
    matches = [_refine_lag(first, second, lag) for lag in _find_candidate_lags(first, second)]
    best, *others = sorted(matches, key=lambda match: match.inlier_count, reverse=True)
    if best.inlier_count < max(_MIN_WINDOW_COUNT, best.window_count / 4):
        raise DyadcastError(
            f"the match is too weak: {best.inlier_count} of {best.window_count} audio windows agree"
        )
    for other in others:
        is_distinct = abs(other.offset - best.offset) > _ECHO_SECONDS + abs(best.drift)
        if is_distinct and other.inlier_count >= max(_MIN_WINDOW_COUNT, best.inlier_count / 2):
            raise DyadcastError(
                f"the audio matches at both {best.offset:+.2f} and {other.offset:+.2f} s. It "
                "repeats itself, or a camera paused"
            )
    return best


def _find_candidate_lags(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Return the lags, in samples, of the highest peaks of the onset envelopes' correlation."""
    first_onsets, second_onsets = _compute_onsets(first), _compute_onsets(second)
    correlation = sum(
        signal.correlate(first_band, second_band, method="fft")
        for first_band, second_band in zip(first_onsets, second_onsets, strict=True)
    )
    first_length, second_length = first_onsets.shape[1], second_onsets.shape[1]
    lags = signal.correlation_lags(first_length, second_length)
    overlap_frames = np.minimum(first_length, lags + second_length) - np.maximum(lags, 0)
    overlap_samples = (overlap_frames + _FRAME_SAMPLES / _HOP_SAMPLES + 1) * _HOP_SAMPLES
    is_long_enough = overlap_samples >= _MIN_OVERLAP_SECONDS * SAMPLE_RATE
    # The correlation of unrelated signals grows with the square root of their overlap.
    score = correlation / np.sqrt(overlap_frames)
    score = np.where(is_long_enough, score, np.finfo(np.float32).min)
    peaks, _ = signal.find_peaks(score, distance=_SEARCH_RADIUS_SAMPLES / _HOP_SAMPLES)
    highest_peaks = peaks[np.argsort(-score[peaks])[:_CANDIDATE_COUNT]]
    return lags[highest_peaks] * _HOP_SAMPLES


def _compute_onsets(samples: np.ndarray) -> np.ndarray:
    """Return the standardized rise in log power, (bands, frames), which is invariant to gain."""
    frames = np.lib.stride_tricks.sliding_window_view(samples, _FRAME_SAMPLES)[::_HOP_SAMPLES]
    taper = np.hanning(_FRAME_SAMPLES)
    batches = []
    for start in range(0, len(frames), _FRAMES_PER_BATCH):
        spectrum = fft.rfft(frames[start : start + _FRAMES_PER_BATCH] * taper)
        batches.append(np.add.reduceat(np.abs(spectrum) ** 2, _BAND_START_BINS, axis=1))
    power = np.concatenate(batches)
    log_power = np.log(power + _POWER_FLOOR * power.mean(axis=0) + 1e-20)
    rise = np.maximum(log_power[_RISE_FRAMES:] - log_power[:-_RISE_FRAMES], 0)
    return ((rise - rise.mean(axis=0)) / (rise.std(axis=0) + 1e-9)).T


def _refine_lag(first: np.ndarray, second: np.ndarray, lag: int) -> AudioMatch:
    """Measure the offset near `lag` samples in several windows, and fit a robust line to those."""
    start, stop = max(-lag, 0), min(len(second), len(first) - lag)  # the overlap, in `second`
    overlap = (stop - start) / SAMPLE_RATE
    midpoint = (start + stop) / 2 / SAMPLE_RATE
    window_seconds = np.clip(overlap / 8, _MIN_WINDOW_SECONDS, _MAX_WINDOW_SECONDS)
    length = int(window_seconds * SAMPLE_RATE)
    window_count = int(np.clip((stop - start) // length, _MIN_WINDOW_COUNT, _MAX_WINDOW_COUNT))
    positions = np.linspace(start, max(stop - length, start), window_count).astype(int)
    offsets = np.array([_measure_offset(first, second[i : i + length], i, lag) for i in positions])
    has_peak = ~np.isnan(offsets)
    positions, offsets = positions[has_peak], offsets[has_peak]
    if len(offsets) < 2:
        return AudioMatch(lag / SAMPLE_RATE, overlap, midpoint, window_count)

    # The windows' centres, relative to `midpoint`.
    times = (positions + (length - start - stop) / 2) / SAMPLE_RATE
    slope, offset = stats.siegelslopes(offsets, times)
    is_inlier = np.abs(offsets - offset - slope * times) <= _INLIER_SECONDS
    if not (is_inlier.any() and abs(slope) < _MAX_DRIFT_SLOPE):
        slope, offset = 0, np.median(offsets)
        is_inlier = np.abs(offsets - offset) <= _INLIER_SECONDS
    return AudioMatch(
        float(offset),
        overlap,
        midpoint,
        window_count,
        inlier_count=int(is_inlier.sum()),
        drift=float(slope * overlap),
        outlier_offsets=tuple(offsets[~is_inlier].tolist()),
    )


def _measure_offset(first: np.ndarray, window: np.ndarray, position: int, lag: int) -> float:
    """Return the offset in seconds of the second signal's `window`, or NaN without a distinct peak.

    The window at sample `position` is searched for in `first` near `position + lag`. GCC-PHAT
    uses only phases, which echoes and differences between microphones distort least.
    """
    expected_position = position + lag
    search_start = max(expected_position - _SEARCH_RADIUS_SAMPLES, 0)
    search_samples = first[search_start : expected_position + len(window) + _SEARCH_RADIUS_SAMPLES]
    fft_size = fft.next_fast_len(len(search_samples) + len(window), real=True)
    search_spectrum, window_spectrum = (
        fft.rfft(samples * signal.windows.tukey(len(samples), _TAPER_FRACTION), fft_size)
        for samples in (search_samples, window)
    )
    cross_spectrum = search_spectrum * window_spectrum.conj()
    magnitude = np.abs(cross_spectrum)
    phases = cross_spectrum / (magnitude + _MAGNITUDE_FLOOR * np.median(magnitude) + 1e-30)
    shifts = np.arange(-_SEARCH_RADIUS_SAMPLES, _SEARCH_RADIUS_SAMPLES)
    shifts += expected_position - search_start
    correlation = np.abs(fft.irfft(phases, fft_size))[shifts % fft_size]
    peak = int(correlation.argmax())
    is_outside_peak = np.abs(np.arange(len(correlation)) - peak) > _ECHO_SECONDS * SAMPLE_RATE
    if correlation[peak] > _MIN_PEAK_RATIO * correlation[is_outside_peak].max():
        return (search_start + shifts[peak] - position) / SAMPLE_RATE
    return np.nan
