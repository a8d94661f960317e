"""Accuracy from features: staged training, the compact preset, and the paper's at the same size.

    python benchmarks/accuracy.py DATA RUNS SET... [--seeds 0 1 2] [--recipes staged ...]

DATA holds a directory for each set, in the folder layout; thumos_standin is in the W-TALC layout.
"""

import common

from video_jax.cache import cache_compilations
from video_jax.training.table_rows import TableRow
from woad_jax.config import compact
from woad_jax.training.experiment import METHOD

METRICS = dict.fromkeys(("f_ap", "auc", "p_ap.1"))


def list_rows(name, root, preset):
    overrides = {
        "data.root": root / name,
        "train.method": "staged" if preset == "staged" else "joint",
    }
    config = "thumos_compact" if name == "thumos_standin" else "folder"
    if preset == "paper":
        config = "thumos"
        overrides |= {
            f"model.{size}": compact().model[size] for size in ("trunk_size", "hidden_size")
        }
        if name != "thumos_standin":
            overrides |= {
                "data.layout": "folder",
                "data.steps_per_second": 0.0,
                "supervision.segment_share": 1.0,
            }
    baselines = [
        TableRow(f"  {baseline}", config, METRICS, overrides, f"baselines.{baseline}.")
        for baseline in ("proposal_generator", "constant")
    ]
    return [TableRow(f"{name}, {preset}", config, METRICS, overrides), *baselines]


def main():
    flags = common.make_accuracy_parser(__doc__)
    flags.add_argument("--recipes", nargs="+", default=["staged", "compact", "paper"])
    options = flags.parse_args()
    cache_compilations()
    rows = [
        row
        for name in options.sets
        for preset in options.recipes
        for row in list_rows(name, options.data, preset)
    ]
    common.print_table(METHOD, rows, options.seeds, options.runs, "accuracy")


if __name__ == "__main__":
    main()
