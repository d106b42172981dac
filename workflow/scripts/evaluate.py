from pathlib import Path

from dyadcast.pipeline.worker import run_job
from dyadcast.stages import evaluate
from dyadcast.stages.arguments import Evaluate


def evaluate_model(arguments: Evaluate, output: Path) -> None:
    forecasts = arguments.forecasts
    evaluate.evaluate_model(
        forecasts.name,
        forecasts.model_directory,
        forecasts.segments,
        forecasts.split,
        forecasts.tracks,
        arguments.correct_only,
        arguments.is_required,
        output,
        forecasts.protocol,
        arguments.has_guided_training,
        arguments.pooled_tracks,
    )


run_job(evaluate_model)
