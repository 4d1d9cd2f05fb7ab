"""Compares two runs: their configs, their environments, and their results as far as rounding allows."""

import json
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from itertools import chain
from typing import Any

import numpy as np

from flowsim.archive.reader import Archive
from flowsim.archive.sources import INPUTS
from flowsim.archive.study import AnyArchive, experiments_of
from flowsim.config.build.sweep import TAKEN
from flowsim.config.point import Point
from flowsim.methods.registry import METHODS
from flowsim.outputs.registry import KINDS
from flowsim.outputs.request import Allowance, Request
from flowsim.records.results import Entry, Output, PointResult
from flowsim.records.settings import DEFAULT_TOLERANCE, Precision

FALSE_ALARM = 1e-6
"""The chance that the sampled outputs of two sound runs are called different, over a whole archive."""
OPTIMUM_TOLERANCE: dict[Precision, float] = {"double": 1e-3, "single": 3e-2}
"""Searches end at slightly different places. The objective is flat there, so it gets the square of this."""


@dataclass(frozen=True)
class Mismatch:
    point: int
    output: str | None
    message: str
    step: str | None = None


@dataclass
class Comparison:
    identical: bool = True
    """Every number is the same, bit for bit."""
    outputs: int = 0
    """How many were compared."""
    largest_difference: float = 0.0
    """Among the values that are not sampled."""
    mismatches: list[Mismatch] = field(default_factory=list)


def compare_results(first: AnyArchive, second: AnyArchive, bit_for_bit: bool = False) -> Comparison:
    """Steps are paired by their names, and points by their sweep values."""
    ours, theirs, whole = experiments_of(first), experiments_of(second), Comparison()
    for step in {**ours, **theirs}:
        if step in ours and step in theirs:
            own = _Comparer(ours[step], theirs[step], bit_for_bit).compare()
        else:
            what = "has no steps" if step is None else "has it"
            own = Comparison(
                False,
                mismatches=[
                    Mismatch(0, None, f"only the {'first' if step in ours else 'second'} run {what}")
                ],
            )
        where = f"step `{step}`: " * bool(step)
        whole.mismatches += [replace(one, message=where + one.message, step=step) for one in own.mismatches]
        whole.identical, whole.outputs = whole.identical and own.identical, whole.outputs + own.outputs
        whole.largest_difference = max(whole.largest_difference, own.largest_difference)
    return whole


class _Comparer:
    def __init__(self, first: Archive, second: Archive, bit_for_bit: bool) -> None:
        self.archives = first, second
        self.bit_for_bit = bit_for_bit
        self.comparison = Comparison()
        sweep = first.config.get("sweep")
        self._takes_optimum = isinstance(sweep, list) and any(
            TAKEN in row for row in sweep if isinstance(row, dict)
        )
        outputs = (output for point in first.points for output in point.outputs.values())
        self.sampled = max(1, sum(len(output.steps()) for output in outputs if output.accuracy != "exact"))

    def compare(self) -> Comparison:
        first, second = (archive.points for archive in self.archives)
        ours, theirs = _by_settings(first), _by_settings(second)
        unpaired = ((key, second[position]) for key, position in theirs.items() if key not in ours)
        others = zip(theirs, second, strict=True)
        for key, point in chain(zip(ours, first, strict=True), unpaired):
            if key in ours and key in theirs:
                # In a sweep of the same order, the other point is the next one.
                other_key, other = next(others, (None, None))
                misses = list(
                    self._point_misses(point, other if other and other_key == key else second[theirs[key]])
                )
            else:
                misses = [(None, f"only the {'first' if key in ours else 'second'} run has it")]
            for output, message in misses:
                self.comparison.identical = False
                self.comparison.mismatches.append(
                    Mismatch(point.index, output, f"{point.label()}: {message}")
                )
        if self.comparison.identical:
            self.comparison.mismatches += self._summary_misses()
        return self.comparison

    def _summary_misses(self) -> Iterator[Mismatch]:
        """Equal points must have equal summaries, but for the rounding of a fit."""
        first, second = self.archives
        stated = [archive.config.get("summaries") or {} for archive in self.archives]
        for name in first.summaries.keys() & second.summaries.keys():
            if stated[0].get(name) == stated[1].get(name):
                theirs = {repr(sorted(row.settings.items())): row for row in second.summaries[name]}
                for number, row in enumerate(first.summaries[name]):
                    other = theirs.get(repr(sorted(row.settings.items())), row)
                    one, two = (
                        [entry.value or 0.0 for entry in own.output().entries()] for own in (row, other)
                    )
                    if len(one) != len(two) or not np.allclose(one, two, rtol=1e-6, atol=1e-9):
                        self.comparison.identical = False
                        yield Mismatch(number, name, f"the summary `{name}` differs in row {number}")

    def _point_misses(self, ours: PointResult, theirs: PointResult) -> Iterator[tuple[str | None, str]]:
        if ours.status != theirs.status:
            yield None, f"it failed in the {'first' if ours.error else 'second'} run only"
            return
        if ours.optimum != theirs.optimum:
            self.comparison.identical = False
            if self.bit_for_bit:
                yield None, "the optimum is not the same"
        for name in {**ours.outputs, **theirs.outputs}:
            if name not in ours.outputs or name not in theirs.outputs:
                yield name, f"only the {'first' if name in ours.outputs else 'second'} run has `{name}`"
                continue
            self.comparison.outputs += 1
            pair = ours.outputs[name], theirs.outputs[name]
            if not self._are_identical(*pair):
                self.comparison.identical = False
                miss = next(self._output_misses(name, *pair, self._allowance(name, ours, theirs)), None)
                if miss or self.bit_for_bit:
                    yield name, miss or f"`{name}` is close, but not the same bit for bit"

    def _are_identical(self, ours: Output, theirs: Output) -> bool:
        if not ours.files() or len(ours.files()) != len(theirs.files()):
            return (ours.value, ours.stderr) == (theirs.value, theirs.stderr)
        first, second = self.archives
        return all(
            first.files.sha256(one) == second.files.sha256(other)
            for one, other in zip(ours.files(), theirs.files(), strict=True)
        )

    def _allowance(self, name: str, ours: PointResult, theirs: PointResult) -> Allowance:
        precision: Precision = "single" if "single" in (ours.precision, theirs.precision) else "double"
        methods = (METHODS.get(point.outputs[name].method or "") for point in (ours, theirs))
        tolerance = max([DEFAULT_TOLERANCE[precision], *(method.tolerance for method in methods if method)])
        config = self.archives[0].config
        if ours.optimum or self._takes_optimum:
            goal = config.get("minimize") or config.get("maximize")
            is_objective = isinstance(goal, dict) and goal.get("output") == name
            tolerance = OPTIMUM_TOLERANCE[precision] ** (2 if is_objective else 1)
        trajectories = ours.settings.get("trajectories", config.get("trajectories"))
        if not isinstance(trajectories, int) or trajectories < 1:
            trajectories = Point.trajectories
        arrays = [archive.files.array_file for archive in self.archives]
        return Allowance(tolerance, FALSE_ALARM / self.sampled, trajectories, arrays, self._note)

    def _output_misses(self, name: str, ours: Output, theirs: Output, allowance: Allowance) -> Iterator[str]:
        if [_shape(step) for step in ours.steps()] != [_shape(step) for step in theirs.steps()]:
            yield f"`{name}` has another shape"
            return
        for position, (one, other) in enumerate(zip(ours.steps(), theirs.steps(), strict=True)):
            for key, miss in KINDS.get(one.kind or "", Request).differences(one, other, allowance):
                yield f"{Entry(None if ours.at is None else position, key, None, None).label(name)} {miss}"

    def _note(self, distance: float) -> None:
        if np.isfinite(distance):
            self.comparison.largest_difference = max(self.comparison.largest_difference, distance)


def _shape(output: Output) -> object:
    return output.kind, len(output.value) if isinstance(output.value, list) else None


def _by_settings(points: Sequence[PointResult]) -> dict[tuple[str, int], int]:
    """Each point's position."""
    seen: Counter[str] = Counter()
    keyed = {}
    for position, point in enumerate(points):
        settings = json.dumps(point.settings, sort_keys=True)
        seen[settings] += 1
        keyed[settings, seen[settings]] = position
    return keyed


@dataclass(frozen=True)
class Change:
    """A dotted key and its two values. None: that archive has no such key."""

    key: str
    first: Any
    second: Any


@dataclass(frozen=True, kw_only=True)
class Diff:
    same: bool
    """The configs and inputs are equal and the results agree. The environment does not count."""
    config: list[Change]
    environment: list[Change]
    results: Comparison


def diff(first: AnyArchive, second: AnyArchive) -> Diff:
    config = changes(first.config, second.config) + changes(_input_hashes(first), _input_hashes(second))
    results = compare_results(first, second)
    return Diff(
        same=not config and not results.mismatches,
        config=config,
        environment=environment_changes(first, second),
        results=results,
    )


def environment_changes(first: AnyArchive, second: AnyArchive) -> list[Change]:
    return changes(_environment(first), _environment(second))


def changes(first: Mapping[str, Any], second: Mapping[str, Any]) -> list[Change]:
    """
    >>> changes({"a": {"b": 1}, "c": [0, 1]}, {"a": {}, "c": [0, 2]})
    [Change(key='a.b', first=1, second=None), Change(key='c.1', first=1, second=2)]
    """
    return list(_changes(first, second, ()))


def _changes(first: Any, second: Any, path: tuple[str, ...]) -> Iterator[Change]:
    if first == second:
        return
    if isinstance(first, Mapping) and isinstance(second, Mapping):
        for key in {**first, **second}:
            yield from _changes(first.get(key), second.get(key), (*path, str(key)))
    elif isinstance(first, list) and isinstance(second, list) and len(first) == len(second):
        for position, pair in enumerate(zip(first, second, strict=True)):
            yield from _changes(*pair, (*path, str(position)))
    else:
        yield Change(".".join(path), first, second)


def _input_hashes(archive: AnyArchive) -> dict[str, str]:
    names = [name for name in archive.files.names() if name.startswith(INPUTS)]
    return {name: f"sha256:{archive.files.sha256(name)}" for name in names}


def _environment(archive: AnyArchive) -> dict[str, Any]:
    """Each fact's value, or its values where the attempts or the points had several."""
    facts = [asdict(environment) for environment in archive.provenance.environments()]
    ways = {
        (method, one.engine, one.device, one.precision): None
        for own in experiments_of(archive).values()
        for one in own.points
        for method in one.methods()
    }
    facts += [dict(zip(("method", "engine", "device", "precision"), way, strict=True)) for way in ways]
    values: dict[str, list[Any]] = {}
    for fact in facts:
        for key, value in fact.items():
            if value not in values.setdefault(key, []):
                values[key].append(value)
    return {key: found[0] if len(found) == 1 else found for key, found in values.items()}
