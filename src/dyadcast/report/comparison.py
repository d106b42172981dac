"""A comparison of experiments for a paper: LaTeX tables, and a figure of error against time."""

from collections.abc import Mapping, Sequence
from itertools import batched
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from dyadcast.config import Window
from dyadcast.evaluate.metrics import TERM_SECONDS, THESIS_METRICS
from dyadcast.evaluate.results import ExperimentResults
from dyadcast.registry import REFERENCE_LABELS
from dyadcast.report.figures import hide_outer_spines
from dyadcast.report.latex import LatexRow, escape_latex, format_latex_table
from dyadcast.report.tables import CsvRow, Difference, ScoreRow, ScoreTable
from dyadcast.skeleton import SCORED_PARTS

type MpjpeBounds = Mapping[tuple[str, str], tuple[float, float]]  # by experiment and part

_MAX_TABLE_EXPERIMENTS = 16  # with their intervals, these fit on a page
_PART_LABELS = {"all": "All points", "face": "Face", "body": "Body", "hands": "Hands"}
_UNIT_LABELS = {"px": "px", "px_720p": "px at 720p"}
# Okabe and Ito's palette for colour-blind readers, without black and yellow.
_COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9")
_MARKERS_PER_LINE = 5
_MARKERS = "os^Dv"  # their count is coprime with that of the colours
_REFERENCE_STYLES = {
    "zero_velocity": {"color": "black", "linestyle": "--"},
    "damped_velocity": {"color": "0.45", "linestyle": ":"},
}
# TrueType fonts are embedded, since many publishers reject matplotlib's default Type 3 fonts.
PAPER_STYLE: dict[Any, Any] = {
    "font.size": 8,
    "axes.titlesize": 8,
    "pdf.fonttype": 42,
    "text.parse_math": False,
}
_TEXT_WIDTH, _COLUMN_WIDTH = 6.9, 3.3  # inches, in a two-column paper


def format_horizon_table(
    table: ScoreTable, bounds: MpjpeBounds, window: Window, subject: str
) -> str:
    """Return the LaTeX table of the errors over all points, and the differences with intervals.

    Args:
        bounds: The confidence intervals of the table's scores.
        subject: The scored data, such as "the test split".
    """
    rows = table.parts["all"]
    spans = {"mpjpe": (0, window.predicted_seconds)} | TERM_SECONDS
    intervals = {metric: "{:.3g}--{:.3g} s".format(*span) for metric, span in spans.items()}
    intervals["fde"] = f"at {window.predicted_seconds:.3g} s"
    # A term that extends beyond the horizon has no score.
    columns = {
        index: metric
        for index, metric in enumerate(THESIS_METRICS)
        if metric in intervals and any(row.cells[index][0] for row in rows)
    }
    header = [
        ["", *map(str.upper, columns.values()), *["MPJPE minus"] * len(table.baselines)],
        [
            "Model",
            *(intervals[metric] for metric in columns.values()),
            *map(_format_name, table.baselines),
        ],
    ]
    groups = [
        _format_experiment(
            row.experiment,
            [_format_score(*row.cells[index]) for index in columns],
            [bounds.get((row.experiment, "all")), *[None] * (len(columns) - 1)],
            [row.differences.get(baseline) for baseline in table.baselines],
        )
        for row in rows
    ]
    caption = _format_caption(table, bounds, f"Mean distance to the ground truth on {subject}")
    return _format_tables(caption, header, groups, f"tab:{table.name}")


def format_part_table(table: ScoreTable, bounds: MpjpeBounds, subject: str) -> str:
    """Return the LaTeX table of each part's MPJPE, and its difference from zero velocity."""
    parts: dict[str, dict[str, ScoreRow]] = {
        part: {row.experiment: row for row in table.parts[part]}
        for part in SCORED_PARTS
        if part != "all" and part in table.parts
    }
    labels = [_PART_LABELS[part] for part in parts]
    header = [
        ["", *labels, *(f"{label} minus" for label in labels)],
        ["Model", *["MPJPE"] * len(parts), *[_format_name("zero_velocity")] * len(parts)],
    ]
    groups = []
    for name in (row.experiment for row in table.parts["all"]):
        rows = [part_rows.get(name) for part_rows in parts.values()]
        scores = [_format_score(*row.cells[0]) if row else "--" for row in rows]
        differences = [row.differences.get("zero_velocity") if row else None for row in rows]
        part_bounds = [bounds.get((name, part)) for part in parts]
        groups.append(_format_experiment(name, scores, part_bounds, differences))
    caption = _format_caption(table, bounds, f"MPJPE of each part on {subject}")
    return _format_tables(caption, header, groups, f"tab:{table.name}-parts")


def format_fold_table(table: ScoreTable, fold_rows: list[CsvRow]) -> str:
    """Return the LaTeX table of each fold's MPJPE. `fold_rows` is from `pivot_fold_scores`."""
    folds = [column for column in fold_rows[0] if column.startswith("fold_")]
    pooled = {row.experiment: _format_score(*row.cells[0]) for row in table.parts["all"]}
    header = [["Model", *(fold.replace("fold_", "Fold ") for fold in folds), "Pooled"]]
    groups: list[list[LatexRow]] = []
    for row in fold_rows:
        scores = [row[fold] or "--" for fold in folds]
        groups.append([[_format_name(row["experiment"]), *scores, pooled[row["experiment"]]]])
    caption = (
        f"MPJPE in {_UNIT_LABELS[table.unit]} on each test fold, and over the points of all folds."
    )
    return _format_tables(caption, header, groups, f"tab:{table.name}-folds")


def _format_caption(table: ScoreTable, bounds: MpjpeBounds, title: str) -> str:
    sentences = [f"{title}, in {_UNIT_LABELS[table.unit]}."]
    if not table.is_ranked:
        sentences.append(table.conclusion)
    elif len(table.parts["all"]) > 1:
        sentences.append("The lowest is in bold.")
    if bounds:
        sentences.append("Brackets are 95% confidence intervals, which are paired for differences.")
    return escape_latex(" ".join([*sentences, *table.caveats]))


def _format_tables(
    caption: str, header: Sequence[LatexRow], groups: list[list[LatexRow]], label: str
) -> str:
    """Return as many tables as `groups`, the rows of each experiment, need to fit on pages."""
    tables = []
    for chunk in batched(groups, _MAX_TABLE_EXPERIMENTS, strict=False):
        rows = [row for group in chunk for row in group]
        tables.append(format_latex_table(caption, header, rows, label))
        caption, label = "Continuation of the previous table.", ""
    return "\n".join(tables)


def _format_experiment(
    name: str,
    scores: list[str],
    bounds: list[tuple[float, float] | None],
    differences: list[Difference | None],
) -> list[LatexRow]:
    """Return an experiment's row, and a row with its intervals if it has any."""
    values = [f"${item.value}$" if item else "--" for item in differences]
    rows: list[LatexRow] = [[_format_name(name), *scores, *values]]
    intervals = ["[{:.2f}, {:.2f}]".format(*pair) if pair else "" for pair in bounds]
    intervals += [item.interval if item else "" for item in differences]
    if any(intervals):
        rows.append(["", *(text and rf"{{\footnotesize ${text}$}}" for text in intervals)])
    return rows


def _format_name(experiment: str) -> str:
    return escape_latex(REFERENCE_LABELS.get(experiment, experiment))


def _format_score(text: str, is_lowest: bool) -> str:
    return rf"\textbf{{{text}}}" if is_lowest else text or "--"


def plot_errors_by_time(results: Mapping[str, ExperimentResults], window: Window) -> Figure:
    """Plot each experiment's MPJPE at each predicted frame, with a panel per scored part.

    Create and save the figure in a matplotlib context with `PAPER_STYLE`.
    """
    curves = {
        part: {name: result.compute_frame_scores(part) for name, result in results.items()}
        for part in SCORED_PARTS
    }
    parts = [part for part in curves if np.isfinite([*curves[part].values()]).any()]
    if len(parts) == 2:  # "all" repeats the only part
        parts.remove("all")
    labels = [_get_legend_label(name, result) for name, result in results.items()]
    width = _TEXT_WIDTH if len(parts) > 1 else _COLUMN_WIDTH
    entry_width = 0.55 + 0.068 * max(map(len, labels))
    column_count = max(min(int(width / entry_width), len(labels)), 1)
    legend_height = 0.17 * np.ceil(len(labels) / column_count)
    figure = Figure((max(width, entry_width), 2.1 + legend_height), layout="constrained")
    (panels,) = figure.subplots(1, len(parts), squeeze=False)
    styles = _assign_styles(list(results), window.predicted)
    for axes, part in zip(panels, parts, strict=True):
        for name, errors in curves[part].items():
            axes.plot(window.predicted_offsets, errors, linewidth=1.1, **styles[name])
        axes.set(title=_PART_LABELS[part], xlabel="Forecast time (s)")
        axes.set(xlim=(0, 1.02 * window.predicted_seconds), ylim=(0, None))
        axes.grid(color="0.92", linewidth=0.5)
    unit = next(iter(results.values())).describe_conditions()["unit"]
    panels[0].set_ylabel(f"Mean error ({_UNIT_LABELS[unit]})")
    lines = panels[0].get_lines()
    figure.legend(lines, labels, loc="outside lower center", ncols=column_count, frameon=False)
    hide_outer_spines(figure)
    return figure


def _get_legend_label(name: str, results: ExperimentResults) -> str:
    suffix = " (validation data)" if results.has_guided_training else ""
    return REFERENCE_LABELS.get(name, name) + suffix


def _assign_styles(names: list[str], frame_count: int) -> dict[str, dict]:
    """Return line styles by experiment, which can also be told apart in greyscale."""
    # Marker positions are frame indices, since fractional ones fail on a line that is all NaN.
    marker_step = max(frame_count // _MARKERS_PER_LINE, 1)
    styles: dict[str, dict] = dict(_REFERENCE_STYLES)
    for index, name in enumerate(name for name in names if name not in _REFERENCE_STYLES):
        styles[name] = {
            "color": _COLOURS[index % len(_COLOURS)],
            "marker": _MARKERS[index % len(_MARKERS)],
            "markersize": 3,
            "markevery": (2 * index % marker_step, marker_step),
        }
    return styles
