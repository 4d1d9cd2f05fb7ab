"""Edges between qubits, and the lattices that a config can name."""

import itertools
from typing import NamedTuple

import numpy as np

from flowsim.circuit.expression import Expression
from flowsim.circuit.generators import uniform
from flowsim.circuit.limits import MAX_QUBITS
from flowsim.codes import Code
from flowsim.errors import ConfigError

MAX_DRAWN_EDGES = 500_000
_PAIRS_AN_EDGE = 100
_MOST_STALLS = 20


class Edge(NamedTuple):
    first: int
    second: int
    weight: Expression = 1.0


def grid(rows: int, columns: int, periodic: bool = False) -> list[Edge]:
    """A square lattice, numbered row by row. A side of two is a ring already.

    >>> [edge[:2] for edge in grid(2, 2)]
    [(0, 1), (0, 2), (1, 3), (2, 3)]
    """
    size = rows * columns
    right = [Edge(qubit, qubit + 1) for qubit in range(size) if (qubit + 1) % columns]
    down = [Edge(qubit, qubit + columns) for qubit in range(size - columns)]
    if periodic and columns > 2:
        right += [Edge(qubit, qubit + columns - 1) for qubit in range(0, size, columns)]
    if periodic and rows > 2:
        down += [Edge(qubit, qubit + size - columns) for qubit in range(columns)]
    return sorted(right + down)


def random_graph(qubits: int, probability: float, seed: int) -> list[Edge]:
    """Erdős and Rényi's. Like every draw, it depends on no library's generator, so archives reproduce."""
    _check_size(qubits * (qubits - 1) // 2 * max(probability, 1 / _PAIRS_AN_EDGE))
    return sorted(
        Edge(first, second)
        for second in range(qubits)
        for first in np.flatnonzero(uniform(seed, f"graph/{second}", second) < probability).tolist()
    )


def regular_graph(qubits: int, degree: int, seed: int) -> list[Edge]:
    """Ends of edges are paired at random, and those that make a loop or a double edge are paired again."""
    if degree >= qubits or degree * qubits % 2:
        message = f"no graph gives each of {qubits} qubits {degree} neighbours"
        help = "the degree must be below the number of qubits, and one of the two must be even"
        raise ConfigError.of(Code.EDGES, message, help=help)
    _check_size(degree * qubits // 2)
    # Pairing seldom succeeds for a dense graph, so that is the complement of a sparse one.
    sparse, turns = min(degree, qubits - 1 - degree), itertools.count()
    while True:
        pairs: set[tuple[int, int]] = set()
        ends, stalls = np.repeat(np.arange(qubits), sparse), 0
        while len(ends) and stalls < _MOST_STALLS:
            order = np.argsort(uniform(seed, f"regular/{next(turns)}", len(ends)), kind="stable")
            left: list[int] = []
            for first, second in np.sort(ends[order].reshape(-1, 2)).tolist():
                if first == second or (first, second) in pairs:
                    left += first, second
                else:
                    pairs.add((first, second))
            ends, stalls = np.array(left, np.int64), (stalls + 1) * (len(left) == len(ends))
        if not len(ends):
            chosen = pairs if sparse == degree else set(itertools.combinations(range(qubits), 2)) - pairs
            return [Edge(*pair) for pair in sorted(chosen)]


def _check_size(edges: float) -> None:
    if edges > MAX_DRAWN_EDGES:
        message = (
            f"a random graph may have {MAX_DRAWN_EDGES:,} edges among "
            f"{MAX_DRAWN_EDGES * _PAIRS_AN_EDGE:,} pairs, and this one is larger"
        )
        raise ConfigError.of(Code.LIMIT, message, help="take fewer qubits, or a sparser graph")


def heavy_hex(qubits: int) -> list[Edge]:
    """The heavy-hexagon lattice of IBM's 65-, 127-, 433- and 1,121-qubit chips, in their numbering."""
    rows_by_size = {(5 * rows**2 + 2 * rows - 5) // 2: rows for rows in range(3, 200, 2)}
    if qubits not in rows_by_size:
        help = f"the sizes are {', '.join(map(str, list(rows_by_size)[:10]))} and so on"
        raise ConfigError.of(Code.EDGES, f"no heavy-hexagon lattice has {qubits} qubits", help=help)
    rows = rows_by_size[qubits]
    columns = 2 * rows + 1
    # Full rows lie at even heights. The qubits that bridge them lie between, at every fourth column.
    sites = [
        (height, column)
        for height in range(2 * rows - 1)
        for column in (range((height - 1) % 4, columns, 4) if height % 2 else range(columns))
        if (height, column) not in ((0, columns - 1), (2 * rows - 2, 0))
    ]
    number = {site: qubit for qubit, site in enumerate(sites)}
    return [
        Edge(number[height, column], number[neighbour])
        for height, column in sites
        for neighbour in ((height, column + 1), (height + 1, column))
        if neighbour in number
    ]


def checked_edge(first: float, second: float, weight: Expression, qubits: int | None) -> Edge:
    """An edge between two different qubits of the circuit."""
    count = qubits or MAX_QUBITS
    for qubit in (first, second):
        if qubit != int(qubit) or not 0 <= qubit < count:
            message = f"the edge names qubit {qubit:g}, which the circuit does not have"
            help = f"its qubits are 0 to {count - 1}"
            if qubit == count:
                help += "; renumber a graph that counts from 1, and remove a line that gives its size"
            raise ConfigError.of(Code.QUBIT, message, help=help)
    if first == second:
        raise ConfigError.of(Code.QUBIT, f"the edge joins qubit {first:g} to itself", help="remove the loop")
    return Edge(int(first), int(second), weight)
