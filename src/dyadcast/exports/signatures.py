"""Recognising dyadcast's exports by their content, so that no other file is overwritten."""

from pathlib import Path

import h5py

from dyadcast.exports.elan import SPEEDS_HEADER
from dyadcast.exports.wide_csv import list_headers
from dyadcast.io.reading import wrap_parse_errors

_PREFIX_BYTES = 2**16


def is_dyadcast_export(path: Path) -> bool:
    """Return whether `path` is a CSV, netCDF or HDF5 export, or an ELAN export's linked file."""
    with wrap_parse_errors(path, "exists and cannot be read, so it is not overwritten"):
        if h5py.is_hdf5(path):
            with h5py.File(path, locking=False) as hdf5_file:
                return str(hdf5_file.attrs.get("source_software")).startswith("dyadcast")
        with path.open("rb") as file:
            prefix = file.read(_PREFIX_BYTES).decode(errors="replace")
    if path.suffix == ".xml":
        # ELAN adds the user's track panels when it saves these settings.
        return "<description>Smoothing: " in prefix and "<trackpanel" not in prefix
    header = prefix.partition("\n")[0]
    return header.startswith("scorer,dyadcast_") or header in {SPEEDS_HEADER, *list_headers()}
