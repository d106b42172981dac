"""Classes by name or import path, and the built-in back ends and trackers.

The command line imports this module, which therefore does not import the config and pydantic.
"""

import re
from dataclasses import dataclass
from importlib import import_module
from typing import Any

from dyadcast.errors import DyadcastError, describe_exception, suggest_name


@dataclass(frozen=True)
class Registry:
    """Maps names to import paths of the form `package.module:Class`."""

    kind: str
    entries: dict[str, str]

    def locate_class(self, name: str) -> tuple[str, str]:
        """Return the module name and class name for a registered name or an import path."""
        match = re.fullmatch(r"(\w+(?:\.\w+)*):(\w+)", self.entries.get(name, name))
        if not match:
            raise DyadcastError(
                f"There is no {self.kind} {name!r}. Choose from {', '.join(self.entries)}, "
                "or name a custom class as package.module:Class."
            )
        return match[1], match[2]

    def load_class(self, name: str) -> Any:
        """Import and return the class for a registered name or an import path."""
        module_name, class_name = self.locate_class(name)
        try:
            module = import_module(module_name)
        except Exception as error:  # importing runs the user's code
            cause = describe_exception(error)
            if isinstance(error, ModuleNotFoundError) and f"{module_name}.".startswith(
                f"{error.name}."
            ):
                cause = f"there is no module {error.name!r}. Install it, or set PYTHONPATH."
            raise DyadcastError(f"Cannot load the {self.kind} {name!r}: {cause}") from None
        if not hasattr(module, class_name):
            classes = [key for key, value in vars(module).items() if isinstance(value, type)]
            hint = suggest_name(class_name, classes) if classes else "It defines no class."
            raise DyadcastError(
                f"Cannot load the {self.kind} {name!r}: {module_name} has no class {class_name}. "
                + hint
            )
        return getattr(module, class_name)


BACKENDS = Registry(
    "back end",
    {
        "mediapipe": "dyadcast.extract.mediapipe.backend:MediaPipe",
        "3ddfa_v2": "dyadcast.extract.thesis.face:TddfaFull",
        "3ddfa_v2_lite": "dyadcast.extract.thesis.face:TddfaLite",
        "metrabs": "dyadcast.extract.thesis.body:Metrabs",
        "frankmocap": "dyadcast.extract.thesis.hands:FrankMocap",
        "100doh": "dyadcast.extract.thesis.hand_boxes:HandBoxes",
        "eth_xgaze": "dyadcast.extract.thesis.gaze:EthXGaze",
    },
)
TRACKERS = Registry(
    "tracker",
    {
        "flow": "dyadcast.clean.trackers:FlowTracker",
        "kalman": "dyadcast.clean.trackers:KalmanTracker",
        "nanotrack": "dyadcast.clean.trackers:NanoTracker",
        "siamrpn": "dyadcast.extract.thesis.siamrpn:SiamRpn",
    },
)
GPU_COMPONENTS = {*BACKENDS.entries, "siamrpn"} - {"mediapipe"}
