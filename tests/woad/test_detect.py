import csv
import json
import shutil
import signal
import threading
import time

import jax
import numpy as np
import pytest

from okfem_jax.datasets import synthetic_scenes
from tests import cameras, helpers
from tests.helpers import ODD_LABEL, get_error_message
from video_jax.features.backbones import PretrainedBackbone
from video_jax.features.encoder import load_encoder
from video_jax.features.recipe import Recipe
from video_jax.media import connections, source_queues
from video_jax.media.decode import VideoReader
from video_jax.media.write import write_video
from woad_jax import (
    Detector,
    InputError,
    OnlineModel,
    detect,
    detect_events,
    evaluate,
    export,
)
from woad_jax.datasets.load import load_dataset
from woad_jax.scoring import score
from woad_jax.scoring.events import compute_activity

pytestmark = pytest.mark.integration


def assert_clip_events(events, offset=0):
    red_first = sorted(events, key=lambda e: e["label"] != "red")
    expected = [(category, label) for label in ("red", ODD_LABEL) for category in ("start", "end")]
    assert [(e["event"], e["label"]) for e in red_first] == expected
    times = {(e["event"], e["label"]): e["time"] - offset for e in events}
    assert 1 < times["start", "red"] <= 2 and 3 < times["end", "red"] <= 4.5
    assert 4 < times["start", ODD_LABEL] <= 5 and times["end", ODD_LABEL] == pytest.approx(
        6, abs=0.11
    )


def read_printed_events(capsys):
    return [json.loads(line) for line in capsys.readouterr().out.splitlines()]


def test_a_moved_run_detects_with_its_own_names(video_run, clip, tmp_path, capsys):
    moved = shutil.copytree(video_run, tmp_path / "moved")
    detect.main([str(clip), f"--workdir={moved}", f"--scores={tmp_path}", f"--annotate={tmp_path}"])
    events = read_printed_events(capsys)
    assert list(events[0]) == ["source", "event", "time", "label", "score"]
    assert_clip_events(events)
    header, *rows = csv.reader((tmp_path / "clip.scores.csv").read_text().splitlines())
    assert header == ["time", "background", ODD_LABEL, "red", "start"] and len(rows) == 30
    with VideoReader(tmp_path / "clip.detected.mp4") as reader:
        corners = [
            (frame.time, reader.to_rgb(frame)[4:8, 4:12].mean()) for frame in reader.read_frames()
        ]
    assert [time_ for time_, _ in corners] == pytest.approx(np.arange(60) / 10)
    assert min(time_ for time_, brightness in corners if brightness < 105) == pytest.approx(
        events[0]["time"]
    )


def test_live_scores_equal_those_of_evaluation(detector, tmp_path):
    run = detector.run
    videos = load_dataset(run.config).test
    list(
        detect_events(
            detector, [v.video_path for v in videos] + [videos[0].stored.source], scores=tmp_path
        )
    )
    predictions = score.predict(run, videos)
    for name, prediction in [
        *((p.video.name, p) for p in predictions[1:]),
        *((f"{category}.{videos[0].name}", predictions[0]) for category in ("videos", "features")),
    ]:
        streamed = np.loadtxt(tmp_path / f"{name}.scores.csv", delimiter=",", skiprows=1)
        np.testing.assert_allclose(
            streamed[:, 1:], np.c_[prediction.action, prediction.start], atol=1e-4
        )


def test_sources_join_and_leave_without_affecting_each_other(feature_run, feature_folder):
    arrays = {path.stem: np.load(path) for path in sorted(feature_folder.glob("features/test_*"))}
    detector, together = Detector(feature_run, threshold=0.25), []
    for tick in range(200):
        present = {
            n: a[tick - 5 * i]
            for i, (n, a) in enumerate(arrays.items())
            if 0 <= tick - 5 * i < len(a)
        }
        together += [e for name in arrays.keys() - present for e in detector.flush(name)]
        together += (
            detector.push_many(list(present), np.stack([*present.values()])) if present else []
        )
    assert len(together) > 16
    for name, array in arrays.items():
        alone = [event for row in array for event in detector.push(row, name)] + detector.flush(
            name
        )
        assert [e.as_dict() for e in together if e.source == name] == [
            pytest.approx(e.as_dict(), abs=2e-4) for e in alone
        ]


@pytest.mark.parametrize(
    ("motion", "gate", "expected"),
    [("backbone", True, [*range(18)]), ("flow", True, [0, 8, 14]), ("flow", False, [*range(18)])],
)
def test_the_gate_skips_still_steps_but_not_an_event_or_a_light(
    recipe, monkeypatch, motion, gate, expected
):
    rng, encoder = (
        np.random.default_rng(0),
        load_encoder(Recipe(**recipe, motion=motion), gate=gate),
    )
    scene = np.array(synthetic_scenes.render_scene(3).resize((64, 48)))
    lit = (scene * (0.6 if step >= 14 else 1) for step in range(18))
    frames = [(f + rng.normal(0, 1.5, scene.shape)).clip(0, 255).astype("u1") for f in lit]
    for frame in frames[8:]:
        frame[20:30, 20:28] = 255 - frame[20:30, 20:28] // 4 * (frame.mean() > 128) * 4
    encoded, run, state = [], PretrainedBackbone.__call__, encoder.initial_state()
    monkeypatch.setattr(
        PretrainedBackbone,
        "__call__",
        lambda *arguments: (encoded.append(len(rows)), run(*arguments))[1],
    )
    rows = []
    for step, frame in enumerate(frames):
        rows += encoder.encode([(state, [encoder.convert_image(frame, step / 5)])], live=True)
    assert encoded == expected
    assert np.array_equal(rows[5][0, -768:], rows[0][0, -768:]) == (gate and motion == "flow")


def test_a_run_works_without_its_gate(video_run, clip, capsys):
    detect.main([str(clip), f"--workdir={video_run}", "--no-gate"])
    assert_clip_events(read_printed_events(capsys))


def test_frames_can_be_pushed_from_python(detector):
    frames = [
        frame.repeat(2, 0).repeat(2, 1) for frame in helpers.render_lamp("red", 1, 9, 3, rate=5)
    ]
    events = [event for frame in frames for event in detector.push_picture(frame)]
    events += detector.flush()
    assert [(event.event, event.label) for event in events] == [("start", "red"), ("end", "red")]


def test_an_oscillating_score_is_one_event():
    probabilities = np.array([0] * 5 + [0.9, 0.9, 0.2, 0.8, 0.1, 0.3, 0.9, 0.9] + [0] * 9)[:, None]
    assert (
        np.diff(compute_activity(probabilities, np.array([0.5]), 5.0)[1][:, 0], prepend=False).sum()
        == 2
    )


@pytest.mark.slow
def test_a_long_stream_compiles_nothing_and_keeps_nothing(feature_run):
    import tracemalloc

    detector, row = Detector(feature_run), np.zeros(32)
    with helpers.count_compilations() as initial_compilations:
        detector.push(row)
    with helpers.count_compilations() as compiled:
        tracemalloc.start()
        sizes = []
        for count in (1000, 20_000):
            for _ in range(count):
                detector.push(row)
            sizes.append(tracemalloc.get_traced_memory()[0])
        tracemalloc.stop()
    assert initial_compilations and not compiled and sizes[1] - sizes[0] < 20_000


def test_new_lengths_compile_nothing(video_run, tmp_path):
    detector = Detector(video_run, gate=False)
    for seconds in (4.2, 0.1, 1.7, 9.3):  # the first has batches of every size
        write_video(tmp_path / "a.mp4", helpers.render_lamp("", 0, 0, seconds), 10)
        with helpers.count_compilations() as compiled:
            assert list(detect_events(detector, [tmp_path / "a.mp4"])) == []
        assert bool(compiled) == (seconds == 4.2)


def test_a_loopback_stream_is_detected_live_and_reopened(detector, stream, monkeypatch):
    monkeypatch.setattr(connections, "_MIN_DOWNLOAD_SPEED", np.inf)  # a fast stream is still live
    has_event, waits, middle = threading.Event(), [], 2 * len(stream) // 3

    def send_stream():
        yield stream[:middle]
        waits.append(has_event.wait(8))
        yield stream[middle:]

    starts = []
    with cameras.serve_http_camera(lambda _, n: send_stream() if n < 2 else 404) as (url, _):
        for event in detect_events(detector, [url], reconnect=1):
            has_event.set()
            starts += [event] if event.event == "start" else []
    assert waits == [True, True]  # the first event came before the first connection ended
    assert [event.label for event in starts] == ["red", ODD_LABEL] * 2
    assert 1 < starts[0].time <= 2 and starts[2].time > 7


def test_a_slow_model_drops_the_oldest_steps_and_keeps_source_times(
    detector, stream, monkeypatch, tmp_path, caplog
):
    monkeypatch.setattr("woad_jax.live.pipeline._LIVE_BATCH_SIZE", 2)
    monkeypatch.setattr(source_queues, "_LATE_SECONDS", -4.5)  # as if it had started long before
    push = detector.step
    monkeypatch.setattr(detector, "step", lambda *inputs: (time.sleep(0.05), push(*inputs))[1])
    with helpers.serve_stream(stream, 0.1) as (url, _):
        list(detect_events(detector, [url], reconnect=0, scores=tmp_path))
    times = np.loadtxt(next(tmp_path.glob("*.csv")), delimiter=",", skiprows=1)[:, 0]
    assert f"{30 - len(times)} frames were dropped in all" in caplog.text
    assert times[-1] == pytest.approx(6, abs=0.11)


def test_sigterm_flushes_and_keeps_the_outputs(video_run, stream, tmp_path):
    with helpers.serve_stream(stream, 6) as (url, _):
        process = helpers.start_process(
            "woad_jax.detect", url, f"--workdir={video_run}", f"--scores={tmp_path}"
        )
        assert json.loads(process.stdout.readline())["event"] == "start"
        process.send_signal(signal.SIGTERM)
        out, _ = helpers.wait_for_exit(process, status=130)
    assert json.loads(out.splitlines()[-1])["event"] == "end"
    assert [path.suffix for path in tmp_path.iterdir()] == [".csv"]


def test_bad_sources_are_named_and_the_good_ones_finished(
    video_run, feature_run, clip, tmp_path, capsys
):
    np.save(tmp_path / "narrow.npy", np.zeros((5, 7)))
    message = get_error_message(
        detect.main, tmp_path / "gone.mp4", tmp_path / "narrow.npy", clip, f"--workdir={video_run}"
    )
    assert "gone.mp4" in message and "size 7, but the model was trained on size" in message
    assert_clip_events(read_printed_events(capsys))
    error = get_error_message(detect.main, clip, f"--workdir={feature_run}")
    assert "features made elsewhere" in error
    assert "not a run folder" in get_error_message(detect.main, clip, f"--workdir={tmp_path}")


def test_features_at_another_stride_are_refused(video_run):
    message = get_error_message(
        evaluate.main, f"--workdir={video_run}", "--config.encoder.steps_per_second=2"
    )
    assert "'steps_per_second': 2.0" in message and "'steps_per_second': 5.0" in message


def test_the_exported_step_equals_the_live_one(feature_run, tmp_path):
    export.main([f"--workdir={feature_run}", f"--out={tmp_path / 'step.jaxexport'}"])
    exported = jax.export.deserialize(bytearray((tmp_path / "step.jaxexport").read_bytes()))
    online = OnlineModel(feature_run)
    assert exported.platforms == ("cpu", "cuda", "tpu")
    actual = online.initial_state(3), None
    expected = np.zeros((3, exported.in_avals[0].shape[1]), "f4"), None
    for features in np.random.default_rng(0).normal(size=(4, 3, 32)).astype("f4"):
        actual, expected = online.step(actual[0], features), exported.call(expected[0], features)
    np.testing.assert_allclose(actual[1], expected[1], atol=1e-5)


def test_an_interrupted_file_replaces_no_output(detector, clip, tmp_path):
    outputs = {"scores": tmp_path, "annotate": tmp_path, "report": tmp_path / "page.html"}
    list(detect_events(detector, [clip], **outputs))
    before = helpers.read_files(tmp_path)
    events = detect_events(detector, [clip], **outputs)
    assert detector.under_way(next(events).source)
    events.close()
    with pytest.raises(InputError, match="gone"):
        list(detect_events(detector, [tmp_path / "gone.mp4"], **outputs))
    assert helpers.read_files(tmp_path) == before and len(before) == 6  # each has its record
    assert not detector.under_way(str(clip))
