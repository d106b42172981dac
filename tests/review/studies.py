"""Fixtures and builders: small studies, a review server and a browser."""

import shutil
import threading
from contextlib import contextmanager
from fractions import Fraction
from pathlib import Path

import av
import numpy as np
import pytest
from playwright.sync_api import sync_playwright

from dyadcast.io import parquet
from dyadcast.review.server import create_server
from dyadcast.track import Origin, Track

SIZE = 160, 96
BIT_COUNT = 20
CHROMIUM_OFFLINE_FLAGS = [
    "--disable-background-networking",
    "--disable-component-update",
    "--no-pings",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]

# For each pane, decodes the frame number from the image's pixels and from the skeleton's position.
READ_PANES = """() => [...document.querySelectorAll(".pane")].map((pane) => {
  const [image, overlay] = [...pane.querySelectorAll("canvas")].map((canvas) =>
    canvas.getContext("2d").getImageData(0, 0, canvas.width, canvas.height));
  const { width, height } = image;
  const scale = Math.min(width / 160, height / 96);
  const [left, top] = [(width - 160 * scale) / 2, (height - 96 * scale) / 2];
  let [number, sumX, sumY, count] = [0, 0, 0, 0];
  for (let bit = 0; bit < 20; bit++) {
    const pixel = Math.round(top + 8 * scale) * width + Math.round(left + (8 * bit + 4) * scale);
    number += (image.data[4 * pixel + 1] > 128) << bit;
  }
  for (let pixel = 0; pixel < width * height; pixel++) {
    if (!overlay.data[4 * pixel + 3]) continue;
    sumX += pixel % width;
    sumY += Math.floor(pixel / width);
    count++;
  }
  const getCell = (sum, offset, origin) =>
    Math.round(((sum / count - offset) / scale - origin) / 8);
  return [number, count ? getCell(sumX, left, 20) + 16 * getCell(sumY, top, 28) : null];
})"""


def write_numbered_video(path, times, codec="libx264", first_frame=0, **options):
    """Write a video in which each frame shows its number in binary, along its top edge."""
    with av.open(path, "w") as container:
        stream = container.add_stream(codec, 25, options)
        stream.codec_context.width, stream.codec_context.height = SIZE
        stream.time_base = stream.codec_context.time_base = Fraction(1, 30000)
        for number, time in enumerate(times, first_frame):
            planes = np.full((SIZE[1] * 3 // 2, SIZE[0]), 128, np.uint8)
            planes[:16] = np.repeat(16 + 219 * (number >> np.arange(BIT_COUNT) & 1), 8)
            frame = av.VideoFrame.from_ndarray(planes, "yuv420p")
            frame.pts, frame.time_base = round(time * 30000), Fraction(1, 30000)
            container.mux(stream.encode(frame))
        container.mux(stream.encode())


def make_numbered_track(times, first_frame=0):
    """Return a track of one hand, as a dot whose grid cell is the frame number modulo 128."""
    track = Track.create_empty(len(times) - first_frame, SIZE)
    track.time[:], track.frame[:] = times[first_frame:], np.arange(first_frame, len(times))
    dots = [20 + track.frame % 16 * 8, 28 + track.frame // 16 % 8 * 8, 0 * track.frame]
    track.set_part("left_hand", slice(None), np.column_stack(dots)[:, None], 1, Origin.DETECTED)
    return track


def write_study(tracks, **columns):
    """Write a sheet, and the repaired tracks of the recording 1/talk, in the working directory."""
    columns.setdefault("source", [f"{name}.mp4" for name in tracks])
    rows = [["session", "task", "participant", *columns]]
    for (name, track), *cells in zip(tracks.items(), *columns.values(), strict=True):
        rows.append(["1", "talk", name, *cells])
        parquet.save_track(track, f"results/repaired/1/talk/{name}.parquet")
    for file in "|".join(columns["source"]).split("|"):
        if not Path(file).exists():
            Path(file).write_text("no video")
    Path("sheet.tsv").write_text("\n".join(map("\t".join, rows)), encoding="utf-8")


@contextmanager
def run_server(**settings):
    """Serve the study in the working directory from a thread, on a free loopback port."""
    with create_server({"recordings": "sheet.tsv", **settings}, 0) as server:
        thread = threading.Thread(target=server.serve_forever, daemon=True)
        thread.start()
        try:
            yield server
        finally:
            server.request_shutdown()
            thread.join()


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return tmp_path


@pytest.fixture(scope="module")
def browser():
    if not (chromium := shutil.which("chromium")):
        pytest.skip("there is no chromium on the PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=CHROMIUM_OFFLINE_FLAGS)


@pytest.fixture
def page(browser):
    """Yield a browser tab, and fail the test on any uncaught JavaScript error."""
    page = browser.new_page(viewport={"width": 1100, "height": 700})
    errors = []
    page.on("pageerror", lambda error: errors.append(error))
    yield page
    page.close()
    assert not errors, [error.stack or error.message for error in errors]
