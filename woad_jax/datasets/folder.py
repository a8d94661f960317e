"""Users' own data: labels beside `features/` or `videos/`."""

import dataclasses
import logging
import math
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from ml_collections import ConfigDict

from video_jax.errors import InputError, format_truncated_list
from video_jax.features import store
from video_jax.features.folder import FolderFiles
from video_jax.features.recipe import Recipe
from video_jax.labels import label_file
from video_jax.labels.annotations import Collection
from video_jax.labels.annotators import LabelSet, pair_with_majority
from video_jax.labels.label_file import VideoLabels
from video_jax.labels.settings import LabelSettings
from video_jax.media.fingerprints import compute_fingerprints
from woad_jax.datasets import label_checks, splits
from woad_jax.datasets.benchmark import MissingDataError
from woad_jax.datasets.features import Features, open_npy_stream
from woad_jax.datasets.records import Dataset, Segment, StoredSplit, Video

log = logging.getLogger(__name__)


def read_dataset(
    root: Path,
    data: ConfigDict,
    recipe: Recipe,
    scored_names: Iterable[str] | None = None,
    test_only: bool = False,
    stored_split: StoredSplit | None = None,
) -> Dataset:
    """Read a data directory, and extract its videos' features if it has none.

    Args:
        root: The directory.
        data: The `data` section of the config.
        recipe: The encoder's settings.
        scored_names: The videos of external predictions. If given, no features are read.
        test_only: Whether only the test videos are needed.
        stored_split: The split of the run that is resumed, continued or scored.
    """
    files = FolderFiles(root)
    entries = _read_entries(files, data, scored_names or (), test_only)
    classes: tuple[str, ...] = ()
    if not test_only or any(entry.tags for entry in entries):
        classes = label_file.list_class_names(entries, root)
    sources = files.get_sources(entry.name for entry in entries)
    fingerprints = compute_fingerprints(sources)
    stored_split = stored_split and splits.upgrade_split(stored_split, sources)
    split = splits.choose_split(entries, fingerprints, root, data, stored_split, test_only)
    if untrained := sorted(set(classes) - {tag for entry in split.train for tag in entry.tags}):
        log.log(logging.DEBUG if test_only else logging.WARNING,
                "No training video is tagged %s.", format_truncated_list(untrained))  # fmt: skip
    selected = [*split.train, *split.validation, *split.test]
    if test_only:
        selected = split.test or [
            entry for entry in split.train if entry.spans
        ]  # see split_in_time
    stored: Mapping[str, store.StoredArray] = {}
    if scored_names is None:
        _require_files(selected, files)
        if not test_only:
            if not split.train:
                raise InputError(f"{root}: has no training video")
            log.info(label_checks.format_label_summary(split, classes))
        label_checks.check_video_times(selected, files, recipe.picture_rate)
        names = [entry.name for entry in selected]
        stored = files.locate_features(names, recipe, data.skip_bad_videos, any_encoder=test_only)
        selected = [entry for entry in selected if entry.name in stored]
        label_checks.check_feature_axes(selected, stored, files, data.steps_per_second)
    videos = {}
    for entry in selected:
        video = _build_video(entry, classes, stored.get(entry.name), data.steps_per_second or None)
        video_path = files.videos.get(entry.name)
        videos[entry.name] = dataclasses.replace(
            video,
            video_path=str(video_path) if video_path else None,
            unit=split.group_ids[entry.name],
        )
    train, validation, test = (
        tuple(videos[entry.name] for entry in subset if entry.name in videos)
        for subset in split[:3]
    )
    record = StoredSplit(
        root=str(root.resolve()),
        train={entry.name: fingerprints.get(entry.name, "") for entry in split.train},
        test={entry.name: fingerprints.get(entry.name, "") for entry in split.test},
        cuts={},
        grouped=any(entry.groups for entry in entries),
        leaks=split.find_leaks(),
    )
    encoder = next((item.recipe for item in stored.values()), None)
    dataset = Dataset(classes, train, test, encoder, validation, record)
    if not test and scored_names is None and not any(entry.split for entry in entries):
        dataset = splits.split_in_time(dataset, data, stored_split)
    if partial := [video.name for video in dataset.test if video.marks]:
        log.warning(
            "%s count only for events and tags, since not all their actions have a start and an"
            " end.", format_truncated_list(partial),
        )  # fmt: skip
    return dataset


def _read_entries(
    files: FolderFiles, data: ConfigDict, extra_names: Iterable[str], test_only: bool
) -> list[VideoLabels]:
    def get_duration(name: str) -> float | None:
        if (path := files.arrays.get(name)) and (sidecar := store.read_sidecar(path)):
            return sidecar.duration
        rate = data.steps_per_second
        return open_npy_stream(path).shape[0] / rate if path and rate else None

    videos = Collection(
        {*files.names, *extra_names}, files.videos, LabelSettings.from_config(data), get_duration
    )
    if not label_file.find_labels(files.root, data.labels):
        if not files.names:
            raise MissingDataError(
                f"missing: {files.root / 'labels.csv'}, and {files.root} holds no videos"
            )
        if test_only and not any("/" in name for name in videos.names):
            log.info("%s: has no labels, so all of it counts as background.", files.root)
            return [VideoLabels(name, str(files.source / name)) for name in sorted(videos.names)]
    return list(map(_drop_background, label_file.read_entries(files.root, videos, files.source)))


def _drop_background(entry: VideoLabels) -> VideoLabels:
    """Drop the label `background`, which the model has already and must not announce."""
    tags = {tag for tag in entry.tags if tag.casefold() != "background"}
    spans = [span for span in entry.spans if span.label in tags]
    return dataclasses.replace(entry, tags=tags, spans=spans)


def _require_files(entries: Sequence[VideoLabels], files: FolderFiles) -> None:
    if not files.names:
        raise MissingDataError(f"missing: {files.root / 'features'} or {files.root / 'videos'}")
    if missing := [entry for entry in entries if entry.name not in files.names]:
        names = format_truncated_list([entry.name for entry in missing])
        raise InputError(f"{missing[0].origin}: {files.source} has no file for {names}")


def _build_video(
    entry: VideoLabels,
    classes: tuple[str, ...],
    stored: store.StoredArray | None,
    steps_per_second: float | None,
) -> Video:
    features = Features([open_npy_stream(stored.path, stored.source)]) if stored else None
    duration = entry.duration
    rate = None if entry.duration else steps_per_second
    if stored and stored.recipe:
        duration, rate = stored.duration, stored.recipe.steps_per_second
        if entry.spans and duration is None:
            raise label_checks.get_picture_rate_error(entry)
    elif features and rate:
        duration = features.num_steps / rate
    label_checks.check_span_times(entry, duration)
    video = Video(entry.name, (), duration=duration, steps_per_second=rate, features=features)
    pairs = tuple(
        (_attach_labels(video, annotated, classes), _attach_labels(video, reference, classes))
        for annotated, reference in pair_with_majority(list(entry.votes.values()))
    )
    labelled = _attach_labels(video, LabelSet(entry.tags, entry.spans), classes)
    return dataclasses.replace(labelled, annotator_pairs=pairs)


def _attach_labels(video: Video, labels: LabelSet, classes: tuple[str, ...]) -> Video:
    """Return `video` with those of the `labels` that are of the `classes`, clipped to its end."""
    tags, end_time = labels.tags.intersection(classes), video.duration or math.inf
    spans = [span for span in labels.spans if span.label in tags]
    # A tag without a segment means that the unmarked steps are not known to be background.
    is_complete = tags == {span.label for span in spans} and not any(s.is_point for s in spans)
    segments = {Segment(classes.index(s.label), s.start, min(s.end, end_time)) for s in spans}
    in_range = (segment for segment in segments if segment.start <= end_time)
    ordered = tuple(sorted(in_range, key=lambda segment: (segment.start, segment)))
    return dataclasses.replace(
        video,
        tags=tuple(sorted(map(classes.index, tags))),
        segments=ordered if is_complete else None,
        marks=() if is_complete else ordered,
    )
