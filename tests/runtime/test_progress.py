import logging
from types import SimpleNamespace

import pytest

from dyadcast.runtime import progress


@pytest.fixture
def fake_time(monkeypatch):
    """The module's monotonic time, which a test sets through `seconds`."""
    fake = SimpleNamespace(seconds=0.0)
    fake.monotonic = lambda: fake.seconds
    monkeypatch.setattr(progress, "time", fake)
    return fake


@pytest.fixture
def reports():
    """The calls that the progress callback has received."""
    calls = []
    progress.set_progress_callback(lambda *arguments: calls.append(arguments))
    yield calls
    progress.set_progress_callback(None)


def test_callback_receives_the_start_and_at_most_one_report_per_second(fake_time, reports):
    with progress.track_progress("Decoding", 4) as advance:
        for seconds in 0.5, 1.2, 1.3, 2.5, 4:
            fake_time.seconds = seconds
            advance(1)
    assert reports == [("Decoding", fraction) for fraction in (0, 0.5, 1, 1)]


def test_without_a_terminal_progress_is_logged_with_the_remaining_time(fake_time, caplog, capsys):
    with caplog.at_level(logging.INFO), progress.track_progress("Decoding", 8) as advance:
        for seconds in 1, 4, 5, 20:
            fake_time.seconds = seconds
            advance(1)
    assert caplog.messages == [
        "Decoding [#####---------------]  25%, 0:00:12 left",
        "Decoding [##########----------]  50%, 0:00:20 left",
    ]
