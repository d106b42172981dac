"""Arm motion against synthetic ground truth: one real frame, deformed by a known displacement."""

from collections import defaultdict
from pathlib import Path

import cv2
import numpy as np

from benchmarks.extraction import run_holistic
from benchmarks.measure import print_result
from benchmarks.videos import RATE, SIZE, convert_clip, encode_video
from dyadcast.config import ExtractSettings
from dyadcast.corpus import Person
from dyadcast.extract.detect import detect_tracks
from dyadcast.io.video import Video
from dyadcast.skeleton import ARM_JOINTS
from dyadcast.track import Track

_FRAME_COUNT, _SETTLING_FRAME_COUNT = 5 * RATE, 10
# The standard deviation of each forearm's displacement, in shoulder widths.
_AMPLITUDES = {"Quiet": 0.02, "Lively": 0.12}
_FREQUENCIES = np.array([0.3, 0.7, 1.1, 1.9])  # Hz
_SWAY_FRACTION = 0.4  # the whole body's displacement, relative to a forearm's
_FOREARM_RADIUS = 0.6  # shoulder widths
_SENSOR_NOISE = 2  # grey levels


class _Deformation:
    """Random sway of the whole image, plus a smooth displacement around each forearm."""

    def __init__(self, arms: np.ndarray, amplitude: float, rng: np.random.Generator) -> None:
        shoulders, elbows, wrists = arms.reshape(3, 2, 2)
        shoulder_width = np.linalg.norm(shoulders[0] - shoulders[1])
        self._centres = (elbows + 3 * wrists) / 4
        self._radius = _FOREARM_RADIUS * shoulder_width
        phases = rng.uniform(0, 2 * np.pi, (3, 2, len(_FREQUENCIES)))
        seconds = np.arange(_FRAME_COUNT)[:, None, None, None] / RATE
        waves = np.sin(2 * np.pi * _FREQUENCIES * seconds + phases) / _FREQUENCIES
        motion = waves.sum(axis=-1)  # (T, sway and two forearms, 2)
        self._motion = (amplitude * shoulder_width * motion / motion.std()).astype(np.float32)

    def compute_weights(self, points: np.ndarray) -> np.ndarray:
        """Return the weights (..., 3) of the sway and of each forearm at `points` (..., 2)."""
        squared_distances = np.square(points[..., None, :] - self._centres).sum(axis=-1)
        forearm_weights = np.exp(-squared_distances / (2 * self._radius**2))
        sway_weights = np.full((*points.shape[:-1], 1), _SWAY_FRACTION)
        return np.concatenate([sway_weights, forearm_weights], axis=-1).astype(np.float32)

    def render_images(self, rgb: np.ndarray, rng: np.random.Generator) -> list[np.ndarray]:
        pixels = np.stack(np.meshgrid(*map(np.arange, SIZE)), axis=-1).astype(np.float32)
        weights = self.compute_weights(pixels)
        noise = rng.normal(0, _SENSOR_NOISE, (2 * SIZE[1], SIZE[0], 3)).round().astype(np.int16)
        images = []
        for motion in self._motion:
            sources = pixels - cv2.transform(weights, motion.T)
            image = cv2.remap(rgb, sources, None, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)
            offset = rng.integers(SIZE[1])
            images.append(cv2.add(image, noise[offset : offset + SIZE[1]], dtype=cv2.CV_8U))
        return images

    def compute_positions(self, points: np.ndarray) -> np.ndarray:
        """Return where the image's `points` (N, 2) appear in each frame, as (T, N, 2)."""
        positions = np.tile(points, (_FRAME_COUNT, 1, 1))
        for _ in range(30):  # inverts the backward map of `render_images` by fixed-point iteration
            positions = points + self.compute_weights(positions) @ self._motion
        return positions


def benchmark_arms(clips: list[Path], temp_directory: Path) -> None:
    """Compare the arm joints' motion with the truth, for both presets and for Holistic."""
    rng = np.random.default_rng(0)
    pairs = defaultdict(list)
    for clip in clips:
        source = Video(convert_clip(clip, temp_directory / "clip.mp4", RATE))
        (frame,) = source.decode_frames([len(source) - 1])
        arms = _detect_track(source, "every_frame").body[-1, ARM_JOINTS, :2]
        if np.isnan(arms).any():
            print_result(f"{clip.name}: an arm joint is not visible", "skipped")
            continue
        for motion_name, amplitude in _AMPLITUDES.items():
            deformation = _Deformation(arms, amplitude, rng)
            images = deformation.render_images(frame.rgb, rng)
            video = encode_video(temp_directory / "deformed.mp4", images, preset="veryfast")
            truth = deformation.compute_positions(arms)
            for method, estimate in _estimate_arms(video).items():
                pairs[f"{motion_name}, {method}"].append((estimate, truth))
    for label, clip_pairs in pairs.items():
        estimate, truth = np.concatenate(clip_pairs, axis=2)[:, _SETTLING_FRAME_COUNT:]
        _print_fidelity(label, estimate, truth)


def _detect_track(video: Video, preset: str) -> Track:
    (track,) = detect_tracks(video, [Person()], ExtractSettings(preset=preset))
    return track


def _estimate_arms(video: Path) -> dict[str, np.ndarray]:
    """Return the unfiltered arm joints (T, 6, 2), by method."""
    fast, every_frame = (_detect_track(Video(video), name) for name in ("fast", "every_frame"))
    return {
        "fast": fast.body[:, ARM_JOINTS, :2],
        "fast, live": fast["body_live"][:, ARM_JOINTS, :2],
        "every_frame": every_frame.body[:, ARM_JOINTS, :2],
        "Holistic": run_holistic(video)["pose"],
        "Holistic, unsmoothed": run_holistic(video, "unsmoothed")["pose"],
    }


def _print_fidelity(label: str, estimate: np.ndarray, truth: np.ndarray) -> None:
    """Print the errors of (T, N, 2) positions, without each joint's constant offset."""
    errors = estimate - truth
    position_errors = np.linalg.norm(errors - np.nanmean(errors, axis=0), axis=-1)
    velocity_errors = np.linalg.norm(np.diff(errors, axis=0), axis=-1)
    speeds = np.linalg.norm(np.diff([estimate, truth], axis=1), axis=-1).reshape(2, -1)
    correlation = np.corrcoef(speeds[:, np.isfinite(speeds[0])])[0, 1]
    print_result(
        f"{label}: correlation of speed",
        f"{correlation:.2f}",
        f"mean errors {np.nanmean(position_errors):.2f} px, {np.nanmean(velocity_errors):.2f} px "
        f"per frame; {np.isnan(position_errors).mean():.0%} missing",
    )
