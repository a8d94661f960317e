"""Training on a generated set of ActivityNet 1.3's size: 15,000 videos, 200 classes, 500 features.

    python benchmarks/large_set.py FOLDER [STEPS=1000]

FOLDER gets a 6 GB HDF5 file, once. The preset is the compact one, whose short steps and frequent
mining are the harder case for mining's fraction of the time.
"""

import json
import sys
import tempfile
import time
from pathlib import Path

import common
import h5py
import numpy as np

from video_jax.training.metric_log import read_metrics
from woad_jax.datasets.published import ACTIVITYNET_13


def write_dataset(root):
    rng, database = np.random.default_rng(0), {}
    noise = rng.standard_normal((20_000, 500), np.float32)
    classes = rng.normal(0, 0.2, (200, 500)).astype("f4")
    root.mkdir(parents=True, exist_ok=True)
    with h5py.File(root / ACTIVITYNET_13["features"][0], "w") as file:
        for index in range(15_000):
            duration, label = rng.uniform(10, 225), index % 200
            steps, (start, end) = int(duration * 30 / 8), np.sort(rng.uniform(0, 1, 2))
            features = noise[rng.integers(19_000) :][:steps].copy()
            features[int(start * steps) : int(end * steps) + 1] += classes[label]
            file[f"v_{index}/c3d_features"] = features.astype(np.float16)
            segment = {"label": f"class {label}", "segment": [start * duration, end * duration]}
            subset = "training" if index < 10_000 else "validation"
            database[index] = {"subset": subset, "duration": duration, "annotations": [segment]}
    (root / ACTIVITYNET_13["annotations"]).write_text(json.dumps({"database": database}))


def main(root, steps=1000):
    if not Path(root, ACTIVITYNET_13["annotations"]).exists():
        write_dataset(Path(root))
    data = {
        "layout": "activitynet",
        "root": root,
        "annotations": ACTIVITYNET_13["annotations"],
        "features": ACTIVITYNET_13["features"][0],
    }
    overrides = {f"data.{k}": v for k, v in data.items()} | {
        "train.steps": steps,
        "train.log_every": 1,
        "supervision.segment_share": 0,
    }
    with tempfile.TemporaryDirectory() as workdir:
        started = time.time()
        flags = (f"--config.{name}={value}" for name, value in overrides.items())
        usage = common.measure_process(
            "-m",
            "woad_jax.main",
            "--config=folder",
            "--config.train.method=joint",
            f"--workdir={workdir}",
            *flags,
        )
        log_rows = read_metrics(Path(workdir))
        metrics = json.loads(Path(workdir, "results.json").read_text())
    steady_rows = log_rows[len(log_rows) // 2 :]  # past compiling, and past the first mining
    mining = sum(row["mining_seconds"] for row in steady_rows) / sum(
        row["seconds"] for row in steady_rows
    )
    rows = [
        ("seconds in all", time.time() - started),
        ("peak memory, GB", usage.gigabytes),
        ("mining's share of training", mining),
    ]
    common.print_results([("", ""), *rows, ("F-AP (generated data)", metrics["f_ap"])], {})


if __name__ == "__main__":
    main(*sys.argv[1:])
