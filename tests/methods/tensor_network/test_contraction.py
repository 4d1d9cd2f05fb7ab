"""Paths, slices, rows and blocks, against a state vector and published values."""

import json
import os
import subprocess
import sys
import time
from dataclasses import replace

import numpy as np
import pytest
from scipy.stats import chisquare

import flowsim
from flowsim.archive.layout import NOTES
from flowsim.circuit.operations import Circuit
from flowsim.devices.cpu import CpuDevice
from flowsim.methods.method import Target
from flowsim.methods.registry import METHODS
from flowsim.methods.runner import Context, Task
from flowsim.methods.tensor_network import runner as network_runner
from flowsim.methods.tensor_network.contraction import Contractor
from flowsim.outputs.amplitudes import Amplitudes
from tests import oracle
from tests.commands import flowsim as command
from tests.commands import write_config
from tests.many_body import point_of
from tests.methods.support import settings_for
from tests.wide import WEIGHT_17, WEIGHT_17_AT_5_STEPS, column, grid, heavy_hex

METHOD = METHODS["tensor_network"]
STATED = {"method": "tensor_network"}


def amplitude_task(qubits, gates, rows, seed):
    rng = np.random.default_rng(seed)
    operations, numbers = (
        oracle.random_gates(qubits, gates, rng),
        rng.choice(1 << qubits, rows, replace=False),
    )
    texts = tuple(format(number, f"0{qubits}b")[::-1] for number in numbers)
    task = Task(Circuit(qubits, tuple(operations)), {"a": Amplitudes(texts)})
    return task, oracle.final_state(qubits, operations)[numbers]


def planned(task, device, **kept):
    settings = replace(settings_for("tensor_network", search_time=0.1), kept=tuple(kept.items()))
    return METHOD.estimate([task], settings, Target(device.gpu, device.threads))


def narrower(task, device, cut):
    """By at least so many bits than it would be unsliced."""
    whole = planned(task, device)
    estimates = (planned(task, device, width=int(whole.detail.split()[-1]) - less) for less in range(cut, 9))
    return next(one for one in estimates if one.divisible) if cut else whole


def answer(task, estimate, device, **context):
    runner = METHOD.open(estimate.settings, device)
    try:
        return runner.answer(task, {}, 0, Context(**context)).outputs["a"].values[0]
    finally:
        runner.close()


@pytest.mark.parametrize(
    ("qubits", "gates", "rows", "cut"), [(10, 70, 40, 2), (19, 150, 1, 0), (18, 150, 3, 1)]
)
def test_slices_rows_and_blocks_give_the_amplitudes(device, qubits, gates, rows, cut):
    task, expected = amplitude_task(qubits, gates, rows, qubits)
    estimate = narrower(task, device, cut)
    np.testing.assert_allclose(answer(task, estimate, device), expected, atol=1e-12)


def test_the_bits_do_not_depend_on_the_threads():
    task, _ = amplitude_task(19, 150, 1, 19)
    one, three = (answer(task, planned(task, device), device) for device in (CpuDevice(1), CpuDevice(3)))
    assert one == three


def test_finished_slices_are_kept_and_shared_out(tmp_path, monkeypatch):
    monkeypatch.setattr(network_runner, "_WORTH_KEEPING", 0)
    (task, _), device = amplitude_task(10, 70, 2, 10), CpuDevice()
    estimate, slices, real = narrower(task, device, 2), [], Contractor._slice
    monkeypatch.setattr(Contractor, "_slice", lambda *given: slices.append(1) or real(*given))
    whole, count = answer(task, estimate, device), len(slices)
    METHOD.open(estimate.settings, device).do_share(task, {}, Context(notes=tmp_path), (1, 2))
    assert len(slices) == 1.5 * count
    next(tmp_path.iterdir()).write_bytes(bytes(64))
    assert (answer(task, estimate, device, notes=tmp_path) == whole).all()
    assert 2 * count < len(slices) <= 2 * count + -(-count // 256)


def test_auto_contracts_what_no_state_holds(device_name, tmp_path):
    config = heavy_hex(5, "3*pi/8") | {"outputs": {"o": {"expectation": WEIGHT_17}}, "device": device_name}
    output = point_of(config, tmp_path).outputs["o"]
    assert (output.method, output.accuracy) == ("tensor_network", "exact")
    assert output.value == pytest.approx(WEIGHT_17_AT_5_STEPS, abs=1e-12)
    assert "multiplications, width" in flowsim.plan(config)[0].notes[0]


def test_auto_rules_out_a_hopeless_network_and_searches_no_longer_than_another_runs(tmp_path):
    def refusal(config):
        path = write_config(tmp_path, json.dumps(config | {"outputs": {"o": {"expectation": "Z14"}}}))
        (point,) = json.loads(command("plan", path, "--json", expect=0).out)["points"]
        return next(one for one in point["candidates"] if one["method"] == "tensor_network")["refusal"]

    assert "over 2^62" in refusal(grid(8, 8, 14))
    assert "beside another method's run" in refusal(grid(4, 4, 3))


@pytest.mark.slow
def test_a_path_does_not_depend_on_the_process_or_its_cache(tmp_path):
    path = write_config(
        tmp_path,
        json.dumps(
            grid(5, 5, 5)
            | STATED
            | {"tensor_network": {"search_time": 1.5}}
            | {"outputs": {"o": {"expectation": "X12"}}}
        ),
    )

    def notes(seed, cache):
        env = os.environ | {"PYTHONHASHSEED": str(seed), "FLOWSIM_CACHE_DIR": str(tmp_path / cache)}
        ran = subprocess.run(
            [sys.executable, "-m", "flowsim", "plan", path, "--json"], env=env, capture_output=True
        )
        return json.loads(ran.stdout)["points"][0]["allocations"][1:]

    assert notes(1, "a") == notes(2, "b") == notes(3, "a")


def test_noise_readout_and_snapshots_match_a_density_matrix():
    config = grid(2, 4, 3) | {
        "noise": [
            {"after": "rzz", "depolarizing": 0.03},
            {"after": "rx", "amplitude_damping": 0.05},
            {"readout": [0.02, 0.1]},
        ]
    }
    for output in (
        {"correlations": "XZ", "connected": True, "at": "t"},
        {"density_matrix": [5, 0]},
        {"fidelity": "initial", "at": "t"},
    ):
        config["outputs"] = {"o": output, "p": {"probabilities": "all", "qubits": [6, 1, 3]}}
        found, exact = (
            flowsim.evaluate(config | {"method": one}) for one in ("tensor_network", "density_matrix")
        )
        np.testing.assert_allclose(found["o"].value, exact["o"].value, atol=1e-12)
        assert found["p"].value[0] == pytest.approx(exact["p"].value[0]) and found["o"].accuracy == "exact"


def test_shots_over_several_lots_follow_the_distribution():
    config = grid(3, 6, 2, angle=0.35)
    counts = column(config, {"counts": 20_000}, **STATED).value[0]
    exact = column(config, {"probabilities": "all"}, method="statevector").value[0]
    likely = [key for key, chance in exact.items() if chance > 5e-4]
    seen, expected = [counts.get(key, 0) for key in likely], [20_000 * exact[key] for key in likely]
    assert chisquare([*seen, 20_000 - sum(seen)], [*expected, 20_000 - sum(expected)]).pvalue > 1e-4


@pytest.mark.parametrize("precision", ["double", "single"])
def test_the_chances_of_many_bits_do_not_underflow(precision):
    keys = STATED | {"precision": precision}
    ghz = column({"circuit": {"generator": "ghz", "qubits": 60}}, {"probabilities": "all"}, **keys).value[0]
    assert ghz == pytest.approx({"0" * 60: 0.5, "1" * 60: 0.5}, rel=1e-5)
    even = {
        "circuit": {"qubits": 300, "gates": [{"h": "all"}, {"cz": "chain"}]},
        "noise": [{"after": "cz", "phase_flip": 0.1}],
    }
    assert column(even, {"probabilities": ["1" * 300]}, **keys).value[0][
        "1" * 300
    ] * 2.0**300 == pytest.approx(1)


@pytest.mark.parametrize("saved_by", ["statevector", "mps"])
@pytest.mark.parametrize("noise", [[], [{"after": "rx", "bit_flip": 0.1}]])
def test_saved_states_start_a_circuit_and_are_compared_with(saved_by, noise, tmp_path):
    saving = grid(2, 3, 2, angle=1.1) | {"outputs": {"psi": {"state": True}}}
    path = str(tmp_path / "archive" / point_of(saving, tmp_path, method=saved_by).outputs["psi"].value)
    config = grid(3, 2, 1, angle=0.2) | {"noise": noise}
    config["circuit"]["initial_state"] = path
    for output in ({"fidelity": path}, {"expectation": "Y0 Z4 + X5"}):
        found, exact = (
            column(config, output, method=one).value for one in ("tensor_network", "density_matrix")
        )
        assert found == pytest.approx(exact, abs=1e-12)


def test_gradients_share_the_path():
    config = {
        **grid(2, 3, 2, angle="a"),
        "parameters": {"a": 0.4},
        "outputs": {"o": {"expectation": "Z0 + Y3"}},
    }
    found, exact = (
        flowsim.evaluate(config | {"method": one}, {"a": [0.3, 0.9]}, gradient=["a"])["o"].gradient["a"]
        for one in ("tensor_network", "statevector")
    )
    np.testing.assert_allclose(found, exact, atol=1e-10)


SLICED = (
    heavy_hex(8, 0.9)
    | STATED
    | {
        "outputs": {"o": {"expectation": "Z62 Z63"}},
        "tensor_network": {"search_time": 1},
        "budget": {"host_memory": "330 MiB", "threads": 1},
        "device": "cpu",
    }
)


@pytest.mark.slow
def test_a_sliced_run_stays_in_its_budget_resumes_after_a_kill_and_spreads_over_workers(tmp_path):
    words = [
        sys.executable,
        "-m",
        "flowsim",
        "run",
        write_config(tmp_path, json.dumps(SLICED)),
        "--json",
        "--out",
    ]

    def point(*more):
        return json.loads(subprocess.run([*words, *more], capture_output=True, check=True).stdout)["points"][
            0
        ]

    whole = point(tmp_path / "whole")
    assert whole["memory"]["host"]["peak"] <= whole["memory"]["host"]["planned"] <= 330 << 20
    with subprocess.Popen(
        [*words, tmp_path / "killed"], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
    ) as child:
        while child.poll() is None and len(list((tmp_path / "killed" / NOTES).glob("*"))) < 2:
            time.sleep(0.01)
        child.kill()
    assert child.returncode < 0
    assert (
        point(tmp_path / "killed")["outputs"] == whole["outputs"]
        and not (tmp_path / "killed" / NOTES).exists()
    )
    spread = point(tmp_path / "spread", "--workers", "2")
    assert spread["outputs"]["o"]["value"] == pytest.approx(whole["outputs"]["o"]["value"], abs=1e-13)
