"""The online keyframe step, as a pure function: state in, state out."""

import functools
import operator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, UInt8

from okfem_jax.models.gate import NEVER, Encoding, KeyframeLogits
from okfem_jax.models.module import KeyframeModule, Weights

UNLIMITED = 2**31 - 1
ROUNDING = 1e-3  # seconds by which a frame may come early, and still be due
_CUT_GAP = 0.15  # seconds between cuts, so that a flash is not two of them
_MIN_CUT_LOGIT = 4.0  # the minimum logit of a cut that the shot finder reported
_BUDGET_GAIN = 3.0  # the threshold rises by this many logits for each keyframe ahead of the budget
_MAX_CREDIT = 4.0  # unused keyframes of the budget that can accumulate
_THUMBNAIL_CELL = 4  # pixels a side
_TOLERANCE = 5  # grey levels; a thumbnail this close to a keyframe's everywhere repeats it


class Policy(NamedTuple):
    """How scores become keyframes. `Policy(0.0)` is the paper's rule, S(t) > 0 (Eq. 3)."""

    min_gap: float  # seconds between keyframes, unless there is a cut
    rate: float = 0.0  # a budget in keyframes a second; 0 for none
    most: int = UNLIMITED  # a hard limit on their number
    threshold: float = 0.0  # the score that a keyframe must exceed
    remembered: int = 0  # a keyframe must not repeat any of this many earlier ones


class State(NamedTuple):
    """What `step` carries from one frame to the next. Zeros begin a video."""

    previous: Encoding  # of the last frame
    reference: Encoding  # of the last frame that was selected, even if it was dropped as a repeat
    since_reference: Float[Array, ""]  # seconds
    keyframe_count: Int[Array, ""]
    debt: Float[Array, ""]  # keyframes in excess of the budget so far
    thumbnails: UInt8[Array, "remembered rows columns 3"]  # of the latest keyframes, as a ring


class Decisions(NamedTuple):
    """The module's decision on each frame."""

    keep: Bool[Array, " time"]  # Z(t) of Eq. 3
    score: Float[Array, " time"]  # S(t) of Eq. 2, or the score of a cut if that is higher
    cut: Bool[Array, " time"]  # whether a new shot begins


@functools.cache
def initial_state(module: KeyframeModule, remembered: int = 0) -> State:
    """Return the state before a video's first frame, for a policy with this `remembered`."""
    frames = jax.ShapeDtypeStruct((1, module.height, module.width, 3), np.uint8)
    encode = functools.partial(module.layers.init_with_output, method="encode")
    shapes, _ = jax.eval_shape(encode, np.zeros(2, "u4"), frames)
    encoding = jax.tree.map(lambda leaf: np.zeros(leaf.shape[1:], leaf.dtype), shapes)
    thumbnail_shape = jax.eval_shape(_compute_thumbnails, frames).shape[1:]
    thumbnails = np.zeros((remembered, *thumbnail_shape), np.uint8)
    zeros: Any = np.float32(0), np.int32(0), np.float32(0), thumbnails
    return jax.device_put(State(encoding, encoding, *zeros))


def step(
    module: KeyframeModule,
    weights: Weights,
    policy: Policy,
    state: State,
    frames: UInt8[Array, "time height width 3"],
    elapsed: Float[Array, " time"],
) -> tuple[State, Decisions]:
    """Decide which of the next frames are keyframes. A video's first frame always is one.

    `elapsed` holds the seconds since the frame before each, and is negative for padding.
    """

    def scan_frame(state: State, inputs: tuple[Encoding, Array, Array]) -> tuple[State, Decisions]:
        logits = _compute_logits(module, weights, state, inputs[0])
        return _apply_policy(policy, state, logits, *inputs)

    inputs = module.encode(weights, frames), _compute_thumbnails(frames), elapsed
    return jax.lax.scan(scan_frame, state, inputs)


def decide_frame(
    module: KeyframeModule,
    weights: Weights,
    policy: Policy,
    state: State,
    pair: UInt8[Array, "2 height width 3"],
    elapsed: Float[Array, ""],
    new_shot: Bool[Array, ""],
) -> tuple[State, Decisions]:
    """Decide as `step` does on one frame out of many, which `pair` holds after its predecessor.

    `elapsed` is the time since the last decision, and `new_shot` is whether a cut has come since.
    """
    encodings = module.encode(weights, pair)
    previous, current = (jax.tree.map(operator.itemgetter(index), encodings) for index in (0, 1))
    logits = _compute_logits(module, weights, state._replace(previous=previous), current)
    cut_logit = jnp.where(new_shot, jnp.maximum(logits.cut, _MIN_CUT_LOGIT), NEVER)
    gap: Any = jnp.where(new_shot, 0.0, policy.min_gap)  # a new shot need not wait
    policy, logits = policy._replace(min_gap=gap), logits._replace(cut=cut_logit)
    return _apply_policy(policy, state, logits, current, _compute_thumbnails(pair)[1], elapsed)


def _compute_logits(
    module: KeyframeModule, weights: Weights, state: State, current: Encoding
) -> KeyframeLogits:
    batched = jax.tree.map(lambda leaf: leaf[None], (current, state.previous, state.reference))
    return KeyframeLogits(*(logit[0] for logit in module.score(weights, *batched)))


def _apply_policy(
    policy: Policy,
    state: State,
    logits: KeyframeLogits,
    current: Encoding,
    thumbnail: UInt8[Array, "rows columns 3"],
    elapsed: Float[Array, ""],
) -> tuple[State, Decisions]:
    is_first, gap_seconds = state.keyframe_count == 0, state.since_reference + elapsed
    debt = jnp.maximum(state.debt - policy.rate * elapsed, -_MAX_CREDIT)
    has_budget = (state.keyframe_count < policy.most) & ((policy.rate == 0) | (debt < 1))
    passes_gate = _apply_gate(policy, logits, gap_seconds, debt)
    is_selected = (elapsed >= 0) & (is_first | (passes_gate & has_budget))
    keep, thumbnails = _drop_repeat(state, thumbnail, is_selected)
    state = State(
        previous=_select_encoding(elapsed >= 0, current, state.previous),
        reference=_select_encoding(is_selected, current, state.reference),
        since_reference=jnp.where(is_selected, 0, state.since_reference + elapsed.clip(0)),
        keyframe_count=state.keyframe_count + keep,
        debt=jnp.where(elapsed >= 0, debt + keep, state.debt),
        thumbnails=thumbnails,
    )
    score = jnp.where(is_first, 0, jnp.maximum(logits.keyframe, logits.cut))
    return state, Decisions(keep, score, is_first | (logits.cut > 0))


def _apply_gate(
    policy: Policy, logits: KeyframeLogits, gap_seconds: Float[Array, ""], debt: Float[Array, ""]
) -> Bool[Array, ""]:
    """Apply the gate Z(t) of Eq. 3. With a budget, its threshold rises while ahead of it."""
    threshold = policy.threshold + jnp.where(policy.rate > 0, _BUDGET_GAIN * debt, 0)
    differs = logits.change > policy.threshold
    is_novel = (logits.keyframe > threshold) & (gap_seconds + ROUNDING >= policy.min_gap)
    is_novel &= (policy.rate == 0) | differs | (logits.keyframe > 0)  # no duplicate fills a budget
    cut = logits.cut > jnp.maximum(threshold, 0)
    cut &= gap_seconds >= jnp.minimum(_CUT_GAP, policy.min_gap)
    return is_novel | cut


def _drop_repeat(
    state: State, thumbnail: UInt8[Array, "rows columns 3"], is_selected: Bool[Array, ""]
) -> tuple[Bool[Array, ""], UInt8[Array, "remembered rows columns 3"]]:
    """Keep a selected frame unless it repeats a remembered keyframe, and remember it if kept."""
    ring = state.thumbnails
    if not len(ring):
        return is_selected, ring

    def is_new() -> Bool[Array, ""]:
        distances = jnp.abs(ring.astype(jnp.int16) - thumbnail).max(axis=(1, 2, 3))
        return ((distances > _TOLERANCE) | (jnp.arange(len(ring)) >= state.keyframe_count)).all()

    keep = jax.lax.cond(is_selected, is_new, lambda: is_selected)
    slot = state.keyframe_count % len(ring)
    return keep, ring.at[slot].set(jnp.where(keep, thumbnail, ring[slot]))


def _compute_thumbnails(
    frames: UInt8[Array, "time height width 3"],
) -> UInt8[Array, "time rows columns 3"]:
    cell = _THUMBNAIL_CELL
    time, rows, columns = len(frames), frames.shape[1] // cell, frames.shape[2] // cell
    blocks = frames[:, : cell * rows, : cell * columns].reshape(time, rows, cell, columns, cell, 3)
    return (blocks.sum(axis=(2, 4), dtype=jnp.int32) // cell**2).astype(jnp.uint8)


def _select_encoding(condition: Bool[Array, ""], new: Encoding, old: Encoding) -> Encoding:
    return jax.tree.map(functools.partial(jnp.where, condition), new, old)
