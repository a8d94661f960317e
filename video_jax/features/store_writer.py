"""Encoding many videos into a feature store at once, so that the device is kept busy.

Several videos decode in threads, a batch takes steps from all of them, and the next batch is
submitted before the last one's features are fetched.
"""

import contextlib
import dataclasses
import functools
import itertools
import os
from collections.abc import Callable, Generator, Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import filelock
import numpy as np

from video_jax.errors import InputError, wrap_read_errors
from video_jax.features import store
from video_jax.features.encoder import Encoder, EncoderState, SourceFeatures
from video_jax.files import compute_digest
from video_jax.media.decode import VideoReader
from video_jax.media.fingerprints import compute_fingerprint
from video_jax.media.source_queues import SourceQueue, SourceQueueGroup
from video_jax.media.sources import Source

_DECODER_COUNT = min(os.cpu_count() or 1, 8)
_MAX_BATCH_VIDEOS = 32  # in a batch; each keeps two files open


class Outcome(NamedTuple):
    """The result of one video's extraction."""

    name: str
    reused: bool = False
    error: str | None = None


@dataclasses.dataclass(eq=False)
class _Job:
    """A video that is being extracted."""

    name: str
    array: Path
    sidecar: store.Sidecar  # its fingerprint precedes extraction, so a change meanwhile is detected
    state: EncoderState
    lock: contextlib.ExitStack
    output: contextlib.ExitStack
    append: Callable[[np.ndarray], None]
    decode_errors: list[str] = dataclasses.field(default_factory=list)


@dataclasses.dataclass
class _Batch:
    """The next steps of some videos, and the videos that end with them, each with any error."""

    chunks: list[tuple[_Job, list[Any]]] = dataclasses.field(default_factory=list)
    ended: list[tuple[_Job, Exception | None]] = dataclasses.field(default_factory=list)


class StoreWriter:
    """Extracts videos into the store `root`, on which other processes may be working too.

    It calls `report` with each video's outcome. A bad video does not stop the others.
    """

    def __init__(self, root: Path, encoder: Encoder, report: Callable[[Outcome], None]) -> None:
        self._root, self._encoder, self._report_outcome = root, encoder, report
        self._unfinished: set[_Job] = set()

    def extract_videos(self, videos: Mapping[str, Path]) -> None:
        """Extract the videos that the store lacks."""
        store.open_store(self._root)
        (self._root / ".locks").mkdir(exist_ok=True)
        locked: dict[str, Path] = {}

        def start_jobs() -> Iterator[tuple[_Job, Path]]:
            for name, path in videos.items():
                try:
                    yield from self._start_job(name, path, wait=False)
                except filelock.Timeout:
                    locked[name] = path

        self._run_jobs(start_jobs())
        for name, path in locked.items():  # one at a time, so that two processes can't deadlock
            self._run_jobs(self._start_job(name, path, wait=True))

    def _start_job(self, name: str, path: Path, wait: bool) -> Iterator[tuple[_Job, Path]]:
        """Yield the video's job, unless its features are up to date or it is invalid."""
        array, recipe = store.get_array_path(self._root, name), self._encoder.recipe
        with contextlib.ExitStack() as lock:
            try:
                if not path.exists():
                    raise InputError(f"{path}: a link to nothing")
                with wrap_read_errors(path, "a video"):
                    content = compute_fingerprint(path)
                lock.enter_context(
                    filelock.FileLock(self._root / ".locks" / compute_digest(name), blocking=wait)
                )
                if store.is_current(array, recipe, path):
                    return self._report_outcome(Outcome(name, reused=True))
                store.refuse_other_video(array, path)
            except InputError as error:
                return self._report_outcome(Outcome(name, error=str(error)))
            output = contextlib.ExitStack()
            append = output.enter_context(store.open_feature_writer(array))
            state = self._encoder.initial_state()
            sidecar = store.Sidecar(recipe, store.get_picture_rate(recipe, path), content)
            job = _Job(name, array, sidecar, state, lock.pop_all(), output, append)
        self._unfinished.add(job)
        yield job, path

    def _run_jobs(self, jobs: Iterator[tuple[_Job, Path]]) -> None:
        try:
            with SourceQueueGroup[Any]() as queues:
                previous: tuple[_Batch, Callable[[], SourceFeatures]] = _Batch(), list
                for batch in self._collect_batches(jobs, queues):
                    sources = [(job.state, inputs) for job, inputs in batch.chunks]
                    submitted = batch, self._encoder.submit_steps(sources) if sources else list
                    self._write_batch(*previous)
                    previous = submitted
                self._write_batch(*previous)
        except BaseException as error:
            for job in list(self._unfinished):
                self._close_job(job, error)
            raise

    def _collect_batches(
        self, jobs: Iterator[tuple[_Job, Path]], queues: SourceQueueGroup[Any]
    ) -> Iterator[_Batch]:
        chunk_size, batch = self._encoder.chunk_size, _Batch()
        decoding: dict[SourceQueue[Any], _Job] = {}
        while True:
            for job, path in itertools.islice(jobs, _DECODER_COUNT - len(decoding)):
                read_inputs = functools.partial(self._read_inputs, job, path)
                decoding[
                    queues.start_source(Source(job.name, str(path)), read_inputs, 2 * chunk_size)
                ] = job
            if not decoding:
                break
            batch.chunks += [
                (decoding[queue], inputs)
                for queue, inputs in queues.take_batches(chunk_size).items()
            ]
            for queue in [queue for queue in decoding if queue.exhausted]:
                queues.stop_sources(queue)
                batch.ended.append((decoding.pop(queue), queue.error))
            step_count = sum(len(inputs) for _, inputs in batch.chunks)
            if step_count >= _DECODER_COUNT * chunk_size or len(batch.ended) >= _MAX_BATCH_VIDEOS:
                yield batch
                batch = _Batch()
        yield batch

    def _read_inputs(self, job: _Job, path: Path, queue: SourceQueue[Any]) -> Generator[Any]:
        picture_rate = self._encoder.recipe.picture_rate
        with VideoReader(path, picture_rate) as reader:
            yield from (step.input for step in self._encoder.read_steps(reader))
        if picture_rate or not path.is_dir():
            job.sidecar.duration = reader.end_time
        job.decode_errors = reader.decode_errors
        with contextlib.suppress(ValueError):  # no path leads to another drive of Windows
            job.sidecar.origin = os.path.relpath(path.resolve(), job.array.parent.resolve())

    def _write_batch(self, batch: _Batch, fetch: Callable[[], SourceFeatures]) -> None:
        for (job, _), rows in zip(batch.chunks, fetch(), strict=True):
            job.append(rows)
        for job, error in batch.ended:
            self._close_job(job, error)
            if error and not isinstance(error, InputError):
                raise error
            self._report_outcome(Outcome(job.name, error=str(error) if error else None))

    def _close_job(self, job: _Job, error: BaseException | None) -> None:
        """Rename the temporary array and write its sidecar, or after an `error` delete it."""
        self._unfinished.remove(job)
        with job.lock:
            if error:
                with contextlib.suppress(OSError):  # a full disk fails each file's last flush
                    job.output.__exit__(type(error), error, error.__traceback__)
                return
            job.output.close()
            store.write_sidecar(self._root, job.array, job.sidecar, job.decode_errors)
