"""Results as pandas and xarray objects."""

import json
import math
from collections.abc import Iterator, Mapping, Sequence
from importlib import import_module
from typing import Any

import numpy as np

from flowsim.codes import Code
from flowsim.devices.install import install_command
from flowsim.errors import BudgetError, ConfigError, did_you_mean
from flowsim.records.results import Output, PointResult, Results, SummaryRow

_PARTS = {"value": "", "stderr": ".stderr", "error": ".error"}
_SPARSEST_GRID = 4
"""Points that fill less than this part of their grid stay a list."""


def library(name: str) -> Any:
    try:
        return import_module(name)
    except ImportError:
        advice = f"in the flowsim checkout, run `{install_command('tables')}`"
        raise BudgetError.of(Code.LIBRARY, f"this needs the package `{name}`", help=advice) from None


def data_frame(results: Results, summary: str | None = None) -> Any:
    """A column for each swept key, and for each number of each output. An absent bitstring counts as 0."""
    points, facts = results.points, [dict[str, Any]() for _ in results.points]
    if summary is not None:
        if summary not in (summaries := results.summaries or {}):
            help = did_you_mean(summary, summaries) or "name a key of `summaries`"
            raise ConfigError.of(Code.UNKNOWN_NAME, f"there is no summary `{summary}`", help=help)
        points = _as_points(summary, summaries[summary])
        facts = [{"count": row.count, "missing": row.missing or 0} for row in summaries[summary]]
    names, rows = {name for point in points for name in point.outputs}, []
    tables: dict[str, set[str]] = {}
    for point, own in zip(points, facts, strict=True):
        row = {_setting_name(key, names): value for key, value in point.settings.items()}
        for name, output in _variables(point).items():
            cells = dict(_cells(name, output))
            tables.setdefault(name, set()).update(cells if output.has_bitstrings() else ())
            row |= cells
        rows.append(row | {key if key not in row else f"result.{key}": value for key, value in own.items()})
    pandas = library("pandas")
    index = pandas.Index([point.index for point in points], name="point" if summary is None else "row")
    frame = pandas.DataFrame(rows, index=index)
    for name, columns in tables.items():
        has_it, own_columns = [name in point.outputs for point in points], sorted(columns)
        if columns:
            frame.loc[has_it, own_columns] = frame.loc[has_it, own_columns].fillna(0)
    return frame


def _as_points(name: str, rows: Sequence[SummaryRow]) -> list[PointResult]:
    return [row.as_point(name, number) for number, row in enumerate(rows)]


def _setting_name(key: str, outputs: Any) -> str:
    return f"settings.{key}" if key in outputs else key


def _variables(point: PointResult) -> dict[str, Output]:
    further = {f"optimum.{name}": value for name, value in (point.optimum or {}).items()}
    if ground := point.ground_state:
        further |= {"ground_state.energy": ground.energy, "ground_state.variance": ground.variance}
    return point.outputs | {name: Output(value) for name, value in further.items()}


def _cells(name: str, output: Output) -> Iterator[tuple[str, Any]]:
    for entry in output.entries():
        label = name + "".join(f"[{place}]" for place in (entry.step, *entry.places) if place is not None)
        yield from (
            (label + end, one) for part, end in _PARTS.items() if (one := getattr(entry, part)) is not None
        )


def dataset(results: Results) -> Any:
    """Where the points are no grid, the one dimension is `point`, and the swept keys are its coordinates."""
    xarray, summaries = library("xarray"), results.summaries or {}
    points = list(results.points)
    names = {*summaries, *(name for point in points for name in point.outputs)}
    whole = _dataset(xarray, points, names, "point")
    for name, rows in summaries.items():
        own = _dataset(xarray, _as_points(name, rows), names, f"{name}.row")
        clashes = {key for key in own.coords if key in whole.coords and whole[key].dims != own[key].dims}
        whole = whole.merge(
            own.rename({key: f"{name}.{key}" for key in clashes}), join="outer", compat="no_conflicts"
        )
    return whole.assign_attrs(name=results.name, status=results.status)


def _dataset(xarray: Any, points: Sequence[PointResult], names: Any, fallback: str) -> Any:
    keys = list(dict.fromkeys(key for point in points for key in point.settings))
    columns = {
        _setting_name(key, names): _coordinate([point.settings.get(key) for point in points]) for key in keys
    }
    axes = {key: list(dict.fromkeys(own)) for key, own in columns.items()}
    is_grid = len(set(zip(*columns.values(), strict=True))) == len(points) or (len(points) == 1)
    shape, dimensions = tuple(map(len, axes.values())), list(axes)
    if is_grid and math.prod(shape) < _SPARSEST_GRID * len(points) and not _move_together(columns):
        numbers = {key: {value: place for place, value in enumerate(axis)} for key, axis in axes.items()}
        cells = [tuple(numbers[key][columns[key][row]] for key in axes) for row in range(len(points))]
        coordinates: dict[str, Any] = dict(axes)
    else:
        shape, dimensions, cells = (len(points),), [fallback], [(row,) for row in range(len(points))]
        coordinates = {fallback: [point.index for point in points]} | {
            key: (fallback, own) for key, own in columns.items()
        }
    variables, by_name = dict[str, Any](), dict[str, dict[tuple[int, ...], Output]]()
    for cell, point in zip(cells, points, strict=True):
        for name, output in _variables(point).items():
            by_name.setdefault(name, {})[cell] = output
    for name, outputs in by_name.items():
        inner, arrays = _arrays(name, outputs, shape)
        coordinates |= inner
        variables |= {label: ([*dimensions, *inner], array) for label, array in arrays.items()}
    return xarray.Dataset(variables, coordinates)


def _move_together(columns: Mapping[str, Sequence[Any]]) -> bool:
    """Whether one key's values follow from another's, as in a table of coefficients."""
    varying = [own for own in columns.values() if len(set(own)) > 1]
    pairs = ((one, other) for place, one in enumerate(varying) for other in varying[:place])
    return any(len(set(zip(*pair, strict=True))) == max(len(set(own)) for own in pair) for pair in pairs)


def _coordinate(values: list[Any]) -> list[Any]:
    if all(type(value) in (int, float) for value in values):
        return values
    return [value if isinstance(value, str) else json.dumps(value) for value in values]


def _arrays(
    name: str, outputs: Mapping[tuple[int, ...], Output], shape: tuple[int, ...]
) -> tuple[dict[str, list[Any]], dict[str, Any]]:
    """An output's own dimensions, and an array for its values and for each kind of error that it has."""
    first = next(iter(outputs.values()))
    names = ["bitstring"] if first.has_bitstrings() else ["row", "column"] if first.is_matrix() else ["index"]
    labels = [f"{name}.{one}" for one in (first.at or "step", *names)]
    entries = [
        (cell, entry, (entry.step, *(output.label_of(place) for place in entry.places), None, None))
        for cell, output in outputs.items()
        for entry in output.entries()
    ]
    inner = [list(dict.fromkeys(own[side] for *_, own in entries)) for side in range(len(labels))]
    if first.has_bitstrings():
        inner[1].sort()
    sides = [side for side, axis in enumerate(inner) if axis != [None]]
    places = [{key: place for place, key in enumerate(axis)} for axis in inner]
    arrays: dict[str, Any] = {}
    for part, end in _PARTS.items():
        found = [
            (cell, own, one) for cell, entry, own in entries if (one := getattr(entry, part)) is not None
        ]
        if found:
            kind = {str: object, complex: complex}.get(type(found[0][2]), float)
            array = arrays[name + end] = np.full(
                (*shape, *(len(inner[side]) for side in sides)), np.nan, kind
            )
            for cell in outputs if first.has_bitstrings() else ():
                array[cell] = 0
            for cell, own, one in found:
                array[(*cell, *(places[side][own[side]] for side in sides))] = one
    return {labels[side]: inner[side] for side in sides}, arrays
