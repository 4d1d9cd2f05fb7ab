"""What an open method is given, and what it gives back."""

import hashlib
import json
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from flowsim.circuit.expression import FUNCTIONS, Apply, Expression, Symbol, Values, each_row, evaluate
from flowsim.circuit.flow import flow_of
from flowsim.circuit.operations import Circuit
from flowsim.circuit.pauli import PauliSum
from flowsim.devices.device import Device
from flowsim.methods.gradients.calculus import Derivatives, depends_on
from flowsim.methods.gradients.shifts import allows_shifts, differences, shifted
from flowsim.outputs.expectation import Expectation
from flowsim.outputs.request import Answer, Reads, Request
from flowsim.outputs.tables import ResultBudget
from flowsim.records.results import GroundStateSearch, Truncation
from flowsim.records.settings import EngineName, Precision

_DIFFERENCE_STEP: dict[Precision, float] = {"double": 1e-5, "single": 5e-3}
_MOVES_AT_ONCE = 128


@dataclass(frozen=True, eq=False)
class Task:
    """A circuit with requests: a point's whole circuit, an unconnected part of it, or a light cone.

    Points that differ only in angles share their tasks, so that schedules and kernels are made once.
    """

    circuit: Circuit
    requests: Mapping[str, Request]
    """Each under the name of the output that it serves."""
    label: tuple[int, ...] = ()
    """The point's qubits, in the part's order, or nothing for the whole circuit. It keys random streams."""

    def only(self, name: str) -> "Task":
        if len(self.requests) == 1:
            return self
        if name not in self._variants:
            self._variants[name] = replace(self, requests={name: self.requests[name]})
        return self._variants[name]

    @cached_property
    def numbers_only(self) -> "Task":
        """Without the requests that draw shots or write files."""
        kept = {name: request for name, request in self.requests.items() if request.has_fixed_numbers}
        return self if len(kept) == len(self.requests) else replace(self, requests=kept)

    def on(self, circuit: Circuit) -> "Task":
        """The same requests of another circuit."""
        if circuit is not self.circuit and circuit not in self._variants:
            self._variants[circuit] = replace(self, circuit=circuit)
        return self._variants.get(circuit, self)

    @cached_property
    def term_by_term(self) -> "Task":
        """With each term of its one expectation as an observable of its own."""
        ((name, request),) = self.requests.items()
        assert isinstance(request, Expectation)
        strings = (string for observable in request.observables for string in observable.strings)
        each = replace(request, observables=tuple(PauliSum((one,), (1.0,)) for one in strings))
        return replace(self, requests={name: each})

    @cached_property
    def _variants(self) -> dict[str | Circuit, "Task"]:
        """Made once, as runners know a task by its identity."""
        return {}

    @cached_property
    def reads(self) -> list[Reads]:
        return [request.reads for request in self.requests.values()]

    @cached_property
    def references(self) -> list[Path]:
        """The saved states that it is compared with."""
        return list(dict.fromkeys(one.reference for one in self.reads if isinstance(one.reference, Path)))

    @property
    def has_hamiltonians(self) -> bool:
        """Whether it starts from a ground state, or evolves by more than gates."""
        return bool(self.circuit.ground_state or flow_of(self.circuit).evolutions)

    @cached_property
    def moments(self) -> list[tuple[int, list[Reads]]]:
        """For each snapshot that is read, and the end: how often it is passed, and what is read there."""
        found: dict[str | None, list[Reads]] = defaultdict(list)
        for request in self.requests.values():
            found[request.at].append(request.reads)
        return [(flow_of(self.circuit).snapshots.get(at or "", 1), own) for at, own in found.items()]


BATCH = "batch"
"""The name of the allocation that `Runner.trim` gives back."""


class BatchBytes(NamedTuple):
    """What a batch of rows may take. With none, it has one row."""

    pool: int = 0
    """Where the states live. That includes the room of the held ones."""
    rows: int = 0
    """On the host, for the rows' inputs and outputs."""


class Patience(NamedTuple):
    """In seconds, for a method whose estimate takes a search."""

    search: float
    run: float = 3600.0
    """It is of no use if it would take longer."""


class Tolerances(NamedTuple):
    """Which of a method's outputs have one."""

    some: bool = False
    every: bool = False
    could_all: bool = False
    """Each has one, or a usual one."""


@dataclass(frozen=True)
class Settings:
    """All that a method is told. Equal settings may share a runner."""

    engine: EngineName = "native"
    precision: Precision = "double"
    options: Any = None
    """The method's own."""
    kept: tuple[tuple[str, Any], ...] = ()
    """What `Estimate.chosen` held in an earlier run of the point."""
    is_stated: bool = True
    """The config names the method, so `auto` did not choose it."""
    patience: Patience | None = None
    """Set while it is only a candidate."""
    ranks: int = 1
    repeats: int = 1
    """How often each task is expected to run. It may change the time taken, never a result."""
    rows: int = 1
    """How many of those runs may be asked for at once."""
    trajectories: int = 1000
    tolerances: Tolerances = field(default_factory=Tolerances)
    is_searched: bool = False
    differentiated: str | None = None
    """The output whose gradient a search will ask for."""
    held_states: int = 1
    """How many states may exist at once: the live one, held branches and a gradient's."""
    chunk: int = 0
    """For a state vector that is streamed through its GPU: the qubits of the part that is there at once."""
    resident: int = 0
    """And the bytes of that state which stay on the GPU."""
    batch: BatchBytes = field(default_factory=BatchBytes)
    """It may change the time taken, never a result."""


@dataclass(frozen=True, eq=False)
class ColumnTable(Mapping[str, NDArray[np.float64]]):
    """The columns of one finite array, which a runner may read row by row without a copy."""

    places: Mapping[str, int]
    array: NDArray[np.float64]

    def __getitem__(self, name: str) -> NDArray[np.float64]:
        return self.array[:, self.places[name]]

    def __iter__(self) -> Iterator[str]:
        return iter(self.places)

    def __len__(self) -> int:
        return len(self.places)


@dataclass(frozen=True)
class Bindings:
    """Rows of values for a task's symbols: an array for each one that varies, and `shared` for the others."""

    shared: Values
    columns: Mapping[str, NDArray[np.float64]] = field(default_factory=dict)
    rows: int = 1

    def row(self, row: int) -> Values:
        if not self.columns:
            return self.shared
        return {**self.shared, **{name: column.item(row) for name, column in self.columns.items()}}

    def taken(self, rows: Sequence[int]) -> "Bindings":
        if len(rows) == self.rows and rows == range(self.rows):
            return self
        chosen = slice(rows.start, rows.stop) if isinstance(rows, range) else rows
        if isinstance(own := self.columns, ColumnTable):
            return Bindings(self.shared, ColumnTable(own.places, own.array[chosen]), len(rows))
        return Bindings(self.shared, {name: one[chosen] for name, one in self.columns.items()}, len(rows))

    def evaluate(self, expression: Expression) -> Any:
        """A number or, if it varies, an array. Each row has the bits and faults that it has alone."""
        if isinstance(expression, Symbol):
            column = self.columns.get(expression.name)
            return self.shared[expression.name] if column is None else column
        if isinstance(expression, Apply):
            return each_row(FUNCTIONS[expression.function], *map(self.evaluate, expression.arguments))
        return expression


@dataclass(frozen=True)
class Context:
    """What a run lends a runner."""

    stream: Callable[[int], tuple[int, str]] = lambda row: (0, "")
    """A row's seed, and the digest of its circuit and values."""
    folder: Path = Path()
    stem: Callable[[int], str] = lambda row: "arrays/0"
    """A row's files are saved under `folder` as this, then the output's name, the pass and a suffix."""
    tick: Callable[[float], None] = lambda fraction: None
    """Called often with the share of a row's work that is done. It may raise to stop the run."""
    budget: ResultBudget = field(default_factory=ResultBudget)
    is_final: bool = True
    """False for a step of a search, whose accuracy need not be checked."""
    size: int | None = None
    """A rung of the method's ladder, if not the planned one."""
    shrunk: float = 1.0
    """Where a run is to show a larger one's error: by what factor it is smaller. A cutoff rises too."""
    notes: Path | None = None
    """A folder for partial results. It outlasts a kill, and goes when the run is complete."""
    is_long: bool = False
    """Whether checkpoints are worth keeping there."""

    def only(self, row: int) -> "Context":
        """In which every row is this one."""
        return replace(self, stream=lambda _: self.stream(row), stem=lambda _: self.stem(row))

    def rng(self, row: int, label: object, name: str) -> np.random.Generator:
        """From a hash of all that the stream may depend on, so that near seeds give unrelated streams."""
        text = json.dumps([*self.stream(row), name, label])
        return np.random.default_rng(int.from_bytes(hashlib.sha256(text.encode()).digest(), "little"))


@dataclass(frozen=True)
class Answers:
    """To all of a task's requests, for one row."""

    outputs: Mapping[str, Answer]
    truncation: Truncation | None = None
    evolve_seconds: float = 0.0
    """Without the time spent compiling, like `measure_seconds`."""
    measure_seconds: float = 0.0
    ground_state: GroundStateSearch | None = None
    reached: int | None = None
    """The largest bond, or the most terms, that an approximate method held."""
    cutoff: float | None = None
    """Where it rose above the stated one."""


@dataclass(frozen=True)
class AnswerColumns:
    """Exact numbers for all of a task's requests, for many rows."""

    outputs: Mapping[str, NDArray[np.float64]]
    """By row, pass of the snapshot and position."""
    evolve_seconds: float
    measure_seconds: float


@dataclass(frozen=True)
class Gradient:
    """With a row for each binding."""

    values: NDArray[np.float64]
    """The expectation of each observable."""
    derivatives: NDArray[np.float64]
    """Of the observables' weighted sum, by each symbol."""
    method: Literal["adjoint", "parameter-shift", "finite-difference"]


class Runner(ABC):
    """A method on a device. It keeps kernels and buffers from one call to the next."""

    def __init__(self, settings: Settings, device: Device) -> None:
        self.settings, self.device = settings, device

    @abstractmethod
    def answer(self, task: Task, values: Values, row: int, context: Context) -> Answers: ...

    def run(self, task: Task, bindings: Bindings, context: Context) -> Iterator[Answers]:
        """The answers for each row in turn."""
        for row in range(bindings.rows):
            yield self.answer(task, bindings.row(row), row, context)

    def do_share(self, task: Task, values: Values, context: Context, share: tuple[int, int]) -> None:  # noqa: B027
        """Put the k-th of n shares of the work in `context.notes`, for `answer` to find."""

    def has_columns(self, task: Task) -> bool:
        """Whether `columns` can answer the task."""
        return False

    def columns(self, task: Task, bindings: Bindings, context: Context) -> AnswerColumns:
        """The numbers that `run` gives, with no work for each row in Python."""
        raise NotImplementedError

    def means(self, task: Task, bindings: Bindings, context: Context) -> NDArray[np.float64]:
        """For each row, the last numbers of the task's one expectation."""
        (name,) = task.requests
        if self.has_columns(task):
            return self.columns(task, bindings, context).outputs[name][:, -1]
        return np.array([one.outputs[name].values[-1] for one in self.run(task, bindings, context)])

    def gradient(
        self,
        task: Task,
        bindings: Bindings,
        context: Context,
        weights: NDArray[np.float64],
        symbols: Sequence[str],
    ) -> Gradient:
        """Differentiate the sum of the observables of the task's one expectation, each times its weight.

        `weights` has a row for each binding.
        """
        rows = [
            self.gradient_at(task, bindings.row(row), context.only(row), weights[row], symbols)
            for row in range(bindings.rows)
        ]
        values, derivatives = (
            np.array([one.values for one in rows]),
            np.array([one.derivatives for one in rows]),
        )
        return Gradient(values, derivatives, rows[0].method)

    def gradient_at(
        self,
        task: Task,
        values: Values,
        context: Context,
        weights: NDArray[np.float64],
        symbols: Sequence[str],
    ) -> Gradient:
        """For one row, and with no axis for rows. All its runs draw alike, so that sampling errors cancel."""
        (request,) = task.requests.values()
        assert isinstance(request, Expectation)
        into = Derivatives(symbols, partial(evaluate, values=values))
        means = partial(self.means, context=context)
        centre = means(task, Bindings(values))[0]
        is_exact = allows_shifts(task.circuit, into.symbols)
        step = _DIFFERENCE_STEP[self.settings.precision]
        circuit, moves = shifted(task.circuit, into.symbols) if is_exact else (task.circuit, [])
        moves = moves if is_exact else differences(into.symbols, values, step)
        start = {**dict.fromkeys((move.symbol for move in moves), 0.0), **values}
        for first in range(0, len(moves), _MOVES_AT_ONCE):
            some = moves[first : first + _MOVES_AT_ONCE]
            owners = np.repeat(np.arange(len(some)), [len(move.shifts) for move in some])
            shifts = np.concatenate([move.shifts for move in some])
            columns = {
                move.symbol: start[move.symbol] + shifts * (owners == k) for k, move in enumerate(some)
            }
            sums = (means(task.on(circuit), Bindings(start, columns, len(shifts))) * weights).sum(axis=1)
            for number, move in enumerate(some):
                into.add(move.expression, float(move.factors @ sums[owners == number]))
        if is_exact and any(depends_on(formula, into.symbols) for formula in request.formulas):
            into.add_coefficients(request, means(task.term_by_term, Bindings(values))[0], weights)
        return Gradient(centre, into.totals(), "parameter-shift" if is_exact else "finite-difference")

    @property
    def compile_seconds(self) -> float:
        """Time spent so far on compiling."""
        return 0.0

    def trim(self) -> None:  # noqa: B027
        """Give back a batch's buffers, and keep the kernels."""

    def close(self) -> None:  # noqa: B027
        """Give back every buffer."""
