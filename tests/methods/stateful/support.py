"""Runs jobs on real engines, and holds a slow oracle for circuits that branch."""

from collections import defaultdict
from contextlib import closing
from functools import partial
from unittest import mock

import numpy as np

from flowsim.circuit import channels
from flowsim.circuit.expression import Apply, Bits, Symbol, evaluate
from flowsim.circuit.operations import Assign, Channel, Gate, If, Measure, Reset, Store
from flowsim.circuit.pauli import PauliString, PauliSum
from flowsim.config.point import Point
from flowsim.devices.cpu import CpuDevice
from flowsim.methods import registry
from flowsim.methods.runner import Context, Task
from flowsim.methods.stateful.method import StatefulMethod
from flowsim.outputs.expectation import Expectation
from flowsim.runtime.accuracy import finished
from tests import oracle
from tests.methods.support import settings_for

METHODS = ["statevector", "mps", "density_matrix"]


def run_raw(
    circuit, requests, method="statevector", device=None, held=300, wrap=None, values=None, seed=0, **more
):
    """`more` holds fields of the context, and settings."""
    own = {name: more.pop(name) for name in ("folder", "tick", "budget") if name in more}
    settings = settings_for(method, held_states=held, **more)
    # These tests are of walks, which a state vector would leave to batches where it can.
    opened = (
        registry.METHODS[method].open
        if method == "mps"
        else partial(StatefulMethod.open, registry.METHODS[method])
    )
    runner = opened(settings, device or CpuDevice())
    with closing(runner), mock.patch("flowsim.methods.stateful.runner.wanted_states", lambda *_: held):
        if wrap:
            runner.engine = runner._starts._engine = wrap(runner.engine)
        return runner.answer(Task(circuit, requests), values or {}, 0, Context(lambda _: (seed, ""), **own))


def run(circuit, requests, *arguments, **more):
    point = Point(circuit, requests, precision=more.get("precision", "double"), trajectories=10**30)
    outputs = run_raw(circuit, requests, *arguments, **more).outputs
    return {
        name: finished(name, answer, point, more.get("values", {}), "") for name, answer in outputs.items()
    }


def observable(*texts, **more):
    """An expectation with one observable for each text, such as "X0 Z2"."""
    strings = [PauliString.of((int(word[1:]), word[0]) for word in text.split()) for text in texts]
    return Expectation(tuple(PauliSum((string,), (1.0,)) for string in strings), len(texts) > 1, **more)


def h(qubit):
    return Gate("h", (qubit,))


def x(qubit):
    return Gate("x", (qubit,))


def ry(qubit, angle):
    return Gate("ry", (qubit,), (angle,))


def cx(control, target):
    return Gate("cx", (control, target))


def bit(index):
    return Bits((index,))


class Spy:
    """Wraps an engine to count its states and to list the Blocks that they are given."""

    def __init__(self):
        self.starts = self.alive = self.most_alive = 0
        self.blocks = []

    def __call__(self, engine):
        self.engine = engine
        return self

    def __getattr__(self, name):
        return getattr(self.engine, name)

    def start(self, *arguments):
        self.starts += 1
        return _SpiedState(self.engine.start(*arguments), self)


class _SpiedState:
    def __init__(self, state, spy):
        self.state, self.spy = state, spy
        spy.alive += 1
        spy.most_alive = max(spy.most_alive, spy.alive)

    def __getattr__(self, name):
        return getattr(self.state, name)

    def apply(self, block, values):
        self.spy.blocks.append(block)
        self.state.apply(block, values)

    def copy(self):
        return _SpiedState(self.state.copy(), self.spy)

    def close(self):
        self.spy.alive -= 1
        self.state.close()


def sandwich(density, matrix, qubits):
    width = len(density).bit_length() - 1
    flat = oracle.apply_matrix(density.ravel(), matrix, [qubit + width for qubit in qubits])
    return oracle.apply_matrix(flat, matrix.conj(), qubits).reshape(density.shape)


def ensemble(qubits, operations, start=None):
    """For each classical memory (bits, variables), the density matrix times its probability. No loops."""
    zeros = np.zeros((1 << qubits,) * 2, complex)
    zeros[0, 0] = 1
    parts = start or {(0, ()): zeros}
    for operation in operations:
        following = defaultdict(int)
        for memory, density in parts.items():
            for new_memory, new_density in _step(qubits, operation, memory, density):
                following[new_memory] = following[new_memory] + new_density
        parts = following
    return parts


def _step(qubits, operation, memory, density):
    bits, values = memory[0], dict(memory[1])
    if isinstance(operation, Gate):
        yield memory, sandwich(density, operation.full_matrix(values), operation.support)
    elif isinstance(operation, Channel):
        yield memory, sum(sandwich(density, matrix, operation.qubits) for matrix in operation.kraus)
    elif isinstance(operation, Reset):
        for matrix in ([[1, 0], [0, 0]], [[0, 1], [0, 0]]):
            yield memory, sandwich(density, np.array(matrix), [operation.qubit])
    elif isinstance(operation, Measure):
        for value in (0, 1):
            written = bits & ~(1 << operation.bit) | value << operation.bit
            yield (written, memory[1]), sandwich(density, np.diag([1 - value, value]), [operation.qubit])
    elif isinstance(operation, Store):
        number = int(evaluate(operation.value, values, bits))
        for place, index in enumerate(operation.bits):
            bits = bits & ~(1 << index) | (number >> place & 1) << index
        yield (bits, memory[1]), density
    elif isinstance(operation, Assign):
        values[operation.name] = evaluate(operation.value, values, bits)
        yield (bits, tuple(sorted(values.items()))), density
    elif isinstance(operation, If):
        chosen = operation.then if evaluate(operation.condition, values, bits) else operation.otherwise
        yield from ensemble(qubits, chosen, {memory: density}).items()


def true_distribution(circuit):
    distribution = defaultdict(float)
    for (bits, _), density in ensemble(circuit.qubits, circuit.operations).items():
        distribution["".join(str(bits >> k & 1) for k in range(circuit.bits))] += density.trace().real
    return dict(distribution)


def true_density(qubits, operations):
    return sum(ensemble(qubits, operations).values())


def true_mean(density, string):
    return sum(oracle.pauli_times(column, string)[k] for k, column in enumerate(density.T)).real


def assert_distribution(found, truth, atol=1e-10):
    keys = sorted({*found, *truth})
    np.testing.assert_allclose([found.get(k, 0) for k in keys], [truth.get(k, 0) for k in keys], atol=atol)


def assert_counts(counts, truth, shots):
    """Each count within five standard deviations, and none of an impossible outcome."""
    assert sum(counts.values()) == shots
    for key in {*counts, *truth}:
        mean = shots * min(max(truth.get(key, 0), 0), 1)
        slack = 5 * np.sqrt(mean * (1 - mean / shots)) + (2 if mean > 1e-9 else 1e-6)
        assert abs(counts.get(key, 0) - mean) <= slack, key


def random_channel(qubits, rng):
    pair = tuple(int(qubit) for qubit in rng.permutation(qubits)[:2])
    strength, kind = rng.choice([0.02, 0.3, 1.0]), rng.integers(8)
    if kind == 0:
        return Channel(pair, channels.Depolarizing(strength).on(2))
    if kind == 1:
        return Channel(pair, tuple(oracle.random_unitary(8, rng)[:, :4].reshape(2, 4, 4)))
    if kind == 2:
        return Channel(pair, (0.8 * np.eye(4, dtype=complex), 0.6 * oracle.random_unitary(4, rng)))
    if kind == 3:
        return Channel(pair[:1], channels.thermal(5, 7, strength))
    name = ["bit_flip", "phase_damping", "amplitude_damping", "amplitude_damping"][kind - 4]
    return Channel(pair[:1], channels.named(name, strength))


def random_operations(qubits, bits, count, rng, noisy=False, depth=2):
    """Gates, measurements, resets, conditions and classical work. `turn` must have been assigned."""
    operations = []
    for kind in rng.random(count):
        qubit, index = int(rng.integers(qubits)), int(rng.integers(bits))
        pair = Bits(tuple(int(one) for one in rng.permutation(bits)[:2]))
        if kind < 0.15:
            operations.append(Measure(qubit, index))
        elif kind < 0.22:
            operations.append(Reset(qubit))
        elif kind < 0.32 and depth:
            then, otherwise = (random_operations(qubits, bits, n, rng, noisy, depth - 1) for n in (3, index))
            operations.append(If(Apply(">", (pair, index % 2)), tuple(then), tuple(otherwise)))
        elif kind < 0.36:
            operations.append(Store((index,), Apply("not", (pair,))))
        elif kind < 0.42:
            operations += [ry(qubit, Symbol("turn")), Assign("turn", Apply("+", (Symbol("turn"), pair)))]
        elif kind < 0.6 and noisy:
            operations.append(random_channel(qubits, rng))
        else:
            operations += [ry(qubit, rng.uniform(0, 3)), oracle.random_gate(qubits, rng)]
    return operations
