from pathlib import Path

from dyadcast.pipeline.worker import run_job
from dyadcast.stages import challenge
from dyadcast.stages.arguments import ForecastChallenge


def forecast_challenge(arguments: ForecastChallenge, output: Path) -> None:
    forecasts = arguments.forecasts
    challenge.forecast_challenge(
        forecasts.name,
        forecasts.model_directory,
        forecasts.segments,
        forecasts.split,
        forecasts.tracks,
        arguments.distances,
        arguments.face_limit,
        output,
        forecasts.protocol,
    )


run_job(forecast_challenge)
