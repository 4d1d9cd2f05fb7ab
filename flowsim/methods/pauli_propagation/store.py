"""The terms of an observable on its way back, within a number of terms that the plan sets."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from flowsim.devices.device import Array, Device
from flowsim.methods.pauli_propagation.program import PackedStep, Program, Words

LEAST_CUTOFF = 1e-16
"""Coefficients this small are rounding."""
SPARE = 1.5
"""Within a step, the store holds up to this many times its terms."""
_THINNED = 0.75
"""The share of its terms that a full store keeps."""


class Outcome(NamedTuple):
    value: float
    lost_weight: float
    """The squares of the coefficients that were dropped."""
    lost_size: float
    """Their absolute values, which bound the error."""
    most_terms: int
    cutoff: float


def store_bytes(words: int, terms: int, on_gpu: bool) -> int:
    """With the work on a step that involves them all. On a GPU, that makes copies of the store."""
    held = int(SPARE * terms) * (8 * words + 24)
    return 3 * held + 160 * terms if on_gpu else held + int(80 * SPARE * terms)


@cache
def bit_hashes(words: int) -> Words:
    return np.random.default_rng(0).integers(1 << 64, size=(words, 64, 2), dtype=np.uint64)


def hashes_of(rows: Words, places: NDArray[np.int64], words: int) -> Words:
    """128 bits for each row of the words at these places. A product's hash is the XOR of its factors'."""
    bits = np.unpackbits(np.ascontiguousarray(rows).view(np.uint8), axis=1, bitorder="little")
    owners, positions = np.nonzero(bits)
    hashes = np.zeros((len(rows), 2), np.uint64)
    np.bitwise_xor.at(hashes, owners, bit_hashes(words)[places[positions // 64], positions % 64])
    return hashes


class Store(ABC):
    """Terms are known by their hashes alone. A term with the coefficient 0 is a gap."""

    words: Array
    hashes: Array
    coefficients: Array
    count: int
    """The terms and the gaps."""

    def __init__(self, device: Device, max_terms: int, cutoff: float, max_weight: int) -> None:
        self.device, self.max_terms, self.max_weight = device, max_terms, max_weight
        self.cutoff, self.lost_weight, self.lost_size = max(cutoff, LEAST_CUTOFF), 0.0, 0.0
        self.alive = self._most = 0

    def propagate(self, program: Program, tick: Callable[[float], None]) -> Outcome:
        width = len(program.words)
        parts = np.array_split(program.words.T, 1 + program.words.size // 4096)
        hashes = np.concatenate([hashes_of(rows, np.arange(width), width) for rows in parts])
        self._load(program.words, hashes, program.coefficients)
        self.count = self.alive = len(hashes)
        for number, step in enumerate(program.steps):
            tick(number / len(program.steps))
            self._fit()
            while self.alive and not self._apply(step):
                self.thin(int(_THINNED * self.alive))
        self._most = max(self._most, min(self.alive, self.max_terms))
        coefficients = self.coefficients[: self.count].copy()
        for row in self.words[:, : self.count]:
            coefficients *= (row << np.uint64(32)) == 0
        return Outcome(float(coefficients.sum()), self.lost_weight, self.lost_size, self._most, self.cutoff)

    def thin(self, kept: int) -> None:
        """Raise the cutoff until no more than so many terms are left."""
        xp, coefficients = self.device.xp, self.coefficients[: self.count]
        sizes, rank = xp.abs(coefficients), self.count - kept - 1
        sizes.partition(rank)
        self.cutoff, self._most = max(float(sizes[rank]) * (1 + 1e-9), self.cutoff), self.max_terms
        del sizes
        lost = coefficients[is_small := xp.abs(coefficients) < self.cutoff]
        self.lose(float((lost * lost).sum()), float(xp.abs(lost).sum()))
        coefficients[is_small] = 0
        self.count = self.alive = self._compact()

    def lose(self, weight: float, size: float) -> None:
        self.lost_weight += weight
        self.lost_size += size

    def _fit(self) -> None:
        self._most = max(self._most, min(self.alive, self.max_terms))
        if self.alive > self.max_terms:
            self.thin(int(_THINNED * self.max_terms))
        elif self.count > 1.15 * self.alive:
            self.count = self._compact()

    @abstractmethod
    def _load(self, words: Words, hashes: Words, coefficients: NDArray[np.float64]) -> None: ...

    @abstractmethod
    def _apply(self, step: PackedStep) -> bool:
        """False, with nothing changed, if the new terms might not fit."""

    @abstractmethod
    def _compact(self) -> int:
        """Close the gaps, and give the number of terms."""
