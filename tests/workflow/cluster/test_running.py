"""`--scheduler`: `dask scheduler` and `dask worker`, started as a user starts them."""

import socket
import subprocess
import time
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from types import SimpleNamespace

import dask
import numpy as np
import pytest
from distributed import Client, KilledWorker

from flowsim import api
from flowsim.workflow.cluster import dispatch, session
from tests.commands import SEARCH, SWEEP, archive_of, findings, flowsim, write_config
from tests.workflow.cluster.support import SLOW_SWEEP, lines_in, process, scheduler, wait_until, worker

WORKER_LIMIT = "1GiB"


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    """A client of a scheduler with two workers."""
    folder = tmp_path_factory.mktemp("cluster")
    with ExitStack() as stack:
        address, _ = stack.enter_context(scheduler(folder))
        for name in ("first", "second"):
            stack.enter_context(worker(address, folder / name, "--memory-limit", WORKER_LIMIT))
        client = stack.enter_context(Client(address, set_as_default=False))
        client.wait_for_workers(2)
        client.folder = folder
        yield client


def spread(cluster, folder, text, *options, expect=0):
    config = write_config(folder / "source", text)
    address = cluster.scheduler.address
    return flowsim("run", config, "--scheduler", address, "--out", folder / "spread", *options, expect=expect)


@contextmanager
def on_workers(cluster, name, change, workers=None):
    """Inside the block, that name in the workers' `session` module is what `change` makes of it."""

    def patch():
        setattr(session, f"real {name}", real := getattr(session, name))
        setattr(session, name, change(real))

    cluster.run(patch, workers=workers)
    try:
        yield
    finally:
        cluster.run(lambda: setattr(session, name, getattr(session, f"real {name}")), workers=workers)


@pytest.fixture
def in_flight(monkeypatch):
    """The worker of each batch of points, and how many workers were then busy."""
    seen, outcomes = [], dispatch._Sweep._outcomes

    def watched(self, task, done):
        seen.append((done.address, len(self._tasks) + 1))
        return outcomes(self, task, done)

    monkeypatch.setattr(dispatch._Sweep, "_outcomes", watched)
    return seen


@pytest.mark.slow
def test_both_workers_compute_the_serial_results_and_keep_nothing(cluster, tmp_path, in_flight):
    spread(cluster, tmp_path, SWEEP)
    assert findings(tmp_path / "spread") == findings(archive_of(tmp_path, SWEEP))
    assert len({address for address, _ in in_flight}) == 2 == max(count for _, count in in_flight)
    flowsim("reproduce", tmp_path / "spread", "--scheduler", cluster.scheduler.address, expect=0)
    wait_until(lambda: not any(cluster.has_what().values()) and not list(cluster.folder.rglob("flowsim-*")))


@pytest.mark.parametrize(
    "text",
    [
        SEARCH + "sweep: {a: [0.3, 1.1]}",
        SWEEP + "method: mps",
        SWEEP.replace("  psi: {state: true}\n", "").partition("expect:\n")[0]
        + "noise: [{after: cx, depolarizing: 0.1}]\nmethod: statevector\ntrajectories: 50",
    ],
    ids=["optimisation", "mps", "trajectories"],
)
def test_every_kind_of_point_equals_the_serial_one(cluster, tmp_path, text):
    spread(cluster, tmp_path, text)
    assert findings(tmp_path / "spread") == findings(archive_of(tmp_path, text))


def test_quick_points_share_their_trips(cluster, tmp_path, in_flight):
    text = SWEEP.replace("  psi: {state: true}\n", "").replace("points: 6", "points: 100")
    spread(cluster, tmp_path, text)
    assert len(in_flight) < 100
    assert findings(tmp_path / "spread") == findings(archive_of(tmp_path, text))


def test_a_state_of_several_pieces_travels_there_and_back(cluster, tmp_path):
    state = np.random.default_rng(0).normal(size=(1 << 19, 2)) @ [1, 1j]
    np.save(tmp_path / "start.npy", state / np.linalg.norm(state))
    config = {
        "circuit": {"qubits": 19, "initial_state": str(tmp_path / "start.npy"), "gates": [{"x": 18}]},
        "outputs": {"psi": {"state": True}},
    }
    archive = api.run(config, out=tmp_path / "a", scheduler=cluster.scheduler.address)
    expected = np.roll(np.load(tmp_path / "start.npy"), 1 << 18)
    np.testing.assert_allclose(archive.array(archive.values("psi")[0]), expected, atol=1e-15)


def test_points_run_one_at_a_time_where_the_host_has_room_for_only_one(cluster, tmp_path, in_flight):
    def without_room(measure):
        return lambda planned: (measure(planned)[0], dict.fromkeys(measure(planned)[1], 1))

    with on_workers(cluster, "needs_and_room", without_room):
        spread(cluster, tmp_path, SWEEP)
    assert {count for _, count in in_flight} == {1}


def test_a_worker_plans_within_its_dask_limit(cluster, tmp_path):
    options = ["--set", "circuit.qubits=26", "--set", "method=statevector"]
    ran = spread(cluster, tmp_path, SWEEP, *options, expect=3)
    assert "the Dask worker's limit" in ran.err and str(cluster.folder) not in ran.err
    assert "experiment.yaml:3" in ran.err and not (tmp_path / "spread").exists()


def test_a_worker_with_another_version_is_left_out(cluster, tmp_path, in_flight):
    odd, other = cluster.nthreads()
    with on_workers(cluster, "VERSION", lambda _: "0.0", [odd]):
        ran = spread(cluster, tmp_path, SWEEP)
    assert f"{odd} is left out: it has flowsim 0.0" in ran.err
    assert {address for address, _ in in_flight} == {other}


def test_each_kind_of_worker_is_in_the_provenance(cluster, tmp_path):
    def odd(describe):
        return lambda planned: replace(describe(planned), processor="odd")

    with on_workers(cluster, "describe_environment", odd, list(cluster.nthreads())[:1]):
        spread(cluster, tmp_path, SWEEP)
    processors = [each.processor for each in api.open_archive(tmp_path / "spread").provenance.environments()]
    assert len(processors) == 2 and processors.count("odd") == 1


def test_a_stopped_search_frees_its_worker_and_resumes_from_its_trace(cluster, tmp_path, monkeypatch):
    extend = dispatch._Task.extend_trace

    def interrupt(self, start, newest):
        extend(self, start, newest)
        if newest:
            raise KeyboardInterrupt

    def slowly(trace):
        return lambda earlier, record, start: trace(
            earlier, lambda step: (record(step), time.sleep(0.3)), start
        )

    with on_workers(cluster, "Trace", slowly), monkeypatch.context() as patch:
        patch.setattr(dispatch._Task, "extend_trace", interrupt)
        spread(cluster, tmp_path, SEARCH, expect=130)
        kept = api.open_archive(tmp_path / "spread").trace()
        wait_until(lambda: not any(cluster.run(lambda dask_worker: dask_worker.active_threads).values()), 10)
    spread(cluster, tmp_path, SEARCH)
    assert 0 < len(kept) < len(api.open_archive(tmp_path / "spread").trace())
    assert findings(tmp_path / "spread") == findings(archive_of(tmp_path, SEARCH))


def test_a_point_that_takes_every_worker_with_it_fails_alone(cluster, tmp_path):
    """Dask's own verdict on a dead worker stands in for the death, which `test_local` deals for real."""

    def deadly(attempts):
        def or_die(runner, planned, indices, *rest):
            if 2 in indices:
                raise KilledWorker("point", SimpleNamespace(address=""), 3)
            return attempts(runner, planned, indices, *rest)

        return or_die

    with on_workers(cluster, "attempts", deadly):
        ran = spread(cluster, tmp_path, SWEEP, "--json", expect=1)
    assert [point["status"] for point in ran.json["points"]] == ["ok", "ok", "failed", "ok", "ok", "ok"]
    assert "4 workers were lost" in ran.json["points"][2]["error"]


def test_a_scheduler_that_is_not_there_is_an_error(tmp_path):
    config = write_config(tmp_path, SWEEP)
    with socket.socket() as deaf, dask.config.set({"distributed.comm.timeouts.connect": "0.3s"}):
        deaf.bind(("127.0.0.1", 0))
        for address in (f"tcp://127.0.0.1:{deaf.getsockname()[1]}", "nonsense://"):
            ran = flowsim("run", config, "--scheduler", address, "--out", tmp_path / "a", expect=1)
            assert "no scheduler can be reached" in ran.err
    assert not (tmp_path / "a").exists()


@pytest.mark.slow
def test_a_run_outlives_a_worker_that_retires_and_takes_in_one_that_joins(tmp_path):
    config, archive = write_config(tmp_path, SLOW_SWEEP.replace("16}", "30}")), tmp_path / "spread"
    with ExitStack() as stack:
        address, _ = stack.enter_context(scheduler(tmp_path))
        client = stack.enter_context(Client(address, set_as_default=False))
        stack.enter_context(worker(address, tmp_path / "first"))
        client.wait_for_workers(1)
        arguments = ["run", config, "--scheduler", address, "--out", archive]
        run = stack.enter_context(process("flowsim", *arguments, stderr=subprocess.PIPE, text=True))
        wait_until(lambda: lines_in(archive / ".flowsim" / "points.jsonl") >= 1 or run.poll() is not None)
        # As at the end of `--lifetime`.
        client.run(lambda dask_worker: dask_worker.loop.add_callback(dask_worker.close_gracefully))
        wait_until(lambda: not client.nthreads(), 60)
        stack.enter_context(worker(address, tmp_path / "second"))
        messages = run.communicate()[1]
    assert run.returncode == 0 and "has retired" in messages, messages
    assert findings(archive) == findings(archive_of(tmp_path, config.read_text()))


def test_the_slices_of_one_contraction_are_spread(cluster, tmp_path, in_flight):
    text = """\
device: cpu
method: tensor_network
budget: {workspace: 4 MiB}
circuit: {generator: quantum_volume, qubits: 18, depth: 9}
outputs: {one: {amplitudes: ["000000000000000000"]}}
"""
    with (
        on_workers(cluster, "_SHARE_SECONDS", lambda _: 1e-6),
        on_workers(cluster, "_MOST_SHARES", lambda _: 4),
    ):
        spread(cluster, tmp_path, text)
    assert len(in_flight) == 5 and len({address for address, _ in in_flight}) == 2
    shared, serial = (
        api.open_archive(folder).values("one")[0]["0" * 18]
        for folder in (tmp_path / "spread", archive_of(tmp_path, text))
    )
    assert shared == pytest.approx(serial, abs=1e-15)
