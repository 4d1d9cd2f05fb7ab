from dataclasses import replace
from pathlib import Path

import pytest

from flowsim.codes import Code
from flowsim.config.experiment import load_experiment
from flowsim.devices.presets import GPU_PRESETS
from flowsim.errors import BudgetError, ConfigError
from flowsim.methods.statevector.method import StateVector
from flowsim.planner.experiment import plan_experiment, plan_findings
from flowsim.planner.machine_file import described_machine
from flowsim.records.machine import Machine
from flowsim.records.plan import Assignment, Choices, peak_bytes
from flowsim.records.text import GIB, MIB

LAPTOP = Machine("laptop", 4, 16 * GIB, 12 * GIB, "free memory", no_gpu_reason="it has no GPU", is_here=False)
NODE = Machine("node", 16, 512 * GIB, 512 * GIB, "free memory", (GPU_PRESETS["h100"],), is_here=False)
NOISE = [{"after": "cx", "depolarizing": 0.01}]
CONFIGS = Path(__file__).parents[2] / "configs"


def ghz(qubits, **keys):
    return {"circuit": {"generator": "ghz", "qubits": qubits}, **keys}


def deep(qubits, **keys):
    return {"circuit": {"generator": "brickwork", "qubits": qubits, "depth": 40}, **keys}


def planned(config, machine=LAPTOP, **options):
    return plan_experiment(load_experiment(config).points, machine, **options)


def plan(config, machine=LAPTOP, **options):
    return planned(config, machine, **options)[0].plan


def refusal(config, machine=LAPTOP, kind=BudgetError, **options):
    with pytest.raises(kind) as caught:
        planned(config, machine, **options)
    return caught.value.diagnostics[0]


def test_the_peak_is_the_state_and_little_more():
    found = plan(deep(28))
    assert (found.method, found.device) == ("statevector", "cpu") and "no GPU" in found.reason
    assert found.peak == {"host": peak_bytes(found.allocations, "host")}
    assert 4 * GIB < found.peak["host"] < 4 * GIB + 400 * MIB


@pytest.mark.parametrize(
    ("budget", "limit", "source"),
    [("2 GiB", 2 * GIB, "budget"), ("25%", 4 * GIB, "budget"), ("90%", 12 * GIB, "free memory")],
)
def test_the_limit_is_the_least_of_budget_and_machine(budget, limit, source):
    found = plan(ghz(4, budget={"host_memory": budget}))
    assert found.limit["host"] == limit and source in found.limit_source["host"]


@pytest.mark.parametrize("qubits", [40, 64, 1000])
def test_a_stated_method_is_refused_and_never_replaced(qubits):
    finding = refusal(ghz(qubits, method="statevector"))
    assert finding.code == Code.MEMORY and "12 GiB" in finding.message and "mps.max_bond" in finding.help
    assert plan(ghz(qubits)).method != "statevector"


def test_each_change_that_a_refusal_names_does_fit():
    config = deep(30, method="statevector", budget={"host_memory": "10 GiB"})
    advice = refusal(config).help
    cap = int(advice.partition("mps.max_bond: ")[2].partition("`")[0])
    assert "`precision: single`" in advice and "2 MPI ranks" in advice
    assert plan(config | {"precision": "single"}).peak["host"] <= 10 * GIB
    assert not plan(config | {"method": "mps", "mps": {"max_bond": cap}}).warnings


def test_a_refusal_names_the_budget_that_would_do():
    advice = refusal(ghz(26, method="statevector", budget={"host_memory": "1 GiB"})).help
    needed = advice.partition("`budget.host_memory` of ")[2].partition(" or more")[0]
    assert plan(ghz(26, method="statevector", budget={"host_memory": needed})).method == "statevector"


def test_the_bond_cap_follows_the_budget():
    small, large = (plan(deep(60, budget={"host_memory": size})) for size in ("1 GiB", "4 GiB"))
    assert small.method == "mps" and 1.5 * small.options.get("max_bond") < large.options.get("max_bond")
    assert 0.85 * 4 * GIB < peak_bytes(large.allocations, "host") <= 4 * GIB
    assert large.options.get("min_fidelity") == 0.99 and str(large.options.get("max_bond")) in large.reason


def test_a_stated_cap_is_not_refused_on_its_worst_case():
    (found,) = planned(deep(60, method="mps", mps={"max_bond": 4096}, budget={"host_memory": "1 GiB"}))
    (warning,) = found.plan.warnings
    assert warning.code == Code.MAY_NOT_FIT and "max_bond: " in warning.help
    assert (
        found.plan.options.get("max_bond"),
        found.plan.options.get("min_fidelity"),
        found.plan.peak["host"],
    ) == (4096, None, GIB)


@pytest.mark.parametrize(
    ("qubits", "output", "method"),
    [
        (8, {"expectation": "Z0 Z7"}, "density_matrix"),
        (8, {"state": True}, "density_matrix"),
        (8, {"counts": 10_000}, "density_matrix"),
        (13, {"counts": 100}, "statevector"),
        (20, {"expectation": "Z0 Z19"}, "statevector"),
        (20, {"expectation": "Z0 Z1"}, "density_matrix"),
        (50, {"counts": 100}, "mps"),
    ],
)
def test_auto_takes_the_cheapest_exact_way_through_noise(qubits, output, method):
    assert plan(ghz(qubits, noise=NOISE, outputs={"out": output})).method == method


@pytest.mark.parametrize(
    "keys",
    [
        {"noise": NOISE, "outputs": {"out": {"amplitudes": ["000"]}}},
        {"noise": NOISE, "outputs": {"out": {"state": True}}, "method": "statevector"},
        {"noise": NOISE, "outputs": {"out": {"entropy": [0]}}, "method": "mps"},
        {"outputs": {"out": {"amplitudes": ["000"]}}, "method": "density_matrix"},
    ],
)
def test_an_output_that_cannot_be_given_is_refused_beforehand(keys):
    assert refusal(ghz(3, **keys), kind=ConfigError).code == Code.OUTPUT_UNAVAILABLE


def test_auto_takes_a_gpu_only_where_it_pays_and_fits():
    assert "too short" in plan(ghz(10), NODE).reason
    assert plan(deep(30), NODE).device == "gpu:0"
    small = plan(deep(34, budget={"device_memory": "600 MiB"}), NODE)
    assert (small.device, small.method) == ("cpu", "statevector")


def test_a_stated_device_is_used_or_refused():
    assert plan(ghz(2, device="gpu"), NODE).device == "gpu:0"
    assert refusal(ghz(2, device="gpu")).code == refusal(ghz(2, device="gpu:3"), NODE).code == Code.DEVICE
    config = deep(34, device="gpu", method="statevector", budget={"device_memory": "600 MiB"})
    assert "`device: cpu`" in refusal(config, NODE).help
    assert refusal(ghz(2, device="cpu", engine="cuquantum"), kind=ConfigError).code == Code.CONFLICT


def test_an_80_gb_gpu_takes_32_qubits_in_double_and_33_in_single():
    h100 = described_machine("h100")
    for config in (deep(32), deep(33, precision="single")):
        assert 64 * GIB < plan(config | {"method": "statevector"}, h100).peak["device"] <= 65 * GIB
    config = deep(33, method="statevector", budget={"host_memory": "32 GiB"})
    assert "precision: single" in refusal(config, h100).help


def test_recorded_choices_are_kept_or_refused():
    kept = plan(deep(12), NODE, keep={0: Choices((Assignment("mps", None, "gpu:0", (("max_bond", 7),)),))})
    assert (kept.method, kept.device, kept.options.get("max_bond"), kept.options.get("min_fidelity")) == (
        "mps",
        "gpu:0",
        7,
        0.99,
    )
    assert refusal(deep(31), keep={0: Choices((Assignment("statevector"),))}).code == Code.MEMORY


def test_held_states_shrink_to_the_budget():
    gates = [
        {"h": "all"},
        {"cx": "chain"},
        {"measure": [0, 1, 2, 3]},
        {"cx": "chain"},
        {"ry": "all", "params": 1},
    ]
    config = {"circuit": {"qubits": 26, "gates": [*gates, {"cx": "chain"}, {"measure": "all"}]}}
    config["method"] = "statevector"
    roomy, tight = (planned(config | {"budget": {"host_memory": size}})[0] for size in ("12 GiB", "2.6 GiB"))
    assert [one.sizing.costliest.estimate.settings.held_states for one in (roomy, tight)] == [5, 2]
    assert tight.plan.peak["host"] <= tight.plan.limit["host"]


def test_results_count_in_the_plan_but_only_outcomes_that_can_occur():
    def results(config):
        return next(row.bytes for row in plan(config).allocations if row.name == "results")

    outputs = {"shots": {"counts": 10**6}}
    assert results(ghz(24, outputs=outputs)) < 2 * MIB and results(deep(24, outputs=outputs)) > 50 * MIB


def test_points_of_one_structure_are_sized_once(monkeypatch):
    asked, pass_cost = [], StateVector.pass_cost
    monkeypatch.setattr(StateVector, "pass_cost", lambda *given: asked.append(given[2]) or pass_cost(*given))
    sweep = {"theta": {"from": 0, "to": 1, "points": 300}}
    points = planned({"circuit": {"qubits": 3, "gates": [{"rx": "all", "params": "theta"}]}, "sweep": sweep})
    assert [settings.repeats for settings in asked] == [300]
    assert [point.plan.index for point in points] == list(range(300)) and points[0].sizing is points[
        -1
    ].sizing


def test_a_refusal_names_the_sweep_point():
    config = ghz(4, method="statevector", sweep={"circuit.qubits": [4, 44]})
    assert "circuit.qubits = 44" in refusal(config).message


def test_ranks_must_be_a_power_of_two_and_share_a_state_vector():
    assert refusal(ghz(20), kind=ConfigError, ranks=3).code == Code.RANKS
    assert refusal(ghz(20, method="mps"), kind=ConfigError, ranks=2).code == Code.RANKS


def test_without_a_machine_only_the_budget_judges():
    def findings(**keys):
        found = plan_findings(load_experiment(ghz(40, method="statevector", **keys)).points)
        return [(finding.code, finding.severity) for finding in found]

    assert findings() == findings(device="gpu:7") == findings(budget={"host_memory": "50%"}) == []
    for budget in ({"host_memory": "1 TiB"}, {"device_memory": "600 MiB"}):
        assert findings(budget=budget) == [(Code.MEMORY, "error")]


def test_the_runtime_row_covers_a_process_that_is_already_large():
    notebook = replace(LAPTOP, is_here=True, process_bytes=3 * GIB, process_peak_bytes=9 * GIB)
    assert 3 * GIB < plan(ghz(4), notebook).peak["host"] < 3.3 * GIB


def test_the_kicked_ising_cones_have_at_most_19_qubits():
    first = planned(CONFIGS / "kicked_ising.yaml")[0]
    assert (first.plan.method, first.sizing.costliest.decomposition.width) == ("statevector", 19)
