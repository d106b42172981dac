"""The versions of the packages that made an output."""

from functools import cache
from importlib.metadata import version

_get_version = cache(version)


def get_package_versions(*packages: str) -> dict[str, str]:
    """Return the installed versions of dyadcast, numpy and `packages`, by name."""
    return {package: _get_version(package) for package in ("dyadcast", "numpy", *packages)}
