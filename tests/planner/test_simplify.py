"""Results never depend on simplification: random circuits are run whole and cut, and must agree."""

from dataclasses import replace

import numpy as np
import pytest

from flowsim.circuit.expression import Apply, Bits, Symbol
from flowsim.circuit.gates import pauli_matrix
from flowsim.circuit.operations import Channel, Circuit, Gate, If, Measure, Reset, Snapshot, Store
from flowsim.circuit.pauli import PauliString, PauliSum
from flowsim.config.point import Point
from flowsim.devices.cpu import CpuDevice
from flowsim.methods.runner import Bindings, Context
from flowsim.outputs.amplitudes import Amplitudes
from flowsim.outputs.combining import Direct
from flowsim.outputs.counts import Counts
from flowsim.outputs.entropy import Entropy
from flowsim.outputs.expectation import Expectation
from flowsim.outputs.probabilities import Probabilities
from flowsim.outputs.state import SavedState
from flowsim.planner.experiment import plan_experiment
from flowsim.planner.simplify import decomposition, groups
from flowsim.planner.simplify.decomposition import simplify
from flowsim.runtime.evaluator import Evaluator
from flowsim.runtime.point_runner import PointRunner
from tests import oracle
from tests.methods.support import runner_of

QUBITS = 7
DEPOLARIZING = tuple(
    (0.7 if a + b == "II" else 0.02) ** 0.5 * pauli_matrix(a + b) for a in "IXYZ" for b in "IXYZ"
)
LOPSIDED = (0.8**0.5 * pauli_matrix("II"), 0.15**0.5 * pauli_matrix("XZ"), 0.05**0.5 * pauli_matrix("ZY"))
DAMPING = (np.diag([1, 0.8]).astype(complex), np.array([[0, 0.6], [0, 0]], complex))
DEPHASING = (np.diag([1, 0.8]).astype(complex), np.diag([0, 0.6]).astype(complex))
STIRRING = tuple(0.5**0.5 * oracle.random_unitary(4, np.random.default_rng(seed)) for seed in (1, 2))


@pytest.fixture(scope="module")
def runner():
    with PointRunner() as runner:
        yield runner


@pytest.fixture(params=["memory", "time"])
def aim(request, monkeypatch):
    """The cheapest decomposition is chosen as if these few qubits were already costly."""
    for module in (groups, decomposition):
        monkeypatch.setattr(module, "SMALL_WIDTH", 1)
    monkeypatch.setattr(decomposition, "_PAIRING_COST", 0)
    return request.param


def local_gates(rng):
    """One step on neighbouring qubits, often of a kind that commutes with others."""
    low = int(rng.integers(QUBITS - 2))
    pair = tuple(int(qubit) for qubit in rng.permutation([low, low + 1]))
    angle = (float(rng.uniform(-3, 3)),)
    kind = rng.random()
    if kind < 0.35:
        return [Gate(str(rng.choice(["rx", "ry", "rz"])), pair[:1], angle)]
    if kind < 0.55:
        return [Gate(str(rng.choice(["rzz", "rxx", "ryy", "rzx", "cp", "crx"])), pair, angle)]
    if kind < 0.65:
        return [Gate("cx", pair), Gate(str(rng.choice(["rz", "ry"])), pair[1:], angle), Gate("cx", pair)]
    if kind < 0.7:
        return [Gate("global_phase", (), angle)]
    gate = oracle.random_gate(int(rng.choice([1, 2, 2, 3])), rng)
    fields = ("qubits", "controls", "anticontrols")
    return [gate._replace(**{name: tuple(low + qubit for qubit in getattr(gate, name)) for name in fields})]


def classical_step(rng):
    qubit, bit = int(rng.integers(QUBITS)), int(rng.integers(3))
    steps = [
        Measure(qubit, bit),
        Measure(qubit, bit),
        Reset(qubit),
        If(Bits((bit,)), tuple(local_gates(rng))),
        If(Bits((bit,)), (Measure(qubit, (bit + 1) % 3),), (Gate("h", (qubit,)),)),
    ]
    return steps[rng.integers(len(steps))] if rng.random() < 0.97 else Store((bit,), 1)


def noise_step(rng):
    kraus = [DEPOLARIZING, DEPOLARIZING, LOPSIDED, DAMPING, DEPHASING, STIRRING][rng.integers(6)]
    low = int(rng.integers(QUBITS - 1))
    return Channel((low,) if len(kraus[0]) == 2 else (low + 1, low), kraus)


def random_circuit(rng, extras=()):
    operations = [Gate("ry", (qubit,), (qubit + 0.4,)) for qubit in range(QUBITS) if rng.random() < 0.7]
    for step in range(int(rng.integers(4, 12))):
        operations += local_gates(rng)
        operations += [extra(rng) for extra in extras if rng.random() < 0.45]
        operations += [Snapshot("step")] * (step % 3 == 0)
    operations += [Measure(int(rng.integers(QUBITS)), bit) for bit in range(2, 6) if rng.random() < 0.8]
    readout = tuple((0.1, 0.2) if rng.random() < 0.5 else (0, 0) for _ in range(QUBITS))
    return Circuit(QUBITS, tuple(operations), 6, readout=readout if noise_step in extras else ())


def some_qubits(rng, most=3, among=QUBITS):
    return tuple(int(qubit) for qubit in rng.permutation(among)[: rng.integers(1, most + 1)])


def random_sum(rng):
    coefficients = (0.5, -1.25, Symbol("c"))
    strings = [PauliString.of((q, rng.choice(list("XYZZ"))) for q in some_qubits(rng)) for _ in range(4)]
    return PauliSum((*strings, PauliString()), tuple(coefficients[rng.integers(3)] for _ in range(5)))


def random_outputs(rng, pure):
    def bitstrings(width):
        return tuple({"".join(rng.choice(list("0001"), width)): None for _ in range(5)})

    def at():
        return "step" if rng.random() < 0.3 else None

    qubits = some_qubits(rng)
    outputs = {
        "sum": Expectation((random_sum(rng),), at=at()),
        "each": Expectation((random_sum(rng), random_sum(rng)), each=True, at=at()),
        "all": Probabilities(None, qubits=some_qubits(rng, 5), at=at()),
        "bits": Probabilities(None, bits=some_qubits(rng, 4, 6), at=at()),
        "listed": Probabilities(bitstrings(len(qubits)), qubits=qubits, at=at()),
        "entropy": Entropy(some_qubits(rng), at=at()),
    }
    if pure:
        outputs["amplitudes"] = Amplitudes(bitstrings(QUBITS), at=at())
    return {name: outputs[name] for name in rng.permutation(list(outputs))[: rng.integers(1, 4)].tolist()}


def whole_and_cut(point, aim):
    (whole,) = plan_experiment([point], simplify=False)
    (own,) = whole.sizing.workloads
    cut = replace(own, decomposition=simplify(point.circuit, point.outputs, aim, own.method.copies))
    settings = replace(own.estimate.settings, held_states=8, trajectories=4000)
    cut = replace(cut, estimate=replace(own.estimate, settings=settings))
    return whole, replace(whole, sizing=replace(whole.sizing, workloads=(cut,)))


def width(planned):
    return planned.sizing.costliest.decomposition.width


def assert_same(first, second, tolerance):
    if isinstance(first, dict):
        for key in first.keys() | second.keys():
            assert_same(first.get(key, 0.0), second.get(key, 0.0), tolerance)
    elif isinstance(first, list):
        for one, other in zip(first, second, strict=True):
            assert_same(one, other, tolerance)
    else:
        assert first == pytest.approx(second, abs=tolerance)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("method", "extras"),
    [
        ("statevector", ()),
        ("statevector", (classical_step,)),
        ("density_matrix", (noise_step,)),
        ("density_matrix", (noise_step, classical_step)),
    ],
    ids=["pure", "dynamic", "noisy", "noisy-dynamic"],
)
def test_exact_outputs_are_the_same_whole_and_cut(runner, aim, method, extras, rounds=50):
    rng = np.random.default_rng([len(extras), len(method), len(aim)])
    were_cut = 0
    for _ in range(rounds):
        outputs = random_outputs(rng, pure=not extras)
        if extras and method == "statevector":
            outputs = {name: one for name, one in outputs.items() if name != "entropy"}
        point = Point(random_circuit(rng, extras), outputs, {"c": 0.3}, method=method, device="cpu")
        whole, cut = whole_and_cut(point, aim)
        were_cut += width(cut) < QUBITS
        expected, found = runner.run(whole).outputs, runner.run(cut).outputs
        for name in outputs:
            assert found[name].accuracy == expected[name].accuracy == "exact"
            assert_same(found[name].value, expected[name].value, 1e-9)
    assert were_cut > rounds // 2


def test_paired_shots_follow_the_joint_distribution(runner, aim):
    rng, shots = np.random.default_rng(5), 20_000
    for extras in [(), (), (), (classical_step,), (classical_step,), (classical_step, noise_step)]:
        circuit, method = random_circuit(rng, extras), "density_matrix" if extras[1:] else "statevector"
        over = {"bits": tuple(range(6))} if extras else {"qubits": tuple(range(QUBITS))}
        outputs = {"shots": Counts(shots, **over), "exact": Probabilities(None, **over)}
        whole, cut = whole_and_cut(Point(circuit, outputs, method=method, device="cpu"), aim)
        exact, counts = runner.run(whole).outputs["exact"].value, runner.run(cut).outputs["shots"]
        assert sum(counts.value.values()) == shots and counts.accuracy == "sampled"
        assert counts.value.keys() <= exact.keys()
        for key, probability in exact.items():
            assert abs(counts.value.get(key, 0) - shots * probability) < 5 * (shots * probability) ** 0.5 + 2


def test_trajectories_of_parts_agree_with_the_density_matrix_within_their_errors(runner):
    rng = np.random.default_rng(8)
    scores = []
    for _ in range(8):
        outputs = {"sum": Expectation((random_sum(rng),))}
        point = Point(
            random_circuit(rng, [noise_step]), outputs, {"c": 2.0}, method="statevector", device="cpu"
        )
        exact = runner.run(plan_experiment([replace(point, method="density_matrix")], simplify=False)[0])
        found = runner.run(whole_and_cut(point, "memory")[1]).outputs["sum"]
        scores.append(abs(found.value - exact.outputs["sum"].value) / ((found.stderr or 0) + 1e-10))
    assert 0.3 < max(scores) < 4.5


def test_a_gradient_over_cones_and_products_is_that_of_the_whole(aim):
    rng, device = np.random.default_rng(3), CpuDevice()
    values = {"a": 0.3, "b": -0.8, "c": 1.1}
    layers = [Gate("ry", (qubit,), (Apply("*", (qubit + 1, Symbol("a"))),)) for qubit in range(QUBITS)]
    layers += [Gate("rzz", (qubit, qubit + 1), (Symbol("b"),)) for qubit in (0, 1, 3, 5)]
    layers += [Gate("rx", (qubit,), (Symbol("c"),)) for qubit in range(QUBITS)]
    for _ in range(4):
        outputs = {"energy": Expectation((random_sum(rng),))}
        point = Point(Circuit(QUBITS, tuple(layers)), outputs, values, device="cpu")
        whole, cut = whole_and_cut(point, aim)
        runner = runner_of("statevector", device, held_states=2, differentiated="energy")
        ask = [Evaluator(point, one.sizing, [runner], Context()) for one in (whole, cut)]
        ours, theirs = (one.gradient("energy", Bindings(values), "abc") for one in ask)
        assert width(cut) < QUBITS
        assert theirs.values == pytest.approx(ours.values, abs=1e-10)
        assert theirs.derivatives == pytest.approx(ours.derivatives, abs=1e-10)


def test_a_measurement_still_dephases_once_its_readers_are_cut_away(runner):
    operations = (Gate("h", (0,)), Measure(0, 0), If(Bits((0,)), (Gate("x", (1,)),)))
    outputs = {"x": Expectation((PauliSum((PauliString(x=1),), (1.0,)),))}
    _, cut = whole_and_cut(Point(Circuit(2, operations, 1), outputs, device="cpu"), "memory")
    assert width(cut) == 1
    assert runner.run(cut).outputs["x"].value == pytest.approx(0, abs=1e-12)


def test_a_pauli_that_commutes_with_every_gate_keeps_its_correlations(runner):
    circuit = Circuit(3, (Gate("rxx", (0, 1), (0.4,)),))
    outputs = {"xy": Expectation((PauliSum((PauliString.of([(0, "X"), (1, "Y")]),), (1.0,)),))}
    _, cut = whole_and_cut(Point(circuit, outputs, device="cpu"), "memory")
    assert runner.run(cut).outputs["xy"].value == pytest.approx(-np.sin(0.4))


def bell_pairs(qubits):
    pairs = [(Gate("h", (low,)), Gate("cx", (low, low + 1))) for low in range(0, qubits, 2)]
    return Circuit(qubits, sum(pairs, ()))


def run_stated_statevector(runner, circuit, outputs):
    (planned,) = plan_experiment([Point(circuit, outputs, method="statevector", device="cpu")])
    return {name: output.value for name, output in runner.run(planned).outputs.items()}


def test_a_hundred_unconnected_pairs_run_as_a_state_vector(runner):
    every = tuple(range(200))
    outputs = {
        "parity": Expectation((PauliSum((PauliString(x=2**200 - 1),), (2.0,)),)),
        "amplitude": Amplitudes(("0" * 200, "1" + "0" * 199)),
        "entropy": Entropy(every[::2]),
        "shots": Counts(50, qubits=every),
    }
    found = run_stated_statevector(runner, bell_pairs(200), outputs)
    assert (found["parity"], found["entropy"]) == pytest.approx((2, 100))
    assert np.ravel(list(found["amplitude"].values())) * 2**50 == pytest.approx([1, 0, 0, 0])
    assert len(found["shots"]) == 50 and all(key[::2] == key[1::2] for key in found["shots"])


def test_idle_qubits_keep_their_columns_and_the_global_phase(runner):
    circuit = Circuit(120, (Gate("global_phase", (), (0.5,)), Gate("x", (64,))))
    key = "0" * 64 + "1" + "0" * 55
    outputs = {"amplitude": Amplitudes((key,)), "shots": Counts(9, qubits=tuple(range(120)))}
    found = run_stated_statevector(runner, circuit, outputs)
    assert found["shots"] == {key: 9}
    assert found["amplitude"][key] == pytest.approx([np.cos(0.5), np.sin(0.5)])


def test_a_circuit_with_nothing_to_simulate_still_answers(runner):
    found = run_stated_statevector(runner, Circuit(80, ()), {"shots": Counts(5, qubits=(3, 70))})
    assert found == {"shots": {"00": 5}}


def test_shots_do_not_depend_on_the_other_outputs(runner, tmp_path):
    circuit, shots = bell_pairs(20), {"shots": Counts(100, qubits=tuple(range(20)))}
    others = [
        {},
        {"first": Counts(7, qubits=(19, 18))},
        {"entropy": Entropy((0, 19))},
        {"state": SavedState()},
    ]
    points = [Point(circuit, other | shots, device="cpu") for other in others]
    found = [runner.run(planned, tmp_path).outputs["shots"].value for planned in plan_experiment(points)]
    assert all(counts == found[0] for counts in found)


def ising(qubits, steps, zz):
    layer = [Gate("rx", (qubit,), (0.3,)) for qubit in range(qubits)]
    layer += [step for low in range(qubits - 1) for step in zz(low, low + 1)]
    each = tuple(PauliSum((PauliString(z=1 << qubit),), (1.0,)) for qubit in range(qubits))
    return Circuit(qubits, tuple(layer * steps)), {"z": Expectation(each, each=True)}


@pytest.mark.parametrize(
    "zz",
    [
        lambda a, b: [Gate("rzz", (a, b), (0.7,))],
        lambda a, b: [Gate("cx", (a, b)), Gate("rz", (b,), (0.7,)), Gate("cx", (a, b))],
        lambda a, b: [Gate("rzz", (a, b), (0.7,)), Channel((a, b), DEPOLARIZING)],
        lambda a, b: [Gate("rzz", (a, b), (0.7,)), Channel((a,), DEPHASING)],
    ],
    ids=["rzz", "spelled-out", "depolarized", "dephased"],
)
def test_commuting_gates_do_not_widen_a_cone(zz):
    assert simplify(*ising(60, 4, zz), "memory").width == 7


def test_terms_share_a_circuit_where_that_is_cheaper():
    circuit, outputs = ising(60, 3, lambda a, b: [Gate("rzz", (a, b), (0.7,))])
    assert len(simplify(circuit, outputs).tasks) <= 8
    circuit, outputs = ising(20, 9, lambda a, b: [Gate("rzz", (a, b), (0.7,))])
    assert simplify(circuit, outputs, "memory").width == 17
    circuit, outputs = ising(20, 12, lambda a, b: [Gate("rzz", (a, b), (0.7,))])
    assert simplify(circuit, outputs).combiners == {"z": Direct(0)}
