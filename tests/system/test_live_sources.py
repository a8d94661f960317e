"""A live source's secrets never show, and what was recorded from it is never lost."""

import json
import signal
import socket
import traceback

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import woad_jax
from okfem_jax import keyframes, recognize, summarize
from tests import helpers
from video_jax.media.decode import VideoReader
from video_jax.media.sources import (
    Source,
    get_display_name,
    make_names_distinct,
    make_output_stems,
    read_list,
)
from woad_jax import detect, extract

pytestmark = pytest.mark.integration

RECOGNIZER = helpers.ROOT / "tests/system/stored/1/recognition"


@pytest.mark.parametrize(
    ("address", "name"),
    [
        ("rtsp://me:p@ss@camera/live?key=1#door", "rtsp://camera"),
        ("rtsp://camera:554/user=me_password=SECRET_channel=1.sdp", "rtsp://camera:554"),
        ("http://10.0.0.7:81/video?user=me@corp.com&pwd=SECRET", "http://10.0.0.7:81"),
        ("http://camera.local/video?pwd=SEC@RET", "http://camera.local"),
        ("rtsp://me:SEC#RET@camera/live", "rtsp://(hidden)"),
        ("rtsp://john.doe:1234/5@camera/live", "rtsp://(hidden)"),
        ("rtsp://me:1234", "rtsp://(hidden)"),  # a shell cut it at an &
        ("rtsp://[::1]:8554/SECRET", "rtsp://[::1]:8554"),
        (" RTSP:/me:SECRET@camera/live", "RTSP://camera"),
        ("me:SECRET@camera/live", "(hidden URL)"),
        ("https://SECRET.tunnel.example:8443/live", "https://*.tunnel.example:8443"),
        ("camera:0?size=640x480&rate=15", "camera:0?size=640x480&rate=15"),
        ("camera:0", "camera:0"),
        ("C:/videos/me@home.mp4", "C:/videos/me@home.mp4"),
    ],
)
def test_a_url_is_shown_by_its_host_alone(address, name):
    assert get_display_name(address) == name


@given(
    st.lists(st.sampled_from([*"@:/?#&=%. ", "Z", "9", "Z.Z"]), min_size=1, max_size=8).map(
        "".join
    ),
    st.sampled_from(
        [
            "rtsp://me:{}@camera:554/live",
            "rtsp://first.last:{}@10.0.0.1",
            "http://camera/{}/video",
            "http://camera:80/video?user=me@corp.com&pwd={}",
            "http://me:x@camera?token={}",
            "rtmp://camera/live#{}",
            "srt://{}:x@10.0.0.1:8000?streamid=a",
        ]
    ),
)
def test_no_character_of_a_secret_is_shown(secret, template):
    text = repr(Source.parse(template.format(secret)))
    assert "Z" not in text and "9" not in text


def test_streams_of_one_host_get_distinct_names_and_files():
    addresses = (
        "rtsp://nvr/1",
        "rtsp://nvr/2?a=b",
        "rtsp://nvr/1",
        "front door=rtsp://nvr/3",
        "a=b.mp4",
    )
    sources = make_names_distinct(map(Source.parse, addresses))
    assert make_output_stems(sources) == {
        "rtsp://nvr": "rtsp_nvr",
        "rtsp://nvr#2": "rtsp_nvr_2",
        "front door": "front_door",
        "a=b.mp4": "a=b",
    }
    assert sources[2].address == "rtsp://nvr/3"


def insert_secrets(url, seed):
    """Return `url` with a secret in each component that can hold one, and those secrets."""
    rng = np.random.default_rng(seed)
    secrets = ["".join(rng.choice(list("GHJKQVWXZ"), 7)) for _ in range(9)]
    host = url.split("/")[2]
    template = "http://{}:{}%40{}@HOST/{}/{}.ts;{}?user=me&{}={}#{}"
    return template.format(*secrets).replace("HOST", host), secrets


@pytest.mark.parametrize(("seed", "command"), [(0, detect), (1, keyframes)])
def test_no_output_holds_a_secret(video_run, stream, tmp_path, capfd, seed, command):
    out = tmp_path / "out"
    flags = [f"--out={out}"]
    if command is detect:
        flags = [f"--{name}={out}" for name in ("scores", "events", "annotate", "clips")]
        flags += [f"--workdir={video_run}", f"--report={out}/page.html"]
    with helpers.serve_stream(stream, 0.2) as (url, _):
        address, secrets = insert_secrets(url, seed)
        (tmp_path / "list.txt").write_text(address)
        command.main([f"--sources={tmp_path}/list.txt", "--reconnect=0.4", *flags])
        with pytest.raises(woad_jax.InputError) as error:
            VideoReader(address)
    stdout, stderr = capfd.readouterr()
    assert json.loads(stdout.splitlines()[0])["source"] == url.removesuffix("/live.ts")
    files = helpers.read_files(out)
    assert "is down" in stderr and len(files) >= 3 and error.value.__context__ is None
    texts = [stdout, stderr, *traceback.format_exception(error.value), *map(str, files)]
    everything = "".join(texts).encode() + b"".join(files.values())
    assert not [secret for secret in secrets if secret.encode() in everything]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_a_list_of_sources_as_people_save_it(tmp_path, encoding):
    lines = (
        "# cameras",
        "",
        ' entrée = "rtsp://me:a#b@10.0.0.7/1" ',
        "'rtsp://nvr/2?a=b'",
        "a b.mp4",
    )
    (tmp_path / "list.txt").write_bytes("\r\n".join(lines).encode(encoding))
    assert list(map(Source.parse, read_list(tmp_path / "list.txt"))) == [
        Source("entrée", "rtsp://me:a#b@10.0.0.7/1"),
        Source("rtsp://nvr", "rtsp://nvr/2?a=b"),
        Source("a b.mp4", "a b.mp4"),
    ]


@pytest.mark.parametrize("suffix", ["", "/a.npy"])
def test_no_error_holds_a_secret(video_run, recipe, tmp_path, capfd, suffix):
    weights = f"--encoder-weights={recipe['weights']}"
    with socket.socket() as closed:  # bound, so the port is ours, but not listening
        closed.bind(("127.0.0.1", 0))
        url = f"http://me:SECRET@127.0.0.1:{closed.getsockname()[1]}/SECRET{suffix}"
        for command, *arguments in [
            (detect, url, f"--workdir={video_run}", "--reconnect=0"),
            (detect, "a.mp4", f"--workdir={video_run}", url),
            (extract, url, f"--out={tmp_path}"),
            (keyframes, url, f"--out={tmp_path}", "--reconnect=0"),
            (summarize, url, f"--out={tmp_path}/a.mp4"),
            (recognize, url, f"--workdir={RECOGNIZER}", weights),
        ]:
            with pytest.raises(SystemExit) as exit:
                command.main(arguments)
            message = str(exit.value.code) + "".join(capfd.readouterr())
            assert "http://127.0.0.1" in message and "SECRET" not in message, message


def read_recorded_times(directory, stem):
    """Return the times of the scores and of the frames."""
    with VideoReader(directory / f"{stem}.detected.mp4") as reader:
        frames = [frame.time for frame in reader.read_frames()]
    return np.loadtxt(directory / f"{stem}.scores.csv", delimiter=",", skiprows=1)[:, 0], frames


@pytest.mark.parametrize(
    ("termination", "status"),
    [
        pytest.param("closed pipe", 1, marks=pytest.mark.slow),
        pytest.param("SIGHUP", 130, marks=pytest.mark.slow),
        ("SIGKILL", -signal.SIGKILL),
    ],
)
def test_a_recording_survives_and_a_restart_adds_to_it(
    video_run, detector, stream, tmp_path, termination, status
):
    with helpers.serve_stream(stream, 4, connections=2) as (url, _):
        process = helpers.start_process(
            "woad_jax.detect",
            f"door={url}",
            f"--workdir={video_run}",
            f"--scores={tmp_path}",
            f"--annotate={tmp_path}",
        )
        _, event = (json.loads(process.stdout.readline()) for _ in range(2))
        if termination == "closed pipe":
            process.stdout.close()
        else:
            process.send_signal(getattr(signal, termination))
        assert process.wait(60) == status and "Traceback" not in process.stderr.read()
    steps, frames = read_recorded_times(tmp_path, "door")
    assert event["source"] == "door" and steps[-1] >= event["time"] > 3
    assert len(frames) >= 10
    before = helpers.read_files(tmp_path)
    with helpers.serve_stream(stream, 0.1) as (url, _):
        outputs = {"scores": tmp_path, "annotate": tmp_path, "reconnect": 0}
        list(woad_jax.detect_events(detector, [f"door={url}"], **outputs))
    assert before.items() < helpers.read_files(tmp_path).items()
    assert read_recorded_times(tmp_path, "door.2")[0][-1] == pytest.approx(6, abs=0.11)
