"""Parsing times in the formats of users and spreadsheets."""

import re
import unicodedata
from collections.abc import Iterable, Sequence

from video_jax.limits import MAX_SECONDS

UNKNOWN_UNIT = "unknown"
# The units that a heading can state, most precise first. "" means that it states none.
UNITS = (
    "s", "", "ms", "h:min:s", "min:s", "h.min.s", "min.s", "min", "h:min", "h.min", "h", "frames",
    UNKNOWN_UNIT,
)  # fmt: skip
SECONDS_PER_UNIT = {"": 1.0, "ms": 0.001, "s": 1.0, "min": 60.0, "h": 3600.0}

_NUMBER = r"(?:[0-9]+(?:[.,][0-9]*)?|[.,][0-9]+)"
_CLOCK = re.compile(rf"(?:([0-9]+):)?([0-9]+):({_NUMBER})")
_DOTTED_CLOCK = re.compile(r"[0-9]+([.,][0-9]{1,2}){0,2}")
_WITH_UNITS = re.compile(
    rf"(?:({_NUMBER})h(?:ours?|rs?)?)?(?:({_NUMBER})m(?:in(?:ute)?s?)?)?"
    rf"(?:({_NUMBER})s(?:ec(?:ond)?s?)?)?(?:({_NUMBER})ms)?"
)
_DECIMAL = re.compile(rf"{_NUMBER}(?:e[-+]?[0-9]{{1,2}})?")
_GROUPED = re.compile(r"[1-9][0-9]{0,2}([.,'’])[0-9]{3}(?:\1[0-9]{3})*(?:(?!\1)[.,][0-9]*)?")
_AMBIGUOUS = re.compile(r"[1-9][0-9]{0,2}([.,])[0-9]{3}")  # a fraction, or thousands


def find_decimal_marks(cells: Sequence[str], separator: str) -> set[str]:
    """Return the decimal marks that a file's unambiguous times use."""
    texts = (text for text in map(_normalize_cell, cells) if not _AMBIGUOUS.fullmatch(text))
    matches = (re.search(r"([.,])[0-9]+$", text) for text in texts)
    # With no such time, use the separator: semicolons imply decimal commas.
    uses_commas = separator == ";" and not any("." in cell for cell in cells)
    return {match[1] for match in matches if match} or {"," if uses_commas else "."}


def is_number(cell: str) -> bool:
    """Return whether a cell is a number or a clock time, with any sign and decimal mark."""
    return bool(re.fullmatch(r"[-+]?[0-9.,:]*[0-9](?:[eE][-+]?[0-9]+)?", cell))


def parse_time(cell: str, decimal_points: set[str], unit: str) -> float:
    """Return a cell's time in seconds, or raise ValueError.

    Args:
        cell: The text of the cell. A unit in it, as in `5 s`, takes precedence.
        decimal_points: The decimal marks of the file.
        unit: The unit in the column's heading: one of `UNITS`, but not frames or unknown.
    """
    fields, text = re.split("[:.]", unit), _normalize_cell(cell)
    if "." in unit and _DOTTED_CLOCK.fullmatch(text):
        leading, *others = re.split("[.,]", text)
        if len(others) < len(fields):  # a spreadsheet saves 1.30 as 1.3, and 2.00 as 2
            others += [""] * (len(fields) - 1 - len(others))
            text = ":".join([leading, *(other.ljust(2, "0") for other in others)])
    if fields[0] == "h" and fields[-1] != "s" and text.count(":") == 1:
        text += ":00"
    is_seconds = fields[-1] == "s" and text.isdecimal() and len(text) < 3 and int(text) < 60
    if len(fields) > 1 and _DECIMAL.fullmatch(text) and not (is_seconds or text == "0"):
        raise ValueError(f"{cell!r} is not a time in {unit}, the unit of its column")
    try:
        return parse_seconds(text, decimal_points, SECONDS_PER_UNIT[fields[-1]])
    except ValueError as error:
        raise ValueError(str(error).replace(repr(text), repr(cell))) from None


def parse_seconds(cell: str, decimal_points: set[str], unit: float = 1.0) -> float:
    """Read `65.5`, `65,5`, `1:05.5`, `00:01:05.5`, `65.5 s` or `1m 5.5s`; else raise ValueError.

    `decimal_points` are the file's decimal marks, which determine whether `1,500` is a fraction.
    A bare number in `cell` is a multiple of `unit` seconds.
    """
    text = _normalize_cell(cell)
    if (match := _AMBIGUOUS.fullmatch(text)) and unit < 1 and match[1] not in decimal_points:
        text = text.replace(match[1], "")  # thousands of milliseconds
    elif match:
        if unit < 1 or decimal_points != {match[1]}:
            fraction, integer = (text.replace(match[1], mark) for mark in (".", ""))
            raise ValueError(
                f"{cell!r} could be {fraction} or {integer}: use one decimal mark"
                " throughout, and no thousands separator"
            )
    elif grouped := _GROUPED.fullmatch(text):
        text = text.replace(grouped[1], "")
    if _DECIMAL.fullmatch(text):
        return _sum_seconds([text], [unit])
    clock = _CLOCK.fullmatch(text)
    if clock and _sum_seconds([clock[3]], [1]) < 60 and not (clock[1] and int(clock[2]) >= 60):
        return _sum_seconds(clock.groups(), [3600, 60, 1])
    if text and (units := _WITH_UNITS.fullmatch(text)):
        return _sum_seconds(units.groups(), [3600, 60, 1, 0.001])
    raise ValueError(f"{cell!r} is not a time: write seconds (65.5) or h:mm:ss (0:01:05.5)")


def parse_frame(cell: str) -> int:
    """Parse an integer. A separator before three digits is a thousands separator."""
    text = re.sub(r"[.,]0{1,2}$", "", _normalize_cell(cell))
    if "e" in text and _DECIMAL.fullmatch(text):  # as `numpy.savetxt` writes it
        text = f"{float(text.replace(',', '.')):.3f}".removesuffix(".000").replace(".", "?")
    if not re.fullmatch(r"[0-9]{1,12}|[1-9][0-9]{0,2}([.,'’][0-9]{3}){1,3}", text):
        raise ValueError(f"{cell!r} is not a frame number")
    return int(re.sub(r"[^0-9]", "", text))


def _normalize_cell(cell: str) -> str:
    return "".join(unicodedata.normalize("NFKC", cell).lower().split()).lstrip("+'")


def _sum_seconds(fields: Iterable[str | None], scales: Iterable[float]) -> float:
    pairs = zip(fields, scales, strict=True)
    seconds = sum(float(text.replace(",", ".")) * scale for text, scale in pairs if text)
    return validate_seconds(round(seconds, 9))


def validate_seconds(value: float | str) -> float:
    """Return `value` in seconds, clipped at 0. Raise ValueError beyond `MAX_SECONDS`."""
    if not abs(seconds := float(value)) <= MAX_SECONDS:
        raise ValueError(f"{seconds:g} is not a time within the limit of {MAX_SECONDS} seconds")
    return max(seconds, 0.0)
