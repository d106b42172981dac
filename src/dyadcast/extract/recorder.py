"""Storing each frame's detections as a track's live and final landmarks."""

import numpy as np

from dyadcast.errors import DyadcastError
from dyadcast.extract.backend import Detections, PartDetection
from dyadcast.geometry.boxes import is_same_hand
from dyadcast.io.video import Frame
from dyadcast.layouts.visibility import mask_unobserved_joints
from dyadcast.skeleton import OTHER_HAND, PART_SHAPES, PARTS
from dyadcast.track import COLUMNS, SEARCH_FAILED_CONFIDENCE, Origin, Track


def has_landmarks(track: Track) -> np.ndarray:
    """Return whether each row has any part."""
    return np.any([track[f"{part}_origin"] != Origin.MISSING for part in PARTS], axis=0)


def clear_landmarks(track: Track, rows: slice | np.ndarray) -> None:
    """Reset the landmark columns of `rows` in place. Only damaged frames remain not valid."""
    track.valid[rows] |= has_landmarks(track)[rows]
    for name in track.columns.keys() - {"time", "frame", "valid"}:
        track[name][rows] = COLUMNS[name].fill_value


class Recorder:
    """Writes detections into `track`, whose first row is the frame `first_frame`.

    Live landmarks are never changed again. Final ones are corrected by the next detection.
    """

    def __init__(self, track: Track, first_frame: int) -> None:
        self._track = track
        self._first_frame = first_frame
        self._last_detected_rows: dict[str, int] = {}  # by part, while it remains present

    def add_frame(self, frame: Frame, detections: Detections) -> None:
        """Store `detections`. A damaged frame gets an empty row that is not valid."""
        self.add_row(frame.number, frame.time, {} if frame.is_damaged else detections)
        self._track.valid[frame.number - self._first_frame] &= not frame.is_damaged

    def add_row(self, frame_number: int, time: float, detections: Detections) -> None:
        """Store `detections`, and correct the preceding rows with them."""
        track = self._track
        row = frame_number - self._first_frame
        track.time[row], track.frame[row] = time, frame_number
        for part in self._last_detected_rows.keys() - detections.keys():
            del self._last_detected_rows[part]
        for part, detection in detections.items():
            points = detection["points"]
            if np.shape(points) != PART_SHAPES[part]:
                raise DyadcastError(
                    f"A back end returned {part} with shape {np.shape(points)}. "
                    f"Expected {PART_SHAPES[part]}."
                )
            track[f"{part}_live"][row] = points
            origin = Origin.TRACKED if detection.get("carried") else Origin.DETECTED
            track.set_part(part, row, points, detection["confidence"], origin)
            if origin == Origin.DETECTED:
                self._distribute_drift(part, row, detection)
                self._last_detected_rows[part] = row
            self._add_backward_results(part, row, detection.get("earlier", []))
            if detection.get("is_after_cut"):
                track.valid[row] = False
            if "other_wrists" in detection:
                track["other_wrists"][row] = detection["other_wrists"]

    def _add_backward_results(
        self, part: str, found_row: int, detections: list[PartDetection | None]
    ) -> None:
        """Store `detections` in the rows before `found_row`, backward until one fails."""
        track = self._track
        for row, detection in zip(reversed(range(found_row)), detections, strict=False):
            if detection is None or self._is_on_other_hand(part, row, detection["points"]):
                track[f"{part}_confidence"][row] = SEARCH_FAILED_CONFIDENCE
                return
            track.set_part(part, row, detection["points"], detection["confidence"], Origin.TRACKED)

    def _distribute_drift(self, part: str, row: int, detection: PartDetection) -> None:
        """Distribute the error of propagation over the propagated rows, by elapsed time.

        A joint that is NaN in `detection` becomes NaN in all these rows: its loss time is unknown.
        """
        start_row = self._last_detected_rows.get(part, row)
        if row - start_row < 2 or "expected" not in detection:
            return
        track = self._track
        rows = np.arange(start_row + 1, row)
        start_time = track.time[start_row]
        fractions = (track.time[rows] - start_time) / (track.time[row] - start_time)
        drift = detection["points"] - detection["expected"]
        points = track[part][rows] + np.multiply.outer(fractions, drift)
        if part == "gaze":
            points /= np.linalg.norm(points, axis=1, keepdims=True)
        elif part == "body":
            points = mask_unobserved_joints(points, track.size)
        is_kept = ~self._is_on_other_hand(part, rows, points) & ~np.isnan(fractions)
        rows = rows[is_kept]
        confidences = track[f"{part}_confidence"][rows]
        track.set_part(part, rows, points[is_kept], confidences, Origin.TRACKED)

    def _is_on_other_hand(
        self, part: str, rows: int | np.ndarray, points: np.ndarray
    ) -> np.ndarray:
        if part not in OTHER_HAND:
            return np.zeros(np.shape(rows), bool)
        return is_same_hand(points, self._track[OTHER_HAND[part]][rows])
