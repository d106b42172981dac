from pathlib import Path

from dyadcast.pipeline.worker import run_job
from dyadcast.stages import challenge
from dyadcast.stages.arguments import WriteSubmission


def write_submission(arguments: WriteSubmission, output: Path) -> None:
    challenge.export_submission(arguments.files, arguments.split, arguments.name, output)


run_job(write_submission)
