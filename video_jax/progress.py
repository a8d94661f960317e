"""Progress on stderr: a bar in a terminal or a notebook, and a few text lines in a log."""

import math
import sys
import threading
from collections.abc import Iterable
from typing import Any

import tqdm.auto

_MIN_LINE_INTERVAL = 30.0  # seconds
_MAX_LINE_COUNT = 10  # besides the first


class _ProgressBar(tqdm.auto.tqdm):
    # tqdm's default lock is a semaphore, which Python reports as leaked after an interrupt.
    _lock = threading.RLock()


class _ProgressLog(tqdm.tqdm):
    _lock = threading.RLock()
    _last_seconds = _last_count = -math.inf  # when the last line was written

    def display(self, msg: str | None = None, pos: int | None = None) -> bool:
        """Write a line if it is the first, or enough time and work have passed since the last."""
        elapsed = self.format_dict["elapsed"]
        is_due = msg is None and elapsed - self._last_seconds >= _MIN_LINE_INTERVAL
        if is_due and (self.n - self._last_count) * _MAX_LINE_COUNT >= (self.total or 0):
            self._last_seconds, self._last_count = elapsed, self.n
            self.fp.write(f"{self}\n")
        return False  # so that closing writes no carriage return


def show_progress(description: str, items: Iterable[Any] | None = None, **options: Any) -> Any:
    """Return a tqdm progress display over `items`, or one to `update`. `options` go to tqdm."""
    if sys.stderr.isatty() or "ipykernel" in sys.modules:
        return _ProgressBar(items, description, mininterval=1, **options)
    line_format = "{desc}: {n_fmt} of {total_fmt} after {elapsed}{postfix}"
    return _ProgressLog(items, description, leave=False, bar_format=line_format, **options)
