"""How good the chosen thresholds are, and how well a budget of false alarms is kept.

    python benchmarks/thresholds.py DATA RUNS SET... [--seeds 0 1 2]

The first table has the event F1 of the run's thresholds, of 0.5 for every class, and of the best
in hindsight on the test videos. The second has the false alarms an hour on those, by budget.
"""

import common
import numpy as np

from video_jax.report.text import format_table
from woad_jax import cache_compilations, load_run
from woad_jax.datasets.load import load_dataset
from woad_jax.scoring.score import predict
from woad_jax.training.experiment import run_config
from woad_jax.training.thresholds import THRESHOLDS, count_events

BUDGETS = 10, 30, 60, 120, 300
MIN_ALARMS = 5  # a budget that allows fewer in the test videos can't be judged there


def sum_counts(counts, indices):
    classes = np.arange(len(counts.actions))
    return counts.found[indices, classes].sum(), counts.false_alarms[indices, classes].sum()


def compute_f1(counts, indices):
    true_positives, false_positives = sum_counts(counts, indices)
    return 200 * true_positives / (true_positives + false_positives + counts.actions.sum())


def maximize_f1_by_class(counts):
    """Dinkelbach's method, which finds the exact maximum of a ratio."""
    best = 0
    while True:
        indices = ((200 - best) * counts.found - best * counts.false_alarms).argmax(axis=0)
        if compute_f1(counts, indices) <= best + 1e-9:
            return best
        best = compute_f1(counts, indices)


def measure(root, seed, runs):
    metrics, workdir = run_config("folder", {"data.root": root, "seed": seed}, None, runs)
    run, hours = load_run(workdir), metrics["events"]["hours"]
    videos = load_dataset(run.config, test_only=True, stored_split=run.split).test
    counts = count_events(predict(run, videos), run.features.steps_per_second)
    rates = [
        sum_counts(counts, np.searchsorted(THRESHOLDS, run.with_budget(budget).thresholds))[1]
        / hours
        if budget * hours >= MIN_ALARMS
        else np.nan
        for budget in BUDGETS
    ]
    half = compute_f1(counts, np.searchsorted(THRESHOLDS, 0.5))
    return (
        metrics["events"]["f1"],
        half,
        100 * counts.f1.max(),
        maximize_f1_by_class(counts),
        *rates,
    )


def main():
    options = common.make_accuracy_parser(__doc__).parse_args()
    cache_compilations()
    scores = [("", "chosen", "0.5", "best single", "best by class")]
    alarms = [("", *map(str, BUDGETS))]
    for name in options.sets:
        seeds = [measure(options.data / name, seed, options.runs) for seed in options.seeds]
        cells = [f"{np.mean(c):.1f} ±{np.std(c):.1f}" for c in zip(*seeds, strict=True)]
        scores.append((name, *cells[:4]))
        alarms.append((name, *(cell.replace("nan ±nan", "") for cell in cells[4:])))
    print(format_table(scores))
    common.print_results(alarms, {})


if __name__ == "__main__":
    main()
