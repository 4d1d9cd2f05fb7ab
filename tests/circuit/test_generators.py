import json
from pathlib import Path

import numpy as np
import pytest

from flowsim.circuit.generators import GENERATORS, haar
from tests.oracle import final_state

FROZEN = json.loads(Path(__file__).with_name("generators.json").read_text())
"""For 8 qubits, depth 5 and seed 7: the number of gates, and the first four amplitudes. Never change it."""
RANDOM = [name for name, generator in GENERATORS.items() if generator.default_depth]


def gates(name, *arguments):
    return GENERATORS[name].circuit(*arguments).operations


def written(name, *arguments):
    return " ".join(f"{gate.name}{''.join(map(str, gate.qubits))}" for gate in gates(name, *arguments))


@pytest.mark.parametrize("name", GENERATORS)
def test_generators_are_frozen(name):
    made = gates(name, 8, 5, 7)
    amplitudes = np.array(FROZEN[name]["amplitudes"]) @ [1, 1j]
    assert len(made) == FROZEN[name]["gates"]
    assert np.allclose(final_state(8, made)[:4], amplitudes, atol=1e-12, rtol=0)


@pytest.mark.parametrize("name", GENERATORS)
@pytest.mark.parametrize("qubits", [1, 2, 3, 7])
def test_any_width_gives_a_valid_circuit(name, qubits):
    assert np.linalg.norm(final_state(qubits, gates(name, qubits, 3, 0))) == pytest.approx(1)


@pytest.mark.parametrize("name", RANDOM)
def test_the_seed_changes_a_random_circuit(name):
    assert not np.allclose(final_state(7, gates(name, 7, 6, 1)), final_state(7, gates(name, 7, 6, 2)))


def test_ghz_and_bv_give_their_known_states():
    assert np.allclose(final_state(3, gates("ghz", 3))[[0, 7]], 0.5**0.5)
    assert np.allclose(final_state(4, gates("bv", 4))[[0b0111, 0b1111]], [0.5**0.5, -(0.5**0.5)])


def test_qft_is_the_fourier_transform_with_qubit_0_highest():
    def turned(vector):
        return vector.reshape((2,) * 4).T.ravel()

    start = np.random.default_rng(0).normal(size=16).astype(complex)
    assert np.allclose(turned(final_state(4, gates("qft", 4), start=start)), np.fft.ifft(turned(start)) * 4)


def test_layers_have_their_stated_pattern():
    assert written("variational", 4, 1) == "ry0 ry1 ry2 ry3 cz01 cz23 ry0 ry1 ry2 ry3 cz12 cz03"
    assert written("brickwork", 5, 2) == "unitary01 unitary23 unitary12 unitary34"
    assert written("supremacy", 4, 2).replace("ry", "sx") == "h0 h1 h2 h3 cz12 t0 t3 cz01 sx2 h0 h1 h2 h3"
    assert [word for word in written("random_grid", 8, 4).split() if "fsim" in word] == [
        f"fsim{pair}" for pair in ("06", "17", "01", "23", "45", "12", "34", "67")
    ]
    layer = gates("quantum_volume", 6, 2)[3:]
    assert sorted(qubit for gate in layer for qubit in gate.qubits) == list(range(6))


def test_random_gates_are_haar_unitaries():
    matrices = haar(0, "test", 20_000, 4)
    assert np.abs(matrices @ matrices.conj().transpose(0, 2, 1) - np.eye(4)).max() < 2e-15
    # Under the Haar measure the trace has mean 0, and the moments |tr|² and |tr|⁴ are 1 and 2.
    traces = np.trace(matrices, axis1=1, axis2=2)
    moments = [abs(traces.mean()), np.mean(abs(traces) ** 2), np.mean(abs(traces) ** 4) / 2]
    assert moments == pytest.approx([0, 1, 1], abs=0.06)
