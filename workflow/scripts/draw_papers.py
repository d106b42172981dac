from pathlib import Path

from dyadcast.pipeline.worker import run_job
from dyadcast.stages import report
from dyadcast.stages.arguments import DrawPapers


def draw_papers(arguments: DrawPapers, output: Path) -> None:
    report.draw_papers(
        arguments.thesis_errors, arguments.models, arguments.curves, arguments.clusters, output
    )


run_job(draw_papers)
