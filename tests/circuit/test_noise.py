import numpy as np
import pytest
from qiskit import QuantumCircuit
from qiskit.circuit import AnnotatedOperation, ControlModifier
from qiskit.circuit.library import XGate
from qiskit.quantum_info import Kraus, SuperOp

from flowsim.circuit import channels
from flowsim.circuit.expression import Bits
from flowsim.circuit.noise import lower
from flowsim.circuit.noise_rules import NoiseRule, ReadoutRule
from flowsim.circuit.operations import Channel, Circuit, Composite, Gate, If, While, walk
from flowsim.codes import Code
from flowsim.config.experiment import load_experiment
from flowsim.errors import ConfigError
from tests.config.support import error, point, with_gates, write

aer = pytest.importorskip("qiskit_aer.noise")

FLIP = channels.named("bit_flip", 0.1)
H, CX = Gate("h", (0,)), Gate("cx", (2, 1))


def same_channel(operators, error):
    np.testing.assert_allclose(SuperOp(Kraus(list(operators))).data, SuperOp(error).data, atol=1e-12)


@pytest.mark.parametrize("p", [0, 0.13, 1])
def test_every_channel_matches_aer(p):
    for width in (1, 2, 3):
        same_channel(channels.named("depolarizing", p).on(width), aer.depolarizing_error(p, width))
    same_channel(channels.named("bit_flip", p), aer.pauli_error([("X", p), ("I", 1 - p)]))
    same_channel(channels.named("phase_flip", p), aer.pauli_error([("Z", p), ("I", 1 - p)]))
    same_channel(channels.named("amplitude_damping", p), aer.amplitude_damping_error(p))
    same_channel(channels.named("phase_damping", p), aer.phase_damping_error(p))


@pytest.mark.parametrize("times", [(50, 20, 7), (50, 70, 7), (50, 100, 7), (5e-5, 7e-5, 0), (1, 1, 1e4)])
def test_thermal_relaxation_matches_aer(times):
    same_channel(channels.thermal(*times), aer.thermal_relaxation_error(*times))


def test_kraus_operators_typed_to_seven_digits_preserve_the_trace_exactly():
    operators = channels.kraus([np.diag([1, 0.9486833]), np.array([[0, 0.3162278], [0, 0]])])
    np.testing.assert_allclose(sum(k.conj().T @ k for k in operators), np.eye(2), atol=1e-15)


@pytest.mark.parametrize(
    "build",
    [
        lambda: channels.named("depolarizing", 1.5),
        lambda: channels.named("bit_flip", -0.1),
        lambda: channels.named("phase_damping", float("nan")),
        lambda: channels.thermal(10, 21, 1),
        lambda: channels.thermal(0, 0, 1),
        lambda: channels.kraus([0.9 * np.eye(2)]),
        lambda: channels.kraus([np.eye(3)]),
        lambda: channels.kraus([]),
        lambda: ReadoutRule(0.1, 1.1),
        lambda: lower(Circuit(3, (H,)), [NoiseRule(("h",), channels.kraus([np.eye(4)]))]),
    ],
)
def test_what_is_not_physical_is_refused(build):
    with pytest.raises(ConfigError) as caught:
        build()
    assert caught.value.diagnostics[0].code == Code.CHANNEL


def written(operations, *rules):
    lowered = lower(Circuit(3, tuple(operations)), rules)
    return [
        (len(step.kraus), step.qubits) if isinstance(step, Channel) else getattr(step, "name", type(step))
        for step in walk(lowered.operations)
    ]


def test_rules_apply_in_order_and_a_narrow_channel_follows_each_qubit():
    rules = NoiseRule(("CNOT", "cx"), channels.named("depolarizing", 0.1)), NoiseRule(("cx", "h"), FLIP)
    assert written([CX, H], *rules) == ["cx", (16, (2, 1)), (2, (2,)), (2, (1,)), "h", (2, (0,))]


def test_a_rule_needs_all_of_a_gates_qubits_and_passes_over_controls():
    gates = [CX, Gate("cx", (0, 1)), Gate("cx", (0, 1), controls=(2,))]
    assert written(gates, NoiseRule(("cx",), FLIP, (0, 1))) == [
        "cx",
        "cx",
        (2, (0,)),
        (2, (1,)),
        "cx",
    ]


def test_a_rule_says_whether_it_looks_inside_a_defined_gate():
    gates = [Composite("Mine", (0,), (H, Composite("inner", (0,), (H,)))), H]
    flip = (2, (0,))
    assert written(gates, NoiseRule(("h",), FLIP, inside=False)) == ["h", "h", "h", flip]
    assert written(gates, NoiseRule(("h",), FLIP, inside=True)) == ["h", flip] * 3
    assert written(gates, NoiseRule(("inner",), FLIP, inside=True)) == ["h", "h", flip, "h"]
    assert written(gates, NoiseRule(("Mine",), FLIP)) == ["h", "h", flip, "h"]
    with pytest.raises(ConfigError, match="`h` also stands inside `Mine`"):
        written(gates, NoiseRule(("h",), FLIP))


def test_a_gate_with_controls_goes_by_its_name_in_the_table():
    gates = [Gate("x", (1,), controls=(2,)), Gate("cx", (0, 1), anticontrols=(2,)), Gate("x", (0,))]
    rules = [NoiseRule((name,), channels.named("depolarizing", 0.1)) for name in ("x", "cx", "toffoli")]
    assert written(gates, *rules) == ["x", (16, (2, 1)), "cx", (64, (2, 0, 1)), "x", (4, (0,))]


def test_operands_tell_a_gates_directions_apart():
    gates, wide = [Gate("cx", (0, 1)), Gate("cx", (1, 0))], channels.named("depolarizing", 0.1)
    rules = NoiseRule(("cx",), wide, operands=(0, 1)), NoiseRule(("cx",), FLIP, operands=(1, 0))
    assert written(gates, *rules) == ["cx", (16, (0, 1)), "cx", (2, (1,)), (2, (0,))]
    with pytest.raises(ConfigError, match="`operands`"):
        written(gates, NoiseRule(("cx",), wide, (0, 1)), NoiseRule(("cx",), FLIP, (1, 0)))


def test_a_listed_gate_that_is_never_followed_is_refused_unless_nothing_is_missed():
    assert written([H, CX], NoiseRule(("cx", "cz"), FLIP)).count("cx") == 1
    with pytest.raises(ConfigError, match="never follows `cz`: the circuit has `cx`"):
        written([H, CX], NoiseRule(("h", "cz"), FLIP))
    with pytest.raises(ConfigError, match=r"never follows `cx`: it acts on \[2, 1\]"):
        written([H, CX], NoiseRule(("h", "cx"), FLIP, (0, 1)))
    assert written([H, CX], NoiseRule(("h", "cz"), FLIP, optional=True)) == ["h", (2, (0,)), "cx"]


def channels_in(folder, statements, rule):
    write(folder, f"OPENQASM 3.0;\nqubit[3] q;\ngate layer a, b {{ x a; cx a, b; }}\n{statements}", "a.qasm")
    operations = point(
        folder, f"circuit: {{qasm: a.qasm}}\nnoise: [{{depolarizing: 0.1, {rule}}}]"
    ).circuit.operations
    return [step.qubits for step in walk(operations) if isinstance(step, Channel)]


@pytest.mark.parametrize(
    ("statements", "rule", "expected"),
    [
        ("ctrl @ x q[2], q[0];", "after: cx", [(2, 0)]),
        ("ctrl @ pow(3) @ x q[2], q[0];", "after: cx", [(2, 0)]),
        ("pow(0.5) @ x q[1]; inv @ x q[2];", "after: x", [(1,), (2,)]),
        ("inv @ pow(2) @ layer q[2], q[1];", "after: cx, inside: true", [(2, 1)] * 2),
        ("ctrl @ layer q[2], q[1], q[0];", "after: [cx, ccx], inside: true", [(2, 1), (2, 1, 0)]),
        ("cx q[0], q[1]; pow(999) @ layer q[2], q[1];", "after: cx, inside: false", [(0, 1)]),
        ("if (false) { ctrl @ z q[0], q[1]; }", "after: cz", []),
        ("h q[0]; cz q[0], q[1]; for int i in [1:0] { layer q[0], q[1]; }", "after: [h, cx]", [(0,)]),
    ],
)
def test_noise_follows_openqasms_modifiers_and_definitions(tmp_path, statements, rule, expected):
    assert channels_in(tmp_path, statements, rule) == expected


def test_noise_cannot_get_lost_in_a_power_that_is_one_matrix(tmp_path):
    with pytest.raises(ConfigError, match="a power of `layer` is one matrix"):
        channels_in(tmp_path, "cx q[0], q[1]; pow(999) @ layer q[2], q[1];", "after: cx, inside: true")


def test_noise_follows_gates_inside_qiskits_subcircuits_and_under_its_modifiers():
    inner, circuit = QuantumCircuit(2, name="inner"), QuantumCircuit(3)
    inner.cx(0, 1)
    circuit.append(inner.to_gate(), [2, 1])
    circuit.append(XGate().control(1, ctrl_state=0), [0, 1])
    circuit.append(AnnotatedOperation(XGate(), ControlModifier(1)), [0, 2])

    def followed(**inside):
        config = {"circuit": circuit, "noise": [{"after": "cx", "depolarizing": 0.1, **inside}]}
        operations = load_experiment(config).points[0].circuit.operations
        return [step.qubits for step in operations if isinstance(step, Channel)]

    assert followed(inside=True) == [(2, 1), (0, 1), (0, 2)]
    assert followed(inside=False) == [(0, 1), (0, 2)]
    with pytest.raises(ConfigError, match="inside `inner`"):
        followed()


@pytest.mark.parametrize(
    ("gates", "rest", "is_seen"),
    [
        ("{h: 0}", "outputs: {z: {expectation: Z1}}", False),
        ("{h: 0}", "outputs: {c: {counts: 9, qubits: 0}}", False),
        ("{measure: 0}", "outputs: {c: {counts: 9}}", False),
        ("{measure: all}", "outputs: {c: {probabilities: all, bits: 1}}", True),
        ("{h: 0}", "", True),
    ],
)
def test_a_readout_rule_must_reach_an_output(tmp_path, gates, rest, is_seen):
    text = with_gates(gates, 2, f"noise: [{{readout: 0.1, qubits: 1}}]\n{rest}")
    if is_seen:
        assert point(tmp_path, text).circuit.readout == ((0, 0), (0.1, 0.1))
    else:
        assert "changes no output" in error(tmp_path, text).message


def test_noise_stays_inside_conditions_and_loops():
    (loop,) = lower(
        Circuit(1, (While(Bits((0,)), (If(Bits((0,)), (), (H,)),)),)), [NoiseRule(("h",), FLIP)]
    ).operations
    assert [type(step) for step in loop.body[0].otherwise] == [Gate, Channel]


def test_every_rule_that_matches_nothing_is_reported_with_its_cause():
    rules = [NoiseRule(("cnto",), FLIP), NoiseRule(("cx",), FLIP, (1,)), NoiseRule(("z",), FLIP)]
    with pytest.raises(ConfigError) as caught:
        written([CX], *rules)
    assert [finding.help for finding in caught.value.diagnostics] == [
        "the circuit's gates are: cx",
        "`qubits` must hold all of a gate's qubits",
        "the circuit's gates are: cx",
    ]


def test_readout_rules_on_one_qubit_compose():
    readout = lower(Circuit(2, ()), [ReadoutRule(0.1, 0.2), ReadoutRule(0.3, 0.4, (1,))]).readout
    np.testing.assert_allclose(readout, [(0.1, 0.2), (0.1 * 0.6 + 0.9 * 0.3, 0.2 * 0.7 + 0.8 * 0.4)])
