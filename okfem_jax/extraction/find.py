"""Extraction of keyframes from a source or a directory of videos, saved incrementally."""

import contextlib
import functools
import logging
import threading
from collections.abc import Callable, Iterable
from pathlib import Path

from PIL import Image

from okfem_jax.extraction import pipeline
from okfem_jax.extraction.output import INDEX, EncodedKeyframe, Index, KeyframeWriter
from okfem_jax.extraction.pipeline import Budget
from okfem_jax.extraction.selector import Keyframe, SelectorResult
from okfem_jax.extraction.shots import Boundary
from okfem_jax.extraction.top_k import TopKSelector
from okfem_jax.run import load_keyframer
from video_jax.errors import InputError
from video_jax.files import PathLike, lock_directory
from video_jax.limits import RECONNECT_SECONDS
from video_jax.media import sources
from video_jax.media.decode import VideoReader
from video_jax.media.draw import encode_jpeg
from video_jax.media.fingerprints import compute_fingerprint
from video_jax.media.sources import Source

log = logging.getLogger(__name__)

_Item = SelectorResult | EncodedKeyframe


def find_keyframes(
    source: PathLike,
    out: PathLike,
    *,
    budget: Budget | None = None,
    workdir: PathLike | None = None,
    picture_rate: float = 0.0,
    reconnect: float = RECONNECT_SECONDS,
    ca_file: PathLike | None = None,
    found: Callable[[Index], None] = lambda keyframe: None,
    lost: Callable[[str], None] = lambda name: None,
    stop: threading.Event | None = None,
) -> dict[str, Index]:
    """Save the keyframes of `source` incrementally, and return each `keyframes.json` by name.

    Args:
        source: A video, a directory of videos, a camera or a URL. `NAME=URL` sets its name.
        out: The output directory. Each video of a directory is written to `out/<video>`.
        budget: A limit on the number of keyframes.
        workdir: The run directory of a keyframe module to use instead of the bundled one.
        picture_rate: The frame rate of a directory of images, or of a raw stream.
        reconnect: The timeout in seconds for reconnecting to a live source.
        ca_file: A PEM file of trusted TLS certificates, which replaces the system's.
        found: Called with each keyframe's entry when it is saved. With `budget.count`, that is at
            the end of a file.
        lost: Called with the name of a source that disconnected early and did not reconnect.
        stop: An event that ends the extraction cleanly when set.

    Raises:
        InputError: After all videos are processed, listing every invalid one.
    """
    keyframer = load_keyframer(workdir)
    limits = budget or Budget()
    stop_event = stop or threading.Event()
    count = limits.count if keyframer.module.delay else None  # selected at the end of a file

    def save_items(writer: KeyframeWriter, reader: VideoReader, items: Iterable[_Item]) -> None:
        for item in items:
            if isinstance(item, Boundary):
                writer.begin_shot(item)
                continue
            encoded = _encode_keyframe(reader, item) if isinstance(item, Keyframe) else item
            entry = writer.add_keyframe(encoded)
            found({"source": writer.name, **entry, "file": str(writer.directory / entry["file"])})

    def process_file(video: Source, directory: Path) -> Index:
        with VideoReader(video.address, picture_rate, video.name) as reader:
            make_policy = limits.make_candidate_policy if count else limits.apply_to_policy
            scan = pipeline.FileScan(reader, keyframer, make_policy(keyframer.policy, reader))
            encode = functools.partial(_encode_keyframe, reader)
            top_k = TopKSelector(count, reader.expected_duration or 0, encode) if count else None
            items = scan.iterate_results(stop_event)
            with lock_directory(directory), contextlib.closing(items):
                writer = KeyframeWriter(directory, video, compute_fingerprint(Path(video.address)))
                for item in items:
                    save_items(writer, reader, top_k.push([item]) if top_k else [item])
                if top_k:
                    save_items(writer, reader, top_k.flush(scan.end_time))
                return writer.finalize_output(scan.num_frames, scan.end_time, scan.complete)

    def process_stream(video: Source, directory: Path) -> Index:
        scan, writer, index = pipeline.LiveScan(video, keyframer, limits), None, {}
        batches = scan.iterate_results(reconnect, picture_rate, stop_event)
        with contextlib.closing(batches), contextlib.ExitStack() as stack:
            is_complete = False
            try:
                for items, reader in batches:
                    if writer is None:
                        stack.enter_context(lock_directory(directory))
                        is_complete = reader.live
                        fingerprint = None if reader.live else reader.hash_first_packet()
                        writer = KeyframeWriter(directory, video, fingerprint)
                    save_items(writer, reader, items)
                is_complete |= not (stop_event.is_set() or scan.disconnected)
            finally:  # a live source can't be read again, so always save
                if writer:
                    index = writer.finalize_output(scan.num_frames, scan.end_time, is_complete)
        if scan.disconnected:
            lost(video.name)
        return index

    results, failures = {}, []
    directories = _map_output_directories(Source.parse(str(source), ca_file), Path(out))
    for video, directory in directories.items():
        name = video.name
        try:
            results[name] = (process_stream if video.is_live else process_file)(video, directory)
        except InputError as error:
            failures.append(str(error))
        if stop_event.is_set():
            break
        if name in results and limits.count:
            online = video.is_live or not count
            _warn_below_count(name, len(results[name].get("keyframes", ())), limits.count, online)
    if failures:
        raise InputError("\n".join(failures))
    return results


def _encode_keyframe(reader: VideoReader, keyframe: Keyframe) -> EncodedKeyframe:
    frame = keyframe.frame
    assert frame.original
    image = encode_jpeg(Image.fromarray(reader.to_rgb(frame.original)))
    return EncodedKeyframe(frame.number, frame.time, keyframe.score, frame.wall, image)


def _map_output_directories(source: Source, output_root: Path) -> dict[Source, Path]:
    if source.is_live or not (root := Path(source.address)).is_dir():
        return {source: output_root}
    directories = {}
    for name, path in sources.require_videos(root).items():
        directory = output_root if path == root else output_root / name
        if path != root and (path / INDEX).exists():
            continue  # the output of a previous run, not a video
        if directory.resolve() == path.resolve():
            raise InputError(f"{path}: its keyframes would join its images. Choose another --out.")
        directories[Source(str(path), str(path))] = directory
    if not directories:
        raise InputError(f"{root}: contains keyframes, but no videos")
    return directories


def _warn_below_count(name: str, count: int, requested: int, online: bool) -> None:
    if count < requested:
        log.warning(
            "%s: %d keyframes, %d short of the %d requested, since no other frame was new%s.",
            name, count, requested - count, requested, " while the budget had room" * online,
        )  # fmt: skip
