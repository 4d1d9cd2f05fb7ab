import functools
import os
import shutil
from pathlib import Path

import pytest

from flowsim.devices.cpu import CpuDevice
from flowsim.devices.gpu import AMD_BLOCK_THREADS, AMD_LIMITS_VARIABLE, AMD_SHARED_BYTES, GpuDevice, find_gpus
from flowsim.devices.kernels import Module
from flowsim.errors import BudgetError
from tests.emulated_gpu import EmulatedGpu

SHARED = Path(__file__).resolve().parents[2] / "shared"
"""Outside reference files. Tests that read them skip where the folder is absent."""


def pytest_addoption(parser):
    parser.addoption(
        "--amd-limits", action="store_true", help="hold the GPU to 64 KiB and 256 threads a block"
    )
    parser.addoption(
        "--no-missing-tools", action="store_true", help="fail, not skip, where a program is absent"
    )


def pytest_configure(config):
    """The variable reaches every GPU that is found, in child processes too. A launch past it then fails."""
    if config.getoption("--amd-limits"):
        os.environ[AMD_LIMITS_VARIABLE] = "1"
        unchecked = Module.launch

        def checked(module, name, launch, arguments):
            assert launch.threads <= AMD_BLOCK_THREADS and launch.shared_bytes <= AMD_SHARED_BYTES, name
            unchecked(module, name, launch, arguments)

        Module.launch = checked


@functools.cache
def gpu_or_reason():
    try:
        return find_gpus()[0]
    except BudgetError as error:
        return error.diagnostics[0].message


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and isinstance(gpu_or_reason(), str):
        pytest.skip(gpu_or_reason())


@pytest.fixture(scope="session", autouse=True)
def kernel_cache(tmp_path_factory):
    """Keep compiled kernels out of the user's cache, unless they chose a folder."""
    os.environ.setdefault("FLOWSIM_CACHE_DIR", str(tmp_path_factory.mktemp("kernels")))


@pytest.fixture(scope="session")
def program(pytestconfig):
    """Finds a program that pip does not install."""

    def find(name):
        if not (path := shutil.which(name)):
            (pytest.fail if pytestconfig.getoption("--no-missing-tools") else pytest.skip)(f"needs {name}")
        return path

    return find


@pytest.fixture(params=["cpu", pytest.param("gpu", marks=pytest.mark.gpu)])
def device_name(request):
    return request.param


@pytest.fixture
def device(device_name):
    if device_name == "cpu":
        return CpuDevice(threads=2)
    if device_name == "emulated":
        return EmulatedGpu()
    return GpuDevice(gpu_or_reason(), threads=os.cpu_count())
