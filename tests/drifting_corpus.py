"""A corpus of people who move to the right at constant speeds, so that errors are known."""

import json

import numpy as np
from support import make_moving_track

from dyadcast.io import parquet
from dyadcast.study.study import Study
from dyadcast.study.workload import Workload


def write_corpus(directory, rows, **config):
    """Write the tracks, a sheet and config/config.yaml, and return the config.

    Each row is (session, participant, split, speed in pixels per frame).
    """
    lines = ["session,task,participant,split,source"]
    for index, (session, participant, split, speed) in enumerate(rows):
        shift = np.column_stack([speed * np.arange(176), np.full(176, index)])
        parquet.save_track(make_moving_track(shift), directory / f"{index}.parquet")
        lines.append(f"{session},talk,{participant},{split},{index}.parquet")
    (directory / "sheet.csv").write_text("\n".join(lines))
    config = {
        "recordings": str(directory / "sheet.csv"),
        "protocol": "unfiltered",
        "segments": {"method": "stride", "stride": 25},
    } | config
    (directory / "config").mkdir(exist_ok=True)
    (directory / "config/config.yaml").write_text(json.dumps(config))
    return config


def plan_tasks(directory, config):
    """Return the study's workload, and its tasks by output path within the results."""
    results = directory / "results"
    workload = Workload(Study(config, results))
    tasks = {task.outputs[0].relative_to(results).as_posix(): task for task in workload.tasks}
    return workload, tasks
