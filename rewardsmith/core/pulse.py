"""A sign of life from slow code that is given no job's context, such as a simulator that compiles its kernels."""

from collections.abc import Callable

# A worker adds its own beat. Anywhere else, nobody listens.
listeners: list[Callable[[], None]] = []


def pulse() -> None:
    for listener in listeners:
        listener()
