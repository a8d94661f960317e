"""Normalizing user-typed text for comparison."""

import unicodedata

MISSING = frozenset({"na", "n/a", "#n/a", "nan", "null"})  # an empty cell of R, pandas or SQL
_INVISIBLE = dict.fromkeys(map(ord, "\ufeff\u200b\x1a\0"))


def normalize_text(text: str) -> str:
    """Normalize `text` to NFC, remove invisible characters and collapse whitespace."""
    if text.isascii() and text.isalnum():  # most cells of a large table
        return text
    return " ".join(unicodedata.normalize("NFC", text).translate(_INVISIBLE).split())


def casefold_text(text: str) -> str:
    """Return `text` in NFKC and casefolded, to compare it regardless of case and width."""
    return unicodedata.normalize("NFKC", text).casefold()
