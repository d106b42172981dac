"""A minute of two real people in one view, with known positions."""

import cv2
import numpy as np
from support import read_images, write_video

SIZE, PANEL = (960, 540), (304, 540)
# By person: LatentSync's clip, and {time: x} of their centre. Later ones are in front.
TRAJECTORIES = {
    "right": (1, {0: 720, 38: 720, 40: 1200, 45: 1200, 47: 720}),  # leaves, and comes back
    "left": (3, {0: 240, 5: 240, 8: 560, 11: 560, 14: 240, 18: 240, 20: -240, 30: -240, 32: 240}),
    # Passes the empty left seat and the right person, and later both people.
    "passer": (2, {21: -240, 29: 1200, 49: 1200, 56: -240}),
}


def get_positions(name, times):
    waypoints = TRAJECTORIES[name][1]
    return np.interp(times, list(waypoints), list(waypoints.values()))


def write_composite(path, shared_data, rate):
    times = np.arange(60 * rate) / rate
    # The sides of a panel fade out, so that people can come close.
    edge_alpha = np.interp(np.arange(PANEL[0]), [10, 50, 254, 294], [0, 1, 1, 0]).astype(np.float32)
    clips = {
        name: [
            cv2.resize(image, PANEL, interpolation=cv2.INTER_AREA)
            for image in read_images(
                shared_data / f"video/latentsync_demo{clip_number}.mp4", range(0, 75, 25 // rate)
            )
        ]
        for name, (clip_number, _) in TRAJECTORIES.items()
    }

    def render_frame(frame_index, time):
        canvas = np.full((SIZE[1], SIZE[0] + 800, 3), 110, np.uint8)
        for name, clip in clips.items():
            person_image = clip[
                abs(frame_index % (2 * len(clip) - 2) - len(clip) + 1)
            ]  # forwards, then backwards
            left = round(get_positions(name, time)) + 400 - PANEL[0] // 2
            background, alpha = (
                canvas[:, left : left + PANEL[0]],
                np.tile(edge_alpha, (PANEL[1], 1)),
            )
            background[:] = cv2.blendLinear(person_image, background.copy(), alpha, 1 - alpha)
        return canvas[:, 400:-400]

    write_video(
        path, (render_frame(*pair) for pair in enumerate(times)), rate, preset="ultrafast", crf="18"
    )
    return times
