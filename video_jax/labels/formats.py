"""Selecting a label file's reader or writer by its suffix."""

import csv
import io
import logging
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from video_jax.errors import InputError, format_truncated_list
from video_jax.files import list_visible_files, write_json, write_text
from video_jax.labels import boris, elan, label_studio, path_list, table_reader
from video_jax.labels.annotations import Annotation, Collection, LabelledVideo
from video_jax.labels.tables import read_tables
from video_jax.labels.workbooks import WORKBOOK_SUFFIXES
from video_jax.media.sources import FEATURE_SUFFIXES, IMAGE_SUFFIXES, VIDEO_SUFFIXES
from video_jax.output_provenance import find_free_path
from video_jax.report.text import escape_formula, replace_control_characters

log = logging.getLogger(__name__)

_TABLE_SUFFIXES = (".csv", ".tsv", ".txt", ".tab", *WORKBOOK_SUFFIXES)
_SUFFIXES = (*_TABLE_SUFFIXES, ".eaf", ".json")
_OTHER_SUFFIXES = {*FEATURE_SUFFIXES, *IMAGE_SUFFIXES, *VIDEO_SUFFIXES, ".pfsx"}  # never labels
_OUTPUT_SUFFIXES = (".csv", ".eaf", ".json")
_FORMATS_HELP = (
    "labels come from a table (.csv, .tsv, .txt, .xlsx or .ods) with the columns video and label,"
    " from a list of `path label`, from an export of BORIS, from ELAN's .eaf or text, or from"
    " Label Studio's .json"
)


def read_files(path: Path, videos: Collection) -> dict[Path, list[Annotation]]:
    """Read a label file in any supported format, or each one in a directory."""
    files = _list_label_files(path) if path.is_dir() else [path]
    splits = {file: path_list.get_split_in_name(file) for file in files}
    has_splits = len(set(splits.values()) - {""}) > 1
    return {file: list(_read_file(file, videos, splits[file] * has_splits)) for file in files}


def _list_label_files(directory: Path) -> list[Path]:
    files = [
        file
        for file in list_visible_files(directory)
        if file.suffix.lower() not in _OTHER_SUFFIXES and not path_list.is_class_table(file)
        if not file.name.startswith("~$")  # Excel's lock file
        if file.name != "store.json" and not file.with_suffix(".npy").exists()  # store metadata
    ]
    if not (label_files := [file for file in files if file.suffix.lower() in _SUFFIXES]):
        raise InputError(f"{directory}: holds no label file; {_FORMATS_HELP}.")
    interfaces = {file.with_suffix(".xml") for file in label_files if file.suffix == ".json"}
    if unread := sorted(set(files) - set(label_files) - interfaces):
        log.warning("Ignoring %s: %s.", format_truncated_list(unread), _FORMATS_HELP)
    return label_files


def _read_file(path: Path, videos: Collection, list_split: str) -> Iterable[Annotation]:
    if (suffix := path.suffix.lower()) not in _SUFFIXES:
        raise InputError(f"{path}: is of no known kind; {_FORMATS_HELP}.")
    videos.begin_file()
    if reader := {".eaf": elan.read_file, ".json": label_studio.read_file}.get(suffix):
        return reader(path, videos)
    return _read_tables(path, videos, list_split)


def _read_tables(path: Path, videos: Collection, list_split: str) -> Iterator[Annotation]:
    settings = videos.settings

    def is_header(cells: list[str]) -> bool:
        return boris.is_header(cells) or table_reader.is_header(cells, settings.label_columns)

    for table in read_tables(path, is_header, settings.encoding):
        if boris.is_header(table.headings):
            yield from boris.read_table(table, videos)
            continue
        video = elan.find_linked_video(table, videos)
        if not is_header(table.headings):
            export = elan.add_headings(table, settings.label_columns)
            if export and (video or videos.find_by_file_name(path) or "File" in export.headings):
                table = export
            elif not any(table.headings[2:]) or table.lacks_header:
                lines = [(n, "\t".join(c)) for n, c in (*table.above, table.header, *table.below)]
                lines = list(enumerate(table.texts, 1)) or lines
                if tags := path_list.read_list(path, lines, videos, list_split):
                    yield from tags
                    continue
        yield from table_reader.read_table(table, path, videos, video)


def list_output_files(path: Path, stems: Sequence[str]) -> list[Path]:
    """Return the files that `write_labels` makes for the videos `stems`. Raise if any exists.

    An ELAN file holds one video, and Label Studio needs a labeling interface beside its tasks.
    """
    suffix = path.suffix.lower()
    if suffix not in _OUTPUT_SUFFIXES:
        raise InputError(f"{path}: must end in .csv, .eaf (ELAN) or .json (Label Studio)")
    files = [path, path.with_suffix(".xml")] if suffix == ".json" else [path]
    if suffix == ".eaf" and len(stems) > 1:
        files = [path.with_name(f"{path.stem}.{stem}{path.suffix}") for stem in stems]
    if existing := next((file for file in files if file.exists()), None):
        raise InputError(f"{existing}: exists, and may hold corrections. Choose another name.")
    return files


def write_labels(
    files: Sequence[Path],
    videos: Sequence[LabelledVideo | None],
    classes: Sequence[str],
    steps_per_second: float,
) -> None:
    """Write `videos` to `files`, in the format of their suffix, skipping each that is None.

    `classes` are the ELAN tiers or Label Studio labels. `steps_per_second` sets the latter's rate.
    """
    path = files[0]
    if path.suffix.lower() != ".csv":  # XML can't hold control characters
        classes = list(map(replace_control_characters, classes))
        videos = [video and _sanitize_labels(video) for video in videos]
    present = [video for video in videos if video]
    if path.suffix.lower() == ".eaf":
        for file, video in zip(files, videos, strict=True):
            if video:
                document = elan.format_eaf(video, classes, file.absolute().parent)
                write_text(find_free_path(file), document)
    elif path.suffix.lower() == ".json":
        write_json(find_free_path(path), label_studio.make_tasks(present, steps_per_second))
        write_text(find_free_path(files[1]), label_studio.format_labeling_config(classes))
    else:
        table = csv.writer(text := io.StringIO())
        table.writerow(["video", "label", "start", "end"])
        for name, _, segments in present:
            rows: list[tuple] = [(escape_formula(label), *times) for label, *times in segments]
            table.writerows((escape_formula(name), *row) for row in rows or [("", "", "")])
        bom = "" if text.getvalue().isascii() else "\ufeff"  # Excel detects UTF-8 only by it
        write_text(find_free_path(path), bom + text.getvalue())


def _sanitize_labels(video: LabelledVideo) -> LabelledVideo:
    segments = [(replace_control_characters(c), start, end) for c, start, end in video.segments]
    return video._replace(segments=segments)
