import importlib.metadata

import numpy as np
import pytest

from flowsim.codes import Code
from flowsim.devices.presets import GPU_PRESETS
from flowsim.doctor import inventory, self_test
from flowsim.errors import BudgetError
from flowsim.methods.mps.state import MpsState
from flowsim.methods.statevector.gpu.backend import GpuBackend
from tests.commands import flowsim
from tests.emulated_gpu import EmulatedGpu


@pytest.fixture
def no_gpu(monkeypatch):
    def find_gpus(wanted):
        raise BudgetError.of(Code.DEVICE, "the cause", help="the way out")

    monkeypatch.setattr("flowsim.devices.machine.find_gpus", find_gpus)


@pytest.fixture
def only_mps(no_gpu, monkeypatch):
    """Leaves out the self-tests that compile."""
    every = self_test.self_tests
    monkeypatch.setattr(self_test, "self_tests", lambda found: [t for t in every(found) if "mps" in t.name])


def failed(document):
    return {(one["test"], one["precision"]) for one in document["self_tests"] if one["status"] != "ok"}


@pytest.mark.slow
def test_a_machine_without_a_gpu_is_healthy(no_gpu):
    document = flowsim("doctor", "--json", expect=0).json
    assert (document["status"], document["gpus"]) == ("ok", [])
    assert document["no_gpu"] == {"message": "the cause", "help": "the way out"}
    assert document["versions"]["numpy"] == np.__version__
    assert 0 < document["host"]["limit_bytes"] <= document["host"]["total_bytes"]
    tests = {(one["test"], one["precision"]) for one in document["self_tests"]}
    assert {("statevector, native", "double"), ("mps, native", "single")} <= tests and not failed(document)


def test_the_text_names_what_is_missing_and_its_command(only_mps, monkeypatch):
    monkeypatch.setattr(inventory, "distributions", lambda: [importlib.metadata.distribution("numpy")])
    lines = [" ".join(line.split()) for line in flowsim("doctor", expect=0).out.splitlines()]
    assert 'mpi4py for `mpiexec` pip install ".[mpi]"' in lines
    assert {"gpu none: the cause", f"numpy {np.__version__}", "cpu mps, native double ok, single ok"} <= {
        *lines
    }


@pytest.mark.parametrize(
    ("reader", "spoil"),
    [
        ("expectations", lambda values: values + 2e-3),
        ("entropy", lambda value: np.nan),
        ("probabilities", np.zeros_like),
        ("amplitudes", np.conjugate),
    ],
)
def test_a_wrong_answer_fails_the_engine(only_mps, monkeypatch, reader, spoil):
    right = getattr(MpsState, reader)
    monkeypatch.setattr(MpsState, reader, lambda *arguments: spoil(right(*arguments)))
    ran = flowsim("doctor", "--json", expect=1)
    assert ran.json["status"] == "failed"
    assert failed(ran.json) == {("mps, native", "double"), ("mps, native", "single")}
    assert "mps, native on cpu" in ran.err and "wrong by" in ran.err


def test_a_test_that_raises_does_not_stop_the_next(only_mps, monkeypatch):
    right, faults = MpsState.sample, [MemoryError()]

    def sample(*arguments):
        if faults:
            raise faults.pop()
        return right(*arguments)

    monkeypatch.setattr(MpsState, "sample", sample)
    ran = flowsim("doctor", expect=1)
    assert "double FAILED, single ok" in ran.out and "ran out of memory" in ran.err


def test_the_launch_test_notices_blocks_that_did_not_run(monkeypatch):
    monkeypatch.setattr(self_test, "GpuDevice", lambda gpu: EmulatedGpu())
    monkeypatch.setattr("flowsim.devices.kernels._MAX_THREADS", 1 << 14)
    test = self_test.SelfTest(GPU_PRESETS["h100"], "largest launch", "single", self_test._largest_launch)
    assert test.run().status == "ok"
    whole = GpuBackend.leaf_weights
    monkeypatch.setattr(GpuBackend, "leaf_weights", lambda *a, **k: np.append(whole(*a, **k)[:-1], 0))
    assert test.run().status == "failed"


@pytest.mark.gpu
def test_every_engine_on_the_gpu_passes():
    document = flowsim("doctor", "--json", expect=0).json
    tests = {one["test"] for one in document["self_tests"] if one["device"] == "gpu:0"}
    assert {"statevector, native", "mps, native", "specialised kernels", "largest launch"} <= tests
    assert ("statevector, cuquantum" in tests) == any("cuquantum" in name for name in document["versions"])
    assert 0 < document["gpus"][0]["free_bytes"] <= document["gpus"][0]["total_bytes"]
