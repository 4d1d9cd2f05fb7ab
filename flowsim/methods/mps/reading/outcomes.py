"""Samples, probabilities and amplitudes: many readings of the chain, made together from left to right."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from flowsim.devices.device import Array
from flowsim.methods.mps import sizes
from flowsim.methods.mps.algebra.base import Indices, Reals
from flowsim.methods.mps.chain import Chain
from flowsim.methods.mps.reading.batched_sampling import Batch, Finisher
from flowsim.outputs.tables import MAX_OUTCOMES, Outcomes, check_listable, too_many_outcomes

Bits: TypeAlias = NDArray[np.uint8]
Divide: TypeAlias = Callable[["_Paths", Reals], NDArray[Any]]
"""From the chances of 0 and of 1 on each path, the weights of both continuations. A weight of 0 ends one."""

_TINY = 1e-300


@dataclass
class _Paths:
    """Readings that have come as far as `site`."""

    site: int
    factors: Array
    """For each path a matrix F of norm 1, whose F^H F is its environment. One row while it is pure."""
    weights: NDArray[Any]
    """Shots or probabilities."""
    labels: NDArray[Any]
    """The packed bits so far, or the number of the row that the path follows."""


def sample(chain: Chain, sites: Sequence[int], shots: int, rng: np.random.Generator) -> Outcomes:
    """Shots with the same bits so far stay together, and are divided at each site by one binomial draw."""
    algebra, first, last = chain.algebra, min(sites), max(sites)
    chain.restore(first, first + 1)
    bond = chain.bond(first)
    is_pure = bond == 1 and last - first < len(sites)
    if not is_pure and max(chain.bonds()) << len(sites) <= min(shots, MAX_OUTCOMES):
        listed = distribution(chain, sites, _TINY)
        counts = rng.multinomial(shots, listed.weights / listed.weights.sum())
        return Outcomes(listed.packed[counts > 0], counts[counts > 0], len(sites))

    # Drawing the Schmidt index, and the sites that nobody asked for, keeps every path pure.
    weights = chain.values[first] ** 2
    counts = rng.multinomial(shots, weights / weights.sum())
    drawn = np.flatnonzero(counts)
    vectors = np.zeros((len(drawn), 1, bond), np.complex128)
    vectors[np.arange(len(drawn)), 0, drawn] = 1
    start = _Paths(first, algebra.upload(vectors), counts[drawn], _no_bits(len(drawn), sites))
    columns = dict.fromkeys(range(first, last + 1)) | _columns(sites)
    parts: list[Outcomes] = []
    unmerged = 0
    for part in _drawn(chain, start, columns, len(sites), rng):
        parts.append(part)
        unmerged += len(part.weights)
        if not is_pure and unmerged > len(parts[0].weights) + (1 << 16):
            parts, unmerged = [_merged(_joined(parts, len(sites)))], 0
    return _joined(parts, len(sites)) if is_pure else _merged(_joined(parts, len(sites)))


def _drawn(
    chain: Chain, start: _Paths, columns: Mapping[int, int | None], width: int, rng: np.random.Generator
) -> Iterator[Outcomes]:
    """The shots in parts. No two rows have the same bits at all of the sites walked."""

    def divide(paths: _Paths, chances: Reals) -> Indices:
        ones = rng.binomial(paths.weights, chances[1])
        return np.stack([paths.weights - ones, ones])

    def counted(batches: list[Bits]) -> Iterator[Outcomes]:
        return (_merged(Outcomes(rows, np.ones(len(rows), np.int64), width)) for rows in batches)

    last = max(columns)
    with closing(Finisher(chain, columns, int(start.weights.sum()))) as finisher:
        for paths in _walk(chain, start, columns, divide, finisher.takes):
            if paths.site > last:
                yield Outcomes(paths.labels, paths.weights, width)
                continue
            stream = np.random.default_rng(rng.integers(1 << 63, size=2))
            batch = Batch(paths.site, paths.factors[:, 0].copy(), paths.weights, paths.labels, stream)
            yield from counted(finisher.add(batch))
        yield from counted(finisher.finish())


def distribution(chain: Chain, sites: Sequence[int], floor: float) -> Outcomes:
    if 1 << len(sites) > MAX_OUTCOMES and _is_surely_too_broad(chain, sites):
        raise too_many_outcomes()
    reached = dict.fromkeys(sites, 0)

    def divide(paths: _Paths, chances: Reals) -> Reals:
        weights: Reals = paths.weights * chances
        weights[weights < floor] = 0
        reached[paths.site] += int(np.count_nonzero(weights))
        check_listable(reached[paths.site])
        return weights

    start = _Paths(min(sites), _opening(chain, min(sites), 1), np.ones(1), _no_bits(1, sites))
    ends = _walk(chain, start, _columns(sites), divide)
    return _joined([Outcomes(paths.labels, paths.weights, len(sites)) for paths in ends], len(sites))


def probabilities(chain: Chain, sites: Sequence[int], bits: Bits) -> Reals:
    values = np.zeros(len(bits))
    for paths in _follow(chain, sites, bits):
        values[paths.labels] = paths.weights
    return values


def amplitudes(chain: Chain, sites: Sequence[int], bits: Bits) -> NDArray[np.complex128]:
    """`sites` are all of them, in the order of the columns of `bits`."""
    values = np.zeros(len(bits), np.complex128)
    for paths in _follow(chain, sites, bits, power=0.5):
        values[paths.labels] = paths.weights * chain.algebra.device.to_host(paths.factors).reshape(-1)
    return values


def _follow(chain: Chain, sites: Sequence[int], bits: Bits, power: float = 1) -> Iterator[_Paths]:
    """A path for each row of bits that can occur, weighted with a power of its probability."""
    first, columns = min(sites), _columns(sites)

    def divide(paths: _Paths, chances: Reals) -> Reals:
        wanted = bits[paths.labels, columns[paths.site]] == np.arange(2)[:, None]
        return np.asarray(paths.weights * chances**power * wanted)

    step = max(sizes.sweep_elements(chain.algebra.on_gpu) // chain.bond(first) ** 2, 1)
    for start in range(0, len(bits), step):
        rows = np.arange(start, min(start + step, len(bits)))
        paths = _Paths(first, _opening(chain, first, len(rows)), np.ones(len(rows)), rows)
        yield from _walk(chain, paths, dict.fromkeys(sites), divide)


def _walk(
    chain: Chain,
    start: _Paths,
    columns: Mapping[int, int | None],
    divide: Divide,
    leaves: Callable[[NDArray[Any]], bool] = lambda weights: False,
) -> Iterator[_Paths]:
    """Read the sites of `columns`, noting each bit in its column, and trace out the sites between.

    Paths that outgrow a batch are halved. The lighter half goes on first, so few halves ever wait.
    A batch for whose weights `leaves` holds is given back where it stands.
    """
    last, waiting = max(columns), [start]
    most = sizes.sweep_elements(chain.algebra.on_gpu)
    while waiting:
        paths = waiting.pop()
        while len(paths.weights) and paths.site <= last:
            count, height, bond = paths.factors.shape
            if count > 1 and count * height * max(bond, chain.bond(paths.site + 1), 4) > most:
                paths, heavier = _halves(chain, paths)
                waiting.append(heavier)
            elif leaves(paths.weights):
                break
            elif paths.site in columns:
                paths = _read(chain, paths, columns[paths.site], divide)
            else:
                paths = _traced(chain, paths)
        if len(paths.weights):
            yield paths


def _read(chain: Chain, paths: _Paths, column: int | None, divide: Divide) -> _Paths:
    algebra, tensor = chain.algebra, chain.tensor(paths.site)
    count, height, bond = paths.factors.shape
    both = algebra.empty((2, count * height, tensor.shape[2]))
    for bit in (0, 1):
        algebra.matmul(paths.factors.reshape(-1, bond), tensor[:, bit], out=both[bit])
    norms = algebra.row_weights(both.reshape(2, count, -1))
    weights = divide(paths, norms / np.maximum(norms[0] + norms[1], _TINY)).reshape(-1)
    chosen = np.flatnonzero(weights)
    labels = paths.labels[chosen % count]
    if column is not None:
        labels[np.searchsorted(chosen, count) :, column >> 3] |= 1 << (column & 7)
    if not len(chosen):
        return _Paths(paths.site + 1, None, weights[chosen], labels)
    factors = algebra.take(both.reshape(2 * count, height, -1), chosen, norms.reshape(-1)[chosen] ** -0.5)
    algebra.tidy()
    return _Paths(paths.site + 1, factors, weights[chosen], labels)


def _traced(chain: Chain, paths: _Paths) -> _Paths:
    """Past a site that is not read. Carrying factors, not their squares, keeps a zero at 1e-32, not 1e-16."""
    (count, height, bond), right = paths.factors.shape, chain.bond(paths.site + 1)
    product = chain.algebra.matmul(
        paths.factors.reshape(-1, bond), chain.tensor(paths.site).reshape(bond, -1)
    )
    factors = product.reshape(count, 2 * height, right)
    if 2 * height > right:
        factors = chain.algebra.shortened(factors)
    return _Paths(paths.site + 1, factors, paths.weights, paths.labels)


def _halves(chain: Chain, paths: _Paths) -> list[_Paths]:
    middle = len(paths.weights) // 2
    halves = [
        _Paths(paths.site, chain.algebra.copied(paths.factors[part]), paths.weights[part], paths.labels[part])
        for part in (slice(middle), slice(middle, None))
    ]
    return sorted(halves, key=lambda half: half.weights.sum())


def _opening(chain: Chain, site: int, count: int) -> Array:
    chain.restore(site, site + 1)
    values = np.diag(chain.values[site].astype(np.complex128))
    return chain.algebra.upload(np.repeat(values[None], count, axis=0))


def _columns(sites: Sequence[int]) -> dict[int, int]:
    return {site: column for column, site in enumerate(sites)}


def _no_bits(count: int, sites: Sequence[int]) -> Bits:
    return np.zeros((count, (len(sites) + 7) // 8), np.uint8)


def _joined(parts: Sequence[Outcomes], width: int) -> Outcomes:
    if not parts:
        return Outcomes(_no_bits(0, range(width)), np.zeros(0), width)
    packed = np.concatenate([part.packed for part in parts])
    weights: Array = np.concatenate([part.weights for part in parts])
    return Outcomes(packed, weights, width)


def _merged(counts: Outcomes) -> Outcomes:
    size = counts.packed.shape[1]
    distinct, inverse = np.unique(counts.packed.view(f"V{size}")[:, 0], return_inverse=True)
    totals = np.zeros(len(distinct), np.int64)
    np.add.at(totals, inverse, counts.weights)
    return Outcomes(distinct.view(np.uint8).reshape(-1, size), totals, counts.width)


def _is_surely_too_broad(chain: Chain, sites: Sequence[int]) -> bool:
    """Whether most draws are far rarer than one in MAX_OUTCOMES, which spares listing that many first."""
    drawn = sample(chain, sites, 64, np.random.default_rng(0))
    is_rare = probabilities(chain, sites, drawn.bits()) < 1 / (16 * MAX_OUTCOMES)
    return bool(drawn.weights[is_rare].sum() > 40)
