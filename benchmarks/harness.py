"""What the state-vector benchmarks share: timing flowsim, checking answers and printing tables."""

import contextlib
import os
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from statistics import geometric_mean

import numpy as np

from benchmarks.circuits import Instance
from flowsim.circuit.operations import Block, Gate
from flowsim.circuit.pauli import PauliString
from flowsim.devices.device import Device
from flowsim.devices.gpu import GpuDevice, find_gpus
from flowsim.methods.runner import Settings
from flowsim.methods.stateful.protocol import Engine, State
from flowsim.methods.statevector.engine import VectorEngine, open_engine

ALWAYS_SPECIALISE = 10**15
"""As `repeats`."""

_RUN = 1024
_TOLERANCE = {"double": 1e-10, "single": 1e-3}


def timed(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


@contextlib.contextmanager
def empty_kernel_cache() -> Iterator[None]:
    with tempfile.TemporaryDirectory() as folder:
        os.environ["FLOWSIM_CACHE_DIR"] = folder
        yield


def first_gpu() -> GpuDevice:
    device = GpuDevice(find_gpus()[0], threads=os.cpu_count())
    print(f"{device.gpu.name}, {device.threads} host cores")
    return device


def warm_engine(
    device: Device, precision: str, qubits: int, repeats: int = 1
) -> contextlib.closing[VectorEngine]:
    """With its generic kernels loaded, and memory taken for a state of `qubits`."""
    engine = open_engine(Settings(precision=precision, repeats=repeats), device)
    with contextlib.closing(engine.start(qubits)) as state:
        for gate in (Gate("h", (0,)), Gate("rxx", (0, 1), (1.0,))):
            state.apply(Block([gate]), {})
        state.expectations([PauliString(0, 1)])
    return contextlib.closing(engine)


def compared_runs(qubits: int) -> list[range]:
    """The indices at which answers are compared: runs at the start, inside, and at the end."""
    last = (1 << qubits) - _RUN
    return [range(start, start + _RUN) for start in (0, last // 3, last * 5 // 7, last)]


def compared_indices(qubits: int) -> np.ndarray:
    return np.concatenate(compared_runs(qubits))


def compared_amplitudes(state: State, qubits: int) -> np.ndarray:
    return state.amplitudes((compared_indices(qubits)[:, None] >> np.arange(qubits) & 1).astype(np.uint8))


def evolve(engine: Engine, block: Block, circuit: Instance) -> tuple[float, np.ndarray]:
    """The seconds from no state to the whole final one, with all host work, and the compared amplitudes."""
    engine.wait()
    start = time.perf_counter()
    state = engine.start(circuit.qubits)
    state.apply(block, circuit.values)
    engine.wait()
    seconds = time.perf_counter() - start
    with contextlib.closing(state):
        return seconds, compared_amplitudes(state, circuit.qubits)


def block_for(circuit: Instance, earlier: Block) -> Block:
    """A sweep keeps its block while only parameters change. New matrices make a new one."""
    return earlier if circuit.values else Block(circuit.gates)


def check_equal(label: str, ours: np.ndarray, theirs: np.ndarray, precision: str, qubits: int) -> None:
    """Relative to these amplitudes, or to typical ones if these are smaller."""
    scale = max(np.linalg.norm(theirs), (len(theirs) / 2**qubits) ** 0.5)
    error = np.linalg.norm(ours - theirs) / scale
    if not error < _TOLERANCE[precision]:
        raise SystemExit(f"{label}: the answers differ by {error:.1e}")


def print_table(
    title: str, header: Sequence[str], rows: Sequence[Sequence[object]], ratios: Sequence[int] = ()
) -> None:
    """In Markdown, with a last row for the geometric means of the `ratios` columns."""
    if ratios:
        means = {column: geometric_mean(row[column] for row in rows) for column in ratios}
        rows = [*rows, ["geometric mean", *(means.get(column, "") for column in range(1, len(header)))]]
    print(f"\n{title}\n")
    for row in (header, ["---"] * len(header), *rows):
        cells = [f"{cell:.3g}" if isinstance(cell, float) else str(cell) for cell in row]
        print("| " + " | ".join(cells) + " |", flush=True)
