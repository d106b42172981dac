import os

import pytest
import torch
from support import ROOT

from dyadcast.io import demo
from dyadcast.io.downloads import fetch_assets

torch.set_num_threads(1)  # pytest-xdist runs several test processes at once


@pytest.fixture(scope="session")
def shared_data():
    """The directory of real recordings. They may not be redistributed, so it is not in git."""
    directory = ROOT.parent / "shared" / "data"
    if not directory.is_dir():
        pytest.skip("the real test data in ../shared is absent")
    return directory


@pytest.fixture(scope="session")
def pianist_video():
    return fetch_assets([demo.PIANIST])[demo.PIANIST.name]


@pytest.fixture(scope="session")
def close_up_video():
    return fetch_assets([demo.CLOSE_UP])[demo.CLOSE_UP.name]


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    """Turn a skip into a failure if DYADCAST_FAIL_ON_SKIP is set, as it is in CI."""
    report = yield
    if report.skipped and os.environ.get("DYADCAST_FAIL_ON_SKIP"):
        report.outcome = "failed"
        report.longrepr = f"Skipped, but DYADCAST_FAIL_ON_SKIP is set: {report.longrepr}"
    return report
