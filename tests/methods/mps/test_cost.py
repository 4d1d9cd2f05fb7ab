"""A plan's bounds beside what runs really reach."""

import numpy as np
import pytest

from flowsim.circuit.operations import PAULI_ROTATION, UNITARY, Circuit, Gate
from flowsim.circuit.pauli import PauliSum
from flowsim.methods.method import Target
from flowsim.methods.mps.bounds import capped_bonds, profile_of
from flowsim.methods.mps.chain import Chain
from flowsim.methods.mps.cost import chain_cost
from flowsim.methods.mps.truncation import NO_CAP
from flowsim.methods.runner import Task
from flowsim.outputs.amplitudes import Amplitudes
from flowsim.outputs.counts import Counts
from flowsim.outputs.entropy import Entropy
from flowsim.outputs.expectation import Expectation
from flowsim.outputs.probabilities import Probabilities
from flowsim.records.plan import peak_bytes
from tests import oracle
from tests.methods.mps.support import brickwork, engine_on, evolved, evolved_by, ghz, limit
from tests.methods.support import settings_for


def planned(device, qubits, gates, request=None, **settings):
    """The rows of a plan that is given the least workspace."""
    circuit, requests = Circuit(qubits, tuple(gates)), {"output": request} if request else {}
    settings, target = settings_for("mps", workspace=0, **settings), Target(device.gpu, device.threads)
    return chain_cost(Task(circuit, requests), settings, target).allocations


def sparse_gates(qubits, count, rng):
    """Few enough that the bounds stay far below the largest possible bonds."""
    gates = [Gate("ry", (qubit,), (rng.uniform(1, 2),)) for qubit in range(qubits)]
    hub = int(rng.integers(qubits))
    for _ in range(count):
        gates.append(oracle.random_gate(qubits, rng))
        if rng.random() < 0.3:
            gates.append(Gate("swap", tuple(rng.permutation(qubits)[:2].tolist())))
    if rng.random() < 0.4:
        spokes = [qubit for qubit in rng.permutation(qubits).tolist() if qubit != hub]
        gates += [Gate(UNITARY, (hub, qubit), matrix=oracle.random_unitary(4, rng)) for qubit in spokes]
    return gates


@pytest.mark.parametrize("device_name", ["cpu"])
def test_no_bond_ever_passes_its_bound(device, monkeypatch):
    engine, record, slack = engine_on(device), Chain.record, []

    def checked(chain, site, dropped):
        slack.append(bounds[site + 1] / chain.bond(site + 1))
        record(chain, site, dropped)

    monkeypatch.setattr(Chain, "record", checked)
    for seed in range(40):
        gates = sparse_gates(14, seed % 7, np.random.default_rng(seed))
        bounds = capped_bonds(profile_of(Circuit(14, tuple(gates))).bits, NO_CAP)
        evolved_by(engine, 14, gates)
        assert min(slack, default=1) >= 1, seed
    assert min(slack) == 1


@pytest.mark.parametrize("device_name", ["cpu"])
def test_the_bound_is_tight_on_brickwork_and_on_a_ghz_state(device):
    for gates in (brickwork(20, 4), ghz(20)):
        bounds = capped_bonds(profile_of(Circuit(20, tuple(gates))).bits, NO_CAP)
        assert evolved(device, 20, gates).truncation.bonds == tuple(bounds[1:-1])


def readings(qubits):
    rng, everyone, some = np.random.default_rng(0), tuple(range(qubits)), (13, 2, 8, 5, 11, 7)
    strings = tuple(oracle.random_string(qubits, rng) for _ in range(60))
    rows = rng.integers(2, size=(300, qubits)).astype(np.uint8)
    words = tuple("".join(map(str, row)) for row in rows)
    return {
        "counts": (Counts(3000, qubits=everyone), lambda state: state.sample(everyone, 3000, rng)),
        "counts of some": (Counts(3000, qubits=some), lambda state: state.sample(some, 3000, rng)),
        "distribution": (Probabilities(None, qubits=some), lambda state: state.distribution(some, 1e-24)),
        "probabilities": (
            Probabilities(tuple(word[:6] for word in words), qubits=some),
            lambda state: state.probabilities(some, rows[:, :6]),
        ),
        "amplitudes": (Amplitudes(words), lambda state: state.amplitudes(rows)),
        "sum": (Expectation((PauliSum(strings, (1,) * 60),)), lambda state: state.expectations(strings)),
        "entropy of two": (Entropy(some[:2]), lambda state: state.entropy(some[:2])),
        "entropy of more": (Entropy((6, 7, 8, 9, 11)), lambda state: state.entropy((6, 7, 8, 9, 11))),
    }


def hold_to(device, rows):
    space = device.ledger.space
    scratch = peak_bytes([row for row in rows if row.scratch], space)
    return limit(device, peak_bytes(rows, space), scratch)


@pytest.mark.parametrize("reading", readings(16))
def test_an_output_fits_the_least_memory_that_its_plan_allows(device, reading):
    gates, (request, read) = brickwork(16, 7), readings(16)[reading]
    for settings in ({"max_bond": 5}, {"max_bond": 20, "precision": "single"}):
        ledger = hold_to(device, planned(device, 16, gates, request, **settings))
        state = evolved_by(engine_on(device, **settings), 16, gates)
        read(state)
        assert state.truncation.max_bond == settings["max_bond"]
        assert 0 < ledger.scratch_peak <= ledger.workspace_limit


@pytest.mark.parametrize("split", [{}, {"svd": "gesvd"}, {"cutoff": 0.0}], ids=str)
def test_wide_gates_fit_the_least_memory_that_their_plan_allows(device, split):
    rng = np.random.default_rng(0)
    for gate in (
        Gate("ccx", (3, 9, 6)),
        Gate(UNITARY, (5, 6, 7, 8, 10), matrix=oracle.random_unitary(32, rng)),
        Gate(PAULI_ROTATION, (2, 6, 7, 11), (0.7,), paulis="XYZX", controls=(4,)),
        Gate(UNITARY, (4, 9), matrix=oracle.random_unitary(4, rng), controls=(1, 6, 12)),
    ):
        gates = [*brickwork(14, 6), gate]
        ledger = hold_to(device, planned(device, 14, gates, max_bond=16, **split))
        evolved_by(engine_on(device, max_bond=16, **split), 14, gates).normalise()
        assert 0 < ledger.scratch_peak <= ledger.workspace_limit


@pytest.mark.parametrize("device_name", ["cpu"])
def test_memory_is_planned_in_proportion_to_the_qubits(device):
    small, middle, large = (
        peak_bytes(planned(device, qubits, brickwork(qubits, 6), max_bond=32), "host")
        for qubits in (100, 200, 400)
    )
    assert large - middle == pytest.approx(2 * (middle - small), rel=0.01)
