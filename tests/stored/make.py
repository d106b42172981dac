"""Makes the fixtures of the present format versions from generated motion. See README.md."""

import json
import shutil
import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np
from stored.reading import HERE, compute_forecasts, digests
from support import make_moving_track, make_swaying_track, save_track_file, set_part

from dyadcast.clean.filters import smooth_track_inplace
from dyadcast.clean.labels import apply_labels
from dyadcast.clean.repair import repair_track_inplace
from dyadcast.config import RepairSettings, SmoothSettings, TrainSettings
from dyadcast.corpus import Label, Labels
from dyadcast.forecast import store
from dyadcast.io import parquet
from dyadcast.io.atomic import get_resume_directory
from dyadcast.skeleton import HANDS, POSE_PARTS
from dyadcast.stages import train
from dyadcast.track import Origin, UdivaFlag

QUICK = {"batch_size": 16, "max_steps": 150, "val_stride": 20, "learning_rate": 0.005}
MODELS = {
    "linear_prop": TrainSettings(velocity_frames=7, velocity_of="landmark"),
    "damped_velocity": TrainSettings(),
    "linear_ar": TrainSettings(),
    "dyadnet": TrainSettings(width=1 / 8, **QUICK),
    "seq2seq_gru": TrainSettings(
        width=1 / 64,
        horizon=10,
        validation_metric="loss",
        partner=True,
        metadata="v2",
        dropout=0,
        **QUICK,
    ),
}


def make_track(directory):
    """In which no column is all one value, and no two are alike that could be confused."""
    rng = np.random.default_rng(0)
    angle = 2 * np.pi * np.arange(24) / 5 / 3
    track = make_moving_track((20 * np.column_stack([np.sin(angle), np.cos(angle)])).round(), 5)
    track.frame[:] += 7
    track.time[:] += 7 / 5
    for row, part in enumerate([*POSE_PARTS, "gaze"], 1):
        set_part(track, part, slice(None), track[part].round())
        set_part(track, part, row, None)
        track[f"{part}_origin"][row + 1] = Origin.TRACKED
        track[f"{part}_confidence"][row + 1 :] = rng.random(23 - row).round(2)
    for name in ("frame", *POSE_PARTS):
        track[f"{name}_flag"][:] = rng.choice(list(UdivaFlag), 24)
    track["other_wrists"][10:] = (1200, 400), (1100, 410)
    track["gaze_quality"][3], track["masked"][0], track.valid[1] = 2, True, False
    track.offset = -1.25
    repair_track_inplace(track, RepairSettings())
    rows = [(tuple(POSE_PARTS), "correct", 7, 14), (("face",), "mild", 15, 16)]
    rows += [(("body",), "severe", 17, 17), (HANDS, "switched", 18, 18)]
    rows += [(HANDS[:1], "interpolate", 10, 10), (HANDS[1:], "not_visible", 20, 21)]
    labels = tuple(Label(*row, True, number) for number, row in enumerate(rows, 2))
    apply_labels(track, Labels("labels.csv", labels))
    smooth_track_inplace(track, SmoothSettings())
    parquet.save_track(track, directory / "track.parquet")
    # From the arrays in memory, so that the reader has no say in what is expected of it.
    facts = {name: value for name, value in vars(track).items() if name != "columns"}
    (directory / "expected.json").write_text(
        json.dumps(facts | {"columns": digests(track.columns)}, indent=1) + "\n"
    )


def make_models(directory):
    with tempfile.TemporaryDirectory() as temp_directory:
        tracks = [
            replace(
                save_track_file(
                    Path(temp_directory),
                    f"{n // 2}/talk/{n}",
                    make_swaying_track(20, phase=n),
                    split,
                ),
                metadata={"age": str(20 + 5 * n), "language": ["Catalan", "Spanish"][n % 2]},
            )
            for n, split in enumerate(["train"] * 4 + ["val"] * 2)
        ]
        for name, settings in MODELS.items():
            train.train_model(name, tracks, directory / name, settings, seed=0, device="cpu")
            shutil.rmtree(get_resume_directory(directory / name), ignore_errors=True)
            np.savez(
                directory / f"{name}.npz",
                **compute_forecasts(store.load_model(directory / name), directory),
            )


if __name__ == "__main__":
    for make, name in [
        (make_track, f"track-{parquet.FORMAT_VERSION}"),
        (make_models, f"models-{store.FORMAT_VERSION}"),
    ]:
        if not (HERE / name).exists():
            make(HERE / name)
