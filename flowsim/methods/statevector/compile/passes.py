"""What the scheduler hands to a backend.

A *position* is a bit of an amplitude's number within its tile. Tests read `tile << len(reads) | position`,
where tiles are numbered by the slots outside them.
"""

from dataclasses import dataclass
from functools import cache
from itertools import combinations
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from flowsim.methods.statevector.tuning import Tuning

OpKind = Literal["shears", "exchange", "real", "matrix", "gather", "phase", "sign"]


class Shape(NamedTuple):
    """All that an operation's code depends on.

    `gather` multiplies a factor into a running product. `phase` and `sign` multiply in one more, apply the
    product to the amplitudes and start it again; with `sign` every factor is -1.
    """

    kind: OpKind
    targets: tuple[int, ...] = ()
    """Rising. Register bits count from 0, and lane bit k is -1 - k."""
    guard: tuple[int, int] | None = (0, 0)
    """A mask of register bits and what they must read. None: the generic kernel reads both as it runs."""
    tested: bool = False
    """Whether bits outside the registers and lanes decide if it acts."""
    zeros: int = 0
    """A mask of the complex coefficients that are always 0."""


class Op(NamedTuple):
    shape: Shape
    first: int
    """Its first coefficient in the pass."""
    test_mask: int
    test_want: int


class Stage(NamedTuple):
    registers: tuple[int, ...]
    """The position of each register bit."""
    ops: tuple[Op, ...]


class SiteMark(NamedTuple):
    """A place for an error. One that occurs replaces the pass's operations from `start` up to `stop`."""

    number: int
    slots: tuple[int, ...]
    start: int
    stop: int


@dataclass(frozen=True, eq=False)
class Pass:
    reads: tuple[int, ...]
    """The slot that each position is read from, rising."""
    writes: tuple[int, ...]
    """The same slots, in the order in which the positions are stored."""
    live_before: int
    """Slots from here up are new: where one of them is 1, the amplitude is 0 and memory holds anything."""
    live: int
    stages: tuple[Stage, ...]
    sources: NDArray[np.intp]
    """For each lane of each real coefficient, its place among the tape's numbers taken as reals."""
    sites: tuple[SiteMark, ...] = ()

    @property
    def ops(self) -> int:
        return sum(len(stage.ops) for stage in self.stages)

    @property
    def tiles(self) -> int:
        return 1 << self.live - len(self.reads)

    @property
    def is_in_place(self) -> bool:
        """Whether the state itself can serve as its tile."""
        return self.tiles == 1 and self.reads == self.writes

    @property
    def is_dense(self) -> bool:
        """Whether it has a matrix on two targets, whose coefficients take many registers."""
        return any(len(op.shape.targets) == 2 for stage in self.stages for op in stage.ops)


def generic_shape(shape: Shape) -> Shape:
    """The shape in the generic kernel that gives the same bits as this one."""
    kind, targets, guard = shape[:3]
    if kind in ("shears", "real") or len(targets) == 2:
        return Shape(kind, targets)
    if kind == "gather" or (kind in ("phase", "sign") and guard and guard[0] == guard[1]):
        return Shape(kind, targets, guard, tested=True)
    return Shape(kind, targets, None, tested=True)


@cache
def generic_shapes(tuning: Tuning) -> dict[Shape, int]:
    """Every case of the generic kernel, with its number."""
    registers, lanes = range(tuning.registers), range(-tuning.lanes, 0)
    guards = [None, *((mask, mask) for mask in range(1 << tuning.registers))]
    shapes = [
        Shape("gather"),
        *(Shape("shears", (bit,)) for bit in registers),
        *(Shape("real", (bit,)) for bit in lanes),
        *(Shape("exchange", (bit,)) for bit in registers),
        *(Shape("matrix", bits) for count in (1, 2) for bits in combinations([*lanes, *registers], count)),
        *(Shape("phase", (), guard) for guard in guards),
        *(Shape("sign", (), guard) for guard in guards),
    ]
    return {generic_shape(shape): number for number, shape in enumerate(shapes)}


@cache
def generic_code(shape: Shape, tuning: Tuning) -> int:
    """The case's number, with the guard's mask in the second byte and what it must read in the third."""
    mask, want = shape.guard or (0, 0)
    return generic_shapes(tuning)[generic_shape(shape)] | mask << 8 | want << 16
