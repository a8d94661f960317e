"""Converting the fingerprints, recipes and feature sidecars of format version 1."""

import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from video_jax.files import compute_digest
from video_jax.media.fingerprints import compute_fingerprint
from video_jax.media.sources import list_numbered_images

_V1_LENGTH = 16  # hexadecimal digits; later fingerprints are longer
_V1_SAMPLE_BYTES = 2**16
_INDEXED_SUFFIXES = (".m4v", ".mkv", ".mov", ".mp4", ".webm")


def compute_v1_fingerprint(path: Path) -> str:
    """Hash the size and the first and last 64 KiB of a file or an image directory."""
    files = list_numbered_images(path) if path.is_dir() else [path]
    with files[0].open("rb") as head, files[-1].open("rb") as tail:
        size = tail.seek(0, 2)
        tail.seek(max(size - _V1_SAMPLE_BYTES, 0))
        checksum = zlib.crc32(head.read(_V1_SAMPLE_BYTES) + tail.read())
    return compute_digest([len(files), size, checksum])


def is_v1_fingerprint(fingerprint: str | None) -> bool:
    """Return whether a stored fingerprint is of version 1."""
    return len(fingerprint or "") == _V1_LENGTH


def upgrade_fingerprint(stored: str | None, path: Path) -> str | None:
    """Return the fingerprint of `path` if `stored` is its version 1 fingerprint, else `stored`."""
    if is_v1_fingerprint(stored) and path.exists() and stored == compute_v1_fingerprint(path):
        return compute_fingerprint(path)
    return stored


def upgrade_recipe(recipe: Mapping[str, Any]) -> dict[str, Any]:
    """Add `motion` to a recipe from before the optical flow stream."""
    return {"motion": "backbone", **recipe}


def upgrade_sidecar(sidecar: dict[str, Any], video: Path | None) -> dict[str, Any]:
    """Convert a feature sidecar of version 1, whose fingerprint missed changes in mid-file.

    It gets the fingerprint of `video` if that has the stored size and modification time, or is an
    unchanged copy in a format whose ends index every frame. Otherwise it matches no video.
    """
    if "format_version" in sidecar:
        return sidecar
    (signature,), picture_rate = sidecar["source"]
    content = sidecar.get("content")
    if video and video.exists():
        files = list_numbered_images(video) if video.is_dir() else [video]
        statuses = [file.stat() for file in files]
        size, time = sum(s.st_size for s in statuses), sum(s.st_mtime_ns for s in statuses)
        is_copy = video.suffix.lower() in _INDEXED_SUFFIXES and signature[-2] == size
        if signature[-2:] == [size, time] or (
            is_copy and content in (None, compute_v1_fingerprint(video))
        ):
            content = compute_fingerprint(video)
    return {"origin": None, **sidecar, "content": content, "picture_rate": picture_rate}
