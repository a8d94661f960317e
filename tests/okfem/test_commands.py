"""`keyframes` and `summarize`, with the bundled weights."""

import json
import threading
from fractions import Fraction
from unittest import mock

import av
import numpy as np
import pytest
from PIL import Image

from okfem_jax import Budget, find_keyframes, keyframes, load_keyframer, summarize, summarize_video
from okfem_jax.datasets.frames import sample_video
from okfem_jax.extraction import shots
from okfem_jax.extraction.keyframer import Keyframer
from okfem_jax.extraction.pipeline import LiveScan
from okfem_jax.extraction.selector import Keyframe
from okfem_jax.models.module import KeyframeModule
from okfem_jax.training import score_summaries
from tests import helpers
from tests.helpers import get_error_message, read_number, render_scenes
from video_jax.media.decode import VideoReader
from video_jax.media.source_queues import SourceQueue
from video_jax.media.sources import Source
from video_jax.media.write import write_video

pytestmark = pytest.mark.integration


def extract_index(video, output_directory, **options):
    (index,) = find_keyframes(video, output_directory, **options).values()
    return index


@pytest.fixture(scope="module")
def scenes(tmp_path_factory):
    """Three static scenes of two seconds. A low-contrast bottom strip encodes each frame's index."""
    frames = list(render_scenes([3, 4, 5], 60))
    for index, frame in enumerate(frames):
        frame[-2:] = helpers.render_number(index, (192, 2)) // 8 + 112
    write_video(path := tmp_path_factory.mktemp("scenes") / "scenes é.mp4", frames, 30, crf="10")
    return path


@pytest.fixture(scope="module")
def static_scenes(tmp_path_factory):
    """Two scenes of 20 seconds each, at 15 frames a second, with no noise."""
    path = tmp_path_factory.mktemp("static") / "static.mp4"
    write_video(path, render_scenes([3, 4], 300), 15, g="50")
    return path


def test_duplicate_frames_skip_the_transition_network(static_scenes, tmp_path):
    with mock.patch.object(shots, "_predict_transitions", wraps=shots._predict_transitions) as spy:
        index = extract_index(static_scenes, tmp_path)
    assert [shot["start_frame"] for shot in index["shots"]] == [0, 300]
    assert spy.call_count < 600 / 16 / 2  # half of the batches


def test_a_scene_is_found_when_the_queue_drops_all_but_its_duplicates(static_scenes, monkeypatch):
    pop_items = SourceQueue.pop_items

    def pop_with_loss(queue, count):
        return [item for item in pop_items(queue, count) if not 19 < item.frame.time < 24]

    monkeypatch.setattr(SourceQueue, "pop_items", pop_with_loss)
    scan = LiveScan(Source.parse(str(static_scenes)), load_keyframer(), Budget())
    results = [item for items, _ in scan.iterate_results(0, 0, threading.Event()) for item in items]
    assert [item.frame.time // 20 for item in results if isinstance(item, Keyframe)] == [0, 1]


def test_each_scene_gives_its_frame_at_its_frame_and_time(scenes, tmp_path, capsys):
    keyframes.main([str(scenes), f"--out={tmp_path}"])
    index = json.loads((tmp_path / "keyframes.json").read_text())
    assert (index["num_frames"], index["width"], index["height"], index["complete"]) == (
        180,
        192,
        128,
        True,
    )
    assert [keyframe["frame"] // 60 for keyframe in index["keyframes"]] == [0, 1, 2]
    for keyframe in index["keyframes"]:
        frame = np.asarray(Image.open(tmp_path / keyframe["file"]))
        assert frame.shape == (128, 192, 3) and keyframe["frame"] % 60 <= 3
        assert read_number(frame[-1:]) == keyframe["frame"] == round(keyframe["time"] * 30)
    assert index["shots"] == [
        {"start": 0, "end": 2, "start_frame": 0, "end_frame": 60},
        {"start": 2, "end": 4, "start_frame": 60, "end_frame": 120, "transition": "cut"},
        {"start": 4, "end": 6, "start_frame": 120, "end_frame": 180, "transition": "cut"},
    ]
    assert Image.open(tmp_path / "contact_sheet.jpg").width == 3 * 260
    assert len(capsys.readouterr().out.splitlines()) == 3


def test_shots_begin_at_the_exact_frame_of_a_cut_or_in_the_middle_of_a_dissolve(tmp_path):
    a, b, c = render_scenes([3, 4, 5], 1)
    dissolve = [(b * (1 - n / 30) + c * (n / 30)).astype("u1") for n in range(30)]
    write_video(tmp_path / "a.mp4", [*[a] * 45, *[b] * 45, *dissolve, *[c] * 45], 30)
    _, cut, gradual = extract_index(tmp_path / "a.mp4", tmp_path / "out")["shots"]
    assert (cut["start_frame"], cut["transition"], gradual["transition"]) == (45, "cut", "gradual")
    times = [gradual[key] for key in ("transition_start", "start", "transition_end")]
    assert times == pytest.approx([3, 3.5, 4], abs=0.2) and cut["end"] == gradual["start"]


def test_a_still_video_with_sensor_noise_gives_one(tmp_path):
    write_video(tmp_path / "a.mp4", render_scenes([6], 300, noise=8), 30)
    assert len(extract_index(tmp_path / "a.mp4", tmp_path / "out")["keyframes"]) == 1


def test_a_budget_is_never_filled_with_duplicates(tmp_path, capsys):
    write_video(tmp_path / "a.mp4", render_scenes([3, 4, 3, 5], 45), 30)
    keyframes.main([str(tmp_path / "a.mp4"), f"--out={tmp_path / 'out'}", "--count=40"])
    expected = "3 keyframes, 37 short of the 40 requested, since no other frame was new."
    assert expected in capsys.readouterr().err


def test_an_online_count_warns_that_frames_may_have_been_skipped(
    scenes, tmp_path, monkeypatch, caplog
):
    no_delay = Keyframer(KeyframeModule(delay=0.0))
    monkeypatch.setattr("okfem_jax.extraction.find.load_keyframer", lambda workdir: no_delay)
    extract_index(scenes, tmp_path, budget=Budget(count=40))
    assert "new while the budget had room" in caplog.text


def test_a_repeated_scene_does_not_count_against_the_budget(tmp_path):
    write_video(tmp_path / "a.mp4", render_scenes([3, 4, 3, 4, 3, 4, 5, 6], 60), 30)
    entries = extract_index(tmp_path / "a.mp4", tmp_path / "out", budget=Budget(count=4))[
        "keyframes"
    ]
    assert [keyframe["frame"] // 60 for keyframe in entries] == [0, 1, 6, 7]


def test_scoring_selects_the_keyframes_that_the_command_saves(tmp_path):
    write_video(video := tmp_path / "a.mp4", render_scenes([3, 4, 3, 5], 45), 30)
    keyframer = load_keyframer()
    sampled = sample_video(video, keyframer.module)
    scored = sampled.frame_indices[score_summaries._run_module(keyframer, sampled).keep].tolist()
    assert scored == [k["frame"] for k in extract_index(video, tmp_path / "out")["keyframes"]]
    assert len(scored) == 3


@pytest.mark.parametrize(
    ("budget", "minimum", "maximum"),
    [(Budget(count=5), 4, 5), (Budget(every=2), 8, 13), (Budget(share=0.1), 50, 66)],
)
def test_a_budget_is_enforced(tmp_path, budget, minimum, maximum):
    write_video(
        tmp_path / "a.mp4", render_scenes(range(10, 30), 30, pan=1.2), 30, preset="ultrafast"
    )
    entries = extract_index(tmp_path / "a.mp4", tmp_path / "out", budget=budget)["keyframes"]
    assert minimum <= len(entries) <= maximum and entries[-1]["time"] > 10


def test_results_are_replaced_only_by_those_of_the_same_video(scenes, tmp_path):
    original = extract_index(scenes, tmp_path / "out")
    write_video(tmp_path / "other.mp4", render_scenes([6], 5), 30)
    before = helpers.read_files(tmp_path / "out")
    error = get_error_message(keyframes.main, tmp_path / "other.mp4", f"--out={tmp_path / 'out'}")
    assert "Choose another --out" in error
    assert helpers.read_files(tmp_path / "out") == before
    assert extract_index(scenes, tmp_path / "out") == original
    extract_index(scenes, tmp_path / "out", budget=Budget(count=1))
    assert len(list(tmp_path.glob("out/frame_*"))) == 1


def test_an_interrupted_run_keeps_an_earlier_one_that_got_further(scenes, tmp_path):
    def interrupt_at_frame(frame):
        stop = threading.Event()
        extract_index(
            scenes, tmp_path, stop=stop, found=lambda k: k["frame"] >= frame and stop.set()
        )
        return len(json.loads((tmp_path / "keyframes.json").read_text())["keyframes"])

    assert [interrupt_at_frame(frame) for frame in (0, 50, 0)] == [1, 2, 2]
    assert json.loads((tmp_path / "keyframes.json").read_text())["num_frames"] < 65
    assert len(list(tmp_path.glob("frame_*"))) == 2
    assert interrupt_at_frame(110) == 3


def test_a_directory_processes_its_valid_videos(scenes, tmp_path):
    (tmp_path / "good.mp4").write_bytes(scenes.read_bytes())
    (tmp_path / "bad.mp4").write_text("not a video")
    for _ in range(2):  # its output images are not read as a video
        message = get_error_message(keyframes.main, tmp_path, f"--out={tmp_path / 'out'}")
        assert "bad.mp4" in message and "good" not in message.replace(str(tmp_path), "")
    assert [path.parent.name for path in tmp_path.rglob("keyframes.json")] == ["good"]


def test_a_stream_gives_keyframes_while_it_plays(tmp_path):
    content = helpers.encode_video(
        tmp_path / "a.ts",
        render_scenes([3, 4, 5], 30, noise=6),
        np.arange(90) / 30,
        tune="zerolatency",
    ).read_bytes()
    was_finished = []
    with helpers.serve_stream(content, 3) as (url, served):
        index = extract_index(
            url,
            tmp_path / "out",
            reconnect=0,
            found=lambda keyframe: was_finished.append(served[0]),
        )
    assert [round(keyframe["time"]) for keyframe in index["keyframes"]] == [0, 1, 2]
    assert was_finished[:2] == [False, False]


def write_video_with_audio(path, frames, pitches, seconds):
    with av.open(str(path), "w") as container:
        video = container.add_stream("libx264", 30, width=192, height=128)
        audio = container.add_stream("aac", 44100, layout="mono")
        for rgb in frames:
            container.mux(video.encode(av.VideoFrame.from_ndarray(rgb)))
        wave = np.sin(2 * np.pi * np.cumsum(np.repeat(pitches, 44100 * seconds)) / 44100) / 2
        frame = av.AudioFrame.from_ndarray(wave[None].astype("f4"), "fltp", "mono")
        frame.sample_rate, frame.pts, frame.time_base = 44100, 0, Fraction(1, 44100)
        container.mux([*video.encode(), *audio.encode(frame), *audio.encode()])
    return path


def test_a_summary_keeps_audio_and_video_in_sync(tmp_path):
    pitches = [300, 500, 700, 900]
    video = write_video_with_audio(tmp_path / "a.mp4", render_scenes([3, 4, 5, 6], 150), pitches, 5)
    summary = summarize_video(video, tmp_path / "s.mp4", seconds=8)
    assert summary == json.loads((tmp_path / "s.shots.json").read_text())
    with av.open(str(tmp_path / "s.mp4")) as container:
        assert 7.5 < container.duration / 1e6 <= 8
        samples = np.concatenate([frame.to_ndarray()[0] for frame in container.decode(audio=0)])
    with VideoReader(tmp_path / "s.mp4") as reader:
        frames = [reader.to_rgb(frame) for frame in reader.read_frames()]
    originals = np.array(list(render_scenes([3, 4, 5, 6], 1)), int)
    assert len({shot["start"] // 5 for shot in summary["shots"]}) == len(summary["shots"]) >= 3
    for shot in summary["shots"]:
        middle, scene = shot["at"] + (shot["end"] - shot["start"]) / 2, int(shot["start"] // 5)
        assert np.abs(originals - frames[round(middle * 30)]).mean(axis=(1, 2, 3)).argmin() == scene
        assert (
            np.abs(np.fft.rfft(samples[round(middle * 48000) :][:4800])).argmax() * 10
            == pitches[scene]
        )


@pytest.mark.parametrize(("frames", "minimum", "maximum"), [(600, 2.5, 3.0), (2, 0.03, 0.04)])
def test_one_shot_still_gives_a_playable_summary(tmp_path, frames, minimum, maximum):
    write_video(tmp_path / "a.mp4", render_scenes([3], frames), 30, preset="ultrafast")
    summarize.main([str(tmp_path / "a.mp4"), f"--out={tmp_path / 's.mp4'}"])
    with VideoReader(tmp_path / "s.mp4") as reader:
        assert list(reader.read_frames()) and minimum <= reader.end_time <= maximum


def test_a_summary_has_no_black_frames_and_does_not_split_an_action(tmp_path):
    a, b = render_scenes([3, 4], 1)
    crossed = [b.copy() for _ in range(45)]
    for index, frame in enumerate(crossed):
        frame[50:80, 4 * index :][:, :20] = a[:30, :20][:, : 192 - 4 * index] // 3
    frames = [*[a] * 60, *[0 * a] * 150, *[b] * 300, *crossed, *[b] * 90]
    write_video(tmp_path / "a.mp4", frames, 15, preset="ultrafast")
    first_shot, *_, action = shots = summarize_video(
        tmp_path / "a.mp4", tmp_path / "s.mp4", seconds=7
    )["shots"]
    assert first_shot["end"] <= 4 and action["start"] <= 34 and action["end"] >= 37
    assert not any(shot["end"] > 4 and shot["start"] < 14 for shot in shots)


def test_a_summary_never_overwrites_another_file(scenes):
    before = scenes.read_bytes()
    error = get_error_message(summarize.main, scenes, f"--out={scenes}")
    assert "not a summary of this video" in error
    assert scenes.read_bytes() == before
    assert "above 0" in get_error_message(summarize.main, scenes, "--out=s.mp4", "--share=0")
