"""Random circuits of each family with every kind of request, and the oracle's verdict on a method."""

from collections import defaultdict
from contextlib import closing

import numpy as np
from qiskit.quantum_info import DensityMatrix, entropy, partial_trace

from flowsim.circuit import channels
from flowsim.circuit.expression import Apply, Bits, Symbol, evaluate
from flowsim.circuit.flow import flow_of
from flowsim.circuit.gates import GATES
from flowsim.circuit.io.state_files import dense_vector, is_chain
from flowsim.circuit.operations import (
    PAULI_ROTATION,
    UNITARY,
    Assign,
    Channel,
    Circuit,
    Gate,
    If,
    Measure,
    Reset,
    Snapshot,
)
from flowsim.circuit.pauli import PauliString, PauliSum
from flowsim.config.point import Point
from flowsim.methods.method import Target
from flowsim.methods.runner import Bindings, Context, Task
from flowsim.outputs.amplitudes import Amplitudes
from flowsim.outputs.counts import Counts
from flowsim.outputs.entropy import Entropy
from flowsim.outputs.expectation import Expectation
from flowsim.outputs.probabilities import Probabilities
from flowsim.outputs.request import WholeState
from flowsim.outputs.state import SavedState
from flowsim.runtime.accuracy import finished
from tests import oracle
from tests.methods.stateful import support

QUBITS, BITS, SHOTS = 4, 3, 20_000
FAMILIES = [
    "unitary",
    "dynamic",
    "noisy",
    "clifford",
    "clifford-dynamic",
    "clifford-noisy",
    "channels",
    "ring",
]
ROOM = {"host": 1 << 30, "device": 1 << 31}
VALUES = {"quarter": np.pi / 2, "c": 0.7}

_CLIFFORDS = ["h", "s", "sdg", "x", "y", "sx", "cx", "cz", "cy", "swap", "iswap", "ecr"]


def clifford_gate(rng):
    """By name, by a bound angle, by its matrix, or as a controlled or inverted gate."""
    qubits, kind = tuple(rng.permutation(QUBITS).tolist()), rng.random()
    angle = (Apply("*", (int(rng.integers(-3, 4)), Symbol("quarter"))),)
    if kind < 0.15:
        name = str(rng.choice(["rx", "ry", "rz", "rzz", "rxx"]))
        return Gate(name, qubits[: GATES[name].qubits], angle)
    if kind < 0.22:
        return Gate(PAULI_ROTATION, qubits[:3], angle, paulis="".join(rng.choice(list("XYZ"), 3)))
    if kind < 0.3:
        return Gate(
            UNITARY,
            qubits[:2],
            matrix=1j * GATES["ecr"].matrix() @ np.kron(GATES["s"].matrix(), GATES["h"].matrix()),
        )
    if kind < 0.35:
        return Gate("y", qubits[:1], anticontrols=qubits[1:2])
    name = str(rng.choice(_CLIFFORDS))
    return Gate(name, qubits[: GATES[name].qubits], inverse=bool(rng.random() < 0.3))


def _pauli_channel(rng):
    pair = tuple(rng.permutation(QUBITS)[:2].tolist())
    if rng.random() < 0.4:
        return Channel(pair, channels.Depolarizing(0.2).on(2))
    return Channel(
        pair[:1], channels.named(str(rng.choice(["bit_flip", "phase_flip", "phase_damping"])), 0.15)
    )


def _channel(rng):
    return Reset(int(rng.integers(QUBITS))) if rng.random() < 0.2 else support.random_channel(QUBITS, rng)


def _on_ring(rng):
    """Gates on one pair of neighbours."""
    first = int(rng.integers(QUBITS))
    for gate in (support.ry(0, 0.9), *oracle.random_gates(2, 2, rng)):
        wires = {key: getattr(gate, key) for key in ("qubits", "controls", "anticontrols")}
        yield gate._replace(
            **{key: tuple((first + one) % QUBITS for one in own) for key, own in wires.items()}
        )


def _clifford_operations(count, rng, is_noisy):
    for kind in rng.random(count):
        qubit, bits = int(rng.integers(QUBITS)), tuple(rng.permutation(BITS).tolist())
        pauli = Gate(str(rng.choice(list("xyz"))), (qubit,))
        if kind < 0.15:
            yield Measure(qubit, bits[0])
        elif kind < 0.2:
            yield Reset(qubit)
        elif kind < 0.28:
            yield If(Bits(bits[:1]), (pauli,))
        elif kind < 0.32:
            yield If(Apply("==", (Bits(bits[:2]), 2)), (pauli,), (Gate("z", (0,)),))
        elif kind < 0.33:
            yield If(Bits(bits[:1]), (clifford_gate(rng),))
        else:
            yield _pauli_channel(rng) if is_noisy and kind < 0.55 else clifford_gate(rng)


def draw(family, seed):
    """A circuit that passes the snapshot `t` twice, and requests of it."""
    rng, is_noisy = np.random.default_rng([seed, FAMILIES.index(family)]), family.endswith("noisy")
    halves = []
    for _ in range(2):
        if family in ("unitary", "clifford"):
            gates = [
                oracle.random_gate(QUBITS, rng) if family == "unitary" else clifford_gate(rng)
                for _ in range(14)
            ]
        elif family == "channels":
            gates = [one for _ in range(5) for one in (*oracle.random_gates(QUBITS, 2, rng), _channel(rng))]
        elif family == "ring":
            gates = [one for _ in range(4) for one in _on_ring(rng)]
        elif family.startswith("clifford"):
            gates = [Gate("h", (int(rng.integers(QUBITS)),)), *_clifford_operations(16, rng, is_noisy)]
        else:
            gates = [Assign("turn", 0.5), *support.random_operations(QUBITS, BITS, 5, rng, is_noisy, depth=1)]
        halves += [*gates, Snapshot("t")]
    circuit = Circuit(QUBITS, (*halves, Measure(int(rng.integers(QUBITS)), 0), Measure(0, 2)), BITS)
    strings = (
        *(oracle.random_string(QUBITS, rng) for _ in range(48)),
        *(PauliString(0, z) for z in range(16)),
    )
    pair = tuple(rng.permutation(QUBITS)[:2].tolist())
    return circuit, {
        "counts of bits": Counts(SHOTS, bits=tuple(range(BITS))),
        "counts of qubits": Counts(SHOTS, qubits=pair, at="t"),
        "all probabilities": Probabilities(None, bits=(2, 0, 1)),
        "listed probabilities": Probabilities(("01", "11"), qubits=pair, at="t"),
        "expectations": Expectation(tuple(PauliSum((one,), (1.0,)) for one in strings), True, at="t"),
        "a sum": Expectation((PauliSum(strings, (Symbol("c"), -2.0) * 32),)),
        "entropy": Entropy(pair, at="t"),
        "amplitudes": Amplitudes(("0000", "1011", "0110")),
        "state": SavedState(),
    }


def _truths(circuit, request):
    """For each pass: the expected numbers by key, or the density matrix for a saved state."""
    body, bits = flow_of(circuit).body, getattr(request, "bits", None)
    ends = [k for k, one in enumerate(body) if one == Snapshot("t")] if request.at else [len(body)]
    start = {(0, tuple(sorted(VALUES.items()))): np.diag(np.eye(1 << QUBITS, dtype=complex)[0])}
    for end in ends:
        steps = [one for one in (circuit.operations if bits else body[:end]) if not isinstance(one, Snapshot)]
        parts = support.ensemble(QUBITS, steps, start)
        density = sum(parts.values())
        if isinstance(request, Counts | Probabilities):
            memories = [(memory[0], part.trace().real) for memory, part in parts.items()]
            truth = defaultdict(float)
            for number, chance in memories if bits else enumerate(density.diagonal().real):
                truth["".join(str(number >> k & 1) for k in bits or request.qubits)] += chance
            yield {key: truth[key] for key in request.keys[1] or truth}
        elif isinstance(request, Expectation):
            terms = (zip(one.strings, one.coefficients, strict=True) for one in request.observables)
            means = [
                sum(evaluate(c, VALUES) * support.true_mean(density, s) for s, c in own) for own in terms
            ]
            yield dict(enumerate(means)) if request.each else {None: means[0]}
        elif isinstance(request, Entropy):
            traced = [qubit for qubit in range(QUBITS) if qubit not in request.qubits]
            yield {None: entropy(partial_trace(DensityMatrix(density), traced))}
        elif isinstance(request, Amplitudes):
            vector = oracle.final_state(
                QUBITS, [one for one in body if isinstance(one, Gate)], VALUES | {"turn": 0.5}
            )
            yield {text: vector[int(text[::-1], 2)] for text in request.bitstrings}
        else:
            yield density


def _saved_density(path):
    state = dense_vector(path) if is_chain(path) else np.load(path)
    return state if state.ndim == 2 else np.outer(state, state.conj())


def check(method, settings, device, family, seed, folder):
    """Asks all that the method neither refuses nor needs a pure state for, and returns those names."""
    circuit, requests = draw(family, seed)

    def is_offered(name):
        needs_luck = (
            isinstance(requests[name], WholeState) and flow_of(circuit).is_mixture() and method.copies == 1
        )
        return not needs_luck and not any(
            method.refuses(Task(circuit, {name: requests[name]}), settings, VALUES)
        )

    task = Task(circuit, {name: requests[name] for name in filter(is_offered, requests)})
    if not task.requests:
        return []
    settings = method.estimate([task], settings, Target(device.gpu, device.threads, ROOM)).settings
    with closing(method.open(settings, device)) as runner:
        (answers,) = runner.run(task, Bindings(VALUES), Context(folder=folder))
    point = Point(circuit, task.requests, precision=settings.precision, trajectories=settings.trajectories)
    rounding = max(method.tolerance, 1e-10) if settings.precision == "double" else 3e-4
    for name, request in task.requests.items():
        output = finished(name, answers.outputs[name], point, VALUES, method.name)
        assert output.accuracy == ("sampled" if output.stderr or request.reads.shots else "exact"), name
        for step, truth in zip(output.steps(), _truths(circuit, request), strict=True):
            if request.reads.shots:
                support.assert_counts(step.value, truth, SHOTS)
            elif request.reads.whole_state:
                np.testing.assert_allclose(_saved_density(folder / step.value), truth, atol=rounding)
            else:
                found, unseen = (
                    {one.key: one for one in step.entries()},
                    2 / settings.trajectories * bool(step.stderr),
                )
                for key in {*found, *truth}:
                    _, _, value, stderr, _ = found.get(key, (0, 0, 0, unseen, 0))
                    assert abs(value - truth.get(key, 0)) <= rounding + 5 * (stderr or 0), (name, key)
    return list(task.requests)
