"""The `sweep` section, expanded into the settings of each point."""

import itertools
import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from flowsim.circuit.formula import brief, finite
from flowsim.codes import Code
from flowsim.config.build.scope import Scope, Setting
from flowsim.config.bundle import DESCRIPTIVE_KEYS
from flowsim.config.schema.keys import is_undeclared, path_of
from flowsim.config.schema.models import Range
from flowsim.config.yaml.document import At
from flowsim.errors import ConfigError, Place

MAX_POINTS = 1_000_000

SWEEP: At = ("sweep",)
_NOT_SWEPT = ("format", "extends", "sweep", "steps", "start", "summaries", *DESCRIPTIVE_KEYS)
TAKEN, LABELS = "taken from steps", "labels from steps"
"""In a listed point of a step: settings that its results do not show, and others that they only show."""


@dataclass
class Sweep:
    """With no `sweep`, one point that has no settings."""

    count: int = 1
    rows: Sequence[tuple[Setting, ...]] | None = None
    """Of a list."""
    undeclared: dict[str, Place] = field(default_factory=dict)
    """The parameters that only the sweep brings in."""
    axes: Sequence[Sequence[Setting]] = ()
    """Of a grid."""

    @property
    def points(self) -> Iterable[tuple[Setting, ...]]:
        return itertools.product(*self.axes) if self.rows is None else self.rows


def expand(scope: Scope, section: Mapping[str, Any] | list[dict[str, Any]] | str | None) -> Sweep:
    """`scope` holds the parameters as the config gives them, for the ends of ranges."""
    if section is None or section == {} or isinstance(section, str):
        return Sweep()
    expander = _Expander(scope)
    with scope.collecting(SWEEP):
        return expander.listed(section) if isinstance(section, list) else expander.grid(section)
    scope.shared.damaged.add(SWEEP)
    return Sweep()


class _Expander:
    def __init__(self, scope: Scope) -> None:
        self._scope, self._data = scope, scope.shared.layers.data
        self._undeclared: dict[str, Place] = {}
        self._paths: dict[str, At] = {}
        self._settings: dict[tuple[str, str, bool | None], Setting] = {}

    def listed(self, points: list[dict[str, Any]]) -> Sweep:
        self._check_count(len(points), SWEEP)
        rows = []
        for index, point in enumerate(points):
            row, at = [], (*SWEEP, index)
            taken, labels = (
                one if isinstance(one := point.get(key), dict) else {} for key in (TAKEN, LABELS)
            )
            own = {
                key: value
                for key, value in point.items()
                if not (key in (TAKEN, LABELS) and isinstance(value, dict))
            }
            for origin, items in ((at, own), ((*at, TAKEN), taken)):
                for key, value in items.items():
                    with self._scope.collecting((*origin, key)):
                        self._learn(key, value, (*origin, key))
                        row.append(self._setting(key, value, (*origin, key), items is own))
            for key, value in labels.items():
                row.append(self._settings.setdefault((key, repr(value), None), Setting(key, (), value, [])))
            self._check_distinct(own, at)
            rows.append(tuple(row))
        return Sweep(len(rows), rows, self._undeclared)

    def grid(self, axes: Mapping[str, Any]) -> Sweep:
        lengths: dict[str, int] = {}
        for key, axis in axes.items():
            at = (*SWEEP, key)
            with self._scope.collecting(at):
                self._learn(key, axis if isinstance(axis, list) else 0, at)
                length = len(axis) if isinstance(axis, list) else self._number_of_points(axis, at)
                self._check_count(length, at)
                lengths[key] = length
        self._scope.shared.damaged.update((*SWEEP, key) for key in axes.keys() - lengths.keys())
        self._check_distinct(lengths, SWEEP)
        self._check_count(math.prod(lengths.values()), SWEEP)
        settings = [self._axis(key, axes[key], length) for key, length in lengths.items()]
        return Sweep(math.prod(lengths.values()), None, self._undeclared, settings)

    def _learn(self, key: str, value: Any, origin: At) -> None:
        if key in self._paths:
            return
        place = self._scope.place(origin, key=True)
        try:
            at = path_of(key, self._data)
            if at[0] in _NOT_SWEPT:
                raise ConfigError.of(Code.CONFLICT, f"`{at[0]}` cannot be swept", help="all points share it")
            if at[1:] == ("warm_start",):
                raise ConfigError.of(
                    Code.CONFLICT, "`warm_start` cannot be swept", help="all points share it"
                )
            # A faulty cell is reported in its row, and does not put its column's heading in doubt.
            if is_undeclared(key, at, 0 if key in self._scope.shared.layers.columns else value, self._data):
                self._undeclared[str(at[1])] = place
        except ConfigError as error:
            finding = error.diagnostics[0]
            raise ConfigError.of(finding.code, finding.message, place, finding.help) from None
        self._paths[key] = at

    def _setting(self, key: str, value: Any, origin: At, is_shown: bool = True) -> Setting:
        """Equal values share one Setting, so that their points can share what is built from it."""
        identity = key, repr(value), is_shown
        if identity not in self._settings:
            self._settings[identity] = Setting(key, self._paths[key], value, [], is_shown=is_shown)
        self._settings[identity].origins.append(origin)
        return self._settings[identity]

    def _axis(self, key: str, axis: list[Any] | Range, length: int) -> list[Setting]:
        at = (*SWEEP, key)
        if isinstance(axis, list):
            return [self._setting(key, value, (*at, index)) for index, value in enumerate(axis)]
        start, stop = self._fixed(axis.start, (*at, "from")), self._fixed(axis.to, (*at, "to"))
        if length == 1 and start != stop:
            raise self._scope.error(
                Code.VALUE, "one point cannot hold both ends", (*at, "points"), "ask for 2 or more"
            )
        finite(float(stop) - start)
        values = np.linspace(float(start), float(stop), length)
        is_whole = type(start) is type(stop) is int and (stop - start) % max(length - 1, 1) == 0
        step = (stop - start) // max(length - 1, 1)
        numbers = [start + index * step for index in range(length)] if is_whole else values.tolist()
        return [Setting(key, self._paths[key], number, [at]) for number in numbers]

    def _number_of_points(self, axis: Range, at: At) -> int:
        return self._scope.integer(self._fixed(axis.points, (*at, "points")), (*at, "points"), 1)

    def _fixed(self, raw: Any, at: At) -> float:
        """A number that is the same for every point."""
        scope, section = self._scope, self._data["sweep"]
        scope.reads = {}
        try:
            number = scope.number(raw, at)
        except ConfigError as error:
            if error.diagnostics:
                raise
            help = "a range can use only parameters that have a value before the sweep"
            raise scope.error(
                Code.EXPRESSION, f"`{brief(raw)}` uses a parameter that has no value", at, help
            ) from None
        swept = {key.removeprefix("parameters.") for key in section}
        for name in sorted(swept.intersection(read.name for read in scope.reads))[:1]:
            message = f"a range cannot depend on `{name}`, which is itself swept"
            raise scope.error(
                Code.CONFLICT, message, at, "sweep a fraction, and define a parameter from both"
            )
        return number

    def _check_count(self, count: int, at: At) -> None:
        if not count:
            raise self._scope.error(Code.VALUE, "the sweep has no points", at, "list at least one value")
        if count > MAX_POINTS:
            message = f"the sweep has {brief(f'{count:,}', 30) if count < 10**99 else 'too many'} points"
            help = "take fewer values, or split it into several runs"
            raise self._scope.error(
                Code.LIMIT, f"{message}, past the limit of {MAX_POINTS:,}", at, help, key=True
            )

    def _check_distinct(self, keys: Iterable[str], at: At) -> None:
        first: dict[At | str, str] = {}
        for key in keys:
            if (other := first.setdefault(self._paths.get(key, key), key)) != key:
                message = f"`{brief(key)}` and `{brief(other)}` are the same key"
                raise self._scope.error(Code.DUPLICATE_KEY, message, (*at, key), "keep one of them", key=True)
