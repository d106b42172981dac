"""Size limits of all inputs. The table in docs/inputs.md lists them in the same order."""

import math
import os
from dataclasses import dataclass

from dyadcast.errors import DyadcastError

Location = str | os.PathLike[str]  # the prefix of an error message: a file, a row or a cell


@dataclass(frozen=True)
class Limit:
    """The inclusive range of one quantity of an input."""

    quantity: str
    maximum: float
    unit: str = ""
    minimum: float = 0

    def check_value(self, location: Location, value: float) -> None:
        """Raise `DyadcastError` if `value` is NaN or out of range."""
        if self.minimum <= value <= self.maximum:
            return
        actual = self._format_value(value)
        if math.isnan(value):
            problem = "is not a number"
        elif value < self.minimum:
            problem = f"is {actual}, under the limit of {self._format_value(self.minimum)}"
        else:
            # A reader stops counting at the limit, so `value` is a lower bound.
            problem = f"reaches {actual}, over the limit of {self._format_value(self.maximum)}"
        raise DyadcastError(f"{location}: {self.quantity} {problem}")

    def _format_value(self, value: float) -> str:
        return f"{value:,.13g} {self.unit}".strip()


_MB = 10**6

# Videos, keypoints and tracks
FRAME_PIXELS = Limit("the frame size", 8192 * 4320, "pixels", minimum=1)
TIME_SECONDS = Limit("the time", 24 * 3600, "s")
PAUSE_SECONDS = Limit("the time without frames or audio", 2 * 3600, "s")
FRAME_COUNT = Limit("the number of frames", 3_000_000)
FRAME_RATE = Limit("the frame rate", 1000, "fps", minimum=1)
SAMPLE_RATE = Limit("the audio sample rate", 1_000_000, "Hz", minimum=1000)
FRAMES_PER_FILE = Limit("the number of frames per file of an OpenPose directory", 100)
PEOPLE_PER_FRAME = Limit("the number of people in a frame", 1000)

# Tables
TABLE_BYTES = Limit("the size", 200 * _MB, "bytes")
TABLE_ROWS = Limit("the number of rows", 2_000_000)
SEGMENT_BYTES = Limit("the segment list's size", 1000 * _MB, "bytes")
SEGMENT_ROWS = Limit("the segment list's number of rows", 25_000_000)
LINE_LENGTH = Limit("the line length", 1_000_000, "characters")
WORKBOOK_CELLS = Limit("the workbook's number of cells", 10_000_000)

# JSON and YAML
SUBMISSION_BYTES = Limit("the challenge file's size", 2000 * _MB, "bytes")
JSON_BYTES = Limit("the JSON size", 50 * _MB, "bytes")
CONFIG_BYTES = Limit("the config's size", 1 * _MB, "bytes")
CONFIG_VALUE_COUNT = Limit("the number of config values, with aliases expanded,", 100_000)
CONFIG_VALUE_LENGTH = Limit("the length of a config value", 2000, "characters")
NESTING_DEPTH = Limit("the nesting depth", 50, "levels")

# Archives, arrays and weights
UNPACKED_BYTES = Limit("the unpacked size", 4000 * _MB, "bytes")
HDF5_CHUNK_ELEMENTS = Limit("the size of an HDF5 chunk", 100_000, "elements")
