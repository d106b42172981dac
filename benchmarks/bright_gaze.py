"""A back end for benchmarks/kills.py, so that detection has a worker process to kill."""


class BrightGaze:
    """Return each frame's mean colour as the gaze, so that a dropped frame changes the track."""

    needs, gives = frozenset(), frozenset({"gaze"})

    def __init__(self, weights, settings):
        pass

    def follow(self, parts, region):
        return self

    def detect(self, rgb, time, known):
        return {"gaze": {"points": rgb[::8, ::8].mean(axis=(0, 1)) / 255, "confidence": 1.0}}
