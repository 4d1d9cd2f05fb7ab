"""Chooses between the CPU and a GPU."""

from collections.abc import Callable
from dataclasses import replace

from flowsim.codes import Code
from flowsim.config.point import Point
from flowsim.devices.install import install_command
from flowsim.errors import BudgetError
from flowsim.methods.method import Method
from flowsim.methods.registry import METHODS
from flowsim.methods.runner import Settings
from flowsim.planner.explain import describe
from flowsim.planner.sizing import Sizer, Sizing
from flowsim.records.machine import Gpu, Machine
from flowsim.records.settings import EngineName
from flowsim.records.text import GIB

GPU_START_SECONDS = 3.0
"""Loading CuPy, making a context and loading kernels."""
_PAST_ANY_GPU_BYTES = 1024 * GIB
TOO_SHORT = "on the CPU, as the run is too short to pay for starting a GPU"


class LookForGpus(Exception):
    """A GPU is wanted, and the machine has not been searched for one."""


def needs_gpu(point: Point) -> bool:
    """Whether the point states something that only a GPU offers."""
    method, settings = METHODS.get(point.method), Settings(options=point.options.get(point.method))
    return point.engine != "native" or (method is not None and method.device(settings) == "gpu")


def on_best_device(
    sizer: Sizer, method: Method, settings: Settings, device: str, size: Callable[[Gpu | None], Sizing]
) -> tuple[Sizing, str]:
    """The sizing on the device that is stated or best, and why that one is."""
    machine, alike = sizer.machine, sizer.alike
    if device == "auto":
        device = method.device(settings) if settings.engine == "native" else "gpu"
    if device == "cpu":
        return size(None), ""
    if device != "auto" or machine.prefers_gpu:
        return size(_gpu(machine, device, settings.engine)), ""
    on_cpu = size(None)
    shortfall, seconds = on_cpu.certain_shortfall, on_cpu.workloads[-1].seconds * alike
    if machine.no_gpu_reason:
        return on_cpu, f"on the CPU, as {machine.no_gpu_reason}"
    if shortfall is None and seconds <= GPU_START_SECONDS:
        return on_cpu, TOO_SHORT
    if shortfall and shortfall.need > _PAST_ANY_GPU_BYTES and not machine.gpus:
        return on_cpu, ""
    if method.gpu_package in machine.absent:
        cause = f"{method.noun} on the GPU needs {method.gpu_package}-python, which is not installed"
        return on_cpu, f"on the CPU, as {cause}"
    on_gpu = size(_gpu(machine, device, settings.engine))
    if gpu_shortfall := on_gpu.certain_shortfall:
        if shortfall and shortfall.limit.bytes < gpu_shortfall.limit.bytes:
            return on_gpu, ""
        return on_cpu, f"on the CPU, as {describe(on_gpu.least, gpu_shortfall)}"
    if shortfall is None and seconds <= on_gpu.workloads[-1].seconds * alike + GPU_START_SECONDS:
        return on_cpu, "on the CPU, as the GPU would be no faster"
    return on_gpu, f"on the GPU, as {'only there is room' if shortfall else 'it is faster'}"


def _gpu(machine: Machine, device: str, engine: EngineName) -> Gpu:
    index = int(device.partition(":")[2] or 0)
    if machine.is_here and not machine.gpus and not machine.no_gpu_help:
        raise LookForGpus
    if not machine.gpus:
        raise BudgetError.of(
            Code.DEVICE, machine.no_gpu_reason, help=machine.no_gpu_help or "set `device: cpu`"
        )
    if index >= len(machine.gpus):
        if machine.prefers_gpu:
            return replace(machine.gpus[0], index=index)
        message = f"there is no gpu:{index}: {machine.name} has {len(machine.gpus)}, numbered from 0"
        raise BudgetError.of(Code.DEVICE, message, help="set `device: gpu`")
    gpu = machine.gpus[index]
    if engine == "cuquantum" and gpu.platform != "cuda":
        message = f"`engine: cuquantum` needs an NVIDIA GPU, but gpu:{index} is {gpu.name}"
        raise BudgetError.of(Code.DEVICE, message, help="set `engine: native`")
    if engine == "cuquantum" and "cuquantum" in machine.absent:
        message = "`engine: cuquantum` needs cuquantum-python, which is not installed"
        advice = f"in the flowsim checkout, run `{install_command('cuquantum')}`; or set `engine: native`"
        raise BudgetError.of(Code.LIBRARY, message, help=advice)
    return gpu
