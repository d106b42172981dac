"""The max intervals between network calls, in seconds, independent of the frame rate."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Schedule:
    """An interval of 0 runs the network on every frame."""

    min_body_interval: float = 0  # while a moving arm has no hand, or optical flow fails
    body_interval: float = 0  # while the arms move
    still_body_interval: float = 0
    hand_interval: float = 0  # the network runs earlier when optical flow finds a change
    face_interval: float = 0
    iris_interval: float = 0  # while the eyes' pixels change
    still_iris_interval: float = 0
    retry_interval: float = 0  # for a lost face, or the lost hand of a moving arm
    still_retry_interval: float = 0
    search_interval: float = 0  # for a lost person


SCHEDULES = {
    "fast": Schedule(
        min_body_interval=0.1,
        body_interval=0.2,
        still_body_interval=0.4,
        hand_interval=0.4,
        face_interval=0.06,
        iris_interval=0.24,
        still_iris_interval=0.8,
        retry_interval=0.06,
        still_retry_interval=0.3,
        search_interval=0.2,
    ),
    "every_frame": Schedule(),
}


def is_due(time: float, last_time: float, interval: float) -> bool:
    """Return whether `interval` seconds have elapsed between `last_time` and `time`."""
    return time - last_time >= interval - 0.002  # containers often round timestamps to 1 ms
