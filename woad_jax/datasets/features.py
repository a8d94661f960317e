"""A video's features, left on disk and read a slice at a time."""

import dataclasses
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from jaxtyping import Float, Shaped

from video_jax.errors import InputError, wrap_read_errors
from video_jax.limits import MAX_FEATURES, MAX_STEPS
from video_jax.pickles import read_npy

_CHUNK_VALUES = 2**22


@dataclasses.dataclass(frozen=True)
class Stream:
    """One [time, size] array, such as RGB or flow. `open` returns something to slice by time."""

    source: str
    shape: tuple[int, ...]
    dtype: np.dtype
    open: Callable[[], Any]

    def __post_init__(self) -> None:
        if len(self.shape) != 2 or 0 in self.shape:
            raise InputError(f"{self.source}: has shape {self.shape}, not [steps, features]")
        if self.dtype.kind not in "fiub":
            raise InputError(f"{self.source}: holds {self.dtype}, not numbers")
        if self.shape[0] > MAX_STEPS or self.shape[1] > MAX_FEATURES:
            raise InputError(
                f"{self.source}: has shape {self.shape}, above the limit of {MAX_STEPS} steps"
                f" of {MAX_FEATURES} features"
            )


def wrap_array_stream(array: Shaped[np.ndarray, "time size"], source: str) -> Stream:
    """Wrap an array that is in memory. `source` names it in messages."""
    return Stream(source, array.shape, array.dtype, lambda: array)


def map_file_stream(
    path: Path, source: str, offset: int, shape: tuple[int, ...], dtype: np.dtype, order: Any = "C"
) -> Stream:
    """Map an array of `shape`, `dtype` and `order` at `offset` bytes in `path`, named `source`."""
    # Mapped again for each read, since every open map holds a file descriptor.
    file = str(path)
    return Stream(source, shape, dtype, lambda: np.memmap(file, dtype, "r", offset, shape, order))


def open_npy_stream(path: Path, source: str = "") -> Stream:
    """Return the stream of a `.npy` file. It is named `source`, or else by its path."""
    array = read_npy(path)
    if not isinstance(array, np.memmap):
        raise InputError(f"{path}: holds Python objects, not a [steps, features] array of numbers")
    order = "C" if array.flags.c_contiguous else "F"
    return map_file_stream(path, source or str(path), array.offset, array.shape, array.dtype, order)


class Features:
    """A video's streams, concatenated. If one is a step longer, that step is dropped."""

    def __init__(self, streams: Sequence[Stream]) -> None:
        lengths = [stream.shape[0] for stream in streams]
        if max(lengths) - min(lengths) > 1:
            described = " and ".join(f"{s.source} ({s.shape[0]} steps)" for s in streams)
            raise InputError(f"{described} differ in length")
        self.streams = tuple(streams)
        self.num_steps = min(lengths)
        self.size = sum(stream.shape[1] for stream in streams)
        self.source = streams[0].source

    def read_into(self, buffer: Float[np.ndarray, "time size"], start: int) -> None:
        """Fill `buffer` with the steps from index `start`, without checking their values."""
        column = 0
        for stream in self.streams:
            width = stream.shape[1]
            with wrap_read_errors(stream.source, "a feature array"), np.errstate(over="ignore"):
                buffer[:, column : column + width] = stream.open()[start : start + len(buffer)]
            column += width

    def slice_steps(self, start: int, stop: int) -> "Features":
        """Return the steps from `start` to before `stop`, which stay on disk too."""

        def slice_stream(stream: Stream) -> Stream:
            shape = stop - start, stream.shape[1]
            return dataclasses.replace(stream, shape=shape, open=lambda: stream.open()[start:stop])

        return Features(list(map(slice_stream, self.streams)))

    def chunks(self) -> Iterator[Float[np.ndarray, "_time size"]]:
        """Read all the steps, a few megabytes at a time."""
        count = _CHUNK_VALUES // self.size
        return (self.read(start, start + count) for start in range(0, self.num_steps, count))

    def read(self, start: int = 0, stop: int | None = None) -> Float[np.ndarray, "time size"]:
        """Read steps as float32, and refuse NaN and infinity."""
        stop = self.num_steps if stop is None else min(stop, self.num_steps)
        buffer = np.empty((stop - start, self.size), np.float32)
        self.read_into(buffer, start)
        if not np.isfinite(buffer).all():
            step, column = np.argwhere(~np.isfinite(buffer))[0]
            ends = np.cumsum([stream.shape[1] for stream in self.streams])
            stream = self.streams[np.searchsorted(ends, column, side="right")]
            raise InputError(f"{stream.source}: {buffer[step, column]} at step {start + step}")
        return buffer
