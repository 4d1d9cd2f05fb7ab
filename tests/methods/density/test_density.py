from contextlib import closing

import numpy as np
import pytest

from flowsim.circuit import channels
from flowsim.circuit.expression import Symbol
from flowsim.circuit.gates import GATES
from flowsim.circuit.operations import Block, Channel, Circuit, Gate, If, Measure
from flowsim.devices.cpu import CpuDevice
from flowsim.methods.stateful.protocol import MixedState
from flowsim.outputs.entropy import Entropy
from flowsim.outputs.state import SavedState
from tests import oracle
from tests.methods.stateful import support
from tests.methods.stateful.support import Spy, bit, h, observable, run, ry
from tests.methods.support import engine_of

TOLERANCE = {"double": 1e-12, "single": 2e-5}


@pytest.fixture
def engine(device):
    with closing(engine_of("density_matrix", device)) as engine:
        yield engine


def noisy_steps(qubits, rng):
    gates = oracle.random_gates(qubits, 12, rng)
    return (
        *map(h, range(qubits)),
        *(one for gate in gates for one in (gate, support.random_channel(qubits, rng))),
    )


@pytest.mark.parametrize("precision", TOLERANCE)
@pytest.mark.parametrize("seed", range(5))
def test_every_reading_of_a_noisy_state_matches_the_oracle(seed, precision, device):
    rng, atol = np.random.default_rng(seed), TOLERANCE[precision]
    steps = noisy_steps(4, rng)
    truth = support.true_density(4, steps)
    with closing(engine_of("density_matrix", device, precision=precision)) as engine:
        state = engine.start(4)
        assert isinstance(state, MixedState)
        state.apply_noisy(steps, {})
        np.testing.assert_allclose(state.density_matrix(range(4)), truth, atol=atol)
        reduced = np.einsum("abcdAbcD->daDA", truth.reshape((2,) * 8)).reshape(4, 4)
        np.testing.assert_allclose(state.density_matrix([3, 0]), reduced, atol=atol)
        strings = [oracle.random_string(4, rng) for _ in range(30)]
        means = [support.true_mean(truth, string) for string in strings]
        np.testing.assert_allclose(state.expectations(strings), means, atol=atol)
        chances = reduced.diagonal().real
        np.testing.assert_allclose(state.probabilities([3, 0], oracle.all_bits(2)), chances, atol=atol)
        for outcomes, total, slack in (
            (state.distribution([3, 0], 0), 1, atol),
            (state.sample([3, 0], 10**8, rng), 1e8, 3e-4),
        ):
            found = np.bincount(outcomes.bits() @ [1, 2], outcomes.weights / total, 4)
            np.testing.assert_allclose(found, chances, atol=slack)
        weights = np.linalg.eigvalsh(reduced).clip(1e-300)
        assert state.entropy([3, 0]) == pytest.approx(-weights @ np.log2(weights), abs=100 * atol)


def test_every_gate_is_conjugated_with_its_angles_still_symbolic(engine):
    values = {"a": 0.4, "b": -1.3, "c": 2.2, "d": 0.9}
    gates = [Gate("u", (k,), (k + 1, 2, 3)) for k in range(5)]
    for spec in GATES.values():
        gates.append(
            Gate(spec.name, tuple(range(spec.qubits)), tuple(map(Symbol, values))[: len(spec.params)])
        )
    state, vector = engine.start(5), oracle.final_state(5, gates, values)
    state.apply(Block(gates), values)
    np.testing.assert_allclose(state.density_matrix(range(5)), np.outer(vector, vector.conj()), atol=1e-12)


def test_depolarizing_of_three_qubits(engine):
    steps = (
        *oracle.random_gates(4, 20, np.random.default_rng(0)),
        Channel((3, 0, 2), channels.Depolarizing(0.3).on(3)),
    )
    state = engine.start(4)
    state.apply_noisy(steps, {})
    np.testing.assert_allclose(state.density_matrix(range(4)), support.true_density(4, steps), atol=1e-12)


def test_it_saves_a_matrix_and_starts_from_one_or_from_a_vector(engine, tmp_path):
    rng = np.random.default_rng(2)
    steps = noisy_steps(3, rng)
    state = engine.start(3)
    state.apply_noisy(steps, {})
    path, truth = state.save(tmp_path / "mixed"), support.true_density(3, steps)
    np.testing.assert_allclose(np.load(path), truth, atol=1e-12)
    np.testing.assert_allclose(engine.start(3, path).density_matrix(range(3)), truth, atol=1e-12)
    vector = oracle.random_unitary(8, rng)[0]
    np.save(tmp_path / "pure.npy", vector)
    pure = engine.start(3, tmp_path / "pure.npy")
    np.testing.assert_allclose(pure.density_matrix(range(3)), np.outer(vector, vector.conj()), atol=1e-12)
    assert pure.entropy(range(3)) == pytest.approx(0, abs=1e-12)


def test_state_and_entropy_sum_over_the_branches_of_a_condition(tmp_path):
    operations = (ry(0, 1.0), Measure(0, 0), If(bit(0), (ry(1, 2.0),)), h(0))
    requests, device = {"state": SavedState(), "entropy": Entropy((1,))}, CpuDevice()
    outputs = run(Circuit(2, operations, 1), requests, "density_matrix", folder=tmp_path, device=device)
    truth = support.true_density(2, operations)
    np.testing.assert_allclose(np.load(tmp_path / outputs["state"].value), truth, atol=1e-12)
    weights = np.linalg.eigvalsh(np.einsum("abcb->ac", truth.reshape((2,) * 4)))
    assert outputs["entropy"].value == pytest.approx(-weights @ np.log2(weights))
    assert device.ledger.peak > device.ledger.held == 0


def test_a_measurement_that_nobody_reads_does_not_branch():
    rounds, spy = [step for k in range(40) for step in (ry(0, 0.3), Measure(0, k))], Spy()
    output = run(Circuit(6, (*rounds, h(0)), 40), {"x": observable("X0")}, "density_matrix", wrap=spy)["x"]
    assert (output.value, output.accuracy, spy.most_alive) == (pytest.approx(np.cos(0.3) ** 40), "exact", 1)
