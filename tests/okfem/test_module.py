"""Deformable convolution, and the keyframe module's step."""

import itertools
import math
import zlib

import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from jax.test_util import check_grads
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image
from sklearn.metrics import average_precision_score

from okfem_jax import Policy
from okfem_jax.datasets import synthetic_scenes
from okfem_jax.extraction import bundled_weights
from okfem_jax.extraction.keyframer import Keyframer
from okfem_jax.models import alignment, losses
from okfem_jax.models.deformable import convolve_deformable, convolve_locally_consistent
from okfem_jax.models.gate import Encoding, ThresholdGate, compute_motion
from okfem_jax.models.module import KeyframeModule
from okfem_jax.models.transitions import TransitionNetwork
from okfem_jax.training import transitions
from okfem_jax.training.score_rendered import score_rendered

RNG = np.random.default_rng(0)
VALUES = RNG.normal(size=(2, 5, 6, 3)).astype("f4")
KERNEL = RNG.normal(size=(3, 3, 3, 4)).astype("f4")
OFFSETS = RNG.normal(0, 1.5, (2, 5, 6, 9, 2)).astype("f4")


def test_deformable_convolution_equals_a_plain_loop():
    expected = np.zeros((2, 5, 6, 4))
    for b, y, x, i, j in np.ndindex(2, 5, 6, 3, 3):
        sample_y, sample_x = OFFSETS[b, y, x, 3 * i + j] + (y + 2 * (i - 1), x + 2 * (j - 1))
        for row, column in itertools.product(range(5), range(6)):
            weight = max(1 - abs(sample_y - row), 0) * max(1 - abs(sample_x - column), 0)
            expected[b, y, x] += weight * VALUES[b, row, column] @ KERNEL[i, j]
    assert_allclose(convolve_deformable(VALUES, OFFSETS, KERNEL, 2), expected, atol=1e-4)


def test_zero_offsets_give_an_ordinary_convolution():
    ordinary = jax.lax.conv_general_dilated(
        VALUES, KERNEL, (1, 1), "SAME", None, (2, 2), ("NHWC", "HWIO", "NHWC")
    )
    assert_allclose(convolve_deformable(VALUES, 0 * OFFSETS, KERNEL, 2), ordinary, atol=1e-5)
    assert_allclose(
        convolve_locally_consistent(VALUES, 0 * OFFSETS[:, :, :, 0], KERNEL, 2), ordinary, atol=1e-5
    )


def test_tied_offsets_give_the_locally_consistent_form():
    field = np.pad(OFFSETS[:, :, :, 0], ((0, 0), (2, 2), (2, 2), (0, 0)))
    tied = np.stack([field[:, i : i + 5, j : j + 6] for i in (0, 2, 4) for j in (0, 2, 4)], axis=3)
    assert_allclose(
        convolve_locally_consistent(VALUES, OFFSETS[:, :, :, 0], KERNEL, 2),
        convolve_deformable(VALUES, tied, KERNEL, 2),
        atol=1e-4,
    )


@pytest.mark.parametrize(
    ("convolve", "offsets"),
    [(convolve_deformable, OFFSETS), (convolve_locally_consistent, OFFSETS[:, :, :, 0])],
)
def test_gradients_equal_finite_differences(convolve, offsets):
    jax.config.update("jax_enable_x64", True)
    try:
        arguments = [jax.numpy.asarray(array, "f8") for array in (VALUES, offsets, KERNEL)]
        check_grads(jax.jit(convolve), arguments, order=1, modes=["rev"], eps=1e-6)
    finally:
        jax.config.update("jax_enable_x64", False)


def test_the_gates_and_the_loss():
    maps = np.array([0.0, 0.0, 0.0, 3.0], "f4").reshape(1, 2, 2, 1)
    weights = {"params": {"threshold": np.ones((2, 2, 1)), "bias": np.log([0.1])}}
    assert ThresholdGate(pixelwise=False).apply(weights, maps) == pytest.approx(
        -0.25
    )  # averaged away
    assert ThresholdGate(pixelwise=True).apply(weights, maps) == pytest.approx(
        2 * math.log(0.51 / 0.1)
    )
    loss = losses.compute_gate_loss(np.array([1.0, 2.0, 9.0]), np.array([0, 1, -1]), 0.6, 0.42)
    assert loss == pytest.approx(0.6 * math.log1p(math.e) + 0.42 * math.log1p(math.exp(-2)))
    zero_offsets = np.zeros((2, 2, 2), "f4")
    assert np.isfinite(
        jax.grad(lambda d: compute_motion(Encoding(d), Encoding(zero_offsets)).sum())(zero_offsets)
    ).all()


def test_alignment_undoes_a_shake():
    before, after = (
        np.asarray(
            synthetic_scenes.render_view(
                synthetic_scenes.render_scene(3), synthetic_scenes.Camera(np.array(centre))
            )
        )[None]
        / 255
        for centre in ([0, 0], [2.5, -1.5])
    )
    errors = [
        np.abs(frame - after)[:, 4:-4, 4:-4].mean()
        for frame in (before, alignment.align_frames(before, after))
    ]
    assert errors[1] < errors[0] / 3


def render_scenes(size):
    """Render three scenes of twelve frames, with an object crossing the second."""
    frames = []
    for index in range(36):
        box = synthetic_scenes.Sprite(
            Image.new("RGBA", (24, 40), "white"), np.array([6.0 * index - 60, 30])
        )
        scene, sprites = synthetic_scenes.render_scene(index // 12 + 3), [box] * (index // 12 == 1)
        current = synthetic_scenes.render_view(scene, synthetic_scenes.Camera(np.zeros(2)), sprites)
        frames.append(np.asarray(current.resize(size)))
    return frames


@pytest.mark.parametrize("network", ["compact", "lcdc"])
def test_streaming_equals_batched_and_is_causal(network):
    keyframer = Keyframer()
    if network == "lcdc":
        module, rng = KeyframeModule("lcdc", False, 48, 32), np.random.default_rng(0)
        shapes = jax.eval_shape(module.initialize_weights, jax.random.key(0))
        keyframer = Keyframer(
            module,
            jax.tree.map(
                lambda s: (rng.normal(0, 0.02, s.shape) + 0.5 * (s.ndim == 1)).astype("f4"), shapes
            ),
        )
    frames = render_scenes(keyframer.module.size)
    times = np.arange(36) / 15
    policy = Policy(0.3, rate=3.0, remembered=2)
    batched, selection = keyframer.begin(policy).push(frames, times), keyframer.begin(policy)
    streamed = [selection.push([frame], [time]) for frame, time in zip(frames, times, strict=True)]
    assert_array_equal(np.concatenate([step.keep for step in streamed]), batched.keep)
    assert_allclose(
        np.concatenate([step.score for step in streamed]), batched.score, atol=2e-2, rtol=1e-3
    )
    changed = keyframer.begin(policy).push(frames[:20] + frames[:16], times)
    assert_array_equal(changed.score[:20], batched.score[:20])
    assert batched.keep[0] and (
        network == "lcdc" or np.flatnonzero(batched.cut).tolist() == [0, 12, 24]
    )


def test_the_paper_modules_offset_field_is_14_by_14():
    module = KeyframeModule("lcdc", True, 224, 224)
    weights = jax.eval_shape(module.initialize_weights, jax.random.key(0))
    assert jax.eval_shape(
        module.encode, weights, np.zeros((1, 224, 224, 3), "u1")
    ).offsets.shape == (
        1,
        14,
        14,
        2,
    )
    assert sum("offsets" in name for name in weights["params"]["backbone"]) == 3


@pytest.mark.slow
def test_the_bundled_weights_beat_a_frame_difference_and_track_motion():
    metrics = score_rendered(Keyframer())
    assert (
        100 - metrics["accuracy"] < (100 - metrics["baselines"]["frame_difference"]["accuracy"]) / 2
    )
    assert metrics["motion_frames"] > 60
    assert (
        max(path.stat().st_size for path in bundled_weights.WEIGHTS_DIRECTORY.glob("*.safetensors"))
        < 150_000
    )  # the README says 0.1 MB


def test_the_weights_that_stored_runs_depend_on_never_change():
    assert (
        zlib.crc32((bundled_weights.WEIGHTS_DIRECTORY / "gate.safetensors").read_bytes())
        == 2117234208
    )


@pytest.mark.slow
def test_the_transition_network_trains_and_the_bundled_one_generalizes():
    features, labels = transitions.render_examples(60, seed=1)

    def compute_precisions(weights):
        logits = TransitionNetwork().apply(weights, features)
        return average_precision_score(labels.reshape(-1, 3), logits.reshape(-1, 3), average=None)

    assert compute_precisions(bundled_weights.load_bundled_weights("transitions")).min() > 0.85
    assert (
        compute_precisions(transitions.train_network(features, labels, steps=400, seed=0)).min()
        > 0.7
    )


@given(st.lists(st.integers(3, 6), min_size=1, max_size=20), st.integers(1, 4))
def test_a_repeat_of_a_remembered_keyframe_is_dropped(scenes, remembered):
    frames = [np.asarray(synthetic_scenes.render_scene(index).resize((96, 64))) for index in scenes]
    times, keyframer = np.arange(len(scenes)), Keyframer()
    retained, expected = [], []
    for scene, is_keyframe in zip(scenes, keyframer.begin().push(frames, times).keep, strict=True):
        expected.append(is_keyframe and scene not in retained[-remembered:])
        retained += [scene] * bool(expected[-1])
    selection = keyframer.begin(Policy(1.0, remembered=remembered))
    assert selection.push(frames, times).keep.tolist() == expected
    assert selection.state.keyframe_count == len(retained)
