"""Sweeps, gradients and noisy shots: python -m benchmarks.experiments [sweeps] [gradient] [noise]

Everything runs on the CPU, in double precision, on all cores. The gradient is compared with PennyLane's
Lightning and the shots with Qiskit Aer, each at the fastest of its settings.
"""

import argparse
import itertools
import os
import subprocess
import sys
import tempfile
import time
from contextlib import closing
from pathlib import Path

import numpy as np

import flowsim
from flowsim.devices.cpu import CpuDevice
from flowsim.methods.runner import Bindings, Context, Settings, Task
from flowsim.methods.statevector.method import StateVector

LANDSCAPE = Path(__file__).parents[1] / "configs" / "qaoa_landscape.yaml"
ERRORS = {"one qubit": 0.001, "two qubits": 0.01}


def timed(function):
    start = time.perf_counter()
    result = function()
    return time.perf_counter() - start, result


def fastest(function, repeats=3):
    return min((timed(function) for _ in range(repeats)), key=lambda pair: pair[0])


def landscape_seconds(gammas, betas, repeats):
    """From command to exit, archive included. The config checks each point against the closed form."""

    def command():
        grid = ["--set", f"sweep.gamma.points={gammas}", "--set", f"sweep.beta.points={betas}"]
        with tempfile.TemporaryDirectory() as folder:
            run = [Path(sys.executable).with_name("flowsim"), "run", LANDSCAPE, "--out", f"{folder}/run"]
            return timed(
                lambda: subprocess.run([*run, "--set", "device=cpu", *grid], check=True, capture_output=True)
            )[0]

    return min(command() for _ in range(repeats))


def sweeps(_):
    landscape = landscape_seconds(21, 21, repeats=3)
    yield "QAOA landscape, 21×21, command to exit", f"{landscape:.2f} s", "", "", "under 3 s"
    start_up = landscape_seconds(2, 2, repeats=5)
    few, many = (landscape_seconds(gammas, 25, repeats=5) - start_up for gammas in (40, 400))
    work = "10,000 points against 1,000, start-up aside"
    yield work, f"{many:.2f} s", f"{few:.2f} s (1,000)", f"{many / few:.1f}×", "at most 11×"


def ansatz(qubits, layers):
    """(name, qubits) of each gate: ry and rz on all, then cx on even and on odd neighbours."""
    rotations = [(name, (qubit,)) for name in ("ry", "rz") for qubit in range(qubits)]
    links = [("cx", (qubit, qubit + 1)) for first in (0, 1) for qubit in range(first, qubits - 1, 2)]
    return (rotations + links) * layers


def ansatz_config(qubits, layers):
    angles = itertools.count()
    gates = [
        {name: list(on)} if name == "cx" else {name: on[0], "params": f"theta({next(angles)})"}
        for name, on in ansatz(qubits, layers)
    ]
    theta = np.random.default_rng(0).uniform(-1, 1, next(angles))
    config = {"parameters": {"theta": theta.tolist()}, "circuit": {"qubits": qubits, "gates": gates}}
    return config | {"method": "statevector", "device": "cpu"}, theta


def lightning_gradient(qubits, layers, theta):
    import pennylane as qml

    kinds, angles = {"ry": qml.RY, "rz": qml.RZ}, iter(theta)
    gates = [
        qml.CNOT(on) if name == "cx" else kinds[name](next(angles), on) for name, on in ansatz(qubits, layers)
    ]
    terms = [qml.Z(k) @ qml.Z(k + 1) for k in range(qubits - 1)] + [qml.X(k) for k in range(qubits)]
    energy = qml.expval(qml.Hamiltonian([1.0] * len(terms), terms))
    tape = qml.tape.QuantumScript(gates, [energy], trainable_params=list(range(len(theta))))
    device = qml.device("lightning.qubit", wires=qubits)
    # Straight to the device: no QNode, tracing or preprocessing is timed.
    return fastest(lambda: np.array(device.execute_and_compute_derivatives([tape])[1][0]))


def gradient(_, qubits=20, layers=5):
    config, theta = ansatz_config(qubits, layers)
    terms = [f"Z{k} Z{k + 1}" for k in range(qubits - 1)] + [f"X{k}" for k in range(qubits)]
    (point,) = flowsim.load(config | {"outputs": {"energy": {"expectation": " + ".join(terms)}}}).points
    task, symbols = Task(point.circuit, point.outputs), [f"theta[{k}]" for k in range(len(theta))]
    with closing(
        StateVector().open(Settings(repeats=200, held_states=2), CpuDevice(os.cpu_count()))
    ) as runner:
        ours, found = fastest(
            lambda: runner.gradient(task, Bindings(point.values), Context(), np.ones((1, 1)), symbols)
        )
    theirs, truth = lightning_gradient(qubits, layers, theta)
    np.testing.assert_allclose(found.derivatives[0], truth, atol=1e-10)
    work = f"Adjoint gradient, {qubits} qubits, {len(theta)} parameters"
    yield work, f"{ours:.3f} s", f"{theirs:.3f} s (Lightning)", f"{theirs / ours:.1f}×", "2×"


def aer_counts(qubits, layers, theta, shots):
    from qiskit import QuantumCircuit
    from qiskit_aer import AerSimulator, noise

    circuit, angles = QuantumCircuit(qubits), iter(theta)
    for name, on in ansatz(qubits, layers):
        getattr(circuit, name)(*([] if name == "cx" else [next(angles)]), *on)
    circuit.measure_all()
    model = noise.NoiseModel()
    model.add_all_qubit_quantum_error(noise.depolarizing_error(ERRORS["one qubit"], 1), ["ry", "rz"])
    model.add_all_qubit_quantum_error(noise.depolarizing_error(ERRORS["two qubits"], 2), "cx")

    def run(options, shots):
        simulator = AerSimulator(method="statevector", noise_model=model, seed_simulator=0, **options)
        return timed(lambda: simulator.run(circuit, shots=shots).result().get_counts())

    choices = [{"fusion_enable": False}, *({"fusion_max_qubit": width} for width in (2, 3, 5))]
    choices += [{**choice, "shot_branching_enable": True, "max_memory_mb": 2048} for choice in choices]
    return run(min(choices, key=lambda options: run(options, max(shots // 100, 10))[0]), shots)


def bit_moments(counts):
    """The mean of each bit's sign, and of the product of each two."""
    signs = np.array([[1, *(1 - 2 * int(bit) for bit in text)] for text in counts])
    weights = np.array(list(counts.values()))
    return signs.T * weights @ signs / weights.sum()


def noise(options, qubits=16, layers=5):
    config, theta = ansatz_config(qubits, layers)
    config["noise"] = [
        {"after": ["ry", "rz"], "depolarizing": ERRORS["one qubit"]},
        {"after": "cx", "depolarizing": ERRORS["two qubits"]},
    ]
    config |= {"outputs": {"shots": {"counts": options.shots}}, "bit_order": "zero_right"}
    with tempfile.TemporaryDirectory() as folder:
        ours, archive = timed(lambda: flowsim.run(config, out=f"{folder}/run"))
        counts = archive.results.points[0].outputs["shots"].value
    theirs, truth = aer_counts(qubits, layers, theta, options.shots)
    np.testing.assert_allclose(bit_moments(counts), bit_moments(truth), atol=5 * (2 / options.shots) ** 0.5)
    work = f"{options.shots:,} noisy shots, {qubits} qubits, {len(ansatz(qubits, layers))} gates"
    yield work, f"{ours:.2f} s", f"{theirs:.2f} s (Aer)", f"{theirs / ours:.1f}×", "3×"


def main():
    tables = {table.__name__: table for table in (sweeps, gradient, noise)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tables", nargs="*", help=f"any of {', '.join(tables)}; by default, all")
    parser.add_argument("--shots", type=int, default=10_000)
    options = parser.parse_args()
    print("| Work | flowsim | Against | Ratio | Target |\n|---|---|---|---|---|")
    for name in options.tables or tables:
        for row in tables[name](options):
            print(f"| {' | '.join(row)} |", flush=True)


if __name__ == "__main__":
    main()
