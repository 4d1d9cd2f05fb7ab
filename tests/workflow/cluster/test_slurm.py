"""`--slurm`, with stand-ins for Slurm's commands that run a job's script on this machine."""

import os
import re
import sys
from contextlib import suppress

import psutil
import pytest

from tests.commands import SWEEP, archive_of, findings, flowsim, write_config

pytest.importorskip("dask_jobqueue")

JOBS = """\
jobs: 2
queue: gpu
account: 0042
cores: 8
memory: 64 GiB
walltime: 02:00:00
job-extra-directives: [--gpus=1]
job_script_prologue: [echo loading modules]
scheduler_options: {host: 127.0.0.1}
worker_extra_args: [--host, 127.0.0.1, --no-nanny]
"""

SCRIPT = f"""\
#!/usr/bin/env bash

#SBATCH -J flowsim
#SBATCH -p gpu
#SBATCH -A 0042
#SBATCH -n 1
#SBATCH --cpus-per-task=8
#SBATCH --mem=64G
#SBATCH -t 02:00:00
#SBATCH --gpus=1
echo loading modules
{sys.executable} -m distributed.cli.dask_worker tcp://127.0.0.1:PORT --name NAME --nthreads 8 \
--memory-limit 64.00GiB --nanny --death-timeout 60 --host 127.0.0.1 --no-nanny \
--no-dashboard --dashboard-address 127.0.0.1:0
"""


@pytest.fixture
def slurm(tmp_path, monkeypatch):
    """Gives a function that runs a sweep, with this shell text as `sbatch`."""
    (tmp_path / "bin").mkdir()
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", f"{tmp_path / 'bin'}{os.pathsep}{os.environ['PATH']}")

    def run(sbatch, jobs=JOBS, *, expect):
        for name, text in {"sbatch": sbatch, "scancel": 'echo "$1" >> cancelled', "squeue": ""}.items():
            (tmp_path / "bin" / name).write_text(f"#!/bin/sh\n{text}\n")
            (tmp_path / "bin" / name).chmod(0o755)
        (tmp_path / "jobs.yaml").write_text(jobs)
        config = write_config(tmp_path, SWEEP)
        return flowsim("run", config, "--slurm", "jobs.yaml", "--out", "spread", expect=expect)

    yield run
    for file in tmp_path.glob("*.pid"):
        with suppress(psutil.NoSuchProcess):
            job = psutil.Process(int(file.read_text()))
            for member in [*job.children(recursive=True), job]:
                member.kill()


def test_the_jobs_are_rendered_submitted_used_and_cancelled(slurm, tmp_path):
    """Only one of the two jobs ever leaves the queue."""
    start = 'if mkdir started 2>/dev/null; then bash "$$.sh" >log 2>&1 & echo $! > job.pid; fi'
    slurm(f'cp "$1" $$.sh; {start}; echo "Submitted batch job $$"', expect=0)
    scripts = sorted(tmp_path.glob("*.sh"))
    for script in scripts:
        text = re.sub(r"--name \S+", "--name NAME", re.sub(r":\d{4,5} ", ":PORT ", script.read_text()))
        assert text.strip() == SCRIPT.strip()
    assert len(scripts) == 2
    assert sorted((tmp_path / "cancelled").read_text().split()) == [script.stem for script in scripts]
    assert findings(tmp_path / "spread") == findings(archive_of(tmp_path, SWEEP))


def test_a_refused_job_gives_slurms_own_words(slurm, tmp_path):
    assert "invalid partition" in slurm("echo 'sbatch: error: invalid partition' >&2; exit 1", expect=1).err
    assert not (tmp_path / "spread").exists()


def test_jobs_that_leave_the_queue_without_a_worker_end_the_run(slurm, monkeypatch):
    monkeypatch.setattr("flowsim.workflow.cluster.workers.patience_seconds", lambda: 0.1)
    assert "the jobs have ended" in slurm("echo Submitted batch job 7", expect=1).err


@pytest.mark.parametrize(
    ("jobs", "words"),
    [
        (JOBS.replace("queue:", "qeue:"), "jobs.yaml:2:1: error[C004] a Slurm file has no key `qeue`"),
        (JOBS.replace("cores: 8\n", ""), "needs `cores`"),
        (JOBS.replace("64 GiB", "64"), "jobs.yaml:5:9: error[C006] `memory`: it needs a unit"),
        (JOBS.replace("jobs: 2", "jobs: 0"), "jobs.yaml:1:7"),
        (JOBS + "processes: 9", "each needs one of the job's 8 `cores`"),
        (JOBS + "cores: 4", "C003"),
    ],
)
def test_a_fault_in_the_file_is_placed_and_nothing_is_submitted(slurm, tmp_path, jobs, words):
    assert words in slurm("touch submitted", jobs, expect=2).err
    assert not (tmp_path / "submitted").exists()
