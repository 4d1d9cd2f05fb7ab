"""Shots that have parted, which the CPU finishes in a turned basis."""

import tracemalloc

import numpy as np
import pytest

from flowsim.circuit.operations import Gate
from flowsim.circuit.pauli import PauliString
from flowsim.devices.cpu import CpuDevice
from flowsim.methods.mps import sizes
from flowsim.methods.mps.reading.batched_sampling import Finisher
from tests.methods.mps.support import brickwork, evolved, limit

SHOTS = 20_000


@pytest.fixture
def batches(monkeypatch):
    """Those that left the shared walk. Each test is about them, so there must be some."""
    taken, add = [], Finisher.add
    monkeypatch.setattr(Finisher, "add", lambda self, batch: taken.append(batch.site) or add(self, batch))
    yield taken
    assert taken


@pytest.mark.parametrize("precision", ["double", "single"])
@pytest.mark.parametrize("qubits", [range(40), range(37, 3, -1), range(5, 38, 2)], ids=str)
def test_bits_and_their_correlations_are_those_of_a_truncated_state(batches, monkeypatch, qubits, precision):
    monkeypatch.setattr(sizes, "sweep_elements", lambda on_gpu: 2048)
    state = evolved(CpuDevice(2), 40, brickwork(40, 5), max_bond=3, precision=precision)
    drawn = state.sample(qubits, SHOTS, np.random.default_rng(0))
    signs = 1 - 2 * drawn.bits().astype(int)
    assert drawn.weights.sum() == SHOTS and len(np.unique(signs, axis=0)) == len(signs)
    assert len(batches) > sizes.SAMPLING_BATCHES
    for width in (1, 2, 3):
        runs = [list(range(first, first + width)) for first in range(len(qubits) - width + 1)]
        exact = state.expectations([PauliString(z=sum(1 << qubits[k] for k in run)) for run in runs])
        means = [drawn.weights @ signs[:, run].prod(axis=1) / SHOTS for run in runs]
        assert abs(exact).max() > 0.1
        np.testing.assert_allclose(means, exact, atol=4.5 / SHOTS**0.5)


@pytest.mark.parametrize("precision", ["double", "single"])
def test_no_shot_breaks_a_conserved_number_along_a_chain_too_long_for_a_float(batches, precision):
    qubits, rng = 2400, np.random.default_rng(0)
    gates = [Gate("x", (qubit,)) for qubit in range(0, qubits, 2)]
    for start in (0, 1):
        lefts = range(start, qubits - 1, 2)
        gates += [Gate("fsim", (left, left + 1), (rng.uniform(0.6, 1), 0.3)) for left in lefts]
    bits = evolved(CpuDevice(2), qubits, gates, precision=precision).sample(range(qubits), 2048, rng).bits()
    assert len(bits) == 2048 and (bits.sum(axis=1) == qubits // 2).all()


def test_the_shots_do_not_depend_on_the_threads(batches):
    states = [evolved(CpuDevice(threads), 40, brickwork(40, 6), max_bond=16) for threads in (1, 3)]
    one, three = (state.sample(range(40), SHOTS, np.random.default_rng(0)) for state in states)
    assert np.array_equal(one.packed, three.packed) and np.array_equal(one.weights, three.weights)


def test_the_ledger_counts_what_is_taken_and_gets_it_back(batches):
    device = CpuDevice(2)
    ledger = limit(device)
    state = evolved(device, 60, brickwork(60, 7), max_bond=32)
    state.normalise()
    before = ledger.held
    tracemalloc.start()
    try:
        state.sample(range(60), SHOTS, np.random.default_rng(0))
        _, taken = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert (ledger.peak - before) / 4 < taken < ledger.peak - before
    assert ledger.held <= before
