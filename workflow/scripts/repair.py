from pathlib import Path

from dyadcast.pipeline.worker import get_thread_count, run_job
from dyadcast.stages import extract
from dyadcast.stages.arguments import Repair


def repair_track(arguments: Repair, output: Path) -> None:
    extract.repair_track(
        arguments.detected,
        arguments.person,
        arguments.source,
        output,
        arguments.settings,
        arguments.extract,
        arguments.weights_directory,
        get_thread_count(),
    )


run_job(repair_track)
