"""The steps that carry an observable back through its light cone.

Clifford gates are moved to the circuit's end, where they only change the observable, and each angle is
folded into ±π/4. The other operations then act about whatever strings the Cliffords before them make.

A qubit takes a place in the terms from its first step until no step is left that could flip it. Terms that
flip it are then worth nothing, and the others lose their Z on it. A word holds 32 places: their x bits below,
and their z bits above.
"""

import math
from collections.abc import Iterable, Iterator, Sequence
from functools import cache, reduce
from heapq import heappop, heappush
from operator import or_
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from flowsim.circuit.bits import members_of
from flowsim.circuit.pauli import PauliString
from flowsim.methods.pauli_propagation.transfer import ROUNDING, Rotation, Transfer

Words = NDArray[np.uint64]
_LOW = (1 << 32) - 1
_RETIRING = np.array([[1.0, 0, 0, 0], [0, 0, 0, 0], [1, 0, 0, 0], [0, 0, 0, 0]])


class Pauli(NamedTuple):
    """i^phase X^x Z^z."""

    x: int = 0
    z: int = 0
    phase: int = 0

    def times(self, other: "Pauli") -> "Pauli":
        phase = self.phase + other.phase + 2 * (self.z & other.x).bit_count()
        return Pauli(self.x ^ other.x, self.z ^ other.z, phase & 3)

    def turned(self, phase: int) -> "Pauli":
        return Pauli(self.x, self.z, self.phase + phase & 3)

    @property
    def sign(self) -> int:
        """Of a Hermitian one, against the plain string."""
        return 1 - (self.phase - (self.x & self.z).bit_count() & 2)


class Step(NamedTuple):
    """A term's pattern has a bit for each probe that it anticommutes with.

    The term is its pattern's basis string times a rest. Terms with the same rest mix by `matrix`.
    """

    probes: Sequence[Pauli]
    basis: Sequence[Pauli]
    matrix: NDArray[np.float64]
    flipped: int
    """The qubits on which a probe has X or Y."""
    qubits: int

    @classmethod
    def of(cls, probes: Sequence[Pauli], basis: Sequence[Pauli], matrix: NDArray[np.float64]) -> "Step":
        flipped = reduce(or_, (probe.x for probe in probes))
        return cls(probes, basis, matrix, flipped, reduce(or_, (probe.z for probe in probes), flipped))


class PackedStep(NamedTuple):
    """The same over the words that it touches."""

    places: NDArray[np.int64]
    probes: Words
    """With their halves swapped, so that a parity tells whether they anticommute."""
    basis: Words
    phases: NDArray[np.int64]
    matrix: NDArray[np.float64]
    reads: int
    """The bits that the probes look at, over all words. A term with none of them stays as it is."""
    writes: int
    """The bits in which a new term can differ from its parent."""


class Program(NamedTuple):
    words: Words
    """A column for each term of the observable."""
    coefficients: NDArray[np.float64]
    steps: list[PackedStep]

    @property
    def support(self) -> int:
        """Every bit that some term has, over all words."""
        return int.from_bytes(np.bitwise_or.reduce(self.words, axis=1).astype("<u8").tobytes(), "little")


class _Frame:
    """What the Cliffords so far make of each qubit's X and Z."""

    def __init__(self) -> None:
        self._images: dict[tuple[int, int], Pauli] = {}

    def letter(self, qubit: int, is_z: int) -> Pauli:
        return self._images.get((qubit, is_z)) or (Pauli(0, 1 << qubit) if is_z else Pauli(1 << qubit))

    def image(self, string: PauliString) -> Pauli:
        letters = (self.letter(qubit, is_z) for is_z, mask in enumerate(string) for qubit in members_of(mask))
        return reduce(Pauli.times, letters, Pauli(phase=(string.x & string.z).bit_count() & 3))

    def local(self, qubits: Sequence[int]) -> list[Pauli]:
        """The image of each local string."""
        images = [Pauli()]
        for qubit in qubits:
            x, z = self.letter(qubit, 0), self.letter(qubit, 1)
            images += [one.times(letter) for letter in (x, z, x.times(z).turned(1)) for one in images]
        return images

    def rotate(self, string: PauliString, quarters: int) -> None:
        factor = Pauli(phase=2) if quarters == 2 else self.image(string).turned(quarters)
        for is_z, mask in enumerate((string.z, string.x)):
            for qubit in members_of(mask):
                self._images[qubit, is_z] = factor.times(self.letter(qubit, is_z))

    def permute(self, transfer: Transfer) -> None:
        images = self.local(transfer.qubits)
        for bit in range(2 * len(transfer.qubits)):
            (target,) = np.flatnonzero(row := transfer.matrix[1 << bit])
            self._images[transfer.qubits[bit // 2], bit % 2] = images[target].turned(2 * int(row[target] < 0))


def in_frame(
    operations: Iterable[Rotation | Transfer], terms: Sequence[tuple[PauliString, float]], absorbs: bool
) -> tuple[list[Pauli], NDArray[np.float64], list[Step]]:
    """The observable's strings and coefficients, and the steps from last to first.

    Without `absorbs`, Cliffords are steps like any other, so that a term's weight is the physical one.
    """
    frame, steps, known = _Frame(), list[Step](), dict[Rotation, Step]()
    """The rotations that were met since the frame last changed."""
    for operation in operations:
        if isinstance(operation, Rotation) and operation in known:
            steps.append(known[operation])
        elif isinstance(operation, Rotation):
            quarters = round(operation.angle / (math.pi / 2))
            angle = operation.angle - quarters * math.pi / 2
            angle *= abs(angle) > ROUNDING * max(abs(quarters), 1)
            if absorbs and quarters % 4:
                frame.rotate(operation.string, quarters % 4)
                known.clear()
            turn = complex(math.cos(angle), math.sin(angle)) * (
                1 if absorbs else (1, 1j, -1, -1j)[quarters % 4]
            )
            if turn != 1:
                steps.append(_rotation(frame.image(operation.string), turn))
                known.update({} if absorbs and quarters % 4 else {operation: steps[-1]})
        elif absorbs and _is_clifford(operation.matrix):
            frame.permute(operation)
            known.clear()
        else:
            probes = [frame.letter(qubit, is_z) for qubit in operation.qubits for is_z in (1, 0)]
            steps.append(Step.of(probes, frame.local(operation.qubits), operation.matrix))
    images = [frame.image(string) for string, _ in terms]
    coefficients = np.array([image.sign * factor for image, (_, factor) in zip(images, terms, strict=True)])
    return images, coefficients, steps[::-1]


def _is_clifford(matrix: NDArray[np.float64]) -> bool:
    return bool(np.count_nonzero(matrix) == len(matrix) and (np.abs(matrix).sum(axis=0) == 1).all())


def _rotation(generator: Pauli, turn: complex) -> Step:
    """A string R that anticommutes with G mixes with iGR. The second probe tells the two apart."""
    teller = Pauli(0, generator.x & -generator.x) if generator.x else Pauli(generator.z & -generator.z)
    return Step.of((generator, teller), (Pauli(), Pauli(), Pauli(), generator.turned(1)), _turning(turn))


@cache
def _turning(turn: complex) -> NDArray[np.float64]:
    return np.array([[1, 0, 0, 0], [0, turn.real, 0, turn.imag], [0, 0, 1, 0], [0, -turn.imag, 0, turn.real]])


def _with_retirements(images: Sequence[Pauli], steps: Sequence[Step]) -> Iterator[tuple[Step, int]]:
    """Each step, with the mask of the qubits that are still alive at it."""
    alive = [0]
    for step in reversed(steps):
        alive.append(step.flipped | alive[-1])
    seen = reduce(or_, (image.x | image.z for image in images), 0)
    before = seen | alive[-1]
    for step, now in zip(steps, reversed(alive), strict=False):
        for qubit in members_of(seen & before & ~now):
            x, z = Pauli(1 << qubit), Pauli(0, 1 << qubit)
            yield Step.of((z, x), (Pauli(), x, z, x.times(z).turned(1)), _RETIRING), before
            before &= ~(1 << qubit)
        seen, before = step.qubits | seen, now
        yield step, now


class _Places:
    def __init__(self) -> None:
        self.of_qubit: dict[int, int] = {}
        self.count, self._free = 0, list[int]()

    def words(self, pauli: Pauli, alive: int = -1) -> dict[int, int]:
        words: dict[int, int] = {}
        for qubit in members_of((pauli.x | pauli.z) & alive):
            if qubit not in self.of_qubit:
                self.of_qubit[qubit] = heappop(self._free) if self._free else self.count
                self.count = max(self.count, self.of_qubit[qubit] + 1)
            word, bit = divmod(self.of_qubit[qubit], 32)
            words[word] = words.get(word, 0) | (pauli.x >> qubit & 1 | (pauli.z >> qubit & 1) << 32) << bit
        return words

    def release(self, qubit: int) -> None:
        heappush(self._free, self.of_qubit.pop(qubit))


def _masks(strings: Sequence[dict[int, int]], places: Sequence[int]) -> Words:
    return np.array([[own.get(place, 0) for place in places] for own in strings], np.uint64)


def _union(strings: Sequence[dict[int, int]]) -> int:
    return reduce(or_, (word << 64 * place for own in strings for place, word in own.items()), 0)


def _packed(step: Step, alive: int, places: _Places) -> PackedStep:
    probes, basis = ([places.words(one, alive) for one in own] for own in (step.probes, step.basis))
    probes = [{place: word >> 32 | (word & _LOW) << 32 for place, word in own.items()} for own in probes]
    touched = sorted(set[int]().union(*probes))
    return PackedStep(
        places=np.array(touched, np.int64),
        probes=_masks(probes, touched),
        basis=_masks(basis, touched),
        phases=np.array([one.phase for one in step.basis]),
        matrix=step.matrix,
        reads=_union(probes),
        writes=_union(basis),
    )


def program_of(images: Sequence[Pauli], coefficients: NDArray[np.float64], steps: Sequence[Step]) -> Program:
    places, packed, known = _Places(), [], dict[object, PackedStep]()
    terms = list(map(places.words, images))
    for step, alive in _with_retirements(images, steps):
        # A qubit keeps its place for as long as it is alive.
        key = (*step.probes, *step.basis, id(step.matrix), step.qubits & alive)
        if (own := known.get(key)) is None:
            own = known[key] = _packed(step, alive, places)
        packed.append(own)
        if step.matrix is _RETIRING:
            places.release(step.probes[0].z.bit_length() - 1)
    words = [[own.get(word, 0) for own in terms] for word in range(max(-(-places.count // 32), 1))]
    return Program(np.array(words, np.uint64), coefficients, packed)
