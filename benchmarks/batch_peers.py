"""The ansatz of `batches.py` in other programs. Each gives its ways to run, with the rows to time them on."""

import os
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial, reduce

import numpy as np

from benchmarks.batches import FIELD, LAYERS, Batch

Ways = Iterator[tuple[Batch, int]]


def _ring(qubits: int) -> list[tuple[int, int]]:
    return [(qubit, (qubit + 1) % qubits) for qubit in range(qubits)]


def _over_cores(run: Batch, size: int) -> Batch:
    """Batches of `size` rows, on a thread for each core."""

    def spread(angles: np.ndarray) -> np.ndarray:
        with ThreadPoolExecutor(os.cpu_count()) as pool:
            return np.concatenate(list(pool.map(run, np.split(angles, range(size, len(angles), size)))))

    return spread


def jax(qubits: int, rows: int, differentiate: bool = False) -> Ways:
    """`jit(vmap)`, with a ring of CX as one gather. A CPU also tries batches that fit its caches."""
    import jax as library
    from jax import numpy as jnp

    library.config.update("jax_enable_x64", True)
    indices = sources = np.arange(1 << qubits)
    for control, target in reversed(_ring(qubits)):
        sources = sources ^ (sources >> control & 1) << target
    couplings = sum(1 - 2 * ((indices >> first ^ indices >> second) & 1) for first, second in _ring(qubits))

    def turned(low, high, angle):
        cos, sin = jnp.cos(angle / 2), jnp.sin(angle / 2)
        return cos * low - sin * high, sin * low + cos * high

    def fused(state, angles):
        for qubit in range(qubits):
            pairs = state.reshape(-1, 2, 1 << qubit)
            state = jnp.stack(turned(pairs[:, 0], pairs[:, 1], angles[qubit]), axis=1).ravel()
        return state[sources], None

    def parted(state, angles):
        """A loop keeps XLA from fusing all gates, which makes it recompute. Each turn moves the qubits on."""

        def gate(state, angle):
            return jnp.stack(turned(*state.reshape(2, -1), angle), axis=1).ravel(), None

        return library.lax.scan(gate, state, angles[::-1])[0][sources], None

    def products(state, angles):
        """The rotations of up to four qubits as one matrix."""
        turns = jnp.stack([jnp.stack(turned(*column, angles), axis=1) for column in np.eye(2)], axis=2)
        for first in range(0, qubits, 4):
            matrix = reduce(jnp.kron, turns[first : first + 4][::-1]).astype(complex)
            state = (matrix @ state.reshape(-1, len(matrix)).T).ravel()
        return state[sources], None

    def energy(step, angles):
        state, _ = library.lax.scan(step, jnp.asarray(indices == 0, complex), angles.reshape(LAYERS, qubits))
        flipped = sum(state.reshape(-1, 2, 1 << qubit)[:, ::-1].ravel() for qubit in range(qubits))
        return jnp.vdot(state, couplings * state + FIELD * flipped).real

    on_cpu = library.default_backend() == "cpu"
    for layer in (parted, products, *[fused] * (not on_cpu)):
        function = partial(energy, layer)
        compiled = library.jit(library.vmap(library.grad(function) if differentiate else function))

        def run(angles: np.ndarray, compiled: Batch = compiled) -> np.ndarray:
            return np.asarray(compiled(angles))

        if on_cpu:
            yield run, rows // 4
            yield _over_cores(run, max(1 << 14 >> qubits, 1)), rows // 4
        else:
            yield run, rows // (1 + 4 * differentiate)


def lightning(qubits: int, rows: int) -> Ways:
    """Straight to the device, a tape for each row."""
    import pennylane as qml

    terms = [qml.Z(first) @ qml.Z(second) for first, second in _ring(qubits)] + list(
        map(qml.X, range(qubits))
    )
    energy = qml.expval(qml.Hamiltonian([1.0] * qubits + [FIELD] * qubits, terms))
    links = [qml.CNOT(pair) for pair in _ring(qubits)]

    def run(angles: np.ndarray) -> np.ndarray:
        tapes = [
            qml.tape.QuantumScript(
                [gate for own in row for gate in (*map(qml.RY, own, range(qubits)), *links)], [energy]
            )
            for row in angles.reshape(-1, LAYERS, qubits).tolist()
        ]
        return np.array(qml.device("lightning.qubit", wires=qubits).execute(tapes))

    yield run, min(rows, 64)
    yield _over_cores(run, min(rows, 64) // os.cpu_count()), min(rows, 64)


def aer(qubits: int, rows: int) -> Ways:
    """Its estimator, with and without fusion, and with a row for each core."""
    from qiskit import QuantumCircuit
    from qiskit.circuit import ParameterVector
    from qiskit.quantum_info import SparsePauliOp
    from qiskit_aer.primitives import EstimatorV2

    circuit, symbols = QuantumCircuit(qubits), ParameterVector("w", LAYERS * qubits)
    for layer in range(LAYERS):
        for qubit in range(qubits):
            circuit.ry(symbols[layer * qubits + qubit], qubit)
        for pair in _ring(qubits):
            circuit.cx(*pair)
    terms = [("ZZ", pair, 1) for pair in _ring(qubits)] + [("X", [qubit], FIELD) for qubit in range(qubits)]
    energy = SparsePauliOp.from_sparse_list(terms, qubits)
    for options in (
        {"fusion_enable": False},
        {"fusion_max_qubit": 3},
        {"runtime_parameter_bind_enable": True},
    ):
        options |= {"method": "statevector", "enable_truncation": False, "max_parallel_experiments": 0}
        estimator = EstimatorV2(options={"backend_options": options})
        yield (
            lambda angles, own=estimator: own.run([(circuit, energy, angles)]).result()[0].data.evs,
            min(rows, 256),
        )


def custatevec(qubits: int, rows: int) -> Ways:
    """Its batched calls. Gates are applied one by one, or the rotations of two or four qubits at once."""
    import cupy

    from benchmarks.custatevec import BatchedCalls

    calls, states = BatchedCalls(qubits), cupy.empty((rows, 1 << qubits), complex)
    flip, sign = np.array([[0, 1], [1, 0]], complex), np.diag([1, -1 + 0j])
    coupled = np.kron(sign, sign) + FIELD * np.kron(np.eye(2), flip)

    def run(angles: np.ndarray, width: int) -> np.ndarray:
        halves = cupy.asarray(angles).T.reshape(LAYERS, qubits, -1) / 2
        cos, sin = cupy.cos(halves), cupy.sin(halves)
        turns = cupy.stack([cos, -sin, sin, cos], axis=-1).reshape(LAYERS, qubits, -1, 2, 2).astype(complex)
        states.fill(0)
        states[:, 0] = 1
        for layer in turns:
            for first in range(0, qubits, width):
                matrices, *others = layer[first : first + width]
                for higher in others:
                    product = higher[:, :, None, :, None] * matrices[:, None, :, None, :]
                    matrices = product.reshape(rows, 2 * matrices.shape[1], -1)
                calls.apply(
                    states, cupy.ascontiguousarray(matrices), range(first, min(first + width, qubits))
                )
            for control, target in _ring(qubits):
                calls.apply(states, cupy.asarray(flip[None]), [target], [control])
        return sum(calls.means(states, coupled, pair) for pair in _ring(qubits))

    for width in (1, 2, 4):
        yield lambda angles, width=width: run(angles, width), rows
