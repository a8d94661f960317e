"""An experiment on the keyframe module: train, score, and report."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import jax
from ml_collections import ConfigDict

from okfem_jax import results
from okfem_jax.config import SCHEMA, check
from okfem_jax.datasets import frames, records, rendered, splits, user_keyframes
from okfem_jax.extraction.bundled_weights import write_weights
from okfem_jax.extraction.keyframer import Keyframer
from okfem_jax.models.module import KeyframeModule
from okfem_jax.run import load_run
from okfem_jax.training.score_rendered import score_rendered
from okfem_jax.training.score_summaries import score_videos
from okfem_jax.training.step import create_module_trainer
from video_jax.errors import InputError
from video_jax.files import compute_digest
from video_jax.media.fingerprints import compute_fingerprint
from video_jax.progress import show_progress
from video_jax.report.metric_tables import Metrics
from video_jax.report.page import Page
from video_jax.training import devices, loop, run_directory

WEIGHTS = "weights.safetensors"
_RENDERED_EPOCH_STEPS = 100  # nominal, since rendered examples never repeat


def _load_split(data: ConfigDict, test_only: bool = False) -> splits.Split:
    if data.layout == "rendered":
        return [], []
    if data.layout == "benchmarks":
        return splits.load_benchmark_split(data, test_only)
    return user_keyframes.read_dataset(Path(data.root).expanduser(), data)


def _load_labelled_frames(video: records.SummaryVideo, module: KeyframeModule) -> records.Labelled:
    assert video.path is not None
    sampled = frames.sample_video(video.path, module)
    annotations = records.load_annotations(video, sampled)
    return sampled, records.compute_true_keyframes(video, annotations, sampled)


def train(config: ConfigDict, workdir: Path) -> Metrics:
    """Train or resume a keyframe module in `workdir`, and return its metrics on the test videos."""
    module, settings = KeyframeModule(**config.module), config.train
    videos, test = _load_split(config.data)
    if config.data.layout != "rendered" and not videos:
        raise InputError(f"{config.data.root}: has no training video")
    # Decode the test videos too, so that an unreadable one fails before training.
    progress = show_progress("Decoding", videos + test, unit="video", delay=1)
    labelled = [_load_labelled_frames(video, module) for video in progress][: len(videos)]
    create_example = rendered.get_example_renderer(module.network)
    batches_per_epoch = _RENDERED_EPOCH_STEPS
    if config.data.layout != "rendered":
        create_example = records.make_example_sampler(labelled, settings.run_length)
        frames_per_batch = settings.batch_size * (settings.run_length - 1)
        frame_count = sum(len(is_keyframe) for _, is_keyframe in labelled)
        batches_per_epoch = max(frame_count // frames_per_batch, 1)
    trainer = create_module_trainer(config, create_example, batches_per_epoch)
    iterations = settings.steps or settings.epochs * batches_per_epoch
    schedule = loop.Schedule.from_config(settings, iterations)
    label_lists = [is_keyframe.tolist() for _, is_keyframe in labelled]
    labels = compute_digest([[video.name for video in videos], label_lists])
    contents = compute_digest([video.path and compute_fingerprint(video.path) for video in videos])
    data = {"checksums": {"training labels": labels, "videos": contents}}
    metadata = run_directory.create_metadata(SCHEMA, config, data)
    with run_directory.claim_directory(
        workdir, SCHEMA, metadata, lambda: {"fingerprint": labels}
    ) as metadata:
        with devices.use_precision(settings.precision):
            weights = loop.fit(trainer, schedule, workdir, metadata)
        page = Page("")
        metrics = _score_keyframer(config, Keyframer(module, weights), test, page)
        if jax.process_index() == 0 and module.network == "compact":
            write_weights(weights, workdir / WEIGHTS)
        results.write_results(workdir, metrics, page)
    return metrics


def evaluate(workdir: Path, overrides: Mapping[str, Any]) -> Metrics:
    """Score a keyframe run, with `overrides` to its data and scoring."""
    config, keyframer = load_run(workdir)
    config = check(config, run_directory.check_scoring_overrides(config, overrides))
    return _score_keyframer(config, keyframer, _load_split(config.data, test_only=True)[1], None)


def _score_keyframer(
    config: ConfigDict, keyframer: Keyframer, test: list[records.SummaryVideo], page: Page | None
) -> Metrics:
    metrics: Metrics = {"format_version": results.FORMAT_VERSION}
    if config.data.layout == "rendered":
        return metrics | score_rendered(keyframer)
    return metrics | (score_videos(keyframer, test, config.eval, page) if test else {})
