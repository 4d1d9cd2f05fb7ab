"""Noise models, held to Aer; and noise after delays, resets and measurements."""

import json
import math
import random

import numpy as np
import pytest
from qiskit import QuantumCircuit, qasm3, transpile
from qiskit.circuit import Parameter
from qiskit.circuit.library import RXGate, XGate
from qiskit.providers.fake_provider import GenericBackendV2
from qiskit.quantum_info import DensityMatrix, random_quantum_channel
from qiskit_aer import AerSimulator, noise

import flowsim
from flowsim.circuit.io.noise_files import parse_noise_model
from flowsim.circuit.io.objects import as_file
from flowsim.circuit.noise import lower
from flowsim.circuit.noise_rules import ModelRule
from flowsim.circuit.operations import Circuit, Gate

BACKEND = GenericBackendV2(4, ["ecr", "id", "rz", "sx", "x"], coupling_map=[[0, 1], [2, 1], [2, 3]], seed=5)


def scheduled():
    circuit = QuantumCircuit(4)
    circuit.ry(0.7, 0)
    circuit.h(3)
    for pair in ((0, 1), (1, 2), (3, 2), (0, 3)):
        circuit.cx(*pair)
        circuit.rx(0.4, pair[1])
    return transpile(circuit, BACKEND, scheduling_method="asap", seed_transpiler=1)


def by_aer(circuit, model):
    circuit = circuit.copy()
    circuit.save_density_matrix()
    simulator = AerSimulator(method="density_matrix", noise_model=model, enable_truncation=False)
    return np.asarray(simulator.run(circuit).result().data()["density_matrix"])


def density(circuit, rules, **keys):
    config = {
        "circuit": circuit,
        "noise": rules,
        "outputs": {"o": {"state": True}},
        "method": "density_matrix",
    }
    return flowsim.evaluate(config | keys)["o"].value[0]


def value(gates, rules, output, **keys):
    config = {"circuit": {"qubits": 2, "gates": gates}, "noise": rules, "outputs": {"o": output}}
    return flowsim.evaluate(config | keys)["o"].value[0]


@pytest.mark.parametrize("source", ["model", "backend", "warm model"])
def test_a_scheduled_circuit_has_aers_density_matrix(source):
    circuit = scheduled()
    model = noise.NoiseModel.from_backend(BACKEND, temperature=80 * (source == "warm model"))
    assert "delay" in circuit.count_ops()
    found = density(circuit, BACKEND if source == "backend" else model)
    np.testing.assert_allclose(found, by_aer(circuit, model), atol=1e-9, rtol=0)


def test_files_of_a_circuit_and_of_properties_give_the_same(tmp_path):
    properties = json.loads(as_file(BACKEND).content)
    dt = properties.pop("dt")
    (tmp_path / "properties.json").write_text(json.dumps(properties))
    (tmp_path / "c.qasm").write_text(qasm3.dumps(scheduled()))
    circuit, rule = {"file": tmp_path / "c.qasm"}, {"model": tmp_path / "properties.json"}
    with pytest.raises(flowsim.ConfigError, match="counted in `dt`"):
        density(circuit, [rule])
    expected = by_aer(scheduled(), noise.NoiseModel.from_backend(BACKEND))
    np.testing.assert_allclose(density(circuit, [rule | {"dt": f"{dt} s"}]), expected, atol=1e-9, rtol=0)


def test_a_model_that_lost_its_idle_noise_is_pointed_out(tmp_path):
    path = tmp_path / "model.json"
    path.write_text(json.dumps(noise.NoiseModel.from_backend(BACKEND).to_dict(serializable=True)))
    (warning,) = flowsim.load({"circuit": scheduled(), "noise": [{"model": path}]}).warnings
    assert warning.code.name == "IDLE_NOISE"


def handmade():
    model = noise.NoiseModel()
    model.add_all_qubit_quantum_error(noise.pauli_error([("XI", 0.1), ("ZY", 0.05), ("II", 0.85)]), "cx")
    model.add_quantum_error(noise.QuantumError(random_quantum_channel(4, rank=3, seed=1)), "cx", [1, 0])
    model.add_all_qubit_quantum_error(noise.coherent_unitary_error(RXGate(0.2).to_matrix()), ["h", "mine"])
    model.add_quantum_error(noise.reset_error(0.1, 0.2), "x", [2])
    model.add_all_qubit_quantum_error(noise.pauli_error([("X", 0.2), ("I", 0.8)]), ["reset", "sx"])
    return model


def test_errors_keep_their_directions_their_order_of_qubits_and_their_labels():
    circuit = QuantumCircuit(3)
    circuit.h([0, 1, 2])
    circuit.t(0)
    for pair in ((0, 1), (1, 0), (2, 1)):
        circuit.cx(*pair)
    circuit.x([1, 2])
    circuit.append(XGate(label="mine"), [2])
    circuit.append(XGate(label="ideal"), [2])
    circuit.reset(0)
    np.testing.assert_allclose(density(circuit, handmade()), by_aer(circuit, handmade()), atol=1e-12)


def test_readout_is_by_qubit_and_an_error_of_measure_acts_before_it():
    model = noise.NoiseModel()
    model.add_all_qubit_readout_error([[0.9, 0.1], [0.2, 0.8]])
    model.add_readout_error([[1, 0], [0.4, 0.6]], [1], warnings=False)
    model.add_quantum_error(noise.pauli_error([("X", 0.5), ("I", 0.5)]), "measure", [1])
    found = value([{"measure": "all"}], model, {"probabilities": "all"})
    assert found == pytest.approx({"00": 0.63, "01": 0.27, "10": 0.07, "11": 0.03})


@pytest.mark.parametrize("scale", [0, 0.5, 1, 3])
def test_a_scale_multiplies_pauli_errors_and_times(scale):
    model = noise.NoiseModel()
    model.add_quantum_error(noise.depolarizing_error(0.1, 1), "x", [0])
    model.add_quantum_error(noise.thermal_relaxation_error(10, 20, 1), "x", [1])
    found = value([{"x": "all"}], [{"model": model, "scale": scale}], {"expectation": {"each": "z"}})
    assert found == pytest.approx([0.1 * scale - 1, 1 - 2 * math.exp(-0.1 * scale)], abs=1e-12)


@pytest.mark.parametrize(
    ("gates", "rules", "words"),
    [
        ([{"h": 0}], BACKEND, "transpile"),
        ([{"ecr": [1, 0]}], BACKEND, r"no `ecr` on \[1, 0\]"),
        ([{"y": 0}], handmade(), "matches no gate"),
        ([{"cx": [0, 1]}], [{"model": handmade(), "scale": 9}], "smaller `scale`"),
        ([{"h": 0}, {"measure": 0}], [{"after": ["h", "measure"], "bit_flip": 0.1}], "readout"),
        ([{"h": 0}], [{"after": "h", "thermal": {"t1": 1, "t2": 1}}], "no duration"),
        ([{"delay": 0}], [{"after": "delay", "thermal": {"t1": 1, "t2": 1}}], "how long"),
        ([{"delay": 0, "duration": "1 us"}], [{"after": "delay", "thermal": {"t1": 1, "t2": 1}}], "unit"),
        ([{"h": 0}], [{"after": "h", "pauli": {"X": 0.6, "Z": 0.6}}], "add up"),
        ([{"h": 0}], [{"after": "h", "pauli": {"X": 0.1, "ZZ": 0.1}}], "a letter for each"),
    ],
)
def test_noise_that_would_be_missed_or_guessed_is_refused(gates, rules, words):
    with pytest.raises(flowsim.ConfigError, match=words):
        value(gates, rules, {"expectation": "Z0"})


def test_a_pauli_channel_follows_the_bit_order():
    rules, each = [{"after": "cx", "pauli": {"XI": 0.1, "ZZ": 0.3}}], {"expectation": {"each": "z"}}
    assert value([{"cx": [1, 0]}], rules, each) == pytest.approx([1, 0.8])
    assert value([{"cx": [1, 0]}], rules, each, bit_order="zero_right") == pytest.approx([0.8, 1])


def test_a_delay_relaxes_for_its_own_time_and_does_nothing_without_noise():
    rules = [{"after": "delay", "thermal": {"t1": "50 us", "t2": "30 us"}}]
    gates, times = [{"x": 0}, {"delay": 0, "duration": "t us"}], np.array([0, 10, 80])
    config = {
        "parameters": {"t": 0},
        "circuit": {"qubits": 1, "gates": gates},
        "outputs": {"z": {"expectation": "Z0"}},
    }
    circuit = QuantumCircuit(1)
    circuit.x(0)
    circuit.delay(Parameter("t"), 0, "us")
    for own in (config, config | {"circuit": circuit}):
        assert flowsim.evaluate(own | {"noise": rules}, {"t": times})["z"].value == pytest.approx(
            1 - 2 * np.exp(-times / 50)
        )
        assert flowsim.evaluate(own, {"t": times})["z"].value == pytest.approx([-1] * 3)


def test_noise_after_a_measurement_reaches_the_next_one_and_leaves_a_final_one_final():
    gates = [{"h": 1}, {"measure": "all"}, {"measure": 0}]
    rules = [{"after": "measure", "bit_flip": 0.2}]
    assert value(gates, rules, {"probabilities": "all", "bits": [0]}) == pytest.approx({"0": 0.8, "1": 0.2})
    assert value(gates, rules, {"expectation": "X1"}) == pytest.approx(1)


def test_an_error_as_an_instruction_is_a_channel():
    circuit = QuantumCircuit(1)
    circuit.h(0)
    circuit.append(error := noise.amplitude_damping_error(0.3), [0])
    expected = DensityMatrix.from_label("+").evolve(error.to_quantumchannel())
    np.testing.assert_allclose(density(circuit, []), expected.data, atol=1e-12)


@pytest.mark.parametrize("source", [handmade(), GenericBackendV2(2, seed=1)], ids=["model", "properties"])
def test_a_damaged_model_gives_noise_or_a_located_error(source):
    rng, text, endings = random.Random(1), as_file(source).content.decode(), set()
    circuit = Circuit(2, (Gate("cx", (0, 1)), Gate("cx", (1, 0)), Gate("sx", (0,))))
    for _ in range(400):
        at = rng.choice([at for at, letter in enumerate(text) if letter in '0123"['])
        damaged = text[:at] + rng.choice(["-1", "9", "", "[", "1e999", "null", '"x', "[]"]) + text[at + 1 :]
        try:
            lowered = lower(circuit, [ModelRule(parse_noise_model(damaged, "m"))])
            assert all(np.isfinite(step.kraus).all() for step in lowered.operations if hasattr(step, "kraus"))
            endings.add(True)
        except flowsim.ConfigError:
            endings.add(False)
    assert endings == {True, False}
