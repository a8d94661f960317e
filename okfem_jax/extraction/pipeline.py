"""Running the selector over a file or a live source, within a budget."""

import contextlib
import dataclasses
import itertools
import threading
import time
from collections.abc import Callable, Generator, Iterator
from typing import NamedTuple

import numpy as np

from okfem_jax.extraction.keyframer import BATCH, Keyframer, ModuleFrame
from okfem_jax.extraction.sampling import read_module_frames
from okfem_jax.extraction.selector import Keyframe, Selector, SelectorResult
from okfem_jax.stream import UNLIMITED, Policy
from video_jax.errors import InputError
from video_jax.limits import MAX_RATE
from video_jax.media.decode import VideoReader
from video_jax.media.source_queues import SourceQueueGroup
from video_jax.media.sources import Source
from video_jax.prefetch import prefetch

_QUEUE_SIZE = 30  # frames of a live source, each at full size
_FRAMES_PER_KEYFRAME = 3  # under a budget, the minimum number of candidate frames per keyframe
_CANDIDATE_THRESHOLD = -2.0  # the minimum score of a top-k candidate
_IDLE_TIMEOUT = 2.0  # seconds without a frame, after which pending live keyframes are flushed


@dataclasses.dataclass(frozen=True)
class Budget:
    """A limit on keyframes. Set at most one field; with none, their number is unconstrained."""

    count: int | None = None  # the maximum number; for a file, the best ones
    every: float | None = None  # the target interval in seconds
    share: float | None = None  # the target fraction of the frames

    def __post_init__(self) -> None:
        provided = [value for value in dataclasses.astuple(self) if value is not None]
        maximum = 1 if self.share else UNLIMITED
        if len(provided) > 1 or not all(0 < value <= maximum for value in provided):
            raise InputError(
                f"a budget is one of count or every in (0, {UNLIMITED}], or share in (0, 1],"
                f" got {self}"
            )

    def apply_to_policy(self, policy: Policy, reader: VideoReader) -> Policy:
        """Return `policy` with this budget enforced online, for the video open in `reader`."""
        if self.count:
            if not reader.expected_duration:
                raise InputError(f"{reader.name}: its length is unknown, so use --every or --share")
            rate = self.count / reader.expected_duration
        else:
            rate = 1 / self.every if self.every else (self.share or 0) * reader.frame_rate
        rate = min(rate, MAX_RATE)
        gap = min(policy.min_gap, 0.5 / rate) if rate else policy.min_gap
        return policy._replace(min_gap=float(gap), rate=float(rate), most=self.count or UNLIMITED)

    def make_candidate_policy(self, policy: Policy, reader: VideoReader) -> Policy:
        """Return the policy that yields the candidates from which the top `count` are selected."""
        min_gap = self.apply_to_policy(policy, reader).min_gap
        return policy._replace(min_gap=min_gap, threshold=_CANDIDATE_THRESHOLD)


class FileScan:
    """Runs the selector over a video file, which a background thread decodes."""

    def __init__(
        self, reader: VideoReader, keyframer: Keyframer, policy: Policy | None = None
    ) -> None:
        self.num_frames, self.end_time = 0, 0.0  # up to the last emitted keyframe
        self.complete = False
        self._reader, self._keyframer = reader, keyframer
        self._policy = policy or keyframer.policy

    def iterate_results(
        self,
        stop: threading.Event | None = None,
        on_frame: Callable[[ModuleFrame], None] | None = None,
    ) -> Generator[SelectorResult]:
        """Yield keyframes and boundaries until the end or `stop`. Call `on_frame` on each frame."""
        reader, selector = self._reader, Selector(self._keyframer, self._policy)
        frames = _read_frames(reader, self._keyframer, self._policy)
        with contextlib.closing(prefetch(itertools.batched(frames, BATCH))) as chunks:
            for chunk in chunks:
                if on_frame:
                    for frame in chunk:
                        on_frame(frame)
                for item in selector.push(chunk):
                    yield item
                    if isinstance(item, Keyframe):
                        self.num_frames, self.end_time = item.frame.number + 1, item.frame.time
                    if stop and stop.is_set():
                        return
                if stop and stop.is_set():
                    return
        self.num_frames = max(self.num_frames, reader.num_frames)
        self.end_time, self.complete = reader.end_time, True
        yield from selector.flush()


class LiveFrame(NamedTuple):
    """A frame of a camera or URL, with the reader of its connection."""

    frame: ModuleFrame
    reader: VideoReader
    sequence_number: int  # a gap shows that the queue dropped frames


class LiveScan:
    """Runs the selector over a camera's or URL's frames, across reconnections."""

    def __init__(self, source: Source, keyframer: Keyframer, budget: Budget) -> None:
        self.num_frames, self.end_time = 0, 0.0  # so far
        self.disconnected = False  # whether the source disconnected before its end
        self._source, self._keyframer, self._budget = source, keyframer, budget
        self._frame_offset = 0  # the frame count of the closed connections
        self._sequence_numbers = itertools.count()

    def iterate_results(
        self, reconnect: float, picture_rate: float, stop: threading.Event
    ) -> Generator[tuple[list[SelectorResult], VideoReader]]:
        """Yield (results, reader) for each frame, until the stream ends or `stop` is set.

        `reconnect` is the reconnection timeout, and `picture_rate` a raw stream's frame rate.
        """
        keyframer, reader, last_frame_time = self._keyframer, None, 0.0
        precompile_steps(keyframer)
        selector, last_number = Selector(keyframer, live=True), -1
        with SourceQueueGroup[LiveFrame | None]() as queues:
            queue = queues.start_source(
                self._source,
                lambda queue: queue.read_source(self._read_connection, reconnect, picture_rate),
                _QUEUE_SIZE,
            )
            while not (stop.is_set() or queue.exhausted):
                for frame, reader, number in filter(None, queues.take_batches(1).get(queue, ())):
                    if number != last_number + 1:  # its original may have been dropped
                        frame = frame._replace(is_duplicate=False)
                    last_number = number
                    # A camera's frame rate is known only after several frames.
                    selector.policy = self._budget.apply_to_policy(keyframer.policy, reader)
                    self.num_frames, last_frame_time = frame.number + 1, time.monotonic()
                    self.end_time = frame.time + 1 / reader.frame_rate
                    yield selector.push([frame]), reader
                if reader and time.monotonic() > last_frame_time + _IDLE_TIMEOUT:
                    yield selector.flush(), reader
        self.disconnected, self.num_frames = (
            queue.disconnected,
            max(self.num_frames, self._frame_offset),
        )
        if reader:
            yield selector.flush(), reader
        if queue.error:
            raise queue.error

    def _read_connection(
        self, reader: VideoReader, offset: float
    ) -> Iterator[tuple[float, LiveFrame]]:
        policy = self._budget.apply_to_policy(self._keyframer.policy, reader)
        for frame in _read_frames(reader, self._keyframer, policy):
            frame_index, arrival_time = self._frame_offset + frame.number, time.time() * reader.live
            frame = frame._replace(number=frame_index, time=offset + frame.time, wall=arrival_time)
            yield frame.time, LiveFrame(frame, reader, next(self._sequence_numbers))
        self._frame_offset += reader.num_frames


def precompile_steps(keyframer: Keyframer) -> None:
    """Compile the single-frame steps in advance, so that a live source drops no frames."""
    grey = np.full((keyframer.module.height, keyframer.module.width, 3), 128, np.uint8)
    list(Selector(keyframer, live=True).select([ModuleFrame(0.0, grey)]))


def _read_frames(
    reader: VideoReader, keyframer: Keyframer, policy: Policy
) -> Iterator[ModuleFrame]:
    rate = max(keyframer.module.frames_per_second, _FRAMES_PER_KEYFRAME * policy.rate)
    return read_module_frames(reader, keyframer.module, rate)
