"""A store for a GPU, in array operations: the terms that a step mixes are brought together by sorting."""

from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from flowsim.devices.device import Array
from flowsim.methods.pauli_propagation.program import PackedStep, Words
from flowsim.methods.pauli_propagation.store import SPARE, Store, hashes_of

_HALF = np.uint64(32)


@cache
def _counter(xp: Any) -> Any:
    if xp is np:
        return lambda words: np.bitwise_count(words).astype(np.int32)
    return xp.ElementwiseKernel("uint64 word", "int32 count", "count = __popcll(word)", "flowsim_popcount")


class ArrayStore(Store):
    def _load(self, words: Words, hashes: Words, coefficients: NDArray[np.float64]) -> None:
        self.words, self.hashes, self.coefficients = map(self.device.xp.array, (words, hashes, coefficients))

    def _compact(self) -> int:
        kept = self.device.xp.flatnonzero(self.coefficients[: self.count])
        self.words, self.hashes, self.coefficients = (
            self.words[:, kept],
            self.hashes[kept],
            self.coefficients[kept],
        )
        return len(kept)

    def _apply(self, step: PackedStep) -> bool:
        xp, ones, patterns = self.device.xp, _counter(self.device.xp), self._patterns(step)
        is_moved = step.matrix != np.eye(len(step.matrix))
        involved = np.flatnonzero(is_moved.any(axis=0) | is_moved.any(axis=1))
        column_of = np.full(len(is_moved), -1, np.int16)
        column_of[involved] = np.arange(len(involved))
        terms = xp.flatnonzero(
            (xp.asarray(column_of)[patterns] >= 0) & (self.coefficients[: self.count] != 0)
        )
        if not len(terms):
            return True
        basis, deltas = (
            xp.asarray(step.basis.T),
            xp.asarray(hashes_of(step.basis, step.places, len(self.words))),
        )
        keys = self.hashes[terms] ^ deltas[patterns[terms]]
        order = xp.argsort(keys[:, 0])
        terms, keys = terms[order], keys[order]
        is_first = xp.concatenate([xp.ones(1, bool), (keys[1:] != keys[:-1]).any(axis=1)])
        groups, firsts, own = xp.cumsum(is_first) - 1, xp.flatnonzero(is_first), patterns[terms]
        if len(firsts) * len(involved) > max(4 * self.max_terms, 1 << 18):
            return False
        rests = (
            xp.stack([self.words[place][terms[firsts]] for place in step.places.tolist()])
            ^ basis[:, own[firsts]]
        )

        def signs(patterns: Array, groups: Array) -> Array:
            left, rest = basis[:, patterns], rests[:, groups]
            both = left ^ rest
            phases = ones(rest & rest >> _HALF) + 2 * ones(left >> _HALF & rest) - ones(both & both >> _HALF)
            return 1 - (phases.sum(axis=0) + xp.asarray(step.phases)[patterns] & 2)

        table, held = xp.zeros((len(firsts), len(involved))), (groups, xp.asarray(column_of)[own])
        table[held] = self.coefficients[terms] * signs(own, groups)
        table = table @ xp.asarray(step.matrix[np.ix_(involved, involved)])
        lost = table[is_small := xp.abs(table) < self.cutoff]
        table[is_small] = 0
        kept, table[held] = table[held] * signs(own, groups), 0
        parents, columns = xp.nonzero(table)
        if self.count + len(parents) > SPARE * self.max_terms + 256:
            return False
        self.lose(float((lost * lost).sum()), float(xp.abs(lost).sum()))
        targets, words = xp.asarray(involved)[columns], self.words[:, terms[firsts[parents]]]
        words[xp.asarray(step.places)] = rests[:, parents] ^ basis[:, targets]
        self.coefficients[terms] = kept
        self.alive -= len(kept) - int(xp.count_nonzero(kept))
        self._append(
            words, keys[firsts[parents]] ^ deltas[targets], table[parents, columns] * signs(targets, parents)
        )
        return True

    def _patterns(self, step: PackedStep) -> Array:
        ones, patterns = _counter(self.device.xp), self.device.xp.zeros(self.count, np.int32)
        for bit, probe in enumerate(step.probes):
            for place, mask in zip(step.places.tolist(), probe, strict=True):
                if mask:
                    patterns ^= (ones(self.words[place, : self.count] & mask) & 1) << bit
        return patterns

    def _append(self, words: Array, hashes: Array, coefficients: Array) -> None:
        xp = self.device.xp
        if self.max_weight:
            is_heavy = _counter(xp)((words | words << _HALF) >> _HALF).sum(axis=0) > self.max_weight
            self.lose(float((coefficients[is_heavy] ** 2).sum()), float(xp.abs(coefficients[is_heavy]).sum()))
            words, hashes, coefficients = words[:, ~is_heavy], hashes[~is_heavy], coefficients[~is_heavy]
        if (end := self.count + len(hashes)) > len(self.hashes):
            more = max(min(2 * end, int(SPARE * self.max_terms)), end) - len(self.hashes)
            self.words = xp.concatenate([self.words, xp.empty((len(words), more), np.uint64)], axis=1)
            self.hashes = xp.concatenate([self.hashes, xp.empty((more, 2), np.uint64)])
            self.coefficients = xp.concatenate([self.coefficients, xp.empty(more)])
        new = slice(self.count, end)
        self.words[:, new], self.hashes[new], self.coefficients[new] = words, hashes, coefficients
        self.count, self.alive = end, self.alive + len(hashes)
