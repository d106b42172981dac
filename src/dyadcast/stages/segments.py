"""Segment lists: the windows of final tracks on which models are scored."""

import logging
from collections import defaultdict
from pathlib import Path
from typing import Any

import numpy as np

from dyadcast.config import DEFAULT_PROTOCOL, EvaluationProtocol, SegmentSettings
from dyadcast.corpus import TrackFile
from dyadcast.errors import raise_problems
from dyadcast.io import parquet
from dyadcast.io.atomic import write_atomically, write_json
from dyadcast.io.tables.segment_list import SegmentRecord, read_segment_list, write_segment_list
from dyadcast.runtime.provenance import get_package_versions
from dyadcast.segments.sampling import choose_segments, fit_centres

log = logging.getLogger(__name__)

_DURATION_TOLERANCE = 0.11  # seconds


def sample_segments(
    tracks: list[TrackFile],
    splits: list[str],
    published: list[Path],
    out: Path,
    settings: SegmentSettings,
    seed: int,
    protocol: EvaluationProtocol = DEFAULT_PROTOCOL,
) -> None:
    """Write a segment list per split, and summary.json, into the directory `out`.

    Args:
        tracks: The tracks of `splits`, and of the split on which clusters are fitted.
        published: The lists to read if `settings.method` is "published".
        protocol: Gives the window, and whether frames labelled severe count as missing.
    """
    summary: dict[str, Any] = {
        "settings": settings.model_dump(mode="json"),
        "seed": seed,
        "versions": get_package_versions("scikit-learn"),
        "splits": {},
    }
    seconds = protocol.window.predicted_seconds
    published_windows = [
        window for path in published for window in _read_published(path, tracks, seconds)
    ]
    centres = None
    if settings.method == "clusters":
        fit_tracks = [track for track in tracks if track.split == settings.fit_on]
        centres, summary["inertia"] = fit_centres(fit_tracks, settings, seed, protocol)
    with write_atomically(out) as temporary_directory:
        for split in splits:
            split_tracks = [track for track in tracks if track.split == split]
            if settings.method == "published":
                keys = {track.key for track in split_tracks}
                windows = [window for window in published_windows if window.key in keys]
                segment_count = len({(window.key.recording, window.init) for window in windows})
                counts = {"candidates": [segment_count], "sampled": [segment_count]}
            else:
                windows, counts = choose_segments(split_tracks, centres, settings, seed, protocol)
            summary["splits"][split] = counts
            write_segment_list(temporary_directory / f"{split}.csv", windows, split_tracks)
            log.info("Segments of %s: %d", split, sum(counts["sampled"]))
        write_json(temporary_directory / "summary.json", summary)


def _read_published(path: Path, tracks: list[TrackFile], seconds: float) -> list[SegmentRecord]:
    """Read a published list, and raise unless each window is in its track and lasts `seconds`."""
    windows = read_segment_list(path, tracks)
    windows_by_key = defaultdict(list)
    for window in windows:
        windows_by_key[window.key].append(window)
    problems = []
    for track_file in tracks:
        if track_file.key not in windows_by_key:
            continue
        track = parquet.load_track(track_file.path, ["frame"])
        for window in windows_by_key[track_file.key]:
            first, last = window.init - 1, window.end
            if not np.isin([first, last], track.frame).all():
                problems.append(
                    f"row {window.row_number}: {window.key} has no frames {first} to {last}"
                )
                continue
            start_time, end_time = track.time[np.searchsorted(track.frame, [first, last])]
            if abs(end_time - start_time - seconds) > _DURATION_TOLERANCE:
                problems.append(f"row {window.row_number}: init to end should last {seconds:g} s")
    raise_problems(str(path), problems)
    return windows
