"""The thesis's Figures 10 to 15, for this run's data."""

from collections.abc import Iterator, Sequence
from itertools import product

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Patch

from dyadcast.evaluate.challenge.scores import CHALLENGE_PARTS
from dyadcast.evaluate.results import ExperimentResults
from dyadcast.report.figures import (
    BASELINE_COLOUR,
    FORECAST_COLOUR,
    TRUTH_COLOUR,
    LossCurves,
    hide_outer_spines,
    parse_column,
)

_BLUE = "#30638e"
_LABELS = {"zero_velocity": "zero velocity", "short": "short-term", "seq2seq_lstm": "long-term"}
_COLOURS = {"zero_velocity": BASELINE_COLOUR, "short": FORECAST_COLOUR, "seq2seq_lstm": _BLUE}
_EXPERIMENTS = tuple(_LABELS)
_TRAINED_EXPERIMENTS = ("short", "seq2seq_lstm")
_MAX_CLUSTERS = 6

type ResultsByExperiment = dict[str, ExperimentResults]


def plot_thesis_figures(
    results: ResultsByExperiment, losses: LossCurves, freezing_curves: dict[str, np.ndarray]
) -> Iterator[tuple[str, str, Figure | None]]:
    """Yield each figure's name and caption, and the figure or None if its experiments did not run.

    `freezing_curves` has each experiment's challenge scores on val by frames and part, (51, 3).
    """
    has_results = all(name in results for name in _EXPERIMENTS)
    scope = "in the six largest clusters, for each partner"
    yield (
        "figure_10",
        f"Thesis, Figure 10: short-term and long-term error per window, {scope}.",
        _plot_errors(results, ["all"]) if has_results else None,
    )
    yield (
        "figure_11",
        f"Thesis, Figure 11: the same for each part, {scope}.",
        _plot_errors(results, CHALLENGE_PARTS) if has_results else None,
    )
    yield (
        "figure_12",
        "Thesis, Figure 12: how much the forecasts move, and that against their error, with a "
        "point per cluster and partner. Inferred: delta is each frame's norm, summed over frames.",
        _plot_divergence(results) if has_results else None,
    )
    yield (
        "figure_13",
        "Thesis, Figure 13: losses of short-term and long-term training, without early stopping.",
        _plot_losses(losses, [["short_unstopped"], ["long_unstopped"]]),
    )
    names = ["long_unstopped", "long_metadata_v1_unstopped", "long_metadata_v2_unstopped"]
    yield (
        "figure_14",
        "Thesis, Figure 14: long-term losses with and without metadata, without early stopping.",
        _plot_losses(losses, [names]),
    )
    yield (
        "figure_15",
        "Thesis, Figure 15: the challenge's scores on val, by the frames forecast before freezing.",
        _plot_freezing(freezing_curves) if freezing_curves else None,
    )


def _plot_errors(results: ResultsByExperiment, parts: Sequence[str]) -> Figure:
    panels = list(product(parts, ("st", "lt")))
    figure = Figure((10, 0.5 + 2.1 * len(panels)), layout="constrained")
    grid = figure.subplots(len(panels), 2, sharey="row")
    for row, (part, metric) in zip(grid, panels, strict=True):
        _draw_box_plots(row, results, _EXPERIMENTS, part, metric)
    _add_experiment_legend(figure, _EXPERIMENTS)
    hide_outer_spines(figure)
    return figure


def _draw_box_plots(
    row: list[Axes], results: ResultsByExperiment, names: Sequence[str], part: str, metric: str
) -> None:
    """Draw the windows' scores by cluster and experiment, on one axes per partner.

    `row` has the two partners' axes, and `names` are keys of `results`.
    """
    arrays = results[names[0]].arrays
    clusters, sizes = np.unique(arrays["cluster"], return_counts=True)
    clusters_by_size = clusters[np.argsort(-sizes, kind="stable")]
    largest_clusters = np.sort(clusters_by_size[:_MAX_CLUSTERS])
    positions = np.arange(len(largest_clusters))
    row[0].set_ylabel(f"{metric.upper()}, {part} (px)")
    for side, axes in enumerate(row, 1):
        for index, name in enumerate(names):
            scores = results[name].compute_window_scores(part, metric)
            is_shown = (arrays["side"] == side) & ~np.isnan(scores)
            offset = (index - (len(names) - 1) / 2) * 0.25  # from the cluster's tick
            axes.boxplot(
                [scores[is_shown & (arrays["cluster"] == cluster)] for cluster in largest_clusters],
                positions=positions + offset,
                widths=0.2,
                showfliers=False,
                patch_artist=True,
                manage_ticks=False,
                boxprops={"facecolor": _COLOURS[name]},
                medianprops={"color": "black"},
            )
        axes.set_xticks(positions, map(str, largest_clusters))
        axes.set_xlabel(f"cluster, partner {side}")


def _plot_divergence(results: ResultsByExperiment) -> Figure:
    figure = Figure((10, 9.5), layout="constrained")
    top_row, *rows = figure.subplots(1 + len(CHALLENGE_PARTS), 2, sharey="row")
    _draw_box_plots(top_row, results, _TRAINED_EXPERIMENTS, "all", "delta")
    for row, part in zip(rows, CHALLENGE_PARTS, strict=True):
        for axes, name in zip(row, _TRAINED_EXPERIMENTS, strict=True):
            means = _average_by_cluster_and_side(results[name], part)
            axes.scatter(*means.T, s=14, color=_COLOURS[name])
            axes.set(xlabel=f"delta, {part}", ylabel="MPJPE (px)")
            if len(means) > 2 and means.std(axis=0).all():
                axes.set_title(f"r = {np.corrcoef(means.T)[0, 1]:.2f}", fontsize=9, loc="right")
    _add_experiment_legend(figure, _TRAINED_EXPERIMENTS)
    hide_outer_spines(figure)
    return figure


def _average_by_cluster_and_side(results: ExperimentResults, part: str) -> np.ndarray:
    """Return the mean delta and MPJPE of each group's windows, (groups, 2)."""
    scores = np.column_stack([results.compute_window_scores(part, m) for m in ("delta", "mpjpe")])
    is_scored = ~np.isnan(scores).any(axis=1)
    groups = 2 * results.arrays["cluster"] + results.arrays["side"]  # an id per pair
    scores, groups = scores[is_scored], groups[is_scored]
    means = [scores[groups == group].mean(axis=0) for group in np.unique(groups)]
    return np.reshape(means, (-1, 2))


def _plot_losses(losses: LossCurves, panels: list[list[str]]) -> Figure | None:
    """Plot one axes per list of experiments. Return None if the first of any has no losses."""
    if not all(losses.get(names[0]) for names in panels):
        return None
    figure = Figure((10, 3.5), layout="constrained")
    for axes, names in zip(figure.subplots(1, len(panels), squeeze=False)[0], panels, strict=True):
        trained = [name for name in names if losses.get(name)]
        for name, colour in zip(trained, (_BLUE, FORECAST_COLOUR, TRUTH_COLOUR), strict=False):
            steps = parse_column(losses[name], "step")
            for split, line_style in {"train": "-", "val": "--"}.items():
                values = parse_column(losses[name], f"{split}_loss")
                label = f"{name.removesuffix('_unstopped')}, {split}"
                axes.plot(steps, values, line_style, marker=".", color=colour, label=label)
        axes.set(xlabel="step", ylabel="loss")
        axes.legend(frameon=False, fontsize=8)
    hide_outer_spines(figure)
    return figure


def _plot_freezing(curves: dict[str, np.ndarray]) -> Figure:
    figure = Figure((10, 5.5), layout="constrained")
    baseline_style = {"color": BASELINE_COLOUR, "linestyle": "--"}
    for row, max_frames in zip(figure.subplots(2, len(CHALLENGE_PARTS)), (50, 15), strict=True):
        for part_index, (axes, part) in enumerate(zip(row, CHALLENGE_PARTS, strict=True)):
            for name, curve in curves.items():
                style = baseline_style if name == "zero_velocity" else {}
                axes.plot(curve[: max_frames + 1, part_index], label=name, **style)
            axes.set(xlabel="frames before freezing", ylabel=f"{part} score")
    handles, labels = figure.axes[0].get_legend_handles_labels()
    figure.legend(handles, labels, loc="outside lower center", ncols=5, frameon=False)
    hide_outer_spines(figure)
    return figure


def _add_experiment_legend(figure: Figure, names: Sequence[str]) -> None:
    handles = [Patch(color=_COLOURS[name], label=_LABELS[name]) for name in names]
    figure.legend(handles=handles, loc="outside lower center", ncols=3, frameon=False)
