"""Recovery of known offsets and drifts, from real audio through simulated microphones."""

import av
import numpy as np
import pytest
from scenes import RATE, create_black_frames, simulate_microphone, write_video_with_audio
from scipy import signal
from support import make_still_track, read_csv

from dyadcast import DyadcastError, load
from dyadcast.config import SmoothSettings
from dyadcast.corpus import Label, Labels
from dyadcast.io.audio import read_audio
from dyadcast.io.tables.sheet import read_sheet
from dyadcast.prepare.audio_offset import match_audio
from dyadcast.prepare.sync import sync_sheet
from dyadcast.stages.export import export
from dyadcast.stages.finish import FinishOptions, finish_track
from dyadcast.track import Quality

FRAME_SECONDS = 1 / 60
HEADER = "session,task,participant,source,offset,drift_ppm\n"


@pytest.fixture(scope="module")
def piano(pianist_video):
    return read_audio([pianist_video], RATE, [0])


@pytest.fixture(scope="module")
def speech(shared_data):
    return [
        read_audio([shared_data / f"video/latentsync_demo{n}.mp4"], RATE, [0]) for n in (1, 2, 3)
    ]


def slice_audio(samples, start, end):
    return samples[round(start * RATE) : round(end * RATE)]


def write_camera_file(path, samples, seed):
    return write_video_with_audio(
        path, create_black_frames(round(len(samples) / RATE)), 1, simulate_microphone(samples, seed)
    )


def sync_offsets(sheet, overwrite=False, dry_run=False):
    sync_sheet(sheet, overwrite, dry_run, print)
    return [entry.offset or 0 for entry in read_sheet(sheet)]


@pytest.mark.parametrize(("start", "end"), [(0, 50), (13.337, 50), (31, 45)])
@pytest.mark.slow
def test_speech_offset_is_within_one_frame_in_both_directions(speech, start, end):
    scene = np.concatenate(speech)
    first, second = (
        simulate_microphone(slice_audio(scene, 0, 42), 1),
        0.05 * simulate_microphone(slice_audio(scene, start, end), 2),
    )
    assert match_audio(first, second).offset == pytest.approx(start, abs=FRAME_SECONDS)
    assert match_audio(second, first).offset == pytest.approx(-start, abs=FRAME_SECONDS)


@pytest.mark.slow
def test_rejects_unrelated_silent_short_and_looped_audio(speech, piano):
    loop = np.tile(slice_audio(piano, 10, 18), 4)
    for first, second, message in [
        (speech[1], speech[2], "too weak"),
        (slice_audio(piano, 0, 45), slice_audio(piano, 48, 95), "too weak"),
        (speech[1], 0 * speech[1], "silent"),
        (speech[1], slice_audio(speech[1], 0, 4), "at least 6 s"),
        (
            simulate_microphone(loop, 1),
            simulate_microphone(slice_audio(loop, 3, 19), 2),
            "matches at both",
        ),
    ]:
        with pytest.raises(DyadcastError, match=message):
            match_audio(first, second)


def test_measures_drift(piano):
    slow = signal.resample_poly(piano[5 * RATE :], 1999, 2000)  # its clock loses 0.5 ms a second
    match = match_audio(simulate_microphone(piano, 1), simulate_microphone(slow, 2))
    assert match.drift == pytest.approx(0.0005 * len(slow) / RATE, abs=0.005)
    assert match.offset == pytest.approx(5 + match.drift / 2, abs=0.005)


@pytest.mark.slow
def test_writes_matched_offsets_and_reports_failures(piano, tmp_path):
    write_camera_file(tmp_path / "a1.mp4", slice_audio(piano, 0, 8), 1)
    write_camera_file(tmp_path / "a2.mp4", slice_audio(piano, 8, 20), 1)
    write_camera_file(tmp_path / "b.mp4", slice_audio(piano, 6.5, 20), 2)
    write_camera_file(tmp_path / "other.mp4", slice_audio(piano, 60, 75), 3)
    write_video_with_audio(tmp_path / "mute.mp4", create_black_frames(2), 1)
    sheet = tmp_path / "sheet.csv"
    rows = ["session,task,participant,source,offset,region"]
    rows += ["1,t,z,a1.mp4|a2.mp4,,", "1,t,y,b.mp4,,", "2,t,z,b.mp4,,", "2,t,y,other.mp4,,"]
    rows += ["3,t,z,b.mp4,,", "3,t,y,mute.mp4,,", "4,t,z,b.mp4,1,", "4,t,y,a2.mp4,,"]
    rows += ["5,t,z,b.mp4,,left", "5,t,y,b.mp4,,right"]
    sheet.write_text("\n".join(rows))
    with pytest.raises(DyadcastError, match=r"(?s)2/t: .*other.mp4: .* weak.*mute.mp4: has no"):
        sync_offsets(sheet)
    offsets = [entry.offset or 0 for entry in read_sheet(sheet)]
    assert offsets == pytest.approx([0, 6.5, 0, 0, 0, 0, 1, 0, 0, 0], abs=FRAME_SECONDS)

    sheet.write_text("\n".join([rows[0], *rows[7:9]]))
    assert sync_offsets(sheet, overwrite=True, dry_run=True) == [1, 0]
    assert sync_offsets(sheet, overwrite=True) == pytest.approx([1, 2.5], abs=FRAME_SECONDS)


def write_audio_tracks(path, tracks):
    """Write a video with an audio track per (channels, samples) array."""
    with av.open(path, "w") as container:
        video = container.add_stream("ffv1", 25)
        video.codec_context.width = video.codec_context.height = 32
        layouts = ["mono" if len(channels) == 1 else "stereo" for channels in tracks]
        streams = [container.add_stream("flac", RATE, layout=layout) for layout in layouts]
        container.mux(video.encode(av.VideoFrame.from_ndarray(create_black_frames(1)[0], "rgb24")))
        for stream, layout, channels in zip(streams, layouts, tracks, strict=True):
            frame = av.AudioFrame.from_ndarray(np.array(channels, np.float32), "fltp", layout)
            frame.sample_rate, frame.pts = RATE, 0
            container.mux(stream.encode(frame))
            container.mux(stream.encode())
    return path


def sync_rows(sheet, rows):
    sheet.write_text(HEADER + rows)
    sync_sheet(sheet, True, False, print)
    return read_sheet(sheet)


@pytest.mark.parametrize("layout", ["silent first", "noisy first", "opposite phase", "right only"])
@pytest.mark.slow
def test_finds_offset_on_any_track_and_channel(piano, tmp_path, layout):
    audio = simulate_microphone(piano[3 * RATE : 18 * RATE], 2)
    noise = np.random.default_rng(0).normal(0, 0.1, len(audio))
    tracks = {
        "silent first": [[0 * audio], [audio]],
        "noisy first": [[noise], [audio, audio]],
        "opposite phase": [[audio, -audio]],
        "right only": [[0 * audio, audio]],
    }[layout]
    write_audio_tracks(tmp_path / "a.mkv", [[simulate_microphone(piano[: 18 * RATE], 1)]])
    write_audio_tracks(tmp_path / "b.mkv", tracks)
    _, second = sync_rows(tmp_path / "sheet.csv", "1,t,a,a.mkv,,\n1,t,b,b.mkv,,")
    assert second.offset == pytest.approx(3, abs=0.005)
    assert second.drift_ppm is None


def test_default_audio_is_audible_track_without_phase_cancellation(tmp_path):
    left, right = np.random.default_rng(0).uniform(-0.5, 0.5, (2, RATE))
    path = write_audio_tracks(tmp_path / "a.mkv", [[0.001 * right], [left, -left]])
    np.testing.assert_allclose(read_audio([path], RATE, [0]), left, atol=1e-3)
    path = write_audio_tracks(tmp_path / "b.mkv", [[left, right]])
    np.testing.assert_allclose(read_audio([path], RATE, [0]), (left + right) / 2, atol=1e-3)


@pytest.mark.parametrize(
    ("sample_count", "first_offset", "first_drift_ppm"), [(1999, 0, 0), (2002, 2, 300)]
)
@pytest.mark.slow
def test_partners_align_at_both_ends(piano, tmp_path, sample_count, first_offset, first_drift_ppm):
    """The second camera starts 5 s late, and records `sample_count` samples per 2000."""
    resampled = signal.resample_poly(piano[5 * RATE :], sample_count, 2000)
    write_audio_tracks(tmp_path / "a.mkv", [[simulate_microphone(piano, 1)]])
    write_audio_tracks(tmp_path / "b.mkv", [[simulate_microphone(resampled, 2)]])
    rows = f"1,t,a,a.mkv,{first_offset},{first_drift_ppm}\n1,t,b,b.mkv,,"
    entries = sync_rows(tmp_path / "sheet.csv", rows)

    event_times = np.array([5.0, 50, 97])
    source_times = event_times, (event_times - 5) * sample_count / 2000
    shared_times = []
    for entry, times in zip(entries, source_times, strict=True):
        track, path = make_still_track(3), tmp_path / f"{entry.key.participant}.parquet"
        track.time[:] = times
        finish_track(
            track, path, FinishOptions(entry.offset, drift_ppm=entry.drift_ppm), SmoothSettings()
        )
        export(path, path.with_suffix(".csv"))
        shared_times.append(
            [float(row["shared_time"]) for row in read_csv(path.with_suffix(".csv"))]
        )
    assert shared_times[1] == pytest.approx(shared_times[0], abs=0.01)


def test_overwrite_resets_unmeasured_drift(piano, tmp_path):
    for seed, name in enumerate("ab"):
        write_video_with_audio(
            tmp_path / f"{name}.mp4",
            create_black_frames(2),
            25,
            simulate_microphone(piano[: 15 * RATE], seed),
        )
    _, second = sync_rows(tmp_path / "sheet.csv", "1,t,a,a.mp4,,\n1,t,b,b.mp4,1,80")
    assert (second.offset, second.drift_ppm) == pytest.approx((0, 0), abs=0.005)


@pytest.mark.parametrize(("drift_ppm", "scale"), [(None, 1.01), (10_000, 1.01), (0, 1)])
def test_drift_is_applied_once_and_after_labels(tmp_path, drift_ppm, scale):
    first, second = tmp_path / "first.parquet", tmp_path / "second.parquet"
    finish_track(make_still_track(250), first, FinishOptions(drift_ppm=10_000), SmoothSettings())
    labels = Labels("labels", (Label(("face",), "severe", 8, 9, False, 2),))
    finish_track(
        load(first),
        second,
        FinishOptions(labels=labels, drift_ppm=drift_ppm),
        SmoothSettings(),
    )
    track = load(second)
    assert track.time == pytest.approx(np.arange(250) / 25 * scale)
    assert track.frame[track["face_quality"] == Quality.SEVERE].tolist() == list(range(200, 225))


@pytest.mark.slow
def test_corrupt_video_with_separate_audio_fails_only_its_pair(piano, tmp_path):
    write_camera_file(tmp_path / "a.mp4", slice_audio(piano, 0, 15), 1)
    write_camera_file(tmp_path / "b.mp4", slice_audio(piano, 2, 15), 2)
    (tmp_path / "corrupt.mp4").write_text("not a video")
    sheet = tmp_path / "sheet.csv"
    rows = ["session,task,participant,source,audio", "1,t,a,a.mp4,", "1,t,b,b.mp4,"]
    rows += ["2,t,a,a.mp4,", "2,t,b,corrupt.mp4,b.mp4"]
    sheet.write_text("\n".join(rows))
    with pytest.raises(DyadcastError, match=r"corrupt\.mp4"):
        sync_offsets(sheet)
    offsets = [entry.offset for entry in read_sheet(sheet)]
    assert offsets == [None, pytest.approx(2, abs=FRAME_SECONDS), None, None]
