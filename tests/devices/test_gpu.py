"""A GPU that cannot be used gives one message with a way out, and exit 3; `device: auto` falls back.

Where the cause cannot be staged for real, a stand-in gives the answers that CuPy documents. Those tests check
flowsim's reading of the answers, and nothing about a driver.
"""

import json
import os
import subprocess
import sys
from types import SimpleNamespace

import pytest

from flowsim.devices import faults, install
from flowsim.devices.gpu import AMD_LIMITS_VARIABLE, CONTEXT_BYTES, find_gpus
from flowsim.errors import BudgetError
from flowsim.planner import choosing, placing
from flowsim.records.text import GIB, KIB
from flowsim.workflow.faults import as_flowsim_error
from tests.commands import flowsim, write_config

CONFIG = """\
method: statevector
circuit: {generator: quantum_volume, qubits: 12, depth: 4}
outputs: {shots: {counts: 100}}
"""
H100 = {"name": b"NVIDIA H100", "major": 9, "minor": 0, "sharedMemPerBlockOptin": 227 * KIB}
MI250X = {"name": b"AMD MI250X", "gcnArchName": b"gfx90a:sramecc+:xnack-", "sharedMemPerBlock": 64 * KIB}
CudaError = type("CUDARuntimeError", (RuntimeError,), {"__module__": "cupy_backends.cuda.api.runtime"})


def failing(error):
    def call(*_):
        raise error

    return call


@pytest.fixture
def stage(monkeypatch):
    """Sets up a machine with two like cards, and returns the indices that were given a context."""

    def set_up(card=H100, driver=(13, 0), amd_driver=False, hipcc=True, compiler=lambda: (13, 0), **calls):
        contexts = []
        common = {"totalGlobalMem": 64 * GIB, "maxThreadsPerBlock": 1024, "multiProcessorCount": 100}
        runtime = {
            "is_hip": card is MI250X,
            "getDeviceCount": lambda: 2,
            "getDeviceProperties": lambda index: card | common,
            "setDevice": contexts.append,
            "memGetInfo": lambda: (40 * GIB, 64 * GIB),
        }
        cuda = SimpleNamespace(
            runtime=SimpleNamespace(**runtime | calls),
            driver=SimpleNamespace(get_build_version=lambda: 13020),
            Device=lambda index: SimpleNamespace(attributes={}),
        )
        nvrtc = SimpleNamespace(getVersion=compiler, getSupportedArchs=lambda: (75, 80, 90))
        monkeypatch.setitem(sys.modules, "cupy", SimpleNamespace(cuda=cuda))
        monkeypatch.setitem(sys.modules, "cupy_backends.cuda.libs", SimpleNamespace(nvrtc=nvrtc))
        for module in (install, faults):
            monkeypatch.setattr(module, "driver_cuda_version", lambda: driver)
        monkeypatch.setattr(install, "_AMD_DRIVER", os.devnull if amd_driver else "")
        monkeypatch.setattr("flowsim.devices.machine._DRIVER_FILES", (os.devnull,))
        monkeypatch.setattr("shutil.which", lambda name: name if hipcc else None)
        monkeypatch.delenv(AMD_LIMITS_VARIABLE, raising=False)
        return contexts

    return set_up


NO_DRIVER = {"getDeviceCount": failing(CudaError("cudaErrorInsufficientDriver: CUDA driver version is"))}
AMD = {"card": MI250X, "driver": None, "amd_driver": True}
FAULTS = {
    "no driver": ({"driver": None, **NO_DRIVER}, "no GPU driver is loaded", "install its driver"),
    "old driver": ({"driver": (12, 4), **NO_DRIVER}, "CUDA 12.4, but CuPy needs CUDA 13", "[cuda12]"),
    "other maker": ({"driver": None, "amd_driver": True, **NO_DRIVER}, "an AMD driver", "[rocm]"),
    "hidden": (
        {"getDeviceCount": failing(CudaError("cudaErrorNoDevice: no CUDA-capable device is detected"))},
        "no GPU is visible with CUDA_VISIBLE_DEVICES='7'",
        "job scheduler",
    ),
    "taken": (
        {
            "setDevice": failing(
                CudaError("cudaErrorDevicesUnavailable: device(s) is/are busy or unavailable")
            )
        },
        "busy or unavailable",
        "nvidia-smi",
    ),
    "full": (
        {"setDevice": failing(CudaError("cudaErrorMemoryAllocation: out of memory"))},
        "free memory on gpu:0",
        "`",
    ),
    "old card": ({"card": H100 | {"major": 7}}, "CUDA 13.0 cannot compile for gpu:0", "[cuda12]"),
    "new card": ({"card": H100 | {"major": 12}}, "(sm_120)", "update the toolkit"),
    "no compiler": (
        {"compiler": failing(RuntimeError('Failure finding "libnvrtc.so.13"\n  listdir(...)'))},
        "libnvrtc.so.13",
        "[cuda13]",
    ),
    "no hipcc": ({**AMD, "hipcc": False}, "`hipcc`", "PATH"),
}


def refusal(folder, *settings):
    options = [word for setting in settings for word in ("--set", setting)]
    ran = flowsim(
        "run", write_config(folder, CONFIG), "--out", folder / "refused", "--json", *options, expect=3
    )
    assert ran.err.count("error[") == 1, ran.err
    return ran.err


def reason_for_the_cpu(folder, monkeypatch, *options):
    """Runs with `device: auto` where a GPU would pay, and gives the reason that the archive records."""
    for module in (choosing, placing):
        monkeypatch.setattr(module, "GPU_START_SECONDS", -1.0)
    ran = flowsim("run", write_config(folder, CONFIG), "--out", folder / "run", "--json", *options, expect=0)
    assert ran.json["points"][0]["device"] == "cpu"
    return json.loads((folder / "run" / "plan.json").read_text())["points"][0]["reason"]


@pytest.mark.parametrize("name", FAULTS)
def test_an_unusable_gpu_is_refused_or_passed_over(name, stage, tmp_path, monkeypatch):
    machine, cause, advice = FAULTS[name]
    stage(**machine)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "7")
    message, _, help = refusal(tmp_path, "device=gpu").partition("help:")
    assert cause in message and advice in help
    assert cause in reason_for_the_cpu(tmp_path, monkeypatch)


@pytest.mark.parametrize(
    ("machine", "extra"), [({}, "cuda13"), ({"driver": (12, 8)}, "cuda12"), (AMD, "rocm")]
)
def test_without_cupy_the_advice_suits_the_driver(stage, machine, extra, tmp_path, monkeypatch):
    stage(**machine)
    monkeypatch.setitem(sys.modules, "cupy", None)
    message = refusal(tmp_path, "device=gpu")
    assert "CuPy" in message and f'pip install ".[{extra}]"' in message
    assert "CuPy" in reason_for_the_cpu(tmp_path, monkeypatch)


def test_without_nvidia_s_other_packages_nothing_starts_on_the_gpu(stage, tmp_path, monkeypatch):
    stage(driver=(12, 8))
    for package in ("cuquantum", "nvmath"):
        monkeypatch.setitem(sys.modules, package, None)
    message = refusal(tmp_path, "engine=cuquantum", "sweep={seed: [1, 2, 3]}")
    assert 'pip install ".[cuquantum-cuda12]"' in message and not (tmp_path / "refused").exists()
    assert "nvmath-python" in reason_for_the_cpu(tmp_path, monkeypatch, "--set", "method=mps")


def test_a_cupy_that_cannot_load_is_told_by_its_cause(tmp_path, monkeypatch):
    banner = (
        "raise ImportError('\\n=====\\nFailed to import CuPy.') from ImportError('libamdhip64.so.7: absent')"
    )
    (tmp_path / "cupy.py").write_text(banner)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.delitem(sys.modules, "cupy", raising=False)
    with pytest.raises(BudgetError, match=r"CuPy, which did not load: libamdhip64\.so\.7: absent\n"):
        find_gpus()


def test_an_amd_card_is_described_by_its_own_limits_and_refuses_cuquantum(stage, tmp_path):
    stage(**AMD)
    gpu = find_gpus()[1]
    assert (gpu.platform, gpu.architecture, gpu.shared_bytes) == ("rocm", "gfx90a", 64 * KIB)
    assert gpu.free_bytes == 40 * GIB + CONTEXT_BYTES
    assert "needs an NVIDIA GPU" in refusal(tmp_path, "engine=cuquantum")


def test_only_the_gpu_that_a_run_names_gets_a_context(stage, tmp_path):
    contexts = stage()
    flowsim("plan", write_config(tmp_path, CONFIG), "--set", "device=gpu:1", expect=0)
    assert contexts == [1]
    assert "there is no gpu:2" in refusal(tmp_path, "device=gpu:2")


def test_the_variable_holds_every_gpu_to_amd_limits(stage, monkeypatch):
    stage()
    assert {(gpu.shared_bytes, gpu.block_threads) for gpu in find_gpus()} == {(227 * KIB, 1024)}
    monkeypatch.setenv(AMD_LIMITS_VARIABLE, "1")
    assert {(gpu.shared_bytes, gpu.block_threads) for gpu in find_gpus()} == {(64 * KIB, 256)}


@pytest.mark.parametrize(
    ("fault", "exit_code"),
    [
        (CudaError("CUDA_ERROR_OUT_OF_MEMORY: out of memory"), 3),
        (CudaError("hipErrorOutOfMemory"), 3),
        (CudaError("CUBLAS_STATUS_ALLOC_FAILED"), 3),
        (CudaError("Failed to find CUDA headers. Please install CUDA toolkit headers"), 3),
        (CudaError("cudaErrorIllegalAddress: an illegal memory access was encountered"), 1),
        (RuntimeError("a user's text that says out of memory"), 1),
    ],
    ids=str,
)
def test_only_the_machine_s_faults_inside_a_library_exit_3(fault, exit_code):
    assert as_flowsim_error(fault).exit_code == exit_code


def test_a_library_that_cupy_loads_late_is_reported_as_missing():
    pytest.importorskip("cupy")
    try:
        from cupy_backends.cuda.libs import cusolver  # noqa: F401
    except ImportError as fault:
        error = as_flowsim_error(fault)
    else:
        pytest.skip("needs CuPy without cuSOLVER")
    assert error.exit_code == 3 and ".so" in str(error) and "pip install" in str(error)


def in_a_new_process(folder, *options, before="", **environment):
    """No stand-in: the real CuPy, if there is one."""
    script = f"import sys; {before}\nfrom flowsim.cli import main; sys.exit(main())"
    command = [sys.executable, "-c", script, "run", write_config(folder, CONFIG), "--out", folder / "run"]
    ended = subprocess.run([*command, *options], env=os.environ | environment, capture_output=True, text=True)
    assert ended.returncode == 3 and ended.stderr.count("error[") == 1, ended.stderr
    assert "Traceback" not in ended.stderr
    return ended.stderr


def test_with_every_gpu_hidden_a_run_exits_3(tmp_path):
    message = in_a_new_process(
        tmp_path, "--set", "device=gpu", CUDA_VISIBLE_DEVICES="", HIP_VISIBLE_DEVICES=""
    )
    assert "P003" in message and "device: cpu" in message


@pytest.mark.gpu
@pytest.mark.parametrize("method", ["statevector", "mps"])
def test_a_cuquantum_that_cannot_load_exits_3(tmp_path, method):
    options = "--set", "engine=cuquantum", "--set", f"method={method}"
    message = in_a_new_process(tmp_path, *options, before="sys.modules['cuquantum.bindings'] = None")
    assert "engine: native" in message


@pytest.mark.gpu
def test_memory_that_goes_between_the_plan_and_the_run_exits_3(tmp_path):
    """The plan is told of 4 TiB, so the card really refuses, and other tests keep their memory."""
    before = """
import dataclasses, flowsim.devices.machine as machine
real = machine.find_gpus
machine.find_gpus = lambda wanted: tuple(dataclasses.replace(gpu, free_bytes=4 << 40) for gpu in real(wanted))
"""
    options = "--set", "device=gpu", "--set", "circuit={generator: quantum_volume, qubits: 36, depth: 12}"
    assert "ran out of memory" in in_a_new_process(tmp_path, *options, before=before)
