"""Tables for terminals, and escaping of user text for terminals and spreadsheets."""

import re
from collections.abc import Sequence

Cell = str | float | None

# Control codes, line separators, overrides of the text's direction, undecodable bytes, and
# the two noncharacters that XML forbids.
_CONTROL_CHARACTERS = re.compile(
    "[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]"
)
_FORMULA_PREFIXES = ("=", "+", "-", "@", "\t", "\r")


def format_cell(cell: Cell) -> str:
    """Format a table cell: floats to two decimals, and a dash for None."""
    if cell is None:
        return "-"
    return f"{cell:.2f}" if isinstance(cell, float) else replace_control_characters(str(cell))


def replace_control_characters(text: str) -> str:
    """Replace control characters, so that `text` can't inject terminal escape sequences."""
    return _CONTROL_CHARACTERS.sub("\ufffd", text)


def format_table(rows: Sequence[Sequence[Cell]]) -> str:
    """Align the rows as text. The first is the header."""
    texts = [list(map(format_cell, row)) for row in rows]
    widths = [max(map(len, column)) for column in zip(*texts, strict=True)]
    aligned = ([row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])] for row in texts)
    return "\n".join("  ".join(row).rstrip() for row in aligned)


def escape_formula(text: str) -> str:
    """Quote `text` if a spreadsheet would otherwise parse it as a formula."""
    return f"'{text}" if text.startswith(_FORMULA_PREFIXES) else text


def unescape_formula(text: str) -> str:
    """Remove the quote that escapes a formula prefix."""
    return text[1:] if text.startswith("'") and text[1:].startswith(_FORMULA_PREFIXES) else text
