"""Batches against the oracle and against their own rows alone, on both renderers."""

import dataclasses
from contextlib import closing

import numpy as np
import pytest

from flowsim.circuit.expression import Apply, Symbol, evaluate
from flowsim.circuit.gates import GATES, pauli_matrix
from flowsim.circuit.operations import UNITARY, Channel, Circuit, Gate, Snapshot
from flowsim.circuit.pauli import PauliString, PauliSum
from flowsim.devices.cpu import CpuDevice
from flowsim.methods.runner import BatchBytes, Bindings, Context, Task
from flowsim.methods.stateful.walk import Walk
from flowsim.methods.statevector.compile.reading import plan_trips
from flowsim.methods.statevector.tuning import cpu_tuning
from flowsim.outputs.amplitudes import Amplitudes
from flowsim.outputs.counts import Counts
from flowsim.outputs.expectation import Expectation
from flowsim.outputs.probabilities import Probabilities
from flowsim.records.text import MIB
from tests import oracle
from tests.methods.statevector.test_passes import layers, symbolic
from tests.methods.support import runner_of

# A few hundred gates, each wrong by a few roundings, and sums of a few dozen terms.
TOLERANCE = {"double": 1e-11, "single": 1e-4}
ROOMY = BatchBytes(32 * MIB, 4 * MIB)
DAMPING = np.diag([1, 0.8]).astype(complex), np.array([[0, 0.6], [0, 0]], complex)


@pytest.fixture(params=["cpu", "emulated", pytest.param("gpu", marks=pytest.mark.gpu)])
def device_name(request):
    return request.param


@pytest.fixture(autouse=True)
def no_walks(monkeypatch):
    monkeypatch.setattr(Walk, "run", lambda _: pytest.fail("the task did not run as a batch"))


def opened(device, method="statevector", batch=ROOMY, **keys):
    """With tiles so small that a few qubits take several."""
    runner = runner_of(method, device, batch=batch, **keys)
    backend = runner._batches.backend
    tuning = backend.tuning
    sizes = {"tile": 9, "least": 9} if device.gpu else {"tile": tuning.lanes + 5, "low": tuning.lanes + 2}
    backend.tuning = dataclasses.replace(tuning, parts=2, **sizes)
    return closing(runner)


def random_sum(qubits, count, rng):
    flips = rng.integers(0, 1 << qubits, count // 3 + 1) & rng.integers(0, 1 << qubits, count // 3 + 1)
    strings = dict.fromkeys(
        PauliString(int(rng.choice(flips)), int(rng.integers(1 << qubits))) for _ in range(count)
    )
    return PauliSum(tuple(strings), tuple(rng.normal(size=len(strings)).tolist()))


def mean_of(observable, state, values=None):
    """Of a vector or a density matrix."""
    indices, total = np.arange(len(state)), 0
    for (x, z), factor in zip(observable.strings, observable.coefficients, strict=True):
        entries = state[indices, indices ^ x] if state.ndim == 2 else state * state[indices ^ x].conj()
        signs = 1 - 2.0 * (np.bitwise_count(indices & z) & 1)
        total += evaluate(factor, values or {}) * (1j ** (x & z).bit_count() * signs @ entries).real
    return total


def narrow(gates):
    return [gate for gate in gates if len(gate.targets) < 2 or len(gate.support) < 3]


def random_rows(values, rows, rng):
    """Half of the symbols vary."""
    return Bindings(values, {name: rng.uniform(-7, 7, rows) for name in list(values)[::2]}, rows)


@pytest.mark.parametrize("precision", TOLERANCE)
def test_each_row_has_the_oracles_expectations_at_each_snapshot(device, precision):
    rng = np.random.default_rng(0)
    with opened(device, precision=precision) as runner:
        for qubits in (1, 2, 5, 8, 10, 11):
            gates, values = symbolic(narrow(oracle.random_gates(qubits, 60, rng)))
            observables = tuple(random_sum(qubits, count, rng) for count in (1, 30))
            circuit = Circuit(qubits, (*gates[:5], Snapshot("t"), *gates[5:], Snapshot("t")))
            task = Task(circuit, {"e": Expectation(observables, True, at="t")})
            bindings = random_rows(values, 3, rng)
            found = runner.columns(task, bindings, Context()).outputs["e"]
            for row in range(3):
                states = [oracle.final_state(qubits, own, bindings.row(row)) for own in (gates[:5], gates)]
                expected = [[mean_of(one, state) for one in observables] for state in states]
                assert found[row] == pytest.approx(np.array(expected), abs=TOLERANCE[precision]), qubits


def test_every_gate_with_angles_gets_its_own_matrix(device):
    rng, bitstrings = np.random.default_rng(1), tuple(f"{index:04b}"[::-1] for index in range(16))
    gates = [Gate("u", (qubit,), tuple(rng.uniform(0, 3, 3))) for qubit in range(4)]
    for spec in (spec for spec in GATES.values() if spec.params):
        for inverse, fixed in ((False, False), (True, False), (False, True)):
            angles = [Symbol("a"), Apply("*", (Symbol("a"), Symbol("b"))), Symbol("b"), 0.3][
                : len(spec.params)
            ]
            angles[0] = np.pi / 4 if fixed else angles[0]
            qubits = tuple(rng.permutation(4)[: spec.qubits].tolist())
            gates.append(Gate(spec.name, qubits, tuple(angles), inverse=inverse))
    bindings = Bindings({}, {"a": np.array([0.4, 0, np.pi, 1e9]), "b": np.array([-2.2, 0, 1, 0.5])}, 4)
    with opened(device) as runner:
        task = Task(Circuit(4, tuple(gates)), {"a": Amplitudes(bitstrings)})
        for row, answers in enumerate(runner.run(task, bindings, Context())):
            # A sum of two angles near 1e9 has lost seven digits in the oracle.
            expected = pytest.approx(
                oracle.final_state(4, gates, bindings.row(row)), abs=1e-6 if row == 3 else 1e-12
            )
            assert answers.outputs["a"].values[0] == expected


@pytest.mark.parametrize("qubits", [3, 11])
def test_a_row_has_the_same_bits_in_any_batch(device, qubits):
    rng = np.random.default_rng(2)
    gates, values = symbolic(layers(qubits, 2, rng))
    observable = random_sum(qubits, 20, rng)
    observable = PauliSum(observable.strings, (Apply("cos", (Symbol("p0"),)), *observable.coefficients[1:]))
    task = Task(Circuit(qubits, tuple(gates)), {"e": Expectation((observable,))})
    rows = 600 if qubits == 3 and device.name == "cpu" and not device.gpu else 5
    bindings, symbols, found = random_rows(values, rows, rng), list(values), []
    for batch, repeats in ((ROOMY, 1), (BatchBytes(), 1), (BatchBytes(200_000, 30_000), 10**15)):
        with opened(device, batch=batch, repeats=repeats, held_states=2) as runner:
            columns = runner.columns(task, bindings, Context()).outputs["e"]
            slopes = runner.gradient(task, bindings, Context(), np.ones((rows, 1)), symbols).derivatives
            alone = runner.answer(task, bindings.row(4), 0, Context()).outputs["e"].values[0]
        assert alone == columns[4, 0]
        found.append(np.column_stack([columns[:, 0], slopes]))
    assert np.array_equal(found[0], found[1]) and np.array_equal(found[0], found[2])


def test_shots_and_probabilities_of_a_row_are_those_that_it_has_alone(device):
    rng, qubits = np.random.default_rng(3), 11
    gates, values = symbolic(layers(qubits, 2, rng))
    requests = {
        "early": Probabilities(("01", "11"), qubits=(3, 9), at="t"),
        "shots": Counts(200, qubits=tuple(range(qubits))),
    }
    task = Task(Circuit(qubits, (*gates[:20], Snapshot("t"), *gates[20:])), requests)
    bindings, context = random_rows(values, 4, rng), Context(lambda row: (7, str(row)))
    with opened(device) as runner:
        for row, answers in enumerate(list(runner.run(task, bindings, context))):
            alone = runner.answer(task, bindings.row(row), row, context).outputs["shots"].values[0]
            assert np.array_equal(answers.outputs["shots"].values[0].packed, alone.packed)
            weights = abs(oracle.final_state(qubits, gates[:20], bindings.row(row))) ** 2
            bits = oracle.all_bits(qubits)
            expected = [weights[(bits[:, 3] == first) & (bits[:, 9] == 1)].sum() for first in (0, 1)]
            assert answers.outputs["early"].values[0] == pytest.approx(expected, abs=1e-12)


def noisy(gates, rng):
    """A Pauli channel on each pair, damping on its qubits, and one channel that is looked at every time."""
    paulis = [pauli_matrix(word) for word in ("II", "XI", "ZY", "YY")]
    mixed = tuple(
        np.sqrt(share) * pauli for share, pauli in zip((0.9, 0.05, 0.03, 0.02), paulis, strict=True)
    )
    operations = []
    for gate in gates:
        operations.append(gate)
        if len(gate.qubits) == 2:
            operations += [Channel(gate.qubits, mixed), Channel(gate.qubits[rng.integers(2) :][:1], DAMPING)]
    reset = np.diag([1, 0]).astype(complex), np.array([[0, 1], [0, 0]], complex)
    operations.insert(len(operations) // 2, Channel((0,), reset))
    return operations


def density_of(qubits, operations, values):
    density = np.zeros((1 << qubits,) * 2, complex)
    density[0, 0] = 1
    for one in operations:
        gates = [one] if isinstance(one, Gate) else [Gate(UNITARY, one.qubits, matrix=k) for k in one.kraus]
        matrices = [
            np.array(
                [
                    oracle.final_state(qubits, [gate], values, start=row)
                    for row in np.eye(1 << qubits, dtype=complex)
                ]
            ).T
            for gate in gates
        ]
        density = sum(matrix @ density @ matrix.conj().T for matrix in matrices)
    return density


@pytest.mark.parametrize("precision", TOLERANCE)
def test_density_matrices_match_the_oracle(device, precision):
    rng, qubits = np.random.default_rng(4), 5
    gates, values = symbolic(layers(qubits, 2, rng))
    operations, observable = noisy(gates, rng), random_sum(qubits, 20, rng)
    requests = {"e": Expectation((observable,)), "p": Probabilities(("1",), qubits=(2,))}
    bindings = random_rows(values, 2, rng)
    with opened(device, "density_matrix", precision=precision) as runner:
        for row, answers in enumerate(
            runner.run(Task(Circuit(qubits, tuple(operations)), requests), bindings, Context())
        ):
            density = density_of(qubits, operations, bindings.row(row))
            expected = mean_of(observable, density), density.diagonal().real @ oracle.all_bits(qubits)[:, 2]
            found = [answers.outputs[name].values[0].item() for name in requests]
            assert found == pytest.approx(expected, abs=TOLERANCE[precision])


@pytest.mark.parametrize("precision", TOLERANCE)
def test_adjoint_gradients_match_differences(device, precision):
    rng, qubits, step = np.random.default_rng(5), 10, 1e-5
    gates, values = symbolic(layers(qubits, 1, rng) + narrow(oracle.random_gates(qubits, 25, rng)))
    observable, symbols = random_sum(qubits, 12, rng), list(values)[-12:]
    task, bindings = (
        Task(Circuit(qubits, tuple(gates)), {"e": Expectation((observable,))}),
        random_rows(values, 2, rng),
    )
    with opened(device, precision=precision, held_states=2) as runner:
        found = runner.gradient(task, bindings, Context(), np.array([[1.0], [-2.0]]), symbols)
    for row, weight in enumerate((1, -2)):
        own = bindings.row(row)
        ends = [
            [
                mean_of(observable, oracle.final_state(qubits, gates, {**own, name: own[name] + move}))
                for move in (-step, step)
            ]
            for name in symbols
        ]
        expected = weight * np.diff(ends).ravel() / (2 * step)
        assert abs(expected).max() > 1e-3
        assert found.derivatives[row] == pytest.approx(expected, abs=max(TOLERANCE[precision], 1e-8))


def test_trajectories_converge_to_the_density_matrix(device, device_name):
    rng, qubits, count = np.random.default_rng(6), 4, 400 if device_name == "emulated" else 40_000
    gates = [*layers(qubits, 2, rng), Gate("swap", (0, 3)), *layers(qubits, 1, rng)]
    operations = noisy(gates, rng)
    each = tuple(PauliSum((PauliString(x, z),), (1.0,)) for x, z in rng.integers(0, 16, (12, 2)).tolist())
    requests = {
        "early": Expectation(each, True, at="t"),
        "late": Expectation(each, True),
        "shots": Counts(count, qubits=(2, 0, 3)),
    }
    circuit = Circuit(qubits, (*operations[:15], Snapshot("t"), *operations[15:]))
    with opened(device, trajectories=count) as runner:
        outputs = runner.answer(Task(circuit, requests), {}, 0, Context()).outputs
    for name, density in (
        ("early", density_of(qubits, operations[:15], {})),
        ("late", density_of(qubits, operations, {})),
    ):
        (means,), (errors,) = outputs[name].values, outputs[name].stderrs
        assert outputs[name].accuracy == "sampled" and errors.max() < 1.01 * count**-0.5
        assert (abs(means - [mean_of(one, density) for one in each]) < 4.5 * errors + 1e-12).all()
    (shots,), keys = outputs["shots"].values, oracle.all_bits(qubits)[:, [2, 0, 3]] @ [1, 2, 4]
    expected = count * np.bincount(keys, density.diagonal().real)
    assert (
        abs(np.bincount(shots.bits() @ [1, 2, 4], shots.weights, 8) - expected) < 4.5 * np.sqrt(expected + 1)
    ).all()


def test_trajectories_depend_neither_on_the_batch_nor_on_the_device(device):
    rng, qubits = np.random.default_rng(7), 10
    circuit = Circuit(qubits, tuple(noisy(layers(qubits, 2, rng), rng)))
    task = Task(circuit, {"e": Expectation((random_sum(qubits, 9, rng),)), "c": Counts(20, qubits=(1, 9))})
    found = []
    plain = closing(runner_of("statevector", CpuDevice(), trajectories=20))
    for opening in (
        opened(device, trajectories=20),
        opened(device, batch=BatchBytes(60_000, MIB), trajectories=20),
        opened(device, batch=BatchBytes(150_000, MIB), trajectories=20),
        plain,
    ):
        with opening as runner:
            outputs = runner.answer(task, {}, 0, Context()).outputs
        found.append([*outputs["e"].values[0], *outputs["e"].stderrs[0], *outputs["c"].values[0].weights])
    assert found[0] == found[1] == found[2] == pytest.approx(found[3], abs=1e-12)


def test_circuits_that_differ_only_in_their_numbers_share_a_script(device):
    rng = np.random.default_rng(8)
    observable, shape = random_sum(6, 9, rng), layers(6, 2, rng)
    with opened(device) as runner:
        for _ in range(3):
            gates = [gate._replace(params=tuple(rng.uniform(0, 6, len(gate.params)))) for gate in shape]
            gates.append(
                Gate(
                    UNITARY,
                    (4, 1),
                    matrix=np.linalg.qr(rng.normal(size=(4, 4)) + 1j * rng.normal(size=(4, 4)))[0],
                )
            )
            found = runner.answer(
                Task(Circuit(6, tuple(gates)), {"e": Expectation((observable,))}), {}, 0, Context()
            )
            assert found.outputs["e"].values[0] == pytest.approx(
                mean_of(observable, oracle.final_state(6, gates))
            )
        assert len(runner._batches._scripts) == 1


def test_one_trip_reads_all_strings_whose_flips_span_its_tile():
    tuning = cpu_tuning("double", 32)
    flips = np.array([(1 << 30) - 1, 0x2AAAAAAA, 0x15555555, *(3 << qubit for qubit in range(20, 27)), 1, 0])
    trips = plan_trips(flips, flips, np.zeros(len(flips), bool), 30, tuning, True)
    assert len(trips.inside) == 1 and sorted(trips.order) == list(range(len(flips)))
