"""Contracts some sites of a PEPS, with the messages of belief propagation on their outer bonds."""

import math
from collections import OrderedDict, defaultdict
from collections.abc import Callable, Hashable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from flowsim.circuit.gates import Matrix, pauli_stack
from flowsim.circuit.pauli import PauliString
from flowsim.devices.device import Array
from flowsim.methods.peps.graph import Tree
from flowsim.methods.peps.layout import MESSAGES_BYTES, REGION_BYTES, edge_of
from flowsim.methods.peps.state import PepsState, Site
from flowsim.methods.tensor_network.contraction import Contractor
from flowsim.methods.tensor_network.network import Leaf, Network
from flowsim.methods.tensor_network.schedule import Schedule, schedule_of
from flowsim.methods.tensor_network.search import Problem, searched

_PAULIS = pauli_stack("IZXY")
_SEARCH_SECONDS = 0.02


def letter_at(string: PauliString, site: int) -> int:
    return string.z >> site & 1 | (string.x >> site & 1) << 1


class Trees:
    """Contracts trees of sites. The messages that were last used are kept for other strings."""

    def __init__(self, state: PepsState) -> None:
        self._state, self._xp = state, state.device.xp
        self._names: dict[Hashable, int] = {}
        self._messages: OrderedDict[int, Array] = OrderedDict()
        self._bytes = 0

    def value(self, tree: Tree, string: PauliString) -> float:
        """Not normalised."""
        below: dict[int | None, dict[int, tuple[int, Array]]] = defaultdict(dict)
        for site, parent in reversed(tree.items()):
            children, letter = below.pop(site, {}), letter_at(string, site)
            key = site, parent, letter, *(name for name, _ in children.values())
            name = self._names.setdefault(key, len(self._names))
            if name not in self._messages:
                self._keep(
                    name,
                    self._message(site, parent, letter, {one: own for one, (_, own) in children.items()}),
                )
            self._messages.move_to_end(name)
            below[parent][site] = name, self._messages[name]
        return float(below[None].popitem()[1][1][0, 0].real)

    def _keep(self, name: int, message: Array) -> None:
        self._bytes += message.nbytes + 512
        while self._bytes > MESSAGES_BYTES // 2 and self._messages:
            self._bytes -= self._messages.popitem(last=False)[1].nbytes + 512
        self._messages[name] = message

    def _message(self, site: int, parent: int | None, letter: int, children: Mapping[int, Array]) -> Array:
        """With the indices (bra, ket)."""
        xp, (tensor, near) = self._xp, self._state.sites[site]
        outer = tuple(one for one in near if one != parent and one not in children)
        order = (*outer, *children, *[parent] * (parent is not None))
        bra = xp.ascontiguousarray(tensor.transpose(0, *(near.index(one) + 1 for one in order)))
        weights = self._state.weights(site, outer)
        ket = bra.reshape(2, len(weights), -1) * weights[:, None]
        if letter:
            ket = xp.asarray(_PAULIS[letter]) @ ket.reshape(2, -1)
        before = 2 * len(weights)
        for message in children.values():
            ket = ket.reshape(before, len(message), -1)
            ket = ket[:, :, 0] @ message.T if ket.shape[2] == 1 else message @ ket
            before *= len(message)
        return bra.reshape(before, -1).conj().T @ ket.reshape(before, -1)


def narrowed(state: PepsState, sites: frozenset[int], cap: int) -> PepsState:
    """Those sites alone, with the bonds between them cut to the cap."""
    own = PepsState(state.device, cap, 0.0)
    for site in sites:
        tensor, near = state.sites[site]
        cuts = [slice(cap if other in sites else None) for other in near]
        own.sites[site] = Site(tensor[:, *cuts], near)
        own.values |= {
            edge_of(site, other): state.values[edge_of(site, other)][cut]
            for other, cut in zip(near, cuts, strict=True)
        }
    return own


class Region:
    """Sites with all the bonds between them, as a network for an exact contraction."""

    def __init__(
        self, state: PepsState, sites: Sequence[int], read: Sequence[int] | None, rows: int = 1
    ) -> None:
        """With no sites to `read`, it is the ket alone, and their bits are open, the last site's first."""
        self._state, self._read, self._sizes = state, read or (), list[int]()
        self._indices: dict[Hashable, int] = {}
        leaves, own = [], set(sites)
        for site in sites:
            tensor, near = state.sites[site]
            inner = {
                other: size
                for other, size in sorted(zip(near, tensor.shape[1:], strict=True))
                if other in own
            }
            size = 2 * math.prod(inner.values())
            source, outside = (
                partial(self._tensor, site, tuple(inner)),
                self._index(("outside", site), min(tensor.size // size, size)),
            )
            for side in (False, True) if read is not None else (False,):
                bit = self._index(("bit", site, side and site in self._read), 2)
                bonds = (self._index((edge_of(site, other), side), size) for other, size in inner.items())
                leaves.append(Leaf(source, (outside, bit, *bonds), side))
        leaves += (
            Leaf(_paulis, (self._indices["bit", site, True], self._indices["bit", site, False]), options=4)
            for site in self._read
        )
        output = tuple(self._indices["bit", site, False] for site in reversed(sites)) if read is None else ()
        self._network = Network(leaves, output, self._sizes)
        self._problem = Problem.of(self._network.structure, rows)

    def schedule(self, limit: float) -> Schedule | None:
        """If it costs no more than this many multiplications, and fits its room."""
        if sum(map(self._problem.structure.size, self._problem.structure.legs)) > REGION_BYTES // 64:
            return None
        path, _ = searched(self._problem, _SEARCH_SECONDS, False)
        schedule = schedule_of(self._problem.structure, path, True) if path.cost <= limit else None
        return (
            schedule
            if schedule and 16 * schedule.peak(self._problem.rows, 1) <= REGION_BYTES * 3 // 4
            else None
        )

    def values(
        self,
        schedule: Schedule,
        contractor: Contractor,
        strings: Sequence[PauliString],
        tick: Callable[[], None],
    ) -> Matrix:
        """Not normalised."""
        rows = np.array([[letter_at(string, site) for site in self._read] for string in strings], np.uint8)
        leaves, count = self._network.arrays({}), self._problem.rows
        parts = (rows[first : first + count] for first in range(0, len(rows), count))
        return np.concatenate(
            [contractor.contract(schedule, leaves, part, np.complex128, lambda _: tick()) for part in parts]
        )

    def _index(self, key: Hashable, size: int) -> int:
        if key not in self._indices:
            self._indices[key] = len(self._sizes)
            self._sizes.append(size)
        return self._indices[key]

    def _tensor(self, site: int, inner: tuple[int, ...], _: object) -> NDArray[Any]:
        """Its outer bonds become one index, no larger than all its others together."""
        xp, (tensor, near) = self._state.device.xp, self._state.sites[site]
        outer = tuple(other for other in near if other not in inner)
        tensor = tensor.transpose(
            *(near.index(one) + 1 for one in outer), 0, *(near.index(one) + 1 for one in inner)
        )
        weights = self._state.weights(site, outer)
        flat = tensor.reshape(len(weights), -1) * xp.sqrt(weights)[:, None]
        flat = xp.linalg.qr(flat, mode="r") if len(flat) > flat.shape[1] else flat
        return self._state.device.to_host(flat).reshape(-1, *tensor.shape[len(outer) :])


def _paulis(_: object) -> Matrix:
    return _PAULIS
