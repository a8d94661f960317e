"""The first stage of staged training: from labels of any shape to a label for every step."""

import logging
import re

import numpy as np
import pytest
from hypothesis import given, strategies
from sklearn.linear_model import Ridge

from video_jax.features.spec import MOTION_SIZE
from woad_jax.datasets.checks import check_features
from woad_jax.datasets.features import Features, wrap_array_stream
from woad_jax.datasets.records import Dataset, Segment, Video
from woad_jax.labeling import label_diagnostics, mining, streams, trimmed
from woad_jax.labeling.ridge_probe import RidgeProbe, assign_probe_folds

CLASS_MEANS = np.random.default_rng(0).normal(size=(200, 64))
CLASSES = "a", "b", "c"


def generate_video(index, steps, actions, form="tags", motion=False):
    """Return a video of 5 steps per second with a random scene offset, and its class mask."""
    rng = np.random.default_rng(index)
    rows = rng.normal(size=(steps, 64)) + 0.3 * rng.normal(size=64)
    ground_truth = np.zeros((steps, len(CLASS_MEANS)), bool)
    for label, onset, stop in actions:
        rows[onset:stop] += CLASS_MEANS[label]
        ground_truth[onset:stop, label] = True
    if motion:
        rows = np.concatenate([rng.normal(size=(steps, MOTION_SIZE)), rows], axis=1)
    segments = tuple(Segment(label, onset / 5, stop / 5) for label, onset, stop in actions)
    inside = (rng.uniform(start, end) for _, start, end in segments)
    points = tuple(Segment(s.label, time, time) for s, time in zip(segments, inside, strict=True))
    video = Video(
        str(index),
        tuple(sorted({label for label, _, _ in actions})),
        segments if form == "segments" or not actions else None,
        steps / 5,
        features=Features([wrap_array_stream(rows.astype("f4"), "")]),
        marks={"points": points, "first segment": segments[:1]}.get(form, ()),
    )
    return video, ground_truth


def generate_videos(classes, per_class, steps, background=0, **options):
    labels = [[label] for label in range(classes) for _ in range(per_class)] + [[]] * background
    onsets = np.random.default_rng(0).integers(steps - 15, size=len(labels))
    return [
        generate_video(
            index, steps, [(label, onset, onset + 15) for label in video_tags], **options
        )
        for index, (video_tags, onset) in enumerate(zip(labels, onsets, strict=True))
    ]


def mine_and_score(pairs, columns=(slice(0, 64),)):
    """Return the lowest IoU of mined labels and ground truth, and the minimum labels."""
    videos, ground_truths = zip(*pairs, strict=True)
    count = 1 + max(tag for video in videos for tag in video.tags)
    stats = check_features(Dataset(("",) * count, videos, ()))
    projected = [
        streams.project_stream(videos, c, stats, count, c.stop == MOTION_SIZE) for c in columns
    ]
    labels, minimums = mining.mine_labels(videos, projected, count)
    overlaps = [
        ((actual.values > 0.5) & ground_truth[:, actual.classes]).sum(axis=0)
        / ((actual.values > 0.5) | ground_truth[:, actual.classes]).sum(axis=0)
        for actual, ground_truth in zip(labels, ground_truths, strict=True)
    ]
    return np.concatenate(overlaps).min(), set(minimums.values())


@pytest.mark.parametrize(
    ("classes", "per_class", "steps", "background"),
    [(3, 4, 100, 4), (3, 4, 15_000, 2), (1, 6, 100, 0), (3, 2, 100, 0), (200, 3, 40, 0)],
    ids=["short", "a thousandth", "one class", "two videos a class", "many classes"],
)
def test_tags_are_localized(classes, per_class, steps, background):
    overlap, minimums = mine_and_score(generate_videos(classes, per_class, steps, background))
    assert overlap > 0.7 and minimums == {0}


@pytest.mark.parametrize("gap", [0, 15])
def test_two_tags_may_share_their_steps_or_follow_each_other(gap):
    both = [generate_video(50 + n, 100, [(n % 3, 30, 45), ((n + 1) % 3, 30 + gap, 45 + gap)]) for n in range(6)]  # fmt: skip
    assert mine_and_score(generate_videos(3, 3, 100, 3) + both)[0] > 0.75


def test_points_grow_to_actions_of_any_length_in_a_lone_recording():
    actions = [(n % 2, 100 * n + 20, 100 * n + 20 + (8, 50, 20)[n % 3]) for n in range(9)]
    overlap, minimums = mine_and_score([generate_video(0, 900, actions, "points")])
    assert overlap > 0.85 and not minimums


def test_shapes_can_be_mixed_across_videos_and_within_one():
    actions = [(0, 10, 25), (1, 50, 70)]
    forms = "tags", "points", "segments", "first segment"
    pairs = [generate_video(60 + n, 100, actions, form) for n, form in enumerate(forms)]
    clips = [generate_video(70 + n, 12, [(n % 3, 0, 12)]) for n in range(12)]
    overlap, minimums = mine_and_score(generate_videos(3, 2, 100, 2) + pairs + clips)
    assert overlap > 0.75 and minimums == {0, trimmed.TRIMMED}


@pytest.mark.parametrize(
    ("filled", "minimum"), [(25, trimmed.TRIMMED), (15, trimmed.LOOSELY_TRIMMED), (8, 0)]
)
def test_a_clip_is_trimmed_as_far_as_its_action_fills_it(filled, minimum):
    clips = [
        generate_video(n, 25, [(n % 3, (at := n % (26 - filled)), at + filled)]) for n in range(24)
    ]
    assert mine_and_score(clips)[1] == {minimum}


@pytest.mark.parametrize("form", ["tags", "points"])
def test_appearance_is_mined_where_motion_is_uninformative(form):
    pairs = generate_videos(3, 5, 100, 3, motion=True, form=form)
    columns = slice(0, MOTION_SIZE), slice(MOTION_SIZE, MOTION_SIZE + 64)
    assert mine_and_score(pairs, columns)[0] > 0.75


@given(strategies.lists(strategies.integers(1, 30), min_size=1, max_size=12))
def test_a_probe_equals_scikit_learn_fit_on_the_other_folds(lengths):
    rng = np.random.default_rng(len(lengths))
    videos = [rng.normal(size=(length, 3)).astype("f4") for length in lengths]
    targets = [rng.random((length, 1), "f4") for length in lengths]
    probe = RidgeProbe(
        lambda index: np.array_split(videos[index], 2), np.arange(len(videos)) % 10, 0.03
    )
    probe.fit({index: ((0,), values) for index, values in enumerate(targets)}, 1, ridge=0.5)
    inputs = [steps.astype(float) for steps in videos]
    weights = np.repeat(np.where(np.arange(len(videos)) % 10 == 0, 0.03, 1), lengths)
    reference = Ridge(0.5 * weights.sum())
    reference.fit(np.concatenate(inputs), np.concatenate(targets)[:, 0], weights)
    np.testing.assert_allclose(probe.predict(0)[:, 0], reference.predict(inputs[0]), atol=1e-3)


@given(strategies.lists(strategies.sampled_from([None, "a", "b", "c"]), min_size=2, max_size=20))
def test_a_probe_keeps_each_group_in_one_fold(groups):
    videos = [Video(str(index), (index % 3,), unit=group) for index, group in enumerate(groups)]
    folds = assign_probe_folds(videos, 5)
    assert len(set(folds)) > 1
    if len(set(groups)) > 1:
        assert all(len(set(folds[np.array(groups) == group])) <= 1 for group in "abc")


@pytest.mark.parametrize(
    ("tags", "minimum", "seconds", "expected"),
    [
        ([(0, 1), (0, 1), (2,), (2,)], 0, 9, "a, b always come together.*only one of them"),
        ([(0, 1), (0, 1), (0, 2), (0, 2)], 0, 9, "Every video is tagged a.*Add videos without"),
        ([(0,), (0,), (1,), (1,)], trimmed.TRIMMED, 9, "No video shows background.*Add some"),
        ([(0,), (1,), (1,)], 0, 9, "Only one video is tagged a"),
        (
            [(0,), (0,), ()],
            0,
            600,
            "A tag in a long video.*give the actions in a few of them a time",
        ),
        ([(0,), (0, 1), (1,), ()], 0, 9, None),
    ],
)
def test_unlearnable_labels_give_a_warning_with_a_remedy(caplog, tags, minimum, seconds, expected):
    videos = [Video("v", video_tags, duration=seconds) for video_tags in tags]
    label_diagnostics.log_label_types(
        videos, CLASSES, {index: minimum for index, video_tags in enumerate(tags) if video_tags}
    )
    warnings = [r.message for r in caplog.records if r.levelno == logging.WARNING]
    assert len(warnings) == bool(expected)
    assert not expected or re.search(expected, warnings[0])


def test_a_timestamp_prevents_those_warnings_and_each_shape_is_counted(caplog):
    caplog.set_level(logging.INFO, "woad_jax")
    videos = [
        Video("u", (0, 1), marks=(Segment(0, 1, 1),)),
        Video("v", (0, 1), (Segment(0, 1, 2), Segment(1, 2, 3))),
        *[Video("w", (0, 1))] * 2,
    ]
    label_diagnostics.log_label_types(videos, CLASSES, {2: 0, 3: 0})
    assert caplog.messages == [
        "The training videos are taken as: 2 tagged, with the action somewhere inside;"
        " 1 with points; 1 with segments."
    ]
