"""The rules of the folder layout: rates, and segments that do not fit their video."""

import numpy as np
import pytest
from PIL import Image

from tests import helpers
from video_jax.report.text import escape_formula
from woad_jax import Detector, InputError, detect_events, prepare_tfds, train_and_evaluate
from woad_jax.datasets.checks import check_features
from woad_jax.datasets.load import load_dataset
from woad_jax.labeling.pseudo_labels import get_true_labels


def load_single_video(root, row, overrides=None):
    """One of 20 steps, with `row` as its label, start, end and duration."""
    (root / "features").mkdir(exist_ok=True)
    np.save(root / "features/a.npy", np.ones((20, 4), np.float16))
    (root / "labels.csv").write_text(f"video,label,start,end,duration\na,{row}\n")
    check_features(dataset := load_dataset(helpers.make_joint_config(root, overrides)))
    return dataset.train[0]


@pytest.mark.parametrize(
    ("row", "rate", "marked"),
    [
        ("jump,1.5,4,10", 0, range(3, 8)),
        ("jump,1.5,4,10", 5, range(3, 8)),  # the duration decides
        ("jump,1.5,4,", 2, range(3, 8)),
        ("jump,1.6,1.7,10", 0, range(3, 4)),
        ("jump,9,60,10", 0, range(18, 20)),
    ],
)
def test_a_segment_marks_the_steps_that_it_overlaps(tmp_path, row, rate, marked):
    video = load_single_video(tmp_path, row, {"data.steps_per_second": float(rate)})
    assert np.flatnonzero(get_true_labels(video).values).tolist() == list(marked)
    assert video.segments[0].end <= 10


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("jump,10,12,10", "line 2: the segment starts at 10 s, but a ends at 10 s"),
        ("jump,1,2,", "no known rate"),
        ("jump,,,\nb,jump", "line 3: .* has no file for b"),
    ],
)
def test_what_does_not_fit_is_refused(tmp_path, row, message):
    with pytest.raises(InputError, match=message):
        load_single_video(tmp_path, row)


def load_annotations(root, table):
    load_single_video(root, "jump,,,10")
    (root / "labels.csv").write_text(table)
    check_features(dataset := load_dataset(helpers.shrink_config(root)))
    return dataset.train[0].segments, dataset.train[0].marks


@pytest.mark.parametrize(
    "table",
    [
        "video,label,time,duration\na,jump,7.5,10\na,jump,10,10\na,jump,7.5,10\n",
        "Clicks\nVideo;Label;Time (s);Duration\na;jump;7,5;10\n\nA.mp4;Jump;10;\na;;;\n",
        "video\tlabel\tstart\tend\tTIME\tduration\na\tjump\t\tNA\t0:07.5\t10\na\tjump\t\t\t10 s\n",
    ],
)
def test_a_time_is_a_point(tmp_path, table):
    assert load_annotations(tmp_path, table) == (None, ((0, 7.5, 7.5), (0, 10, 10)))


def test_a_segment_is_kept_beside_a_point_or_a_tag_and_needs_no_time(tmp_path):
    head = "video,label,start,end,time,duration\na,jump,1,2,last Monday,10\n"
    assert load_annotations(tmp_path, head) == (((0, 1, 2),), ())
    assert load_annotations(tmp_path, head + "a,jump,,,5,\n") == (None, ((0, 1, 2), (0, 5, 5)))
    assert load_annotations(tmp_path, head + "a,run,,,,\n") == (None, ((0, 1, 2),))


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("11,10", "line 2: the point is at 11 s, but a ends at 10 s"),
        ("noon,10", "line 2: 'noon' is not a time"),
        ("3,", "no known rate"),
    ],
)
def test_a_point_that_does_not_fit_is_refused(tmp_path, row, message):
    with pytest.raises(InputError, match=message):
        load_annotations(tmp_path, f"video,label,time,duration\na,jump,{row}\n")


def test_points_survive_a_tfds_data_set(tmp_path):
    pytest.importorskip("tensorflow_datasets")
    _, marks = load_annotations(tmp_path, "video,label,time,duration\na,jump,7.5,10\n")
    prepare_tfds(helpers.shrink_config(tmp_path), tmp_path / "tfds")
    config = helpers.shrink_config(tmp_path / "tfds", {"data.layout": "tfds"})
    assert load_dataset(config).train[0].marks == marks


@pytest.mark.integration
def test_tags_need_no_rate_until_detection(tmp_path):
    load_single_video(tmp_path, "=1+1,,,")
    train_and_evaluate(helpers.shrink_config(tmp_path), tmp_path / "run")
    with pytest.raises(InputError, match="no known rate"):
        Detector(tmp_path / "run")
    detector = Detector(tmp_path / "run", steps_per_second=4, threshold=0.01)
    events = list(detect_events(detector, [tmp_path / "features/a.npy"], scores=tmp_path))
    assert [(event.label, event.time) for event in events] == [("=1+1", 0.25), ("=1+1", 5)]
    assert (tmp_path / "a.scores.csv").read_text().startswith("time,background,'=1+1,start\n")
    assert [escape_formula(text) for text in ("-1", "@a", "a=b")] == ["'-1", "'@a", "a=b"]


def test_frames_with_segments_need_their_rate(tmp_path, recipe):
    (tmp_path / "videos/a").mkdir(parents=True)
    for index, frame in enumerate(helpers.render_lamp("red", 1, 2, seconds=2)):
        Image.fromarray(frame).save(tmp_path / f"videos/a/{index}.jpg")
    (tmp_path / "labels.csv").write_text("video,label,start,end\na,red,1,2\n")
    overrides = {f"encoder.{name}": value for name, value in recipe.items()}
    with pytest.raises(InputError, match=r"encoder\.picture_rate"):
        load_dataset(helpers.make_joint_config(tmp_path, overrides))
    overrides["encoder.picture_rate"] = 10.0
    (video,) = load_dataset(helpers.make_joint_config(tmp_path, overrides)).train
    assert np.flatnonzero(get_true_labels(video).values).tolist() == [5, 6, 7, 8, 9]
