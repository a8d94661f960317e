"""Matching a table's headings to canonical column names and time units."""

import functools
import itertools
import re
from collections.abc import Sequence
from typing import NamedTuple

from video_jax.labels.text import casefold_text
from video_jax.labels.times import UNITS, UNKNOWN_UNIT

# Aliases of each column. For `video` and `fps`, an earlier alias takes precedence.
_SYNONYMS = {
    "video": (
        "videos", "video id", "video file", "video path", "media file", "media file path", "file",
        "filename", "file path", "filepath", "path", "clip", "clip id", "media", "recording",
    ),
    "label": (
        "labels", "class", "action", "tag", "tags", "category", "behavior", "behaviour",
        "annotation", "activity", "event",
    ),
    "start": ("begin", "beginning", "onset", "from", "first", "in"),
    "end": ("stop", "offset", "finish", "to", "until", "last", "out"),
    "duration": ("dur",),
    "total": (
        "video duration", "video length", "total length", "total duration", "media duration",
    ),
    "fps": ("frame rate", "framerate", "fps frame s"),
    "split": ("subset",),
    "group": ("person", "participant", "subject", "room", "camera"),
    "annotator": (
        "annotator id", "rater", "rater id", "observer", "observer id", "coder", "coder id",
        "labeler", "labeller", "scorer", "worker", "worker id", "annotated by", "labeled by",
        "labelled by",
    ),
}  # fmt: skip
_UNIT_OF_WORD = {
    **dict.fromkeys(("h", "hh", "hr", "hrs", "hour", "hours"), "h"),
    **dict.fromkeys(("m", "mm", "min", "mins", "minute", "minutes"), "min"),
    **dict.fromkeys(("s", "ss", "sec", "secs", "second", "seconds"), "s"),
    **dict.fromkeys(("ms", "msec", "msecs", "millis", "millisecond", "milliseconds"), "ms"),
    **dict.fromkeys(("frame", "frames"), "frames"),
    **dict.fromkeys(("pal", "ntsc", "smpte", "ff"), UNKNOWN_UNIT),
}
_UNIT_WORDS = set(_UNIT_OF_WORD)
_ORDINAL_WORDS = {"number", "index", "idx", "no"}  # these count frames or steps, and not seconds
_POINT_WORDS = {"time", "timestamp", "t", "frame"}  # alone, these head a column of points
_FILLER = _UNIT_WORDS | _POINT_WORDS | _ORDINAL_WORDS | {"at", "of"}
_BRACKETED = re.compile(r"[(\[].*[)\]]")
# These are ambiguous, so any other alias of the same column takes precedence.
_AMBIGUOUS = {"annotation", "activity", "event", "from", "to", "first", "last", "in", "out"}
_QUALIFIERS = {"segment", "action", "event", "activity"}  # as in `action start`
_TIME_NAMES = ("start", "end", "duration", "length", "total", "time")
_TIME_WORDS = {*_UNIT_WORDS, *_POINT_WORDS, *_SYNONYMS["start"], *_SYNONYMS["end"], "start", "end"}
_TIME_WORDS -= {"h", "m", "mm"}  # alone, these are sizes
_COUNTS = {"count", "num", "n", "total", "rate"}
_WORD_BOUNDARY = re.compile(
    r"(?<=[a-z])(?=[A-Z])|(?i:(?:(?<=start)|(?<=begin)|(?<=end)|(?<=stop))(?=time|frame|sec|ms))"
    r"|(?i:(?<=\bt)(?=start|end|stop))"
)


class Column(NamedTuple):
    """A column's index in its table, and the unit that its heading states, if any."""

    position: int
    unit: str = ""  # one of `times.UNITS`


@functools.lru_cache(4096)
def split_words(heading: str) -> tuple[str, ...]:
    """Return the words of a heading, such as `start` and `time` for `StartTime`."""
    spaced = casefold_text(_WORD_BOUNDARY.sub(" ", heading[:100]))
    return tuple(re.findall(r"[^\W\d_]+|\d+", spaced))


def match_columns(headings: Sequence[str], names: Sequence[str]) -> dict[str, Column]:
    """Return the column for each of `names`. Raise ValueError if two `headings` rank equally."""
    ranked: dict[str, list[tuple[tuple[int, ...], Column]]] = {}
    for index, heading in enumerate(headings):
        if (meaning := _classify_heading(heading, names)) is not None:
            name, rank = meaning
            column = Column(index, get_unit(heading) if name in _TIME_NAMES else "")
            priority = column.unit == UNKNOWN_UNIT, rank, UNITS.index(column.unit)
            ranked.setdefault(name, []).append((priority, column))
    matched = {}
    for name, options in ranked.items():
        (top, best), *others = sorted(options)
        rival = next((column for other, column in others if other == top), None)
        if rival and name != "group":
            pair = " and ".join(repr(headings[column.position]) for column in (best, rival))
            raise ValueError(f"the columns {pair} are both read as {name!r}: rename one")
        if not (rival and name == "group"):  # of a person and a room, neither is the group
            matched[name] = best
    return matched


def has_columns(headings: Sequence[str], required: Sequence[str]) -> bool:
    """Return whether `headings` has a match for each of the `required` column names."""
    meanings = (_classify_heading(heading, required) for heading in headings)
    return {meaning[0] for meaning in meanings if meaning} == set(required)


def is_time_heading(heading: str) -> bool:
    """Return whether `heading` suggests a time within a video."""
    words = set(split_words(heading))
    return bool(words & _TIME_WORDS) and not words & _COUNTS


def _classify_heading(heading: str, names: Sequence[str]) -> tuple[str, int] | None:
    """Return the item of `names` that `heading` matches, and a rank: 0 for an exact match."""
    words = split_words(heading)
    core = [word for word in words if word not in _FILLER]
    if len(core) > 1 or (core == ["in"] and words[0] != "in"):
        core = [word for word in core if word != "in"]
    if set(core) & {"start", "end", *_SYNONYMS["start"], *_SYNONYMS["end"]}:
        core = [word for word in core if word not in _QUALIFIERS]
    # Filler words are ignored only for time columns: `action time` is not a label column.
    text_key = " ".join(word for word in words if word != "name")
    time_key = " ".join(core) or ("time" if _POINT_WORDS & set(words) else "")
    if text_key in names:
        return text_key, 0
    if "frame" in names and time_key == "time" and "frame" in words:
        return "frame", 0
    for name in names:
        aliases = (name, *_SYNONYMS.get(name, ()))
        if (text := time_key if name in _TIME_NAMES else text_key) in aliases:
            if name in ("video", "fps"):
                return name, aliases.index(text)
            return name, (text != name or name == "time") + (text in _AMBIGUOUS)
    if (unbracketed := _BRACKETED.sub("", heading[:100])) != heading[:100]:  # an unknown unit
        return _classify_heading(unbracketed, [name for name in names if name in _TIME_NAMES])
    return None


def get_unit(heading: str) -> str:
    """Return the unit that the heading of a time column states, as one of `times.UNITS`."""
    text, words = casefold_text(heading[:100]), split_words(heading)
    units = list(dict.fromkeys(_UNIT_OF_WORD[word] for word in words if word in _UNIT_OF_WORD))
    if "frames" in units and len(units) > 1:  # as in `frame time (s)`
        units.remove("frames")
    if units[-2:] == ["s", "ms"]:  # ELAN's `ss.msec`
        units.pop()
    brackets = "".join(_BRACKETED.findall(text))
    if "%" in text or set(split_words(brackets)) - _FILLER - {"in"}:
        return UNKNOWN_UNIT
    if not units:
        return UNKNOWN_UNIT if _ORDINAL_WORDS & set(words) else ""
    is_dotted = any(
        re.search(rf"\b{left}[.,]{right}\b", text) and _UNIT_OF_WORD.get(left) == units[0]
        for left, right in itertools.pairwise(words)
    )
    unit = ("." if is_dotted else ":").join(units)
    return unit if unit in UNITS else UNKNOWN_UNIT
