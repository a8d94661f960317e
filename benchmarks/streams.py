"""Detection with configs/folder.py, beside each stream alone, joint training and no flow.

    python benchmarks/streams.py DATA RUNS SET... [--seeds 0 1 2] [--variants default ...]

DATA holds a folder for each set. Events are the detector's, at the run's own thresholds.
"""

import common
import numpy as np

from woad_jax import cache_compilations, load_run
from woad_jax.models.two_stream import TwoStream
from woad_jax.training.experiment import run_config

VARIANTS = {
    "default": ("folder", {}),
    "joint": ("folder", {"train.method": "joint"}),
    "motion": ("folder_motion", {}),
    "appearance": ("folder", {"motion.weight": 0.0, "motion.choose_weight": False}),
    "no_flow": ("folder", {"encoder.motion": "backbone"}),
}
EVENTS = {"f1": "event F1", "found": "found", "false_alarms": "false alarms", "delay": "delay, s"}


def measure(config, overrides, runs):
    metrics, workdir = run_config(config, overrides, None, runs)
    run, events = load_run(workdir), metrics["events"]
    fused = isinstance(run.model, TwoStream)
    return (
        metrics["f_ap"],
        metrics["baselines"]["constant"]["f_ap"],
        metrics["baselines"]["proposal_generator"]["f_ap"],
        metrics["auc"],
        metrics["p_ap"]["1"],
        *(events.get(key, np.nan) for key in EVENTS),
        float(run.weights["fusion"]["motion_weight"]) if fused else np.nan,
    )


def main():
    flags = common.make_accuracy_parser(__doc__)
    flags.add_argument("--variants", nargs="+", choices=VARIANTS, default=list(VARIANTS))
    options = flags.parse_args()
    cache_compilations()
    rows = [
        ("", "F-AP", "constant", "TPG", "AUC", "P-AP at 1 s", *EVENTS.values(), "motion weight")
    ]
    for name in options.sets:
        for variant in options.variants:
            config, overrides = VARIANTS[variant]
            overrides = {**overrides, "data.root": options.data / name}
            seeds = [measure(config, overrides | {"seed": s}, options.runs) for s in options.seeds]
            cells = (f"{np.mean(c):.2f} ±{np.std(c):.1f}" for c in zip(*seeds, strict=True))
            rows.append((f"{name}, {variant}", *(cell.replace("nan ±nan", "") for cell in cells)))
    common.print_results(rows, {})


if __name__ == "__main__":
    main()
