from pathlib import Path

from dyadcast.pipeline.worker import run_job
from dyadcast.stages import challenge
from dyadcast.stages.arguments import ConfirmUdiva


def confirm_udiva(arguments: ConfirmUdiva, output: Path) -> None:
    challenge.confirm_agreement(arguments.table, output)


run_job(confirm_udiva)
