"""The user-facing exception, and helpers for its messages."""

import contextlib
import sys
import textwrap
from collections.abc import Iterator, Sequence

_MAX_CAUSE_LENGTH = 200  # characters of a library's own message


class InputError(Exception):
    """Bad input. The message names the file and the cause; commands print it and exit with 1."""


@contextlib.contextmanager
def wrap_read_errors(source: object, expected: str) -> Iterator[None]:
    """Convert any error in the block into an InputError: `source` is not the `expected` format.

    It catches every exception, since parsers fail in too many ways to list.
    """
    try:
        yield
    except InputError:
        raise
    except OSError as error:
        raise InputError(f"{source}: {error.strerror or error}") from error
    except Exception as error:
        cause = textwrap.shorten(f"{type(error).__name__}: {error}", _MAX_CAUSE_LENGTH)
        raise InputError(f"{source}: not {expected} ({cause})") from error


@contextlib.contextmanager
def wrap_write_errors(target: object) -> Iterator[None]:
    """Set the file name of an OSError that has none, such as a full disk, to `target`."""
    try:
        yield
    except OSError as error:
        error.filename = error.filename or str(target)
        raise


@contextlib.contextmanager
def suppress_abandoned_reads() -> Iterator[None]:
    """If the block fails, silence the asynchronous reads that complete after their event loop."""
    previous_hook = sys.unraisablehook

    def filter_report(report: "sys.UnraisableHookArgs") -> None:
        if str(report.exc_value) != "Event loop is closed":
            previous_hook(report)

    sys.unraisablehook = filter_report
    yield
    sys.unraisablehook = previous_hook  # not after a failure, whose reads are still running


def format_truncated_list(names: Sequence[object], max_count: int = 5) -> str:
    """Join the first `max_count` of `names` for a message, and count the rest."""
    suffix = f" and {len(names) - max_count} more" if len(names) > max_count else ""
    return ", ".join(map(str, names[:max_count])) + suffix
