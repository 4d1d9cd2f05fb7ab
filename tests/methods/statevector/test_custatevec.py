"""What cuStateVec adds to the shared protocol suite."""

import importlib.util
from contextlib import closing

import numpy as np
import pytest

from flowsim.circuit.expression import Symbol
from flowsim.circuit.operations import UNITARY, Block, Gate
from flowsim.circuit.pauli import PauliString
from flowsim.devices.cpu import CpuDevice
from flowsim.errors import BudgetError
from flowsim.methods.runner import Settings
from flowsim.methods.statevector import sampling, sizes
from flowsim.methods.statevector.compile.structure import Structure
from flowsim.methods.statevector.custatevec.binding import operators
from flowsim.methods.statevector.custatevec.cost import sampler_bytes
from flowsim.methods.statevector.method import StateVector
from tests import oracle
from tests.commands import flowsim, write_config

SETTINGS = Settings("cuquantum")
PHASES = [
    Gate("global_phase", (), (0.3,)),
    Gate("global_phase", (), (0.5,), controls=(1,)),
    Gate("global_phase", (), (0.7,), anticontrols=(2, 0)),
    Gate("global_phase", (), (Symbol("t"),), controls=(3,), anticontrols=(1,)),
]


@pytest.fixture(params=[pytest.param("gpu", marks=pytest.mark.gpu)])
def device_name(request):
    if not importlib.util.find_spec("cuquantum"):
        pytest.skip("needs cuQuantum")
    return request.param


@pytest.fixture
def engine(device):
    with closing(StateVector().engine(SETTINGS, device)) as engine:
        yield engine


def hadamards(qubits):
    return [Gate("h", (qubit,)) for qubit in range(qubits)]


def vector_of(state, qubits):
    return state.amplitudes(oracle.all_bits(qubits))


def test_the_operators_for_the_updater_do_what_the_gates_do():
    gates, values = [*oracle.random_gates(6, 300, np.random.default_rng(3)), *PHASES], {"t": 1.1}
    lowered = []
    for entries, targets, controls, wanted in operators(Structure(gates), values):
        assert entries.flags.c_contiguous and entries.dtype == np.complex128
        assert targets or not controls, "the updater needs a target"
        ones, zeros = (tuple(np.compress(np.equal(wanted, bit), controls).tolist()) for bit in (1, 0))
        matrix = np.diag(entries) if entries.ndim == 1 else entries
        lowered.append(Gate(UNITARY, targets, (), ones, zeros, matrix=matrix))
    np.testing.assert_allclose(
        oracle.final_state(6, lowered), oracle.final_state(6, gates, values), atol=1e-12
    )


def test_diagonal_gates_go_to_the_updater_as_diagonals():
    gates = [Gate("rzz", (0, 1), (0.3,)), Gate("cz", (0, 1)), Gate("cx", (0, 1))]
    assert [one.entries.shape for one in operators(Structure(gates), {})] == [(4,), (2,), (2, 2)]


def test_the_cpu_is_refused():
    with pytest.raises(BudgetError, match="needs an NVIDIA GPU"):
        StateVector().engine(SETTINGS, CpuDevice())


def test_the_plan_counts_the_library_and_needs_no_gpu(tmp_path):
    config = write_config(tmp_path, "circuit: {generator: quantum_volume, qubits: 28, depth: 8}")
    native, library = (
        flowsim("plan", config, "--machine", "h100", "--set", f"engine={name}", "--json", expect=0).json
        for name in ("native", "cuquantum")
    )
    rows = {row["name"]: row["bytes"] for row in library["points"][0]["allocations"]}
    assert rows["state"] == 16 << 28 and rows["cuStateVec"] > 0
    assert (
        library["points"][0]["memory"]["device"]["planned"]
        > native["points"][0]["memory"]["device"]["planned"]
    )


def test_phases_wide_matrices_and_many_controls(engine):
    rng, qubits = np.random.default_rng(5), 13
    gates = [*hadamards(qubits), *PHASES, *oracle.random_gates(qubits, 30, rng)]
    for width in (7, 10):
        targets = tuple(rng.permutation(qubits)[:width].tolist())
        gates.append(Gate(UNITARY, targets, matrix=oracle.random_unitary(1 << width, rng)))
        gates.append(Gate(UNITARY, targets, matrix=np.diag(np.exp(1j * rng.normal(size=1 << width)))))
    gates += [Gate("ry", (4,), (0.4,), controls=(0, 1, 2, 3, 12), anticontrols=(5, 6, 7, 8, 9))]
    gates += [Gate("swap", (0, 12)), Gate("swap", (0, 5))]
    block = Block(gates)
    for values in ({"t": 0.2}, {"t": 1.9}):
        state = engine.start(qubits)
        state.apply(block, values)
        np.testing.assert_allclose(
            vector_of(state, qubits), oracle.final_state(qubits, gates, values), atol=1e-12
        )
        state.close()


def test_a_long_run_in_single_precision_keeps_its_norm(device):
    gates = oracle.random_gates(8, 100, np.random.default_rng(2))
    with closing(StateVector().engine(Settings("cuquantum", "single"), device)) as engine:
        state = engine.start(8)
        state.apply(Block(gates * 100), {})
        assert state.expectations([PauliString()])[0] == pytest.approx(1, abs=2e-5)


def test_shots_in_several_batches_from_a_state_of_any_norm(engine, monkeypatch, tmp_path):
    monkeypatch.setattr(sampling, "BATCH_SHOTS", 3000)
    vector = np.zeros(1 << 16, complex)
    vector[[5, 40_000, 65_535]] = 3, 4j, 12
    np.save(tmp_path / "start.npy", vector)
    outcomes = engine.start(16, tmp_path / "start.npy").sample(range(16), 16_900, np.random.default_rng(0))
    counts = dict(zip((outcomes.bits() @ (1 << np.arange(16))).tolist(), outcomes.weights, strict=True))
    assert counts == pytest.approx({5: 900, 40_000: 1600, 65_535: 14_400}, abs=5 * 46)


def test_more_strings_than_one_batch(engine):
    rng = np.random.default_rng(4)
    gates, strings = oracle.random_gates(5, 40, rng), [oracle.random_string(5, rng) for _ in range(2500)]
    state, vector = engine.start(5), oracle.final_state(5, gates)
    state.apply(Block(gates), {})
    expected = [oracle.expectation(vector, string) for string in strings]
    np.testing.assert_allclose(state.expectations(strings), expected, atol=1e-12)


@pytest.mark.parametrize(
    ("qubits", "shots"), [(12, 4000), (15, 30_000), (18, 200_000), (26, 10), (26, 1 << 20)]
)
def test_the_sampler_fits_its_planned_workspace(engine, device, qubits, shots):
    state = engine.start(qubits)
    state.apply(Block(hadamards(qubits)), {})
    device.ledger.workspace_limit = (
        sampler_bytes(qubits, shots) + sizes.sampling(shots, qubits, True)[1].bytes
    )
    held = device.ledger.peak = device.ledger.held
    assert state.sample(range(qubits), shots, np.random.default_rng(0)).weights.sum() == shots
    assert device.ledger.peak > held


def test_a_copy_past_the_budget_is_refused_before_it_is_made(engine, device):
    state = engine.start(22)
    held = device.ledger.held
    assert held >= 16 << 22
    device.ledger.limit = held + (8 << 22)
    with pytest.raises(BudgetError, match="a state vector of 22 qubits needs"):
        state.copy()
    assert device.ledger.held == held


def test_a_state_that_the_card_cannot_hold_is_a_memory_error(engine, device):
    held = device.ledger.held
    with pytest.raises(MemoryError, match="could not allocate 1 TiB"):
        engine.start(36)
    assert device.ledger.held == held
    state = engine.start(3)
    state.apply(Block(hadamards(3)), {})
    np.testing.assert_allclose(vector_of(state, 3), 8**-0.5)


@pytest.mark.parametrize(
    ("name", "changes"),
    [
        ("ghz", []),
        ("teleport", []),
        ("teleport", ["method=density_matrix"]),
        ("noisy_ghz", ["sweep={method: [density_matrix, statevector]}"]),
        ("qaoa_landscape", []),
        ("h2_vqe", []),
        ("ising_quench", ["method=statevector"]),
    ],
)
def test_the_examples_meet_their_expected_values(device_name, pytestconfig, tmp_path, name, changes):
    config = pytestconfig.rootpath / "configs" / f"{name}.yaml"
    options = [word for change in ["engine=cuquantum", *changes] for word in ("--set", change)]
    points = flowsim("run", config, *options, "--out", tmp_path / "run", "--json", expect=0).json["points"]
    assert {(point["engine"], point["device"]) for point in points} == {("cuquantum", "gpu:0")}
    assert all(point["memory"]["device"]["peak"] <= point["memory"]["device"]["planned"] for point in points)
