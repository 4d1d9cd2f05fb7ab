"""Arrays in and out of `flowsim.evaluate`: its bindings as rows, and its outputs as columns."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from itertools import accumulate, pairwise
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from flowsim.circuit.io.state_files import is_chain
from flowsim.codes import Code
from flowsim.config.points import Points
from flowsim.errors import BudgetError, ConfigError
from flowsim.methods.runner import ColumnTable
from flowsim.outputs.registry import KINDS
from flowsim.outputs.tables import text_bytes
from flowsim.planner.experiment import PlannedPoint
from flowsim.planner.sizing import Sizing
from flowsim.records.results import ACCURACIES, Accuracy, PointResult
from flowsim.records.text import format_bytes
from flowsim.runtime.checks import Judgement, judge, may_have_findings

_NUMBER_BYTES = 48
"""A number in a list, and then in an array."""


def as_array(name: str, values: ArrayLike) -> NDArray[Any]:
    try:
        array = np.asarray(values)
    except ValueError:
        array = np.array(None)
    if array.dtype.kind not in "iufUb" or array.ndim > 2 or not array.size:
        message = (
            f"the binding of `{name}` is not a real number, a row of them, or a table with a list in each row"
        )
        raise ConfigError.of(Code.USAGE, message, help="give an array with one or more rows")
    with np.errstate(over="ignore", invalid="ignore"):
        is_suspect = array.dtype.kind == "f" and not np.isfinite(np.einsum("k->", array.ravel()))
    if is_suspect and not (is_finite := np.isfinite(array)).all():
        message = (
            f"the binding of `{name}` is not finite in row {np.argwhere(~np.atleast_1d(is_finite))[0, 0]}"
        )
        raise ConfigError.of(Code.USAGE, message, help="leave that row out")
    return array


class Rows:
    """Bindings with a leading axis each. One number, or one list of a list parameter, fills all rows."""

    def __init__(
        self, arrays: Mapping[str, NDArray[Any]], symbols: Mapping[str, str | tuple[str, ...]]
    ) -> None:
        self._symbols = symbols
        self._arrays = {
            name: array[None] if array.ndim == isinstance(symbols.get(name), tuple) else array
            for name, array in arrays.items()
        }
        lengths = {name: len(np.atleast_1d(array)) for name, array in self._arrays.items()}
        self.count = max(lengths.values(), default=1)
        for name, array in self._arrays.items():
            if lengths[name] not in (1, self.count):
                longest = max(lengths, key=lengths.__getitem__)
                message = f"`{name}` is bound in {lengths[name]:,} rows, but `{longest}` in {self.count:,}"
                raise ConfigError.of(
                    Code.USAGE, message, help="for a grid, flatten the arrays of `numpy.meshgrid`"
                )
            if lengths[name] < self.count or not array.ndim:
                self._arrays[name] = np.broadcast_to(array, (self.count, *array.shape[1:]))

    def settings(self, count: int | None = None) -> list[dict[str, Any]]:
        """The first rows, or all, as the points of a sweep."""
        lists = {name: array[:count].tolist() for name, array in self._arrays.items()}
        return [{name: own[row] for name, own in lists.items()} for row in range(count or self.count)]

    def columns(self, bindable: frozenset[str]) -> Mapping[str, NDArray[np.float64]] | None:
        """An array for each symbol. None if a binding does more than give values to such symbols."""
        tables = []
        for name, array in self._arrays.items():
            own = self._symbols.get(name, "")
            symbols, shape = ((own,), ()) if isinstance(own, str) else (own, (len(own),))
            if array.dtype.kind not in "iuf" or array.shape[1:] != shape or not bindable.issuperset(symbols):
                return None
            table = array.reshape(self.count, -1).astype(np.float64, copy=False)
            tables.append(ColumnTable({symbol: place for place, symbol in enumerate(symbols)}, table))
        return tables[0] if len(tables) == 1 else dict(item for table in tables for item in table.items())


@dataclass(frozen=True)
class Column:
    """One output, with a row for each binding."""

    value: NDArray[Any]
    """Numbers; or objects, where a row is a mapping by bitstring or rows differ in shape."""
    accuracy: Accuracy
    """That of the least accurate row."""
    stderr: NDArray[Any] | None
    error: NDArray[Any] | None
    method: str
    """If rows took different methods, their names with commas between."""
    kind: str
    gradient: dict[str, NDArray[np.float64]] | None = None
    """For each parameter that was asked for, the derivatives of an expectation of one number."""


class Columns(dict[str, Column]):
    """The outputs by name. After a search, `optimum` has an array for each of its parameters."""

    optimum: dict[str, NDArray[np.float64]]


class ResultRows(ExitStack):
    """Gathers rows, within the room that their plans leave for results. Saved states are read back."""

    def __init__(self, points: Points, planned: Sequence[PlannedPoint]) -> None:
        super().__init__()
        sizings = {one.sizing for one in planned}
        self.judgement = Judgement(
            warnings=list(dict.fromkeys(w for one in planned for w in one.plan.warnings))
        )
        self.folder = Path()
        if any(request.reads.whole_state for one in sizings for request in one.point.outputs.values()):
            self.folder = Path(self.enter_context(TemporaryDirectory(prefix="flowsim-")))
        self._points, self._room, self._size = points, min(one.results_room for one in sizings), 0
        self._fields: dict[str, tuple[dict[int, Any], ...]] = defaultdict(lambda: ({}, {}, {}))
        self._labels: dict[str, dict[tuple[Any, ...], None]] = defaultdict(dict)
        self.optima: dict[int | None, Any] = {}
        self._blocks: list[tuple[Sequence[int], Mapping[str, NDArray[np.float64]]]] = []
        self._count = 0
        self.gradients: dict[str, dict[str, NDArray[np.float64]]] = {}

    def add_columns(
        self, rows: Sequence[int], values: Mapping[str, NDArray[np.float64]], sizing: Sizing
    ) -> None:
        """Exact numbers."""
        for own in sizing.workloads:
            for name in own.outputs:
                self._labels[name]["exact", own.method.name, sizing.point.outputs[name].key] = None
        self._blocks.append((rows, values))
        self.hold(2 * sum(own.nbytes for own in values.values()), len(rows))

    def add(self, result: PointResult) -> None:
        if may_have_findings(result):
            judge(self._points, [result], self.judgement, expect=False)
        if result.optimum:
            self.optima[result.index] = result.optimum
        for name, output in result.outputs.items():
            self._labels[name][output.accuracy, output.method, output.kind] = None
            value = output.value
            if output.is_matrix() and KINDS[output.kind or ""].number == "complex":
                value = (np.array(value) @ [1, 1j]).tolist()
            for rows, item in zip(self._fields[name], (value, output.stderr, output.error), strict=True):
                if item is not None:
                    rows[result.index] = self._kept(item, output.kind)
        self.hold(0, 1)

    def hold(self, size: int, rows: int = 0) -> None:
        """Count the bytes of so many more rows. Raises BudgetError if all rows together will not fit."""
        self._size, self._count = self._size + size, self._count + rows
        if (need := self._size * len(self._points) // (self._count or len(self._points))) > self._room:
            message = (
                f"the results of {len(self._points):,} rows need {format_bytes(need)} of host memory, "
                f"but only {format_bytes(self._room)} is left"
            )
            raise BudgetError.of(
                Code.MEMORY, message, help="bind fewer rows at once, or raise `budget.host_memory`"
            )

    def _kept(self, item: Any, kind: str | None) -> Any:
        if isinstance(item, list):
            return [self._kept(one, kind) for one in item]
        if isinstance(item, str):
            return self._state(self.folder / item)
        if not isinstance(item, dict):
            self._size += 3 * _NUMBER_BYTES
            return item
        self._size += text_bytes(len(item), len(next(iter(item), "")))
        return (
            {key: complex(*one) if isinstance(one, list) else one for key, one in item.items()}
            if KINDS[kind or ""].number == "complex"
            else item
        )

    def _state(self, path: Path) -> Any:
        """Stacking the rows takes a second copy."""
        self._size += 2 * path.stat().st_size
        if self._size > self._room:
            return None
        if is_chain(path):
            with np.load(path) as arrays:
                state = dict(arrays)
        else:
            state = np.load(path)
        path.unlink()
        return state

    def columns(self) -> Columns:
        columns = Columns()
        for name in dict.fromkeys([*self._points.like(0).outputs, *self._labels]):
            values, stderrs, errors = self._fields[name]
            accuracies, methods, kinds = zip(*self._labels[name], strict=True)
            blocks = [(rows, own[name]) for rows, own in self._blocks if name in own]
            if not (is_whole := not values and _are_whole(blocks, len(self._points))):
                values.update(pair for rows, own in blocks for pair in zip(rows, own.tolist(), strict=True))
            columns[name] = Column(
                np.concatenate([own for _, own in blocks]) if is_whole else self._stacked(values),
                max(accuracies, key=ACCURACIES.index),
                self._stacked(stderrs, values) if stderrs else None,
                self._stacked(errors, values) if errors else None,
                ", ".join(dict.fromkeys(methods)),
                kinds[0],
                self.gradients.get(name),
            )
        names = dict.fromkeys(name for optimum in self.optima.values() for name in optimum)
        columns.optimum = {
            name: self._stacked({row: own.get(name) for row, own in self.optima.items()}) for name in names
        }
        return columns

    def _stacked(self, rows: Mapping[Any, Any], like: Mapping[int, Any] | None = None) -> NDArray[Any]:
        """A row that has no errors gets zeros in the shape of its value."""
        items = [
            rows[row] if row in rows else like and _zeros(like.get(row)) for row in range(len(self._points))
        ]
        try:
            return np.array(items)
        except ValueError:
            return np.fromiter(items, object)


def _are_whole(blocks: Sequence[tuple[Sequence[int], NDArray[np.float64]]], count: int) -> bool:
    """Whether they have one shape, and hold all rows in order."""
    ends = list(accumulate((len(rows) for rows, _ in blocks), initial=0))
    is_ordered = all(
        (rows[0], rows[-1] + 1) == pair for (rows, _), pair in zip(blocks, pairwise(ends), strict=True)
    )
    return is_ordered and ends[-1] == count and len({own.shape[1:] for _, own in blocks}) == 1


def _zeros(value: Any) -> Any:
    if isinstance(value, dict):
        return dict.fromkeys(value, 0.0)
    return list(map(_zeros, value)) if isinstance(value, list) else 0.0
