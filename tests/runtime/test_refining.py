"""`tolerance`, the errors of truncated values, the race between methods, and `cross_check`."""

import json
from dataclasses import replace

import numpy as np
import pytest

import flowsim
from flowsim.runtime.checks import judge
from tests.commands import flowsim as command
from tests.commands import write_config
from tests.many_body import point_of
from tests.wide import Z62_AT_9_STEPS, column, grid, heavy_hex, kicked, misses

pytestmark = pytest.mark.filterwarnings("ignore::flowsim.FlowsimWarning")
CHAIN = kicked({"grid": [1, 16]}, 16, 14, 0.7, 0.6)
NOISY = grid(2, 3, 3) | {"noise": [{"after": "rzz", "depolarizing": 0.05}]}


def run(config, folder, *words, expect):
    path = write_config(folder, json.dumps({"device": "cpu"} | config))
    return command("run", path, "--out", folder / "run", *words, expect=expect)


def test_a_tolerance_is_met_by_no_larger_a_size_than_it_needs(tmp_path):
    sizes = []
    for tolerance in (0.1, 1e-3):
        output = {"expectation": ["Z7", "Y7 Z8"], "at": "t"}
        config = CHAIN | {"outputs": {"o": output | {"tolerance": tolerance}}, "method": "mps"}
        found = (point := point_of(config, tmp_path)).outputs["o"]
        assert misses(found, CHAIN, output).max() < tolerance
        assert found.tolerance == tolerance and np.max(found.error or 0) <= tolerance
        sizes.append(max(one.max_bond for one in found.ladder or [point.truncation]))
    assert sizes[0] < sizes[1]


@pytest.mark.parametrize("read", ["Z0", ["Z0", "Z2 Z3"]])
def test_the_error_covers_a_lone_term_that_is_dropped(read):
    gates = [{"ry": 0, "params": "pi/2 - 0.005"}, *grid(1, 4, 9)["circuit"]["gates"]]
    gates[1]["gates"] = [{"rx": [1, 2, 3], "params": 0.6}, {"rzz": [[1, 2], [2, 3]], "params": 0.5}]
    config = {"circuit": {"qubits": 4, "gates": gates}}
    found = column(
        config, {"expectation": read}, method="pauli_propagation", pauli_propagation={"cutoff": 0.01}
    )
    assert found.value.flat[0] == 0 and np.sin(0.005) <= found.error.flat[0] < 0.02


def test_the_error_covers_a_lone_split_of_an_mps():
    gates = [{"ry": 0, "params": 0.01}, {"cx": [0, 1]}]
    found = column(
        {"circuit": {"qubits": 2, "gates": gates}},
        {"expectation": "X0 X1"},
        method="mps",
        mps={"max_bond": 1},
    )
    assert found.value[0] == 0 and np.sin(0.01) / 3 < found.error[0] < 0.011


def test_a_smaller_run_may_be_exact_where_the_larger_is_not():
    """From bond 17 on, these splits go by Gram matrices, which drop what an SVD keeps."""
    config, output = grid(1, 12, 30, 0.1, 0.1), {"expectation": "Z5"}
    found = column(config, output, method="peps", peps={"max_bond": 40})
    assert misses(found, config, output).max() < 1e-7


def test_an_mps_estimates_its_error_beside_its_bound(tmp_path):
    output = {"correlations": "ZZ", "connected": True}
    found = point_of(
        CHAIN | {"outputs": {"o": output}}, tmp_path, method="mps", mps={"max_bond": 40}
    ).outputs["o"]
    miss = misses(found, CHAIN, output)[0]
    assert (
        np.mean(miss <= np.array(found.error)) > 0.9 and miss.max() < np.max(found.error) < 100 * miss.max()
    )
    assert found.error_bound > 10 * np.max(found.error) and found.tolerance is None


@pytest.mark.parametrize(
    ("keys", "advice"),
    [
        ({"method": "mps", "mps": {"max_bond": 8}}, "may meet it; raise that"),
        ({"method": "mps", "mps": {"cutoff": 1e-4}}, "lower its other limits"),
        ({"method": "pauli_propagation", "pauli_propagation": {"max_terms": 2000}}, "max_terms` of about"),
    ],
)
def test_a_missed_tolerance_keeps_the_best_value_and_exits_4(keys, advice, tmp_path):
    config = CHAIN | keys | {"outputs": {"o": {"expectation": "Z7", "tolerance": 1e-7}}}
    for _ in ("computed", "reprinted"):
        ran = run(config, tmp_path, expect=4)
        assert "K007" in ran.err and advice in ran.err and "above its tolerance" in ran.out
    archive = flowsim.open_archive(tmp_path / "run")
    assert [check.check for check in archive.checks] == ["tolerance"]
    output = archive.points[0].outputs["o"]
    assert misses(output, CHAIN, {"expectation": "Z7"}) < output.error


def test_a_time_budget_ends_the_climb_and_not_the_run(tmp_path):
    config = kicked({"grid": [1, 50]}, 50, 30, 0.9, 0.8) | {
        "outputs": {"o": {"expectation": "Z24", "tolerance": 1e-9}}
    }
    ran = run(config | {"method": "mps", "budget": {"time": "3 s"}}, tmp_path, expect=4)
    assert "`budget.time`" in ran.err and flowsim.open_archive(tmp_path / "run").status == "complete"


def test_a_time_budget_leaves_each_row_of_bindings_its_best_value():
    config = heavy_hex(20, "a") | {"parameters": {"a": 0}, "method": "peps", "budget": {"time": "6 s"}}
    config["outputs"] = {"o": {"expectation": "Z62", "tolerance": 1e-9}}
    found = flowsim.evaluate(config, {"a": [0.7, 0.8]}, check=False)["o"]
    assert found.value.shape == (2,) and (found.error > 1e-9).all()


@pytest.mark.parametrize("output", [{"expectation": "Z1 Z4"}, {"correlations": "YZ", "qubits": [0, 1]}])
def test_trajectories_are_added_until_two_standard_errors_fit(output, tmp_path):
    config = NOISY | {"outputs": {"o": output | {"tolerance": 0.01}}, "method": "statevector"}
    found = point_of(config, tmp_path).outputs["o"]
    assert 0.003 < np.max(found.stderr) <= 0.005 and found.ladder[-1].trajectories >= 2000
    assert (misses(found, NOISY, output, method="density_matrix") < 4 * np.array(found.stderr)).all()


@pytest.mark.slow
def test_auto_tries_the_approximations_small_and_shows_the_ladder(tmp_path):
    config = heavy_hex(18, 0.25) | {
        "outputs": {"o": {"expectation": "Z62", "tolerance": 2e-3}},
        "device": "cpu",
    }
    (plan,) = flowsim.plan(config)
    assert {one.method for one in plan.methods} == {"mps", "peps", "pauli_propagation"} and plan.seconds < 100
    assert sum("rises only as far" in note for note in plan.notes) == 3
    assert "refined for a tolerance of 0.002" in run(config, tmp_path, expect=0).out
    (point,) = flowsim.open_archive(tmp_path / "run").points
    assert point.method == point.outputs["o"].method != "mps"
    command("reproduce", tmp_path / "run", expect=0)
    command("report", tmp_path / "run", "--output", tmp_path / "report.html", expect=0)
    assert "How o was refined" in (tmp_path / "report.html").read_text()


@pytest.mark.slow
def test_where_flowsim_chooses_the_tolerance_is_a_hundredth_of_the_coefficients(tmp_path):
    config = heavy_hex(9, "3*pi/16") | {"outputs": {"o": {"expectation": "3 Z62 + 5"}}, "method": "peps"}
    found = point_of(config, tmp_path).outputs["o"]
    assert (
        found.tolerance == pytest.approx(0.03)
        and abs(found.value - 3 * Z62_AT_9_STEPS - 5) < found.error < 0.03
    )


def test_rows_are_refined_each_by_itself():
    config = kicked({"grid": [1, 30]}, 30, 14, "a", 0.6) | {"parameters": {"a": 0.1}, "method": "mps"}
    config["outputs"] = {"o": {"expectation": "Z7", "tolerance": 0.03}}
    both, second = (flowsim.evaluate(config, {"a": angles})["o"] for angles in ([0.1, 0.7], [0.7]))
    assert both.value[1] == second.value[0] and both.error.max() < 0.03


@pytest.mark.parametrize(
    ("config", "method"),
    [(CHAIN, "auto"), (CHAIN | {"mps": {"max_bond": 12}}, "mps"), (NOISY, "statevector")],
)
def test_a_cross_check_takes_another_method_and_sees_a_wrong_value(config, method, tmp_path):
    config = config | {"outputs": {"o": {"expectation": ["Z3", "Y2"], "cross_check": True}}, "method": method}
    assert "  by " in run(config, tmp_path, expect=0).out
    (point,) = flowsim.open_archive(tmp_path / "run").points
    output = point.outputs["o"]
    assert output.cross_check.method != output.method
    wrong = replace(point, outputs={"o": replace(output, value=[output.value[0], output.value[1] + 0.4])})
    (miss,) = judge(flowsim.load(config).points, [wrong]).misses
    assert miss.code.identifier == "K008" and "`o[1]`" in miss.message


@pytest.mark.parametrize(
    ("output", "cause"),
    [
        ({"counts": 10, "tolerance": 0.1}, "not drawn from shots"),
        ({"probabilities": "all", "cross_check": True}, "named beforehand"),
        ({"expectation": "Z0", "tolerance": 0}, "above 0"),
        ({"entropy": "cuts", "cross_check": True}, "no second method"),
    ],
)
def test_what_cannot_be_refined_or_checked_is_refused(output, cause):
    with pytest.raises(flowsim.ConfigError, match=cause):
        column(kicked({"grid": [1, 60]}, 60, 3, 0.7, 0.6), output, method="mps")
