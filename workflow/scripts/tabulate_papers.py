from pathlib import Path

from dyadcast.pipeline.worker import run_job
from dyadcast.stages import tables
from dyadcast.stages.arguments import TabulatePapers


def tabulate_papers(arguments: TabulatePapers, output: Path) -> None:
    tables.tabulate_papers(
        arguments.thesis_errors,
        arguments.supplement_errors,
        arguments.challenge_scores,
        arguments.labels,
        arguments.skipped,
        arguments.is_udiva,
        output,
    )


run_job(tabulate_papers)
