"""What an open method is given, and what it gives back."""

import hashlib
import json
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from flowsim.circuit.expression import Values
from flowsim.circuit.flow import flow_of
from flowsim.circuit.operations import Circuit
from flowsim.circuit.pauli import PauliSum
from flowsim.devices.device import Device
from flowsim.methods.gradients.calculus import Derivatives, depends_on
from flowsim.methods.gradients.shifts import allows_shifts, differences, shifted
from flowsim.outputs.expectation import Expectation
from flowsim.outputs.request import Answer, Reads, Request
from flowsim.outputs.tables import ResultBudget
from flowsim.records.results import Truncation
from flowsim.records.settings import EngineName, Precision

_DIFFERENCE_STEP: dict[Precision, float] = {"double": 1e-5, "single": 5e-3}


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
        if name not in self._narrowed:
            self._narrowed[name] = replace(self, requests={name: self.requests[name]})
        return self._narrowed[name]

    @cached_property
    def _narrowed(self) -> dict[str, "Task"]:
        return {}

    @cached_property
    def reads(self) -> list[Reads]:
        return [request.reads for request in self.requests.values()]

    @cached_property
    def moments(self) -> list[tuple[int, list[Reads]]]:
        """For each snapshot that is read, and the end: how often it is passed, and what is read there."""
        found: dict[str | None, list[Reads]] = defaultdict(list)
        for request in self.requests.values():
            found[request.at].append(request.reads)
        return [(flow_of(self.circuit).snapshots.get(at or "", 1), own) for at, own in found.items()]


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
    ranks: int = 1
    repeats: int = 1
    """How often each task is expected to run. It may change the time taken, never a result."""
    trajectories: int = 1000
    differentiated: str | None = None
    """The output whose gradient a search will ask for."""
    held_states: int = 1
    """How many states may exist at once: the live one, held branches and a gradient's."""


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
        return Bindings(self.shared, {name: column[rows] for name, column in self.columns.items()}, len(rows))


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


@dataclass(frozen=True)
class Gradient:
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

    def gradient(
        self,
        task: Task,
        values: Values,
        context: Context,
        weights: NDArray[np.float64],
        symbols: Sequence[str],
    ) -> Gradient:
        """Differentiate the sum of the observables of the task's one expectation, each times its weight."""
        ((name, request),) = task.requests.items()
        assert isinstance(request, Expectation)
        into = Derivatives(symbols, values)
        # All runs draw the same numbers, so that sampling errors cancel in their differences.
        alike = replace(context, stream=lambda _: context.stream(0))

        def means(task: Task, bindings: Bindings) -> NDArray[np.float64]:
            return np.array([one.outputs[name].values[0] for one in self.run(task, bindings, alike)])

        centre = means(task, Bindings(values))[0]
        is_exact = allows_shifts(task.circuit, into.symbols)
        step = _DIFFERENCE_STEP[self.settings.precision]
        circuit, moves = shifted(task.circuit, into.symbols) if is_exact else (task.circuit, [])
        moves = moves if is_exact else differences(into.symbols, values, step)
        start = {**dict.fromkeys((move.symbol for move in moves), 0.0), **values}
        moved = replace(task, circuit=circuit)
        for symbol, expression, shifts, factors in moves:
            rows = means(moved, Bindings(start, {symbol: start[symbol] + shifts}, len(shifts)))
            into.add(expression, float(factors @ [float(weights @ row) for row in rows]))
        if is_exact and any(depends_on(formula, into.symbols) for formula in request.formulas):
            strings = (string for observable in request.observables for string in observable.strings)
            each = replace(request, observables=tuple(PauliSum((one,), (1.0,)) for one in strings))
            into.add_coefficients(
                request, means(replace(task, requests={name: each}), Bindings(values))[0], weights
            )
        return Gradient(centre, into.totals, "parameter-shift" if is_exact else "finite-difference")

    @property
    def compile_seconds(self) -> float:
        """Time spent so far on compiling."""
        return 0.0

    def close(self) -> None:  # noqa: B027
        """Give back every buffer."""
