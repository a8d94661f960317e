"""Splitting a user's videos into training and test sets."""

import collections
import logging
import math
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np
from scipy.cluster.hierarchy import DisjointSet

from video_jax.errors import format_truncated_list
from video_jax.files import compute_digest
from video_jax.labels.label_file import VideoLabels
from video_jax.labels.text import casefold_text

log = logging.getLogger(__name__)

NO_GROUPS = (
    "The labels have no group column. If the test videos show the people or places of the training"
    " videos, the metrics are too optimistic."
)
_GOLDEN_RATIO = (math.sqrt(5) - 1) / 2

VideoGroup = list[VideoLabels]  # videos that must be in the same split


class DatasetSplit(NamedTuple):
    """The videos of each split, and each video's group ID."""

    train: list[VideoLabels]
    validation: list[VideoLabels]  # held out, but not scored
    test: list[VideoLabels]
    group_ids: dict[str, str]

    def find_leaks(self) -> list[str]:
        """Name a training video and a held-out one for each group that has both."""

        def list_keys(entry: VideoLabels) -> list[object]:
            return [("group", self.group_ids[entry.name]), *sorted(entry.groups)]

        training_names = {key: entry.name for entry in self.train for key in list_keys(entry)}
        pairs = {
            key: f"{training_names[key]} and {entry.name}"
            for entry in (*self.validation, *self.test)
            for key in list_keys(entry)
            if key in training_names
        }
        return list(dict.fromkeys(pairs.values()))


def split_entries(
    entries: Sequence[VideoLabels],
    test_fraction: float,
    seed: int,
    fingerprints: Mapping[str, str],
    rule: str = "stable",
) -> DatasetSplit:
    """Split `entries` as labelled, or else hold out `test_fraction` by `rule` and `seed`.

    Videos of one group, and copies, which have equal `fingerprints`, stay together. A video with no
    split, among others that have one, trains unless it is grouped with a held-out video.
    """
    groups = _group_videos(entries, fingerprints)
    splits = {entry.name: entry.split for entry in entries if entry.split}
    if splits:
        for group in groups.values():
            is_held_out = any(entry.split not in (None, "train") for entry in group)
            added = [entry.name for entry in group if entry.split is None]
            splits |= dict.fromkeys(added, "neither" if is_held_out else "train")
        if excluded := [name for name, split in splits.items() if split == "neither"]:
            names = format_truncated_list(excluded)
            log.warning("Leaving out %s, as a copy of a held-out video or in its group.", names)
    else:
        if rule == "shuffled":
            held_out = _select_shuffled(entries, test_fraction, seed)
        else:
            held_out = _select_stable(groups, test_fraction, seed)
            _report_untested(entries, held_out)
        splits = {entry.name: "test" if entry.name in held_out else "train" for entry in entries}
    if {"train"} < set(splits.values()) and not any(entry.groups for entry in entries):
        log.info(NO_GROUPS)
    train, validation, test = (
        [entry for entry in entries if splits[entry.name] == split]
        for split in ("train", "validation", "test")
    )
    group_ids = {entry.name: name for name, group in groups.items() for entry in group}
    result = DatasetSplit(train, validation if test else [], test or validation, group_ids)
    if leaks := result.find_leaks():
        log.warning(format_leaks(leaks))
    return result


def select_held_out(entries: Sequence[VideoLabels], fraction: float, seed: int) -> set[str]:
    """Return the names of about a `fraction` of `entries`, selected by `seed` like test videos."""
    return _select_stable(_group_videos(entries, {}), fraction, seed)


def _group_videos(
    entries: Sequence[VideoLabels], fingerprints: Mapping[str, str]
) -> dict[str, VideoGroup]:
    """Group the videos that must stay together, by the name of a label group or a video."""

    def find_components(get_keys: Callable[[VideoLabels], Iterable[object]]) -> list[VideoGroup]:
        sets = DisjointSet(range(len(entries)))
        first_indices: dict[object, int] = {}
        for index, entry in enumerate(entries):
            for key in get_keys(entry):
                sets.merge(first_indices.setdefault(key, index), index)
        return [[entries[index] for index in sorted(subset)] for subset in sets.subsets()]

    def get_content(entry: VideoLabels) -> object:
        return "content", fingerprints.get(entry.name, entry.name)

    groups = find_components(lambda entry: [get_content(entry), *entry.groups])
    has_groups = len(groups) > 1
    if not has_groups and len(groups := find_components(lambda entry: [get_content(entry)])) > 1:
        log.warning("All the videos are of one group, so it is in both splits.")

    def get_id(videos: VideoGroup) -> str:
        names = [group for entry in videos for group in entry.groups if has_groups]
        # A copy's name is usually longer, so the original keeps its split.
        return min(names or (entry.name for entry in videos), key=lambda text: (len(text), text))

    groups_by_id: dict[str, VideoGroup] = {}
    for videos in groups:
        groups_by_id.setdefault(get_id(videos), []).extend(videos)
    return groups_by_id


def format_leaks(leaks: Sequence[str]) -> str:
    """Return the warning about the pairs of related videos that a split separates."""
    return (
        "Data leakage: duplicate or same-group videos are in both the training and held-out"
        f" splits: {format_truncated_list(leaks)}."
    )


def _hash_to_fraction(name: str, seed: int) -> float:
    """Hash `name` and `seed` to a float in [0, 1).

    Names that differ only in their last number form a low-discrepancy sequence, so that the test
    fraction is nearly exact even for a small set of them.
    """
    pattern, index = casefold_text(name), 0
    if match := re.fullmatch(r"(.*?)([0-9]{1,9})([^0-9]*)", pattern):
        pattern, index = f"{match[1]}#{match[3]}", int(match[2])
    return (int(compute_digest([pattern, seed]), 16) / 16**16 + index * _GOLDEN_RATIO) % 1


def _select_stable(groups: Mapping[str, VideoGroup], fraction: float, seed: int) -> set[str]:
    """Hold out the `groups` whose hash is below `fraction`, so that a new video moves no other.

    The exceptions keep a small set usable: every class trains, at most about half of the videos are
    held out, and if none would be, the group with the lowest hash is.
    """
    hashes = {name: _hash_to_fraction(name, seed) for name in groups}
    entries = [entry for group in groups.values() for entry in group]
    remaining = _count_tags(entries)
    limit = len(entries) * max(0.5, (1 + fraction) / 2) if round(len(entries) * fraction) else 0
    held_out: set[str] = set()
    for name in sorted(groups, key=lambda name: hashes[name]):
        if hashes[name] >= fraction and held_out:
            break
        tags = _count_tags(groups[name])
        if len(held_out) + len(groups[name]) <= limit and all(remaining[t] > tags[t] for t in tags):
            held_out |= {entry.name for entry in groups[name]}
            remaining.subtract(tags)
    return held_out


def _report_untested(entries: Sequence[VideoLabels], held_out: set[str]) -> None:
    tested = _count_tags(entry for entry in entries if entry.name in held_out)
    if held_out and (untested := sorted(_count_tags(entries).keys() - tested.keys())):
        names = format_truncated_list(untested)
        log.info("The test has no video of %s. Add videos, or a split column.", names)


def _count_tags(entries: Iterable[VideoLabels]) -> collections.Counter[str]:
    return collections.Counter(tag for entry in entries for tag in entry.tags or ["background"])


def _select_shuffled(entries: Sequence[VideoLabels], fraction: float, seed: int) -> set[str]:
    """Select exactly `fraction` of `entries`, stratified, leaving each class a training video."""
    shuffled = [entries[i] for i in np.random.default_rng(seed).permutation(len(entries)).tolist()]
    shuffled.sort(key=lambda entry: sorted(map(str.casefold, entry.tags)))
    remaining = collections.Counter(tag for entry in entries for tag in entry.tags)
    held_out: set[str] = set()
    for n, entry in enumerate(shuffled, 1):
        if len(held_out) < round(n * fraction) and all(remaining[tag] > 1 for tag in entry.tags):
            held_out.add(entry.name)
            remaining.subtract(entry.tags)
    return held_out
