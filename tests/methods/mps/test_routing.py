"""The order of the qubits, and their travels, decide the cost and never show in a result."""

import numpy as np
import pytest

from flowsim.circuit.operations import Block, Gate
from flowsim.circuit.pauli import PauliString
from flowsim.methods.mps.layer import Splitter
from tests.methods.mps.support import brickwork, evolved, swap_test


def renamed(gates, names):
    return [gate._replace(qubits=tuple(names[qubit] for qubit in gate.qubits)) for gate in gates]


@pytest.fixture
def layers(monkeypatch):
    """The number of pairs in each layer that is split."""
    counts, split_layer = [], Splitter.split_layer

    def counted(splitter, tensors, values, pairs, rule):
        counts.append(len(pairs))
        return split_layer(splitter, tensors, values, pairs, rule)

    monkeypatch.setattr(Splitter, "split_layer", counted)
    return counts


def test_a_chain_with_shuffled_names_is_found_again(device):
    gates, names = brickwork(40, 4), np.random.default_rng(0).permutation(40).tolist()
    plain, shuffled = evolved(device, 40, gates), evolved(device, 40, renamed(gates, names))
    assert shuffled.truncation.max_bond == plain.truncation.max_bond == 16
    np.testing.assert_allclose(
        shuffled.expectations([PauliString(x=1 << name) for name in names]),
        plain.expectations([PauliString(x=1 << qubit) for qubit in range(40)]),
        atol=1e-10,
    )


def test_a_swap_test_of_wide_registers_keeps_small_bonds(device):
    angles = np.random.default_rng(0).uniform(0, 0.5, 60)
    state = evolved(device, 61, swap_test(angles))
    overlap = np.prod(np.cos((angles[:30] - angles[30:]) / 2) ** 2)
    assert state.expectations([PauliString(z=1)])[0] == pytest.approx(overlap, abs=1e-10)
    assert state.truncation.max_bond <= 8


def test_gates_written_one_by_one_are_split_as_whole_layers(device, layers):
    staircase = sorted(enumerate(brickwork(21, 4)), key=lambda item: item[1].qubits[0] + item[0] // 10)
    evolved(device, 21, [gate for _, gate in staircase])
    assert layers == [10] * 4


def test_gates_on_one_pair_take_one_split_and_a_distant_swap_none(device, layers):
    state = evolved(device, 30, [Gate("h", (3,)), Gate("cx", (3, 4)), Gate("t", (4,)), Gate("cz", (4, 3))])
    state.apply(Block([Gate("swap", (4, 29))]), {})
    assert layers == [1]
    assert sorted(state.distribution([3, 4, 29], 1e-9).bits().tolist()) == [[0, 0, 0], [1, 0, 1]]
