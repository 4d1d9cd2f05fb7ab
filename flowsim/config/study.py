"""A config with `steps`. Each step becomes an experiment once the steps that it uses have run."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from copy import copy
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from flowsim.circuit.io.sources import InputFile
from flowsim.circuit.io.state_files import ExpectedState, Outline
from flowsim.codes import Code
from flowsim.config.build.point_builder import PointBuilder
from flowsim.config.build.scope import Scope, Shared
from flowsim.config.build.sweep import MAX_POINTS, TAKEN, expand
from flowsim.config.build.unused import report_unused
from flowsim.config.bundle import INPUTS, Inputs, digest_of
from flowsim.config.experiment import Built, Draft, Experiment, LoadedConfig, all_findings, checked, reading
from flowsim.config.findings import Findings, quoted
from flowsim.config.point import Point
from flowsim.config.schema.keys import parameters_of
from flowsim.config.schema.validation import validate
from flowsim.config.step_points import Handover, OwnSweep, Row, StepPoints, handed_over
from flowsim.config.steps import SHARED, Step, read_steps
from flowsim.config.yaml.data import replaced
from flowsim.config.yaml.document import At
from flowsim.config.yaml.layers import FORMAT
from flowsim.errors import ConfigError, Diagnostic, did_you_mean
from flowsim.records.text import plural

Handovers = Mapping[str, Sequence[Handover]]
SavedForm = tuple[bool, Outline | None]
"""Whether a saved state is mixed, and its outline if it is an MPS."""

_NUDGE = 1e-3
"""An optimum is planned for as a little off its start, which may be at special angles."""


@dataclass(frozen=True, eq=False, kw_only=True)
class Study(LoadedConfig):
    steps: Mapping[str, Step]
    """In the order in which they run."""
    seed: int
    builder: "StepBuilder" = field(repr=False)

    def experiment(self, name: str, handovers: Handovers) -> Experiment:
        built = self.builder.build(self.steps[name], handovers)
        return replace(built.experiment(), written=(), warnings=())

    def is_used(self, name: str) -> bool:
        return any(self.steps[name] in step.earlier for step in self.steps.values())

    def __repr__(self) -> str:
        return f"<Study {self.name!r}, {plural(len(self.steps), 'step')}>"


def load_config(
    source: str | Path | Mapping[str, Any], overrides: Sequence[str] = (), root: Path | None = None
) -> Experiment | Study:
    """As `load_experiment`, but the config may have steps."""
    with reading(source, overrides, root) as draft:
        return checked(draft) if draft.shared.layers.data.get("steps") is None else _study(draft)


def expected_handovers(
    name: str, experiment: Experiment, saved: Callable[[int, str], SavedForm] = lambda *_: (False, None)
) -> list[Handover]:
    """Stand-ins for the results of a step that has yet to run."""
    points, states, found = experiment.points, dict[object, ExpectedState](), []
    for index in range(len(points)):
        point, own = points.like(index), {}
        for output, request in point.outputs.items():
            if request.number == "file" and request.at is None:
                is_mixed, outline = saved(index, output)
                if (key := (output, point.circuit.qubits, is_mixed, outline)) not in states:
                    state = ExpectedState(
                        Path.cwd(), "(expected)", name, f"{len(states)}.np{'z' if outline else 'y'}"
                    )
                    state.qubits, state.is_mixed, state.outline = key[1:]
                    states[key] = state
                own[output] = states[key]
        found.append(
            Handover(points.settings(index), handed_over(point.values, _near_start(point)), own, point.values)
        )
    return found


def _near_start(point: Point) -> dict[str, float | list[float]]:
    bounds = point.objective.bounds if point.objective else {}

    def moved(symbol: str) -> float:
        value = point.values[symbol] + _NUDGE
        return (
            min(max(value, bounds[symbol][0] + _NUDGE), bounds[symbol][1] - _NUDGE)
            if symbol in bounds
            else value
        )

    over = point.objective.over if point.objective else {}
    return {name: moved(own) if isinstance(own, str) else list(map(moved, own)) for name, own in over.items()}


class StepBuilder:
    def __init__(self, draft: Draft, steps: Mapping[str, Step]) -> None:
        self._shared, self._home = draft.shared, draft.path.parent if draft.path else Path()
        self.undeclared = dict(draft.undeclared)
        self._sweeps: dict[str, OwnSweep] = {}
        data = draft.shared.layers.data
        every = {name: value for step in steps.values() for name, value in parameters_of(step.data).items()}
        self._expand(
            SHARED, data | {"steps": None, "parameters": every | dict(parameters_of(data))}, lambda at: at
        )
        for step in steps.values():
            self._expand(step.name, step.data | {"sweep": step.written.get("sweep")}, step.origin)
        for step in steps.values():
            self._check_distinct(step)

    def _expand(self, owner: str, data: dict[str, Any], origin: Callable[[At], At]) -> None:
        if data.get("sweep") in (None, {}):
            return
        at = ("steps", owner, "sweep") if owner else ("sweep",)
        data = {key: value for key, value in data.items() if value is not None}
        own = OwnSweep(data["sweep"], at, ())
        layers = replace(
            self._shared.layers,
            data=data,
            origin=lambda at: own.origin(at) if at[:1] == ("sweep",) else origin(at),
        )
        shared = replace(self._shared, layers=layers)
        needed = {key: data.get(key) for key in ("parameters", "seed", "sweep")}
        config, damaged = validate(needed, layers.place, shared.findings)
        shared.damaged |= damaged
        sweep = expand(PointBuilder(shared, config).base_scope(), config.sweep)
        self.undeclared |= sweep.undeclared
        self._sweeps[owner] = replace(own, rows=list(sweep.points))

    def _check_distinct(self, step: Step) -> None:
        if step.has_shared_sweep and {SHARED, step.name} <= self._sweeps.keys():
            shared, own = (
                {one.at: one for row in self._sweeps[name].rows for one in row}
                for name in (SHARED, step.name)
            )
            for setting in (own[at] for at in own.keys() & shared.keys()):
                place = self._shared.layers.place(self._sweeps[step.name].origin(setting.origins[0]))
                message = f"`{setting.key}` is swept for the whole study already"
                self._shared.findings.add(Diagnostic(Code.CONFLICT, message, place, "sweep it in one place"))

    def build(self, step: Step, handovers: Handovers) -> Built:
        """With findings of its own, which point into the study's files."""
        points, layers = StepPoints(step, self._sweeps, handovers), self._shared.layers
        if len(points) > MAX_POINTS:
            message = (
                f"with the sweeps that it depends on, the step passes the limit of {MAX_POINTS:,} points"
            )
            place = layers.place(("steps", step.name), key=True)
            raise ConfigError.of(Code.LIMIT, message, place, "take fewer values")
        data, origin = self._data(step, points)
        sources, names = copy(layers.sources), {}
        sources.files, sources.reads = dict(sources.files), []
        for earlier, output in step.states.values():
            for path in filter(None, (one.states.get(output) for one in handovers.get(earlier.name, ()))):
                sources.files[path] = InputFile(path, b"" if isinstance(path, ExpectedState) else None)
                names[path] = f"{INPUTS}/steps/{earlier.name}/{path.name}"
        layers = replace(layers, data=data, origin=origin, sources=sources)
        inputs, damaged = Inputs(self._home, names), {("sweep",)} & self._shared.damaged
        shared = Shared(layers, Findings(), inputs, set(damaged), expect=self._shared.expect)
        with all_findings(shared):
            built = Built(shared)
        # Each step reads a file as the first one found it.
        self._shared.layers.sources.files |= {
            path: file for path, file in sources.files.items() if path not in names
        }
        return built

    def _data(self, step: Step, points: StepPoints) -> tuple[dict[str, Any], Callable[[At], At]]:
        """A lone sweep stays as it was written. Any other is listed point by point."""
        sweeps = [self._sweeps[owner] for owner in points.owners]
        swept = {one.at for own in sweeps for row in own.rows for one in row}
        names = sorted(str(at[1]) for at in swept if at[0] == "parameters" and len(at) == 2)
        data = dict(step.data)
        if missing := [name for name in names if name not in parameters_of(data)]:
            data = replaced(data, {("parameters", name): 0 for name in missing})
        if not step.earlier and len(sweeps) < 2:
            data |= {"sweep": sweeps[0].section} if sweeps else {}
            return (
                data,
                lambda at: sweeps[0].origin(at) if sweeps and at[:1] == ("sweep",) else step.origin(at),
            )
        rows = list(points)
        for key in ("minimize", "maximize") if sweeps else ():
            if isinstance(data.get(key), dict) and data[key].get("warm_start") is True:
                data = replaced(data, {(key, "warm_start"): _last_keys(sweeps[-1])})
        if any(row.point for row in rows):
            data["sweep"] = [row.point for row in rows]
        return data, lambda at: _origin_in_rows(at, rows, step) if at[:1] == ("sweep",) else step.origin(at)


def _last_keys(sweep: OwnSweep) -> list[str]:
    """Those that a warm start goes along."""
    keys = list(dict.fromkeys(one.key for own in sweep.rows for one in own))
    return keys[-1:] if isinstance(sweep.section, dict) else keys


def _origin_in_rows(at: At, rows: Sequence[Row], step: Step) -> At:
    origins = rows[at[1]].origins if at[1:] and isinstance(at[1], int) else {}
    if at[2:] and str(at[2]) in origins:
        return (*origins[str(at[2])], *at[3:])
    return origins.get(".".join(map(str, at[2:4])), ("steps", step.name))


def _study(draft: Draft) -> Study:
    shared, layers, findings = draft.shared, draft.shared.layers, draft.shared.findings
    steps: dict[str, Step] = {}
    with suppress(ConfigError):
        steps = read_steps(Scope(shared))
    builder = StepBuilder(draft, steps) if steps else None
    if findings.errors or not builder:
        raise ConfigError(*findings.in_order())
    handovers: dict[str, list[Handover]] = {}
    found: dict[str, Sequence[Diagnostic]] = {}
    identities, declared, seeds = {}, [], list[int]()
    for name, step in steps.items():
        _check_states(Scope(shared), step, handovers)
        try:
            built = builder.build(step, handovers)
            own = built.shared
            shared.used |= own.used
            declared.append((own, list(built.config.parameters)))
            experiment = built.experiment()
        except ConfigError as error:
            found[name] = error.diagnostics
            continue
        found[name], handovers[name] = experiment.warnings, expected_handovers(name, experiment)
        uses = [step.start and step.start.name, *((one.name, output) for one, output in step.states.values())]
        identities[name] = experiment.digest, uses
        for at, (_, files) in own.inputs.named.items():
            if TAKEN not in at:
                shared.inputs.add([own.layers.origin(at)], files)
        config, seeds = built.config, [*seeds, experiment.points[0].seed]
    _gather(shared, steps, found)
    for own, parameters in declared:
        report_unused(replace(own, findings=findings, used=shared.used), parameters, builder.undeclared)
    if findings.errors:
        raise ConfigError(*findings.in_order())
    name = str(layers.data["name"])
    return Study(
        name=name,
        description=str(layers.data.get("description") or ""),
        authors=tuple(config.authors or ()),
        license=config.license or "",
        path=draft.path,
        identity={"steps": identities},
        family=digest_of({"study": name}),
        resolved=shared.inputs.resolve({"format": FORMAT, "name": name} | layers.data),
        inputs=shared.inputs.files,
        written=tuple(layers.files),
        warnings=findings.in_order(),
        overrides=draft.overrides,
        steps=steps,
        seed=seeds[0],
        builder=builder,
    )


def _check_states(scope: Scope, step: Step, handovers: Handovers) -> None:
    for at, (earlier, output) in step.states.items():
        saved = [one.states for one in handovers.get(earlier.name, ())]
        if not all(output in states for states in saved):
            message = f"the step `{earlier.name}` saves no one state as `{output}`"
            help = (
                did_you_mean(output[:100], saved[0]) or f"give it `{output}: {{state: true}}`, with no `at`"
            )
            scope.findings.record(scope.error(Code.UNKNOWN_NAME, message, step.origin((*at, "output")), help))


def _gather(shared: Shared, steps: Mapping[str, Step], found: Mapping[str, Sequence[Diagnostic]]) -> None:
    """A finding names its steps unless all have it. A shared option may well serve only some of them."""
    names: dict[Diagnostic, list[str]] = {}
    for name, findings in found.items():
        for finding in findings:
            names.setdefault(finding, []).append(name)
    for finding, own in names.items():
        if len(own) < len(steps):
            written = (("steps", own[0], key) for key in steps[own[0]].written)
            is_own = finding.place in [shared.layers.place(at, key=True) for at in written]
            if finding.code == Code.IGNORED_OPTION and not is_own:
                continue
            finding = replace(finding, message=f"{finding.message} (in {quoted(own[:3])})")
        shared.findings.add(finding)
