"""Upper bounds on a circuit's bonds, from its gates alone.

A gate multiplies the Schmidt rank across a cut by at most its own operator rank there, and a rank is at most
twice that of the next cut. Bounds are logarithms to base 2, one for each bond, the outer two included.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from flowsim.circuit.gates import GATES
from flowsim.circuit.io import state_files
from flowsim.circuit.operations import PAULI_ROTATION, Channel, Circuit, Evolution, Gate, If, Operation, While
from flowsim.methods.mps import sizes
from flowsim.methods.mps.algebra.base import Indices
from flowsim.methods.mps.ordering import Ordering, gates_like, ordering_of
from flowsim.methods.mps.steps import kind_of
from flowsim.methods.mps.truncation import NO_CAP
from flowsim.methods.mps.wide import sum_width

_UNBOUNDED = NO_CAP.bit_length() - 1
_RANK_TWO = frozenset({PAULI_ROTATION, "rxx", "ryy", "rzx", "ecr"})


class _Crossing(NamedTuple):
    """A gate on several qubits, as the bounds see it."""

    sites: tuple[int, ...]
    """The homes of its qubits, rising."""
    bits: int
    """The logarithm of its operator rank across any cut."""
    operator_width: int = 0
    """Its bond, if it is applied as a sum of products."""


@dataclass(frozen=True)
class Profile:
    """What a circuit asks of a chain, whatever the cap."""

    bits: Indices
    splits: Indices
    """How often each bond is split."""
    is_routed: bool
    """Whether a qubit ever leaves its written place."""
    dense_width: int
    """The most sites that are joined for one gate."""
    operator_width: int
    operator_span: int
    initial_bonds: tuple[int, ...] = ()

    def largest(self, cap: int) -> int:
        return max(capped_bonds(self.bits, cap))

    def wide_scratch_bytes(self, bonds: Sequence[int], on_gpu: bool) -> int:
        """The workspace of gates on more than two sites."""
        bond, dense = max(bonds), 0
        if self.dense_width > 2:
            widest = max(left * right for left, right in zip(bonds, bonds[self.dense_width :], strict=False))
            dense = 10 * sizes.WIDE_BYTES * (widest << self.dense_width) + sizes.split_bytes(bond, on_gpu)
        return max(dense, sizes.split_bytes(bond * self.operator_width * 3 // 4, on_gpu))

    def wide_tensor_bytes(self, bonds: Sequence[int], element_bytes: int) -> int:
        """What the tensors grow by while a sum of products is applied."""
        spanned = sizes.tensor_bytes([max(bonds)] * (self.operator_span + 1), element_bytes)
        return self.operator_width**2 * min(spanned, sizes.tensor_bytes(bonds, element_bytes))


_PROFILES: WeakKeyDictionary[Circuit, Profile] = WeakKeyDictionary()


def profile_of(circuit: Circuit) -> Profile:
    if circuit not in _PROFILES:
        _PROFILES[circuit] = _profile(circuit)
    return _PROFILES[circuit]


def capped_bonds(bits: Indices, cap: int) -> list[int]:
    """
    >>> capped_bonds(np.array([9, 9, 9, 9, 1, 9, 9]), cap=3)
    [1, 2, 3, 3, 2, 2, 1]
    """
    bits = np.minimum(bits, _UNBOUNDED)
    bits[[0, -1]] = 0
    distance = np.arange(len(bits))
    bits = np.minimum.accumulate(bits - distance) + distance
    bits = np.minimum.accumulate((bits + distance)[::-1])[::-1] - distance
    return list(np.minimum(1 << bits, cap).tolist())


def largest_outline(circuit: Circuit, cap: int) -> state_files.Outline:
    order = tuple(_starting_point(circuit)[0].qubits)
    return state_files.Outline(order, tuple(capped_bonds(profile_of(circuit).bits, cap)))


def _profile(circuit: Circuit) -> Profile:
    ordering, start, initial_bonds = _starting_point(circuit)
    home: list[int] = np.argsort(ordering.qubits).tolist()
    hubs = {home[qubit] for qubit in ordering.hubs}
    crossings = list(_crossings(circuit.operations, home, circuit.qubits))
    dense = [crossing.sites for crossing in crossings if not crossing.operator_width]
    summed = [crossing for crossing in crossings if crossing.operator_width]
    bits = _resting_bits(start, crossings)
    if hubs:
        bits = np.minimum(bits, _travelling_bits(start, crossings, hubs))
    dense_width = max(map(len, dense), default=0)
    travels = any(sites[-1] - sites[0] >= len(sites) for sites in dense)
    if travels:
        # Each qubit that is away may double a bond, and shifts the others by a site.
        padded = np.pad(bits, dense_width)
        bits = np.lib.stride_tricks.sliding_window_view(padded, 2 * dense_width + 1).max(axis=1) + dense_width
    return Profile(
        bits=bits,
        splits=_splits(circuit.qubits, crossings, hubs),
        is_routed=travels or home != sorted(home) or ordering.qubits != tuple(sorted(ordering.qubits)),
        dense_width=dense_width,
        operator_width=max((crossing.operator_width for crossing in summed), default=0),
        operator_span=max((crossing.sites[-1] - crossing.sites[0] + 1 for crossing in summed), default=0),
        initial_bonds=initial_bonds,
    )


def _starting_point(circuit: Circuit) -> tuple[Ordering, Indices, tuple[int, ...]]:
    """The order of the qubits, the bits of the first state, and the bonds of a saved chain."""
    path, count = circuit.initial_state, circuit.qubits
    if path is None:
        return ordering_of(circuit), np.full(count + 1, _UNBOUNDED * bool(circuit.ground_state)), ()
    if not state_files.is_chain(path):
        return Ordering(tuple(range(count))), np.full(count + 1, _UNBOUNDED), ()
    order, bonds = state_files.read_outline(path)
    if len(order) != count:
        raise state_files.bad_state(path, f"it has {len(order)} qubits, and the circuit {count}")
    return Ordering(order), np.array([(bond - 1).bit_length() for bond in bonds]), bonds


def _crossings(
    operations: Iterable[Operation], home: list[int], count: int, is_certain: bool = True, least_bits: int = 0
) -> Iterator[_Crossing]:
    """The gates on several qubits, in time order. Distant swaps exchange homes, as in the router."""
    last = None
    for operation in operations:
        if isinstance(operation, Evolution) and last != (last := (operation.hamiltonian, *home)):
            yield from _crossings(gates_like(operation.hamiltonian), home, count, False, _UNBOUNDED)
        elif isinstance(operation, If):
            yield from _crossings(operation.then + operation.otherwise, home, count, False, least_bits)
        elif isinstance(operation, While):
            yield from _crossings(operation.body, home, count, False, _UNBOUNDED)
        elif isinstance(operation, Channel) and len(operation.qubits) > 1:
            sites = tuple(sorted(home[qubit] for qubit in operation.qubits))
            yield _Crossing(sites, max(len(sites) // 2 * 2, least_bits))
        elif isinstance(operation, Gate) and len(support := operation.support) > 1:
            sites, kind = tuple(sorted(home[qubit] for qubit in support)), kind_of(operation)
            if kind != "swap" or sites[1] - sites[0] == 1:
                width = sum_width(operation) if kind == "operator" else 0
                yield _Crossing(sites, max(_rank_bits(operation), least_bits), width)
            elif is_certain:
                home[support[0]], home[support[1]] = home[support[1]], home[support[0]]
            else:
                # Nobody can say where these two qubits live from here on.
                yield _Crossing((0, count - 1), _UNBOUNDED)


def _rank_bits(gate: Gate) -> int:
    targets = len(gate.targets)
    if targets < 2:
        return 1
    is_rank_two = gate.name in _RANK_TWO or (gate.name in GATES and GATES[gate.name].diagonal)
    return (1 if is_rank_two else targets // 2 * 2) + (targets < len(gate.support))


def _resting_bits(start: Indices, crossings: Iterable[_Crossing]) -> Indices:
    """The bounds with every qubit at home."""
    bits = start.copy()
    for crossing in _merged(crossings):
        first, last = crossing.sites[0], crossing.sites[-1]
        if last - first == 1 and crossing.bits < _UNBOUNDED:
            bits[last] = min(bits[last] + crossing.bits, bits[first] + 1, bits[last + 1] + 1)
        else:
            bits[first + 1 : last + 1] += crossing.bits
    return bits


def _travelling_bits(start: Indices, crossings: Iterable[_Crossing], hubs: set[int]) -> Indices:
    """The bounds if each hub goes to its gates: passing a cut costs it one bit, however many gates follow."""
    steps, place = np.zeros(len(start) + 1, np.int64), {hub: hub for hub in hubs}
    for crossing in _merged(crossings):
        resting = [site for site in crossing.sites if site not in hubs] or list(crossing.sites)
        steps[resting[0] + 1] += crossing.bits
        steps[resting[-1] + 1] -= crossing.bits
        for hub in hubs.intersection(crossing.sites):
            low, high = sorted((place[hub], resting[0]))
            steps[low + 1] += 1
            steps[high + 1] -= 1
            place[hub] = resting[0]
        if crossing.bits >= _UNBOUNDED:
            return np.full(len(start), _UNBOUNDED)
    return np.asarray(start + steps.cumsum()[:-1] + len(hubs))


def _merged(crossings: Iterable[_Crossing]) -> Iterator[_Crossing]:
    """Gates that follow each other on one pair have rank 4 at most together: the rest count for nothing."""
    latest: dict[int, list[int]] = {}
    for crossing in crossings:
        first, last = crossing.sites[0], crossing.sites[-1]
        is_pair = len(crossing.sites) == 2 and crossing.bits < _UNBOUNDED
        spent = latest.get(first)
        if not (is_pair and spent and spent is latest.get(last)):
            spent = [0] if is_pair else []
            latest.update(dict.fromkeys(crossing.sites, spent))
        if not is_pair:
            yield crossing
        elif bits := min(crossing.bits, 2 - spent[0]):
            spent[0] += bits
            yield crossing._replace(bits=bits)


def _splits(count: int, crossings: Sequence[_Crossing], hubs: set[int]) -> Indices:
    """A rough count: a distant gate takes a qubit there and back, unless that is on its way already."""
    steps = np.zeros(count + 2, np.int64)
    for before, crossing in pairwise([_Crossing((), 0), *_merged(crossings)]):
        sites = crossing.sites
        if sites[-1] - sites[0] >= len(sites) and not crossing.operator_width:
            shared = set(sites) & {*before.sites, *hubs}
            others = [site for site in (*sites, *before.sites) if site not in shared]
            sites = (min(others), max(others)) if shared and others else sites
        trips = 1 if sites[-1] - sites[0] == 1 else 2
        steps[sites[0] + 1] += trips
        steps[sites[-1] + 1] -= trips
    return steps.cumsum()[:-1]
