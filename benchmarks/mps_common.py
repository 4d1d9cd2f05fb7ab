"""What the MPS benchmarks share: random brickwork, flowsim's run of it, and overlaps between chains."""

import time
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import numpy as np
from scipy.linalg import expm

from flowsim.circuit.generators import GENERATORS
from flowsim.circuit.operations import UNITARY, Block, Circuit, Gate
from flowsim.devices.device import Device
from flowsim.methods.mps.engine import MpsEngine
from flowsim.methods.mps.method import Mps
from flowsim.methods.mps.options import MpsOptions
from flowsim.methods.mps.state import MpsState
from flowsim.methods.runner import Settings

Result = TypeVar("Result")


def brickwork(qubits: int, depth: int) -> Circuit:
    return GENERATORS["brickwork"].circuit(qubits, depth, seed=0)


def grid(width: int, height: int, depth: int) -> Circuit:
    """Random gates of small angle, as in Trotter steps, on a grid's four sets of disjoint edges in turn."""
    rng, gates = np.random.default_rng(0), []
    for layer in range(depth):
        is_down, parity = divmod(layer % 4, 2)
        for row, column in np.ndindex(height - is_down, width - 1 + is_down):
            if (row if is_down else column) % 2 == parity:
                qubit, entries = row * width + column, rng.normal(size=(4, 4, 2)) @ [1, 1j]
                pair = qubit, qubit + (width if is_down else 1)
                gates.append(Gate(UNITARY, pair, matrix=expm(0.05j * (entries + entries.conj().T))))
    return Circuit(width * height, tuple(gates))


def in_order(state: MpsState) -> list[Any]:
    """Its tensors, with each qubit taken to the site of its number."""
    router = state._router
    with state.chain.algebra.at_work():
        for qubit in range(len(router.site_of)):
            router._move(qubit, qubit)
        router._queue.flush()
    return state.chain.tensors


def textbook_gates(circuit: Circuit) -> list[tuple[np.ndarray, tuple[int, ...]]]:
    """Each gate with the indices (out, out, in, in), left qubit first, and its qubits."""
    return [
        (np.ascontiguousarray(gate.matrix.reshape(2, 2, 2, 2).transpose(1, 0, 3, 2)), gate.qubits)
        for gate in circuit.operations
    ]


def mps_engine(device: Device, cap: int, svd: str = "auto", **settings: Any) -> MpsEngine:
    return Mps().engine(Settings(options=MpsOptions(cap, svd=svd), **settings), device)


def evolve(engine: MpsEngine, circuit: Circuit) -> MpsState:
    """From gates never seen to a normalised state that is ready to be sampled."""
    state = engine.start(circuit.qubits)
    state.arrange(Circuit(circuit.qubits, circuit.operations))
    state.apply(Block(circuit.operations), {})
    state.normalise()
    engine.wait()
    return state


def best_of(repeats: int, run: Callable[[], Result]) -> tuple[float, Result]:
    times = []
    for _ in range(repeats):
        started = time.perf_counter()
        result = run()
        times.append(time.perf_counter() - started)
    return min(times), result


def overlap(first: Sequence[Any], second: Sequence[Any]) -> float:
    """The fidelity between two chains of (left, bit, right) tensors, in NumPy or CuPy, of any norm."""

    def product(bras: Sequence[Any], kets: Sequence[Any]) -> float:
        environment = bras[0][0].conj().T @ kets[0][0]
        for bra, ket in zip(bras[1:], kets[1:], strict=True):
            carried = (environment @ ket.reshape(len(ket), -1)).reshape(-1, ket.shape[2])
            environment = bra.reshape(-1, bra.shape[2]).conj().T @ carried
        return abs(complex(environment[0, 0]))

    return product(first, second) ** 2 / (product(first, first) * product(second, second))


def print_header(*titles: str) -> None:
    print_row(*titles)
    print("|---" + "|--:" * (len(titles) - 1) + "|")


def print_row(*cells: object) -> None:
    print(f"| {' | '.join(map(str, cells))} |", flush=True)
