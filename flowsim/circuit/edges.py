"""Edges between qubits, and the lattices that a config can name."""

from typing import NamedTuple

from flowsim.circuit.expression import Expression
from flowsim.circuit.limits import MAX_QUBITS
from flowsim.codes import Code
from flowsim.errors import ConfigError


class Edge(NamedTuple):
    first: int
    second: int
    weight: Expression = 1.0


def grid(rows: int, columns: int) -> list[Edge]:
    """A square lattice, numbered row by row.

    >>> [edge[:2] for edge in grid(2, 2)]
    [(0, 1), (0, 2), (1, 3), (2, 3)]
    """
    count = rows * columns
    right = [Edge(qubit, qubit + 1) for qubit in range(count) if (qubit + 1) % columns]
    return sorted(right + [Edge(qubit, qubit + columns) for qubit in range(count - columns)])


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
