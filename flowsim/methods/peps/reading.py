"""The means of strings on a PEPS, each with the error that loops leave in it.

Belief propagation is exact on a tree. Elsewhere each short loop that touches a string's tree is contracted
exactly, at a bond that is cheap enough. What that changes is added to the mean, and counted as its error.
A small graph is contracted whole.
"""

from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from flowsim.circuit.bits import members_of
from flowsim.circuit.gates import Matrix
from flowsim.circuit.pauli import PauliString
from flowsim.methods.peps.graph import Graph, Tree
from flowsim.methods.peps.layout import MOST_REGIONS, edge_of
from flowsim.methods.peps.regions import Region, Trees, narrowed
from flowsim.methods.peps.state import PepsState, Site
from flowsim.methods.tensor_network.contraction import Contractor

_WHOLE_SITES = 19
_LOOP_CAPS = 32, 16, 11, 8, 6, 4, 3, 2
_LEAST_WORK, _WHOLE_WORK, _MOST_WORK = 1e8, 3e9, 1e10
"""The multiplications allowed to one region at least, to a whole graph, and to one region at most."""
_ROWS = 16
_OF_CORRECTION, _OF_WEIGHT, _OF_TAIL = 1.5, 0.1, 0.02
"""The error counts so much of the corrections, of the loops' share of the norm, and of what their cap cut."""
_OF_REST, _UNKNOWN = 3.0, 2.0
_IDENTITY = PauliString()


class Mean(NamedTuple):
    value: float
    error: float = 0.0


class _Loop(NamedTuple):
    """What contracting a region exactly changes."""

    corrections: dict[PauliString, float]
    doubt: float


class Reading:
    def __init__(
        self, state: PepsState, contractor: Contractor, work: float, tick: Callable[[], None]
    ) -> None:
        """`work` is about how many multiplications it may spend on loops."""
        self._state = own = PepsState(state.device, 1, 0.0)
        own.values = state.values
        for site, (tensor, near) in state.sites.items():
            kept = tuple(other for other in near if len(state.values[edge_of(site, other)]) > 1)
            own.sites[site] = Site(tensor.reshape([size for size in tensor.shape if size > 1]), kept)
        self._graph = Graph({site: one.near for site, one in own.sites.items()})
        self._contractor, self._work, self._tick = contractor, work, tick

    def means(self, strings: Sequence[PauliString]) -> dict[PauliString, Mean]:
        """A string's parts in unconnected components multiply."""
        parts: dict[PauliString, list[PauliString]] = {}
        asked: dict[int, dict[PauliString, None]] = defaultdict(dict)
        for string in strings:
            masks: dict[int, int] = defaultdict(int)
            for site in members_of(string.x | string.z):
                masks[self._graph.component_of.get(site, (site,))[0]] |= 1 << site
            parts[string] = [PauliString(string.x & mask, string.z & mask) for mask in masks.values()]
            for first, part in zip(masks, parts[string], strict=True):
                asked[first][part] = None
        found: dict[PauliString, Mean] = {}
        for first, own in asked.items():
            found |= self._in_component(self._graph.component_of.get(first, (first,)), list(own))
        means = {}
        for string, factors in parts.items():
            values, errors = np.array([found[one] for one in factors]).T
            means[string] = Mean(
                values.prod(),
                (np.abs(values) + errors).prod() - np.abs(values).prod() if errors.any() else 0.0,
            )
        return means

    def _in_component(self, sites: Sequence[int], strings: list[PauliString]) -> dict[PauliString, Mean]:
        has_loops = self._graph.has_loops(sites)
        if has_loops and len(sites) <= _WHOLE_SITES:
            whole = Region(self._state, sites, None)
            if schedule := whole.schedule(max(self._work, _WHOLE_WORK)):
                (vector,) = whole.values(schedule, self._contractor, [_IDENTITY], self._tick)
                return {string: Mean(_dense_mean(vector, sites, string)) for string in strings}
        contraction, trees, values = Trees(self._state), {}, {}
        # Strings that end alike share the messages from that end.
        for string in sorted(strings, key=lambda one: (one.x | one.z).bit_length()):
            self._tick()
            tree = trees[string] = self._graph.joining(list(members_of(string.x | string.z)))
            values[string] = contraction.value(tree, string) / contraction.value(tree, _IDENTITY)
        corrections = self._corrections(trees) if has_loops else dict.fromkeys(strings, Mean(0.0))
        rest = Mean(0.0, 2 * max(one.error for one in corrections.values()))
        return {
            string: Mean(min(max(value + own.value, -1), 1), min(own.error, 2))
            for string, value in values.items()
            for own in [corrections.get(string, rest)]
        }

    def _corrections(self, trees: dict[PauliString, Tree]) -> dict[PauliString, Mean]:
        """Of as many strings as MOST_REGIONS allows, the smallest trees and others in turn."""
        by_size = sorted(trees, key=lambda string: len(trees[string]))
        stride = max(len(by_size) // 16, 1)
        regions: dict[frozenset[int], list[PauliString]] = defaultdict(list)
        chosen: dict[PauliString, list[frozenset[int]]] = {}
        for string in dict.fromkeys([*by_size[::stride], *by_size]):
            inner = frozenset(trees[string])
            own = [
                inner,
                *dict.fromkeys(
                    inner | loop
                    for site in trees[string]
                    for loop in self._graph.loops_at(site)
                    if not loop <= inner
                ),
                inner.union(*map(self._graph.around, members_of(string.x | string.z))),
            ]
            if not chosen or len(regions) < MOST_REGIONS or all(one in regions for one in own):
                chosen[string] = own
                for region in set(own):
                    regions[region].append(string)
        limit = min(max(self._work / len(regions), _LEAST_WORK), _MOST_WORK)
        loops = {
            region: self._loop(region, {one: trees[one] for one in own}, limit)
            for region, own in regions.items()
        }
        corrections = {}
        for string, (inner, *wider, widest) in chosen.items():
            first, last = loops[inner].corrections[string], loops[widest]
            parts = np.array([first, *(loops[region].corrections[string] - first for region in wider)])
            error = _OF_CORRECTION * np.abs(parts).sum() + max(loops[one].doubt for one in (inner, *wider))
            # All the loops nearby together show what taking them one by one leaves out.
            rest = _OF_REST * abs(last.corrections[string] - parts.sum()) if last.doubt < _UNKNOWN else error
            corrections[string] = Mean(parts.sum(), error + rest + 1e-12)
        return corrections

    def _loop(self, sites: frozenset[int], trees: dict[PauliString, Tree], limit: float) -> _Loop:
        strings = list(trees)
        if not self._graph.has_loops(sites):
            return _Loop(dict.fromkeys(strings, 0.0), 0.0)
        read = sorted({site for x, z in strings for site in members_of(x | z)})
        bonds = [
            self._state.values[edge_of(one, other)]
            for one in sites
            for other in self._graph.near(one)
            if other in sites
        ]
        widest = max(map(len, bonds))
        for cap in (widest, *(cap for cap in _LOOP_CAPS if cap < widest)):
            state = narrowed(self._state, sites, cap)
            region = Region(state, sorted(sites), read, min(len(strings) + 1, _ROWS))
            if schedule := region.schedule(limit):
                break
        else:
            return _Loop(dict.fromkeys(strings, 0.0), _UNKNOWN)
        norm, *exact = region.values(schedule, self._contractor, [_IDENTITY, *strings], self._tick)[:, 0].real
        contraction, corrections = Trees(state), {}
        for string, value in zip(strings, exact, strict=True):
            tree = self._graph.grown(trees[string], sites)
            own_norm = contraction.value(tree, _IDENTITY)
            corrections[string] = value / norm - contraction.value(tree, string) / own_norm
        # A tree cuts some bonds, each of which then counts by the square of its values.
        joined = {edge_of(site, parent) for site, parent in tree.items() if parent is not None}
        cut = {
            edge_of(one, other) for one in sites for other in self._graph.near(one) if other in sites
        } - joined
        weight = norm / own_norm * np.prod([state.values[edge] @ state.values[edge] for edge in cut])
        tail = max(float(values[cap:] @ values[cap:]) for values in bonds)
        return _Loop(corrections, _OF_WEIGHT * abs(weight - 1) + _OF_TAIL * tail)


def _dense_mean(vector: Matrix, sites: Sequence[int], string: PauliString) -> float:
    x, z = (sum((mask >> site & 1) << place for place, site in enumerate(sites)) for mask in string)
    indices = np.arange(len(vector))
    signed = np.where(np.bitwise_count(indices & z) & 1, -vector, vector)
    return float(
        (1j ** (x & z).bit_count() * np.vdot(vector[indices ^ x], signed)).real / np.vdot(vector, vector).real
    )
