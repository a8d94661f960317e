"""Alarm options (minimum duration, cooldown and clips), and protection against overwriting."""

import json
import shutil

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from tests import helpers
from video_jax.features.extraction import extract_features
from video_jax.media.decode import VideoReader
from video_jax.media.write import write_video
from woad_jax import Detector, InputError, detect, detect_events, evaluate

pytestmark = pytest.mark.integration


class Passthrough:
    """A stateless scorer whose one feature is its one class's probability."""

    class_names, num_features, weights = ("action",), 1, None

    def initial_state(self, streams):
        return None

    def step(self, weights, state, features):
        return state, features * np.float32([0, 1, 0])


def detect_in_scores(scores, **options):
    detector = Detector(Passthrough(), steps_per_second=1, **options)
    events = [event for score in scores for event in detector.push(np.float32([score]))]
    return events + detector.flush()


@given(st.lists(st.booleans(), max_size=40), st.integers(0, 4), st.integers(0, 6))
def test_min_duration_and_cooldown_equal_a_reference_loop(scores, min_duration, cooldown):
    unfiltered, expected, cooldown_end = detect_in_scores(scores), [], 0
    for start, end in zip(unfiltered[::2], unfiltered[1::2], strict=True):
        assert end.start == start.time
        last_step = end.time if end is unfiltered[-1] and scores[-1] else end.time - 1
        if (due := max(start.time + min_duration, cooldown_end)) <= last_step:
            expected += [("start", due, None), ("end", end.time, due)]
            cooldown_end = end.time + cooldown
    events = detect_in_scores(scores, min_duration=min_duration, cooldown=cooldown)
    assert [(event.event, event.time, event.start) for event in events] == expected


def test_each_start_has_its_picture_and_a_clip_from_before_it(video_run, clip, tmp_path, capsys):
    for _ in range(2):  # the second run replaces the first's
        detect.main([str(clip), f"--workdir={video_run}", f"--clips={tmp_path}"])
    events = list(map(json.loads, capsys.readouterr().out.splitlines()))
    starts = [event for event in events[:4] if event["event"] == "start"]
    assert events[:4] == events[4:] and len(starts) == 2 and len([*tmp_path.glob("clip.*")]) == 4
    for start, colour in zip(starts, (0, 2), strict=True):
        assert np.asarray(Image.open(start["picture"]))[24, 32].argmax() == colour
        with VideoReader(start["clip"]) as reader:
            lamp_states = [
                (f.time, reader.to_rgb(f)[24, 32, colour] > 200) for f in reader.read_frames()
            ]
        clip_start, clip_end = max(start["time"] - 4, 0), min(start["time"] + 4, 6)
        assert clip_start + min(time for time, is_lit in lamp_states if is_lit) == pytest.approx(
            4 if colour else 1, abs=0.11
        )
        assert reader.end_time == pytest.approx(clip_end - clip_start, abs=0.11)


@pytest.fixture
def same_name_videos(tmp_path):
    for day, label in (("mon", "red"), ("tue", "blue")):
        write_video(tmp_path / day / "0001.mp4", helpers.render_lamp(label, 0.3, 9, 1.4), 10)
    return tmp_path / "mon/0001.mp4", tmp_path / "tue/0001.mp4"


def test_another_videos_results_and_edited_ones_are_kept(
    video_run, detector, same_name_videos, tmp_path
):
    out = tmp_path / "out"

    def detect_and_read_outputs(sources, detector=detector):
        list(detect_events(detector, sources, scores=out, annotate=out, report=out / "page.html"))
        return {path.name: path.read_bytes() for path in out.glob("[!.]*")}

    monday, both = (
        detect_and_read_outputs(same_name_videos[:1]),
        detect_and_read_outputs(same_name_videos[1:]),
    )
    assert monday.items() < both.items()
    assert both.keys() - monday == {"0001.2.scores.csv", "0001.2.detected.mp4", "page.2.html"}
    again = detect_and_read_outputs(
        [shutil.move(same_name_videos[0], tmp_path)], Detector(video_run, threshold=0.99)
    )
    assert again.keys() == both.keys() and again["page.html"] != both["page.html"]
    (out / "0001.2.scores.csv").write_text("my notes")
    last = detect_and_read_outputs(same_name_videos[1:])
    assert last["0001.2.scores.csv"] == b"my notes" and "0001.3.scores.csv" in last


def test_a_report_names_failed_sources_and_replaces_no_fuller_one(
    detector, same_name_videos, tmp_path
):
    report = tmp_path / "page.html"
    list(detect_events(detector, same_name_videos, report=report))
    good = report.read_text()
    with pytest.raises(InputError, match="typo"):
        list(detect_events(detector, [same_name_videos[0], tmp_path / "typo.mp4"], report=report))
    assert report.read_text() == good and "Sources that failed" not in good
    assert "typo.mp4: can" in (tmp_path / "page.2.html").read_text()


def test_its_own_outputs_are_not_read_as_input(detector, same_name_videos):
    directory = same_name_videos[0].parent
    first_events, second_events = (
        list(detect_events(detector, [directory], annotate=directory, clips=directory))
        for _ in "12"
    )
    assert first_events == second_events and {event.source for event in first_events} == {
        str(same_name_videos[0])
    }


def test_no_command_replaces_a_file_that_it_did_not_write(feature_run, tmp_path):
    np.save(tmp_path / "a.npy", np.zeros((5, 32)))
    for main, *arguments, name in [
        (detect.main, tmp_path / "a.npy", "--report", "mine.html"),
        (evaluate.main, "--report", "mine.html"),
        (evaluate.main, "--out", "mine.json"),
        (evaluate.main, "--save-scores", "mine.npz"),
    ]:
        (user_file := tmp_path / name).write_text("{}")
        message = helpers.get_error_message(main, *arguments, user_file, f"--workdir={feature_run}")
        assert f"{name}: exists, and is not" in message and user_file.read_text() == "{}"
        user_file.unlink()
        for _ in range(2):
            main([*map(str, arguments), str(user_file), f"--workdir={feature_run}"])


def test_extraction_keeps_the_features_of_another_video_of_that_name(same_name_videos, tmp_path):
    out, motion = tmp_path / "store", {"weights": ""}
    extract_features(same_name_videos[0], out, motion)
    before = helpers.read_files(out / "features")
    assert (
        "holds the features of" in extract_features(same_name_videos[1], out, motion).failed["0001"]
    )
    assert helpers.read_files(out / "features") == before
    shutil.copy(
        same_name_videos[1], same_name_videos[0]
    )  # but a video that has changed is extracted again
    assert extract_features(same_name_videos[0], out, motion).done == ["0001"]
