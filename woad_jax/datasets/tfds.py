"""Any data set as a TFDS data set in ArrayRecord files, which needs no TensorFlow."""

import contextlib
import dataclasses
import functools
import json
import sys
import tempfile
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from jaxtyping import Float

from video_jax.errors import InputError, wrap_read_errors
from video_jax.features.recipe import Recipe
from video_jax.files import compute_digest, read_versioned_json, write_directory_atomically
from woad_jax.datasets.benchmark import require_paths
from woad_jax.datasets.features import Features, Stream
from woad_jax.datasets.records import Dataset, Segment, Video

FORMAT_VERSION = 2
_INFO_FILE = "dataset_info.json"


def _import_tfds() -> Any:
    try:
        import tensorflow_datasets
    except ImportError:
        raise InputError("TFDS is not installed. Add this package's tfds extra.") from None
    return tensorflow_datasets


def create_builder(dataset: Dataset, data_dir: Path) -> Any:
    """Return a TFDS builder with the data set's splits, and one example for each video."""
    tfds = _import_tfds()
    size = dataset.get_feature_spec().size

    base: Any = tfds.core.GeneratorBasedBuilder

    # TFDS registers a name only once, and this class is redefined for each data set.
    class WoadFeatures(base, skip_registration=True):  # type: ignore[call-arg]
        VERSION = tfds.core.Version(f"{FORMAT_VERSION}.0.0")

        def _info(self) -> Any:
            features = {
                "name": tfds.features.Text(),
                "features": tfds.features.Tensor(
                    shape=(None, size), dtype=np.float32, encoding="bytes"
                ),
                "tags": tfds.features.Tensor(shape=(None,), dtype=np.int64),
                "timing": tfds.features.Text(doc="Segments in seconds, duration and rate, as JSON"),
            }
            return tfds.core.DatasetInfo(
                builder=self,
                description="Per-step video features with tags, and segments where they are known.",
                features=tfds.features.FeaturesDict(features),
                metadata=tfds.core.MetadataDict(
                    format_version=FORMAT_VERSION,
                    classes=dataset.classes,
                    encoder=_serialize_encoder(dataset),
                ),
                disable_shuffling=True,
            )

        def _split_generators(self, download_manager: Any) -> Any:
            splits = {
                "train": dataset.train,
                "validation": dataset.validation,
                "test": dataset.test,
            }
            return {
                name: self._generate_examples(videos) for name, videos in splits.items() if videos
            }

        def _generate_examples(self, videos: tuple[Video, ...]) -> Iterator[tuple[int, Any]]:
            return enumerate(map(_build_example, videos))

    return WoadFeatures(data_dir=data_dir, file_format="array_record")


def _serialize_encoder(dataset: Dataset) -> dict[str, Any] | None:
    return dataset.encoder.to_dict() if dataset.encoder else None


def _build_example(video: Video) -> dict[str, Any]:
    fields: tuple[str, ...] = (
        "segments",
        "duration",
        "steps_per_second",
        "ambiguous",
        "closed_ends",
    )
    fields += tuple(name for name in ("marks", "unit") if getattr(video, name))
    return {
        "name": video.name.encode(errors="surrogateescape"),
        "features": video.stored.read(),
        "tags": np.array(video.tags, np.int64),
        "timing": json.dumps({name: getattr(video, name) for name in fields}),
    }


def write_dataset(dataset: Dataset, output_directory: Path) -> None:
    """Prepare `dataset` so that `tfds.builder_from_directory(output_directory)` opens it.

    A directory that already contains the same data is unchanged.
    """
    if (output_directory / _INFO_FILE).exists() and _fingerprint(
        read_dataset(output_directory)
    ) == _fingerprint(dataset):
        return
    download_config = _import_tfds().download.DownloadConfig(try_download_gcs=False)
    with (
        write_directory_atomically(output_directory) as directory,
        tempfile.TemporaryDirectory(dir=directory) as build_directory,
    ):
        prepared = create_builder(dataset, Path(build_directory))
        try:
            with contextlib.redirect_stdout(sys.stderr):
                prepared.download_and_prepare(download_config=download_config)
        except RuntimeError as error:  # how ArrayRecord reports a full disk
            cause = str(error).partition(";")[0]
            raise InputError(f"{output_directory}: could not be written ({cause})") from error
        for path in Path(prepared.data_dir).iterdir():
            path.replace(directory / path.name)


def _fingerprint(dataset: Dataset) -> str:
    def summarize_video(video: Video) -> list[object]:
        example = _build_example(video)
        return [video.name, video.tags, example["timing"], zlib.crc32(example["features"])]

    splits = [
        list(map(summarize_video, v)) for v in (dataset.train, dataset.validation, dataset.test)
    ]
    return compute_digest([dataset.classes, _serialize_encoder(dataset), splits])


def read_dataset(root: Path) -> Dataset:
    """Read a TFDS data set that this module wrote."""
    require_paths([root / _INFO_FILE])
    metadata = read_versioned_json(root / "metadata.json", FORMAT_VERSION)
    with wrap_read_errors(root, "a TFDS data set that woad_jax.prepare wrote"):
        prepared = _import_tfds().builder_from_directory(root)
        splits = {
            name: tuple(_iterate_videos(prepared.as_data_source(name), root))
            for name in prepared.info.splits
        }
        train, test = splits.get("train", ()), splits.get("test", ())
        encoder = Recipe.from_dict(metadata["encoder"]) if metadata["encoder"] else None
        return Dataset(
            tuple(metadata["classes"]), train, test, encoder, splits.get("validation", ())
        )


def _iterate_videos(source: Any, root: Path) -> Iterator[Video]:
    @functools.lru_cache(maxsize=32)  # records are read whole, and scoring interleaves 32 videos
    def read_features(index: int) -> Float[np.ndarray, "time size"]:
        return source[index]["features"]

    for index in range(len(source)):
        example = source[index]
        name = example["name"].decode(errors="surrogateescape")
        array = example["features"]
        opener = functools.partial(read_features, index)
        stored = Features([Stream(f"{root}, {name}", array.shape, array.dtype, opener)])
        tags = tuple(map(int, example["tags"]))
        video = Video(name, tags, features=stored, **json.loads(example["timing"]))
        yield dataclasses.replace(
            video,
            segments=None if video.segments is None else tuple(Segment(*s) for s in video.segments),
            marks=tuple(Segment(*annotation) for annotation in video.marks),
            ambiguous=tuple((start, end) for start, end in video.ambiguous),
        )
