"""The standard training and test splits of the summarization benchmarks."""

import functools
import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import yaml
from ml_collections import ConfigDict

from okfem_jax.datasets.benchmarks import READERS, SOURCES
from okfem_jax.datasets.records import SummaryVideo
from video_jax.errors import InputError, format_truncated_list, wrap_read_errors

Keys = list[tuple[str, int]]  # a data set's name, and k of its video_k
Split = tuple[list[SummaryVideo], list[SummaryVideo]]


def read_split_file(path: Path, target: str) -> list[tuple[Keys, Keys]]:
    """Read each split's training and test keys. A key's data set defaults to `target`."""

    def parse_key(text: str) -> tuple[str, int]:
        name = next((name for name in READERS if name in text.lower()), target)
        return name, int(re.findall("video_([0-9]+)", text)[-1])

    def parse_keys(texts: Sequence[str], prefix: str = "") -> Keys:
        return [parse_key(prefix + text) for text in texts]

    with wrap_read_errors(path, "a file of splits"):
        text = path.read_text()
        if path.suffix == ".txt":  # CSTA's: <set>/split<i>/<train keys>/<test keys>
            return [
                (parse_keys(train.split(","), f"{name}/"), parse_keys(test.split(","), f"{name}/"))
                for name, _, train, test in (line.split("/") for line in text.split())
            ]
        splits = yaml.safe_load(text)  # JSON is YAML
        return [(parse_keys(s["train_keys"]), parse_keys(s["test_keys"])) for s in splits]


def load_benchmark_split(data: ConfigDict, test_only: bool) -> Split:
    """Return the training and test videos. `data.setting` decides which other sets also train."""
    read_dataset = functools.cache(lambda name: READERS[name](Path(data.root).expanduser()))

    def find_video(name: str) -> SummaryVideo:
        prefix = name.partition("/")[0]
        for video in read_dataset(prefix) if prefix in READERS else ():
            if video.name == name:
                return video
        raise InputError(f"config.data: no video is named {name!r}, as in summe/playing_ball")

    if data.train_videos or data.test_videos:
        train = list(map(find_video, data.train_videos))
        test = list(map(find_video, data.test_videos))
    else:
        videos = read_dataset(data.target)
        test_indices = _select_test_indices(data, len(videos))
        test = [video for index, video in enumerate(videos) if index in test_indices]
        train = [video for index, video in enumerate(videos) if index not in test_indices]
        if data.setting != "canonical" and not test_only:
            others = (name for name in READERS if name != data.target)
            train += [video for name in others for video in read_dataset(name)]
    if overlap := {video.name for video in train} & {video.name for video in test}:
        names = format_truncated_list(sorted(overlap))
        raise InputError(f"config.data: in both the training and the test split: {names}")
    train = [] if test_only else train
    if missing := [video.name for video in train + test if video.path is None]:
        name = missing[0].partition("/")[0]
        raise InputError(
            f"{data.root}: no video file for {format_truncated_list(missing)}."
            f" Its directory {name} holds {SOURCES[name]}."
        )
    return train, test


def _select_test_indices(data: ConfigDict, count: int) -> set[int]:
    if data.setting == "transfer":
        return set(range(count))
    if not data.split_file:
        shuffled = np.random.default_rng(data.split).permutation(count)
        return set(shuffled[: round(data.test_share * count)].tolist())
    path = Path(data.root).expanduser() / data.split_file
    splits = read_split_file(path, data.target)
    if data.split >= len(splits):
        raise InputError(f"{path}: has {len(splits)} splits; config.data.split must be below that")
    train, test = map(set, splits[data.split])
    if test & train or not test <= {(data.target, k + 1) for k in range(count)}:
        raise InputError(
            f"{path}: its test videos are not among the {count} of {data.target}, or are also"
            " trained on"
        )
    return {k - 1 for _, k in test}
