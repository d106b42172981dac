from pathlib import Path

from dyadcast.pipeline.worker import run_job
from dyadcast.stages import challenge
from dyadcast.stages.arguments import CheckUdiva


def check_udiva(arguments: CheckUdiva, output: Path) -> None:
    challenge.check_udiva(
        arguments.session_counts,
        arguments.main_segments,
        arguments.challenge_segments,
        arguments.thesis_errors,
        arguments.supplement_errors,
        arguments.curves,
        output,
    )


run_job(check_udiva)
