import numpy as np
import pytest

from flowsim.circuit.expression import Symbol
from flowsim.circuit.operations import PAULI_ROTATION, UNITARY, Block, Gate
from flowsim.circuit.pauli import PauliString
from flowsim.errors import BudgetError, ConfigError
from flowsim.methods.mps import sizes
from tests import oracle
from tests.methods.mps.support import brickwork, engine_on, evolved, evolved_by, ghz, trotter, vector_of

# A split may drop the weight 1e-16 (1e-12 in single), which is 1e-8 (1e-6) of an amplitude.
TOLERANCE = {"double": 1e-8, "single": 2e-5}


def marginal(vector, qubits):
    return oracle.density_matrix(vector, qubits).diagonal().real


def as_array(outcomes):
    dense = np.zeros(1 << outcomes.width)
    indices = outcomes.bits().astype(int) @ (1 << np.arange(outcomes.width))
    assert len(set(indices.tolist())) == len(indices)
    dense[indices] = outcomes.weights
    return dense


def von_neumann(vector, qubits):
    weights = np.linalg.eigvalsh(oracle.density_matrix(vector, qubits))
    weights = weights[weights > 1e-18]
    return -weights @ np.log2(weights)


def check_every_output(state, vector, rng, tolerance):
    qubits = vector.size.bit_length() - 1
    some = rng.permutation(qubits)[: rng.integers(1, qubits + 1)].tolist()
    strings = [PauliString(), *(oracle.random_string(qubits, rng) for _ in range(12))]
    checks = [
        (lambda: state.expectations(strings), [oracle.expectation(vector, string) for string in strings]),
        (lambda: state.density_matrix(some[:3]), oracle.density_matrix(vector, some[:3])),
        (lambda: state.probabilities(some, oracle.all_bits(len(some))), marginal(vector, some)),
        (lambda: as_array(state.distribution(some, 1e-24)), marginal(vector, some)),
        (lambda: state.entropy(some), von_neumann(vector, some)),
        (lambda: vector_of(state, qubits), vector),
    ]
    # Each output restores only the part of the canonical form that it needs, so their order matters.
    for index in rng.permutation(len(checks)):
        np.testing.assert_allclose(checks[index][0](), checks[index][1], atol=tolerance)


@pytest.mark.parametrize(("precision", "svd"), [("double", "auto"), ("double", "gram"), ("single", "auto")])
def test_any_gates_on_any_qubits_match_the_oracle(device, precision, svd):
    engine = engine_on(device, precision=precision, svd=svd)
    for seed in range(16):
        rng = np.random.default_rng(seed)
        qubits = 1 + seed % 8
        gates = oracle.random_gates(qubits, 25, rng)
        state = evolved_by(engine, qubits, gates)
        check_every_output(state, oracle.final_state(qubits, gates), rng, TOLERANCE[precision])
        assert not state.truncated


@pytest.mark.parametrize("max_bond", [None, 3])
def test_operators_between_blocks_leave_every_output_true_to_the_state(device, max_bond):
    engine = engine_on(device, max_bond=max_bond)
    for seed in range(6):
        rng, qubits = np.random.default_rng(seed), 7
        state, vector = engine.start(qubits), oracle.final_state(qubits, [])
        for _ in range(6):
            gates = oracle.random_gates(qubits, 5, rng)
            state.apply(Block(gates), {})
            vector = (
                vector_of(state.copy(), qubits) if max_bond else oracle.final_state(7, gates, start=vector)
            )
            targets = rng.permutation(qubits)[: 1 if max_bond else rng.integers(1, 3)].tolist()
            np.testing.assert_allclose(
                state.density_matrix(targets), oracle.density_matrix(vector, targets), atol=1e-8
            )
            operator = oracle.random_unitary(1 << len(targets), rng)
            operator[rng.integers(2)] *= rng.choice([0, 0.5])
            operator /= np.linalg.norm(oracle.apply_matrix(vector, operator, targets))
            state.apply_operator(operator, targets)
            vector = oracle.apply_matrix(vector, operator, targets)
        check_every_output(state, vector, rng, 1e-8)


def test_a_truncated_state_is_normalised_and_its_outputs_agree_with_it(device):
    for seed in range(4):
        gates = brickwork(10, 9, seed)
        vector = vector_of(evolved(device, 10, gates, max_bond=5), 10)
        assert np.linalg.norm(vector) == pytest.approx(1, abs=1e-12)
        check_every_output(evolved(device, 10, gates, max_bond=5), vector, np.random.default_rng(seed), 1e-10)


@pytest.mark.parametrize("qubits", [[0, 1, 2, 3, 4, 5, 6], [5, 2], [6, 1, 3, 4, 0], [3, 4]])
@pytest.mark.parametrize("shots", [30, 20_000])
def test_samples_follow_the_returned_state(device, monkeypatch, qubits, shots):
    monkeypatch.setattr(sizes, "sweep_elements", lambda on_gpu: 64)
    state, rng = evolved(device, 7, brickwork(7, 6), max_bond=4), np.random.default_rng(1)
    rounds = 20 if shots < 100 else 1
    counts = sum(as_array(state.sample(qubits, shots, rng)) for _ in range(rounds))
    expected = rounds * shots * marginal(vector_of(state, 7), qubits)
    assert counts.sum() == rounds * shots
    assert np.all(abs(counts - expected) < 5 * np.sqrt(expected) + 2)


def test_a_trillion_shots_cost_no_more_than_their_distinct_outcomes(device):
    state = evolved(device, 130, ghz(130))
    for qubits in (range(130), [129, 0], range(3, 130, 2)):
        counts = state.sample(list(qubits), 10**12, np.random.default_rng(0))
        assert sorted(counts.bits().sum(axis=1)) == [0, len(qubits)]
        np.testing.assert_allclose(counts.weights, 5e11, atol=5 * 5e5)


def test_an_impossible_outcome_of_some_qubits_is_not_listed(device):
    scramble = [gate._replace(qubits=(1 + gate.qubits[0], 1 + gate.qubits[1])) for gate in brickwork(4, 3)]
    gates = [
        *ghz(6),
        *scramble,
        *(Gate(name, (qubit,)) for qubit in (0, 5) for name in ("h", "t", "tdg", "h")),
    ]
    assert sorted(evolved(device, 6, gates).distribution([0, 5], 1e-24).bits().tolist()) == [[0, 0], [1, 1]]


def test_too_many_outcomes_are_refused_without_listing_them(device):
    state = evolved(device, 60, [Gate("h", (qubit,)) for qubit in range(60)])
    with pytest.raises(BudgetError, match="ask for `counts`"):
        state.distribution(list(range(60)), 1e-24)


def test_amplitudes_far_below_the_range_of_single_precision_survive(device):
    state = evolved(device, 400, [Gate("h", (qubit,)) for qubit in range(400)], precision="single")
    assert state.amplitudes(np.ones((1, 400), np.uint8))[0] * 2.0**200 == pytest.approx(1, rel=1e-4)


def test_a_long_pauli_sum_is_the_same_in_one_sweep_or_in_many(device, monkeypatch):
    gates, rng = brickwork(6, 5), np.random.default_rng(0)
    strings = [oracle.random_string(6, rng) for _ in range(150)] * 2
    vector = oracle.final_state(6, gates)
    expected = [oracle.expectation(vector, string) for string in strings]
    state = evolved(device, 6, gates)
    np.testing.assert_allclose(state.expectations(strings), expected, atol=1e-12)
    monkeypatch.setattr(sizes, "sweep_elements", lambda on_gpu: 100)
    np.testing.assert_allclose(state.expectations(strings), expected, atol=1e-12)


def test_wide_controls_and_rotations_take_no_wide_matrix(device):
    everyone = tuple(range(80))
    gates = [
        Gate(PAULI_ROTATION, everyone, (0.6,), paulis="X" * 80),
        Gate("ry", (80,), (1.0,), controls=everyone),
    ]
    state = evolved(device, 81, gates)
    bits = np.array([[0] * 81, [1] * 80 + [0], [1] * 81], np.uint8)
    expected = [np.cos(0.3), -1j * np.sin(0.3) * np.cos(0.5), -1j * np.sin(0.3) * np.sin(0.5)]
    np.testing.assert_allclose(state.amplitudes(bits), expected, atol=1e-12)
    assert state.truncation.max_bond == 2


def test_a_controlled_matrix_on_scattered_targets(device):
    rng = np.random.default_rng(3)
    gate = Gate(UNITARY, (6, 0, 3), matrix=oracle.random_unitary(8, rng), controls=(5,), anticontrols=(1,))
    gates = [*brickwork(7, 2), gate, Gate("global_phase", (), (0.7,), controls=(0, 2, 4, 6))]
    np.testing.assert_allclose(
        vector_of(evolved(device, 7, gates), 7), oracle.final_state(7, gates), atol=1e-12
    )


def test_a_block_is_bound_to_new_values_each_time(device):
    gates = [Gate("h", (0,)), Gate("crx", (0, 2), (Symbol("t"),)), Gate("rzz", (1, 2), (0.4,))]
    block, engine = Block(gates), engine_on(device)
    for angle in (0.0, 1.1, np.pi):
        state = engine.start(3)
        state.apply(block, {"t": angle})
        np.testing.assert_allclose(
            vector_of(state, 3), oracle.final_state(3, gates, {"t": angle}), atol=1e-12
        )


def test_a_copy_and_its_original_go_their_own_ways(device):
    first, second = brickwork(6, 4), [Gate("cx", (0, 5)), Gate("swap", (1, 4))]
    state = evolved(device, 6, first)
    other = state.copy()
    other.apply(Block(second), {})
    np.testing.assert_allclose(vector_of(state, 6), oracle.final_state(6, first), atol=1e-12)
    state.close()
    np.testing.assert_allclose(vector_of(other, 6), oracle.final_state(6, first + second), atol=1e-12)


def test_entropy_of_a_scattered_set_leaves_the_state_alone(device):
    gates, chosen = trotter(12, 6, 0.4), [0, 2, 5, 7, 8, 11]
    state = evolved(device, 12, gates, max_bond=12)
    vector, account = vector_of(state, 12), state.truncation
    assert state.entropy(chosen) == pytest.approx(von_neumann(vector, chosen), abs=1e-8)
    assert state.truncation == account


def test_an_entropy_that_would_need_a_huge_bond_is_refused(device, monkeypatch):
    monkeypatch.setattr("flowsim.methods.mps.reading.entropy.sorting_bond", lambda bond: 16)
    pairs = [gate for left in range(0, 40, 2) for gate in (Gate("h", (left,)), Gate("cx", (left, left + 1)))]
    state = evolved(device, 40, pairs)
    assert state.entropy(list(range(21))) == pytest.approx(1)
    with pytest.raises(ConfigError, match="in another order"):
        state.entropy(list(range(0, 40, 2)))
