"""A long vector is cut into slices, which are worked on side by side.

NumPy, AES and SHA-256 all let other threads run. A slice of words fills one chunk of a blob and fits a core's cache.
"""

import os
import threading
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor, wait
from typing import TypeVar

T = TypeVar("T")

VALUES = 2**16
"""Part of the protocol: each slice has a keystream of its own."""
THREADS = min(8, os.cpu_count() or 1)
_RUN = 4
"""The most slices that a thread takes at a time. One alone is done almost as soon as it is handed over."""
_OWN = threading.local()


def cut(length: int, size: int = VALUES) -> list[slice]:
    return [slice(start, min(start + size, length)) for start in range(0, length, size)]


def each(work: Callable[[slice], T], length: int, size: int = VALUES) -> Iterator[T]:
    """Yield the result for each slice, in order. Only a few are held at once."""
    places = cut(length, size)
    if len(places) <= 2:
        yield from map(work, places)
        return
    running: deque[Future[list[T]]] = deque()
    try:
        for run in cut(len(places), min(_RUN, -(-len(places) // (2 * THREADS)))):
            running.append(_pool().submit(list, map(work, places[run])))
            if len(running) > 2 * THREADS:
                yield from running.popleft().result()
        while running:
            yield from running.popleft().result()
    finally:
        wait(running)


def _pool() -> ThreadPoolExecutor:
    """Each thread has its own, since one's slices may wait for a lock that another holds. A fork has none of them."""
    if getattr(_OWN, "process", None) != os.getpid():
        _OWN.process, _OWN.pool = os.getpid(), ThreadPoolExecutor(THREADS)
    pool: ThreadPoolExecutor = _OWN.pool
    return pool


def run(work: Callable[[slice], None], length: int) -> None:
    deque(each(work, length), maxlen=0)
