"""Real TensorFlow and detectron2 under the workflow. They take gigabytes, so CI leaves this out.

conda env create --prefix .envs/metrabs --file envs/metrabs.yaml
conda env create --prefix .envs/100doh --file envs/100doh.yaml
pytest tests/environments/check_children.py
"""

import subprocess
from pathlib import Path

import checkpoints
import numpy as np
import yaml
from support import ROOT, make_still_track, run_dyadcast, write_lossless_video

from dyadcast import load
from dyadcast.track import Origin, is_present

INTERPRETERS = {name: str(ROOT / ".envs" / name / "bin/python") for name in ("metrabs", "100doh")}


def test_both_children_run_in_their_environments(tmp_path):
    weights = tmp_path / "weights"
    weights.mkdir()
    body = make_still_track(1, size=(640, 360)).body[0]
    body[18:20] += 300  # long forearms reach any box
    checkpoints.write_metrabs_people(weights, [body])
    checkpoints.write_frankmocap(weights)
    for name, script in {"metrabs": "saved_model.py", "100doh": "hand_detector.py"}.items():
        subprocess.run([INTERPRETERS[name], Path(__file__).with_name(script), weights], check=True)
    images = np.array([checkpoints.create_texture()] * 3)
    images[1, 0, 0] = 255
    write_lossless_video(tmp_path / "clip.mkv", images)
    (tmp_path / "sheet.csv").write_text("session,task,participant,source\n1,talk,a,clip.mkv")
    extract = {"face": "none", "gaze": "none", "body": "metrabs", "hands": "frankmocap"}
    extract |= {"hand_boxes": "100doh", "interpreters": INTERPRETERS, "batch_size": 2}
    config = {"recordings": "sheet.csv", "weights": "weights", "extract": extract}
    (tmp_path / "overrides.yaml").write_text(yaml.safe_dump(config))
    result = run_dyadcast("run", "tracks", "--configfile", "overrides.yaml", cwd=tmp_path)
    assert result.returncode == 0, result.stdout
    track = load(tmp_path / "results/tracks/1/talk/a.parquet")
    assert track["body_origin"].tolist() == [Origin.DETECTED, Origin.TRACKED, Origin.DETECTED]
    np.testing.assert_allclose(track.body[..., :2], [body[:, :2]] * 3, atol=0.01)
    raw = load(next(tmp_path.glob("results/detected/*/*.parquet")))
    assert is_present(raw.left_hand).tolist() == [True, False, True]
