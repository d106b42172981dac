from pathlib import Path

from dyadcast.pipeline.worker import run_job
from dyadcast.stages import challenge
from dyadcast.stages.arguments import ScoreChallenge


def score_challenge(arguments: ScoreChallenge, output: Path) -> None:
    challenge.score_challenge(arguments.files, output)


run_job(score_challenge)
