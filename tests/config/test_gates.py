import math

import numpy as np
import pytest

from flowsim.circuit.gates import GATE_NAMES
from flowsim.circuit.operations import Measure, Reset, Snapshot
from flowsim.codes import Code
from tests.config.support import basis, error, findings, listed, load, marked, point, state, with_gates, write

CNOT = "[[1, 0, 0, 0], [0, 1, 0, 0], [0, 0, 0, 1], [0, 0, 1, 0]]"
WEIGHTED = "parameters: {g: 2}\ncircuit:\n  qubits: 3\n  edges: [[0, 1, 0.5], [1, 2]]\n  gates: [%s]\n"


@pytest.mark.parametrize(
    ("item", "groups"),
    [
        ("h: 1", [(1,)]),
        ("H: [0, 2]", [(0,), (2,)]),
        ("h: ALL", [(0,), (1,), (2,), (3,)]),
        ("h: 6/2", [(3,)]),
        ("cx: [2, 0]", [(2, 0)]),
        ("CNOT: [[0, 1], [3, 2]]", [(0, 1), (3, 2)]),
        ("cz: chain", [(0, 1), (1, 2), (2, 3)]),
        ("cz: ring", [(0, 1), (1, 2), (2, 3), (3, 0)]),
        ("ccx: chain", [(0, 1, 2), (1, 2, 3)]),
        ("barrier: all", []),
    ],
)
def test_a_gate_acts_on_each_group(tmp_path, item, groups):
    assert [gate[1] for gate in listed(point(tmp_path, with_gates(item)))] == groups


def test_a_ring_of_two_has_one_edge(tmp_path):
    assert listed(point(tmp_path, with_gates("cz: ring", 2))) == [("cz", (0, 1))]


def test_every_name_in_the_gate_table_can_be_written(tmp_path):
    specs = GATE_NAMES.items()
    items = (f"{{{name}: {list(range(s.qubits))}, params: {[0.5] * len(s.params)}}}" for name, s in specs)
    expected = [(spec.name, tuple(range(spec.qubits)), *[0.5] * len(spec.params)) for _, spec in specs]
    assert listed(point(tmp_path, with_gates(", ".join(items), 5))) == expected


@pytest.mark.parametrize(
    ("item", "angles"),
    [
        ("{rx: [0, 1], params: pi/2}", [(math.pi / 2,)] * 2),
        ("{rx: 0, params: [0.1]}", [(0.1,)]),
        ("{ry: [0, 1, 2], params: theta}", [(1,), (2,), (3,)]),
        ("{ry: [0, 1], params: [theta(2), -1]}", [(3,), (-1,)]),
        ('{u: [0, 1], params: [0.1, "theta[0]", 0.3]}', [(0.1, 1, 0.3)] * 2),
        ("{u: 0, params: theta}", [(1, 2, 3)]),
        ("{r: [0, 1], params: [[1, 2], [3, 4]]}", [(1, 2), (3, 4)]),
        ("global_phase: 0.5", [(0.5,)]),
    ],
)
def test_angles(tmp_path, item, angles):
    read = point(tmp_path, with_gates(item, rest="parameters: {theta: [1, 2, 3]}"))
    assert [gate[2:] for gate in listed(read)] == angles


def test_weight_is_that_of_each_edge(tmp_path):
    experiment = load(tmp_path, WEIGHTED % "{rzz: edges, params: g*weight}, cz: edges")
    assert listed(experiment.points[0])[:2] == [("rzz", (0, 1), 1), ("rzz", (1, 2), 2)]
    assert not experiment.warnings


def test_ignoring_weights_is_warned_of(tmp_path):
    (warning,) = load(tmp_path, WEIGHTED % "{rzz: edges, params: -g}").warnings
    assert (warning.code, marked(warning)) == (Code.WEIGHT_IGNORED, "-g")


def test_loops_nest_and_count_from_zero(tmp_path):
    inner = "{repeat: i, as: j, gates: [{cp: [i, j], params: i + j/10}]}"
    read = point(tmp_path, with_gates(f"{{repeat: 3, as: i, gates: [h: 3, {inner}]}}"))
    assert listed(read) == [
        *[("h", (3,))] * 2,
        ("cp", (1, 0), 1),
        ("h", (3,)),
        ("cp", (2, 0), 2),
        ("cp", (2, 1), 2.1),
    ]


def test_an_inner_loop_sees_the_outer_variable_change(tmp_path):
    inner = "{repeat: 2, as: j, gates: [x: i]}, {repeat: 1, gates: [y: i]}, {repeat: 0, gates: [z: 0]}"
    read = point(tmp_path, with_gates(f"{{repeat: 2, as: i, gates: [{inner}]}}"))
    assert [f"{name}{qubit}" for name, (qubit,) in listed(read)] == ["x0", "x0", "y0", "x1", "x1", "y1"]


def test_measure_reset_and_snapshot(tmp_path):
    circuit = point(tmp_path, with_gates("measure: [2, 0], reset: 1, snapshot: 1")).circuit
    assert circuit.operations == (Measure(2, 2), Measure(0, 0), Reset(1), Snapshot("1"))
    assert circuit.bits == 4


@pytest.mark.parametrize(("order", "index"), [("textbook", 0b11), ("qiskit", 0b01)])
def test_order_says_which_qubit_is_the_highest_bit(tmp_path, order, index):
    read = point(tmp_path, with_gates(f"x: 0, {{unitary: [0, 1], matrix: {CNOT}, order: {order}}}", 2))
    assert np.allclose(state(read), basis(index, 2))


def test_a_three_qubit_matrix_from_a_file_in_textbook_order(tmp_path):
    np.save(tmp_path / "u.npy", np.roll(np.eye(8), 1, axis=0))
    read = point(tmp_path, with_gates("x: 0, {unitary: [2, 0, 1], matrix: u.npy, order: textbook}", 3))
    assert np.allclose(state(read), basis(0b011, 3))  # 010 + 1 on qubits 2, 0, 1


@pytest.mark.parametrize(
    "entry", ["exp(1j*pi/4)", "(1+i)/sqrt(2)", "[sqrt(0.5), sqrt(0.5)]", "sqrt(sqrt(-1))"]
)
def test_matrix_entries_may_be_complex(tmp_path, entry):
    read = point(tmp_path, with_gates(f"{{unitary: 0, matrix: [[{entry}, 0], [0, 1]]}}", 1))
    assert state(read)[0] == pytest.approx((1 + 1j) / 2**0.5, abs=1e-15)


def test_typed_digits_are_made_exactly_unitary(tmp_path):
    matrix = "[[0.7071068, 0.7071068], [0.7071068, -0.7071068]]"
    read = point(tmp_path, with_gates(f"{{unitary: 0, matrix: {matrix}}}", 1))
    assert state(read) == pytest.approx([0.5**0.5] * 2, abs=1e-15)


def test_controls_and_pauli_rotation(tmp_path):
    rotation = "{pauli_rotation: Y2 X0, params: pi, controls: 1}"
    assert np.allclose(state(point(tmp_path, with_gates(rotation, 3))), basis(0, 3))
    assert np.allclose(state(point(tmp_path, with_gates(f"x: 1, {rotation}", 3))), basis(0b111, 3))


def test_a_rotation_about_the_identity_is_a_phase(tmp_path):
    assert state(point(tmp_path, with_gates("{pauli_rotation: I, params: pi}", 1)))[0] == pytest.approx(-1j)


@pytest.mark.parametrize(
    ("item", "code", "text", "words"),
    [
        ("cnott: [0, 1]", Code.UNKNOWN_GATE, "cnott", "did you mean `cnot`"),
        ("h 0", Code.VALUE, "h 0", "- h: 0"),
        ("{h: 0, x: 1}", Code.CONFLICT, "x", "only one gate"),
        ("h: 4", Code.QUBIT, "4", "0 to 3"),
        ("h: -1", Code.QUBIT, "-1", "0 to 3"),
        ("h: 0.5", Code.QUBIT, "0.5", "whole"),
        ("h: true", Code.VALUE, "true", "number"),
        ("h: al", Code.UNKNOWN_NAME, "al", "did you mean `all`"),
        ("h: []", Code.QUBIT, "[]", "1 qubit"),
        ("cx: [1, 1]", Code.QUBIT, "1", "twice"),
        ("cx: [0, 1, 2]", Code.QUBIT, "[0, 1, 2]", "2 qubits, not 3"),
        ("cx: all", Code.QUBIT, "all", "chain"),
        ("cx: edges", Code.MISSING_KEY, "cx", "no `edges`"),
        ("{x: 1, controls: [0, 1]}", Code.QUBIT, "[0, 1]", "both"),
        ("rx: 0", Code.ANGLES, "rx: 0", "1 angle, not 0"),
        ("{h: 0, params: 1}", Code.ANGLES, "1", "remove"),
        ("{u: 0, params: [1, 2]}", Code.ANGLES, "[1, 2]", "[theta, phi, lambda]"),
        ("{rx: all, params: [1, 2]}", Code.ANGLES, "[1, 2]", "acts 4 times"),
        ("{rx: 0, angle: 1}", Code.UNKNOWN_KEY, "angle", "`params`"),
        ("{rx: 0, params: 0,5}", Code.UNKNOWN_KEY, "5", "decimal"),
        ("{rx: 0, params: .nan}", Code.EXPRESSION, ".nan", "finite"),
        ("{rx: 0, params: 1e999}", Code.EXPRESSION, "1e999", "finite"),
        ("{rx: 0, params: weight}", Code.UNKNOWN_NAME, "weight", "on `edges`"),
        ("{unitary: 0, matrix: [[1, 1], [0, 1]]}", Code.MATRIX, "[[1, 1], [0, 1]]", "not unitary"),
        ("{unitary: [0, 1], matrix: [[1, 0], [0, 1]]}", Code.MATRIX, "[[1, 0], [0, 1]]", "2 qubits"),
        ("{unitary: 0, matrix: [[1, 0], [0]]}", Code.MATRIX, "[[1, 0], [0]]", "rows"),
        ("{unitary: 0, matrix: u.npy}", Code.FILE, "u.npy", "does not exist"),
        ("{unitary: 0, matrix: config.yaml}", Code.MATRIX, "config.yaml", "numpy.save"),
        (f"{{unitary: [0, 1], matrix: {CNOT}}}", Code.MISSING_KEY, "{unitary", "textbook"),
        ("{pauli_rotation: X0 + Z1, params: 1}", Code.VALUE, "X0 + Z1", "one Pauli string"),
        ("{repeat: 1.5, gates: []}", Code.VALUE, "1.5", "whole"),
        ("{repeat: 2, as: e, gates: []}", Code.VALUE, "e", "constant"),
        ("{repeat: 9, as: i, gates: [h: i]}", Code.QUBIT, "i", "no qubit 4"),
        ("{repeat: 2, as: i, gates: []}, h: i + 1", Code.UNKNOWN_NAME, "i + 1", "`i`"),
    ],
)
def test_a_bad_item_is_pointed_at(tmp_path, item, code, text, words):
    finding = error(tmp_path, with_gates(item))
    assert (finding.code, finding.place.line) == (code, 3)
    assert marked(finding).startswith(text)
    assert words in str(finding)
    assert finding.help


def test_gates_are_checked_even_if_the_number_of_qubits_is_wrong(tmp_path):
    found = findings(tmp_path, with_gates("h: all, hh: 0", qubits=0))
    assert [marked(finding) for finding in found] == ["0", "hh"]


def test_an_initial_state_must_fit(tmp_path):
    text = "circuit: {qubits: 2, gates: [], initial_state: %s}"
    for name, array in {
        "good": basis(1, 2),
        "short": basis(1, 1),
        "long": np.ones(4),
        "rho": np.eye(4) / 4,
    }.items():
        np.save(tmp_path / name, array)
    np.savez(tmp_path / "chain", tensor_0=np.ones((1, 2, 1)))
    write(tmp_path, "text", "bad.npz")
    assert point(tmp_path, text % "good.npy").circuit.initial_state == tmp_path / "good.npy"
    assert point(tmp_path, text % "rho.npy").circuit.initial_state.name == "rho.npy"
    for name in ("short.npy", "long.npy", "chain.npz", "bad.npz", "config.yaml"):
        finding = error(tmp_path, text % name)
        assert (finding.code, marked(finding)) == (Code.INITIAL_STATE, name)


def test_a_loop_of_no_turns_still_holds_its_gates_snapshots_and_parameters(tmp_path):
    rest = "parameters: {a: 1}\nnoise: [{after: rx, bit_flip: 0.1}]\noutputs: {z: {expectation: Z0, at: s}}"
    experiment = load(
        tmp_path, with_gates("{repeat: 0, gates: [{rx: 9, params: a}, snapshot: s]}", rest=rest)
    )
    assert (experiment.points[0].circuit.operations, experiment.warnings) == ((), ())
    assert error(tmp_path, with_gates("{repeat: 0, gates: [hh: 0]}")).code == Code.UNKNOWN_GATE
