"""The machine that a plan is made for: this one, a preset, or one that a file describes."""

import os
import sys
from collections.abc import Collection
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path

from flowsim.codes import Code
from flowsim.devices.gpu import find_gpus
from flowsim.devices.limits import host_memory, resident_bytes, usable_cores
from flowsim.devices.machine_file import read_machine_file
from flowsim.devices.presets import GPU_PRESETS, preset_machine
from flowsim.errors import BudgetError, ConfigError, did_you_mean
from flowsim.records.machine import Machine

_DRIVER_FILES = ("/dev/nvidiactl", "/dev/kfd", "/dev/dxg")
_LARGE_LIBRARIES = ("cupy", "llvmlite.binding", "scipy.linalg", "scipy.optimize")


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
    return replace(_this_host(), gpus=gpus)


def described_machine(name_or_path: str) -> Machine:
    """A preset, or what a machine file describes. Raises ConfigError if it is neither."""
    if name_or_path.lower() in GPU_PRESETS:
        return preset_machine(GPU_PRESETS[name_or_path.lower()])
    path = Path(name_or_path)
    if path.suffix or os.path.lexists(path):
        return read_machine_file(path)
    advice = f"{did_you_mean(name_or_path.lower(), GPU_PRESETS)} presets: {', '.join(GPU_PRESETS)}".strip()
    raise ConfigError.of(Code.USAGE, f"`{name_or_path}` is neither a machine preset nor a file", help=advice)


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
        loaded=frozenset(name for name in _LARGE_LIBRARIES if name in sys.modules),
    )


def _evident_lack_of_gpu() -> str:
    if sys.platform == "linux" and not any(Path(name).exists() for name in _DRIVER_FILES):
        return "no GPU driver is loaded"
    return "" if "cupy" in sys.modules or find_spec("cupy") else "CuPy is not installed"
