"""A VQE loop and a job of 1,000 bindings, through each adapter and through its library's own simulator.

    python -m benchmarks.adapters [--device gpu] [QUBITS...]

The circuit is Qiskit's `efficient_su2` with four layers, and the observable a Heisenberg ring. Times are of
whole calls, after one that compiles. Aer takes the better of running its bindings in parallel and in turn.
"""

import argparse
import time

import numpy as np
import pennylane as qml
from pennylane import numpy as pnp
from qiskit.circuit.library import efficient_su2
from qiskit.quantum_info import SparsePauliOp
from qiskit_aer.primitives import EstimatorV2

from benchmarks.harness import print_table
from flowsim.qiskit import Estimator

LAYERS, STEPS, BINDINGS = 4, 30, 1000


def raced(work, ours, peers) -> list[float]:
    """The fastest peer's seconds, flowsim's, and their ratio."""
    seconds, answers = [], []
    for runner in (ours, *peers):
        work(runner, True)
        started = time.perf_counter()
        answers.append(np.asarray(work(runner, False)))
        seconds.append(time.perf_counter() - started)
        np.testing.assert_allclose(answers[-1], answers[0], atol=1e-8)
    return [min(seconds[1:]), seconds[0], min(seconds[1:]) / seconds[0]]


def ring(qubits: int) -> list[tuple[str, list[int], float]]:
    return [(2 * letter, [at, (at + 1) % qubits], 1.0) for at in range(qubits) for letter in "XYZ"]


def through_qiskit(qubits: int, device: str) -> list[list]:
    circuit, energy = efficient_su2(qubits, reps=LAYERS), SparsePauliOp.from_sparse_list(ring(qubits), qubits)
    rows = np.random.default_rng(1).normal(size=(BINDINGS, circuit.num_parameters))

    def job(estimator, values):
        return estimator.run([(circuit, energy, values)]).result()[0].data.evs

    def loop(estimator, is_trial):
        """SPSA: a call for each value."""
        angles = rows[0].copy()
        for direction in np.sign(rows[: 1 if is_trial else STEPS]):
            angles -= (
                0.1
                * direction
                * (job(estimator, angles + 0.1 * direction) - job(estimator, angles - 0.1 * direction))
            )
        return angles

    options = {"method": "statevector", "enable_truncation": False}
    choices = ({}, {"max_parallel_experiments": 0}, {"max_parallel_experiments": 0, "fusion_enable": False})
    peers = [EstimatorV2(options={"backend_options": options | own}) for own in choices]
    ours = Estimator(device=device)
    return [
        [f"Qiskit, {2 * STEPS} calls of SPSA", qubits, *raced(loop, ours, peers)],
        [
            f"Qiskit, {BINDINGS:,} bindings",
            qubits,
            *raced(lambda one, is_trial: job(one, rows[:2] if is_trial else rows), ours, peers),
        ],
    ]


def through_pennylane(qubits: int, device: str) -> list[list]:
    energy = qml.dot(
        [1.0] * 3 * qubits,
        [getattr(qml, one[0])(a) @ getattr(qml, one[0])(b) for one, (a, b), _ in ring(qubits)],
    )
    rows = np.random.default_rng(1).normal(size=(LAYERS + 1, 2, qubits, BINDINGS))

    def circuit(angles):
        for layer in range(LAYERS + 1):
            for wire in reversed(range(qubits - 1) if layer else ()):
                qml.CNOT([wire, wire + 1])
            for wire in range(qubits):
                qml.RY(angles[layer, 0, wire], wire)
                qml.RZ(angles[layer, 1, wire], wire)
        return qml.expval(energy)

    def loop(node, is_trial):
        angles, optimiser = pnp.array(rows[..., 0]), qml.GradientDescentOptimizer(0.05)
        for _ in range(1 if is_trial else STEPS):
            angles = optimiser.step(node, angles)
        return angles

    devices = (
        qml.device("flowsim.qubit", wires=qubits, device=device),
        qml.device("lightning.qubit", wires=qubits),
    )
    ours, *peers = (qml.QNode(circuit, one, diff_method="adjoint") for one in devices)
    plain, *others = (qml.QNode(circuit, one, diff_method=None) for one in devices)
    return [
        [f"PennyLane, {STEPS} steps of descent", qubits, *raced(loop, ours, peers)],
        [
            f"PennyLane, {BINDINGS:,} bindings",
            qubits,
            *raced(lambda node, is_trial: node(rows[..., :2] if is_trial else rows), plain, others),
        ],
    ]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("qubits", type=int, nargs="*", default=[8, 16])
    parser.add_argument("--device", default="cpu")
    arguments = parser.parse_args()
    table = [
        row
        for race in (through_qiskit, through_pennylane)
        for qubits in arguments.qubits
        for row in race(qubits, arguments.device)
    ]
    print_table("Adapters, beside Aer and Lightning", ["work", "qubits", "peer, s", "flowsim, s", "×"], table)
