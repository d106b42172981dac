"""Finds and parses Python modules without running them."""

import ast
from importlib.machinery import ModuleSpec, PathFinder
from importlib.util import find_spec
from pathlib import Path

from dyadcast.errors import DyadcastError


def find_module(name: str) -> ModuleSpec | None:
    """Return a module's spec. Unlike `find_spec`, import none of its parent packages."""
    parent_name, _, leaf = name.rpartition(".")
    if not parent_name:
        return find_spec(name) if name and name != "__main__" else None
    parent = find_module(parent_name)
    if parent is None or parent.submodule_search_locations is None:
        return None
    spec = PathFinder.find_spec(leaf, list(parent.submodule_search_locations))
    if spec:
        spec.name = name
    return spec


def parse_file(path: Path) -> ast.Module:
    """Return a Python file's syntax tree. A syntax error is raised with its file and line."""
    try:
        return ast.parse(path.read_bytes())
    except SyntaxError as error:
        raise DyadcastError(f"{path}, line {error.lineno}: {error.msg}") from None
