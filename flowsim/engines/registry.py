"""Finds the engine for some settings, importing no other.

An engine is a package with `needs.py`, which defines `needs(workload)`, and `engine.py`, which defines
`open_engine(settings, device)`.
"""

from importlib import import_module

from flowsim.devices.device import Device
from flowsim.engines.protocol import Engine, Needs, Workload
from flowsim.records.settings import EngineSettings

_PACKAGES = {
    ("statevector", "native"): "statevector",
    ("mps", "native"): "mps",
    ("statevector", "cuquantum"): "cuquantum.statevector",
    ("mps", "cuquantum"): "cuquantum.mps",
    # It wraps the state vector that the settings name.
    ("density_matrix", "native"): "density",
    ("density_matrix", "cuquantum"): "density",
}


def _package(settings: EngineSettings) -> str:
    name = "distributed" if settings.ranks > 1 else _PACKAGES[settings.method, settings.engine]
    return f"flowsim.engines.{name}"


def needs(workload: Workload) -> Needs:
    """The memory and time that the workload's engine will take."""
    answer: Needs = import_module(f"{_package(workload.settings)}.needs").needs(workload)
    return answer


def open_engine(settings: EngineSettings, device: Device) -> Engine:
    """Start an engine. Raises BudgetError if a library that it needs is missing."""
    engine: Engine = import_module(f"{_package(settings)}.engine").open_engine(settings, device)
    return engine
