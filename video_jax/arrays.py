"""Helpers for arrays: padding rows to compiled sizes, and finding intervals."""

from collections.abc import Iterator, Sequence

import numpy as np
from jaxtyping import Bool, Shaped

Rows = Sequence[np.ndarray] | Shaped[np.ndarray, "rows ..."]


def pad_rows(rows: Rows, size: int) -> Shaped[np.ndarray, "size ..."]:
    """Stack the rows, and repeat the last until there are `size`."""
    stacked = np.asarray(rows)
    return stacked if len(stacked) == size else stacked.take(range(size), axis=0, mode="clip")


def iterate_padded_batches(rows: Rows, sizes: Sequence[int]) -> Iterator[tuple[slice, np.ndarray]]:
    """Split `rows` into batches of `sizes`, which are in descending order.

    Each batch is yielded with the slice of `rows` that it contains. It is padded by at most a
    quarter, unless it has the smallest size.
    """
    start = 0
    while (remaining := len(rows) - start) > 0:
        size = next((size for size in sizes if 4 * remaining >= 3 * size), sizes[-1])
        batch_slice = slice(start, start + min(size, remaining))
        yield batch_slice, pad_rows(rows[batch_slice], size)
        start = batch_slice.stop


def find_intervals(mask: Bool[np.ndarray, " time"]) -> list[tuple[int, int]]:
    """Return each run of true values in `mask` as (start, stop), with stop exclusive."""
    edges = np.flatnonzero(np.diff(mask, prepend=False, append=False)).tolist()
    return list(zip(edges[::2], edges[1::2], strict=True))
