"""This machine, as a plan needs to know it."""

import sys
from collections.abc import Collection
from dataclasses import replace
from importlib.util import find_spec
from itertools import filterfalse
from pathlib import Path

from flowsim.devices.gpu import find_gpus
from flowsim.devices.limits import host_memory, resident_bytes, usable_cores
from flowsim.errors import BudgetError
from flowsim.records.machine import Machine

_DRIVER_FILES = ("/dev/nvidiactl", "/dev/kfd", "/dev/dxg")


def this_machine(need_gpu: bool = False, wanted: Collection[int] | None = None) -> Machine:
    """The host and this process as they are now. Only `need_gpu` loads CuPy, which takes seconds.

    `wanted` is as `find_gpus` takes it.
    """
    if not need_gpu:
        return replace(_this_host(), no_gpu_reason=_evident_lack_of_gpu())
    try:
        gpus = find_gpus(wanted)
    except BudgetError as error:
        finding = error.diagnostics[0]
        return replace(_this_host(), no_gpu_reason=finding.message, no_gpu_help=finding.help)
    packages = ("cuquantum", "nvmath") if gpus[0].platform == "cuda" else ()
    return replace(_this_host(), gpus=gpus, absent=frozenset(filterfalse(find_spec, packages)))


def _this_host() -> Machine:
    resident, peak = resident_bytes()
    cores = usable_cores()
    total, limit = host_memory(resident, cores)
    return Machine(
        name="this machine",
        cores=cores,
        host_total_bytes=total,
        host_limit_bytes=limit.bytes,
        host_limit_source=limit.source,
        process_bytes=resident,
        process_peak_bytes=peak,
        loaded=frozenset(name for name in list(sys.modules) if name.count(".") < 2),
        host_limit_setter=limit.setter,
    )


def _evident_lack_of_gpu() -> str:
    if sys.platform == "linux" and not any(Path(name).exists() for name in _DRIVER_FILES):
        return "no GPU driver is loaded"
    return "" if "cupy" in sys.modules or find_spec("cupy") else "CuPy is not installed"
