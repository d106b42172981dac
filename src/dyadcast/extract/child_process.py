"""Proxies for objects that run in another Python environment, in a child process."""

import subprocess
import sys
import weakref
from contextlib import suppress
from typing import Any

import numpy as np

from dyadcast.config import ExtractSettings
from dyadcast.corpus import Region
from dyadcast.errors import DyadcastError
from dyadcast.extract.children import main

# By built-in back end, the library that its child process imports.
REQUIRED_LIBRARIES = {"metrabs": "tensorflow", "100doh": "detectron2"}


def check_interpreter(name: str, settings: ExtractSettings) -> None:
    """Raise unless the interpreter of the back end `name` can find its library, without import."""
    interpreter = settings.interpreters.get(name, sys.executable)
    library = REQUIRED_LIBRARIES.get(name, "numpy")
    probe = "import importlib.util, sys; sys.exit(not importlib.util.find_spec(sys.argv[1]))"
    with suppress(OSError):
        if not subprocess.run([interpreter, "-c", probe, library], check=False).returncode:
            return
    hint = f" Build envs/{name}.yaml with conda." if name in REQUIRED_LIBRARIES else ""
    raise DyadcastError(
        f"{interpreter}: is not a Python that has {library}, which the back end {name} needs."
        f"{hint} Set extract.interpreters.{name} to the path of such a Python."
    )


class ChildProcess:
    """An object in a process that runs children/main.py.

    Args:
        interpreter: The path of the child's Python, or None for the current one.
        target: The object's class, as `module:Class`.
        display_name: The prefix of error messages.
        arguments: The arguments of the class.
    """

    def __init__(
        self, interpreter: str | None, target: str, display_name: str, *arguments: Any
    ) -> None:
        self._display_name = display_name
        command = [interpreter or sys.executable, main.__file__]
        try:
            self._process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        except OSError as error:
            raise DyadcastError(
                f"{interpreter}: cannot be started for {display_name}: {error.strerror}"
            ) from None
        # The child exits when its stdin is closed.
        weakref.finalize(self, self._process.communicate)
        self.call_method("create_target", target, *arguments)

    def call_method(self, method: str, *arguments: Any) -> Any:
        """Call `method` in the child. Arguments and results are JSON values or numpy arrays."""
        assert self._process.stdin
        assert self._process.stdout
        try:
            main.send_message(self._process.stdin, [method, *arguments])
            result, error_message = main.receive_message(self._process.stdout)
        except BrokenPipeError, EOFError:
            raise DyadcastError(
                f"{self._display_name}: its process stopped, possibly out of memory."
            ) from None
        if error_message:
            raise DyadcastError(f"{self._display_name}: {error_message}")
        return result


class ChildBackend:
    """A custom back end that runs entirely in a child process."""

    def __init__(self, name: str, settings: ExtractSettings) -> None:
        values = {"settings": settings.model_dump(mode="json")}
        self._child = ChildProcess(
            settings.interpreters[name], name, f"The back end {name}", {}, values
        )
        part_lists = self._child.call_method("describe_parts")
        self.needs, self.gives, self.regresses = map(frozenset, part_lists)

    def regress(self, *arguments: Any) -> Any:
        return self._child.call_method("regress", *arguments)

    def follow(self, parts: frozenset[str], region: Region | None) -> ChildPersonTracker:
        index = self._child.call_method("follow", sorted(parts), region)
        return ChildPersonTracker(self._child, index)


class ChildPersonTracker:
    """The proxy of the tracker at `index` in the child's list."""

    def __init__(self, child: ChildProcess, index: int) -> None:
        self._child, self._index = child, index

    def detect(self, rgb: np.ndarray, time: float, known: dict[str, Any]) -> dict[str, Any]:
        return self._child.call_method("call_tracker", self._index, rgb, time, known)

    def handle_cut(self) -> None:
        self._child.call_method("notify_cut", self._index)
