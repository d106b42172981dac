from pathlib import Path

from dyadcast.pipeline.worker import run_job
from dyadcast.stages import comparison
from dyadcast.stages.arguments import WriteComparisons


def write_comparisons(arguments: WriteComparisons, output: Path) -> None:
    figure_directory = output.parents[1] / "figures" / output.name
    comparison.tabulate_comparisons(arguments.scores, arguments.window, output)
    comparison.draw_comparisons(dict(arguments.errors), arguments.window, figure_directory)


run_job(write_comparisons)
