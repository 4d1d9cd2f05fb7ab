"""The command that installs an extra, in the build that suits this machine's driver."""

import ctypes
import os

_NVIDIA_DRIVER = "libcuda.so.1"
_AMD_DRIVER = "/dev/kfd"


def driver_cuda_version() -> tuple[int, int] | None:
    """The newest CUDA that the NVIDIA driver supports, or None if there is no driver. Needs no CuPy."""
    version = ctypes.c_int()
    try:
        ctypes.CDLL(_NVIDIA_DRIVER).cuDriverGetVersion(ctypes.byref(version))
    except OSError:
        return None
    return (version.value // 1000, version.value % 1000 // 10) if version.value else None


def gpu_extra() -> str | None:
    """`cuda12`, `cuda13` or `rocm`, by the driver. None if there is no driver."""
    if version := driver_cuda_version():
        return "cuda12" if version < (13, 0) else "cuda13"
    return "rocm" if os.access(_AMD_DRIVER, os.F_OK) else None


def install_command(extra: str) -> str:
    """To be run in the flowsim checkout. `gpu` and `cuquantum` stand for the build that suits the driver."""
    if extra == "gpu":
        extra = gpu_extra() or "cuda13"
    elif extra == "cuquantum" and gpu_extra() == "cuda12":
        extra = "cuquantum-cuda12"
    return f'pip install ".[{extra}]"'
