"""Chooses the method for each of a point's outputs."""

import math
from collections import defaultdict, deque
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from itertools import groupby
from typing import Any, NamedTuple, cast

from flowsim.codes import Code
from flowsim.errors import BudgetError, ConfigError, Diagnostic, FlowsimError
from flowsim.methods.method import Method
from flowsim.methods.registry import METHODS
from flowsim.methods.runner import Patience
from flowsim.planner.explain import describe, refusal
from flowsim.planner.placing import GPU_START_SECONDS, TOO_SHORT, on_best_device
from flowsim.planner.sizing import Shortfall, Sizer, Sizing, Workload, fixed_values
from flowsim.records.plan import Assignment, Candidate, Choices, peak_bytes
from flowsim.records.results import ACCURACIES
from flowsim.records.text import GIB, listed

SMALL_SECONDS, SMALL_BYTES = 1.0, GIB
"""A run below both takes the first method that fits, with no comparison of costs."""

_CHECKING = Patience(60.0)
_SEARCH_SHARE, _TOLERANT_SECONDS = 8, 60.0
"""Beside an exact method, a search takes one part in so many of its time."""
_MOST_SPLITS, _SPLIT_OPERATIONS = 16, 100_000
"""Outputs of one kind are tried apart only so often, and less often in a long circuit."""
_QUICKEST = {
    "exact": "{} is the quickest exact method that fits",
    "sampled": "no exact method fits, and {} samples most quickly",
    "truncated": "no exact method fits, so {} approximates",
}


@dataclass(frozen=True, eq=False)
class Trial:
    """One method for some outputs: sized as the last workload of `sizing`, or refused."""

    method: Method
    names: tuple[str, ...]
    sizing: Sizing | None = None
    error: FlowsimError | None = None
    device_reason: str = ""

    @property
    def fits(self) -> bool:
        return self.sizing is not None and not self.sizing.certain_shortfall

    @property
    def sized(self) -> Sizing:
        assert self.sizing is not None
        return self.sizing

    @property
    def workload(self) -> Workload:
        return self.sized.workloads[-1]

    @property
    def doubt(self) -> str:
        return self.workload.estimate.doubt or "its worst case does not fit" * bool(self.sized.shortfall)

    @property
    def grade(self) -> tuple[bool, int]:
        """The lower the better, and (False, 0) is sure to be exact."""
        return bool(self.doubt), ACCURACIES.index(self.workload.estimate.accuracy)

    def candidate(self) -> Candidate:
        named = Candidate(self.method.name, self.names)
        if self.error:
            return replace(named, refusal=self.error.diagnostics[0].message)
        if shortfall := self.sized.certain_shortfall:
            return replace(named, refusal=describe(self.sized.least, shortfall))
        own = self.workload
        return replace(
            named,
            device=own.device,
            estimated_seconds=float(f"{own.seconds:.3g}"),
            bytes=peak_bytes(own.estimate.allocations, own.space),
            accuracy=own.estimate.accuracy,
            doubt=self.doubt or None,
        )


class Choice(NamedTuple):
    sizing: Sizing
    reason: str
    depends_on_values: bool = True
    """Whether a method that may refuse some values had a say in it."""
    candidates: tuple[Candidate, ...] = ()


def choose(sizer: Sizer, kept: Choices | None, explain: bool) -> Choice:
    """The best way that fits. Raises BudgetError if none does, and ConfigError if no method can do it."""
    choice = _choose(sizer, kept, explain)
    others = frozenset(
        one.footprint for own in choice.sizing.workloads for one in (*own.rivals, *own.checkers)
    )
    if others <= sizer.size.footprints:
        return choice
    # Their libraries stay loaded, which leaves less room.
    every = others.union(sizer.size.footprints, (own.footprint for own in choice.sizing.workloads))
    return choose(replace(sizer, size=replace(sizer.size, footprints=every)), kept, explain)


def _choose(sizer: Sizer, kept: Choices | None, explain: bool) -> Choice:
    point, machine = sizer.point, sizer.machine
    search = _Search(sizer, point.device)
    if point.method != "auto" or kept or sizer.ranks > 1:
        return search.with_checkers(search.as_given(kept))
    choice = None
    if (
        point.device == "auto"
        and point.engine == "native"
        and not (machine.prefers_gpu or machine.no_gpu_reason)
    ):
        # Even looking for a GPU takes longer than such a run.
        on_cpu = _Search(sizer, "cpu")
        with suppress(BudgetError):
            quick = on_cpu.automatic()
            is_exact = all(one.estimate.accuracy != "truncated" for one in quick.sizing.workloads)
            if (
                is_exact
                and not on_cpu.passed_over
                and quick.sizing.seconds * sizer.alike <= GPU_START_SECONDS
            ):
                search, choice = on_cpu, quick._replace(reason=f"{quick.reason}; {TOO_SHORT}")
    choice = search.with_checkers(choice or search.automatic())
    return choice._replace(candidates=search.candidates(choice.sizing)) if explain else choice


def _has_defaults(trial: Trial) -> bool:
    ladder = trial.workload.estimate.ladder
    return bool(ladder and ladder.has_defaults)


def _raced(trial: Trial, rivals: Iterable[Trial]) -> Trial:
    if not (others := [one.workload for one in rivals if one.fits]):
        return trial
    workloads = (*trial.sized.workloads[:-1], trial.workload.joined_by(others))
    return replace(trial, sizing=replace(trial.sized, workloads=workloads))


class _Search:
    def __init__(self, sizer: Sizer, device: str) -> None:
        self._sizer, self._point, self._machine, self._device = sizer, sizer.point, sizer.machine, device
        self._names, self._values = tuple(self._point.outputs), fixed_values(self._point, self._point.values)
        self._trials: dict[tuple[str, tuple[str, ...]], Trial] = {}
        self.passed_over = False
        """A method that is usually taken did not fit, and the outputs may be less accurate for it."""

    def as_given(self, kept: Choices | None) -> Choice:
        """With the methods that the config states, that an earlier run chose, or that ranks can share."""
        stated, reasons, beside = self._point.method, [], cast(tuple[Workload, ...], ())
        spreading = next(name for name, method in METHODS.items() if method.spreads)
        given = kept.methods if kept else [Assignment(spreading if stated == "auto" else stated)]
        for _, (one, *rivals) in groupby(given, lambda one: one.outputs):
            method, device = METHODS[one.method], (self._device == "auto" and one.device) or self._device
            trial = self._try(method, one.outputs or self._names, device, beside, one.options)
            if not trial.fits:
                raise self._refusal(trial)
            others = (
                self._try(METHODS[other.method], trial.names, other.device or device, beside, other.options)
                for other in rivals
            )
            trial = _raced(trial, others)
            why = f"the earlier run chose {method.noun}" if kept else f"{method.noun} is what ranks can share"
            reasons.append(
                self._reason(trial, why if stated == "auto" else f"the config states `method: {stated}`")
            )
            beside = trial.sized.workloads
        return Choice(trial.sized, "; ".join(reasons))

    def automatic(self) -> Choice:
        usual, passed = self._usual(self._names)
        if usual and usual.grade < (False, ACCURACIES.index("truncated")):
            own = usual.workload
            size = max(peak_bytes(own.estimate.allocations, space) for space in usual.sized.limits)
            if own.seconds < SMALL_SECONDS and size < SMALL_BYTES:
                self.passed_over = bool(passed) and own.estimate.accuracy != "exact"
                return self._usual_choice(usual, passed)._replace(depends_on_values=False)
        trials = self._by_cost()
        self.passed_over = bool(passed) and any(trial.grade > (False, 0) for trial in trials)
        is_usual, trials[-1] = trials == [usual], self._with_rivals(trials[-1])
        if is_usual:
            return self._usual_choice(trials[0], passed)
        reasons = (
            self._reason(one, _QUICKEST[one.workload.estimate.accuracy].format(one.method.noun))
            for one in trials
        )
        return Choice(trials[-1].sized, "; ".join(reasons))

    def with_checkers(self, choice: Choice) -> Choice:
        """For the outputs with `cross_check`, the best of the methods that did not give them."""
        sizing, workloads = choice.sizing, list(choice.sizing.workloads)
        for place, own in enumerate(workloads):
            if not (names := tuple(name for name in own.outputs if self._point.outputs[name].cross_check)):
                continue
            sizer = replace(
                self._sizer, point=replace(self._point, method="auto", engine="native", objective=None)
            )
            search, beside = _Search(sizer, "cpu"), (*workloads[:place], *workloads[place + 1 :])
            trials = [
                search._try(
                    method,
                    names,
                    own.device if method.has_gpu_code else "cpu",
                    beside,
                    patience=_CHECKING,
                )
                for method in METHODS.values()
                if method is not own.method
            ]
            fitting = sorted(
                (one for one in trials if one.fits and not one.doubt),
                key=lambda one: (one.grade, self._cost(one)),
            )
            if not fitting:
                message = f"no second method can check {listed(names)}"
                help = "`flowsim plan` without `cross_check` shows why each one refuses"
                raise ConfigError.of(
                    Code.OUTPUT_UNAVAILABLE, message, self._point.outputs[names[0]].place, help
                )
            # Any rival may win, and then another must check it.
            best = [fitting[0].workload]
            if any(one.method is fitting[0].method for one in own.rivals):
                best.append(search._try(own.method, names, own.device, beside).workload)
            workloads[place] = own.joined_by(checkers=best)
        return (
            choice._replace(sizing=replace(sizing, workloads=tuple(workloads)))
            if workloads != list(sizing.workloads)
            else choice
        )

    def _with_rivals(self, trial: Trial) -> Trial:
        """Which approximation suits a circuit shows only by trying."""
        if not _has_defaults(trial) or (own := trial.workload).optimizer:
            return trial
        others = (
            self._try(
                method, trial.names, own.device if method.has_gpu_code else "cpu", trial.sized.workloads[:-1]
            )
            for method in METHODS.values()
            if method is not trial.method and method.truncates
        )
        return _raced(trial, (one for one in others if one.fits and not one.doubt and _has_defaults(one)))

    def candidates(self, chosen: Sizing) -> tuple[Candidate, ...]:
        groups = [one.outputs for one in chosen.workloads]
        found = (self._trial(method, names).candidate() for names in groups for method in METHODS.values())
        return tuple(replace(one, outputs=None) if len(groups) == 1 else one for one in found)

    def _preferences(self, names: tuple[str, ...]) -> dict[Method, str]:
        task = self._sizer.task(names)
        found = [
            (preference, method) for method in METHODS.values() if (preference := method.preference(task))
        ]
        return {method: preference.reason for preference, method in sorted(found, key=lambda pair: pair[0])}

    def _usual(self, names: tuple[str, ...]) -> tuple[Trial | None, list[Trial]]:
        """The first of the preferred methods that fits, and those before it that were too large."""
        passed: list[Trial] = []
        for method in self._preferences(names):
            if (trial := self._trial(method, names)).fits:
                return trial, passed
            passed += [trial] if trial.sizing else []
        return None, passed

    def _usual_choice(self, usual: Trial, passed: Sequence[Trial]) -> Choice:
        causes = [describe(one.sized.least, cast(Shortfall, one.sized.certain_shortfall)) for one in passed]
        why = self._reason(usual, self._preferences(self._names)[usual.method])
        return Choice(usual.sized, "; ".join([*causes, why]))

    def _reason(self, trial: Trial, why: str) -> str:
        reason = "; ".join(filter(None, [why, trial.device_reason, trial.workload.estimate.reason]))
        return reason if trial.names == self._names else f"for {listed(trial.names)}: {reason}"

    def _by_cost(self) -> list[Trial]:
        """Each trial is sized beside those before it."""
        picks, whole = self._best_for_each(), self._best(self._names)
        groups: dict[tuple[tuple[bool, int], str], list[Trial]] = defaultdict(list)
        for pick in picks:
            groups[pick.grade, pick.method.name].append(pick)
        trials: list[Trial] = []
        for (grade, _), alike in sorted(groups.items()):
            wanted = {name for pick in alike for name in pick.names}
            joint = self._trial(alike[0].method, tuple(name for name in self._names if name in wanted))
            for trial in [joint] if joint.fits and joint.grade <= grade else alike:
                if trials:
                    beside, patience = trials[-1].sized.workloads, self._patience(trial.names)
                    trial = self._try(
                        trial.method,
                        trial.names,
                        self._device,
                        beside,
                        patience=patience if trial.method.searches else None,
                    )
                if not trial.fits:
                    if whole is None:
                        raise self._refusal(trial)
                    return [whole]
                trials.append(trial)
        is_as_good = whole and whole.grade <= min(trial.grade for trial in trials)
        return [whole] if whole and is_as_good and self._cost(whole) <= self._cost(trials[-1]) else trials

    def _best_for_each(self) -> list[Trial]:
        """Outputs of one kind are tried together, and in halves where that leaves them inexact."""
        kinds: dict[str, list[str]] = defaultdict(list)
        for name, request in self._point.outputs.items():
            kinds[request.key].append(name)
        pending, picks = deque(map(tuple, kinds.values())), []
        splits = min(_MOST_SPLITS, _SPLIT_OPERATIONS // max(len(self._point.circuit.operations), 1))
        while pending:
            best = self._best(names := pending.popleft())
            if (best is None or best.grade > (False, 0)) and names[1:] and splits:
                splits -= 1
                pending += names[: len(names) // 2], names[len(names) // 2 :]
            elif best is None:
                tried = [self._trial(method, names) for method in self._preferences(names)]
                raise self._refusal(next((one for one in reversed(tried) if one.sizing), tried[0]))
            else:
                picks.append(best)
        return picks

    def _best(self, names: tuple[str, ...]) -> Trial | None:
        """Where all are in doubt, speed is no reason to depart from the usual method."""
        fitting = [trial for method in METHODS.values() if (trial := self._trial(method, names)).fits]
        best = min(fitting, key=lambda trial: (trial.grade, self._cost(trial)), default=None)
        return (best and best.doubt and self._usual(names)[0]) or best

    def _cost(self, trial: Trial) -> float:
        return trial.sized.seconds * self._sizer.alike + GPU_START_SECONDS * bool(trial.sized.gpu)

    def _trial(self, method: Method, names: tuple[str, ...]) -> Trial:
        if (method.name, names) not in self._trials:
            patience = self._patience(names) if method.searches else None
            self._trials[method.name, names] = self._try(method, names, self._device, patience=patience)
        return self._trials[method.name, names]

    def _patience(self, names: tuple[str, ...]) -> Patience:
        """By the best of the methods that need no search. Only an exact one has to be beaten in time."""
        trials = (self._trial(method, names) for method in METHODS.values() if not method.searches)
        fitting = [one for one in trials if one.fits]
        if not fitting:
            return Patience(math.inf)
        best = min(fitting, key=lambda one: (one.grade, self._cost(one)))
        seconds, ladder = self._cost(best), best.workload.estimate.ladder
        if best.grade == (False, 0):
            return Patience(seconds / _SEARCH_SHARE, best.workload.estimate.seconds)
        patience = Patience(max(seconds, ladder.seconds[-1] if ladder else 0))
        return (
            patience._replace(run=_TOLERANT_SECONDS)
            if best.workload.estimate.settings.tolerances.every
            else patience
        )

    def _refusal(self, trial: Trial) -> FlowsimError:
        return trial.error or refusal(self._sizer, trial.sized.least)

    def _try(
        self,
        method: Method,
        names: tuple[str, ...],
        device: str,
        beside: tuple[Workload, ...] = (),
        kept: tuple[tuple[str, Any], ...] = (),
        patience: Patience | None = None,
    ) -> Trial:
        settings, place = (
            replace(self._sizer.settings(method, names, kept), patience=patience),
            self._point.place,
        )
        try:
            findings = [*self._conflicts(method, device)] or [
                *method.refuses(self._sizer.task(names), settings, self._values)
            ]
            if findings:
                raise ConfigError(*findings)
            size = partial(self._sizer.sized, method, names, settings, beside=beside)
            sizing, reason = on_best_device(self._sizer, method, settings, device, size)
        except (BudgetError, ConfigError) as error:
            placed = type(error)(*(replace(one, place=one.place or place) for one in error.diagnostics))
            return Trial(method, names, error=placed)
        return Trial(method, names, sizing, device_reason=reason)

    def _conflicts(self, method: Method, device: str) -> Iterator[Diagnostic]:
        engine = self._point.engine
        if self._sizer.ranks > 1 and not method.spreads:
            able = next(other for other in METHODS.values() if other.spreads)
            message = f"only {able.noun} can be spread over ranks, not {method.noun}"
            yield Diagnostic(Code.RANKS, message, help=f"set `method: {able.name}`, or use one process")
        elif not method.has_gpu_code and (engine != "native" or device not in ("auto", "cpu")):
            stated = f"`device: {device}`" if engine == "native" else f"`engine: {engine}`"
            message = f"{method.noun} runs only on the CPU, but the config states {stated}"
            yield Diagnostic(Code.CONFLICT, message, help=f"remove {stated}, or choose another `method`")
        elif engine != "native" and not method.has_cuquantum:
            message = f"`engine: {engine}` cannot run {method.noun}"
            yield Diagnostic(Code.CONFLICT, message, help="set `engine: native`, or choose another `method`")
        elif device == "cpu" and engine != "native":
            message = f"`engine: {engine}` runs only on an NVIDIA GPU, but the device is the CPU"
            yield Diagnostic(Code.CONFLICT, message, help="set `device: gpu`, or `engine: native`")
