"""Speed and memory of the exports and of sync, and the speed and onset errors on known motion.

Usage: python -m benchmarks.exports [VIDEO]
"""

import sys
import tempfile
import wave
from itertools import product
from pathlib import Path

import cv2
import numpy as np
from scipy import signal

from benchmarks.generated import generate_track
from benchmarks.measure import DYADCAST, measure_command, print_result
from benchmarks.videos import RATE, SIZE, resolve_clips
from dyadcast.clean.filters import filter_one_euro_inplace, smooth_track_inplace
from dyadcast.clean.zero_lag import filter_zero_lag_inplace
from dyadcast.config import SmoothSettings
from dyadcast.exports.stream import TrackStream
from dyadcast.io import parquet
from dyadcast.io.audio import stream_audio
from dyadcast.io.tables.sheet import read_sheet
from dyadcast.io.video import Video
from dyadcast.io.video_writer import AUDIO_SAMPLE_RATE, write_video
from dyadcast.skeleton import BODY_WRIST, HAND_WRIST, HANDS
from dyadcast.stages.export import SUFFIXES

_TABLE_FORMATS = "csv", "deeplabcut", "netcdf", "elan", "udiva"
_TRACK_MINUTES = 20, 120
_SYNC_OFFSET_SECONDS, _SYNC_DRIFT = 83.21, 50e-6
_REACH_PIXELS = 300


def benchmark_exports(clips: list[Path], temp_directory: Path) -> None:
    _benchmark_table_formats(temp_directory)
    _benchmark_sync(temp_directory)
    _benchmark_video_formats(clips[0], temp_directory)
    _benchmark_smoothing()
    _benchmark_extracted_motion(clips[0], temp_directory)


def _benchmark_table_formats(directory: Path) -> None:
    for minutes in _TRACK_MINUTES:
        track = generate_track(minutes * 60 * RATE, np.random.default_rng(0))
        smooth_track_inplace(track, SmoothSettings())
        parquet.save_track(track, directory / f"{minutes}.parquet")
    for name in _TABLE_FORMATS:
        for minutes in _TRACK_MINUTES:
            arguments = ["export", f"{minutes}.parquet", name + SUFFIXES[name], "--format", name]
            usage = measure_command([*DYADCAST, *arguments], cwd=directory)
            print_result(f"{name}, {minutes} minutes", usage.format_cpu_and_memory())


def _benchmark_sync(directory: Path) -> None:
    """Synchronise two hours of audio. The sheet's sources are the tracks of the table benchmark."""
    _write_audio_pair(directory)
    sheet = directory / "sheet.csv"
    sheet.write_text(
        "session,task,participant,source,audio\n1,t,a,20.parquet,a.wav\n1,t,b,120.parquet,b.wav"
    )
    usage = measure_command([*DYADCAST, "sync", sheet], cwd=directory)
    print_result("sync of two one-hour recordings", usage.format_cpu_and_memory())
    second = read_sheet(sheet)[1]
    midpoint = (3600 - _SYNC_OFFSET_SECONDS) / 2
    measured_offset = second.offset + midpoint * (second.drift_ppm or 0) / 1e6
    error = measured_offset - (_SYNC_OFFSET_SECONDS + midpoint * _SYNC_DRIFT)
    print_result("  its error at the midpoint", f"{1000 * abs(error):.1f} ms", "within a frame")


def _write_audio_pair(directory: Path) -> None:
    """Write an hour of noise bursts as a.wav, and with an offset and drift as b.wav."""
    rng, sample_rate = np.random.default_rng(0), 8000
    source = rng.standard_normal(3700 * sample_rate)
    source *= np.repeat(rng.random(3700 * 5) ** 3, sample_rate // 5)
    delayed = source[round(_SYNC_OFFSET_SECONDS * sample_rate) :]
    drift_period = round(1 / _SYNC_DRIFT)  # the second device loses one sample in this many
    delayed = signal.resample_poly(delayed, drift_period - 1, drift_period)
    sample_count = 3600 * sample_rate
    for name, samples in ("a", source), ("b", delayed):
        noisy = samples[:sample_count] + rng.normal(0, 0.2, sample_count)
        with wave.open(str(directory / f"{name}.wav"), "wb") as file:
            file.setparams((1, 2, sample_rate, 0, "NONE", ""))
            file.writeframes((3000 * noisy).astype("<i2").tobytes())


def _benchmark_video_formats(clip: Path, directory: Path) -> None:
    video = Video(clip)
    rate = round(1 / np.median(np.diff(video.times)))
    frames = video.decode_frames(video.get_frame_range(0, 20))
    images = ((frame.time, cv2.resize(frame.rgb, SIZE)) for frame in frames)
    audio = stream_audio([clip], AUDIO_SAMPLE_RATE, [0])
    write_video(directory / "720p.mp4", images, SIZE, rate, audio)
    measure_command([*DYADCAST, "extract", "720p.mp4", "720p.parquet"], None, directory)
    duration = len(Video(directory / "720p.mp4")) / rate
    for name, options in {"overlay": ["--video", "720p.mp4"], "skeleton": []}.items():
        command = [*DYADCAST, "export", "720p.parquet", f"{name}.mp4", *options]
        usage = measure_command(command, cwd=directory)
        value = f"{duration / usage.cpu_seconds:.1f}x, {usage.peak_megabytes:.0f} MB"
        print_result(f"{name} of 720p at {rate} fps, relative to real time", value, "over 1x")


def _benchmark_smoothing() -> None:
    """Print each smoothing's maximum errors over 100 reaches with 1 px of jitter."""
    rng, settings = np.random.default_rng(0), SmoothSettings()
    one_euro_settings = settings.min_cutoff, settings.body_beta, settings.derivative_cutoff
    filters = {
        "zero_lag": lambda points, times: filter_zero_lag_inplace(points, times, times[1]),
        "none": lambda points, times: None,
        "one_euro": lambda points, times: filter_one_euro_inplace(
            points, times, *one_euro_settings
        ),
    }
    for rate, duration in (25, 0.3), (25, 0.5), (25, 1), (60, 0.3), (60, 1):
        times = np.arange(3 * rate) / rate
        for name, filter_inplace in filters.items():
            errors = []
            for start in 1 + rng.random(100) / rate:
                points = rng.normal(0, 1, (len(times), 1, 2))
                points[:, 0, 0] += _simulate_reach(times, start, duration)
                filter_inplace(points, times)
                errors.append(_measure_reach_errors(times, points[:, 0], start, duration))
            speed_error, onset_error = np.max(errors, axis=0)
            print_result(
                f"{name}, max of 100 reaches of {duration} s at {rate} fps",
                f"{speed_error:.1%}, {onset_error:.1f} frames",
                "5%, 1 frame" if name == "zero_lag" else "",
            )


def _benchmark_extracted_motion(clip: Path, directory: Path) -> None:
    """Translate one frame back and forth, so that each wrist's true motion is known."""
    video = Video(clip)
    (frame,) = video.decode_frames([len(video) // 4])
    times, starts, duration = np.arange(350) / RATE, 1.01 + 2.01 * np.arange(6), 0.8
    shifts = np.full_like(times, -_REACH_PIXELS / 2)
    for index, start in enumerate(starts):
        shifts += (-1) ** index * _simulate_reach(times, start, duration)
    images = (_fit_and_shift(frame.rgb, shift) for shift in shifts)
    write_video(directory / "shifted.mp4", zip(times, images, strict=True), SIZE, RATE)

    for preset in "fast", "every_frame":
        arguments = ["extract", "shifted.mp4", "shifted.parquet", "--preset", preset]
        measure_command([*DYADCAST, *arguments], None, directory)
        (track,) = TrackStream(directory / "shifted.parquet").iter_batches()
        wrists_by_part = {
            "body": [track.body[:, BODY_WRIST[hand], :2] for hand in HANDS],
            "hand": [track[hand][:, HAND_WRIST, :2] for hand in HANDS],
        }
        for part, wrists in wrists_by_part.items():
            errors = []
            for wrist, start in product(wrists, starts):
                rows = np.abs(times - start - duration / 2) < 0.9
                errors.append(_measure_reach_errors(times[rows], wrist[rows], start, duration))
            count = np.isfinite(errors).all(axis=1).sum()
            for name, summarise in {"median": np.nanmedian, "max": np.nanmax}.items():
                speed_error, onset_error = summarise(errors, axis=0)
                label = f"{part} wrists from video, {preset}, {name} of {count}"
                print_result(label, f"{speed_error:.1%}, {onset_error:.1f} frames")


def _fit_and_shift(rgb: np.ndarray, shift: float) -> np.ndarray:
    """Scale an image to fit 720p, and position it `shift` pixels right of the centre."""
    scale = min(SIZE[0] / rgb.shape[1], SIZE[1] / rgb.shape[0])
    resized = cv2.resize(rgb, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA)
    left = (SIZE[0] - resized.shape[1]) / 2 + shift
    return cv2.warpAffine(resized, np.array([[1, 0, left], [0, 1, 0]], float), SIZE)


def _simulate_reach(times: np.ndarray, start: float, duration: float) -> np.ndarray:
    """Return the positions of a minimum-jerk movement from 0 to `_REACH_PIXELS`."""
    progress = ((times - start) / duration).clip(0, 1)
    return _REACH_PIXELS * (10 * progress**3 - 15 * progress**4 + 6 * progress**5)


def _measure_reach_errors(
    times: np.ndarray, points: np.ndarray, start: float, duration: float
) -> tuple[float, float]:
    """Compare (T, 2) points with a minimum-jerk reach. The onset is at a tenth of the peak speed.

    Returns:
        The absolute error of the peak speed as a fraction, and that of the onset in frames. Both
        are NaN if a point is missing.
    """
    speed = np.hypot(*np.gradient(points, times, axis=0).T)
    if np.isnan(speed).any():
        return np.nan, np.nan
    threshold = speed.max() / 10
    speed_before_peak = np.append(0, speed[1 : speed.argmax()])  # row 0 is the fallback
    row = np.flatnonzero(speed_before_peak < threshold)[-1]
    onset = np.interp(threshold, speed[row : row + 2], times[row : row + 2])
    true_peak_speed = 1.875 * _REACH_PIXELS / duration
    true_onset = start + duration * (1 - np.sqrt(1 - np.sqrt(0.1))) / 2
    return abs(speed.max() / true_peak_speed - 1), abs(onset - true_onset) / (times[1] - times[0])


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temp_directory:
        benchmark_exports(resolve_clips(list(map(Path, sys.argv[1:]))), Path(temp_directory))
