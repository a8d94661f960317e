"""Kernel temporal segmentation (Potapov et al., 2014), with a linear kernel.

The standard dynamic program solves for every number of change points, in time m·n². The penalty is
concave in that number, so the optimum is also optimal for some Lagrange multiplier per change
point. Each multiplier takes one pass of n × `max_length`, and bounds prune all but a few dozen.
"""

import heapq
import math
from typing import NamedTuple

import numpy as np
from jaxtyping import Float


class _Solution(NamedTuple):
    multiplier: float
    scatter: float
    boundaries: list[int]

    @property
    def change_count(self) -> int:
        return len(self.boundaries) - 2


def segment_sequence(
    descriptors: Float[np.ndarray, "time size"], max_length: int | None = None, vmax: float = 1.0
) -> list[int]:
    """Return the segment boundaries, from 0 to the count, of unit-length `descriptors`.

    No segment exceeds `max_length`, and `vmax` scales the penalty on change points.
    """
    count = len(descriptors)
    costs = _compute_scatters(descriptors, min(max_length or count, count))

    def compute_objective(scatter: float, change_count: float) -> float:
        penalty = change_count / 2 * (math.log(count / change_count) + 1) if change_count > 0 else 0
        return scatter + vmax * penalty

    def rank_solution(solution: _Solution) -> tuple[float, int, _Solution]:
        objective = compute_objective(solution.scatter, solution.change_count)
        return objective, solution.change_count, solution

    def bound_gap(coarse: _Solution, fine: _Solution) -> list[tuple[float, _Solution, _Solution]]:
        """Bound the objective between two solutions, at the intersection of their dual lines."""
        if fine.change_count - coarse.change_count < 2 or coarse.multiplier <= fine.multiplier:
            return []
        intercepts = [s.scatter + s.multiplier * s.change_count for s in (coarse, fine)]
        crossing = (intercepts[0] - intercepts[1]) / (coarse.multiplier - fine.multiplier)
        change_count = min(max(crossing, coarse.change_count), fine.change_count)
        bound = compute_objective(intercepts[1] - fine.multiplier * change_count, change_count)
        return [(bound, coarse, fine)]

    total = float(np.square(descriptors, dtype=np.float64).sum())
    extremes = _solve_penalized(costs, total + 1), _Solution(0.0, 0.0, list(range(count + 1)))
    best, gaps = min(map(rank_solution, extremes)), bound_gap(*extremes)
    while gaps and gaps[0][0] < best[0]:
        _, coarse, fine = heapq.heappop(gaps)
        multiplier = (coarse.scatter - fine.scatter) / (fine.change_count - coarse.change_count)
        solution = _solve_penalized(costs, multiplier)
        if coarse.change_count < solution.change_count < fine.change_count:
            best = min(best, rank_solution(solution))
            for gap in bound_gap(coarse, solution) + bound_gap(solution, fine):
                heapq.heappush(gaps, gap)
    return best[2].boundaries


def _compute_scatters(
    descriptors: Float[np.ndarray, "time size"], max_length: int
) -> Float[np.ndarray, "ends longest"]:
    """Return each segment's cost. Entry [e, i] covers the range from e - max_length + i to e."""
    sums = np.cumsum(np.pad(descriptors.astype(np.float64), ((1, 0), (0, 0))), axis=0)
    squares = np.cumsum([0, *np.square(descriptors, dtype=np.float64).sum(axis=1)])
    norms = np.square(sums).sum(axis=1)
    costs = np.full((len(sums), max_length), np.inf)
    for length in range(1, max_length + 1):
        products = np.einsum("td,td->t", sums[length:], sums[:-length])
        sum_norms = norms[length:] + norms[:-length] - 2 * products
        scatters = squares[length:] - squares[:-length] - sum_norms / length
        costs[length:, -length] = scatters.clip(0)
    return costs


def _solve_penalized(costs: Float[np.ndarray, "ends longest"], multiplier: float) -> _Solution:
    count, max_length = len(costs) - 1, costs.shape[1]
    # `min_costs` is indexed by max_length + end.
    min_costs, starts = np.zeros(max_length + count + 1), [0] * (count + 1)
    for end in range(1, count + 1):
        totals = min_costs[end : end + max_length] + costs[end]
        choice = int(totals.argmin())
        min_costs[max_length + end] = totals[choice] + multiplier
        starts[end] = end - max_length + choice
    boundaries = [count]
    while boundaries[-1]:
        boundaries.append(starts[boundaries[-1]])
    boundaries.reverse()
    scatter = float(costs[boundaries[1:], -np.diff(boundaries)].sum())
    return _Solution(multiplier, scatter, boundaries)
