"""The least time that a schedule could take on a GPU: by its trips through memory, or by its arithmetic."""

from itertools import count

import numpy as np

from benchmarks.harness import timed
from flowsim.devices.gpu import GpuDevice
from flowsim.methods.statevector.compile.arithmetic import Registers
from flowsim.methods.statevector.compile.passes import Pass, Shape
from flowsim.methods.statevector.engine import VectorEngine
from flowsim.records.settings import AMPLITUDE_BYTES


class _Counter(Registers):
    zero = one = ""
    multiplies = 0
    _names = count()

    def multiply(self, left: str, right: str, plus: str | None = None) -> str:
        self.multiplies += left != "-1"
        return str(next(self._names))

    def factor(self, shape: Shape) -> tuple[str, str]:
        return "-1" if shape.kind == "sign" else "", ""

    def _nothing(self, *_: object) -> str:
        return ""

    negative = choose = coefficient = condition = _nothing


def trip_seconds(device: GpuDevice, qubits: int, precision: str) -> float:
    """Measured: a copy from one half of a state-sized buffer to the other, twice."""
    halves = device.allocate("a state", (2, AMPLITUDE_BYTES[precision] << qubits - 1), np.uint8)

    def trip() -> None:
        device.copy(halves[0], halves[1])
        device.copy(halves[1], halves[0])
        device.wait()

    return min(timed(trip) for _ in range(4))


def work_of(engine: VectorEngine, qubits: int) -> tuple[float, float]:
    """The trips over the whole state, and the multiply-adds an amplitude, of the engine's latest program."""
    held, trips, multiplies = 1 << engine.backend.tuning.registers, 0.0, 0.0
    for step in engine.programs.latest().steps:
        assert isinstance(step, Pass)
        counter = _Counter([(f"x{k}", f"y{k}") for k in range(held)])
        for stage in step.stages:
            for op in stage.ops:
                counter.apply(op.shape)
        trips += (2.0**step.live_before + 2.0**step.live) / 2 ** (qubits + 1)
        multiplies += counter.multiplies / held * 2.0 ** (step.live - qubits)
    return trips, multiplies


def limit_seconds(engine: VectorEngine, qubits: int, trip: float) -> float:
    gpu, (trips, multiplies) = engine.backend.device.gpu, work_of(engine, qubits)
    rate = gpu.double_fma_per_second if engine.backend.precision == "double" else gpu.single_fma_per_second
    return max(trips * trip, multiplies * 2**qubits / rate)
