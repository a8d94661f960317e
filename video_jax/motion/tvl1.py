"""TV-L1 optical flow (Zach, Pock and Bischof, 2007), on which I3D's flow stream was trained."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from video_jax.motion.images import (
    Flow,
    build_pyramid,
    compute_gradients,
    resize_bilinear,
    warp_images,
)

# The weight of the data term, the coupling and the time step, as OpenCV sets them.
_LAMBDA, _THETA, _TAU = 0.15, 0.3, 0.25
_WARPS, _ITERATIONS = 5, 30  # at each level, and in each warp

Grey = Float[Array, "batch height width"]
Dual = tuple[Flow, Flow]  # horizontal and vertical, for each component of the flow


def compute_tvl1_flow(source: Grey, target: Grey) -> Flow:
    """Estimate the flow from `source` to `target`, with grey levels in [0, 255]."""
    levels = build_pyramid(jnp.stack([source, target]))
    flow = jnp.zeros_like(levels[0])
    for pair in levels:
        scale = jnp.array(pair.shape[:1:-1]) / jnp.array(flow.shape[:1:-1])
        flow = scale[:, None, None, None] * resize_bilinear(flow, pair.shape[-2:])
        flow = _refine_flow(pair[0], pair[1], flow)
    return flow


def _refine_flow(source: Grey, target: Grey, flow: Flow) -> Flow:
    target_gradients = compute_gradients(target)

    def run_warp(_: int, carry: tuple[Flow, Dual]) -> tuple[Flow, Dual]:
        aligned, inside = warp_images(target, carry[0])
        gradient = jnp.stack([warp_images(axis, carry[0])[0] for axis in target_gradients]) * inside
        constant = aligned - source - (gradient * carry[0]).sum(axis=0)
        inverse = 1 / (jnp.square(gradient).sum(axis=0) + 1e-6)

        def run_iteration(_: int, carry: tuple[Flow, Dual]) -> tuple[Flow, Dual]:
            flow, (dual_x, dual_y) = carry
            # A clipped step on the brightness constancy term, then Chambolle's denoising step.
            error = constant + gradient[0] * flow[0] + gradient[1] * flow[1]
            flow -= gradient * (error * inverse).clip(-_LAMBDA * _THETA, _LAMBDA * _THETA)
            divergence = jnp.diff(dual_x, axis=3, prepend=0) + jnp.diff(dual_y, axis=2, prepend=0)
            flow += _THETA * divergence
            dx = _TAU / _THETA * jnp.diff(flow, axis=3, append=flow[..., -1:])
            dy = _TAU / _THETA * jnp.diff(flow, axis=2, append=flow[:, :, -1:])
            length = 1 + jnp.sqrt(dx**2 + dy**2)
            return flow, ((dual_x + dx) / length, (dual_y + dy) / length)

        return jax.lax.fori_loop(0, _ITERATIONS, run_iteration, carry)

    zeros = jnp.zeros_like(flow)
    return jax.lax.fori_loop(0, _WARPS, run_warp, (flow, (zeros, zeros)))[0]
