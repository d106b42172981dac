"""Summaries of every stage's output on one small study, which guard the stages' versions.

After a change of an output, increment its stage in src/dyadcast/stages/versions.py, and run:

    python tests/stage_outputs.py
"""

import json
import re
import sys
import tempfile
import zlib
from collections import defaultdict
from pathlib import Path

import numpy as np
from safetensors.numpy import load_file
from support import make_swaying_track, read_images, run_dyadcast, set_part, write_lossless_video

from dyadcast import load
from dyadcast.io import demo, parquet
from dyadcast.io.downloads import fetch_assets
from dyadcast.stages.versions import VERSIONS

SNAPSHOT = Path(__file__).with_suffix(".json")
RELATIVE_TOLERANCE = 1e-3  # for other processors
_NUMBER = re.compile(r"-?\d+(?:\.\d+)?(?:e-?\d+)?")
_CONFIG = {
    "recordings": "sheet.csv",
    "extract": {"precision": "f32"},
    "compare": ["linear_prop", "tcn_mlp", "dyadnet"],
    "experiments": {"tcn_mlp": {"width": 0.016, "batch_size": 8, "validation_metric": "loss"}},
    "train": {"max_steps": 3, "device": "cpu"},
    "segments": {"clusters": 2},
    "challenge": {"experiments": ["linear_prop"]},
    "exports": ["csv"],
}


def run_study(directory):
    rng = np.random.default_rng(0)
    rows = ["session,task,participant,split,source", "9,talk,video,train,video.mkv"]
    video = fetch_assets([demo.CLOSE_UP])[demo.CLOSE_UP.name]
    write_lossless_video(directory / "video.mkv", read_images(video, range(8)))
    for index, split in enumerate(["train", "train", "test"]):
        track = make_swaying_track(12, phase=index)
        for part in "face", "body", "left_hand", "right_hand":
            set_part(track, part, slice(None), track[part] + rng.normal(size=track[part].shape))
        set_part(track, "left_hand", slice(20, 23), None)
        parquet.save_track(track, directory / f"{index}.parquet")
        rows.append(f"{index},talk,p{index},{split},{index}.parquet")
    (directory / "sheet.csv").write_text("\n".join(rows))
    (directory / "config.yaml").write_text(json.dumps(_CONFIG))
    result = run_dyadcast("run", "--configfile", "config.yaml", cwd=directory, module="forking")
    assert result.returncode == 0, result.stdout


def summarise_outputs(results):
    """Return, by rule, the count and the absolute sum of the finite values of each array."""
    summaries = defaultdict(list)
    for record_file in sorted((results / ".records").rglob("*.json")):
        record = json.loads(record_file.read_bytes())
        output = results / record_file.relative_to(results / ".records").with_suffix("")
        for file in [output / name for name in record["files"]] or [output]:
            for values in _read_arrays(file):
                finite = values[np.isfinite(values)].astype(float)
                summaries[record["rule"]] += [finite.size, float(f"{np.abs(finite).sum():.6g}")]
    return dict(sorted(summaries.items()))


def list_changed_rules(old, new):
    def is_unchanged(rule):
        old_values, new_values = old.get(rule, []), new.get(rule, [])
        is_comparable = len(old_values) == len(new_values)
        return is_comparable and np.allclose(old_values, new_values, RELATIVE_TOLERANCE, 1e-3)

    return [rule for rule in sorted(old.keys() | new.keys()) if not is_unchanged(rule)]


def _read_arrays(file):
    if file.suffix == ".parquet":
        track = load(file)
        return [track[name] for name in ("face", "body", "left_hand", "right_hand", "gaze")]
    if file.suffix == ".npz":
        arrays = [array for array in np.load(file).values() if array.dtype.kind in "fi"]
        return [np.concatenate([array.ravel() for array in arrays])]
    if file.suffix == ".safetensors":
        return [np.concatenate([[], *(array.ravel() for array in load_file(file).values())])]
    if file.suffix == ".csv":
        return [np.array(_NUMBER.findall(file.read_text()), float)]
    if file.suffix == ".html":  # its words, without images, data and versions
        text = re.sub(
            r'"data:[^"]*"|<script type="application/json".*?</script>', "", file.read_text()
        )
        return [np.array([zlib.crc32("".join(sorted({*re.findall("[a-z]{4,}", text)})).encode())])]
    return []


def record_snapshot():
    with tempfile.TemporaryDirectory() as name:
        run_study(Path(name))
        outputs = summarise_outputs(Path(name, "results"))
    if SNAPSHOT.exists():
        old = json.loads(SNAPSHOT.read_bytes())
        changed = list_changed_rules(old["outputs"], outputs)
        if changed and old["versions"] == VERSIONS:
            sys.exit(f"The outputs of {', '.join(changed)} have changed, but no version has.")
    lines = [f"  {json.dumps(rule)}: {json.dumps(values)}" for rule, values in outputs.items()]
    body = ",\n".join(lines)
    SNAPSHOT.write_text(f'{{"versions": {json.dumps(VERSIONS)},\n"outputs": {{\n{body}\n}}}}\n')


if __name__ == "__main__":
    record_snapshot()
