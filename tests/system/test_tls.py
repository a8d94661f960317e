"""Sources behind TLS, served on loopback with a certificate that the tests make."""

import base64
import contextlib
import functools
import http.server
import shutil
import signal
import ssl
import subprocess
import threading

import av
import pytest

from tests import cameras, helpers
from video_jax.media import tls
from video_jax.media.connections import ReconnectingReader
from video_jax.media.sources import Source
from woad_jax import InputError

pytestmark = pytest.mark.integration

FRAME_COUNT = 40


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    if not shutil.which("openssl"):
        pytest.skip("needs openssl, to make a certificate")
    directory = tmp_path_factory.mktemp("tls")
    command = "openssl req -x509 -newkey rsa:2048 -nodes -keyout key.pem -out ca.pem -subj /CN=test"
    subprocess.run(
        [*command.split(), "-addext", "subjectAltName=IP:127.0.0.1"],
        cwd=directory, check=True, capture_output=True,
    )  # fmt: skip
    (directory / "media").mkdir()
    hls = {"hls_time": "1", "hls_list_size": "0"}
    for name, options in {"a.mp4": {}, "a.m3u8": hls}.items():
        with av.open(str(directory / "media" / name), "w", options=options) as container:
            stream = container.add_stream("libx264", 10, options={"g": "10"})
            stream.codec_context.width, stream.codec_context.height = 96, 64
            for index in range(FRAME_COUNT):
                frame = av.VideoFrame.from_ndarray(helpers.render_number(index))
                container.mux(stream.encode(frame))
            container.mux(stream.encode())
    return directory


class Handler(http.server.SimpleHTTPRequestHandler):
    def do_GET(self):
        if self.headers["Authorization"] != f"Basic {base64.b64encode(b'me:SECRET').decode()}":
            self.send_response(401)
            self.send_header("WWW-Authenticate", 'Basic realm="camera"')
        elif self.path.startswith("/moved/") and self.path.endswith(".m3u8"):
            self.send_response(302)
            self.send_header("Location", self.path.replace("moved", "media"))
        else:
            return super().do_GET()
        self.send_header("Content-Length", "0")
        self.end_headers()

    def log_message(self, *arguments):
        pass


@pytest.fixture(scope="module")
def server_url(directory):
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(directory / "ca.pem", directory / "key.pem")
    handler = functools.partial(Handler, directory=directory)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        server.socket = context.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"https://me:SECRET@127.0.0.1:{server.server_port}"
        server.shutdown()


def read_numbers(url, ca_file=None, count=FRAME_COUNT):
    """Read with a retry limit that a failed test would notice."""
    numbers = []
    for reader, _ in ReconnectingReader(Source.parse(url, ca_file), 20, 0, threading.Event()):
        for frame in reader.read_frames():
            numbers.append(helpers.read_number(reader.to_rgb(frame)))
            if len(numbers) == count:
                return numbers
    return numbers


@pytest.mark.parametrize("path", ["media/a.mp4", "media/a.m3u8", "moved/a.m3u8"])
def test_a_trusted_source_is_read(directory, server_url, path, monkeypatch):
    url, expected = f"{server_url}/{path}", list(range(FRAME_COUNT))
    assert read_numbers(url, directory / "ca.pem") == expected
    # The system's certificates are trusted with no option.
    monkeypatch.setenv("SSL_CERT_FILE", str(directory / "ca.pem"))
    monkeypatch.setattr(tls, "_BUILT_IN_CA_FILE", directory / "absent")
    assert read_numbers(url) == expected


@pytest.mark.parametrize("path", ["media/a.mp4", "media/a.m3u8"])
def test_an_untrusted_certificate_or_password_is_not_retried(directory, server_url, path, caplog):
    with pytest.raises(InputError, match=r"certificate is not trusted \(self.signed.*--ca-file"):
        read_numbers(f"{server_url}/{path}")
    with pytest.raises(InputError, match="401") as error:
        read_numbers(f"{server_url.replace('SECRET', 'WRONG')}/{path}", directory / "ca.pem")
    assert "WRONG" not in str(error.value) and "Trying again" not in caplog.text
    with pytest.raises(InputError, match=r"key\.pem: "):
        read_numbers(f"{server_url}/{path}", directory / "key.pem")


def test_a_refused_source_is_reported_while_another_runs(
    directory, server_url, video_run, tmp_path
):
    unreachable = f"rtsp://127.0.0.1:{cameras.find_free_port()}/door"
    refused = f"hall={server_url.replace('SECRET', 'WRONG')}/media/a.mp4"
    options = f"--workdir={video_run}", f"--ca-file={directory}/ca.pem"
    with (log_path := tmp_path / "log").open("w") as log:
        process = helpers.start_process(
            "woad_jax.detect", unreachable, refused, *options, stderr=log
        )
    with contextlib.ExitStack() as stack:
        stack.callback(process.kill)
        helpers.wait_until(lambda: "hall: can't be opened" in log_path.read_text(), process)
        process.send_signal(signal.SIGTERM)
        assert process.wait(30) == 130
