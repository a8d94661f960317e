"""Training the keyframe module, over three seeds: its two gates, or SumMe videos left out in turn.

    python benchmarks/keyframe_training.py RUNS [DATA VIDEO...]

Without DATA, each gate trains from scratch for 300 steps on rendered video. DATA holds SumMe/, and
each VIDEO, such as playing_ball, is scored after tuning the shipped module on the others named.
"""

import sys

import common

from okfem_jax.tasks import METHOD
from video_jax.cache import cache_compilations
from video_jax.training.table_rows import TableRow

BASELINES = "random", "uniform", "frame_difference", "human"


def list_gate_rows():
    steps = {"train.steps": 300, "train.decay_steps": 300}
    return [
        TableRow(name, "okfem_demo", {"accuracy": None}, {**steps, "module.pixelwise": pixelwise})
        for name, pixelwise in (("pixelwise", True), ("as printed", False))
    ]


def list_summary_rows(root, *videos):
    metrics = dict.fromkeys(["f_score", *(f"baselines.{name}.f_score" for name in BASELINES)])
    rows = []
    for test_video in videos:
        overrides = {
            "data.layout": "benchmarks",
            "data.root": root,
            "data.train_videos": [f"summe/{name}" for name in videos if name != test_video],
            "data.test_videos": [f"summe/{test_video}"],
        }
        rows.append(TableRow(test_video, "okfem_keyframes", metrics, overrides))
    return rows


def main(runs, *data):
    cache_compilations()
    rows = list_summary_rows(*data) if data else list_gate_rows()
    common.print_table(METHOD, rows, [0, 1, 2], runs, "summaries" if data else "gates")


if __name__ == "__main__":
    main(*sys.argv[1:])
