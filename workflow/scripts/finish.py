from pathlib import Path

from dyadcast.pipeline.worker import run_job
from dyadcast.stages import finish
from dyadcast.stages.arguments import FinishRepaired, ImportKeypoints, ImportRelease


def finish_track(arguments: FinishRepaired | ImportKeypoints | ImportRelease, output: Path) -> None:
    match arguments:
        case FinishRepaired(repaired, options, smooth):
            finish.finish_repaired_track(repaired, output, options, smooth)
        case ImportKeypoints(source, person, options, keypoints, repair, smooth):
            finish.import_keypoints(source, person, output, options, keypoints, repair, smooth)
        case ImportRelease(annotations, options):
            finish.import_release(annotations, output, options)


run_job(finish_track)
