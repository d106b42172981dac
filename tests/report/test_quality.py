"""The ranking of tracks by their anomalies."""

import json
from pathlib import Path

import numpy as np
from support import make_still_track, make_swaying_track, save_track_file, set_part

from dyadcast.config import ExtractSettings, KeypointSettings, RepairSettings, SmoothSettings
from dyadcast.corpus import Person, Source
from dyadcast.io import parquet
from dyadcast.report.quality import compute_coverage_rows, rank_tracks_by_anomalies
from dyadcast.skeleton import POSE_PARTS
from dyadcast.stages import finish
from dyadcast.stages.arguments import FinishOptions
from dyadcast.track import Quality


def test_tracks_are_ranked_by_their_worst_anomaly(tmp_path):
    tracks = {
        name: make_swaying_track(10) for name in ("clean", "swap", "labelled", "faceless", "empty")
    }
    for name in ("swap", "labelled"):
        tracks[name].swap_hands(slice(50, 60))
    tracks["labelled"]["left_hand_quality"][50:60] = Quality.SEVERE
    set_part(tracks["faceless"], "face", slice(100, None), None)
    for part in (*POSE_PARTS, "gaze"):
        set_part(tracks["empty"], part, slice(None), None)
    files = [
        save_track_file(tmp_path, f"1/t/{name}", track, None) for name, track in tracks.items()
    ]
    ranked = rank_tracks_by_anomalies(file.path for file in files)
    assert [(item.track, [*item.counts]) for item in ranked] == [
        ("1/t/empty", ["No person detected"]),
        ("1/t/faceless", ["Face in 40% of frames", "Face is missing"]),
        ("1/t/swap", ["Left and right hands swapped"]),
    ]
    counts = {
        row["participant"]: (row["swaps"], row["long_gaps"]) for row in compute_coverage_rows(files)
    }
    assert {name for name in counts if any(counts[name])} == {"swap", "faceless"}
    assert (counts["swap"], counts["faceless"]) == ((1, 0), (0, 1))


def test_missing_face_is_an_anomaly_only_if_the_source_provides_faces(tmp_path):
    Path("openpose").mkdir()
    body = np.column_stack([make_still_track(1).body[0, :18, :2], np.ones(18)])
    for frame in range(50):
        body[:, 0] += 0.5  # a motionless person would be an anomaly
        people = [{"pose_keypoints_2d": body.ravel().tolist()}]
        Path(f"openpose/{frame}_keypoints.json").write_text(json.dumps({"people": people}))
    source, imported = Source((Path("openpose"),), 25, (1280, 720)), tmp_path / "1/t/a.parquet"
    finish.import_keypoints(
        source,
        Person(),
        imported,
        FinishOptions(),
        KeypointSettings(),
        RepairSettings(),
        SmoothSettings(),
    )
    assert parquet.load_track(imported).coverage()["face"] == 0
    extracted = make_still_track(50)
    extracted.provenance["detect"] = {"frames": 50, "settings": ExtractSettings().model_dump()}
    paths = [imported, save_track_file(tmp_path, "1/t/b", extracted, None).path]
    set_part(extracted, "face", slice(None), None)
    paths.append(save_track_file(tmp_path, "1/t/c", extracted, None).path)
    assert [item.track for item in rank_tracks_by_anomalies(paths)] == ["1/t/c"]
