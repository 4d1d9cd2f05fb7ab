"""A store on the CPU's threads."""

from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from flowsim.devices.cpu import Team
from flowsim.devices.device import Device
from flowsim.methods.pauli_propagation import kernels
from flowsim.methods.pauli_propagation.program import PackedStep, Program, joined
from flowsim.methods.pauli_propagation.store import SPARE, Store, bit_hashes, first_hashes

_SHARED_TERMS, _SHARED_MEMBERS = 1 << 17, 1 << 14
"""From so many terms, and so many that a step touches, threads pay."""


class CpuStore(Store):
    """Terms are known by their hashes. Its arrays are full size, but only written pages take memory."""

    def __init__(self, device: Device, max_terms: int, cutoff: float, max_weight: int, team: Team) -> None:
        super().__init__(device, max_terms, cutoff, max_weight)
        self._team = team

    def _load(self, program: Program) -> None:
        (words, coefficients, self._steps), hashes = program, first_hashes(program)
        size = self._capacity = max(int(SPARE * self.max_terms), len(hashes)) + 256
        self.words, self.hashes = np.empty((len(words), size), np.uint64), np.empty((size, 2), np.uint64)
        self.coefficients, own = np.empty(size), slice(len(hashes))
        self.words[:, own], self.hashes[own], self.coefficients[own] = words, hashes, coefficients
        self._support = joined(range(len(words)), words.T)
        """Every bit that a term has had."""
        self._store = self.words, self.hashes, self.coefficients
        self._found = np.empty(size + 1, np.uint32), np.empty(size + 1, np.uint8)
        self._members = (
            np.empty((size, 2), np.uint64),
            np.empty(size),
            np.empty(size, np.uint8),
            np.empty(size, np.int32),
        )
        shape = size // kernels.CHUNK + 1, kernels.BLOCK
        self._blocks = np.empty(shape, np.uint64), np.empty(shape, np.uint8)
        self._new = np.empty(size, np.uint32), np.empty((size, 2), np.uint8), np.empty(size)

    def _compact(self) -> int:
        return kernels.compact(self.count, self._store)

    def _advance(self, first: int) -> int:
        for number in range(first, len(self._steps)):
            if self._steps[number].reads & self._support:
                return number - first + self._apply(self._steps[number])
        return len(self._steps) - first

    def _apply(self, packed: PackedStep) -> bool:
        step, chunks = packed[:5], -(-self.count // kernels.CHUNK)
        limits, totals = (self.cutoff, self.max_weight), np.empty((chunks, 4))
        if chunks == 1:
            buffers = self._found, self._blocks, self._members, self._new
            fits = kernels.one_chunk(
                self.count, self._store, step, bit_hashes(len(self.words)), buffers, limits, totals
            )
            return fits and self._take(packed, totals[0])
        tables = kernels.prepare(packed.places, packed.basis, packed.matrix, bit_hashes(len(self.words)))
        starts, offsets = np.zeros((2, chunks + 1), np.int64)
        lists = *self._found, starts
        self._over(
            chunks,
            self.count >= _SHARED_TERMS,
            kernels.find,
            self.count,
            self.words,
            step,
            tables,
            lists,
            self._blocks,
        )
        if not (members := int(starts.cumsum(out=starts)[-1])):
            return True
        over = partial(self._over, chunks, members >= _SHARED_MEMBERS)
        over(kernels.gather, self._store, step, tables, lists, self._members, self.cutoff, offsets[1:])
        if offsets.cumsum(out=offsets)[-1] > self._capacity - self.count:
            return False
        self._link(members, tables[1])
        new = offsets, *self._new
        over(kernels.mix, self._store, step, tables, lists, self._members, new, limits, totals)
        if totals[:, 0].any():
            ends = np.append(self.count, totals[:, 0]).cumsum().astype(np.int64)
            over(kernels.append, self._store, step, tables[0], new, ends)
        return self._take(packed, totals.sum(axis=0))

    def _take(self, packed: PackedStep, totals: NDArray[np.float64]) -> bool:
        born, died, weight, size = totals.tolist()
        self._support |= packed.writes if born else 0
        self.count, self.alive = self.count + int(born), self.alive + int(born - died)
        self.lose(weight, size)
        return True

    def _link(self, members: int, kinds: NDArray[np.uint8]) -> None:
        """Each thread has the keys of its part, and a table that they fill by half at most."""
        parts = self._team.threads if members >= _SHARED_MEMBERS else 1

        def work(part: int) -> None:
            table = np.empty(2 << (members // parts).bit_length(), np.int32)
            if not kernels.link(part, parts, members, self._members, kinds, table):
                raise OverflowError("the terms' hashes are not spread evenly")

        self._team.run(parts, work)

    def _over(self, chunks: int, is_shared: bool, kernel: Any, *arguments: Any) -> None:
        if is_shared:
            self._team.split(chunks, True, lambda first, end: kernel(first, end, *arguments))
        else:
            kernel(0, chunks, *arguments)
