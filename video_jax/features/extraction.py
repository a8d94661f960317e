"""Extracting videos into a feature store, skipping those that are up to date."""

import dataclasses
import itertools
import logging
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import jax

from video_jax import cache
from video_jax.errors import InputError, wrap_read_errors
from video_jax.features import store
from video_jax.features.encoder import Encoder, load_encoder
from video_jax.features.recipe import Recipe
from video_jax.features.store_writer import Outcome, StoreWriter
from video_jax.files import PathLike
from video_jax.media.sources import require_videos
from video_jax.progress import show_progress
from video_jax.training import devices

log = logging.getLogger(__name__)


class Extraction(NamedTuple):
    """The names of the videos that were extracted, that were up to date, and that failed."""

    done: list[str]
    reused: list[str]
    failed: dict[str, str]  # name: reason


def extract_features(
    videos: PathLike,
    out: PathLike,
    recipe: Recipe | Mapping[str, Any] | None = None,
    shard: tuple[int, int] = (0, 1),
) -> Extraction:
    """Write `out/features/<video>.npy` for a video, or for each one below a directory.

    A bad video does not stop the others; the result names it.

    Args:
        videos: A video, or a directory of them.
        out: The feature store, which is created if it does not exist.
        recipe: The encoder's settings, or a mapping of those that differ from the defaults. An
            existing store keeps its recipe, unless a setting that is not the default conflicts.
        shard: (i, n) takes only every n-th video from the i-th, to divide the work.
    """
    paths, root = require_videos(Path(videos)), Path(out)
    if not isinstance(recipe, Recipe):
        with wrap_read_errors("the recipe", "an encoder's settings"):
            recipe = Recipe(**(recipe or {}))
    if (stored := store.read_recipe(root)) and (matched := match_recipe(stored, recipe, root)):
        # Weights that have changed since are not refused: the videos are extracted again.
        recipe = dataclasses.replace(matched, checksum=recipe.checksum)
    return _extract_shard(paths, root, load_encoder(recipe), shard)


def match_recipe(
    stored: Recipe, requested: Recipe, source: Path, has_videos: bool = True
) -> Recipe | None:
    """Return a store's recipe, or None if a requested setting that is not the default conflicts.

    Args:
        stored: The recipe of the store.
        requested: The recipe of the config. Its weights may be the store's at another path.
        source: The store's path, for messages.
        has_videos: Whether the videos can be extracted again. If not, a conflict raises.
    """
    defaults, settings = Recipe().settings(), stored.settings()
    if stored.weights.partition("@")[0] == requested.weights:  # the store has pinned its commit
        settings["weights"] = requested.weights
    differences = {k: v for k, v in requested.settings().items() if v != settings[k]}
    conflicts = [name for name, value in differences.items() if value != defaults[name]]
    may_have_moved = "weights" in conflicts and stored.weights and Path(requested.weights).exists()
    if may_have_moved and load_encoder(requested).recipe.checksum == stored.checksum:
        conflicts.remove("weights")
        stored = stored.relocate_weights(requested.weights)
    fields = ", ".join(f"encoder.{name}={settings[name]!r}" for name in conflicts or differences)
    if conflicts and not has_videos:
        raise InputError(
            f"{source}: was made with {fields}, which conflicts with the config, and the videos are"
            " missing. Leave config.encoder at its defaults, or extract the videos again."
        )
    if differences:
        outcome = "the videos are extracted again" if conflicts else "that encoder is used"
        log.info("%s: was made with %s, so %s.", source, fields, outcome)
    return None if conflicts else stored


def extract_cached(
    videos: Mapping[str, Path], root: Path, recipe: Recipe, skip_bad: bool
) -> dict[str, store.StoredArray]:
    """Run `update_store` with `recipe` on the cache entry of the data set `root`."""
    encoder = load_encoder(recipe)
    key = cache.compute_video_key(str(root.resolve()), encoder.recipe.get_identity())
    entry = cache.get_entry_path("features", key)
    return store.describe_arrays(entry, update_store(videos, entry, encoder, skip_bad))


def update_store(
    videos: Mapping[str, Path], root: Path, encoder: Encoder, skip_bad: bool
) -> dict[str, Path]:
    """Extract the videos that are new or changed, and return every video's array by name.

    Args:
        videos: The video files, by name.
        root: The feature store.
        encoder: The encoder to extract with.
        skip_bad: Whether a bad video is logged and omitted, instead of raising an InputError.
    """
    if jax.process_count() > 1:
        _extract_shard(videos, root, encoder, (jax.process_index(), jax.process_count()))
        # After this, each process extracts any features that it can't read from the others.
        devices.wait_for_all("extraction")
    result = _extract_shard(videos, root, encoder, (0, 1))
    if not skip_bad:
        raise_failures(result, "To go on without them, add --config.data.skip_bad_videos=True.")
    for reason in result.failed.values():
        log.warning("Leaving out %s", reason)
    return {name: store.get_array_path(root, name) for name in videos if name not in result.failed}


def raise_failures(extraction: Extraction, advice: str = "") -> None:
    """Raise an InputError that names each video that failed, if any did."""
    if failed := extraction.failed:
        total = len(failed) + len(extraction.done) + len(extraction.reused)
        summary = f"{len(failed)} of {total} videos failed; the others' features are kept:"
        raise InputError("\n".join(filter(None, [summary, *failed.values(), advice])))


def _extract_shard(
    videos: Mapping[str, Path], root: Path, encoder: Encoder, shard: tuple[int, int]
) -> Extraction:
    devices.log_devices()
    shard_videos = dict(itertools.islice(videos.items(), shard[0], None, shard[1]))
    outcomes: dict[str, Outcome] = {}
    with show_progress("Extracting", total=len(shard_videos), unit="video", delay=1) as progress:

        def record_outcome(outcome: Outcome) -> None:
            outcomes[outcome.name] = outcome
            progress.update()

        StoreWriter(root, encoder, record_outcome).extract_videos(shard_videos)
    ordered = [outcomes[name] for name in shard_videos]
    return Extraction(
        done=[name for name, reused, error in ordered if not (reused or error)],
        reused=[name for name, reused, _ in ordered if reused],
        failed={name: error for name, _, error in ordered if error},
    )
