"""The GPU libraries' failures that are the machine's doing, as messages with a way out."""

import os
import re
import traceback

from flowsim.codes import Code
from flowsim.devices.install import driver_cuda_version, gpu_extra, install_command
from flowsim.errors import BudgetError

_PACKAGES = ("cupy", "cupyx", "cupy_backends", "cuda", "cuquantum", "nvmath")
_OUT_OF_MEMORY = re.compile(r"out.?of.?memory|ALLOC_FAILED|memory_error", re.IGNORECASE)
_NOT_FOUND = re.compile(r"Failure finding|cannot open shared object|CUDA headers")
_VISIBILITY_VARIABLES = ("CUDA_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES")
_OR_CPU = "or set `device: cpu`"


def missing_library(need: str, error: BaseException, extra: str = "gpu") -> BudgetError:
    """`need` says what needs which library. `extra` is as `install_command` takes it."""
    # CuPy wraps the loader's one line in a page of general advice.
    cause = first_line(error.__cause__ or error)
    instead = "or set `engine: native`" if extra == "cuquantum" else _OR_CPU
    toolkit = "install ROCm 7 and set ROCM_HOME; " if gpu_extra() == "rocm" else ""
    return BudgetError.of(
        Code.LIBRARY,
        f"{need}, which did not load: {cause}",
        help=f"{toolkit}in the flowsim checkout, run `{install_command(extra)}`; {instead}",
    )


def first_line(error: BaseException) -> str:
    return str(error).strip().partition("\n")[0]


def unusable(cause: str, advice: str) -> BudgetError:
    return BudgetError.of(Code.DEVICE, cause, help=f"{advice}; {_OR_CPU}")


def change_cupy(build: str, extra: str) -> str:
    """Advice to replace the CuPy that the extra `build` installed. Two builds cannot share an environment."""
    package = "cupy-rocm-7-0" if build == "rocm" else f"cupy-{build}x"
    return f"run `pip uninstall {package}`, then in the flowsim checkout `{install_command(extra)}`"


def no_gpu(build: str, error: BaseException) -> BudgetError:
    """Why the CuPy that the extra `build` installed reached no GPU."""
    suited, version = gpu_extra(), driver_cuda_version()
    if suited is None:
        return unusable("no GPU driver is loaded", "run on a node with a GPU, or install its driver")
    if (suited == "rocm") != (build == "rocm"):
        makers = ("AMD", "NVIDIA") if suited == "rocm" else ("NVIDIA", "AMD")
        cause = "this machine has an {} driver, but CuPy was built for {} GPUs".format(*makers)
        return unusable(cause, change_cupy(build, suited))
    if version and version[0] < int(build.removeprefix("cuda")):
        cause = f"the NVIDIA driver supports CUDA {version[0]}.{version[1]}, but CuPy needs CUDA {build[4:]}"
        older = f", or {change_cupy(build, suited)}" if version[0] >= 12 else ""
        return unusable(cause, f"update the driver{older}")
    names = [name for name in _VISIBILITY_VARIABLES if name in os.environ]
    if names and "NoDevice" in str(error):
        advice = f"ask the job scheduler for a GPU, or correct {names[0]}"
        return unusable(f"no GPU is visible with {names[0]}={os.environ[names[0]]!r}", advice)
    tool = "rocminfo" if build == "rocm" else "nvidia-smi"
    return unusable(f"no GPU can be used: {first_line(error)}", f"check that `{tool}` lists a free GPU")


def is_out_of_memory(fault: BaseException) -> bool:
    """Each of the driver, the runtime, BLAS and the solvers says so in its own way."""
    return _is_from_gpu_library(fault) and bool(_OUT_OF_MEMORY.search(str(fault)))


def machine_fault(fault: Exception) -> BudgetError | None:
    """For a GPU that ran out of memory inside a library, or a missing library that CuPy loads late."""
    if is_out_of_memory(fault):
        return BudgetError.of(
            Code.MEMORY,
            f"the GPU ran out of memory: {first_line(fault)}",
            help="another program may have taken it: run again when it is free, or set a lower `budget`",
        )
    if _is_from_gpu_library(fault) and _NOT_FOUND.search(str(fault)):
        return missing_library("this run needs a part of the GPU's toolkit", fault)
    return None


def _is_from_gpu_library(fault: BaseException) -> bool:
    modules = [frame.f_globals.get("__name__", "") for frame, _ in traceback.walk_tb(fault.__traceback__)]
    return any(module.partition(".")[0] in _PACKAGES for module in [type(fault).__module__, *modules])
