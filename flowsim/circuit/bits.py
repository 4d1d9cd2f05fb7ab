"""Sets of small integers as masks, and moving an index's bits about."""

from collections.abc import Iterable, Sequence

import numpy as np
from numpy.typing import NDArray


def mask_of(members: Iterable[int]) -> int:
    mask = 0
    for member in members:
        mask |= 1 << member
    return mask


def members_of(mask: int) -> list[int]:
    """
    >>> members_of(0b1010)
    [1, 3]
    """
    members = []
    while mask:
        members.append((mask & -mask).bit_length() - 1)
        mask &= mask - 1
    return members


def subset_sums(places: Sequence[int]) -> NDArray[np.int64]:
    """Entry i has bit k of i at bit `places[k]`.

    >>> subset_sums([3, 0]).tolist()
    [0, 8, 1, 9]
    """
    sums = np.zeros(1 << len(places), np.int64)
    for k, place in enumerate(places):
        sums[1 << k : 2 << k] = sums[: 1 << k] + (1 << place)
    return sums


def moved_bits(indices: NDArray[np.int64], destinations: Sequence[int | None]) -> NDArray[np.int64]:
    """The indices with bit k moved to bit `destinations[k]`, or dropped where that is None."""
    moved = np.zeros_like(indices)
    words = indices.view(np.uint16).reshape(-1, 4)
    for word, start in enumerate(range(0, len(destinations), 16)):
        places = [62 if place is None else place for place in destinations[start : start + 16]]
        moved |= (subset_sums(places) & (1 << 62) - 1).take(words[:, word])
    return moved


def parity_signs(indices: NDArray[np.int64], masks: NDArray[np.int64]) -> NDArray[np.float64]:
    """A row for each mask: -1 where it shares an odd number of bits with the index, else 1."""
    return np.asarray(1.0 - 2.0 * (np.bitwise_count(masks[:, None] & indices) & 1))


def index_bits(indices: NDArray[np.int64], width: int) -> NDArray[np.uint8]:
    """A row for each index: its bits, lowest first."""
    return np.unpackbits(index_bytes(indices), axis=1, count=width, bitorder="little")


def index_bytes(indices: NDArray[np.int64]) -> NDArray[np.uint8]:
    return indices.astype("<i8").view(np.uint8).reshape(-1, 8)
