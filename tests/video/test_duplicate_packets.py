"""Skipping a file's duplicate packets does not change the decoded steps."""

import numpy as np
import pytest

from okfem_jax import find_keyframes
from tests.helpers import render_scenes
from video_jax.media.decode import VideoReader
from video_jax.media.resample import sample_steps
from video_jax.media.write import write_video

EVENT = range(135, 141)  # between the I-frames at 120 and 180
CONSTANT = "nal-hrd=cbr:bitrate=300:vbv-maxrate=300:vbv-bufsize=300"


def write_event_video(path, noise=0, params="crf=23"):
    frames = list(render_scenes([3], 250, noise))
    for frame_index in EVENT:
        frames[frame_index][60:72, 90:102] ^= 128
    write_video(path, frames, 30, **{"x264-params": f"keyint=60:scenecut=0:{params}"})
    return path


def read_steps(path, skips):
    with VideoReader(path) as reader:
        reader.skips_duplicates = skips
        samples = list(sample_steps(reader, 15, reader.to_rgb))
    return [step.end for step in samples], np.array([step.input for step in samples]), reader


@pytest.mark.parametrize(
    ("noise", "params", "is_skipped"),
    [
        (0, "crf=23", True),
        (0, "crf=23:bframes=0", True),
        (0, "crf=23:open-gop=1", None),
        (6, "crf=23", False),
        (0, CONSTANT, False),
        (6, CONSTANT, False),
    ],
)
def test_a_small_brief_event_between_equal_i_frames_is_seen(tmp_path, noise, params, is_skipped):
    video = write_event_video(tmp_path / "a.mp4", noise, params)
    (times, actual, reader), (all_times, expected, _) = (
        read_steps(video, True),
        read_steps(video, False),
    )
    assert times == all_times and reader.num_frames == 250 and not reader.decode_errors
    assert np.abs(actual.astype(int) - expected).max() <= 3
    assert is_skipped is None or (
        reader.duplicate_count > 60 if is_skipped else reader.duplicate_count == 0
    )
    (index,) = find_keyframes(video, tmp_path / "out").values()
    initial_frame, event_frame = (keyframe["frame"] for keyframe in index["keyframes"])
    assert initial_frame < 30 and event_frame in EVENT


@pytest.mark.parametrize("preset", ["ultrafast", "veryfast"])
def test_an_event_that_costs_a_few_bytes_is_decoded(tmp_path, preset):
    frames = np.full((160, 96, 160, 3), 120, np.uint8)
    frames[70:76, 32:48, 64:80] = 80  # one whole block of the encoder's
    write_video(video := tmp_path / "a.mp4", frames, 25, crf="35", g="50", preset=preset)
    (_, actual, reader), (_, expected, _) = read_steps(video, True), read_steps(video, False)
    assert reader.duplicate_count > 40 and np.ptp(actual) > 30
    assert np.array_equal(actual, expected)
