import dataclasses
import functools
import os
from pathlib import Path

import pytest

from flowsim.devices.cpu import CpuDevice
from flowsim.devices.gpu import GpuDevice, find_gpus
from flowsim.errors import BudgetError
from tests.emulated_gpu import EmulatedGpu

SHARED = Path(__file__).resolve().parents[2] / "shared"
"""Outside reference files. Tests that read them skip where the folder is absent."""


def pytest_addoption(parser):
    parser.addoption(
        "--amd-limits", action="store_true", help="hold the GPU to 64 KiB and 256 threads a block"
    )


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


@pytest.fixture(params=["cpu", pytest.param("gpu", marks=pytest.mark.gpu)])
def device_name(request):
    return request.param


@pytest.fixture
def device(device_name, pytestconfig):
    if device_name == "cpu":
        return CpuDevice(threads=2)
    if device_name == "emulated":
        return EmulatedGpu()
    gpu = gpu_or_reason()
    if pytestconfig.getoption("--amd-limits"):
        gpu = dataclasses.replace(gpu, shared_bytes=64 << 10, block_threads=256)
    return GpuDevice(gpu, threads=os.cpu_count())
