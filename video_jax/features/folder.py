"""The videos and features of a data directory, and their synchronisation."""

import logging
from collections.abc import Iterable, Sequence
from pathlib import Path

from video_jax.errors import format_truncated_list
from video_jax.features import store
from video_jax.features.containers import find_container_arrays
from video_jax.features.recipe import Recipe
from video_jax.labels.label_file import find_videos_directory
from video_jax.media.fingerprints import compute_fingerprint
from video_jax.media.sources import find_videos

log = logging.getLogger(__name__)


class FolderFiles:
    """A data directory's video files and feature files, by video name.

    Features take precedence over videos. A store is updated from the videos beside it.
    """

    def __init__(self, root: Path) -> None:
        self.root = root
        self.arrays = store.find_arrays(root)
        self._converted = {} if store.is_store(root) else find_container_arrays(root, self.arrays)
        self.arrays |= {name: array.path for name, array in self._converted.items()}
        directory = find_videos_directory(root)
        if self.arrays and all(name.startswith(f"{directory.name}/") for name in self.arrays):
            directory = root  # the root itself was extracted
        self.videos = find_videos(directory)
        self._tracks_videos = store.is_store(root) and bool(self.videos.keys() & self.arrays)
        uses_videos = self._tracks_videos or not self.arrays
        self.names = {*self.arrays, *(self.videos if uses_videos else ())}
        self.source = root / "features" if self.arrays else directory
        if self.arrays and not self.source.exists():
            self.source = root / "features.*"

    def get_sources(self, names: Iterable[str]) -> dict[str, Path]:
        """Return the file that identifies each video: the video, or its external features."""
        paths = self.arrays | self.videos if self._tracks_videos else self.videos | self.arrays
        return {name: paths[name] for name in names if name in paths}

    def locate_features(
        self, names: Sequence[str], recipe: Recipe, skip_bad: bool, any_encoder: bool
    ) -> dict[str, store.StoredArray]:
        """Locate the features of some videos, extracting any that are missing or stale.

        Args:
            names: The videos.
            recipe: The config's recipe. A store's takes precedence, as `match_recipe` decides.
            skip_bad: Whether a bad video is logged and omitted, instead of raising an InputError.
            any_encoder: Whether a store's recipe takes precedence even if `recipe` conflicts.
        """
        from video_jax.features import extraction
        from video_jax.features.encoder import load_encoder

        videos = {name: self.videos[name] for name in names if name in self.videos}
        stored_recipe, needs_cache = store.read_recipe(self.root), not self.arrays
        if stored_recipe and not any_encoder:
            has_videos = videos.keys() >= set(names)
            stored_recipe = extraction.match_recipe(stored_recipe, recipe, self.source, has_videos)
            needs_cache = stored_recipe is None
        if needs_cache:
            return extraction.extract_cached(videos, self.root, recipe, skip_bad)
        arrays = {name: self.arrays[name] for name in names if name in self.arrays}
        if stored_recipe and self._tracks_videos:
            if orphans := [name for name in arrays if name not in videos]:
                log.warning(
                    "%s: has features of %s, whose videos are gone. They are still used; delete"
                    " them to leave them out.", self.source, format_truncated_list(orphans),
                )  # fmt: skip
            if stale := {name: path for name, path in videos.items() if self._is_stale(name)}:
                stale_names = format_truncated_list([*stale])
                log.info("%s: extracting the new or changed %s.", self.root, stale_names)
                encoder = load_encoder(stored_recipe)
                arrays = {name: path for name, path in arrays.items() if name not in stale}
                arrays |= extraction.update_store(stale, self.root, encoder, skip_bad)
        described = store.describe_arrays(self.root, arrays)
        return {name: self._converted.get(name, array) for name, array in described.items()}

    def _is_stale(self, name: str) -> bool:
        """Return whether a video is new, or has changed since its features were extracted."""
        path = self.videos[name]
        sidecar = store.read_sidecar(self.arrays[name], path) if name in self.arrays else None
        return sidecar is None or (path.exists() and sidecar.content != compute_fingerprint(path))
