"""`--workers`: a cluster that the command starts and ends."""

import functools
import os
import shutil
import signal
import subprocess
import sys

import psutil
import pytest

from flowsim import api
from flowsim.planner.experiment import plan_experiment
from flowsim.planner.machine_file import described_machine
from flowsim.workflow.cluster import sites
from flowsim.workflow.source import Observer
from tests.commands import BELL, SWEEP, archive_of, findings, flowsim, write_config
from tests.workflow.cluster.support import SLOW_SWEEP, lines_in, process, wait_until


def workers_of(run):
    return [child for child in run.children() if "spawn_main" in " ".join(child.cmdline())]


def tls_settings(folder):
    """Dask's own variables, for one self-signed certificate."""
    key, certificate = str(folder / "key.pem"), str(folder / "certificate.pem")
    request = ["req", "-x509", "-newkey", "rsa:2048", "-nodes", "-subj", "/CN=test", "-days", "1"]
    subprocess.run(
        ["openssl", *request, "-keyout", key, "-out", certificate], check=True, capture_output=True
    )
    settings = {"REQUIRE_ENCRYPTION": "True", "TLS__CA_FILE": certificate}
    for role in ("CLIENT", "SCHEDULER", "WORKER"):
        settings |= {f"TLS__{role}__KEY": key, f"TLS__{role}__CERT": certificate}
    return {f"DASK_DISTRIBUTED__COMM__{name}": value for name, value in settings.items()}


@pytest.mark.slow
def test_two_workers_on_loopback_give_the_serial_results_though_one_is_killed(tmp_path):
    config, archive = write_config(tmp_path, SLOW_SWEEP), tmp_path / "spread"
    tls = tls_settings(tmp_path) if shutil.which("openssl") else {}
    arguments = ["run", config, "--workers", 2, "--out", archive]
    with process("flowsim", *arguments, stderr=subprocess.PIPE, text=True, env=os.environ | tls) as run:
        wait_until(lambda: lines_in(archive / ".flowsim" / "points.jsonl") >= 2 or run.poll() is not None)
        run.suspend()
        workers = workers_of(run)
        sockets = [socket for member in (run, *workers) for socket in member.net_connections()]
        workers[0].kill()
        run.resume()
        messages = run.communicate()[1]
    assert run.returncode == 0, messages
    assert len(workers) == 2
    assert {socket.laddr.ip for socket in sockets if socket.status == psutil.CONN_LISTEN} == {"127.0.0.1"}
    assert f"the worker {'tls' if tls else 'tcp'}://127.0.0.1:" in messages
    assert messages.count("was lost") == 1 and "Traceback" not in messages
    assert findings(archive) == findings(archive_of(tmp_path, SLOW_SWEEP))


@pytest.mark.slow
def test_ctrl_c_ends_every_worker_and_the_run_resumes_without_them(tmp_path):
    config, archive = write_config(tmp_path, SLOW_SWEEP), tmp_path / "spread"
    arguments = ["run", config, "--workers", 1, "--out", archive]
    with process("flowsim", *arguments, stderr=subprocess.PIPE, text=True, start_new_session=True) as run:
        wait_until(lambda: lines_in(archive / ".flowsim" / "points.jsonl") >= 1 or run.poll() is not None)
        workers = workers_of(run)
        os.killpg(run.pid, signal.SIGINT)
        messages = run.communicate()[1]
    assert run.returncode == 130 and "Traceback" not in messages, messages
    assert workers and not psutil.wait_procs(workers, timeout=60)[1]
    assert "resuming" in flowsim("run", config, "--out", archive, expect=0).err


@pytest.mark.gpu
def test_a_sweep_runs_on_one_worker_for_each_gpu(tmp_path):
    import cupy

    text = SWEEP.replace("device: cpu", "device: gpu")
    config, gpus = write_config(tmp_path, text), cupy.cuda.runtime.getDeviceCount()
    ran = flowsim("run", config, "--workers", gpus + 1, "--out", tmp_path / "spread", "--json", expect=0)
    assert f"starting {min(gpus, 6)} of the {gpus + 1} workers" in ran.err
    assert {point["device"] for point in ran.json["points"]} == {"gpu:0"}
    assert findings(tmp_path / "spread") == findings(archive_of(tmp_path, text))


@pytest.mark.parametrize(
    ("overrides", "count", "why"),
    [
        (["device=cpu"], 6, "no more points"),
        (["device=gpu"], 4, "each takes a GPU"),
        (["device=gpu:2"], 1, "names its GPU"),
        (["device=cpu", "circuit.qubits=30"], 3, "each plans on 16."),
    ],
)
def test_no_more_workers_start_than_points_gpus_and_memory_can_keep_busy(
    tmp_path, monkeypatch, overrides, count, why
):
    (tmp_path / "node.yaml").write_text("{cores: 12, host_memory: 64 GiB, gpu: a100-80gb, gpus: 4}")
    machine = described_machine(str(tmp_path / "node.yaml"))
    monkeypatch.setattr(sites, "plan_experiment", functools.partial(plan_experiment, machine=machine))
    said = []
    observer = Observer()
    observer.say = said.append
    sites.LocalSite(8, observer).foresee(api.load(write_config(tmp_path, SWEEP), overrides), None)
    assert f"starting {count} of the 8 workers" in said[0] and why in said[0]


def test_a_worker_gets_one_of_the_gpus_that_the_command_may_see(monkeypatch):
    monkeypatch.delenv("HIP_VISIBLE_DEVICES", raising=False)
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    assert sites.one_gpu(1) == {"CUDA_VISIBLE_DEVICES": "1"}
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "5,7")
    assert sites.one_gpu(1) == {"CUDA_VISIBLE_DEVICES": "7"}


@pytest.mark.parametrize(
    ("options", "code", "words"),
    [
        (["--workers", 0], 2, "1 or more"),
        (["--workers", 2, "--slurm", "jobs.yaml"], 2, "cannot be used together"),
        (["--workers", 2, "--set", "budget.host_memory=1MiB"], 3, "budget.host_memory"),
    ],
)
def test_a_refusal_starts_nothing_and_writes_nothing(tmp_path, options, code, words):
    assert (
        words
        in flowsim("run", write_config(tmp_path, BELL), "--out", tmp_path / "a", *options, expect=code).err
    )
    assert not (tmp_path / "a").exists()


@pytest.mark.parametrize(
    ("module", "option"),
    [("distributed", "--workers"), ("distributed", "--scheduler"), ("dask_jobqueue", "--slurm")],
)
def test_without_dask_each_option_gives_the_install_command(tmp_path, monkeypatch, module, option):
    monkeypatch.setitem(sys.modules, module, None)
    assert 'pip install ".[dask]"' in flowsim("run", write_config(tmp_path, BELL), option, 2, expect=3).err
