"""The report's page in a browser, and after a failed run."""

import os
import re
import time
from itertools import product
from pathlib import Path

import numpy as np
import pytest
from playwright.sync_api import expect
from report.score_rows import create_difference_rows, create_score_rows
from support import make_still_track, make_swaying_track, run_dyadcast, save_track_file

from dyadcast.evaluate.metrics import ABSENT_HAND_METRICS, SAMPLE_METRICS
from dyadcast.io import parquet
from dyadcast.io.atomic import write_csv
from dyadcast.report.quality import compute_coverage_rows
from dyadcast.skeleton import POSE_PARTS, reduce_to_pose
from dyadcast.stages import report, tables
from dyadcast.track import Origin

pytestmark = pytest.mark.slow


MARKUP = "</script><img src=x>"
# For each panel, the mean x of its red and of its other pixels, as a fraction of its width.
MEASURE_PANELS_SCRIPT = """() => [...document.querySelectorAll("#panels canvas")].map((canvas) => {
  const { data, width } = canvas.getContext("2d").getImageData(0, 0, canvas.width, canvas.height);
  const xValues = [[], []];
  for (let offset = 0; offset < data.length; offset += 4) {
    const [red, alpha] = [data[offset], data[offset + 3]];
    if (alpha > 30) xValues[red > 150 ? 0 : 1].push(offset / 4 % width / width);
  }
  return xValues.map((xs) => xs.length ? xs.reduce((a, b) => a + b) / xs.length : null);
})"""


def test_page_lists_anomalies_labels_its_columns_and_fits_1280_pixels(page, tmp_path):
    track = make_swaying_track(4)
    track.offset = 60
    track.swap_hands(slice(50, 60))
    track["face_origin"][:10] = Origin.INTERPOLATED
    file = save_track_file(tmp_path, "1/t/a", track, "test")
    name = "transformer_st_dyadic_with_metadata_and_transcripts"
    scores = create_score_rows({name: 123.45, "damped_velocity": 200, "zero_velocity": 234.56})
    common = {"experiment": name, "split": "test", "list": "main", "value": 1234.567891}
    quantities = product(("speed", "acceleration"), ("median", "p90", "wasserstein"))
    rows = {
        "coverage": list(compute_coverage_rows([file])),
        "scores": scores,
        "differences": create_difference_rows(scores, (-123.45, -100.01), 116),
        "absent_hands": [common | {"metric": metric} for metric in ABSENT_HAND_METRICS],
        "samples": [common | {"part": "all", "metric": metric} for metric in SAMPLE_METRICS],
        "realism": [
            common | {"part": "all", "metric": metric, "truth": 1}
            for metric in [*map("_".join, quantities), "bone_drift"]
        ],
    }
    paths = {table: tmp_path / f"{table}.csv" for table in rows}
    for table, csv_path in paths.items():
        write_csv(csv_path, list(rows[table][0]), rows[table])
    report.write_report(tmp_path / "report.html", [file.path], paths, {}, [], {}, {}, {})

    page.set_viewport_size({"width": 1280, "height": 600})
    page.goto((tmp_path / "report.html").as_uri())
    expect(page.locator(".conclusion")).to_contain_text(f"{name} has the lowest mean error")
    expect(page.locator("#protocol")).to_contain_text("Protocol: filtered")
    expect(page.locator("#scores th[colspan]")).to_contain_text(["zero velocity", "damped"])
    page.click("#anomalies summary")
    expect(page.locator("#anomalies li")).to_have_text(
        ["Left and right hands swapped at 1:02.00, frames 50 to 59"]
    )
    expect(page.locator(".fraction").first).to_have_text("90% + 10% interpolated")
    assert not re.search("brier_|p90|wasserstein|Within 50", page.inner_text("main"))
    overflows = "boxes => boxes.map((box) => box.scrollWidth - box.clientWidth)"
    assert page.locator(".scroll").evaluate_all(overflows) == [0] * 6


def test_player_animates_forecasts_and_truth_offline(page, tmp_path):
    track = make_still_track(1)
    pose = reduce_to_pose({part: track[part] for part in POSE_PARTS})[0, :, :2]
    trajectory = pose + np.arange(-49, 51)[:, None, None] * [
        20.0,
        0,
    ]  # constant motion to the right
    trajectory[:, POSE_PARTS["left_hand"]] = np.nan
    held = np.tile(trajectory[49], (50, 1, 1))
    common = {
        "caption": MARKUP,
        "observed": trajectory[:50],
        "last": trajectory[49],
        "truth": trajectory[50:],
    }
    models = {
        "still": {"forecast": held},
        MARKUP: {"forecast": held, "samples": [trajectory[49::-1]]},
    }
    errors = {name: tmp_path / f"{number}.npz" for number, name in enumerate(models)}
    for name, arrays in models.items():
        np.savez(errors[name], **{f"example_{key}": [v] for key, v in (common | arrays).items()})
    files = {name: tmp_path / f"{name}.csv" for name in ("coverage", "agreement")}
    tables.tabulate_coverage(
        [save_track_file(tmp_path, "1/t/a", make_still_track(), "test")], files["coverage"]
    )
    write_csv(files["agreement"], ["part", "mean"], [{"part": MARKUP, "mean": 10 / 3}])
    report.write_report(tmp_path / "report.html", [], files, {}, [MARKUP], {}, errors, {})

    requests = []
    page.on("request", lambda request: requests.append(request.url))
    page.goto((tmp_path / "report.html").as_uri())
    expect(page.locator("#controls output")).to_contain_text("forecast +")  # autoplay
    expect(page.locator("#panels figcaption")).to_have_text(["Truth", "still", MARKUP])
    expect(page.locator(".ruled td")).to_have_text([MARKUP, "3.33"])
    assert len(requests) == 1
    assert page.locator("img").count() == 0

    def measure_panels(frame):
        page.locator("#controls input").fill(str(frame))
        return page.evaluate(MEASURE_PANELS_SCRIPT)

    (_, start_x), (_, last_observed_x) = measure_panels(-49)[0], measure_panels(0)[0]
    (red_x, end_x), (still_x, truth_x), (sampled_x, _) = measure_panels(50)
    assert red_x is None
    assert start_x < last_observed_x < end_x
    np.testing.assert_allclose(
        [still_x, truth_x, end_x - last_observed_x],
        [last_observed_x, end_x, (last_observed_x - start_x) * 50 / 49],
        atol=0.01,
    )
    assert sampled_x < still_x - 0.05


def test_failed_run_writes_a_partial_report_that_the_next_run_replaces():
    parquet.save_track(make_still_track(), "a.parquet")
    Path("<i>.mp4").write_text("no video")
    parquet.save_track(make_still_track(), "results/tracks/1/talk/b.parquet")  # a stale output
    valid_sheet = "session,task,participant,source\n1,talk,a,a.parquet\n"
    Path("sheet.csv").write_text(valid_sheet + "1,talk,b,<i>.mp4")
    arguments = "run", "report", "--config", "recordings=sheet.csv"
    result = run_dyadcast(*arguments, "--forceall")
    assert result.returncode != 0
    assert "results/report/index.html" in result.stdout.rpartition("Error: ")[2]
    anomalies_html, _, coverage_html = (
        Path("results/report/index.html").read_text().partition("<h2>Coverage")
    )
    assert "1/talk/b" in anomalies_html
    assert "&lt;i&gt;.mp4: cannot be read as video" in anomalies_html
    assert coverage_html.count(">100%<") == 5
    assert ">a<" in coverage_html
    assert ">b<" not in coverage_html
    Path("sheet.csv").write_text(valid_sheet)
    os.utime("results/tracks/1/talk/a.parquet", (time.time() - 20,) * 2)  # older than the report
    assert "rule write_report" in run_dyadcast(*arguments, "--dry-run").stdout
