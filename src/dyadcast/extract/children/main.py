"""The server of `child_process.py`. It runs as a script, which puts this directory on `sys.path`.

A message is a line of JSON, followed by the bytes of the arrays that it describes.
"""

from __future__ import annotations

import json
import os
import sys
from importlib import import_module
from types import SimpleNamespace
from typing import IO, Any

import numpy as np


class ArrayStack:
    """Arrays of one shape and dtype, which are sent without a copy and received as one array."""

    def __init__(self, arrays: list[np.ndarray]) -> None:
        self.arrays = arrays
        self.dtype, self.shape = arrays[0].dtype, (len(arrays), *arrays[0].shape)


def send_message(pipe: IO[bytes], message: Any) -> None:
    """Write `message`, which consists of JSON values and numpy arrays, to `pipe`."""
    arrays: list[np.ndarray] = []

    def encode_array(value: Any) -> Any:
        if isinstance(value, np.generic):
            return value.item()
        arrays.extend(value.arrays if isinstance(value, ArrayStack) else [value])
        return {"array": value.dtype.str, "shape": value.shape}

    pipe.write(json.dumps(message, default=encode_array).encode() + b"\n")
    pipe.writelines(array.ravel().view(np.uint8).data for array in arrays)
    pipe.flush()


def receive_message(pipe: IO[bytes]) -> Any:
    """Read one message from `pipe`, and raise EOFError if it is closed."""

    def decode_object(value: dict[str, Any]) -> Any:
        if "settings" in value:
            return SimpleNamespace(**value["settings"])
        if "array" not in value:
            return value
        size = np.dtype(value["array"]).itemsize * int(np.prod(value["shape"]))
        content = pipe.read(size)
        if len(content) < size:
            raise EOFError
        return np.frombuffer(content, value["array"]).reshape(value["shape"])

    line = pipe.readline()
    if not line:
        raise EOFError
    return json.loads(line, object_hook=decode_object)


class Server:
    """Forwards calls to the object from `create_target`, and holds a back end's trackers."""

    def __init__(self) -> None:
        self.trackers: list[Any] = []

    def __getattr__(self, method: str) -> Any:
        return getattr(self.target, method)

    def create_target(self, name: str, *arguments: Any) -> None:
        module, _, attribute = name.partition(":")
        self.target = getattr(import_module(module), attribute)(*arguments)

    def describe_parts(self) -> list[list[str]]:
        return [list(getattr(self, name, ())) for name in ("needs", "gives", "regresses")]

    def follow(self, parts: list[str], region: list[float] | None) -> int:
        self.trackers.append(self.target.follow(frozenset(parts), region and tuple(region)))
        return len(self.trackers) - 1

    def call_tracker(self, index: int, *arguments: Any) -> Any:
        return self.trackers[index].detect(*arguments)

    def notify_cut(self, index: int) -> None:
        if hasattr(self.trackers[index], "handle_cut"):
            self.trackers[index].handle_cut()


def serve_requests() -> None:
    """Answer requests on stdin until it is closed."""
    # The original stdout is reserved for replies, and what a library prints goes to stderr.
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)
    server = Server()
    while True:
        try:
            method, *arguments = receive_message(sys.stdin.buffer)
        except EOFError:
            return
        try:
            send_message(replies, [getattr(server, method)(*arguments), None])
        except Exception as error:
            send_message(replies, [None, f"{type(error).__name__}: {error}"[:500]])


if __name__ == "__main__":
    serve_requests()
