"""Gains over zero velocity under both protocols, with intervals, and dyadnet's costs.

The sheets list COCO-WholeBody files. The same comparison is repeated, with one seed, on copies of
those files with added tracker noise.
"""

import shutil
import time
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from scipy.signal import lfilter

import dyadcast
from benchmarks.measure import DYADCAST, measure_command, print_result, time_call
from dyadcast.config import EvaluationProtocol, TrainSettings
from dyadcast.corpus import TrackFile
from dyadcast.evaluate import metrics
from dyadcast.evaluate.forecasts import read_split_windows, split_into_batches
from dyadcast.evaluate.metrics import (
    SAMPLE_COUNT,
    SAMPLE_METRICS,
    get_metric_frames,
    measure_samples,
)
from dyadcast.forecast.forecaster import Forecaster, PersonInputs, iter_model_inputs
from dyadcast.geometry.boxes import compute_distance
from dyadcast.io.tables.sheet import read_sheet
from dyadcast.registry import list_models
from dyadcast.stages import train

PROTOCOLS = "filtered", "unfiltered"
FITTED_MODELS = ["damped_velocity", "linear_ar", "dyadnet"]
_METRICS = "mpjpe", "st"
_SEED_COUNT, _RESAMPLES = 3, 4000
_SAMPLED_WINDOW_STRIDE = 16  # sampling takes 20 times as long as a forecast
# Tracker noise. Scales are fractions of the shoulder width.
_POINT_NOISE, _PART_NOISE, _PART_NOISE_CORRELATION, _HAND_DROPOUT = 0.01, 0.01, 0.7, 0.02
_COCO_SHOULDERS = 5, 6
_COCO_PARTS = slice(0, 23), slice(23, 91), slice(91, 112), slice(112, 133)  # body, face, hands


@dataclass
class Fold:
    """The tracks and segments of one sheet, and the models trained on them."""

    directory: Path
    train_tracks: list[TrackFile]
    test_tracks: list[TrackFile]

    @classmethod
    def from_sheet(cls, sheet: Path, directory: Path) -> Fold:
        directory.mkdir(parents=True, exist_ok=True)
        settings = f"recordings={sheet}", "segments={method: stride, stride: 5}"
        measure_command(
            [*DYADCAST, "run", "tracks", "segments", "--config", *settings], None, directory
        )
        tracks = defaultdict(list)
        for entry in read_sheet(sheet):
            path = directory / f"results/tracks/{entry.key}.parquet"
            tracks[entry.split].append(TrackFile(entry.key, path, entry.split))
        return cls(directory, tracks["train"] + tracks["val"], tracks["test"])

    def fit_model(self, name: str, protocol: str, seed: int) -> Forecaster:
        """Train a model with default settings, or load it if it is already trained."""
        output = self.directory / f"models/{protocol}/{name}-{seed}"
        if not output.exists():
            start_time = time.process_time()
            train.train_model(
                name,
                self.train_tracks,
                output,
                TrainSettings(),
                seed,
                "cpu",
                EvaluationProtocol(name=protocol),
            )
            if name == "dyadnet":
                label = f"{self.directory.name}, {protocol}, seed {seed}: training"
                print_result(label, f"{time.process_time() - start_time:.0f} CPU s", "under 300")
        return dyadcast.load_model(output)

    def iterate_windows(
        self, protocol: str
    ) -> Iterator[tuple[TrackFile, PersonInputs, np.ndarray]]:
        """Yield each test track, its model inputs, and the last observed row of its windows."""
        last_frames = defaultdict(list)
        segments_directory = self.directory / "results/segments"
        for window in read_split_windows(segments_directory, "test", self.test_tracks):
            last_frames[window.key].append(window.init - 1)
        for track, _, inputs in iter_model_inputs(
            self.test_tracks, EvaluationProtocol(name=protocol)
        ):
            if track.key in last_frames:
                yield track, inputs, np.searchsorted(inputs.poses.frame, last_frames[track.key])


def benchmark_forecasting(sheets: list[Path], temp_directory: Path) -> None:
    torch.set_num_threads(1)
    folds = [Fold.from_sheet(sheet, temp_directory / sheet.stem) for sheet in sheets]
    for protocol in PROTOCOLS:
        print_gains(folds, protocol, [*list_models("baseline"), *FITTED_MODELS], _SEED_COUNT)
        print_sample_scores(folds, protocol, "dyadnet", _SEED_COUNT)
    print_sample_scores(folds, "filtered", "gaussian", 1)
    print_absent_hand_scores(folds)
    time_predict(folds[0])
    benchmark_noisy_forecasting(sheets, temp_directory)


def benchmark_noisy_forecasting(sheets: list[Path], temp_directory: Path) -> None:
    print("With added tracker noise", flush=True)
    folds = [
        Fold.from_sheet(
            write_noisy_sheet(sheet, temp_directory / "noisy_sources"),
            temp_directory / f"noisy_{sheet.stem}",
        )
        for sheet in sheets
    ]
    for protocol in PROTOCOLS:
        print_gains(folds, protocol, ["zero_velocity", *FITTED_MODELS], 1)
        print_sample_scores(folds, protocol, "dyadnet", 1)


def print_gains(folds: list[Fold], protocol: str, names: list[str], seed_count: int) -> None:
    """Print the mean gains over folds and seeds. The intervals resample recordings and seeds."""
    rng, gains, zero_velocity_errors = np.random.default_rng(0), defaultdict(list), []
    for fold in folds:
        models = {
            (name, seed): fold.fit_model(name, protocol, seed)
            for name in names
            for seed in range(seed_count if name == "dyadnet" else 1)
        }
        errors, point_count = sum_errors(fold, protocol, models)
        reference = errors["zero_velocity", 0]
        zero_velocity_errors.append(reference[:, 0].sum() / point_count)
        recording_weights = draw_bootstrap_weights(len(reference), rng)
        for name in names:
            by_seed = np.array([values for key, values in errors.items() if key[0] == name])
            seed_weights = draw_bootstrap_weights(len(by_seed), rng)
            # b: bootstrap resample, s: seed, r: recording, m: metric
            error = np.einsum("bs,br,srm->bm", seed_weights, recording_weights, by_seed)
            gains[name].append(100 * (1 - error / (recording_weights @ reference)))
    print_result(f"{protocol}: zero velocity's MPJPE in px", format_values(zero_velocity_errors))
    del gains["zero_velocity"]
    gains["dyadnet minus linear_ar"] = np.subtract(gains["dyadnet"], gains["linear_ar"])
    for name, by_fold in gains.items():
        for metric, values in zip(_METRICS, np.moveaxis(by_fold, 2, 0), strict=True):
            value, *resampled = values.mean(axis=0)
            low, high = np.percentile(resampled, [2.5, 97.5])
            text = f"{value:.1f} [{low:.1f}, {high:.1f}]"
            print_result(
                f"{protocol}: {name}, {metric} gain in %", text, format_values(values[:, 0])
            )


def sum_errors(fold: Fold, protocol: str, models: dict) -> tuple[dict, int]:
    """Return each model's summed distances (recordings, metrics), and the scored point count."""
    sums = {key: defaultdict(lambda: np.zeros(len(_METRICS))) for key in models}
    point_count = 0
    for track, inputs, all_rows in fold.iterate_windows(protocol):
        for rows in split_into_batches(all_rows):
            truth = inputs.poses.cut_future_windows(rows)
            is_scored = np.isfinite(truth[..., 0] + inputs.poses.live[rows, None, :, 0])
            point_count += is_scored.sum()
            for key, model in models.items():
                # A missing forecast makes the sum NaN, so no model gains by abstaining.
                errors = np.where(
                    is_scored, compute_distance(model.forecast_rows(inputs, rows), truth), 0
                )
                by_frame = errors.sum(axis=(0, 2), dtype=float)
                sums[key][track.key.recording] += [
                    by_frame[get_metric_frames(50, 25)[metric]].sum() for metric in _METRICS
                ]
    return {key: np.array([*values.values()]) for key, values in sums.items()}, point_count


def draw_bootstrap_weights(count: int, rng: np.random.Generator) -> np.ndarray:
    """Return weights (1 + resamples, count) whose rows sum to 1. The first row is uniform."""
    uniform = np.full(count, 1 / count)
    return np.vstack([uniform, rng.multinomial(count, uniform, _RESAMPLES) / count])


def print_sample_scores(folds: list[Fold], protocol: str, name: str, seed_count: int) -> None:
    scores = []
    for fold in folds:
        models = [fold.fit_model(name, protocol, seed) for seed in range(seed_count)]
        sums, count = np.zeros(len(SAMPLE_METRICS)), 0
        for index, (_, inputs, all_rows) in enumerate(fold.iterate_windows(protocol)):
            rows = all_rows[index % _SAMPLED_WINDOW_STRIDE :: _SAMPLED_WINDOW_STRIDE]
            if not len(rows):
                continue
            for model in models:
                samples = model.sample_rows(inputs, rows, SAMPLE_COUNT, index)
                measured = measure_samples(samples, inputs.poses.cut_future_windows(rows))
                sums += measured["sample_sums"][:, 0].sum(axis=0)
                count += measured["sample_counts"][:, 0].sum()
        scores.append(sums / count)
    for metric, values in zip(SAMPLE_METRICS, np.transpose(scores), strict=True):
        target = "0.85 to 0.95" if (name, metric) == ("dyadnet", "within_90") else ""
        print_result(f"{protocol}: {name}, {metric}", format_values(values), target)


def print_absent_hand_scores(folds: list[Fold]) -> None:
    for fold in folds:
        model = fold.fit_model("dyadnet", "filtered", 0)
        sums = sum(
            metrics.measure_absent_hands(
                inputs.poses, rows, *model.forecast_absent_hand_rows(inputs, rows)
            )
            for _, _, inputs in iter_model_inputs(fold.test_tracks, model.protocol)
            for rows in split_into_batches(metrics.select_absent_hand_windows(inputs.poses))
        )
        for row in metrics.tabulate_absent_hands(sums):
            label = f"{fold.directory.name}: dyadnet, {row['metric']}"
            print_result(label, f"{row['value']:.3g}", f"held: {row['held']:.3g}")


def time_predict(fold: Fold) -> None:
    model = fold.fit_model("dyadnet", "filtered", 0)
    track = max((dyadcast.load(file.path) for file in fold.test_tracks), key=len)
    seconds = [time_call(model.predict, track, row) for row in range(0, len(track), 5)]
    print_result("One predict, on one core", f"{1000 * np.median(seconds):.1f} ms", "under 10")


def write_noisy_sheet(sheet: Path, directory: Path) -> Path:
    """Copy the sheet and its sources into `directory`. A source's noise depends on its path."""
    for entry in read_sheet(sheet):
        relative_path = entry.source.path.relative_to(sheet.parent)
        arrays = dict(np.load(entry.source.path))
        add_tracker_noise(arrays["keypoints"], np.random.default_rng([*bytes(relative_path)]))
        (directory / relative_path).parent.mkdir(parents=True, exist_ok=True)
        np.savez(directory / relative_path, **arrays)
    return shutil.copyfile(sheet, directory / sheet.name)


def add_tracker_noise(keypoints: np.ndarray, rng: np.random.Generator) -> None:
    """Add jitter per point, AR(1) drift per part and hand dropout to (T, 133, 3), in place."""
    is_present = keypoints[..., 2] > 0
    shoulder_width = np.median(
        compute_distance(*(keypoints[:, joint] for joint in _COCO_SHOULDERS))
    )
    noise = _POINT_NOISE * rng.standard_t(4, keypoints[..., :2].shape)
    innovation_scale = _PART_NOISE * np.sqrt(1 - _PART_NOISE_CORRELATION**2)
    for part in _COCO_PARTS:
        innovations = rng.normal(0, innovation_scale, (len(keypoints), 1, 2))
        noise[:, part] += lfilter([1], [1, -_PART_NOISE_CORRELATION], innovations, axis=0)
    for hand in _COCO_PARTS[-2:]:
        is_present[rng.random(len(keypoints)) < _HAND_DROPOUT, hand] = False
    keypoints[..., :2] += shoulder_width * noise
    keypoints[~is_present] = 0


def format_values(values) -> str:
    return " / ".join(f"{value:.3g}" for value in values)
