"""Reading several sources concurrently, each in its own thread.

A full queue blocks its source, so a burst loses nothing. The oldest items are dropped only when a
live source's items are more than `_LATE_SECONDS` behind real time.
"""

import collections
import logging
import math
import threading
import time
from collections.abc import Callable, Generator, Iterator
from typing import Self

from video_jax.media.connections import ReconnectingReader
from video_jax.media.decode import VideoReader
from video_jax.media.sources import Source

log = logging.getLogger(__name__)

# All in seconds.
BURST_SECONDS = 60.0  # the maximum by which a live source counts as ahead of real time
_LATE_SECONDS = 5.0  # an item that is this far behind real time is dropped
_DROP_LOG_INTERVAL = 10.0
_POLL_TIMEOUT = 0.2  # so that the consumer can notice an interrupt
_JOIN_TIMEOUT = 2.0  # a reader may be blocked on the network; its thread is a daemon


class SourceQueue[Item]:
    """One source's thread, and the bounded queue of what it has produced."""

    def __init__(self, source: Source, capacity: int, condition: threading.Condition) -> None:
        self.source = source
        self.live = False  # whether the source is real-time; set once it is open
        self.dropped = 0
        self.finished = False
        self.disconnected = False  # whether the source failed before its end
        self.error: Exception | None = None
        self.stopped = threading.Event()
        self.items: collections.deque[tuple[float, Item]] = collections.deque()  # with deadlines
        self._capacity = capacity
        self._condition = condition
        self._deadline = math.inf  # when real-time playback would reach the latest item
        self._last_log_time = -math.inf

    @property
    def exhausted(self) -> bool:
        """Whether the source has ended, and all its items have been taken."""
        return self.finished and not self.items

    def read_source(
        self,
        read: Callable[[VideoReader, float], Iterator[tuple[float, Item]]],
        timeout: float,
        picture_rate: float,
    ) -> Generator[Item | None]:
        """Yield the source's items over all its connections, and None after each live one.

        Given a reader and its start time, `read` yields `(time, item)` pairs. `timeout` is the
        seconds to retry a connection for, and `picture_rate` is for recordings with no frame rate.
        """
        connections = ReconnectingReader(self.source, timeout, picture_rate, self.stopped)
        for reader, offset in connections:
            self.live, previous = reader.live, offset
            requested = deadline = time.monotonic()
            for seconds, item in read(reader, offset):
                received = time.monotonic()
                # Time spent waiting for the source does not count as consumer lag.
                after_wait = min(deadline + received - requested, received)
                deadline = max(deadline + seconds - previous, after_wait)
                deadline, previous = min(deadline, received + BURST_SECONDS), seconds
                self._deadline = deadline if reader.live else math.inf
                yield item
                requested = time.monotonic()
            if reader.live:
                self._deadline = math.inf
                yield None
        self.disconnected = connections.disconnected

    def fill_queue(self, items: Generator[Item]) -> None:
        """Queue `items` until they end, fail or `stopped` is set. Runs in the source's thread."""
        try:
            for item in items:
                self._put_item(item)
                if self.stopped.is_set():
                    break
        except Exception as error:
            self.error = error
        finally:
            items.close()
            with self._condition:
                self.finished = True
                self._condition.notify_all()

    def pop_items(self, count: int) -> list[Item]:
        """Take up to `count` items, but none beyond a None. The caller holds the lock."""
        self._drop_late()
        batch: list[Item] = []
        while self.items and len(batch) < count and not (batch and batch[-1] is None):
            batch.append(self.items.popleft()[1])
        return batch

    def _put_item(self, item: Item) -> None:
        with self._condition:
            while len(self.items) >= self._capacity and not self.stopped.is_set():
                self._condition.wait(_POLL_TIMEOUT)
                self._drop_late()
            self.items.append((self._deadline, item))
            self._condition.notify_all()

    def _drop_late(self) -> None:
        current_time, old_count = time.monotonic(), self.dropped
        while len(self.items) > 1 and self.items[0][0] + _LATE_SECONDS < current_time:
            self.items.popleft()
            self.dropped += 1
        if self.dropped > old_count and current_time - self._last_log_time >= _DROP_LOG_INTERVAL:
            self._last_log_time = current_time
            name = self.source.name
            log.warning("%s: inference is too slow; frames dropped: %d.", name, self.dropped)


class SourceQueueGroup[Item]:
    """Queues that one consumer waits for together. Leaving its `with` block stops them all."""

    def __init__(self) -> None:
        self._condition = threading.Condition()
        self._threads: dict[SourceQueue[Item], threading.Thread] = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.stop_sources(*self._threads)

    def start_source(
        self,
        source: Source,
        produce: Callable[[SourceQueue[Item]], Generator[Item]],
        capacity: int,
    ) -> SourceQueue[Item]:
        """Run the generator `produce` for `source` in a thread, queuing up to `capacity` items."""
        queue = SourceQueue[Item](source, capacity, self._condition)
        thread = threading.Thread(target=queue.fill_queue, args=[produce(queue)], daemon=True)
        self._threads[queue] = thread
        thread.start()
        return queue

    def take_batches(self, count: int) -> dict[SourceQueue[Item], list[Item]]:
        """Wait briefly for queues to be ready, and take up to `count` items from each that is.

        A file is ready only with a full batch, so that its results never depend on timing.
        """

        def list_ready() -> list[SourceQueue[Item]]:
            return [
                queue
                for queue in self._threads
                if queue.finished or len(queue.items) >= (1 if queue.source.is_live else count)
            ]

        with self._condition:
            ready = self._condition.wait_for(list_ready, _POLL_TIMEOUT)
            batches = {queue: queue.pop_items(count) for queue in ready}
            self._condition.notify_all()
        return {queue: items for queue, items in batches.items() if items}

    def stop_sources(self, *queues: SourceQueue[Item]) -> None:
        """Stop the threads of `queues`, and unregister them."""
        with self._condition:
            for queue in queues:
                queue.stopped.set()
            self._condition.notify_all()
        deadline = time.monotonic() + _JOIN_TIMEOUT
        for queue in queues:
            self._threads.pop(queue).join(max(deadline - time.monotonic(), 0))
            if queue.dropped:
                log.warning("%s: %d frames were dropped in all.", queue.source.name, queue.dropped)
