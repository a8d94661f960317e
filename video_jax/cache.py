"""The cache directory, which holds recomputable data, and its size limits."""

import contextlib
import os
import re
import time
import uuid
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import filelock
import platformdirs

from video_jax.errors import InputError
from video_jax.files import compute_digest
from video_jax.interrupts import delete_path

DEFAULT_GIGABYTES = 20.0  # for data; WOAD_CACHE_GB overrides it
COMPILED_BYTES = 2**29  # for compiled programs

_DECODER_VERSION = 3  # increment it when any video would decode to different frames
_DATA_PATTERNS = "features/*", "converted/*", "frames/*", "clips/*/*", "fingerprints/*"
_DATA_NAME = re.compile(r"[0-9a-f]{16}(\.\w+)?")  # WOAD_CACHE may contain unrelated files


def get_root() -> Path:
    """Return the cache directory: `WOAD_CACHE`, or else `woad-jax` in the user's cache."""
    return Path(os.environ.get("WOAD_CACHE") or platformdirs.user_cache_dir("woad-jax"))


def compute_video_key(*components: Any) -> str:
    """Return the cache key of data derived from decoded video and from `components`."""
    return compute_digest([_DECODER_VERSION, *components])


def get_entry_path(*components: str) -> Path:
    """Return the path of a cached file or directory, and update its mtime if it exists."""
    path = get_root().joinpath(*components)
    with contextlib.suppress(OSError):
        os.utime(path)
    return path


@contextlib.contextmanager
def protect_entries() -> Iterator[None]:
    """Protect the entries that the block uses, and afterwards evict data down to the size limit.

    Eviction is least recently used first. It skips entries used since the start of any running
    block, in any process, so a data set that is larger than the limit still works.
    """
    limit = _get_data_limit()
    marker = get_root() / ".in-use" / uuid.uuid4().hex
    with contextlib.ExitStack() as stack:
        with contextlib.suppress(OSError):  # a read-only cache is still readable
            marker.parent.mkdir(parents=True, exist_ok=True)
            stack.callback(_remove_marker, marker)
            stack.enter_context(filelock.FileLock(marker.with_suffix(".lock")))
            marker.with_suffix(".began").touch()
        yield
        with contextlib.suppress(OSError):  # another process may be evicting too
            paths = (path for pattern in _DATA_PATTERNS for path in get_root().glob(pattern))
            entries = [path for path in paths if _DATA_NAME.fullmatch(path.name)]
            _evict_entries(entries, limit, _find_earliest_use(marker))


def cache_compilations() -> None:
    """Enable JAX's persistent compilation cache for this process, so later runs start sooner.

    Commands call this, and the library never does. A directory that is already set is respected.
    """
    import jax

    if jax.config.values["jax_compilation_cache_dir"] is not None:
        return
    directory = get_root() / "xla"
    # JAX's own limit scans the directory at every write, and fails on a truncated entry.
    with contextlib.suppress(OSError):
        _evict_entries(directory.glob("*-cache"), COMPILED_BYTES, time.time())
    jax.config.update("jax_compilation_cache_dir", str(directory))
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.0)


def _get_data_limit() -> float:
    text = os.environ.get("WOAD_CACHE_GB") or str(DEFAULT_GIGABYTES)
    with contextlib.suppress(ValueError):
        if (gigabytes := float(text)) >= 0:
            return 1e9 * gigabytes
    raise InputError(f"WOAD_CACHE_GB: expected a number of gigabytes, got {text!r}")


def _find_earliest_use(marker: Path) -> float:
    """Return the start time of the oldest running block. A killed process holds no lock."""
    earliest = marker.with_suffix(".began").stat().st_mtime
    for start_file in marker.parent.glob("*.began"):
        if start_file.stem == marker.name:
            continue
        try:
            with filelock.FileLock(start_file.with_suffix(".lock"), blocking=False):
                pass
            _remove_marker(start_file)
        except filelock.Timeout:
            earliest = min(earliest, start_file.stat().st_mtime)
    return earliest


def _remove_marker(marker: Path) -> None:
    for suffix in (".began", ".lock"):
        with contextlib.suppress(OSError):
            marker.with_suffix(suffix).unlink()


def _evict_entries(entries: Iterable[Path], limit: float, protected_since: float) -> None:
    """Delete the oldest `entries` down to `limit` bytes, but none used since `protected_since`."""
    by_age = sorted((path.stat().st_mtime, _measure_size(path), path) for path in entries)
    excess = sum(size for _, size, _ in by_age) - limit
    for _, size, path in by_age:
        if excess > 0 and path.stat().st_mtime < protected_since:
            delete_path(path)
            excess -= size


def _measure_size(path: Path) -> int:
    return sum(file.stat().st_size for file in (path.rglob("*") if path.is_dir() else [path]))
