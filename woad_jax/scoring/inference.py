"""Running a model over whole videos, many at once, in chunks of one fixed shape."""

import functools
import heapq
from collections.abc import Callable, Generator, Iterator, Sequence
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh
from jaxtyping import Float
from scipy.special import softmax

from video_jax.networks.matmul import jit_matmul_function
from video_jax.prefetch import prefetch
from video_jax.training import devices
from woad_jax.datasets.records import Video
from woad_jax.models import woad
from woad_jax.models.scores import OnlineScores
from woad_jax.models.tpg import TPGS
from woad_jax.models.two_stream import Model
from woad_jax.models.woad import Weights

_CHUNK_STEPS = 2048
_MIN_LANES, _MAX_LANES = 8, 32


class _Lane:
    """Concatenated videos, read as one sequence with zero padding on both sides."""

    def __init__(self, videos: Sequence[Video]) -> None:
        self.videos = videos
        self.edges = np.cumsum([0, *(video.num_steps for video in videos)])

    def iterate_spans(self, start_index: int, count: int) -> Iterator[tuple[int, int, slice]]:
        """Yield (video index, its first step, slice) for the `count` steps from `start_index`."""
        position = max(int(np.searchsorted(self.edges, start_index, side="right")) - 1, 0)
        while position < len(self.videos) and self.edges[position] < start_index + count:
            start, stop = self.edges[position : position + 2].tolist()
            begin, end = max(start, start_index), min(stop, start_index + count)
            yield position, begin - start, slice(begin - start_index, end - start_index)
            position += 1

    def read_into(self, buffer: Float[np.ndarray, "time features"], start_index: int) -> None:
        for position, step, span in self.iterate_spans(start_index, len(buffer)):
            self.videos[position].stored.read_into(buffer[span], step)


@functools.cache
def _jit_online_step(model: Model, mesh: Mesh) -> Callable[..., Any]:
    shardings = devices.get_row_sharding(mesh), devices.get_replicated_sharding(mesh)
    step = functools.partial(woad.step, model, platform=mesh.devices.flat[0].platform)
    return jit_matmul_function(step, out_shardings=shardings)


@functools.cache
def _jit_tpg(model: Model, mesh: Mesh) -> Callable[..., Any]:
    propose = functools.partial(model.apply, method="propose")
    return jit_matmul_function(propose, out_shardings=devices.get_replicated_sharding(mesh))


def compute_oar_scores(
    model: Model, weights: Weights, videos: Sequence[Video], mesh: Mesh
) -> list[OnlineScores]:
    """Return the online scores of `model` with `weights` for each of `videos`, sharded on `mesh`.

    The state is carried from a video's first step to its last.
    """
    assignments = _assign_lanes(videos, mesh.size)
    lanes = [_Lane([videos[i] for i in indices]) for indices in assignments]
    chunk_steps = _CHUNK_STEPS // _MAX_LANES

    def read_chunk(start_index: int) -> tuple[int, jax.Array, np.ndarray]:
        def read_rows(rows: range) -> Float[np.ndarray, "lanes time features"]:
            buffer = devices.allocate_aligned((len(rows), chunk_steps, model.num_features))
            for row, steps in zip(rows, buffer, strict=True):
                lanes[row].read_into(steps, start_index)
            return buffer

        reset = np.array(
            [
                np.isin(np.arange(start_index, start_index + chunk_steps), lane.edges)
                for lane in lanes
            ]
        )
        return (
            start_index,
            devices.split_rows((*reset.shape, model.num_features), read_rows, mesh),
            reset,
        )

    outcomes = model.num_classes + 1
    shapes = [(outcomes,), (), *[(model.anticipation, outcomes)] * bool(model.anticipation)]
    results = [
        OnlineScores(*(np.empty((video.num_steps, *shape), "f4") for shape in shapes))
        for video in videos
    ]
    state = jax.tree.map(
        lambda leaf: devices.split_array(leaf, mesh), model.initial_state(len(lanes))
    )
    start_indices = range(0, max(lane.edges[-1] for lane in lanes), chunk_steps)
    for start_index, features, reset in prefetch(map(read_chunk, start_indices)):
        state, scores = _jit_online_step(model, mesh)(weights, state, features, reset)
        leaves = jax.tree.leaves(jax.device_get(scores))
        for row, (lane, indices) in enumerate(zip(lanes, assignments, strict=True)):
            for position, step, span in lane.iterate_spans(start_index, chunk_steps):
                result = results[indices[position]]
                steps = slice(step, step + span.stop - span.start)
                for target, leaf in zip(jax.tree.leaves(result), leaves, strict=True):
                    target[steps] = leaf[row, span]
    return results


def _assign_lanes(videos: Sequence[Video], num_devices: int) -> list[list[int]]:
    """Spread the videos over lanes of nearly equal length, and return each lane's indices."""
    lengths = [video.num_steps for video in videos]
    use_max_lanes = sum(lengths) >= _MAX_LANES / 2 * max(lengths, default=1)
    count = devices.round_up(_MAX_LANES if use_max_lanes else _MIN_LANES, num_devices)
    assignments: list[list[int]] = [[] for _ in range(count)]
    loads = [(0, lane) for lane in range(count)]
    for index in sorted(range(len(videos)), key=lambda i: -lengths[i]):
        load, lane = loads[0]
        heapq.heapreplace(loads, (load + lengths[index], lane))
        assignments[lane].append(index)
    return assignments


def compute_tpg_logits(
    model: Model, weights: Weights, videos: Sequence[Video], mesh: Mesh
) -> Generator[Float[np.ndarray, "_time outcomes"]]:
    """Yield the TPG logits of `model` with `weights` for each of `videos`, sharded on `mesh`."""
    lane = _Lane(videos)
    size = devices.round_up(_CHUNK_STEPS, mesh.size)
    margin = TPGS[model.proposals].lookahead  # chunks overlap by the TPG's receptive field

    def read_chunk(start_index: int) -> tuple[int, jax.Array, np.ndarray]:
        def read_rows(rows: range) -> Float[np.ndarray, "steps features"]:
            buffer = devices.allocate_aligned((len(rows), model.num_features))
            lane.read_into(buffer, start_index - margin + rows.start)
            return buffer

        neighbours = np.full((size, 2), -1, np.int32)
        for _, _, span in lane.iterate_spans(start_index - margin, size):
            successors = np.arange(span.start + 1, span.stop)
            neighbours[successors, 0], neighbours[successors - 1, 1] = successors - 1, successors
        return (
            start_index,
            devices.split_rows((size, model.num_features), read_rows, mesh),
            neighbours,
        )

    chunks, stride = [], size - 2 * margin
    for start_index, features, neighbours in prefetch(
        map(read_chunk, range(0, lane.edges[-1], stride))
    ):
        logits = np.asarray(_jit_tpg(model, mesh)(weights, features, neighbours))[margin:]
        for position, step, span in lane.iterate_spans(start_index, stride):
            chunks.append(logits[span])
            if step + len(chunks[-1]) == videos[position].num_steps:
                yield np.concatenate(chunks)
                chunks = []


def compute_online_tpg_scores(
    model: Model, weights: Weights, videos: Sequence[Video], mesh: Mesh
) -> Iterator[Float[np.ndarray, "_time outcomes"]]:
    """Yield the softmax of `compute_tpg_logits`, made causal: the paper's online baseline.

    A TPG that looks ahead reports each step's score that many steps late, and background until
    then.
    """
    delay = TPGS[model.proposals].lookahead
    padding = np.eye(1, model.num_classes + 1, dtype=np.float32).repeat(delay, axis=0)
    for logits in compute_tpg_logits(model, weights, videos, mesh):
        yield np.concatenate([padding, softmax(logits, axis=1)])[: len(logits)]
