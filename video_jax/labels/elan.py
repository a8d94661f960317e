"""Reading and writing ELAN's `.eaf` files, and reading its tab-delimited text."""

import collections
import logging
import mimetypes
import os
import re
import urllib.parse
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path, PurePosixPath

from video_jax.errors import InputError, format_truncated_list, wrap_read_errors
from video_jax.labels.annotations import Annotation, Collection, LabelledVideo
from video_jax.labels.table_reader import reject_free_text
from video_jax.labels.tables import Table, check_size
from video_jax.labels.text import casefold_text, normalize_text
from video_jax.media.sources import VIDEO_SUFFIXES
from video_jax.report.text import replace_control_characters

log = logging.getLogger(__name__)

_TIME_HEADINGS = "Begin Time", "End Time", "Duration"
_FORMATS = {  # of a time in ELAN's text, as its headings name them
    "hh:mm:ss.ms": re.compile(r"[0-9]+:[0-9]{2}:[0-9]{2}[.,][0-9]+"),
    "ss.msec": re.compile(r"[0-9]+[.,][0-9]+"),
    "msec": re.compile(r"[0-9]+"),
    "PAL": re.compile(r"[0-9]+(:[0-9]{2}){3}"),
}


def read_file(path: Path, videos: Collection) -> Iterator[Annotation]:
    """Yield a segment for each annotation. One with no value is labelled by its tier's name."""
    from pympi import Eaf

    check_size(path)
    with wrap_read_errors(path, "an ELAN file"):
        document = Eaf(str(path.absolute()), suppress_version_warning=True)
        video, origin_ms = _select_video(document.get_linked_files(), path, videos)
    nonempty = [name for name, (aligned, refs, *_) in document.tiers.items() if aligned or refs]
    names = [name for name in nonempty if not document.tiers[name][2].get("PARENT_REF")]
    if requested := set(map(casefold_text, videos.settings.label_columns)):
        if not requested & set(map(casefold_text, document.tiers)):
            available = format_truncated_list(nonempty, 30)
            raise InputError(f"{path}: has no requested tier, only {available}")
        names = [name for name in nonempty if casefold_text(name) in requested]
    with wrap_read_errors(path, "an ELAN file"):  # pympi resolves references only here
        tiers = {name: document.get_annotation_data_for_tier(name) for name in names}
    if not requested:
        reject_free_text(path, {name: [a[2] for a in entries] for name, entries in tiers.items()})
        if dependent := [name for name in nonempty if name not in names]:
            listing = format_truncated_list(dependent)
            log.warning("%s: ignoring the dependent tiers %s.", path, listing)
    annotators = {name: document.tiers[name][2].get("ANNOTATOR") or "" for name in tiers}
    labels_by_annotator: dict[str, set[str]] = collections.defaultdict(set)
    for name, annotations in tiers.items():
        labels_by_annotator[annotators[name]] |= {casefold_text(a[2] or name) for a in annotations}
    # Annotators who share no label have divided the tiers among them, and do not vote.
    is_vote = bool(set.intersection(*labels_by_annotator.values() or [set()]))
    yield Annotation(str(path), video)
    for name, annotations in tiers.items():
        origin = f"{path}, tier {name}"
        for start, end, value, *_ in annotations:
            if start is None or end is None or not 0 <= start + origin_ms <= end + origin_ms:
                raise InputError(f"{origin}: {value!r} is not aligned with the video's time")
            seconds = (start + origin_ms) / 1000, (end + origin_ms) / 1000
            label = normalize_text(value) or normalize_text(name)
            yield Annotation(origin, video, label, *seconds, annotator=annotators[name] * is_vote)


def _select_video(
    media: Sequence[Mapping[str, str]], path: Path, videos: Collection
) -> tuple[str, int]:
    """Return the video that a file annotates, and its time origin in milliseconds."""
    linked = []
    for descriptor in media:
        url = PurePosixPath(_decode_url(descriptor["MEDIA_URL"], videos))
        name = videos.match_video(str(url.with_suffix("")), str(path))
        is_video = url.suffix.lower() in VIDEO_SUFFIXES
        linked.append((name in videos.names, is_video, name, int(descriptor.get("TIME_ORIGIN", 0))))
    is_known, _, name, origin = max(linked or [(False, False, path.stem, 0)], key=lambda m: m[:2])
    return name if is_known else videos.find_by_file_name(path) or name, origin


def _decode_url(url: str, videos: Collection) -> str:
    """Percent-decode `url` unless it matches a video: ELAN does not encode, but other tools do."""
    return url if videos.find_video(url) else urllib.parse.unquote(url)


def find_linked_video(table: Table, videos: Collection) -> str:
    """Return the video that the comment lines above an export name, or "" if there is none."""
    for _, cells in table.above:
        if match := re.match(r"#(file:.*?) -- offset: (-?[0-9]+)", " ".join(cells)):
            name = videos.match_video(_decode_url(match[1], videos), table.source)
            if name in videos.names and int(match[2]):
                raise InputError(
                    f"{table.source}: the video has an offset, which the times may or may not"
                    " include. Use the .eaf file."
                )
            if name in videos.names:
                return name
    return ""


def add_headings(table: Table, tiers: Sequence[str]) -> Table | None:
    """Return ELAN's headerless text export with a header added, or None for any other table.

    A row has a tier, an optional participant, the start, end and optional duration in one or more
    formats, the value, and an optional file. A non-empty `tiers` filters the rows.
    """
    all_lines = (*table.above, table.header, *table.below)
    lines = [(n, cells) for n, cells in all_lines if any(cells[2:]) and cells[0][:1] != "#"]
    if not lines:
        return None
    width = max(len(cells) for _, cells in lines)
    lines = [(n, cells + [""] * (width - len(cells))) for n, cells in lines]
    formats = [_detect_time_format([cells[i] for _, cells in lines]) for i in range(width)]
    start = 1 if formats[1] else 2
    for count, repeats in ((c, r) for r in (3, 2) for c in range(1, len(_FORMATS) + 1)):
        units, stop = formats[start : start + count], start + count * repeats
        if all(units) and len(set(units)) == count and formats[start:stop] == units * repeats:
            break
    else:
        return None
    if not stop < width <= stop + 3:
        return None
    times = [f"{name} - {unit}" for name in _TIME_HEADINGS for unit in units]
    headings = [*["Tier", "Participant"][:start], *times[: stop - start], "label", "File", "Path"]
    if not (requested := set(map(casefold_text, tiers))):
        values = collections.defaultdict(list)
        for _, cells in lines:
            values[cells[0]].append(cells[stop])
        reject_free_text(table.source, values)
    below = [
        (n, [*cells[start:stop], cells[stop] or cells[0], *cells[stop + 1 :]])
        for n, cells in lines
        if not requested or casefold_text(cells[0]) in requested
    ]
    return table._replace(above=[], header=(lines[0][0], headings[start:width]), below=below)


def _detect_time_format(cells: Sequence[str]) -> str:
    return next((name for name, form in _FORMATS.items() if all(map(form.fullmatch, cells))), "")


def format_eaf(video: LabelledVideo, classes: Sequence[str], directory: Path) -> str:
    """Return an `.eaf` file of `video`, to be saved in `directory`, with `classes` as tiers."""
    from pympi.Elan import Eaf, to_string

    document = Eaf(author="woad-jax")
    document.remove_tier("default")
    path = video.path.absolute()
    relative = Path(os.path.relpath(path, directory)) if path.drive == directory.drive else path
    # ELAN does not decode percent escapes.
    url = f"file:///{path.as_posix().removeprefix('/')}"
    mime = mimetypes.guess_type(path)[0] or "unknown"
    urls = map(replace_control_characters, (url, f"./{relative.as_posix()}"))
    document.add_linked_file(*urls, mime)
    for name in classes:
        document.add_tier(name)
    for label, start, end in video.segments:
        start_ms = round(1000 * start)
        document.add_annotation(label, start_ms, max(round(1000 * end), start_ms + 1), label)
    document.add_property("lastUsedAnnotationId", document.maxaid)  # ELAN's ID counter
    return f'<?xml version="1.0" encoding="UTF-8"?>\n{to_string(document)}'
