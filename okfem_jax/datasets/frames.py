"""A video's frames at the module's rate and size, decoded once and then memory-mapped."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int, UInt8

from okfem_jax.extraction.sampling import read_module_frames
from okfem_jax.models.module import KeyframeModule
from video_jax import cache
from video_jax.files import open_row_writer, read_json, write_atomically, write_json
from video_jax.media.decode import VideoReader
from video_jax.media.fingerprints import compute_fingerprint
from video_jax.pickles import read_npy


class SampledVideo(NamedTuple):
    """The frames sampled from a video, with their indices and timestamps."""

    path: Path
    frame_indices: Int[np.ndarray, " time"]
    times: Float[np.ndarray, " time"]
    num_frames: int
    duration: float

    def load_frames(self) -> UInt8[np.ndarray, "time height width 3"]:
        """Return the sampled frames, mapped from the cache."""
        return read_npy(self.path)

    def compute_frame_times(self) -> Float[np.ndarray, " frames"]:
        """Return every frame's timestamp, interpolated linearly between the sampled frames."""
        indices, times = [*self.frame_indices, self.num_frames], [*self.times, self.duration]
        return np.interp(np.arange(self.num_frames), indices, times)


def sample_video(video: Path, module: KeyframeModule) -> SampledVideo:
    """Return the frames of `video` at the size and rate of `module`, decoding on a cache miss."""
    source = compute_fingerprint(video)
    key = cache.compute_video_key(source, module.size, module.frames_per_second, bool(module.delay))
    array_path = cache.get_entry_path("frames", f"{key}.npy")
    sidecar = cache.get_entry_path("frames", f"{key}.json")
    if not (array_path.exists() and sidecar.exists()):
        positions = []
        with (
            VideoReader(video) as reader,
            write_atomically(array_path) as temporary_path,
            temporary_path.open("wb") as file,
            open_row_writer(file) as append,
        ):
            for frame in read_module_frames(reader, module, module.frames_per_second):
                positions.append((frame.number, frame.time))
                append(frame.rgb[None])
        length = {"num_frames": reader.num_frames, "duration": reader.end_time}
        write_json(sidecar, {"marks": positions, **length})
    metadata = read_json(sidecar)
    indices, times = map(np.array, zip(*metadata["marks"], strict=True))
    return SampledVideo(array_path, indices, times, metadata["num_frames"], metadata["duration"])
