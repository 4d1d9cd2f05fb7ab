"""`method: pauli_propagation`: its options, what it refuses, and how many terms fit."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, cast
from weakref import WeakKeyDictionary

from flowsim.circuit.commuting import ANY, ChannelShapes, gate_letters
from flowsim.circuit.expression import Values, is_constant
from flowsim.circuit.flow import flow_of, qubits_of
from flowsim.circuit.operations import Channel, Circuit, Gate, Operation, Snapshot
from flowsim.codes import Code
from flowsim.devices.device import Device
from flowsim.errors import Diagnostic
from flowsim.methods.cones import operations_in_cones, probes_of
from flowsim.methods.ladder import ErrorModel, Ladder
from flowsim.methods.means import OTHER_METHOD, joint_cone, only_expectations, stops_of
from flowsim.methods.method import Estimate, Method, Target, largest_fitting, needs_a_state, option, rungs_of
from flowsim.methods.pauli_propagation.store import store_bytes
from flowsim.methods.pauli_propagation.transfer import obstacle_in
from flowsim.methods.runner import Runner, Settings, Task
from flowsim.outputs.expectation import Expectation
from flowsim.outputs.request import Request
from flowsim.records.plan import Allocation
from flowsim.records.text import KIB, MIB

MAX_TERMS = 1 << 30
_SIZES = tuple(int(2 ** (half / 2)) for half in range(16, 61))
_RUNGS = _SIZES[4::4]
_ERRORS = ErrorModel(0.4, 1.5, 0.25, 0.85, grains=2.0)
_CLIFFORDS = frozenset(
    ["id", "x", "y", "z", "h", "s", "sdg", "sx", "sxdg", "cx", "cy", "cz", "swap", "iswap", "ecr", "dcx"]
)
_TURNS = frozenset(["rx", "ry", "rz", "p", "t", "tdg", "rxx", "ryy", "rzz", "rzx", "pauli_rotation"])
_SAMPLES, _START_SECONDS = 16, 0.6
_NUMBA_BYTES, _COMPILER_BYTES, _LIBRARY_BYTES = 280 * MIB, 250 * MIB, 300 * MIB
_SURVEYS: WeakKeyDictionary[Circuit, tuple[tuple[Request, ...], "_Survey"]] = WeakKeyDictionary()


@dataclass(frozen=True)
class PauliPropagationOptions:
    """Which terms Pauli propagation drops. With none of these, it keeps as many as the tolerances need."""

    cutoff: float | None = option(
        "Coefficients below this share of the observable's largest.", between=(0, 1)
    )
    max_weight: int | None = option("New terms that act on more qubits than this.", whole=(1, 1 << 20))
    max_terms: int | None = option(
        "Past this many terms the cutoff rises. By default the budget sets it.", whole=(16, MAX_TERMS)
    )


class _Survey(NamedTuple):
    obstacle: str
    words: int
    operations: int
    """In the joint cone."""
    passes: float
    """The operations of all observables and moments together, about."""
    branching: float
    """The share of those that may add terms."""
    first_terms: int
    most_terms: float


class PauliPropagation(Method):
    name, noun, Options = "pauli_propagation", "Pauli propagation", PauliPropagationOptions
    truncates, exact_noise = True, True

    def refuses(self, task: Task, settings: Settings, values: Values) -> Iterator[Diagnostic]:
        if findings := list(only_expectations(self.noun, task)):
            yield from findings
        elif cause := needs_a_state(task.circuit, takes_resets=True) or _survey(task).obstacle:
            yield Diagnostic(Code.CONFLICT, f"{self.noun} cannot run {cause}", help=OTHER_METHOD)

    def libraries(self, settings: Settings, on_gpu: bool) -> Mapping[str, int]:
        if not on_gpu:
            return {"numba": _NUMBA_BYTES}
        return {"compiler": _COMPILER_BYTES} | (
            {} if settings.engine == "native" else {"cuPauliProp": _LIBRARY_BYTES}
        )

    def open(self, settings: Settings, device: Device) -> Runner:
        from flowsim.methods.pauli_propagation.runner import PropagationRunner

        return PropagationRunner(settings, device)

    def estimate(self, tasks: Sequence[Task], settings: Settings, target: Target) -> Estimate:
        (task,), stated = tasks, settings.options
        survey = _survey(task)
        # A unitary keeps the sum of the squares, so only so many terms can pass a cutoff.
        most = min(survey.most_terms, survey.first_terms / stated.cutoff**2 if stated.cutoff else math.inf)
        likely = min(most, 2 * survey.first_terms / stated.cutoff**1.4 if stated.cutoff else math.inf)

        def seconds(terms: float, target: Target) -> float:
            steps = survey.passes * (0.2 + survey.branching)
            if target.gpu:
                call, term = (2e-5, 2e-11) if settings.engine == "native" else (1.5e-3, 5e-10)
                return 2e-2 + 2e-5 * survey.passes + steps * (call + term * min(terms, likely))
            own = steps * (7e-5 + 2.5e-9 * min(terms, likely) / target.threads**0.7)
            return float(2e-3 + 2e-5 * survey.passes + own)

        def at(terms: int) -> Estimate:
            size = store_bytes(
                survey.words, max(terms, survey.first_terms), bool(target.gpu), settings.engine
            )
            steps = (survey.operations + survey.first_terms) * (6 * KIB + 64 * survey.words)
            rows = (
                Allocation("Pauli terms", target.space, size),
                Allocation(
                    "allocator's slack", target.space, 8 * MIB + size // 4 * bool(target.gpu), estimate=True
                ),
                *(
                    Allocation("propagation's steps", space, steps)
                    for space in dict.fromkeys(("host", target.space))
                ),
            )
            return Estimate(
                replace(settings, options=replace(stated, max_terms=terms)),
                rows,
                seconds(terms, target) + _START_SECONDS / settings.repeats,
                chosen={"max_terms": terms},
                detail=f" with {terms:,} terms",
            )

        if terms := stated.max_terms or dict(settings.kept).get("max_terms"):
            estimate = at(terms)
        else:
            sizes = [size for size in _SIZES if size < 1.5 * most] or _SIZES[:1]
            estimate = largest_fitting(sizes, at, target) or at(sizes[0])
            terms = estimate.settings.options.max_terms
        is_free = stated == PauliPropagationOptions()
        is_exact = terms >= survey.most_terms and not (stated.cutoff or stated.max_weight)
        if is_exact and (estimate.seconds < 60 or not is_free):
            return estimate
        climbs = is_free or settings.tolerances.every
        rungs = rungs_of(_RUNGS * climbs, terms, seconds, target)
        ladder = Ladder("max_terms", *rungs, _ERRORS, 4, climbs, is_free, bool(stated.max_terms))
        return replace(
            estimate,
            seconds=ladder.usual_seconds + _START_SECONDS / settings.repeats,
            accuracy="truncated",
            ladder=ladder,
            caveat=", which approximates",
            notes=tuple(ladder.notes(self.name)),
        )


def _survey(task: Task) -> _Survey:
    """The planner asks again about tasks that are equal but not the same."""
    requests, known = tuple(task.requests.values()), _SURVEYS.get(task.circuit)
    if not known or list(map(id, known[0])) != list(map(id, requests)):
        _SURVEYS[task.circuit] = requests, _surveyed(task)
    return _SURVEYS[task.circuit][1]


def _surveyed(task: Task) -> _Survey:
    cone, shapes = [one for one in joint_cone(task) if type(one) is not Snapshot], ChannelShapes()
    requests, body, passes = cast(list[Expectation], task.requests.values()), flow_of(task.circuit).body, 0.0
    distinct = {id(one): one for one in cone}
    strings = {string for request in requests for string in request.reads.strings}
    qubits = len(
        {qubit for one in distinct.values() for qubit in qubits_of(one)}.union(
            *(dict(one.factors()) for one in strings)
        )
    )
    for at in {request.at for request in requests}:
        sums, stops = (
            [one for request in requests if request.at == at for one in request.observables],
            stops_of(task.circuit, at),
        )
        lanes = [
            {probe for string in one.strings[:64] for probe in probes_of(string)}
            for one in sums[:: -(-len(sums) // _SAMPLES)]
        ]
        if len(sums) == len(requests) == len(stops) == 1:
            passes = len(cone)
        elif stops:
            lengths = [mask.bit_count() for mask in operations_in_cones(body[: stops[-1]], lanes)]
            passes += sum(lengths) / len(lengths) * len(sums) * sum(stops) / max(stops[-1], 1)
    bits_of = {key: _branching_bits(one, shapes) for key, one in distinct.items()}
    bits = [bits_of[id(one)] for one in cone]
    first = max((len(one.strings) for request in requests for one in request.observables), default=1)
    return _Survey(
        next(filter(None, map(obstacle_in, distinct.values())), ""),
        max(-(-qubits // 32), 1),
        # The matrix of a wide gate takes as much as many steps.
        len(cone) + sum(own + 4 ** min(own, 8) // 768 for own in bits),
        passes,
        sum(max(own, isinstance(one, Channel) / 2) for own, one in zip(bits, cone, strict=True))
        / max(len(cone), 1),
        first,
        # A step sets room aside for all that it might make.
        min(first * 2.0 ** min(sum(bits), 200), 4.0 ** min(qubits, 100) * 2 ** max(bits, default=0)),
    )


def _branching_bits(operation: Operation, shapes: ChannelShapes) -> int:
    """An operation makes at most 2 to this power of terms out of one."""
    if isinstance(operation, Channel):
        return 0 if shapes.shape(operation.kraus).paulis else 2 * len(operation.qubits)
    if not isinstance(operation, Gate):
        return 0
    is_plain, width = not (operation.controls or operation.anticontrols), len(operation.support)
    if is_plain and operation.name in _TURNS:
        angle = operation.params[0] if operation.params else 1
        return int(not is_constant(angle) or cast(float, angle) % (math.pi / 2) != 0)
    if is_plain and operation.name in _CLIFFORDS:
        return 0
    return 2 * width if ANY in gate_letters(operation) else width
