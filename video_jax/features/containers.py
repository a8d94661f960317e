"""Reading features from `.npz`, HDF5, PyTorch and safetensors files.

Each file is converted once into `.npy` files in the cache, which can be memory-mapped.
"""

import collections
import contextlib
import logging
from collections.abc import Collection, Iterator, Mapping, Sequence
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np

from video_jax import cache
from video_jax.errors import InputError, format_truncated_list, wrap_read_errors
from video_jax.features.store import StoredArray
from video_jax.files import (
    compute_digest,
    list_visible_files,
    open_row_writer,
    read_json,
    write_atomically,
    write_json,
)
from video_jax.limits import MAX_FEATURES, MAX_STEPS
from video_jax.media.fingerprints import compute_fingerprint
from video_jax.media.sources import FEATURE_SUFFIXES, VIDEO_SUFFIXES
from video_jax.pickles import read_npy_header
from video_jax.progress import show_progress

log = logging.getLogger(__name__)

_SUFFIXES = FEATURE_SUFFIXES - {".npy"}
_FEATURE_KEYS = ("features", "feature", "feats", "feat", "embeddings", "c3d_features")
_TWO_STREAMS = ["rgb", "flow"]
_INDEX = "index.json"
_CONVERTER_VERSION = 1
_CHUNK_VALUES = 2**22
_NAMING_RULE = "A file of one video must hold one array, one named `features`, or `rgb` and `flow`."


def find_container_arrays(root: Path, npy_names: Collection[str]) -> dict[str, StoredArray]:
    """Return the arrays of the containers in `root/features/` and `root/features.*` by video.

    Args:
        root: The data directory.
        npy_names: The videos with a `.npy` file. If there are any, an unreadable file is skipped.
    """
    directory = root / "features"
    files = [*list_visible_files(directory), *sorted(root.glob("features.*"))]
    containers = [file for file in files if file.suffix.lower() in _SUFFIXES]
    known_suffixes = {*FEATURE_SUFFIXES, ".json"}
    if unknown := [f for f in files if f.suffix.lower() not in known_suffixes and f.parent != root]:
        suffixes = ", ".join(sorted(FEATURE_SUFFIXES))
        message = f"{format_truncated_list(unknown)}: features must be {suffixes}"
        if not (npy_names or containers):
            raise InputError(message)
        log.warning("Ignoring %s.", message)
    arrays: dict[str, StoredArray] = {}
    for file in show_progress("Converting features", containers, unit="file", delay=2):
        stem = "" if file.parent == root else file.relative_to(directory).with_suffix("").as_posix()
        try:
            for key, array in read_container(file, is_collection=not stem).items():
                if (name := key or stem) in arrays or name in npy_names:
                    other = arrays[name].source if name in arrays else f"{name}.npy"
                    raise InputError(f"{array.source} and {other} are both {name}. {_NAMING_RULE}")
                arrays[name] = array
        except InputError as error:
            if not npy_names:
                raise
            log.warning("Ignoring %s", error)
    return arrays


def read_container(path: Path, is_collection: bool = False) -> dict[str, StoredArray]:
    """Return a file's features by video name, or under "" if it holds those of one video."""
    with wrap_read_errors(path, "a file of features"):
        key = compute_digest([_CONVERTER_VERSION, compute_fingerprint(path), is_collection])
    directory = cache.get_entry_path("converted", key)
    if not (directory / _INDEX).exists():
        try:
            with write_atomically(directory) as partial, contextlib.ExitStack() as stack:
                partial.mkdir()
                with wrap_read_errors(path, f"a {path.suffix} file of arrays"):
                    arrays = _open_arrays(path, stack)
                keys_by_video = _assign_keys(arrays, path, is_collection)
                for index, keys in enumerate(keys_by_video.values()):
                    streams = [arrays[key] for key in keys]
                    _write_array(streams, partial / f"{index}.npy", _describe_source(path, keys))
                write_json(partial / _INDEX, keys_by_video)
        except OSError:
            if not (directory / _INDEX).exists():  # else another process has converted it
                raise
    return {
        name: StoredArray(directory / f"{index}.npy", source=_describe_source(path, keys))
        for index, (name, keys) in enumerate(read_json(directory / _INDEX).items())
    }


class _LazyArray:
    """An array of an `.npz` or safetensors file, which is read only when it is sliced."""

    def __init__(self, shape: Sequence[int], read: Any) -> None:
        self.shape, self._read = tuple(shape), read

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return self._read()


def _open_arrays(path: Path, stack: contextlib.ExitStack) -> dict[str, Any]:
    """Return a file's arrays by key. Nested keys are joined by slashes."""
    suffix = path.suffix.lower()
    if suffix in (".h5", ".hdf5"):
        import h5py

        items: dict[str, Any] = {}
        stack.enter_context(h5py.File(path, "r")).visititems(items.__setitem__)
        return {key: item for key, item in items.items() if isinstance(item, h5py.Dataset)}
    if suffix == ".npz":
        return dict(_open_npz(stack.enter_context(np.load(path, allow_pickle=False))))
    from video_jax.networks import weights

    return weights.read_tensors(path) if suffix == ".safetensors" else weights.read_torch_file(path)


def _open_npz(archive: Any) -> Iterator[tuple[str, _LazyArray]]:
    for key in archive.files:
        with archive.zip.open(f"{key}.npy") as member:
            shape, _, _ = read_npy_header(member)
        yield key, _LazyArray(shape, lambda key=key: archive[key])


def _assign_keys(
    arrays: Mapping[str, Any], path: Path, is_collection: bool
) -> dict[str, list[str]]:
    """Return the keys of each video's streams, by video name."""
    leaves_by_group = collections.defaultdict(list)
    for key in (key for key, array in arrays.items() if len(array.shape or ()) >= 2):
        group, _, leaf = key.rpartition("/")
        leaves_by_group[group].append(leaf)
    if not leaves_by_group:
        shapes = [f"{key} {array.shape}" for key, array in arrays.items()]
        raise InputError(
            f"{path}: holds no [steps, features] array, only {format_truncated_list(shapes)}"
        )
    is_one_video = len(leaves_by_group) == 1 and not is_collection
    are_groups_alike = len({tuple(leaves) for leaves in leaves_by_group.values()}) == 1
    keys_by_video = {}
    for group, leaves in leaves_by_group.items():
        prefix = f"{group}/" if group else ""
        streams = [leaf for leaf in _FEATURE_KEYS if leaf in leaves][:1]
        streams = streams or (_TWO_STREAMS if set(_TWO_STREAMS) <= set(leaves) else [])
        streams = streams or (leaves if len(leaves) == 1 and are_groups_alike else [])
        if streams and (is_one_video or group):
            keys_by_video["" if is_one_video else group] = [prefix + leaf for leaf in streams]
        else:
            keys_by_video |= {prefix + leaf: [prefix + leaf] for leaf in leaves}
    return {_strip_video_suffix(name): keys for name, keys in keys_by_video.items()}


def _write_array(streams: Sequence[Any], destination: Path, source: str) -> None:
    """Write the streams side by side. If one is a step longer, that step is dropped."""
    shapes = [stream.shape for stream in streams]
    step_count = min(shape[0] for shape in shapes)
    if any(len(s) != 2 or 0 in s or s[0] > step_count + 1 for s in shapes):
        raise InputError(
            f"{source}: has shape {format_truncated_list(shapes)}, not [steps, features]"
        )
    if step_count > MAX_STEPS or (size := sum(shape[1] for shape in shapes)) > MAX_FEATURES:
        raise InputError(f"{source}: is above {MAX_STEPS} steps or {MAX_FEATURES} features")
    chunk_size = _CHUNK_VALUES // size
    with wrap_read_errors(source, "an array of numbers"):
        streams = [np.asarray(s) if isinstance(s, _LazyArray) else s for s in streams]
    with destination.open("wb") as file, open_row_writer(file) as append:
        for start in range(0, step_count, chunk_size):
            steps = slice(start, min(start + chunk_size, step_count))
            with wrap_read_errors(source, "an array of numbers"):
                chunk = np.concatenate([stream[steps] for stream in streams], axis=1)
                if chunk.dtype.kind not in "fiub":  # bfloat16
                    chunk = chunk.astype(np.float32)
            append(chunk)


def _describe_source(path: Path, keys: Sequence[str]) -> str:
    return ", ".join([str(path), *filter(None, keys)])


def _strip_video_suffix(name: str) -> str:
    suffix = PurePosixPath(name).suffix
    return name.removesuffix(suffix) if suffix.lower() in VIDEO_SUFFIXES else name
