"""The report's figures and example forecasts. They show skeletons, never a video frame."""

import base64
import io
import math
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator

from dyadcast.segments.windows import REFERENCE_FPS
from dyadcast.skeleton import POSE_BONES, POSE_POINTS

TRUTH_COLOUR, FORECAST_COLOUR, BASELINE_COLOUR = "#1b7f5f", "#d1495b", "#b9bec6"
_PANEL_FRACTIONS = (0.2, 0.6, 1)  # of the predicted frames
_PANEL_ASPECT = np.array([1.2, 1])
_MAX_PLAYER_EXPERIMENTS, _MAX_PLAYER_SAMPLES, _MAX_STILL_EXPERIMENTS = 16, 5, 4
# To keep the page small, the player's coordinates are int16, from 0 to _VIEW_SIZE within its view.
_VIEW_SIZE, _MISSING_VALUE = 4000, -32768

type LossCurves = dict[str, list[dict[str, str]]]  # the rows of losses.csv, by experiment


def encode_png(figure: Figure) -> bytes:
    """Render `figure`, without metadata that depends on matplotlib's version."""
    buffer = io.BytesIO()
    figure.savefig(buffer, format="png", dpi=110, metadata={"Software": None})
    return buffer.getvalue()


def hide_outer_spines(figure: Figure) -> None:
    """Hide the top and right spines of all axes of `figure`."""
    for axes in figure.axes:
        axes.spines[["top", "right"]].set_visible(False)


def parse_column(rows: list[dict[str, str]], column: str) -> list[float]:
    """Return a column of CSV `rows` as numbers."""
    return [float(row[column]) for row in rows]


def plot_loss_curves(losses: LossCurves) -> Figure:
    """Plot a panel per experiment, and mark the step with the best validation result."""
    column_count = min(len(losses), 3)
    row_count = math.ceil(len(losses) / column_count)
    figure = Figure((4.2 * column_count, 3 * row_count), layout="constrained")
    for number, (name, rows) in enumerate(losses.items(), 1):
        axes = figure.add_subplot(row_count, column_count, number)
        steps = parse_column(rows, "step")
        train_losses, val_losses = parse_column(rows, "train_loss"), parse_column(rows, "val_loss")
        axes.plot(steps, train_losses, ".-", color=TRUTH_COLOUR, label="training")
        axes.plot(steps, val_losses, ".-", color=FORECAST_COLOUR, label="validation")
        criterion = "val_mpjpe" if rows[0].get("val_mpjpe") else "val_loss"
        best_step = steps[np.argmin(parse_column(rows, criterion))]
        axes.axvline(best_step, color=BASELINE_COLOUR, linestyle=":", label="best")
        axes.set(xlabel="step", ylabel="loss")
        axes.set_title(name, fontsize=10, parse_math=False)
        axes.legend(frameon=False, fontsize=8)
    hide_outer_spines(figure)
    return figure


def plot_clusters(inertias: list[float], splits: dict[str, dict[str, list[int]]]) -> Figure:
    """Plot the thesis's Figure 7.

    Args:
        inertias: The inertia per segment for 1, 2, ... clusters. It may be empty.
        splits: For each split, the counts of `candidates` and `sampled` segments per cluster.
    """
    figure = Figure((10, 0.6 + 2.2 * len(splits)), layout="constrained")
    grid = figure.add_gridspec(len(splits), 3 if inertias else 2)
    if inertias:
        axes = figure.add_subplot(grid[:, 0])
        axes.plot(range(1, len(inertias) + 1), inertias, ".-", color=TRUTH_COLOUR)
        axes.set(xlabel="clusters", ylabel="inertia per segment")
    bar_panels = [(-2, "candidates", BASELINE_COLOUR), (-1, "sampled", TRUTH_COLOUR)]
    for row, (split, counts) in enumerate(splits.items()):
        for column, name, colour in bar_panels:
            axes = figure.add_subplot(grid[row, column])
            axes.bar(range(len(counts[name])), counts[name], color=colour)
            axes.set(xlabel="cluster", ylabel="segments")
            axes.set_title(f"{split}: {sum(counts[name]):,} {name}", fontsize=10)
            axes.yaxis.set_major_locator(MaxNLocator(5, integer=True))
    for axes in figure.axes:
        axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    hide_outer_spines(figure)
    return figure


def plot_forecast_panels(
    last_observed: np.ndarray,
    truth: np.ndarray,
    forecasts: dict[str, np.ndarray],
    fps: float = REFERENCE_FPS,
) -> Figure:
    """Plot one window, with a row per experiment and a column per predicted frame shown.

    `last_observed` is (78, 2), and `truth` and each of the `forecasts` are (predicted, 78, 2).
    """
    frames = sorted({max(round(fraction * len(truth)), 1) for fraction in _PANEL_FRACTIONS})
    figure = Figure((9, 2.5 * len(forecasts) + 0.5), layout="constrained")
    grid = figure.subplots(len(forecasts), len(frames), squeeze=False)
    points = np.concatenate([last_observed, *truth])
    low, high = np.nanmin(points, axis=0), np.nanmax(points, axis=0)
    half_size = 0.56 * max(*(high - low) / _PANEL_ASPECT, 1) * _PANEL_ASPECT  # with a 12% margin
    centre = (low + high) / 2
    (left, top), (right, bottom) = centre - half_size, centre + half_size
    for row, (name, forecast) in zip(grid, forecasts.items(), strict=True):
        row[0].set_ylabel(name, parse_math=False)
        for axes, frame in zip(row, frames, strict=True):
            for pose, colour, width in (
                (last_observed, BASELINE_COLOUR, 3),
                (truth[frame - 1], TRUTH_COLOUR, 1.2),
                (forecast[frame - 1], FORECAST_COLOUR, 1.2),
            ):
                bones = list(pose[POSE_BONES])
                axes.add_collection(LineCollection(bones, colors=colour, linewidths=width))
            axes.set(xlim=(left, right), ylim=(bottom, top), xticks=[], yticks=[], aspect="equal")
            axes.spines[:].set_color("#dde1e6")
    for axes, frame in zip(grid[0], frames, strict=True):
        axes.set_title(f"+{frame / fps:.3g} s", fontsize=10)
    colours = {"last observed": BASELINE_COLOUR, "truth": TRUTH_COLOUR, "forecast": FORECAST_COLOUR}
    handles = [Line2D([], [], color=colour, label=label) for label, colour in colours.items()]
    figure.legend(handles=handles, loc="outside lower center", ncols=3, frameon=False)
    return figure


class ForecastExamples:
    """The example windows that the evaluate stage stored, with each experiment's forecasts.

    Args:
        error_paths: Each experiment's errors on the same split and list, so their windows match.
    """

    def __init__(self, error_paths: dict[str, Path]) -> None:
        names = list(error_paths)[:_MAX_PLAYER_EXPERIMENTS]
        self.omitted_count = len(error_paths) - len(names)
        self._experiments = {name: _load_example_arrays(error_paths[name]) for name in names}
        self._common = self._experiments[names[0]]  # for the arrays that all experiments have alike
        with np.load(error_paths[names[0]]) as file:
            self.fps = float(file.get("fps", REFERENCE_FPS))
        self.predicted_seconds = self._common["truth"].shape[1] / self.fps
        self.captions = [str(caption) for caption in self._common["caption"]]

    def create_player_data(self) -> dict[str, Any]:
        """Return the JSON object that player.js reads."""
        return {
            "fps": self.fps,
            "viewSize": _VIEW_SIZE,
            "missingValue": _MISSING_VALUE,
            "bones": POSE_BONES.tolist(),
            "pointCount": POSE_POINTS,
            "examples": [self._encode_example(index) for index in range(len(self.captions))],
        }

    def render_stills(self) -> list[bytes]:
        """Return a PNG per example, for viewers without JavaScript."""
        names = list(self._experiments)[:_MAX_STILL_EXPERIMENTS]
        images = []
        for index in range(len(self.captions)):
            forecasts = {name: self._experiments[name]["forecast"][index] for name in names}
            last_observed, truth = self._common["last"][index], self._common["truth"][index]
            images.append(
                encode_png(plot_forecast_panels(last_observed, truth, forecasts, self.fps))
            )
        return images

    def _encode_example(self, index: int) -> dict[str, Any]:
        observed, truth = self._common["observed"][index], self._common["truth"][index]
        points = np.concatenate([observed, truth]).reshape(-1, 2)
        points = points[np.isfinite(points).all(axis=1)]
        low, high = (points.min(axis=0), points.max(axis=0)) if len(points) else np.zeros((2, 2))
        centre, view_pixels = (low + high) / 2, 1.15 * max(*(high - low), 1)

        def encode_poses(poses: np.ndarray) -> str:
            coordinates = ((poses - centre) / view_pixels + 0.5) * _VIEW_SIZE
            coordinates = np.nan_to_num(coordinates.round().clip(-32000, 32000), nan=_MISSING_VALUE)
            return base64.b64encode(coordinates.astype("<i2").tobytes()).decode()

        forecasts = []
        for name, arrays in self._experiments.items():
            samples = arrays["samples"][index][:_MAX_PLAYER_SAMPLES] if "samples" in arrays else []
            forecast = {"name": name, "poses": encode_poses(arrays["forecast"][index])}
            forecasts.append({**forecast, "samples": [encode_poses(sample) for sample in samples]})
        return {
            "observed": encode_poses(observed),
            "truth": encode_poses(truth),
            "forecasts": forecasts,
        }


def _load_example_arrays(path: Path) -> dict[str, np.ndarray]:
    with np.load(path) as file:
        names = [name for name in file if name.startswith("example_")]
        return {name.removeprefix("example_"): file[name] for name in names}
