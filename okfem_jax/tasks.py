"""Training and scoring the keyframe module or a recognizer, according to a config's `task`."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ml_collections import ConfigDict

from okfem_jax.config import SCHEMAS, check, load_config
from okfem_jax.recognition import experiment as recognition_experiment
from okfem_jax.training import experiment as module_experiment
from video_jax import cache
from video_jax.errors import InputError
from video_jax.files import PathLike
from video_jax.report.metric_tables import Metrics
from video_jax.training import devices, run_directory, tables

_EXPERIMENTS = {"keyframes": module_experiment, "recognition": recognition_experiment}


def train_and_evaluate(config: ConfigDict, workdir: PathLike) -> Metrics:
    """Train or resume in `workdir`, and return the metrics on the test videos.

    The run is saved there, with `results.json` and `report.html`.
    """
    devices.join_cluster()
    config = check(config)
    run_directory.refuse_other_run(Path(workdir), SCHEMAS[config.task], config)
    with cache.protect_entries():
        return _EXPERIMENTS[config.task].train(config, Path(workdir))


def _describe_cost(config: ConfigDict) -> str:
    train = config.train
    network = config.model.backbone if config.task == "recognition" else config.module.network
    length = f"{train.steps:,} iterations" if train.steps else f"{train.epochs} epochs"
    return f"{length} of {network}"


METHOD = tables.Method(
    load_config, lambda config: SCHEMAS[config.task], train_and_evaluate, _describe_cost
)


def run_config(
    source: str, overrides: Mapping[str, Any], workdir: Path | None, runs: Path = run_directory.RUNS
) -> tuple[Metrics, Path]:
    """Train the config `source` with `overrides`, and return its metrics and its directory.

    `workdir` defaults to a directory under `runs`.
    """
    config = load_config(source, overrides)
    schema = SCHEMAS[config.task]
    workdir = workdir or run_directory.find_default_workdir(schema, source, config, runs)
    return train_and_evaluate(config, workdir), workdir


def evaluate_run(workdir: PathLike, overrides: Mapping[str, Any] | None = None) -> Metrics:
    """Score a run on its test videos. `overrides` may change `data` and `eval` fields."""
    if (run_type := run_directory.read_kind(Path(workdir))) not in _EXPERIMENTS:
        raise InputError(f"{workdir}: holds a run of kind {run_type!r}, which is not OKFEM's")
    with cache.protect_entries():
        return _EXPERIMENTS[run_type].evaluate(Path(workdir), overrides or {})
