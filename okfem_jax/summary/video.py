"""A playable summary of a video, with its audio, and its shot list."""

import bisect
import contextlib
import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from okfem_jax.run import load_keyframer
from okfem_jax.summary import excerpts
from okfem_jax.summary.analysis import analyse_video
from okfem_jax.summary.keyshots import BUDGET
from video_jax.errors import InputError
from video_jax.files import PathLike, read_versioned_json, write_json
from video_jax.media import audio, sources
from video_jax.media.clock import Seconds
from video_jax.media.containers import open_container
from video_jax.media.decode import VideoReader
from video_jax.media.fingerprints import compute_fingerprint
from video_jax.media.write import VideoTrack, create_mp4
from video_jax.migrations.keyframes import back_up_v1_summary
from video_jax.migrations.stores import upgrade_fingerprint
from video_jax.output_provenance import OwnedFile
from video_jax.progress import show_progress

FORMAT_VERSION = 2


def summarize_video(
    video: PathLike,
    out: PathLike,
    *,
    share: float = BUDGET,
    seconds: float | None = None,
    workdir: PathLike | None = None,
    picture_rate: float = 0.0,
) -> dict[str, Any]:
    """Write a summary of a video as an MP4, and return its shot list.

    The list is also written beside `out`, as `<name>.shots.json`. A summary has at least one frame.

    Args:
        video: A video file, or a directory of numbered images.
        out: The MP4 file. It may overwrite only an unedited summary of the same video.
        share: The summary's maximum duration, as a fraction of the video's.
        seconds: The maximum duration in seconds, which overrides `share`.
        workdir: The run directory of a keyframe module to use instead of the bundled one.
        picture_rate: The frame rate of a directory of images.
    """
    out = Path(out)
    if not 0 < share <= 1 or not 0 < (1 if seconds is None else seconds) < math.inf:
        raise InputError(f"share must be in (0, 1] and seconds above 0, got {share=}, {seconds=}")
    if sources.is_live(str(video)):
        name = sources.get_display_name(str(video))
        raise InputError(f"{name}: a summary needs a file, which it reads twice")
    if Path(video).is_dir() and not sources.list_numbered_images(Path(video)):
        count = len(sources.require_videos(Path(video)))
        raise InputError(
            f"{video}: contains {count} videos, so --out must be a directory, not {out}"
        )
    with VideoReader(video, picture_rate) as reader:
        identity = {"source": str(video), "fingerprint": compute_fingerprint(Path(video))}
        outputs = _claim_outputs(out, Path(video), identity["fingerprint"])
        analysis = analyse_video(reader, load_keyframer(workdir))
    budget = min(seconds or share * analysis.duration, analysis.duration)
    period = 1 / reader.frame_rate
    # Round to whole frames, and reserve time for the audio padding and the last frame.
    available = max(budget - audio.PADDING - period, period)
    intervals = []
    for start, end in excerpts.select_excerpts(analysis, available):
        frame_count = max(math.floor((end - start) / period + 1e-6), 1)
        intervals.append((math.ceil(start / period - 1e-6) * period, frame_count * period))
    offsets = np.cumsum([0, *(length for _, length in intervals)]).tolist()
    result = {
        "format_version": FORMAT_VERSION,
        **identity,
        "source_duration": round(analysis.duration, 6),
        "duration": round(offsets[-1], 6),
        "shots": [
            {"start": round(start, 6), "end": round(start + length, 6), "at": round(offset, 6)}
            for (start, length), offset in zip(intervals, offsets, strict=False)
        ],
    }
    # The shot list is renamed first, so that a summary never exists without it.
    with (
        outputs[0].write_atomically() as summary_path,
        outputs[1].write_atomically() as listing_path,
    ):
        with create_mp4(summary_path) as container:
            _render_summary(video, picture_rate, intervals, reader.clock.origins, container)
        write_json(listing_path, result)
    return result


def summarize_videos(directory: PathLike, out: PathLike, **options: Any) -> dict[str, Any]:
    """Summarize each video below `directory` as `out/<video>.mp4`, and return the shot lists.

    Args:
        directory: A directory of videos.
        out: The directory for the summaries.
        options: As for `summarize_video`.

    Raises:
        InputError: After all videos are processed, listing every invalid one.
    """
    directory, out = Path(directory), Path(out)
    if directory.resolve().is_relative_to(out.resolve()):
        raise InputError(f"{out}: contains the input videos. Choose another --out.")
    summaries, failures = {}, []
    videos = sources.require_videos(directory)
    for name, path in show_progress("Summarizing", videos.items(), unit="video", delay=1):
        if path.resolve().is_relative_to(out.resolve()):
            continue  # the output of a previous run
        try:
            summaries[name] = summarize_video(path, out / f"{name}.mp4", **options)
        except InputError as error:
            failures.append(str(error))
    if failures:
        raise InputError("\n".join(dict.fromkeys(failures)))
    return summaries


def _claim_outputs(output_path: Path, video: Path, fingerprint: str) -> list[OwnedFile]:
    """Return the summary and shot list files. Raise if one is edited or from another video."""
    paths = output_path, output_path.with_suffix(".shots.json")
    stem = output_path.stem
    outputs = [OwnedFile(p.parent, stem, p.name.removeprefix(stem), fingerprint) for p in paths]
    if paths[1].exists() and not outputs[1].has_record():
        stored_fingerprint = read_versioned_json(paths[1], FORMAT_VERSION).get("fingerprint")
        if upgrade_fingerprint(stored_fingerprint, video) == fingerprint:
            back_up_v1_summary(*paths)
    for path, output in zip(paths, outputs, strict=True):
        if output.resolve_path() != path:
            raise InputError(
                f"{path}: exists, and is not a summary of this video, or has been edited. Choose"
                " another --out."
            )
    return outputs


def _render_summary(
    video: PathLike,
    picture_rate: float,
    intervals: Sequence[tuple[float, float]],
    origins: Sequence[Seconds],
    container: Any,
) -> None:
    """Copy the (start, length) `intervals`, each beginning with the frame displayed at `start`."""
    starts = [start for start, _ in intervals]

    def should_decode(time: float, duration: float) -> bool:
        index = bisect.bisect(starts, time + 2 * duration) - 1
        return index >= 0 and time < sum(intervals[index])

    with VideoReader(video, picture_rate) as reader, contextlib.ExitStack() as stack:
        frames = reader.read_frames(should_decode)
        tolerance = 0.25 / reader.frame_rate
        current = next(frames)
        next_frame, offset = next(frames, None), 0.0
        track = VideoTrack(container, reader.get_display_size(current), reader.frame_rate)
        copiers = []
        if Path(video).is_file():
            with open_container(str(video), reader.name) as source:
                track_indices = audio.list_tracks(source, reader.name)
            for index in track_indices:  # each track needs an independent read position
                source = stack.enter_context(open_container(str(video), reader.name))
                copiers.append(audio.AudioCopier(source.streams[index], origins, container))
        for start, length in intervals:
            while next_frame and next_frame.time <= start + tolerance:
                current, next_frame = next_frame, next(frames, None)
            track.write_frame(reader.to_rgb(current), offset)
            while next_frame and next_frame.time < start + length - tolerance:
                current, next_frame = next_frame, next(frames, None)
                track.write_frame(reader.to_rgb(current), offset + current.time - start)
            for copier in copiers:
                copier.copy_interval(start, length)
            offset += length
        track.flush()
        for copier in copiers:
            copier.flush()
