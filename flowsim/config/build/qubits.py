"""Qubit numbers, the groups of them that a gate acts on, and a circuit's edges."""

import re
from bisect import bisect_right
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import accumulate, chain, islice
from typing import Any

from flowsim.circuit import edges as lattices
from flowsim.circuit.edges import Edge, checked_edge
from flowsim.circuit.io.graph_files import parse_graph
from flowsim.circuit.limits import MAX_QUBITS
from flowsim.codes import Code
from flowsim.config.build.scope import Scope
from flowsim.config.schema.models import Lattice
from flowsim.config.yaml.data import described
from flowsim.config.yaml.document import At
from flowsim.errors import ConfigError, did_you_mean
from flowsim.records.text import plural

PATTERNS = ("all", "chain", "ring", "edges")
WEIGHT = "weight"
EDGES: At = ("circuit", "edges")

Group = tuple[int, ...]

_REGISTER_ITEM = re.compile(r"q\[?([0-9]+)\]?")


def index_within(scope: Scope, raw: Any, at: At, count: int, noun: str = "qubit") -> int:
    if type(raw) is int and 0 <= raw < count:
        return raw
    code = Code.QUBIT if noun == "qubit" else Code.BITSTRING
    if (
        isinstance(raw, str)
        and (named := _REGISTER_ITEM.fullmatch(raw))
        and {raw, "q"}.isdisjoint(scope.known())
    ):
        raise scope.error(
            code, f"a {noun} is written as a number, not {described(raw)}", at, f"write {named[1]}"
        )
    number = scope.number(raw, at)
    if abs(number - round(number)) > 1e-9:
        raise scope.error(
            code, f"{noun} {number:.12g} is not a whole number", at, f"{noun}s count 0, 1, 2, …"
        )
    if not 0 <= round(number) < count:
        help = f"its {noun}s are 0 to {count - 1}" if count else f"it has no {noun}s, as it measures nothing"
        raise scope.error(code, f"the circuit has no {noun} {number:.12g}", at, help)
    return round(number)


def _is_range(raw: Any) -> bool:
    return isinstance(raw, str) and ".." in raw


def _indices(scope: Scope, raw: Any, at: At, count: int, noun: str) -> Sequence[int]:
    """Of a number, of `FIRST..LAST`, or of `FIRST..LAST by STEP`."""
    if not _is_range(raw):
        return (index_within(scope, raw, at, count, noun),)
    ends, _, stride = raw.partition(" by ")
    parts = [part.strip() for part in ends.split("..")]
    if len(parts) != 2 or not all(parts) or "..." in raw:
        help = "write `2..7`, with both ends included, or `0..n-1 by 2`"
        raise scope.error(Code.QUBIT, f"{described(raw)} is not a range", at, help)
    first, last = (index_within(scope, part, at, count, noun) for part in parts)
    step = scope.integer(stride or 1, at)
    if not step or (last - first) * step < 0:
        help = "a range includes both its ends; to count down, write `7..2 by -1`"
        raise scope.error(Code.QUBIT, f"the range from {first} to {last} by {step} is empty", at, help)
    return range(first, last + (1 if step > 0 else -1), step)


def distinct(scope: Scope, raw: Any, at: At, count: int, noun: str = "qubit") -> Group:
    """One number or range, a list of different ones, or `all`."""
    if isinstance(raw, str) and raw.lower() == "all":
        return tuple(range(count))
    if not isinstance(raw, list):
        return tuple(_indices(scope, raw, at, count, noun))
    items = [_indices(scope, item, (*at, place), count, noun) for place, item in enumerate(raw)]
    # More than `count` must hold a repeat, and need not all be listed to find it.
    group = tuple(islice(chain.from_iterable(items), count + 1))
    if len(set(group)) < len(group):
        first = {index: place for place, index in reversed(list(enumerate(group)))}
        twice = next(place for place, index in enumerate(group) if first[index] != place)
        place = bisect_right(list(accumulate(map(len, items))), twice)
        code = Code.QUBIT if noun == "qubit" else Code.BITSTRING
        raise scope.error(
            code, f"{noun} {group[twice]} is listed twice", (*at, place), f"list each {noun} once"
        )
    return group


def pattern_of(raw: Any) -> str | None:
    return raw.lower() if isinstance(raw, str) and raw.lower() in PATTERNS else None


@dataclass(frozen=True)
class Register:
    """The qubits that gates are written on."""

    scope: Scope
    declared: int | None
    """None if `qubits` is in error."""
    edges: Sequence[Edge] | None
    """None if the circuit has none, and empty if they could not be read."""

    @property
    def qubits(self) -> int:
        return self.declared or MAX_QUBITS

    def groups(self, raw: Any, at: At, name: str, width: int) -> list[Group]:
        """Where a gate of this width acts."""
        if isinstance(raw, list) and raw:
            if isinstance(raw[0], list):
                return [self._group(item, (*at, place), name, width) for place, item in enumerate(raw)]
            if width == 1:
                return [(qubit,) for qubit in distinct(self.scope, raw, at, self.qubits)]
        elif width == 1 and _is_range(raw):
            return [(qubit,) for qubit in distinct(self.scope, raw, at, self.qubits)]
        elif pattern := pattern_of(raw):
            return self._pattern(pattern, at, name, width)
        elif (
            isinstance(raw, str)
            and raw.isalpha()
            and raw not in self.scope.known()
            and raw not in ("e", "pi")
        ):
            self.scope.form(raw)
            help = did_you_mean(raw[:100], [*PATTERNS, *self.scope.known()]) or _example(name, width)
            raise self.scope.error(Code.UNKNOWN_NAME, f"{described(raw)} names no qubits", at, help)
        return [self._group(raw, at, name, width)]

    def count(self, raw: Any, width: int) -> int:
        """How many groups there are, if they are written correctly."""
        if width == 1 and any(map(_is_range, raw if isinstance(raw, list) else [raw])):
            with suppress(ConfigError):
                return len(distinct(self.scope, raw, EDGES, self.qubits))
        if isinstance(raw, list):
            return len(raw) if width == 1 or (raw and isinstance(raw[0], list)) else 1
        pattern = pattern_of(raw)
        if pattern == "edges":
            return len(self.edges or ())
        return max((self.declared or 1) - (width - 1) * (pattern == "chain"), 0) if pattern else 1

    def _group(self, raw: Any, at: At, name: str, width: int) -> Group:
        given = len(raw) if isinstance(raw, list) else int(raw is not None)
        if any(map(_is_range, raw if isinstance(raw, list) else [raw])):
            given = len(distinct(self.scope, raw, at, self.qubits))
        if given != width or pattern_of(raw):
            found = described(raw) if isinstance(raw, str) and not _is_range(raw) else given
            message = f"`{name}` acts on {plural(width, 'qubit')}, not {found}"
            raise self.scope.error(Code.QUBIT, message, at, _example(name, width))
        return distinct(self.scope, raw, at, self.qubits)

    def _pattern(self, pattern: str, at: At, name: str, width: int) -> list[Group]:
        fits = {"all": width == 1, "edges": width == 2}.get(pattern, 1 < width <= max(self.qubits, 2))
        if not fits:
            message = f"`{name}` acts on {plural(width, 'qubit')}, so it cannot take `{pattern}` here"
            raise self.scope.error(Code.QUBIT, message, at, _example(name, width))
        if self.declared is None:
            raise ConfigError
        if pattern == "edges":
            return [(edge.first, edge.second) for edge in need_edges(self.scope, self.edges, at)]
        # A ring of two has one edge, not the same edge twice.
        starts = self.qubits if pattern == "ring" and self.qubits > 2 else self.qubits - width + 1
        return [tuple((start + step) % self.qubits for step in range(width)) for start in range(starts)]


def _example(name: str, width: int) -> str:
    if width == 1:
        return f"write `{name}: 0`, `{name}: [0, 2]` or `{name}: all`"
    patterns = "`chain`, `ring` or `edges`" if width == 2 else "`chain` or `ring`"
    return f"write `{name}: {list(range(width))}`, a list of such groups, {patterns}"


def need_edges(scope: Scope, edges: Sequence[Edge] | None, at: At) -> Sequence[Edge]:
    if edges is None:
        help = "give `circuit.edges` a list of pairs, a file, or a lattice such as `{grid: [5, 6]}`"
        raise scope.missing("the circuit has no `edges`", at, help, section=("circuit",))
    if not edges:
        raise ConfigError
    return edges


def read_edges(scope: Scope, source: list[list[Any]] | str | Lattice, qubits: int | None) -> Sequence[Edge]:
    """The edges, or none after keeping the errors."""
    with scope.collecting(EDGES):
        if isinstance(source, str):
            edges = parse_graph(*scope.binary_file(source, EDGES), qubits)
        else:
            edges = (
                _listed(scope, source, qubits)
                if isinstance(source, list)
                else _lattice(scope, source, qubits)
            )
        if not edges:
            raise scope.error(Code.EDGES, "there are no edges", EDGES, "give at least one pair of qubits")
        _warn_if_repeated(scope, edges)
        return edges
    return ()


def _warn_if_repeated(scope: Scope, edges: Sequence[Edge]) -> None:
    """Adjacency lists and coupling maps name each pair in both directions, which doubles a cut."""
    pairs = Counter((min(edge[:2]), max(edge[:2])) for edge in edges)
    if len(pairs) < len(edges):
        ((first, second), count), *_ = pairs.most_common(1)
        message = (
            f"the edge between qubits {first} and {second} is listed {count} times, and counts each time"
        )
        help = "list each pair once, in either order"
        scope.findings.warn(Code.REPEATED_EDGE, message, scope.place(EDGES), help)


def _listed(scope: Scope, rows: list[list[Any]], qubits: int | None) -> list[Edge]:
    edges = []
    for index, row in enumerate(rows):
        at = (*EDGES, index)
        with scope.collecting(at):
            if len(row) not in (2, 3):
                message = f"an edge is two qubits and perhaps a weight, not {len(row)} numbers"
                raise ConfigError.of(
                    Code.EDGES, message, help="write [0, 1] or [0, 1, 0.5], with a decimal point"
                )
            weight = scope.expression(row[2], (*at, 2)) if len(row) == 3 else 1.0
            ends = scope.number(row[0], (*at, 0)), scope.number(row[1], (*at, 1))
            edges.append(checked_edge(*ends, weight, qubits))
    if len(edges) < len(rows):
        raise ConfigError
    return edges


def _lattice(scope: Scope, lattice: Lattice, qubits: int | None) -> list[Edge]:
    at = (*EDGES, scope.one_of(lattice, ("grid", "heavy_hex", "regular", "random"), EDGES))
    if lattice.periodic and lattice.grid is None:
        raise scope.error(Code.CONFLICT, "only a `grid` can be periodic", (*EDGES, "periodic"), "remove it")
    if lattice.grid is None and lattice.heavy_hex is None:
        if qubits is None:
            raise ConfigError
        with scope.placing(at):
            if lattice.random is None:
                return lattices.regular_graph(qubits, scope.integer(lattice.regular, at, 1), scope.seed())
            return lattices.random_graph(qubits, scope.number(lattice.random, at, 0, 1), scope.seed())
    if lattice.grid is None:
        size = scope.integer(lattice.heavy_hex, at, 1, MAX_QUBITS)
    elif len(lattice.grid) == 2:
        rows, columns = (scope.integer(side, (*at, index), 1) for index, side in enumerate(lattice.grid))
        size = rows * columns
    else:
        raise scope.error(Code.EDGES, "`grid` takes two numbers", at, "write `grid: [ROWS, COLUMNS]`")
    if size > (qubits or MAX_QUBITS):
        message = f"the lattice has {size} qubits, but the circuit has {qubits or f'at most {MAX_QUBITS}'}"
        raise scope.error(Code.EDGES, message, at, f"set `qubits: {size}`, or choose a smaller lattice")
    with scope.placing(at):
        return (
            lattices.heavy_hex(size)
            if lattice.grid is None
            else lattices.grid(rows, columns, bool(lattice.periodic))
        )
