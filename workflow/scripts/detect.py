from pathlib import Path

from dyadcast.pipeline.worker import get_thread_count, run_job
from dyadcast.stages import extract
from dyadcast.stages.arguments import Detect


def detect_people(arguments: Detect, output: Path) -> None:
    extract.detect_people(
        arguments.source,
        output,
        arguments.people,
        arguments.settings,
        arguments.weights_directory,
        get_thread_count(),
    )


run_job(detect_people)
