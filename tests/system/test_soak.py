"""Eight cameras send a day each, fast, with outages, while the command is killed and restarted."""

import itertools
import json
import re
import signal
import time
from pathlib import Path

import numpy as np
import pytest

import woad_jax
from tests import cameras, helpers
from video_jax.media.decode import VideoReader
from video_jax.media.write import write_video

CAMERAS, DAY, STEP = 8, 86_400, 5  # a frame and a step every five seconds
SEGMENT_FRAMES = 360  # frames, with one action


def generate_lamp_frames(count, start, end):
    for index in range(count):
        frame = np.full((48, 64, 3), 120, np.uint8)
        frame[8:40, 12:52] = (250, 20, 20) if start <= index < end else 120
        yield frame


@pytest.fixture
def slow_run(recipe, tmp_path):
    for index in range(12):
        label, start = ("red", 5 + index) if index % 2 else ("background", 99)
        write_video(
            tmp_path / f"data/{label}/{index}.mp4",
            generate_lamp_frames(30, start, start + 8),
            1 / STEP,
        )
    encoder = {**recipe, "width": 32, "height": 32, "motion": "backbone", "steps_per_second": 0.2}
    overrides = {f"encoder.{name}": value for name, value in encoder.items()} | {"train.steps": 200}
    woad_jax.train_and_evaluate(
        helpers.shrink_config(tmp_path / "data", overrides), tmp_path / "run"
    )
    return tmp_path / "run"


def measure_usage(process):
    """Megabytes, threads and open files."""
    status = Path(f"/proc/{process.pid}/status").read_text()
    memory, threads = (int(re.search(rf"{n}:\s*(\d+)", status)[1]) for n in ("VmRSS", "Threads"))
    return memory / 1000, threads, len(list(Path(f"/proc/{process.pid}/fd").iterdir()))


@pytest.mark.slow
def test_nothing_grows_and_nothing_printed_is_lost(slow_run, tmp_path):
    segments = [
        helpers.encode_video(
            tmp_path / "a.ts",
            generate_lamp_frames(SEGMENT_FRAMES, 100, 108),
            STEP * (np.arange(SEGMENT_FRAMES) + n * SEGMENT_FRAMES),
            bf="0",
        ).read_bytes()
        for n in range(7)
    ]

    def create_response(
        path, index
    ):  # two hours, in which the clock may start again; then perhaps down
        return 503 if index % 3 == 2 else [segments[(index + n) % 7] for n in range(4)]

    def count_recorded_seconds():
        tables = [out.glob(f"cam{n}.*scores.csv") for n in range(CAMERAS)]
        return STEP * min(sum(p.read_bytes().count(b"\n") - 1 for p in paths) for paths in tables)

    out, printed, samples = tmp_path / "out", [], []
    flags = [f"--{name}={out}" for name in ("scores", "events", "annotate", "clips")]
    flags += [f"--workdir={slow_run}", f"--report={out}/page.html", "--no-gate"]
    signal_names = {0.05: "SIGKILL", 0.1: "SIGHUP", 0.2: "SIGKILL", 0.25: "SIGKILL", 1: "SIGTERM"}
    with (
        cameras.serve_http_camera(create_response) as (url, requests),
        (tmp_path / "log").open("w") as log,
    ):
        sources = [f"cam{n}={url}/{n}" for n in range(CAMERAS)]
        for fraction, signal_name in signal_names.items():
            with (tmp_path / "printed").open("w") as lines:
                process = helpers.start_process(
                    "woad_jax.detect", *sources, *flags, stdout=lines, stderr=log
                )
            try:
                while (reached := count_recorded_seconds()) < fraction * DAY:
                    assert process.poll() is None, (tmp_path / "log").read_text()
                    samples += [measure_usage(process)] * (reached > 0.35 * DAY)
                    time.sleep(0.5)
            finally:
                process.send_signal(getattr(signal, signal_name))
            assert process.wait(60) == (-signal.SIGKILL if signal_name == "SIGKILL" else 130)
            printed += (tmp_path / "printed").read_text().splitlines()

    stderr = (tmp_path / "log").read_text()
    stored = [line for path in out.glob("*.events.jsonl") for line in path.read_text().splitlines()]
    starts = [event for event in map(json.loads, printed) if event["event"] == "start"]
    early, late = (np.median(quarter, axis=0) for quarter in np.array_split(samples, 4)[::3])
    videos = sorted(out.glob("*.mp4"))
    print(
        f"{len(printed)} events, {len(requests)} connections, {stderr.count('is back')} outages,"
        f" {len([*out.glob('*.scores.csv')])} tables, {len(videos)} videos."
        f" Megabytes, threads and open files: {early} early, and {late} late."
    )
    assert "Traceback" not in stderr and "dropped" not in stderr
    assert set(printed) <= set(stored) and len(starts) >= 0.95 * CAMERAS * DAY / (
        STEP * SEGMENT_FRAMES
    )
    assert (late - early <= (15, 4, 4)).all()
    assert all(Path(event["picture"]).stat().st_size for event in starts)
    for video in itertools.chain(videos, (event["clip"] for event in starts)):
        with VideoReader(video) as reader:
            assert next(reader.read_frames())
