from pathlib import Path

from dyadcast.pipeline.worker import run_job
from dyadcast.stages import selection
from dyadcast.stages.arguments import SelectModel


def select_model(arguments: SelectModel, output: Path) -> None:
    selection.select_model(arguments.combinations, arguments.errors, arguments.models, output)


run_job(select_model)
