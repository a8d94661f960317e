"""Reading lists of `path label` with no header, as mmaction2 and UCF101 have them."""

import collections
import logging
import re
from collections.abc import Mapping, Sequence
from pathlib import Path, PurePosixPath

from video_jax.errors import InputError
from video_jax.labels import columns
from video_jax.labels.annotations import Annotation, Collection
from video_jax.labels.tables import read_text_lines
from video_jax.labels.text import normalize_text
from video_jax.labels.times import is_number
from video_jax.media.sources import VIDEO_SUFFIXES

log = logging.getLogger(__name__)

_SEPARATORS = ' ,;|"'
_SEPARATOR_RUN = re.compile(f"[{_SEPARATORS}]+|$")
_CLASS_TABLE = re.compile(r"(?i)(.*_)?(classind|label_?map(_.*)?|mapping|classes)\.txt")
_SPLIT_IN_NAME = re.compile(r"(?i)(?<![a-z])(train|test|val)(?:ing|id|idation)?(?:list)?(?![a-z])")
_MAX_LINE_LENGTH = 4096


def is_class_table(path: Path) -> bool:
    """Return whether a file is named like a table of class names, such as `classInd.txt`."""
    return bool(_CLASS_TABLE.fullmatch(path.name))


def get_split_in_name(path: Path) -> str:
    """Return the split that a list is named after, as `trainlist01.txt` is, or else ""."""
    match = _SPLIT_IN_NAME.search(path.stem)
    return match[1].lower() if match else ""


def read_list(
    path: Path, lines: Sequence[tuple[int, str]], videos: Collection, split: str
) -> list[Annotation] | None:
    """Return a tag for each line, or None if most lines are not a video and one label.

    Args:
        path: The file, for messages and to find a table of class names beside it.
        lines: Each line's number and text.
        videos: The videos that lines may name.
        split: The split of every video, or "".
    """
    texts = {n: text for n, line in lines if (text := normalize_text(line).strip(_SEPARATORS))}
    pairs = {n: pair for n, text in texts.items() if (pair := _parse_line(text, videos))}
    if 2 * len(pairs) < len(texts) or not pairs:
        return None
    first_line = min(pairs)
    for line_number, text in texts.items():
        if line_number not in pairs and line_number > first_line and not text.startswith("#"):
            raise InputError(
                f"{path}, line {line_number}: expected a video and one label, got {text!r}"
            )
    titles = [t for n, t in texts.items() if n < first_line]
    if titles := [t for t in titles if not columns.has_columns(_SEPARATOR_RUN.split(t), ["video"])]:
        log.info("%s: skipping the title %r.", path, " / ".join(titles)[:100])
    class_names = _find_class_names(path, list(pairs.values()), videos.settings.encoding)
    annotations = []
    for line_number, (video_path, label) in pairs.items():
        origin = f"{path}, line {line_number}"
        if class_names and label.isdecimal() and int(label) not in class_names:
            raise InputError(f"{origin}: the table of class names has no class {label}")
        name = class_names[int(label)] if class_names and label.isdecimal() else label
        video = videos.match_video(video_path, origin)
        annotations.append(Annotation(origin, video, name, split=split))
    return annotations


def _parse_line(text: str, videos: Collection) -> tuple[str, str] | None:
    """Split a line after its video. A line with no label has that of the video's directory."""
    if len(text) > _MAX_LINE_LENGTH:
        return None
    for separator in reversed(list(_SEPARATOR_RUN.finditer(text))):
        video_path, label = text[: separator.start()], text[separator.end() :]
        name = videos.find_video(video_path)
        if not (name or PurePosixPath(video_path).suffix.lower() in VIDEO_SUFFIXES):
            continue
        first_word, *other_words = _SEPARATOR_RUN.split(video_path)[:-1]
        if other_words and is_number(first_word) and not (name or "").startswith(first_word):
            return None  # such as `index class path`
        if not label:
            return (video_path, name.split("/")[-2]) if name and "/" in name else None
        words = label.split()
        is_one_label = len(words) == 1 or not any(map(is_number, words))
        return (video_path, label) if is_one_label and not re.search("[,;|]", label) else None
    return None


def _find_class_names(
    path: Path, pairs: Sequence[tuple[str, str]], encoding: str
) -> Mapping[int, str]:
    """Name numeric labels from a table beside the list, or else after the videos' directories."""
    if not (numbered := [(video, int(label)) for video, label in pairs if label.isdecimal()]):
        return {}
    if table_path := min(filter(is_class_table, path.parent.iterdir()), default=None):
        log.info("%s: taking the class names from %s.", path, table_path.name)
        return _read_class_table(table_path, encoding)
    directories = collections.defaultdict(set)
    for video_path, class_index in numbered:
        directories[class_index].add(PurePosixPath(video_path.replace("\\", "/")).parent.name)
    names = {index: min(names) for index, names in directories.items() if len(names) == 1}
    is_one_to_one = len(set(names.values()) - {""}) == len(directories) > 1
    return names if is_one_to_one else {}


def _read_class_table(path: Path, encoding: str) -> dict[int, str]:
    """Read lines of `index name`, or of a name alone, in which case the first has index 0."""
    lines = list(filter(None, map(normalize_text, read_text_lines(path, encoding))))
    matches = [re.fullmatch(r"([0-9]{1,9})[ ,;:]+(.+)", line) for line in lines]
    if all(matches):
        return {int(match[1]): match[2] for match in matches if match}
    return dict(enumerate(lines))
