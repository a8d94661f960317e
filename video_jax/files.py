"""Listing files, writing them atomically, and reading versioned JSON."""

import contextlib
import hashlib
import json
import os
import re
import uuid
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import IO, Any

import filelock
import numpy as np

from video_jax.errors import InputError, wrap_read_errors
from video_jax.interrupts import use_temporary_path

PathLike = str | os.PathLike[str]


def require_local_path(path: Path) -> None:
    """Reject a `path` that is a URL, which would create a directory named `gs:`."""
    if scheme := re.match(r"([a-z][a-z0-9]+):(/|$)", path.as_posix()):
        raise InputError(
            f"{scheme[1]}:// is not supported: pass a local directory. A bucket can be"
            " mounted as one, with Cloud Storage FUSE for example."
        )


@contextlib.contextmanager
def write_atomically(path: Path, rename: Callable[[Path], Path] | None = None) -> Iterator[Path]:
    """Yield a temporary path, which is renamed to `path` only if the block succeeds.

    `rename` receives the finished file, and may return a different destination.
    """
    require_local_path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    name = f".partial-{uuid.uuid4().hex[:12]}{path.suffix}"
    with use_temporary_path(path.with_name(name)) as temporary_path:
        try:
            yield temporary_path
            temporary_path.replace(rename(temporary_path) if rename else path)
        except OSError as error:
            if error.filename is None or str(error.filename).startswith(str(temporary_path)):
                error.filename, error.filename2 = str(path), None
            raise


@contextlib.contextmanager
def write_directory_atomically(path: Path) -> Iterator[Path]:
    """Yield a temporary directory, which on success becomes `path`, a new or empty directory."""
    if path.exists() and any(path.iterdir()):
        raise InputError(f"{path}: is not empty. Choose another directory.")
    if path.resolve() == Path.cwd():  # replacing it would leave the shell in a deleted directory
        raise InputError(f"{path}: is the current directory. Name a new subdirectory.")
    with write_atomically(path.resolve()) as temporary_path:
        temporary_path.mkdir()
        yield temporary_path


@contextlib.contextmanager
def lock_directory(directory: Path) -> Iterator[None]:
    """Lock `directory` for the block, or raise InputError if another process holds the lock."""
    directory.mkdir(parents=True, exist_ok=True)
    try:
        lock = filelock.FileLock(directory / ".lock", blocking=False).acquire()
    except filelock.Timeout:
        raise InputError(f"{directory}: another process is working here") from None
    with lock:
        yield


@contextlib.contextmanager
def open_row_writer(file: IO[bytes]) -> Iterator[Callable[[np.ndarray], None]]:
    """Yield a function that appends rows to a `.npy` file, so that memory does not grow with it."""
    header: dict[str, Any] = {}

    def append_rows(rows: np.ndarray) -> None:
        if not header:
            header.update(np.lib.format.header_data_from_array_1_0(np.ascontiguousarray(rows[:0])))
            np.lib.format.write_array_header_1_0(file, header)  # padded, so the row count can grow
        file.write(np.ascontiguousarray(rows).data)
        header["shape"] = (header["shape"][0] + len(rows), *rows.shape[1:])

    yield append_rows
    file.seek(0)
    np.lib.format.write_array_header_1_0(file, header)


def write_bytes(path: Path, content: bytes) -> None:
    """Write a file atomically."""
    with write_atomically(path) as temporary_path:
        temporary_path.write_bytes(content)


def write_text(path: Path, text: str) -> None:
    """Write a UTF-8 file atomically."""
    # A file name that is not UTF-8 contains lone surrogates. Escaped, they round-trip in JSON.
    write_bytes(path, text.encode(errors="backslashreplace"))


def write_json(path: Path, content: Any) -> None:
    """Write a JSON file atomically."""
    write_text(path, json.dumps(content, indent=1, ensure_ascii=False, allow_nan=False) + "\n")


def read_json(path: Path) -> Any:
    """Read a JSON file, or raise an InputError that names it."""
    with wrap_read_errors(path, "JSON"):
        return json.loads(path.read_bytes())


def decode_text(content: bytes, fallback: str = "") -> tuple[str, str]:
    """Return the text and its encoding: the BOM's, UTF-8, `fallback` or else a guess.

    The default `fallback` is Windows-1252, which Excel and Notepad write.
    """
    from bs4 import UnicodeDammit

    decoded = UnicodeDammit(content, user_encodings=["utf-8", fallback or "cp1252"])
    return decoded.unicode_markup or "", (decoded.original_encoding or "utf-8").lower()


def read_versioned_json(path: Path, max_version: int) -> dict[str, Any]:
    """Read a JSON file of this project, and reject a `format_version` above `max_version`."""
    content = read_json(path)
    with wrap_read_errors(path, "a file that woad-jax wrote"):
        if content["format_version"] > max_version:
            raise InputError(
                f"{path}: has format version {content['format_version']}, and this release reads"
                f" up to {max_version}. Upgrade woad-jax."
            )
    return content


def list_visible_files(directory: Path) -> list[Path]:
    """List the files under `directory` in natural order, following links, except hidden ones."""
    paths: list[Path] = []
    for parent, subdirectories, names in os.walk(directory, followlinks=True):
        if Path(parent).is_symlink() and _is_symlink_cycle(Path(parent), directory):
            subdirectories.clear()
            continue
        subdirectories[:] = [d for d in subdirectories if not d.startswith((".", "__MACOSX"))]
        paths += [Path(parent, name) for name in names if not name.startswith(".")]
    return sorted(paths, key=lambda path: (_compute_natural_key(str(path)), path))


def _is_symlink_cycle(link: Path, root: Path) -> bool:
    """Return whether `link` points to one of its ancestors under `root`, or above one."""
    ancestors = (parent.resolve() for parent in link.parents if parent.is_relative_to(root))
    return any(directory.is_relative_to(link.resolve()) for directory in ancestors)


def _compute_natural_key(text: str) -> list[str | int]:
    return [int(token) if i % 2 else token for i, token in enumerate(re.split(r"([0-9]+)", text))]


def compute_digest(content: Any) -> str:
    """Return a short, stable hash of JSON-serialisable `content`."""
    return hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()[:16]
