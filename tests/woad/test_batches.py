"""Packing, sampling, mining and supervision."""

import gc
import itertools
import weakref
from unittest import mock

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from tests import helpers
from video_jax.features import table
from video_jax.training import loop
from video_jax.training.devices import create_mesh
from woad_jax.datasets import generated
from woad_jax.datasets.features import Features, wrap_array_stream
from woad_jax.labeling import pseudo_labels
from woad_jax.models import mining
from woad_jax.training import batches, packing
from woad_jax.training.sampling import MAX_SHAPES


@given(st.lists(st.integers(1, 50), min_size=1, max_size=8), st.integers(1, 16))
def test_packing_includes_every_step_once(lengths, window):
    windows = packing.pack_windows(lengths, window, 999)
    layout = packing.build_layout(
        windows, (packing.count_rows(windows), window), (len(lengths), 50)
    )
    placed = layout.indices[layout.indices >= 0]
    assert len(set(placed)) == sum(lengths) == (layout.video >= 0).sum()
    for video, (length, indices) in enumerate(zip(lengths, layout.indices, strict=True)):
        assert (layout.video.ravel()[indices[:length]] == video).all()
        assert layout.reset.ravel()[indices[:length]].tolist() == [
            i % window == 0 for i in range(length)
        ]
        assert layout.neighbours[indices[:length], 1].tolist() == [*indices[1:length], -1]
    for video, start, length, row, column in packing.merge_windows(windows, window):
        assert layout.indices[video, start : start + length].tolist() == list(
            range(row * window + column, row * window + column + length)
        )


@given(st.lists(st.integers(1, 12), min_size=1, max_size=15), st.integers(1, 3))
def test_row_counts_minimize_padding(samples, count):
    def compute_cost(sizes):
        return sum(min(size for size in sizes if size >= sample) for sample in samples)

    options = [
        (*below, max(samples))
        for below in itertools.combinations_with_replacement(set(samples), count - 1)
    ]
    row_counts = packing.choose_row_counts(samples, count)
    assert len(row_counts) <= count
    assert compute_cost(row_counts) == min(map(compute_cost, options))


@pytest.mark.parametrize("rule", mining.RULES)
@given(logits=arrays("f4", st.tuples(st.integers(1, 30), st.just(4)), elements=st.floats(-50, 50, width=32)),
       tags=st.sets(st.integers(0, 2), min_size=1).map(sorted))  # fmt: skip
def test_mining_marks_only_tagged_classes(rule, logits, tags):
    labels = pseudo_labels.create_labels(tuple(tags), mining.RULES[rule](logits, tags))
    dense = labels.to_dense(slice(None), 3)
    assert ((dense >= 0) & (dense <= 1)).all()
    assert not np.delete(dense[:, 1:], tags, axis=1).any()
    assert labels.starts.any() == (dense[:, 1:] > 0.5).any()
    assert rule != "soft" or labels.starts.any()


def test_mixed_supervision_samples_its_fractions():
    third, all_ = (
        pseudo_labels.draw_strong_subset(range(100), fraction, 0) for fraction in (0.3, 1.0)
    )
    assert (len(third), len(all_)) == (30, 100)
    assert set(third) < set(all_)
    first, second = (pseudo_labels.draw_round_subset(all_, 0.9, 0, index) for index in (1, 2))
    assert len(first) == len(second) == 90
    assert first != second


def test_paper_batches():
    dataset = generated.generate_dataset(0, 0, 40)
    dataset = type(dataset)(dataset.classes, dataset.test, ())
    config = helpers.make_joint_config(
        "", {"train.batch_steps": 0, "train.max_steps": 90}, "thumos"
    )
    method = helpers.create_method(config, dataset)
    trainer = method.create_trainer()
    labels = {i: pseudo_labels.get_true_labels(video) for i, video in enumerate(dataset.train)}
    assert len(method.sampler.row_counts) <= MAX_SHAPES
    for step in range(10):
        plan = trainer.sample_plan(step)
        details, batch = plan.details, trainer.create_gather()(plan, labels)
        assert len(details.videos) == 10
        assert batch.pairs[:, :2].tolist() == [[0, 1], [2, 3], [4, 5]]
        assert all(batch.tags[a, c] == batch.tags[b, c] == 1 for a, b, c in batch.pairs)
        mask, targets = batch.layout.video >= 0, batch.targets
        assert (targets.action.sum(axis=-1) == mask).all()  # padding is not background
        assert targets.start_mask.sum() == targets.start_mask[mask].sum() == 4 * targets.start.sum()
        for indices, index, crop in zip(
            batch.layout.indices, details.videos, details.crops, strict=True
        ):
            expected = dataset.train[index].stored.read(crop, crop + 90)
            np.testing.assert_array_equal(
                np.reshape(batch.features, (-1, 32))[indices[indices >= 0]], expected
            )


@pytest.mark.parametrize("capacity", [0, 2**20], ids=["memory-mapped", "on the device"])
@given(st.lists(st.integers(1, 9), min_size=1, max_size=5), st.integers(0, 99))
def test_a_feature_table_gathers_each_span_and_pads_with_zeros(capacity, lengths, seed):
    rng = np.random.default_rng(seed)
    arrays = [rng.normal(size=(length, 3)).astype("f4") for length in lengths]
    expected, spans, position = np.zeros((8 * 7, 3), "f4"), [], 0
    for video in rng.integers(len(arrays), size=4):
        start = rng.integers(lengths[video])
        length, position = rng.integers(lengths[video] - start) + 1, position + rng.integers(5)
        expected[position : position + length] = arrays[video][start : start + length]
        spans.append(table.StepSpan(video, start, length, position))
        position += length
    with mock.patch.object(table, "_get_capacity", lambda: capacity):
        features = table.FeatureTable(
            [Features([wrap_array_stream(a, "")]) for a in arrays], create_mesh()
        )
    np.testing.assert_array_equal(features.gather_batch(spans, (8, 7)), expected.reshape(8, 7, 3))


def test_a_feature_table_is_freed_after_training(monkeypatch):
    """Cross-validation creates one for each fold, and JAX's caches keep each fold's trainer."""
    config = helpers.shrink_config("", {"data.layout": "generated"}, "demo")
    trainer = helpers.create_method(config, generated.generate_dataset(0, 8, 0)).create_trainer()
    references = []

    def create_table(*arguments):
        references.append(weakref.ref(features := table.FeatureTable(*arguments)))
        return features

    monkeypatch.setattr(batches, "FeatureTable", create_table)
    loop.fit_in_memory(trainer, 2, lambda: None)
    gc.collect()
    assert [reference() for reference in references] == [None]
