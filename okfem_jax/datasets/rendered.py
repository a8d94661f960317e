"""Rendered examples with ground truth: the last keyframe, the previous and the current frame."""

import dataclasses
from collections.abc import Callable

import numpy as np
from jaxtyping import Bool, Float
from PIL import Image

from okfem_jax.datasets import slides, synthetic_scenes
from okfem_jax.datasets.examples import UNKNOWN, Example, Labels
from okfem_jax.datasets.synthetic_scenes import SIZE, Camera, Point, Sprite, sample_log_uniform
from okfem_jax.models.compact import CELL

Rng = np.random.Generator

_MAX_FLOW = 2.0  # pixels; an offset field computed from one frame can't track more
# Probabilities among the compact module's examples.
_P_SLIDES, _P_RELIT, _P_SETTLING, _P_STATIC = 0.15, 0.05, 0.08, 0.25
_OFF_SCREEN = np.array([-999.0, -999.0])


@dataclasses.dataclass
class SceneSpec:
    """One example's content. Each list covers the keyframe, the previous and the current frame."""

    scenes: list[Image.Image]
    cameras: list[Camera]
    sprites: list[tuple[Image.Image, list[Point]]] = dataclasses.field(default_factory=list)
    fade: tuple[Image.Image, list[float]] | None = None

    def add_sprite(self, rng: Rng, extent: Point, path: list[Point]) -> None:
        """Add an object of size `extent` drawn with `rng`, at the three positions in `path`."""
        last_position = next((point for point in path[::-1] if point is not _OFF_SCREEN), SIZE / 2)
        scene, offset = self.scenes[2], self.cameras[2].centre + last_position - SIZE / 2
        scene_position = (np.divide(scene.size, 2) + 2 * offset).clip(0, 383).astype(int)
        backdrop = np.array(scene.getpixel(tuple(scene_position)), float)
        self.sprites.append((synthetic_scenes.render_sprite(rng, extent, backdrop), path))


def _sample_direction(rng: Rng) -> Point:
    angle = rng.uniform(0, 2 * np.pi)
    return np.array([np.cos(angle), np.sin(angle)])


def _sample_extent(rng: Rng) -> Point:
    return sample_log_uniform(rng, 3.5, 30) * rng.uniform([0.7, 0.8], [1.2, 2.5])


def _sample_position(rng: Rng, extent: Point) -> Point:
    margin = np.minimum(extent / 2 + 3, SIZE / 2 - 1)
    return rng.uniform(margin, SIZE - margin)


def _threshold_label(amount: float, low: float, high: float) -> int:
    return 0 if amount < low else 1 if amount > high else UNKNOWN


def _script_static(spec: SceneSpec, rng: Rng) -> Labels:
    return 0, 0, 0


def _script_entry(spec: SceneSpec, rng: Rng) -> Labels:
    extent = _sample_extent(rng)
    position = _sample_position(rng, extent)
    speed = rng.choice([0, 1, 1, 1]) * sample_log_uniform(rng, 0.5, 8)
    before = _OFF_SCREEN if rng.random() < 0.15 else position - speed * _sample_direction(rng)
    spec.add_sprite(rng, extent, [_OFF_SCREEN, before, position])
    return 1, 0, 1


def _script_motion(spec: SceneSpec, rng: Rng) -> Labels:
    extent, heading = _sample_extent(rng), _sample_direction(rng)
    position = _sample_position(rng, extent)
    distance = sample_log_uniform(rng, 0.6, 40)
    speed = min(distance, sample_log_uniform(rng, 0.5, 8))
    spec.add_sprite(rng, extent, [position - offset * heading for offset in (distance, speed, 0)])
    return _threshold_label(distance, 1.5, 2.5 + extent.min() / 5), 0, 1


def _script_settling(spec: SceneSpec, rng: Rng) -> Labels:
    """Stop an object at a new position and in a new shape, like a person who lies down."""
    extent = _sample_extent(rng).clip(6)
    spec.add_sprite(rng, extent, [_sample_position(rng, extent), _OFF_SCREEN, _OFF_SCREEN])
    extent = extent[:: rng.choice([1, -1])] * rng.uniform(0.6, 1.2)
    spec.add_sprite(rng, extent, [_OFF_SCREEN, *[_sample_position(rng, extent / 2)] * 2])
    return 1, 0, 1


def _script_exit(spec: SceneSpec, rng: Rng) -> Labels:
    """Move an object out of the frame or to its edge, which is not a keyframe."""
    extent, edge_index = _sample_extent(rng), rng.integers(2)
    overshoot = (2 * edge_index - 1) * extent[0] * rng.uniform(0.1, 0.5)
    edge = np.array([edge_index * SIZE[0] + overshoot, rng.uniform(15, 50)])
    path = [np.add(edge, [rng.normal(0, 2), 0]), edge] if rng.random() < 0.5 else [_OFF_SCREEN] * 2
    start = _sample_position(rng, extent) if rng.random() < 0.75 else _OFF_SCREEN
    spec.add_sprite(rng, extent, [start, *path])
    return 0, 0, UNKNOWN


def _script_dissolve(spec: SceneSpec, rng: Rng) -> Labels:
    progress = sample_log_uniform(rng, 0.04, 1)
    start = rng.uniform(0, 1 - progress)
    scene = synthetic_scenes.sample_scene(rng)
    spec.fade = scene, [start, start + progress * rng.uniform(0.8, 1), start + progress]
    return _threshold_label(progress, 0.08, 0.3), 0, _threshold_label(progress, 0, 0.15)


def _script_pan(spec: SceneSpec, rng: Rng) -> Labels:
    """Move the camera, often with a large and fast object. Neither is labelled as a cut."""
    heading = _sample_direction(rng)
    distance = sample_log_uniform(rng, 1, 50)
    zoom = np.exp(rng.normal(0, 0.1))
    speed = min(distance, sample_log_uniform(rng, 0.2, 9))
    current = spec.cameras[2]
    spec.cameras[0] = Camera(current.centre - distance * heading, current.zoom * zoom)
    step_zoom = zoom ** (0.3 * speed / distance)
    spec.cameras[1] = Camera(current.centre - speed * heading, current.zoom * step_zoom)
    if has_object := rng.random() < 0.6:
        position, extent = rng.uniform(0, SIZE), rng.uniform(15, 55, 2)
        spec.add_sprite(rng, extent, [position + rng.normal(0, s, 2) for s in (15, 5, 0)])
    keyframe_label = _threshold_label(distance, 0 if has_object else 3, 14)
    return keyframe_label, 0, _threshold_label(distance, 0, 6)


def _script_cut(spec: SceneSpec, rng: Rng) -> Labels:
    """Change the scene, either at the current frame or already before the previous one."""
    is_current, other_scene = rng.random() < 0.8, synthetic_scenes.sample_scene(rng)
    centre = spec.cameras[2].centre + 60 * _sample_direction(rng) * [1, 0.6]
    camera = Camera(centre, rng.uniform(1, 1.6))
    for frame in range(1 + is_current):
        spec.scenes[frame], spec.cameras[frame] = other_scene, camera
        for _, path in spec.sprites:
            path[frame] = _OFF_SCREEN
    extent = rng.uniform(10, 40, 2)
    position = _OFF_SCREEN if spec.sprites else SIZE / 2
    spec.add_sprite(rng, extent, [_OFF_SCREEN, _OFF_SCREEN if is_current else position, position])
    return 1, int(is_current), 1


Scenarios = dict[Callable[[SceneSpec, Rng], Labels], float]  # each with its probability

_SCENARIOS: Scenarios = {
    _script_static: 0.22,
    _script_entry: 0.17,
    _script_motion: 0.17,
    _script_exit: 0.12,
    _script_dissolve: 0.08,
    _script_pan: 0.13,
    _script_cut: 0.11,
}


def render_example(rng: Rng) -> Example:
    """Render a random example, with its labels and its true motion."""
    variant = rng.random()
    if variant < _P_SLIDES:
        images, labels = slides.render_lecture(rng)
        is_degraded = rng.random() < 0.3
        frames = np.array(synthetic_scenes.degrade_frames(images, rng) if is_degraded else images)
        flow = np.zeros((*SIZE[::-1] // CELL, 2), np.float32)
        return Example(frames, np.array([labels], np.int32), flow, np.zeros(flow.shape[:2], bool))
    if variant < _P_SLIDES + _P_RELIT:
        return _change_lighting(_render_scenario(rng, (0, 1, 2), {_script_static: 1.0}), rng)
    if variant < _P_SLIDES + _P_RELIT + _P_SETTLING:
        return _render_scenario(rng, (0, 1, 2), {_script_settling: 1.0})
    moving = _render_scenario(rng, (0, 1, 2), _SCENARIOS)
    return _freeze_motion(moving) if rng.random() < _P_STATIC else moving


def _freeze_motion(example: Example) -> Example:
    """Copy the current frame over the previous one, since the selector prefers static frames."""
    example.frames[1], example.labels[0, 1] = example.frames[2], 0
    return example._replace(flow=np.zeros_like(example.flow))


def _change_lighting(static: Example, rng: Rng) -> Example:
    """Darken a static scene, or add a flash. Neither is a keyframe."""
    gain, glare = rng.uniform(0.1, 0.7), 0.0
    if rng.random() < 0.5:
        gain, glare = rng.uniform([1.2, 0], [2, 110])
    frame_slice = slice(rng.integers(1, 3), None)
    static.frames[frame_slice] = (gain * static.frames[frame_slice] + glare).clip(0, 255)
    return static._replace(labels=np.array([(0, 0, UNKNOWN)], np.int32))


def get_example_renderer(network: str) -> Callable[[Rng], Example]:
    """Return the example renderer for the architecture `network`."""
    return render_example if network == "compact" else render_pair


def render_pair(rng: Rng) -> Example:
    """Render an example for the paper's module, whose previous frame is the last keyframe.

    That module has no other state, so every change happens in one step. The norm of r(t) is
    symmetric in time, so an object's exit is labelled as a keyframe, like its entry.
    """
    return _render_scenario(rng, (0, 2), _SCENARIOS)


def _render_scenario(rng: Rng, frame_indices: tuple[int, ...], scenarios: Scenarios) -> Example:
    camera = Camera(rng.uniform(-1, 1, 2) * [35, 20], rng.uniform(0.9, 1.4))
    spec = SceneSpec([synthetic_scenes.sample_scene(rng)] * 3, [camera] * 3)
    for _ in range(rng.integers(3)):
        extent = _sample_extent(rng)
        spec.add_sprite(rng, extent, [_sample_position(rng, extent)] * 3)
    scenario = list(scenarios)[rng.choice(len(scenarios), p=list(scenarios.values()))]
    labels = scenario(spec, rng)
    strength = rng.uniform(0, 1.3) * (rng.random() < 0.45)
    shake = np.round(2 * strength * rng.normal(size=(3, 2)).clip(-1.5, 1.5)) / 2
    roll_scale, previous = 0.004 * strength, frame_indices[-2]
    images = [_render_frame(spec, i, shake[i], roll_scale * rng.normal()) for i in frame_indices]
    flow, is_valid = _compute_flow(spec, previous, shake[2] - shake[previous])
    frames = np.stack(synthetic_scenes.degrade_frames(images, rng))
    is_valid &= spec.cameras[previous] is spec.cameras[2] or scenario is not _script_cut
    if len(frame_indices) == 2:
        if scenario is _script_exit:
            labels = (UNKNOWN if spec.sprites[-1][1][0] is _OFF_SCREEN else 1), *labels[1:]
        labels = labels[0], UNKNOWN, UNKNOWN
    return Example(frames, np.array([labels], np.int32), flow, is_valid)


def _render_frame(spec: SceneSpec, index: int, shake: Point, roll: float) -> Image.Image:
    centre, zoom, _ = spec.cameras[index]
    camera = Camera(centre - shake / zoom, zoom, roll)
    sprites = [Sprite(image, path[index] + shake) for image, path in spec.sprites]
    frame = synthetic_scenes.render_view(spec.scenes[index], camera, sprites)
    if spec.fade:
        scene, weights = spec.fade
        return Image.blend(frame, synthetic_scenes.render_view(scene, camera), weights[index])
    return frame


def _compute_flow(
    spec: SceneSpec, previous: int, shake: Point
) -> tuple[Float[np.ndarray, "rows columns 2"], Bool[np.ndarray, "rows columns"]]:
    """Return the flow into the current frame, as (dy, dx) in cells, and its validity mask."""
    before, current = spec.cameras[previous], spec.cameras[2]
    cells = (np.indices(tuple(SIZE // CELL)).T + 0.5) * CELL  # [rows, columns, (x, y)]
    zooming = (cells - SIZE / 2) * (1 - before.zoom / current.zoom)
    flow = (before.centre - current.centre) * current.zoom + zooming
    for image, path in spec.sprites:
        covered = (np.abs(cells - path[2]) < np.divide(image.size, 4) + 1).all(axis=-1)
        flow[covered] = path[2] - path[previous]
    flow += shake
    is_valid = np.linalg.norm(flow, axis=-1) <= _MAX_FLOW
    return (flow[..., ::-1] * is_valid[..., None] / CELL).astype(np.float32), is_valid
