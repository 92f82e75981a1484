"""Joining futures without holding a thread."""

from collections.abc import Callable
from concurrent.futures import Future
from typing import Any, TypeVar

A = TypeVar("A")
B = TypeVar("B")


def ready(value: A) -> Future[A]:
    future: Future[A] = Future()
    future.set_result(value)
    return future


def after(first: Future[A], step: Callable[[Future[A]], Future[B]]) -> Future[B]:
    """The outcome of `step`, which is called with `first` once that is done, whether or not it failed."""
    joined: Future[B] = Future()

    def follow(done: Future[Any], last: bool = False) -> None:
        try:
            if last:
                joined.set_result(done.result())
            else:
                step(done).add_done_callback(lambda second: follow(second, last=True))
        except Exception as error:
            joined.set_exception(error)

    first.add_done_callback(follow)
    return joined


def mapped(first: Future[A], change: Callable[[A], B]) -> Future[B]:
    return after(first, lambda done: ready(change(done.result())))
