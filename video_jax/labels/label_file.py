"""The directory layout for users' data: label files, or else a directory for each tag."""

import collections
import dataclasses
import logging
import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from video_jax.errors import InputError, format_truncated_list
from video_jax.labels import annotators, formats
from video_jax.labels.annotations import Annotation, Collection, Span
from video_jax.labels.annotators import LabelSet
from video_jax.labels.text import MISSING, casefold_text, normalize_text
from video_jax.labels.timed_table import wrap_row_errors
from video_jax.limits import MAX_CLASSES
from video_jax.report.text import unescape_formula

log = logging.getLogger(__name__)

_SPLITS = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("test", "testing"), "test"),
    **dict.fromkeys(("val", "valid", "validate", "validation", "dev"), "validation"),
}
_SHEET_ERROR = re.compile(r"#[A-Z/0]+[!?]")  # such as #REF!
_JSON = re.compile(r"""[\[{]\s*["'{\[].*[\]}]|\[\s*\]|\{\s*\}""")
_MIN_REJECTED_LABELS = 10  # fewer rejected labels never count as divided annotation work
_WITH_TIMES = re.compile(r"[^;]+( [0-9]+\.[0-9]+){2}(;.*)?")  # as in Charades


@dataclasses.dataclass
class VideoLabels:
    """All the labels of one video."""

    name: str
    origin: str
    tags: set[str] = dataclasses.field(default_factory=set)
    spans: list[Span] = dataclasses.field(default_factory=list)
    split: str | None = None
    duration: float | None = None
    groups: set[str] = dataclasses.field(default_factory=set)
    # By annotator. With several, `tags` and `spans` are those of the majority.
    votes: dict[str, LabelSet] = dataclasses.field(default_factory=dict)


def _find_child(root: Path, name: str) -> Path | None:
    """Find the entry of `root` that is called `name`, in any letter case."""
    matches = sorted(path for path in root.glob("*") if path.name.lower() == name)
    return matches[-1] if matches else None


def find_labels(root: Path, name: str = "") -> Path | None:
    """Return the path `name`, relative to `root` or as given, or else the default label file."""
    if not name:
        return _find_child(root, "labels.csv") or _find_child(root, "labels.xlsx")
    path = Path(name).expanduser()
    if (match := next((p for p in (root / path, path) if p.exists()), None)) is None:
        raise InputError(f"config.data.labels: there is no {path}, here or in {root}")
    return match


def find_videos_directory(root: Path) -> Path:
    """Return `root/videos`, or `root` itself if it has none."""
    return _find_child(root, "videos") or root


def read_entries(root: Path, videos: Collection, directory: Path) -> list[VideoLabels]:
    """Read the labels of `videos` from a file in `root`, or from the layout of `directory`."""
    if (path := find_labels(root, videos.settings.labels)) is None:
        return read_directory_labels(videos.names, directory)
    entries = read_labels(path, videos)
    labelled = {entry.name for entry in entries}
    if unlabelled := sorted(videos.names - labelled):
        names = format_truncated_list(unlabelled)
        log.info("%s: has no row for %s, which will not be used.", path, names)
    return entries


def read_labels(path: Path, videos: Collection | None = None) -> list[VideoLabels]:
    """Read a label file, or a directory of them, into one entry per video, sorted by name."""
    videos = videos or Collection()
    files = formats.read_files(path, videos)
    spelling = _select_spellings(unescape_formula(a.label) for rows in files.values() for a in rows)
    entries: dict[str, VideoLabels] = {}
    file_by_video: dict[str, Path] = {}
    for file, annotations in files.items():
        for row in annotations:
            entry = entries.setdefault(row.video, VideoLabels(row.video, row.origin))
            with wrap_row_errors(row.origin):
                _add_annotation(entry, row, spelling)
        spans = (row for row in annotations if row.start is not None and not row.annotator)
        for name in sorted({row.video for row in spans}):
            if (other := file_by_video.setdefault(name, file)) != file:
                log.warning("%s has times in both %s and %s, and all count.", name, other, file)
    for annotations in files.values():
        if any(row.split for row in annotations):
            require_splits(entries[row.video] for row in annotations)
    _merge_overlaps(entries.values())
    _take_majorities(entries.values(), path)
    return [entries[name] for name in sorted(entries)]


def _merge_overlaps(entries: Iterable[VideoLabels]) -> None:
    merged_origins = []
    for vote in (vote for entry in entries for vote in entry.votes.values()):
        merged = annotators.merge_overlaps(vote.spans)
        kept_origins = {span.origin for span in merged}
        merged_origins += [span.origin for span in vote.spans if span.origin not in kept_origins]
        vote.spans[:] = merged
    if merged_origins:
        log.warning(
            "%s: overlaps another segment of its class, as %d rows do in all. Those that overlap"
            " count as one action. If they are by several annotators, add an annotator column.",
            merged_origins[0], len(merged_origins),
        )  # fmt: skip


def _take_majorities(entries: Iterable[VideoLabels], path: Path) -> None:
    """Set each entry's labels from its votes, and log the labels that the majority rejects."""
    rejected: list[str] = []
    names: set[str] = set()
    video_count = label_count = 0
    for entry in (entry for entry in entries if entry.votes):
        votes = list(entry.votes.values())
        majority = annotators.take_majority(votes)
        entry.tags, entry.spans = majority.tags, sorted(majority.spans, key=lambda s: s.start)
        if len(votes) > 1:
            tags = [t for v in votes for t in v.tags - {span.label for span in v.spans}]
            rejected += [span.origin for span in annotators.find_rejected_spans(votes, majority)]
            rejected += [f"{tag} in {entry.name}" for tag in tags if tag not in majority.tags]
            video_count += 1
            names |= entry.votes.keys()
            label_count += len(tags) + sum(len(vote.spans) for vote in votes)
    voters = format_truncated_list([name or "unnamed" for name in sorted(names)], 10)
    summary = f"{path}: {video_count} videos have several annotators ({voters}), whose majority"
    examples = format_truncated_list(rejected, 3)
    outcome = f"rejects {len(rejected)} of their {label_count} labels ({examples})"
    if len(rejected) >= _MIN_REJECTED_LABELS and 4 * len(rejected) > 3 * label_count:
        raise InputError(
            f"{summary} {outcome}. If they divided the classes or the time among them, remove the"
            " annotator column, so that every label counts."
        )
    if video_count:
        log.info("%s %s.", summary, outcome if rejected else "is the ground truth")


def _add_annotation(entry: VideoLabels, row: Annotation, spelling: Mapping[str, str]) -> None:
    label = _normalize_label(unescape_formula(row.label), spelling)
    if not label and row.start is not None:
        raise ValueError(
            "the row has a time but no label. Fill it in on every row, or write `background`"
        )
    if label or row.annotator:  # an annotator's row with no label is a vote for background
        annotator = casefold_text(row.annotator)
        vote = entry.votes.setdefault(annotator, LabelSet(set(), [], row.vote_weight))
        vote.tags.update(filter(None, [label]))
        if row.start is not None and row.end is not None:
            vote.spans.append(Span(label, row.start, row.end, row.origin))
    if (duration := row.duration) is not None:
        if duration == 0:
            raise ValueError("the duration is 0")
        if entry.duration not in (None, duration):
            raise ValueError(
                f"{entry.name} lasts {duration:g} s here and {entry.duration:g} s above"
                " (duration is the whole video's, unless it is each segment's length throughout)"
            )
        entry.duration = duration
    set_split_and_group(entry, row.split, row.group)


def _normalize_label(text: str, spelling: Mapping[str, str]) -> str:
    key = casefold_text(text)
    if key in MISSING or _SHEET_ERROR.fullmatch(text):
        raise ValueError(
            f"the label {text!r} could mean unknown. Leave it empty if nothing happens in the"
            " video, or else delete the row"
        )
    if _JSON.fullmatch(text) or _WITH_TIMES.fullmatch(text):
        raise ValueError(
            f"the label {text[:60]!r} holds a list or JSON. Give each label or segment a row of"
            " its own; from Label Studio, export JSON"
        )
    items = [item.strip() for item in re.split("[,;|]", key)]
    if len(items) > 1 and all(item and item in spelling for item in items):
        raise ValueError(f"{text!r} lists several labels: give each a row of its own")
    return spelling[key]


def set_split_and_group(entry: VideoLabels, split: str, group: str) -> None:
    """Set `split` and add `group` on `entry`. Raise ValueError for an unknown or second split."""
    if group:
        entry.groups.add(casefold_text(group))
    if split:
        if (name := _SPLITS.get(casefold_text(split))) is None:
            raise ValueError(f"the split {split!r} is not train, validation or test")
        if entry.split not in (None, name):
            raise ValueError(f"{entry.name} is in both the {entry.split} and the {name} split")
        entry.split = name


def require_splits(entries: Iterable[VideoLabels]) -> None:
    """Raise InputError if an entry has no split. Call it for a file that assigns splits."""
    if lacking := next((entry for entry in entries if entry.split is None), None):
        raise InputError(f"{lacking.origin}: {lacking.name} has no split, but other videos do")


def _select_spellings(labels: Iterable[str]) -> dict[str, str]:
    """Map each casefolded label to its most frequent spelling, which names the class."""
    counts = collections.Counter(labels)
    return {casefold_text(label): label for label in sorted(counts, key=lambda s: (counts[s], s))}


def read_directory_labels(names: Iterable[str], directory: Path) -> list[VideoLabels]:
    """Tag each video `<label>/<name>`, or `<split>/<label>/<name>`, with its directory name."""
    paths = {name: name.split("/") for name in sorted(names)}
    in_splits = [path for path in paths.values() if path[1:] and casefold_text(path[0]) in _SPLITS]
    others = [path for path in paths.values() if casefold_text(path[0]) not in _SPLITS]
    # `train` beside `bus` is a class, unless it alone has subdirectories.
    has_classes = any(path[2:] for path in in_splits) and not any(path[2:] for path in others)
    depth = int(has_classes or len({path[0] for path in in_splits}) > 1)
    if misplaced := [
        name
        for name, path in paths.items()
        if len(path) < depth + 2 or (depth and casefold_text(path[0]) not in _SPLITS)
    ]:
        raise InputError(
            f"with no labels.csv, tags come from {directory}/{'<split>/' * depth}<label>/<name>,"
            f" but these are in no such directory: {format_truncated_list(misplaced)}. Name"
            " another label file with --config.data.labels."
        )
    spelling = _select_spellings(normalize_text(path[depth]) for path in paths.values())
    entries = []
    for name, path in paths.items():
        tag = spelling[casefold_text(normalize_text(path[depth]))]
        split = _SPLITS[casefold_text(path[0])] if depth else None
        entries.append(VideoLabels(name, str(directory / name), {tag}, split=split))
    return entries


def list_class_names(entries: Iterable[VideoLabels], source: Path) -> tuple[str, ...]:
    """Return the sorted class names. Raise InputError for none, or more than `MAX_CLASSES`."""
    names = sorted({tag for entry in entries for tag in entry.tags}, key=str.casefold)
    if not names:
        raise InputError(f"{source}: no video has a label")
    if len(names) > MAX_CLASSES:
        raise InputError(f"{source}: {len(names)} classes, above the limit of {MAX_CLASSES}")
    return tuple(names)


def get_trained_indices(names: Sequence[str], trained: Sequence[str], source: object) -> list[int]:
    """Return the index in `trained` of each of `names`. Errors are prefixed with `source`."""
    index = {casefold_text(name): label for label, name in enumerate(trained)}
    if unknown := [name for name in names if casefold_text(name) not in index]:
        listing = format_truncated_list(unknown)
        raise InputError(f"{source}: the run was not trained on the classes {listing}")
    return [index[casefold_text(name)] for name in names]
