"""No launch may reach 2^32 threads, at which ROCm hangs, or pass the block limit of its kernel or GPU."""

from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest

from flowsim.circuit.expression import Symbol
from flowsim.circuit.operations import Block, Circuit, Gate
from flowsim.circuit.pauli import PauliString, PauliSum
from flowsim.devices.gpu import AMD_BLOCK_THREADS
from flowsim.devices.presets import GPU_PRESETS
from flowsim.methods.mps.algebra.gpu import GpuAlgebra, kernel_source
from flowsim.methods.runner import BatchBytes, Bindings, Context, Settings, Task
from flowsim.methods.statevector.engine import open_engine
from flowsim.outputs.expectation import Expectation
from flowsim.records.text import KIB
from tests.devices.dry_gpu import DryGpu, DryModule, declared_limits
from tests.methods.support import runner_of

WIDTHS = range(1, 41)
GPUS = {
    "nvidia": GPU_PRESETS["h100"],
    "nvidia-48-KiB": replace(GPU_PRESETS["h100"], shared_bytes=48 * KIB),
    "amd": GPU_PRESETS["mi300x"],
    "amd-256-threads": replace(GPU_PRESETS["mi250x"], block_threads=AMD_BLOCK_THREADS),
}


def check(launches, gpu):
    for kernel, (blocks, threads, shared_bytes), most_threads in launches:
        assert 0 < blocks * threads < 1 << 32, kernel
        assert threads <= min(most_threads, gpu.block_threads), kernel
        assert shared_bytes <= gpu.shared_bytes, kernel


def use_every_kernel(engine, qubits):
    state, top = engine.start(qubits), 1 << qubits - 1
    layer = [Gate("ry", (qubit,), (0.3,)) for qubit in range(qubits)]
    state.apply(Block([*layer, *(Gate("cx", (qubit - 1, qubit)) for qubit in range(1, qubits))]), {})
    strings = [PauliString(0, 1), PauliString(top, 1)]
    state.expectations(strings)
    state.times(strings, [1.0, 1.0]).overlaps(state, strings)
    state.squared_norm()
    if qubits > 12:
        state.sample(range(qubits), 4000, np.random.default_rng(0))
    store = state.store
    rows, columns = next(store.windows([], range(len(store.slots))))
    store.backend.write(store.buffer, rows, columns, store.read(rows, columns))
    state.close()


def run_largest_batches(device, precision):
    """With as many dense gates as a pass can hold, whose coefficients lie in shared memory."""
    request = {"e": Expectation((PauliSum((PauliString(1, 0),), (1.0,)),))}
    for method, qubits in (("statevector", 2), ("statevector", 12), ("density_matrix", 11)):
        pairs = [(qubit % qubits, (qubit + 1) % qubits) for qubit in range(3)] * 40
        task = Task(Circuit(qubits, tuple(Gate("rxx", pair, (Symbol("t"),)) for pair in pairs)), request)
        runner = runner_of(method, device, precision=precision, batch=BatchBytes(2 << 30, 12 << 20))
        rows = 50_000 >> qubits
        runner.columns(task, Bindings({}, {"t": np.ones(rows)}, rows), Context())


@pytest.mark.parametrize("precision", ["double", "single"])
@pytest.mark.parametrize("name", GPUS)
def test_state_vector_launches_fit(name, precision):
    """The narrow states take the generic kernel, and the wide ones their own."""
    device = DryGpu(GPUS[name])
    engine = open_engine(Settings(precision=precision), device)
    for qubits in WIDTHS:
        use_every_kernel(engine, qubits)
    run_largest_batches(device, precision)
    check(device.launches, device.gpu)
    assert device.largest_array < 1 << 31, "CuPy's own kernels take a thread for each element"
    every = {kernel for text in device.texts for kernel in declared_limits(text)}
    assert {one.kernel for one in device.launches} == every


@pytest.mark.parametrize("name", GPUS)
def test_mps_launches_fit(name):
    launches = []
    algebra = SimpleNamespace(_kernels=DryModule(kernel_source(), launches))
    for kernel in declared_limits(kernel_source()):
        for qubits in WIDTHS:
            # No tensor of an MPS, nor of a pair of its sites, has more entries than the whole state.
            GpuAlgebra._launch(algebra, kernel, 1 << qubits)
    assert launches
    check(launches, GPUS[name])


def test_a_kernel_without_a_bound_would_be_noticed():
    text = 'extern "C" __global__ void bare(int a) {}\n__global__ void __launch_bounds__(64, 2)\nheld() {}'
    assert declared_limits(text) == {"bare": None, "held": 64}
