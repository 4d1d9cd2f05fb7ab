"""A one-node Slurm, in a network namespace that has only a loopback address. Starting it needs root."""

import json
import shutil
import subprocess
import sys

import psutil
import pytest

from tests import ranks
from tests.commands import SWEEP, archive_of, findings, flowsim, write_config
from tests.workflow.cluster.support import ended_with_block, wait_until

FLOWSIM = f"{sys.executable} -m flowsim"
CONFIG = """\
ClusterName=test
SlurmctldHost=localhost
SlurmUser=root
AuthType=auth/none
CredType=cred/none
ProctrackType=proctrack/linuxproc
SelectType=select/cons_tres
SelectTypeParameters=CR_Core_Memory
SchedulerParameters=batch_sched_delay=0,sched_interval=1
SlurmdParameters=config_overrides
StateSaveLocation={folder}
SlurmdSpoolDir={folder}
SlurmctldPidFile={folder}/controller.pid
SlurmdPidFile={folder}/node.pid
KillWait=5
NodeName=localhost CPUs=2 RealMemory=4000
PartitionName=open Nodes=localhost Default=YES DefMemPerCPU=1500
"""


@pytest.fixture(scope="module")
def inside(tmp_path_factory):
    """The words that run a command beside the daemons."""
    if not all(map(shutil.which, ("slurmctld", "slurmd", "ip", "unshare"))):
        pytest.skip("needs Slurm and iproute2")
    if subprocess.run(["unshare", "--net", "--uts", "true"], capture_output=True).returncode:
        pytest.skip("needs the right to make a network namespace")
    folder = tmp_path_factory.mktemp("slurm")
    (folder / "slurm.conf").write_text(CONFIG.format(folder=folder))
    setting = ["env", f"SLURM_CONF={folder}/slurm.conf"]
    # Slurm looks addresses up with AI_ADDRCONFIG, which does not count 127.0.0.1.
    script = "hostname localhost; ip link set lo up; ip address add 127.0.0.2/8 dev lo; touch ready; "
    script += "slurmctld -D >controller.log 2>&1 & slurmd -D >node.log 2>&1 & wait"
    command = ["unshare", "--net", "--uts", *setting, "sh", "-ec", script]
    with ended_with_block(psutil.Popen(command, cwd=folder)) as daemons:
        wait_until((folder / "ready").exists, 20)
        words = ["nsenter", f"--target={daemons.pid}", "--net", "--uts", *setting]
        wait_until(lambda: b"idle" in subprocess.run([*words, "sinfo"], capture_output=True).stdout, 60)
        yield words
        subprocess.run([*words, "scancel", "--me"])


@pytest.fixture
def shell(inside, tmp_path):
    write_config(tmp_path, SWEEP)

    def run(line, expect=0):
        ran = subprocess.run([*inside, "sh", "-c", line], cwd=tmp_path, capture_output=True, text=True)
        logs = [path.read_text() for path in tmp_path.glob("slurm-*.out")]
        assert ran.returncode == expect, (ran.stderr, logs)
        return ran

    return run


@pytest.mark.slow
def test_workers_are_submitted_used_and_cancelled(shell, tmp_path):
    (tmp_path / "jobs.yaml").write_text(
        "{jobs: 3, cores: 1, memory: 1 GiB, walltime: '00:05:00', interface: lo}"
    )
    shell(f"{FLOWSIM} run experiment.yaml --slurm jobs.yaml --out spread")
    assert findings(tmp_path / "spread") == findings(archive_of(tmp_path, SWEEP))
    wait_until(lambda: not shell("squeue --noheader").stdout, 60)


@pytest.mark.slow
def test_a_job_arrays_shards_merge_to_the_serial_results(shell, tmp_path):
    shell(
        "sbatch --wait --array=3-5 --wrap "
        f"'{FLOWSIM} run experiment.yaml --shard slurm --out parts/$SLURM_ARRAY_TASK_ID'"
    )
    flowsim("merge", *sorted((tmp_path / "parts").iterdir()), "--out", tmp_path / "whole", expect=0)
    assert findings(tmp_path / "whole") == findings(archive_of(tmp_path, SWEEP))


@pytest.mark.slow
@ranks.needs_mpi
def test_srun_starts_ranks_that_share_one_state(shell, tmp_path):
    write_config(tmp_path, SWEEP.replace("qubits: 3", "qubits: 12") + "method: statevector")
    shell(f"srun --mpi=pmi2 -n 2 {FLOWSIM} run experiment.yaml --out shared")
    assert json.loads((tmp_path / "shared" / "plan.json").read_text())["points"][0]["ranks"] == 2
    assert "srun --mpi=pmi2" in shell(f"srun --mpi=none -n 2 {FLOWSIM} run experiment.yaml", 3).stderr


@pytest.mark.slow
def test_a_plan_keeps_to_the_jobs_memory_and_cores(shell, tmp_path):
    write_config(tmp_path, SWEEP.replace("qubits: 3", "qubits: 26") + "method: statevector")
    assert "the Slurm job's memory" in shell(f"srun --mem=700M {FLOWSIM} plan experiment.yaml", 3).stderr
    shell(f"sbatch --wait --mem-per-cpu=700M --wrap '{FLOWSIM} plan experiment.yaml'", 3)
    assert "1 thread" in shell(f"srun --mem=3500M -c 1 {FLOWSIM} plan experiment.yaml").stdout
