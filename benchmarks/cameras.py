"""How many live 360p cameras `woad detect` serves, and its delay from a frame to its event.

    python benchmarks/cameras.py COUNT... [--encoder=both] [--clips=FOLDER] [--seconds=20]

This process plays H.264 (30 fps, 1 Mbit/s, no B-frames) to each camera on loopback, a frame at a
time. The video is the clips of FOLDER, one after another, or else generated, and each camera starts
elsewhere in it. The model is untrained, and its scores are scaled up so that events are many.
A delay runs from sending the last frame of a step to reading the step's event.
"""

import argparse
import contextlib
import dataclasses
import http.server
import io
import itertools
import json
import re
import subprocess
import sys
import tempfile
import threading
import time
from pathlib import Path

import av
import common
import inputs
import jax
import numpy as np

from woad_jax.models.two_stream import replace_motion_weight

RATE, KEY_INTERVAL = 30, 60  # frames
WARM_UP_SECONDS = 3.0  # seconds; events before this wait for the stream to be opened


def encode_transport_stream(video):
    """Return the bytes of each frame of a video, as MPEG-TS from a camera's encoder."""
    options = {"preset": "veryfast", "tune": "zerolatency", "sc_threshold": "0"}
    file, ends, muxing = io.BytesIO(), [0], {"flush_packets": "1"}
    with av.open(str(video)) as source, av.open(file, "w", "mpegts", muxing) as container:
        shape = {"width": 640, "height": 360, "bit_rate": 1_000_000, "gop_size": KEY_INTERVAL}
        stream = container.add_stream("libx264", RATE, options=options, **shape)
        for frame in source.decode(video=0):
            frame.pict_type = 0
            container.mux(stream.encode(frame))
            ends.append(file.tell())
    assert min(np.diff(ends)) > 0, "the muxer held a frame back"
    content = file.getvalue()
    return [content[start:end] for start, end in itertools.pairwise(ends)]


@contextlib.contextmanager
def serve_cameras(frames, count, seconds):
    """Yield the cameras' URLs, and the times at which each one's frames are sent."""
    send_times, length = {}, seconds * RATE

    class Camera(http.server.BaseHTTPRequestHandler):
        disable_nagle_algorithm = True

        def do_GET(self):
            index = int(self.path[1:])
            start_index = KEY_INTERVAL * (7 * index % ((len(frames) - length) // KEY_INTERVAL))
            self.send_response(200)
            self.end_headers()
            # Real cameras are not synchronized.
            send_times[index] = time.monotonic() + 0.2 * index / count + np.arange(length) / RATE
            for due, frame in zip(send_times[index], frames[start_index:], strict=False):
                time.sleep(max(due - time.monotonic(), 0))
                self.wfile.write(frame)

        def log_message(self, *arguments):
            pass

    class Server(http.server.ThreadingHTTPServer):
        request_queue_size = 256

    with Server(("127.0.0.1", 0), Camera) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield (
            [f"cam{n}=http://127.0.0.1:{server.server_port}/{n}" for n in range(count)],
            send_times,
        )
        server.shutdown()


def measure_latency(workdir, frames, count, seconds):
    """Return the steps dropped, the events timed, and their median and 99th-percentile delay."""
    with (
        serve_cameras(frames, count, seconds) as (urls, send_times),
        tempfile.TemporaryFile("w+") as errors,
    ):
        flags = f"--workdir={workdir}", "--reconnect=0", "--threshold=0.2"
        command = [sys.executable, "-m", "woad_jax.detect", *urls, *flags]
        with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=errors) as process:
            events = [(time.monotonic(), json.loads(line)) for line in process.stdout]
        errors.seek(0)
        log = errors.read()
    assert process.returncode == 3, log  # the cameras disconnect
    delays = [
        arrival - send_times[int(event["source"][3:])][round(event["time"] * RATE) - 1]
        for arrival, event in events
        if WARM_UP_SECONDS < event["time"] < seconds - 1
    ]
    dropped = sum(map(int, re.findall(r"(\d+) frames were dropped in all", log)))
    return dropped, len(delays), *(1000 * np.percentile(delays, [50, 99])).round().astype(int)


def main():
    flags = argparse.ArgumentParser(description=__doc__)
    flags.add_argument("counts", type=int, nargs="+")
    flags.add_argument("--encoder", choices=inputs.ENCODERS, default="both")
    flags.add_argument("--clips", type=Path)
    flags.add_argument("--seconds", type=int, default=20)
    options = flags.parse_args()
    run = inputs.make_untrained_video_run(**inputs.ENCODERS[options.encoder])
    weights = jax.tree.map(lambda w: 10 * w, run.weights)
    if "fusion" in weights:  # appearance still runs, but its random scores would never change
        weights = replace_motion_weight(weights, 1.0)
    run = dataclasses.replace(run, weights=weights)
    with tempfile.TemporaryDirectory() as directory:
        video, length = Path(directory, "video.mp4"), options.seconds + 40
        if options.clips:
            inputs.concatenate_videos(video, options.clips, length, (640, 360), 1_000_000)
        else:
            inputs.write_panning_video(video, length, (640, 360), 1_000_000)
        workdir, frames = (
            inputs.save_run(run, Path(directory, "run")),
            encode_transport_stream(video),
        )
        rows = [
            (str(n), *measure_latency(workdir, frames, n, options.seconds)) for n in options.counts
        ]
    header = "cameras", "steps dropped", "events", "median delay, ms", "99th percentile"
    common.print_results([header, *rows], {})


if __name__ == "__main__":
    main()
