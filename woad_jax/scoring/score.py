"""Scoring a run, a checkpoint of the authors' code, or anyone's predictions."""

import dataclasses
import logging
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np
import optax
from ml_collections import ConfigDict

from video_jax import cache
from video_jax.errors import InputError
from video_jax.files import PathLike, compute_digest, write_json
from video_jax.labels.label_file import get_trained_indices
from video_jax.labels.text import casefold_text
from video_jax.media.fingerprints import compute_fingerprint
from video_jax.report.metric_tables import Metrics
from video_jax.report.page import Page, check_report_overwrite
from video_jax.training import checkpoints, devices, run_directory
from woad_jax.config import SCHEMA, check
from woad_jax.datasets.checks import check_features
from woad_jax.datasets.load import load_dataset
from woad_jax.datasets.records import Dataset, Segment, Video
from woad_jax.models.cores import Core
from woad_jax.run import UNFINISHED, Run, load_run
from woad_jax.scoring import inference, prediction_files, results, torch_checkpoint
from woad_jax.scoring.agreement import score_annotators
from woad_jax.scoring.event_matching import VideoMatches, match_events
from woad_jax.scoring.event_metrics import compute_event_metrics
from woad_jax.scoring.report import add_results
from woad_jax.scoring.results import Prediction
from woad_jax.scoring.segment_ap import compute_segment_map

log = logging.getLogger(__name__)

_SPLIT_FIELDS = {"data.test_share", "data.split_seed", "data.split_rule"}
_PROTOCOL = ("ambiguous", "start_protocol", "start_score")


@cache.protect_entries()
def evaluate_run(
    workdir: PathLike,
    overrides: Mapping[str, Any] | None = None,
    save_scores: PathLike | None = None,
    report: PathLike | None = None,
    iteration: int | None = None,
    *,
    dataset: Dataset | None = None,
    core: Callable[..., Core] | None = None,
) -> Metrics:
    """Score a run on its test videos, or with `data.root` on another directory.

    Args:
        workdir: The run's directory.
        overrides: New values of `data`, `encoder` and `eval` fields.
        save_scores: The `.npz` file for the per-step scores.
        report: The HTML file for the report.
        iteration: An earlier checkpoint, which is scored at the run's thresholds.
        dataset: The data set that training was given, if any.
        core: The core that training was given, if any.
    """
    overrides = overrides or {}
    if report is not None:
        check_report_overwrite(Path(report))
    run = load_run(
        workdir, devices.get_replicated_sharding(devices.create_mesh()), iteration, core=core
    )
    if not run.is_finished:
        log.warning(
            "%s: %s. Until then, the event metrics use provisional ones.", workdir, UNFINISHED
        )
    config = check(
        run.config, run_directory.check_scoring_overrides(run.config, overrides, "encoder.")
    )
    if "eval.false_alarms_per_hour" in overrides and config.eval.false_alarms_per_hour:
        run = run.with_budget(config.eval.false_alarms_per_hour)
    if run.split and (split_fields := sorted(overrides.keys() & _SPLIT_FIELDS)):
        raise InputError(
            f"config.{split_fields[0]}: a run keeps its own test videos. To score others, give the"
            " labels a split column."
        )
    if dataset is None and "dataset" in run.extension_names and "data.root" not in overrides:
        raise InputError(
            f"{workdir}: was trained on a data set made in Python. Give it again, with"
            " evaluate_run(workdir, dataset=...), or name a directory with --config.data.root."
        )
    if dataset is None:
        dataset = load_dataset(run.pin_encoder(config), test_only=True, stored_split=run.split)
    dataset = dataclasses.replace(dataset, train=(), validation=())
    if not dataset.test:
        raise InputError("the data set has no test video")
    dataset = _reindex_classes(dataset, run.classes, config.data.root)
    check_features(dataset)
    run = dataclasses.replace(run, config=config)
    metrics, video_matches = score_run(run, dataset, save_scores)
    if report is not None and jax.process_index() == 0:
        page = Page(f"WOAD run {Path(workdir).resolve().name} on {Path(config.data.root).name}")
        add_results(page, run, metrics, video_matches)
        page.write_html(Path(report))
    return metrics


@cache.protect_entries()
def evaluate_checkpoint(
    config: ConfigDict,
    checkpoint: PathLike,
    workdir: PathLike | None = None,
    save_scores: PathLike | None = None,
) -> Metrics:
    """Score a checkpoint of the authors' PyTorch code.

    Args:
        config: Names the data set and the protocol.
        checkpoint: The PyTorch file.
        workdir: The directory in which to save the checkpoint as a run.
        save_scores: The `.npz` file for the per-step scores.
    """
    path = Path(checkpoint)
    model, weights = torch_checkpoint.read_release(path)
    dataset = load_dataset(check(config), test_only=True)
    check_features(dataset)
    weights = devices.replicate_tree(weights, devices.create_mesh())
    run = torch_checkpoint.convert_to_run(model, weights, config, dataset, path)
    metrics, _ = score_run(run, dataset, save_scores)
    if workdir is not None:
        directory = Path(workdir)
        run = dataclasses.replace(run, checksums={"checkpoint": compute_fingerprint(path)})
        signature = compute_digest([path.stat().st_size, path.stat().st_mtime_ns])
        v1_data = {"classes": run.classes, "fingerprint": f"imported {signature}"}
        with run_directory.claim_directory(
            directory, SCHEMA, run.metadata(), lambda: v1_data
        ) as metadata:
            if checkpoints.find_latest_iteration(directory) is None:
                with checkpoints.open_writer(directory, metadata) as save:
                    save(0, weights=run.weights)
            write_json(directory / run_directory.RESULTS, metrics)
    return metrics


def evaluate_scores(config: ConfigDict, scores: PathLike) -> Metrics:
    """Score predictions from the annotations alone: an `.npz` of steps, or a JSON of segments."""
    path = Path(scores)
    names = prediction_files.read_video_names(path)
    dataset = load_dataset(check(config), test_only=True, scored_names=names)
    if path.suffix.lower() != ".json":
        predictions = prediction_files.read_scores(path, dataset)
        thresholds = [0.5] * len(dataset.classes)
        return _compute_results(
            predictions, dataset, config, _match_videos(predictions, thresholds, None), thresholds
        )
    scored = prediction_files.read_segments(path, dataset)
    predicted = [
        (video, [segment for segment, _ in segments], video.duration or 0)
        for video, segments in zip(dataset.test, scored, strict=True)
    ]
    empty = [(video, (), duration) for video, _, duration in predicted]
    return {
        "format_version": results.FORMAT_VERSION,
        **results.compute_instantaneous_metrics(predicted),
        "segment_map": compute_segment_map(dataset.test, scored),
        "baselines": {"constant": results.compute_instantaneous_metrics(empty)},
    }


def predict(run: Run, videos: Sequence[Video]) -> list[Prediction]:
    """Return a run's online scores for each video."""
    devices.log_devices()
    scores = inference.compute_oar_scores(run.model, run.weights, videos, devices.create_mesh())
    return [Prediction(v, *s) for v, s in zip(videos, scores, strict=True)]


def score_run(
    run: Run, dataset: Dataset, save_scores: PathLike | None = None
) -> tuple[Metrics, list[VideoMatches]]:
    """Return the metrics of `run` on `dataset.test`, with baselines, and its event matches.

    The per-step scores are written to `save_scores`, if it is set.
    """
    config = run.config
    run.features.check(dataset.get_feature_spec(), config.data.root)
    predictions = predict(run, dataset.test)
    if save_scores is not None:
        prediction_files.write_scores(Path(save_scores), predictions)
    video_matches = _match_videos(predictions, run.thresholds, run.features.steps_per_second)
    metrics = _compute_results(predictions, dataset, config, video_matches, run.thresholds)
    metrics["million_parameters"] = optax.tree.size(run.weights["params"]) / 1e6
    del predictions  # on ActivityNet these take gigabytes, as do the TPG's scores
    with devices.use_precision("float32"):
        tpg_scores = inference.compute_online_tpg_scores(
            run.model, run.weights, dataset.test, devices.create_mesh()
        )
        proposals = [Prediction(*pair) for pair in zip(dataset.test, tpg_scores, strict=True)]
    metrics["baselines"]["proposal_generator"] = compute_overall_metrics(proposals, dataset, config)
    return metrics, video_matches


def score_baseline_run(run: Run, dataset: Dataset, config: ConfigDict) -> Metrics:
    """Score `run` on `dataset` by the protocol of `config`. Classes that it lacks score 0."""
    run.features.check(dataset.get_feature_spec(), config.data.root)
    by_name = {casefold_text(name): label for label, name in enumerate(run.classes)}
    labels = [by_name.get(casefold_text(name), len(by_name)) for name in dataset.classes]
    columns = [0, *(label + 1 for label in labels)]
    predictions = [
        p._replace(action=np.pad(p.action, ((0, 0), (0, 1)))[:, columns], future=None)
        for p in predict(run, dataset.test)
    ]
    thresholds = np.append(run.thresholds, 1)[labels].tolist()
    video_matches = _match_videos(predictions, thresholds, run.features.steps_per_second)
    events = compute_event_metrics(video_matches, dataset.classes, thresholds)
    return {"events": events, **compute_overall_metrics(predictions, dataset, config)}


def _match_videos(
    predictions: Sequence[Prediction], thresholds: Sequence[float], default_rate: float | None
) -> list[VideoMatches]:
    return [match_events(p.video, p.action[:, 1:], thresholds, default_rate) for p in predictions]


def _compute_metrics(
    predictions: Sequence[Prediction], dataset: Dataset, config: ConfigDict
) -> Metrics:
    if not config.eval.start_score:
        predictions = [prediction._replace(start=None) for prediction in predictions]
    return results.compute_metrics(
        predictions, dataset.classes, config.eval.ambiguous, config.eval.start_protocol
    )


def compute_overall_metrics(
    predictions: Sequence[Prediction], dataset: Dataset, config: ConfigDict
) -> Metrics:
    """Compute the class-averaged metrics of `predictions` on `dataset`, as `config.eval` says."""
    return {
        k: v for k, v in _compute_metrics(predictions, dataset, config).items() if k != "per_class"
    }


def _compute_results(
    predictions: Sequence[Prediction],
    dataset: Dataset,
    config: ConfigDict,
    video_matches: Sequence[VideoMatches],
    thresholds: Sequence[float],
) -> Metrics:
    metrics = _compute_metrics(predictions, dataset, config)
    baselines = {
        "constant": compute_overall_metrics(
            list(map(results.make_constant_baseline, predictions)), dataset, config
        )
    }
    if agreement := score_annotators(predictions, dataset.classes):
        baselines["annotators"] = agreement
    if "anticipation_ap" in metrics:
        persistent = list(map(results.make_persistence_baseline, predictions))
        baselines["persistence"] = results.compute_anticipation_metrics(
            persistent, config.eval.ambiguous
        )
    if "f_ap" in metrics:
        metrics["segment_map"] = _score_detected_segments(video_matches)
    return {
        "format_version": results.FORMAT_VERSION,
        "events": compute_event_metrics(video_matches, dataset.classes, thresholds),
        "protocol": {name: config.eval[name] for name in _PROTOCOL},
        "test_videos": len(predictions),
        **metrics,
        "baselines": baselines,
    }


def _score_detected_segments(video_matches: Sequence[VideoMatches]) -> dict[str, float]:
    """Compute the segment mAP of the detections, each scored by its maximum smoothed score."""
    with_segments = [matches for matches in video_matches if matches.video.segments is not None]
    detections = [
        [
            (Segment(match.label, *match.detection), matches.find_peak(match)[0])
            for match in matches.event_matches
            if match.detection
        ]
        for matches in with_segments
    ]
    return compute_segment_map([matches.video for matches in with_segments], detections)


def _reindex_classes(dataset: Dataset, classes: tuple[str, ...], source: str) -> Dataset:
    """Reindex the labels of `dataset` to the order of `classes`."""
    new_indices = get_trained_indices(dataset.classes, classes, source)

    def reindex_video(video: Video) -> Video:
        tags = tuple(sorted(new_indices[tag] for tag in video.tags))
        segments, marks = (
            tuple(action._replace(label=new_indices[action.label]) for action in actions or ())
            for actions in (video.segments, video.marks)
        )
        pairs = tuple((reindex_video(a), reindex_video(b)) for a, b in video.annotator_pairs)
        return dataclasses.replace(
            video,
            tags=tags,
            segments=video.segments and segments,
            marks=marks,
            annotator_pairs=pairs,
        )

    return dataclasses.replace(
        dataset, classes=classes, test=tuple(map(reindex_video, dataset.test))
    )
