"""The tables under results/tables."""

from pathlib import Path

from dyadcast.corpus import TrackFile
from dyadcast.evaluate.results import ExperimentResults
from dyadcast.io.atomic import write_atomically, write_csv, write_json
from dyadcast.report import quality, tables
from dyadcast.report.papers.tables import PaperTableBuilder, format_latex
from dyadcast.stages.arguments import ErrorFiles


def tabulate_coverage(tracks: list[TrackFile], out: Path) -> None:
    """Write the fraction of each track's frames that have each part."""
    write_csv(out, quality.COVERAGE_COLUMNS, quality.compute_coverage_rows(tracks))


def tabulate_scores(summary: Path, out: Path) -> None:
    """Write scores/summary.csv in wide form, with a column per metric."""
    write_csv(out, tables.SCORE_COLUMNS, tables.pivot_scores(tables.read_csv_rows(summary)))


def tabulate_labels(labelled: list[TrackFile], raw: list[Path], out: Path) -> None:
    """Write the frequency of each quality label. `raw` has a release's uncleaned tracks."""
    write_csv(out, quality.LABEL_COLUMNS, quality.compute_label_rows(labelled, raw))


def tabulate_agreement(pairs: list[tuple[Path, Path]], out: Path) -> None:
    """Write the agreement of (released, regenerated) pairs of tracks."""
    write_csv(out, quality.AGREEMENT_COLUMNS, quality.compute_agreement_rows(pairs))


def tabulate_papers(
    thesis_errors: ErrorFiles,
    supplement_errors: ErrorFiles,
    challenge_scores: Path | None,
    labels: Path | None,
    skipped: dict[str, str],
    is_udiva: bool,
    out: Path,
) -> None:
    """Write the papers' tables as CSV and LaTeX, and captions.json, into the directory `out`.

    Args:
        thesis_errors: The errors on the main segment list.
        supplement_errors: The errors on the challenge's segment list.
        challenge_scores: The output of `score_challenge`.
        labels: The output of `tabulate_labels`.
        skipped: The reason for which each skipped experiment could not run.
    """
    builder = PaperTableBuilder(
        {name: ExperimentResults.from_files(paths) for name, paths in thesis_errors.items()},
        {name: ExperimentResults.from_files(paths) for name, paths in supplement_errors.items()},
        tables.read_csv_rows(challenge_scores) if challenge_scores else [],
        tables.read_csv_rows(labels) if labels else [],
        skipped,
        is_udiva,
    )
    captions = {}
    with write_atomically(out) as directory:
        for table in builder.build_tables():
            captions[table.name] = table.caption
            write_csv(directory / f"{table.name}.csv", list(table.rows[0]), table.rows)
            (directory / f"{table.name}.tex").write_text(format_latex(table), encoding="utf-8")
        write_json(directory / "captions.json", captions)
