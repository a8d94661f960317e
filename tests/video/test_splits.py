"""Splits are stable and do not leak training data."""

import logging
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from video_jax.errors import InputError
from video_jax.labels.label_file import VideoLabels, read_directory_labels, read_labels
from video_jax.labels.splits import split_entries


def make_entries(**counts):
    names = [f"{label}/{index}" for label, count in counts.items() for index in range(count)]
    return read_directory_labels(names, Path("videos"))


def select_test_names(entries, seed=0, fingerprints=None, rule="stable"):
    return {e.name for e in split_entries(entries, 0.2, seed, fingerprints or {}, rule).test}


@given(st.integers(0, 1000), st.text("abc019 _", min_size=1), st.sampled_from("abz"))
def test_a_new_video_moves_no_other(seed, name, label):
    entries = make_entries(a=13, b=12)
    new = VideoLabels(f"{label}/new{name}", "", {label})
    assert select_test_names([new, *entries], seed) - {new.name} == select_test_names(entries, seed)


@given(st.integers(0, 1000))
def test_numbered_videos_approximate_the_test_fraction_and_every_class_trains(seed):
    test = [name[0] for name in select_test_names(make_entries(a=20, b=10, c=1), seed)]
    assert 3 <= test.count("a") <= 5 and 1 <= test.count("b") <= 3 and "c" not in test
    assert 1 <= len(select_test_names(make_entries(a=2, b=2), seed)) <= 2


def test_the_shuffled_draw_is_that_of_stored_runs():
    entries = make_entries(a=20, b=10, c=1)
    assert select_test_names(entries, rule="shuffled") == {
        "a/11",
        "a/17",
        "a/18",
        "a/3",
        "b/2",
        "b/9",
    }


@given(
    st.integers(0, 1000), st.lists(st.tuples(st.integers(0, 29), st.integers(0, 29)), max_size=3)
)
def test_groups_and_copies_stay_together(seed, copies):
    entries = [VideoLabels(f"v{n}", "", {"x"}, groups={f"person {n % 10}"}) for n in range(30)]
    fingerprints = {f"v{n}": f"copy {i}" for i, pair in enumerate(copies) for n in pair}
    test = select_test_names(entries, seed, fingerprints)
    assert 0 < len(test) <= 18
    for key in (lambda e: min(e.groups), lambda e: fingerprints.get(e.name, e.name)):
        keys = [
            {key(e) for e in entries if (e.name in test) == is_test} for is_test in (True, False)
        ]
        assert not keys[0] & keys[1]


def test_a_new_copy_joins_its_original():
    entries = make_entries(a=10)
    copies = [VideoLabels(f"{entry.name} (1)", "", {"a"}) for entry in entries]
    fingerprints = {entry.name: entry.name[:3] for entry in entries + copies}
    test = select_test_names(entries)
    assert select_test_names(entries + copies, 0, fingerprints) == test | {
        f"{name} (1)" for name in test
    }


def test_leakage_is_logged(caplog):
    entries = make_entries(a=10)
    with caplog.at_level(logging.INFO):
        select_test_names(entries)
        assert "no group column" in caplog.text
        for entry in entries:
            entry.groups = {"hall"}
        assert select_test_names(entries) and "of one group" in caplog.text
        for entry, split in zip(entries, ["train"] * 9 + ["test"], strict=True):
            entry.split, entry.groups = split, set()
        select_test_names(entries, 0, {"a/3": "same", "a/9": "same"})
        assert "in both the training and held-out splits: a/3 and a/9" in caplog.text


def test_added_labels_train_unless_they_show_a_test_group(tmp_path):
    (tmp_path / "first.csv").write_text("video,label,split,Person\na,x,train,1\nb,x,test,2\n")
    (tmp_path / "more.csv").write_text("video,label,group\nc,x,1\nd,x,2\ne,x,\n")
    train, _, test, _ = split_entries(read_labels(tmp_path), 0.2, 0, {})
    assert [[entry.name for entry in split] for split in (train, test)] == [["a", "c", "e"], ["b"]]
    (tmp_path / "more.csv").write_text("video,label,split\nc,x,train\nd,x,\n")
    with pytest.raises(InputError, match="line 3: d has no split"):
        read_labels(tmp_path)


def test_directories_give_splits_and_labels():
    entries = read_directory_labels(["Train/a/1", "Train/b/x/1", "test/a/1", "val/b/1"], Path())
    assert [(e.tags, e.split) for e in entries] == [
        ({"a"}, "train"), ({"b"}, "train"), ({"a"}, "test"), ({"b"}, "validation"),
    ]  # fmt: skip
    vehicles = read_directory_labels(["train/x/1", "bus/x/1"], Path())
    assert [e.tags for e in vehicles] == [{"bus"}, {"train"}]


def test_arbitrary_names_approximate_the_test_fraction():
    names = [f"{value:x}z" for value in np.random.default_rng(0).integers(2**60, size=4000)]
    assert len(
        select_test_names([VideoLabels(name, "", {"x"}) for name in names])
    ) == pytest.approx(800, abs=80)


def test_a_group_in_both_splits_is_a_leak():
    splits_and_groups = {"a": ("train", "p"), "b": ("test", "p"), "c": ("test", "q")}
    entries = [
        VideoLabels(n, "", {"x"}, split=s, groups={g}) for n, (s, g) in splits_and_groups.items()
    ]
    assert split_entries(entries, 0.2, 0, {}).find_leaks() == ["a and b"]
