import math

import numpy as np
import pytest
from qiskit import qasm2
from qiskit.circuit.random import random_circuit
from qiskit.quantum_info import Operator

from flowsim.circuit.gates import GATE_NAMES
from flowsim.circuit.operations import Composite, Gate
from flowsim.codes import Code
from tests.circuit.branches import distribution, unitary

HEAD = 'OPENQASM 2.0;\ninclude "qelib1.inc";\nqreg q[2]; creg c[2];\n'


@pytest.mark.parametrize("seed", range(6))
def test_an_exported_circuit_has_the_matrix_that_qiskit_reads_back(read, seed):
    text = qasm2.dumps(random_circuit(4, 8, seed=seed))
    expected = Operator(qasm2.loads(text, custom_instructions=qasm2.LEGACY_CUSTOM_INSTRUCTIONS)).data
    np.testing.assert_allclose(unitary(read(text)), expected, atol=1e-12)


def test_every_gate_of_the_table_is_built_in_under_every_name(read):
    specs = {name: spec for name, spec in GATE_NAMES.items() if spec.qubits}
    lines = [
        f"{name}({','.join(['0.5'] * len(spec.params))}) {','.join(f'q[{k}]' for k in range(spec.qubits))};"
        for name, spec in specs.items()
    ]
    expected = [Gate(s.name, tuple(range(s.qubits)), (0.5,) * len(s.params)) for s in specs.values()]
    assert list(read("OPENQASM 2.0; qreg q[5];" + "".join(lines)).operations) == expected


@pytest.mark.parametrize("name", ["h", "swap_or_not", "sx", "u", "ecr"])
def test_a_files_own_definition_wins_and_stays_one_unit(read, name):
    (gate,) = read(f"{HEAD}gate {name} a {{ U(1,2,3) a; }} {name} q[1];").operations
    assert isinstance(gate, Composite)
    assert (gate.name, gate.qubits, gate.body) == (name, (1,), (Gate("u", (1,), (1, 2, 3)),))


def test_a_register_may_have_a_gates_name(read):
    circuit = read("OPENQASM 2.0; qreg p[1]; qreg r[2]; creg s[2]; x r[1]; measure r -> s;")
    assert (circuit.qubits, distribution(circuit)) == (3, {"01": 1})


def test_a_condition_on_a_whole_measurement_is_tested_once(read):
    assert distribution(read(HEAD + "barrier q; x q; if (c == 0) measure q -> c;")) == {"11": 1}


def test_a_condition_may_be_wider_than_64_bits(read):
    text = f"qreg q[1]; creg c[70]; x q; measure q[0] -> c[69]; if (c == {1 << 69}) measure q[0] -> c[0];"
    assert distribution(read(text)) == {"1" + "0" * 68 + "1": 1}


def test_a_power_binds_tighter_than_a_sign(read):
    (gate,) = read(HEAD + "rx(-2^2 + 1/2 + ln(exp(1)) + asin(1)) q[0];").operations
    assert gate.params == pytest.approx([-2.5 + math.pi / 2])


@pytest.mark.parametrize(
    ("line", "code", "words"),
    [
        ("hh q[0];", Code.UNKNOWN_GATE, "did you mean"),
        ("if (c == 1) cnt q[0], q[1];", Code.UNKNOWN_GATE, "`cnot`"),
        ("H q[0];", Code.QASM, "lower case"),
        ("h r[0];", Code.QASM, "`r`"),
        ("h qq[0];", Code.QASM, "did you mean `q`"),
        ("h q[2];", Code.QUBIT, "out-of-range"),
        ("cx q[0], q[0];", Code.QUBIT, "duplicate"),
        ("cx q[0];", Code.QUBIT, "takes 2"),
        ("rx q[0];", Code.ANGLES, "given none"),
        ("gate g(t) a { } gate k a { g a; }", Code.ANGLES, "given none"),
        ("rx() q[0];", Code.ANGLES, "takes 1"),
        ("h;", Code.QUBIT, "takes 1"),
        ("rx(1);", Code.QUBIT, "takes 1"),
        ("rx(0,5) q[0];", Code.ANGLES, "decimals"),
        ("rx(1e999) q[0];", Code.ANGLES, "`rx`"),
        ("rx(1e999 - 1e999) q;", Code.ANGLES, "finite"),
        ("rx(1/0) q[0];", Code.ANGLES, "zero"),
        ("rx((-1)^0.5) q[0];", Code.ANGLES, ""),
        ("gate g(t) a { rx(1/t) a; } g(0) q[0];", Code.ANGLES, "`g`"),
        ("gate g(t) a { rx(t*t) a; } if (c == 0) g(1e200) q;", Code.ANGLES, "finite"),
        ("gate g a { g a; }", Code.UNKNOWN_GATE, "itself"),
        ("gate g a { } gate g a { }", Code.QASM, "twice"),
        ("opaque magic a; magic q[1];", Code.QASM_UNSUPPORTED, "opaque"),
        ("h q[0]", Code.QASM, "`;`"),
        ("rx(π) q[0];", Code.QASM, "`pi`"),
        ("qubit[2] w;", Code.UNKNOWN_GATE, "OPENQASM 3.0"),
    ],
)
def test_a_fault_is_refused_with_its_line(refusal, line, code, words):
    finding = refusal(f"{HEAD}h q; barrier q; // first\n{line}\nh q;\n")
    assert (finding.code, finding.place.line, finding.place.source_line) == (code, 5, line)
    assert words in finding.message + finding.help
