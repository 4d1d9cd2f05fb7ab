"""IR that reads Pauli strings, and that multiplies a state by a sum of them.

Both work on runs of eight cells. A Walsh-Hadamard transform of a run serves every pattern of signs over it,
so a term costs one multiply-add for each run.
"""

from functools import reduce

import numpy as np

from flowsim.circuit.bits import parity_signs
from flowsim.methods.statevector.compile.arithmetic import Complex
from flowsim.methods.statevector.compile.reading import GROUP_TERMS, RUN_BITS, Integers
from flowsim.methods.statevector.cpu.ir import Operand, Vector
from flowsim.methods.statevector.cpu.step_code import StepFunction

_RUN = 1 << RUN_BITS


class _Paulis(StepFunction):
    def transformed(self, kind: Vector, values: list[str]) -> list[str]:
        for bit in (1 << place for place in range(RUN_BITS)):
            values = [
                self.let(f"{'fsub' if k & bit else 'fadd'} {kind} {values[k & ~bit]}, {values[k | bit]}")
                for k in range(_RUN)
            ]
        return values

    def lane_order(self, flip: str) -> list[str]:
        """For each 32-bit word of a vector, the word that takes its place when the lanes are flipped."""
        size = 2 if self.vector == self.wide else 1
        words = Vector("i32", self.vector.lanes * size)
        moved = self.integer("mul", self.integer("and", flip, self.vector.lanes - 1), size)
        numbers = ", ".join(f"i32 {word}" for word in range(words.lanes))
        order = self.let(
            f"xor {words} {self.spread(words, self.let(f'trunc i64 {moved} to i32'))}, <{numbers}>"
        )
        return [self.let(f"extractelement {words} {order}, i32 {word}") for word in range(words.lanes)]

    def permuted(self, value: str, order: list[str]) -> str:
        """LLVM makes one instruction of this."""
        words, result = Vector("i32", len(order)), "poison"
        source = self.let(f"bitcast {self.vector} {value} to {words}")
        for word, index in enumerate(order):
            taken = self.let(f"extractelement {words} {source}, i32 {index}")
            result = self.let(f"insertelement {words} {result}, i32 {taken}, i32 {word}")
        return self.let(f"bitcast {words} {result} to {self.vector}")

    def variant(self, flip: str, imaginary: str) -> str:
        """Bit 0 says whether it is imaginary, and bit 1 whether it flips lanes."""
        in_lanes = self.integer("icmp ne", self.integer("and", flip, self.vector.lanes - 1), 0)
        return self.integer("or", imaginary, self.select(in_lanes, "i64", 2, 0))

    def partner(self, state: str, index: str, flip: str, order: list[str] | None) -> Complex:
        real, imaginary = self.cell(
            state, self.integer("xor", index, self.integer("lshr", flip, self.lane_bits))
        )
        return (self.permuted(real, order), self.permuted(imaginary, order)) if order else (real, imaginary)

    def lane_signs(self, mask: str) -> str:
        return self.load(self.wide, "@lane_signs", self.integer("and", mask, self.vector.lanes - 1))

    def any_nonzero(self, values: list[str]) -> str:
        words = Vector("i64", self.wide.lanes)
        bits = [self.let(f"bitcast {self.wide} {value} to {words}") for value in values]
        joined = reduce(lambda one, other: self.let(f"or {words} {one}, {other}"), bits)
        return self.integer(
            "icmp ne", self.let(f"call i64 @llvm.vector.reduce.or.v{words.lanes}i64({words} {joined})"), 0
        )

    def array(self, count: int) -> str:
        return self.let(f"alloca [{count} x {self.wide}], align 64")

    def row(self, table: str, width: Operand, number: Operand, kind: str = "i64") -> str:
        return self.at(kind, table, self.integer("mul", number, width))


def _gather(code: _Paulis, state: str, tile: str, inside: str, start: str, cells: str) -> None:
    """Copies a tile's cells side by side, in Gray's order: each step changes one position."""
    steps = code.at("i64", inside, code.lane_bits)
    with code.loop(0, cells, [("i64", start)]) as loop:
        (index,) = loop.carried
        target = code.at(
            code.vector.cell, tile, code.integer("xor", loop.index, code.integer("lshr", loop.index, 1))
        )
        code.store_cell(code.vector, code.cell(state, code.integer("lshr", index, code.lane_bits)), target)
        later = code.integer("or", code.integer("add", loop.index, 1), code.integer("lshr", cells, 1))
        changed = code.let(f"call i64 @llvm.cttz.i64(i64 {later}, i1 true)")
        loop.carried = [code.integer("xor", index, code.load("i64", steps, changed))]


def _products(
    code: _Paulis, bra: str, ket: str, first: str, group: list[str], case: int, order: list[str]
) -> list[str]:
    vector, (flip, above, *_), products = code.vector, group, []
    above = code.integer("ashr", above, code.lane_bits)
    for cell in range(_RUN):
        counted = code.integer("or", first, cell)
        index = code.integer("add", counted, code.integer("and", counted, above))
        (a, b), (x, y) = code.partner(bra, index, flip, order if case & 2 else None), code.cell(ket, index)
        x, y = (y, code.let(f"fneg {vector} {x}")) if case & 1 else (x, y)
        products.append(code.multiply(vector, a, x, code.multiply(vector, b, y)))
    sums = code.transformed(vector, products)
    return sums if vector == code.wide else [code.let(f"fpext {vector} {one} to {code.wide}") for one in sums]


def _read(vector: Vector) -> str:
    """A unit is one part of one trip."""
    code = _Paulis(vector, "read")
    insides, outsides, bounds, groups, masks, bits, outer, parts, terms, first, has_bra = code.own
    wide, patterns, totals = code.wide, code.array(_RUN), code.array(GROUP_TERMS)
    trip, part = (code.integer(operation, "%unit", parts) for operation in ("udiv", "urem"))
    inside, outside = code.row(insides, bits, trip), code.row(outsides, outer, trip)
    is_final, is_whole = code.integer("icmp eq", parts, 1), code.integer("icmp eq", outer, 0)
    sums = code.select(
        is_final, "ptr", code.at("double", "%outputs", first), code.row("%sums", terms, part, "double")
    )
    cells = code.integer("shl", 1, code.integer("sub", bits, code.lane_bits))
    is_two = code.integer("icmp ne", has_bra, 0)
    ket = code.select(is_whole, "ptr", "%ket", "%scratch")
    bra = code.select(
        is_two, "ptr", code.select(is_whole, "ptr", "%bra", code.at(vector.cell, "%scratch", cells)), ket
    )
    share = code.integer("udiv", code.integer("shl", 1, outer), parts)
    with code.loop(0, share) as turns:
        tile = code.integer("add", code.integer("mul", part, share), turns.index)
        with code.when(code.integer("icmp ne", outer, 0)):
            start = code.chosen_sum(tile, outside, outer)
            _gather(code, "%ket", ket, inside, start, cells)
            with code.when(is_two):
                _gather(code, "%bra", bra, inside, start, cells)
        first_group, last_group = code.fields(code.at("i64", bounds, trip), "start stop")
        with code.loop(first_group, last_group) as each:
            group = code.fields(code.at("[5 x i64]", groups, each.index), "flip above imaginary start stop")
            flip, above, imaginary, start, stop = group
            count, own = code.integer("sub", stop, start), code.at("i64", masks, start)
            with code.loop(0, count) as term:
                code.store(wide, wide.constant(0), totals, term.index)
            runs = code.integer(
                "lshr", cells, code.select(code.integer("icmp eq", above, 0), "i64", RUN_BITS, RUN_BITS + 1)
            )
            for case in code.cases(code.variant(flip, imaginary), 4):
                order = code.lane_order(flip)
                with code.loop(0, runs) as run:
                    cell = code.integer("shl", run.index, RUN_BITS)
                    for pattern, value in enumerate(_products(code, bra, ket, cell, group, case, order)):
                        code.store(wide, value, patterns, pattern)
                    index = code.integer(
                        "or", code.integer("shl", tile, bits), code.integer("shl", cell, code.lane_bits)
                    )
                    with code.loop(0, count) as term:
                        mask = code.load("i64", own, term.index)
                        chosen = code.load(
                            wide,
                            patterns,
                            code.integer("and", code.integer("lshr", mask, code.lane_bits), _RUN - 1),
                        )
                        total = code.multiply(
                            wide,
                            code.spread(wide, code.sign(index, mask)),
                            chosen,
                            code.load(wide, totals, term.index),
                        )
                        code.store(wide, total, totals, term.index)
            with code.loop(0, count) as term:
                lanes = code.multiply(
                    wide,
                    code.load(wide, totals, term.index),
                    code.lane_signs(code.load("i64", own, term.index)),
                )
                place = code.integer("add", start, term.index)
                earlier = code.select(
                    code.integer("icmp eq", turns.index, 0), "double", "0.0", code.load("double", sums, place)
                )
                total = code.let(
                    f"call double @llvm.vector.reduce.fadd.v{wide.lanes}f64(double {earlier}, {wide} {lanes})"
                )
                code.store("double", total, sums, place)
    return code.text()


def _weighted(code: _Paulis, term: str, cell: str) -> tuple[str, str, str]:
    """A term's mask, its weight on the run's first cell, and its signs over the lanes."""
    mask, place = code.fields(term, "mask place")
    sign = code.sign(code.integer("shl", cell, code.lane_bits), mask)
    weight = code.let(f"fmul double {sign}, {code.load('double', '%numbers', place)}")
    return mask, code.spread(code.wide, weight), code.lane_signs(mask)


def _weights(code: _Paulis, terms: str, ends: list[str], cell: str, patterns: str) -> list[str]:
    """A group's on each cell of a run. Those of the terms before the middle are alike on all cells."""
    wide, (start, middle, stop) = code.wide, ends
    with code.loop(start, middle, [(wide, wide.constant(0))]) as even:
        _, weight, signs = _weighted(code, code.at("[2 x i64]", terms, even.index), cell)
        even.carried = [code.multiply(wide, weight, signs, even.carried[0])]
    arrivals = [(even.carried * _RUN, code.block)]
    with code.when(code.integer("icmp slt", middle, stop)):
        for pattern in range(_RUN):
            code.store(wide, wide.constant(0) if pattern else even.carried[0], patterns, pattern)
        with code.loop(middle, stop) as term:
            mask, weight, signs = _weighted(code, code.at("[2 x i64]", terms, term.index), cell)
            own = code.at(
                wide, patterns, code.integer("and", code.integer("lshr", mask, code.lane_bits), _RUN - 1)
            )
            code.store(wide, code.multiply(wide, weight, signs, code.load(wide, own)), own)
        sums = [code.load(wide, patterns, pattern) for pattern in range(_RUN)]
        arrivals.append((code.transformed(wide, sums), code.block))
    return code.merged(wide, arrivals)


def _multiply(vector: Vector) -> str:
    """Where a group's weights cancel, as those of XX + YY do on half of the runs, its cells are not read."""
    code = _Paulis(vector, "multiply")
    groups, terms, count, runs = code.own
    wide, patterns, first = code.wide, code.array(_RUN), code.integer("mul", "%unit", runs)
    with code.loop(first, code.integer("add", first, runs)) as run:
        cell = code.integer("shl", run.index, RUN_BITS)
        with code.loop(0, count, [(vector, vector.constant(0))] * 2 * _RUN) as each:
            flip, imaginary, *ends = code.fields(
                code.at("[5 x i64]", groups, each.index), "flip imaginary start middle stop"
            )
            weights = _weights(code, terms, ends, cell, patterns)
            variant = code.select(code.any_nonzero(weights), "i64", code.variant(flip, imaginary), -1)
            arrivals = [(each.carried, code.block)]
            for case in code.cases(variant, 4):
                order, totals = code.lane_order(flip) if case & 2 else None, list(each.carried)
                for k, weight in enumerate(weights):
                    weight = weight if vector == wide else code.let(f"fptrunc {wide} {weight} to {vector}")
                    x, y = code.partner("%ket", code.integer("or", cell, k), flip, order)
                    for at, part in enumerate(
                        (code.let(f"fneg {vector} {y}"), x) if case & 1 else (x, y), 2 * k
                    ):
                        totals[at] = code.multiply(vector, weight, part, totals[at])
                arrivals.append((totals, code.block))
            each.carried = code.merged(vector, arrivals)
        for k in range(_RUN):
            target = code.at(vector.cell, "%bra", code.integer("or", cell, k))
            code.store_cell(vector, (each.carried[2 * k], each.carried[2 * k + 1]), target)
    return code.text()


def multiply_tables(groups: Integers, terms: Integers, lane_bits: int) -> tuple[Integers, Integers]:
    """Within each group, the terms whose signs are alike over a run come first, and end at its middle."""
    starts, is_even = groups[:, 2], terms[:, 0] >> lane_bits & _RUN - 1 == 0
    owners = np.repeat(np.arange(len(groups)), groups[:, 3] - starts)
    middles = starts + np.bincount(owners[is_even], minlength=len(groups))
    return np.insert(groups, 3, middles, axis=1), terms[np.lexsort((~is_even, owners))]


def pauli_text(vector: Vector) -> str:
    lanes, wide = np.arange(vector.lanes), vector.doubled
    rows = (", ".join(f"double {sign}" for sign in row) for row in parity_signs(lanes, lanes).tolist())
    table = ", ".join(f"{wide} <{row}>" for row in rows)
    return (
        f"@lane_signs = private constant [{vector.lanes} x {wide}] [{table}]\n"
        + _read(vector)
        + _multiply(vector)
    )
