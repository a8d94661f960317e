"""Exporting the streaming step, so that it runs with JAX alone."""

import functools
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import jax
import jax.export
import numpy as np
from jaxtyping import Array

from video_jax.errors import InputError
from video_jax.features.extractors.flow import FlowExtractor
from video_jax.features.spec import concatenate_streams
from video_jax.files import PathLike, write_bytes
from video_jax.motion.descriptors import FRAME_SIZE, describe_motion
from woad_jax.live.step import flat_step, get_flat_state_size
from woad_jax.models.two_stream import Model
from woad_jax.models.woad import Weights
from woad_jax.run import Run, load_run


def export_step(
    run: Run | PathLike,
    out: PathLike,
    platforms: Sequence[str] = ("cpu", "cuda", "tpu"),
    with_flow: bool = False,
) -> None:
    """Write the streaming step, `(state, features) -> (state, scores)`, with its weights.

    The step takes any number of sources, and `jax.export.deserialize` reads it with JAX alone.

    Args:
        run: A run, or its directory.
        out: The file to write.
        platforms: The platforms to lower the step for.
        with_flow: Whether to include the motion stream. Instead of the features, the step then
            takes the three arrays of `describe_motion`, and any features of appearance.
    """
    run = run if isinstance(run, Run) else load_run(run)
    features = run.features
    weights = jax.device_get(run.weights)
    step: Callable[..., Any] = functools.partial(_step_on_platform, run.model, weights)
    inputs: list[tuple[tuple[int, ...], Any]] = [((features.size,), np.float32)]
    if with_flow:
        if not (features.encoder and "motion" in features.stream_sizes):
            raise InputError("the run's features have no optical flow to export")
        flow = FlowExtractor(features.encoder)
        frames_shape = flow.clip_length, *FRAME_SIZE[::-1]
        inputs = [(frames_shape, np.uint8), ((flow.stride,), np.float32), ((), np.float32)]
        if appearance_size := features.stream_sizes.get("appearance"):
            inputs.append(((appearance_size,), np.float32))
        step = functools.partial(_step_from_frames, step)
    (streams,) = jax.export.symbolic_shape("streams")
    shapes = [
        jax.ShapeDtypeStruct((streams, *shape), dtype)
        for shape, dtype in [((get_flat_state_size(run.model),), np.float32), *inputs]
    ]
    exported = jax.export.export(jax.jit(step), platforms=platforms)(*shapes)
    write_bytes(Path(out), bytes(exported.serialize()))


def _step_on_platform(model: Model, weights: Weights, state: Array, features: Array) -> Any:
    step = functools.partial(flat_step, model)
    on_cpu = functools.partial(step, platform="cpu")
    return jax.lax.platform_dependent(weights, state, features, cpu=on_cpu, default=step)


def _step_from_frames(
    step: Callable[..., Any],
    state: Array,
    frames: Array,
    intervals: Array,
    aspect: Array,
    appearance: Array | None = None,
) -> Any:
    streams = {"motion": describe_motion(frames, intervals, aspect)}
    if appearance is not None:
        streams["appearance"] = appearance
    return step(state, concatenate_streams(streams))
