"""Running an iterator ahead of its consumer, in a thread."""

import collections
from collections.abc import Generator, Iterator
from concurrent.futures import ThreadPoolExecutor


def prefetch[Item](items: Iterator[Item], depth: int = 2) -> Generator[Item]:
    """Yield `items`, none of which may be None, with up to `depth` of them computed in advance."""
    pool = ThreadPoolExecutor(max_workers=1, thread_name_prefix="prefetch")

    def fetch_next() -> Item | None:
        return next(items, None)

    try:
        pending = collections.deque(pool.submit(fetch_next) for _ in range(depth))
        while (item := pending.popleft().result()) is not None:
            pending.append(pool.submit(fetch_next))
            yield item
    finally:
        pool.shutdown(cancel_futures=True)
