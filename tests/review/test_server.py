"""The review server's access control, routes and lifetime."""

import gzip
import json
import signal
import subprocess
import sys
from collections import namedtuple
from contextlib import closing
from http.client import HTTPConnection
from pathlib import Path
from urllib.parse import urlsplit

import av
import numpy as np
import pytest
from review.studies import run_server, write_numbered_video, write_study
from support import make_still_track

from dyadcast import DyadcastError
from dyadcast.review.media import VideoSource
from dyadcast.review.person import PersonReview
from dyadcast.review.server import create_server

Response = namedtuple("Response", ["status", "headers", "content"])


@pytest.fixture
def study():
    write_numbered_video("a.mp4", np.arange(20) / 25)
    write_study({"a": make_still_track()})


@pytest.fixture
def server(study):
    with run_server() as server:
        yield server


def send_request(server, route, body=None, headers=None, token=None):
    path = f"/{server.token if token is None else token}/{route}"
    with closing(HTTPConnection("127.0.0.1", server.port)) as connection:
        connection.request("POST" if body else "GET", path, body, headers or {})
        response = connection.getresponse()
        return Response(response.status, response.headers, response.read())


def build_edit(server):
    versions = json.loads(send_request(server, "people/0/versions").content)
    return json.dumps({"action": "mark", "kind": "mild", **versions})


def test_rejects_other_origins_hosts_and_tokens(server):
    assert server.listener.getsockname()[0] == "127.0.0.1"
    edit = build_edit(server)
    for options in [
        {"token": "wrong"},
        {"token": server.token + "x"},
        {"token": "%C3%A9"},
        {"headers": {"Origin": "http://other.example"}},
        {"headers": {"Origin": "null"}},
        {"headers": {"Sec-Fetch-Site": "same-site"}},
        {"headers": {"Host": "localhost.example", "Origin": "http://localhost.example"}},
    ]:
        assert send_request(server, "people/0/edit", edit, **options).status == 403
        assert send_request(server, "people/0/original", **options).status == 403
        assert send_request(server, "", **options).status == 403
    assert not Path("labels").exists()


def test_accepts_an_edit_through_a_tunnel_on_another_port(server):
    headers = {"Host": "localhost:9000", "Origin": "http://localhost:9000"}
    assert send_request(server, "people/0/edit", build_edit(server), headers).status == 200
    assert "all,mild,0,0" in Path("labels/1/talk/a.csv").read_text()


def test_rejects_malformed_and_oversized_edits(server):
    assert send_request(server, "people/0/edit", "{").status == 400
    assert send_request(server, "people/0/edit", build_edit(server) + " " * 4096).status == 413
    assert not Path("labels").exists()


def test_serves_byte_ranges_of_the_video(server):
    video = Path("a.mp4").read_bytes()
    assert send_request(server, "people/0/original").content == video
    for byte_range, expected in {"5-9": video[5:10], "5-": video[5:]}.items():
        headers = {"Range": f"bytes={byte_range}", "Accept-Encoding": "gzip"}
        response = send_request(server, "people/0/original", headers=headers)
        assert (response.status, response.content) == (206, expected)
    headers = {"Range": f"bytes={len(video)}-"}
    assert send_request(server, "people/0/original", headers=headers).status == 416


def test_serves_the_page_with_security_headers_and_no_other_file(server):
    for route, mime_type in {"": "text/html", "main.js": "text/javascript"}.items():
        response = send_request(server, route)
        assert response.headers.get_content_type() == mime_type
        assert response.headers["Cache-Control"] == "no-store"
        assert "default-src 'self'" in response.headers["Content-Security-Policy"]
    for route in "sheet.tsv", "a.mp4", "../server.py", "people/1/original", "people/0/close":
        assert send_request(server, route).status == 404


def test_compresses_json(server):
    plain = send_request(server, "people/0/labels")
    compressed = send_request(server, "people/0/labels", headers={"Accept-Encoding": "gzip"})
    assert gzip.decompress(compressed.content) == plain.content


def test_reports_user_errors_and_logs_unexpected_ones(server, monkeypatch, caplog):
    response = send_request(server, "people/0/proxy/1")
    assert response.status == 409
    assert response.content == b"a.mp4: has 20 frames, but its track refers to frame 50 or later"

    monkeypatch.setattr(PersonReview, "encode_landmarks", lambda *arguments: 1 / 0)
    assert send_request(server, "people/0/landmarks/0").status == 500
    assert "ZeroDivisionError" in caplog.text


def test_reports_a_port_in_use_and_a_study_without_tracks(server):
    with pytest.raises(DyadcastError, match=f"Cannot listen on port {server.port}"):
        create_server({"recordings": "sheet.tsv"}, server.port)
    with pytest.raises(DyadcastError, match="other: has no track to review yet"):
        create_server({"recordings": "sheet.tsv", "pathvars": {"results": "other"}}, 0)


@pytest.mark.slow
def test_interrupt_stops_the_command_during_a_stalled_download(study):
    with Path("a.mp4").open("ab") as video:
        video.truncate(2**26)  # more than the sockets' buffers hold
    command = [sys.executable, "-m", "dyadcast", "review", "--no-browser", "--port=0"]
    command += ["--config", "recordings=sheet.tsv"]
    with subprocess.Popen(
        command,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        # A shell's background jobs inherit an ignored SIGINT.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        try:
            url = urlsplit(process.stdout.readline().split()[-1])
            with closing(HTTPConnection(url.netloc)) as connection:
                connection.request("GET", f"{url.path}people/0/original")
                response = connection.getresponse()
                assert response.status == 200
                process.send_signal(signal.SIGINT)
                stdout, stderr = process.communicate(timeout=30)
        finally:
            process.kill()
    assert process.returncode == 0
    assert "Stopped." in stdout
    assert stderr == ""


@pytest.mark.parametrize(
    ("name", "codec", "start_time", "is_playable"),
    [
        ("a.mp4", "libx264", 0, True),
        ("a.mp4", "libx264", 1.4, False),
        ("a.mp4", "mpeg4", 0, False),
        ("a.mts", "libx264", 0, False),
    ],
)
def test_detects_videos_that_need_a_proxy(name, codec, start_time, is_playable):
    write_numbered_video(name, start_time + np.arange(5) / 25, codec)
    assert VideoSource((Path(name),), Path("proxies")).is_playable() == is_playable


def test_proxy_chunk_has_a_constant_rate_and_includes_its_last_frame():
    write_numbered_video("a.mp4", np.arange(62) / 30, "mpeg4")
    path = VideoSource((Path("a.mp4"),), Path("proxies")).get_proxy_chunk(1)
    with av.open(path) as container:
        times = [frame.time for frame in container.decode(video=0)]
        assert container.duration / av.time_base == pytest.approx(12 / 25)
    assert times == pytest.approx(np.arange(12) / 25)
