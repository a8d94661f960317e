"""Detection's outputs: their names, their captions, and the files that they must not replace."""

import itertools
import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests import helpers
from video_jax.media.concatenation import ConcatenatingReader
from video_jax.media.draw import captioned, make_distinct_captions
from video_jax.media.sources import Source, make_output_stems, sanitize_file_name
from video_jax.media.write import write_video
from woad_jax import Detector, InputError, detect, detect_events

pytestmark = pytest.mark.integration


def test_joined_files_have_one_clock(tmp_path):
    for start_index in (0, 7):
        write_video(
            tmp_path / f"{start_index}.mp4",
            map(helpers.render_number, range(start_index, start_index + 7)),
            10,
        )
    with ConcatenatingReader([str(tmp_path / "0.mp4"), str(tmp_path / "7.mp4")]) as reader:
        frames = [
            (f.frame_index, f.time, helpers.read_number(reader.to_rgb(f)))
            for f in reader.read_frames()
        ]
    assert frames == [(index, pytest.approx(index / 10), index) for index in range(14)]
    assert (reader.num_frames, reader.end_time) == (14, pytest.approx(1.4))


def test_an_action_that_spans_two_files_is_announced_once(video_run, detector, tmp_path, capsys):
    frames = list(helpers.render_lamp("red", 1, 3.5, 5))
    files = {"whole": frames, "hall/0001": frames[:23], "hall/0002": frames[23:]}
    for name, file_frames in files.items():
        write_video(tmp_path / f"{name}.mp4", file_frames, 10, crf="0")  # lossless
    expected = list(detect_events(detector, [tmp_path / "whole.mp4"], scores=tmp_path))
    outputs = f"--scores={tmp_path}", f"--annotate={tmp_path}", f"--report={tmp_path}/a.html"
    detect.main([str(tmp_path / "hall"), f"--workdir={video_run}", "--join", *outputs])
    actual = [json.loads(line) for line in capsys.readouterr().out.splitlines()]
    assert [(e["event"], e["time"]) for e in actual] == [(e.event, e.time) for e in expected]
    assert [e["event"] for e in actual] == ["start", "end"]
    paths = (tmp_path / f"{name}.scores.csv" for name in ("hall", "whole"))
    np.testing.assert_allclose(
        *(np.loadtxt(p, delimiter=",", skiprows=1) for p in paths), atol=1e-4
    )
    with pytest.raises(InputError, match="--join"):
        list(detect_events(detector, [tmp_path], join=True, labels=tmp_path / "a.csv"))


def test_outputs_of_one_name_show_their_directory():
    names = ["x/hall/1.mp4", "x/door/1.mp4", "x/door/1.avi", "x/2.mp4", "y/a/3.mp4", "z/a/3.mp4"]
    stems = make_output_stems([Source(name, name) for name in names])
    assert list(stems.values()) == ["hall.1", "door.1", "door.1-2", "2", "y.a.3", "z.a.3"]


@given(st.lists(st.text("aeéü跌倒падسق\x1b☃", min_size=1, max_size=3), max_size=4, unique=True))
def test_class_names_are_drawn_distinctly(names):
    frame = np.zeros((60, 320, 3), np.uint8)
    images = [captioned(frame, [caption]) for caption in make_distinct_captions(names)]
    assert not any(np.array_equal(*pair) for pair in itertools.combinations(images, 2))


def test_class_names_stay_readable():
    assert make_distinct_captions(["падение", "chuté"]) == ["padenie", "chute"]
    assert sanitize_file_name("गिरना / बैठना") == "गिरना_बैठना"


def test_edited_and_new_files_are_kept(feature_run, feature_folder, tmp_path):
    detector = Detector(feature_run)
    features = np.concatenate([np.load(path) for path in sorted(feature_folder.glob("features/*"))])
    np.save(source := tmp_path / "a.npy", np.resize(features, (3000, features.shape[1])))
    for _ in detect_events(detector, [source], scores=tmp_path, labels=tmp_path / "found.csv"):
        (tmp_path / "found.csv").write_text("corrections")
    assert (tmp_path / "found.csv").read_text() == "corrections"
    assert (tmp_path / "found.2.csv").read_text().startswith("video,label")
    content = bytearray((scores := tmp_path / "a.scores.csv").read_bytes())
    content[len(content) // 2] ^= 1
    scores.write_bytes(content)
    list(detect_events(detector, [source], scores=tmp_path))
    assert len(content) > 2**17 and scores.read_bytes() == content
