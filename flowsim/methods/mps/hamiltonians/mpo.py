"""A Pauli sum as a matrix product operator, compressed by an SVD at each bond.

A tensor has the indices (left channel, right channel, bit out, bit in). At every bond the first channel
means that no term has begun, and the last that one has ended. Y is held as the real matrix iY.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from flowsim.circuit.pauli import PauliString

_LETTERS = np.array([[[1, 0], [0, 1]], [[0, 1], [1, 0]], [[1, 0], [0, -1]], [[0, 1], [-1, 0]]], np.float64)
_NEGLIGIBLE = 1e-14
"""Singular values below this share of the largest are rounding."""
_MOST_SURVEYED = 2_000_000
"""Terms times the bonds that they cross, past which a cruder bound is taken."""


class MpoOutline(NamedTuple):
    """What a sum's MPO takes at most, whatever its coefficients."""

    width: int
    """The channels of a bond."""
    tails: int
    """The different ends that terms have past one bond."""
    is_real: bool
    span: int
    """The most bonds that a term crosses."""

    @property
    def is_long_range(self) -> bool:
        return self.span > 1

    @property
    def element_bytes(self) -> int:
        return 8 if self.is_real else 16


def on_sites(strings: Iterable[PauliString], site_of: Sequence[int]) -> list[PauliString]:
    if list(site_of) == sorted(site_of):
        return list(strings)
    return [PauliString.of((site_of[qubit], letter) for qubit, letter in one.factors()) for one in strings]


def _ends(string: PauliString) -> tuple[int, int]:
    support = string.x | string.z
    return (support & -support).bit_length() - 1, support.bit_length() - 1


def outline_of(strings: Sequence[PauliString], sites: int) -> MpoOutline:
    """Each term that crosses a bond shares a channel with all that begin as it does, or that end so.

    >>> outline_of([PauliString(0, 3), PauliString(0, 5), PauliString(2, 0)], 3)
    MpoOutline(width=3, tails=2, is_real=True, span=2)
    """
    ends = list(map(_ends, strings))
    is_real = not any((x & z).bit_count() % 2 for x, z in strings)
    span = max((last - first for first, last in ends), default=0)
    if sum(last - first for first, last in ends) > _MOST_SURVEYED:
        return MpoOutline(min(len(strings), 4 ** (sites // 2)) + 2, len(strings), is_real, span)
    crossing: dict[int, list[PauliString]] = defaultdict(list)
    for string, (first, last) in zip(strings, ends, strict=True):
        for bond in range(first + 1, last + 1):
            crossing[bond].append(string)
    width = most_tails = 0
    for bond, own in crossing.items():
        halves = [((x & (1 << bond) - 1, z & (1 << bond) - 1), (x >> bond, z >> bond)) for x, z in own]
        heads, tails = (Counter(side) for side in zip(*halves, strict=True))
        cover = {(0, head) if heads[head] > tails[tail] else (1, tail) for head, tail in halves}
        width, most_tails = max(width, min(len(cover), len(heads), len(tails))), max(most_tails, len(tails))
    return MpoOutline(width + 2, most_tails, is_real, span)


def build_mpo(
    strings: Sequence[PauliString], coefficients: Sequence[float], sites: int, is_real: bool
) -> list[NDArray[Any]]:
    """From the left. `carried` says how much of each tail that is still to come each channel holds."""
    dtype = np.float64 if is_real else np.complex128
    starting: dict[int, list[tuple[tuple[int, int], complex]]] = defaultdict(list)
    for string, coefficient in zip(strings, coefficients, strict=True):
        first, phase = _ends(string)[0], (1, -1j, -1, 1j)[(string.x & string.z).bit_count() % 4]
        starting[first].append(((string.x >> first, string.z >> first), coefficient * phase))
    tensors, tails, carried = [], list[tuple[int, int]](), np.zeros((0, 0), dtype)
    for site in range(sites):
        every, places = [*tails, *(tail for tail, _ in starting[site])], {(0, 0): 0}
        letters = np.array([x & 1 | (z & 1) << 1 for x, z in every], np.intp)
        columns = np.array([places.setdefault((x >> 1, z >> 1), len(places)) for x, z in every], np.intp)
        table, old = np.zeros((1 + len(carried), 4, len(places)), dtype), len(tails)
        table[1:, letters[:old], columns[:old]] = carried
        table[0, letters[old:], columns[old:]] = [coefficient for _, coefficient in starting[site]]
        left, values, right = np.linalg.svd(table[:, :, 1:].reshape(4 * len(table), -1), full_matrices=False)
        kept = int((values > _NEGLIGIBLE * values.max(initial=0)).sum())
        weights = np.zeros((len(table) + 1, kept + 2, 4), dtype)
        weights[0, 0, 0] = weights[-1, -1, 0] = 1
        weights[:-1, 1:-1] = left[:, :kept].reshape(len(table), 4, kept).transpose(0, 2, 1)
        weights[:-1, -1] = table[:, :, 0]
        tensors.append(np.tensordot(weights, _LETTERS, 1))
        tails, carried = list(places)[1:], values[:kept, None] * right[:kept]
    return tensors


def mirrored_mps(tensors: Sequence[NDArray[Any]]) -> list[NDArray[Any]]:
    """Views, as seen from the chain's other end."""
    return [tensor.transpose(2, 1, 0) for tensor in reversed(tensors)]


def mirrored_mpo(mpo: Sequence[NDArray[Any]]) -> list[NDArray[Any]]:
    """As seen from the chain's other end."""
    return [tensor[::-1, ::-1].transpose(1, 0, 2, 3) for tensor in reversed(mpo)]
