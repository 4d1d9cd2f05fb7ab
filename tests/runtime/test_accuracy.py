"""Labels, errors and guards say no more than is true."""

import csv
import io
import math

import pytest

import flowsim as api
from flowsim.config.point import Objective
from tests.commands import BELL, SEARCH, archive_of, flowsim

QUENCH = """\
device: cpu
circuit: {qubits: 10, gates: [{repeat: 100, gates: [{rzz: chain, params: 0.05}, {rx: all, params: 0.05}]}]}
outputs:
  z: {expectation: 2 Z4 + X0}
  odds: {probabilities: all, qubits: [3, 4]}
  half: {entropy: [0, 1, 2, 3, 4]}
  corner: {amplitudes: ["0000000000"]}
  psi: {state: true}
"""


def test_a_truncated_values_error_covers_its_miss(tmp_path):
    true = api.open_archive(archive_of(tmp_path, QUENCH)).points[0]
    cut = api.open_archive(
        archive_of(tmp_path, QUENCH + "method: mps\nmps: {max_bond: 7}", name="cut")
    ).points[0]
    for name in ("z", "odds", "half", "corner"):
        for found, truth in zip(cut.outputs[name].entries(), true.outputs[name].entries(), strict=True):
            assert 1e-7 < abs(found.value - truth.value) <= found.error < 3 and truth.error is None


@pytest.mark.parametrize("memory", ["2 GiB", "smallest"])
@pytest.mark.parametrize(("floor", "code"), [(0.996, 0), (0.9995, 4)])
def test_a_second_cap_decides_where_only_the_estimate_passes(tmp_path, monkeypatch, floor, code, memory):
    if memory == "smallest":
        monkeypatch.setattr("flowsim.methods.mps.method._FINER_CHECK", 0)
    text = QUENCH + f"method: mps\nmps: {{max_bond: 8, min_fidelity: {floor}}}"
    archive = api.open_archive(archive_of(tmp_path, text, expect=code))
    exact = api.open_archive(archive_of(tmp_path, QUENCH, name="exact"))
    again = (
        QUENCH.partition("circuit")[0]
        + f"circuit: {{qubits: 10, gates: [], initial_state: {archive.path}/arrays/0-psi.npz}}\n"
    )
    dense = api.open_archive(archive_of(tmp_path, again + "outputs: {psi: {state: true}}", name="dense"))
    vectors = [one.array("arrays/0-psi.npy") for one in (exact, dense)]
    true, loss = abs(vectors[0].conj() @ vectors[1]) ** 2, archive.points[0].truncation
    assert loss.fidelity_bound < floor < loss.fidelity_estimate and (true >= floor) == (code == 0)
    assert 1 - true <= 1 - loss.fidelity_checked < 4 * (1 - true)


def test_every_miss_is_stored_and_shown_with_the_optimum_and_the_truncation(tmp_path, monkeypatch):
    monkeypatch.setattr(Objective, "iterations", lambda objective, optimizer: 2)
    text = SEARCH + "method: mps\nmps: {max_bond: 1, min_fidelity: 0.9999}\nexpect: {energy: {max: -9}}"
    archive = archive_of(tmp_path, text, expect=4)
    checks = api.open_archive(archive).checks
    assert [check.check for check in checks if not check.passed] == ["expect", "min_fidelity", "convergence"]
    flowsim("report", archive, expect=0)
    shown, page = flowsim("show", archive, expect=0).out, (tmp_path / "archive.html").read_text()
    (row,) = csv.DictReader(io.StringIO((archive / "results.csv").read_text()))
    assert all(check.miss in text for check in checks for text in (shown, page, row["missed"]))
    assert float(row["optimum.a"]) and float(row["fidelity_estimate"]) < 0.9999 and float(row["error"])
    assert '<li class="bad">3 checks missed' in page


def test_a_search_that_runs_out_of_stated_iterations_only_warns(tmp_path):
    archive_of(tmp_path, SEARCH, "--set", "minimize.max_iterations=2", expect=0)


def test_many_angles_of_few_parameters_take_differences(tmp_path):
    text = """
        parameters: {a: 0.3}
        circuit: {qubits: 4, gates: [{ry: all, params: a}, {cz: chain}]}
        outputs: {z: {expectation: Z0}}
        minimize: {output: z}
        sweep: {method: [statevector, mps]}
    """
    points = api.open_archive(archive_of(tmp_path, text, "--set", "device=cpu")).points
    assert [point.optimisation.gradient for point in points] == ["adjoint", "finite-difference"]
    assert [point.outputs["z"].value for point in points] == pytest.approx([-1, -1])


def test_only_the_digits_that_rounding_leaves_are_printed(tmp_path):
    text = "circuit: {qubits: 1, gates: [{repeat: %d, gates: [{ry: 0, params: 0.001}]}]}\n"
    text += "outputs: {z: {expectation: Z0}}"
    digits = {}
    for precision, turns in (("double", 1000), ("single", 10), ("single", 10000)):
        archive = archive_of(
            tmp_path, text % turns, "--set", f"precision={precision}", name=f"{precision}{turns}"
        )
        shown = flowsim("show", archive, expect=0).out.partition("z = ")[2].split()[0]
        digits[precision, turns] = len(shown.partition(".")[2])
        assert abs(float(shown) - math.cos(turns / 1000)) <= 10.0 ** -digits[precision, turns]
    assert digits["double", 1000] >= 11 and 7 > digits["single", 10] > digits["single", 10000]


@pytest.mark.parametrize("side", ["left", "right"])
@pytest.mark.parametrize("sweep", ["", "sweep: {seed: [1, 2]}"])
def test_every_table_of_bitstrings_states_its_order(tmp_path, side, sweep):
    archive = archive_of(tmp_path, f"{BELL}bit_order: zero_{side}\n{sweep}")
    flowsim("report", archive, expect=0)
    texts = [flowsim("show", archive, *option).out for option in ([], ["--csv"], ["--json"])]
    assert all(f"zero_{side}" in text for text in texts)
    assert f"first bit on the {side}" in (tmp_path / "archive.html").read_text()
