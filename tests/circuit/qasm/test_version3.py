import math

import numpy as np
import pytest
from qiskit import QuantumCircuit, qasm3
from qiskit.circuit import ParameterVector
from qiskit.circuit.random import random_circuit
from qiskit.quantum_info import Operator

from flowsim.circuit.expression import Symbol
from flowsim.circuit.io.qasm.version3 import syntax
from flowsim.circuit.noise import lower
from flowsim.circuit.operations import Gate, Measure, gates_in
from flowsim.codes import Code
from flowsim.errors import ConfigError
from tests.circuit.branches import distribution, unitary

HEAD = 'OPENQASM 3.0;\ninclude "stdgates.inc";\nqubit[3] q; bit[3] c;\n'


@pytest.mark.parametrize("shortest_run", [1, 10**9], ids=["cut out", "parsed"])
@pytest.mark.parametrize("seed", range(3))
def test_an_exported_circuit_has_its_matrix_up_to_the_phase_that_export_drops(
    read, monkeypatch, seed, shortest_run
):
    monkeypatch.setattr(syntax, "SHORTEST_RUN", shortest_run)
    circuit = random_circuit(4, 8, seed=seed)
    assert Operator(circuit).equiv(Operator(unitary(read(qasm3.dumps(circuit)))), atol=1e-10)


def test_an_exported_parameter_vector_binds_to_a_list(read):
    angles = ParameterVector("θ", 2)
    circuit = QuantumCircuit(1)
    circuit.rx(angles[0] / 2, 0)
    circuit.ry(angles[1] - angles[0], 0)
    values = {"θ[0]": 0.3, "θ[1]": 0.9}
    found = unitary(read(qasm3.dumps(circuit), **values), values)
    np.testing.assert_allclose(found, Operator(circuit.assign_parameters([0.3, 0.9])).data, atol=1e-14)


def built(*calls):
    circuit = QuantumCircuit(3)
    for name, *arguments in calls:
        getattr(circuit, name)(*arguments)
    return Operator(circuit).data


GATES = {
    "ctrl @ x q[2], q[0];": [("cx", 2, 0)],
    "negctrl @ ctrl @ x q[0], q[1], q[2];": [("x", 0), ("ccx", 0, 1, 2), ("x", 0)],
    "ctrl(2) @ z q[0], q[1], q[2];": [("ccz", 0, 1, 2)],
    "ctrl @ U(0, 2, 3) q[0], q[1]; U(1, 2, 3) q[2];": [("cp", 5, 0, 1), ("u", 1, 2, 3, 2)],
    "gate g a { U(1, 0, 0) a; z a; inv @ U(1, 0, 0) a; } ctrl @ g q[0], q[1];": [
        ("ry", 1, 1),
        ("cz", 0, 1),
        ("ry", -1, 1),
    ],
    "pow(0.5) @ U(1, 0, 0) q[0];": [("ry", 0.5, 0)],
    "if (floor(7.5) / 2 == 3.5 && ceiling(0.5) / 2 > 0) x q[floor(1.5)];": [("x", 1)],
    "ctrl @ gphase(0.4) q[1];": [("p", 0.4, 1)],
    "gphase(0.2); rz(0.4) q[0];": [("p", 0.4, 0)],
    "pow(1/2) @ x q[0];": [("sx", 0)],
    "pow(0.5) @ inv @ z q[0]; inv @ pow(0.5) @ z q[1];": [("s", 0), ("sdg", 1)],
    "pow(-3) @ t q[0]; pow(0) @ h q[1];": [("p", -0.75 * math.pi, 0)],
    "pow(2**40 + 1) @ z q[0]; pow(5) @ rx(0.1) q[1];": [("z", 0), ("rx", 0.5, 1)],
    "pow(0.5) @ p(1.5 * pi) q[0];": [("p", -math.pi / 4, 0)],
    "gate g a, b { h a; cx a, b; } inv @ g q[2], q[1];": [("cx", 2, 1), ("h", 2)],
    "gate g a, b { cx b, a; } ctrl @ pow(0.5) @ g q[0], q[2], q[1]; ctrl @ pow(0.5) @ g q[0], q[2], q[1];": [
        ("ccx", 0, 1, 2)
    ],
    "gate h a { y a; } h q[0];": [("y", 0)],
    "gate g(t) a { for int i in [1:3] { rx(i * t) a; } } g(0.1) q;": [("rx", 0.6, [0, 1, 2])],
    "cx q[0], q[1:2];": [("cx", 0, 1), ("cx", 0, 2)],
    "let r = q[{2, 0}] ++ q[1]; x r[0]; y r[-1]; h q[2:-2:0];": [("x", 2), ("y", 1), ("h", [0, 2])],
    "for int i in {2, 0} h q[i]; x q[1];": [("h", [0, 2]), ("x", 1)],
    "for int i in [0:9] { if (i == 1) continue; if (i == 3) break; x q[i]; }": [("x", [0, 2])],
    "for int i in [1:50] { for int j in [0:1] rx(0.01) q[j]; }": [("rx", 0.5, [0, 1])],
    "int i = 0; while (i < 2) { cx q[i], q[i + 1]; i += 1; }": [("cx", 0, 1), ("cx", 1, 2)],
    "def f(qubit[2] r, float t) { crx(t) r[1], r[0]; } f(q[1:2], 0.3);": [("crx", 0.3, 2, 1)],
    "box { x q[0]; } barrier; end; x q[1];": [("x", 0)],
    "pragma anything; x q[1];\n@note x q[2];\nx q[0];": [("x", 0)],
}


@pytest.mark.parametrize("text", GATES)
def test_gates_have_qiskits_matrices_phase_included(read, text):
    np.testing.assert_allclose(unitary(read(HEAD + text)), built(*GATES[text]), atol=1e-12)


@pytest.mark.parametrize(
    ("setup", "expression", "value"),
    [
        ("", "arccos(3 / 5)", math.acos(0.6)),
        ("", "-2 ** 2 + 2 ** -1 + τ", math.tau - 3.5),
        ("int k = -7 / 2;", "k", -3),
        ("int k = 7;", "int(k / 2) + k % 4 + float(k) / 2", 9.5),
        ("uint[4] k = 15; k += 2;", "k", 1),
        ("int[4] k = 7; k += 1;", "k", -8),
        ("uint[4] k = 0b0110;", "~k + (k << 2) + (k ^ 3) + popcount(k) + rotr(k, 2)", 9 + 8 + 5 + 2 + 9),
        ('uint[8] k = 0; k[1] = 1; k[4:6] = "101";', "k + uint[2](k[5:6])", 82 + 2),
        ('bit[4] b = "1010";', "int[4](b) + b[0] + b[3]", -5),
        ("angle[3] a = 0.8; a <<= 1; a[0] = 1;", "a", 0.75 * math.pi),
        ("angle[4] a = -pi / 2; angle[4] b = a / 3;", "a + b", 0),
        ("array[float, 2, 2] a = {{1, 2}, {3, 4}}; a[0] = a[1]; a[1, 0] = 9;", "a[0][1] + a[1][0]", 13),
        ("array[int, 3] a = {1, 2, 3}; int t; for int v in a[1:2] t += v;", "t * sizeof(a)", 15),
        ("array[int, 2] a; def f(mutable array[int, #dim=1] r) { r[1] = 4; } f(a);", "a[1]", 4),
        ("def f(int n) -> int { if (n < 2) return 1; return n * f(n - 1); }", "f(5)", 120),
        ("int k = 1; { int k = 2; k += 1; }", "k", 1),
        ("int k; switch (5) { case 1 { k = 1; } case 4, 5 { k = 2; } default { k = 3; } }", "k", 2),
        ("array[int, 1] a; int k = 1;", "k < 1 && a[k] == 0 || floor(2.5) == 2", 1),
    ],
)
def test_what_is_known_beforehand_leaves_only_a_gate(read, setup, expression, value):
    operations = read(f"qubit q; {setup} rx({expression}) q;").operations
    (gate,) = [operation for operation in operations if isinstance(operation, Gate)]
    assert gate.params == pytest.approx([value])
    assert len(operations) == 1 or "bit[" in setup


COIN = "def coin(qubit r) -> bit { reset r; h r; return measure r; }\n"
DYNAMIC = {
    "h q[0]; c[0] = measure q[0]; if (c[0]) x q[1]; else x q[2]; measure q -> c;": {"110": 0.5, "001": 0.5},
    "x q; c = measure q; if (int[2](c[0:1]) == 3) c[2] = 0;": {"110": 1},
    "int k = 1; if (coin(q[0])) k += 2; c = k;": {"100": 0.5, "110": 0.5},
    "int k; for int i in [0:2] { if (coin(q[0])) break; k += 1; } c = k;": (
        {"000": 0.5, "100": 0.25, "010": 0.125, "110": 0.125}
    ),
    "int k; for int i in [0:1] { if (coin(q[0])) continue; k += 1; } c = k;": (
        {"000": 0.25, "100": 0.5, "010": 0.25}
    ),
    "int k; while (true) { k += 1; if (coin(q[0]) || k == 2) break; } c = k;": {"100": 0.5, "010": 0.5},
    "int k; while (k < 3) { if (coin(q[k])) break; c[k] = 1; k += 1; }": (
        {"000": 0.5, "100": 0.25, "110": 0.125, "111": 0.125}
    ),
    "int k; while (coin(q[0])) { k += 1; } c[0] = k % 2;": {"000": 2 / 3, "100": 1 / 3},
    "bool a = false; bool b = false; while (coin(q[0])) { b = a; a = true; } c[0] = a; c[1] = b;": (
        {"000": 0.5, "100": 0.25, "110": 0.25}
    ),
    "int n = coin(q[0]); for int i in [0:n] x q[1]; c[0] = n; c[1] = measure q[1];": {"010": 0.5, "100": 0.5},
    "c[0] = coin(q[0]); rx(pi * c[0]) q[1]; c[1] = measure q[1];": {"000": 0.5, "110": 0.5},
    "gate g(t) a { rx(t) a; rx(t) a; } int k = coin(q[0]); g(k * pi / 2) q[1]; c = measure q;": (
        {"000": 0.5, "110": 0.5}
    ),
    "int k = coin(q[0]); pow(k) @ rx(pi) q[1]; c = measure q;": {"000": 0.5, "110": 0.5},
    "c[0] = coin(q[0]); switch (int(c)) { case 0 { c = 1; } case 1 { c[1] = 1; } default { c[2] = 1; } }": (
        {"100": 0.5, "110": 0.5}
    ),
    "def f(qubit r) -> int { for int i in [1:2] { if (coin(r)) return i; } return 4; } c = f(q[0]);": (
        {"100": 0.5, "010": 0.25, "001": 0.25}
    ),
    "c[0] = coin(q[0]); if (c[0]) end; c[1] = 1; bit late = 1;": {"1000": 0.5, "0101": 0.5},
    "c[0] = coin(q[0]); for bit b in c { c[2] = b; c[1] = 1; if (b) break; }": {"010": 0.5, "111": 0.5},
    "angle[3] a; x q[0]; measure q[0] -> a[0]; a <<= 2; rx(a) q[1]; c[1] = measure q[1];": {"010": 1},
    "h q[0]; measure q[0]; h q[0]; c[0] = measure q[0];": {"000": 0.5, "100": 0.5},
    "c = coin(q[0]) + 2 * coin(q[0]);": dict.fromkeys(["000", "100", "010", "110"], 0.25),
}


@pytest.mark.parametrize("text", DYNAMIC)
def test_what_depends_on_a_measurement_is_left_to_the_run(read, text):
    assert distribution(read(HEAD + COIN + text)) == pytest.approx(DYNAMIC[text], abs=1e-12)


def test_a_subroutines_measurements_go_straight_to_the_callers_bits(read):
    text = "def f(qubit[3] r) -> bit[3] { bit[3] b; b = measure r; return b; } c = f(q);"
    assert read(HEAD + text).operations == (Measure(0, 0), Measure(1, 1), Measure(2, 2))


def test_physical_qubits_keep_their_numbers(read):
    circuit = read("bit[1] c; cx $4, $2; c[0] = measure $2;")
    assert (circuit.qubits, circuit.operations) == (5, (Gate("cx", (4, 2)), Measure(2, 0)))


def test_an_input_stays_a_symbol_unless_it_shapes_the_circuit(parse):
    program = parse(
        "input angle t; input int n; input float cut; input array[float, 2] w; qubit[n] q;"
        "float copy = t; if (cut > 1) rx(copy) q[n - 1]; ry(w[1]) q[0];"
    )
    binding = program.bind({"t": -1, "n": 2, "cut": 2, "w[0]": 0, "w[1]": 0, "other": 0})
    assert lower(binding.circuit).operations == (
        Gate("rx", (1,), (Symbol("t"),)),
        Gate("ry", (0,), (Symbol("w[1]"),)),
    )
    assert (binding.inputs, binding.structural) == ({"t", "n", "cut", "w[0]", "w[1]"}, {"n", "cut"})


def test_an_expression_that_doubles_is_worked_out(parse):
    text = "input float t; qubit q; float x = t; for int i in [1:60] x = (x + x) / 2; rx(x) q;"
    binding = parse(text).bind({"t": 0.5})
    assert (binding.circuit.operations[0].params, binding.structural) == ((0.5,), {"t"})


FAULTS = [
    ("hh q[0];", Code.UNKNOWN_GATE, "did you mean"),
    ("H q[0];", Code.UNKNOWN_GATE, "`h`"),
    ("h qq;", Code.QASM, "did you mean `q`"),
    ("h q[3];", Code.QUBIT, "out of range"),
    ("h c[0];", Code.QUBIT, "classical"),
    ("h $0;", Code.QUBIT, "physical"),
    ("cx q[0], q[0];", Code.QUBIT, "twice"),
    ("cx q[0];", Code.QUBIT, "takes 2 qubits"),
    ("cx q[0:1], q;", Code.QUBIT, "different sizes"),
    ("c[0] = measure q;", Code.QUBIT, "3 qubits"),
    ("rx q[0];", Code.ANGLES, "takes 1 angle"),
    ("rx(1e999) q[0];", Code.ANGLES, "finite"),
    ("rx(1/0) q[0];", Code.EXPRESSION, "zero"),
    ("rx(sqrt(-1)) q[0];", Code.EXPRESSION, "domain"),
    ("rx(9**9**9) q[0];", Code.EXPRESSION, "4,096 bits"),
    ("rx(1 +) q[0];", Code.QASM, "brackets"),
    ("int i = 1; rx(i / 2) q[0];", Code.ANGLES, "float(i)"),
    ("h q[0]", Code.QASM, "`;`"),
    ("h q[0]; ?", Code.QASM, "'?'"),
    ("for t in {0.5} rx(t) q;", Code.QASM, "a type"),
    ("for i in [0:2] { h q[i]; } for j in {0, 3} h q[j];", Code.QUBIT, "index 3"),
    ("rx(pi/2^2) q;", Code.QASM, "`**`"),
    ("bit d[2];", Code.QASM, "follows the type"),
    ("break;", Code.QASM, "outside loop"),
    ("int c;", Code.QASM, "twice"),
    ("const int n = 1; n = 2;", Code.QASM, "cannot be changed"),
    ("gate g a { g a; } g q;", Code.UNKNOWN_GATE, "itself"),
    ("gate g a { x q[0]; } g q;", Code.QASM, "cannot be seen"),
    ("def f() -> bit { } c[0] = f();", Code.QASM, "without returning"),
    ("input float missing;", Code.UNKNOWN_NAME, "`parameters`"),
    ("while (true) { x q; }", Code.QASM, "never ends"),
    ("c = measure q; x q[int(c)];", Code.QASM_UNSUPPORTED, "depends on a measurement"),
    ("extern f(int) -> int; int k = f(1);", Code.QASM_UNSUPPORTED, "extern"),
    ("box[1ms] { x q; }", Code.QASM_UNSUPPORTED, "timing"),
    ('defcalgrammar "openpulse";', Code.QASM_UNSUPPORTED, "pulses"),
    ("defcal x $0 { play(d0, w); }", Code.QASM_UNSUPPORTED, "pulses"),
    ("cal { frame f; }", Code.QASM_UNSUPPORTED, "pulses"),
    ("#pragma noise bit_flip(0.1) q[0]", Code.QASM_UNSUPPORTED, "`noise`"),
]


@pytest.mark.parametrize("padding", ["", "x q[0]; " * 20], ids=["alone", "among plain gates"])
@pytest.mark.parametrize(("line", "code", "words"), FAULTS)
def test_a_fault_is_refused_with_its_line(refusal, line, code, words, padding):
    finding = refusal(f"{HEAD}{padding}\n{line}\nh q;{padding}")
    assert (finding.code, finding.place.line) == (code, 5)
    assert words in finding.message + finding.help


@pytest.mark.parametrize(
    "text",
    [
        "for int i in [0:10**30] x q[0];",
        "for int i in [0:999] for int j in [0:999] for int k in [0:999] rx(i + j + k) q[0];",
        "for int i in [0:99999] for int j in [0:i] rx(j) q[0];",
        "int i; while (i >= 0) i += 1;",
        "def f(qubit r) { f(r); } f(q[0]);",
        "def f(int n) { if (n > 0) { f(n - 1); f(n - 1); } } f(30);",
        "qubit[9] w; gate g a, b, c, d { x a; } pow(10**9) @ g w[0], w[1], w[2], w[3];",
        "array[int, 1000, 1000] a;",
        f"rx({'(' * 500}1{')' * 500}) q;",
        f"rx({'-' * 5000}1) q;",
        "if (true) " * 100 + "x q;",
    ],
    ids=lambda text: text[:30],
)
def test_what_passes_a_limit_is_refused(read, text):
    with pytest.raises(ConfigError) as caught:
        read(HEAD + text)
    assert caught.value.diagnostics[0].code == Code.LIMIT


@pytest.mark.parametrize(
    "angle", ["-3*pi/4", "pi*-0.25", "1/2/4", " 2e-1 * n", "6/n", "2**3*n", "-n", "1.", "pi/2 + 1"]
)
def test_an_angle_reads_alike_alone_and_among_plain_gates(read, angle):
    alone, among = (read(f"{HEAD}const int n = 3; {f'rz({angle}) q[0];' * count}") for count in (1, 20))
    assert set(among.operations) == set(alone.operations)


@pytest.mark.parametrize(
    ("statements", "in_qiskit", "in_openqasm"),
    [
        ("ctrl @ U(1, 2, 3) q[0], q[1];", ("cu", 1, 2, 3, 0, 0, 1), ("cu", 1, 2, 3, 0.5, 0, 1)),
        ("ctrl @ u3(1, 2, 3) q[0], q[1];", ("cu", 1, 2, 3, 0, 0, 1), ("cu", 1, 2, 3, -2.5, 0, 1)),
        (
            "gate g a { for int i in [1:4] { U(0.25, 0, 0) a; } } gate f a { g a; } ctrl @ f q[0], q[1];",
            ("cry", 1, 0, 1),
            ("cu", 1, 0, 0, 0.5, 0, 1),
        ),
        ("pow(0.5) @ U(pi, 0, pi) q[0];", ("sx", 0), ("rx", -math.pi / 2, 0)),
    ],
)
def test_where_the_phase_of_u_shows_it_must_be_stated(parse, refusal, statements, in_qiskit, in_openqasm):
    text = f"OPENQASM 3.0;\nqubit[3] q;\n{statements}"
    finding = refusal(text)
    assert finding.place.line == 3 and "u_phase" in finding.help
    for convention, call in (("qiskit", in_qiskit), ("openqasm", in_openqasm)):
        gates = gates_in(parse(text).bind({}, convention).circuit.operations)
        np.testing.assert_allclose(unitary_of(gates, 3), built(call), atol=1e-12)


def unitary_of(gates, qubits):
    circuit = QuantumCircuit(qubits)
    for gate in gates:
        matrix = gate.full_matrix({})
        if gate.support:
            circuit.unitary(matrix, gate.support)
        else:
            circuit.global_phase += np.angle(matrix[0, 0])
    return Operator(circuit).data
