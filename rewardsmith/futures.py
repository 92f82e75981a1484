"""Joining futures without holding a thread."""

import threading
from collections.abc import Callable, Sequence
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
        except BaseException as error:
            # Whoever waits must hear of an exit or an interrupt too, or would wait for ever.
            if not joined.done():
                joined.set_exception(error)
            if threading.current_thread() is threading.main_thread():
                raise

    first.add_done_callback(follow)
    return joined


def mapped(first: Future[A], change: Callable[[A], B]) -> Future[B]:
    return after(first, lambda done: ready(change(done.result())))


def gathered(futures: Sequence[Future[A]]) -> Future[list[A]]:
    """All their results, or the first one's error, once all are done."""
    if len(futures) < 2:
        return mapped(futures[0], lambda only: [only]) if futures else ready([])
    # By halves, so that the depth of callbacks stays small.
    left, right = gathered(futures[: len(futures) // 2]), gathered(futures[len(futures) // 2 :])
    return after(left, lambda _: after(right, lambda _: ready(left.result() + right.result())))
