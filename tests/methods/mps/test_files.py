"""Saved chains as initial states: sound ones in any gauge, and damaged ones."""

import numpy as np
import pytest

from flowsim.circuit.io.state_files import dense_vector
from flowsim.errors import ConfigError
from tests import oracle
from tests.methods.mps.support import brickwork, engine_on, evolved, fidelity, vector_of

GATES = [*brickwork(6, 6), *oracle.random_gates(6, 10, np.random.default_rng(0))]
VECTOR = oracle.final_state(6, GATES)


@pytest.fixture
def arrays(device, tmp_path):
    with np.load(evolved(device, 6, GATES).save(tmp_path / "saved")) as saved:
        return dict(saved)


def test_equal_states_give_equal_files_that_hold_the_global_phase(device, tmp_path):
    first, second = (evolved(device, 6, GATES).save(tmp_path / name) for name in ("a.1", "a.2"))
    assert first != second and first.read_bytes() == second.read_bytes()
    np.testing.assert_allclose(dense_vector(first), VECTOR, atol=1e-12)


def test_a_chain_in_any_gauge_is_loaded(device, tmp_path, arrays):
    turn = np.random.default_rng(0).normal(size=(len(arrays["tensor_3"]),) * 2)
    arrays["tensor_2"] = arrays["tensor_2"] @ turn
    arrays["tensor_3"] = np.tensordot(np.linalg.inv(turn), arrays["tensor_3"], 1)
    np.savez_compressed(tmp_path / "mine.npz", **arrays)
    state = engine_on(device).start(6, tmp_path / "mine.npz")
    np.testing.assert_allclose(vector_of(state, 6), VECTOR, atol=1e-10)
    assert not state.truncated


@pytest.mark.parametrize("name", ["saved.npz", "vector.npy"])
def test_what_a_cap_cuts_from_an_initial_state_is_accounted_for(device, tmp_path, arrays, name):
    np.save(tmp_path / "vector.npy", VECTOR)
    state = engine_on(device, max_bond=4).start(6, tmp_path / name)
    assert state.truncated
    assert state.truncation.fidelity_estimate == pytest.approx(fidelity(state, VECTOR))


@pytest.mark.parametrize("device_name", ["cpu"])
@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda arrays: arrays.pop("tensor_5"), "a tensor for each"),
        (lambda arrays: arrays.update(qubits=np.zeros(6, int)), "each qubit once"),
        (lambda arrays: arrays.update(tensor_2=arrays["tensor_2"][1:]), "`tensor_2` has the shape"),
        (lambda arrays: arrays.update(tensor_2=arrays["tensor_2"] * np.nan), "not finite"),
        (lambda arrays: arrays.update(tensor_2=arrays["tensor_2"] * 2), "its norm is 2,"),
        (lambda arrays: arrays.update(tensor_2=arrays["tensor_2"] * 0), "its norm is 0,"),
        (lambda arrays: arrays.update(tensor_2=arrays["tensor_2"].astype(object)), "array of numbers"),
        (lambda arrays: arrays.update(tensor_9=arrays.pop("tensor_2")), "tensor_2"),
    ],
)
def test_a_damaged_chain_is_refused_with_the_cause(device, tmp_path, arrays, change, cause):
    change(arrays)
    np.savez(tmp_path / "bad.npz", **arrays)
    with pytest.raises(ConfigError, match=f"bad.npz cannot be used as a state: .*{cause}"):
        engine_on(device).start(6, tmp_path / "bad.npz")


@pytest.mark.parametrize("device_name", ["cpu"])
def test_a_cut_off_file_and_one_of_another_width_are_refused(device, tmp_path, arrays):
    saved = tmp_path / "saved.npz"
    with pytest.raises(ConfigError, match="it has 6 qubits, and the circuit 7"):
        engine_on(device).start(7, saved)
    saved.write_bytes(saved.read_bytes()[:-100])
    with pytest.raises(ConfigError, match="not a zip file"):
        engine_on(device).start(6, saved)
