"""Takes a PEPS through a task's light cone, and reads it at the snapshots and at the end."""

import math
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import groupby
from typing import NamedTuple, cast

import numpy as np
from threadpoolctl import ThreadpoolController

from flowsim.circuit.bits import members_of
from flowsim.circuit.expression import Values
from flowsim.circuit.gates import Matrix
from flowsim.circuit.operations import Gate, Snapshot
from flowsim.circuit.pauli import PauliString
from flowsim.devices.cpu import CpuDevice, Team
from flowsim.devices.device import Device
from flowsim.methods.ladder import grain_of
from flowsim.methods.means import KnownMeans, strings_at
from flowsim.methods.peps.graph import Graph
from flowsim.methods.peps.layout import layout_of
from flowsim.methods.peps.reading import Mean, Reading
from flowsim.methods.peps.state import IDENTITY, Factors, PepsState
from flowsim.methods.runner import Answers, Context, Runner, Settings, Task
from flowsim.methods.tensor_network.contraction import Contractor
from flowsim.outputs.expectation import Expectation
from flowsim.outputs.request import Answer

_SHARED_ELEMENTS = 1 << 13
"""From tensors of this size on, gates gain from running side by side."""
_EXACT_DISTANCE, _WORTH_GAUGING = 2e-7, 1e-10
_NEAR_SITES = 24
"""For each site that is read, so many around it are gauged a second time."""


class _Step(NamedTuple):
    qubits: tuple[int, int]
    factors: Factors
    before: tuple[Matrix | None, Matrix | None] = None, None
    """The one-qubit gates that come first."""


class PepsRunner(Runner):
    def __init__(self, settings: Settings, device: Device) -> None:
        super().__init__(settings, device)
        self._team, self._blas = Team(device.threads, device.use), ThreadpoolController()
        self._contractor = Contractor(CpuDevice(1))

    def answer(self, task: Task, values: Values, row: int, context: Context) -> Answers:
        layout, options, device = layout_of(task), self.settings.options, self.device
        cap, started = context.size or options.max_bond, time.perf_counter()
        passes, reading = sum(passes for passes, _ in task.moments), 0.0
        found: dict[str, list[tuple[np.ndarray, np.ndarray, float, float]]] = {
            name: [] for name in task.requests
        }
        lanes = layout.lanes(cap, device.threads, bool(device.gpu))
        rows = layout.allocations(cap, "device" if device.gpu else "host", device.threads)
        with device.holding(*rows), self._blas.limit(limits=1 if lanes > 1 else device.threads):
            run = _Run(
                PepsState(device, cap, (options.cutoff or 0.0) * context.shrunk**3),
                self._team,
                lanes,
                context.tick,
                len(layout.operations),
            )
            for is_gate, group in groupby(
                (*layout.operations, Snapshot("")), lambda one: isinstance(one, Gate)
            ):
                if is_gate:
                    run.evolve(cast(Iterable[Gate], group), values)
                    continue
                for at in (cast(Snapshot, one).name or None for one in group):
                    began, strings = time.perf_counter(), strings_at(task, at)
                    means = (
                        run.means(strings, self._contractor, layout.multiplications(cap) / passes / 2)
                        if strings
                        else {}
                    )
                    for name, request in task.requests.items():
                        if request.at == at:
                            found[name].append(
                                (*_read(cast(Expectation, request), means, values), run.loss, run.distance)
                            )
                    reading += time.perf_counter() - began
        if device.gpu:
            del run.state
            device.xp.get_default_memory_pool().free_all_blocks()
        outputs = {name: _answer(own) for name, own in found.items()}
        return Answers(outputs, None, time.perf_counter() - started - reading, reading, reached=run.bond)

    def close(self) -> None:
        self._team.close()
        self._contractor.close()


class _Run:
    def __init__(
        self, state: PepsState, team: Team, lanes: int, tick: Callable[[float], None], operations: int
    ) -> None:
        self.state, self._team, self._lanes = state, team, lanes
        self._tick, self._operations, self._done = tick, max(operations, 1), 0.0
        self.loss = self.distance = self._gauged_at = 0.0
        self.bond = 1

    def evolve(self, gates: Iterable[Gate], values: Values) -> None:
        pending: dict[int, Matrix] = {}
        known: dict[bytes, Factors] = {}
        steps, count = [], 0
        for gate in gates:
            matrix, count = gate.full_matrix(values), count + 1
            if len(qubits := gate.support) == 1:
                pending[qubits[0]] = matrix @ pending[qubits[0]] if qubits[0] in pending else matrix
                continue
            factors = (
                known[key]
                if (key := matrix.tobytes()) in known
                else known.setdefault(key, Factors.of(matrix))
            )
            steps.append(
                _Step(
                    (qubits[0], qubits[1]),
                    factors,
                    (pending.pop(qubits[0], None), pending.pop(qubits[1], None)),
                )
            )
        self._apply(steps, count / max(len(steps), 1))
        for qubit, matrix in pending.items():
            self.state.turn(qubit, matrix)

    def means(
        self, strings: Sequence[PauliString], contractor: Contractor, work: float
    ) -> dict[PauliString, Mean]:
        if self.loss > self._gauged_at * 1.01 + _WORTH_GAUGING:
            self._gauge(sorted({site for x, z in strings for site in members_of(x | z)}))
        return Reading(self.state, contractor, work, lambda: self._advance(0)).means(strings)

    def _gauge(self, read: Sequence[int]) -> None:
        """Truncation moves the messages. Identity gates bring them back, from afar towards the sites."""
        graph = Graph({site: one.near for site, one in self.state.sites.items()})
        rank = {site: place for place, site in enumerate(graph.grown(dict.fromkeys(read)))}
        edges = sorted(
            (edge for edge in self.state.values if edge[0] in rank),
            key=lambda edge: -rank[edge[0]] - rank[edge[1]],
        )
        near = [edge for edge in edges if max(map(rank.__getitem__, edge)) < _NEAR_SITES * len(read)]
        self._apply([_Step(edge, IDENTITY) for edge in (*edges, *near[::-1], *near)], 0)
        self._gauged_at = self.loss

    def _apply(self, steps: Sequence[_Step], weight: float) -> None:
        for layer in _layers(steps):
            losses, queue = [0.0] * len(layer), iter(enumerate(layer))

            def work(
                _: int, queue: Iterator[tuple[int, _Step]] = queue, losses: list[float] = losses
            ) -> None:
                for place, step in queue:
                    for qubit, matrix in zip(step.qubits, step.before, strict=True):
                        if matrix is not None:
                            self.state.turn(qubit, matrix)
                    losses[place] = self.state.apply(*step.qubits, step.factors)

            size = max(self.state.sites[qubit].tensor.size for step in layer for qubit in step.qubits)
            self._team.run(min(self._lanes, len(layer)) if size >= _SHARED_ELEMENTS else 1, work)
            self.loss += sum(losses)
            self.distance += sum(map(math.sqrt, losses))
            self.bond = max(self.bond, *(self.state.sites[step.qubits[0]].tensor.shape[-1] for step in layer))
            self._advance(weight * len(layer))

    def _advance(self, operations: float) -> None:
        self._done += operations
        self._tick(min(self._done / self._operations, 1.0))


def _layers(steps: Sequence[_Step]) -> Iterable[list[_Step]]:
    """Each gate as early as its qubits allow."""
    layers: dict[int, list[_Step]] = defaultdict(list)
    depths: dict[int, int] = defaultdict(int)
    for step in steps:
        layers[depth := max(depths[qubit] for qubit in step.qubits)].append(step)
        depths.update(dict.fromkeys(step.qubits, depth + 1))
    return layers.values()


def _read(
    request: Expectation, means: dict[PauliString, Mean], values: Values
) -> tuple[np.ndarray, np.ndarray]:
    terms = request.terms
    own = [means[string] for string in terms.strings]
    errors = np.array([0.0, *(one.error for one in own)])[terms.places] * np.abs(terms.coefficients(values))
    known = KnownMeans({string: one.value for string, one in zip(terms.strings, own, strict=True)})
    return known.read(request, values), terms.totals(errors)


def _answer(passes: Sequence[tuple[np.ndarray, np.ndarray, float, float]]) -> Answer:
    """No bound holds for a PEPS with loops, so a truncated one may be anywhere in its range."""
    if all(distance <= _EXACT_DISTANCE and not errors.any() for _, errors, _, distance in passes):
        return Answer(tuple(own[0] for own in passes), distances=(0.0,) * len(passes))
    values, errors, losses, distances = zip(*passes, strict=True)
    grains = tuple(map(grain_of, losses, distances))
    return Answer(values, "truncated", None, (1.0,) * len(passes), losses, grains, errors)
