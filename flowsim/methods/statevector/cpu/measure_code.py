"""IR for the loops that read a state. `Backend` says what each computes. All sums are in double."""

from flowsim.methods.statevector.compile.arithmetic import Complex
from flowsim.methods.statevector.cpu.ir import Function, Vector

RUN_CELLS = 64
"""Pauli sums form the products of this many cells, and then give each term its signs over them."""


class _Reader(Function):
    def __init__(self, vector: Vector, name: str, pointers: str, integers: str) -> None:
        """Each function also takes the range of its outer loop."""
        super().__init__(name, pointers, f"{integers} start stop")
        self.vector, self.wide = vector, vector.doubled
        self.lane_bits = vector.lanes.bit_length() - 1

    def real_part(self, state: str, index: str) -> str:
        """Its address. The imaginary part is one vector further on."""
        return self.at(
            self.vector.real,
            state,
            self.integer("add", index, self.integer("and", index, -self.vector.lanes)),
        )

    def amplitude(self, state: str, index: str) -> list[str]:
        pointer, real = self.real_part(state, index), self.vector.real
        parts = [self.load(real, pointer, offset) for offset in (0, self.vector.lanes)]
        return parts if real == "double" else [self.let(f"fpext float {part} to double") for part in parts]

    def cell(self, state: str, index: str) -> Complex:
        return self.load_cell(self.vector, self.at(self.vector.cell, state, index))

    def widened(self, cell: Complex) -> list[str]:
        if self.vector == self.wide:
            return list(cell)
        return [self.let(f"fpext {self.vector} {part} to {self.wide}") for part in cell]

    def lanes_flipped(self, cell: Complex, flip: str) -> Complex:
        for bit in range(self.lane_bits):
            wanted = self.integer("icmp ne", self.integer("and", flip, 1 << bit), 0)
            real, imaginary = (
                self.select(wanted, self.vector, self.flipped(self.vector, part, 1 << bit), part)
                for part in cell
            )
            cell = real, imaginary
        return cell

    def parity_sign(self, vector: Vector, index: str, mask: str) -> str:
        ones = self.let(f"call i64 @llvm.ctpop.i64(i64 {self.integer('and', index, mask)})")
        sign = self.integer("sub", 1, self.integer("shl", self.integer("and", ones, 1), 1))
        return self.spread(vector, self.let(f"sitofp i64 {sign} to {vector.real}"))


def _copy(vector: Vector, name: str) -> str:
    code = _Reader(vector, name, "state window rows columns", "width")
    with code.loop("%start", "%stop") as rows:
        row, first = code.load("i64", "%rows", rows.index), code.integer("mul", rows.index, "%width")
        with code.loop(0, "%width") as columns:
            index = code.integer("xor", row, code.load("i64", "%columns", columns.index))
            entry = code.at("[2 x double]", "%window", code.integer("add", first, columns.index))
            if name == "read_window":
                for part, value in enumerate(code.amplitude("%state", index)):
                    code.store("double", value, entry, part)
            else:
                for part in range(2):
                    value = code.load("double", entry, part)
                    value = value if vector.real == "double" else code.let(f"fptrunc double {value} to float")
                    code.store(vector.real, value, code.real_part("%state", index), part * vector.lanes)
    return code.text()


def _leaf_weights(vector: Vector) -> str:
    code = _Reader(vector, "leaf_weights", "state weights", "cells")
    wide = code.wide
    with code.loop("%start", "%stop") as leaves:
        first = code.integer("mul", leaves.index, "%cells")
        with code.loop(first, code.integer("add", first, "%cells"), [(wide, wide.constant(0))] * 2) as cells:
            parts = code.widened(code.cell("%state", cells.index))
            cells.carried = [
                code.multiply(wide, x, x, total) for x, total in zip(parts, cells.carried, strict=True)
            ]
        lanes = code.let(f"fadd {wide} {cells.carried[0]}, {cells.carried[1]}")
        total = code.let(f"call double @llvm.vector.reduce.fadd.v{wide.lanes}f64(double 0.0, {wide} {lanes})")
        code.store("double", total, "%weights", leaves.index)
    return code.text()


def _locate(vector: Vector) -> str:
    """One walk through each leaf serves all its shots. Rounding can never pick an amplitude of 0."""
    code = _Reader(vector, "locate", "state leaves starts depths found", "size")
    with code.loop("%start", "%stop") as leaves:
        first = code.integer("mul", code.load("i64", "%leaves", leaves.index), "%size")
        end, starts = code.integer("add", first, "%size"), code.at("i64", "%starts", leaves.index)
        walk = [("i64", first), ("double", "0.0"), ("i64", first)]
        with code.loop(code.load("i64", starts), code.load("i64", starts, 1), walk) as shots:
            depth, before = code.load("double", "%depths", shots.index), code.block
            test, step, done = code.label(), code.label(), code.label()
            code.do(f"br label %{test}")
            code.begin(test)
            index, total, last = shots.carried = [
                code.merge(kind, [(value, before), (f"%next{number}", step)])
                for number, ((kind, _), value) in enumerate(zip(walk, shots.carried, strict=True))
            ]
            short, inside = (
                code.let(f"fcmp ole double {total}, {depth}"),
                code.integer("icmp slt", index, end),
            )
            code.do(f"br i1 {code.let(f'and i1 {short}, {inside}')}, label %{step}, label %{done}")
            code.begin(step)
            squares = [code.let(f"fmul double {part}, {part}") for part in code.amplitude("%state", index)]
            weight = code.let(f"fadd double {squares[0]}, {squares[1]}")
            code.do(f"%next0 = add i64 {index}, 1")
            code.do(f"%next1 = fadd double {total}, {weight}")
            code.do(
                f"%next2 = select i1 {code.let(f'fcmp ogt double {weight}, 0.0')}, i64 {index}, i64 {last}"
            )
            code.do(f"br label %{test}")
            code.begin(done)
            code.store("i64", last, "%found", shots.index)
    return code.text()


def _pauli_products(code: _Reader, first: str, products: str) -> None:
    """The real parts of conj(bra) ket for a run of cells, then the imaginary parts."""
    wide = code.wide
    with code.loop(0, "%cells") as cells:
        counted = code.integer("add", first, cells.index)
        index = code.integer("add", counted, code.integer("and", counted, "%above"))
        other = code.integer("xor", index, code.integer("lshr", "%flip", code.lane_bits))
        bra = code.widened(code.lanes_flipped(code.cell("%bra", other), "%flip"))
        ket = code.widened(code.cell("%ket", index))
        real = code.multiply(wide, bra[0], ket[0], code.multiply(wide, bra[1], ket[1]))
        cross = code.let(f"fneg {wide} {code.multiply(wide, bra[1], ket[0])}")
        code.store(wide, real, products, cells.index)
        code.store(
            wide, code.multiply(wide, bra[0], ket[1], cross), code.at(wide, products, RUN_CELLS), cells.index
        )


def _pauli_sums(vector: Vector) -> str:
    """Each part of the state adds into its own vector for each term; the caller signs the lanes."""
    code = _Reader(vector, "pauli_sums", "bra ket masks imaginary signs sums", "flip above terms cells runs")
    wide = code.wide
    products = code.let(f"alloca [{2 * RUN_CELLS} x {wide}], align 64")
    with code.loop("%start", "%stop") as parts:
        sums = code.at(wide, "%sums", code.integer("mul", parts.index, "%terms"))
        first_run = code.integer("mul", parts.index, "%runs")
        with code.loop(first_run, code.integer("add", first_run, "%runs")) as runs:
            first = code.integer("mul", runs.index, "%cells")
            _pauli_products(code, first, products)
            with code.loop(0, "%terms") as terms:
                chosen = code.at(
                    f"[{RUN_CELLS} x {wide}]", products, code.load("i64", "%imaginary", terms.index)
                )
                signs = code.at("double", "%signs", code.integer("mul", terms.index, "%cells"))
                with code.loop(0, code.integer("lshr", "%cells", 2), [(wide, wide.constant(0))] * 4) as fours:
                    four, signed = (
                        code.at(f"[4 x {wide}]", chosen, fours.index),
                        code.at("[4 x double]", signs, fours.index),
                    )
                    fours.carried = [
                        code.multiply(
                            wide,
                            code.load(wide, four, k),
                            code.spread(wide, code.load("double", signed, k)),
                            total,
                        )
                        for k, total in enumerate(fours.carried)
                    ]
                sign = code.parity_sign(wide, first, code.load("i64", "%masks", terms.index))
                total = code.load(wide, sums, terms.index)
                for quarter in fours.carried:
                    total = code.multiply(wide, sign, quarter, total)
                code.store(wide, total, sums, terms.index)
    return code.text()


def _add_paulis(vector: Vector) -> str:
    """`weights` has a cell for each term, with the lanes' signs in it."""
    code = _Reader(vector, "add_paulis", "total state masks weights", "flip terms")
    with code.loop("%start", "%stop") as cells:
        with code.loop(0, "%terms", [(vector, vector.constant(0))] * 2) as terms:
            sign = code.parity_sign(vector, cells.index, code.load("i64", "%masks", terms.index))
            weight = code.cell("%weights", terms.index)
            terms.carried = [
                code.multiply(vector, sign, x, y) for x, y in zip(weight, terms.carried, strict=True)
            ]
        (a, b), (x, y) = terms.carried, code.cell("%state", cells.index)
        real = code.multiply(vector, a, x, code.let(f"fneg {vector} {code.multiply(vector, b, y)}"))
        product = code.lanes_flipped(
            (real, code.multiply(vector, a, y, code.multiply(vector, b, x))), "%flip"
        )
        other = code.integer("xor", cells.index, code.integer("lshr", "%flip", code.lane_bits))
        pairs = zip(code.cell("%total", other), product, strict=True)
        real, imaginary = (code.let(f"fadd {vector} {old}, {new}") for old, new in pairs)
        code.store_cell(vector, (real, imaginary), code.at(vector.cell, "%total", other))
    return code.text()


def measure_text(vector: Vector) -> str:
    copies = _copy(vector, "read_window") + _copy(vector, "write_window")
    return copies + "".join(write(vector) for write in (_leaf_weights, _locate, _pauli_sums, _add_paulis))
