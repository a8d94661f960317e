"""Whether the start head would improve the emitted events, which use only the action scores.

    python benchmarks/start_head.py RUN...

Each rule gets its best threshold in hindsight on the run's test videos, so none is favoured.
"""

import sys

import common
import numpy as np
from scipy.ndimage import maximum_filter1d

from woad_jax import load_run
from woad_jax.datasets.load import load_dataset
from woad_jax.scoring.score import predict
from woad_jax.training.thresholds import count_events


def pool_recent_starts(start):
    return maximum_filter1d(start, 5, origin=2)  # over this step and the four before


def gate_by_start(action, start):
    """An action can begin only just after a likely start, and then goes on without one."""
    mask, active = np.zeros_like(action), np.zeros(action.shape[1], bool)
    for step, is_likely_start in enumerate(pool_recent_starts(start) > 0.3):
        mask[step] = active = (action[step] > 0.15) & (active | is_likely_start)
    return action * mask


RULES = {
    "action alone": lambda action, start: action,
    "confirmed by a start": gate_by_start,
    "times a recent start": lambda action, start: (
        action * (pool_recent_starts(start)[:, None] / 0.4).clip(0, 1)
    ),
    "raised by a start": lambda action, start: (action * (0.7 + 0.6 * start[:, None])).clip(0, 1),
}


def compute_best_f1(run, predictions, rule):
    def apply_rule(prediction):
        action = prediction.action.copy()
        action[:, 1:] = rule(action[:, 1:], prediction.start)
        return prediction._replace(action=action)

    counts = count_events(list(map(apply_rule, predictions)), run.features.steps_per_second)
    return 100 * counts.f1.max()


def main():
    rows, best = [("", *RULES)], []
    for run in map(load_run, sys.argv[1:]):
        predictions = predict(run, load_dataset(run.config, test_only=True).test)
        best.append([compute_best_f1(run, predictions, rule) for rule in RULES.values()])
        rows.append((run.config.data.root, *(f"{value:.1f}" for value in best[-1])))
    rows.append(("mean", *(f"{value:.1f}" for value in np.mean(best, axis=0))))
    common.print_results(rows, {})


if __name__ == "__main__":
    main()
