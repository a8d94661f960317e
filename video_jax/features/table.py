"""The features of a training set: on the device when they fit, and otherwise memory-mapped."""

from collections.abc import Sequence
from typing import NamedTuple, Protocol

import jax
import numpy as np
from jax.sharding import Mesh
from jaxtyping import Array, Float, Int

from video_jax.training import devices

_MAX_CPU_BYTES = 2**29
_MAX_ACCELERATOR_BYTES = 2**32  # the table passes through host memory
_ACCELERATOR_FRACTION = 0.2  # of its memory


class StepSpan(NamedTuple):
    """`length` steps of `video` from `start`, at index `position` of a flattened batch."""

    video: int
    start: int
    length: int
    position: int


class FeatureSource(Protocol):
    """One video's [time, size] features."""

    num_steps: int
    size: int

    def read_into(self, out: Float[np.ndarray, "time size"], start: int, /) -> None:
        """Fill `out` with the steps from `start` on."""


class FeatureTable:
    """Gathers batches, split by rows over `mesh`, from the features of `videos`."""

    def __init__(self, videos: Sequence[FeatureSource], mesh: Mesh) -> None:
        self._videos, self._mesh, self._size = videos, mesh, videos[0].size
        self._offsets = np.cumsum([0, *(video.num_steps for video in videos)])
        self._resident: Float[Array, "steps size"] | None = None
        if 4 * int(self._offsets[-1]) * self._size <= _get_capacity():
            table = devices.allocate_aligned(
                (self._offsets[-1] + 1, self._size)
            )  # the last is padding
            for video, offset in zip(videos, self._offsets, strict=False):
                video.read_into(table[offset : offset + video.num_steps], 0)
            self._resident = jax.device_put(
                table, devices.get_replicated_sharding(mesh), may_alias=True
            )
            self._take = jax.jit(_take_steps, out_shardings=devices.get_row_sharding(mesh))

    def gather_batch(
        self, spans: Sequence[StepSpan], shape: tuple[int, int]
    ) -> Float[Array, "rows window size"]:
        """Return a batch of `shape` [rows, window], with zeros where no span lies."""
        if self._resident is not None:
            indices = np.full(shape, self._offsets[-1], np.int32)
            for video, start, length, position in spans:
                first_index = self._offsets[video] + start
                indices.ravel()[position : position + length] = np.arange(length) + first_index
            return self._take(self._resident, indices)

        def read_rows(rows: range) -> Float[np.ndarray, "rows window size"]:
            batch = devices.allocate_aligned((len(rows), shape[1], self._size))
            steps, offset = batch.reshape(-1, self._size), rows.start * shape[1]
            for video, start, length, position in spans:
                low, high = max(position, offset), min(position + length, offset + len(steps))
                if low < high:
                    target = steps[low - offset : high - offset]
                    self._videos[video].read_into(target, start + low - position)
            return batch

        return devices.split_rows((*shape, self._size), read_rows, self._mesh)


def _take_steps(
    table: Float[Array, "steps size"], indices: Int[Array, "rows window"]
) -> Float[Array, "rows window size"]:
    return table.at[indices].get(mode="promise_in_bounds")


def _get_capacity() -> int:
    """Return the maximum bytes of a table on the device."""
    # Processes must launch programs in one order, and batches are gathered in a second thread.
    if jax.process_count() > 1:
        return 0
    if jax.default_backend() == "cpu":
        return _MAX_CPU_BYTES // jax.device_count()
    memory = (jax.devices()[0].memory_stats() or {}).get("bytes_limit", 0)
    return min(int(_ACCELERATOR_FRACTION * memory), _MAX_ACCELERATOR_BYTES)
