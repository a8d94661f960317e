"""A recognition experiment: read the clips once, train, score, and report."""

import dataclasses
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import jax
import numpy as np
from ml_collections import ConfigDict

from okfem_jax import results
from okfem_jax.extraction.keyframer import load_gate_keyframer
from okfem_jax.recognition import pooled, pretrained, scoring, word_embeddings
from okfem_jax.recognition.classifier import Classifier, create_metadata_fields, load_classifier
from okfem_jax.recognition.config import SCHEMA
from okfem_jax.recognition.datasets import Clip, read_clips
from okfem_jax.recognition.inputs import ClipReader
from okfem_jax.recognition.networks import ClipNetwork
from okfem_jax.recognition.pooled import PooledFeatures
from okfem_jax.recognition.step import create_recognition_trainer
from okfem_jax.run import load_keyframer
from video_jax.errors import InputError
from video_jax.files import compute_digest
from video_jax.labels.label_file import get_trained_indices
from video_jax.media.fingerprints import compute_fingerprint
from video_jax.migrations.stores import compute_v1_fingerprint
from video_jax.progress import show_progress
from video_jax.report.metric_tables import Metrics
from video_jax.report.page import Page
from video_jax.training import devices, loop, run_directory
from video_jax.training.examples import ExampleSampler

_MIN_ITERATIONS = 300


def train(config: ConfigDict, workdir: Path) -> Metrics:
    """Train or resume a recognizer in `workdir`, and return its metrics on the test clips."""
    clips, settings = read_clips(config.data), config.train
    if not clips.train:
        raise InputError(f"{config.data.root}: has no training clip")
    keyframer = (
        load_keyframer(config.frames.module) if config.frames.module else load_gate_keyframer()
    )
    reader = ClipReader(config, keyframer)
    network, initial_arrays = _create_network(config, clips.classes)
    features = _cache_clips(reader, clips.train + clips.test)[: len(clips.train)]
    if features:
        statistics = pooled.compute_statistics(np.array(features), config.model.motion)
        initial_arrays["constants"] |= statistics
    initial_arrays["keyframer"] = jax.device_get(keyframer.weights)

    def sample_example(rng: np.random.Generator) -> Any:
        clip = clips.train[index := rng.integers(len(clips.train))]
        inputs = features[index] if features else reader.read_clip(clip.path).sample_window(rng)
        return inputs, np.int32(clip.label)

    batches_per_epoch = max(len(clips.train) // settings.batch_size, 1)
    iterations = settings.steps or max(settings.epochs * batches_per_epoch, _MIN_ITERATIONS)
    checksums = {
        "training labels": compute_digest([(clip.name, clip.label) for clip in clips.train]),
        "videos": compute_digest([compute_fingerprint(clip.path) for clip in clips.train]),
    }
    data = {"classes": clips.classes, "checksums": checksums}

    def get_v1_data() -> dict[str, Any]:
        rows = [(clip.name, clip.label, compute_v1_fingerprint(clip.path)) for clip in clips.train]
        return {"classes": clips.classes, "fingerprint": compute_digest(rows)}

    fields = create_metadata_fields(network, clips.classes, keyframer, reader)
    metadata = run_directory.create_metadata(SCHEMA, config, data, **fields)
    with (
        run_directory.claim_directory(workdir, SCHEMA, metadata, get_v1_data) as metadata,
        ThreadPoolExecutor() as pool,
    ):
        sampler = ExampleSampler(sample_example, settings.batch_size, config.seed)
        sampler.map_examples = map if features else pool.map
        trainer = create_recognition_trainer(
            config, network, initial_arrays, sampler, batches_per_epoch
        )
        schedule = loop.Schedule.from_config(settings, iterations)
        with devices.use_precision(settings.precision):
            weights = loop.fit(trainer, schedule, workdir, metadata)
        page = Page("")
        classifier = Classifier(config, clips.classes, network, weights, reader)
        metrics = scoring.score_classifier(classifier, clips.test, page)
        results.write_results(workdir, metrics, page)
    return metrics


def evaluate(workdir: Path, overrides: Mapping[str, Any]) -> Metrics:
    """Score a recognition run, with `overrides` to its data."""
    classifier = load_classifier(workdir, cached=True)
    overrides = run_directory.check_scoring_overrides(classifier.config, overrides)
    config = SCHEMA.override(classifier.config, overrides)
    clips = read_clips(config.data, test_only=True)
    label_map = get_trained_indices(clips.classes, classifier.classes, config.data.root)
    test = [clip._replace(label=label_map[clip.label]) for clip in clips.test]
    _cache_clips(classifier.reader, test)
    return scoring.score_classifier(classifier, test, None)


def _create_network(
    config: ConfigDict, classes: Sequence[str]
) -> tuple[ClipNetwork, dict[str, Any]]:
    model = config.model
    network = ClipNetwork(
        model.backbone, len(classes), model.dropout, offset_pixels=model.offset_pixels
    )
    initial_arrays: dict[str, Any] = {"constants": {}, "streams": {}}
    if model.backbone != "frozen":
        initial_arrays["streams"], fields = pretrained.load_pretrained(
            model.backbone, model.weights, model.flow_weights, model.key_features
        )
        network = dataclasses.replace(network, frozen_norm=model.frozen_norm, **fields)
    if model.plugin:
        vectors = word_embeddings.embed_class_names(classes, model.words)
        initial_arrays["constants"]["words"] = vectors
        network = dataclasses.replace(network, word_size=vectors.shape[1])
    return network, initial_arrays


def _cache_clips(reader: ClipReader, clips: Sequence[Clip]) -> list[PooledFeatures]:
    """Fill the cache, or raise for all bad clips. Return the features, if the encoder is frozen."""
    if jax.process_count() > 1:
        _read_inputs(reader, clips[jax.process_index() :: jax.process_count()])
        devices.wait_for_all("keyframes")
    outcomes = _read_inputs(reader, clips)
    if failures := [str(outcome) for outcome in outcomes if isinstance(outcome, InputError)]:
        summary = f"{len(failures)} of {len(clips)} clips failed; the others are cached:"
        raise InputError("\n".join([summary, *failures]))
    return [outcome for outcome in outcomes if isinstance(outcome, np.ndarray)]


def _read_inputs(
    reader: ClipReader, clips: Sequence[Clip]
) -> list[PooledFeatures | InputError | None]:
    def read(clip: Clip) -> PooledFeatures | InputError | None:
        try:
            inputs = reader.read_clip(clip.path).load_window(0)
        except InputError as error:
            return error
        return inputs if isinstance(inputs, np.ndarray) else None

    pool = ThreadPoolExecutor(2)  # one decodes while the other's network runs
    try:
        outcomes = pool.map(read, clips)
        return list(show_progress("Keyframes", outcomes, total=len(clips), unit="clip", delay=1))
    finally:
        pool.shutdown(cancel_futures=True)
