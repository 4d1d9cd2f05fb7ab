"""A step's points: one for each point of the steps that it uses, times its own sweep."""

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

from flowsim.circuit.expression import Values
from flowsim.config.build.scope import Setting
from flowsim.config.build.sweep import LABELS, TAKEN
from flowsim.config.schema.keys import parameters_of
from flowsim.config.steps import SHARED, Step
from flowsim.config.yaml.data import depth_within, value_at
from flowsim.config.yaml.document import At


class Handover(NamedTuple):
    """What later steps take from one point."""

    settings: Mapping[str, Any] = {}
    optimum: Mapping[str, float | list[float]] = {}
    states: Mapping[str, Path] = {}
    """By output."""
    values: Mapping[str, float] = {}
    """Where its drawn lists are found."""


def handed_over(values: Values, optimum: Mapping[str, float | list[float]]) -> dict[str, float | list[float]]:
    """Where only items of a list were optimised, that is the whole list."""
    whole: dict[str, Any] = {}
    for key, value in optimum.items():
        name, _, item = key.removesuffix("]").partition("[")
        if item:
            whole[name] = whole.get(name) or _list_in(values, name)
            whole[name][int(item)] = value
        else:
            whole[name] = value
    return whole


def _list_in(values: Values, name: str) -> list[float]:
    symbols = (f"{name}[{item}]" for item in itertools.count())
    return [values[symbol] for symbol in itertools.takewhile(values.__contains__, symbols)]


@dataclass(frozen=True)
class OwnSweep:
    """The sweep that one step, or the study, writes."""

    section: Any
    at: At
    rows: Sequence[tuple[Setting, ...]]

    def origin(self, at: At) -> At:
        return (*self.at, *at[1:])


@dataclass
class Row:
    """A listed point, and where each of its keys was written."""

    point: dict[str, Any] = field(default_factory=dict)
    origins: dict[str, At] = field(default_factory=dict)


class StepPoints:
    def __init__(
        self, step: Step, sweeps: Mapping[str, OwnSweep], handovers: Mapping[str, Sequence[Handover]]
    ) -> None:
        """A step that has no handovers, as it is in error, gives nothing but its sweep."""
        self._step, self._sweeps, self._handovers = step, sweeps, handovers
        self._lineage = set(step.lineage())
        self._owners = {one: self._owners_of(one) for one in (*step.earlier, step)}
        self.owners = self._owners[step]
        """Whose sweeps it runs over, the slowest first."""
        self._fits, self._reseeds = cache(self._fits_here), cache(self._reseeds_here)

    def _owners_of(self, step: Step) -> list[str]:
        names = [SHARED] * step.has_shared_sweep + [one.name for one in (*step.earlier, step)]
        return [name for name in names if name in self._sweeps]

    def __len__(self) -> int:
        return min(math.prod(len(self._sweeps[owner].rows) for owner in self.owners), 1 << 62)

    def __iter__(self) -> Iterator[Row]:
        for positions in itertools.product(*(range(len(self._sweeps[one].rows)) for one in self.owners)):
            yield self._row(dict(zip(self.owners, positions, strict=True)))

    def _handover(self, step: Step, positions: Mapping[str, int]) -> Handover:
        index = 0
        for owner in self._owners[step]:
            index = index * len(self._sweeps[owner].rows) + positions[owner]
        return self._handovers[step.name][index] if step.name in self._handovers else Handover()

    def _row(self, positions: Mapping[str, int]) -> Row:
        """Whatever a later step writes, sweeps or optimises takes the place of an earlier setting."""
        swept: list[tuple[str, Setting]] = []
        replaced: set[tuple[str, str]] = set()
        taken: dict[At, Any] = {}
        labels: dict[str, Any] = {}

        def displace(at: At) -> None:
            replaced.update((owner, one.key) for owner, one in swept if one.at[: len(at)] == at)
            for path in [path for path in taken if path[: len(at)] == at]:
                del taken[path]

        def add(owner: str) -> None:
            own = self._sweeps[owner].rows[positions[owner]] if owner in positions else ()
            for setting in own:
                displace(setting.at)
            swept.extend((owner, setting) for setting in own)

        add(SHARED)
        for step in (*self._step.earlier, self._step):
            if step in self._lineage:
                if step.start and self._reseeds(step):
                    taken = self._drawn(step.start, positions, [one for _, one in swept]) | taken
                stated = [(owner, one) for owner, one in swept if owner != SHARED]
                replaced.update((owner, one.key) for owner, one in stated if self._writes(step, one.at))
                taken = {at: value for at, value in taken.items() if not self._writes(step, at)}
            add(step.name)
            if step is not self._step:
                handover = self._handover(step, positions)
                labels = {**handover.settings, **labels} | {
                    f"{step.name}.{key}": value for key, value in handover.settings.items()
                }
                for name, value in handover.optimum.items() if step in self._lineage else ():
                    displace(("parameters", name))
                    taken["parameters", name] = value
        row, start = Row(), ("steps", self._step.name, "start")
        for owner, setting in swept:
            key = setting.key
            if (owner, key) not in replaced and self._fits(owner, setting.at):
                row.point[key], row.origins[key] = (
                    setting.value,
                    self._sweeps[owner].origin(setting.origins[0]),
                )
            else:
                name = f"{owner or 'sweep'}.{key}" if (owner, key) in replaced else key
                label = labels.get(f"{owner}.{key}", labels.get(key, setting.value))
                row.point.setdefault(LABELS, {})[name] = label
        hidden: dict[At, tuple[Any, At]] = {at: (value, start) for at, value in taken.items()}
        for at, (step, output) in self._step.states.items():
            if path := self._handover(step, positions).states.get(output):
                hidden[at] = str(path), self._step.origin(at)
        for at, (value, origin) in hidden.items():
            key = ".".join(map(str, at))
            row.point.setdefault(TAKEN, {})[key], row.origins[f"{TAKEN}.{key}"] = value, origin
        return row

    def _reseeds_here(self, step: Step) -> bool:
        rows = self._sweeps[step.name].rows if step.name in self._sweeps else ()
        is_written = any("seed" in one.written for one in (step, step.start) if one)
        return is_written or any(setting.at == ("seed",) for row in rows for setting in row)

    def _drawn(self, start: Step, positions: Mapping[str, int], swept: Sequence[Setting]) -> dict[At, Any]:
        """A step with another seed would draw these anew."""
        values, paths = self._handover(start, positions).values, {setting.at[:2] for setting in swept}
        names = (name for name, one in parameters_of(start.data).items() if isinstance(one, dict))
        lists = {("parameters", name): _list_in(values, name) for name in names}
        return {at: own for at, own in lists.items() if own and at not in paths}

    def _writes(self, step: Step, at: At) -> bool:
        """Only parameters pass from step to step."""
        if at[0] == "parameters":
            return depth_within(step.written, at[:2]) == 2
        return step is self._step and depth_within(step.written, at) == len(at)

    def _fits_here(self, owner: str, at: At) -> bool:
        """Whether this step has the part that another's key leads into, such as a noise rule or an output."""
        if owner in (SHARED, self._step.name) or len(at) == 1:
            return True
        theirs = next(step.data for step in self._step.earlier if step.name == owner)
        depth = min(depth_within(theirs, at), len(at) - 1)
        if at[0] == "parameters" and len(at) == 2:
            return True
        if depth_within(self._step.data, at) < depth:
            return False
        into_list = next((place for place, key in enumerate(at[: depth + 1]) if isinstance(key, int)), None)
        if into_list is None:
            return True
        return bool(value_at(theirs, at[:into_list]) == value_at(self._step.data, at[:into_list]))
