"""The selector and top-k selection, on frames at the module's size."""

import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageDraw, ImageFilter, ImageFont

from okfem_jax import Boundary, InputError, Keyframe, ModuleFrame, Selector, load_keyframer
from okfem_jax.datasets import synthetic_scenes
from okfem_jax.extraction import top_k
from okfem_jax.extraction.keyframer import Keyframer
from okfem_jax.models.module import KeyframeModule

RATE = 15
BLACK = np.zeros((64, 96, 3), np.uint8)


def render_frame(index, *sprites):
    camera = synthetic_scenes.Camera(np.zeros(2))
    return np.asarray(
        synthetic_scenes.render_view(synthetic_scenes.render_scene(index), camera, sprites)
    )


A, B, C = map(render_frame, (3, 4, 5))


def crossfade_frames(old, new, frames=RATE):
    return [
        (old * (1 - n / frames) + new * (n / frames)).astype("u1") for n in range(1, frames + 1)
    ]


def add_timestamps(images, rate=RATE):
    return [ModuleFrame(index / rate, rgb, index) for index, rgb in enumerate(images)]


def run_selector(images, rate=RATE, keyframer=None):
    """Return the keyframe indices, and the boundaries."""
    results = list(Selector(keyframer or load_keyframer()).select(add_timestamps(images, rate)))
    indices = [item.frame.number for item in results if isinstance(item, Keyframe)]
    return indices, [item for item in results if isinstance(item, Boundary)]


def render_slide(*lines, has_image=False):
    image = Image.new("RGB", (640, 360), "white")
    for row, line in enumerate(lines):
        ImageDraw.Draw(image).text((40, 30 + 45 * row), line, "black", ImageFont.load_default(22))
    if has_image:
        image.paste("black", (30, 20, 500, 130))
    return np.asarray(image.resize((96, 64), Image.Resampling.BOX))


def test_fades_and_black_give_one_clean_frame_of_each_scene():
    images = [*crossfade_frames(BLACK, A), *[A] * 30, *crossfade_frames(A, B), *[B] * 30]
    images += [*crossfade_frames(B, BLACK), *[BLACK] * 6, *crossfade_frames(BLACK, C), *[C] * 30]
    indices, boundaries = run_selector(images)
    assert len(indices) == 3
    for index, clear in zip(indices, (A, B, C), strict=True):
        assert np.array_equal(images[index], clear)
    spans = np.array([boundary.gradual for boundary in boundaries[-2:]])
    np.testing.assert_allclose(spans, [(3, 4), (6, 8.4)], atol=0.3)


def test_a_flash_is_neither_a_keyframe_nor_a_cut():
    flash = (2 * A.astype(int) + 110).clip(0, 255).astype("u1")
    assert run_selector([*[A] * 30, flash, *[A] * 30]) == ([0], [])


def test_a_video_that_is_all_black_still_has_a_keyframe():
    assert run_selector([BLACK] * 20) == ([0], [])


def test_a_shot_gives_its_first_sharp_frame():
    blurred = [np.asarray(Image.fromarray(B).filter(ImageFilter.BoxBlur(r))) for r in (2, 1.5, 1)]
    indices, boundaries = run_selector([*[A] * 30, *blurred, *[B] * 30])
    assert indices == [0, 33] and [boundary.number for boundary in boundaries] == [30]


def test_a_moving_object_is_fully_visible_in_its_keyframes():
    box, positions = Image.new("RGBA", (48, 40), "white"), np.arange(-12, 110, 4.0)
    passing = [render_frame(3, synthetic_scenes.Sprite(box, np.array([x, 32]))) for x in positions]
    indices, boundaries = run_selector([*[A] * 45, *passing, *[A] * 45])
    assert indices[0] == 0 and len(indices) > 1 and not boundaries
    assert all(12 <= positions[index - 45] <= 84 for index in indices[1:])


@pytest.mark.parametrize("seconds", [1, 12])
def test_a_slide_gives_its_final_state_and_a_changed_line_is_detected(seconds):
    lines = ["Why the harbour froze", "cold air from the east", "little salt in the bay"]
    states = [render_slide(*lines[:count]) for count in (1, 2, 3)]
    states += [render_slide(*lines[:2], "warm water never came"), render_slide(has_image=True)]
    frames = 5 * seconds + 2
    indices, _ = run_selector([state for state in states for _ in range(frames)], rate=5)
    assert indices == [2 * frames, 3 * frames, 4 * frames]


def test_live_equals_batched_with_bounded_latency():
    frames = add_timestamps(
        [*[A] * 40, *[B] * 5, *[C] * 60, *crossfade_frames(C, A[::-1]), *[A[::-1]] * 40]
    )
    selector = Selector(load_keyframer(), live=True)
    live = [(frame.time, item) for frame in frames for item in selector.push([frame])]
    assert not selector.flush()
    batched = list(Selector(load_keyframer()).select(frames))

    def get_key(item):
        return item.frame.number if isinstance(item, Keyframe) else item

    assert [get_key(item) for _, item in live] == list(map(get_key, batched))
    delays = [emit_time - item.frame.time for emit_time, item in live if isinstance(item, Keyframe)]
    assert len(delays) == 4 and max(delays) < 1.7


def test_the_caller_may_reuse_one_array_but_not_change_its_size():
    selector, array, results = Selector(load_keyframer()), np.empty_like(A), []
    for frame in add_timestamps([*[A] * 20, *[B] * 20]):
        array[:] = frame.rgb
        results += selector.push([frame._replace(rgb=array)])
    first_frame, second_frame = (
        item.frame for item in results + selector.flush() if isinstance(item, Keyframe)
    )
    assert second_frame.number == 20 and np.array_equal(first_frame.rgb, A)
    with pytest.raises(InputError, match="expected uint8 RGB"):
        selector.push(add_timestamps([A[::2]]))


def test_frames_may_follow_a_flush():
    selector, results = Selector(load_keyframer(), live=True), []
    for frame in add_timestamps([A, A, B, B, C], rate=0.2):
        results.append([*selector.push([frame]), *selector.flush()])
    assert [sum(isinstance(item, Keyframe) for item in items) for items in results] == [
        1,
        0,
        1,
        0,
        1,
    ]


def test_a_repeat_does_not_count_against_an_online_budget():
    keyframer = load_keyframer()
    selector = Selector(keyframer, keyframer.policy._replace(rate=4 / 16, most=4))
    results = selector.select(
        add_timestamps([rgb for rgb in (A, B, A, B, A, B, C, A[::-1]) for _ in range(30)])
    )
    assert [item.frame.number // 30 for item in results if isinstance(item, Keyframe)] == [
        0,
        1,
        6,
        7,
    ]


def test_with_no_delay_the_modules_own_decisions_are_the_keyframes():
    keyframer = Keyframer(KeyframeModule(delay=0.0))
    images = [*[BLACK] * 5, *[A] * 20, *crossfade_frames(A, B, 30)]
    decisions = keyframer.begin(keyframer.policy).push(images, np.arange(55) / RATE)
    assert run_selector(images, keyframer=keyframer)[0] == np.flatnonzero(decisions.keep).tolist()
    assert decisions.keep[0]


@given(st.integers(0, 999), st.integers(1, 8), st.integers(1, 9))
def test_representatives_take_one_of_each_cluster(seed, clusters, count):
    rng = np.random.default_rng(seed)
    members = np.append(np.arange(clusters), rng.integers(clusters, size=12))
    distances = (members != members[:, None]) * 1.0
    weights = rng.uniform(0.1, 1, len(members))
    heaviest = np.argsort(-np.bincount(members, weights))[:count]
    assert sorted(members[top_k.select_medoids(distances, weights, count)]) == sorted(heaviest)


@pytest.mark.parametrize("count", [6, 100])
def test_top_k_covers_a_long_video_in_bounded_memory(count):
    rng, counter = np.random.default_rng(0), itertools.count()
    scenes = [render_frame(index) for index in range(3, 9)]

    class Payload(int):
        alive = 0

        def __del__(self):
            Payload.alive -= 1

    def encode_keyframe(keyframe):
        Payload.alive += 1
        assert Payload.alive <= 200
        return Payload(next(counter))

    images = [
        np.roll(scenes[n // 80], rng.integers(2, size=2), (0, 1)) ^ (n % 16) for n in range(480)
    ]
    keyframes = (Keyframe(frame, 5.0, True) for frame in add_timestamps(images, rate=1))
    selector = top_k.TopKSelector(count, 480, encode_keyframe)
    best = [int(payload) for keyframe in keyframes for payload in selector.push([keyframe])]
    best += map(int, selector.flush(480))
    assert len(best) == count and best == sorted(best)
    assert {index // 80 for index in best} == set(range(6))
