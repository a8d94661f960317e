"""Convolution of images and clips, with a fast implementation for each platform.

Accelerators use XLA's. On a CPU, its gradient of a 3-D convolution is a naive loop, and that of a
2-D one is slow. There, clips are convolved as images, and gradients are matrix products.
"""

import functools
import itertools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from video_jax.networks.matmul import apply_kernel

Maps = Float[Array, "batch ... _channels"]  # with two or three spatial axes
Kernel = Float[Array, "... _inputs _outputs"]
Strides = tuple[int, ...]


@functools.partial(jax.custom_vjp, nondiff_argnums=(2, 3))
def convolve(values: Maps, kernel: Kernel, strides: Strides, dilation: int = 1) -> Maps:
    """Convolve `values` with `kernel` at `strides` and `dilation`, with symmetric zero padding."""
    variants = (
        functools.partial(variant, strides=strides, dilation=dilation)
        for variant in (_convolve_cpu, _convolve_xla)
    )
    return jax.lax.platform_dependent(values, kernel, cpu=next(variants), default=next(variants))


def _run_forward(values: Maps, kernel: Kernel, strides: Strides, dilation: int) -> tuple[Maps, Any]:
    return convolve(values, kernel, strides, dilation), (values, kernel)


def _run_backward(strides: Strides, dilation: int, residuals: Any, cotangent: Maps) -> Any:
    def make_vjp(variant: Any) -> Any:
        bound = functools.partial(variant, strides=strides, dilation=dilation)
        return lambda values, kernel, cotangent: jax.vjp(bound, values, kernel)[1](cotangent)

    matmul_vjp = make_vjp(functools.partial(_convolve_cpu, use_matmul=True))
    return jax.lax.platform_dependent(
        *residuals, cotangent, cpu=matmul_vjp, default=make_vjp(_convolve_xla)
    )


convolve.defvjp(_run_forward, _run_backward)


def _convolve_xla(values: Maps, kernel: Kernel, strides: Strides, dilation: int) -> Maps:
    axes = "THW"[-len(strides) :]
    padding = [(dilation * (size // 2),) * 2 for size in kernel.shape[:-2]]
    layout = f"N{axes}C", f"{axes}IO", f"N{axes}C"
    return jax.lax.conv_general_dilated(
        values, kernel, strides, padding, None, (dilation,) * len(axes), layout
    )


def _convolve_cpu(
    values: Maps, kernel: Kernel, strides: Strides, dilation: int, use_matmul: bool = False
) -> Maps:
    # On a map as short as its kernel, XLA's convolution is fifteen times slower than a matmul.
    is_small = min(values.shape[-3:-1]) <= kernel.shape[-3] == 3
    variant = _convolve_patches if use_matmul or is_small else _convolve_xla
    convolve_2d = functools.partial(variant, strides=strides[-2:], dilation=dilation)
    if len(strides) == 2:
        return convolve_2d(values, kernel)
    (batch, time), size = values.shape[:2], len(kernel)
    if time > size:  # stack each frame's neighbours as channels
        clips = _extract_patches(values, (size,), strides[:1], dilation)
        frames = convolve_2d(clips.reshape(-1, *clips.shape[2:]), _fold_time(kernel[None])[0])
        return frames.reshape(batch, -1, *frames.shape[1:])
    # In a short clip most taps would read padding, so all its frames become channels.
    times = np.arange(0, time, strides[0])
    taps = times[:, None] + dilation * (np.arange(size) - size // 2)
    zeros = jnp.zeros_like(kernel[0])
    banded = [
        jnp.concatenate([kernel[row.index(t)] if t in row else zeros for t in range(time)], axis=-2)
        for row in taps.tolist()
    ]
    outputs = convolve_2d(_fold_time(values), jnp.concatenate(banded, axis=-1))
    return jnp.moveaxis(outputs.reshape(*outputs.shape[:-1], len(times), -1), -2, 1)


def _fold_time(clips: Float[Array, "batch time height width ..."]) -> Maps:
    transposed = jnp.moveaxis(clips, 1, 3)
    return transposed.reshape(*transposed.shape[:3], -1, *transposed.shape[5:])


def _extract_patches(values: Maps, sizes: tuple[int, ...], strides: Strides, dilation: int) -> Maps:
    """Stack the kernel window at each position of the leading spatial axes as channels."""
    padding = [(dilation * (size // 2),) * 2 for size in sizes]
    padded = jnp.pad(values, [(0, 0), *padding, *[(0, 0)] * (values.ndim - len(sizes) - 1)])
    slices = (
        [slice(dilation * tap, dilation * tap + length, stride) for tap in range(size)]
        for length, size, stride in zip(values.shape[1:], sizes, strides, strict=False)
    )
    return jnp.concatenate([padded[:, *tap] for tap in itertools.product(*slices)], axis=-1)


def _convolve_patches(values: Maps, kernel: Kernel, strides: Strides, dilation: int) -> Maps:
    patches = _extract_patches(values, kernel.shape[:-2], strides, dilation)
    return apply_kernel(patches, kernel.reshape(-1, kernel.shape[-1]))
