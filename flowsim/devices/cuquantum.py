"""Loads cuQuantum's bindings, or says why they cannot be used."""

from importlib import import_module
from typing import Any

from flowsim.codes import Code
from flowsim.devices.device import Device
from flowsim.devices.faults import missing_library
from flowsim.errors import BudgetError


def load_binding(library: str) -> Any:
    """The binding of `cuStateVec`, `cuTensorNet` or `cuPauliProp`, with its shared library loaded."""
    try:
        binding = import_module(f"cuquantum.bindings.{library.lower()}")
        # The bindings import without the library, which only a call loads.
        binding.get_version()
    except (ImportError, OSError, RuntimeError) as error:
        raise missing_library(f"`engine: cuquantum` needs {library}", error, "cuquantum") from error
    return binding


def require_nvidia(device: Device) -> None:
    if device.gpu is None or device.gpu.platform != "cuda":
        raise BudgetError.of(
            Code.DEVICE,
            f"`engine: cuquantum` needs an NVIDIA GPU, and {device.name} is none",
            help="set `engine: native`",
        )
