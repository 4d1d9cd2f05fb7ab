"""A tensor network as plain data. An index may join any number of tensors."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from flowsim.circuit.expression import Values
from flowsim.devices.cache import digest

Legs: TypeAlias = tuple[int, ...]
Source: TypeAlias = Callable[[Values], NDArray[Any]]
ZERO = -1
"""In place of an index: the wire of a qubit that is still 0."""

_LARGEST_ABSORBED, _NEIGHBOURS = 1 << 10, 8


class Leaf(NamedTuple):
    """Its source gives an axis for each leg, after one for its `options` if it has several."""

    source: Source
    legs: Legs
    is_conjugate: bool = False
    options: int = 1
    """Each row of a contraction picks one, such as a Pauli letter or a bit."""


@dataclass(frozen=True)
class Structure:
    """All that a path depends on. Tensors are numbered as they arise, the leaves first."""

    legs: tuple[Legs, ...]
    options: tuple[int, ...]
    output: Legs
    sizes: tuple[int, ...]

    def __hash__(self) -> int:
        return hash(self.digest)

    @cached_property
    def digest(self) -> str:
        return digest(repr((self.legs, self.options, self.output, self.sizes)))

    def size(self, legs: Iterable[int]) -> int:
        return math.prod(map(self.sizes.__getitem__, legs))

    @cached_property
    def absorbed(self) -> tuple[list[tuple[int, int]], dict[int, tuple[frozenset[int], bool]]]:
        """Pairs whose product is no larger than they are; then each tensor left, and whether rows vary it."""
        tensors = {number: frozenset(legs) for number, legs in enumerate(self.legs)}
        varied, pairs = [options > 1 for options in self.options], []
        holders: dict[int, dict[int, None]] = defaultdict(dict)
        for number, legs in [*tensors.items(), (-1, self.output)]:
            for leg in legs:
                holders[leg][number] = None
        pending, scalars = list(reversed(tensors)), list[int]()

        def partner(one: int) -> tuple[int, frozenset[int]] | None:
            own = tensors[one]
            near = (other for leg in sorted(own) for other in _latest(holders[leg]))
            if not own:
                scalars[:] = [*(other for other in scalars if other in tensors), one]
            for other in near if own else scalars:
                if other not in (one, -1):
                    theirs = tensors[other]
                    legs = (own | theirs) - {leg for leg in own & theirs if len(holders[leg]) == 2}
                    if self.size(legs) <= min(max(self.size(own), self.size(theirs)), _LARGEST_ABSORBED):
                        return other, legs
            return None

        while pending:
            if (one := pending.pop()) in tensors and (found := partner(one)):
                other, legs = found
                for old in (one, other):
                    for leg in tensors.pop(old):
                        del holders[leg][old]
                tensors[new := len(varied)] = legs
                for leg in legs:
                    holders[leg][new] = None
                varied.append(varied[one] or varied[other])
                pairs.append((one, other))
                pending.append(new)
        return pairs, {number: (legs, varied[number]) for number, legs in tensors.items()}


def _latest(holders: dict[int, None]) -> list[int]:
    return list(islice(reversed(holders), _NEIGHBOURS))[::-1]


class Network:
    def __init__(self, leaves: Sequence[Leaf], output: Legs, sizes: Sequence[int]) -> None:
        """Indices are numbered anew as they come, so that like networks have equal structures."""
        self._leaves = leaves = [*leaves] or [Leaf(lambda _: np.ones(()), ())]
        uses: dict[int, int] = defaultdict(int)
        for legs in (output, *(set(leaf.legs) for leaf in leaves)):
            for leg in legs:
                uses[leg] += 1
        self._kept = [
            tuple(leg for leg in dict.fromkeys(leaf.legs) if leg != ZERO and uses[leg] > 1) for leaf in leaves
        ]
        names: dict[int, int] = {}
        self.structure = Structure(
            tuple(tuple(names.setdefault(leg, len(names)) for leg in legs) for legs in self._kept),
            tuple(leaf.options for leaf in leaves),
            tuple(names[leg] for leg in output),
            tuple(sizes[leg] for leg in names),
        )

    def arrays(self, values: Values) -> list[NDArray[np.complex128]]:
        """Each leaf with a row for each option."""
        made: dict[Source, NDArray[Any]] = {}
        shaped: dict[object, NDArray[np.complex128]] = {}
        arrays = []
        for (source, legs, is_conjugate, options), kept in zip(self._leaves, self._kept, strict=True):
            axes = tuple(ZERO if leg == ZERO else legs.index(leg) + 1 for leg in legs)
            key = source, is_conjugate, axes, tuple(legs.index(leg) + 1 for leg in kept)
            if key not in shaped:
                array = made[source] = made[source] if source in made else source(values)
                array = (array if options > 1 else array[None])[
                    :, *(0 if one == ZERO else slice(None) for one in axes)
                ]
                array = np.einsum(array, [0, *(one for one in axes if one != ZERO)], [0, *key[3]])
                shaped[key] = np.asarray(array.conj() if is_conjugate else array, np.complex128).reshape(
                    options, -1
                )
            arrays.append(shaped[key])
        return arrays
