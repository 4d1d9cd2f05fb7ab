"""Shots from states too wide to list, where the backends draw and locate them."""

import numpy as np
import pytest
from scipy.stats import chisquare

from flowsim.circuit.operations import Block, Gate
from flowsim.methods.statevector.engine import VectorEngine, open_backend
from tests import oracle

QUBITS = 12


@pytest.fixture(params=["cpu", "emulated", pytest.param("gpu", marks=pytest.mark.gpu)])
def device_name(request):
    return request.param


@pytest.fixture
def sampled(device):
    """Draws counts by basis state, and gives the probabilities, most of which are 0."""
    gates = [Gate("ry", (qubit,), (1.2 + 0.1 * qubit,)) for qubit in range(6)]
    gates += [Gate("cx", (qubit, QUBITS - 1 - qubit)) for qubit in range(6)]
    state = VectorEngine(open_backend(device, "double")).start(QUBITS)
    state.apply(Block(gates), {})

    def counts(shots, seed):
        outcomes = state.sample(range(QUBITS), shots, np.random.default_rng(seed))
        keys = outcomes.packed.view(np.int64).ravel()
        assert len(set(keys.tolist())) == len(keys)
        return np.bincount(keys, outcomes.weights, 1 << QUBITS)

    return counts, abs(oracle.final_state(QUBITS, gates)) ** 2


@pytest.mark.parametrize(("shots", "repeats"), [(4000, 1), (257, 20), (3, 200)])
def test_counts_scatter_neither_more_nor_less_than_independent_shots(sampled, shots, repeats):
    counts, probabilities = sampled
    total = sum(counts(shots, seed) for seed in range(repeats))
    possible = probabilities > 1e-20
    assert total[possible].sum() == total.sum() == shots * repeats
    assert 1e-4 < chisquare(total[possible], probabilities[possible] * total.sum()).pvalue < 1 - 1e-4
