"""A feature store: `features/<video>.npy`, each with a JSON sidecar that records its recipe."""

import contextlib
import dataclasses
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from video_jax.errors import InputError, wrap_read_errors
from video_jax.features.recipe import Recipe
from video_jax.files import (
    list_visible_files,
    open_row_writer,
    read_json,
    read_versioned_json,
    write_atomically,
    write_json,
)
from video_jax.labels.times import validate_seconds
from video_jax.media.fingerprints import compute_fingerprint
from video_jax.media.sources import RAW_SUFFIXES
from video_jax.migrations.stores import upgrade_fingerprint, upgrade_sidecar

FORMAT_VERSION = 2
_MARKER = "store.json"


@dataclasses.dataclass
class Sidecar:
    """The metadata in the JSON file beside an extracted array."""

    recipe: Recipe
    picture_rate: float | None  # the recipe's, for a video that states no frame rate
    content: str | None  # the video's fingerprint, if known
    duration: float | None = None  # seconds; unknown for a directory of images with no stated rate
    origin: str | None = None  # the video's path relative to the array's directory, if known


class StoredArray(NamedTuple):
    """The file of a video's features, with the metadata of its sidecar if it has one."""

    path: Path
    recipe: Recipe | None = None  # None: external features
    duration: float | None = None
    source: str = ""  # for messages, if `path` is a converted copy


def find_arrays(root: Path) -> dict[str, Path]:
    """Return the `.npy` files under `root/features`, by video name."""
    directory = root / "features"
    arrays = [path for path in list_visible_files(directory) if path.suffix.lower() == ".npy"]
    return {path.relative_to(directory).with_suffix("").as_posix(): path for path in arrays}


def get_array_path(root: Path, name: str) -> Path:
    """Return the path of the video `name`'s features in the store `root`."""
    return root / "features" / f"{name}.npy"


def is_store(root: Path) -> bool:
    """Return whether this project has extracted features into `root`."""
    return (root / _MARKER).exists()


def open_store(root: Path) -> None:
    """Mark `root` as a store, unless it holds external features."""
    if is_store(root):
        read_versioned_json(root / _MARKER, FORMAT_VERSION)
    elif find_arrays(root):
        raise InputError(
            f"{root / 'features'}: holds features made elsewhere. Choose another directory."
        )
    else:
        write_json(root / _MARKER, {"format_version": FORMAT_VERSION})


def read_sidecar(array: Path, video: Path | None = None) -> Sidecar | None:
    """Read an array's sidecar. Return None unless this project finished extracting the array.

    Give the `video` whose fingerprint will be compared with the sidecar's.
    """
    sidecar = array.with_suffix(".json")
    if not (sidecar.exists() and array.exists()):
        return None
    if not any(is_store(parent) for parent in array.absolute().parents):
        return None
    with wrap_read_errors(sidecar, "the sidecar of extracted features"):
        fields = upgrade_sidecar(read_json(sidecar), video)
        duration = fields["duration"] and validate_seconds(fields["duration"])
        recipe, origin = Recipe.from_dict(fields["recipe"]), fields["origin"]
        return Sidecar(recipe, fields["picture_rate"], fields["content"], duration, origin)


def read_recipe(root: Path) -> Recipe | None:
    """Return the recipe of the first readable sidecar, or None if `root` is not a store."""
    for array in find_arrays(root).values() if is_store(root) else ():
        with contextlib.suppress(InputError):  # it is reported when that video is used
            if sidecar := read_sidecar(array):
                return sidecar.recipe
    return None


def get_picture_rate(recipe: Recipe, video: Path) -> float | None:
    """Return the recipe's picture rate if the features of `video` depend on it, or else None."""
    return recipe.picture_rate if video.is_dir() or video.suffix.lower() in RAW_SUFFIXES else None


def is_current(array: Path, recipe: Recipe, video: Path) -> bool:
    """Return whether `array` was extracted with `recipe` from the current content of `video`."""
    if (sidecar := read_sidecar(array, video)) is None:
        return False
    expected = recipe.get_identity(), get_picture_rate(recipe, video), compute_fingerprint(video)
    return (sidecar.recipe.get_identity(), sidecar.picture_rate, sidecar.content) == expected


def refuse_other_video(array: Path, video: Path) -> None:
    """Refuse to replace the features of another video of the same name, which still exists."""
    if (sidecar := read_sidecar(array)) and sidecar.origin:
        other = (array.parent.resolve() / sidecar.origin).resolve()
        content = upgrade_fingerprint(sidecar.content, other)
        if other.exists() and compute_fingerprint(other) == content != compute_fingerprint(video):
            raise InputError(f"{video}: {array} holds the features of {other}. Use another --out.")


@contextlib.contextmanager
def open_feature_writer(array: Path) -> Iterator[Callable[[Float[np.ndarray, "_time size"]], None]]:
    """Yield a function that appends steps. Any earlier array stays until the block ends."""
    with write_atomically(array) as partial, partial.open("wb") as file:
        with open_row_writer(file) as append:
            yield append
        array.with_suffix(".json").unlink(missing_ok=True)  # it describes the old array


def write_sidecar(root: Path, array: Path, sidecar: Sidecar, decode_errors: list[str]) -> None:
    """Write `sidecar` and `decode_errors` for `array` in the store `root`, which completes it."""
    version = {"format_version": FORMAT_VERSION}
    if read_json(root / _MARKER) != version:  # a release that can't read the sidecar must refuse
        write_json(root / _MARKER, version)
    fields = {**dataclasses.asdict(sidecar), "losses": decode_errors}
    write_json(array.with_suffix(".json"), version | fields)


def describe_arrays(root: Path, arrays: Mapping[str, Path]) -> dict[str, StoredArray]:
    """Add their sidecars' metadata to `arrays`. Raise if the store `root` mixes recipes."""
    if not is_store(root):
        return {name: StoredArray(path) for name, path in arrays.items()}
    read_versioned_json(root / _MARKER, FORMAT_VERSION)
    described: dict[str, StoredArray] = {}
    for name, path in arrays.items():
        if (sidecar := read_sidecar(path)) is None:
            raise InputError(f"{path}: its extraction did not finish. Run woad_jax.extract again.")
        described[name] = StoredArray(path, sidecar.recipe, sidecar.duration)
        other = next(iter(described.values()))
        if other.recipe and other.recipe.get_identity() != sidecar.recipe.get_identity():
            raise InputError(
                f"{path} was made with {sidecar.recipe}, but {other.path} with {other.recipe}."
                " Run woad_jax.extract again."
            )
    return described
