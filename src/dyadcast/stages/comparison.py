"""The comparison of experiments for a paper, under tables/comparison and figures/comparison."""

from pathlib import Path

import matplotlib

from dyadcast.config import Window
from dyadcast.evaluate.results import ExperimentResults
from dyadcast.io.atomic import write_atomically
from dyadcast.report import comparison
from dyadcast.report.tables import (
    CsvRow,
    ScoreTable,
    create_score_tables,
    get_comparison_name,
    pivot_fold_scores,
    pivot_scores,
    read_csv_rows,
)

_PNG_DPI = 300


def tabulate_comparisons(scores: dict[str, Path], window: Window, out: Path) -> None:
    """Write the LaTeX tables of each segment list and split into the directory `out`.

    Args:
        scores: The tables summary, differences and by_fold of `collect_scores`.
    """
    rows = {name: read_csv_rows(path) for name, path in scores.items()}
    tables = create_score_tables(
        pivot_scores(rows["summary"]), rows["differences"], has_all_references=True
    )
    all_fold_rows = pivot_fold_scores(rows["by_fold"])
    with write_atomically(out) as directory:
        directory.mkdir()
        for table in tables:
            fold_rows = _select_rows(all_fold_rows, table)
            bounds = {
                (row["experiment"], row["part"]): (float(row["low"]), float(row["high"]))
                for row in _select_rows(rows["summary"], table)
                if row["metric"] == "mpjpe" and row["low"]
            }
            subject = "the pooled test folds" if fold_rows else f"the {table.split} split"
            if table.list_name != "main":
                subject += f" (segment list {table.list_name})"
            sources = {
                "": comparison.format_horizon_table(table, bounds, window, subject),
                "_parts": comparison.format_part_table(table, bounds, subject),
            }
            if fold_rows:
                sources["_folds"] = comparison.format_fold_table(table, fold_rows)
            for suffix, source in sources.items():
                (directory / f"{table.name}{suffix}.tex").write_text(source, encoding="utf-8")


def draw_comparisons(
    errors: dict[tuple[str, str, str], list[Path]], window: Window, out: Path
) -> None:
    """Write the error against time of each segment list and split, as PNG and PDF, into `out`.

    Args:
        errors: The outputs of `evaluate_model`, one per random seed, by experiment, list and split.
    """
    files_by_comparison: dict[str, dict[str, list[Path]]] = {}
    for (experiment, list_name, split), paths in errors.items():
        files = files_by_comparison.setdefault(get_comparison_name(list_name, split), {})
        files[experiment] = paths
    with write_atomically(out) as directory, matplotlib.rc_context(comparison.PAPER_STYLE):
        directory.mkdir()
        for name, files in files_by_comparison.items():
            results = {key: ExperimentResults.from_files(paths) for key, paths in files.items()}
            figure = comparison.plot_errors_by_time(results, window)
            figure.savefig(directory / f"{name}.png", dpi=_PNG_DPI, metadata={"Software": None})
            figure.savefig(directory / f"{name}.pdf", metadata={"CreationDate": None})


def _select_rows(rows: list[CsvRow], table: ScoreTable) -> list[CsvRow]:
    return [row for row in rows if (row["list"], row["split"]) == (table.list_name, table.split)]
