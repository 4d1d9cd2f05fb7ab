"""A store on the CPU's threads."""

import numpy as np

from flowsim.devices.cpu import Team
from flowsim.devices.device import Device
from flowsim.methods.pauli_propagation import kernels
from flowsim.methods.pauli_propagation.program import PackedStep, Program
from flowsim.methods.pauli_propagation.store import SPARE, Store, bit_hashes, first_hashes


class CpuStore(Store):
    """Terms are known by their hashes. Its arrays are full size, but only written pages take memory."""

    def __init__(self, device: Device, max_terms: int, cutoff: float, max_weight: int, team: Team) -> None:
        super().__init__(device, max_terms, cutoff, max_weight)
        self._team = team

    def _load(self, program: Program) -> None:
        (words, coefficients, self._steps), hashes = program, first_hashes(program)
        size = max(int(SPARE * self.max_terms), len(hashes)) + 256
        self.words, self.hashes = np.empty((len(words), size), np.uint64), np.empty((size, 2), np.uint64)
        self.coefficients, own = np.empty(size), slice(len(hashes))
        self.words[:, own], self.hashes[own], self.coefficients[own] = words, hashes, coefficients
        self._support = program.support
        """Every bit that a term has had."""
        self._store = self.words, self.hashes, self.coefficients
        shape = size // kernels.CHUNK + 1, kernels.BLOCK
        found = np.empty(size + 1, np.uint32), np.empty(size + 1, np.uint8)
        blocks = np.empty(shape, np.uint64), (bits := np.empty(shape, np.uint8)), bits.view(np.uint64)
        members = (
            np.empty((size, 2), np.uint64),
            np.empty(size),
            np.empty(size, np.uint8),
            np.empty(size, np.uint32),
        )
        table = np.empty(4 * (size + self._team.threads), np.int32)
        new = np.empty(size, np.uint32), np.empty((size, 2), np.uint8), np.empty(size)
        self._buffers = found, blocks, members, table, new

    def _compact(self) -> int:
        return kernels.compact(self.count, self._store)

    def _advance(self, first: int) -> int:
        for number in range(first, len(self._steps)):
            if self._steps[number].reads & self._support:
                return number - first + self._apply(self._steps[number])
        return len(self._steps) - first

    def _apply(self, packed: PackedStep) -> bool:
        chunks = -(-self.count // kernels.CHUNK)
        state, totals = np.zeros(kernels.STATE_WORDS, np.int64), np.empty((chunks, 4))
        threads, job = min(self._team.threads, chunks), (state, np.zeros((3, chunks + 1), np.int64), totals)
        step = (
            self._store,
            packed[:5],
            bit_hashes(len(self.words)),
            self._buffers,
            (self.cutoff, self.max_weight),
        )
        self._team.run(threads, lambda _: kernels.whole_step(self.count, threads, *step, job))
        if state[kernels.OUTCOME] == kernels.UNEVEN:
            raise OverflowError("the terms' hashes are not spread evenly")
        if state[kernels.OUTCOME] == kernels.FULL:
            return False
        born, died, weight, size = totals.sum(axis=0).tolist()
        self._support |= packed.writes if born else 0
        self.count, self.alive = self.count + int(born), self.alive + int(born - died)
        self.lose(weight, size)
        return True
