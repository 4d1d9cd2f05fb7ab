"""The arithmetic of each operation, written once for both renderers and both tiers.

The tiers differ only in leaving out products with 0 and 1, so they give the same bits.
"""

from abc import ABC, abstractmethod
from typing import TypeAlias

from flowsim.circuit.bits import mask_of
from flowsim.methods.statevector.compile.passes import Shape

Complex: TypeAlias = tuple[str, str]


class Registers(ABC):
    """Writes code on the amplitudes that a stage holds. A value is the name of a real number or vector."""

    zero: str
    one: str

    def __init__(self, amplitudes: list[Complex], running: Complex | None = None) -> None:
        self.amplitudes = list(amplitudes)
        self.running = running
        """The product of the gathered factors; None stands for 1."""

    @abstractmethod
    def multiply(self, left: str, right: str, plus: str | None = None) -> str:
        """With one rounding."""

    @abstractmethod
    def negative(self, value: str) -> str: ...

    @abstractmethod
    def choose(self, condition: str, yes: str, no: str) -> str: ...

    @abstractmethod
    def coefficient(self, number: int) -> str:
        """Of the current operation."""

    @abstractmethod
    def factor(self, shape: Shape) -> Complex:
        """The current operation's factor where its test holds, and 1 elsewhere."""

    @abstractmethod
    def condition(self, tested: bool, register: int | None) -> str | None:
        """That the current operation's test holds, and its guard for this register. None asks for neither."""

    def flipped(self, value: str, lanes: int) -> str:
        """With each lane taken from the one whose number differs in these bits."""
        raise NotImplementedError("only vectors have lanes")

    def apply(self, shape: Shape) -> None:
        if shape.kind == "shears":
            self._shears(1 << shape.targets[0])
        elif shape.kind == "exchange":
            old = list(self.amplitudes)
            for register in self._guarded(shape):
                self._assign(shape, register, old[register ^ 1 << shape.targets[0]], shape.tested)
        elif shape.targets:
            self._matrix(shape)
        else:
            self._scale(shape)

    def _guarded(self, shape: Shape) -> list[int]:
        mask, want = shape.guard or (0, 0)
        return [register for register in range(len(self.amplitudes)) if register & mask == want]

    def _assign(self, shape: Shape, register: int, new: Complex, tested: bool) -> None:
        targets = mask_of(target for target in shape.targets if target >= 0)
        condition = self.condition(tested, None if shape.guard else register & ~targets)
        if condition:
            old = self.amplitudes[register]
            new = self.choose(condition, new[0], old[0]), self.choose(condition, new[1], old[1])
        self.amplitudes[register] = new

    def times(self, factor: tuple[str, str | None], value: Complex, plus: Complex | None = None) -> Complex:
        """In an order that lets each part of the product take the place of the value's."""
        (a, b), (x, y), (real, imaginary) = factor, value, plus or (None, None)
        imaginary = imaginary if b is None else self.multiply(b, x, imaginary)
        real = self.multiply(a, x, real)
        real = real if b is None else self.multiply(self.negative(b), y, real)
        return real, self.multiply(a, y, imaginary)

    def _shears(self, bit: int) -> None:
        """A real rotation in three multiply-adds an amplitude, in place and with nothing left to rescale."""
        shear, sine = self.coefficient(0), self.coefficient(1)
        amplitudes = self.amplitudes
        for amount, side in ((shear, 0), (sine, bit), (shear, 0)):
            for register in range(len(amplitudes)):
                if register & bit == side:
                    amplitudes[register] = self.times(
                        (amount, None), amplitudes[register ^ bit], amplitudes[register]
                    )

    def _matrix(self, shape: Shape) -> None:
        old, side = list(self.amplitudes), 1 << len(shape.targets)
        sums: dict[Complex, str] = {}
        bits = [target for target in shape.targets if target >= 0]
        for register in sorted(self._guarded(shape), key=lambda register: register & ~mask_of(bits)):
            setting = sum((register >> bit & 1) << place for place, bit in enumerate(bits))
            row = {}
            for flips in range(side):
                if not shape.zeros >> setting * side + flips & 1:
                    chosen = [target for place, target in enumerate(shape.targets) if flips >> place & 1]
                    row[setting * side + flips] = self._neighbour(old, register, chosen)
            total = self._short_row(row, sums) if side > 2 else self._row(row, shape.kind == "real")
            self._assign(shape, register, total or (self.zero, self.zero), shape.tested)

    def _row(self, row: dict[int, Complex], is_real: bool) -> Complex | None:
        """The sum of each numbered entry times its amplitude."""
        total = None
        for number, value in row.items():
            real = self.coefficient(number if is_real else 2 * number)
            total = self.times((real, None if is_real else self.coefficient(2 * number + 1)), value, total)
        return total

    def _short_row(self, row: dict[int, Complex], sums: dict[Complex, str]) -> Complex | None:
        """(a + bi)(x + yi) is k - (a + b)y + (k + (b - a)x)i, with k = a(x + y): 13 operations, not 16."""
        shared = None
        for number, value in row.items():
            if value not in sums:
                sums[value] = self.multiply(self.one, *value)
            shared = self.multiply(self.coefficient(3 * number), sums[value], shared)
        if shared is None:
            return None
        real = imaginary = shared
        for number, (x, y) in row.items():
            real = self.multiply(self.coefficient(3 * number + 1), y, real)
            imaginary = self.multiply(self.coefficient(3 * number + 2), x, imaginary)
        return real, imaginary

    def _neighbour(self, amplitudes: list[Complex], register: int, targets: list[int]) -> Complex:
        """The amplitude whose index differs in these targets."""
        real, imaginary = amplitudes[register ^ mask_of(target for target in targets if target >= 0)]
        lanes = mask_of(-1 - target for target in targets if target < 0)
        return (self.flipped(real, lanes), self.flipped(imaginary, lanes)) if lanes else (real, imaginary)

    def _scale(self, shape: Shape) -> None:
        factor = self.factor(shape)
        if self.running and shape.kind == "sign":
            factor = self.multiply(factor[0], self.running[0]), self.zero
        elif self.running:
            factor = self.times(factor, self.running)
        self.running = factor if shape.kind == "gather" else None
        if shape.kind != "gather":
            applied = factor[0], None if shape.kind == "sign" else factor[1]
            for register in self._guarded(shape):
                self._assign(shape, register, self.times(applied, self.amplitudes[register]), tested=False)
