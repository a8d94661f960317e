"""Packing videos of any lengths into rows of one length, window by window."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Int


class Window(NamedTuple):
    """Consecutive steps of one video: `length` of them from `start`, at `row` and `column`."""

    video: int
    start: int
    length: int
    row: int
    column: int


class Layout(NamedTuple):
    """The position of each step in a batch. `steps` is rows times window; -1 marks padding."""

    video: Int[np.ndarray, "rows window"]
    reset: Bool[np.ndarray, "rows window"]  # where a window begins
    neighbours: Int[np.ndarray, "steps 2"]  # each step's predecessor and successor
    indices: Int[np.ndarray, "videos time"]  # each video's steps, in order


def pack_windows(lengths: Iterable[int], window: int, max_rows: int) -> list[Window]:
    """Cut videos of `lengths` into windows of `window` steps. Short last windows share rows.

    It stops before the first video that would need more than `max_rows`.
    """
    windows: list[Window] = []
    row_lengths: list[int] = []
    for video, length in enumerate(lengths):
        full_count, remainder = divmod(length, window)
        row = next((i for i, used in enumerate(row_lengths) if used + remainder <= window), None)
        row_count = len(row_lengths)
        if row_count + full_count + (remainder > 0 and row is None) > max_rows:
            break
        windows += [Window(video, i * window, window, row_count + i, 0) for i in range(full_count)]
        row_lengths += [window] * full_count
        if remainder:
            if row is None:
                row = len(row_lengths)
                row_lengths.append(0)
            windows.append(Window(video, full_count * window, remainder, row, row_lengths[row]))
            row_lengths[row] += remainder
    return windows


def merge_windows(windows: Iterable[Window], window: int) -> list[Window]:
    """Merge a video's windows where they are contiguous across rows, so that they are one read."""
    merged: list[Window] = []
    for current in windows:
        if merged and (previous := merged[-1]).video == current.video:
            distance = (current.row - previous.row) * window + current.column - previous.column
            if distance == previous.length == current.start - previous.start:
                merged[-1] = previous._replace(length=previous.length + current.length)
                continue
        merged.append(current)
    return merged


def count_rows(windows: Iterable[Window]) -> int:
    """Return the number of rows that `windows` occupy."""
    return 1 + max(window.row for window in windows)


def build_layout(
    windows: Iterable[Window], shape: tuple[int, int], index_shape: tuple[int, int]
) -> Layout:
    """Index `windows` in a batch of `shape`. `index_shape` is the maximum videos and steps."""
    video, reset = np.full(shape, -1, np.int32), np.zeros(shape, bool)
    indices = np.full(index_shape, -1, np.int32)
    for slot, start, length, row, column in windows:
        video[row, column : column + length] = slot
        reset[row, column] = True
        indices[slot, start : start + length] = row * shape[1] + column + np.arange(length)
    neighbours = np.full((video.size, 2), -1, np.int32)
    has_successor = indices[:, 1:] >= 0
    previous, following = indices[:, :-1][has_successor], indices[:, 1:][has_successor]
    neighbours[following, 0], neighbours[previous, 1] = previous, following
    return Layout(video, reset, neighbours, indices)


def choose_row_counts(samples: Iterable[int], count: int) -> list[int]:
    """Choose at most `count` row counts that hold all `samples` with the least padding."""
    sizes, frequencies = np.unique(list(samples), return_counts=True)
    covered = np.cumsum(frequencies)
    # For each size as the largest: the cheapest row counts that hold every sample up to it.
    best = [(size * total, [int(size)]) for size, total in zip(sizes, covered, strict=True)]
    for _ in range(count - 1):
        best = [
            min(
                [best[top]]
                + [
                    (cost + size * (covered[top] - covered[below]), [*row_counts, int(size)])
                    for below, (cost, row_counts) in enumerate(best[:top])
                ]
            )
            for top, size in enumerate(sizes)
        ]
    return best[-1][1]
