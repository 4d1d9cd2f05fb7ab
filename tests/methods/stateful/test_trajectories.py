import numpy as np
import pytest

from flowsim.circuit import channels
from flowsim.circuit.flow import flow_of
from flowsim.circuit.operations import Assign, Channel, Circuit, Gate, Measure, Reset, Snapshot
from flowsim.circuit.pauli import PauliSum
from flowsim.errors import ConfigError
from flowsim.methods.stateful.noise import NoisySegment
from flowsim.outputs.amplitudes import Amplitudes
from flowsim.outputs.counts import Counts
from flowsim.outputs.expectation import Expectation
from flowsim.outputs.probabilities import Probabilities
from tests import oracle
from tests.methods.stateful import support
from tests.methods.stateful.support import Spy, cx, h, observable, run, ry, x

PURE_METHODS = ["statevector", "mps"]


def noisy_ghz(qubits, strength):
    noise = channels.Depolarizing(strength).on(2)
    links = [step for k in range(qubits - 1) for step in (cx(k, k + 1), Channel((k, k + 1), noise))]
    return Circuit(qubits, (h(0), *links))


@pytest.mark.parametrize("method", PURE_METHODS)
@pytest.mark.parametrize("seed", range(6))
def test_random_noisy_circuits_match_the_oracle(seed, method, device):
    rng = np.random.default_rng(seed)
    body = [*support.random_operations(3, 3, 7, rng, noisy=True, depth=1), support.random_channel(3, rng)]
    ending = [step for k in range(3) for step in (ry(k, 0.7), Measure(k, k))]
    circuit = Circuit(3, (Assign("turn", 0.5), *map(h, range(3)), *body, *ending), 3)
    strings = tuple(oracle.random_string(3, rng) for _ in range(4))
    requests = {
        "counts": Counts(10**6, bits=(0, 1, 2)),
        "all": Probabilities(None, bits=(0, 1, 2)),
        "mean": Expectation((PauliSum(strings, (1.0, -2.0, 0.5, 1.0)),)),
    }
    outputs = run(circuit, requests, method, device, trajectories=10**6)
    truth = support.true_distribution(circuit)
    support.assert_counts(outputs["counts"].value, truth, 10**6)
    for key, found in outputs["all"].value.items():
        assert abs(found - truth[key]) <= 5 * outputs["all"].stderr[key] + 1e-7
    density = support.true_density(3, flow_of(circuit).body)
    mean = np.dot([support.true_mean(density, string) for string in strings], (1, -2, 0.5, 1))
    assert abs(outputs["mean"].value - mean) <= 5 * outputs["mean"].stderr + 1e-7
    assert {output.accuracy for output in outputs.values()} == {"sampled"}


@pytest.mark.parametrize("method", PURE_METHODS)
def test_damping_of_an_entangled_state_is_unbiased(method, device):
    damping = channels.named("amplitude_damping", 0.15)
    layer = (ry(0, 1.0), cx(0, 1), Channel((0,), damping), Channel((1,), damping))
    circuit, asked = Circuit(2, (x(1), *layer * 3)), observable("Z0", "Z1", "X0 X1")
    output = run(circuit, {"means": asked}, method, device, trajectories=10**8)["means"]
    density = support.true_density(2, circuit.operations)
    truth = [support.true_mean(density, one.strings[0]) for one in asked.observables]
    assert np.all(np.abs(np.subtract(output.value, truth)) < 5 * np.array(output.stderr))
    assert max(output.stderr) < 1e-4


def test_the_standard_error_is_the_scatter_between_seeds():
    circuit, requests = noisy_ghz(3, 0.3), {"parity": observable("X0 X1 X2")}
    outputs = [run(circuit, requests, trajectories=12, seed=seed)["parity"] for seed in range(100)]
    values = [output.value for output in outputs]
    assert np.mean([output.stderr**2 for output in outputs]) == pytest.approx(np.var(values), rel=0.4)
    assert np.mean(values) == pytest.approx(0.7**2, abs=4 * np.std(values) / 10)


@pytest.mark.parametrize("shots", [1, 3, 1000])
def test_each_site_strikes_at_its_own_rate(shots):
    rates, rng = np.array([0.01, 0.5, 1.0, 0.2]), np.random.default_rng(shots)
    segment = NoisySegment([Channel((0,), channels.named("bit_flip", rate)) for rate in rates], True)
    struck, rounds = np.zeros(4), 2000
    for _ in range(rounds):
        strike = segment.next_error(0, shots, rng)
        while strike is not None:
            struck[strike[0]] += strike[1]
            strike = segment.next_error(strike[0] + 1, shots, rng)
    trials = shots * rounds
    assert np.all(np.abs(struck - trials * rates) <= 5 * np.sqrt(trials * rates * (1 - rates)))


def test_every_range_of_pieces_is_covered_in_order_by_few_blocks():
    flip = channels.named("bit_flip", 0.1)
    gates = [ry(0, float(k)) for k in range(11)]
    segment = NoisySegment([step for gate in gates for step in (gate, Channel((0,), flip))], True)
    seen = set()
    for start in range(12):
        for stop in range(start, 12):
            blocks = list(segment.blocks(start, stop))
            assert [gate for block in blocks for gate in block.gates] == gates[start:stop]
            seen.update(blocks)
    assert len(seen) < 2 * len(gates) + 1 and len(list(segment.blocks(0, 11))) == 1


def test_trajectories_that_drew_the_same_errors_share_their_work():
    spy = Spy()
    run(noisy_ghz(5, 1e-4), {"counts": Counts(10**6, qubits=(0, 4))}, wrap=spy)
    assert spy.starts == 1 and len(spy.blocks) < 250


def test_noisy_rounds_of_a_code_merge_between_measurements():
    flip = channels.named("bit_flip", 0.05)
    check = (Channel((0,), flip), Channel((1,), flip), cx(0, 2), cx(1, 2), Channel((2,), flip))
    rounds = [step for k in range(5) for step in (*check, Measure(2, k), Reset(2))]
    circuit, spy = Circuit(3, (*rounds, Measure(0, 5)), 6), Spy()
    counts = run(circuit, {"counts": Counts(10**6, bits=tuple(range(6)))}, wrap=spy)["counts"].value
    support.assert_counts(counts, support.true_distribution(circuit), 10**6)
    assert len(spy.blocks) < 1000


def test_noisy_shots_do_not_depend_on_the_room_for_states():
    damped = Channel((0,), channels.named("amplitude_damping", 0.2))
    circuit = Circuit(4, (*noisy_ghz(4, 0.1).operations, damped))
    requests = {"counts": Counts(200, qubits=(0, 1, 2, 3))}
    assert run(circuit, requests, held=1) == run(circuit, requests, held=2) == run(circuit, requests)


def test_noise_of_strength_zero_is_exact():
    output = run(noisy_ghz(3, 0), {"parity": observable("X0 X1 X2")})["parity"]
    assert (output.value, output.accuracy, output.stderr) == (pytest.approx(1), "exact", None)


def test_a_noisy_time_series_has_an_error_for_each_step():
    step = (Gate("id", (0,)), Channel((0,), channels.named("amplitude_damping", 0.2)), Snapshot("step"))
    circuit = Circuit(1, (x(0), Snapshot("start"), *step * 5))
    requests = {"z": observable("Z0", at="step"), "start": Amplitudes(("1",), at="start")}
    outputs = run(circuit, requests, trajectories=10**5)
    misses = np.array(outputs["z"].value) - (1 - 2 * 0.8 ** np.arange(1, 6))
    assert np.all(np.abs(misses) < 4 * np.array(outputs["z"].stderr))
    assert (outputs["start"].value, outputs["start"].accuracy) == ([{"1": [1, 0]}], "exact")


def test_a_noisy_state_has_no_amplitudes():
    with pytest.raises(ConfigError, match="leaves a mixture"):
        run(noisy_ghz(2, 0.1), {"amplitudes": Amplitudes(("00",))})
