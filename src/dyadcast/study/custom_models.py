"""Checks of a custom model's class and `params`, before any job starts.

They read source code and import nothing, since a model's imports may work only on a compute node.
Whatever the source leaves open passes, and is reported by the job.
"""

import ast
from collections.abc import Collection, Iterator
from contextlib import suppress
from importlib.machinery import ModuleSpec
from importlib.util import resolve_name
from pathlib import Path

from dyadcast.config import TrainSettings
from dyadcast.errors import DyadcastError, suggest_name
from dyadcast.registry import MODELS
from dyadcast.runtime.source_code import find_module, parse_file

_MAX_DEPTH = 20  # of base classes and re-exports, which can form a cycle in incorrect code
_BASE_CLASS_MODULES = ("dyadcast.forecast.forecaster", "dyadcast.forecast.neural")
# The `train` keys that have no effect unless the model's class reads them.
_MODEL_KEYS = {"width", "dropout", "goal", "offsets", "inputs", "metadata_size"}
_MODEL_KEYS |= {"velocity_frames", "velocity_of"}


def check_model(name: str, model: str, param_names: Collection[str]) -> None:
    """Raise unless `model`, of the experiment `name`, exists and has `param_names`."""
    module_name, class_name = MODELS.locate_class(model)
    valid_names: set[str] | None = set()
    if model not in MODELS.entries:
        _check_class_exists(module_name, class_name)
        valid_names = _find_param_names(module_name, class_name)
    for param_name in param_names:
        if valid_names is not None and param_name not in valid_names:
            hint = suggest_name(param_name, valid_names) if valid_names else "It reads no params."
            raise DyadcastError(f"experiments.{name}: {model} has no params.{param_name}. {hint}")


def find_unread_settings(model: str) -> set[str]:
    """Return the `train` keys that cannot affect the custom `model`, which never reads them."""
    read: list[str | None] = []
    for definition in _iter_class_definitions(*MODELS.locate_class(model), _BASE_CLASS_MODULES):
        read += _list_read_settings(definition) if definition else [None]
    return set() if None in read else _MODEL_KEYS.difference(read)


def _check_class_exists(module_name: str, class_name: str) -> None:
    spec = find_module(module_name)
    if spec is None:
        raise DyadcastError(
            f"Cannot find the module {module_name!r}. Install it, or set PYTHONPATH."
        )
    tree = _parse_module(spec)
    if tree is None:
        return
    names = set()
    for node in ast.walk(tree):
        match node:
            case ast.ClassDef(name) | ast.FunctionDef(name) | ast.Name(name):
                names.add(name)
            case ast.alias(name, alias):
                names.add(alias or name)
    if names.isdisjoint({class_name, "*", "__getattr__", "globals", "setattr"}):
        classes = [node.name for node in tree.body if isinstance(node, ast.ClassDef)]
        hint = suggest_name(class_name, classes) if classes else "It defines no class."
        raise DyadcastError(f"{spec.origin} has no class {class_name}. {hint}")


def _parse_module(spec: ModuleSpec) -> ast.Module | None:
    """Return a module's syntax tree, or None if it has no source file."""
    return parse_file(Path(spec.origin)) if spec.origin and spec.origin.endswith(".py") else None


def _find_param_names(module_name: str, class_name: str) -> set[str] | None:
    """Return the keys of `params` that a class declares or reads, or None if they are unknown.

    They are unknown if the class declares none, and uses `params` other than with a literal key.
    """
    declared: list[str | None] = []
    read: list[str | None] = []
    for definition in _iter_class_definitions(module_name, class_name, ("dyadcast.",)):
        declared += _iter_declared_keys(definition) if definition else ()
        read += _list_read_keys(definition) if definition else [None]
    if None in declared or (None in read and not declared):
        return None
    return set(filter(None, declared + read))


def _iter_class_definitions(
    module_name: str, class_name: str, skipped_prefixes: tuple[str, ...], depth: int = 0
) -> Iterator[ast.ClassDef | None]:
    """Yield a class and its bases outside the skipped modules, with None for each not found."""
    if module_name.startswith(skipped_prefixes):
        return
    spec = find_module(module_name) if depth < _MAX_DEPTH else None
    tree = _parse_module(spec) if spec else None
    for node in reversed(tree.body) if tree else ():
        if isinstance(node, ast.ClassDef) and node.name == class_name:
            yield node
            for base in node.bases:
                yield from _iter_class_definitions(
                    module_name, ast.unparse(base), skipped_prefixes, depth + 1
                )
            return
        if spec and isinstance(node, ast.ImportFrom):
            originals = {alias.asname or alias.name: alias.name for alias in node.names}
            if class_name in originals:
                with suppress(ImportError):  # a relative import from beyond the top-level package
                    source = resolve_name("." * node.level + (node.module or ""), spec.parent)
                    yield from _iter_class_definitions(
                        source, originals[class_name], skipped_prefixes, depth + 1
                    )
                    return
    yield None


def _iter_declared_keys(definition: ast.ClassDef) -> Iterator[str | None]:
    """Yield the keys of the class attribute `params`, with None for any that is not a literal."""
    for node in definition.body:
        match node:
            case ast.Assign([ast.Name("params")], value) | ast.AnnAssign(
                ast.Name("params"), _, value
            ):
                for key in value.keys if isinstance(value, ast.Dict) else [None]:
                    yield str(key.value) if isinstance(key, ast.Constant) else None


def _list_read_keys(tree: ast.AST) -> list[str | None]:
    """Return the literal key of each use of an attribute `params`, or None for any other use."""
    keys: dict[ast.AST, str | None] = {}
    for node in ast.walk(tree):  # visits a node before its children
        match node:
            case ast.Subscript(
                ast.Attribute(attr="params") as use, ast.Constant(str(key))
            ) | ast.Call(
                ast.Attribute(ast.Attribute(attr="params") as use, "get"),
                [ast.Constant(str(key)), *_],
            ):
                keys[use] = key
            case ast.Attribute(attr="params"):
                keys.setdefault(node, None)
            case _ if _passes_self(node):
                keys[node] = None  # the function may read any key
    return list(keys.values())


def _list_read_settings(tree: ast.AST) -> list[str | None]:
    """Return the key of each use such as `self.settings.width`, or None for any other use."""
    keys: dict[ast.AST, str | None] = {}
    for node in ast.walk(tree):
        match node:
            case ast.Attribute(ast.Attribute(attr="settings") as use, key):
                keys[use] = key if key in TrainSettings.model_fields else None
            case ast.Attribute(attr="settings"):
                keys.setdefault(node, None)
            case ast.FunctionDef("__init__"):  # it receives the settings under any name
                keys[node] = None
            case _ if _passes_self(node):
                keys[node] = None
    return list(keys.values())


def _passes_self(node: ast.AST) -> bool:
    """Return whether `node` is a call that has `self` as an argument."""
    if not isinstance(node, ast.Call):
        return False
    arguments = [*node.args, *(keyword.value for keyword in node.keywords)]
    return any(ast.unparse(argument) == "self" for argument in arguments)
