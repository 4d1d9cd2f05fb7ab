"""Compare two runs' results: bit for bit, or as far as rounding and sampling allow."""

import json
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import chain
from statistics import NormalDist

import numpy as np

from flowsim.archive.reader import Archive
from flowsim.config.point import Point
from flowsim.executor.checks import DEFAULT_TOLERANCE, entry_label, point_label
from flowsim.executor.samples import chance_of_difference
from flowsim.executor.states import state_distance
from flowsim.records.results import Entry, Output, PointResult
from flowsim.records.settings import Precision

FALSE_ALARM = 1e-6
"""The chance that the sampled outputs of two sound runs are called different, over a whole archive."""
MPS_TOLERANCE = 1e-6
"""Even the default cutoff moves amplitudes by 1e-8 a split."""
OPTIMUM_TOLERANCE: dict[Precision, float] = {"double": 1e-3, "single": 3e-2}
"""Searches end at slightly different places. The objective is flat there, so it gets the square of this."""


@dataclass(frozen=True)
class Mismatch:
    point: int
    output: str | None
    message: str


@dataclass
class Comparison:
    identical: bool = True
    """Every number is the same, bit for bit."""
    outputs: int = 0
    """How many were compared."""
    largest_difference: float = 0.0
    """Among the values that are not sampled."""
    mismatches: list[Mismatch] = field(default_factory=list)


@dataclass(frozen=True)
class _Allowance:
    tolerance: float
    false_alarm: float
    trajectories: int


def compare_results(first: Archive, second: Archive, bit_for_bit: bool = False) -> Comparison:
    """Points are paired by their sweep values."""
    return _Comparer(first, second, bit_for_bit).compare()


class _Comparer:
    def __init__(self, first: Archive, second: Archive, bit_for_bit: bool) -> None:
        self.archives = first, second
        self.bit_for_bit = bit_for_bit
        self.comparison = Comparison()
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
                    Mismatch(point.index, output, f"{point_label(point)}: {message}")
                )
        return self.comparison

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

    def _allowance(self, name: str, ours: PointResult, theirs: PointResult) -> _Allowance:
        precision: Precision = "single" if "single" in (ours.precision, theirs.precision) else "double"
        tolerance = DEFAULT_TOLERANCE[precision]
        if "mps" in (ours.method, theirs.method):
            tolerance = max(tolerance, MPS_TOLERANCE)
        config = self.archives[0].config
        if ours.optimum:
            goal = config.get("minimize") or config.get("maximize")
            is_objective = isinstance(goal, dict) and goal.get("output") == name
            tolerance = OPTIMUM_TOLERANCE[precision] ** (2 if is_objective else 1)
        trajectories = ours.settings.get("trajectories", config.get("trajectories"))
        if not isinstance(trajectories, int) or trajectories < 1:
            trajectories = Point.trajectories
        return _Allowance(tolerance, FALSE_ALARM / self.sampled, trajectories)

    def _output_misses(self, name: str, ours: Output, theirs: Output, allowance: _Allowance) -> Iterator[str]:
        if [_shape(step) for step in ours.steps()] != [_shape(step) for step in theirs.steps()]:
            yield f"`{name}` has another shape"
            return
        for position, (one, other) in enumerate(zip(ours.steps(), theirs.steps(), strict=True)):
            step = None if ours.at is None else position
            label = entry_label(name, Entry(step, None, None, None))
            if one.is_counts():
                yield from _count_misses(label, one, other, allowance)
            elif one.files():
                yield from self._state_misses(label, one, other, allowance)
            else:
                for entry, miss in self._number_misses(one, other, allowance):
                    yield f"{entry_label(name, entry._replace(step=step))} is {miss}"

    def _number_misses(
        self, one: Output, other: Output, allowance: _Allowance
    ) -> Iterator[tuple[Entry, str]]:
        ours, theirs = ({entry.key: entry for entry in output.entries()} for output in (one, other))
        keys = {**ours, **theirs}
        sigmas = -NormalDist().inv_cdf(allowance.false_alarm / (2 * max(len(keys), 1)))
        is_sampled = one.stderr is not None or other.stderr is not None
        for key, entry in keys.items():
            a, b = (side.get(key, Entry(None, key, 0.0, None)) for side in (ours, theirs))
            distance, scale = abs(a.value - b.value), max(1.0, abs(a.value), abs(b.value))
            allowed = allowance.tolerance * scale
            if is_sampled:
                # An event too rare to be drawn leaves no trace in a standard error: hence the second term.
                allowed += sigmas * float(np.hypot(a.stderr or 0.0, b.stderr or 0.0))
                allowed += sigmas**2 / allowance.trajectories * scale
            else:
                self._note(distance)
            if not distance <= allowed:
                numbers = f"{a.value:.12g} against {b.value:.12g}"
                yield entry, f"{numbers}: off by {distance:.3g}, with {allowed:.3g} allowed"

    def _state_misses(self, label: str, one: Output, other: Output, allowance: _Allowance) -> Iterator[str]:
        first, second = self.archives
        with first.files.array_file(one.value) as ours, second.files.array_file(other.value) as theirs:
            try:
                distance = state_distance(ours, theirs)
            except (ValueError, EOFError) as error:
                yield f"the states of {label} cannot be compared: {error}"
                return
        self._note(distance)
        if not distance <= allowance.tolerance:
            yield f"the states of {label} lie {distance:.3g} apart, with {allowance.tolerance:.3g} allowed"

    def _note(self, distance: float) -> None:
        if np.isfinite(distance):
            self.comparison.largest_difference = max(self.comparison.largest_difference, distance)


def _count_misses(label: str, one: Output, other: Output, allowance: _Allowance) -> Iterator[str]:
    shots = sum(one.value.values()), sum(other.value.values())
    if shots[0] != shots[1]:
        yield f"{label} has {shots[0]} shots against {shots[1]}"
    elif (chance := chance_of_difference(one.value, other.value)) < allowance.false_alarm:
        yield f"the counts of {label} follow different distributions (p = {chance:.2g})"


def _shape(output: Output) -> object:
    value = output.value
    if isinstance(value, dict):
        return dict, output.is_counts()
    return len(value) if isinstance(value, list) else isinstance(value, str)


def _by_settings(points: Sequence[PointResult]) -> dict[tuple[str, int], int]:
    """Each point's position."""
    seen: Counter[str] = Counter()
    keyed = {}
    for position, point in enumerate(points):
        settings = json.dumps(point.settings, sort_keys=True)
        seen[settings] += 1
        keyed[settings, seen[settings]] = position
    return keyed
