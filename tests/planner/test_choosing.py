"""What `method: auto` takes for each output."""

import json

import numpy as np
import pytest

import flowsim
from tests import commands
from tests.planner.test_experiment import NODE, NOISE, deep, ghz, plan

TILTED = [{"ry": 0, "params": 1}, {"cx": "chain"}]
KICKS = [{"repeat": 6, "gates": [{"rx": "all", "params": 0.9}, {"rzz": "edges", "params": 0.7}]}]
MIXED = {
    "circuit": {"qubits": 49, "edges": {"grid": [7, 7]}, "gates": [KICKS[0] | {"repeat": 3}]},
    "outputs": {"z": {"expectation": "Z24"}, "shots": {"counts": 10}},
    "mps": {"max_bond": 2},
}


def methods(found):
    return {one.outputs: one.method for one in found.methods}


def test_a_small_run_keeps_the_state_vector_though_another_method_is_quicker():
    found = plan(ghz(20), explain=True)
    times = {one.method: one.estimated_seconds for one in found.candidates}
    assert found.method == "statevector" and times["stabilizer"] < times["statevector"] < 1


@pytest.mark.parametrize(
    ("config", "method"),
    [
        (ghz(29), "stabilizer"),
        ({"circuit": {"qubits": 29, "gates": TILTED}}, "mps"),
        (ghz(29, outputs={"a": {"amplitudes": ["0" * 29]}}), "mps"),
        (ghz(28, outputs={"psi": {"state": True}}), "statevector"),
        (deep(28), "statevector"),
        (ghz(14, noise=NOISE, outputs={"x": {"expectation": "Z0 Z13"}}), "stabilizer"),
    ],
)
def test_a_larger_run_takes_the_quickest_exact_method(config, method):
    assert plan(config).method == method


def test_a_stated_gpu_rules_out_a_method_of_the_cpu_and_auto_does_not_start_one_in_vain():
    assert plan(ghz(29, device="gpu"), NODE).device == "gpu:0"
    assert (plan(ghz(29), NODE).method, plan(ghz(29), NODE).device) == ("stabilizer", "cpu")


def test_an_exact_mps_has_the_digits_of_the_state_vector_that_it_replaces():
    gates = [{"ry": 0, "params": 1e-9}, {"cx": "chain"}]
    found = flowsim.evaluate(
        {"circuit": {"qubits": 30, "gates": gates}, "outputs": {"a": {"amplitudes": ["1" * 30]}}}
    )
    assert found["a"].method == "mps" and found["a"].value[0]["1" * 30] == pytest.approx(5e-10, rel=1e-6)


def test_counts_do_not_move_an_exact_expectation_onto_a_truncated_mps(tmp_path):
    alone = flowsim.evaluate(MIXED | {"outputs": {"z": MIXED["outputs"]["z"]}})["z"]
    with pytest.warns(flowsim.FlowsimWarning):
        archive = flowsim.run(MIXED, out=tmp_path / "run")
    (point,) = archive.points
    labels = [(one.kind, one.method, one.accuracy) for one in point.outputs.values()]
    assert labels == [("expectation", "statevector", "exact"), ("counts", "mps", "truncated")]
    assert point.outputs["z"].value == alone.value[0] and point.truncation.max_bond == 2
    recorded = archive.plan["points"][0]
    assert [(one["method"], one["outputs"]) for one in recorded["methods"]] == [
        ("statevector", ["z"]),
        ("mps", ["shots"]),
    ]
    assert commands.flowsim("reproduce", archive.path, "--json", expect=0).json["results"]["identical"]


def test_outputs_of_one_kind_part_where_only_some_can_be_exact():
    wide = " ".join(f"X{qubit}" for qubit in range(49))
    found = plan(MIXED | {"outputs": {"wide": {"expectation": wide}, "z": {"expectation": "Z24"}}})
    assert methods(found) == {("z",): "statevector", ("wide",): "mps"}


def test_outputs_that_no_one_method_gives_are_shared_out():
    gates = [{"h": 0}, {"snapshot": "s"}, {"cx": [0, 1]}]
    outputs = {"a": {"amplitudes": ["10"], "at": "s"}, "e": {"entropy": [0]}}
    found = flowsim.evaluate({"circuit": {"qubits": 2, "gates": gates}, "noise": NOISE, "outputs": outputs})
    assert found["a"].value[0, 0]["10"] == pytest.approx(0.5**0.5) and found["e"].value == pytest.approx([1])


def test_a_saved_density_matrix_chooses_its_method(tmp_path):
    np.save(tmp_path / "rho.npy", np.eye(4) / 4)
    config = {"circuit": {"qubits": 2, "gates": [], "initial_state": tmp_path / "rho.npy"}}
    assert plan(config).method == "density_matrix"
    with pytest.raises(flowsim.ConfigError, match="the initial state is a density matrix"):
        plan(config | {"method": "mps"})


def test_the_plan_shows_each_candidate_with_its_estimate_or_its_refusal(tmp_path):
    (tmp_path / "c.yaml").write_text(json.dumps({"circuit": {"qubits": 45, "gates": TILTED}}))
    (point,) = commands.flowsim("plan", tmp_path / "c.yaml", "--json", expect=0).json["points"]
    found = {one["method"]: one for one in point["candidates"]}
    assert "needs" in found["statevector"]["refusal"] and "not a Clifford" in found["stabilizer"]["refusal"]
    assert found["mps"]["accuracy"] == "exact" and found["mps"]["estimated_seconds"] > 0
    text = commands.flowsim("plan", tmp_path / "c.yaml", expect=0).out
    assert all(name in text for name in found) and "refused: " in text
