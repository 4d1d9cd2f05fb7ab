"""IR that evaluates a tape's formulas for one member, in double precision."""

from flowsim.methods.statevector.batch.formulas import POLYNOMIAL, TURN
from flowsim.methods.statevector.compile.arithmetic import Complex
from flowsim.methods.statevector.cpu.ir import Function, Operand

_TINY = "1.0e-150"


class _Scalars(Function):
    def real(self, operation: str, left: str, right: str) -> str:
        return self.let(f"f{operation} double {left}, {right}")

    def function(self, name: str, value: str) -> str:
        return self.let(f"call double @llvm.{name}.f64(double {value})")

    def negative(self, value: str) -> str:
        return self.let(f"fneg double {value}")

    def number(self, table: str, place: Operand) -> Complex:
        pointer = self.at("[2 x double]", table, place)
        return self.load("double", pointer), self.load("double", pointer, 1)

    def put(self, place: str, *values: Complex) -> None:
        pointer = self.at("[2 x double]", "%numbers", place)
        for index, part in enumerate(part for value in values for part in value):
            self.store("double", part, pointer, index)

    def place(self, pointer: str, index: Operand) -> str:
        return self.let(f"sext i32 {self.load('i32', pointer, index)} to i64")

    def times(self, left: Complex, right: Complex) -> Complex:
        (a, b), (x, y) = left, right
        return (
            self.real("sub", self.real("mul", a, x), self.real("mul", b, y)),
            self.real("add", self.real("mul", a, y), self.real("mul", b, x)),
        )

    def conjugate(self, value: Complex) -> Complex:
        return value[0], self.negative(value[1])

    def polar(self, value: Complex) -> tuple[str, Complex]:
        """The size and the direction, which is 1 for 0."""
        size = self.function("sqrt", self.real("add", *(self.real("mul", part, part) for part in value)))
        exists = self.real("cmp ogt", size, _TINY)
        x, y = (self.real("div", part, size) for part in value)
        return size, (self.select(exists, "double", x, "1.0"), self.select(exists, "double", y, "0.0"))


def _polynomial(code: _Scalars, row: str, weights: str, terms: str, width: str) -> Complex:
    with code.loop(0, terms, [("double", "0.0")] * 2) as summed:
        factors = code.at("i32", row, code.integer("mul", summed.index, width))
        with code.loop(
            0, width, [("double", part) for part in code.number(weights, summed.index)]
        ) as product:
            factor = code.place(factors, product.index)
            real, imaginary = code.number("%numbers", code.integer("lshr", factor, 1))
            bits = code.integer(
                "xor", code.let(f"bitcast double {imaginary} to i64"), code.integer("shl", factor, 63)
            )
            so_far = product.carried[0], product.carried[1]
            product.carried = list(code.times(so_far, (real, code.let(f"bitcast i64 {bits} to double"))))
        summed.carried = [
            code.real("add", *pair) for pair in zip(summed.carried, product.carried, strict=True)
        ]
    return summed.carried[0], summed.carried[1]


def _split(code: _Scalars, source: str) -> list[Complex]:
    """As `tape.split_rotations`."""
    top, corner, bottom, last = (code.number("%numbers", code.integer("add", source, k)) for k in range(4))
    (cos, overall), (sin, after) = code.polar(top), code.polar(bottom)
    after = code.times(after, code.conjugate(overall))
    is_up = code.let(
        f"and i1 {code.real('cmp oeq', after[0], '0.0')}, {code.real('cmp ogt', after[1], '0.0')}"
    )
    sign = code.select(
        code.let(f"or i1 {code.real('cmp olt', after[0], '0.0')}, {is_up}"), "double", "-1.0", "1.0"
    )
    sin, *parts = (code.real("mul", part, sign) for part in (sin, *after))
    after = parts[0], parts[1]
    x, y = (
        code.real("sub", *pair)
        for pair in zip(code.times(top, last), code.times(bottom, corner), strict=True)
    )
    before = code.times(
        code.polar((x, y))[1], code.conjugate(code.times(code.times(overall, overall), after))
    )
    shear = code.real("div", code.negative(sin), code.real("add", "1.0", cos))
    return [*((real, "0.0") for real in (cos, code.negative(sin), sin, cos, shear)), overall, after, before]


def tape_text() -> str:
    code = _Scalars("run_tape", "calls places weights numbers", "count")
    with code.loop(0, "%count") as calls:
        call = code.at("[6 x i64]", "%calls", calls.index)
        kind, count, terms, width, first, weighed = code.fields(call, "kind count terms width first weighed")
        stride = code.integer("add", code.integer("mul", terms, width), 1)
        for case in code.cases(kind, 3):
            with code.loop(0, count) as ops:
                row = code.at(
                    "i32", "%places", code.integer("add", first, code.integer("mul", ops.index, stride))
                )
                result = code.place(row, 0)
                if case == POLYNOMIAL:
                    own = code.integer("add", weighed, code.integer("mul", ops.index, terms))
                    weights = code.at("[2 x double]", "%weights", own)
                    code.put(result, _polynomial(code, code.at("i32", row, 1), weights, terms, width))
                elif case == TURN:
                    half = code.real("mul", code.load("double", "%numbers", code.place(row, 1)), "0.5")
                    code.put(result, (code.function("cos", half), code.function("sin", half)))
                else:
                    code.put(result, *_split(code, code.integer("lshr", code.place(row, 1), 1)))
    return code.text()
