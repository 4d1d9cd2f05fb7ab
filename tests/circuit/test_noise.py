import numpy as np
import pytest
from qiskit.quantum_info import Kraus, SuperOp

from flowsim.circuit import channels
from flowsim.circuit.expression import Bits
from flowsim.circuit.noise import NoiseRule, ReadoutRule, lower
from flowsim.circuit.operations import Channel, Circuit, Composite, Gate, If, While, walk
from flowsim.codes import Code
from flowsim.errors import ConfigError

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
    assert written(gates, NoiseRule(("cx",), FLIP, frozenset({0, 1}))) == [
        "cx",
        "cx",
        (2, (0,)),
        (2, (1,)),
        "cx",
    ]


def test_a_defined_gate_is_one_unit():
    gates = [Composite("Mine", (0,), (H, H)), H]
    assert written(gates, NoiseRule(("h",), FLIP)) == ["h", "h", "h", (2, (0,))]
    assert written(gates, NoiseRule(("Mine",), FLIP)) == ["h", "h", (2, (0,)), "h"]


def test_noise_stays_inside_conditions_and_loops():
    (loop,) = lower(
        Circuit(1, (While(Bits((0,)), (If(Bits((0,)), (), (H,)),)),)), [NoiseRule(("h",), FLIP)]
    ).operations
    assert [type(step) for step in loop.body[0].otherwise] == [Gate, Channel]


def test_every_rule_that_matches_nothing_is_reported_with_its_cause():
    rules = [NoiseRule(("cxx",), FLIP), NoiseRule(("cx",), FLIP, frozenset({1})), NoiseRule(("z",), FLIP)]
    with pytest.raises(ConfigError) as caught:
        written([CX], *rules)
    assert [finding.help for finding in caught.value.diagnostics] == [
        "did you mean `cx`?",
        "`qubits` must hold all of a gate's qubits",
        "the circuit's gates are: cx",
    ]


def test_readout_rules_on_one_qubit_compose():
    readout = lower(Circuit(2, ()), [ReadoutRule(0.1, 0.2), ReadoutRule(0.3, 0.4, frozenset({1}))]).readout
    np.testing.assert_allclose(readout, [(0.1, 0.2), (0.1 * 0.6 + 0.9 * 0.3, 0.2 * 0.7 + 0.8 * 0.4)])
