"""Whether two sets of counts can come from one distribution.

Given the pooled shots, the number that fall to the first set is hypergeometric for any class of bitstrings,
however few shots the class has. So the tests hold for 2 qubits and for 1,000, where no outcome comes twice.
"""

from collections.abc import Iterator, Mapping

import numpy as np
from numpy.typing import NDArray

_SUSPECT_SCORE = 3.0
_SUSPECTS = 100
"""Exact tails are slow, so only the classes that lie farthest out get one."""
_GROUP_SHOTS = 20
"""The shots that each set should expect in a group, for chi-squared to hold far into its tail."""

Shots = NDArray[np.int64]


def chance_of_difference(first: Mapping[str, int], second: Mapping[str, int]) -> float:
    """A p-value: how often two samples of one distribution would differ this much, or an upper bound."""
    outcomes = sorted(first.keys() | second.keys())
    if len(set(map(len, outcomes))) != 1:
        return 0.0
    ours = np.array([first.get(outcome, 0) for outcome in outcomes], np.int64)
    pooled = ours + np.array([second.get(outcome, 0) for outcome in outcomes], np.int64)
    if not 0 < ours.sum() < pooled.sum():
        return 0.0
    classes = np.array([(ours[members].sum(), pooled[members].sum()) for members in _classes(outcomes)])
    inside, sizes = np.concatenate([ours, classes[:, 0]]), np.concatenate([pooled, classes[:, 1]])
    exact = _least_tail(inside, sizes, int(ours.sum()), int(pooled.sum())) * len(sizes)
    return min(1.0, 2 * min(exact, _chi_squared_tail(ours, pooled)))


def _classes(outcomes: list[str]) -> Iterator[NDArray[np.bool_]]:
    """Each bit, each pair of neighbouring bits, the parity, and the number of ones at its quartiles."""
    text = np.frombuffer("".join(outcomes).encode(), np.uint8)
    bits = (text.reshape(len(outcomes), -1) == ord("1")).T
    ones = bits.sum(axis=0)
    yield from bits
    yield from bits[1:] ^ bits[:-1]
    yield ones % 2 == 1
    yield from (ones <= quartile for quartile in np.quantile(ones, [0.25, 0.5, 0.75]))


def _least_tail(inside: Shots, sizes: Shots, drawn: int, total: int) -> float:
    """The least two-sided p-value of Fisher's exact test over the classes."""
    from scipy.stats import hypergeom

    share = drawn / total
    variance = sizes * share * (1 - share) * (total - sizes) / (total - 1)
    scores = np.abs(inside - sizes * share) / np.sqrt(np.maximum(variance, 1e-9))
    worst = np.argsort(scores)[-_SUSPECTS:]
    worst = worst[scores[worst] > _SUSPECT_SCORE]
    below = hypergeom.cdf(inside[worst], total, sizes[worst], drawn)
    above = hypergeom.sf(inside[worst] - 1, total, sizes[worst], drawn)
    return float(2 * np.minimum(below, above).min(initial=1.0))


def _chi_squared_tail(ours: Shots, pooled: Shots) -> float:
    """Pearson's test, which sees many small differences. Rare outcomes join their neighbours in a group."""
    from scipy.stats import chi2

    total = int(pooled.sum())
    share = int(ours.sum()) / total
    least = _GROUP_SHOTS / min(share, 1 - share)
    starts, size = [0], 0
    for position, shots in enumerate(pooled.tolist(), 1):
        size += shots
        if size >= least:
            size = 0
            starts.append(position)
    if len(starts) < 3:
        return 1.0
    inside, sizes = np.add.reduceat(ours, starts[:-1]), np.add.reduceat(pooled, starts[:-1])
    statistic = ((inside - sizes * share) ** 2 / (sizes * share * (1 - share))).sum()
    return float(chi2.sf(statistic, len(sizes) - 1))
