"""Back ends like a user's. They import only numpy."""

import numpy as np


class BrightSpot:
    """Puts the whole face on the brightest pixel."""

    needs, gives = frozenset(), frozenset({"face"})

    def __init__(self, weights, settings):
        print("Output on stdout must not corrupt the replies of a child process.")

    def follow(self, parts, region):
        return self

    def detect(self, rgb, time, known):
        if rgb.max() < 128:
            return {}
        y, x = np.unravel_index(rgb[..., 0].argmax(), rgb.shape[:2])
        return {"face": {"points": np.full((68, 3), (x, y, 0.0)), "confidence": 1.0}}


class GazeFromFace(BrightSpot):
    needs, gives = frozenset({"face"}), frozenset({"gaze"})

    def detect(self, rgb, time, known):
        if "face" not in known:
            return {}
        return {"gaze": {"points": known["face"]["points"][0], "confidence": 1.0}}


class StickyFace:
    """Propagates the first frame's brightness as the face, until it is told of a cut."""

    needs, gives = frozenset(), frozenset({"face"})

    def __init__(self, weights=None, settings=None):
        self.level = None

    def follow(self, parts, region):
        return StickyFace()

    def handle_cut(self):
        self.level = None

    def detect(self, rgb, time, known):
        if self.level is None:
            self.level = float(rgb.mean())
        return {"face": {"points": np.full((68, 3), self.level), "confidence": 1.0}}
