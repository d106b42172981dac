from pathlib import Path

from dyadcast.pipeline.worker import run_job
from dyadcast.stages import challenge
from dyadcast.stages.arguments import MeasureDistances


def measure_distances(arguments: MeasureDistances, output: Path) -> None:
    challenge.measure_distances(arguments.tracks, output)


run_job(measure_distances)
