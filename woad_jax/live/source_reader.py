"""Reading the sources of a detection as steps, each in its queue's thread."""

import collections
import contextlib
import time
from collections.abc import Generator, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from video_jax.errors import InputError
from video_jax.features import store
from video_jax.features.containers import read_container
from video_jax.features.encoder import Encoder
from video_jax.files import PathLike, list_visible_files
from video_jax.media.decode import VideoReader
from video_jax.media.frame_converter import DecodedFrame, FrameConverter
from video_jax.media.source_queues import SourceQueue
from video_jax.media.sources import FEATURE_SUFFIXES, Source, find_videos, make_names_distinct
from woad_jax.datasets.features import Features, open_npy_stream
from woad_jax.datasets.records import FeatureSpec
from woad_jax.live.detector import Detector

_ARRAY_CHUNK = 256  # steps of a .npy file that are read at once


class SourceStep(NamedTuple):
    """One step of a source, with what its outputs need."""

    end: float  # seconds
    input: Any  # for the encoder, or features
    arrival: float | None = None  # from a live source: the seconds since the Unix epoch
    frames: tuple[DecodedFrame, ...] = ()  # if an output needs them
    converter: FrameConverter | None = None  # for `frames`


StepQueue = SourceQueue[SourceStep | None]  # None: a live source's connection has ended


def list_sources(paths: Iterable[PathLike], join: bool, ca_file: PathLike | None) -> list[Source]:
    """Return the sources that `paths` name, with directories listed, and the live ones first.

    Args:
        paths: Files, directories, cameras and URLs.
        join: Whether the video files of each directory are one recording.
        ca_file: The certificates that TLS trusts, in place of the system's.
    """
    sources: list[Source] = []
    for path in map(str, [paths] if isinstance(paths, str | Path) else paths):
        source = Source.parse(path, ca_file)
        is_directory = not source.is_live and Path(path).is_dir()
        sources += (
            [Source(str(p), str(p)) for p in _list_directory(Path(path))]
            if is_directory
            else [source]
        )
    if not sources:
        raise InputError("there is no source to detect in")
    sources = [video for source in dict.fromkeys(sources) for video in _list_container(source)]
    sources = _join_recordings(sources) if join else sources
    return sorted(make_names_distinct(sources), key=lambda source: not source.is_live)


def _list_directory(directory: Path) -> Iterable[Path]:
    """Return the videos in `directory`, or if there are none, its feature files."""
    if videos := find_videos(directory):
        return videos.values()
    if arrays := [p for p in list_visible_files(directory) if p.suffix.lower() in FEATURE_SUFFIXES]:
        return [path for path in arrays if path.suffix.lower() == ".npy"] or arrays
    raise InputError(f"{directory}: holds no videos and no .npy features")


def _list_container(source: Source) -> list[Source]:
    """Return a source for each video in a file with the features of several."""
    if source.is_array and not source.address.lower().endswith(".npy"):
        with contextlib.suppress(InputError):  # it is raised again when the source is read
            keys = read_container(Path(source.address))
            return [
                Source(f"{source.name}/{key}", source.address, key=key) if key else source
                for key in keys
            ]
    return [source]


def _join_recordings(sources: Sequence[Source]) -> list[Source]:
    """Replace the video files of each directory by one source, which is named after it."""
    paths_by_directory = collections.defaultdict(list)
    others = []
    for source in sources:
        if source.is_live or source.is_array or Path(source.address).is_dir():
            others.append(source)
        else:
            paths_by_directory[str(Path(source.address).parent)].append(source.address)
    joined = [
        Source(name, name, file_paths=tuple(paths)) for name, paths in paths_by_directory.items()
    ]
    return joined + others


def read_array_steps(detector: Detector, queue: StepQueue) -> Generator[SourceStep | None]:
    """Yield the steps of the feature file of `queue`, checked against `detector.features`."""
    path = Path(queue.source.address)
    is_npy = path.suffix.lower() == ".npy"
    array = store.StoredArray(path) if is_npy else read_container(path)[queue.source.key]
    features = Features([open_npy_stream(array.path, array.source)])
    sidecar = store.read_sidecar(array.path)
    detector.features.check(FeatureSpec(features.size, sidecar.recipe if sidecar else None), path)
    duration = (sidecar and sidecar.duration) or np.inf
    for start_index in range(0, features.num_steps, _ARRAY_CHUNK):
        for count, row in enumerate(
            features.read(start_index, start_index + _ARRAY_CHUNK), start_index + 1
        ):
            yield SourceStep(min(count / detector.steps_per_second, duration), row)


def read_video_steps(
    encoder: Encoder, reconnect: float, picture_rate: float, with_frames: bool, queue: StepQueue
) -> Generator[SourceStep | None]:
    """Yield the steps of a video, camera or URL, and None when a live connection ends.

    Args:
        encoder: Defines the steps, and their inputs.
        reconnect: The timeout in seconds for reconnecting.
        picture_rate: The frame rate of images and raw streams.
        with_frames: Whether each step includes its decoded frames.
        queue: The source's queue.
    """

    def read_connection(reader: VideoReader, offset: float) -> Iterator[tuple[float, SourceStep]]:
        decoded: collections.deque[DecodedFrame] = collections.deque()
        reader.on_frame = decoded.append if with_frames else None
        for end, inputs in encoder.read_steps(reader):
            # The reader is one frame ahead, since only the next frame ends a step.
            step_frames = (
                decoded.popleft() for _ in range(sum(f.time < end - 1e-3 for f in decoded))
            )
            frames = tuple(frame._replace(time=offset + frame.time) for frame in step_frames)
            arrival = time.time() if reader.live else None
            yield offset + end, SourceStep(offset + end, inputs, arrival, frames, reader)

    return queue.read_source(read_connection, reconnect, picture_rate)
