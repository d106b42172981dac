"""Cache keys: a digest of a task's arguments and of the versions of its code."""

import ast
import json
import sys
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import fields
from functools import partial
from importlib.machinery import ModuleSpec
from importlib.util import resolve_name
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from dyadcast.corpus import TrackFile
from dyadcast.errors import DyadcastError
from dyadcast.pipeline.records import Records
from dyadcast.runtime.hashing import compute_short_hash
from dyadcast.runtime.source_code import find_module, parse_file
from dyadcast.stages.versions import VERSIONS

_NODES_WITH_DOCSTRINGS = ast.Module, ast.ClassDef, ast.FunctionDef


def describe_arguments(arguments: object, records: Records) -> str:
    """Return the fields of `arguments` that can change a result, as JSON.

    It contains no class names and no paths outside the results: sources are hashed by content.
    """
    return json.dumps(arguments, default=partial(_describe_value, records))


def _describe_value(records: Records, value: Any) -> Any:
    if isinstance(value, TrackFile):
        return records.get_name(value.path), value.split, value.view, value.metadata
    if isinstance(value, Path):
        return records.get_name(value) or "(source)"
    if isinstance(value, BaseModel):
        return dict(value)
    return {field.name: getattr(value, field.name) for field in fields(value) if field.compare}


def get_code_version(component: str, may_be_absent: bool = False) -> str:
    """Return the version of a built-in component, or a hash of a `package.module:Class`.

    A module that cannot be found is an error, unless `may_be_absent`.
    """
    module, separator, _ = component.partition(":")
    if not separator:
        return str(VERSIONS.get(component, 1))
    if not find_module(module) and not may_be_absent:
        raise DyadcastError(f"Cannot find the module {module!r}. Install it, or set PYTHONPATH.")
    return _hash_modules(module)


def hash_code(path: Path) -> str:
    """Hash a Python file without its comments, docstrings and formatting."""
    return compute_short_hash(ast.unparse(_parse_code(path)))


def _parse_code(path: Path) -> ast.Module:
    """Return the syntax tree of a Python file, without its docstrings."""
    tree = parse_file(path)
    for node in ast.walk(tree):
        if isinstance(node, _NODES_WITH_DOCSTRINGS) and ast.get_docstring(node) is not None:
            del node.body[0]
    return tree


def _hash_modules(root: str) -> str:
    """Hash a module and the user's modules that it imports, without running any of them."""
    hashes: dict[str, str] = {}
    queue = [root]
    while queue:
        name = queue.pop()
        spec = None if name in hashes else find_module(name)
        if spec and _is_user_module(spec, root.partition(".")[0]):
            assert spec.origin
            hashes[name] = hash_code(Path(spec.origin))
            parent_name = name.rpartition(".")[0]
            queue += [parent_name, *_list_imports(spec)]
    return compute_short_hash(json.dumps(hashes, sort_keys=True))


def _is_user_module(spec: ModuleSpec, user_package: str) -> bool:
    """Return whether a module is user code: not installed, or a part of `user_package`."""
    package = spec.name.partition(".")[0]
    if not (spec.origin and spec.origin.endswith(".py")) or package == "dyadcast":
        return False
    is_library = package in sys.stdlib_module_names or "site-packages" in Path(spec.origin).parts
    return package == user_package or not is_library


def _list_imports(spec: ModuleSpec) -> Iterator[str]:
    assert spec.origin
    for node in ast.walk(_parse_code(Path(spec.origin))):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            with suppress(ImportError):  # a relative import from beyond the top-level package
                module = resolve_name("." * node.level + (node.module or ""), spec.parent)
                yield module
                yield from (f"{module}.{alias.name}" for alias in node.names)
