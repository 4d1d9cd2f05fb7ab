import numpy as np
import pytest
from qiskit import QuantumCircuit
from qiskit.circuit import (
    AnnotatedOperation,
    Gate,
    InverseModifier,
    Parameter,
    ParameterVector,
    PowerModifier,
    library,
)
from qiskit.circuit.classical import expr, types
from qiskit.circuit.random import random_circuit
from qiskit.quantum_info import Operator, SparsePauliOp, random_clifford, random_unitary

from flowsim.circuit.io.from_qiskit import from_qiskit
from flowsim.errors import ConfigError
from tests.circuit.branches import distribution, unitary


@pytest.mark.parametrize("seed", range(4))
def test_a_random_circuit_keeps_its_matrix_and_phase(seed):
    circuit = random_circuit(4, 10, seed=seed)
    circuit.global_phase = 0.3
    np.testing.assert_allclose(unitary(from_qiskit(circuit)), Operator(circuit).data, atol=1e-12)


def with_phase():
    inner = QuantumCircuit(2, global_phase=0.7)
    inner.h(0)
    inner.crz(0.4, 0, 1)
    return inner.to_gate()


LIBRARY = {
    "unitary": lambda: library.UnitaryGate(random_unitary(4, seed=1)),
    "mcx": lambda: library.MCXGate(3, ctrl_state=0b011),
    "open cx": lambda: library.CXGate(ctrl_state=0),
    "open cu": lambda: library.CUGate(1, 2, 3, 4, ctrl_state=0),
    "controlled cu": lambda: library.CUGate(1, 2, 3, 4).control(1, annotated=False),
    "controlled twice": lambda: (
        with_phase().control(1, ctrl_state=0, annotated=False).control(1, annotated=False)
    ),
    "annotated": lambda: with_phase().control(1, ctrl_state=0, annotated=True).control(1, annotated=True),
    "power": lambda: AnnotatedOperation(with_phase(), [InverseModifier(), PowerModifier(0.5)]),
    "mcmt": lambda: library.MCMTGate(library.HGate(), 2, 2),
    "qft": lambda: library.QFTGate(3),
    "permutation": lambda: library.PermutationGate([2, 0, 1]),
    "diagonal": lambda: library.DiagonalGate(np.exp(1j * np.arange(4))),
    "evolution": lambda: library.PauliEvolutionGate(SparsePauliOp(["XYZ", "III"], [0.5, 0.2]), 0.3),
    "preparation": lambda: library.StatePreparation([0.5, 0.5j, -0.5, 0.5]),
    "linear": lambda: library.LinearFunction([[1, 1], [0, 1]]),
    "clifford": lambda: random_clifford(2, seed=1),
}


@pytest.mark.parametrize("name", LIBRARY)
def test_a_library_gate_keeps_its_matrix_and_phase(name):
    operation, circuit = LIBRARY[name](), QuantumCircuit(4)
    circuit.append(operation, [2, 0, 3, 1][: operation.num_qubits])
    found = Operator(unitary(from_qiskit(circuit)))
    assert found.equiv(circuit) if name == "clifford" else found == Operator(circuit)


def test_parameters_become_symbols_whatever_their_names():
    theta, odd = ParameterVector("θ", 2), Parameter("a b-c")
    circuit = QuantumCircuit(2, global_phase=odd / 3)
    circuit.rx((theta[0] * 0.12345678901234567 - odd).sin() ** 2, 0)
    circuit.append(library.RYGate(-(theta[1] ** 2)).control(1, ctrl_state=0, annotated=True), [0, 1])
    circuit.compose(library.real_amplitudes(2, reps=1, parameter_prefix="w"), inplace=True)
    values = {parameter.name: 0.2 + index for index, parameter in enumerate(circuit.parameters)}
    expected = Operator(circuit.assign_parameters(values)).data
    np.testing.assert_allclose(unitary(from_qiskit(circuit), values), expected, atol=1e-13)


def tossed(bits=3):
    circuit = QuantumCircuit(2, bits)
    circuit.h(0)
    circuit.measure(0, 0)
    return circuit


def test_if_else_and_switch():
    circuit = tossed()
    with circuit.if_test((0, 1)) as otherwise:
        circuit.x(1)
    with otherwise:
        circuit.initialize([0, 1], 0)
    with circuit.switch(circuit.cregs[0]) as case:
        with case(0):
            circuit.measure(0, 0)
        with case(1, 2):
            circuit.measure(1, 1)
        with case(case.DEFAULT):
            circuit.measure(1, 2)
    assert distribution(from_qiskit(circuit)) == pytest.approx({"100": 0.5, "110": 0.5})


def test_loops_with_break_continue_and_variables():
    circuit = tossed()
    turns = circuit.add_var("turns", expr.lift(0, types.Uint(3)))
    with circuit.while_loop((0, 1)):
        circuit.store(turns, expr.add(turns, 1))
        with circuit.if_test(expr.equal(turns, 2)):
            circuit.break_loop()
        circuit.h(0)
        circuit.measure(0, 0)
    with circuit.for_loop(range(4)) as index:
        with circuit.if_test(expr.logic_not(circuit.clbits[0])):
            circuit.continue_loop()
        circuit.rx(index * np.pi / 6, 1)
    circuit.store(circuit.cregs[0], turns)
    circuit.measure(1, 2)
    assert distribution(from_qiskit(circuit)) == pytest.approx({"000": 0.5, "100": 0.25, "011": 0.25})


@pytest.mark.parametrize(
    ("gate", "words"),
    [
        (Gate("magic", 1, []), "`magic`"),
        (library.RXGate(float("nan")), "finite"),
        (library.RXGate(Parameter("t").sign()), "sign"),
        (library.UnitaryGate(np.ones((2, 2)), check_input=False), "not unitary"),
    ],
)
def test_what_cannot_be_simulated_is_refused(gate, words):
    circuit = QuantumCircuit(1)
    circuit.append(gate, [0])
    with pytest.raises(ConfigError, match=words):
        from_qiskit(circuit)
