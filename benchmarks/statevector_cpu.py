"""The CPU state vector beside Aer, Qulacs, Lightning and qsim.

    python -m benchmarks.statevector_cpu [double] [single] [--qubits N]

Needs the `bench` extra. Each peer gets its own gates and runs at every fusion setting worth trying; its best
time counts, without the time to build its circuit object.
"""

import argparse
import contextlib
import os
from collections.abc import Callable, Iterator
from statistics import median

import numpy as np

from benchmarks import harness
from benchmarks.circuits import DEEP, Instance, instance
from flowsim.circuit.expression import evaluate
from flowsim.circuit.operations import Block, Gate
from flowsim.devices.cpu import CpuDevice
from flowsim.methods.statevector.engine import VectorEngine

THREADS = os.cpu_count()

Runs = Iterator[Callable[[], np.ndarray]]
"""A run for each setting, which returns the compared amplitudes."""


def _gates(circuit: Instance) -> Iterator[tuple[Gate, list[float], np.ndarray]]:
    for gate in circuit.gates:
        yield (
            gate,
            [evaluate(angle, circuit.values) for angle in gate.params],
            gate.full_matrix(circuit.values),
        )


def aer(circuit: Instance) -> Runs:
    from qiskit import QuantumCircuit
    from qiskit_aer import AerSimulator

    program = QuantumCircuit(circuit.qubits)
    for gate, angles, matrix in _gates(circuit):
        if gate.name in ("unitary", "fsim"):
            program.unitary(matrix, gate.qubits)
        else:
            getattr(program, gate.name)(*angles, *gate.qubits)
    program.save_amplitudes(harness.compared_indices(circuit.qubits).tolist())
    for fusion in (2, 3, 5):
        simulator = AerSimulator(method="statevector", fusion_max_qubit=fusion, enable_truncation=False)
        yield lambda simulator=simulator: simulator.run(program, shots=1).result().data()["amplitudes"]


def qulacs(circuit: Instance) -> Runs:
    import qulacs as library

    named = {"h": library.gate.H, "cz": library.gate.CZ, "rx": library.gate.RotX, "ry": library.gate.RotY}
    named |= {"rz": library.gate.RotZ, "cx": library.gate.CNOT, "ccx": library.gate.TOFFOLI}
    program, indices = (
        library.QuantumCircuit(circuit.qubits),
        harness.compared_indices(circuit.qubits).tolist(),
    )
    for gate, angles, _ in _gates(circuit):
        if gate.name in named:
            program.add_gate(named[gate.name](*gate.qubits, *angles))
        elif gate.name == "rzz":
            program.add_gate(library.gate.PauliRotation(list(gate.qubits), [3, 3], -angles[0]))
        else:
            native = library.gate.DenseMatrix(list(gate.targets), gate.target_matrix(circuit.values))
            for control in gate.all_controls:
                native.add_control_qubit(control, 1)
            program.add_gate(native)

    def run(fusion: int) -> np.ndarray:
        fused, state = program.copy(), library.QuantumState(circuit.qubits)
        if fusion:
            library.circuit.QuantumCircuitOptimizer().optimize(fused, fusion)
        fused.update_quantum_state(state)
        return np.array([state.get_amplitude(index) for index in indices])

    yield from (lambda: run(0), lambda: run(2))


def lightning(circuit: Instance) -> Runs:
    import pennylane as qml

    named = {
        "h": qml.Hadamard,
        "cz": qml.CZ,
        "rx": qml.RX,
        "ry": qml.RY,
        "rz": qml.RZ,
        "cx": qml.CNOT,
        "ccx": qml.Toffoli,
        "rzz": qml.IsingZZ,
        "cp": qml.CPhase,
    }
    operations = []
    for gate, angles, matrix in _gates(circuit):
        wires = [circuit.qubits - 1 - qubit for qubit in gate.qubits]
        native = named.get(gate.name)
        operations.append(
            native(*angles, wires=wires) if native else qml.QubitUnitary(matrix, wires=wires[::-1])
        )
    device, tape = (
        qml.device("lightning.qubit", wires=circuit.qubits),
        qml.tape.QuantumScript(operations, [qml.state()]),
    )
    yield lambda: device.execute(tape)[harness.compared_indices(circuit.qubits)]


def qsim(circuit: Instance) -> Runs:
    import cirq
    import qsimcirq

    named = {"h": lambda: cirq.H, "cz": lambda: cirq.CZ, "rx": cirq.rx, "ry": cirq.ry, "fsim": cirq.FSimGate}
    named |= {"cp": cirq.cphase, "rz": cirq.rz, "cx": lambda: cirq.CX}
    named["ccx"] = lambda: cirq.X.controlled(2)
    line, program = cirq.LineQubit.range(circuit.qubits)[::-1], cirq.Circuit()
    for gate, angles, matrix in _gates(circuit):
        native = named[gate.name](*angles) if gate.name in named else cirq.MatrixGate(matrix)
        order = gate.qubits if gate.name in named else reversed(gate.qubits)
        program.append(native.on(*(line[qubit] for qubit in order)))
    indices = harness.compared_indices(circuit.qubits).tolist()
    for fusion in (2, 3, 4):
        options = qsimcirq.QSimOptions(max_fused_gate_size=fusion, cpu_threads=THREADS)
        simulator = qsimcirq.QSimSimulator(options, circuit_memoization_size=1)
        # The first run fills the memo, so the second spends nothing on translating the circuit.
        yield from [lambda simulator=simulator: np.array(simulator.compute_amplitudes(program, indices))] * 2


def _best(peer: Callable[[Instance], Runs], circuit: Instance, ours: np.ndarray, precision: str) -> float:
    answers, times = [], []
    for run in peer(circuit):
        times.append(harness.timed(lambda run=run: answers.append(run())))
        harness.check_equal(peer.__name__, ours, answers[-1], precision, circuit.qubits)
    return min(times)


def _engine(precision: str, repeats: int = 1) -> contextlib.closing[VectorEngine]:
    return harness.warm_engine(CpuDevice(THREADS), precision, 2, repeats)


def double(qubits: int) -> None:
    """A structure never seen: only the generic code is loaded, and the state's memory is new."""
    rows = []
    for name in DEEP:
        circuit = instance(name, qubits)
        with _engine("double") as engine:
            seconds, ours = harness.evolve(engine, Block(circuit.gates), circuit)
        peers = [_best(peer, circuit, ours, "double") for peer in (aer, qulacs, lightning)]
        rows.append([name, *peers, seconds, min(peers) / seconds, peers[0] / seconds])
    header = "circuit", "Aer (s)", "Qulacs (s)", "Lightning (s)", "flowsim (s)", "× the fastest", "× Aer"
    harness.print_table(f"{qubits} qubits, double, never seen, {THREADS} cores", header, rows, ratios=(5, 6))


def single(qubits: int) -> None:
    rows = []
    for name in DEEP:
        circuit, times = instance(name, qubits), []
        block = Block(circuit.gates)
        with _engine("single", harness.ALWAYS_SPECIALISE) as engine:
            before = engine.compile_seconds
            harness.evolve(engine, block, circuit)
            compiling, compilations = engine.compile_seconds - before, engine.backend.compiler.compilations
            for draw in (1, 2, 3):
                circuit = instance(name, qubits, draw)
                seconds, ours = harness.evolve(engine, harness.block_for(circuit, block), circuit)
                times.append(seconds)
            if engine.backend.compiler.compilations != compilations:
                raise SystemExit(f"{name}: new angles compiled a kernel")
        theirs = _best(qsim, circuit, ours, "single")
        rows.append([name, theirs, median(times), theirs / median(times), compiling])
    header = "circuit", "qsim (s)", "flowsim (s)", "×", "compile (s)"
    harness.print_table(f"{qubits} qubits, single, seen before, {THREADS} cores", header, rows, ratios=(3,))


def main() -> None:
    tables = {table.__name__: table for table in (double, single)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tables", nargs="*", default=list(tables))
    parser.add_argument("--qubits", type=int, default=24)
    arguments = parser.parse_args()
    with harness.empty_kernel_cache():
        for name in arguments.tables:
            tables[name](arguments.qubits)


if __name__ == "__main__":
    main()
