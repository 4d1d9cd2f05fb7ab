"""The `steps` section: what each step uses, their order, and each one's keys merged over the shared ones."""

import graphlib
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from flowsim.circuit.formula import brief
from flowsim.codes import Code
from flowsim.config.build.scope import Scope
from flowsim.config.findings import quoted
from flowsim.config.schema.keys import steps_of
from flowsim.config.schema.root import WHOLE_STUDY_KEYS
from flowsim.config.yaml.data import depth_within, described, merged, replaced, value_at
from flowsim.config.yaml.document import At
from flowsim.errors import ConfigError, did_you_mean

MAX_STEPS = 200
SHARED = ""
"""Stands for the study itself where a step's name would."""
_STEPS: At = ("steps",)
_NAME = re.compile(r"[^\W][\w-]{0,59}")
_NOT_MERGED = "steps", "sweep", "start"


@dataclass(frozen=True, eq=False)
class Step:
    name: str
    written: Mapping[str, Any]
    """Its own keys."""
    data: dict[str, Any]
    """Its keys over the shared ones, without its sweep and the states that it takes."""
    start: "Step | None"
    states: Mapping[At, tuple["Step", str]]
    """Each with the output that saves it."""
    earlier: tuple["Step", ...]
    """All that it depends on, in the order in which they run."""
    shared: Mapping[str, Any]

    @property
    def has_shared_sweep(self) -> bool:
        if self.earlier:
            return any(step.has_shared_sweep for step in self.earlier if not step.earlier)
        return bool(self.shared.get("sweep")) and self.written.get("sweep", ()) is not None

    def lineage(self) -> Iterator["Step"]:
        """Itself, and then the steps whose parameters it takes."""
        step: Step | None = self
        while step:
            yield step
            step = step.start

    def origin(self, at: At) -> At:
        """Where the value at this path of its data stands in the study."""
        writers = self.lineage() if at[:1] == ("parameters",) else [self]
        depth, step = max(
            ((depth_within(step.written, at), step) for step in writers), key=lambda one: one[0]
        )
        is_own = depth >= max(depth_within(self.shared, at), 1)
        return (*_STEPS, step.name, *at) if is_own or not at else at


def read_steps(scope: Scope) -> dict[str, Step]:
    """Each after those that it uses. Raises ConfigError with no finding after keeping any error."""
    shared, errors = scope.shared.layers.data, scope.findings.errors
    with scope.collecting(_STEPS):
        _check_section(scope, shared)
    written, uses = steps_of(shared), dict[str, dict[At, str]]()
    for name, own in written.items():
        with scope.collecting((*_STEPS, name)):
            _check_step(scope, name, own, written)
            uses[name] = dict(_uses(scope, name, own, written))
    if scope.findings.errors > errors:
        raise ConfigError
    steps: dict[str, Step] = {}
    base = {key: value for key, value in shared.items() if key not in _NOT_MERGED}
    for name in _ordered(scope, uses):
        own, start = written[name], steps.get(uses[name].get(("start",), ""))
        inherited = {"parameters": start.data.get("parameters")} if start else {}
        data = merged(base | inherited, {key: value for key, value in own.items() if key not in _NOT_MERGED})
        states = {
            at: (steps[used], str(value_at(data, at)["output"])) for at, used in uses[name].items() if at[1:]
        }
        used = {one for other in uses[name].values() for one in (*steps[other].earlier, steps[other])}
        earlier = tuple(step for step in steps.values() if step in used)
        data = replaced(data | {"name": name}, dict.fromkeys(states))
        steps[name] = Step(name, own, data, start, states, earlier, shared)
    return steps


def _check_section(scope: Scope, shared: Mapping[str, Any]) -> None:
    steps = shared["steps"]
    if not isinstance(steps, dict) or not steps:
        message = f"`steps` takes a mapping of names to steps, not {described(steps)}"
        raise scope.error(Code.VALUE, message, _STEPS, "a number of steps belongs under `parameters`")
    if len(steps) > MAX_STEPS:
        message = f"the study has {len(steps):,} steps, past the limit of {MAX_STEPS}"
        raise scope.error(Code.LIMIT, message, _STEPS, "sweep what repeats", key=True)
    for name in steps.keys() - steps_of(shared).keys():
        message = f"a step is a mapping of config keys, not {described(steps[name])}"
        raise scope.error(
            Code.VALUE, message, (*_STEPS, name), "write `{}` for one with the shared keys alone"
        )
    if shared.get("start") is not None:
        raise scope.error(
            Code.CONFLICT, "`start` cannot be shared", ("start",), "move it into a step", key=True
        )


def _check_step(scope: Scope, name: str, own: Mapping[str, Any], names: Mapping[str, Any]) -> None:
    at = (*_STEPS, name)
    if not _NAME.fullmatch(name) or sum(other.casefold() == name.casefold() for other in names) > 1:
        help = "use up to 60 letters, digits, `_` and `-`, and differ from other steps by more than case"
        raise scope.error(Code.VALUE, f"`{brief(name)}` cannot name a step's folder", at, help, key=True)
    for key in own.keys() & set(WHOLE_STUDY_KEYS):
        message = f"a step cannot have `{key}`"
        raise scope.error(Code.CONFLICT, message, (*at, key), "move it to the top level", key=True)


def _uses(
    scope: Scope, name: str, own: Mapping[str, Any], names: Mapping[str, Any]
) -> Iterator[tuple[At, str]]:
    found: dict[At, tuple[At, Any]] = {}
    if own.get("start") is not None:
        found["start",] = (*_STEPS, name, "start"), own["start"]
    data = merged(scope.shared.layers.data, own)
    outputs = data["outputs"] if isinstance(data.get("outputs"), dict) else ()
    for at in (("circuit", "initial_state"), *(("outputs", output, "fidelity") for output in outputs)):
        state = value_at(data, at)
        if isinstance(state, dict) and (state.keys() & {"step", "output"} or "ground_state" not in state):
            origin = (*_STEPS, name, *at) if value_at(own, at) else at
            if state.keys() != {"step", "output"}:
                help = "write `{step: NAME, output: NAME}`"
                raise scope.error(Code.VALUE, "a step's state is named by `step` and `output`", origin, help)
            found[at] = (*origin, "step"), state["step"]
    for at, (origin, used) in found.items():
        if str(used) not in names:
            help = did_you_mean(str(used)[:100], names) or f"the steps are {quoted(list(names)[:10])}"
            raise scope.error(Code.UNKNOWN_NAME, f"no step is called `{brief(used)}`", origin, help)
        yield at, str(used)


def _ordered(scope: Scope, uses: Mapping[str, Mapping[At, str]]) -> list[str]:
    """As written, as far as that can be."""
    sorter = graphlib.TopologicalSorter({name: own.values() for name, own in uses.items()})
    try:
        sorter.prepare()
    except graphlib.CycleError as error:
        cycle = error.args[1][::-1]
        key = next(at for at, used in uses[cycle[0]].items() if used == cycle[1])
        message = f"the steps use each other in a cycle: {brief(' → '.join(cycle), 200)}"
        scope.findings.record(
            scope.error(Code.CONFLICT, message, (*_STEPS, cycle[0], *key), "remove one of those uses")
        )
        raise ConfigError from None
    order, ready = [], set[str]()
    while sorter.is_active():
        ready.update(sorter.get_ready())
        order.append(next(name for name in uses if name in ready))
        ready.remove(order[-1])
        sorter.done(order[-1])
    return order
