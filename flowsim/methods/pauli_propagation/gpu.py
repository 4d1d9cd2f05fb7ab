"""A store on a GPU. Many steps are launched at once, and the card stops where it needs the host."""

from collections.abc import Sequence
from importlib.resources import files

import numpy as np

from flowsim.devices.device import Array, Device
from flowsim.devices.kernels import Launch, Module
from flowsim.methods.pauli_propagation.program import Program
from flowsim.methods.pauli_propagation.step_table import step_table
from flowsim.methods.pauli_propagation.store import SPARE_GAPS, Store, first_hashes, gpu_capacity

_THREADS, _MOST_BLOCKS, _TURNS = 256, 1024, 64
_LEAST_CAPACITY, _GROWTH = 1 << 16, 4
_CHECKED, _COUNTING, _FORCED = range(3)
_TURN = np.dtype(
    [
        *((name, np.int64) for name in ("is_done", "count", "alive", "born", "gained")),
        ("small", np.uint64, 2),
        ("heavy", np.uint64, 2),
    ]
)
_SMALL_UNITS, _HEAVY_UNITS = np.array([2.0**-30, 2.0**-30]), np.array([2.0**-60, 2.0**-44])


def kernel_source() -> str:
    return files(__package__).joinpath("kernels.cu").read_text(encoding="utf-8")


class GpuStore(Store):
    """Its arrays grow as the terms do. A gap stays in the index, and may fill again."""

    def __init__(
        self, device: Device, max_terms: int, cutoff: float, max_weight: int, kernels: Module
    ) -> None:
        super().__init__(device, max_terms, cutoff, max_weight)
        self._kernels = kernels

    def _load(self, program: Program) -> None:
        xp, self._steps = self.device.xp, program.steps
        table, self._offsets = step_table(program.steps, len(program.words))
        self._table = xp.asarray(table)
        self.words, self._hashes, self.coefficients = map(
            xp.array, (program.words, first_hashes(program), program.coefficients)
        )
        self._support = program.support
        """Every bit that a term has had."""
        self._heavy_unit = max(float(np.abs(program.coefficients).sum()), 1.0)
        self._full = gpu_capacity(max(self.max_terms, self.count))
        self._grow(max(2 * self.count, _LEAST_CAPACITY))

    def _advance(self, first: int) -> int:
        """Until the card has answered, every step that is launched is taken to make new terms."""
        numbers, support, end = list[int](), self._support, first
        while end < len(self._steps) and len(numbers) < _TURNS:
            if (step := self._steps[end]).reads & support:
                numbers.append(end)
                support |= step.writes
            end += 1
        turns = self._launch(numbers, _CHECKED)
        while numbers and not len(turns):
            if (capacity := len(self.coefficients)) < self._full:
                self._grow(capacity + 1)
                turns = self._launch(numbers, _CHECKED)
            elif self.count + self._launch(numbers[:1], _COUNTING)["born"][0] <= capacity:
                turns = self._launch(numbers[:1], _FORCED)
            else:
                return 0
        for number, (_, count, alive, born, gained, _, _) in zip(numbers, turns.tolist(), strict=False):
            self.count, self.alive = count + born, alive + gained
            self._support |= self._steps[number].writes if born else 0
            self._note_size()
        for kind, unit, units in (
            ("small", self.cutoff, _SMALL_UNITS),
            ("heavy", self._heavy_unit, _HEAVY_UNITS),
        ):
            self.lose(*(turns[kind].sum(axis=0, dtype=np.float64) * units * (unit * unit, unit)).tolist())
        return (*numbers, end)[len(turns)] - first

    def _launch(self, numbers: Sequence[int], mode: int) -> np.ndarray:
        """The record of each step that was taken."""
        turns = np.zeros(len(numbers) + 1, _TURN)
        turns["is_done"][0], turns["count"][0], turns["alive"][0] = 1, self.count, self.alive
        described, launch = self._described(turns), self._over(4 * self.count)
        for turn, number in enumerate(numbers):
            self._kernels.launch("apply_step", launch, (described, self._offsets[number], turn, mode))
        turns = self.device.to_host(described)[-turns.nbytes // 8 :].view(_TURN)[1:]
        return np.asarray(turns[turns["is_done"] != 0])

    def _described(self, turns: np.ndarray) -> Array:
        """The kernels' `Store`."""
        arrays = self.words, self._hashes, self.coefficients, self._index, self._table
        sizes = *self.words.shape, len(self._index), self.max_terms, self.max_weight, SPARE_GAPS
        head = np.array([*map(self.device.address, arrays), *sizes], np.uint64)
        reals = np.array([self.cutoff, self._heavy_unit])
        return self.device.xp.asarray(np.concatenate([head, reals.view(np.uint64), turns.view(np.uint64)]))

    def _over(self, terms: int) -> Launch:
        return Launch(min(terms // _THREADS + 64, _MOST_BLOCKS), _THREADS)

    def _grow(self, least: int) -> None:
        """Each capacity is the full one over a power of _GROWTH, which bounds what two take together."""
        xp, own, capacity = self.device.xp, slice(self.count), self._full
        while capacity // _GROWTH >= least:
            capacity //= _GROWTH
        self._index: Array = None
        old = self.words, self._hashes, self.coefficients
        self.words = xp.empty((len(self.words), capacity), np.uint64)
        self._hashes, self.coefficients = xp.empty((capacity, 2), np.uint64), xp.empty(capacity)
        self.words[:, own], self._hashes[own], self.coefficients[own] = (
            old[0][:, own],
            old[1][own],
            old[2][own],
        )
        self._index = xp.empty(capacity * 3 // 2, np.uint64)
        self._reindex(self.count)

    def _reindex(self, count: int) -> None:
        self.device.clear(self._index)
        self._kernels.launch("index_terms", self._over(count), (self._described(np.zeros(1, _TURN)), count))

    def _has_too_many_gaps(self) -> bool:
        return self.count > self.alive + self.alive // 4 + SPARE_GAPS

    def _compact(self) -> int:
        kept = self.device.xp.flatnonzero(self.coefficients[: self.count])
        for array in (*self.words, self._hashes, self.coefficients):
            array[: len(kept)] = array[kept]
        self._reindex(len(kept))
        return len(kept)

    def _total(self, numbers: Array) -> float:
        """In an order that does not depend on the terms'."""
        numbers = numbers[numbers != 0]
        numbers.sort()
        return float(numbers.sum())
