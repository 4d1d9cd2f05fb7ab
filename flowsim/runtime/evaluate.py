"""`flowsim.evaluate`: a config's outputs at rows of values, as arrays. It keeps no archive."""

import json
import os
import pickle
import time
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial
from typing import Any, cast

from numpy.typing import ArrayLike, NDArray

from flowsim.circuit.expression import evaluate as evaluate_expression
from flowsim.circuit.formula import finite
from flowsim.circuit.io.sources import InputFile
from flowsim.codes import Code
from flowsim.config.experiment import SAVED_CIRCUIT, Experiment, load_experiment
from flowsim.config.findings import quoted
from flowsim.config.point import Point
from flowsim.config.seed_digest import SeedDigest
from flowsim.errors import BudgetError, ConfigError, RunError
from flowsim.methods.runner import Bindings, Context
from flowsim.outputs.tables import ResultBudget
from flowsim.planner.experiment import PlannedPoint, plan_experiment, signature
from flowsim.planner.overheads import RUNTIME
from flowsim.records.text import MIB
from flowsim.runtime.arrays import ResultRows, Rows, as_array
from flowsim.runtime.evaluator import Evaluator
from flowsim.runtime.point_runner import PointRunner, make_room_for_text, result_of
from flowsim.runtime.resources import Resources

_KEPT_CONFIGS = 8
_KEPT_BYTES = 64 * MIB
"""A plan that allocates more is made anew for each call, and gives its memory back after it."""


class Loaded:
    """A config that has been read, with the plans and runners of the calls on it."""

    def __init__(self, experiment: Experiment) -> None:
        self.experiment, self.resources = experiment, Resources()
        self.is_large = False
        self._plans: dict[Hashable, list[PlannedPoint]] = {}
        self._hashes = {file: file.sha256 for file in (*experiment.written, *experiment.inputs.values())}

    def planned(self, key: Hashable, plan: Callable[[], list[PlannedPoint]]) -> list[PlannedPoint]:
        if key not in self._plans:
            self._plans[key] = plan()
            rows = (row for sizing in {one.sizing for one in self._plans[key]} for row in sizing.allocations)
            own = (row.bytes for row in rows if not row.estimate and row.name != RUNTIME)
            self.is_large = self.is_large or max(own) > _KEPT_BYTES
        return self._plans[key]

    def release(self) -> None:
        self.resources.close()
        self._plans, self.is_large = {}, False

    def is_current(self) -> bool:
        """Whether its files still hold what was read. The JSON of a Qiskit circuit is no file."""
        on_disk = (file for file in self._hashes if file.path.name != SAVED_CIRCUIT or file.path.exists())
        try:
            return all(InputFile(file.path).sha256 == self._hashes[file] for file in on_disk)
        except OSError:
            return False


_kept: dict[Hashable, Loaded] = {}
if hasattr(os, "register_at_fork"):
    # A child has none of the threads that the runners started.
    os.register_at_fork(after_in_child=_kept.clear)


@contextmanager
def _loaded(source: Any, identity: object, load: Callable[[], Experiment]) -> Iterator[Loaded]:
    """Taken out of the cache while in use, so that no two threads share one."""
    key: Hashable = source if isinstance(source, Experiment) else None
    with suppress(pickle.PicklingError, TypeError, AttributeError):
        key = key or pickle.dumps((source, identity, os.getcwd()))  # noqa: PTH109
    loaded = _kept.pop(key, None)
    if loaded and key is not source and not loaded.is_current():
        loaded.release()
        loaded = None
    loaded = loaded or Loaded(load())
    try:
        yield loaded
    finally:
        if key is None or _kept.setdefault(key, loaded) is not loaded or loaded.is_large:
            loaded.release()
        for oldest in list(_kept)[:-_KEPT_CONFIGS]:
            if dropped := _kept.pop(oldest, None):
                dropped.release()


def evaluate(source: Any, bindings: Mapping[str, ArrayLike], overrides: Sequence[str]) -> ResultRows:
    """`source` is a path, a mapping or an experiment."""
    arrays = {name: as_array(name, values) for name, values in bindings.items()}
    is_loaded, overrides = isinstance(source, Experiment), [*overrides, "expect=null"]
    load = (lambda: source) if is_loaded else partial(_load_for_rows, source, overrides, arrays)
    with _loaded(
        source, (overrides, [(name, one.shape[1:]) for name, one in arrays.items()]), load
    ) as loaded:
        experiment, point = loaded.experiment, loaded.experiment.points[0]
        if not arrays and (point.objective or len(experiment.points) > 1):
            return _at_points(loaded)
        if len(experiment.points) > 1:
            message = (
                f"the config sweeps {quoted(point.settings)}, so the bindings would not be its only rows"
            )
            raise ConfigError.of(
                Code.USAGE, message, help='bind those keys too, or pass `{"sweep": None}` as an override'
            )
        rows = Rows(arrays, experiment.symbols)
        if not point.objective and (columns := rows.columns(experiment.bindable)) is not None:
            return _at_bindings(loaded, Bindings(point.values, columns, rows.count))
        if is_loaded:
            message = (
                "a loaded experiment can be bound only in its angles and coefficients, and has no search"
            )
            raise ConfigError.of(Code.USAGE, message, help="pass the config itself")
        overrides = [*experiment.overrides, f"sweep={json.dumps(rows.settings())}"]
    with _loaded(source, overrides, partial(load_experiment, source, overrides)) as loaded:
        return _at_points(loaded)


def _load_for_rows(source: Any, overrides: list[str], arrays: Mapping[str, NDArray[Any]]) -> Experiment:
    """With the first row's values, which need no others in the config. A bound parameter ends any search."""
    symbols: Mapping[str, str | tuple[str, ...]] = {}
    if any(array.ndim == 1 for array in arrays.values()):
        with suppress(ConfigError):
            symbols = load_experiment(source, overrides).symbols
    first = Rows(arrays, symbols).settings(1)[0]
    overrides = [*overrides, *(f"{name}={json.dumps(value)}" for name, value in first.items())]
    experiment = load_experiment(source, overrides)
    objective = experiment.points[0].objective
    if objective and any(name.partition("[")[0] in arrays for name in objective.over):
        return load_experiment(source, [*overrides, "minimize=null", "maximize=null"])
    return experiment


def _at_points(loaded: Loaded) -> ResultRows:
    points = loaded.experiment.points
    planned = loaded.planned(None, lambda: plan_experiment(points))
    runner, clock = PointRunner(loaded.resources), _clock(points[0])
    with ResultRows(points, planned) as collection:
        for one in planned:
            collection.add(runner.run(one, collection.folder, clock))
    return collection


def _at_bindings(loaded: Loaded, bindings: Bindings) -> ResultRows:
    """Rows that the methods tell apart, as Clifford angles from others, have plans of their own."""
    point = loaded.experiment.points[0]
    repeats = 1 << bindings.rows.bit_length() - 1

    def planned(row: int, key: Hashable) -> PlannedPoint:
        own = replace(point, values=bindings.row(row))
        return loaded.planned((repeats, key), lambda: plan_experiment([own], repeats=repeats))[0]

    groups: dict[Hashable, Sequence[int]] = {None: range(bindings.rows)}
    if (first := planned(0, None)).depends_on_values:
        groups = defaultdict(list)
        for row in range(bindings.rows):
            cast(list[int], groups[signature(point, bindings.row(row))]).append(row)
    plans = [planned(rows[0], key) if key else first for key, rows in groups.items()]
    with ResultRows([point] * bindings.rows, plans) as collection:
        for own, rows in zip(plans, groups.values(), strict=True):
            _run_rows(
                loaded.resources, own, bindings.taken(rows) if plans[1:] else bindings, rows, collection
            )
    return collection


def _run_rows(
    resources: Resources,
    planned: PlannedPoint,
    bindings: Bindings,
    rows: Sequence[int],
    collection: ResultRows,
) -> None:
    point, sizing, done = planned.point, planned.sizing, 0

    def stream(row: int) -> tuple[int, str]:
        """Also refuses a row at which an angle has no value."""
        values = bindings.row(row)
        try:
            return point.seed, cast(SeedDigest, point.digest).digest(
                lambda angle: finite(evaluate_expression(angle, values))
            )
        except (ArithmeticError, ValueError, ConfigError) as error:
            cause = error.diagnostics[0].message if isinstance(error, ConfigError) else error
            message = f"in row {rows[row]} of the bindings, an angle has no value: {cause}"
            raise ConfigError.of(Code.EXPRESSION, message, point.place, "leave that row out") from None

    budget = ResultBudget(sizing.results_room)
    context = Context(stream, collection.folder, lambda row: str(rows[row]), _clock(point), budget)
    with resources.opened(sizing) as runners:
        evaluator = Evaluator(point, sizing, runners, context, bindings.rows)
        try:
            for answers in evaluator.answers(bindings):
                make_room_for_text(
                    answers, sizing, budget, resources.close if done + 1 == len(rows) else lambda: None
                )
                outputs = evaluator.outputs(answers, bindings.row(done))
                collection.add(
                    result_of(
                        planned.plan, index=rows[done], outputs=outputs, truncation=evaluator.truncation
                    )
                )
                done += 1
        except (ArithmeticError, ValueError, RunError) as fault:
            stream(done)
            if isinstance(fault, RunError):
                raise RunError(
                    *(replace(one, message=f"row {rows[done]}: {one.message}") for one in fault.diagnostics)
                ) from None
            message = f"in row {rows[done]} of the bindings, a coefficient has no value: {fault}"
            if any(request.formulas for request in point.outputs.values()):
                raise ConfigError.of(Code.EXPRESSION, message, point.place, "leave that row out") from fault
            raise


def _clock(point: Point) -> Callable[[float], None]:
    """A tick that holds the call to `budget.time`."""
    if (seconds := point.budget.seconds) is None:
        return lambda fraction: None
    due = time.monotonic() + seconds

    def tick(fraction: float) -> None:
        if time.monotonic() > due:
            message = f"the time budget of {seconds:g} s ran out"
            raise BudgetError.of(Code.TIME, message, help="raise `budget.time`, or bind fewer rows at once")

    return tick
