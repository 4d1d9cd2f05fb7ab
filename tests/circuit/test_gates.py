import numpy as np
import pytest
from qiskit.circuit.library import get_standard_gate_name_mapping

from flowsim.circuit.gates import GATE_NAMES, GATES
from flowsim.circuit.operations import Gate
from tests import oracle

STANDARD = {
    name: gate
    for name, gate in get_standard_gate_name_mapping().items()
    if name not in ("delay", "reset", "measure")
}


@pytest.mark.parametrize("name", STANDARD)
def test_every_standard_gate_has_qiskits_matrix(name):
    spec = GATE_NAMES[name]
    angles = np.random.default_rng(0).uniform(-6, 6, len(spec.params)).tolist()
    ours = Gate(spec.name, tuple(range(spec.qubits)), tuple(angles)).full_matrix({})
    np.testing.assert_allclose(ours, STANDARD[name].base_class(*angles).to_matrix(), atol=1e-15)


@pytest.mark.parametrize("spec", GATES.values(), ids=GATES)
def test_each_row_agrees_with_its_matrix(spec):
    angles = np.random.default_rng(1).uniform(-6, 6, (len(spec.params), 3))
    matrix = spec.matrix(*angles[:, 0])
    np.testing.assert_allclose(matrix @ matrix.conj().T, np.eye(1 << spec.targets), atol=1e-15)
    assert spec.diagonal == (not np.any(matrix - np.diag(np.diag(matrix))))
    if spec.params:
        np.testing.assert_allclose(spec.matrix(*angles)[0], matrix, atol=1e-15)


@pytest.mark.parametrize(
    ("name", "start", "other"), [("single_excitation", "01", "10"), ("double_excitation", "0011", "1100")]
)
def test_excitations_turn_as_pennylanes_do(name, start, other):
    flips = [Gate("x", (qubit,)) for qubit, bit in enumerate(start) if bit == "1"]
    vector = oracle.final_state(len(start), [*flips, Gate(name, tuple(range(len(start))), (0.6,))])
    assert vector[int(start[::-1], 2)] == pytest.approx(np.cos(0.3))
    assert vector[int(other[::-1], 2)] == pytest.approx(np.sin(0.3))
