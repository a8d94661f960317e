"""Hashing the full content of a file or an image directory, once for each version of it."""

import contextlib
import functools
import hashlib
import time
from collections.abc import Mapping
from pathlib import Path

from video_jax import cache
from video_jax.files import compute_digest, write_text
from video_jax.media.sources import Source, list_numbered_images

_LENGTH = 32  # hexadecimal digits
_MIN_CACHED_BYTES = 2**22  # hashing a smaller file is faster than writing a cache entry
_TIMESTAMP_RESOLUTION_NS = 2 * 10**9  # of the coarsest file system, FAT


def compute_fingerprint(path: Path) -> str:
    """Return a hash of a file's content, or of a directory's numbered images in their order.

    The hash is cached by the files' sizes, inodes, and modification and change times.
    """
    files = tuple(list_numbered_images(path) if path.is_dir() else [path])
    statuses = [file.stat() for file in files]
    changed_at = max((max(s.st_mtime_ns, s.st_ctime_ns) for s in statuses), default=0)
    if abs(time.time_ns() - changed_at) < _TIMESTAMP_RESOLUTION_NS:
        return _hash_files(files)  # another write could leave the timestamps unchanged
    signatures = [(s.st_size, s.st_ino, s.st_mtime_ns, s.st_ctime_ns) for s in statuses]
    key = compute_digest([str(path.resolve()), signatures])
    return _read_or_hash(path, key, sum(status.st_size for status in statuses))


def compute_fingerprints(paths: Mapping[str, Path]) -> dict[str, str]:
    """Return the fingerprint of each path by name, leaving out broken links."""
    return {name: compute_fingerprint(path) for name, path in paths.items() if path.exists()}


def compute_source_fingerprint(source: Source) -> str:
    """Return the fingerprint of a source that is not live, which may have several files."""
    paths = source.file_paths or [source.address]
    fingerprints = [compute_fingerprint(Path(path)) for path in paths]
    if source.file_paths or source.key:
        return compute_digest([fingerprints, source.key])
    return fingerprints[0]


@functools.lru_cache(2**16)
def _read_or_hash(path: Path, key: str, byte_count: int) -> str:
    entry = cache.get_entry_path("fingerprints", key)
    with contextlib.suppress(OSError):
        return entry.read_text()
    fingerprint = _hash_files(tuple(list_numbered_images(path) if path.is_dir() else [path]))
    if byte_count >= _MIN_CACHED_BYTES:
        with contextlib.suppress(OSError):  # the cache may be read-only
            write_text(entry, fingerprint)
    return fingerprint


def _hash_files(files: tuple[Path, ...]) -> str:
    combined = hashlib.sha256()
    for path in files:
        with path.open("rb") as file:
            combined.update(hashlib.file_digest(file, "sha256").digest())
    return combined.hexdigest()[:_LENGTH]
