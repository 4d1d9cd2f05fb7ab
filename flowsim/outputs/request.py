"""What every kind of output says about itself, and what it is given to say it."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath
from statistics import NormalDist
from typing import Any, ClassVar, Literal, NamedTuple, Protocol, TypeAlias

import numpy as np
from numpy.typing import NDArray

from flowsim.circuit.expression import Expression, Values
from flowsim.circuit.gates import Matrix
from flowsim.circuit.operations import Circuit, GroundState, Parity
from flowsim.circuit.pauli import PauliString, PauliSum
from flowsim.codes import Code
from flowsim.errors import ConfigError, Place
from flowsim.outputs.tables import Outcomes, ResultBudget, by_bitstring, by_listed
from flowsim.records.results import Accuracy, Entry, Output
from flowsim.records.settings import BitOrder, Precision

Value: TypeAlias = Outcomes | NDArray[Any] | PurePosixPath
"""Outcomes for counts and for all probabilities; a saved state's path; else a flat array of numbers."""


@dataclass(frozen=True)
class Answer:
    """A method's answer to one request: a value for each pass of its snapshot, or a single one."""

    values: tuple[Value, ...]
    accuracy: Accuracy = "exact"
    stderrs: tuple[NDArray[np.float64], ...] | None = None
    """For averages over trajectories: a standard error for each number or row of each value."""
    distances: tuple[float, ...] = ()
    """For each value: a bound on the trace distance between the state that was read and the true one."""
    losses: tuple[Any, ...] = ()
    """For each value, or each of its numbers: the weight that truncation dropped on the way."""
    grains: tuple[Any, ...] = ()
    """Beside each loss: how far one typical piece of it can move a number, as a share of its range."""
    errors: tuple[NDArray[np.float64], ...] | None = None
    """For each number, an estimate. A method gives only the part that a larger size would not cure."""
    facts: Mapping[str, Any] = field(default_factory=dict)
    """Further fields of its `Output`."""
    draws: int | None = None
    """The trajectories, if not as many as the config states."""


class Readable(Protocol):
    """The ways to read a state. Qubits are the circuit's, and results are host arrays in double precision."""

    def density_matrix(self, qubits: Sequence[int]) -> Matrix:
        """The reduced density matrix of a few qubits, the first one lowest."""

    def expectations(self, strings: Sequence[PauliString]) -> NDArray[np.float64]:
        """The expectation of each string."""

    def probabilities(self, qubits: Sequence[int], bits: NDArray[np.uint8]) -> NDArray[np.float64]:
        """For each row of `bits`, the probability that `qubits` read so."""

    def distribution(self, qubits: Sequence[int], floor: float) -> Outcomes:
        """Every outcome of probability `floor` or more. Raises BudgetError past MAX_OUTCOMES."""

    def sample(self, qubits: Sequence[int], shots: int, rng: np.random.Generator) -> Outcomes:
        """Counts of `shots` draws. Memory grows with the distinct outcomes, not with `shots`."""

    def amplitudes(self, bits: NDArray[np.uint8]) -> NDArray[np.complex128]:
        """For each row of `bits`, over all qubits, the amplitude with its global phase."""

    def entropy(self, qubits: Sequence[int], order: float = 1) -> float:
        """The Rényi entropy of these qubits, in bits. That of order 1 is von Neumann's."""

    def save(self, stem: Path) -> Path:
        """Write the state to `stem` plus the engine's suffix, and return that path."""


@dataclass(frozen=True)
class Reads:
    """What a request asks of a state each time, which is all that a method needs to size it."""

    strings: Sequence[PauliString] = ()
    shots: int = 0
    rows: int = 0
    """The bitstrings whose probability or amplitude is read, at most."""
    qubits: int = 0
    """Those that the shots or the bitstrings cover. Classical bits count as none."""
    subsystems: Sequence[Sequence[int]] = ()
    """The sets of qubits whose entropy is taken."""
    amplitudes: bool = False
    whole_state: bool = False
    reference: Path | GroundState | None = None
    """A second state, which is held for its overlap with this one."""
    experiments: int = 1
    """The passes of its snapshot belong in turn to this many experiments, each with shots of its own."""


class Size(NamedTuple):
    """Of one value, at most."""

    entries: int = 1
    """The numbers that it reports."""
    width: int = 0
    """The bits in each one's key."""
    rows: int = 0
    """The rows of the tables that it is made from."""


class Statement(Protocol):
    """An output as the config writes it. Each call reads the kind's key, or raises a located error."""

    @property
    def raw(self) -> Any: ...

    @property
    def name(self) -> str: ...

    def width(self) -> int:
        """The circuit's qubits."""

    def option(self, key: str) -> Statement:
        """One of the keys that go with the kind's. Its `raw` is None if it is absent."""

    def is_word(self, word: str) -> bool:
        """Whether the value is this word, and no parameter of that name."""

    def error(self, code: Code, message: str, help: str) -> ConfigError: ...

    def expect(self, size: int) -> None:
        """Announces memory that the request is about to take."""

    def number(self) -> float: ...

    def integer(self, low: int, high: int) -> int: ...

    def qubits(self) -> tuple[int, ...]: ...

    def bitstrings(self, width: int, noun: str) -> tuple[str, ...]: ...

    def samples(self, width: int) -> Mapping[str, int]:
        """The bitstrings of a file, with their counts."""

    def observables(self) -> tuple[tuple[PauliSum, ...], bool, tuple[str, ...] | None]:
        """The sums, whether they were asked for as a list, and the names of a written list's items."""

    def state(self) -> Path | GroundState | None:
        """A pure state as wide as the circuit. None stands for all zeros."""

    def parities(self) -> tuple[Parity, ...]:
        """The circuit's detectors and logical observables."""

    def measured(self) -> dict[str, Any]:
        """`qubits` or `bits`, with the indices that an outcome covers."""


@dataclass
class Allowance:
    """How far the outputs of two runs may lie apart."""

    tolerance: float
    false_alarm: float
    trajectories: int
    arrays: Sequence[Callable[[str], AbstractContextManager[Path]]]
    """For each run, a function that gives the file of an array."""
    note: Callable[[float], None]
    """Hears each difference between values that are not sampled."""


@dataclass(frozen=True, eq=False, kw_only=True)
class Request:
    """One output of a point, checked against its circuit. The defaults are those of one real number."""

    key: ClassVar[str]
    doc: ClassVar[str]
    written_as: ClassVar[
        Literal["number", "qubits", "bitstrings", "observable", "true", "text", "file", "state"]
    ]
    options: ClassVar[tuple[str, ...]] = ()
    """The keys that go with it, besides `at`."""
    number: ClassVar[Literal["real", "complex", "count", "file"]] = "real"
    quantity: ClassVar[str] = ""
    """What a chart calls its numbers, if not by the output's name."""

    axis: ClassVar[str] = "qubit"
    """What its `labels` are."""

    at: str | None = None
    """A snapshot's name: the value is then a list, one for each time the circuit passes it."""
    place: Place | None = None
    tolerance: float | None = None
    cross_check: bool = False

    @classmethod
    def parse(cls, statement: Statement) -> Request:
        raise NotImplementedError

    @classmethod
    def quantity_of(cls, written: Mapping[str, Any]) -> str:
        """`quantity`, for an output with these keys in its config."""
        return cls.quantity

    @property
    def reads(self) -> Reads:
        raise NotImplementedError

    @property
    def formulas(self) -> Sequence[Expression]:
        """Its own expressions that depend on parameters."""
        return ()

    @property
    def shape(self) -> tuple[int, ...]:
        """Of the value, if that is a list or a matrix."""
        return ()

    @property
    def length(self) -> int | None:
        """The numbers in such a value."""
        return math.prod(self.shape) if self.shape else None

    @property
    def labels(self) -> Sequence[int] | Sequence[str] | None:
        """What its positions stand for, if not all qubits."""
        return None

    @property
    def asked(self) -> Request:
        """What methods are asked in its place."""
        return self

    def prepared(self, circuit: Circuit) -> Circuit:
        """The circuit of which that is asked."""
        return circuit

    def derived(self, answer: Answer, values: Values) -> Answer:
        """Its own answer, from the answer to that."""
        return answer

    @property
    def keys(self) -> tuple[int, Sequence[str] | None] | None:
        """If the value maps bitstrings: their width and, unless any may come, their list."""
        return None

    def size(self, circuit: Circuit) -> Size:
        return Size(self.length or 1)

    def probes(self, circuit: Circuit) -> list[Reading] | None:
        """What it reads jointly, for light cones to be found. None if it needs the whole circuit."""
        return None

    def divide(self, readings: Sequence[Reading], homes: Sequence[Homes]) -> Division:
        """What each part is asked, and how their answers are put together."""
        raise NotImplementedError

    def spans(self, values: Values) -> NDArray[np.float64]:
        """How far apart the least and the greatest possible value of each number lie, at most."""
        return np.ones(1)

    def error(self, spans: NDArray[np.float64], distance: float, value: Any) -> NDArray[np.float64] | float:
        """How far its numbers can be from `value` for a state that lies this far off, in trace distance."""
        return spans * distance

    @property
    def has_fixed_numbers(self) -> bool:
        """Whether every run gives the same entries, whose differences then show its error."""
        is_listed = self.keys is None or self.keys[1] is not None
        return is_listed and self.number in ("real", "complex") and not self.reads.shots

    def usual_tolerance(self, values: Values) -> float | None:
        """Where flowsim chooses an approximation. With None, the state's fidelity is what counts."""
        return None

    def scale(self, spans: NDArray[np.float64]) -> float:
        """The size of what is rounded on the way to its value."""
        return float(spans.max())

    @property
    def magnifies_rounding(self) -> bool:
        """Whether the last digits of a state can move the first ones of its value."""
        return False

    def plain(self, value: Any, bit_order: BitOrder) -> Any:
        """A value, or its errors, as JSON data."""
        if isinstance(value, Outcomes):
            return by_bitstring(value, bit_order)
        if self.keys:
            return by_listed(self.keys[1] or (), value, bit_order)
        numbers = value.reshape(self.shape)
        return (np.stack([numbers.real, numbers.imag], -1) if value.dtype.kind == "c" else numbers).tolist()

    @classmethod
    def differences(cls, one: Output, other: Output, allowance: Allowance) -> Iterator[tuple[Any, str]]:
        """For two values of one shape: the key of each entry that differs too much, and how it does."""
        ours, theirs = ({entry.key: entry for entry in output.entries()} for output in (one, other))
        keys = {**ours, **theirs}
        sigmas = -NormalDist().inv_cdf(allowance.false_alarm / (2 * max(len(keys), 1)))
        is_sampled = one.stderr is not None or other.stderr is not None
        for key in keys:
            a, b = (side.get(key, Entry(None, key, 0.0, None)) for side in (ours, theirs))
            distance, scale = abs(a.value - b.value), max(1.0, abs(a.value), abs(b.value))
            allowed = allowance.tolerance * scale
            if is_sampled:
                # An event too rare to be drawn leaves no trace in a standard error: hence the second term.
                allowed += sigmas * float(np.hypot(a.stderr or 0.0, b.stderr or 0.0))
                allowed += sigmas**2 / allowance.trajectories * scale
            else:
                allowance.note(distance)
            if not distance <= allowed:
                numbers = f"{a.value:.12g} against {b.value:.12g}"
                yield key, f"is {numbers}: off by {distance:.3g}, with {allowed:.3g} allowed"


class Derived(Request):
    """Follows from another request's answer, so every method that gives that one gives this too."""

    @property
    def reads(self) -> Reads:
        return self.asked.reads


class Average(Request):
    """Numbers that are linear in the state, so that a mixture's are the mean of its branches'."""

    def reader(self, values: Values) -> Callable[[Readable], NDArray[np.float64]]:
        raise NotImplementedError


class WholeState(Request):
    """No average over branches: it needs a pure state, or the density matrix of their mixture."""

    def read(self, state: Readable, width: int, path: Callable[[], Path]) -> NDArray[Any] | Path:
        """`path` gives the place for a file, without its suffix."""
        raise NotImplementedError

    def mixed_qubits(self, width: int) -> Sequence[int] | None:
        """The qubits whose density matrix gives it for a mixture. None if a mixture has no such value."""
        return None

    def read_mixture(self, density: Matrix, dtype: str, path: Callable[[], Path]) -> NDArray[Any] | Path:
        raise NotImplementedError


class Probe(NamedTuple):
    """What an output reads at a snapshot or at the end: a letter on a qubit or, with no letter, a bit."""

    at: str | None
    wire: int
    letter: int | None


Reading: TypeAlias = tuple[Probe, ...]
"""Probes that are read jointly: the factors of a Pauli string, or the columns of a bitstring."""


@dataclass(frozen=True)
class Homes:
    """Where the probes of a reading are answered."""

    columns: Mapping[int, tuple[int, ...]]
    """For each part, the positions of its probes in the reading. A probe in no part reads 0."""
    places: Sequence[Mapping[int, int]]
    """For each part, its number for each of its qubits."""

    def moved(self, part: int, reading: Reading) -> tuple[int, ...]:
        return tuple(self.places[part][reading[column].wire] for column in self.columns[part])

    def idle(self, reading: Reading) -> list[int]:
        return sorted(set(range(len(reading))).difference(*self.columns.values()))


class Assembly(NamedTuple):
    """What putting the answers of parts together takes."""

    passes: int
    precision: Precision
    budget: ResultBudget
    rng: Callable[[], np.random.Generator]
    tick: Callable[[], None]


class Combiner(Protocol):
    def combine(self, answers: Mapping[int, Answer], assembly: Assembly) -> Answer:
        """The output's answer, from those of the parts by their numbers."""


Division: TypeAlias = tuple[Combiner, Mapping[int, Request]]
