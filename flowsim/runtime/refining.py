"""Finds the errors of approximate values, and refines them until they meet their tolerances.

A method runs at rising sizes. Where several are tried, the one that is expected to get there soonest takes
the next step. Sampled values then gain further lots of trajectories. No clock has a say unless `budget.time`
is stated.
"""

import math
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Protocol, cast

import numpy as np
from numpy.typing import NDArray

from flowsim.circuit.expression import Values
from flowsim.codes import Code
from flowsim.config.build.options import MAX_TRAJECTORIES
from flowsim.config.point import Point
from flowsim.errors import BudgetError
from flowsim.methods.runner import Answers
from flowsim.outputs.request import Answer, Derived
from flowsim.planner.sizing import Workload
from flowsim.records.results import Rung
from flowsim.records.text import format_duration
from flowsim.runtime.accuracy import bounds_of, stderrs_of

SIGMAS = 2
"""Standard errors that count against a tolerance."""
LONGEST_SECONDS = 3600.0
"""With no `budget.time`, refining takes no step that is estimated at more."""
_FREE_SECONDS, _RACING_SECONDS, _FIRST_SECONDS = 3.0, 1.0, 0.1
"""A climb starts at the largest size within this time: with usual tolerances, among rivals, and otherwise."""
_FIRST_SHARE = 0.1
"""Of a point's time, for its first size: that run has no value to fall back on."""
_KEPT_TIME = 0.15
"""The share of a point's time that refining leaves over."""
_SMALL_BOUND = 1e-6
"""A bound below this share of the range is not worth further runs."""


class Attempt(Protocol):
    def __call__(
        self, workload: Workload, size: int | None, until: float, lot: int = 0, shrunk: float = 1.0
    ) -> Answers:
        """Raises StepTooLong at `until`. Each `lot` has trajectories of its own."""


class StepTooLong(Exception):
    """A step of refining did not end in its time. The best value so far stands."""


@dataclass
class TimeShare:
    """What is left of `budget.time`, and the points that are still to share it."""

    ends_at: float = math.inf
    points: int = 1

    def next_end(self) -> float:
        now, self.points = time.monotonic(), self.points - 1
        return now + (1 - _KEPT_TIME) * (self.ends_at - now) / max(self.points + 1, 1)


class Standing(NamedTuple):
    """A workload's answers at one size, with their errors."""

    found: Answers
    answers: dict[str, Answer]
    excess: float
    """The worst error over its tolerance; or infinite, if the fidelity that is demanded was missed."""
    incurable: float
    """The same of what a larger size would leave."""


@dataclass
class _Climb:
    workload: Workload
    place: int
    runs: dict[int | None, Answers] = field(default_factory=dict)
    standings: dict[int | None, Standing] = field(default_factory=dict)
    obstacle: str = ""
    """Why it goes no further."""
    pace: float = 1.0
    """Seconds taken for each that was estimated."""

    @property
    def size(self) -> int | None:
        ladder = self.workload.estimate.ladder
        return ladder.sizes[self.place] if ladder else None

    @property
    def last(self) -> Standing:
        return list(self.standings.values())[-1]

    def slope(self) -> float:
        """Of the logarithm of the error against that of the size."""
        pairs = [
            (size or 1, one.excess) for size, one in self.standings.items() if 0 < one.excess < math.inf
        ][-2:]
        if len(pairs) < 2:
            return 1.0
        return min(max(math.log(pairs[0][1] / pairs[1][1]) / math.log(pairs[1][0] / pairs[0][0]), 0.3), 4)

    def needed(self) -> float:
        """The size at which its tolerances may be met."""
        return float((list(self.standings)[-1] or 1) * min(self.last.excess, 1e9) ** (1 / self.slope()))

    def prospect(self) -> float:
        """The logarithm of what that would cost."""
        ladder = self.workload.estimate.ladder
        assert ladder
        sizes, seconds = (np.log(one[self.place :][:2]) for one in (ladder.sizes, ladder.costs))
        growth = max((seconds[1] - seconds[0]) / (sizes[1] - sizes[0]), 1)
        return float(seconds[1] + growth * max(math.log(self.needed()) - sizes[1], 0))


class Refinement:
    """Of one workload at one row of values."""

    def __init__(
        self, workload: Workload, point: Point, values: Values, attempt: Attempt, ends_at: float
    ) -> None:
        self._workload, self._values, self._attempt, self._ends_at = workload, values, attempt, ends_at
        self._point, self._requests = point, {name: point.outputs[name] for name in workload.outputs}
        ladder = workload.estimate.ladder
        self._tolerances = {
            name: request.tolerance
            or (request.usual_tolerance(values) if ladder and ladder.has_defaults else None)
            for name, request in self._requests.items()
        }
        self._rungs: list[tuple[_Climb, int | None, Answers, int | None]] = []

    def run(self) -> tuple[Answers, Workload, int | None]:
        """The answers with their errors, and the workload and the size that gave them."""
        climbs: list[_Climb] = []
        for own in (self._workload, *self._workload.rivals):
            if self._step(climb := _Climb(own, self._first_place(own)), may_fail=bool(climbs)):
                climbs.append(climb)
            if climbs[-1].last.excess <= 1:
                break
        while min(one.last.excess for one in climbs) > 1 and (going := list(filter(self._can_go_on, climbs))):
            (climb := min(going, key=_Climb.prospect)).place += 1
            self._step(climb, may_fail=True)
        best, size, standing = min(
            ((climb, *pair) for climb in climbs for pair in reversed(climb.standings.items())),
            key=lambda one: one[2].excess,
        )
        standing, note = self._sampled(best, size, standing)
        note = self._shortfall(best) if standing.excess > 1 else note
        answers = {
            name: self._told(name, one, best, standing, note) for name, one in standing.answers.items()
        }
        return replace(standing.found, outputs=answers), best.workload, size

    def _first_place(self, workload: Workload) -> int:
        if not (ladder := workload.estimate.ladder):
            return 0
        is_usual = not any(request.tolerance for request in self._requests.values())
        seconds = (
            _FIRST_SECONDS if not is_usual else _RACING_SECONDS if self._workload.rivals else _FREE_SECONDS
        )
        # The smallest sizes cost about the same.
        seconds = max(seconds, 1.5 * ladder.costs[0])
        left = _FIRST_SHARE * (self._ends_at - time.monotonic())
        places = [
            place
            for place, own in enumerate(ladder.costs)
            if own <= seconds and ladder.seconds[place] <= left
        ]
        return max(places, default=0) if ladder.climbs else len(ladder.sizes) - 1

    def _can_go_on(self, climb: _Climb) -> bool:
        ladder, last, method = climb.workload.estimate.ladder, climb.last, climb.workload.method.name
        if climb.obstacle or not ladder:
            return False
        if (last.found.reached or 0) < ladder.sizes[climb.place]:
            climb.obstacle = f"a larger `{method}.{ladder.key}` would change nothing: lower its other limits"
        if last.incurable > 1 and last.excess < 1.5 * last.incurable:
            climb.obstacle = (
                f"no `{method}.{ladder.key}` cures the loops of its graph: choose another `method`"
            )
        if climb.obstacle:
            return False
        if climb.place + 1 == len(ladder.sizes):
            climb.obstacle = "raise that" if ladder.is_capped else "raise the budget's memory"
            return False
        seconds = ladder.seconds[climb.place + 1]
        is_limited = self._ends_at == math.inf and last.excess < math.inf and seconds > LONGEST_SECONDS
        if is_limited or time.monotonic() + climb.pace * seconds > self._ends_at:
            climb.obstacle = (
                f"the next step takes about {format_duration(seconds)}: allow that by `budget.time`"
            )
        return not climb.obstacle

    def _step(self, climb: _Climb, may_fail: bool) -> bool:
        """Run at the climb's size, and at smaller ones for its error. Says whether that came to its end."""
        ladder, size, until = (
            climb.workload.estimate.ladder,
            climb.size,
            self._ends_at if may_fail else math.inf,
        )
        try:
            started = time.monotonic()
            found = climb.runs[size] = self._attempt(climb.workload, size, until)
            if ladder:
                climb.pace = (time.monotonic() - started) / ladder.seconds[climb.place]
            coarser = list(self._coarser(climb, found, until))
        except (BudgetError, StepTooLong) as fault:
            if not may_fail or (isinstance(fault, BudgetError) and fault.diagnostics[0].code != Code.MEMORY):
                raise
            climb.obstacle = (
                "raise `budget.time`" if isinstance(fault, StepTooLong) else "raise the budget's memory"
            )
            return False
        climb.standings[size] = self._judged(
            climb.workload, found, self._with_errors(climb.workload, found, coarser)
        )
        self._rungs.append((climb, size, replace(found, outputs=climb.standings[size].answers), None))
        return True

    def _coarser(self, climb: _Climb, found: Answers, until: float) -> Iterator[Answers]:
        """Earlier rungs where there are some near enough, and otherwise new runs."""
        ladder, size = climb.workload.estimate.ladder, found.reached or 1
        if not ladder or not any(self._needs_errors(name, one) for name, one in found.outputs.items()):
            return
        for _ in range(ladder.model.runs):
            near = [one for one in climb.runs if one and size / ladder.step**1.3 <= one <= size / 1.2]
            if not (size := min(near, default=int(size / ladder.step))):
                return
            if size not in climb.runs:
                climb.runs[size] = self._attempt(
                    climb.workload, size, until, shrunk=(found.reached or 1) / size
                )
                self._rungs.append(
                    (climb, size, replace(climb.runs[size], outputs=self._derived(climb.runs[size])), None)
                )
            yield climb.runs[size]

    def _needs_errors(self, name: str, answer: Answer) -> bool:
        is_loose = max(answer.distances, default=0) > _SMALL_BOUND or self._tolerances[name]
        has_losses = answer.accuracy == "truncated" and any(np.any(loss) for loss in answer.losses)
        return bool(is_loose and has_losses and self._requests[name].has_fixed_numbers)

    def _derived(self, found: Answers) -> dict[str, Answer]:
        return {name: derived(self._requests[name], one, self._values) for name, one in found.outputs.items()}

    def _with_errors(
        self, workload: Workload, found: Answers, coarser: Sequence[Answers]
    ) -> dict[str, Answer]:
        answers, others, ladder = (
            self._derived(found),
            list(map(self._derived, coarser)),
            workload.estimate.ladder,
        )
        for name, answer in answers.items():
            if ladder and self._needs_errors(name, answer):
                spans, errors = self._requests[name].spans(self._values), []
                for turn, value in enumerate(answer.values):
                    runs = [(one[name].values[turn], _at(one[name].losses, turn)) for one in others]
                    loss, grain = answer.losses[turn], _at(answer.grains, turn)
                    own = ladder.model.error(value, loss, grain, runs, spans, workload.decomposition.width)
                    errors.append(own + (answer.errors[turn] if answer.errors else 0))
                answers[name] = replace(answer, errors=tuple(errors))
        return answers

    def _judged(self, workload: Workload, found: Answers, answers: dict[str, Answer]) -> Standing:
        """Half of a sampled value's tolerance is left to its trajectories."""
        excess = incurable = 0.0
        for name, answer in answers.items():
            if tolerance := self._tolerances[name]:
                allowed, own = (
                    tolerance / (2 if answer.stderrs else 1),
                    derived(self._requests[name], found.outputs[name], self._values),
                )
                excess = max(excess, _largest(self._errors(name, answer)) / allowed)
                incurable = max(incurable, _largest(own.errors or ()) / allowed)
        options, is_covered = (
            self._point.options.get(workload.method.name),
            None not in self._tolerances.values(),
        )
        if found.truncation and workload.method.miss(options, found.truncation, is_covered):
            excess = math.inf
        return Standing(found, answers, excess, incurable)

    def _errors(self, name: str, answer: Answer) -> list[NDArray[np.float64]]:
        bounds = bounds_of(self._requests[name], answer, self._values)
        return list(map(np.minimum, bounds, answer.errors)) if answer.errors else bounds

    def _totals(self, name: str, answer: Answer) -> list[NDArray[np.float64]]:
        errors, stderrs = (
            self._errors(name, answer),
            stderrs_of(self._requests[name], answer, self._point, self._values),
        )
        return (
            [error + SIGMAS * stderr for error, stderr in zip(errors, stderrs, strict=True)]
            if stderrs
            else errors
        )

    def _sampled(self, climb: _Climb, size: int | None, standing: Standing) -> tuple[Standing, str]:
        """With more lots of trajectories while a stated tolerance needs them; and what stopped that."""
        names = [
            name for name, one in standing.answers.items() if one.stderrs and self._requests[name].tolerance
        ]
        lots, each, pace = 1, self._point.trajectories, climb.workload.estimate.seconds
        found, answers, note = standing.found, standing.answers, ""
        while names and standing.excess <= 1:
            wanted = lots * max(self._lots_short(name, answers[name]) for name in names)
            if wanted <= lots:
                break
            advice = f"about {each * wanted:.2g} trajectories would meet it"
            wanted, first = min(math.ceil(1.1 * wanted), 8 * lots, MAX_TRAJECTORIES // each), lots
            if wanted <= lots or (self._ends_at == math.inf and pace * (wanted - lots) > LONGEST_SECONDS):
                note = f"{advice}: allow that by `budget.time`, or use an exact method"
                break
            try:
                while lots < wanted:
                    more = self._attempt(climb.workload, size, self._ends_at, lots)
                    outputs = {
                        name: _pooled(found.outputs[name], more.outputs[name], lots, each) for name in names
                    }
                    found, lots = replace(found, outputs={**found.outputs, **outputs}), lots + 1
            except StepTooLong:
                note = f"{advice}: raise `budget.time`"
            fresh = self._derived(found)
            answers = answers | {name: replace(fresh[name], errors=answers[name].errors) for name in names}
            self._rungs += [(climb, size, replace(found, outputs=answers), lots * each)] * (lots > first)
            if note:
                break
        return standing._replace(found=found, answers=answers), note

    def _lots_short(self, name: str, answer: Answer) -> float:
        """By what factor its trajectories fall short."""
        request = self._requests[name]
        pairs = zip(
            self._errors(name, answer),
            stderrs_of(request, answer, self._point, self._values) or (),
            strict=True,
        )
        return (
            _largest([SIGMAS * stderr / (cast(float, request.tolerance) - error) for error, stderr in pairs])
            ** 2
        )

    def _shortfall(self, climb: _Climb) -> str:
        ladder, method = climb.workload.estimate.ladder, climb.workload.method.name
        if not ladder:
            return "use `precision: double`, or another `method`"
        if f".{ladder.key}`" in climb.obstacle or climb.last.excess == math.inf:
            return climb.obstacle
        needed = float(f"{climb.needed():.2g}")
        return f"a `{method}.{ladder.key}` of about {needed:,.0f} may meet it; {climb.obstacle}"

    def _told(self, name: str, answer: Answer, best: _Climb, standing: Standing, note: str) -> Answer:
        """With its tolerance, its ladder, and what kept it from the tolerance."""
        facts: dict[str, Any] = {"method": best.workload.method.name, "tolerance": self._tolerances[name]}
        if not self._requests[name].has_fixed_numbers or not answer.values:
            return replace(answer, facts=facts)
        totals = np.concatenate(self._totals(name, answer))
        if totals.max() > (self._tolerances[name] or math.inf):
            facts["note"] = note
        elif (found := standing.found).cutoff and not self._tolerances[name]:
            facts["note"] = (
                f"the store filled at {found.reached:,} terms, so the cutoff rose to {found.cutoff:.2g}"
            )
        if answer.accuracy != "exact" and self._rungs[1:]:
            facts["ladder"] = [self._rung(name, int(totals.argmax()), *one) for one in self._rungs]
        return replace(answer, facts=facts)

    def _rung(
        self, name: str, place: int, climb: _Climb, size: int | None, found: Answers, draws: int | None
    ) -> Rung:
        answer, ladder = found.outputs[name], climb.workload.estimate.ladder
        number = np.concatenate(cast(Sequence[Any], answer.values))[place]
        error = _largest(self._totals(name, answer)) if size in climb.standings else None
        return Rung(
            climb.workload.method.name,
            float(abs(number) if np.iscomplexobj(number) else number),
            error,
            cutoff=found.cutoff,
            trajectories=(draws or self._point.trajectories) if answer.stderrs else None,
            **({ladder.key: found.reached} if ladder else {}),
        )


def derived(request: Any, answer: Answer, values: Values) -> Answer:
    """An output's own answer, from that to what was asked in its place."""
    if not isinstance(request, Derived):
        return answer
    errors = answer.errors and request.derived(replace(answer, stderrs=answer.errors), values).stderrs
    losses, grains = (
        tuple(float(np.max(one)) for one in own) if request.has_fixed_numbers else ()
        for own in (answer.losses, answer.grains)
    )
    return replace(
        request.derived(answer, values), losses=losses, grains=grains, errors=errors, draws=answer.draws
    )


def _pooled(answer: Answer, more: Answer, lots: int, each: int) -> Answer:
    """The mean of so many lots of trajectories, and one more."""
    share, pairs = 1 / (lots + 1), zip(answer.stderrs or (), more.stderrs or (), strict=True)
    values = zip(cast(Sequence[Any], answer.values), cast(Sequence[Any], more.values), strict=True)
    return replace(
        answer,
        values=tuple(one + share * (other - one) for one, other in values),
        stderrs=tuple(np.hypot((1 - share) * one, share * other) for one, other in pairs),
        draws=(lots + 1) * each,
    )


def _at(numbers: Sequence[Any], turn: int) -> Any:
    """An exact answer has none. Even a smaller run may be exact, if it rounds less."""
    return numbers[turn] if numbers else 0.0


def _largest(arrays: Sequence[NDArray[np.float64]]) -> float:
    return max((float(one.max()) for one in arrays), default=0.0)
