"""Optical flow against rendered motion, and the motion stream's sensitivities and invariances."""

import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from scipy.ndimage import map_coordinates

from okfem_jax.datasets import synthetic_scenes
from tests import helpers
from tests.known_motion import render_frame_pair
from video_jax.features.encoder import load_encoder
from video_jax.features.extractors.keyframe_rule import KeyframeRule
from video_jax.features.recipe import Recipe
from video_jax.media.decode import VideoReader
from video_jax.motion import images
from video_jax.motion.flow import compute_dense_flow
from video_jax.motion.tvl1 import compute_tvl1_flow

RIGHT, DOWN, LEFT, UP = 0, 2, 4, 6  # the first eight features are the mean speed in each direction
ACTOR_DIRECTIONS = slice(88, 160)  # the pattern of directions around the actor


@pytest.fixture(scope="module")
def encoder():
    return load_encoder(Recipe(weights=""))


def render_frames(
    times, velocity=(0.0, 0.0), side_length=0.3, pan=0.0, zoom=0.0, size=(256, 192), gain=0.0
):
    """Yield a textured square that crosses a scene. Lengths are in units of sqrt(frame area)."""
    noise = np.random.default_rng(0).integers(0, 255, (2, 90, 90), np.uint8)
    scene, texture = (
        np.asarray(Image.fromarray(n).resize((900, 900), Image.BICUBIC), "f4") for n in noise
    )
    unit_length = np.sqrt(np.prod(size))
    y, x = (
        np.mgrid[: size[1], : size[0]] / unit_length
        - np.array(size)[::-1, None, None] / unit_length / 2
    )
    for time in times:
        u_coord, v_coord = x * np.exp(zoom * time) + pan * time, y * np.exp(zoom * time)
        frame = map_coordinates(scene, [450 + 250 * v_coord, 450 + 250 * u_coord], order=1)
        u_coord, v_coord = (
            u_coord - velocity[0] * (time - 0.3),
            v_coord - velocity[1] * (time - 0.3),
        )
        inside = np.maximum(abs(u_coord), abs(v_coord)) < side_length / 2
        frame[inside] = map_coordinates(
            texture, [450 + 250 * v_coord[inside], 450 + 250 * u_coord[inside]], order=1
        )
        yield (frame * (1 - gain * time)).astype(np.uint8)[..., None].repeat(3, axis=2)


def extract_features(encoder, path):
    with VideoReader(path) as reader:
        inputs = [step.input for step in encoder.read_steps(reader)]
    return encoder.encode([(encoder.initial_state(), inputs)])[0]


@pytest.fixture
def describe_scene(encoder, tmp_path):
    """A function that returns the features of the middle step of 0.6 s of `render_frames`."""

    def compute_features(rate=15, **scene):
        times = np.arange(round(0.6 * rate)) / rate
        path = helpers.encode_video(
            tmp_path / "a.mp4", render_frames(times, **scene), times, crf="10", preset="ultrafast"
        )
        return extract_features(encoder, path)[1]

    return compute_features


def decode_speeds(row):
    return np.expm1(row[:8]) / 1000


def test_warping_equals_scipy():
    rng = np.random.default_rng(0)
    frames, flow = rng.random((2, 9, 11), "f4"), rng.normal(0, 3, (2, 2, 9, 11)).astype("f4")
    y, x = np.mgrid[:9, :11]
    expected = [
        map_coordinates(frame, [y + v, x + u], order=1, mode="nearest")
        for frame, u, v in zip(frames, *flow, strict=True)
    ]
    np.testing.assert_allclose(jax.jit(images.warp_images)(frames, flow)[0], expected, atol=3e-3)


@pytest.mark.parametrize(("method", "max_ratio"), [("fast", 0.5), ("tvl1", 0.3)])
def test_flow_finds_rendered_motion(method, max_ratio):
    pairs = [render_frame_pair(seed) for seed in range(6)]
    source, target, ground_truth = (
        np.stack(column).astype("f4") for column in zip(*pairs, strict=True)
    )

    def compute_fast_flow(*pair):
        return images.resize_bilinear(
            compute_dense_flow(jax.numpy.stack(pair, 1)).flow, source.shape[1:]
        )

    flow = jax.jit(compute_fast_flow if method == "fast" else compute_tvl1_flow)(
        source, target
    ).swapaxes(0, 1)
    error, zero_flow_error = (
        np.linalg.norm(estimate - ground_truth, axis=1).mean() for estimate in (flow, 0)
    )
    assert error < max_ratio * zero_flow_error


@pytest.mark.parametrize(
    ("velocity", "direction"),
    [((0.3, 0), RIGHT), ((0, 0.3), DOWN), ((-0.3, 0), LEFT), ((0, -0.3), UP)],
)
def test_motion_keeps_its_direction_and_speed(describe_scene, velocity, direction):
    actual = decode_speeds(describe_scene(velocity=velocity))
    assert actual.argmax() == direction and actual[direction] > 10 * actual[(direction + 4) % 8]
    assert actual[direction] == pytest.approx(0.3 * 0.3**2, rel=0.35)  # the speed times the area


@pytest.mark.parametrize(
    "overrides",
    [
        *({"rate": rate} for rate in (5, 12.5, 24, 60, 240)),
        {"size": (336, 144)},
        {"size": (168, 298)},
        {"pan": 0.25},
        {"zoom": 0.3},
    ],
    ids=str,
)
def test_neither_the_rate_nor_the_shape_nor_the_camera_changes_it(describe_scene, overrides):
    baseline, changed, other = (
        describe_scene(**{"velocity": (0.15, 0.15), **scene})
        for scene in ({}, overrides, {"velocity": (0.21, 0)})
    )
    assert decode_speeds(changed).argmax() == 1
    assert decode_speeds(changed)[1] == pytest.approx(decode_speeds(baseline)[1], rel=0.3)
    assert np.linalg.norm(changed - baseline) < 0.5 * np.linalg.norm(other - baseline)


@pytest.mark.parametrize("scene", [{"pan": 0.4}, {"zoom": 0.4}, {"gain": 1.0}], ids=str)
def test_the_camera_and_the_light_are_not_motion(describe_scene, scene):
    assert (
        decode_speeds(describe_scene(**scene)).max()
        < 0.05 * decode_speeds(describe_scene(velocity=(0.3, 0))).max()
    )


def test_a_small_actor_looks_like_a_large_one(describe_scene):
    large, small, rising = (
        describe_scene(velocity=(0, speed), side_length=side_length)[ACTOR_DIRECTIONS]
        for speed, side_length in [(0.3, 0.3), (0.15, 0.08), (-0.3, 0.3)]
    )
    assert np.corrcoef(large, small)[0, 1] > 0.9 and np.corrcoef(large, rising)[0, 1] < 0


def test_cuts_and_blank_frames_are_not_motion(encoder, tmp_path):
    frames = [
        np.asarray(synthetic_scenes.render_scene(n).resize((256, 192)))
        for n in range(20)
        for _ in range(4)
    ]
    frames += [np.full_like(frames[0], grey_level) for grey_level in (0, 255) for _ in range(4)]
    rows = extract_features(
        encoder, helpers.encode_video(tmp_path / "a.mp4", frames, np.arange(88) / 15)
    )
    assert np.isfinite(rows).all() and np.expm1(rows[:, :8]).max() / 1000 < 0.001


def test_streamed_equals_offline_and_nothing_depends_on_later_frames(recipe, tmp_path):
    encoder, times = load_encoder(Recipe(**recipe)), np.arange(42) / 15
    frames = [*render_frames(times[:20], (0.2, 0.1)), *helpers.render_scenes([2], 22, pan=1)]
    with VideoReader(helpers.encode_video(tmp_path / "a.mp4", frames, times)) as reader:
        inputs = [step.input for step in encoder.read_steps(reader)]
    (offline,) = encoder.encode([(encoder.initial_state(), inputs)])
    state, other = encoder.initial_state(), encoder.initial_state()
    streamed = [
        encoder.encode([(other, [unrelated]), (state, [step])], live=True)[1][0]
        for step, unrelated in zip(inputs, inputs[::-1], strict=True)
    ]
    np.testing.assert_allclose(streamed, offline, atol=2e-3)


def test_pushed_frames_give_the_features_of_a_video_at_their_rate(encoder, describe_scene):
    times, state = np.arange(2) / 5, encoder.initial_state()
    for time, frame in zip(times, render_frames(times, (0.15, 0.15)), strict=True):
        (rows,) = encoder.encode([(state, [encoder.convert_image(frame, time)])], live=True)
    np.testing.assert_allclose(
        decode_speeds(rows[0]), decode_speeds(describe_scene(5, velocity=(0.15, 0.15))), atol=1e-3
    )


@given(st.lists(st.integers(0, 255), min_size=1, max_size=120))
def test_keyframes_are_never_far_apart_and_never_many(grey_levels):
    rule = KeyframeRule(5.0)
    steps = np.flatnonzero(
        [rule.accept_frame(np.full((12, 16, 3), s, np.uint8)) for s in grey_levels]
    )
    assert steps[0] == 0 and np.diff(steps, append=len(grey_levels)).max() <= 10
    assert len(steps) <= 5 + 1.25 * len(grey_levels) / 5


def test_a_cut_is_a_keyframe_in_a_moving_shot():
    rule = KeyframeRule(5.0)
    accepted = [rule.accept_frame(frame) for frame in helpers.render_scenes([1, 2, 3], 7, pan=1.5)]
    assert accepted[0] and accepted[7] and accepted[14] and sum(accepted) < 8
