"""`dyadcast models`: the weights that a config requires, their status, and their download."""

from collections.abc import Callable
from pathlib import Path
from textwrap import indent

from dyadcast.config import Config
from dyadcast.errors import DyadcastError
from dyadcast.extract.backend_settings import check_interpreters, list_backend_names
from dyadcast.io.downloads import Asset, download_assets, find_asset, matches_known_hash
from dyadcast.io.weights import list_weight_assets


def check_weights(config: Config, download: bool, report: Callable[[str], None]) -> bool:
    """Pass the status of each required file to `report`, and return whether all are present.

    With `download`, first download the missing files that need no registration.
    """
    if config.weights and not config.weights.expanduser().is_dir():
        report(f"{config.weights}: no such directory. Create it for manually downloaded files.")
        check_weights(config.model_copy(update={"weights": None}), download, report)
        return False
    is_complete = True
    for name in _list_components(config):
        assets = list_weight_assets([name])
        report(name if assets else f"{name}: needs no weights")
        download_error = _download_missing(assets, config.weights) if download else None
        for asset in assets:
            is_present, status = _get_asset_status(asset, config.weights)
            is_complete &= is_present
            restriction = ", NON-COMMERCIAL use only" if asset.non_commercial else ""
            report(f"  {asset.name} (terms: {asset.license_terms}{restriction})\n    {status}")
        if download_error:
            report(indent(download_error, "  "))
        if name == "vggish":
            report("  Give its path as audio.weights.")
        try:
            check_interpreters(config.extract, name)
        except DyadcastError as error:
            report(f"  {error}")
            is_complete = False
    return is_complete


def _list_components(config: Config) -> list[str]:
    """Return the back ends and the tracker, and VGGish if its weights are required but not set."""
    names = list_backend_names(config.extract, config.repair.tracker)
    uses_audio = any(settings.audio for settings in (config.train, *config.experiments.values()))
    if uses_audio and not config.audio.weights:
        names.append("vggish")
    return names


def _download_missing(assets: list[Asset], directory: Path | None) -> str | None:
    """Return the error message if it fails. Assets go in one call, since some share an archive."""
    automatic = [asset for asset in assets if not asset.manual_instructions]
    try:
        download_assets([asset for asset in automatic if not find_asset(asset, directory)])
    except DyadcastError as error:
        return str(error)
    return None


def _get_asset_status(asset: Asset, directory: Path | None) -> tuple[bool, str]:
    """Return whether `asset` is present, and a description of its status."""
    try:
        path = find_asset(asset, directory)
    except DyadcastError as error:
        return False, str(error)
    if path is None and asset.manual_instructions:
        hint = "Put it under the directory that `weights` names."
        return False, f"MISSING. {asset.manual_instructions} {hint}"
    if path is None:
        return False, f"MISSING. It is {asset.origin}"
    if not (asset.sha256 or asset.git_blob_sha1):
        return True, f"present, with no known hash to check: {path}"
    if not matches_known_hash(path, asset):
        return True, f"present, but NOT the official: {path}"
    return True, f"present: {path}"
