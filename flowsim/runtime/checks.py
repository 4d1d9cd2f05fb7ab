"""Judge results: `expect`, `min_fidelity`, and what deserves a warning."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import cast

from flowsim.codes import Code
from flowsim.config.point import Check, Point
from flowsim.config.points import Points
from flowsim.errors import Diagnostic, Place
from flowsim.methods.registry import METHODS
from flowsim.records.results import (
    CrossCheck,
    Entry,
    GroundStateSearch,
    Optimisation,
    Output,
    PointResult,
    ResultColumns,
    Summaries,
    Verdict,
    in_runs,
)
from flowsim.records.settings import DEFAULT_TOLERANCE, Precision
from flowsim.records.text import plural
from flowsim.runtime.refining import SIGMAS
from flowsim.runtime.summaries import summarise

DEFAULT_SIGMAS = 5.0
_ROUNDING: dict[Precision, float] = {"double": 1e-13, "single": 1e-6}
_MOST_FINDINGS = 1000
_SUMMARY_HELP = "the points are kept: change the summary, or sweep more values, and run again"
_GROUND_HELP = "raise `circuit.initial_state.max_iterations` or, for an MPS, `mps.max_bond`"
_CONVERGENCE_HELP = "start from other values, or state `max_iterations` to take whatever that many reach"


@dataclass
class Judgement:
    verdicts: list[Verdict] = field(default_factory=list)
    misses: list[Diagnostic] = field(default_factory=list)
    warnings: list[Diagnostic] = field(default_factory=list)
    summaries: Summaries = field(default_factory=dict)

    def add(self, verdict: Verdict, code: Code, where: str, place: Place | None, help: str = "") -> None:
        self.verdicts.append(verdict)
        if verdict.miss:
            self.misses.append(Diagnostic(code, where + verdict.miss, place, help))


def judge(
    points: Sequence[Point],
    results: Iterable[PointResult],
    into: Judgement | None = None,
    expect: bool = True,
) -> Judgement:
    judgement, points = into or Judgement(), Points.of(points)
    for result in (one for run in in_runs(results) for one in _to_judge(run, points)):
        point = points.like(result.index)
        if result.status != "ok" or not ((point.checks and expect) or may_have_findings(result)):
            continue
        where = f"{result.label()}: " if len(points) > 1 else ""
        for check in point.checks if expect else ():
            judgement.add(_verdict(check, point, result), Code.EXPECT, where, check.place)
        for name in result.methods():
            is_covered = all(
                one.tolerance is not None for one in result.outputs.values() if one.method in (name, None)
            )
            if miss := result.truncation and METHODS[name].miss(
                point.options.get(name), result.truncation, is_covered
            ):
                floor, finding = miss
                verdict = Verdict(
                    result.index, "", False, minimum=floor, miss=finding.message, check="min_fidelity"
                )
                judgement.add(verdict, finding.code, where, point.place, finding.help)
        for name, output in result.outputs.items():
            place = point.outputs[name].place if name in point.outputs else None
            if shortfall := _tolerance_miss(name, output):
                verdict = Verdict(
                    result.index, name, False, maximum=output.tolerance, miss=shortfall, check="tolerance"
                )
                judgement.add(verdict, Code.ACCURACY, where, place, output.note or "")
            if output.cross_check:
                difference = _disagreement(name, output, output.cross_check, result.precision)
                verdict = Verdict(result.index, name, not difference, miss=difference, check="cross_check")
                judgement.add(verdict, Code.CROSS_CHECK, where, place, "state a smaller `tolerance` for it")
        if (ground := result.ground_state) and not ground.converged:
            verdict = Verdict(result.index, "", False, miss=_no_ground_state(ground), check="ground_state")
            place = point.circuit.ground_state.place if point.circuit.ground_state else None
            judgement.add(verdict, Code.GROUND_STATE, where, place, _GROUND_HELP)
        search, goal = result.optimisation, point.objective
        must_converge = goal is not None and goal.max_iterations is None
        if search and goal and must_converge and not search.converged:
            verdict = Verdict(
                result.index, goal.output, False, miss=_unconverged(search), check="convergence"
            )
            judgement.add(verdict, Code.CONVERGENCE, where, point.place, _CONVERGENCE_HELP)
        warnings = result_warnings(result, where)
        judgement.warnings += [one for one in warnings if one.code != Code.NOT_CONVERGED or not must_converge]
        del judgement.warnings[_MOST_FINDINGS:]
    return judgement


def may_have_findings(result: PointResult) -> bool:
    """Apart from those of `expect`."""
    is_judged = any(one.tolerance or one.cross_check or one.note for one in result.outputs.values())
    return bool(is_judged or result.truncation or result.optimisation or result.ground_state)


def _tolerance_miss(name: str, output: Output) -> str | None:
    def total(entry: Entry) -> float:
        return (entry.error or 0.0) + SIGMAS * (entry.stderr or 0.0)

    worst = max(output.entries(), key=total, default=None) if output.tolerance else None
    if not worst or total(worst) <= cast(float, output.tolerance):
        return None
    found = f"{worst.label(name)} has an error of {total(worst):.2g}"
    return f"{found}, above its tolerance of {output.tolerance:.2g}"


def _disagreement(name: str, output: Output, check: CrossCheck, precision: Precision) -> str | None:
    """They may differ by their errors together, by five standard errors, and by rounding."""
    other = replace(output, value=check.value, error=check.error, stderr=check.stderr)
    rounding = max(
        DEFAULT_TOLERANCE[precision], *(METHODS[one].tolerance for one in (output.method or "", check.method))
    )
    for ours, theirs in zip(output.entries(), other.entries(), strict=True):
        allowed = (ours.error or 0.0) + (theirs.error or 0.0) + rounding * max(abs(ours.value), 1)
        allowed += DEFAULT_SIGMAS * math.hypot(ours.stderr or 0.0, theirs.stderr or 0.0)
        if not (distance := abs(ours.value - theirs.value)) <= allowed:
            return (
                f"{ours.label(name)} is {ours.value:.8g} by {output.method}, but {theirs.value:.8g} by "
                f"{check.method}: off by {distance:.2g}, with {allowed:.2g} allowed"
            )
    return None


def judge_run(points: Points, results: Sequence[PointResult], is_whole: bool) -> Judgement:
    """Summaries wait until every point has been tried."""
    judgement = judge(points, results)
    if not (is_whole and points.summaries):
        return judgement
    judgement.summaries, firsts = summarise(points, results)
    for summary in points.summaries:
        name, rows = summary.name, judgement.summaries[summary.name]
        for number, (row, first) in enumerate(zip(rows, firsts[name], strict=True)):
            point, result = (
                points[first],
                replace(row.as_point(name, number), precision=points.like(first).precision),
            )
            where = f"{result.label('row')}: " if row.settings else ""
            if row.failure:
                miss = f"`{name}` has no value: {row.failure}"
                verdict = Verdict(number, name, False, miss=miss, check="summary", is_of_summary=True)
                judgement.add(verdict, Code.SUMMARY, where, summary.place, _SUMMARY_HELP)
                continue
            for check in point.summary_checks:
                if check.output == name and check.row in (None, number):
                    verdict = replace(_verdict(check, point, result), is_of_summary=True)
                    judgement.add(verdict, Code.EXPECT, where, check.place)
        if missing := sum(row.missing or 0 for row in rows):
            message = f"`{name}` lacks {plural(missing, 'point')} that gave no value"
            help = "those that are left may not be typical"
            judgement.warnings.append(
                Diagnostic(Code.POINTS_MISSING, message, summary.place, help, "warning")
            )
    return judgement


def _to_judge(run: PointResult | ResultColumns, points: Points) -> Iterable[PointResult]:
    if isinstance(run, PointResult):
        return [run]
    return (run[row] for row, index in enumerate(run.indices) if points.like(index).checks)


def _verdict(check: Check, point: Point, result: PointResult) -> Verdict:
    try:
        check = check.at({**point.values, **_optimum_symbols(point, result)}) if check.formulas else check
    except (ArithmeticError, ValueError) as error:
        miss = f"what is expected of `{check.output}` has no value at the optimum: {error}"
        return Verdict(result.index, check.output, passed=False, miss=miss)
    misses = list(_misses(check, result.outputs[check.output], result.precision))
    more = f" (and {len(misses) - 1} more of its values)" if len(misses) > 1 else ""
    return Verdict(
        result.index,
        check.output,
        passed=not misses,
        expected=check.value,
        minimum=check.minimum,
        maximum=check.maximum,
        miss=misses[0] + more if misses else None,
    )


def _optimum_symbols(point: Point, result: PointResult) -> dict[str, float]:
    values: dict[str, float] = {}
    for name, value in (result.optimum or {}).items():
        symbols = point.objective.over[name] if point.objective else ()
        values.update(zip(symbols, value, strict=True) if isinstance(value, list) else [(name, value)])
    return values


def _misses(check: Check, output: Output, precision: Precision) -> Iterator[str]:
    steps = output.steps()
    expected = [check.value] * len(steps)
    if output.at is not None and isinstance(check.value, list):
        expected = check.value
    if len(expected) != len(steps):
        yield f"`{check.output}` has {len(steps)} steps, but {len(expected)} values are expected"
        return
    for position, (step, value) in enumerate(zip(steps, expected, strict=True)):
        for entry, miss in _step_misses(check, step, value, precision):
            entry = entry._replace(step=None if output.at is None else position)
            yield f"{entry.label(check.output)} is {entry.value:.12g}, {miss}"


def _step_misses(
    check: Check, output: Output, expected: object, precision: Precision
) -> Iterator[tuple[Entry, str]]:
    shots = sum(output.value.values()) if output.is_counts() else 0
    for entry, target in _paired(output, expected):
        if target is None:
            yield entry, "and no value is expected for it"
            continue
        stderr = _count_stderr(abs(target), shots) if shots else entry.stderr
        allowed = _allowed(check, abs(target), stderr, precision)
        distance = abs(entry.value - target)
        if not distance <= allowed:
            yield entry, f"but {target:.12g} is expected: off by {distance:.3g}, with {allowed:.3g} allowed"
    if check.minimum is not None or check.maximum is not None:
        yield from _bound_misses(check, output, precision)


def _paired(output: Output, expected: object) -> Iterator[tuple[Entry, complex | None]]:
    """A number stands for every item. Bitstrings that are not named are not judged; absent ones are 0."""
    if isinstance(expected, int | float):
        yield from ((entry, expected) for entry in output.entries())
    elif expected is not None:
        targets = {entry.key: entry.value for entry in Output(expected).entries()}
        for entry in output.entries():
            if entry.key in targets or not isinstance(entry.key, str):
                yield entry, targets.pop(entry.key, None)
        for key, target in targets.items():
            yield Entry(None, key, 0 if isinstance(key, str) else math.nan, None), target


def _count_stderr(expected: float, shots: int) -> float:
    return math.sqrt(max(expected * (1 - expected / shots), 0.0))


def _allowed(check: Check, size: float, stderr: float | None, precision: Precision) -> float:
    """The stated tolerances add up. With none stated: rounding, and five sigma for a sampled value."""
    if check.atol is None and check.rtol is None:
        sigmas = DEFAULT_SIGMAS if check.sigmas is None else check.sigmas
        return DEFAULT_TOLERANCE[precision] * max(1.0, size) + sigmas * (stderr or 0.0)
    return (check.atol or 0.0) + (check.rtol or 0.0) * size + (check.sigmas or 0.0) * (stderr or 0.0)


def _bound_misses(check: Check, output: Output, precision: Precision) -> Iterator[tuple[Entry, str]]:
    for entry in output.entries():
        value = abs(entry.value) if isinstance(entry.value, complex) else entry.value
        # A probability of 1 that rounding made 1.0000000000000002 is no miss of `max: 1`.
        slack = _ROUNDING[precision] * abs(value)
        if check.value is None:
            slack += (check.atol or 0.0) + (check.sigmas or 0.0) * (entry.stderr or 0.0)
        if check.minimum is not None and not value >= check.minimum - slack:
            yield entry, f"below the minimum of {check.minimum:.12g}"
        if check.maximum is not None and not value <= check.maximum + slack:
            yield entry, f"above the maximum of {check.maximum:.12g}"


def _unconverged(search: Optimisation) -> str:
    return f"{search.optimizer} did not converge in {search.iterations} iterations: {search.message}"


def _no_ground_state(search: GroundStateSearch) -> str:
    return (
        f"the ground state did not converge in {plural(search.iterations, 'iteration')}: "
        f"its energy is {search.energy:.10g}, with a variance of {search.variance:.2g}"
    ) + (f"; {_few_agree(search)}" if search.starts != search.agreeing_starts else "")


def _few_agree(search: GroundStateSearch) -> str:
    return f"only {search.agreeing_starts} of {search.starts} starts reached the lowest energy that was found"


def result_warnings(result: PointResult, where: str) -> Iterator[Diagnostic]:
    search, outputs = result.optimisation, result.outputs
    for name, output in outputs.items():
        if output.note and output.tolerance is None:
            help = "raise the budget's memory or `pauli_propagation.max_terms`, or state a `tolerance`"
            yield Diagnostic(Code.TRUNCATED, f"{where}`{name}`: {output.note}", help=help, severity="warning")
    is_covered = outputs and all(one.tolerance is not None for one in outputs.values())
    for method in filter(None, map(METHODS.get, result.methods())):
        if warning := not is_covered and result.truncation and method.warning(result.truncation):
            yield replace(warning, message=where + warning.message)
    if result.ground_state and result.ground_state.degenerate:
        message = (
            "the ground state is degenerate, or too nearly so to tell: outputs depend on which one was found"
        )
        help = "add a small term, such as a field on one qubit, that favours the one you mean"
        yield Diagnostic(Code.DEGENERATE, where + message, help=help, severity="warning")
    if (ground := result.ground_state) and ground.converged and ground.starts != ground.agreeing_starts:
        message = f"the Hamiltonian has local minima: {_few_agree(ground)}, and a lower one may exist"
        help = "where it fits, `method: statevector` has no local minima"
        yield Diagnostic(Code.LOCAL_MINIMA, where + message, help=help, severity="warning")
    if search and not search.converged:
        yield Diagnostic(
            Code.NOT_CONVERGED,
            where + _unconverged(search),
            help="raise `max_iterations`, or start from other values",
            severity="warning",
        )
