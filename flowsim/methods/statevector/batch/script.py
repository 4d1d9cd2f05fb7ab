"""The steps of a script, and what a backend needs to run them.

Each member has a ket, perhaps a bra, the numbers of its tape, partial sums, and a row of outputs.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol, TypeAlias

import numpy as np
from numpy.typing import NDArray

from flowsim.devices.device import Array
from flowsim.methods.statevector.batch.formulas import Formulas
from flowsim.methods.statevector.compile.passes import Pass
from flowsim.methods.statevector.compile.reading import Integers, Trips
from flowsim.methods.statevector.tuning import Tuning


class Bind(NamedTuple):
    """Works out the tape's numbers."""

    formulas: Formulas


class Grow(NamedTuple):
    """Clears the ket's amplitudes from `start` up to `stop`. Amplitude 0 becomes 1 instead."""

    start: int
    stop: int


class Evolve(NamedTuple):
    step: Pass
    on_bra: bool = False


class Read(NamedTuple):
    """Each term's sum, in `parts` rows: straight to the outputs if that is one, else to the partial sums."""

    trips: Trips
    parts: int
    first: int
    has_bra: bool


class Total(NamedTuple):
    """Adds rows of `terms` partial sums into the outputs. With no `parts`, copies reals of the tape there."""

    first: int
    terms: int
    parts: int = 0
    source: int = 0


class Traces(NamedTuple):
    """Two outputs for each term: the complex sum of ket[diagonal[k] ^ flip] (-1)^|k & signs| over all k."""

    diagonal: Integers
    terms: Integers
    """A row of flip and signs for each."""
    first: int


class Multiply(NamedTuple):
    """Sets each bra[j] to the sum of the terms weight (-1)^|j & signs| ket[j ^ flip], some times i."""

    live: int
    groups: Integers
    """A row for each: its flip, whether it is imaginary, and its range of terms."""
    terms: Integers
    """A row for each: its signs, and its weight's place among the tape's reals."""


Step: TypeAlias = Bind | Grow | Evolve | Read | Total | Traces | Multiply
READING_STEPS = Read, Total, Traces

_LONGEST_MEMBER = 1 << 31
"""Of operations times amplitudes. A thread cannot be interrupted while it has a member."""


@dataclass(frozen=True, eq=False)
class Script:
    tuning: Tuning
    steps: Sequence[Step]
    times: Integers
    """When each step starts, and the last one ends. A pass takes a tick for each operation, others one."""
    slots: int
    """Of its largest state."""
    numbers: int
    sums: int
    outputs: int
    """The doubles that a member has of each."""


def takes_whole_members(script: Script, members: int, threads: int) -> bool:
    """Whether a CPU's threads had better each take whole members than share the tiles of every step."""
    tiles = 1 << max(script.slots - script.tuning.tile, 0)
    is_busy = members >= 2 * threads or not members % threads or members >= tiles
    return is_busy and int(script.times[-1]) << script.slots <= _LONGEST_MEMBER


class Inputs(NamedTuple):
    """What the tape starts from, as reals: `shared`, but for those that vary."""

    shared: NDArray[np.float64]
    places: Integers
    """A row for each that varies: its place on the tape, and the first member's in `varying`."""
    varying: NDArray[np.float64]
    stride: int = 1
    """From one member's numbers in `varying` to the next one's."""


class Buffers(NamedTuple):
    """A row of each for each member. All members share the numbers if those have a single row."""

    ket: Array
    bra: Array
    numbers: Array
    sums: Array
    outputs: Array
    is_by_thread: bool = False
    """All but the outputs have a row for each of a CPU's threads instead."""


class LoadedScript(Protocol):
    script: Script

    def run(
        self,
        buffers: Buffers,
        inputs: Inputs | None = None,
        steps: range | None = None,
        windows: Integers | None = None,
    ) -> float:
        """Take these steps, or all, and return the share of the time that went into reading.

        With `windows`, a member takes only the ticks from the first number of its row up to the second.
        """
