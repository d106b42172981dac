"""Steps 2 to 7 of the thesis's Appendix A, in order.

Every function modifies its track in place. Live landmarks get only the causal steps.
"""

from collections.abc import Iterable

import numpy as np

from dyadcast.clean import hands
from dyadcast.clean.cuts import find_cuts
from dyadcast.clean.gaps import Gap, GapFiller, find_gaps
from dyadcast.clean.sides import find_flips, find_live_flips
from dyadcast.config import RepairSettings
from dyadcast.geometry.boxes import get_bounding_box
from dyadcast.skeleton import BODY_MIRROR, HAND_WRIST, HANDS, OTHER_HAND, get_image_scale
from dyadcast.track import SEARCH_FAILED_CONFIDENCE, CleaningStep, Track, is_present


def repair_track_inplace(
    track: Track, settings: RepairSettings, gap_filler: GapFiller | None = None
) -> None:
    """Apply the repair steps that `track` has not had yet.

    Gaps are filled only with a `gap_filler`, which needs the video.
    """
    original_wrists = {hand: track[f"{hand}_live"][:, HAND_WRIST].copy() for hand in HANDS}
    if track.try_record_step(CleaningStep.JUMPS):
        track.provenance["repair"] = settings.model_dump()
        correct_flips(track)
        # Without video, nothing would restore a swapped hand that was removed as a jump.
        if not gap_filler and track.try_record_step(CleaningStep.SWAPS):
            correct_swaps(track, has_video=False)
        remove_jumps(track, settings)

    if gap_filler and track.try_record_step(CleaningStep.GAPS):
        gaps = _list_fillable_gaps(track, gap_filler.models, settings)
        gap_filler.fill_gaps(track, gaps, settings.gap_iou)

    if track.try_record_step(CleaningStep.SWAPS):
        correct_swaps(track, has_video=gap_filler is not None)
        if gap_filler:
            for hand in HANDS:
                wrists = track[f"{hand}_live"][:, HAND_WRIST]
                is_live_swapped = (wrists == original_wrists[OTHER_HAND[hand]]).all(axis=1)
                gap_filler.regress_swapped_hands(track, hand, is_live_swapped)

    if track.try_record_step(CleaningStep.WRISTS):
        is_removed = {hand: remove_misassigned_hands(track, hand, settings) for hand in HANDS}
        if gap_filler:
            fillable_hands = [hand for hand in HANDS if hand in gap_filler.models]
            gaps = _list_fillable_gaps(track, fillable_hands, settings)
            new_gaps = [(hand, gap) for hand, gap in gaps if is_removed[hand][gap.inside].any()]
            gap_filler.fill_gaps(track, new_gaps, settings.gap_iou)

    for hand in HANDS:
        track.clear_part(hand, ~is_present(track[hand]))  # resets SEARCH_FAILED_CONFIDENCE


def repair_recent_rows_inplace(track: Track, settings: RepairSettings, frontal_excess: int) -> None:
    """Repair the live landmarks in the last rows of a video, as `repair_track_inplace` does.

    `frontal_excess` is `compute_frontal_excess` of the earlier rows.
    """
    correct_flips(track, frontal_excess)
    remove_jumps(track, settings)
    correct_swaps(track, has_video=True)
    for hand in HANDS:
        remove_misassigned_hands(track, hand, settings)


def remove_jumps(track: Track, settings: RepairSettings) -> None:
    """Step 2: remove, in place, each hand whose box has jumped from the previous row."""
    for hand in HANDS:
        track.clear_part(hand, _find_jumps(track, hand, "", settings))
        track[f"{hand}_live"][_find_jumps(track, hand, "_live", settings)] = np.nan


def _find_jumps(track: Track, hand: str, suffix: str, settings: RepairSettings) -> np.ndarray:
    points, body = track[hand + suffix], track["body" + suffix]
    if not settings.keep_fast_hands:
        return hands.find_jumps(get_bounding_box(points), settings.jump_iou)
    rows = hands.find_implausible_jumps(hand, points, body, track.time, settings.jump_iou)
    return rows & ~find_cuts(track, suffix)


def correct_flips(track: Track, frontal_excess: int = 0) -> None:
    """Undo, in place, exchanges of the body's left and right, and move the hands with their arms.

    This must run first, since the other steps compare the hands with the body's wrists.
    """
    body_rows = find_flips(track.body, track.time)
    hand_rows = _mirror_body(track, "", body_rows)
    track.swap_hands(hand_rows)
    track.mark_swapped("body", body_rows)
    for hand in HANDS:
        track.mark_swapped(hand, hand_rows)

    live_rows = find_live_flips(track["body_live"], track.time, frontal_excess)
    track.swap_live_hands(_mirror_body(track, "_live", live_rows))


def _mirror_body(track: Track, suffix: str, rows: np.ndarray) -> np.ndarray:
    """Exchange the body's sides in the mask `rows`. Return a mask of the hands to swap."""
    body, left, right = (track[part + suffix] for part in ("body", *HANDS))
    body[rows] = body[rows][:, BODY_MIRROR]
    hand_rows = rows.copy()
    hand_rows[rows] = hands.find_hands_on_opposite_arms(body[rows], left[rows], right[rows])
    return hand_rows


def _list_fillable_gaps(
    track: Track, parts: Iterable[str], settings: RepairSettings
) -> list[tuple[str, Gap]]:
    gaps = []
    for part in parts:
        for gap in find_gaps(is_present(track[part]), track.time, settings.longest_gap_seconds):
            if not track.valid[gap.before + 1 : gap.after + 1].all():
                continue  # a cut or a damaged frame
            confidences = track[f"{part}_confidence"][gap.inside]
            if settings.tracker == "flow" and SEARCH_FAILED_CONFIDENCE in confidences:
                continue  # optical flow has already failed here, during detection
            gaps.append((part, gap))
    return gaps


def correct_swaps(track: Track, has_video: bool) -> None:
    """Step 5: exchange, in place, hands that are on the opposite wrists.

    With video, a single such hand is left for step 6, which removes it so that it is tracked again.
    """

    def find_rows(suffix: str) -> np.ndarray:
        parts = [track[part + suffix] for part in ("body", *HANDS)]
        rows = hands.find_swaps(*parts)
        return rows if has_video else rows | hands.find_single_swaps(*parts)

    rows = find_rows("")
    track.swap_hands(rows)
    for hand in HANDS:
        track.mark_swapped(hand, rows)
    track.swap_live_hands(find_rows("_live"))


def remove_misassigned_hands(track: Track, hand: str, settings: RepairSettings) -> np.ndarray:
    """Step 6: remove `hand` in place where it is nearer to another wrist than to its body's.

    Returns:
        A mask of the rows that were removed from the final landmarks.
    """
    scale = get_image_scale(track.size)
    body_margin = settings.other_body_margin * scale
    side_margin = settings.other_side_margin * scale
    other_wrists = track["other_wrists"]

    def find_outliers(points: np.ndarray, body: np.ndarray) -> np.ndarray:
        rows = hands.find_hands_on_other_body(hand, points, body, other_wrists, body_margin)
        return rows | hands.find_hands_on_other_side(hand, points, body, side_margin)

    live = track[f"{hand}_live"]
    live[find_outliers(live, track["body_live"])] = np.nan
    rows = find_outliers(track[hand], track.body)
    track.clear_part(hand, rows)
    return rows
