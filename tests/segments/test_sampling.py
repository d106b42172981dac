"""Motion histograms, clustering and the choice of segments."""

import json

import numpy as np
import pytest
import yaml
from support import (
    ROOT,
    make_moving_track,
    make_still_track,
    make_swaying_track,
    read_csv,
    save_track_file,
    set_part,
)

from dyadcast import DyadcastError
from dyadcast.config import SegmentSettings, parse_config
from dyadcast.forecast.training_set import TrainingSet
from dyadcast.segments.sampling import (
    Candidates,
    FeatureReservoir,
    MotionHistograms,
    choose_segments,
    sample_greedily,
)
from dyadcast.segments.windows import Poses
from dyadcast.stages import segments
from dyadcast.track import Quality


def create_histograms(*tracks):
    candidates = Candidates.from_poses(
        [Poses.from_track(track) for track in tracks], SegmentSettings()
    )
    return MotionHistograms(candidates, with_correct=False), candidates.end_indices


def create_random_walk(seed, row_count=500):
    rng = np.random.default_rng(seed)
    speeds = rng.normal(0, 4, (row_count // 50, 2)).repeat(50, axis=0)
    return make_moving_track(speeds.cumsum(axis=0))


@pytest.mark.parametrize("scale", [1, 3])
def test_histograms_match_a_worked_example(scale):
    """The motion is 3.5 px per frame rightwards, then 7 downwards in the predicted frames."""
    velocities = np.array([(3.5, 0)] * 101 + [(0, 7)] * 50) * scale
    track = make_moving_track(velocities.cumsum(axis=0), size=(1280 * scale, 720 * scale))
    set_part(track, "right_hand", slice(126, None), None)
    histograms, _ = create_histograms(track)
    features = histograms.compute_features(np.array([100]))[0]
    assert len(features) == 2 * 4888
    (observed, partner_features), (predicted, _) = features.reshape(2, 2, -1)
    assert not partner_features.any()
    assert (observed[-2:].tolist(), predicted[-2:].tolist()) == ([1, 1], [1, 0.5])
    observed, predicted = (half[:-2].reshape(74, 3, 11) for half in (observed, predicted))
    # An angle of 0 is in the sixth of 11 bins, and 90 degrees in the ninth.
    assert (observed[:34, 1, 5] == 1).all()
    assert (observed[34:, 0, 5] == 1).all()
    assert (predicted[:34, 2, 8] == 1).all()
    assert (predicted[34:54, 1, 8] == 1).all()
    assert (observed.sum(), predicted.sum()) == (74, 64)


def test_nearest_centres_match_direct_distances():
    histograms, end_indices = create_histograms(create_random_walk(0), create_random_walk(1))
    features = histograms.compute_features(end_indices)
    centres = features[::45] * np.random.default_rng(0).uniform(0.9, 1, (8, 1)).astype(np.float32)
    expected = np.array([np.linalg.norm(features - centre, axis=1) for centre in centres]).argmin(0)
    assert histograms.find_nearest_centres(end_indices, centres).tolist() == expected.tolist()


def test_reservoir_is_bounded_and_uniform_across_recordings():
    reservoir, rng = FeatureReservoir(200), np.random.default_rng(0)
    handless = make_still_track(1149)
    set_part(handless, "left_hand", slice(None), None)
    reservoir.add_segments(*create_histograms(handless), rng)
    reservoir.add_segments(*create_histograms(make_still_track(3149)), rng)
    assert len(reservoir) == 200
    assert reservoir.get_features()[:, 74 * 33].mean() == pytest.approx(0.75, abs=0.08)


@pytest.mark.parametrize("seed", range(10))
def test_greedy_sample_is_non_overlapping_and_maximal(seed):
    rng = np.random.default_rng(seed)
    end_indices = np.flatnonzero(rng.random(3000) < 0.7)
    clusters = rng.integers(0, 4, len(end_indices))
    chosen = end_indices[sample_greedily(end_indices, clusters, np.bincount(clusters), rng)]
    assert np.diff(chosen).min() >= 150
    assert np.abs(end_indices[:, None] - chosen).min(axis=1).max() < 150


@pytest.mark.parametrize("seed", range(5))
def test_smallest_cluster_has_priority(seed):
    end_indices, clusters = np.arange(200), np.zeros(200, int)
    clusters[100] = 1
    rng = np.random.default_rng(seed)
    assert sample_greedily(end_indices, clusters, np.array([199, 1]), rng).tolist() == [100]


@pytest.mark.slow
def test_segment_list_has_both_partners_and_depends_only_on_the_seed(tmp_path):
    tracks = [
        save_track_file(
            tmp_path, f"{session}/talk/{session}{n}", create_random_walk(seed + n, 1000), split
        )
        for seed, session, split in ((0, "01", "train"), (2, "02", "test"))
        for n in (1, 2)
    ]

    def sample_rows(name, tracks, seed):
        segments.sample_segments(
            tracks,
            ["test"],
            [],
            tmp_path / name,
            SegmentSettings(clusters=3, cluster_sample=100),
            seed,
        )
        return read_csv(tmp_path / name / "test.csv")

    rows = sample_rows("a", tracks, 0)
    assert rows == sample_rows("b", tracks[::-1], 0)
    assert rows != sample_rows("c", tracks, 1)
    assert [row["participant"] for row in rows] == ["021", "022"] * (len(rows) // 2)
    assert {int(row["end"]) - int(row["init"]) for row in rows} == {49}
    counts = json.loads((tmp_path / "a/summary.json").read_text())["splits"]["test"]
    assert (sum(counts["candidates"]), 2 * sum(counts["sampled"])) == (851, len(rows))


def create_correct_track(row_count=400):
    track = make_still_track(row_count)
    for part in ("face", "body", "left_hand", "right_hand"):
        track[f"{part}_quality"][:] = Quality.CORRECT
    return track


@pytest.mark.parametrize(
    ("mild_parts", "absent_parts", "is_kept"),
    [
        ([], [], True),
        (["face"], [], False),
        (["body"], [], False),
        (["left_hand"], [], True),
        (["left_hand", "right_hand"], [], False),
        (["left_hand"], ["right_hand"], False),
        ([], ["left_hand", "right_hand"], True),
    ],
)
def test_correct_only_applies_to_both_partners(mild_parts, absent_parts, is_kept):
    partner = create_correct_track()
    for part in mild_parts:
        partner[f"{part}_quality"][200] = Quality.MILD
    for part in absent_parts:
        set_part(partner, part, 200, None)
    settings = SegmentSettings(correct_only=True, keep_appearing_hands=True)
    candidates = Candidates.from_poses(
        [Poses.from_track(create_correct_track()), Poses.from_track(partner)], settings
    )
    assert candidates.end_indices.tolist() == [
        s for s in range(99, 350) if is_kept or not 150 <= s < 300
    ]


def test_unlabelled_frames_are_not_correct_and_labels_add_eight_features():
    settings = SegmentSettings(correct_only=True)
    assert not len(
        Candidates.from_poses([Poses.from_track(make_still_track(200))], settings).end_indices
    )
    track = create_correct_track(150)
    track["left_hand_quality"][:25] = Quality.SEVERE
    candidates = Candidates.from_poses([Poses.from_track(track)] * 2, settings)
    (features,) = MotionHistograms(candidates, with_correct=True).compute_features(
        candidates.end_indices
    )
    assert len(features) == 9784
    assert features.reshape(4, -1)[:, -2].tolist() == [0.75, 0.75, 1, 1]


@pytest.mark.slow
def test_clusters_do_not_depend_on_the_test_split(tmp_path):
    def compute_inertias(seed):
        tracks = [
            save_track_file(tmp_path, "1/t/a", create_random_walk(0), "val"),
            save_track_file(tmp_path, "2/t/b", create_random_walk(seed), "test"),
        ]
        settings = SegmentSettings(clusters=4, fit_on="val", inertia_curve=4)
        segments.sample_segments(tracks, ["val", "test"], [], tmp_path / f"out{seed}", settings, 0)
        return json.loads((tmp_path / f"out{seed}/summary.json").read_text())["inertia"]

    inertias = compute_inertias(1)
    assert inertias == compute_inertias(2)
    assert inertias == sorted(inertias, reverse=True)


def test_stride_method_lists_evenly_spaced_windows(tmp_path):
    tracks = [save_track_file(tmp_path, "1/t/a", make_still_track(200, rate=30), "test")]
    segments.sample_segments(
        tracks, ["test"], [], tmp_path / "out", SegmentSettings(method="stride"), 0
    )
    frames = [(int(row["init"]), int(row["end"])) for row in read_csv(tmp_path / "out/test.csv")]
    assert frames == [(125, 184), (131, 190), (137, 196)]


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("9,t,120,169", "9/t is not among the recordings"),
        ("1,t,180,229", "1/t/a has no frames 179 to 229"),
        ("1,t,120,130", "init to end should last 2 s"),
        ("1,t,1.5,130", "init, end and cluster should be non-negative integers"),
    ],
)
def test_rejects_invalid_published_list(tmp_path, row, message):
    (tmp_path / "list.csv").write_text(f"session,task,init,end\n1,t,100,149\n{row}")
    tracks = [save_track_file(tmp_path, "1/t/a", make_still_track(200), "test")]
    settings = SegmentSettings(method="published")
    with pytest.raises(DyadcastError, match=rf"list\.csv: row 3: {message}"):
        segments.sample_segments(
            tracks, ["test"], [tmp_path / "list.csv"], tmp_path / "out", settings, 0
        )
    assert not (tmp_path / "out").exists()


def test_udiva_config_scores_but_does_not_train_on_appearing_hands(tmp_path):
    """As in the thesis's sections V and VII."""
    config = parse_config(yaml.safe_load((ROOT / "config/udiva.yaml").read_bytes()))
    appearing = make_swaying_track(6)  # exactly one window
    set_part(appearing, "left_hand", slice(90, 110), None)
    scored = save_track_file(tmp_path, "1/talk/a", appearing, "val")
    for settings in config.segments, config.segment_lists["resampled"]:
        settings = settings.model_copy(update={"correct_only": False})
        windows, _ = choose_segments([scored], None, settings, 0)
        assert [(window.init, window.end) for window in windows] == [(100, 149)]

    tracks = [save_track_file(tmp_path, "2/talk/b", appearing, "train")]
    tracks += [
        save_track_file(tmp_path, f"{s}/talk/{s}", make_swaying_track(7), s)
        for s in ("train", "val")
    ]
    training_set = TrainingSet(tracks, config.train, 0)
    assert len(training_set.train) == 26  # those of the 7 s track
    assert np.isfinite(np.asarray(training_set.get_batch(training_set.train).observed)).all()
