"""The workspace of a library need not grow with the problem, and the budget holds all the same."""

import threading

import numpy as np
import pytest

from flowsim.circuit.operations import Block
from flowsim.errors import BudgetError, RunError
from flowsim.methods.mps import sizes
from flowsim.methods.mps.algebra.lanes import Lanes
from flowsim.methods.mps.algebra.workspace import WorkspaceRequest
from flowsim.records.text import GIB, KIB, MIB
from tests import oracle
from tests.methods.mps.support import brickwork, engine_on, evolved_by, fidelity, limit, trotter, vector_of

on_cpu = pytest.mark.parametrize("device_name", ["cpu"])


def with_library(engine, monkeypatch, workspace_bytes):
    """Give the solver a workspace function, and have it use all that it asked for. Returns the queries."""
    algebra, queries = engine.splitter.algebra, []
    true_eigh = algebra._eigh

    def query(count, side):
        queries.append((count, side))
        return WorkspaceRequest(workspace_bytes(count, side))

    def eigh(stack, rows, wanted, buffer, host_bytes):
        assert buffer.size == workspace_bytes(*stack.shape[:2])
        buffer.fill(255)
        return true_eigh(stack, rows, wanted, buffer, host_bytes)

    monkeypatch.setattr(algebra, "_query_eigh", query)
    monkeypatch.setattr(algebra, "_eigh", eigh)
    return queries


@on_cpu
@pytest.mark.parametrize("gates", [brickwork(11, 8), trotter(11, 12, 0.3)], ids=["brickwork", "trotter"])
def test_a_library_that_asks_more_for_smaller_shapes_is_served_inside_the_budget(device, monkeypatch, gates):
    ledger, engine = limit(device, memory=9 * MIB, workspace=8 * MIB), engine_on(device, svd="gram")
    queries = with_library(engine, monkeypatch, lambda count, side: count * (12 * MIB // side))
    state = evolved_by(engine, 11, gates)
    assert 6 * MIB < ledger.scratch_peak <= 8 * MIB
    assert ledger.peak <= 9 * MIB
    assert len({side for _, side in queries}) >= 5
    assert len(queries) == len(set(queries)), "each shape is asked about once"
    ledger.limit = ledger.workspace_limit = None
    assert fidelity(state, oracle.final_state(11, gates)) == pytest.approx(1, abs=1e-12)


@on_cpu
def test_an_absurd_request_is_reported_and_not_allocated(device, monkeypatch):
    ledger, engine = limit(device), engine_on(device)
    with_library(engine, monkeypatch, lambda count, side: 94 * 10**12)
    with pytest.raises(RunError, match="cannot be right"):
        evolved_by(engine, 4, brickwork(4, 2))
    assert ledger.peak < MIB


@on_cpu
def test_a_request_past_the_budget_names_the_key_to_raise(device, monkeypatch):
    limit(device, workspace=MIB)
    engine = engine_on(device)
    with_library(engine, monkeypatch, lambda count, side: 2 * MIB)
    with pytest.raises(BudgetError) as raised:
        evolved_by(engine, 4, brickwork(4, 2))
    assert "budget.workspace" in raised.value.diagnostics[0].help


@pytest.mark.parametrize("precision", ["double", "single"])
@on_cpu
def test_the_least_workspace_gives_the_state_that_whole_layers_give(device, precision):
    gates, states = brickwork(14, 9), []
    for workspace in (None, sizes.split_bytes(24, on_gpu=False)):
        ledger = limit(device, workspace=workspace)
        states.append((evolved_by(engine_on(device, max_bond=24, precision=precision), 14, gates), ledger))
        states[-1][0].normalise()
    (roomy, unlimited), (tight, limited) = states
    assert limited.scratch_peak < unlimited.scratch_peak
    limited.workspace_limit = None
    assert fidelity(tight, vector_of(roomy, 14)) == pytest.approx(1, abs=1e-5)


def test_a_copy_is_refused_unless_it_has_room_to_change(device):
    ledger = limit(device)
    state = evolved_by(engine_on(device), 30, brickwork(30, 4))
    state.chain.algebra.workspace.release()
    ledger.limit = ledger.held + 10 * KIB
    with pytest.raises(BudgetError, match="a copy of the MPS"):
        state.copy()


@on_cpu
def test_a_failure_in_one_lane_stops_the_others(device):
    lanes, both_started, done = Lanes(device, 2), threading.Barrier(2), []

    def work(lane, item):
        if item < 2:
            both_started.wait()
        if item == 0:
            raise MemoryError
        threading.Event().wait(0.01)
        done.append(item)

    with pytest.raises(MemoryError):
        lanes.share(range(10_000), work, 2)
    assert 1 in done and len(done) < 9_999
    assert not lanes.are_busy


@pytest.mark.gpu
@pytest.mark.parametrize("device_name", ["gpu"])
def test_large_splits_on_streams_of_their_own_match_the_oracle(device, monkeypatch):
    monkeypatch.setattr(sizes, "LARGE_SIDE", 8)
    gates = brickwork(14, 10)
    exact, engine = oracle.final_state(14, gates), engine_on(device)
    for _ in range(3):
        np.testing.assert_allclose(vector_of(evolved_by(engine, 14, gates), 14), exact, atol=1e-8)
    engine.close()


@pytest.mark.gpu
@pytest.mark.parametrize("device_name", ["gpu"])
@pytest.mark.parametrize("svd", ["auto", "gesvd", "gesvdj", "gesvdp"])
def test_cutensornet_is_served_as_the_bonds_grow(device, svd):
    pytest.importorskip("cuquantum.bindings")
    ledger, gates = limit(device, workspace=GIB // 4), [*trotter(14, 3, 0.2), *brickwork(14, 10)]
    engine = engine_on(device, engine="cuquantum", svd=svd)
    state = engine.start(14)
    state.apply(Block(gates), {})
    requests = engine.splitter.algebra.workspace.requests
    asked = {key[1:]: request.device for key, request in requests.items() if key[0].startswith("gesvd")}
    assert len(asked) > 10
    assert max(asked.values()) <= ledger.scratch_peak <= GIB // 4
    np.testing.assert_allclose(vector_of(state, 14), oracle.final_state(14, gates), atol=1e-8)
    engine.close()
