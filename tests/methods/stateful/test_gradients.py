from contextlib import closing, suppress

import numpy as np
import pytest

from flowsim.circuit import channels
from flowsim.circuit.expression import FUNCTIONS, Apply, Symbol, evaluate
from flowsim.circuit.gates import GATES
from flowsim.circuit.operations import PAULI_ROTATION, Assign, Block, Channel, Circuit, Gate, If, Measure
from flowsim.circuit.pauli import PauliSum
from flowsim.devices.cpu import CpuDevice
from flowsim.methods.gradients.calculus import Derivatives
from flowsim.methods.runner import Bindings, Context, Gradient, Task
from flowsim.methods.stateful.adjoint import layers_of
from flowsim.outputs.expectation import Expectation
from tests import oracle
from tests.methods.stateful.support import bit, cx, h, observable, ry
from tests.methods.support import runner_of

A, B, C = map(Symbol, "abc")
VALUES = {"a": 0.37, "b": -1.2, "c": 2.1}
ANGLES = [A, Apply("*", (A, B)), Apply("sin", (Apply("+", (C, A)),)), Apply("neg", (C,))]
STEP = 1e-5
"""Central differences are then good to about 1e-9."""


def gradient(
    circuit, asked, method="statevector", held=2, device=None, weights=(1.0,), symbols="abc", **more
):
    with closing(runner_of(method, device or CpuDevice(), held_states=held, **more)) as runner:
        task = Task(circuit, {"energy": asked})
        found = runner.gradient(task, Bindings(VALUES), Context(), np.array([weights]), symbols)
        return Gradient(found.values[0], found.derivatives[0], found.method)


def differences(function, symbols="abc"):
    def moved(name, step):
        return function({**VALUES, name: VALUES[name] + step})

    return [(moved(name, STEP) - moved(name, -STEP)) / (2 * STEP) for name in symbols]


def energy_of(circuit, asked, weights=(1.0,)):
    def energy(values):
        vector = oracle.final_state(circuit.qubits, circuit.operations, values)
        return sum(
            weight * evaluate(coefficient, values) * oracle.expectation(vector, string)
            for weight, terms in zip(weights, asked.observables, strict=True)
            for string, coefficient in zip(terms.strings, terms.coefficients, strict=True)
        )

    return energy


def random_sum(qubits, rng):
    coefficients = (*rng.normal(size=6).tolist(), Apply("*", (B, C)))
    return PauliSum(tuple(oracle.random_string(qubits, rng) for _ in coefficients), coefficients)


@pytest.mark.parametrize("name", [*(name for name, spec in GATES.items() if spec.params), PAULI_ROTATION])
def test_every_gate_with_an_angle_matches_finite_differences(name):
    rng = np.random.default_rng(5)
    plain = Gate(name, (2, 0, 1), (ANGLES[1],), paulis="XYZ")
    if name in GATES:
        plain = Gate(name, (2, 0, 1, 3)[: GATES[name].qubits], tuple(ANGLES[: len(GATES[name].params)]))
    mixer = [gate for k in range(6) for gate in (Gate("u", (k,), (k + 1, 2, k)), cx(k, (k + 1) % 6))]
    gates = (*mixer, plain, *mixer, plain._replace(inverse=True, controls=(4,), anticontrols=(5,)), *mixer)
    circuit, asked = Circuit(6, gates), Expectation((random_sum(6, rng),))
    truth = differences(energy_of(circuit, asked))
    for held, method in ((2, "adjoint"), (1, "parameter-shift")):
        found = gradient(circuit, asked, held=held)
        assert (found.method, found.derivatives) == (method, pytest.approx(truth, abs=1e-7))
    assert np.abs(truth).max() > 1e-3


@pytest.mark.parametrize("seed", range(12))
def test_random_circuits_with_shared_parameters(seed, device):
    rng = np.random.default_rng(seed)
    gates = [
        gate._replace(params=tuple(ANGLES[rng.integers(4)] for _ in gate.params))
        for gate in oracle.random_gates(4, 50, rng)
    ]
    circuit, weights = Circuit(4, tuple(gates)), (0.5, -2.0)
    asked = Expectation((random_sum(4, rng), random_sum(4, rng)), each=True)
    found = gradient(circuit, asked, device=device, weights=weights, symbols="ca")
    energy = energy_of(circuit, asked, weights)
    assert found.derivatives == pytest.approx(differences(energy, "ca"), abs=1e-6)
    assert found.values @ weights == pytest.approx(energy(VALUES))


def test_commuting_gates_are_undone_as_one_layer():
    couplings = [Gate("rzz", (k, (k + 1) % 6), (A,)) for k in range(6)]
    mixers = [Gate("rx", (k,), (B,)) for k in range(6)]
    assert len(layers_of(Block([*map(h, range(6)), *(couplings + mixers) * 3]), {"a": 0, "b": 1})) == 6


@pytest.mark.parametrize("method", ["mps", "density_matrix"])
def test_other_methods_shift_parameters(method):
    circuit = Circuit(2, (ry(0, A), Gate("crx", (0, 1), (ANGLES[1],)), ry(1, C)))
    asked = Expectation((random_sum(2, np.random.default_rng(0)),))
    found = gradient(circuit, asked, method)
    assert found.method == "parameter-shift"
    assert found.derivatives == pytest.approx(differences(energy_of(circuit, asked)), abs=1e-7)


def test_shifts_hold_through_measurement_and_noise():
    flip = Channel((1,), channels.named("bit_flip", 0.1))
    circuit = Circuit(2, (ry(0, A), Measure(0, 0), If(bit(0), (ry(1, B),)), flip), 1)
    found = gradient(circuit, observable("Z1"), "density_matrix")
    truth = differences(lambda v: 0.8 * (np.cos(v["a"] / 2) ** 2 + np.sin(v["a"] / 2) ** 2 * np.cos(v["b"])))
    assert (found.method, found.derivatives) == ("parameter-shift", pytest.approx(truth, abs=1e-8))


def test_a_parameter_that_passes_through_a_variable_takes_finite_differences():
    found = gradient(
        Circuit(1, (Assign("twice", Apply("*", (2, A))), ry(0, Symbol("twice")))), observable("Z0")
    )
    assert found.method == "finite-difference"
    assert found.derivatives == pytest.approx([-2 * np.sin(0.74), 0, 0], abs=1e-8)


def calls_on_real_numbers():
    for function in FUNCTIONS:
        for arguments in ((A,), (C, A)):
            with suppress(TypeError, ValueError):
                evaluate(Apply(function, arguments), VALUES)
                yield Apply(function, arguments)
                break


@pytest.mark.parametrize("call", list(calls_on_real_numbers()), ids=lambda call: call.function)
def test_every_function_of_real_numbers_has_its_derivative(call):
    derivatives = Derivatives("abc", Bindings(VALUES).evaluate)
    derivatives.add(call, 1.0)
    assert derivatives.totals() == pytest.approx(differences(lambda values: evaluate(call, values)), abs=1e-7)
