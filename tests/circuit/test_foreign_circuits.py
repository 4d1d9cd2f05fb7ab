"""Circuits as Stim, Cirq, qsim, Braket, pytket, PennyLane and Qiskit write them."""

import io
import math
import random

import cirq
import numpy as np
import pytest
import stim
import sympy
from qiskit import QuantumCircuit, qasm2, qpy
from qiskit.circuit import Parameter
from qiskit.quantum_info import Statevector

import flowsim
from flowsim.circuit.gate_names import gate_help
from flowsim.circuit.gates import GATE_NAMES
from flowsim.circuit.io.from_cirq import from_cirq
from flowsim.circuit.io.from_stim import StimFile
from flowsim.circuit.io.objects import MemoryFile
from flowsim.circuit.io.qsim_text import parse_qsim
from flowsim.circuit.io.saved import dump_circuit
from flowsim.circuit.operations import Gate, gates_in

STATE, ALL = {"state": True}, {"probabilities": "all"}
START = "ry(0.4) q[0]; rx(1.1) q[1]; cx q[0], q[1]; ry(0.8) q[1]; rz(0.3) q[0];"


def value(name, content, output, **keys):
    file = MemoryFile("file", name, content if isinstance(content, bytes) else content.encode())
    return flowsim.evaluate({"circuit": file, "outputs": {"o": output}} | keys)["o"].value[0]


def state(name, content, **keys):
    return value(name, content, STATE, **{"method": "statevector"} | keys)


def textbook(vector):
    return vector.reshape((2,) * (len(vector).bit_length() - 1)).T.ravel()


def damaged(text, rng):
    letters = list(text)
    for _ in range(rng.randint(1, 3)):
        letters[rng.randrange(len(letters))] = rng.choice([*"0189-!*[](){};,= \n#xZ\0é", ""])
    return "".join(letters)


def test_every_unitary_gate_of_stims_has_its_matrix():
    for name, data in stim.gate_data().items():
        if data.is_unitary and not name.startswith("SPP"):
            call = f"{name} {'1 0' if data.is_two_qubit_gate else '1'}"
            text = f"H 0\nS 0\nSQRT_Y 1\nCX 0 1\nH_YZ 1\n{call}\nSPP X0*!Y1"
            simulator = stim.TableauSimulator()
            simulator.do(stim.Circuit(text))
            assert abs(
                np.vdot(simulator.state_vector(endian="little"), state("c.stim", text))
            ) == pytest.approx(1), name


NOISY_STIM = """
RX 0
RY 1
CX 0 2
PAULI_CHANNEL_2(0.05,0,0,0.1,0,0,0,0,0,0,0,0,0.1,0,0) 0 2
E(0.2) X0 Y1
ELSE_CORRELATED_ERROR(0.3) X2
MPP(0.1) X0*X2 !Z0*Z2
MY(0.2) !1
CX rec[-1] 2
HERALDED_ERASE(0.3) 0
MRX(0.1) 1
MZZ 0 2
MPAD 1
MX 1
"""


def test_stims_noise_and_measurements_have_its_distribution():
    shots = stim.Circuit(NOISY_STIM).compile_sampler(seed=1).sample(200_000)
    found = value("c.stim", NOISY_STIM, ALL)
    keys, counts = np.unique(shots, axis=0, return_counts=True)
    sampled = {
        "".join(map(str, key.astype(int))): count / len(shots)
        for key, count in zip(keys, counts, strict=True)
    }
    assert max(abs(found.get(key, 0) - sampled.get(key, 0)) for key in {*found, *sampled}) < 3e-3


@pytest.mark.parametrize("code", ["surface_code:rotated_memory_x", "color_code:memory_xyz"])
def test_detectors_fire_as_often_as_in_stim(code):
    rates = {"after_clifford_depolarization": 0.01, "before_measure_flip_probability": 0.02}
    circuit = stim.Circuit("X 0") + stim.Circuit.generated(code, distance=3, rounds=3, **rates)
    circuit += stim.Circuit("R 0\nX 0\nM 0\nDETECTOR rec[-1]")
    found = flowsim.evaluate({"circuit": circuit, "outputs": {"o": {"detectors": 50_000}}})["o"]
    expected = circuit.compile_detector_sampler(seed=1).sample(400_000, append_observables=True).mean(0)
    assert found.method == "stabilizer" and (np.abs(found.value[0] - expected) < 5 * found.stderr[0]).all()


@pytest.mark.slow
def test_cirqs_gates_symbols_and_channels_carry_over():
    a, b, c = qubits = cirq.GridQubit.rect(1, 3)
    t = sympy.Symbol("t")
    circuit = cirq.testing.random_circuit(qubits, 12, 0.9, random_state=1)
    circuit += [
        cirq.rx(t)(a),
        cirq.Y(b) ** (2 * t),
        cirq.CZ(a, c) ** t,
        cirq.ZZ(b, c) ** 0.3,
        cirq.CX(c, a) ** t,
    ]
    circuit += [cirq.FSimGate(0.2, t)(b, a), cirq.ISWAP(a, b) ** 0.4, cirq.CCX(c, a, b), cirq.S(a) ** -1]
    circuit += cirq.ry(t)(a).controlled_by(b, c, control_values=[0, 1])
    circuit += cirq.CircuitOperation(cirq.FrozenCircuit(cirq.CX(b, a), cirq.T(a), cirq.H(b)), repetitions=3)
    bound = cirq.resolve_parameters(circuit, {"t": 0.37})
    found = state("c.json", cirq.to_json(circuit), parameters={"t": 0.37})
    np.testing.assert_allclose(textbook(found), cirq.final_state_vector(bound, dtype=complex), atol=1e-12)
    bound += [cirq.amplitude_damp(0.2)(a), cirq.asymmetric_depolarize(error_probabilities={"XZ": 0.1})(c, b)]
    config = {"circuit": MemoryFile("saved", "c.json", dump_circuit(from_cirq(bound)).encode())}
    found = flowsim.evaluate(config | {"outputs": {"o": {"density_matrix": [2, 1, 0]}}})["o"].value[0]
    np.testing.assert_allclose(found, cirq.final_density_matrix(bound, dtype=np.complex128), atol=1e-12)


def test_cirqs_measurements_steer_and_keep_their_order():
    a, b, c = cirq.LineQubit.range(3)
    circuit = cirq.Circuit(cirq.X(a), cirq.measure(a, b, key="m"), cirq.X(b).with_classical_controls("m"))
    circuit += cirq.X(c).with_classical_controls(sympy.Eq(sympy.Symbol("m"), 1))
    circuit += cirq.measure(c, b, a, key="n", invert_mask=(False, False, True))
    assert flowsim.evaluate({"circuit": circuit, "outputs": {"o": ALL}})["o"].value[0] == {"10010": 1}


def test_qsims_gates_have_its_matrices():
    a, b = cirq.LineQubit.range(2)
    lines = {
        "h 0": cirq.H(a),
        "x_1_2 1": cirq.X(b) ** 0.5,
        "y_1_2 0": cirq.Y(a) ** 0.5,
        "cnot 1 0": cirq.CX(b, a),
        "hz_1_2 1": cirq.PhasedXPowGate(phase_exponent=0.25, exponent=0.5)(b),
        "is 0 1": cirq.ISWAP(a, b),
        "rxy 0 0.3 0.8": [cirq.rz(-0.3)(a), cirq.rx(0.8)(a), cirq.rz(0.3)(a)],
        "c 1 ry 0 0.5": cirq.ry(0.5)(a).controlled_by(b),
        "fs 0 1 0.4 0.9": cirq.FSimGate(0.4, 0.9)(a, b),
        "cp 0 1 0.7": cirq.CZ(a, b) ** (-0.7 / math.pi),
    }
    text = "2\n" + "".join(f"{time} {line}\n" for time, line in enumerate(lines))
    expected = cirq.final_state_vector(cirq.Circuit(lines.values()), dtype=complex)
    np.testing.assert_allclose(textbook(state("circuit_q2", text)), expected, atol=1e-12)


def test_written_qsim_text_reads_back():
    rng = random.Random(3)
    for _ in range(50):
        names = rng.choices(["rx", "ry", "rz", "fsim", "h", "cz"], k=20)
        specs = [GATE_NAMES[name] for name in names]
        gates = [
            Gate(
                spec.name,
                tuple(rng.sample(range(5), spec.qubits)),
                tuple(rng.gauss(0, 9) for _ in spec.params),
            )
            for spec in specs
        ]
        lines = (
            " ".join(map(str, (at, gate.name.replace("fsim", "fs"), *gate.qubits, *gate.params)))
            for at, gate in enumerate(gates)
        )
        assert list(gates_in(parse_qsim("\n".join(["5", *lines]), "f").operations)) == gates


HQS = 'OPENQASM 2.0; include "hqslib1.inc"; qreg q[2]; creg a[3]; creg b[3];\n'
BRAKET = "OPENQASM 3.0; qubit[2] q;\n"
DIALECTS = [
    ("c.stim", NOISY_STIM + "REPEAT 2 {\nH 0\n}\nDETECTOR rec[-1]\n"),
    ("c.qsim", "2\n0 h 0\n1 c 0 rx 1 0.5\n2 fs 0 1 0.1 0.2\n3 m 0 1\n"),
    (
        "c.qasm",
        HQS + "U1q(0.1,0.2) q[0]; ZZ q[0],q[1]; a = (b + 1) >> 1;\nif(a[0]>=1) x q; gphase(0.1) q[0];",
    ),
    (
        "c.qasm",
        BRAKET + "#pragma braket noise kraus([[1, 0], [0, 1im]]) q[0]\n"
        "duration d = 2ns; delay[2*d] q; xy(1) q[0], q[1];",
    ),
]


@pytest.mark.parametrize(("name", "text"), DIALECTS, ids=["stim", "qsim", "pytket", "braket"])
def test_a_damaged_circuit_loads_or_gives_a_located_error(name, text):
    rng, endings = random.Random(4), set()
    for _ in range(250):
        try:
            endings.add(
                bool(flowsim.load({"circuit": MemoryFile("file", name, damaged(text, rng).encode())}))
            )
        except flowsim.ConfigError as error:
            assert error.diagnostics and all(finding.place for finding in error.diagnostics)
            endings.add(False)
    assert endings == {True, False}


def _turn(phi):
    return np.exp(1j * phi)


_C, _S = math.cos(0.15), math.sin(0.15)
_MS = [
    [_C, 0, 0, -1j * _S * _turn(-0.3)],
    [0, _C, -1j * _S * _turn(0.1), 0],
    [0, -1j * _S * _turn(-0.1), _C, 0],
    [-1j * _S * _turn(0.3), 0, 0, _C],
]


@pytest.mark.parametrize(
    ("header", "call", "matrix"),
    [
        (BRAKET, "gpi(0.3) q[0];", np.kron([[0, _turn(-0.3)], [_turn(0.3), 0]], np.eye(2))),
        (
            BRAKET,
            "gpi2(0.3) q[1];",
            np.kron(np.eye(2), [[1, -1j * _turn(-0.3)], [-1j * _turn(0.3), 1]]) / 2**0.5,
        ),
        (BRAKET, "ms(0.1, 0.2, 0.3) q[0], q[1];", _MS),
        (
            BRAKET,
            "xy(0.3) q[0], q[1];",
            [[1, 0, 0, 0], [0, _C, 1j * _S, 0], [0, 1j * _S, _C, 0], [0, 0, 0, 1]],
        ),
        (BRAKET, "cphaseshift01(0.3) q[0], q[1];", np.diag([1, _turn(0.3), 1, 1])),
        (BRAKET, "pswap(0.3) q[0], q[1];", np.diag([1, _turn(0.3), _turn(0.3), 1])[[0, 2, 1, 3]]),
        (BRAKET, "negctrl @ si q[0], q[1];", np.diag([1, -1j, 1, 1])),
        (
            BRAKET,
            "\n#pragma braket unitary([[1,0,0,0],[0,1.0im,0,0],[0,0,0,1],[0,0,1,0]]) q[0], q[1]\n",
            np.diag([1, 1j, 1, 1])[[0, 1, 3, 2]],
        ),
        (HQS, "ZZ q[0],q[1];", np.diag(_turn(np.array([-1, 1, 1, -1]) * math.pi / 4))),
        (HQS, "Rxxyyzz(0.3,0,0) q[0],q[1];", _C * np.eye(4) - 1j * _S * np.eye(4)[::-1]),
        (HQS, "U1q(0.3,pi/2) q[0];", np.kron([[_C, -_S], [_S, _C]], np.eye(2))),
        (HQS, "gphase(0.3) q[0],q[1];", _turn(-0.3) * np.eye(4)),
    ],
)
def test_a_dialects_gate_has_its_makers_matrix(header, call, matrix):
    before, after = (textbook(state("c.qasm", header + START + own)) for own in ("", call))
    np.testing.assert_allclose(after, np.array(matrix) @ before, atol=1e-12)


@pytest.mark.parametrize(
    ("pragma", "expected"),
    [
        ("depolarizing(0.3) q[0]", -0.6),
        ("pauli_channel(0.1, 0.2, 0.3) q[0]", -0.4),
        ("two_qubit_depolarizing(0.15) q[0], q[1]", -0.84),
        ("generalized_amplitude_damping(0.5, 0.2) q[0]", -0.8),
        ("kraus([[0.6, 0], [0, 0.6]], [[0, 0.8im], [0.8im, 0]]) q[0]", 0.28),
    ],
)
def test_brakets_noise_has_brakets_rates(pragma, expected):
    text = f"{BRAKET}x q[0];\n#pragma braket noise {pragma}\n#pragma braket result probability q[0]\n"
    assert value("c.qasm", text, {"expectation": "Z0"}) == pytest.approx(expected)


def test_pytkets_classical_statements_run():
    text = HQS + "x q[0]; measure q[0] -> a[1]; b = 5; if(a>=2) b = (a + b) >> 1; if(b!=3) x q[1];"
    assert value("c.qasm", text + "if(b[0]==1) x q; a[0] = b[1] ^ 0; if(b<4) measure q[1] -> a[2];", ALL) == {
        "111110": 1
    }


@pytest.mark.parametrize("start", [[0.6, 0.48j, -0.36 + 0.48j, 0.2], "+r"])
def test_qiskits_initialize_and_delays_survive_openqasm_2(start):
    inner = QuantumCircuit(2)
    inner.initialize(start, normalize=not isinstance(start, str))
    circuit = QuantumCircuit(2)
    circuit.x(0)
    circuit.append(inner.to_instruction(), [0, 1])
    circuit.delay(10, 0, "us")
    circuit.delay(20, 1)
    found = value("c.qasm", qasm2.dumps(circuit), {"density_matrix": [0, 1]})
    expected = Statevector(inner).data
    assert np.vdot(expected, found @ expected) == pytest.approx(1)


def test_durations_are_worked_out():
    text = (
        'include "stdgates.inc"; qubit q; const duration d = 1us; x q; delay[2 * d + 500ns] q;'
        + "delay[0.5us] q;" * 9
    )
    rules = [{"after": "delay", "thermal": {"t1": "7 us", "t2": "7 us"}}]
    assert value("c.qasm", text, {"expectation": "Z0"}, noise=rules) == pytest.approx(1 - 2 / math.e)
    assert value("c.qasm", text + "stretch s; delay[s];", {"expectation": "Z0"}) == -1


def as_qpy(*circuits):
    qpy.dump(list(circuits), stream := io.BytesIO())
    return stream.getvalue()


def test_qpy_keeps_parameters_and_its_archive_reproduces(tmp_path):
    from tests.commands import flowsim as command

    circuit = QuantumCircuit(1)
    circuit.ry(2 * Parameter("a"), 0)
    (tmp_path / "saved").write_bytes(as_qpy(circuit))
    config = {
        "circuit": {"file": tmp_path / "saved"},
        "sweep": {"a": [0.2, 0.5]},
        "outputs": {"z": {"expectation": "Z0"}},
    }
    assert flowsim.run(config, out=tmp_path / "run").values("z") == pytest.approx(np.cos([0.4, 1]))
    command("reproduce", tmp_path / "run", expect=0)


HUGE = cirq.Circuit(cirq.CircuitOperation(cirq.FrozenCircuit(cirq.H(cirq.q(0))), repetitions=10**9))


@pytest.mark.parametrize(
    ("name", "content", "words"),
    [
        ("c.qpy", as_qpy(QuantumCircuit(1), QuantumCircuit(1)), "2 circuits"),
        ("c.qpy", as_qpy(QuantumCircuit(3))[:60] + b"\xff" * 200, "QPY"),
        ("c.json", cirq.to_json(HUGE), "5,000,000 operations"),
        ("c.stim", "REPEAT 1000000 {\nREPEAT 1000000 {\nH 0\n}\n}", "5,000,000 operations"),
        ("c.stim", "H 0\nCX 0\n", "c.stim:2"),
        ("c.stim", "H 200000", "100,000 qubits"),
        ("c.qsim", "2\n0 h 2", "c.qsim:2"),
        ("c.quil", "H 0", "Quil"),
        ("c", b"\x80\x04abc", "pickle"),
        ("c.json", '{"bits": [], "commands": []}', "pytket"),
        ("c.txt", "H 0", "add `format`"),
    ],
    ids=lambda item: item if isinstance(item, str) and len(item) < 22 else "",
)
def test_a_file_that_cannot_run_is_refused_with_its_cause(name, content, words):
    with pytest.raises(flowsim.ConfigError, match=words):
        value(name, content, ALL)


def test_no_gate_of_another_tool_is_taken_for_a_different_one():
    stims = {name.lower(): data for name, data in stim.gate_data().items() if data.is_unitary}
    others = "siswap sy v vdg xx yy zz xy cv ms rot tk1 tk2 zzmax zzphase rxy y_1_2"
    others += " cxx ccy crxx rxz cphase00 isingxy"
    for name in {*stims, *others.split()} - {*GATE_NAMES}:
        if help := gate_help(name, GATE_NAMES):
            meant = GATE_NAMES[help.split("`")[1]]
            matrix = Gate(meant.name, tuple(range(meant.qubits))).full_matrix({})
            assert abs(np.vdot(stims[name].unitary_matrix, matrix)) == pytest.approx(len(matrix)), name


def test_stims_flipped_results_take_one_more_qubit():
    assert [StimFile(text, "f").circuit.qubits for text in ("MR(0.1) 0", "M(0.1) 0")] == [1, 2]
