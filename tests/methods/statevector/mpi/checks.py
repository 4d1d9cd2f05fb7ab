"""The engine's tests that need ranks. `test_engine.py` starts them; on their own they are not collected."""

import gc
import signal

import numpy as np
import pytest

from flowsim.circuit.expression import Symbol
from flowsim.circuit.operations import PAULI_ROTATION, UNITARY, Block, Circuit, Gate
from flowsim.circuit.pauli import PauliString, PauliSum
from flowsim.errors import BudgetError, RunError
from flowsim.methods.runner import Settings
from flowsim.methods.statevector.method import StateVector
from flowsim.methods.statevector.mpi.cost import traffic_of
from flowsim.methods.statevector.mpi.engine import SpreadEngine
from flowsim.methods.statevector.mpi.launch import Launch, launch
from flowsim.methods.statevector.mpi.machines import own_gpu
from flowsim.methods.statevector.mpi.orders import rank_group
from flowsim.outputs.entropy import Entropy
from flowsim.outputs.expectation import Expectation
from flowsim.records.settings import AMPLITUDE_BYTES
from flowsim.runtime.stopping import Interrupted, signals_interrupt
from tests import oracle
from tests.methods import conformance
from tests.methods.statevector.mpi import on_ranks

WINDOW = 9
"""So small that a state of 13 qubits crosses in many windows."""
RANKS = (launch() or Launch(0, 1)).ranks


@pytest.fixture(params=["double", "single"])
def precision(request):
    return request.param


@pytest.fixture
def atol(precision):
    return {"double": 1e-12, "single": 5e-5}[precision]


@pytest.fixture
def engines(precision, device_name):
    settings = Settings(precision=precision, ranks=RANKS)
    return rank_group().make(on_ranks.open_with_small_windows, settings, device_name, WINDOW)


@pytest.fixture
def engine(engines):
    engine = SpreadEngine(engines)
    yield engine
    engine.close()


@pytest.fixture
def messages():
    rank_group().order(on_ranks.count_messages)
    rank_group().order(on_ranks.take_messages)
    return lambda: rank_group().order(on_ranks.take_messages)


@pytest.fixture
def cases(engine):
    """States with their oracle's vectors: narrower than the ranks, with idle qubits, and wide."""

    def each():
        rng = np.random.default_rng(11)
        for qubits, used, count in ((1, 1, 4), (3, 0, 0), (5, 5, 30), (13, 6, 20), (14, 14, 40)):
            gates = tilted(used, rng) + oracle.random_gates(used, count, rng)
            state = evolved(engine, qubits, gates)
            yield state, oracle.final_state(qubits, gates), qubits, rng
            state.close()

    return each()


def tilted(qubits, rng):
    return [Gate("u", (qubit,), tuple(rng.uniform(0, 3, 3))) for qubit in range(qubits)]


def evolved(engine, qubits, gates):
    state = engine.start(qubits)
    state.apply(Block(gates), {})
    return state


def vector_of(state, qubits):
    return state.amplitudes(oracle.all_bits(qubits))


@pytest.mark.parametrize("family", conformance.FAMILIES)
def test_ranks_give_the_true_answers(family, precision, device, tmp_path):
    if device.gpu:
        # As planning does: the ranks can only choose their GPUs together.
        rank_group().order(own_gpu)
    settings = Settings(precision=precision, ranks=RANKS, trajectories=50)
    assert conformance.check(StateVector(), settings, device, family, 0, tmp_path)


def test_random_blocks_one_after_another(engine, atol):
    rng = np.random.default_rng(RANKS)
    for qubits in (2, 3, 4, 6, 11, 12, 13):
        state, vector = engine.start(qubits), None
        for count in (0, 2, 5, 25):
            gates = oracle.random_gates(qubits, count, rng)
            state.apply(Block(gates), {})
            vector = oracle.final_state(qubits, gates, start=vector)
            np.testing.assert_allclose(vector_of(state, qubits), vector, atol=atol)
        state.close()


def test_gates_as_wide_as_the_whole_state(engine, atol):
    rng = np.random.default_rng(0)
    gates = [*tilted(4, rng), Gate(UNITARY, (2, 0, 3, 1), matrix=oracle.random_unitary(16, rng))]
    np.testing.assert_allclose(
        vector_of(evolved(engine, 4, gates), 4), oracle.final_state(4, gates), atol=atol
    )
    start = tilted(13, rng)
    rotation = Gate(PAULI_ROTATION, tuple(range(13)), (0.7,), paulis="XY" * 6 + "X")
    vector = oracle.final_state(13, start)
    turned = oracle.pauli_times(vector, PauliString.of(enumerate(rotation.paulis)))
    found = vector_of(evolved(engine, 13, [*start, rotation]), 13)
    np.testing.assert_allclose(found, np.cos(0.35) * vector - 1j * np.sin(0.35) * turned, atol=atol)


def test_a_block_runs_again_with_other_angles(engine, atol):
    gates = [Gate("rx", (qubit,), (Symbol("a"),)) for qubit in range(12)]
    gates += [Gate("rzz", (qubit, (qubit + 1) % 12), (Symbol("b"),)) for qubit in range(12)]
    block = Block(gates * 2)
    for values in ({"a": 0.3, "b": 1.1}, {"a": 0.0, "b": -2.0}, {"a": np.pi, "b": 0.4}):
        state = engine.start(12)
        state.apply(block, values)
        state.apply(block, values)
        np.testing.assert_allclose(vector_of(state, 12), oracle.final_state(12, gates * 4, values), atol=atol)


def test_diagonal_gates_controls_and_swaps_send_nothing(engine, messages, atol):
    rng = np.random.default_rng(1)
    top, below = 13, 12
    gates = [
        *tilted(14, rng),
        *(Gate("cp", (qubit, top), (0.1 * qubit,)) for qubit in range(13)),
        *(Gate("rzz", (qubit, below), (0.2,)) for qubit in (0, 5, top)),
        *(Gate("ccx", (top, below, qubit)) for qubit in range(12)),
        Gate("t", (top,)),
        Gate("cu", (below, 3), (0.1, 0.2, 0.3, 0.4), anticontrols=(top,)),
        Gate(PAULI_ROTATION, (top, 2, below), (0.3,), paulis="ZYZ"),
        Gate(UNITARY, (top, 4), matrix=np.diag(np.exp(1j * rng.random(4)))),
        Gate("swap", (0, top)),
    ]
    state = evolved(engine, 14, gates)
    state.expectations([PauliString(0b10, 1 << below | 1)])
    state.sample(range(14), 100, rng)
    assert messages() == [[]] * RANKS
    np.testing.assert_allclose(vector_of(state, 14), oracle.final_state(14, gates), atol=atol)


def test_the_planned_bytes_are_those_sent_and_go_in_bounded_messages(engine, messages, precision):
    rng = np.random.default_rng(2)
    gates = tilted(14, rng) + oracle.random_gates(14, 80, rng)
    strings = tuple(PauliString(1 << qubit, 0) for qubit in range(14))
    cuts = [Entropy(tuple(range(start, 14, 3))) for start in range(3)]
    state = evolved(engine, 14, gates)
    state.expectations(strings)
    for cut in cuts:
        state.entropy(cut.qubits)
    requests = Expectation((PauliSum(strings, (1.0,) * 14),)), *cuts
    planned = traffic_of(Circuit(14, tuple(gates)), requests, RANKS)
    assert planned.exchanges > 3
    for sent in messages():
        assert sum(sent) == planned.amplitudes * AMPLITUDE_BYTES[precision]
        assert max(sent) == AMPLITUDE_BYTES[precision] << WINDOW


@pytest.mark.gpu
@pytest.mark.parametrize("device_name", ["gpu"])
def test_windows_can_go_straight_from_gpu_arrays(engine, engines, atol):
    rng = np.random.default_rng(7)
    gates = tilted(13, rng) + oracle.random_gates(13, 40, rng)
    rank_group().order(on_ranks.send_from_managed_memory, engines, True)
    try:
        found = vector_of(evolved(engine, 13, gates), 13)
    finally:
        rank_group().order(on_ranks.send_from_managed_memory, engines, False)
    assert "_staging" not in vars(engines.value.link)
    np.testing.assert_allclose(found, oracle.final_state(13, gates), atol=atol)


def test_shots_do_not_depend_on_what_else_was_read(engine):
    rng = np.random.default_rng(3)
    state = evolved(engine, 14, tilted(14, rng) + oracle.random_gates(14, 30, rng))
    before = state.sample(range(14), 500, np.random.default_rng(5))
    state.expectations([oracle.random_string(14, rng) for _ in range(6)])
    for start in range(3):
        state.entropy(range(start, 14, 3))
    after = state.sample(range(14), 500, np.random.default_rng(5))
    np.testing.assert_array_equal(before.packed, after.packed)
    np.testing.assert_array_equal(before.weights, after.weights)


def test_the_norm_does_not_drift(engine, atol):
    state = evolved(engine, 12, tilted(12, np.random.default_rng(4)))
    layer = [Gate("rx", (qubit,), (0.01,)) for qubit in range(3)] + [Gate("cz", (0, 11)), Gate("cx", (1, 2))]
    block = Block(layer * 320)
    for _ in range(20):
        state.apply(block, {})
    assert state.expectations([PauliString()])[0] == pytest.approx(1, abs=max(atol / 50, 1e-11))


@pytest.mark.parametrize("precision", ["double"])
def test_a_failure_in_mid_exchange_reaches_rank_0_and_all_go_on(engine, engines, atol):
    rng = np.random.default_rng(5)
    gates = tilted(14, rng) + oracle.random_gates(14, 80, rng)
    faults = [
        (
            RANKS - 1,
            ValueError("no such luck"),
            RunError,
            f"rank {RANKS - 1} failed with ValueError: no such luck",
        ),
        (1, MemoryError(), BudgetError, "rank 1 ran out of memory"),
        (0, KeyError("own"), KeyError, "own"),
    ]
    for rank, fault, kind, message in faults:
        rank_group().order(on_ranks.fail_in_turn, engines, rank, 12, fault)
        with pytest.raises(kind, match=message):
            evolved(engine, 14, gates)
    np.testing.assert_allclose(
        vector_of(evolved(engine, 14, gates), 14), oracle.final_state(14, gates), atol=atol
    )


@pytest.mark.parametrize("rank", [0, RANKS - 1])
def test_a_signal_to_any_rank_stops_rank_0_between_transfers(rank):
    with pytest.raises(Interrupted, match="terminated"), signals_interrupt():
        rank_group().order(on_ranks.signal_rank, rank, signal.SIGTERM)
        rank_group().order(on_ranks.kept_objects)
    assert len(rank_group().order(on_ranks.kept_objects)) == RANKS


@pytest.mark.parametrize("precision", ["double"])
def test_every_rank_gives_back_its_share_and_forgets_old_blocks(engine, engines):
    gc.collect()
    kept = rank_group().order(on_ranks.kept_objects)
    state = evolved(engine, 16, tilted(16, np.random.default_rng(6)))
    share = (16 << 16) // RANKS
    assert all(share <= held < share + (1 << 20) for held in rank_group().order(on_ranks.held_bytes, engines))
    state.close()
    engine.close()
    del state
    assert rank_group().order(on_ranks.held_bytes, engines) == [0] * RANKS
    assert rank_group().order(on_ranks.kept_objects) == kept
