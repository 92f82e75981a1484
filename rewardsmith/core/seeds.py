"""Seeds for different purposes that never depend on timing, and do not overlap."""

import hashlib


def derive_seeds(count: int, *purpose: int | str) -> list[int]:
    """`count` consecutive seeds below 2**31, the same for the same purpose."""
    first = int.from_bytes(hashlib.sha256(repr(purpose).encode()).digest()[:4]) % (2**31 - count)
    return list(range(first, first + count))
