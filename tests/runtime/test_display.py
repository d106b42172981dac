import sys

import pytest

from dyadcast.pipeline import display


@pytest.mark.parametrize("is_live", [False, True])
def test_display_shows_the_experiment_and_its_losses(tmp_path, monkeypatch, capsys, is_live):
    monkeypatch.setattr(display, "FIRST_LOG_SECONDS", 0)
    monkeypatch.setattr(sys.stderr, "isatty", lambda: is_live)
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setenv("COLUMNS", "80")
    status = "step 25 of 100, train_loss 1.5, val_loss 2.5"
    log_file = tmp_path / "job.log"
    log_file.write_text(f"PROGRESS: 0.250 Training gru | {status}\n")
    run_display = display.Display({str(log_file): 10}, is_live)
    run_display.start_job(1, str(log_file), "train gru")
    run_display._refresh_progress()
    run_display.close()
    output = capsys.readouterr().err
    assert (f"Training gru: {status}" if is_live else f"left), {status}") in output
    assert "Training gru" in output
