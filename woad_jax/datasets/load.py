"""Loading the data set that a config describes."""

import dataclasses
from collections.abc import Iterable
from pathlib import Path

from ml_collections import ConfigDict

from video_jax import cache
from video_jax.errors import InputError
from video_jax.features import store
from video_jax.features.recipe import Recipe
from video_jax.files import PathLike
from video_jax.labels.label_file import VideoLabels
from video_jax.labels.splits import select_held_out
from woad_jax.datasets import activitynet, benchmark, folder, generated, lstr, tfds, wtalc
from woad_jax.datasets.checks import check_features
from woad_jax.datasets.records import Dataset, StoredSplit

_FOLDER_HELP = (
    "The folder holds labels.csv (columns video and label; optionally start, end, time, group,"
    " split and duration) beside the videos, videos/ or features/<video>.npy. With no labels.csv,"
    " put the videos in a folder for each label, or name other labels with --config.data.labels."
)


def load_dataset(
    config: ConfigDict,
    *,
    test_only: bool = False,
    scored_names: Iterable[str] | None = None,
    stored_split: StoredSplit | None = None,
) -> Dataset:
    """Read the labels and locate the features, which stay on disk.

    Videos first have their features extracted into the cache, which may download the encoder.

    Args:
        config: The config, whose `data` and `encoder` sections are read.
        test_only: Whether to return only the test videos.
        scored_names: The videos of external predictions. If given, no features are read.
        stored_split: The split of the run that is resumed, continued or scored.
    """
    try:
        dataset = _read_layout(config, test_only, scored_names, stored_split)
    except benchmark.MissingDataError as error:
        advice = config.data.source or (_FOLDER_HELP if config.data.layout == "folder" else "")
        lines = [str(error), advice, "Set the data's folder with --config.data.root=..."]
        raise InputError("\n".join(filter(None, lines))) from None
    if not (dataset.test if test_only else dataset.train):
        raise InputError(f"{config.data.root}: has no {'test' if test_only else 'training'} video")
    if test_only:
        return dataclasses.replace(dataset, train=(), validation=())
    return split_validation(dataset, config)


def split_validation(dataset: Dataset, config: ConfigDict) -> Dataset:
    """Move `data.validation_share` of the training videos to validation, unless it has some."""
    if dataset.validation or not (fraction := config.data.validation_share):
        return dataset
    entries = [
        VideoLabels(video.name, "", set(map(str, video.tags)), groups={video.unit or video.name})
        for video in dataset.train
    ]
    # A different seed from the test split's, which has taken the videos with the lowest hashes.
    held_out = select_held_out(entries, fraction, config.data.split_seed + 1)
    if not held_out:
        raise InputError("config.data.validation_share: there are too few videos to hold any out")
    train, validation = (
        tuple(video for video in dataset.train if (video.name in held_out) == is_validation)
        for is_validation in (False, True)
    )
    return dataclasses.replace(dataset, train=train, validation=validation)


def _read_layout(
    config: ConfigDict,
    test_only: bool,
    scored_names: Iterable[str] | None,
    stored_split: StoredSplit | None,
) -> Dataset:
    data = config.data
    root = Path(data.root).expanduser()
    rate = data.steps_per_second or None
    annotations = root / data.annotations
    subsets = (data.train_subsets, data.test_subsets)
    patterns = data.features if scored_names is None else ()
    if data.layout == "generated":
        return generated.generate_dataset(data.split_seed)
    if data.layout == "tfds":
        return tfds.read_dataset(root)
    if data.layout == "folder":
        return folder.read_dataset(
            root, data, Recipe(**config.encoder), scored_names, test_only, stored_split
        )
    if scored_names is None and not patterns:
        raise InputError(f"config.data.features: the {data.layout} layout needs it")
    if data.layout == "wtalc":
        if patterns and not (root / patterns[0]).exists() and store.is_store(root):
            dataset = wtalc.read_dataset(annotations, None, *subsets, rate)
            dataset = dataclasses.replace(dataset, train=()) if test_only else dataset
            return benchmark.attach_store(dataset, root)
        features = root / patterns[0] if patterns else None
        return wtalc.read_dataset(annotations, features, *subsets, rate)
    if data.layout == "lstr":
        dataset = lstr.read_dataset(root, annotations, data.steps_per_second)
    else:
        dataset = activitynet.read_dataset(annotations, *subsets, rate)
    if not patterns:
        return dataset
    dataset = dataclasses.replace(dataset, train=()) if test_only else dataset
    dataset = benchmark.attach_features(dataset, root, patterns)
    return lstr.check_lengths(dataset) if data.layout == "lstr" else dataset


@cache.protect_entries()
def prepare_tfds(config: ConfigDict, out: PathLike) -> None:
    """Write the config's data as a TFDS data set, which the `tfds` layout reads."""
    dataset = load_dataset(config)
    check_features(dataset)
    tfds.write_dataset(dataset, Path(out))
