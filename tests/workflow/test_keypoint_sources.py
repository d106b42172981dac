"""What a run reads of keypoint files, and how it rejects them."""

import json
from pathlib import Path

import numpy as np
import pytest
from support import make_still_track, run_dyadcast

from dyadcast import DyadcastError, load
from dyadcast.io.time_range import select_frame_files, select_rows
from dyadcast.study.study import Study

HEADER = "session,task,participant,source,fps,size,start,end\n"


@pytest.mark.slow
def test_run_reads_only_the_requested_range_of_an_openpose_directory(tmp_path):
    body = np.column_stack([make_still_track(1).body[0, :18, :2], np.ones(18)])
    content = json.dumps({"people": [{"pose_keypoints_2d": body.ravel().tolist()}]})
    (tmp_path / "openpose").mkdir()
    files = [tmp_path / f"openpose/a_{frame:012d}_keypoints.json" for frame in range(100)]
    for frame, file in enumerate(files):
        if 25 <= frame < 50:
            file.write_text(content)
        else:
            file.symlink_to("absent")  # fails if it is opened
    (tmp_path / "sheet.csv").write_text(f"{HEADER}1,talk,a,openpose,25,1280x720,1,2")
    command = "run", "tracks", "--config", "recordings=sheet.csv"
    result = run_dyadcast(*command, cwd=tmp_path)
    assert result.returncode == 0, result.stdout
    assert load(tmp_path / "results/tracks/1/talk/a.parquet").frame.tolist() == [*range(25, 50)]

    files[50].unlink()
    files[50].write_text(content)
    assert "rule finish" not in run_dyadcast(*command, "--dry-run", cwd=tmp_path).stdout
    files[49].write_text(content + " ")
    assert "rule finish" in run_dyadcast(*command, "--dry-run", cwd=tmp_path).stdout


def test_hashed_files_match_the_imported_rows():
    rng, frames = np.random.default_rng(0), np.arange(300)
    names = [f"clip_7_{frame}_keypoints.json" for frame in frames]
    for fps in 25, 30000 / 1001, 60:
        for first, stop in np.sort(rng.choice(frames, (20, 2), replace=False)).tolist():
            for start, end in (first / fps, stop / fps), (None, stop / fps), (first / fps, None):
                expected = names[select_rows(Path(), frames / fps, start, end)]
                assert select_frame_files([*names, "notes.txt"], fps, start, end) == expected


def test_all_invalid_headers_are_reported_before_any_job(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.savez("shape.npz", keypoints=np.zeros((5, 17, 3)))
    np.savez("name.npz", points=np.zeros((5, 133, 3)))
    for name in "text.npz", "text.parquet", "columns.csv":
        Path(name).write_text("a,b,c\n1,2,3\n")
    causes = {
        "shape.npz": "keypoints has the shape (5, 17, 3), not (frames, 133, 3)",
        "name.npz": "has no array named keypoints",
        "text.npz": "is not a readable .npz file",
        "text.parquet": "not a readable dyadcast track",
        "columns.csv": "is not MediaPipe CSV, which has the columns time and X_NOSE",
    }
    rows = [f"{index},talk,p{index},{name},25,1280x720,," for index, name in enumerate(causes)]
    Path("sheet.csv").write_text(HEADER + "\n".join(rows))
    with pytest.raises(DyadcastError) as caught:
        Study({"recordings": "sheet.csv"})
    for row, (name, cause) in enumerate(causes.items(), 2):
        assert f"row {row}: source: {name}: {cause}" in str(caught.value)
