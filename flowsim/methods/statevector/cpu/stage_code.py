"""IR for passes: a driver over tiles, and stage functions that interpret or spell out their operations.

`tables.py` lays out the integers that this code reads.
"""

from flowsim.methods.statevector.compile.arithmetic import Complex, Registers
from flowsim.methods.statevector.compile.passes import Shape, generic_shapes
from flowsim.methods.statevector.cpu import tables
from flowsim.methods.statevector.cpu.ir import Function, Operand, Vector
from flowsim.methods.statevector.tuning import Tuning

StageOutline = tuple[tuple[Shape, int], ...]
"""Each operation's shape and its first coefficient, counted from the stage's."""

_STAGE_POINTERS, _STAGE_INTEGERS = "stage ops coefficients source target end", "tile count"


class _Vectors(Registers):
    def __init__(self, code: Function, vector: Vector, index: str, amplitudes: list[Complex]) -> None:
        super().__init__(amplitudes)
        self.zero, self.one = vector.constant(0), vector.constant(1)
        self._code, self._vector, self._index = code, vector, index
        self.start("", "")

    def start(self, op: str, coefficients: str) -> None:
        """Move to an operation: its record and its first coefficient."""
        self._op, self._coefficients = op, coefficients
        self._test: str | None = None
        self._guards: dict[int, str] = {}

    def multiply(self, left: str, right: str, plus: str | None = None) -> str:
        return self._code.multiply(self._vector, left, right, plus)

    def negative(self, value: str) -> str:
        return self._code.let(f"fneg {self._vector} {value}")

    def choose(self, condition: str, yes: str, no: str) -> str:
        return self._code.select(condition, self._vector, yes, no)

    def coefficient(self, number: int) -> str:
        return self._code.load(self._vector, self._coefficients, number)

    def flipped(self, value: str, lanes: int) -> str:
        return self._code.flipped(self._vector, value, lanes)

    def _holds(self) -> str:
        code = self._code
        if self._test is None:
            masked = code.integer("and", self._index, code.load("i64", self._op, tables.OP_TEST_MASK))
            self._test = code.integer("icmp eq", masked, code.load("i64", self._op, tables.OP_TEST_WANT))
        return self._test

    def factor(self, shape: Shape) -> Complex:
        # Choosing between pointers needs no branch; choosing between vectors does.
        pointer = (
            self._code.select(self._holds(), "ptr", self._coefficients, "@unit") if shape.tested else None
        )
        return self._code.load_cell(self._vector, pointer or self._coefficients)

    def condition(self, tested: bool, register: int | None) -> str | None:
        code = self._code
        if register is None:
            return self._holds() if tested else None
        if register not in self._guards:
            word = code.load("i64", self._op)
            differences = code.integer("xor", code.integer("lshr", word, 16), register)
            guard = code.integer("icmp eq", code.integer("and", differences, self._guard_mask(word)), 0)
            self._guards[register] = code.let(f"and i1 {guard}, {self._holds()}") if tested else guard
        return self._guards[register]

    def _guard_mask(self, word: str) -> str:
        return self._code.integer("and", self._code.integer("lshr", word, 8), 255)


def _globals(vector: Vector) -> str:
    return (
        f"@unit = private constant {vector.cell} [{vector} {vector.constant(1)}, {vector} zeroinitializer]\n"
        f"@nothing = private constant {vector.cell} zeroinitializer\n"
    )


def _interpret(
    code: Function, vector: Vector, tuning: Tuning, index: str, amplitudes: list[Complex]
) -> list[Complex]:
    """A loop over the stage's operations, with a case for each generic shape."""
    parts = [part for amplitude in amplitudes for part in amplitude]
    unit = vector.constant(1), vector.constant(0)
    with code.loop(0, "%count", [(vector, part) for part in (*parts, *unit)]) as loop:
        op = code.at(f"[{tables.OP_WORDS} x i64]", "%ops", loop.index)
        coefficients = code.at(vector, "%coefficients", code.load("i64", op, tables.OP_FIRST))
        labels, done, never = (
            {shape: code.label() for shape in generic_shapes(tuning)},
            code.label(),
            code.label(),
        )
        cases = " ".join(
            f"i8 {number}, label %{labels[shape]}" for shape, number in generic_shapes(tuning).items()
        )
        code.do(f"switch i8 {code.load('i8', op)}, label %{never} [{cases}]")
        code.begin(never)
        code.do("unreachable")
        *held, running = zip(loop.carried[::2], loop.carried[1::2], strict=True)
        arrivals = []
        for shape, label in labels.items():
            code.begin(label)
            registers = _Vectors(code, vector, index, held)
            registers.running = running
            registers.start(op, coefficients)
            registers.apply(shape)
            results = [*registers.amplitudes, registers.running or unit]
            arrivals.append(([part for result in results for part in result], code.block))
            code.do(f"br label %{done}")
        code.begin(done)
        loop.carried = code.merged(vector, arrivals)
    return list(zip(loop.carried[:-2:2], loop.carried[1:-2:2], strict=True))


def _spell_out(
    code: Function, vector: Vector, outline: StageOutline, index: str, amplitudes: list[Complex]
) -> list[Complex]:
    registers = _Vectors(code, vector, index, amplitudes)
    for number, (shape, first) in enumerate(outline):
        registers.start(
            code.at("i64", "%ops", number * tables.OP_WORDS), code.at(vector, "%coefficients", first)
        )
        registers.apply(shape)
    return registers.amplitudes


def _stage_function(vector: Vector, tuning: Tuning, outline: StageOutline | None) -> str:
    """Each turn loads 2^registers cells, applies every operation and stores them.

    Offsets are in bytes. Cells at or past `end` are new, and read as 0.
    """
    code = Function("run_stage", _STAGE_POINTERS, _STAGE_INTEGERS)
    held = range(1 << tuning.registers)

    def field(number: Operand) -> str:
        return code.load("i64", "%stage", number)

    def cell(start: str, offsets: int, register: int) -> str:
        return code.at("i8", start, field(offsets + register))

    with code.loop(0, field(tables.STAGE_TURNS), [("i64", 0), ("i64", 0), ("i64", "%tile")]) as loop:
        read, write, index = loop.carried
        source = code.at("i8", "%source", read)
        amplitudes = []
        for register in held:
            pointer = cell(source, tables.STAGE_READS, register)
            exists = code.let(f"icmp ult ptr {pointer}, %end")
            amplitudes.append(code.load_cell(vector, code.select(exists, "ptr", pointer, "@nothing")))
        if outline is None:
            amplitudes = _interpret(code, vector, tuning, index, amplitudes)
        else:
            amplitudes = _spell_out(code, vector, outline, index, amplitudes)
        target = code.at("i8", "%target", write)
        for register in held:
            code.store_cell(vector, amplitudes[register], cell(target, tables.STAGE_WRITES, register))
        # Counting up sets one bit and clears those below it, so one table entry moves each offset on.
        carry = code.let(f"call i64 @llvm.cttz.i64(i64 {code.integer('add', loop.index, 1)}, i1 true)")
        steps = code.at("[3 x i64]", code.at("i64", "%stage", tables.STAGE_STEPS), carry)
        loop.carried = [
            code.integer("xor", old, code.load("i64", steps, k)) for k, old in enumerate(loop.carried)
        ]
    return code.text()


def _tile_function() -> str:
    """The pass's operations from `low` up to `high`. The first and last stages touch the state."""
    code = Function("run_tile", "header coefficients state scratch", "tile low high")
    _, outside, tile_bits, stage_count, live, in_place, stages, ops = code.fields("%header", tables.HEADER)
    strides = code.at("i64", "%header", len(tables.HEADER.split()))
    start = code.at("i8", "%state", code.chosen_sum("%tile", strides, outside))
    scratch = code.select(code.integer("icmp ne", in_place, 0), "ptr", "%state", "%scratch")
    with code.loop(0, stage_count) as loop:
        stage = code.at(f"[{tables.STAGE_WORDS} x i64]", stages, loop.index)
        function, _, own, first, coefficient = code.fields(stage, "*function turns ops first coefficient")
        is_first = code.integer("icmp eq", loop.index, 0)
        is_last = code.integer("icmp eq", code.integer("add", loop.index, 1), stage_count)
        low, high = (
            code.bound("max", first, "%low"),
            code.bound("min", code.integer("add", first, own), "%high"),
        )
        count = code.integer("sub", high, low)
        pointers = (
            stage,
            code.at(f"[{tables.OP_WORDS} x i64]", ops, low),
            code.at("i8", "%coefficients", coefficient),
            code.select(is_first, "ptr", start, scratch),
            code.select(is_last, "ptr", start, scratch),
            code.select(is_first, "ptr", code.at("i8", "%state", live), "inttoptr (i64 -1 to ptr)"),
        )
        function = code.select(code.integer("icmp eq", count, own), "ptr", function, "@run_stage")
        is_end = code.let(f"or i1 {is_first}, {is_last}")
        with code.when(code.let(f"or i1 {is_end}, {code.integer('icmp sgt', count, 0)}")):
            code.call(function, pointers, (code.integer("shl", "%tile", tile_bits), count))
    return code.text()


def _pass_function() -> str:
    code = Function("run_pass", "header coefficients state scratch counter")
    with code.shared_out("%counter", code.load("i64", "%header")) as tile:
        code.call("@run_tile", ("%header", "%coefficients", "%state", "%scratch"), (tile, 0, 1 << 62))
    return code.text()


def generic_text(vector: Vector, tuning: Tuning) -> str:
    return _globals(vector) + _stage_function(vector, tuning, None) + _tile_function() + _pass_function()


def specialised_text(vector: Vector, tuning: Tuning, outline: StageOutline) -> str:
    return _globals(vector) + _stage_function(vector, tuning, outline)
