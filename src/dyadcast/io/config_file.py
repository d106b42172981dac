"""Loading the config from YAML files and overrides."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import yaml

from dyadcast.config import Config, merge_config_values, parse_config
from dyadcast.errors import DyadcastError
from dyadcast.io import limits
from dyadcast.io.reading import read_bytes, wrap_parse_errors

STUDY_CONFIG_PATH = Path("config/config.yaml")


def load_config(
    paths: Sequence[Path], overrides: Mapping[str, Any], *, use_study_config: bool = True
) -> Config:
    """Merge the config's sources as `read_config_values` does, and validate the result."""
    return parse_config(read_config_values(paths, overrides, use_study_config=use_study_config))


def read_config_values(
    paths: Sequence[Path], overrides: Mapping[str, Any], *, use_study_config: bool = True
) -> dict[str, Any]:
    """Merge the config's sources without validation. A later value wins, even if it is null.

    Args:
        paths: YAML files, in order of increasing precedence.
        overrides: Nested values that take precedence over all files.
        use_study_config: Whether to start from `STUDY_CONFIG_PATH`, if that file exists.
    """
    if use_study_config and STUDY_CONFIG_PATH.exists():
        paths = [STUDY_CONFIG_PATH, *paths]
    values: dict[str, Any] = {}
    for path in paths:
        values = merge_config_values(values, read_yaml(path))
    return merge_config_values(values, overrides)


def read_yaml(path: Path) -> dict[str, Any]:
    """Read a YAML mapping, within the limits of a config."""
    content = read_bytes(path, limits.CONFIG_BYTES)
    with wrap_parse_errors(path, "cannot be read as YAML"):
        try:
            _check_yaml_limits(path, content)
            values = yaml.safe_load(content)
        except yaml.MarkedYAMLError as error:
            line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
            raise DyadcastError(f"{path}{line}: invalid YAML: {error.problem}") from None
    if not isinstance(values, dict):
        raise DyadcastError(f"{path}: expected lines such as `recordings: recordings.tsv`")
    return values


def _check_yaml_limits(path: Path, content: bytes) -> None:
    """Check the size and depth with aliases expanded: nine lines can expand to 10**9 values."""
    value_count = 0
    anchor_sizes: dict[str | None, tuple[int, int]] = {}  # the value count and depth of each
    # Per open collection: its anchor, and `value_count` at its start.
    open_collections: list[tuple[str | None, int]] = []
    # The maximum depth of a child so far: for the document, then per open collection.
    child_depths = [0]
    for event in yaml.parse(content, yaml.SafeLoader):
        depth = 0  # of the node that this event completes
        match event:
            case yaml.CollectionStartEvent():
                open_collections.append((event.anchor, value_count))
                child_depths.append(0)
                value_count += 1
            case yaml.CollectionEndEvent():
                anchor, start_count = open_collections.pop()
                depth = child_depths.pop() + 1
                anchor_sizes[anchor] = value_count - start_count, depth
            case yaml.AliasEvent():
                if any(event.anchor == anchor for anchor, _ in open_collections):
                    raise ValueError(f"the alias *{event.anchor} is recursive")
                alias_value_count, depth = anchor_sizes.get(event.anchor, (1, 0))
                value_count += alias_value_count
            case yaml.ScalarEvent():
                limits.CONFIG_VALUE_LENGTH.check_value(path, len(event.value))
                value_count += 1
        child_depths[-1] = max(child_depths[-1], depth)
        limits.NESTING_DEPTH.check_value(path, len(open_collections) + depth)
        limits.CONFIG_VALUE_COUNT.check_value(path, value_count)
