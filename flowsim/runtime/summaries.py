"""Means, extremes and extrapolations of an output over a sweep, number by number."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple, TypeAlias, get_args

import numpy as np

from flowsim.config.point import Summary
from flowsim.config.points import Points
from flowsim.records.results import Entry, Fit, Output, PointResult, Summaries, SummaryAccuracy, SummaryRow
from flowsim.runtime.fits import ImpossibleFit, Reals, extrapolate

_Key: TypeAlias = tuple[Any, Any, int | None]
"""The step, the entry's key, and 0 or 1 for the parts of a complex number."""


class _Sample(NamedTuple):
    """A point, or a row of an earlier summary."""

    settings: Mapping[str, Any]
    output: Output | None
    missing: int
    point: int
    """The first that went into it."""


class _Group(NamedTuple):
    """What goes into one row. Each array has a row for each sample, and a column for each key."""

    samples: Sequence[_Sample]
    keys: Sequence[_Key]
    values: Reals
    stderrs: Reals
    errors: Reals


class _Numbers(NamedTuple):
    """One for each entry of the output."""

    values: Reals
    stderrs: Reals | None
    errors: Reals
    further: dict[str, Any]


def summarise(points: Points, results: Iterable[PointResult]) -> tuple[Summaries, dict[str, list[int]]]:
    """Each summary's rows, and the first point of each row."""
    wanted = {summary.output for summary in points.summaries}
    found = {
        result.index: {name: _with_stderr(result.outputs[name]) for name in wanted}
        for result in results
        if result.status == "ok"
    }
    settings = list(map(points.settings, range(len(points))))
    sources = {
        name: [
            _Sample(own, found[index][name] if index in found else None, index not in found, index)
            for index, own in enumerate(settings)
        ]
        for name in wanted
    }
    summaries: Summaries = {}
    for summary in points.summaries:
        samples = sources[summary.of]
        groups = summary.groups(sample.settings for sample in samples)
        rows = summaries[summary.name] = [
            _row(summary, rest, [samples[member] for member in members]) for rest, members in groups
        ]
        sources[summary.name] = [
            _Sample(
                row.settings,
                None if row.failure else row.output(),
                row.missing or 0,
                samples[members[0]].point,
            )
            for row, (_, members) in zip(rows, groups, strict=True)
        ]
    return summaries, {name: [sample.point for sample in sources[name]] for name in summaries}


def _with_stderr(output: Output) -> Output:
    """Counts have a binomial one."""

    def stderr(counts: Mapping[str, int]) -> dict[str, float]:
        shots = sum(counts.values())
        return {key: math.sqrt(count * (1 - count / shots)) for key, count in counts.items()}

    if not output.is_counts():
        return output
    return replace(
        output, stderr=stderr(output.value) if output.at is None else list(map(stderr, output.value))
    )


def _row(summary: Summary, rest: dict[str, Any], samples: Sequence[_Sample]) -> SummaryRow:
    present = [sample for sample in samples if sample.output]
    outputs = [sample.output for sample in present if sample.output]
    missing = sum(sample.missing or not sample.output for sample in samples)
    row = SummaryRow(settings=rest, count=len(present), missing=int(missing) or None)
    if not outputs:
        return replace(row, failure="none of its points has a value")
    if len(set(map(_shape, outputs))) > 1:
        return replace(row, failure=f"`{summary.of}` has another shape at some of its points")
    keys, table = _table(outputs)
    try:
        with np.errstate(over="ignore", invalid="ignore"):
            found = _KINDS[summary.kind](summary, _Group(present, keys, *table))
    except ImpossibleFit as error:
        return replace(row, failure=str(error))
    if not all(np.isfinite(one).all() for one in found[:3] if one is not None):
        return replace(row, failure="its value is not a finite number")

    own: Any = "sampled" if found.stderrs is not None and found.stderrs.any() else "exact"
    own = "extrapolated" if summary.kind == "extrapolate" else own

    def shaped(numbers: Reals | None, is_value: bool = False) -> Any:
        return None if numbers is None else _shaped(outputs[0], keys, numbers.tolist(), is_value)

    return replace(
        row,
        value=shaped(found.values, is_value=True),
        stderr=shaped(found.stderrs),
        error=shaped(found.errors if found.errors.any() else None),
        accuracy=max([own, *(output.accuracy for output in outputs)], key=get_args(SummaryAccuracy).index),
        at=outputs[0].at,
        labels=outputs[0].labels,
        times=outputs[0].times if all(one.times == outputs[0].times for one in outputs) else None,
        **found.further | {"residual": shaped(found.further.get("residual"))},
    )


def _shape(output: Output) -> tuple[object, ...]:
    steps = (one.value for one in output.steps())
    return output.at, *(len(one) if isinstance(one, list) else isinstance(one, dict) for one in steps)


def _table(outputs: Sequence[Output]) -> tuple[list[_Key], Reals]:
    """The values, standard errors and errors, by output and number. An absent bitstring counts as 0."""
    keys = sorted({key for output in outputs for key, *_ in _real_numbers(output)})
    column = {key: place for place, key in enumerate(keys)}
    table = np.zeros((3, len(outputs), len(keys)))
    for row, output in enumerate(outputs):
        for key, *numbers in _real_numbers(output):
            table[:, row, column[key]] = numbers
    return keys, table


def _real_numbers(output: Output) -> Iterator[tuple[_Key, float, float, float]]:
    for step, key, value, stderr, error in output.entries():
        parts = enumerate((value.real, value.imag)) if isinstance(value, complex) else [(None, value)]
        yield from (((step, key, part), number, stderr or 0, error or 0) for part, number in parts)


def _shaped(like: Output, keys: Sequence[_Key], numbers: list[float], is_value: bool) -> Any:
    """The errors of a complex number's parts make one number."""
    steps: list[dict[Any, Any]] = [{} for _ in like.steps()]
    for (step, key, part), number in zip(keys, numbers, strict=True):
        own = steps[step or 0]
        own[key] = number if not part else [own[key], number] if is_value else math.hypot(own[key], number)

    def laid_out(own: dict[Any, Any], step: Output) -> Any:
        if step.is_matrix():
            return [
                [own[row, column] for column in range(len(cells))] for row, cells in enumerate(step.value)
            ]
        return (
            own
            if isinstance(step.value, dict)
            else list(own.values())
            if isinstance(step.value, list)
            else own[None]
        )

    values = list(map(laid_out, steps, like.steps()))
    return values[0] if like.at is None else values


def _mean(summary: Summary, group: _Group) -> _Numbers:
    """The scatter holds the points' own noise too, but with few points it may happen to show less."""
    *_, values, stderrs, errors = group
    count = len(values)
    noise = np.sqrt((stderrs**2).sum(axis=0)) / count
    scatter = values.std(axis=0, ddof=1) / math.sqrt(count) if count > 1 else noise
    stderr = np.maximum(scatter, noise) if count > 1 or noise.any() else None
    return _Numbers(values.mean(axis=0), stderr, errors.mean(axis=0), {})


def _extreme(summary: Summary, group: _Group) -> _Numbers:
    """The standard error is that of the point that wins. Truncation may have hidden a better one."""
    samples, keys, values, stderrs, errors = group
    sign = 1 if summary.kind == "max" else -1
    chosen = (sign * values).argmax(axis=0), np.arange(len(keys))
    hidden = (sign * values + errors).max(axis=0) - sign * values[chosen]
    is_single = keys == [(None, None, None)]
    where = {key: samples[chosen[0][0]].settings[key] for key in summary.over} if is_single else None
    return _Numbers(values[chosen], stderrs[chosen], hidden, {"where": where})


def _extrapolated(summary: Summary, group: _Group) -> _Numbers:
    samples, keys, values, stderrs, errors = group
    x = np.array([sample.settings[summary.over[0]] for sample in samples], np.float64)
    u = 1 / x if summary.to == math.inf else x - summary.to

    def each() -> Iterator[Any]:
        for key, y, own in zip(keys, values.T, stderrs.T, strict=True):
            try:
                yield extrapolate(summary.fit, u, y, own, summary.asymptote)
            except ImpossibleFit as error:
                raise ImpossibleFit(
                    f"for {Entry(key[0], key[1], None, None).label(summary.of)}, {error}"
                ) from None

    fits, to = list(each()), None if summary.to == math.inf else summary.to
    further = {
        "fit": Fit(summary.fit, fits[0].coefficients, to) if keys == [(None, None, None)] else None,
        "residual": np.array([one.residual for one in fits]) if len(u) > summary.unknowns else None,
    }
    return _Numbers(
        np.array([one.coefficients[0] for one in fits]),
        np.array([one.stderr for one in fits]),
        np.array([np.abs(one.weights) @ own for one, own in zip(fits, errors.T, strict=True)]),
        further,
    )


_KINDS = {"mean": _mean, "min": _extreme, "max": _extreme, "extrapolate": _extrapolated}
