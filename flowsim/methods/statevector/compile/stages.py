"""Splits a pass into stages, each one trip through the tile, and its nodes into operations."""

from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from flowsim.circuit.bits import mask_of, members_of
from flowsim.methods.statevector.compile.frontier import Frontier, greedy_wires, within
from flowsim.methods.statevector.compile.graph import Node, Term
from flowsim.methods.statevector.compile.passes import Op, OpKind, Pass, Shape, SiteMark, Stage
from flowsim.methods.statevector.compile.tape import ONE, ZERO
from flowsim.methods.statevector.tuning import Tuning

Table = NDArray[np.intp]
"""Where each coefficient of an operation comes from on the tape: a row for each real and a column for each
lane. Entries count reals from the start of the operation's value or, if negative, from the tape's end."""


class PassDraft:
    """A pass whose stages are settled, but not yet the order in which it stores its tile."""

    def __init__(
        self,
        nodes: list[Node],
        tile: list[int],
        slots: list[int],
        live_before: int,
        applied: set[Term],
        tuning: Tuning,
    ) -> None:
        self.wires = [slots[slot] for slot in tile]
        self._tile, self._live_before, self._applied, self._tuning = tile, live_before, applied, tuning
        outside = [wire for slot, wire in enumerate(slots) if slot not in tile]
        self._position = {wire: position for position, wire in enumerate(self.wires + outside)}
        self._tables: list[Table] = []
        self._offsets: list[int] = []
        self._coefficients = 0
        self._stages: list[Stage] = []
        self._sites: list[SiteMark] = []
        self._slots = slots
        frontier = Frontier(nodes)
        while frontier.ready:
            self._add_stage(frontier)

    def _add_stage(self, frontier: Frontier) -> None:
        tuning = self._tuning
        lanes = mask_of(self.wires[: tuning.lanes])
        barred = 0 if self._stages else mask_of(self.wires[: tuning.coalesced])
        reach = frontier.reach(
            lambda _, wires: wires.bit_count() <= tuning.registers and not wires & barred, lanes
        )
        nodes = within(reach, greedy_wires(reach, tuning.registers))
        frontier.finish(nodes)
        # Numbering registers by first use makes like stages equal, so that they share their code.
        targets = [self._position[wire] for node in nodes for wire in node.piece.targets]
        registers = self._filled(
            [position for position in dict.fromkeys(targets) if position >= tuning.lanes], []
        )
        self._stages.append(
            Stage(registers, tuple(op for node in nodes for op in self._ops(node, registers)))
        )

    def _filled(self, registers: list[int], barred: list[int]) -> tuple[int, ...]:
        spare = [
            position for position in reversed(range(len(self.wires))) if position not in registers + barred
        ]
        return tuple((registers + spare)[: self._tuning.registers])

    def _split(self, mask: int, want: int, registers: tuple[int, ...]) -> list[tuple[int, int]]:
        """A condition on wires, as masks and readings of the registers, of the lanes and of all else."""
        parts = [(0, 0)] * 3
        for wire in members_of(mask):
            position = self._position[wire]
            if position in registers:
                part, bit = 0, registers.index(position)
            else:
                part, bit = (1 if position < self._tuning.lanes else 2), position
            parts[part] = parts[part][0] | 1 << bit, parts[part][1] | (want >> wire & 1) << bit
        return parts

    def _op(self, shape: Shape, test: tuple[int, int], table: Table, offset: int) -> Op:
        self._tables.append(table)
        self._offsets.append(offset)
        self._coefficients += len(table)
        return Op(shape, self._coefficients - len(table), *test)

    def _ops(self, node: Node, registers: tuple[int, ...]) -> list[Op]:
        ops = self._term_ops([term for term in node.terms if term not in self._applied], registers)
        self._applied.update(node.terms)
        if (site := node.piece.value.site) is not None:
            start = len(self._tables)
            ops += self._term_ops(list(node.quiet), registers)
            slots = tuple(map(self._slots.index, node.wires))
            self._sites.append(SiteMark(site, slots, start, len(self._tables)))
        return [*ops, self._piece_op(node, registers)] if node.piece.targets else ops

    def _term_ops(self, terms: list[Term], registers: tuple[int, ...]) -> list[Op]:
        """Terms that pick the same registers are multiplied together first, and applied once."""
        groups: dict[tuple[int, int], list[tuple[Term, tuple[int, int], tuple[int, int]]]] = {}
        for term in terms:
            guard, lanes, test = self._split(term.mask, term.want, registers)
            groups.setdefault(guard, []).append((term, lanes, test))
        ops = []
        for guard, group in sorted(groups.items(), key=lambda pair: (pair[0][0].bit_count(), pair[0])):
            signs = all(term.factors[0].known == -1 for term, _, _ in group)
            for term, lanes, test in group:
                shape = Shape("gather", tested=test[0] != 0)
                if term is group[-1][0]:
                    shape = Shape("sign" if signs else "phase", (), guard, shape.tested)
                table = factor_table(self._tuning.lanes, *lanes)
                ops.append(self._op(shape, test, table, term.factors[0].offset))
        return ops

    def _piece_op(self, node: Node, registers: tuple[int, ...]) -> Op:
        value, wires, ones, zeros = node.piece
        guard, lanes, test = self._split(ones | zeros, ones, registers)
        positions = [self._position[wire] for wire in wires]
        targets = tuple(registers.index(place) if place in registers else -1 - place for place in positions)
        kind: OpKind
        if node.kind == "matrix" or targets[0] < 0 or lanes[0]:
            kind = "real" if node.kind == "rotation" else "matrix"
            table, skipped = matrix_table(kind, targets, value.nonzero, self._tuning.lanes, *lanes)
        elif node.kind == "rotation":
            kind, table, skipped = "shears", shear_table(self._tuning.lanes), 0
        else:
            kind, table, skipped = "exchange", NO_COEFFICIENTS, 0
        return self._op(
            Shape(kind, tuple(sorted(targets)), guard, test[0] != 0, skipped), test, table, value.offset
        )

    def finish(self, slots: list[int], next_wires: int) -> Pass:
        """Store wires that the next pass wants in the low slots, and note the change in `slots`."""
        next_is_whole = (mask_of(slots) | next_wires).bit_count() <= self._tuning.tile
        moves = next_wires and not next_is_whole and self._tuning.moves
        writes = self._writes(next_wires) if moves else list(self._tile)
        for wire, slot in zip(self.wires, writes, strict=True):
            slots[slot] = wire
        stages = list(self._stages)
        along_threads = [position for position, slot in enumerate(writes) if slot < self._tuning.coalesced]
        # A lone stage would overwrite amplitudes that are still to be read.
        if set(along_threads) & set(stages[-1].registers) or (len(stages) == 1 and writes != self._tile):
            stages.append(Stage(self._filled([], along_threads), ()))
        sources = sources_of(self._tables, self._offsets)
        live = self._live_before, len(slots)
        return Pass(tuple(self._tile), tuple(writes), *live, tuple(stages), sources, tuple(self._sites))

    def _writes(self, next_wires: int) -> list[int]:
        lanes, low, last = self._tuning.lanes, self._tuning.low, self._stages[-1].registers
        ranked = sorted(
            range(lanes, len(self.wires)),
            key=lambda position: (not next_wires >> self.wires[position] & 1, position in last),
        )
        lowest = ranked[: low - lanes]
        leaving = [position for position in range(lanes, low) if position not in lowest]
        writes = list(self._tile)
        for old, new in zip(leaving, [position for position in lowest if position >= low], strict=True):
            writes[old], writes[new] = writes[new], writes[old]
        return writes


NO_COEFFICIENTS: Table = np.empty((0, 1), np.intp)


def _as_reals(entries: Table, real_only: bool = False) -> Table:
    reals = 2 * entries
    return reals if real_only else np.stack([reals, reals + 1], axis=1).reshape(-1, entries.shape[1])


@lru_cache(8)
def shear_table(lanes: int) -> Table:
    """The shear -s / (1 + c), then s."""
    return _as_reals(np.repeat([[4], [2]], 1 << lanes, axis=1), real_only=True)


@lru_cache(1024)
def factor_table(lanes: int, lane_mask: int, lane_want: int) -> Table:
    """The factor in the lanes that match, and 1 in the others."""
    return _as_reals(np.where(np.arange(1 << lanes) & lane_mask == lane_want, 0, ONE)[None])


@lru_cache(4096)
def matrix_table(
    kind: OpKind, targets: tuple[int, ...], nonzero: int, lanes: int, lane_mask: int, lane_want: int
) -> tuple[Table, int]:
    """A matrix by its diagonals, with the mask of the coefficients that are always 0.

    `targets` are in the matrix's own order. For each setting of the register targets and each set of
    targets to flip, both counted over the sorted targets, the coefficient multiplies the flipped amplitude.
    A matrix on two targets has no controls, and three reals an entry: its real part and `Tape.with_sums`.
    """
    lane, side = np.arange(1 << lanes), 1 << len(targets)
    order = sorted(targets)
    registers = [target for target in order if target >= 0]
    rows: list[Table] = []
    zeros = 0
    for setting in range(1 << len(registers)):
        row = np.zeros_like(lane)
        for place, target in enumerate(targets):
            row |= ((setting >> registers.index(target) if target >= 0 else lane >> -1 - target) & 1) << place
        for flips in range(side):
            column = row ^ sum(
                (flips >> order.index(target) & 1) << place for place, target in enumerate(targets)
            )
            entries = np.where(nonzero >> row * side + column & 1, row * side + column, ZERO)
            entries = np.where(lane & lane_mask == lane_want, entries, ZERO if flips else ONE)
            zeros |= bool((entries == ZERO).all()) << len(rows)
            rows.append(entries)
    table = np.array(rows)
    if len(targets) == 1:
        return _as_reals(table, real_only=kind == "real"), zeros
    sums = np.where(table < 0, table, table + side**2)
    return np.stack([2 * table, 2 * sums, 2 * sums + 1], axis=1).reshape(-1, len(lane)), zeros


def sources_of(tables: list[Table], offsets: list[int]) -> Table:
    """The tables one after another, as places on the tape."""
    entries = np.concatenate([table.ravel() for table in tables] or [np.empty(0, np.intp)])
    starts = np.repeat(np.array(offsets, np.intp), [table.size for table in tables])
    return np.where(entries < 0, entries, entries + 2 * starts)
