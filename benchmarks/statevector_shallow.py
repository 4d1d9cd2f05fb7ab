"""The GPU state vector beside qibojit, on the five shallow circuits that qibojit publishes.

    python -m benchmarks.statevector_shallow [--qubits N]

Needs CuPy and `qibojit`. These circuits stay barely entangled, so flowsim also runs with the state whole from
the start. The engine is called directly: the planner's splitting into parts plays no role.
"""

import argparse
import dataclasses
from collections.abc import Callable
from importlib.metadata import version
from statistics import median

import numpy as np
import qibo

from benchmarks import harness
from benchmarks.circuits import Instance
from flowsim.circuit.generators import GENERATORS
from flowsim.circuit.operations import Block
from flowsim.devices.gpu import GpuDevice

DEPTHS = {"qft": 0, "variational": 1, "bv": 0, "supremacy": 2, "quantum_volume": 1}
_NAMES = {"cp": "CU1", "cx": "CNOT"}


def _qibo_circuit(circuit: Instance) -> qibo.Circuit:
    program = qibo.Circuit(circuit.qubits)
    for gate in circuit.gates:
        wires = [circuit.qubits - 1 - qubit for qubit in gate.qubits]
        if gate.matrix is None:
            program.add(getattr(qibo.gates, _NAMES.get(gate.name, gate.name.upper()))(*wires, *gate.params))
        else:
            program.add(qibo.gates.Unitary(gate.matrix, *reversed(wires)))
    return program


def _qibojit(
    backend: qibo.backends.Backend, circuit: Instance, wait: Callable[[], None]
) -> tuple[float, np.ndarray]:
    """Its best time, unfused or fused; the first run of each compiles its kernels."""
    answers = []

    def run(fusion: int) -> float:
        program = _qibo_circuit(circuit)

        def execute() -> None:
            state = backend.execute_circuit(program.fuse(fusion) if fusion else program).state()
            answers.append(state[harness.compared_indices(circuit.qubits)].get())
            wait()

        return harness.timed(execute)

    return min(run(fusion) for fusion in (0, 0, 2, 2, 3)), answers[-1]


def _flowsim(device: GpuDevice, circuit: Instance, grow: bool, theirs: np.ndarray) -> float:
    """Each run has a new engine, so it schedules the circuit and uses the generic kernel."""
    times = []
    for _ in range(3):
        with harness.warm_engine(device, "double", circuit.qubits) as engine:
            engine.backend.tuning = dataclasses.replace(engine.backend.tuning, grow=grow)
            seconds, ours = harness.evolve(engine, Block(circuit.gates), circuit)
        harness.check_equal("qibojit", ours, theirs, "double", circuit.qubits)
        times.append(seconds)
    return median(times)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--qubits", type=int, default=30)
    qubits, device = parser.parse_args().qubits, harness.first_gpu()
    backend, rows = qibo.construct_backend("qibojit", platform="cupy"), []
    with harness.empty_kernel_cache():
        for name, depth in DEPTHS.items():
            circuit = Instance(qubits, list(GENERATORS[name].circuit(qubits, depth).operations), {})
            peer, theirs = _qibojit(backend, circuit, device.wait)
            growing, whole = (_flowsim(device, circuit, grow, theirs) for grow in (True, False))
            rows.append([name, peer, growing, peer / growing, whole, peer / whole])
    header = "circuit", "qibojit (s)", "flowsim (s)", "×", "growth off (s)", "×"
    title = f"{qubits} qubits, double, never seen; qibojit {version('qibojit')}"
    harness.print_table(title, header, rows, ratios=(3, 5))


if __name__ == "__main__":
    main()
