"""A fuzzer that feeds corrupted files to every parser. See `python -m fuzz --help`."""

import sys
from pathlib import Path

sys.path.append(str(Path(__file__).parents[1] / "tests"))  # for the writers of sample files
