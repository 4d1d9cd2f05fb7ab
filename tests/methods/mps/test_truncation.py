"""The account of a truncated state, beside its true fidelity."""

import numpy as np
import pytest

from flowsim.circuit.operations import Gate
from tests import oracle
from tests.methods.mps.support import brickwork, engine_on, evolved, evolved_by, fidelity, ghz, trotter


@pytest.mark.parametrize("max_bond", [6, 12, 20])
def test_the_estimate_tracks_the_true_fidelity_on_random_circuits(device, max_bond):
    engine = engine_on(device, max_bond=max_bond)
    for seed in range(4):
        gates = brickwork(12, 7 + seed, seed)
        state = evolved_by(engine, 12, gates)
        true, account = fidelity(state, oracle.final_state(12, gates)), state.truncation
        assert state.truncated and account.max_bond == max_bond
        assert account.fidelity_bound <= true < 1 - 1e-4
        # The errors of the splits are nearly orthogonal, so the logarithms agree to within a share.
        assert np.log(account.fidelity_estimate) == pytest.approx(np.log(true), rel=0.2)


@pytest.mark.parametrize(("steps", "angle", "max_bond"), [(100, 0.02, 2), (150, 0.03, 4), (60, 0.1, 8)])
def test_the_bound_holds_on_small_trotter_steps_where_the_estimate_is_far_off(device, steps, angle, max_bond):
    gates = trotter(8, steps, angle)
    state = evolved(device, 8, gates, max_bond=max_bond)
    true, account = fidelity(state, oracle.final_state(8, gates)), state.truncation
    assert 0 < account.fidelity_bound <= true
    assert 1 - account.fidelity_estimate < (1 - true) / 3


@pytest.mark.parametrize(
    "settings", [{"max_bond": 3}, {"cutoff": 1e-3}, {"cutoff": 1e-7, "precision": "single"}]
)
def test_the_bound_holds_for_any_gates_on_any_qubits(device, settings):
    engine = engine_on(device, **settings)
    for seed in range(12):
        rng = np.random.default_rng(seed)
        gates = [*trotter(7, 2, 0.3), *oracle.random_gates(7, 4 + seed, rng)]
        state = evolved_by(engine, 7, gates)
        rounding = 1e-5 if "precision" in settings else 1e-12
        assert state.truncation.fidelity_bound <= fidelity(state, oracle.final_state(7, gates)) + rounding


def test_one_cut_is_accounted_for_exactly(device):
    state = evolved(device, 2, [Gate("ry", (0,), (1.0,)), Gate("cx", (0, 1))], max_bond=1)
    account, kept = state.truncation, np.cos(0.5) ** 2
    assert account.discarded_weight == pytest.approx(1 - kept)
    assert (account.fidelity_estimate, account.fidelity_bound) == pytest.approx((kept, kept))


def test_one_schmidt_value_stays_whatever_the_cutoff(device):
    state = evolved(device, 6, brickwork(6, 4), cutoff=1.0)
    assert state.truncation.max_bond == 1
    assert state.probabilities(range(6), oracle.all_bits(6)).sum() == pytest.approx(1)


def test_a_cap_that_is_only_reached_truncates_nothing(device):
    state = evolved(device, 40, ghz(40), max_bond=2)
    assert not state.truncated
    assert (state.truncation.max_bond, state.truncation.fidelity_bound) == (2, pytest.approx(1))


@pytest.mark.parametrize("svd", ["auto", "gram", "gesvd"])
def test_a_schmidt_value_below_the_gram_matrixs_rounding_is_kept(device, svd):
    """Its weight is 1e-15, and it lies among 32 values of weight 1/32."""
    scramble = [gate._replace(qubits=(1 + gate.qubits[0], 1 + gate.qubits[1])) for gate in brickwork(10, 10)]
    faint = [Gate("ry", (0,), (2 * 1e-15**0.5,)), Gate("cx", (0, 11))]
    state = evolved(device, 12, [*faint, *scramble, Gate("cz", (5, 6))], svd=svd, cutoff=1e-20)
    assert state.probabilities([0, 11], np.ones((1, 2), np.uint8))[0] == pytest.approx(1e-15, rel=1e-3, abs=0)
    assert not state.truncated
