"""From outputs to cones, from cones to groups, and from groups to tasks."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from flowsim.circuit.commuting import ChannelShapes, X, Y
from flowsim.circuit.flow import flow_of, qubits_of
from flowsim.circuit.operations import Assign, Circuit, If, Snapshot, Store, While, walk
from flowsim.methods.cones import Cone, TooWideError, find_cones
from flowsim.methods.method import Aim
from flowsim.methods.runner import Task
from flowsim.outputs.combining import Direct
from flowsim.outputs.expectation import Expectation
from flowsim.outputs.request import Combiner, Homes, Probe, Reading, Request, WholeState
from flowsim.outputs.tally import MAX_PAIRED_SHOTS
from flowsim.planner.simplify.cutting import PHASE_QUBIT, Group, cut_circuits
from flowsim.planner.simplify.groups import SMALL_WIDTH, WORTHWHILE, Grouping, Qubits, connected

MAX_CONE_WIDTH = 62

_PAIRING_COST = 50
"""Of one shot of one part, in the units of `Grouping.cost`."""


@dataclass(frozen=True, eq=False)
class Decomposition:
    """The tasks that are run for some outputs, and how their answers give each output."""

    tasks: tuple[Task, ...]
    combiners: Mapping[str, Combiner]

    @classmethod
    def whole(cls, circuit: Circuit, outputs: Mapping[str, Request]) -> "Decomposition":
        """The circuit as it was written."""
        return cls((Task(circuit, outputs),), dict.fromkeys(outputs, Direct(0)))

    @property
    def width(self) -> int:
        """The qubits of the widest task."""
        return max((task.circuit.qubits for task in self.tasks), default=0)


class _Cluster(NamedTuple):
    """Probes of one reading whose cones meet."""

    columns: tuple[int, ...]
    qubits: Qubits


def simplify(
    circuit: Circuit, outputs: Mapping[str, Request], aim: Aim = "time", copies: int = 1
) -> Decomposition:
    """For a state of `copies` qubits for each of the circuit's. It is the whole circuit if nothing pays."""
    is_small = aim == "time" and circuit.qubits * copies <= SMALL_WIDTH
    has_cones = circuit.starts_at_zero and not flow_of(circuit).evolutions
    if is_small or not has_cones or _has_nested_snapshots(circuit):
        return Decomposition.whole(circuit, outputs)
    grouping = Grouping(copies, flow_of(circuit).is_mixture(), narrowest=aim == "memory")
    return _Divider(circuit, outputs, grouping, one_cone=aim == "one cone").decomposition()


def _has_nested_snapshots(circuit: Circuit) -> bool:
    flow = flow_of(circuit)
    if not (flow.has_conditions and flow.snapshots):
        return False
    nested = walk(operation for operation in flow.body if isinstance(operation, If | While))
    return any(isinstance(operation, Snapshot) for operation in nested)


class _Divider:
    """Counts and amplitudes get groups that depend on them alone. The other outputs join those, or share."""

    def __init__(
        self, circuit: Circuit, outputs: Mapping[str, Request], grouping: Grouping, one_cone: bool
    ) -> None:
        self.circuit, self.outputs, self.grouping, self.one_cone = circuit, outputs, grouping, one_cone
        self.flow = flow_of(circuit)
        self.only_expectations = all(isinstance(request, Expectation) for request in outputs.values())
        self.shapes = ChannelShapes()
        self.computes = self.flow.has_conditions and any(
            isinstance(operation, While | Store | Assign) for operation in walk(self.flow.body)
        )
        """The circuit runs classical code, which cones do not follow: only idle qubits can be left out."""
        self.groups: list[Group] = []
        self.numbers: dict[Qubits, int] = {}
        self.readings: dict[str, list[Reading]] = {}
        self.columns: dict[str, list[dict[int, tuple[int, ...]]]] = {}

    def decomposition(self) -> Decomposition:
        divisible = {name: request for name, request in self.outputs.items() if self._can_divide(name)}
        apart = {name: one for name, one in divisible.items() if one.reads.shots or one.reads.amplitudes}
        is_whole = len(divisible) < len(self.outputs)
        for name in sorted(apart, key=lambda name: apart[name].reads.amplitudes):
            # Shots are drawn the same way whatever else is asked; amplitudes are the same either way.
            if apart[name].reads.shots or not is_whole:
                is_whole |= not self._place_apart(name, apart[name])
        if not is_whole:
            self._place_shared({name: request for name, request in divisible.items() if name not in apart})
        return self._build(divisible) if self.columns else Decomposition.whole(self.circuit, self.outputs)

    def _can_divide(self, name: str) -> bool:
        request = self.outputs[name]
        if self.one_cone and not self.only_expectations:
            return False
        if isinstance(request, WholeState) and self.grouping.copies == 1 and self.flow.is_mixture(request.at):
            # Only running the whole circuit shows whether it leaves the pure state that this needs.
            return False
        if (readings := request.probes(self.circuit)) is not None:
            self.readings[name] = readings
        return readings is not None

    def _place_apart(self, name: str, request: Request) -> bool:
        readings = self.readings[name]
        if request.reads.amplitudes:
            clusters = self._clusters(readings, never_idle={PHASE_QUBIT})
        else:
            clusters = self._clusters(readings, self._misread())
        if clusters is None:
            return False
        shots = request.reads.shots
        cones = [cluster.qubits for cluster in clusters[0]]
        homes = self.grouping.share(cones)
        if shots > MAX_PAIRED_SHOTS:
            homes = dict.fromkeys(cones, frozenset().union(*cones))
        groups = set(homes.values())
        if not self._pays(groups, _PAIRING_COST * shots * len(groups) * (len(groups) > 1)):
            return False
        numbers = {cone: self._number(qubits, complete=True) for cone, qubits in homes.items()}
        self._record(name, readings, clusters, numbers)
        return True

    def _place_shared(self, requests: Mapping[str, Request]) -> None:
        readings = {name: self.readings[name] for name in requests}
        found = self._clusters([one for own in readings.values() for one in own], self._misread())
        if found is None:
            return
        cones = dict.fromkeys(cluster.qubits for clusters in found for cluster in clusters)
        numbers = self._contained(cones)
        homes = self.grouping.share(cone for cone in cones if cone not in numbers)
        if not self._pays(set(homes.values())):
            return
        numbers |= {cone: self._number(qubits, self.computes) for cone, qubits in homes.items()}
        remaining = iter(found)
        for name, own in readings.items():
            self._record(name, own, [next(remaining) for _ in own], numbers)

    def _contained(self, cones: Iterable[Qubits]) -> dict[Qubits, int]:
        """The cones that lie within a group that runs anyway."""
        holding: dict[int, list[tuple[Qubits, int]]] = defaultdict(list)
        for qubits, number in self.numbers.items():
            for qubit in qubits:
                holding[qubit].append((qubits, number))
        return {cone: number for cone in cones for qubits, number in holding[min(cone)] if cone <= qubits}

    def _pays(self, groups: set[Qubits], extra_cost: float = 0) -> bool:
        widths = [len(group) for group in groups]
        if self.circuit.qubits in widths:
            return False
        whole = self.grouping.cost(self.circuit.qubits)
        is_cheaper = self.grouping.cost(*widths) + extra_cost <= WORTHWHILE * whole
        return is_cheaper or self.grouping.narrowest or self.one_cone or self.circuit.qubits > MAX_CONE_WIDTH

    def _misread(self) -> set[int]:
        return {qubit for qubit, (flip, _) in enumerate(self.circuit.readout) if flip}

    def _clusters(self, readings: Sequence[Reading], never_idle: set[int]) -> list[list[_Cluster]] | None:
        """The independent clusters of each reading, without its idle probes. None if a cone is too wide."""
        probes = list(dict.fromkeys(probe for reading in readings for probe in reading))
        try:
            cones = dict(zip(probes, self._cones(probes), strict=True))
        except TooWideError:
            return None
        reached = frozenset().union(*{cone.qubits for cone in cones.values()})
        for probe, cone in cones.items():
            # An X or a Y that nothing disturbs is random, so it may still be correlated with another probe.
            is_correlated = probe.letter in (X, Y) and probe.wire in reached
            if not cone.qubits and probe.letter is not None and (is_correlated or probe.wire in never_idle):
                cones[probe] = Cone(frozenset({probe.wire}), frozenset({probe.wire}))
        return [_gather([cones[probe] for probe in reading]) for reading in readings]

    def _cones(self, probes: Sequence[Probe]) -> list[Cone]:
        body, widest = self.flow.body, self.circuit.qubits - 1
        if self.computes:
            used = frozenset(qubit for operation in body for qubit in qubits_of(operation)) or frozenset({0})
            busy, idle = Cone(used, frozenset({min(used)})), Cone(frozenset(), frozenset())
            return [busy if probe.letter is None or probe.wire in used else idle for probe in probes]
        if self.one_cone:
            (cone,) = find_cones(body, [probes], self.shapes, widest)
            return [Cone(cone.qubits, frozenset({0}))] * len(probes)
        return find_cones(body, [[probe] for probe in probes], self.shapes, min(widest, MAX_CONE_WIDTH))

    def _number(self, qubits: Qubits, complete: bool) -> int:
        if qubits not in self.numbers:
            self.numbers[qubits] = len(self.groups)
            self.groups.append(Group(tuple(sorted(qubits)), complete))
        return self.numbers[qubits]

    def _record(
        self, name: str, readings: list[Reading], found: list[list[_Cluster]], numbers: Mapping[Qubits, int]
    ) -> None:
        self.columns[name] = []
        for reading, clusters in zip(readings, found, strict=True):
            columns: dict[int, list[int]] = defaultdict(list)
            for cluster in clusters:
                number = numbers[cluster.qubits]
                columns[number] += cluster.columns
                self.groups[number].probes.update(reading[column] for column in cluster.columns)
            self.columns[name].append({number: tuple(sorted(own)) for number, own in columns.items()})

    def _build(self, divisible: Mapping[str, Request]) -> Decomposition:
        asked: dict[int, dict[str, Request]] = defaultdict(dict)
        combiners: dict[str, Combiner] = {}
        for name, found in self.columns.items():
            if isinstance(divisible[name], Expectation) and not all(found):
                # A term of idle qubits is its coefficient alone, which any part can evaluate.
                host = 0 if self.groups else self._number(frozenset({0}), complete=False)
                found = [columns or {host: ()} for columns in found]
            places = [group.places for group in self.groups]
            homes = [Homes(columns, places) for columns in found]
            combiners[name], requests = divisible[name].divide(self.readings[name], homes)
            for number, request in requests.items():
                asked[number][name] = request
        circuits = cut_circuits(self.circuit, self.groups, self.shapes)
        tasks = [Task(cut, asked[number], self.groups[number].qubits) for number, cut in enumerate(circuits)]
        if rest := {name: request for name, request in self.outputs.items() if name not in combiners}:
            combiners |= dict.fromkeys(rest, Direct(len(tasks)))
            tasks.append(Task(self.circuit, rest))
        return Decomposition(tuple(tasks), {name: combiners[name] for name in self.outputs})


def _gather(cones: Sequence[Cone]) -> list[_Cluster]:
    busy = [column for column, cone in enumerate(cones) if cone.qubits]
    clusters = []
    for positions in connected([cones[column].reach for column in busy]):
        columns = tuple(busy[position] for position in positions)
        clusters.append(_Cluster(columns, frozenset().union(*{cones[column].qubits for column in columns})))
    return clusters
