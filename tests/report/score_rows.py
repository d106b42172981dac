"""Generated rows of tables/scores.csv and scores/differences.csv."""

from itertools import product

import numpy as np

from dyadcast.evaluate.metrics import THESIS_METRICS


def create_score_rows(errors):
    common = {"list": "main", "split": "test", "part": "all", "windows": "12345"}
    common |= {"forecast_share": "1", "look_ahead": "none", "guided_training": "False"}
    common |= {"unit": "px", "protocol": "filtered"}
    return [
        common | dict.fromkeys(THESIS_METRICS, str(error)) | {"experiment": name}
        for name, error in errors.items()
    ]


def create_difference_rows(rows, interval, group_count):
    low, high = interval or ("", "")
    difference = np.mean(interval or -1)
    values = {"low": low, "difference": difference, "high": high, "groups": group_count}
    common = {"metric": "mpjpe", "resampled": "sessions"}
    common |= {name: str(value) for name, value in values.items()}
    references = [row["experiment"] for row in rows if row["experiment"].endswith("_velocity")]
    return [
        row | common | {"reference": reference}
        for row, reference in product(rows, reversed(references))
        if row["experiment"] != reference
    ]
