"""Holds the pure states of each engine to the oracle, in sizes that span tiles and windows."""

import numpy as np
import pytest

from flowsim.circuit.gates import PAULI
from flowsim.circuit.operations import Block, Gate
from flowsim.circuit.pauli import PauliString
from tests import oracle
from tests.methods.support import ENGINES, engine_of

# Single precision rounds at 1e-7 a gate. An MPS may also drop a weight of its default cutoff at each split.
TOLERANCE = {"double": 1e-10, "single": 5e-5}
MPS_TOLERANCE = {"double": 1e-7, "single": 2e-4}


WAYS = [
    pytest.param((method, engine, device), id=f"{method}-{engine}-{device}", marks=marks)
    for method in ("statevector", "mps")
    for engine, device, marks in ENGINES
] + [pytest.param(("statevector", "native", "emulated"), id="statevector-native-emulated")]


@pytest.fixture(params=WAYS)
def way(request):
    return request.param


@pytest.fixture
def device_name(way):
    return way[2]


@pytest.fixture(params=["double", "single"])
def precision(request):
    return request.param


@pytest.fixture
def engine(way, precision, device):
    engine = engine_of(way[0], device, engine=way[1], precision=precision)
    yield engine
    engine.close()


@pytest.fixture
def atol(way, precision):
    return (MPS_TOLERANCE if way[0] == "mps" else TOLERANCE)[precision]


@pytest.fixture
def cases(engine, way, device_name):
    """States with their oracle's vectors: tiny, entangled, with idle qubits, and wide."""

    def each():
        rng = np.random.default_rng(7)
        wide = (18, 17, 25) if way[0] == "statevector" and device_name != "emulated" else (14, 13, 15)
        for qubits, used, count in ((1, 1, 4), (3, 0, 0), (6, 6, 40), (9, 5, 20), wide):
            gates = [Gate("ry", (qubit,), (rng.uniform(0, 3),)) for qubit in range(used)]
            gates += oracle.random_gates(used, count, rng)
            state = engine.start(qubits)
            state.apply(Block(gates), {})
            yield state, oracle.final_state(qubits, gates), qubits, rng
            state.close()

    return each()


def some(qubits, most, rng):
    return rng.permutation(qubits)[:most].tolist()


def marginal(vector, qubits):
    indices = np.arange(vector.size)
    keys = sum((indices >> qubit & 1) << place for place, qubit in enumerate(qubits))
    return np.bincount(keys, abs(vector) ** 2, 1 << len(qubits))


def as_array(outcomes):
    keys = outcomes.bits() @ (1 << np.arange(outcomes.width))
    assert len(set(keys.tolist())) == len(keys), "rows are distinct"
    return np.bincount(keys, outcomes.weights, 1 << outcomes.width)


def test_amplitudes_expectations_and_reduced_states(cases, atol):
    for state, vector, qubits, rng in cases:
        indices = rng.integers(vector.size, size=50)
        np.testing.assert_allclose(
            state.amplitudes(oracle.all_bits(qubits)[indices]), vector[indices], atol=atol
        )
        strings = [PauliString(), *(oracle.random_string(qubits, rng) for _ in range(3))]
        strings += [
            PauliString(x & vector.size - 1, int(z))
            for x in (0, 1, 34)
            for z in rng.integers(vector.size, size=6)
        ]
        strings += [PauliString(0, 1 << qubit) for qubit in range(qubits)]
        expected = [oracle.expectation(vector, string) for string in strings]
        np.testing.assert_allclose(state.expectations(strings), expected, atol=atol)
        for count in (1, 2, 3):
            chosen = some(qubits, count, rng)
            density = oracle.density_matrix(vector, chosen)
            np.testing.assert_allclose(state.density_matrix(chosen), density, atol=atol)
        weights = np.linalg.eigvalsh(density).clip(1e-30)
        assert state.entropy(chosen) == pytest.approx(-(weights * np.log2(weights)).sum(), abs=30 * atol)


def test_probabilities_and_distributions(cases, atol):
    for state, vector, qubits, rng in cases:
        for count in (1, 4, qubits):
            chosen = some(qubits, count, rng)
            expected = marginal(vector, chosen)
            rows = rng.integers(len(expected), size=20)
            found = state.probabilities(chosen, oracle.all_bits(len(chosen))[rows])
            np.testing.assert_allclose(found, expected[rows], atol=atol)
            listed = as_array(state.distribution(chosen, 1e-4))
            clear = abs(expected - 1e-4) > atol
            np.testing.assert_allclose(
                listed[clear], np.where(expected > 1e-4, expected, 0)[clear], atol=atol
            )


def test_samples_follow_the_distribution_and_the_seed(cases):
    shots = 20_000
    for state, vector, qubits, rng in cases:
        for count in (3, qubits):
            chosen = some(qubits, count, rng)
            counts, again = (
                as_array(state.sample(chosen, shots, np.random.default_rng(1))) for _ in range(2)
            )
            np.testing.assert_array_equal(counts, again)
            expected = marginal(vector, chosen)
            assert counts.sum() == shots
            assert not counts[expected < 1e-20].any()
            bins = rng.integers(8, size=len(expected))[
                np.arange(len(expected)) * 64 // max(len(expected), 64)
            ]
            mean = np.bincount(bins, expected).clip(0, 1) * shots
            assert (
                abs(np.bincount(bins, counts) - mean) <= 5 * np.sqrt(mean * (1 - mean / shots)) + 1e-6
            ).all()


def test_a_copy_collapses_on_its_own(cases, atol):
    for state, vector, qubits, rng in cases:
        qubit, twin = int(rng.integers(qubits)), state.copy()
        weights = marginal(vector, [qubit])
        projector = np.diag(np.arange(2) == weights.argmax()) / np.sqrt(weights.max()) + 0j
        twin.apply_operator(PAULI["X"] @ projector, [qubit])
        collapsed = oracle.apply_matrix(vector, PAULI["X"] @ projector, [qubit])
        strings = [PauliString(0, 1 << other) for other in range(qubits)]
        for one, expected in ((twin, collapsed), (state, vector)):
            np.testing.assert_allclose(
                one.expectations(strings), [oracle.expectation(expected, s) for s in strings], atol=atol
            )
        twin.close()


def test_a_saved_state_starts_another(cases, engine, atol, tmp_path):
    for state, vector, qubits, _ in cases:
        path = state.save(tmp_path / f"state.{qubits}")
        if path.suffix == ".npy":
            np.testing.assert_allclose(np.load(path), vector, atol=atol)
        loaded = engine.start(qubits, path)
        np.testing.assert_allclose(
            loaded.amplitudes(oracle.all_bits(qubits)[:4096]), vector[:4096], atol=atol
        )
        loaded.close()


@pytest.mark.parametrize("way", [way for way in WAYS if way.values[0][0] == "statevector"])
def test_pauli_sums_times_a_state_and_overlaps(cases, engine, atol):
    for state, vector, qubits, rng in cases:
        strings = [oracle.random_string(qubits, rng) for _ in range(3)] + [
            PauliString(0, 1),
            PauliString(1, 1),
        ]
        coefficients = rng.normal(size=len(strings))
        products = np.array([oracle.pauli_times(vector, string) for string in strings])
        bra = state.times(strings, coefficients)
        np.testing.assert_allclose(
            bra.overlaps(state, strings), products @ (coefficients @ products).conj(), atol=9 * atol
        )
        other, gates = engine.start(qubits), [Gate("h", (qubit,)) for qubit in some(qubits, qubits - 1, rng)]
        other.apply(Block(gates), {})
        np.testing.assert_allclose(
            other.overlaps(state, strings), products @ oracle.final_state(qubits, gates), atol=atol
        )


def test_closing_gives_all_memory_back(engine, device):
    state = engine.start(16)
    state.apply(Block([Gate("h", (0,)), *(Gate("cx", (qubit, qubit + 1)) for qubit in range(15))]), {})
    assert device.ledger.held > 0
    state.close()
    engine.close()
    assert device.ledger.held == 0
