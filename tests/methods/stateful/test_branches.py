import numpy as np
import pytest

import flowsim
from flowsim.circuit.expression import Apply, Bits, Symbol
from flowsim.circuit.flow import flow_of
from flowsim.circuit.operations import Assign, Circuit, Gate, If, Measure, Reset, Snapshot, Store, While
from flowsim.circuit.pauli import PauliSum
from flowsim.devices.cpu import CpuDevice
from flowsim.devices.ledger import Ledger
from flowsim.errors import ConfigError, Place, RunError
from flowsim.methods.stateful import walk
from flowsim.methods.stateful.states import States
from flowsim.outputs.amplitudes import Amplitudes
from flowsim.outputs.counts import Counts
from flowsim.outputs.entropy import Entropy
from flowsim.outputs.expectation import Expectation
from flowsim.outputs.probabilities import Probabilities
from tests import oracle
from tests.methods.stateful import support
from tests.methods.stateful.support import METHODS, Spy, bit, cx, h, observable, run, ry, x


def random_circuit(seed, qubits=3, bits=3, count=16):
    rng = np.random.default_rng(seed)
    operations = [Assign("turn", 0.5), *support.random_operations(qubits, bits, count, rng)]
    return Circuit(qubits, (*operations, Measure(0, 2), Measure(2, 0)), bits)


def coin_flips(count, qubits=1):
    """One qubit, measured afresh into each of `count` bits."""
    flips = [step for index in range(count) for step in (h(0), Measure(0, index))]
    return Circuit(qubits, (*flips, ry(0, 0.4)), count)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("seed", range(10))
def test_random_dynamic_circuits_match_the_oracle(seed, method, device):
    circuit = random_circuit(seed)
    strings = tuple(oracle.random_string(3, np.random.default_rng(k)) for k in range(6))
    requests = {
        "all": Probabilities(None, bits=(0, 1, 2)),
        "some": Probabilities(("110", "001"), bits=(2, 1, 0)),
        "counts": Counts(20_000, bits=(0, 1, 2)),
        "means": Expectation(tuple(PauliSum((string,), (1.0,)) for string in strings), each=True),
    }
    outputs = run(circuit, requests, method, device)
    truth = support.true_distribution(circuit)
    support.assert_distribution(outputs["all"].value, truth, atol=1e-7 if method == "mps" else 1e-10)
    assert outputs["some"].value == pytest.approx(
        {"110": truth.get("011", 0), "001": truth.get("100", 0)}, abs=1e-7
    )
    support.assert_counts(outputs["counts"].value, truth, 20_000)
    density = support.true_density(3, flow_of(circuit).body)
    assert outputs["means"].value == pytest.approx(
        [support.true_mean(density, one) for one in strings], abs=1e-7
    )
    assert [output.accuracy for output in outputs.values()] == ["exact", "exact", "sampled", "exact"]


@pytest.mark.parametrize("seed", range(3))
def test_single_precision_follows_the_same_branches(seed, device):
    circuit = random_circuit(seed)
    outputs = run(circuit, {"all": Probabilities(None, bits=(0, 1, 2))}, device=device, precision="single")
    support.assert_distribution(outputs["all"].value, support.true_distribution(circuit), atol=2e-5)


@pytest.mark.parametrize("qubits", [3, 11], ids=["merging", "depth first"])
def test_results_do_not_depend_on_the_room_for_states(qubits):
    circuit = Circuit(qubits, random_circuit(1, count=22).operations, 3)
    requests = {"counts": Counts(300, bits=(0, 1, 2)), "mean": observable("Z1")}
    spies = {held: Spy() for held in (1, 2, 3, 300)}
    results = [run(circuit, requests, held=held, wrap=spy) for held, spy in spies.items()]
    assert all(result == results[0] for result in results)
    assert all(spy.most_alive <= held and spy.alive == 0 for held, spy in spies.items())
    assert spies[1].starts > spies[300].starts == 2


def test_a_ledger_with_room_for_one_state_only_costs_time():
    circuit = Circuit(16, (*map(h, range(16)), *coin_flips(3).operations), 3)
    requests = {"counts": Counts(100, bits=(0, 1, 2))}
    roomy = CpuDevice()
    alone = run(circuit, requests, device=roomy, held=1)
    tight = CpuDevice(ledger=Ledger("host", limit=roomy.ledger.peak + 1000))
    assert run(circuit, requests, device=tight, held=64) == alone


def test_shots_do_not_depend_on_the_other_outputs():
    for circuit in (random_circuit(2), Circuit(3, (h(0), h(1), Measure(0, 0), Measure(1, 1)), 3)):
        counts = Counts(500, bits=(0, 1))
        others = {"mean": observable("Z0"), "first": Counts(500, bits=(0, 1)), "counts": counts}
        together = run(circuit, others)
        assert together["counts"] == run(circuit, {"counts": counts})["counts"] != together["first"]


def test_shots_are_split_and_not_run_again():
    spy = Spy()
    counts = run(coin_flips(3), {"counts": Counts(10**9, bits=(0, 1, 2))}, wrap=spy)["counts"].value
    support.assert_counts(counts, {f"{k:03b}": 1 / 8 for k in range(8)}, 10**9)
    assert len(spy.blocks) == 1 + 2 + 4 + 8


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("shots", [60, 200_000])
def test_shots_that_read_differently_merge_and_keep_their_correlations(method, shots):
    """The qubit is a Markov chain: it keeps its value with probability 0.9, from one reading to the next."""
    steps = [step for index in range(24) for step in (ry(0, 2 * np.arcsin(0.1**0.5)), Measure(0, index))]
    parity = Store((24,), Apply("!=", (bit(3), bit(4))))
    circuit, spy = Circuit(3, (*steps, parity, h(1), h(2), Measure(1, 25), Measure(2, 26)), 27), Spy()
    counts = run(circuit, {"counts": Counts(shots, bits=tuple(range(27)))}, method, wrap=spy)["counts"].value
    rows = np.array([list(map(int, text)) for text in counts])
    assert np.array_equal(rows[:, 24], rows[:, 3] ^ rows[:, 4])
    for first, last, truth in ((0, 1, 0.1), (11, 13, 0.18), (20, 23, 0.244), (7, 25, 0.5), (25, 26, 0.5)):
        differing = np.bincount(rows[:, first] ^ rows[:, last], list(counts.values()), 2)
        support.assert_counts(dict(enumerate(differing)), {0: 1 - truth, 1: truth}, shots)
    assert len(spy.blocks) < 400


def test_certain_outcomes_do_not_branch_and_leave_a_pure_state():
    rounds = [step for index in range(200) for step in (x(0), Measure(0, index), ry(1, 0.3), Reset(1))]
    circuit, spy = Circuit(12, (*rounds, h(0)), 200), Spy()
    requests = {"counts": Counts(9, bits=tuple(range(200))), "amplitudes": Amplitudes(("0" * 12,))}
    outputs = run(circuit, requests, wrap=spy)
    assert outputs["counts"].value == {"10" * 100: 9}
    assert outputs["amplitudes"].value["0" * 12] == pytest.approx([0.5**0.5, 0])
    assert (spy.starts, spy.most_alive) == (1, 1)


@pytest.mark.parametrize("method", METHODS)
def test_repeated_resets_of_an_entangled_qubit_stay_exact(method):
    rounds = [step for _ in range(30) for step in (ry(0, 0.5), cx(0, 1), Reset(1))]
    output = run(Circuit(2, tuple(rounds)), {"z": observable("Z0")}, method)["z"]
    assert (output.value, output.accuracy) == (pytest.approx(np.cos(0.5) ** 30, abs=1e-12), "exact")


def repeat_until_success(qubits):
    """Three outcomes fail and leave qubit 0 alone. The fourth, of probability 5/8, turns it."""
    toffoli = Gate("ccx", (1, 2, 0))
    attempt = [Reset(1), Reset(2), h(1), h(2), toffoli, Gate("s", (0,)), toffoli, Gate("z", (0,)), h(1), h(2)]
    loop = While(Bits((0, 1)), (*attempt, Measure(1, 0), Measure(2, 1)))
    return Circuit(qubits, (h(0), Store((0, 1), 3), loop), 2)


@pytest.mark.parametrize("method", METHODS)
def test_a_loop_whose_weight_dies_away_is_exact(method):
    requests = {"x": observable("X0"), "flags": Probabilities(None, bits=(0, 1)), "entropy": Entropy((0,))}
    outputs = run(repeat_until_success(3), requests, method)
    assert (outputs["x"].value, outputs["x"].accuracy) == (pytest.approx(-3 / 5, abs=1e-12), "exact")
    assert outputs["flags"].value == pytest.approx({"00": 1})
    assert outputs["entropy"].value == pytest.approx(0, abs=1e-9)


def test_a_loop_counter_reaches_the_bits_and_the_angles():
    turns = Symbol("turns")
    body = (Reset(0), h(0), Measure(0, 0), Assign("turns", Apply("+", (turns, 1))))
    loop = While(Apply("not", (bit(0),)), body)
    circuit = Circuit(2, (Assign("turns", 0), loop, Store((1, 2), turns), ry(1, turns)), 3)
    outputs = run(circuit, {"turns": Probabilities(None, bits=(1, 2)), "z": observable("Z1")})
    assert outputs["turns"].value == pytest.approx({"10": 8 / 15, "01": 4 / 15, "11": 2 / 15, "00": 1 / 15})
    assert outputs["z"].value == pytest.approx(sum(np.cos(k) / 2**k for k in range(1, 60)), abs=1e-12)


@pytest.fixture
def few_branches(monkeypatch):
    monkeypatch.setattr("flowsim.methods.stateful.runner.MAX_BRANCHES", 16)


def test_the_stated_number_of_branches_is_exact_and_one_more_is_not(few_branches):
    assert len(run(coin_flips(4), {"all": Probabilities(None, bits=(0, 1, 2, 3))})["all"].value) == 16
    with pytest.raises(ConfigError, match="ask for `counts`"):
        run(coin_flips(5), {"all": Probabilities(None, bits=(0, 1, 2, 3, 4))})


def test_past_the_branch_limit_an_expectation_is_sampled_and_says_so(few_branches):
    output = run(coin_flips(6, qubits=11), {"z": observable("Z0")}, trajectories=400)["z"]
    assert output.accuracy == "sampled"
    assert output.stderr == pytest.approx(np.cos(0.4) / 20, rel=0.05)
    assert abs(output.value) < 4 * output.stderr


@pytest.mark.parametrize("asked", [Counts(5, bits=(0,)), observable("Z0")], ids=["counts", "exact"])
@pytest.mark.parametrize("qubits", [1, 11])
def test_a_loop_that_never_ends_is_refused_at_its_place(asked, qubits, monkeypatch, few_branches):
    monkeypatch.setattr(walk, "MAX_LOOP_TURNS", 60)
    loop, spy = While(True, (h(0), Measure(0, 0)), Place("spin.qasm", 7)), Spy()
    with pytest.raises(ConfigError, match=r"spin.qasm:7.*turns"):
        run(Circuit(qubits, (loop,), 1), {"output": asked}, wrap=spy, trajectories=20)
    assert spy.alive == 0


@pytest.mark.parametrize("asked", [Amplitudes(("00",)), Entropy((0,))])
def test_a_real_mixture_has_no_amplitudes_or_entropy(asked):
    with pytest.raises(ConfigError, match="leaves a mixture"):
        run(Circuit(2, (h(0), cx(0, 1), Reset(1))), {"output": asked})


def test_a_snapshot_before_the_mixture_is_still_pure():
    circuit = Circuit(2, (h(0), cx(0, 1), Snapshot("bell"), Reset(1), Snapshot("bell2")))
    outputs = run(circuit, {"entropy": Entropy((0,), at="bell"), "zz": observable("Z0 Z1", at="bell2")})
    assert outputs["entropy"].value == pytest.approx([1]) and outputs["zz"].value == pytest.approx(
        [0], abs=1e-12
    )


def test_registers_are_as_wide_as_they_are_declared():
    register = Bits(tuple(range(5000)))
    flip = If(Apply("==", (register, 1 << 4999)), (x(1),))
    circuit = Circuit(2, (h(0), Measure(0, 4999), flip, Measure(1, 70)), 5000)
    found = run(circuit, {"all": Probabilities(None, bits=register.indices)})["all"].value
    assert found == pytest.approx({"0" * 5000: 0.5, "0" * 70 + "1" + "0" * 4928 + "1": 0.5})


@pytest.mark.parametrize(
    "step", [Assign("ratio", Apply("/", (1, bit(0)))), ry(0, Apply("/", (1, Symbol("k"))))]
)
def test_a_division_by_a_measured_zero_is_an_error_with_a_cause(step):
    with pytest.raises(RunError, match="division by zero"):
        run(Circuit(1, (Measure(0, 0), Assign("k", bit(0)), step), 1), {"z": observable("Z0")})


def test_a_tick_that_raises_stops_the_job_and_frees_its_states():
    fractions, spy = [], Spy()

    def tick(fraction):
        fractions.append(fraction)
        if fraction > 0.5:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        run(coin_flips(4, qubits=11), {"z": observable("Z0")}, tick=tick, wrap=spy)
    assert spy.alive == 0 and fractions[0] == 0


def test_far_too_many_branches_show_without_following_them():
    spy = Spy()
    with pytest.raises(ConfigError, match="ask for `counts`"):
        run(coin_flips(30, qubits=11), {"all": Probabilities(None, bits=(0,))}, wrap=spy)
    assert len(spy.blocks) < 400


def test_many_measurements_with_few_branches_stay_exact():
    again = [step for index in range(1, 30) for step in (x(0), Measure(0, index))]
    circuit = Circuit(11, (ry(0, 1e-3), Measure(0, 0), *again, x(0)), 30)
    output = run(circuit, {"z": observable("Z0")})["z"]
    assert (output.value, output.accuracy) == (pytest.approx(np.cos(1e-3), abs=1e-12), "exact")


@pytest.mark.parametrize("method", ["statevector", "mps"])
def test_branches_that_wait_to_merge_are_not_replayed(method, monkeypatch):
    starts, rebuild = [], States._rebuild
    monkeypatch.setattr(States, "_rebuild", lambda states: starts.append(rebuild(states)))
    layer = [{"ry": "all", "params": 0.9}, {"cx": "chain"}, {"reset": 1}]
    config = {"circuit": {"qubits": 4, "gates": [{"repeat": 7, "gates": layer}]}, "device": "cpu"}
    config["outputs"] = {"z": {"expectation": "Z0 Z3"}}
    found = flowsim.evaluate(config | {"method": method})["z"].value
    assert len(starts) == 1
    assert found == pytest.approx(flowsim.evaluate(config | {"method": "density_matrix"})["z"].value)
