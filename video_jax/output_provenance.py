"""Choosing names for outputs, so that none replaces another source's result or a user's file."""

import contextlib
import itertools
import logging
import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from video_jax.errors import InputError, wrap_read_errors
from video_jax.files import read_versioned_json, require_local_path, write_atomically, write_json
from video_jax.media.fingerprints import compute_fingerprint

log = logging.getLogger(__name__)

FORMAT_VERSION = 2
RECORD_DIRECTORY = ".sources"  # the hidden directory that records the sources of each output


def check_overwrite(path: Path, description: str, signature: bytes) -> None:
    """Raise unless `path` is absent, empty, or matches `signature` in its first 4096 bytes.

    `description` names the expected file type in the message.
    """
    if path.is_file() and path.stat().st_size:
        with path.open("rb") as file:
            if not re.search(signature, file.read(4096)):
                raise InputError(f"{path}: exists, and is not {description}. Choose another name.")


def _iterate_numbered_paths(directory: Path, stem: str, suffix: str) -> Iterator[Path]:
    """Yield `stem` + `suffix` in `directory`, and then the same with `.2`, `.3` and so on."""
    yield directory / (stem + suffix)
    yield from (directory / f"{stem}.{index}{suffix}" for index in itertools.count(2))


def find_free_path(path: Path) -> Path:
    """Return `path`, or if it exists a numbered path in the same directory, with a warning."""
    candidates = _iterate_numbered_paths(path.parent, path.stem, path.suffix)
    free_path = next(candidate for candidate in candidates if not os.path.lexists(candidate))
    if free_path != path:
        log.warning("%s: exists, so it is kept. See %s.", path, free_path.name)
    return free_path


def create_numbered_files(stem: str, locations: Sequence[tuple[Path, str]]) -> list[Path]:
    """Create an empty file for each (directory, suffix), numbered after all existing ones.

    Gaps in the numbering are not reused, so that deleting old files preserves the order.
    """
    max_index = 0
    for directory, suffix in locations:
        require_local_path(directory)
        directory.mkdir(parents=True, exist_ok=True)
        pattern = re.compile(rf"{re.escape(stem)}(?:\.([0-9]+))?{re.escape(suffix)}", re.IGNORECASE)
        matches = filter(None, (pattern.fullmatch(path.name) for path in directory.iterdir()))
        max_index = max([max_index, *(int(match[1] or 1) for match in matches)])

    def create_file(directory: Path, suffix: str) -> Path:
        paths = itertools.islice(_iterate_numbered_paths(directory, stem, suffix), max_index, None)
        while True:
            with contextlib.suppress(FileExistsError):  # another process may create it first
                (path := next(paths)).touch(exist_ok=False)
                return path

    return list(itertools.starmap(create_file, locations))


class OwnedFile:
    """An output that replaces only an unmodified file generated from a subset of its `sources`.

    `sources` are arbitrary hashes. If another file has its name, a number precedes its suffix.
    """

    def __init__(self, directory: Path, stem: str, suffix: str, *sources: str) -> None:
        self._path, self._stem, self._suffix = directory / (stem + suffix), stem, suffix
        self._directory, self._sources = directory, set(sources)

    def resolve_path(self, fingerprint: str = "") -> Path:
        """Return the path that an output with this content `fingerprint` would get now."""
        paths = _iterate_numbered_paths(self._directory, self._stem, self._suffix)
        return next(path for path in paths if self._can_replace(path, fingerprint))

    def has_record(self) -> bool:
        """Return whether the unnumbered path has a record of its sources."""
        return _get_record_path(self._path).exists()

    @contextlib.contextmanager
    def write_atomically(self) -> Iterator[Path]:
        """Yield a temporary path, which becomes the output if the block succeeds."""

        def resolve_destination(temporary_path: Path) -> Path:
            path = self.resolve_path(fingerprint := compute_fingerprint(temporary_path))
            if path != self._path:
                log.warning("%s: is another result, so it is kept. See %s.", self._path, path.name)
            # Record both, so that the record stays valid if killed before the rename.
            replaced = compute_fingerprint(path) if path.exists() else fingerprint
            record = {"sources": sorted(self._sources), "contents": sorted({fingerprint, replaced})}
            write_json(_get_record_path(path), {"format_version": FORMAT_VERSION, **record})
            return path

        with write_atomically(self._path, resolve_destination) as temporary_path:
            yield temporary_path

    def _can_replace(self, path: Path, fingerprint: str) -> bool:
        if not os.path.lexists(path):
            return True
        if not path.is_file():
            return False
        if not _get_record_path(path).exists():
            return compute_fingerprint(path) == fingerprint
        record = read_versioned_json(_get_record_path(path), FORMAT_VERSION)
        with wrap_read_errors(_get_record_path(path), "the record of an output's sources"):
            sources, contents = {*record["sources"]}, {*record["contents"]}
        return sources <= self._sources and compute_fingerprint(path) in contents


def _get_record_path(path: Path) -> Path:
    return path.parent / RECORD_DIRECTORY / f"{path.name}.json"
