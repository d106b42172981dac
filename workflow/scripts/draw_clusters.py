from pathlib import Path

from dyadcast.pipeline.worker import run_job
from dyadcast.stages import report
from dyadcast.stages.arguments import DrawClusters


def draw_clusters(arguments: DrawClusters, output: Path) -> None:
    report.draw_clusters(arguments.segments, output)


run_job(draw_clusters)
