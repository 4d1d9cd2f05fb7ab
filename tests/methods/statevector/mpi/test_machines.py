"""How ranks divide what their nodes have, and when MPI is handed GPU memory."""

import subprocess
from dataclasses import replace
from shutil import which
from types import SimpleNamespace

import pytest

from flowsim.devices.presets import GPU_PRESETS
from flowsim.methods.statevector.mpi.link import takes_gpu_memory
from flowsim.methods.statevector.mpi.machines import Seat, least_share
from flowsim.records.machine import Machine
from flowsim.records.text import GIB

GPU = replace(GPU_PRESETS["h100"], total_bytes=80 * GIB, free_bytes=60 * GIB)
HOST = Machine("this machine", 16, 128 * GIB, 101 * GIB, "free memory", process_bytes=GIB)


def seat(node, card=None, affinity=range(16), **changes):
    machine = replace(HOST, gpus=(GPU,) if card else (), cores=len(affinity), **changes)
    return Seat(node, machine, frozenset(affinity), 100 * GIB, card)


def test_the_fullest_node_sets_every_rank_s_memory_and_cores():
    machine = least_share([seat("a"), *[seat("b")] * 4])
    assert (machine.host_limit_bytes, machine.host_total_bytes, machine.cores) == (26 * GIB, 32 * GIB, 4)
    assert machine.host_limit_source == "free memory, shared by 4 ranks"


def test_bound_cores_and_a_process_s_own_limit_are_not_divided():
    limit = {"host_limit_bytes": 8 * GIB, "host_limit_source": "`ulimit -v`"}
    machine = least_share([seat("a", None, range(8), **limit), seat("a", None, range(8, 16), **limit)])
    assert (machine.host_limit_bytes, machine.cores) == (8 * GIB, 8)
    assert least_share([seat("a", host_limit_source="`ulimit -v`")] * 2).host_limit_bytes == 51 * GIB


def test_only_ranks_on_the_same_card_share_its_memory():
    assert least_share([seat("a", "0:1"), seat("a", "0:2"), seat("b", "0:1")]).gpus == (GPU,)
    (gpu,) = least_share([seat("a", "0:1"), seat("a", "0:2"), seat("a", "0:2")]).gpus
    assert (gpu.total_bytes, gpu.free_bytes) == (40 * GIB, 30 * GIB)


def test_one_rank_without_a_gpu_leaves_all_without():
    machine = least_share([seat("a", "0:1"), seat("b", no_gpu_reason="no GPU driver is loaded")])
    assert (machine.gpus, machine.no_gpu_reason) == ((), "on rank 1, no GPU driver is loaded")


@pytest.mark.skipif(not which("gcc"), reason="needs a C compiler")
def test_gpu_memory_goes_only_to_a_library_that_says_it_takes_it(tmp_path, monkeypatch):
    source = "int MPIX_Query_cuda_support(void) { return 1; } int MPIX_Query_hip_support(void) { return 0; }"
    path = tmp_path / "library.so"
    subprocess.run(["gcc", "-x", "c", "-", "-shared", "-o", path], input=source, text=True, check=True)
    mpi = SimpleNamespace(__file__=str(path), Get_library_version=lambda: "MPICH Version: 5")
    assert takes_gpu_memory(mpi, "cuda") and not takes_gpu_memory(mpi, "rocm")
    monkeypatch.setenv("FLOWSIM_MPI", "host")
    assert not takes_gpu_memory(mpi, "cuda")
