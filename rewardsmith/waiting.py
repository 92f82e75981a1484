"""Waiting for futures so that Ctrl-C gets through. On Windows, it cannot break a wait that has no timeout."""

from collections.abc import Callable, Iterable
from concurrent.futures import FIRST_COMPLETED, Executor, Future, wait
from typing import TypeVar

T = TypeVar("T")
R = TypeVar("R")

_WAKE_SECONDS = 0.25


def first_done(futures: set[Future[R]]) -> set[Future[R]]:
    while not (done := wait(futures, _WAKE_SECONDS, FIRST_COMPLETED).done):
        pass
    return done


def result_of(future: Future[R]) -> R:
    while not future.done():
        wait([future], _WAKE_SECONDS)
    return future.result()


def side_by_side(threads: Executor, function: Callable[[T], R], items: Iterable[T]) -> Iterable[R]:
    """As `threads.map`: all start at once, and the results come in order."""
    return map(result_of, [threads.submit(function, item) for item in items])
