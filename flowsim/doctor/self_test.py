"""Runs each engine that this machine has against known answers."""

import time
from collections.abc import Callable, Iterator
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from typing import Literal, get_args

import numpy as np

from flowsim.devices.cpu import CpuDevice
from flowsim.devices.device import Device
from flowsim.devices.gpu import GpuDevice
from flowsim.devices.kernels import Launch
from flowsim.doctor.inventory import Inventory
from flowsim.doctor.known_state import KnownState, Reading
from flowsim.engines import registry
from flowsim.engines.statevector.engine import open_backend
from flowsim.executor.faults import as_flowsim_error
from flowsim.records.machine import Gpu
from flowsim.records.settings import EngineName, EngineSettings, Method, Precision

_TOLERANCE: dict[Precision, float] = {"double": 1e-10, "single": 1e-3}
_QUBITS: dict[Method, int] = {"statevector": 16, "mps": 16, "density_matrix": 6}
"""A state vector of this width spans several tiles."""
_ENDLESS = 1 << 60
"""So many repeats make specialised kernels pay."""


@dataclass(frozen=True)
class Result:
    device: str
    test: str
    precision: Precision
    status: Literal["ok", "failed"]
    seconds: float
    message: str = ""
    help: str = ""


@dataclass(frozen=True)
class SelfTest:
    gpu: Gpu | None
    name: str
    precision: Precision
    readings: Callable[[Device], Iterator[Reading]]

    def run(self) -> Result:
        started, message, help = time.perf_counter(), "", ""
        try:
            readings = list(self.readings(GpuDevice(self.gpu) if self.gpu else CpuDevice()))
            if message := "; ".join(filter(None, map(self._miss, readings))):
                help = "do not trust this engine here; report this with the output of `flowsim doctor --json`"
        except Exception as fault:
            finding = as_flowsim_error(fault).diagnostics[0]
            message, help = finding.message, finding.help
        device, seconds = f"gpu:{self.gpu.index}" if self.gpu else "cpu", time.perf_counter() - started
        return Result(
            device, self.name, self.precision, "failed" if message else "ok", seconds, message, help
        )

    def _miss(self, reading: Reading) -> str:
        error = np.abs(np.subtract(reading.found, reading.expected)).max()
        is_close = error <= _TOLERANCE[self.precision] + reading.sampling_error
        return "" if is_close else f"{reading.name} wrong by {error:.2g}"


def self_tests(inventory: Inventory) -> Iterator[SelfTest]:
    for gpu in (None, *inventory.machine.gpus):
        has_cuquantum = gpu and gpu.platform == "cuda" and not inventory.lacks("cuQuantum")
        engines: list[EngineName] = ["native", "cuquantum"] if has_cuquantum else ["native"]
        for precision in get_args(Precision):
            cases = {
                f"{method}, {engine}": EngineSettings(method, engine, precision)
                for engine in engines
                for method in _QUBITS
            }
            cases["specialised kernels"] = EngineSettings(precision=precision, repeats=_ENDLESS)
            for name, settings in cases.items():
                yield SelfTest(gpu, name, precision, partial(_known_state, settings))
        if gpu:
            yield SelfTest(gpu, "largest launch", "single", _largest_launch)


def _known_state(settings: EngineSettings, device: Device) -> Iterator[Reading]:
    known = KnownState(_QUBITS[settings.method])
    with (
        closing(registry.open_engine(settings, device)) as engine,
        closing(engine.start(known.qubits)) as state,
    ):
        state.apply(known.block(), {})
        yield from known.readings(state)


def _largest_launch(device: Device) -> Iterator[Reading]:
    """Weighs more leaves than a launch has blocks, so the grid is the largest there is and must stride."""
    leaves = 2 * Launch.over(1 << 62, threads=256).blocks
    reals = (np.arange(2 * leaves) % 251).astype(np.float32)
    with closing(open_backend(device, "single")) as backend:
        weights = backend.leaf_weights(device.xp.asarray(reals), leaves, leaf_bits=0)
    yield Reading("the blocks' sums", weights, reals[::2] ** 2 + reals[1::2] ** 2)
