import numpy as np
import pytest
from support import make_moving_track, make_swaying_track, set_part

from dyadcast.forecast.pose_buffer import PoseBuffer
from dyadcast.segments.windows import Poses


def create_poses(track):
    set_part(track, "left_hand", 3, None)
    track.body[:] += 1  # so that the final landmarks differ from the live ones
    return Poses.from_track(track)


def read_back_poses(all_poses, directory):
    """Return each track's live and final poses, after a round trip through one buffer."""
    buffer = PoseBuffer(directory)
    all_rows = [buffer.add_track(poses) for poses in all_poses]
    buffer.create_tensors()
    return [
        [
            buffer.cut_windows(packed, rows, np.zeros(1))[0][:, 0].numpy()
            for packed in (buffer.live, buffer.final)
        ]
        for rows in all_rows
    ]


@pytest.mark.parametrize("large_index", [0, 1])
def test_coordinates_beyond_the_int16_range_are_not_clipped(tmp_path, large_index):
    small = create_poses(make_swaying_track(1))
    large = create_poses(make_moving_track(np.linspace((-3000, 0), (3000, 3500), 10)))
    all_poses = [small]
    all_poses.insert(large_index, large)
    results = read_back_poses(all_poses, tmp_path)
    live, final = results.pop(large_index)
    np.testing.assert_allclose(live[..., :2], large.live[..., :2], atol=0.04)
    np.testing.assert_allclose(final, large.final, atol=0.04)
    for actual, expected in zip(results[0], read_back_poses([small], tmp_path)[0], strict=True):
        np.testing.assert_array_equal(actual, expected)
