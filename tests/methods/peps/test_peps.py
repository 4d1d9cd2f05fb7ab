"""A PEPS against exact values: on trees, on heavy hexagons, and on square grids, where loops matter."""

import numpy as np
import pytest

import flowsim
from tests.wide import Z62_AT_9_STEPS, column, grid, heavy_hex, kicked, misses

pytestmark = pytest.mark.filterwarnings("ignore::flowsim.FlowsimWarning")


def test_a_tree_is_exact_for_any_weight_and_any_gate(device_name):
    config = kicked([[k, (k - 1) // 3] for k in range(1, 14)], 14, 2, 0.8, 0.7)
    config["circuit"]["gates"] += [
        {"fsim": [[4, 1], [0, 3]], "params": [0.4, 0.9]},
        {"cx": [13, 4]},
        {"t": 2},
    ]
    for output in (
        {"expectation": ["X13 Y7 Z0 X10", "Y4"]},
        {"correlations": "YZ", "at": "t"},
        {"density_matrix": [9, 2]},
    ):
        found = column(config, output, method="peps", device=device_name)
        assert found.accuracy == "exact" and misses(found, config, output).max() < 1e-9


@pytest.mark.parametrize("coupling", [0.06, 1e-3])
def test_small_steps_leave_a_chain_exact_though_its_schmidt_values_near_rounding(coupling, device_name):
    config, output = grid(1, 12, 23, 0.06, coupling), {"expectation": ["Z5", "Y4", "Z2 Y9"]}
    found = column(config, output, method="peps", peps={"max_bond": 8}, device=device_name)
    assert found.accuracy == "exact" and misses(found, config, output).max() < 1e-11


def test_the_error_covers_the_small_steps_of_a_square_grid():
    config, output = grid(3, 4, 50, 0.05, 0.03), {"expectation": ["Z5", "Y4", "Z5 Z6", {"mean": "z"}]}
    found = column(config, output, method="peps", peps={"max_bond": 4})
    assert (misses(found, config, output) < 3 * found.error).all() and found.error.max() < 0.05


@pytest.mark.parametrize("cap", [4, 16])
def test_the_error_covers_the_cap_and_the_loops_of_a_square_grid(cap, device_name):
    config = grid(4, 5, 4, angle=0.7, coupling=0.9)
    output = {"expectation": ["Z7", "Y12", "Z7 Z12", "X0 X19", "Y6 Y7 Y11 Y12", {"mean": "z"}]}
    found = column(config, output, method="peps", peps={"max_bond": cap}, device=device_name)
    miss = misses(found, config, output)
    assert found.accuracy == "truncated" and (miss <= found.error).all() and miss.max() > 1e-5
    assert np.median(found.error) < 0.3


def test_a_loop_that_belief_propagation_ignores_is_corrected():
    """On a ring's graph state, the product of all X is ±1, and any tree gives 0."""
    config = {"circuit": {"qubits": 24, "gates": [{"h": "all"}, {"cz": "ring"}]}}
    found = column(config, {"expectation": " ".join(f"X{k}" for k in range(24))}, method="peps", check=False)
    assert found.value[0] == pytest.approx(1) and found.error[0] >= 1


def test_z62_of_127_qubits_meets_a_tolerance():
    found = column(heavy_hex(9, "3*pi/16"), {"expectation": "Z62", "tolerance": 1e-3}, method="peps")
    assert abs(found.value[0] - Z62_AT_9_STEPS) < found.error[0] < 1e-3


def test_the_bits_do_not_depend_on_the_threads():
    keys = {"method": "peps", "peps": {"max_bond": 20}}
    one, two = (
        column(heavy_hex(8, 0.9), {"expectation": "Z62"}, budget={"threads": n}, **keys) for n in (1, 2)
    )
    assert one.value == two.value and one.error == two.error


@pytest.mark.parametrize(
    ("gate", "keys", "cause"),
    [
        ({"ccx": [0, 1, 2]}, {}, "`ccx` on 3 qubits"),
        ({"cx": [0, 2]}, {"noise": [{"after": "cx", "bit_flip": 0.1}]}, "noise"),
        ({"cx": [0, 2]}, {"outputs": {"o": {"counts": 5}}}, "only expectations"),
        ({"reset": 2}, {}, "a reset"),
    ],
)
def test_what_it_cannot_run_is_refused_with_the_reason(gate, keys, cause):
    config = {
        "circuit": {"qubits": 3, "gates": [{"h": "all"}, gate]},
        "outputs": {"o": {"expectation": "Z2"}},
    }
    with pytest.raises(flowsim.ConfigError, match=cause):
        flowsim.evaluate(config | keys | {"method": "peps"})


@pytest.mark.gpu
@pytest.mark.parametrize("host_side", [0, 128])
def test_a_gpu_gives_the_cpus_value_whichever_of_them_splits_the_bonds(host_side, monkeypatch):
    monkeypatch.setattr("flowsim.methods.peps.state._HOST_SIDE", host_side)
    config, keys = heavy_hex(7, 0.6), {"method": "peps", "peps": {"max_bond": 24}, "seed": host_side}
    ours, truth = (column(config, {"expectation": "Z62"}, device=name, **keys) for name in ("gpu", "cpu"))
    assert ours.value == pytest.approx(truth.value, abs=1e-5)
