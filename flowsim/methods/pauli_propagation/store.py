"""The terms of an observable on its way back, within a number of terms that the plan sets."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import cache, reduce
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from flowsim.devices.device import Array, Device
from flowsim.methods.pauli_propagation.program import Program, Words
from flowsim.records.settings import EngineName
from flowsim.records.text import MIB

LEAST_CUTOFF = 1e-16
"""Coefficients this small are rounding."""
SPARE = 1.5
"""Within a step, a CPU's store holds up to this many times its terms."""
SPARE_GAPS = 1 << 14
"""A GPU leaves this many gaps open, beyond one for every four terms."""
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


def gpu_capacity(terms: int) -> int:
    """A full store, with as many gaps as it may have, can double."""
    return 2 * (terms + terms // 4 + SPARE_GAPS)


def library_capacity(terms: int) -> int:
    """The terms that a step may make before cuPauliProp merges them."""
    return 2 * terms + (1 << 16)


def library_workspace(words: int, terms: int) -> int:
    return library_capacity(terms) * (9 * (words + words % 2) + 16) + 16 * MIB


def store_bytes(words: int, terms: int, on_gpu: bool, engine: EngineName) -> int:
    """With the work on a step that involves them all, and on thinning them."""
    if not on_gpu:
        return int(SPARE * terms) * (8 * words + 104)
    if engine == "native":
        return gpu_capacity(terms) * (10 * words + 78)
    return library_capacity(terms) * (20 * (words + words % 2) + 96) + library_workspace(words, terms)


@cache
def bit_hashes(words: int) -> Words:
    return np.random.default_rng(0).integers(1 << 64, size=(words, 64, 2), dtype=np.uint64)


def hashes_of(words: Words, places: NDArray[np.int64], width: int) -> Words:
    """128 bits for each word at its place. A string's hash is the XOR of its words', and so of its bits'."""
    hashes, owners = np.zeros((len(words), 2), np.uint64), np.flatnonzero(words)
    left = words[owners]
    while len(owners):
        lower = left - np.uint64(1)
        hashes[owners] ^= bit_hashes(width)[places[owners], np.bitwise_count(lower & ~left)]
        left &= lower
        owners, left = owners[left != 0], left[left != 0]
    return hashes


def first_hashes(program: Program) -> Words:
    width, count = program.words.shape
    rows = (hashes_of(row, np.full(count, place), width) for place, row in enumerate(program.words))
    return reduce(np.bitwise_xor, rows)


class Store(ABC):
    """A term with the coefficient 0 is a gap."""

    words: Array
    coefficients: Array
    count: int
    """The terms and the gaps."""

    def __init__(self, device: Device, max_terms: int, cutoff: float, max_weight: int) -> None:
        self.device, self.max_terms, self.max_weight = device, max_terms, max_weight
        self.cutoff, self.lost_weight, self.lost_size = max(cutoff, LEAST_CUTOFF), 0.0, 0.0
        self.alive = self._most = 0

    def propagate(self, program: Program, tick: Callable[[float], None]) -> Outcome:
        self.count = self.alive = len(program.coefficients)
        if not self.alive:
            return Outcome(0.0, 0.0, 0.0, 0, self.cutoff)
        self._load(program)
        self._note_size()
        done = 0
        while self.alive and done < len(program.steps):
            tick(done / len(program.steps))
            if self.alive > self.max_terms:
                self._thin(int(_THINNED * self.max_terms))
            elif self._has_too_many_gaps():
                self.count = self._compact()
            elif steps := self._advance(done):
                done += steps
                self._note_size()
            else:
                self._thin(int(_THINNED * self.alive))
        value = self._total(self.coefficients[: self.count] * self._is_diagonal()) if self.alive else 0.0
        return Outcome(value, self.lost_weight, self.lost_size, self._most, self.cutoff)

    def lose(self, weight: float, size: float) -> None:
        self.lost_weight += weight
        self.lost_size += size

    def _note_size(self) -> None:
        self._most = max(self._most, min(self.alive, self.max_terms))

    def _thin(self, kept: int) -> None:
        """Raise the cutoff until no more than so many terms are left."""
        xp, coefficients = self.device.xp, self.coefficients[: self.count]
        sizes, rank = xp.abs(coefficients), self.count - kept - 1
        sizes.partition(rank)
        self.cutoff, self._most = max(float(sizes[rank]) * (1 + 1e-9), self.cutoff), self.max_terms
        del sizes
        self._drop(xp.abs(coefficients) < self.cutoff)

    def _drop(self, is_lost: Array) -> None:
        coefficients = self.coefficients[: len(is_lost)]
        lost = self.device.xp.abs(coefficients[is_lost])
        self.lose(self._total(lost * lost), self._total(lost))
        coefficients *= ~is_lost
        self.count = self.alive = self._compact()

    def _is_diagonal(self) -> Array:
        is_diagonal = self.device.xp.ones(self.count, bool)
        for row in self.words[:, : self.count]:
            is_diagonal &= (row << np.uint64(32)) == 0
        return is_diagonal

    def _has_too_many_gaps(self) -> bool:
        return self.count > 1.15 * self.alive

    def _total(self, numbers: Array) -> float:
        return float(numbers.sum())

    @abstractmethod
    def _load(self, program: Program) -> None: ...

    @abstractmethod
    def _advance(self, first: int) -> int:
        """Take steps from this one on, and count them. It takes none whose terms might not fit."""

    @abstractmethod
    def _compact(self) -> int:
        """Close the gaps, and give the number of terms."""
