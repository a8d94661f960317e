"""Trimmed clips of one class each: a directory, HMDB51, Something-Something V1, Kinetics-400."""

import logging
import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import NamedTuple

from ml_collections import ConfigDict

from video_jax.errors import InputError, format_truncated_list, wrap_read_errors
from video_jax.labels import label_file
from video_jax.labels.annotations import Collection
from video_jax.labels.settings import LabelSettings
from video_jax.labels.splits import split_entries
from video_jax.labels.tables import read_required_columns
from video_jax.media.fingerprints import compute_fingerprints
from video_jax.media.sources import find_videos

log = logging.getLogger(__name__)

_LAYOUT_DESCRIPTIONS = {
    "folder": "labels.csv (columns video and label) and the videos, or a directory per label",
    "hmdb51": "testTrainMulti_7030_splits/ and videos/, from the Serre Lab's HMDB51",
    "something": "TwentyBN's something-something-v1-{labels,train,validation}.csv and videos/<id>/",
    "kinetics": "DeepMind's kinetics-400_{train,val}.csv, and videos/ named by YouTube id",
}
_YOUTUBE_ID_LENGTH = 11  # characters

ClipList = list[tuple[str, str]]  # (clip name, class name)


class Clip(NamedTuple):
    """A video, and the index of its class."""

    name: str
    path: Path
    label: int


class Clips(NamedTuple):
    """The class names, and the training and test clips."""

    classes: tuple[str, ...]
    train: list[Clip]
    test: list[Clip]


def read_clips(data: ConfigDict, test_only: bool = False) -> Clips:
    """List the clips that `config.data` describes, and find their files."""
    root = Path(data.root).expanduser()
    directory = label_file.find_videos_directory(root)
    if not (files := find_videos(directory)):
        raise _make_missing_error(root / "videos", data.layout)
    if data.layout == "folder":
        train, test = _read_user_layout(root, directory, files, data)
    else:
        readers = {
            "hmdb51": lambda: read_hmdb51(root, data.split),
            "something": lambda: read_something_something(root),
            "kinetics": lambda: read_kinetics(root),
        }
        train, test = readers[data.layout]()
        files = {_to_benchmark_name(name, data.layout): path for name, path in files.items()}
    if overlap := {name for name, _ in train} & {name for name, _ in test}:
        raise InputError(
            f"{root}: in both the training and the test split:"
            f" {format_truncated_list(sorted(overlap))}"
        )
    classes = tuple(sorted({label for _, label in train + test}, key=str.casefold))
    index = {name: label_index for label_index, name in enumerate(classes)}

    def resolve_clips(entries: ClipList) -> list[Clip]:
        clips = [Clip(name, files[name], index[label]) for name, label in entries if name in files]
        if missing := [name for name, _ in entries if name not in files]:
            # Kinetics videos get removed from YouTube, so every copy is incomplete.
            if data.layout != "kinetics" or not clips:
                raise InputError(f"{directory}: has no file for {format_truncated_list(missing)}")
            log.warning("%s: skipping %d missing clips of %d.", root, len(missing), len(entries))
        return clips

    return Clips(classes, [] if test_only else resolve_clips(train), resolve_clips(test))


def _make_missing_error(path: Path, layout: str) -> InputError:
    return InputError(
        f"missing: {path}\nThe directory holds {_LAYOUT_DESCRIPTIONS[layout]}.\n"
        "Set it with --config.data.root=..."
    )


def _to_benchmark_name(name: str, layout: str) -> str:
    """Return the identifier of the file `name` in the benchmark's lists."""
    stem = name.rpartition("/")[2]
    if layout == "kinetics":
        return stem[:_YOUTUBE_ID_LENGTH]
    return _normalize_hmdb_name(stem) if layout == "hmdb51" else stem


def _read_user_layout(
    root: Path, directory: Path, files: Mapping[str, Path], data: ConfigDict
) -> tuple[ClipList, ClipList]:
    def get_name_and_label(entry: label_file.VideoLabels) -> tuple[str, str]:
        segments = sum(span.start < span.end for span in entry.spans)
        if len(entry.tags) != 1 or segments:
            raise InputError(
                f"{entry.origin}: recognition takes whole clips with exactly one label, but"
                f" {entry.name} has {len(entry.tags)} labels and {segments} segments."
                " woad_jax takes any."
            )
        return entry.name, min(entry.tags)

    entries = label_file.read_entries(
        root, Collection(files, files, LabelSettings.from_config(data)), directory
    )
    label_file.list_class_names(entries, root)  # raises if there are none, or too many
    split = split_entries(
        entries, data.test_share, data.split, compute_fingerprints(files), data.split_rule
    )
    return list(map(get_name_and_label, split.train)), list(map(get_name_and_label, split.test))


def _read_lines(path: Path, layout: str) -> Iterable[str]:
    if not path.exists():
        raise _make_missing_error(path, layout)
    with wrap_read_errors(path, "UTF-8 text"):
        return filter(None, map(str.strip, path.read_text(encoding="utf-8-sig").splitlines()))


def _normalize_hmdb_name(name: str) -> str:
    """Replace the punctuation in `name`, which differs between copies of HMDB51."""
    return re.sub(r"[^\w-]", "_", name)


def read_hmdb51(root: Path, split: int) -> tuple[ClipList, ClipList]:
    """Read the training and test lists of one of HMDB51's three splits."""
    directory = root / "testTrainMulti_7030_splits"
    suffix = f"_test_split{split}.txt"
    by_flag: dict[str, ClipList] = {"0": [], "1": [], "2": []}
    for path in sorted(directory.glob(f"*{suffix}")) or [directory / f"<class>{suffix}"]:
        label = path.name.removesuffix(suffix)
        with wrap_read_errors(path, "lines of a clip and its flag"):
            for name, flag in (line.rsplit(maxsplit=1) for line in _read_lines(path, "hmdb51")):
                by_flag[flag].append((_normalize_hmdb_name(name.removesuffix(".avi")), label))
    return by_flag["1"], by_flag["2"]


def read_something_something(root: Path) -> tuple[ClipList, ClipList]:
    """Read Something-Something's training and validation lists. Its test list has no labels."""

    def read_list(name: str) -> ClipList:
        path = root / f"something-something-v1-{name}.csv"
        rows = [
            (clip, label)
            for clip, _, label in (line.partition(";") for line in _read_lines(path, "something"))
        ]
        if unknown := {label for _, label in rows} - class_names:
            raise InputError(
                f"{path}: the label file has no class {format_truncated_list(sorted(unknown))}"
            )
        return rows

    class_names = set(_read_lines(root / "something-something-v1-labels.csv", "something"))
    return read_list("train"), read_list("validation")


def read_kinetics(root: Path) -> tuple[ClipList, ClipList]:
    """Read Kinetics-400's training and validation lists."""

    def read_list(name: str) -> ClipList:
        if not (path := root / f"kinetics-400_{name}.csv").exists():
            raise _make_missing_error(path, "kinetics")
        return [
            (row.cells["youtube id"], row.cells["label"])
            for row in read_required_columns(path, ("label", "youtube id"))
        ]

    return read_list("train"), read_list("val")
