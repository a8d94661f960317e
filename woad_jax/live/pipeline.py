"""Detection over files, cameras and streams, batched across sources.

A step goes from its source's queue to the encoder, the detector, and its source's recorder.
"""

import collections
import contextlib
import dataclasses
import functools
import logging
import threading
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from jaxtyping import Float

from video_jax.errors import InputError
from video_jax.files import PathLike
from video_jax.limits import RECONNECT_SECONDS, ROLL_SECONDS
from video_jax.media.source_queues import BURST_SECONDS, SourceQueueGroup
from video_jax.media.sources import Source
from video_jax.training import devices
from woad_jax.live import source_reader
from woad_jax.live.detector import Detector
from woad_jax.live.output_writer import ANNOTATED_VIDEO, EVENTS, SCORES
from woad_jax.live.outputs import Outputs, Recorder
from woad_jax.live.source_reader import SourceStep, StepQueue
from woad_jax.scoring.events import Event

log = logging.getLogger(__name__)

_MAX_OPEN_VIDEOS, _MAX_OPEN_ARRAYS = 4, 64  # live sources have no limit
_LIVE_BATCH_SIZE = 16  # maximum steps of one source in a batch, if any source is live
_MAX_STEPS_WITH_FRAMES = 8  # in a live source's queue, if steps hold full-size frames


@dataclasses.dataclass(eq=False)
class _OpenSource:
    """The state of one source while it is read."""

    name: str
    queue: StepQueue
    encoder_state: Any  # None: its steps hold features already
    recorder: Recorder


_Batch = Mapping[_OpenSource, Sequence[SourceStep]]
_Features = dict[_OpenSource, Float[np.ndarray, "_steps size"]]


def detect_events(
    detector: Detector,
    paths: Iterable[PathLike],
    *,
    scores: PathLike | None = None,
    events: PathLike | None = None,
    annotate: PathLike | None = None,
    clips: PathLike | None = None,
    report: PathLike | None = None,
    labels: PathLike | None = None,
    reconnect: float = RECONNECT_SECONDS,
    roll: float = ROLL_SECONDS,
    picture_rate: float = 0.0,
    join: bool = False,
    ca_file: PathLike | None = None,
    lost: Callable[[str], None] = lambda name: None,
    stop: threading.Event | None = None,
) -> Generator[Event]:
    """Yield the starts and ends of actions as they happen in some sources.

    Args:
        detector: The model, which holds each source's state while it is read.
        paths: Videos, feature files, directories of either, cameras such as `camera:0`,
            or URLs. `NAME=URL` gives a camera or URL the name that its events carry.
        scores: The directory for a CSV file of each source's scores.
        events: The directory for each source's events as JSON Lines, written before each yield.
        annotate: The directory for a copy of each video, with the actions drawn on it.
        clips: The directory for an image and a short clip of each start.
        report: The HTML file for a timeline of each source.
        labels: A new file for the detections as segments, to correct and train on: a table
            (.csv), ELAN's (.eaf, one for each video) or Label Studio's (.json).
        reconnect: The timeout in seconds for reconnecting to a live source.
        roll: The seconds after which a live source's scores, events and video files rotate.
        picture_rate: The frame rate of images and raw streams. By default, the run's.
        join: Whether the video files of each directory are one recording, with one clock.
        ca_file: A PEM file of the certificates that TLS trusts, in place of the system's.
        lost: Called with the name of a source that disconnected and did not reconnect in time.
        stop: Setting it ends every source, and its active actions.

    Raises:
        InputError: At the end, naming every bad source, unless `stop` was set. A bad source is
            logged at once, and does not stop the others.
    """
    unopened = collections.deque(source_reader.list_sources(paths, join, ca_file))
    directories = {SCORES: scores, EVENTS: events, ANNOTATED_VIDEO: annotate}
    outputs = Outputs(detector, list(unopened), directories, clips, report, labels, roll)
    devices.log_devices()
    batch_size, with_frames = _LIVE_BATCH_SIZE, bool(annotate or clips)
    if not all(source.is_array for source in unopened):
        _prepare_for_video(detector, unopened)
        chunk_size = detector.encoder.chunk_size
        batch_size = min(batch_size, chunk_size) if unopened[0].is_live else chunk_size
    batch_size = 1 if with_frames else batch_size  # to limit the queued full-size frames
    live = batch_size == 1 or any(source.is_live for source in unopened)
    opened: list[_OpenSource] = []
    in_flight: collections.deque[tuple[_Batch, Callable[[], _Features]]] = collections.deque()
    failures = []

    def open_source(source: Source) -> _OpenSource:
        if source.is_array:
            produce, state = functools.partial(source_reader.read_array_steps, detector), None
        else:
            encoder = detector.encoder
            rate, state = picture_rate or encoder.recipe.picture_rate, encoder.initial_state()
            produce = functools.partial(
                source_reader.read_video_steps, encoder, reconnect, rate, with_frames
            )
        burst = _MAX_STEPS_WITH_FRAMES if with_frames else BURST_SECONDS * detector.steps_per_second
        queue = queues.start_source(
            source, produce, max(int(burst), 2) if source.is_live else 2 * batch_size
        )
        return _OpenSource(source.name, queue, state, Recorder(source, outputs))

    def end_connection(source: _OpenSource) -> list[Event]:
        source.encoder_state = detector.encoder.initial_state()
        return source.recorder.end_connection(detector.interrupt(source.name))

    def close_source(source: _OpenSource, is_complete: bool = False) -> list[Event]:
        opened.remove(source)
        return source.recorder.close(detector.flush(source.name), is_complete)

    def close_all_sources() -> None:
        with contextlib.ExitStack() as stack:  # so that one failure does not skip the others
            for source in list(opened):
                stack.callback(close_source, source)

    def report_failure(queue: StepQueue) -> None:
        if queue.error and not isinstance(queue.error, InputError):
            raise queue.error
        if queue.error:
            failures.append(str(queue.error))
            if unopened or opened or (stop and stop.is_set()):
                log.error("%s. It is given up.", str(queue.error).removesuffix("."))
        elif queue.disconnected:
            lost(queue.source.name)
        if outputs.report and (queue.error or queue.disconnected):
            cause = str(queue.error or f"{queue.source.name}: was lost")
            outputs.report.add_failure(queue.source, cause)

    with contextlib.ExitStack() as stack:
        queues = stack.enter_context(SourceQueueGroup[SourceStep | None]())
        if outputs.report:
            stack.callback(outputs.report.write_html)
        if outputs.labels:
            stack.callback(outputs.labels.write_labels)
        stack.callback(close_all_sources)  # the caller may close the generator at any event
        while (unopened or opened) and not (stop and stop.is_set()):
            while unopened and _can_open(opened, unopened[0]):
                opened.append(open_source(unopened.popleft()))
            by_queue = queues.take_batches(batch_size)
            items = {
                source: by_queue[source.queue] for source in opened if source.queue in by_queue
            }
            steps = {source: valid for source in items if (valid := [*filter(None, items[source])])}
            in_flight.append((steps, _submit_batch(detector, steps, live)))
            exhausted = [source for source in opened if source.queue.exhausted]
            # With files, one batch is encoded while the previous is stepped and the next is read.
            while len(in_flight) > (0 if live or exhausted else 1):
                yield from _step_sources(detector, *in_flight.popleft())
            for source in (source for source in items if items[source][-1] is None):
                yield from end_connection(source)
            for source in exhausted:
                queues.stop_sources(source.queue)
                yield from close_source(source, is_complete=not source.queue.error)
                report_failure(source.queue)
        while opened:
            yield from close_source(opened[0])
    if failures and not (stop and stop.is_set()):
        raise InputError("\n".join(failures))


def _step_sources(
    detector: Detector, batch: _Batch, fetch: Callable[[], _Features]
) -> Iterator[Event]:
    """Wait for a batch's features, then step its sources together."""
    features = fetch()
    for index in range(max(map(len, batch.values()), default=0)):
        steps = {source: queued[index] for source, queued in batch.items() if index < len(queued)}
        result = detector.step(
            [source.name for source in steps],
            np.stack([features[source][index] for source in steps]),
            [step.end for step in steps.values()],
        )
        events = []  # all are on disk before the first is yielded
        for row, (source, step) in enumerate(steps.items()):
            events += source.recorder.record_step(step, result, row)
        yield from sorted(events, key=lambda event: event.event != "end")


def _submit_batch(detector: Detector, batch: _Batch, live: bool) -> Callable[[], _Features]:
    """Start encoding all the frames in one batch, and return a function that waits for them."""
    features, videos = {}, {}
    for source, steps in batch.items():
        inputs = [step.input for step in steps]
        if source.encoder_state is None:
            features[source] = np.stack(inputs)
        else:
            videos[source] = source.encoder_state, inputs
    fetch = detector.encoder.submit_steps([*videos.values()], live) if videos else list
    return lambda: features | dict(zip(videos, fetch(), strict=True))


def _prepare_for_video(detector: Detector, sources: Sequence[Source]) -> None:
    rate = detector.encoder.recipe.steps_per_second
    if detector.steps_per_second != rate:
        raise InputError(
            f"the encoder gives {rate:g} steps per second; --steps-per-second is for features"
        )
    if any(source.is_live for source in sources):
        detector.encoder.warm_up()
        detector.warm_up(len(sources))


def _can_open(opened: Sequence[_OpenSource], source: Source) -> bool:
    file_count = sum(not other.queue.source.is_live for other in opened)
    return source.is_live or file_count < (
        _MAX_OPEN_ARRAYS if source.is_array else _MAX_OPEN_VIDEOS
    )
