from pathlib import Path

from dyadcast.pipeline.worker import run_job
from dyadcast.stages import evaluate
from dyadcast.stages.arguments import CollectScores


def collect_scores(arguments: CollectScores, output: Path) -> None:
    evaluate.collect_scores(
        dict(arguments.errors), arguments.references, output, arguments.selections
    )


run_job(collect_scores)
