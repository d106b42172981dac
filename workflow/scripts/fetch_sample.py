from pathlib import Path

from dyadcast.io import demo
from dyadcast.pipeline.worker import run_job
from dyadcast.stages.arguments import FetchSample


def fetch_sample(arguments: FetchSample, output: Path) -> None:
    demo.fetch_sample(arguments.name, arguments.sample_directory, output)


run_job(fetch_sample)
