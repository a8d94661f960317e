"""Reading the consecutive files of one recording as one video."""

import functools
from collections.abc import Iterator, Sequence

from video_jax.media.decode import FrameFilter, VideoReader
from video_jax.media.frame_converter import DecodedFrame


class ConcatenatingReader(VideoReader):
    """Reads several files with one clock. Each file begins where the last one ends."""

    def __init__(self, paths: Sequence[str], picture_rate: float = 0.0) -> None:
        super().__init__(paths[0], picture_rate)
        self._later_paths, self._picture_rate = paths[1:], picture_rate

    def read_frames(self, is_needed: FrameFilter | None = None) -> Iterator[DecodedFrame]:
        """Yield the frames of all the files. Those that fail `is_needed` may be skipped."""
        yield from super().read_frames(is_needed)
        for path in self._later_paths:
            first_index, offset = self.num_frames, self.end_time
            shifted = None
            if is_needed and not self.on_frame:
                shifted = functools.partial(_apply_with_offset, is_needed, offset)
            with VideoReader(path, self._picture_rate) as reader:
                for frame in reader.read_frames(shifted):
                    frame_index, time = first_index + frame.frame_index, offset + frame.time
                    frame = frame._replace(frame_index=frame_index, time=time)
                    if self.on_frame:
                        self.on_frame(frame)
                    yield frame
            self.clock.count += reader.num_frames
            self.clock.end += reader.end_time


def _apply_with_offset(is_needed: FrameFilter, offset: float, time: float, duration: float) -> bool:
    return is_needed(offset + time, duration)
