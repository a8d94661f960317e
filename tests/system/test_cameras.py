"""Live sources keep correct timestamps, reconnect after outages, and report how they ended."""

import datetime
import fcntl
import io
import itertools
import json
import os
import shutil
import signal
import threading
import time

import av
import numpy as np
import pytest

import okfem_jax
from okfem_jax.extraction import output
from tests import cameras, helpers
from tests.cameras import serve_http_camera, stream_in_real_time
from video_jax.media import containers, source_queues
from video_jax.media.decode import VideoReader
from video_jax.media.sources import Source
from woad_jax import InputError, detect, detect_events

pytestmark = pytest.mark.integration


def encode_numbered_stream(directory, times, **options):
    frames = map(helpers.render_number, itertools.count())
    return helpers.encode_video(
        directory / "a.ts", frames, times, tune="zerolatency", **options
    ).read_bytes()


def read_frame_times(url, timeout=0.0, capacity=1000, consumer_delay=0.0):
    """Return the time of each frame that reaches a consumer, and the source's queue."""

    def read(reader, offset):
        return ((offset + frame.time,) * 2 for frame in reader.read_frames())

    times = []
    with source_queues.SourceQueueGroup() as queues:
        queue = queues.start_source(
            Source.parse(url), lambda f: f.read_source(read, timeout, 0), capacity
        )
        while not queue.exhausted:
            times += [item for item in queues.take_batches(1).get(queue, ()) if item is not None]
            time.sleep(consumer_delay)
    if queue.error:
        raise queue.error
    return times, queue


@pytest.mark.parametrize(
    ("rate", "seconds"),
    [(5, 4), *(pytest.param(rate, 20, marks=pytest.mark.slow) for rate in (5, 10, 30))],
)
def test_mjpeg_keeps_the_time_of_arrival(rate, seconds):
    frames = list(helpers.render_scenes([3], rate * seconds + 1, noise=4))
    with (
        serve_http_camera(lambda *_: cameras.stream_mjpeg(frames, rate)) as (url, _),
        VideoReader(url) as reader,
    ):
        times = [frame.time for frame in reader.read_frames()]
    print(f"{rate} a second: {seconds} s were read as {times[-1]:.3f}")
    assert len(times) == len(frames) and times[-1] == pytest.approx(seconds, rel=0.02)
    assert reader.frame_rate == pytest.approx(rate, rel=0.02)


def test_a_timestamp_jump_adds_no_time(tmp_path):
    content = encode_numbered_stream(tmp_path, np.arange(40) / 10 + 3000 * (np.arange(40) >= 20))
    with serve_http_camera(lambda *_: [content]) as (url, _):
        assert read_frame_times(url)[0] == pytest.approx(np.arange(40) / 10, abs=0.1)


def test_a_file_of_unknown_length_is_read_once_and_completely(stream, caplog):
    with serve_http_camera(lambda *_: [stream]) as (url, requests):
        times, queue = read_frame_times(url, timeout=np.inf, capacity=4, consumer_delay=0.005)
    assert (len(times), queue.dropped, queue.disconnected, len(requests)) == (60, 0, False, 2)
    assert not caplog.text


def test_a_truncated_download_is_a_disconnection(stream):
    length = {"Content-Length": len(stream)}
    with serve_http_camera(lambda _, n: ([stream[: len(stream) // (n + 1)]], length)) as (
        url,
        requests,
    ):
        assert [read_frame_times(url, np.inf)[1].disconnected for _ in range(2)] == [False, True]
    assert len(requests) == 2


def test_live_fragmented_mp4_is_live():
    flags = {"movflags": "frag_keyframe+empty_moov"}
    with av.open(content := io.BytesIO(), "w", "mp4", options=flags) as container:
        stream = container.add_stream("libx264", 10, {"g": "5"}, width=96, height=64)
        for index in range(20):
            container.mux(stream.encode(av.VideoFrame.from_ndarray(helpers.render_number(index))))
        container.mux(stream.encode())
    with serve_http_camera(lambda *_: [content.getvalue()]) as (url, _), VideoReader(url) as reader:
        assert reader.live and len(list(reader.read_frames())) == 20 and not reader.decode_errors


@pytest.mark.parametrize(("segment", "count"), [(1, 3), pytest.param(6, 4, marks=pytest.mark.slow)])
def test_the_bursts_of_hls_lose_nothing(tmp_path, monkeypatch, segment, count):
    monkeypatch.setattr(
        source_queues, "_LATE_SECONDS", min(source_queues._LATE_SECONDS, 0.6 * segment)
    )
    ticks = np.arange(count * segment * 10).reshape(count, -1)
    payloads, start_clock = (
        [encode_numbered_stream(tmp_path, 1 + segment_ticks / 10) for segment_ticks in ticks],
        time.monotonic(),
    )

    def create_response(path, index):
        if path.endswith(".ts"):
            return [payloads[int(path[1:-3])]]
        ready = min(1 + int((time.monotonic() - start_clock) / segment), count)
        lines = ["#EXTM3U", f"#EXT-X-TARGETDURATION:{segment}", "#EXT-X-MEDIA-SEQUENCE:0"]
        lines += [f"#EXTINF:{segment},\n{n}.ts" for n in range(ready)]
        return ["\n".join([*lines, "#EXT-X-ENDLIST\n" * (ready == count)]).encode()]

    with serve_http_camera(create_response) as (
        url,
        _,
    ):  # the consumer is only a little faster than real time
        times, queue = read_frame_times(f"{url}/a.m3u8", np.inf, capacity=8, consumer_delay=0.08)
    assert times == pytest.approx(ticks.ravel() / 10) and not queue.disconnected


def test_a_camera_is_retried_from_the_start_and_its_downtime_counts(tmp_path, caplog):
    payloads = [
        encode_numbered_stream(tmp_path, start_time + np.arange(10) / 10) for start_time in (1, 50)
    ]
    script = {2: payloads[0], 5: payloads[1]}
    with serve_http_camera(
        lambda _, n: stream_in_real_time(script[n], 1) if n in script else 503
    ) as (url, _):
        times, queue = read_frame_times(f"door={url}", timeout=1.3)
    assert len(times) == 20 and 0.9 < times[10] - times[9] < 3 and queue.disconnected
    messages = [record.message.split()[:3] for record in caplog.records]
    down, back = ["door:", "is", "down"], ["door:", "is", "back"]
    assert messages == [down, back, down, back, down, ["door:", "reconnection", "timed"]]


@pytest.mark.parametrize("status", [401, 403])
def test_a_refused_password_is_not_retried(status):
    with serve_http_camera(lambda *_: status) as (url, requests):
        with pytest.raises(InputError, match=str(status)):
            read_frame_times(url, timeout=np.inf)
        assert len(requests) == 1


@pytest.mark.parametrize("cause", ["no answer", "no picture"])
def test_a_silent_camera_is_down(tmp_path, monkeypatch, caplog, cause):
    monkeypatch.setattr(containers, "SILENCE_SECONDS", 0.5)
    with av.open(content := io.BytesIO(), "w", "mpegts") as container:
        video = container.add_stream("libx264", 10, {"tune": "zerolatency"}, width=96, height=64)
        audio = container.add_stream("mp2", 48_000, layout="mono")
        for index in range(200):  # the video stops after a second
            frame = av.VideoFrame.from_ndarray(helpers.render_number(index))
            container.mux(video.encode(frame) if index < 10 else [])
            noise = av.AudioFrame.from_ndarray(np.zeros((1, 4800), "i2"), "s16", "mono")
            noise.sample_rate, noise.pts = 48_000, 4800 * index
            container.mux(audio.encode(noise))
    payload = content.getvalue()
    head, rest = payload[: len(payload) // 2], payload[len(payload) // 2 :]
    continuation = (
        stream_in_real_time(rest, 4)
        if cause == "no picture"
        else cameras.throttle_chunks([b"", b""], 0.2)
    )
    with serve_http_camera(lambda *_: itertools.chain([head], continuation)) as (url, _):
        times, queue = read_frame_times(url)
    assert queue.disconnected and len(times) >= 8 and f"is down ({cause}" in caplog.text


def test_an_outage_ends_actions_and_sets_the_exit_status(video_run, tmp_path, capsys):
    frames = helpers.render_lamp("red", 0.3, 9, 1.5)
    content = helpers.encode_video(
        tmp_path / "a.ts", frames, np.arange(15) / 10, tune="zerolatency"
    )
    flags = [f"--workdir={video_run}", "--reconnect=0", f"--report={tmp_path}/page.html"]
    camera = serve_http_camera(lambda *_: stream_in_real_time(content.read_bytes(), 1.5))
    with camera as (url, _), pytest.raises(SystemExit, match="3"):
        detect.main([f"door={url}", *flags])
    stdout, stderr = capsys.readouterr()
    start, end = map(json.loads, stdout.splitlines())
    assert (end["event"], end["start"], end["time"]) == (
        "end",
        start["time"],
        pytest.approx(1.5, abs=0.1),
    )
    arrival = datetime.datetime.fromisoformat(end["wall_time"])
    assert arrival.tzinfo and 0 <= time.time() - arrival.timestamp() < 5
    assert "error: lost door" in stderr and "door: was lost" in (tmp_path / "page.html").read_text()


def test_live_files_rotate_and_keep_their_suffixes(detector, stream, tmp_path):
    outputs = dict.fromkeys(("scores", "events", "annotate"), tmp_path)
    with serve_http_camera(lambda *_: [stream]) as (url, _):
        events = list(detect_events(detector, [f"door={url}"], roll=2.5, reconnect=0, **outputs))
        stems = "door", "door.2", "door.3"
        lines = "".join((tmp_path / f"{stem}.events.jsonl").read_text() for stem in stems)
        assert list(map(json.loads, lines.splitlines())) == [event.as_dict() for event in events]
        tables = [
            np.loadtxt(tmp_path / f"{s}.scores.csv", delimiter=",", skiprows=1) for s in stems
        ]
        assert np.concatenate(tables)[:, 0] == pytest.approx(np.arange(1, 31) / 5, abs=0.1)
        for stem, count in zip(stems, (24, 26, 10), strict=True):
            with VideoReader(tmp_path / f"{stem}.detected.mp4") as reader:
                assert [f.time for f in reader.read_frames()] == pytest.approx(
                    np.arange(count) / 10
                )
        for old in tmp_path.glob("door.[!3]*"):
            old.unlink()
        list(detect_events(detector, [f"door={url}"], reconnect=0, scores=tmp_path))
    assert {path.name for path in tmp_path.glob("*.csv")} == {
        f"door.{n}.scores.csv" for n in (3, 4)
    }


def test_keyframes_of_a_camera_are_appended_to_their_directory(tmp_path, monkeypatch):
    monkeypatch.setattr(output, "_MAX_LIVE_ENTRIES", 3)
    frames = helpers.render_scenes([3, 4], 15)
    content = helpers.encode_video(tmp_path / "a.ts", frames, np.arange(30) / 15).read_bytes()
    received, out = [], tmp_path / "out"
    with serve_http_camera(lambda *_: [content]) as (url, _):
        for _ in range(2):
            okfem_jax.find_keyframes(f"door={url}", out, reconnect=0, found=received.append)
        with pytest.raises(InputError, match="holds the keyframes of door"):
            okfem_jax.find_keyframes(f"yard={url}", out, reconnect=0)
    indexes = [json.loads((out / f"keyframes{n}.json").read_text()) for n in (".2", "")]
    entries = [entry for index in indexes for entry in index["keyframes"]]
    assert [e["frame"] for e in entries] == [e["frame"] for e in received] == [0, 15, 30, 45]
    assert np.diff([e["time"] for e in entries]).min() > 0.99 and len([*out.glob("frame*")]) == 4


@pytest.mark.slow
@pytest.mark.parametrize("command", ["woad_jax.detect", "okfem_jax.keyframes"])
def test_sigterm_ends_a_command_whose_output_nobody_reads(video_run, stream, tmp_path, command):
    read_fd, write_fd = os.pipe()
    size = fcntl.fcntl(write_fd, fcntl.F_SETPIPE_SZ, 4096)
    flags = [f"--out={tmp_path}"]
    flags = [f"--workdir={video_run}", f"--events={tmp_path}"] if "detect" in command else flags
    requested = threading.Event()

    def create_response(path, index):
        if not requested.is_set():
            os.set_blocking(write_fd, False)
            os.read(read_fd, size)  # the command's start-up messages
            os.write(write_fd, b"\n" * size)
            os.set_blocking(write_fd, True)
        requested.set()
        return itertools.chain.from_iterable(stream_in_real_time(stream, 1) for _ in range(100))

    with serve_http_camera(create_response) as (url, _):
        process = helpers.start_process(
            command, f"door={url}", *flags, stdout=write_fd, stderr=write_fd
        )
        helpers.wait_until(lambda: any(p.stat().st_size for p in tmp_path.glob("[df]*")))
        time.sleep(1)
        process.send_signal(signal.SIGTERM)
        assert process.wait(20) == 130


@pytest.fixture
def mediamtx(tmp_path):
    if not (program := shutil.which("mediamtx")):
        pytest.skip("needs MediaMTX on PATH")
    return lambda transport: cameras.MediaMtx(program, tmp_path, transport)


@pytest.mark.slow
@pytest.mark.parametrize("transport", ["udp", "tcp", "hls"])
def test_a_real_server_gives_the_files_events_and_may_restart(
    mediamtx, detector, tmp_path, caplog, transport
):
    frames = [*helpers.render_lamp("red", 7, 9, 10), *helpers.render_lamp("blue", 1, 3, 9)]
    video = helpers.encode_video(
        tmp_path / "a.mp4", frames, np.arange(190) / 10, tune="zerolatency", g="10"
    )
    expected, server = list(detect_events(detector, [video])), mediamtx(transport)
    received, stop = [], threading.Event()
    listener = threading.Thread(
        target=lambda: received.extend(detect_events(detector, [f"door={server.url}"], stop=stop))
    )
    listener.start()
    try:
        helpers.wait_until(lambda: "is down" in caplog.text)
        for _ in range(2):
            with server.run_server():
                server.publish_video(video, 10)
            assert transport == "hls" or f"with {transport.upper()}" in server.log.read_text()
    finally:
        stop.set()
        listener.join()
    assert len(expected) == 4 and caplog.text.count("is back") == 2 and "drop" not in caplog.text
    assert [(e.event, e.label) for e in received] == [(e.event, e.label) for e in expected] * 2
    for connection_events in (
        received[:4],
        received[4:],
    ):  # a reader joins late, so its clock has another origin
        shifts = [
            live.time - file.time for live, file in zip(connection_events, expected, strict=True)
        ]
        assert np.ptp(shifts) < 0.201


@pytest.mark.slow
def test_a_real_server_that_refuses_the_password_is_not_retried(mediamtx):
    with (server := mediamtx("tcp")).run_server(), pytest.raises(InputError, match="401"):
        read_frame_times(server.url.replace("SECRET", "wrong"), timeout=np.inf)
