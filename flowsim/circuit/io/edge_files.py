"""Edge lists in files."""

import math
import re
from collections.abc import Iterable, Sequence
from itertools import takewhile

from flowsim.circuit.edges import Edge, checked_edge
from flowsim.circuit.formula import NUMBER, brief
from flowsim.circuit.io.table import (
    PASSED_OVER,
    Header,
    Line,
    bad_row,
    error_on,
    find_header,
    heading_name,
    lines_of,
    read_rows,
    split,
)
from flowsim.circuit.limits import MAX_QUBITS
from flowsim.codes import Code
from flowsim.errors import ConfigError
from flowsim.records.text import plural

MAX_EDGES = 2_000_000

ENDS = (
    ("source", "target"),
    ("source", "destination"),
    ("src", "dst"),
    ("from", "to"),
    ("fromnodeid", "tonodeid"),
    ("control", "target"),
    ("start", "end"),
    ("u", "v"),
    ("i", "j"),
    ("a", "b"),
    *(
        (f"{noun}{first}", f"{noun}{second}")
        for noun in ("node", "vertex", "qubit", "q")
        for first, second in ("01", "12", "ab")
    ),
)
"""The headings of an edge's two ends."""
WEIGHTS = ("weight", "weights", "edgeweight", "w", "cost", "coupling", "strength", "j")

_NUMBER = re.compile(f"[-+]?{NUMBER}")
_NETWORKX_DATA = re.compile(rf"""\{{(?:['"]weight['"]: ?([-+]?{NUMBER}))?\}}$""")
_NUMPY_NUMBER = re.compile(r"\bnp\.(?:float|u?int)[0-9]+\(([^()]*)\)")
_DIMACS_SIZE = re.compile(
    r"^[ \t]*p[ \t]+(?:edges?|col)[ \t]+([0-9]{1,18})[ \t]+([0-9]{1,18})[ \t]*$", re.MULTILINE
)
_ROW_HELP = "write two qubit numbers on each line, and a weight after them on every line or on none"
_HEADER_HELP = "name the columns `source`, `target` and `weight`"


def parse_edges(text: str, file: str, qubits: int | None) -> list[Edge]:
    """The edges of a table, whose columns are two ends and perhaps a weight unless a header names them."""
    if text.count("\n") > MAX_EDGES:
        message = f"`{file}` passes the limit of {MAX_EDGES:,} lines of edges"
        raise ConfigError.of(Code.LIMIT, message, help="use a smaller graph")
    lines = lines_of(_NUMPY_NUMBER.sub(r"\1", text) if "np." in text else text)
    if size := _DIMACS_SIZE.search(text):
        return _dimacs(lines, lines[text.count("\n", 0, size.start())], size, file, qubits)
    top = list(takewhile(lambda line: not _is_row(line), lines))
    header = find_header(top, _columns, Code.EDGES) or _commented_header(lines, len(top))
    edges = _named(header, lines, file, qubits) if header else _positional(lines, file, qubits)
    if not edges:
        raise ConfigError.of(Code.EDGES, f"`{file}` holds no edges between numbered qubits", help=_ROW_HELP)
    return edges


def _is_row(line: Line) -> bool:
    """Whether it begins with two numbers."""
    words = _words(line)
    return len(words) > 1 and all(map(_NUMBER.fullmatch, words[:2]))


def _columns(headings: Sequence[str]) -> list[int] | None:
    """Where the two ends stand, and the weight if there is one."""
    names = list(map(heading_name, headings))
    ends = next(([names.index(one) for one in pair] for pair in ENDS if set(pair) <= set(names)), None)
    if ends is None:
        return None
    weights = [column for column, name in enumerate(names) if name in WEIGHTS and column not in ends]
    weights = [column for column in weights if names[column] == "weight"] or weights
    return ends + weights * (len(weights) == 1)


def _commented_header(lines: Sequence[Line], first_row: int) -> Header | None:
    """NumPy and SNAP write the header as a comment, just above the first row."""
    if not 0 < first_row < len(lines):
        return None
    above = lines[first_row - 1]
    header = find_header([above._replace(written=above.written.lstrip("#% "))], _columns, Code.EDGES)
    row = split(lines[first_row].text, header.separator, Code.EDGES) if header else ()
    return header if header and len(header.headings) == len(row) else None


def _named(header: Header, lines: Sequence[Line], file: str, qubits: int | None) -> list[Edge]:
    # Beside a named weight, no other column can be one.
    if len(header.columns) == 2 and (leftover := header.leftover()):
        message = f"the column `{brief(leftover[0])}` may or may not hold the weights"
        help = f"head it `weight` if it does; else head it `{PASSED_OVER[0]}`, or remove it"
        raise error_on(file, header.line, Code.EDGES, message, help)
    rows = (line for line in lines[header.line.number :] if not line.is_blank)
    return list(read_rows(rows, file, lambda line: _edge(header.cells(line), qubits)))


def _positional(lines: Sequence[Line], file: str, qubits: int | None) -> list[Edge]:
    filled = [line for line in lines if not line.is_blank]
    titles = list(takewhile(lambda line: not any(map(_NUMBER.match, _words(line))), filled))
    rows = filled[len(titles) :]
    if len(rows) > 1 and len(words := _words(rows[0])) == 1 and words[0].isascii() and words[0].isdigit():
        _check_nodes(float(words[0]), rows.pop(0), file, qubits)
    cells = list(read_rows(rows, file, _cells))
    width = max(map(len, cells), default=0)
    for title in titles if width > 2 else ():
        if len(words := _words(title)) >= width or {*PASSED_OVER, *WEIGHTS} & set(map(heading_name, words)):
            message = "this line may be a header, but it does not say which columns hold an edge's ends"
            raise error_on(file, title, Code.EDGES, message, f"{_HEADER_HELP}, or begin a title with `#`")
    if _may_give_the_size(cells) and _is_gset(cells, qubits):
        _check_nodes(float(cells[0][0]), rows[0], file, qubits)
        return _from_one(rows[1:], cells[1:], float(cells[0][0]), file)
    if _may_give_the_size(cells):
        message = "this line may give the numbers of nodes and of edges, and be no edge itself"
        help = f"remove it, and count nodes from 0; if it is an edge, add a header and {_HEADER_HELP}"
        raise error_on(file, rows[0], Code.EDGES, message, help)
    if short := next((row for row, own in zip(rows, cells, strict=True) if len(own) < width), None):
        message = "the line has no weight, though others have"
        raise error_on(file, short, Code.EDGES, message, "write the weight, even a 0 or a 1")
    remaining = iter(cells)
    return list(read_rows(rows, file, lambda _: _edge(next(remaining), qubits)))


def _words(line: Line) -> list[str]:
    return re.findall(r"""[^\s,;"()\[\]]+""", line.text)


def _cells(line: Line) -> list[str]:
    """Two or three numbers. Python's tuples and NetworkX's mappings are rows too."""
    text = _NETWORKX_DATA.sub(lambda data: data[1] or "1", line.text.strip())
    if text.startswith(("(", "[")):
        text = text.rstrip(",;").strip("()[]")
    cells = split(text, next((mark for mark in ";," if mark in text), " "), Code.EDGES)
    if not 2 <= len(cells) <= 3 or not all(map(_NUMBER.fullmatch, cells)):
        odd = next((cell for cell in cells if not _NUMBER.fullmatch(cell)), None)
        message = f"the line has {plural(len(cells), 'number')}, not a pair of qubits and perhaps a weight"
        suspect = text if odd is None or all(map(_NUMBER.fullmatch, odd.split() or [""])) else odd
        raise bad_row(Code.EDGES, message if odd is None else _not_a_number(odd), suspect, _ROW_HELP)
    return cells


def _may_give_the_size(rows: Sequence[Sequence[str]]) -> bool:
    """Gset files begin with `NODES EDGES`."""
    if len(rows) < 2 or len(rows[0]) != 2:
        return False
    nodes, edges = map(float, rows[0])
    return edges == len(rows) - 1 and all(float(end) <= nodes for row in rows[1:] for end in row[:2])


def _is_gset(rows: Sequence[Sequence[str]], qubits: int | None) -> bool:
    """The first line can be no edge: it alone has no weight, or it names a qubit that is not there."""
    is_no_edge = all(len(row) == 3 for row in rows[1:]) or float(rows[0][0]) == qubits
    return is_no_edge and all(float(end) >= 1 for row in rows[1:] for end in row[:2])


def _check_nodes(nodes: float, line: Line, file: str, qubits: int | None) -> None:
    if nodes > (qubits or MAX_QUBITS):
        message = f"the graph has {nodes:,.0f} nodes, more than the circuit has qubits"
        raise error_on(file, line, Code.QUBIT, message, "give the circuit a qubit for each node")


def _from_one(lines: Sequence[Line], cells: Iterable[Sequence[str]], nodes: float, file: str) -> list[Edge]:
    """Node k is qubit k - 1."""
    remaining = iter(cells)

    def edge(line: Line) -> Edge:
        own = next(remaining)
        if len(own) not in (2, 3) or not all(
            _NUMBER.fullmatch(end) and 1 <= float(end) <= nodes for end in own[:2]
        ):
            raise bad_row(
                Code.EDGES, f"the line is not two nodes from 1 to {nodes:.0f}", line.text, "correct it"
            )
        return _edge([str(float(own[0]) - 1), str(float(own[1]) - 1), *own[2:]], None)

    return list(read_rows(lines, file, edge))


def _dimacs(
    lines: Sequence[Line], top: Line, size: re.Match[str], file: str, qubits: int | None
) -> list[Edge]:
    """Many of these files list each edge in both directions, and mean it once."""
    _check_nodes(int(size[1]), top, file, qubits)
    rows = [
        line
        for line in lines
        if line is not top and not line.is_blank and line.text.split()[0] not in ("c", "n")
    ]
    if stray := next((line for line in rows if line.text.split()[0] != "e"), None):
        raise error_on(
            file,
            stray,
            Code.EDGES,
            "this is no line of a DIMACS graph",
            "begin an edge with `e`, and a comment with `c`",
        )
    edges = _from_one(rows, (line.text.split()[1:] for line in rows), int(size[1]), file)
    distinct = list({(min(edge[:2]), max(edge[:2]), edge.weight): edge for edge in reversed(edges)}.values())
    if int(size[2]) not in (len(edges), len(distinct), 2 * len(distinct)):
        message = f"the file announces {int(size[2]):,} edges, but holds {len(edges):,}"
        raise error_on(file, top, Code.EDGES, message, "is it cut short? If not, correct the number")
    kept = set(map(id, distinct))
    return [edge for edge in edges if id(edge) in kept]


def _edge(cells: Sequence[str], qubits: int | None) -> Edge:
    for cell in cells:
        if not _NUMBER.fullmatch(cell) or not math.isfinite(float(cell)):
            raise bad_row(Code.EDGES, _not_a_number(cell), cell, _ROW_HELP)
    first, second, weight = (*map(float, cells), 1.0)[:3]
    return checked_edge(first, second, weight, qubits)


def _not_a_number(cell: str) -> str:
    return f"`{brief(cell)}` is not a finite number" if cell else "a column is empty"
