"""Splitting a directory's videos into training and test sets, given a run's stored split."""

import dataclasses
import itertools
import logging
from collections.abc import Mapping, Sequence
from pathlib import Path

from ml_collections import ConfigDict

from video_jax.errors import format_truncated_list
from video_jax.labels.label_file import VideoLabels
from video_jax.labels.splits import DatasetSplit, split_entries
from video_jax.media.fingerprints import compute_fingerprint
from video_jax.migrations.stores import compute_v1_fingerprint, is_v1_fingerprint
from woad_jax.datasets.records import Dataset, StoredSplit, Video

log = logging.getLogger(__name__)

_MIN_ACTION_COUNT = 4  # in a recording that is split in time


def choose_split(
    entries: Sequence[VideoLabels],
    fingerprints: Mapping[str, str],
    root: Path,
    data_config: ConfigDict,
    stored_split: StoredSplit | None,
    scoring: bool,
) -> DatasetSplit:
    """Split `entries` by their labels, else by `stored_split`, else as `data_config` specifies.

    When `scoring`, all of a `root` that is not the run's training directory is the test set, except
    the videos whose `fingerprints` the run trained on.
    """
    is_training_data = stored_split is not None and (
        not scoring or _is_training_directory(stored_split, root, fingerprints)
    )
    is_external = (
        scoring
        and not is_training_data
        and (stored_split is not None or not any(e.tags for e in entries))
    )
    if is_external and not any(entry.split for entry in entries):
        entries = [dataclasses.replace(entry, split="test") for entry in entries]
    elif stored_split and is_training_data:
        previous_splits = dict.fromkeys(stored_split.train, "train") | dict.fromkeys(
            stored_split.test, "test"
        )
        entries = [
            dataclasses.replace(e, split=e.split or previous_splits.get(e.name)) for e in entries
        ]
        if missing := sorted(stored_split.test.keys() - {entry.name for entry in entries}):
            log.warning(
                "%s: no longer has the test videos %s.", root, format_truncated_list(missing)
            )
    split = split_entries(
        entries,
        data_config.test_share,
        data_config.split_seed,
        fingerprints,
        data_config.split_rule,
    )
    if not (stored_split and scoring):
        return split
    trained = set(stored_split.train.values()) - set(stored_split.test.values())
    leaked = [
        entry.name
        for entry in split.test
        if fingerprints.get(entry.name) in trained
        or (is_training_data and entry.name in stored_split.train)
    ]
    if leaked:
        log.warning("Leaving out %s, which the run trained on.", format_truncated_list(leaked))
    return split._replace(test=[entry for entry in split.test if entry.name not in leaked])


def upgrade_split(split: StoredSplit, paths: Mapping[str, Path]) -> StoredSplit:
    """Replace a split's version 1 fingerprints by those of the files in `paths` that match."""
    if not any(map(is_v1_fingerprint, (*split.train.values(), *split.test.values()))):
        return split
    v1_fingerprints = {name: compute_v1_fingerprint(p) for name, p in paths.items() if p.exists()}
    names_by_fingerprint = {fingerprint: name for name, fingerprint in v1_fingerprints.items()}

    def upgrade_video(name: str, stored: str) -> str:
        match = name if v1_fingerprints.get(name) == stored else names_by_fingerprint.get(stored)
        return compute_fingerprint(paths[match]) if match else stored

    train, test = (
        {name: upgrade_video(name, stored) for name, stored in fingerprints.items()}
        for fingerprints in (split.train, split.test)
    )
    return split._replace(train=train, test=test)


def _is_training_directory(
    stored_split: StoredSplit, root: Path, fingerprints: Mapping[str, str]
) -> bool:
    """Return whether `root` is the run's training directory, even if it has moved."""
    reference = stored_split.test or stored_split.train
    return str(root.resolve()) == stored_split.root or reference.items() <= fingerprints.items()


def split_in_time(
    dataset: Dataset, data_config: ConfigDict, stored_split: StoredSplit | None
) -> Dataset:
    """Test on the end of each recording of a `dataset` too small to hold out whole videos.

    The cuts come from `stored_split`, or else from the test fraction in `data_config`.
    """
    if dataset.split is None or data_config.split_rule != "stable" or not data_config.test_share:
        return dataset
    train, test, cuts = [], [], {}
    for video in dataset.train:
        cut = (
            stored_split.cuts.get(video.name)
            if stored_split
            else _find_cut(video, data_config.test_share)
        )
        if cut is None or not 0 < cut < video.num_steps:
            train.append(video)
            continue
        cuts[video.name] = cut
        train.append(video.slice_steps(0, cut))
        test.append(video.slice_steps(cut, video.num_steps))
    if test:
        log.info(
            "There are too few videos to hold one out, so the test is on %s. The same people and"
            " scenes are in both splits, which inflates the metrics.",
            format_truncated_list([video.name for video in test]),
        )
    split = dataset.split._replace(cuts=cuts)
    return dataclasses.replace(dataset, train=tuple(train), test=tuple(test), split=split)


def _find_cut(video: Video, test_fraction: float) -> int | None:
    """Return the first test step of `video`, or None if it can't be split.

    It lies between two actions, and every class has an action before it.
    """
    actions = video.segments or video.marks
    if len(actions) < _MIN_ACTION_COUNT or {action.label for action in actions} != set(video.tags):
        return None
    rate = video.get_rate(video.num_steps)
    coverage_time = max(min(a.start for a in actions if a.label == tag) for tag in video.tags)
    cumulative_ends = itertools.accumulate((action.end for action in actions), max)
    target_time = (1 - test_fraction) * video.num_steps / rate
    times = []
    for end, next_action in zip(cumulative_ends, actions[1:], strict=False):
        if end <= next_action.start and coverage_time < next_action.start:
            margin = (next_action.start - end) / 4
            times.append(min(max(target_time, end + margin), next_action.start - margin))
    return round(rate * min(times, key=lambda time: abs(time - target_time))) if times else None
