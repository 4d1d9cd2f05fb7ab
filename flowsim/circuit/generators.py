"""Named families of circuits. Each depends only on its name, its arguments and the seed."""

import hashlib
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from flowsim.circuit.gates import Matrix
from flowsim.circuit.limits import MAX_OPERATIONS, too_many_operations
from flowsim.circuit.operations import UNITARY, Circuit, Gate

GRID_COLUMNS = 6
_HAAR_GATE_BYTES = 1200


@dataclass(frozen=True)
class Generator:
    """One family. Those with a depth are random; the others take neither depth nor seed."""

    gates: Callable[[int, int, int], Iterable[Gate]]
    """From qubits, depth and seed."""
    size: Callable[[int, int], int]
    """About how many gates there are, from qubits and depth."""
    doc: str
    default_depth: Callable[[int], int] | None = None
    gate_bytes: int = 200
    """About what each gate takes while they are made."""

    def circuit(
        self, qubits: int, depth: int = 0, seed: int = 0, expect: Callable[[int], None] = lambda size: None
    ) -> Circuit:
        """`expect` is told beforehand how much memory that will take."""
        if max(self.size(qubits, depth), depth) > MAX_OPERATIONS:
            raise too_many_operations(None)
        expect(self.size(qubits, depth) * self.gate_bytes)
        return Circuit(qubits, tuple(self.gates(qubits, depth, seed)))


def _on_each(name: str, qubits: int) -> list[Gate]:
    return [Gate(name, (qubit,)) for qubit in range(qubits)]


def _neighbours(first: int, qubits: int, step: int = 2) -> list[tuple[int, int]]:
    return [(qubit, qubit + 1) for qubit in range(first, qubits - 1, step)]


def _ghz(qubits: int, depth: int, seed: int) -> list[Gate]:
    return [Gate("h", (0,)), *(Gate("cx", pair) for pair in _neighbours(0, qubits, 1))]


def _qft(qubits: int, depth: int, seed: int) -> Iterator[Gate]:
    for target in range(qubits):
        yield Gate("h", (target,))
        for control in range(target + 1, qubits):
            yield Gate("cp", (control, target), (math.ldexp(math.pi, target - control),))
    for qubit in range(qubits // 2):
        yield Gate("swap", (qubit, qubits - 1 - qubit))


def _bv(qubits: int, depth: int, seed: int) -> Iterator[Gate]:
    last = qubits - 1
    yield Gate("x", (last,))
    yield from _on_each("h", qubits)
    yield from (Gate("cx", (qubit, last)) for qubit in range(last))
    yield from _on_each("h", last)


def _variational(qubits: int, depth: int, seed: int) -> Iterator[Gate]:
    even = [Gate("cz", pair) for pair in _neighbours(0, qubits)]
    odd = [Gate("cz", pair) for pair in _neighbours(1, qubits) + [(0, qubits - 1)] * (qubits > 1)]
    angles = 2 * math.pi * uniform(seed, f"variational/{qubits}", 2 * depth, qubits)
    for half_layer, row in enumerate(angles.tolist()):
        yield from (Gate("ry", (qubit,), (angle,)) for qubit, angle in enumerate(row))
        yield from odd if half_layer % 2 else even


def _supremacy(qubits: int, depth: int, seed: int) -> Iterator[Gate]:
    yield from _on_each("h", qubits)
    last = ["h"] * qubits
    for cycle, coins in enumerate(uniform(seed, f"supremacy/{qubits}", depth, qubits).tolist()):
        pairs = _neighbours((1, 0, 3, 2)[cycle % 4], qubits, 4)
        paired = {qubit for pair in pairs for qubit in pair}
        yield from (Gate("cz", pair) for pair in pairs)
        for qubit, coin in enumerate(coins):
            if qubit in paired:
                last[qubit] = "cz"
            elif last[qubit] == "cz":
                last[qubit] = "root"
                yield Gate("sx", (qubit,)) if coin < 0.5 else Gate("ry", (qubit,), (math.pi / 2,))
            elif last[qubit] != "t":
                last[qubit] = "t"
                yield Gate("t", (qubit,))
    yield from _on_each("h", qubits)


def _haar_gates(pairs: Sequence[Sequence[int]], seed: int, label: str) -> list[Gate]:
    matrices = haar(seed, label, len(pairs), 4)
    return [Gate(UNITARY, tuple(pair), matrix=matrix) for pair, matrix in zip(pairs, matrices, strict=True)]


def _quantum_volume(qubits: int, depth: int, seed: int) -> list[Gate]:
    orders = np.argsort(uniform(seed, f"quantum_volume/{qubits}/pairs", depth, qubits), kind="stable")
    pairs = orders[:, : qubits - qubits % 2].reshape(-1, 2).tolist()
    return _haar_gates(pairs, seed, f"quantum_volume/{qubits}")


def _brickwork(qubits: int, depth: int, seed: int) -> list[Gate]:
    pairs = [pair for layer in range(depth) for pair in _neighbours(layer % 2, qubits)]
    return _haar_gates(pairs, seed, f"brickwork/{qubits}")


def _random_grid(qubits: int, depth: int, seed: int) -> Iterator[Gate]:
    down = [(qubit, qubit + GRID_COLUMNS) for qubit in range(qubits - GRID_COLUMNS)]
    right = [(qubit, qubit + 1) for qubit in range(qubits - 1) if (qubit + 1) % GRID_COLUMNS]
    patterns = [
        [Gate("fsim", pair, (math.pi / 2, math.pi / 6)) for pair in pairs if _colour(pair[0]) == colour]
        for pairs in (down, right)
        for colour in (0, 1)
    ]
    roots = (("rx", (math.pi / 2,)), ("ry", (math.pi / 2,)), ("r", (math.pi / 2, math.pi / 4)))
    choices = (3 * uniform(seed, f"random_grid/{qubits}", depth, qubits)).astype(int)
    for cycle, row in enumerate(choices.tolist()):
        yield from (Gate(roots[choice][0], (qubit,), roots[choice][1]) for qubit, choice in enumerate(row))
        yield from patterns[(0, 1, 2, 3, 2, 3, 0, 1)[cycle % 8]]


def _colour(qubit: int) -> int:
    return sum(divmod(qubit, GRID_COLUMNS)) % 2


GENERATORS: dict[str, Generator] = {
    "ghz": Generator(_ghz, lambda n, depth: n, "`h` on qubit 0, then `cx` down the chain."),
    "qft": Generator(
        _qft,
        lambda n, depth: n * (n + 2) // 2,
        "For each qubit i, `h`, then `cp(pi/2^(j-i))` with each j > i. Swaps then reverse the order.",
    ),
    "bv": Generator(
        _bv, lambda n, depth: 3 * n, "Bernstein-Vazirani for the secret 11…1; the last qubit is the ancilla."
    ),
    "variational": Generator(
        _variational,
        lambda n, depth: 3 * n * depth,
        "A layer is a random `ry` on each qubit, `cz` on even pairs, `ry` again, and `cz` on odd pairs "
        "and on the two ends. Depth 1 by default.",
        lambda n: 1,
    ),
    "supremacy": Generator(
        _supremacy,
        lambda n, depth: 2 * n + 3 * n * depth // 4,
        "Between two layers of `h`, each cycle has `cz` on every fourth pair of a line. A qubit outside "
        "them gets `sx` or `ry(pi/2)` after a `cz`, and `t` after those or `h`. Depth 2 by default.",
        lambda n: 2,
    ),
    "quantum_volume": Generator(
        _quantum_volume,
        lambda n, depth: n // 2 * depth,
        "A layer is a Haar-random gate on each pair of a random pairing. As deep as wide by default.",
        lambda n: n,
        _HAAR_GATE_BYTES,
    ),
    "random_grid": Generator(
        _random_grid,
        lambda n, depth: 3 * n * depth // 2,
        f"On rows of {GRID_COLUMNS}, a cycle is a quarter turn about X, Y or X+Y on each qubit, then "
        "`fsim(pi/2, pi/6)` on one of four sets of edges, in the order ABCDCDAB. Depth 14 by default.",
        lambda n: 14,
    ),
    "brickwork": Generator(
        _brickwork,
        lambda n, depth: (n - 1) * depth // 2,
        "Haar-random gates on even neighbours in one layer, and on odd neighbours in the next. "
        "As deep as wide by default.",
        lambda n: n,
        _HAAR_GATE_BYTES,
    ),
}


def uniform(seed: int, label: str, *shape: int) -> NDArray[np.float64]:
    """Numbers in [0, 1), from SHAKE-256. A longer first axis begins with the shorter one's numbers."""
    stream = hashlib.shake_256(f"flowsim/{seed}/{label}".encode())
    words = np.frombuffer(stream.digest(8 * int(np.prod(shape))), "<u8")
    return np.asarray((words >> np.uint64(11)) / 2.0**53, np.float64).reshape(shape)


def haar(seed: int, label: str, count: int, side: int) -> Matrix:
    """Haar-random unitaries: Gaussian rows, made orthonormal in order."""
    numbers = uniform(seed, label, count, side, side, 2)
    rows = np.sqrt(-np.log1p(-numbers[..., 0])) * np.exp(2j * np.pi * numbers[..., 1])
    for index in range(side):
        row = rows[:, index]
        # The second pass removes what rounding left of the first.
        for earlier in 2 * list(range(index)):
            row -= rows[:, earlier] * (rows[:, earlier].conj() * row).sum(axis=1, keepdims=True)
        row /= np.linalg.norm(row, axis=1, keepdims=True)
    return np.asarray(rows, np.complex128)
