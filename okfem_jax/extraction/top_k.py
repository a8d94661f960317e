"""Top-k selection of a video's keyframes, for diversity and temporal coverage."""

import dataclasses
import math
from collections.abc import Callable, Iterable

import numpy as np
from jaxtyping import Float, Int

from okfem_jax.extraction.selector import Keyframe, SelectorResult
from okfem_jax.extraction.shots import Boundary
from okfem_jax.extraction.thumbnails import Thumbnail, compute_centre_weights

_MAX_PER_CHUNK = 64  # keyframes; for more, the video is split into chunks of equal duration
_POOL_SIZE = 3 * _MAX_PER_CHUNK  # candidates; a full pool is halved
_MAX_DISTANCE_RATIO = 0.6  # of the distance to the nearest medoid, for a gain to count
_MIN_DISTANCE = 0.15  # a low-scoring candidate must be this far from all others
_SATURATION = 40  # the grey-level difference at which the pixel distance is clipped
# The seconds that a candidate represents if it is moving, and if it is low-scoring or at the edge.
_MOVING_SECONDS, _MINOR_SECONDS = 1.0, 0.02


@dataclasses.dataclass
class _Candidate[Payload]:
    payload: Payload
    descriptor: Int[np.ndarray, " pixels"]
    time: float
    shot: int
    seconds: float  # the duration of video that it represents


class TopKSelector[Payload]:
    """Selects `count` keyframes in bounded memory. `encode` converts each to its stored payload."""

    def __init__(self, count: int, duration: float, encode: Callable[[Keyframe], Payload]) -> None:
        self._count, self._encode = count, encode
        self._chunk_count = math.ceil(count / _MAX_PER_CHUNK)
        self._chunk_seconds = duration / self._chunk_count
        self._pool: list[_Candidate[Payload]] = []
        self._distances = np.zeros((_POOL_SIZE, _POOL_SIZE), np.float32)
        self._chunk_number, self._emitted_count, self._shot_index = 1, 0, 0
        self._on_screen: _Candidate[Payload] | None = None  # the last static candidate

    def push(self, results: Iterable[SelectorResult]) -> list[Payload | Boundary]:
        """Take a selector's next `results`. Return their boundaries, and any finalized payloads."""
        outputs: list[Payload | Boundary] = []
        for item in results:
            if isinstance(item, Boundary):
                self._end_display(item.time)
                self._shot_index += 1
                outputs.append(item)
                continue
            if item.score > 0:
                self._end_display(item.frame.time)
            while (
                self._chunk_number < self._chunk_count
                and item.frame.time >= self._chunk_number * self._chunk_seconds
            ):
                outputs += self._finish_chunk(self._count * self._chunk_number // self._chunk_count)
            self._add_candidate(item)
        return outputs

    def flush(self, end_time: float) -> list[Payload]:
        """Return the remaining payloads in time order, for a video that ends at `end_time`."""
        self._end_display(end_time)
        return self._finish_chunk(self._count)

    def _end_display(self, time: float) -> None:
        if candidate := self._on_screen:
            candidate.seconds, self._on_screen = max(time - candidate.time, candidate.seconds), None

    def _add_candidate(self, keyframe: Keyframe) -> None:
        if len(self._pool) == _POOL_SIZE:
            self._prune_pool(_POOL_SIZE // 2)
        pixels = Thumbnail(keyframe.frame.rgb).half
        gain = np.clip(128 / (np.median(pixels, axis=(0, 1)) + 1), 0.5, 2)  # for exposure and tint
        descriptor = (gain * pixels).astype(np.int16).ravel()
        descriptors = np.array([*(other.descriptor for other in self._pool), descriptor])
        errors = np.abs(descriptors - descriptor).clip(0, _SATURATION).astype(np.float32)
        centre_weights = compute_centre_weights()[::2, ::2].repeat(3).ravel()
        row = np.sqrt(errors**2 @ centre_weights / centre_weights.sum()) / _SATURATION
        if keyframe.score <= 0 and row[:-1].min(initial=1) < _MIN_DISTANCE:
            return
        payload, time = self._encode(keyframe), keyframe.frame.time
        entry = _Candidate(payload, descriptor, time, self._shot_index, _MINOR_SECONDS)
        if keyframe.score > 0 and not keyframe.at_edge:
            entry.seconds, self._on_screen = _MOVING_SECONDS, entry if keyframe.settled else None
        index = len(self._pool)
        self._pool.append(entry)
        self._distances[index, : index + 1] = self._distances[: index + 1, index] = row

    def _finish_chunk(self, total: int) -> list[Payload]:
        """Return this chunk's best, so that at most `total` are emitted over all chunks so far."""
        if self._pool:
            self._prune_pool(total - self._emitted_count)
        best, self._pool = self._pool, []
        self._chunk_number += 1
        self._emitted_count += len(best)
        return [entry.payload for entry in best]

    def _prune_pool(self, count: int) -> None:
        """Retain the best `count` candidates. Each other one adds its seconds to the nearest."""
        pool = self._pool
        distances = self._distances[: len(pool), : len(pool)]
        times, seconds, shots = np.array([(e.time, e.seconds, e.shot) for e in pool]).T
        shots = np.unique(shots, return_inverse=True)[1]
        # A shot's weight is the square root of its duration, so that long shots do not dominate.
        weights = seconds / np.sqrt(np.bincount(shots, seconds))[shots]
        time_gaps = np.abs(times - times[:, None]) / (np.ptp(times) + 1)
        retained = select_medoids(distances * (1 + time_gaps), weights, count)
        totals = np.bincount(distances[retained].argmin(axis=0), seconds, len(retained)).tolist()
        self._pool = [
            dataclasses.replace(pool[i], seconds=totals[n]) for n, i in enumerate(retained)
        ]
        self._distances[: len(retained), : len(retained)] = distances[np.ix_(retained, retained)]


def select_medoids(
    distances: Float[np.ndarray, "items items"], weights: Float[np.ndarray, " items"], count: int
) -> list[int]:
    """Return the sorted indices of up to `count` medoids of `distances`, weighted by `weights`.

    They are added greedily, and then each may be swapped once (Kaufman and Rousseeuw's PAM).
    """

    def find_best_addition(others: list[int]) -> tuple[int, float]:
        nearest = distances[others].min(axis=0, initial=distances.max() + 1)
        # Ignore small gains, or an empty scene would win by being slightly similar to every item.
        is_closer = distances < _MAX_DISTANCE_RATIO * nearest
        gains = np.where(is_closer, nearest - distances, 0) @ weights
        return int(gains.argmax()), gains.max()

    selected: list[int] = []
    while len(selected) < count and (best := find_best_addition(selected))[1] > 0:
        selected.append(best[0])
    for _ in range(len(selected)):
        selected = [*selected[1:], find_best_addition(selected[1:])[0]]
    return sorted(set(selected))
