"""Each store against the oracle, and what truncation does to values and errors."""

import numpy as np
import pytest

import flowsim
from flowsim.circuit.operations import Reset
from flowsim.devices.cpu import CpuDevice, Team
from flowsim.devices.gpu import GpuDevice
from flowsim.methods.pauli_propagation import gpu
from flowsim.methods.pauli_propagation import store as sizes
from flowsim.methods.pauli_propagation.cpu import CpuStore
from flowsim.methods.pauli_propagation.ordering import retiring_early
from flowsim.methods.pauli_propagation.program import in_frame, program_of
from flowsim.methods.pauli_propagation.runner import PropagationRunner
from flowsim.methods.pauli_propagation.transfer import Rotation, Translator, obstacle_in
from flowsim.methods.runner import Settings
from tests import oracle
from tests.conftest import gpu_or_reason
from tests.emulated_gpu import EmulatedGpu
from tests.many_body import point_of
from tests.methods.stateful import support
from tests.wide import WEIGHT_17, WEIGHT_17_AT_5_STEPS, column, grid, heavy_hex, misses

pytestmark = pytest.mark.filterwarnings("ignore::flowsim.FlowsimWarning")
STATED = {"method": "pauli_propagation"}


def drawn(seed, absorbs=True, qubits=6):
    rng = np.random.default_rng(seed)
    operations = [one for one in oracle.random_gates(qubits, 30, rng) if not obstacle_in(one)]
    for _ in range(4 * (seed % 2)):
        event = (
            Reset(int(rng.integers(qubits))) if rng.random() < 0.2 else support.random_channel(qubits, rng)
        )
        operations.insert(rng.integers(len(operations)), event)
    terms = {oracle.random_string(qubits, rng): rng.normal() for _ in range(12)}
    density, translator = support.true_density(qubits, operations), Translator({})
    steps = [step for one in retiring_early(operations) for step in translator.steps(one)]
    exact = sum(factor * support.true_mean(density, string) for string, factor in terms.items())
    return program_of(*in_frame(steps, list(terms.items()), absorbs)), exact


@pytest.fixture(
    scope="module",
    params=["cpu", "emulated", *(pytest.param(name, marks=pytest.mark.gpu) for name in ("gpu", "cuquantum"))],
)
def new_store(request):
    engine = "cuquantum" if request.param == "cuquantum" else "native"
    if engine == "cuquantum":
        pytest.importorskip("cuquantum.pauliprop")
    device = {"cpu": CpuDevice, "emulated": EmulatedGpu}.get(
        request.param, lambda: GpuDevice(gpu_or_reason())
    )()
    kind = PropagationRunner(Settings(engine=engine), device)._store
    return lambda max_terms=1 << 20, cutoff=0.0, max_weight=0: kind(device, max_terms, cutoff, max_weight)


@pytest.mark.parametrize("absorbs", [True, False])
@pytest.mark.parametrize("seed", range(12))
def test_a_store_is_exact_for_any_gate_and_channel(new_store, seed, absorbs):
    program, exact = drawn(seed, absorbs)
    outcome = new_store().propagate(program, lambda _: None)
    assert outcome.value == pytest.approx(exact, abs=1e-11) and outcome.lost_size < 1e-10


@pytest.mark.parametrize("limit", [{"max_terms": 200}, {"cutoff": 0.01}, {"max_weight": 4}])
@pytest.mark.parametrize("seed", range(4))
def test_what_is_dropped_bounds_the_error(new_store, seed, limit):
    program, exact = drawn(seed, "max_weight" not in limit)
    outcome = (store := new_store(**limit)).propagate(program, lambda _: None)
    assert abs(outcome.value - exact) <= outcome.lost_size and outcome.lost_weight > 0
    assert outcome.most_terms <= store.max_terms and (outcome.cutoff > 1e-9) == ("max_weight" not in limit)


@pytest.mark.parametrize("max_terms", [300, 1200, 4096])
@pytest.mark.parametrize("seed", range(4))
def test_a_store_that_must_grow_count_and_close_its_gaps_stays_true(new_store, seed, max_terms, monkeypatch):
    for module in (gpu, sizes):
        monkeypatch.setattr(module, "SPARE_GAPS", 8)
    monkeypatch.setattr(gpu, "_LEAST_CAPACITY", 16)
    program, exact = drawn(seed)
    outcome = new_store(max_terms).propagate(program, lambda _: None)
    assert abs(outcome.value - exact) <= outcome.lost_size + 1e-11
    assert outcome.most_terms == max_terms or outcome.lost_size < 1e-10


def turns(angle):
    """Random rotations of 12 qubits about strings that leave no qubit early."""
    rng = np.random.default_rng(5)
    steps = [Rotation(oracle.random_string(12, rng), angle) for _ in range(40)]
    return program_of(*in_frame(steps, [(oracle.random_string(12, rng), 1.0) for _ in range(3)], False))


@pytest.mark.parametrize("limit", [{"cutoff": 1e-3}, {"max_terms": 3000}, {"max_weight": 9}])
def test_every_store_drops_what_the_cpus_does_and_gives_the_same_bits_again(new_store, limit):
    program, limits = turns(0.3), {"max_terms": 1 << 20, "cutoff": 1e-5, "max_weight": 0} | limit
    first, again = (new_store(**limits).propagate(program, lambda _: None) for _ in range(2))
    truth = CpuStore(CpuDevice(), *limits.values(), Team(1)).propagate(program, lambda _: None)
    assert first == again and first.most_terms > 1000
    assert first.lost_weight == pytest.approx(truth.lost_weight, rel=0.05)


@pytest.mark.slow
def test_a_thousand_qubits_with_few_turns_are_exact(device_name):
    gates = [{"h": 0}, {"cx": "chain"}, {"t": [5, 700]}, {"rz": 999, "params": 0.3}]
    config = {"circuit": {"qubits": 1000, "gates": gates}, "noise": [{"after": "cx", "phase_flip": 1e-5}]}
    found = column(
        config, {"expectation": " ".join(f"X{k}" for k in range(1000))}, device=device_name, **STATED
    )
    assert found.accuracy == "exact"
    assert found.value[0] == pytest.approx(np.cos(np.pi / 2 + 0.3) * (1 - 2e-5) ** 1998, abs=1e-12)


def test_a_weight_17_observable_of_127_qubits(device_name):
    output = {"expectation": WEIGHT_17, "tolerance": 1e-3}
    found = column(heavy_hex(5, "3*pi/8"), output, device=device_name, **STATED)
    assert abs(found.value[0] - WEIGHT_17_AT_5_STEPS) < found.error[0] < 1e-3


@pytest.mark.parametrize("cutoff", [1e-3, 4e-4])
def test_the_error_covers_a_false_plateau(cutoff):
    """The value is 0.68, and stays near 0.5 over a wide range of cutoffs."""
    found = column(
        heavy_hex(20, "3*pi/16"), {"expectation": "Z62"}, pauli_propagation={"cutoff": cutoff}, **STATED
    )
    assert 0.1 < 0.68 - found.value[0] < found.error[0] < 1.5


def test_a_full_store_raises_the_cutoff_and_says_so(tmp_path):
    config, output = grid(3, 4, 5), {"expectation": "Z5", "at": "t"}
    with pytest.warns(flowsim.FlowsimWarning, match="filled at 300 terms, so the cutoff rose"):
        point = point_of(
            config | {"outputs": {"o": output}}, tmp_path, pauli_propagation={"max_terms": 300}, **STATED
        )
    found = point.outputs["o"]
    assert (misses(found, config, output) <= np.array(found.error)).all() and found.ladder[-1].cutoff > 1e-4


def test_the_bits_do_not_depend_on_the_threads():
    keys = STATED | {"pauli_propagation": {"max_terms": 200_000}}
    one, three = (column(grid(4, 4, 5), {"expectation": "Z5"}, budget={"threads": n}, **keys) for n in (1, 3))
    assert one.value == three.value and one.error == three.error


def test_a_search_under_noise_has_gradients():
    config = grid(1, 3, 1, angle="a") | {
        "parameters": {"a": 0.4},
        "noise": [{"after": "rzz", "amplitude_damping": 0.1}],
    }
    config |= {"outputs": {"o": {"expectation": "Z0 Z1 + Y2"}}, "minimize": {"output": "o"}}
    found, exact = (
        flowsim.evaluate(config | {"method": one})["o"] for one in ("pauli_propagation", "density_matrix")
    )
    assert found.value == pytest.approx(exact.value, abs=1e-8)
