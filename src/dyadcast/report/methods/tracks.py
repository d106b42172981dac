"""The sentences on the corpus, and on the origin and cleaning of its tracks."""

from collections import Counter
from collections.abc import Iterator
from typing import Any

from dyadcast.report.methods.phrases import format_count, group_keys_by_value, join_words
from dyadcast.report.tables import CsvRow
from dyadcast.track import CleaningStep, Track

_BACKEND_LABELS = {
    "mediapipe": "MediaPipe's networks",
    "3ddfa_v2": "3DDFA_V2",
    "3ddfa_v2_lite": "3DDFA_V2 (lite)",
    "metrabs": "MeTRAbs",
    "frankmocap": "FrankMocap",
    "100doh": "the 100DOH detector",
    "eth_xgaze": "ETH-XGaze",
}
_FORMAT_LABELS = {
    "openpose": "OpenPose keypoints",
    "coco": "COCO-WholeBody keypoints",
    "mediapipe_csv": "MediaPipe keypoints",
    "udiva": "UDIVA's released annotations",
}
_CLEANING_DESCRIPTIONS = {
    CleaningStep.JUMPS: "correction of left-right flips, removal of hand detections that jump",
    CleaningStep.GAPS: "gap filling",
    CleaningStep.SWAPS: "correction of swapped hands",
    CleaningStep.WRISTS: "removal of hands on a wrong wrist",
    CleaningStep.MIRROR: "correction of mirrored video",
    CleaningStep.LABELS: "review labels",
    CleaningStep.ONE_EURO: "a one-euro filter",
    CleaningStep.FACE_MEAN: "a three-frame mean of any face landmarks",
}
# The key of a step's settings in a track's provenance, and their format.
_SETTING_TEMPLATES = {
    CleaningStep.GAPS: ("repair", " (up to {longest_gap_seconds:g} s, tracker {tracker})"),
    CleaningStep.ONE_EURO: (
        "smooth",
        " (minimum cut-off {min_cutoff:g} Hz; beta {body_beta:g} for the body, {hand_beta:g} for "
        "the hands)",
    ),
}


def describe_corpus(coverage_rows: list[CsvRow]) -> str:
    """Return a sentence on the size of the corpus, from the rows of tables/coverage.csv."""
    return f"The corpus has {describe_size(coverage_rows)}."


def describe_size(coverage_rows: list[CsvRow]) -> str:
    """Return the number of tracks, participants, sessions and minutes in `coverage_rows`."""
    tracks = format_count(len(coverage_rows), "track")
    participants, sessions = (
        format_count(len({row[column] for row in coverage_rows}), column)
        for column in ("participant", "session")
    )
    minutes = sum(float(row["seconds"]) for row in coverage_rows) / 60
    return f"{tracks} of {participants} in {sessions} ({minutes:,.1f} person-minutes)"


def describe_tracks(tracks: list[Track]) -> Iterator[str]:
    """Yield sentences on the origin and the cleaning of `tracks`, which need no columns."""
    for origin, count in Counter(map(_describe_origin, tracks)).items():
        yield f"{_format_scope(count, len(tracks))}, landmarks were {origin}."
    step_counts = Counter(step for track in tracks for step in _describe_cleaning(track))
    scopes = {step: _format_scope(count, len(tracks)) for step, count in step_counts.items()}
    for scope, steps in group_keys_by_value(scopes).items():
        yield f"{scope}, cleaning included {join_words(steps)}."


def _format_scope(count: int, track_count: int) -> str:
    return "In all tracks" if count == track_count else f"In {count:,} of {track_count:,} tracks"


def _describe_origin(track: Track) -> str:
    # A stored track that is imported again keeps the record of its detection.
    if settings := track.provenance.get("detect", {}).get("settings"):
        return f"extracted from video with {_describe_backends(settings)}"
    source_format = track.provenance.get("import", {}).get("format")
    return f"imported from {_FORMAT_LABELS.get(source_format, 'track files')}"


def _describe_backends(settings: dict[str, Any]) -> str:
    parts = ["face", "body", "hands", "gaze"]
    if settings["hands"] == "frankmocap":
        parts.append("hand_boxes")
    backends = {part.replace("_", " "): settings[part] for part in parts}
    descriptions = []
    for name, backend_parts in group_keys_by_value(backends).items():
        if name != "none":
            preset = f"; preset {settings['preset']}" if name == "mediapipe" else ""
            label = _BACKEND_LABELS.get(name, name)
            descriptions.append(f"{label} ({join_words(backend_parts)}{preset})")
    return join_words(descriptions)


def _describe_cleaning(track: Track) -> Iterator[str]:
    steps = [step for step in _CLEANING_DESCRIPTIONS if step in track.cleaning]
    if CleaningStep.RELEASED in track.cleaning:  # it lists the other steps only to prevent them
        steps = [step for step in steps if step in {CleaningStep.MIRROR, CleaningStep.LABELS}]
    for step in steps:
        stage, template = _SETTING_TEMPLATES.get(step, ("", ""))
        settings = track.provenance.get(stage)
        yield _CLEANING_DESCRIPTIONS[step] + (template.format_map(settings) if settings else "")
