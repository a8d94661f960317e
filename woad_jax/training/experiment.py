"""A whole WOAD experiment: train from tags, choose the thresholds, score, and report."""

import dataclasses
import functools
import logging
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import jax
from ml_collections import ConfigDict

from video_jax import cache
from video_jax.config_schema import flatten
from video_jax.errors import InputError, format_truncated_list
from video_jax.files import PathLike, write_json
from video_jax.report.metric_tables import Metrics
from video_jax.training import checkpoints, devices, loop, run_directory, tables
from woad_jax.config import SCHEMA, check, load_config
from woad_jax.datasets.checks import FeatureStats, check_features
from woad_jax.datasets.load import load_dataset, split_validation
from woad_jax.datasets.records import Dataset, FeatureSpec, StoredSplit
from woad_jax.extensions import NONE, Extensions
from woad_jax.methods.compact import CompactMethod
from woad_jax.methods.miniroad import MiniroadMethod
from woad_jax.methods.staged import StagedMethod
from woad_jax.methods.woad import WoadMethod
from woad_jax.models.causality import check_causality
from woad_jax.models.operating_curve import NEEDS_RATE
from woad_jax.run import Run, get_branch_columns, load_run, read_run
from woad_jax.scoring import results, score
from woad_jax.scoring.event_matching import VideoMatches
from woad_jax.training import identity, report, thresholds, validation

log = logging.getLogger(__name__)

METHODS: dict[str, type[WoadMethod]] = {
    "joint": CompactMethod,
    "staged": StagedMethod,
    "miniroad": MiniroadMethod,
}
# The fields that only one branch reads, by the branch's name.
_BRANCH_FIELDS = {
    "appearance": ("model.core", "model.video_shift", "model.input_dropout"),
    "motion": ("motion.core", "motion.video_shift", "motion.input_dropout"),
}


@cache.protect_entries()
def train_and_evaluate(
    config: ConfigDict,
    workdir: PathLike,
    *,
    dataset: Dataset | None = None,
    extensions: Extensions = NONE,
    pseudo_labels: PathLike | None = None,
) -> Metrics:
    """Train or resume in `workdir`, and return the metrics on the test videos.

    Args:
        config: The settings.
        workdir: The run's directory, which also gets `results.json` and `report.html`.
        dataset: Your own videos, in place of those that `config.data` names.
        extensions: Your own core, loss or mining.
        pseudo_labels: A new file that gets the training videos' labels as segments.
    """
    workdir, config = Path(workdir), check(config)
    devices.join_cluster()  # before checking a custom core, which starts JAX
    config = _apply_extensions(config, extensions)
    run_directory.refuse_other_run(workdir, SCHEMA, config)
    stored = read_run(workdir) if (workdir / run_directory.METADATA).exists() else None
    extension_names = extensions.names | ({"dataset": "made in Python"} if dataset else {})
    checksums = extensions.hash_arguments()  # before training can change an extension's state
    dataset, stats = _prepare_data(config, stored, dataset)
    if not stored:
        _refuse_unread_branch_fields(config, dataset.get_feature_spec())
    label_files = pseudo_labels and validation.list_label_files(Path(pseudo_labels), dataset.train)
    method = METHODS[config.train.method](config, dataset, stats, devices.create_mesh(), extensions)
    run = Run(
        config, dataset.classes, dataset.get_feature_spec(), weights={}, split=dataset.split,
        core=extensions.core, extension_names=extension_names,
        checksums=checksums | identity.compute_data_checksums(dataset, stats),
    )  # fmt: skip
    run = _with_stored_thresholds(run, stored) if stored else run
    metadata = run.metadata()
    metadata["code"] += extensions.checksum
    get_v1_data = functools.partial(identity.compute_v1_data, run, stored, dataset)
    with run_directory.claim_directory(workdir, SCHEMA, metadata, get_v1_data) as metadata:
        run = _train_run(run, method, workdir, metadata)
        metrics: Metrics = {"format_version": results.FORMAT_VERSION, "test_videos": 0}
        video_matches: list[VideoMatches] = []
        if dataset.test:
            metrics, video_matches = score.score_run(run, dataset)
            _add_previous_run(metrics, config, dataset)
        page = report.build_run_page(run, method, metrics, video_matches, workdir)
        if jax.process_index() == 0:
            write_json(workdir / run_directory.RESULTS, metrics)
            page.write_html(workdir / run_directory.REPORT)
        if label_files:
            validation.export_labels(run, method, label_files)
    return metrics


def _train_run(
    run: Run, method: WoadMethod, workdir: Path, metadata: run_directory.Metadata
) -> Run:
    """Return `run` with its trained weights and its thresholds, which `workdir` stores too."""
    config = run.config
    method.prepare_run(workdir)
    iterations = method.count_iterations()
    schedule = dataclasses.replace(
        loop.Schedule.from_config(config.train, iterations),
        validate=validation.ValidationCallback(run, method),
        validate_every=config.eval.every,
    )
    has_results = (workdir / run_directory.RESULTS).exists()
    was_finished = has_results and checkpoints.find_latest_iteration(workdir) == iterations
    budget, curve, trainer = config.eval.false_alarms_per_hour, run.trade, method.create_trainer()
    with devices.use_precision(config.train.precision):
        run = dataclasses.replace(run, weights=loop.fit(trainer, schedule, workdir, metadata))
        if was_finished and not (curve or budget):  # it keeps its one fixed threshold
            return run
        if curve is None or curve.iteration != iterations:
            curve = thresholds.measure_operating_curve(run, method, iterations)
            log.info("The thresholds were chosen on %s.", curve.measured_on)
    values = curve.choose_thresholds(budget) if budget else curve.get_thresholds()
    run = dataclasses.replace(run, threshold=values, trade=curve)
    run_directory.write_metadata(workdir, metadata | run.get_threshold_fields())
    return run


def _apply_extensions(config: ConfigDict, extensions: Extensions) -> ConfigDict:
    """Return `config` with any custom core recorded. Refuse extensions that would not work."""
    if extensions.mine and config.train.method != "joint":
        raise InputError(
            f"Extensions.mine: is not used with config.train.method={config.train.method}."
            " Set config.train.method to joint."
        )
    if not extensions.core:
        return config
    check_causality(extensions.core, config.model.hidden_size, config.model.trunk_size)
    return check(config, {name: "custom" for name in flatten(config) if name.endswith(".core")})


def _refuse_unread_branch_fields(config: ConfigDict, features: FeatureSpec) -> None:
    """Refuse a changed field of a branch that the model lacks, for want of its stream."""
    values, branches = flatten(config), get_branch_columns(config, features)
    for branch, names in _BRANCH_FIELDS.items():
        for name in names if branch not in branches else ():
            if name in values and values[name] not in (
                "custom",
                SCHEMA.fields[name].get_default(values),
            ):
                (other,) = branches
                raise InputError(
                    f"config.{name}: is not read, since the features have no {branch} stream."
                    f" Set config.{_BRANCH_FIELDS[other][names.index(name)]} instead."
                )


def _prepare_data(
    config: ConfigDict, stored: Run | None, dataset: Dataset | None
) -> tuple[Dataset, FeatureStats]:
    if dataset is None:
        pinned = stored.pin_encoder(config) if stored else config
        dataset = load_dataset(pinned, stored_split=_get_stored_split(config, stored))
    elif dataset.train:
        dataset = split_validation(dataset, config)
    else:
        raise InputError("the data set has no training video")
    stats = check_features(dataset)
    log.info(
        "%d training and %d test videos, %d features a step. Classes: %s.",
        len(dataset.train), len(dataset.test), len(stats.mean),
        format_truncated_list(dataset.classes),
    )  # fmt: skip
    if config.eval.false_alarms_per_hour and not dataset.get_feature_spec().steps_per_second:
        raise InputError(NEEDS_RATE)
    return dataset, stats


def _describe_cost(config: ConfigDict) -> str:
    iterations = f"{config.train.steps:,} iterations" if config.train.steps else "ten epochs"
    return f"{iterations} at width {config.model.hidden_size}"


METHOD = tables.Method(load_config, lambda config: SCHEMA, train_and_evaluate, _describe_cost)


def run_config(
    source: str,
    overrides: Mapping[str, Any],
    workdir: Path | None,
    runs: Path = run_directory.RUNS,
    **options: Any,
) -> tuple[Metrics, Path]:
    """Train a config file, and return the metrics and the run's directory.

    Args:
        source: A config file, or a shipped config's name.
        overrides: Values by dotted field name.
        workdir: The run's directory, or None for the default.
        runs: The parent of default directories.
        **options: Keyword arguments of `train_and_evaluate`.
    """
    config = load_config(source, overrides)
    workdir = workdir or run_directory.find_default_workdir(SCHEMA, source, config, runs)
    return train_and_evaluate(config, workdir, **options), workdir


def _get_stored_split(config: ConfigDict, stored: Run | None) -> StoredSplit | None:
    """Return the split of the run that is resumed, or else of that in `data.split_from`."""
    if stored or not config.data.split_from:
        return stored.split if stored else None
    if (split := read_run(Path(config.data.split_from).expanduser()).split) is None:
        raise InputError(
            f"{config.data.split_from}: stores no split of a folder. If an earlier release made it,"
            " run its train command again on the labels as they were, which adds the split."
        )
    return split


def _with_stored_thresholds(run: Run, stored: Run) -> Run:
    """Keep a resumed run's thresholds until there are new ones."""
    curve = stored.trade
    # A run of format version 1 has no checksum of its validation labels, which may have changed.
    is_unverified = curve and not stored.checksums and "validation" in curve.measured_on
    if curve and (is_unverified or stored.config.eval.folds != run.config.eval.folds):
        curve = dataclasses.replace(curve, iteration=0)  # so that it is measured again
    return dataclasses.replace(run, threshold=stored.threshold, trade=curve)


def _add_previous_run(metrics: Metrics, config: ConfigDict, dataset: Dataset) -> None:
    """Score the run in `data.split_from` on the same test videos, as a baseline."""
    if not config.data.split_from or dataset.split is None:
        return
    try:
        sharding = devices.get_replicated_sharding(devices.create_mesh())
        previous = load_run(Path(config.data.split_from).expanduser(), sharding)
        if previous.split and (leaked := sorted(previous.split.train.keys() & dataset.split.test)):
            raise InputError(f"it trained on {format_truncated_list(leaked)}")
        metrics["baselines"]["earlier_run"] = score.score_baseline_run(previous, dataset, config)
    except InputError as error:
        log.warning("The run in data.split_from can't be compared: %s", error)
