"""Writes LLVM IR as text. A value is its name, and every integer has 64 bits."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import count

from flowsim.methods.statevector.compile.arithmetic import Complex
from flowsim.records.settings import Precision

Operand = str | int

_ATTRIBUTES = 'nounwind alignstack(64) "min-legal-vector-width"="512"'
"""LLVM would spill vectors to a stack aligned to 16 bytes. Where they straddle cache lines, speed halves."""


@dataclass(frozen=True)
class Vector:
    """A type of real vector."""

    real: str
    lanes: int

    @classmethod
    def of(cls, precision: Precision, lane_bits: int) -> "Vector":
        return cls("double" if precision == "double" else "float", 1 << lane_bits)

    def __str__(self) -> str:
        return f"<{self.lanes} x {self.real}>"

    @property
    def cell(self) -> str:
        return f"[2 x {self}]"

    @property
    def doubled(self) -> "Vector":
        return Vector("double", self.lanes)

    def constant(self, number: float) -> str:
        return f"splat ({self.real} {number:.1f})"


@dataclass
class Loop:
    """The body reads `index` and `carried`, and replaces `carried` by the next turn's values."""

    index: str
    carried: list[str]


class Function:
    def __init__(self, name: str, pointers: str, integers: str = "") -> None:
        """Arguments are named in two strings, and read as `%name`."""
        arguments = [f"ptr %{word}" for word in pointers.split()] + [
            f"i64 %{word}" for word in integers.split()
        ]
        self._lines = [f"define void @{name}({', '.join(arguments)}) {_ATTRIBUTES} {{"]
        self._numbers = count()
        self.block = ""
        self.begin("entry")

    def text(self) -> str:
        return "\n".join([*self._lines, "ret void", "}\n"])

    def label(self) -> str:
        return f"b{next(self._numbers)}"

    def begin(self, label: str) -> None:
        self.block = label
        self._lines.append(f"{label}:")

    def do(self, instruction: str) -> None:
        self._lines.append(instruction)

    def let(self, instruction: str) -> str:
        name = f"%v{next(self._numbers)}"
        self._lines.append(f"{name} = {instruction}")
        return name

    def integer(self, operation: str, left: Operand, right: Operand) -> str:
        return self.let(f"{operation} i64 {left}, {right}")

    def select(self, condition: str, kind: object, yes: Operand, no: Operand) -> str:
        return self.let(f"select i1 {condition}, {kind} {yes}, {kind} {no}")

    def at(self, kind: object, pointer: str, index: Operand) -> str:
        return self.let(f"getelementptr {kind}, ptr {pointer}, i64 {index}")

    def load(self, kind: object, pointer: str, index: Operand = 0) -> str:
        return self.let(f"load {kind}, ptr {self.at(kind, pointer, index)}, align 4")

    def store(self, kind: object, value: Operand, pointer: str, index: Operand = 0) -> None:
        self.do(f"store {kind} {value}, ptr {self.at(kind, pointer, index)}, align 4")

    def load_cell(self, vector: Vector, pointer: str) -> Complex:
        return self.load(vector, pointer), self.load(vector, pointer, 1)

    def store_cell(self, vector: Vector, value: Complex, pointer: str) -> None:
        self.store(vector, value[0], pointer)
        self.store(vector, value[1], pointer, 1)

    def multiply(self, kind: Vector, left: str, right: str, plus: str | None = None) -> str:
        if plus is None:
            return self.let(f"fmul {kind} {left}, {right}")
        name = f"llvm.fmuladd.v{kind.lanes}f{64 if kind.real == 'double' else 32}"
        return self.let(f"call {kind} @{name}({kind} {left}, {kind} {right}, {kind} {plus})")

    def spread(self, kind: Vector, scalar: str) -> str:
        single = self.let(f"insertelement {kind} poison, {kind.real} {scalar}, i32 0")
        return self.let(f"shufflevector {kind} {single}, {kind} poison, <{kind.lanes} x i32> zeroinitializer")

    def flipped(self, kind: Vector, value: str, lanes: int) -> str:
        order = ", ".join(f"i32 {lane ^ lanes}" for lane in range(kind.lanes))
        return self.let(f"shufflevector {kind} {value}, {kind} poison, <{kind.lanes} x i32> <{order}>")

    def merge(self, kind: object, arrivals: Sequence[tuple[str, str]]) -> str:
        """The value that came with the block just left."""
        return self.let(f"phi {kind} " + ", ".join(f"[{value}, %{block}]" for value, block in arrivals))

    def merged(self, kind: object, arrivals: Sequence[tuple[Sequence[str], str]]) -> list[str]:
        """The same for blocks that each bring a list of values."""
        lists, blocks = zip(*arrivals, strict=True)
        return [self.merge(kind, list(zip(own, blocks, strict=True))) for own in zip(*lists, strict=True)]

    def bound(self, which: str, left: Operand, right: Operand) -> str:
        """`min` or `max`."""
        return self.let(f"call i64 @llvm.s{which}.i64(i64 {left}, i64 {right})")

    def parity(self, index: Operand, mask: Operand) -> str:
        ones = self.let(f"call i64 @llvm.ctpop.i64(i64 {self.integer('and', index, mask)})")
        return self.integer("and", ones, 1)

    def chosen_sum(self, bits: str, table: str, count: str) -> str:
        """The xor of those of the table's `count` integers whose numbers are set in `bits`."""
        with self.loop(0, count, [("i64", 0)]) as loop:
            bit = self.integer("and", self.integer("lshr", bits, loop.index), 1)
            chosen = self.integer("mul", bit, self.load("i64", table, loop.index))
            loop.carried = [self.integer("xor", loop.carried[0], chosen)]
        return loop.carried[0]

    @contextmanager
    def when(self, condition: str) -> Iterator[None]:
        """No value of the body may be used after it."""
        body, after = self.label(), self.label()
        self.do(f"br i1 {condition}, label %{body}, label %{after}")
        self.begin(body)
        yield
        self.do(f"br label %{after}")
        self.begin(after)

    def cases(self, value: str, count: int) -> Iterator[int]:
        """Write the code for each number that `value` may be, as it is yielded."""
        labels, after = [self.label() for _ in range(count)], self.label()
        table = " ".join(f"i64 {number}, label %{label}" for number, label in enumerate(labels))
        self.do(f"switch i64 {value}, label %{after} [{table}]")
        for number, label in enumerate(labels):
            self.begin(label)
            yield number
            self.do(f"br label %{after}")
        self.begin(after)

    @contextmanager
    def shared_out(self, counter: str, count: str) -> Iterator[str]:
        """A loop whose turns several threads take from one counter."""
        again, work, done = self.label(), self.label(), self.label()
        self.do(f"br label %{again}")
        self.begin(again)
        turn = self.let(f"atomicrmw add ptr {counter}, i64 1 monotonic")
        self.do(f"br i1 {self.integer('icmp slt', turn, count)}, label %{work}, label %{done}")
        self.begin(work)
        yield turn
        self.do(f"br label %{again}")
        self.begin(done)

    def call(self, function: str, pointers: Sequence[str], integers: Sequence[Operand]) -> None:
        arguments = [*(f"ptr {one}" for one in pointers), *(f"i64 {one}" for one in integers)]
        self.do(f"call void {function}({', '.join(arguments)})")

    def fields(self, table: str, names: str) -> list[str]:
        """The integers of a table. A name that starts with `*` stands for a pointer."""
        return [
            self.load("ptr" if name[0] == "*" else "i64", table, k) for k, name in enumerate(names.split())
        ]

    @contextmanager
    def loop(
        self, start: Operand, stop: Operand, carried: Sequence[tuple[object, Operand]] = ()
    ) -> Iterator[Loop]:
        """Over `range(start, stop)`, carrying (type, first value) pairs. Then `carried` is the result."""
        before, (head, body, after) = self.block, (self.label() for _ in range(3))
        self.do(f"br label %{head}")
        self.begin(head)
        firsts, line = [("i64", start), *carried], len(self._lines)
        names = [self.let("phi") for _ in firsts]
        self.do(f"br i1 {self.integer('icmp slt', names[0], stop)}, label %{body}, label %{after}")
        self.begin(body)
        loop = Loop(names[0], names[1:])
        yield loop
        nexts = [self.integer("add", names[0], 1), *loop.carried]
        for place, ((kind, first), later) in enumerate(zip(firsts, nexts, strict=True)):
            self._lines[line + place] += f" {kind} [{first}, %{before}], [{later}, %{self.block}]"
        self.do(f"br label %{head}")
        self.begin(after)
        loop.carried = names[1:]


class StateFunction(Function):
    def __init__(self, vector: Vector, name: str, pointers: str, integers: str) -> None:
        super().__init__(name, pointers, integers)
        self.vector, self.wide = vector, vector.doubled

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

    def cell(self, state: str, index: Operand) -> Complex:
        return self.load_cell(self.vector, self.at(self.vector.cell, state, index))

    def widened(self, cell: Complex) -> list[str]:
        if self.vector == self.wide:
            return list(cell)
        return [self.let(f"fpext {self.vector} {part} to {self.wide}") for part in cell]
