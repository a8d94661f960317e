"""Cameras on loopback: a scripted HTTP server, and MediaMTX for RTSP and HLS."""

import contextlib
import http.server
import io
import itertools
import json
import socket
import subprocess
import threading
import time

import av
import numpy as np
from PIL import Image

from tests import helpers


@contextlib.contextmanager
def serve_http_camera(create_response):
    """Serve `create_response(path, request_index)`: a status, or chunks and optional headers."""
    requests = []

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            requests.append(self.path)
            response = create_response(self.path, requests.count(self.path) - 1)
            if isinstance(response, int):
                return self.send_error(response)
            chunks, headers = response if isinstance(response, tuple) else (response, {})
            self.send_response(200)
            for header in headers.items():
                self.send_header(*header)
            self.end_headers()
            with contextlib.suppress(ConnectionError):
                for chunk in chunks:
                    self.wfile.write(chunk)

        def log_message(self, *arguments):
            pass

    class Server(http.server.ThreadingHTTPServer):
        request_queue_size = 64

    with Server(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}", requests
        server.shutdown()


def throttle_chunks(chunks, rate):
    start_time = time.monotonic()
    for index, chunk in enumerate(chunks):
        time.sleep(max(start_time + index / rate - time.monotonic(), 0))
        yield chunk


def stream_in_real_time(content, seconds):
    chunks = np.array_split(np.frombuffer(content, np.uint8), 40)
    return throttle_chunks(map(np.ndarray.tobytes, chunks), 40 / seconds)


def stream_mjpeg(frames, rate):
    def encode_part(frame):
        Image.fromarray(frame).save(image := io.BytesIO(), "JPEG", quality=95)
        header = f"--frame\r\nContent-Type: image/jpeg\r\nContent-Length: {image.tell()}\r\n\r\n"
        return header.encode() + image.getvalue() + b"\r\n"

    headers = {"Content-Type": "multipart/x-mixed-replace; boundary=frame"}
    return throttle_chunks(list(map(encode_part, frames)), rate), headers


def find_free_port(socket_type=socket.SOCK_STREAM):
    with socket.socket(type=socket_type) as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


class MediaMtx:
    """A real server, which readers reach by one `transport`: udp, tcp or hls."""

    def __init__(self, program, directory, transport):
        rtsp, hls, rtmp = find_free_port(), find_free_port(), find_free_port()
        rtp = find_free_port(socket.SOCK_DGRAM) // 2 * 2
        config = {
            "logLevel": "info",
            "rtspAddress": f"127.0.0.1:{rtsp}",
            "rtpAddress": f"127.0.0.1:{rtp}",
            "rtcpAddress": f"127.0.0.1:{rtp + 1}",
            "rtspTransports": ["udp" if transport == "udp" else "tcp"],
            "rtmpAddress": f"127.0.0.1:{rtmp}",
            "hlsAddress": f"127.0.0.1:{hls}",
            "hlsAlwaysRemux": True,
            "hlsVariant": "mpegts",
            "webrtc": False,
            "srt": False,
            "authInternalUsers": [
                {"user": "any", "permissions": [{"action": "publish"}]},
                {"user": "me", "pass": "SECRET", "permissions": [{"action": "read"}]},
            ],
            "paths": {"all_others": {}},
        }
        (directory / "mediamtx.yml").write_text(json.dumps(config))
        self._command, self._rtmp, self.log = (
            [program, directory / "mediamtx.yml"],
            rtmp,
            directory / "log",
        )
        self.url = f"rtsp://me:SECRET@127.0.0.1:{rtsp}/door"
        if transport == "hls":
            self.url = f"http://me:SECRET@127.0.0.1:{hls}/door/index.m3u8"

    @contextlib.contextmanager
    def run_server(self):
        with self.log.open("w") as log:
            process = subprocess.Popen(self._command, stdout=log, stderr=log, cwd=self.log.parent)
        try:
            helpers.wait_until(lambda: "[HLS]" in self.log.read_text(), process)
            yield
        finally:
            process.kill()
            process.wait()

    def publish_video(self, video, rate):
        """Send a file's packets in real time."""
        target = f"rtmp://127.0.0.1:{self._rtmp}/door"
        with av.open(str(video)) as source, av.open(target, "w", "flv") as output:
            stream = output.add_stream_from_template(source.streams.video[0])
            for packet in throttle_chunks(
                itertools.takewhile(lambda p: p.size, source.demux()), rate
            ):
                packet.stream = stream
                output.mux(packet)
