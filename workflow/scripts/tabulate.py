from pathlib import Path

from dyadcast.pipeline.worker import run_job
from dyadcast.stages import tables
from dyadcast.stages.arguments import (
    TabulateAgreement,
    TabulateCoverage,
    TabulateLabels,
    TabulateScores,
)


def write_table(
    arguments: TabulateCoverage | TabulateScores | TabulateLabels | TabulateAgreement, output: Path
) -> None:
    match arguments:
        case TabulateCoverage(tracks):
            tables.tabulate_coverage(tracks, output)
        case TabulateScores(summary):
            tables.tabulate_scores(summary, output)
        case TabulateLabels(labelled, raw):
            tables.tabulate_labels(labelled, raw, output)
        case TabulateAgreement(pairs):
            tables.tabulate_agreement(pairs, output)


run_job(write_table)
