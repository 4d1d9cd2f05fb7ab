"""The work of a block as nodes, which mix amplitudes, and terms, which only scale them.

Only a node's targets must be in a tile. A term waits until a node needs one of its wires, so terms gather,
merge, and never keep a wire from staying out of the state.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Literal

from flowsim.circuit.bits import mask_of, members_of
from flowsim.circuit.gates import PAULI
from flowsim.methods.statevector.compile import patterns
from flowsim.methods.statevector.compile.fusion import Piece
from flowsim.methods.statevector.compile.tape import Scalar, Tape, Value

NODE_TERMS = 128
"""The most terms that one node carries."""

NodeKind = Literal["rotation", "exchange", "matrix", "wide", "terms", "site"]


@dataclass(eq=False, slots=True)
class Term:
    """A factor on the amplitudes whose wires in `mask` read `want`."""

    mask: int
    want: int
    after: list[Node]
    factors: list[Scalar]
    """Just one, once the term is closed."""
    closed: bool = False


@dataclass(eq=False, slots=True)
class Node:
    """Its terms, unless another node has applied them, and then its piece.

    A `wide` node is too large for registers and takes its own trip. A `terms` node has no targets.
    Nor has a `site`, yet nothing on its wires passes it.
    """

    kind: NodeKind
    piece: Piece
    terms: list[Term]
    after: list[Node]
    mask: int
    before: list[Node] = field(default_factory=list)
    level: int = 0
    """How many slots the state needs for it."""
    quiet: Sequence[Term] = ()
    """What a site applies if no error occurs."""
    wires: tuple[int, ...] = ()
    """A site's."""


class Graph:
    """`nodes` are in a valid order, and `overall` multiplies the whole state. Wires not in `live` are 0."""

    def __init__(self, pieces: Iterable[Piece], live: int, tape: Tape) -> None:
        self.nodes: list[Node] = []
        self.overall: list[Scalar] = []
        self._tape, self._live = tape, live
        self._x = tape.literal(PAULI["X"])
        self._pending: dict[int, list[Value]] = defaultdict(list)
        self._turned = 0
        self._ordered: list[Node] = []
        self._last: dict[int, Node] = {}
        self._readers: dict[int, list[Node]] = defaultdict(list)
        self._open: dict[tuple[int, int], Term] = {}
        self._terms: dict[int, list[Term]] = defaultdict(list)
        for piece in pieces:
            self._add(piece)
        for wire in sorted(self._pending):
            self._flush(wire)
        self._terms_nodes(self._closed(list(self._open.values())))

    def _add(self, piece: Piece) -> None:
        """One-qubit gates collect on their wire until something that does not commute with them comes."""
        value, targets, ones, zeros = piece
        if value.site is not None:
            self._site(value, targets)
            return
        if len(targets) == 1 and not ones | zeros:
            self._pending[targets[0]].append(value)
            self._turned |= (not value.is_diagonal) << targets[0]
            return
        changed = 0 if value.is_diagonal else mask_of(targets)
        for wire in members_of(changed | self._turned & (mask_of(targets) | ones | zeros)):
            self._flush(wire)
        self._place(piece)

    def _site(self, value: Value, wires: tuple[int, ...]) -> None:
        for wire in wires:
            self._flush(wire)
        node = self._node("site", Piece(value, wires), self._ordered * value.is_ordered)
        node.piece, node.mask, node.wires = Piece(value, ()), 0, wires
        node.quiet = [
            Term(mask_of(wires), _spread(state, wires), [], [self._tape.entry(value, state)])
            for state in range(value.side)
            if not value.untouched >> state & 1
        ]
        if value.is_ordered:
            self._ordered = [node]

    def _flush(self, wire: int) -> None:
        self._turned &= ~(1 << wire)
        if values := self._pending.pop(wire, None):
            self._place(Piece(self._tape.product(values), (wire,)))

    def _place(self, piece: Piece) -> None:
        if piece.ones & ~self._live:
            return
        if piece.zeros & ~self._live:
            piece = piece._replace(zeros=piece.zeros & self._live)
        value, targets, ones, zeros = piece
        if value.is_diagonal:
            self._diagonal(piece)
        elif len(targets) == 1:
            self._one_target(piece)
        elif len(targets) == 2 and not ones | zeros:
            self._node("matrix", piece._replace(value=self._tape.with_sums(value)))
        elif value.side <= patterns.MAX_SIDE and self._is_two_level(value):
            self._two_level(piece)
        else:
            self._node("wide", piece)

    def _one_target(self, piece: Piece) -> None:
        value, targets, ones, zeros = piece
        if value.nonzero == patterns.ANTIDIAGONAL:
            self._diagonal(piece._replace(value=self._tape.pick(value, (2, 3, 0, 1))))
            self._node("exchange", piece._replace(value=self._x))
        elif value.unitary and not ones | zeros:
            rotation, bit = self._tape.rotation(value), 1 << targets[0]
            self.overall.append(rotation.overall)
            self._term(bit, bit, rotation.before)
            self._node("rotation", Piece(rotation.matrix, targets))
            self._term(bit, bit, rotation.after)
        else:
            self._node("matrix", piece)

    @staticmethod
    def _is_two_level(value: Value) -> bool:
        return max(map(len, patterns.coupled_states(value.nonzero, value.side))) <= 2

    def _two_level(self, piece: Piece) -> None:
        """Each pair of coupled states as a controlled one-qubit gate, between CX gates that align the two."""
        value, targets, ones, zeros = piece
        for states in patterns.coupled_states(value.nonzero, value.side):
            if len(states) == 1:
                self._entry(piece, states[0])
                continue
            low, high = (_spread(state, targets) for state in states)
            pivot = targets[(states[0] ^ states[1]).bit_length() - 1]
            others = mask_of(targets) ^ 1 << pivot
            align = [Piece(self._x, (wire,), 1 << pivot) for wire in members_of((low ^ high) & others)]
            inner = self._tape.pick(
                value, tuple(row * value.side + column for row in states for column in states)
            )
            for step in (*align, Piece(inner, (pivot,), ones | low, zeros | others & ~low), *align):
                self._place(step)

    def _diagonal(self, piece: Piece) -> None:
        value, targets, ones, zeros = piece
        all_but_last = (1 << value.side - 1) - 1
        if value.unitary and value.side <= 4 and value.untouched & all_but_last != all_but_last:
            for subset, phase in enumerate(self._tape.monomials(value)):
                want = ones | _spread(subset, targets)
                self._term(want | zeros, want, phase)
        else:
            for state in range(value.side):
                self._entry(piece, state)

    def _entry(self, piece: Piece, state: int) -> None:
        value, targets, ones, zeros = piece
        if not value.untouched >> state & 1:
            self._term(
                mask_of(targets) | ones | zeros,
                ones | _spread(state, targets),
                self._tape.entry(value, state),
            )

    def _term(self, mask: int, want: int, factor: Scalar) -> None:
        if factor.known == 1 or want & ~self._live:
            return
        mask &= self._live
        if not mask:
            self.overall.append(factor)
        elif term := self._open.get((mask, want)):
            term.factors.append(factor)
        else:
            wires = members_of(mask)
            term = self._open[mask, want] = Term(mask, want, self._latest(wires), [factor])
            for wire in wires:
                self._terms[wire].append(term)

    def _latest(self, wires: Iterable[int]) -> list[Node]:
        return [self._last[wire] for wire in wires if wire in self._last]

    def _closed(self, terms: list[Term]) -> list[Term]:
        """The terms, which take no more factors, without those whose factors cancelled."""
        for term in terms:
            if not term.closed:
                term.closed, term.factors = True, [self._tape.scalar_product(term.factors)]
                del self._open[term.mask, term.want]
        return [term for term in dict.fromkeys(terms) if term.factors[0].known != 1]

    def _node(self, kind: NodeKind, piece: Piece, earlier: Sequence[Node] = ()) -> Node:
        controls = members_of(piece.ones | piece.zeros)
        after = [*earlier, *self._latest([*piece.targets, *controls])]
        after += [reader for wire in piece.targets for reader in self._readers.pop(wire, ())]
        terms = self._closed([term for wire in piece.targets for term in self._terms.pop(wire, ())])
        if kind == "wide" or len(terms) > NODE_TERMS:
            after, terms = after + self._terms_nodes(terms), []
        node = self._link(kind, piece, terms, after)
        self._live |= node.mask
        self._last.update(dict.fromkeys(piece.targets, node))
        for wire in controls:
            self._readers[wire].append(node)
        return node

    def _terms_nodes(self, terms: list[Term]) -> list[Node]:
        starts = range(0, len(terms), NODE_TERMS)
        return [
            self._link("terms", Piece(self._x, ()), terms[start : start + NODE_TERMS], []) for start in starts
        ]

    def _link(self, kind: NodeKind, piece: Piece, terms: list[Term], after: list[Node]) -> Node:
        after = list(dict.fromkeys(after + [earlier for term in terms for earlier in term.after]))
        node = Node(kind, piece, terms, after, mask_of(piece.targets))
        for earlier in after:
            earlier.before.append(node)
        self.nodes.append(node)
        return node


def _spread(state: int, wires: tuple[int, ...]) -> int:
    """The mask of the wires that are 1 in this basis state of theirs."""
    return mask_of(wire for place, wire in enumerate(wires) if state >> place & 1)
