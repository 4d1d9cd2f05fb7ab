import json
import shutil
import subprocess
import sys
from pathlib import Path

import llvmlite
import numpy as np
import pytest
from threadpoolctl import threadpool_info

from flowsim.config.experiment import load_experiment
from flowsim.devices.cpu import CpuDevice
from flowsim.devices.ledger import Ledger
from flowsim.errors import BudgetError
from flowsim.methods.statevector.method import StateVector
from flowsim.planner.experiment import plan_experiment
from flowsim.records.text import MIB
from flowsim.runtime.point_runner import PointRunner

CONFIGS = Path(__file__).parents[2] / "configs"
ROTATIONS = {"qubits": 3, "gates": [{"ry": "all", "params": "theta"}, {"cx": "chain"}]}


def run_all(config, overrides=(), **options):
    with PointRunner() as runner:
        return [
            runner.run(one, **options) for one in plan_experiment(load_experiment(config, overrides).points)
        ]


def test_an_engine_lasts_until_the_settings_change(monkeypatch, device_name):
    opened, runner = [], StateVector.open
    monkeypatch.setattr(StateVector, "open", lambda self, *both: opened.append(both) or runner(self, *both))
    sweep = {"precision": ["double", "single"], "theta": [0.1, 0.2, 0.3]}
    results = run_all({"circuit": ROTATIONS, "sweep": sweep, "device": device_name})
    assert [settings.precision for settings, _ in opened] == ["double", "single"]
    for _, device in opened:
        assert device.ledger.scratch_held == 0
    assert all(0 < use.peak <= use.planned for result in results for use in result.memory.values())


def test_near_seeds_give_unrelated_shots_and_equal_seeds_equal_ones():
    config = {
        "circuit": {"qubits": 30, "gates": [{"h": "all"}]},
        "sweep": {"seed": [1, 2, 1]},
        "device": "cpu",
    }
    first, second, again = (result.outputs["counts"].value for result in run_all(config))
    assert first == again and not first.keys() & second.keys()


def test_the_optimiser_works_over_light_cones():
    gates = [{"h": "all"}, {"rzz": "edges", "params": "-gamma"}, {"rx": "all", "params": "2*beta"}]
    config = {
        "parameters": {"gamma": 0.5, "beta": 0.2},
        "circuit": {"qubits": 60, "edges": [[k, (k + 1) % 60] for k in range(60)], "gates": gates},
        "outputs": {"cut": {"expectation": "maxcut"}},
        "maximize": {"output": "cut", "over": ["gamma", "beta"]},
        "device": "cpu",
    }
    (result,) = run_all(config)
    assert (result.method, result.optimisation.gradient) == ("statevector", "adjoint")
    # One layer of QAOA cuts three quarters of a ring's edges.
    assert result.outputs["cut"].value == pytest.approx(45, abs=1e-7)


def test_the_thread_budget_holds_for_blas_and_is_lifted_afterwards():
    seen = set()

    def tick(_):
        seen.update(pool["num_threads"] for pool in threadpool_info())

    before = {pool["filepath"]: pool["num_threads"] for pool in threadpool_info()}
    run_all(
        {"circuit": {"generator": "ghz", "qubits": 4}, "method": "mps", "budget": {"threads": 1}}, tick=tick
    )
    assert seen == {1}
    assert before.items() <= {pool["filepath"]: pool["num_threads"] for pool in threadpool_info()}.items()


def test_memory_that_was_taken_meanwhile_gives_one_clear_error(monkeypatch):
    def refuse(self, size):
        raise MemoryError("no room")

    monkeypatch.setattr(CpuDevice, "_bytes", refuse)
    with pytest.raises(BudgetError, match=r"ran out of memory \(no room\)"):
        run_all({"circuit": {"generator": "ghz", "qubits": 20}, "device": "cpu"})


def test_the_kicked_ising_magnetisation_is_exact(device_name):
    overrides = ["sweep=null", "expect=null", "parameters.theta=pi/4", f"device={device_name}"]
    (result,) = run_all(CONFIGS / "kicked_ising.yaml", overrides)
    output = result.outputs["magnetisation"]
    assert output.accuracy == "exact" and output.value == pytest.approx(0.45280386917341503, abs=1e-9)


def flowsim(folder, config, *options):
    (folder / "config.yaml").write_text(json.dumps(config))
    command = [
        sys.executable,
        "-m",
        "flowsim",
        *options,
        "config.yaml",
        "--json",
    ]
    return subprocess.run(command, cwd=folder, capture_output=True, text=True)


def test_a_process_stays_within_its_plan_and_close_to_it(tmp_path):
    config = {"circuit": {"generator": "ghz", "qubits": 24}, "device": "cpu"}
    (plan,) = json.loads(flowsim(tmp_path, config, "plan").stdout)["points"]
    (result,) = json.loads(flowsim(tmp_path, config, "run").stdout)["points"]
    planned, peak = result["memory"]["host"]["planned"], result["memory"]["host"]["peak"]
    assert planned == plan["memory"]["host"]["planned"]
    assert 256 * MIB < peak <= planned < peak + 150 * MIB


def test_the_plan_covers_a_compiler_that_is_cached_in_large_pages(tmp_path, monkeypatch):
    def in_one_write(source, target):
        Path(target).write_bytes(Path(source).read_bytes())

    copy = tmp_path / "packages" / "llvmlite"
    shutil.copytree(Path(llvmlite.__file__).parent, copy, copy_function=in_one_write)
    monkeypatch.setenv("PYTHONPATH", str(copy.parent))
    config = {"circuit": {"generator": "qft", "qubits": 4}, "device": "cpu"}
    (result,) = json.loads(flowsim(tmp_path, config, "run").stdout)["points"]
    shutil.rmtree(copy)
    assert result["memory"]["host"]["peak"] <= result["memory"]["host"]["planned"]


@pytest.mark.slow
def test_a_cap_that_outgrows_the_budget_ends_with_the_cap_that_fits(tmp_path):
    config = {
        "circuit": {"generator": "brickwork", "qubits": 300, "depth": 7},
        "method": "mps",
        "mps": {"max_bond": 4096},
        "device": "cpu",
        "budget": {"host_memory": "160 MiB"},
    }
    ended = flowsim(tmp_path, config, "run")
    assert ended.returncode == 3
    cap = int(ended.stderr.rpartition("`mps.max_bond: ")[2].partition("`")[0])
    assert flowsim(tmp_path, config | {"mps": {"max_bond": cap}}, "run").returncode == 0


_DENSE = np.linalg.qr(np.random.default_rng(0).normal(size=(4, 4)))[0]


@pytest.mark.parametrize(
    ("keys", "row"),
    [
        ({"outputs": {"o": {"counts": 50_000}}}, "sampling"),
        ({"outputs": {"o": {"entropy": [*range(8)]}}}, "entropy"),
        ({"outputs": {"o": {"probabilities": ["01"], "qubits": [0, 1]}}}, "windows"),
        (
            {
                "noise": [{"after": "cx", "kraus": [_DENSE.tolist()], "order": "qiskit"}],
                "method": "density_matrix",
            },
            "wide gates",
        ),
        ({"method": "density_matrix"}, "density matrix entries"),
    ],
)
def test_a_buffer_is_claimed_at_the_size_that_its_plan_lists(keys, row, monkeypatch, device_name):
    claims, claim = set(), Ledger.claim
    monkeypatch.setattr(
        Ledger, "claim", lambda self, *given: claims.add((self.space, *given[:2])) or claim(self, *given)
    )
    width = 7 if "method" in keys else 17
    config = {
        "circuit": {"qubits": width, "gates": [{"ry": "all", "params": 1}, {"cx": "ring"}, {"cx": "ring"}]}
    }
    (planned,) = plan_experiment(
        load_experiment(config | {"device": device_name} | keys).points, simplify=False
    )
    with PointRunner() as runner:
        runner.run(planned)
    listed = {(one.space, one.name, one.bytes) for one in planned.plan.allocations if one.name == row}
    assert listed and listed <= claims
