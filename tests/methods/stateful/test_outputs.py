import numpy as np
import pytest

from flowsim.circuit.expression import Apply, Symbol
from flowsim.circuit.operations import Circuit, Gate, If, Measure, Reset, Snapshot
from flowsim.circuit.pauli import PauliString, PauliSum
from flowsim.outputs.amplitudes import Amplitudes
from flowsim.outputs.counts import Counts
from flowsim.outputs.entropy import Entropy
from flowsim.outputs.expectation import Expectation
from flowsim.outputs.probabilities import Probabilities
from flowsim.outputs.state import SavedState
from tests import oracle
from tests.methods.stateful import support
from tests.methods.stateful.support import METHODS, Spy, bit, cx, h, observable, run, run_raw, ry, x


def test_every_output_of_a_plain_circuit_comes_from_one_evolution(tmp_path, device):
    gates = oracle.random_gates(4, 30, np.random.default_rng(1))
    vector, spy = oracle.final_state(4, gates), Spy()
    energy = PauliSum((PauliString(3, 6), PauliString(), PauliString(3, 6)), (Symbol("a"), 1.5, 2.0))
    requests = {
        "counts": Counts(50_000, bits=(0, 1, 2, 3)),
        "pair": Probabilities(None, qubits=(3, 0)),
        "energy": Expectation((energy,)),
        "amplitudes": Amplitudes(("1000", "0110")),
        "entropy": Entropy((1, 2)),
        "state": SavedState(),
    }
    circuit = Circuit(4, (*gates, Measure(3, 0), Measure(0, 2), Measure(3, 3)), 4)
    outputs = run(circuit, requests, device=device, wrap=spy, folder=tmp_path, values={"a": 0.5})
    pair = oracle.density_matrix(vector, (3, 0)).diagonal().real
    truth = {f"{k & 1}{k >> 1}": chance for k, chance in enumerate(pair)}
    support.assert_distribution(outputs["pair"].value, truth)
    support.assert_counts(outputs["counts"].value, {f"{a}0{b}{a}": p for (a, b), p in truth.items()}, 50_000)
    assert outputs["energy"].value == pytest.approx(1.5 + 2.5 * oracle.expectation(vector, PauliString(3, 6)))
    assert outputs["amplitudes"].value["0110"] == pytest.approx([vector[6].real, vector[6].imag])
    assert outputs["amplitudes"].value["1000"] == pytest.approx([vector[1].real, vector[1].imag])
    weights = np.linalg.eigvalsh(oracle.density_matrix(vector, (1, 2)))
    assert outputs["entropy"].value == pytest.approx(-weights @ np.log2(weights))
    np.testing.assert_allclose(np.load(tmp_path / outputs["state"].value), vector, atol=1e-12)
    assert (spy.starts, len(spy.blocks)) == (1, 1)


@pytest.mark.parametrize("method", METHODS)
def test_a_time_series_is_one_evolution_of_one_block(method, tmp_path):
    step = (ry(0, 0.3), Snapshot("unused"), Gate("id", (1,)), Snapshot("step"))
    circuit, spy = Circuit(2, (*step * 6, x(1), Measure(0, 0)), 1), Spy()
    requests = {
        "z": observable("Z0", "Z1", at="step"),
        "ones": Probabilities(("1",), bits=(0,), at="step"),
        "counts": Counts(10, qubits=(1,), at="step"),
        "A/b": SavedState(at="step"),
    }
    outputs = run(circuit, requests, method, wrap=spy, folder=tmp_path)
    angles = 0.3 * np.arange(1, 7)
    np.testing.assert_allclose(outputs["z"].value, np.stack([np.cos(angles), np.ones(6)], axis=1))
    np.testing.assert_allclose([one["1"] for one in outputs["ones"].value], np.sin(angles / 2) ** 2)
    assert outputs["counts"].value == [{"0": 10}] * 6
    assert {tmp_path / path for path in outputs["A/b"].value} == set((tmp_path / "arrays").iterdir())
    assert (len(set(outputs["A/b"].value)), spy.starts, len(spy.blocks), len(set(spy.blocks))) == (6, 1, 6, 1)


def test_sweep_points_share_their_blocks():
    circuit, spy = Circuit(1, (ry(0, Apply("*", (2, Symbol("t")))),)), Spy()
    found = [run(circuit, {"z": observable("Z0")}, values={"t": t}, wrap=spy)["z"].value for t in (0.1, 0.2)]
    assert found == pytest.approx(np.cos([0.2, 0.4])) and len(set(spy.blocks)) == 1


@pytest.mark.parametrize("method", METHODS)
def test_readout_error_follows_the_qubit_that_each_bit_came_from(method):
    operations = (x(0), Measure(0, 0), Reset(0), Measure(1, 2))
    circuit = Circuit(2, operations, 3, readout=((0.1, 0.2), (0.3, 0.4)))
    bits = (0, 1, 2)
    requests = {
        "all": Probabilities(None, bits=bits),
        "some": Probabilities(("101", "010"), bits=bits),
        "counts": Counts(10**6, bits=bits),
        "qubits": Probabilities(None, qubits=(0, 1)),
        "z": observable("Z1"),
    }
    outputs = run(circuit, requests, method)
    truth = {"100": 0.8 * 0.7, "101": 0.8 * 0.3, "000": 0.2 * 0.7, "001": 0.2 * 0.3}
    assert outputs["all"].value == pytest.approx(truth)
    assert outputs["some"].value == pytest.approx({"101": 0.24, "010": 0})
    support.assert_counts(outputs["counts"].value, truth, 10**6)
    assert outputs["qubits"].value == pytest.approx({"00": 0.63, "01": 0.27, "10": 0.07, "11": 0.03})
    assert outputs["z"].value == pytest.approx(1)


@pytest.mark.parametrize("method", METHODS)
def test_a_condition_sees_the_bit_as_it_was_misread(method):
    operations = (Measure(0, 0), If(bit(0), (x(1),)), Measure(1, 1))
    circuit = Circuit(2, operations, 2, readout=((0.25, 0), (0, 0)))
    found = run(circuit, {"all": Probabilities(None, bits=(0, 1))}, method)["all"].value
    assert found == pytest.approx({"00": 0.75, "11": 0.25})


def test_readout_error_on_a_wide_register():
    ghz = (h(0), *(cx(k, k + 1) for k in range(69)))
    qubits = tuple(range(70))
    requests = {"ends": Probabilities(("0" * 70,), qubits=qubits), "counts": Counts(4000, qubits=qubits)}
    outputs = run(Circuit(70, ghz, readout=((0.01, 0.01),) * 70), requests, "mps")
    chance = 0.99**70 / 2
    assert outputs["ends"].value["0" * 70] == pytest.approx(chance)
    assert outputs["counts"].value["1" * 70] == pytest.approx(4000 * chance, abs=5 * 28)


def test_truncation_labels_only_what_it_touched_and_is_averaged_over_branches():
    entangle = (ry(1, 1.0), cx(1, 2))
    circuit = Circuit(3, (ry(0, 1.0), Measure(0, 0), Snapshot("early"), If(bit(0), entangle)), 1)
    requests = {"early": observable("Z1", at="early"), "late": observable("Z1")}
    result = run_raw(circuit, requests, "mps", max_bond=1)
    assert [output.accuracy for output in result.outputs.values()] == ["exact", "truncated"]
    lost = np.sin(0.5) ** 2
    assert result.truncation.discarded_weight == pytest.approx(lost * lost)
    assert result.truncation.fidelity_estimate == pytest.approx(1 - lost * lost)
    assert result.truncation.fidelity_bound == pytest.approx(1 - lost)
