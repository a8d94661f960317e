"""The majority of several annotators, against a count on a grid of times."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.video.test_label_accounting import write_text
from tests.video.test_label_formats import read_spans
from video_jax.errors import InputError
from video_jax.labels.annotations import Collection
from video_jax.labels.label_file import read_labels

SEGMENTS = st.lists(st.tuples(st.integers(0, 30), st.integers(1, 9)), max_size=2)


def write_rows(tmp_path, rows):
    return write_text(tmp_path, "\n".join(["video,rater,label,start,end,time", *rows]))


@given(st.lists(SEGMENTS, min_size=2, max_size=4))
def test_a_time_is_labelled_if_at_least_half_label_it(tmp_path_factory, segments_by_annotator):
    votes, rows = np.zeros((len(segments_by_annotator), 40), bool), []
    for annotator, segments in enumerate(segments_by_annotator):
        rows.append(f"a,{annotator}")
        for start, length in segments:
            votes[annotator, start : start + length] = True
            rows.append(f"a,{annotator},x,{start},{start + length}")
    actual = np.zeros(40, int)
    for _, start, end in read_spans(write_rows(tmp_path_factory.mktemp("votes"), rows))["a"]:
        actual[int(start) : int(end)] += 1
    assert actual.tolist() == (votes.mean(axis=0) >= 0.5).tolist()


def test_points_and_tags_are_voted_on_for_each_video(tmp_path, caplog):
    rows = [
        "a,A,x,,,1",
        "a,B,x,,,1.4",
        "a,C,x,,,2",
        "a,C,x,,,9",
        "a,A,y",
        "a,b,y",
        "a,C,z",
        "b,C,z",
    ]
    with caplog.at_level("INFO"):
        video_a, video_b = read_labels(write_rows(tmp_path, rows), Collection("ab"))
    assert (video_a.tags, video_b.tags) == ({"x", "y"}, {"z"})
    assert [span[:3] for span in video_a.spans] == [("x", 1.4, 1.4)]
    assert "rejects 2 of their 7 labels" in caplog.text and "line 5, z in a" in caplog.text


def test_overlapping_segments_with_no_annotator_count_once(tmp_path, caplog):
    rows = ["a,,x,1,3", "a,,x,1.1,3.1", "a,,y,2,3", "a,,x,3.1,5"]
    assert read_spans(write_rows(tmp_path, rows)) == {
        "a": [("x", 1, 3.1), ("x", 3.1, 5), ("y", 2, 3)]
    }
    assert "line 3: overlaps another segment" in caplog.text


def test_annotators_who_divided_the_work_are_not_outvoted(tmp_path):
    rows = [f"a,{name},{name},{start},{start + 1}" for name in "xyz" for start in range(0, 8, 2)]
    with pytest.raises(InputError, match="remove the annotator column"):
        read_spans(write_rows(tmp_path, rows))
