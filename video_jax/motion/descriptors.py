"""The motion stream: from the grey frames of a step to a motion feature vector.

The unit of length is the square root of the frame's area, and speeds are in that unit per second,
so both are invariant to the frame rate and aspect ratio. Most features are centred on the actor
(the centroid of the motion) and normalised by its spread, so they are scale-invariant.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, UInt8

from video_jax.features.spec import MOTION_SIZE
from video_jax.motion.camera import subtract_camera_motion
from video_jax.motion.flow import CUT, compute_dense_flow
from video_jax.motion.images import blur_images, compute_gradients

FRAME_SIZE = 128, 96  # width and height, whatever the aspect ratio
MAP_SHAPE = 24, 32  # the rows and columns of the flow
FRAME_RATE = 15  # sampled frames per second

PEAK_SPEEDS = slice(8, 16)  # the features that track the peak speed in each direction
_LOG_SPREAD_INDEX = 160  # the feature that holds the log of the actor's spread

_DIRECTIONS = np.arange(8) * np.pi / 4  # clockwise from rightwards
_JITTER = 0.1  # pixels; a smaller displacement is mostly noise
_CAMERA_NOISE = 0.2  # so is a displacement below this fraction of the camera's
_LOG_SPEED_SCALE = 0.01  # speeds above about this are compressed logarithmically
_MOVING_SPEED = 0.02  # the speed at which a cell has half weight
_MIN_SPREAD = 0.02  # of an actor

Map = Float[Array, "steps rows columns"]
Features = Float[Array, "steps _size"]


class _Motion(NamedTuple):
    """Each cell's mean motion over a step, minus the camera motion."""

    right: Map
    down: Map
    speed: Map
    directions: Float[Array, "steps 8 rows columns"]  # the positive part along each direction


class _Actor(NamedTuple):
    """The spatial distribution of the motion."""

    weights: Map  # they sum to 1
    centre: Float[Array, "2 steps"]  # from the frame's centre
    x: Float[Array, "steps 1 columns"]  # of each cell, from the actor's centre
    y: Float[Array, "steps rows 1"]
    spread: Float[Array, " steps"]

    def compute_mean(self, values: Map) -> Float[Array, " steps"]:
        return (self.weights * values).sum(axis=(1, 2))

    def pool_maps(self, maps: Float[Array, "steps maps rows columns"], bins: int) -> Features:
        """Average `maps` over a grid of `bins` by `bins` soft cells that covers the actor."""
        centres = np.linspace(-1, 1, bins) * (1 - 1 / bins)

        def compute_windows(offsets: Array) -> Array:
            scaled = offsets[:, None] / ((1.3 + 0.1 * bins) * self.spread[:, None, None])
            weights = jnp.exp(-0.5 * jnp.square((scaled - centres[:, None]) * bins / 0.8))
            return weights / (weights.sum(axis=-1, keepdims=True) + 0.1)

        vertical, horizontal = compute_windows(self.y[:, :, 0]), compute_windows(self.x[:, 0])
        cells = jnp.einsum("smrc,sir,sjc->smij", maps, vertical, horizontal, precision="highest")
        return cells.reshape(cells.shape[0], -1)


def describe_motion(
    frames: UInt8[Array, "steps frames height width"],
    intervals: Float[Array, "steps frames-1"],
    aspect: Float[Array, " steps"],
    with_map: bool = False,
) -> Float[Array, "steps size"]:
    """Return the motion features of a batch of steps, which may be of any sources.

    Args:
        frames: Each step's grey frames, preceded by the last frame of the previous step.
        intervals: The seconds from each frame to the next. A pair with 0 is ignored.
        aspect: The width over the height of each step's frames, as they are displayed.
        with_map: Whether to append the motion weight of each cell of `MAP_SHAPE`, row by row.
    """
    grey = frames.astype(jnp.float32)
    extent = jnp.stack([jnp.sqrt(aspect), jax.lax.rsqrt(aspect)])
    pixel_size = extent / np.array(frames.shape[:1:-1], np.float32)[:, None]
    motion = _compute_mean_motion(grey, intervals, pixel_size)
    actor = _find_actor(motion.speed, extent)
    directions = actor.pool_maps(motion.directions, 3)
    edges = actor.pool_maps(_compute_moving_edges(grey[:, -1], pixel_size, motion), 3)
    silhouette = actor.pool_maps(_saturate_values(motion.speed, 0.1)[:, None], 5)
    return jnp.concatenate(
        [
            jnp.log1p(motion.directions.mean(axis=(2, 3)) / (_LOG_SPEED_SCALE / 10)),
            # The fourth-power mean tracks the fastest cells, even if they are few.
            jnp.log1p((motion.directions**4).mean(axis=(2, 3)) ** 0.25 / (2 * _LOG_SPEED_SCALE)),
            jnp.log1p(directions / _LOG_SPEED_SCALE),
            jnp.sqrt(_divide_by_mean(directions, _LOG_SPEED_SCALE / 3)),
            _compute_moments(motion, actor),
            jnp.sqrt(_divide_by_mean(edges, 0.2)),
            _divide_by_mean(silhouette, 0.02),
            *[_compute_motion_weights(motion.speed).reshape(grey.shape[0], -1)] * with_map,
        ],
        axis=1,
    )


def get_static_features() -> Float[np.ndarray, " size"]:
    """Return the features of a 4:3 step with no motion. Its actor fills the frame."""
    features = np.zeros(MOTION_SIZE, np.float32)
    features[_LOG_SPREAD_INDEX] = np.log((4 / 3 + 3 / 4) / 12 + _MIN_SPREAD**2) / 2
    return features


def _compute_mean_motion(
    grey: Float[Array, "steps frames height width"],
    intervals: Float[Array, "steps frames-1"],
    pixel_size: Float[Array, "2 steps"],
) -> _Motion:
    """Sum the displacements between a step's frames, and divide by the sum of `intervals`."""
    field = compute_dense_flow(grey)
    shift = subtract_camera_motion(field.flow, field.texture)
    noise = _JITTER**2 + jnp.square(_CAMERA_NOISE * (field.flow - shift)).sum(axis=0)
    shift *= field.texture * _saturate_values(jnp.square(shift).sum(axis=0), noise)
    valid_mask = (intervals > 0) & (field.mismatch.reshape(intervals.shape) < CUT)
    seconds = jnp.where(valid_mask, intervals, 0).sum(axis=1, keepdims=True)
    scale = pixel_size[:, :, None] * valid_mask / jnp.maximum(seconds, 1e-3)
    right, down = shift.reshape(*scale.shape, *shift.shape[2:]) * scale[..., None, None]
    projected = jnp.stack([right * np.cos(a) + down * np.sin(a) for a in _DIRECTIONS], axis=2)
    components = right, down, jnp.sqrt(right**2 + down**2), jax.nn.relu(projected)
    return _Motion(*(component.sum(axis=1) for component in components))


def _compute_motion_weights(speed: Map) -> Map:
    return speed * _saturate_values(speed, _MOVING_SPEED) + 1e-6


def _find_actor(speed: Map, extent: Float[Array, "2 steps"]) -> _Actor:
    weights = _compute_motion_weights(speed)
    weights /= weights.sum(axis=(1, 2), keepdims=True)
    rows, columns = ((np.arange(n, dtype=np.float32) + 0.5) / n - 0.5 for n in speed.shape[1:])
    x, y = extent[0][:, None, None] * columns, extent[1][:, None, None] * rows[:, None]
    centre = jnp.stack([(weights * coordinate).sum(axis=(1, 2)) for coordinate in (x, y)])
    x, y = x - centre[0][:, None, None], y - centre[1][:, None, None]
    spread = jnp.sqrt((weights * (x**2 + y**2)).sum(axis=(1, 2)) + _MIN_SPREAD**2)
    return _Actor(weights, centre, x, y, spread)


def _compute_moments(motion: _Motion, actor: _Actor) -> Features:
    """Return the actor's shape, translation, expansion, stretch and rotation features.

    Most are rotation-invariant, which matters for a ceiling camera.
    """
    right, down, speed, _ = motion
    x, y, spread, mean = actor.x, actor.y, actor.spread, actor.compute_mean
    moment_cos, moment_sin, mean_speed = mean(x**2 - y**2), mean(2 * x * y), mean(speed)
    shape = jnp.stack([moment_cos, moment_sin, jnp.hypot(moment_cos, moment_sin)]) / spread**2

    def project_flow(axis_x: Array, axis_y: Array) -> tuple[Map, Map]:
        return right * axis_x + down * axis_y, down * axis_x - right * axis_y

    radius = jnp.sqrt(x**2 + y**2 + 1e-4)
    radial, tangential = project_flow(x / radius, y / radius)
    angle = 0.5 * jnp.arctan2(moment_sin, moment_cos)[:, None, None]  # of the actor's long axis
    lengthwise, crosswise = project_flow(jnp.cos(angle), jnp.sin(angle))
    on_axis = (x * jnp.cos(angle) + y * jnp.sin(angle)) / spread[:, None, None]
    drift = jnp.stack([mean(right), mean(down)])
    outward = actor.centre / jnp.sqrt(jnp.square(actor.centre).sum(axis=0) + 0.01)
    signed = [radial, tangential, lengthwise * on_axis]
    unsigned = [radial.clip(0), (-radial).clip(0), abs(tangential), abs(lengthwise), abs(crosswise)]
    speeds = jnp.stack(
        [
            *map(mean, signed + unsigned),
            *drift,
            (drift * outward).sum(axis=0),
            jnp.hypot(*drift),
            abs(mean(tangential)),
            abs(mean(crosswise * on_axis)),
        ]
    )
    areas = [
        _saturate_values(speed**2, threshold**2).mean(axis=(1, 2))
        for threshold in (0.03, 0.1, 0.3, 1.0)
    ]
    return jnp.concatenate(
        [
            jnp.log(spread)[None],
            shape * _saturate_values(mean_speed, _MOVING_SPEED),
            jnp.arcsinh(speeds / _LOG_SPEED_SCALE),
            speeds / (mean_speed + _MOVING_SPEED),
            jnp.log1p(jnp.stack([mean_speed, mean_speed / spread / 5]) / _LOG_SPEED_SCALE),
            jnp.log1p(jnp.stack(areas) / 0.003),
        ]
    ).T


def _compute_moving_edges(
    grey: Float[Array, "steps height width"], pixel_size: Float[Array, "2 steps"], motion: _Motion
) -> Float[Array, "steps 4 rows columns"]:
    """Return the strength of moving edges in four orientations, which encodes the pose."""
    unit_length = np.sqrt(np.prod(FRAME_SIZE), dtype="f4")  # pixels
    dx, dy = compute_gradients(grey) / pixel_size[..., None, None] / unit_length
    products = jnp.stack([dx * dx, dx * dy, dy * dy]) * jax.lax.rsqrt(dx**2 + dy**2 + 25)
    xx, xy, yy = blur_images(products, 2.0, motion.speed.shape[1:])
    edges = jnp.stack([xx, (xx + yy) / 2 + xy, yy, (xx + yy) / 2 - xy], axis=1).clip(0)
    return edges * _saturate_values(motion.speed, 0.05)[:, None]


def _saturate_values(values: Array, midpoint: Array | float) -> Array:
    """Map non-negative `values` into [0, 1), with `midpoint` mapped to 0.5."""
    return values / (values + midpoint)


def _divide_by_mean(values: Features, epsilon: float) -> Features:
    return values / (values.mean(axis=1, keepdims=True) + epsilon)
