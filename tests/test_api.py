import subprocess
import sys

import numpy as np
import pytest

import flowsim
from tests.commands import BELL, SEARCH, SWEEP, write_config

GHZ = {"device": "cpu", "circuit": {"generator": "ghz", "qubits": 3}}


@pytest.fixture(autouse=True)
def in_a_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_importing_flowsim_loads_no_library_and_offers_every_public_name():
    script = "import sys; from flowsim import *; assert not {'numpy', 'pydantic', 'typer'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", script], check=True)


def test_run_takes_a_path_a_mapping_or_an_experiment_and_prints_nothing(tmp_path, capsys):
    config = write_config(tmp_path, BELL)
    archives = [flowsim.run(source) for source in (config, str(config), flowsim.load(config))]
    assert len({archive.path for archive in archives}) == 1
    assert archives[0].points[0].outputs["zz"].value == pytest.approx(1)
    assert set(flowsim.run(GHZ).values("counts")[0]) == {"000", "111"}
    assert capsys.readouterr() == ("", "")


def test_a_qiskit_circuit_may_stand_as_the_circuit_and_its_archive_reproduces():
    from qiskit import QuantumCircuit

    from flowsim.cli import main

    circuit = QuantumCircuit(2)
    circuit.ry(0.4, 1)
    archive = flowsim.run({"device": "cpu", "circuit": circuit, "outputs": {"z": {"expectation": "Z1"}}})
    assert archive.values("z") == [pytest.approx(np.cos(0.4), abs=1e-14)]
    assert main(["reproduce", str(archive.path)]) == 0


def test_a_qiskit_circuit_keeps_its_own_channels():
    from qiskit import QuantumCircuit
    from qiskit.quantum_info import Kraus

    circuit = QuantumCircuit(2)
    circuit.x(1)
    circuit.append(Kraus([np.diag([1, 0.8]), np.diag([0.6], 1)]), [1])
    archive = flowsim.run({"device": "cpu", "circuit": circuit, "outputs": {"z": {"expectation": "Z1"}}})
    assert archive.values("z") == [pytest.approx(0.36 - 0.64, abs=1e-14)]


def test_overrides_are_a_mapping_or_what_set_takes(tmp_path):
    config = write_config(tmp_path, SWEEP)
    by_mapping = flowsim.load(config, {"sweep.theta": np.array([1e-8, 2.0]), "method": "mps"})
    assert by_mapping.digest == flowsim.load(config, ["sweep.theta=[1e-8, 2.0]", "method=mps"]).digest
    with pytest.raises(flowsim.ConfigError, match="cannot be changed"):
        flowsim.run(by_mapping, {"seed": 1})


def test_plan_and_lint_run_nothing(tmp_path):
    (plan,) = flowsim.plan(GHZ, {"device": "gpu", "method": "statevector"}, machine="h100")
    assert plan.device == "gpu:0" and plan.peak["device"] > 0
    (finding,) = flowsim.lint(write_config(tmp_path, BELL + "methd: mps\n"))
    assert (finding.code.identifier, finding.place.line) == ("C004", 6)
    assert not (tmp_path / "runs").exists()


def test_errors_carry_their_exit_codes():
    with pytest.raises(flowsim.ConfigError) as bad:
        flowsim.run(GHZ | {"methd": "mps"})
    with pytest.raises(flowsim.BudgetError) as large:
        flowsim.run(GHZ | {"budget": {"host_memory": "1 MB"}})
    assert (bad.value.exit_code, large.value.exit_code) == (2, 3)


def test_a_missed_check_raises_or_warns(tmp_path):
    config = write_config(tmp_path, BELL + "expect: {zz: {value: 0}}\n")
    with pytest.raises(flowsim.CheckError, match="0 is expected"):
        flowsim.run(config, out="a")
    with pytest.warns(flowsim.FlowsimWarning, match="0 is expected"):
        archive = flowsim.run(config, out="a", check=False)
    assert (archive.status, archive.checks[0].passed) == ("complete", False)


def test_an_archive_gives_its_trace_and_suggests_an_outputs_name(tmp_path):
    archive = flowsim.run(write_config(tmp_path, SEARCH))
    assert min(step.value for step in archive.trace()) == pytest.approx(
        archive.values("energy")[0], abs=1e-12
    )
    with pytest.raises(flowsim.ConfigError, match="did you mean `energy`"):
        archive.values("enrgy")
