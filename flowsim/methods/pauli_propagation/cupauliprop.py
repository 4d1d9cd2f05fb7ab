"""`engine: cuquantum`: cuPauliProp applies the rotations, and merges the terms that other steps make.

It does not say what it drops, so flowsim truncates. Its strings have their x bits first, then their z bits.
"""

import math
from functools import cache
from importlib import import_module
from operator import attrgetter
from typing import Any

import numpy as np

from flowsim.circuit.pauli import PauliString
from flowsim.devices.cuquantum import load_binding, require_nvidia
from flowsim.devices.device import Array, Device
from flowsim.methods.pauli_propagation.program import PackedStep, Program
from flowsim.methods.pauli_propagation.store import Store, bit_hashes, library_capacity, library_workspace

_HALF, _LOW = np.uint64(32), (1 << 32) - 1
_RENAMING_VERSION = 600


class Library:
    """Python 3.11 gets only cuPauliProp 0.5, which has one encoding and other names."""

    def __init__(self, device: Device) -> None:
        require_nvidia(device)
        assert device.gpu
        is_new = load_binding("cuPauliProp").get_version() >= _RENAMING_VERSION
        self.api = import_module("cuquantum.pauliprop.experimental")
        self.handle = self.api.LibraryHandle(device.gpu.index)
        self.encoding = {"pauli_encoding": "plane_i_x_z_y"} if is_new else {}
        self.apply = getattr(self.api.PauliExpansion, "apply_operator" if is_new else "apply_gate")
        self.strings_of = attrgetter("paulis" if is_new else "xz_bits")


@cache
def _counter(xp: Any) -> Any:
    return xp.ElementwiseKernel("uint64 word", "int32 count", "count = __popcll(word)", "flowsim_popcount")


class LibraryStore(Store):
    """It has no gaps between steps."""

    def __init__(
        self, device: Device, max_terms: int, cutoff: float, max_weight: int, library: Library
    ) -> None:
        super().__init__(device, max_terms, cutoff, max_weight)
        self._library, self._ones = library, _counter(device.xp)

    def _load(self, program: Program) -> None:
        self._steps, self._width = program.steps, len(program.words)
        halves = np.zeros((self.count, 2, self._width + self._width % 2), np.uint32)
        halves[:, 0, : self._width], halves[:, 1, : self._width] = (
            program.words.T & _LOW,
            program.words.T >> _HALF,
        )
        self._strings = self.device.xp.asarray(halves.reshape(self.count, -1).view(np.uint64))
        self.coefficients = self.device.xp.array(program.coefficients)
        self._support = program.support
        self._first_heavy = self._heavy()[1] if self.max_weight else ()
        terms = max(self.max_terms, self.count)
        self._capacity, self._workspace = library_capacity(terms), library_workspace(self._width, terms)

    def _advance(self, first: int) -> int:
        if (step := self._steps[first]).reads & self._support:
            is_rotation = not step.basis[1].any()
            if not (self._rotate(step) if is_rotation else self._transfer(step)):
                return 0
            self._support |= step.writes
            self._truncate()
        return 1

    def _expansion(self, has_duplicates: bool) -> Any:
        return self._library.api.PauliExpansion(
            self._library.handle,
            32 * self._width,
            len(self.coefficients),
            self._strings,
            self.coefficients,
            has_duplicates=has_duplicates,
            options={"memory_limit": self._workspace},
            **self._library.encoding,
        )

    def _take(self, expansion: Any) -> None:
        count = expansion.num_terms
        self._strings, self.coefficients = (
            self._library.strings_of(expansion)[:count],
            expansion.coeffs[:count],
        )

    def _rotate(self, step: PackedStep) -> bool:
        """The last basis string is i times the generator."""
        words = list(zip(step.places.tolist(), step.basis[-1].tolist(), strict=True))
        x, z = (sum((word >> shift & _LOW) << 32 * place for place, word in words) for shift in (0, 32))
        sign = 1 - (int(step.phases[-1]) - 1 - (x & z).bit_count() & 2)
        qubits, letters = zip(*PauliString(x, z).factors(), strict=True)
        gate = self._library.api.PauliRotationGate(
            sign * math.atan2(step.matrix[1, 3], step.matrix[1, 1]), letters, qubits
        )
        self._take(self._library.apply(self._expansion(False), gate, adjoint=True))
        return True

    def _transfer(self, step: PackedStep) -> bool:
        """Each term gives one for each entry of its pattern's row."""
        xp, ones, is_set = self.device.xp, self._ones, step.matrix != 0
        patterns = xp.zeros(self.count, np.int32)
        for place, masks in zip(step.places.tolist(), step.probes.T, strict=True):
            word = self._word(place)
            for bit, mask in enumerate(masks):
                patterns ^= (ones(word & mask) & 1) << bit
        ends = xp.cumsum(xp.asarray(is_set.sum(axis=1))[patterns])
        if (total := int(ends[-1])) > self._capacity:
            return False
        parents = xp.searchsorted(ends, xp.arange(total), side="right")
        own = patterns[parents]
        entries = xp.asarray(np.argsort(~is_set, axis=1, kind="stable").astype(np.int32))
        targets = entries[own, ends[parents] - 1 - xp.arange(total)]
        self._strings = self._strings[parents]
        self.coefficients = self.coefficients[parents] * xp.asarray(step.matrix)[own, targets]
        del ends, parents
        phases, halves = xp.asarray(step.phases.astype(np.int32)), self._halves()
        turns = phases[own] + phases[targets]
        for place, basis in zip(step.places.tolist(), map(xp.asarray, step.basis.T.copy()), strict=True):
            rest = self._word(place) ^ basis[own]
            for side in (own, targets):
                word = (left := basis[side]) ^ rest
                turns += (
                    ones(rest & rest >> _HALF) + 2 * ones(left >> _HALF & rest) - ones(word & word >> _HALF)
                )
            halves[:, 0, place], halves[:, 1, place] = (
                word.astype(np.uint32),
                (word >> _HALF).astype(np.uint32),
            )
        self.coefficients *= 1 - (turns & 2)
        if total and (is_set.sum(axis=0) > 1).any():
            self._take(self._expansion(True).deduplicate())
        return True

    def _halves(self) -> Array:
        return self._strings.view(np.uint32).reshape(len(self._strings), 2, self._strings.shape[1])

    def _word(self, place: int) -> Array:
        halves = self._halves()
        return halves[:, 0, place].astype(np.uint64) | halves[:, 1, place].astype(np.uint64) << _HALF

    def _truncate(self) -> None:
        xp = self.device.xp
        is_lost = xp.abs(self.coefficients) < self.cutoff
        if self.max_weight:
            heavy, keys = self._heavy()
            is_lost[heavy[~xp.isin(keys, self._first_heavy)] if len(self._first_heavy) else heavy] = True
        self._drop(is_lost)

    def _heavy(self) -> tuple[Array, Array]:
        """The terms past `max_weight`, and a hash of each. The observable's own may stay."""
        xp, half = self.device.xp, self._strings.shape[1] // 2
        weights = self._ones(self._strings[:, :half] | self._strings[:, half:]).sum(axis=1)
        strings = self._strings[heavy := xp.flatnonzero(weights > self.max_weight)]
        factors = xp.asarray(bit_hashes(2 * half)[:, 0, 0] | np.uint64(1))
        return heavy, ((strings ^ strings >> _HALF) * factors).sum(axis=1)

    def _compact(self) -> int:
        kept = self.device.xp.flatnonzero(self.coefficients)
        self._strings, self.coefficients = self._strings[kept], self.coefficients[kept]
        return len(kept)

    def _is_diagonal(self) -> Array:
        return ~self._strings[:, : self._strings.shape[1] // 2].any(axis=1)
