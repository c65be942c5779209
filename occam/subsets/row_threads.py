"""Threads for the chunks of a long table.

BLAS's own threads suit a few large products. Newton's method makes thousands of small ones, between
which those threads spin, and on a busy machine that takes ten times as long as one thread does.
"""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TypeVar

Item = TypeVar("Item")
Value = TypeVar("Value")

MOST_THREADS = 8  # beyond these, the interpreter's lock and the memory's speed leave no gain

_pool: ContextVar[tuple[ThreadPoolExecutor, int] | None] = ContextVar("pool", default=None)


@contextmanager
def row_threads(count: int) -> Iterator[None]:
    """Let `threaded` use so many threads while the context lasts. BLAS should then have one."""
    if (count := min(count, MOST_THREADS)) < 2:
        yield
        return
    with ThreadPoolExecutor(count) as pool:
        token = _pool.set((pool, count))
        try:
            yield
        finally:
            _pool.reset(token)


def threaded(function: Callable[[Item], Value], items: Iterable[Item]) -> Iterator[Value]:
    """Yield the function's values in order, so that no sum depends on the number of threads.

    Only a few items are taken ahead, since each may be a chunk that was built for the purpose.
    """
    if (found := _pool.get()) is None:
        yield from map(function, items)
        return
    (pool, count), waiting = found, deque[Future[Value]]()
    for item in items:
        waiting.append(pool.submit(function, item))
        if len(waiting) > 2 * count:
            yield waiting.popleft().result()
    while waiting:
        yield waiting.popleft().result()
