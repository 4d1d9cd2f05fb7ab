"""`flowsim.evaluate`: a config's outputs at rows of values, as arrays. It keeps no archive."""

import json
import os
import pickle
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial
from typing import Any, cast

from numpy.typing import ArrayLike, NDArray

from flowsim.circuit.io.sources import InputFile
from flowsim.codes import Code
from flowsim.config.experiment import Experiment, load_experiment
from flowsim.config.findings import quoted
from flowsim.config.point import Objective
from flowsim.config.points import Points
from flowsim.config.study import Study
from flowsim.errors import ConfigError, did_you_mean
from flowsim.methods.runner import BATCH, Bindings
from flowsim.outputs.expectation import Expectation
from flowsim.outputs.request import Request
from flowsim.planner.experiment import PlannedPoint, PlannedPoints, plan_experiment, signature
from flowsim.planner.overheads import RUNTIME
from flowsim.records.results import ResultColumns, Trace
from flowsim.records.text import MIB
from flowsim.runtime.arrays import ResultRows, Rows, as_array
from flowsim.runtime.bound_rows import BoundRows
from flowsim.runtime.point_runner import PointRunner, most_together
from flowsim.runtime.refining import TimeShare
from flowsim.runtime.resources import Resources
from flowsim.runtime.stopping import Deadline

_KEPT_CONFIGS = 8
_KEPT_BYTES = 64 * MIB
"""A plan that allocates more is made anew for each call, and gives its memory back after it."""


class Loaded:
    """A config that has been read, with the plans and runners of the calls on it."""

    def __init__(self, experiment: Experiment) -> None:
        self.experiment, self.resources = experiment, Resources()
        self.is_large = self.has_large_batch = False
        self._plans: dict[Hashable, PlannedPoints] = {}
        self._hashes = {file: file.sha256 for file in (*experiment.written, *experiment.inputs.values())}

    def planned(self, key: Hashable, plan: Callable[[], PlannedPoints], deadline: Deadline) -> PlannedPoints:
        if key not in self._plans:
            with deadline.reporting_late_plans(), deadline.planning():
                self._plans[key] = plan()
            rows = (row for model in self._plans[key].models for row in model.sizing.allocations)
            own = (row.bytes for row in rows if not row.estimate and row.name not in (RUNTIME, BATCH))
            self.is_large = self.is_large or max(own) > _KEPT_BYTES
            pools = (
                one.estimate.settings.batch.pool
                for model in self._plans[key].models
                for one in model.sizing.workloads
            )
            self.has_large_batch = self.has_large_batch or max(pools) > _KEPT_BYTES
        return self._plans[key]

    def release(self) -> None:
        self.resources.close()
        self._plans, self.is_large = {}, False

    def is_current(self) -> bool:
        """Whether its files still hold what was read."""
        on_disk = (file for file in self._hashes if file.is_on_disk)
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
        if loaded.has_large_batch:
            loaded.resources.trim()
        if loaded.is_large:
            loaded.release()
        if key is None or _kept.setdefault(key, loaded) is not loaded:
            loaded.release()
        for oldest in list(_kept)[:-_KEPT_CONFIGS]:
            if dropped := _kept.pop(oldest, None):
                dropped.release()


def evaluate(
    source: Any,
    bindings: Mapping[str, ArrayLike],
    overrides: Sequence[str],
    gradient: Sequence[str] = (),
    seed: int | None = None,
) -> ResultRows:
    """`source` is a path, a mapping or an experiment. `gradient` names parameters.

    A `seed` gives other shots and trajectories than the config's would, and nothing is read or planned anew.
    """
    if isinstance(source, Study):
        raise ConfigError.of(Code.USAGE, "a study needs an archive for its steps", help="call `flowsim.run`")
    arrays = {name: as_array(name, values) for name, values in bindings.items()}
    is_loaded, overrides = isinstance(source, Experiment), [*overrides, "expect=null"]
    load = (lambda: source) if is_loaded else partial(_load_for_rows, source, overrides, arrays)
    with _loaded(
        source, (overrides, [(name, one.shape[1:]) for name, one in arrays.items()]), load
    ) as loaded:
        experiment, point = loaded.experiment, loaded.experiment.points[0]
        over = _symbols_for(gradient, experiment)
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
            return _at_bindings(loaded, Bindings(point.values, columns, rows.count), over, seed)
        if over:
            message = "a gradient needs bindings that change only angles and coefficients"
            raise ConfigError.of(
                Code.USAGE, message, help="pass the other keys as overrides, in a call for each value"
            )
        if is_loaded:
            message = (
                "a loaded experiment can be bound only in its angles and coefficients, and has no search"
            )
            raise ConfigError.of(Code.USAGE, message, help="pass the config itself")
        overrides = [
            *experiment.overrides,
            f"sweep={json.dumps(rows.settings())}",
            *[f"seed={seed}"] * (seed is not None),
        ]
    with _loaded(source, overrides, partial(load_experiment, source, overrides)) as loaded:
        return _at_points(loaded)


def _symbols_for(gradient: Sequence[str], experiment: Experiment) -> dict[str, str | tuple[str, ...]]:
    """Those of each parameter, if there can be derivatives by them."""
    if not gradient:
        return {}
    point = experiment.points[0]
    if point.objective or len(experiment.points) > 1:
        message = "a gradient is taken at bindings, but the config has a sweep or a search"
        raise ConfigError.of(Code.USAGE, message, help="set that key to None in the overrides")
    if not any(map(_is_one_expectation, point.outputs.values())):
        message = "a gradient needs an `expectation` of one number, with no `at`"
        raise ConfigError.of(Code.USAGE, message, point.place, "add such an output")
    for name in gradient:
        if (own := experiment.symbols.get(name)) is None:
            help = did_you_mean(name, experiment.symbols) or "name keys of `parameters`"
            raise ConfigError.of(Code.UNKNOWN_NAME, f"there is no parameter `{name}`", help=help)
        if not experiment.bindable.issuperset([own] if isinstance(own, str) else own):
            message = f"`{name}` is defined from others, or stands elsewhere than in angles and coefficients"
            raise ConfigError.of(Code.USAGE, message, help="leave it out of `gradient`")
    return {name: experiment.symbols[name] for name in gradient}


def _is_one_expectation(request: Request) -> bool:
    return isinstance(request, Expectation) and request.at is None and request.length is None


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
    deadline = Deadline.of(points := loaded.experiment.points)
    planned = loaded.planned(None, lambda: plan_experiment(points), deadline)
    runner, clock = PointRunner(loaded.resources), partial(_tick, deadline)
    runner.share_time(deadline.ends_at, len(points))
    with ResultRows(points, planned.models) as collection:
        for model, indices in planned.by_plan(range(len(points))):
            count = most_together(model.point)
            for some in (indices[start : start + count] for start in range(0, len(indices), count)):
                if not some[1:]:
                    trace = Trace(start=collection.optima.get(points.like(some[0]).previous))
                    collection.add(runner.run(planned[some[0]], collection.folder, clock, trace))
                    continue
                for found in runner.run_together(planned, some, collection.folder, clock):
                    if isinstance(found, ResultColumns):
                        collection.add_columns(some, found.values, model.sizing)
                    else:
                        collection.add(found)
    return collection


def _at_bindings(
    loaded: Loaded, bindings: Bindings, over: Mapping[str, str | tuple[str, ...]], seed: int | None
) -> ResultRows:
    """Rows that the methods tell apart, as Clifford angles from others, have plans of their own."""
    point, every = loaded.experiment.points[0], range(bindings.rows)
    repeats, deadline = 1 << bindings.rows.bit_length() - 1, Deadline(point.budget.seconds)
    clock, share = partial(_tick, deadline), TimeShare(deadline.ends_at, bindings.rows)

    def planned(row: int, key: Hashable, **changes: Any) -> PlannedPoint:
        def plan() -> PlannedPoints:
            return plan_experiment([replace(point, values=bindings.row(row), **changes)], repeats=repeats)

        return loaded.planned((repeats, key), plan, deadline).models[0]

    sloped = {
        name: planned(
            0,
            (name, *over),
            outputs={name: request},
            objective=Objective(name, over, optimizer="l-bfgs-b", is_search=False),
        )
        for name, request in point.outputs.items()
        if over and _is_one_expectation(request)
    }
    groups: dict[Hashable, Sequence[int]] = {None: every}
    if (first := planned(0, None)).depends_on_values:
        groups = defaultdict(list)
        for row in every:
            cast(list[int], groups[signature(point, bindings.row(row))]).append(row)
    plans = [planned(rows[0], key) if key else first for key, rows in groups.items()]
    with ResultRows(Points.repeating(point, bindings.rows), [*plans, *sloped.values()]) as collection:
        known = [
            BoundRows(loaded.resources, own, bindings, every, collection, clock, share, seed).differentiate(
                name
            )
            for name, own in sloped.items()
        ]
        if len(known) == len(point.outputs) and all(known):
            for own, values in zip(sloped.values(), known, strict=True):
                collection.add_columns(every, values, own.sizing)
            return collection
        for own, rows in zip(plans, groups.values(), strict=True):
            BoundRows(loaded.resources, own, bindings.taken(rows), rows, collection, clock, share, seed).run()
    return collection


def _tick(deadline: Deadline, _: float) -> None:
    if deadline.has_passed:
        raise deadline.missed("", "raise `budget.time`, or bind fewer rows at once")
