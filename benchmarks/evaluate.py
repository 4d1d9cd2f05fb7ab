"""The second call of `flowsim.evaluate` on a small circuit, beside Qiskit's `StatevectorEstimator`.

python -m benchmarks.evaluate
"""

from functools import partial

import numpy as np
from qiskit import QuantumCircuit
from qiskit.circuit import ParameterVector
from qiskit.primitives import StatevectorEstimator
from qiskit.quantum_info import SparsePauliOp

import flowsim
from benchmarks.harness import print_table, timed


def row(qubits: int, layers: int) -> list[object]:
    theta, circuit, gates = ParameterVector("theta", qubits * layers), QuantumCircuit(qubits), []
    for layer in range(layers):
        for qubit in range(qubits):
            circuit.ry(theta[layer * qubits + qubit], qubit)
            gates.append({"ry": qubit, "params": f"theta({layer * qubits + qubit})"})
        circuit.cx(range(qubits - 1), range(1, qubits))
        gates.append({"cx": "chain"})
    terms = [("ZZ", [k, k + 1], 1.0) for k in range(qubits - 1)] + [("X", [k], 1.0) for k in range(qubits)]
    text = " + ".join(" ".join(f"{letter}{k}" for letter, k in zip(*term[:2], strict=True)) for term in terms)
    shared = {"parameters": {"theta": [0] * len(theta)}, "outputs": {"e": {"expectation": text}}}
    written, imported = (
        shared | {"circuit": {"qubits": qubits, "gates": gates}},
        shared | {"circuit": circuit},
    )
    estimator, observable = StatevectorEstimator(), SparsePauliOp.from_sparse_list(terms, qubits)
    calls = [
        lambda angles: flowsim.evaluate(written, {"theta": angles})["e"].value[0],
        lambda angles: flowsim.evaluate(imported, {"theta": angles})["e"].value[0],
        lambda angles: estimator.run([(circuit, observable, angles)]).result()[0].data.evs,
    ]
    draws = np.random.default_rng(0).uniform(0, 6, (200, len(theta)))
    np.testing.assert_allclose([call(draws[0]) for call in calls], float(calls[-1](draws[0])), atol=1e-10)
    return [
        qubits,
        len(circuit.data),
        *(1e3 * np.median([timed(partial(call, one)) for one in draws]) for call in calls),
    ]


if __name__ == "__main__":
    header = ["qubits", "gates", "from `gates`", "from a Qiskit circuit", "`StatevectorEstimator`"]
    print_table(
        "Milliseconds a call, median", header, [row(*size) for size in ((2, 1), (4, 2), (6, 3), (10, 6))]
    )
