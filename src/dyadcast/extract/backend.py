"""The contract of a back end, which is constructed as `Class(weights, settings)` per worker."""

from collections.abc import Sequence
from typing import NamedTuple, NotRequired, Protocol, TypedDict, runtime_checkable

import numpy as np

from dyadcast.corpus import Region
from dyadcast.identity.selector import PersonSelector
from dyadcast.skeleton import HANDS, Body

# The part names of a hand detector's boxes, each two corners (2, 2). The track does not store them.
HAND_BOXES = {hand: f"{hand}_box" for hand in HANDS}
# The selected person's head as one point, for later back ends when no body is given.
HEAD = "head"


class PartDetection(TypedDict):
    """One part in one frame. A plain dict, so that a back end need not import dyadcast."""

    points: np.ndarray  # NaN for a body joint that is not observed
    confidence: float
    # True where the points were propagated from an earlier frame, and not detected.
    carried: NotRequired[bool]
    # With a detection that ends a propagated run: where propagation would have put the points.
    expected: NotRequired[np.ndarray]
    # With a part that is found again: the results of tracking it backward, latest first.
    # None marks the frame in which that failed.
    earlier: NotRequired[list[PartDetection | None]]
    # Set by dyadcast in the first frame with landmarks after a cut, whose row is then not valid.
    is_after_cut: NotRequired[bool]
    # With a body: the nearest other person's left and right wrist, (2, 2).
    other_wrists: NotRequired[np.ndarray]


Detections = dict[str, PartDetection]


def locate_head(known: Detections) -> np.ndarray | None:
    """Return the head (x, y) of the person whom earlier back ends have found."""
    if HEAD in known:
        return known[HEAD]["points"]
    if "body" in known:
        return known["body"]["points"][Body.HEAD, :2]
    return np.nanmean(known["face"]["points"][:, :2], axis=0) if "face" in known else None


class FrameInput(NamedTuple):
    """A frame, and the detections of earlier back ends in it."""

    rgb: np.ndarray  # (H, W, 3) uint8
    time: float  # seconds
    known: Detections


class PersonTracker(Protocol):
    """Detects one person's parts. Any tracker may also have these methods:

    - `handle_cut()` is called before the first frame after a cut, to discard tracking state.
    - `locate_person()` returns the person's current `Candidate` or None, for the detection of
      jump cuts. Without it, that position is derived from the body or face.
    """

    def detect(self, rgb: np.ndarray, time: float, known: Detections) -> Detections:
        """Return the person's parts in the next frame, given those `known` from earlier back ends.

        `time` increases with each call. Unless a `SelectingBackend` determines the person, the
        tracker of a later chunk first gets the frame of the first detection, and a few after it.
        """


@runtime_checkable
class BatchPersonTracker(Protocol):
    def detect_batch(self, frame_inputs: Sequence[FrameInput]) -> list[Detections]:
        """Like `PersonTracker.detect`, for a GPU. No result may depend on a later frame."""


class Backend(Protocol):
    needs: frozenset[str]  # the parts that earlier back ends must give
    gives: frozenset[str]

    def follow(
        self, parts: frozenset[str], region: Region | None
    ) -> PersonTracker | BatchPersonTracker:
        """Return a tracker of `parts` for the person in `region`, once per person and chunk."""


@runtime_checkable
class SelectingBackend(Protocol):
    """A back end that detects all people. `follow_selected` is called on the first such one.

    If an earlier back end gives the body or face, `follow` is called instead, and the tracker
    finds the person with `locate_head`.
    """

    def follow_selected(
        self, parts: frozenset[str], selector: PersonSelector
    ) -> PersonTracker | BatchPersonTracker:
        """Return a tracker that lets `selector.select_candidate` pick the person in each frame."""


@runtime_checkable
class Regressor(Protocol):
    """A back end that can fill the gaps of some parts."""

    regresses: frozenset[str]

    def regress(
        self, rgb: np.ndarray, box: np.ndarray, part: str, like: np.ndarray
    ) -> PartDetection | None:
        """Return `part` in `box` (4,), or None. `like` is its x and y in a nearby frame."""
