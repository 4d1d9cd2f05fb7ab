"""Edge lists: lattices, and files as people and spreadsheets save them."""

import math
import re
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from flowsim.circuit.expression import Expression
from flowsim.circuit.formula import DECIMAL_COMMA, DECIMAL_COMMA_HELP, NUMBER, brief
from flowsim.circuit.limits import MAX_QUBITS
from flowsim.circuit.sources import MAX_FINDINGS, line_place, without_comment
from flowsim.codes import Code
from flowsim.errors import ConfigError, Diagnostic, Place

MAX_EDGES = 2_000_000

_NUMBER = re.compile(f"[-+]?{NUMBER}")
_NETWORKX_DATA = re.compile(rf"""\{{(?:['"]weight['"]: ?([-+]?{NUMBER}))?\}}$""")
_HEADINGS = (
    ("source", "src", "from", "u", "i", "node1", "control"),
    ("target", "dst", "to", "v", "j", "node2"),
    ("weight", "weights", "w", "cost", "coupling"),
)
_ROW_HELP = "write two qubit numbers on each line, and a weight after them if there is one"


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


def parse_edges(text: str, file: str, qubits: int | None) -> list[Edge]:
    """The edges of a file. Commas, semicolons, tabs or spaces part its columns, and it may have a header."""
    if text.count("\n") > MAX_EDGES:
        message = f"`{file}` passes the limit of {MAX_EDGES:,} lines of edges"
        raise ConfigError.of(Code.LIMIT, message, help="use a smaller graph")
    edges: list[Edge] = []
    findings: list[Diagnostic] = []
    header: _Header | None = None
    weighted = False
    empty_weight: Place | None = None
    for number, line in enumerate(text.split("\n"), 1):
        fields = _fields(line)
        if not any(fields):
            continue
        if not edges and not findings and not any(map(_NUMBER.match, fields)):
            header = _header(fields)
            continue
        try:
            first, second, weight = _cells(fields, header)
            edges.append(checked_edge(_number(first), _number(second), _number(weight or "1"), qubits))
        except ConfigError as error:
            findings.append(replace(error.diagnostics[0], place=line_place(file, number, line)))
            if len(findings) >= MAX_FINDINGS:
                break
        else:
            weighted = weighted or bool(weight)
            if weight == "" and not empty_weight:
                empty_weight = line_place(file, number, line)
    if weighted and empty_weight:
        message = "the weight's column is empty, though other lines fill it"
        findings.append(Diagnostic(Code.EDGES, message, empty_weight, "write the weight, 1 or 0 too"))
    if findings:
        raise ConfigError(*findings)
    if not edges:
        raise ConfigError.of(Code.EDGES, f"`{file}` holds no edges between numbered qubits", help=_ROW_HELP)
    return edges


def _fields(line: str) -> list[str]:
    row = _NETWORKX_DATA.sub(lambda data: data[1] or "", without_comment(line)).rstrip()
    if row.startswith("%"):
        return []
    if row.startswith(("(", "[")):
        row = row.rstrip(",;").strip("()[]")
    # A comma parts columns only where nothing else does. Elsewhere it stays, to be seen as a decimal comma.
    if ";" in row.rstrip(";") or ("," not in row and len(row.split()) == 1):
        fields = row.split(";")
    elif "," in row and not re.search(r"""[0-9"']\s+["']?[-+0-9]""", row):
        fields = row.rstrip(";").split(",")
    else:
        fields = re.split(r",?\s+", row.rstrip(",; \t"))
    return [field.strip().strip("\"'") for field in fields]


class _Header(NamedTuple):
    columns: Sequence[int]
    """Where the two ends stand, and the weight if there is one."""
    width: int


def _header(fields: Sequence[str]) -> _Header | None:
    """None unless the names say that the columns are not simply two ends and a weight."""
    names = [name.lower() for name in fields]
    found = [[names.index(name) for name in known if name in names][:1] for known in _HEADINGS]
    ends, weight = found[0] + found[1], found[2]
    others = [column for column, name in enumerate(names) if name not in ("", "id", "index")]
    others = [column for column in others if column not in weight]
    is_named = len(ends) == 2 and bool(weight)
    ends = ends if len(ends) == 2 else others[:2]
    columns = ends + weight + [column for column in others if column not in ends and not is_named]
    if len(ends) < 2 or len(columns) > 3 or columns == list(range(len(names))):
        return None
    return _Header(columns, len(names))


def _cells(fields: Sequence[str], header: _Header | None) -> tuple[str, str, str | None]:
    """The two ends, and the weight if the line has such a column."""
    cells = [fields[column] for column in header.columns if column < len(fields)] if header else fields
    if any(map(DECIMAL_COMMA.search, cells)):
        raise ConfigError.of(Code.EDGES, "the line has a decimal comma", help=DECIMAL_COMMA_HELP)
    if len(fields) > header.width if header else any(fields[3:]):
        message = f"the line has {len(fields)} columns; is one of its commas a decimal comma?"
        raise ConfigError.of(Code.EDGES, message, help=_ROW_HELP)
    if len(cells) < 2:
        raise ConfigError.of(Code.EDGES, "the line does not hold a pair of qubits", help=_ROW_HELP)
    return cells[0], cells[1], cells[2] if len(cells) > 2 else None


def _number(cell: str) -> float:
    if not _NUMBER.fullmatch(cell) or not math.isfinite(float(cell)):
        message = f"`{brief(cell)}` is not a finite number" if cell else "a column is empty"
        raise ConfigError.of(Code.EDGES, message, help=_ROW_HELP)
    return float(cell)
