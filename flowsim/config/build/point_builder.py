"""Points, put together from parts that are built once and shared wherever they come out the same."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain
from typing import Any, cast

import numpy as np

from flowsim.circuit.expression import Expression, Symbol, symbols_of
from flowsim.circuit.formula import brief
from flowsim.circuit.limits import MAX_OPERATIONS
from flowsim.circuit.noise_rules import ReadoutRule
from flowsim.circuit.operations import Circuit
from flowsim.codes import Code
from flowsim.config.build import options, searches
from flowsim.config.build.checks import build_checks, build_summary_checks
from flowsim.config.build.circuits import CIRCUIT, ParsedCircuit, parse_circuit
from flowsim.config.build.noise import check_readout, with_noise
from flowsim.config.build.outputs import Requests, build_requests
from flowsim.config.build.parameters import Parameters, names_in
from flowsim.config.build.scope import SEED, Memo, Parameter, Scope, Setting, Shared
from flowsim.config.build.summaries import build_summaries, check_summaries
from flowsim.config.build.sweep import Sweep
from flowsim.config.bundle import INPUTS
from flowsim.config.findings import Findings, TooManyFindings
from flowsim.config.point import Objective, Point
from flowsim.config.points import Model, Points
from flowsim.config.schema.keys import path_of
from flowsim.config.schema.models import NoiseItem
from flowsim.config.schema.root import DEFAULT_OUTPUTS, METHOD_SECTIONS, Config
from flowsim.config.schema.validation import validate
from flowsim.config.seed_digest import SeedDigest
from flowsim.config.yaml.data import replaced
from flowsim.config.yaml.document import At
from flowsim.errors import ConfigError, Place
from flowsim.records.settings import BitOrder, EngineName, Precision

MAX_SWEEP_OPERATIONS = 4 * MAX_OPERATIONS
"""In all the different circuits of one sweep together."""
_NUMBERS = int, float


@dataclass(frozen=True, eq=False)
class _Lowered:
    circuit: Circuit
    readout: Sequence[ReadoutRule]
    stream: SeedDigest
    place: Place

    @cached_property
    def symbols(self) -> set[str]:
        return {symbol for angle in self.stream.weights for symbol in symbols_of(angle)}


def _is_number_for_parameter(setting: Setting) -> bool:
    """Such a setting needs no validation, which keeps large sweeps over angles cheap."""
    return setting.at[0] == "parameters" and len(setting.at) == 2 and type(setting.value) in _NUMBERS


class PointBuilder:
    def __init__(self, shared: Shared, config: Config) -> None:
        self._shared, self._base = shared, config
        self._configs: dict[tuple[Setting, ...], Config] = {}
        self._sections: dict[tuple[Setting, ...], Any] = {}
        self._parameters = Parameters()
        self.parameters: Mapping[str, Parameter] = {}
        """Those of the last point."""
        self._operations, self._has_checks_by_point = 0, False
        self._written = Memo(parse_circuit)
        self._lowered = Memo(self._lower)
        self._requests = Memo(build_requests)
        self._readout = Memo(check_readout)
        self._checks = Memo(build_checks)
        self._summary_checks = Memo(build_summary_checks)
        self._summaries = build_summaries(self.base_scope(), config) if config.summaries else {}
        self._budget = Memo(options.build_budget)
        self._options = Memo(options.build_options)
        self._trajectories = Memo(options.build_trajectories)
        self._objective = Memo(self._build_objective)

    @property
    def configs(self) -> list[Config]:
        """The different configs that the points have had."""
        return list(self._configs.values())

    def base_scope(self) -> Scope:
        """The parameters before the sweep. Their errors are not kept, as the sweep may mend them."""
        scope = Scope(replace(self._shared, findings=Findings()))
        if self._base.sweep:
            with suppress(TooManyFindings):
                Parameters().resolve(scope, {**self._base.parameters, SEED: self._base.seed}, ())
        scope.shared, scope.findings = self._shared, self._shared.findings
        return scope

    def _scope(self, settings: Sequence[Setting]) -> tuple[Scope, Config]:
        """The scope and the config of the point that has these settings."""
        scope = Scope(self._shared, settings)
        config = self._config(
            scope, tuple(setting for setting in settings if not _is_number_for_parameter(setting))
        )
        numbers = {
            str(setting.at[1]): setting.value for setting in settings if _is_number_for_parameter(setting)
        }
        scope.bit_order = config.bit_order if "bit_order" in config.model_fields_set else None
        definitions = {**config.parameters, **numbers, SEED: config.seed}
        self._parameters.resolve(scope, definitions, searches.free_parameters(config))
        return scope, config

    def points(self, sweep: Sweep) -> Points:
        """Incomplete if there are errors. Points that only change angles are checked, but not built."""
        points, findings = Points(), self._shared.findings
        symbols: dict[str, str] = {}
        models: dict[tuple[Any, ...], int] = {}
        for index, settings in enumerate(sweep.points):
            numbers = tuple(
                [one.value for one in settings if one.key in symbols and type(one.value) in _NUMBERS]
            )
            shape = tuple(
                [one.key if one.key in symbols and type(one.value) in _NUMBERS else one for one in settings]
            )
            if numbers and shape in models:
                points.add_row(models[shape], numbers)
            elif point := self.point(index, sweep, settings):
                found = self._bindable(point, [one for one in settings if one.at])
                if any(
                    symbols.get(one.key) != found.get(one.key)
                    for one in settings
                    if type(one.value) in _NUMBERS
                ):
                    kept = {key: symbols[key] for key in symbols.keys() - {one.key for one in settings}}
                    symbols, models = kept | found, {}
                shape = tuple(one.key if one.key in found else one for one in settings)
                models[shape] = points.add_model(Model(point, found, self._derived(found) if found else {}))
        if not findings.errors and (faulty := _rows_without_values(points)):
            for index, settings in enumerate(sweep.points):
                if index in faulty:
                    self.point(index, sweep, settings)
        if not findings.errors:
            searches.link_warm_starts(Scope(self._shared), self._base, points, sweep.rows is None)
            check_summaries(Scope(self._shared), self._summaries, points)
        points.summaries = tuple(self._summaries.values())
        return points

    def _bindable(self, point: Point, settings: Sequence[Setting]) -> dict[str, str]:
        """The symbol of each key that gives a number to nothing but angles and coefficients."""
        if point.objective or self._has_checks_by_point:
            return {}
        formulas = names_in([one.value for one in settings if one.at[0] == "parameters"])
        found = {}
        for key, at, value in ((one.key, one.at, one.value) for one in settings):
            if at[0] == "parameters" and len(at) in (2, 3) and type(value) in _NUMBERS:
                symbol = "".join([str(at[1]), *(f"[{item}]" for item in at[2:])])
                is_alone = sum(one.at[:2] == at[:2] and len(one.at) != 3 for one in settings) == 3 - len(at)
                if (
                    is_alone
                    and symbol in point.values
                    and symbol not in self._shared.by_value
                    and at[1] not in formulas
                ):
                    found[key] = symbol
        return found

    def _derived(self, symbols: Mapping[str, str]) -> dict[str, Expression]:
        return {
            name: form
            for one in self.parameters.values()
            for name, form in zip(
                one.values, one.form if isinstance(one.form, tuple) else [one.form], strict=False
            )
            if form is not None
            and form != Symbol(name)
            and not set(symbols.values()).isdisjoint(symbols_of(form))
        }

    def point(self, index: int, sweep: Sweep, settings: Sequence[Setting]) -> Point | None:
        """None if it is in error. The findings say why."""
        findings = self._shared.findings
        findings.point, findings.settings = index, {one.key: one.value for one in settings if one.is_shown}
        scope, config = self._scope([one for one in settings if one.at])
        self.parameters = scope.parameters
        written = self._written(scope, config.circuit, config.observables)
        lowered = self._lowered(scope, written, config.noise)
        requests = self._requests(scope, config.outputs, written)
        if lowered and lowered.readout and not scope.findings.errors:
            self._readout(scope, lowered.circuit, lowered.readout, requests)
        self._has_checks_by_point = any(
            entry.values is not None for name, entry in config.expect.items() if name in config.outputs
        )
        own_index = index * self._has_checks_by_point
        checks = self._checks(
            scope,
            config.expect,
            config.outputs,
            requests,
            written,
            config.precision,
            own_index,
            sweep.count,
            config.summaries,
        )
        summary_checks = self._summary_checks(scope, config.expect, self._summaries, requests, written)
        budget = self._budget(scope, config.budget)
        own_options = self._options(scope, *(getattr(config, name) for name in METHOD_SECTIONS))
        trajectories = self._trajectories(scope, config.trajectories)
        objective = (
            self._objective(scope, config, lowered, requests) if config.minimize or config.maximize else None
        )
        for coefficient in requests.watched:
            _value(scope, coefficient, requests.watched)
        for angle in lowered.stream.weights if lowered else ():
            _value(scope, angle, written.watched)
        if self._operations * (1 if index else self._copies(sweep)) > MAX_SWEEP_OPERATIONS:
            message = f"the sweep's different circuits pass the limit of {MAX_SWEEP_OPERATIONS:,} operations"
            raise scope.error(Code.LIMIT, message, ("sweep",), "split it into several runs", key=True)
        if lowered is None or scope.findings.errors:
            return None
        return Point(
            circuit=lowered.circuit,
            outputs=requests.by_name,
            values=scope.values,
            index=index,
            settings={setting.key: _label(scope, setting) for setting in settings if setting.is_shown},
            method=config.method,
            engine=cast(EngineName, config.engine),
            precision=cast(Precision, config.precision),
            device=config.device,
            budget=budget,
            options=own_options,
            seed=scope.seed(),
            digest=lowered.stream,
            trajectories=trajectories,
            bit_order=cast(BitOrder, config.bit_order),
            objective=objective,
            checks=checks,
            summary_checks=summary_checks,
            place=lowered.place,
        )

    def _copies(self, sweep: Sweep) -> int:
        """How many circuits as long as the first the grid makes, by other seeds and strengths of noise."""
        paths: set[tuple[str, ...]] = {("seed",)} if SEED in self._written.by_value else set()
        paths |= {("parameters", name) for name in self._lowered.by_value - self._written.by_value}
        axes = (axis for axis in sweep.axes if axis[0].at in paths or axis[0].at[0] == "noise")
        return math.prod(
            len({one.value for one in axis if type(one.value) in (int, float)}) or 1 for axis in axes
        )

    def _config(self, scope: Scope, settings: tuple[Setting, ...]) -> Config:
        if settings not in self._configs:
            keys = dict.fromkeys(str(setting.at[0]) for setting in settings)
            sections = {key: tuple(setting for setting in settings if setting.at[0] == key) for key in keys}
            update = {key: self._section(scope, key, own) for key, own in sections.items()}
            self._configs[settings] = self._base.model_copy(update=update)
        return self._configs[settings]

    def _section(self, scope: Scope, key: str, settings: tuple[Setting, ...]) -> Any:
        """One top-level key's value. Points with the same settings for it get the very same object."""
        if settings not in self._sections:
            data = {
                name: value for name, value in self._shared.layers.data.items() if name in (key, "parameters")
            }
            for setting in sorted(settings, key=lambda setting: len(setting.at)):
                with scope.collecting(setting.at):
                    # Another setting may have changed the lists that this one leads through.
                    at = path_of(".".join(map(str, setting.at)), {key: data.get(key)})
                    data = replaced(data, {at: setting.value})
            value = data.get(key) or DEFAULT_OUTPUTS if key == "outputs" else data.get(key)
            config, damaged = validate({key: value}, scope.place, scope.findings)
            self._shared.damaged |= damaged
            self._sections[settings] = getattr(config, key)
        return self._sections[settings]

    def _lower(self, scope: Scope, written: ParsedCircuit, noise: Sequence[NoiseItem]) -> _Lowered | None:
        circuit, readout = with_noise(scope, written, noise)
        if circuit is None:
            return None
        self._operations += len(circuit.operations)
        stream = SeedDigest(circuit, written.initial_state.sha256 if written.initial_state else "")
        return _Lowered(circuit, readout, stream, scope.place(CIRCUIT, key=True))

    def _build_objective(
        self, scope: Scope, config: Config, lowered: _Lowered | None, requests: Requests
    ) -> Objective | None:
        in_outputs = {symbol for coefficient in requests.watched for symbol in symbols_of(coefficient)}
        fixed = self._written.by_value | self._lowered.by_value | self._requests.by_value
        symbolic = in_outputs | (lowered.symbols if lowered else set())
        return searches.build_objective(scope, config, requests, symbolic, fixed)


def _rows_without_values(points: Points) -> set[int]:
    """The first point of each model at which a parameter, an angle or a coefficient has no finite value."""
    owned: dict[int, list[int]] = defaultdict(list)
    for index, owner in enumerate(points.owners):
        owned[owner].append(index)

    def first_fault(model: Model, indices: list[int]) -> set[int]:
        point = model.point
        formulas = chain(
            map(Symbol, model.symbols.values()),
            model.derived.values(),
            point.digest.weights if point.digest else (),
            *(request.formulas for request in point.outputs.values()),
        )
        with suppress(ArithmeticError, ValueError):
            bindings = points.bindings(indices)
            if all(np.isfinite(bindings.evaluate(formula)).all() for formula in formulas):
                return set()
        half = len(indices) // 2
        return (
            first_fault(model, indices[:half]) or first_fault(model, indices[half:]) if half else {*indices}
        )

    return set().union(
        *(first_fault(points.models[owner], own[1:]) for owner, own in owned.items() if own[1:])
    )


def _value(scope: Scope, expression: Expression, places: Mapping[Expression, At]) -> float:
    """The value at this point, or 0 after keeping the error."""
    try:
        return scope.evaluate(expression)
    except KeyError:  # A parameter is in error, which has been reported.
        return 0
    except ConfigError as error:
        (finding,) = error.diagnostics
        values = brief(", ".join(f"{name} = {scope.values[name]:g}" for name in symbols_of(expression)))
        message = (
            f"{finding.message if expression in places else f'in an angle, {finding.message}'}, with {values}"
        )
        scope.findings.record(
            scope.error(finding.code, message, places.get(expression, CIRCUIT), finding.help)
        )
        return 0


def _label(scope: Scope, setting: Setting) -> Any:
    """A setting as the results show it: a parameter by its numbers, and a file by its name in the bundle."""
    value, at = setting.value, setting.at
    if setting.files:
        return replaced(
            value, {inner: name.removeprefix(f"{INPUTS}/") for inner, name in setting.files.items()}
        )
    if len(at) < 2 or at[0] != "parameters" or not isinstance(value, str | list):
        return value
    parameter = scope.parameters[str(at[1])]
    if len(at) > 2:
        return parameter.values.get(f"{at[1]}[{at[2]}]", value)
    numbers = list(parameter.values.values())
    return numbers if isinstance(parameter.form, tuple) else numbers[0]
