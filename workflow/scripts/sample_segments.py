from pathlib import Path

from dyadcast.pipeline.worker import run_job
from dyadcast.stages import segments
from dyadcast.stages.arguments import SampleSegments


def sample_segments(arguments: SampleSegments, output: Path) -> None:
    segments.sample_segments(
        arguments.tracks,
        arguments.splits,
        arguments.published,
        output,
        arguments.settings,
        arguments.seed,
        arguments.protocol,
    )


run_job(sample_segments)
