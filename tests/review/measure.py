"""Measure the review page's speed and frame accuracy. In tests/, run `python -m review.measure`."""

import contextlib
import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import av
import cv2
import numpy as np
from playwright.sync_api import sync_playwright
from review.studies import (
    CHROMIUM_OFFLINE_FLAGS,
    READ_PANES,
    make_numbered_track,
    write_numbered_video,
    write_study,
)
from support import make_swaying_track, read_images, set_part, write_video

from dyadcast.io.demo import CLOSE_UP
from dyadcast.io.downloads import fetch_assets

FRAME_COUNT = 90_000
DISPLAYED_FRAMES = "[...document.querySelectorAll('.pane')].map((pane) => pane.dataset.frame)"
# Returns the milliseconds from a key press until both panes have drawn a new frame and skeleton.
MEASURE_KEY_PRESS = f"""async (key) => {{
  const [before, start] = [{DISPLAYED_FRAMES}, performance.now()];
  document.body.dispatchEvent(new KeyboardEvent("keydown", {{ key, bubbles: true }}));
  while ({DISPLAYED_FRAMES}.some((frame, index) => !frame || frame === before[index])) {{
    if (performance.now() > start + 20000) throw new Error(`${{key}} from ${{before}} timed out`);
    await new Promise((resolve) => setTimeout(resolve, 4));
  }}
  return performance.now() - start;
}}"""


def write_hour_of_720p(path):
    """Write one second of real video, with one key frame, repeated for an hour."""
    clip = fetch_assets([CLOSE_UP])[CLOSE_UP.name]
    images = [cv2.resize(image, (1280, 720)) for image in read_images(clip, range(25))]
    write_video("second.mp4", images, preset="fast")
    with av.open("second.mp4") as source, av.open(path, "w") as output:
        stream = output.add_stream_from_template(source.streams.video[0])
        packets = [packet for packet in source.demux() if packet.size]
        for second in range(FRAME_COUNT // 25):
            for packet in packets:
                copy, shift = av.Packet(bytes(packet)), round(second / packet.time_base)
                copy.pts, copy.dts = packet.pts + shift, packet.dts + shift
                copy.time_base, copy.is_keyframe = packet.time_base, packet.is_keyframe
                copy.duration, copy.stream = packet.duration, stream
                output.mux(copy)


def make_noisy_track():
    """Return an hour's track. Its noise makes it as slow to decompress as a real one."""
    rng, track = np.random.default_rng(0), make_swaying_track(FRAME_COUNT / 25)
    for part in ("face", "body", "left_hand", "right_hand"):
        set_part(track, part, slice(None), track[part] + rng.normal(0, 1, track[part].shape))
        track[f"{part}_origin"][:] = rng.integers(1, 3, FRAME_COUNT)
        for first in rng.integers(100, FRAME_COUNT - 300, 60):
            set_part(track, part, slice(first, first + rng.integers(1, 200)), None)
    return track


@contextlib.contextmanager
def open_page(browser, initial_time, *options):
    """Start `dyadcast review`, yield its page at `initial_time`, and print the startup times."""
    command = [sys.executable, "-m", "dyadcast", "review", "--no-browser", "--port=0", *options]
    command += ["--config", "recordings=sheet.tsv"]
    start_time = time.perf_counter()
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            url = server.stdout.readline().split()[-1]
            print(f"  the machine's load is {os.getloadavg()[0]:.1f}")
            print(f"  the command starts in {time.perf_counter() - start_time:.2f} s")
            page = browser.new_page(viewport={"width": 1440, "height": 900})
            time.sleep(3)  # excludes the tab's startup from the measurement
            start_time = time.perf_counter()
            page.goto(f"{url}#time={initial_time}")
            page.wait_for_selector(".pane:nth-child(2)")
            while not all(page.evaluate(DISPLAYED_FRAMES)):
                time.sleep(0.02)
            print(f"  frames and skeletons show after {time.perf_counter() - start_time:.2f} s")
            page.get_by_text("Searching…").wait_for(state="detached")
            print(f"  the queue after {time.perf_counter() - start_time:.2f} s")
            yield page
            status = Path(f"/proc/{server.pid}/status").read_text().partition("VmHWM:")[2]
            print(f"  the server's peak memory is {int(status.split()[0]) / 1024:.0f} MB")
            page.close()
        finally:
            server.kill()


def measure_latency(page):
    for key in ("ArrowRight", "ArrowLeft"):
        latencies_ms = []
        for _ in range(60):
            latencies_ms.append(page.evaluate(MEASURE_KEY_PRESS, key))
            time.sleep(0.2)
        print(
            f"  {key}, median, 95% and worst ms:",
            np.percentile(latencies_ms, [50, 95, 100]).round(),
        )
    start_time = time.perf_counter()
    page.keyboard.press("5")
    page.evaluate(f"""async () => {{
      const isDrawn = () => document.querySelector("#labels b") && {DISPLAYED_FRAMES}[0];
      while (!isDrawn()) await new Promise(setTimeout);
    }}""")
    print(f"  an edit is saved and drawn after {time.perf_counter() - start_time:.2f} s")
    page.keyboard.press("Control+z")
    page.get_by_text("None yet.").wait_for()
    first = int(page.evaluate(DISPLAYED_FRAMES)[0])
    page.keyboard.press("Space")
    time.sleep(10)
    last = int(page.evaluate(DISPLAYED_FRAMES)[0] or 0)
    print(f"  10 s of playing covers {(last - first) / 25:.1f} s")


def measure_frame_accuracy(page):
    def check_panes():
        """Return, for each pane that shows a frame, whether its image and skeleton match it."""
        displayed, decoded = page.evaluate(f"[{DISPLAYED_FRAMES}, ({READ_PANES})()]")
        pairs = zip(displayed, decoded, strict=True)
        return [numbers == [int(frame), int(frame) % 128] for frame, numbers in pairs if frame]

    stepped, playing = [], []
    for key in ["ArrowRight"] * 60 + ["PageUp", "ArrowLeft"] * 20:
        page.evaluate(MEASURE_KEY_PRESS, key)
        stepped += check_panes()
    page.keyboard.press("Space")
    for _ in range(100):
        playing += check_panes()
    for name, checks in {"stepping": stepped, "playing": playing}.items():
        print(f"  {name}, {sum(checks)} of {len(checks)} frames have the matching skeleton")


def main(browser):
    write_hour_of_720p("a.mp4")
    shutil.copy("a.mp4", "b.mp4")
    write_study(dict.fromkeys("ab", make_noisy_track()))
    for options in [], [], [], ["--proxy"]:
        print("Two videos of an hour in 720p", *options)
        with open_page(browser, 3400, *options) as page:
            measure_latency(page)
    times = np.random.default_rng(0).choice([501, 1001, 1200, 2100], FRAME_COUNT).cumsum() / 30000
    times -= times[0]
    write_numbered_video("a.mp4", times, preset="veryfast", g="25")
    shutil.copy("a.mp4", "b.mp4")
    write_study(dict.fromkeys("ab", make_numbered_track(times)))
    for options in [], ["--proxy"]:
        print("Numbered frames at a variable rate, in the hour's last minute", *options)
        with open_page(browser, times[-1] - 59, *options) as page:
            measure_frame_accuracy(page)


if __name__ == "__main__":
    with (
        tempfile.TemporaryDirectory() as directory,
        contextlib.chdir(directory),
        sync_playwright() as playwright,
    ):
        main(
            playwright.chromium.launch(
                executable_path=shutil.which("chromium"), args=CHROMIUM_OFFLINE_FLAGS
            )
        )
