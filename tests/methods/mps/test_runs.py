"""What an MPS promises about its error and its budget, through `flowsim run`."""

import json
import re

import numpy as np
import pytest

from flowsim.circuit.io.state_files import dense_vector
from flowsim.devices.gpu import CONTEXT_BYTES
from flowsim.planner import sizing
from flowsim.planner.overheads import RUNTIME
from flowsim.records.plan import Allocation
from flowsim.records.text import MIB
from tests import oracle
from tests.commands import flowsim


@pytest.fixture(params=["cpu", *(pytest.param(name, marks=pytest.mark.gpu) for name in ("gpu", "cuquantum"))])
def command(request, tmp_path, monkeypatch):
    """Runs a command on a config with these keys, on each device and engine."""
    # A plan counts the process as it finds it, and this one changes from command to command.
    runtime = [Allocation(RUNTIME, "host", 100 * MIB), Allocation(RUNTIME, "device", CONTEXT_BYTES)]
    monkeypatch.setattr(sizing, "runtime_rows", lambda *_: runtime[: 1 + (request.param != "cpu")])
    where = {"device": "cpu" if request.param == "cpu" else "gpu"}
    if request.param == "cuquantum":
        pytest.importorskip("cuquantum.bindings")
        where["engine"] = "cuquantum"

    def call(name, expect=0, out="run", **keys):
        (tmp_path / "config.yaml").write_text(json.dumps({"method": "mps", **where, **keys}))
        options = ("--out", tmp_path / out) if name == "run" else ()
        return flowsim(name, tmp_path / "config.yaml", "--json", *options, expect=expect)

    call.space = "host" if request.param == "cpu" else "device"
    return call


def brickwork(qubits, depth):
    return {"generator": "brickwork", "qubits": qubits, "depth": depth}


def point_of(ran):
    (point,) = ran.json["points"]
    return point


def budget_beyond_bond_one(command, circuit, spare):
    """A budget with this much over what the process and a product state take."""
    least = point_of(command("plan", circuit=circuit, mps={"max_bond": 1}, outputs=Z))
    return {f"{command.space}_memory": least["memory"][command.space]["planned"] + spare}


Z = {"z": {"expectation": "Z3"}}


def test_truncated_outputs_are_labelled_and_agree_with_the_saved_state(command, tmp_path):
    outputs = Z | {"psi": {"state": True}, "shots": {"counts": 40_000, "qubits": [3]}}
    ran = command("run", circuit=brickwork(10, 10), mps={"max_bond": 4}, outputs=outputs)
    point = point_of(ran)
    assert {output["accuracy"] for output in point["outputs"].values()} == {"truncated"}
    account, values = point["truncation"], {name: one["value"] for name, one in point["outputs"].items()}
    assert account["max_bond"] == 4 and account["discarded_weight"] > 0.1
    assert account["fidelity_bound"] <= account["fidelity_estimate"] < 0.9
    assert "warning" in ran.err and "fidelity" in ran.err
    one = oracle.density_matrix(dense_vector(tmp_path / "run" / values["psi"]), [3])[1, 1].real
    assert values["z"] == pytest.approx(1 - 2 * one, abs=1e-12)
    assert values["shots"]["1"] / 40_000 == pytest.approx(one, abs=5 * 0.5 / 200)


def test_an_exact_run_says_so_and_warns_of_nothing(command):
    ran = command("run", circuit=brickwork(10, 10), outputs=Z)
    exact = command(
        "run", out="vector", circuit=brickwork(10, 10), outputs=Z, method="statevector", engine="native"
    )
    assert point_of(ran)["outputs"]["z"] == pytest.approx(
        point_of(exact)["outputs"]["z"] | {"method": "mps"}, abs=1e-10
    )
    assert point_of(ran)["truncation"]["fidelity_bound"] == pytest.approx(1)
    assert "warning" not in ran.err


def test_the_budget_sets_the_cap_and_a_low_fidelity_then_fails(command):
    # On a GPU the cap comes out higher, as the plan hands spare workspace to the tensors.
    circuit = brickwork(60, 18 if command.space == "device" else 8)
    keys = {"circuit": circuit, "outputs": Z, "budget": budget_beyond_bond_one(command, circuit, 2 * MIB)}
    plan = point_of(command("plan", **keys))
    assert f"the bond cap is {plan['max_bond']}, the largest" in plan["reason"]
    ran = command("run", expect=4, **keys)
    assert "min_fidelity" in ran.err
    assert 1 < point_of(ran)["truncation"]["max_bond"] <= plan["max_bond"]


def test_an_easy_circuit_is_not_refused_on_its_worst_case(command):
    """Every layer could double the bonds, and none does."""
    circuit = {
        "qubits": 80,
        "gates": [{"h": 0}, {"cx": "chain"}, {"repeat": 30, "gates": [{"cz": "chain"}, {"x": "all"}]}],
    }
    budget = budget_beyond_bond_one(command, circuit, 32 * MIB)
    outputs = {"zz": {"expectation": "Z0 Z79"}}
    ran = command("run", circuit=circuit, outputs=outputs, mps={"max_bond": 4096}, budget=budget)
    assert "at worst" in ran.err
    assert [point_of(ran)["outputs"]["zz"][key] for key in ("value", "accuracy")] == [
        pytest.approx(1),
        "exact",
    ]


@pytest.mark.parametrize("scarce", ["memory", "workspace"])
def test_a_cap_that_outgrows_the_budget_ends_with_one_that_fits(command, scarce):
    is_small = command.space == "host"
    circuit = brickwork(40, 8) if is_small else brickwork(24, 12)
    budget = {"workspace": (2 if is_small else 128) * MIB}
    if scarce == "memory":
        budget = budget_beyond_bond_one(command, circuit, (4 if is_small else 64) * MIB)
    keys = {"circuit": circuit, "outputs": Z, "budget": budget}
    ran = command("run", expect=3, mps={"max_bond": 4096}, **keys)
    cap = int(re.search(r"outgrew its budget at bond.*`mps.max_bond: (\d+)`", ran.err, re.DOTALL)[1])
    point = point_of(command("run", out="again", mps={"max_bond": cap}, **keys))
    assert point["truncation"]["max_bond"] == cap > 4


def test_a_driver_that_the_device_lacks_is_refused(command):
    ran = command(
        "run",
        expect=3,
        circuit=brickwork(4, 2),
        mps={"svd": "gesvdp" if command.space == "host" else "gesdd"},
    )
    assert "is not available" in ran.err and "one of auto, " in ran.err


@pytest.mark.parametrize("saved_by", ["mps", "statevector"])
def test_a_saved_state_goes_on_as_the_whole_circuit_does(command, tmp_path, saved_by):
    first = [{"ry": "all", "params": 0.7}, {"cx": [[0, 5], [5, 2], [2, 4], [4, 1]]}, {"swap": [0, 3]}]
    second = [{"crx": [3, 1], "params": 0.4}, {"h": 2}]
    state = {"psi": {"state": True}}
    keys = {"outputs": state} | ({"method": saved_by, "engine": "native"} if saved_by != "mps" else {})
    half = point_of(command("run", out="half", circuit={"qubits": 6, "gates": first}, **keys))
    start = f"half/{half['outputs']['psi']['value']}"
    circuits = {"rest": {"gates": second, "initial_state": start}, "whole": {"gates": first + second}}
    vectors = []
    for name, circuit in circuits.items():
        point = point_of(command("run", out=name, circuit={"qubits": 6, **circuit}, outputs=state))
        vectors.append(dense_vector(tmp_path / name / point["outputs"]["psi"]["value"]))
    np.testing.assert_allclose(*vectors, atol=1e-12)
