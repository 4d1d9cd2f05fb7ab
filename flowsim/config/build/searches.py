"""The section `minimize` or `maximize`."""

import math
import re
from collections.abc import Collection, Iterator, Mapping
from dataclasses import replace
from typing import Any

from flowsim.circuit.expression import Symbol
from flowsim.circuit.formula import brief
from flowsim.codes import Code
from flowsim.config.build.checks import request_named
from flowsim.config.build.outputs import Requests
from flowsim.config.build.parameters import distribution, form_of_symbol, own_symbols
from flowsim.config.build.scope import Scope
from flowsim.config.findings import quoted
from flowsim.config.point import Objective
from flowsim.config.points import Points
from flowsim.config.schema.models import Draw, Optimisation
from flowsim.config.schema.root import Config
from flowsim.config.yaml.document import At
from flowsim.errors import did_you_mean

MAX_ITERATIONS = 10**7
MAX_RESTARTS = 10_000


def as_symbol(text: str) -> str:
    return re.sub(r"\(([0-9]+)\)$", r"[\1]", text.replace(" ", ""))


def free_parameters(config: Config) -> frozenset[str]:
    """The parameters that an optimisation names."""
    section = config.minimize or config.maximize
    return frozenset(as_symbol(text).partition("[")[0] for text in (section and section.over) or ())


def build_objective(
    scope: Scope, config: Config, requests: Requests, symbolic: Collection[str], fixed: Collection[str]
) -> Objective | None:
    """`symbolic` symbols stand in angles or coefficients; `fixed` ones are built into the circuit."""
    if config.minimize is None and config.maximize is None:
        return None
    with scope.collecting(()):
        at = (scope.one_of(config, ("minimize", "maximize"), ()),)
        section: Optimisation = getattr(config, at[0])
        with scope.collecting(at):
            _check_output(scope, section.output, (*at, "output"), config, requests)
        iterations = None
        if section.max_iterations is not None:
            iterations = scope.integer(section.max_iterations, (*at, "max_iterations"), 1, MAX_ITERATIONS)
        used = scope.shared.used.copy()
        if section.over is None:
            over = _all_that_can_vary(scope, symbolic, fixed)
        else:
            over = dict(_named(scope, section.over, (*at, "over"), fixed))
        scope.shared.used &= used  # To be varied is not yet to be used.
        if not over and (section.over == [] or not scope.findings.errors):
            help = "use a parameter in an angle, and list it under `over`"
            raise scope.error(Code.VALUE, "there is no parameter to vary", at, help, key=True)
        objective = Objective(section.output, over, at[0] == "maximize", section.optimizer, iterations)  # type: ignore[arg-type]
        objective = replace(
            objective, bounds=_bounds(scope, section.bounds or {}, (*at, "bounds"), objective)
        )
        if section.restarts is None:
            return objective
        draws = {
            symbol: drawn
            for name, definition in config.parameters.items()
            if isinstance(definition, Draw) and (drawn := distribution(scope, name, definition))
            for symbol in scope.parameters[name].values
        }
        restarts = scope.integer(section.restarts, (*at, "restarts"), 1, MAX_RESTARTS)
        return replace(objective, restarts=restarts, draws=draws)
    return None


def _bounds(
    scope: Scope, section: Mapping[str, list[Any]], at: At, objective: Objective
) -> dict[str, tuple[float, float]]:
    """Those of an item hold over those of its list."""
    bounds, varied = dict[str, tuple[float, float]](), set(objective.symbols)
    for key in sorted(section, key=lambda key: "[" in as_symbol(key)):
        name = as_symbol(key)
        symbols = varied.intersection(scope.parameters[name].values if name in scope.parameters else [name])
        if not symbols:
            help = did_you_mean(name[:100], objective.over) or "list it under `over`, or remove its bounds"
            raise scope.error(Code.UNKNOWN_NAME, f"`{brief(key)}` is not varied", (*at, key), help, key=True)
        ends = [
            raw if raw in (math.inf, -math.inf) else float(scope.number(raw, (*at, key, side)))
            for side, raw in enumerate(section[key])
        ]
        if len(ends) != 2 or ends[0] >= ends[1]:
            message = "bounds are two different numbers, the lower one first"
            raise scope.error(Code.VALUE, message, (*at, key), "write `[0, pi]` or `[0, .inf]`")
        bounds |= dict.fromkeys(symbols, (ends[0], ends[1]))
    return bounds


def link_warm_starts(scope: Scope, config: Config, points: Points, is_grid: bool) -> None:
    """A point starts from the last one before it that differs only in the keys to go along."""
    section = config.minimize or config.maximize
    if not (section and section.warm_start and points):
        return
    at = "minimize" if config.minimize else "maximize", "warm_start"
    swept = list(dict.fromkeys(key for point in points.distinct for key in point.settings))
    along = section.warm_start
    along = (
        (swept[-1:] if is_grid else swept) if along is True else [along] if isinstance(along, str) else along
    )
    for key in along if swept else ():
        if key not in swept:
            help = did_you_mean(key[:100], swept) or f"the swept keys are {quoted(swept)}"
            raise scope.error(Code.UNKNOWN_NAME, f"`{brief(key)}` is not swept", at, help)
    last: dict[str, int] = {}
    for number, model in enumerate(points.models):
        point = model.point
        if point.objective:
            rest = repr(sorted(item for item in point.settings.items() if item[0] not in along))
            points.models[number] = model._replace(point=replace(point, previous=last.get(rest)))
            last[rest] = point.index


def _check_output(scope: Scope, name: str, at: At, config: Config, requests: Requests) -> None:
    request = request_named(scope, name, at, config.outputs, requests, key=False)
    if request.number != "real" or request.shape or request.keys or request.at is not None:
        message = f"`{brief(name)}` cannot be optimised, as it is not one real number"
        raise scope.error(Code.CONFLICT, message, at, "name one `expectation` or `fidelity`, with no `at`")


def _all_that_can_vary(
    scope: Scope, symbolic: Collection[str], fixed: Collection[str]
) -> dict[str, str | tuple[str, ...]]:
    symbols = {name: scope.parameters[name].values.keys() for name in scope.known()}
    chosen = [name for name, own in symbols.items() if own & symbolic and not own & fixed]
    return {name: own_symbols(scope.parameters, name) for name in chosen}


def _named(
    scope: Scope, names: list[str], at: At, fixed: Collection[str]
) -> Iterator[tuple[str, str | tuple[str, ...]]]:
    listed: set[str] = set()
    for index, name in enumerate(map(as_symbol, names)):
        with scope.collecting((*at, index)):
            is_whole = name in scope.parameters and scope.form(name) is not None
            if not is_whole and form_of_symbol(scope, name) != Symbol(name):
                help = (
                    did_you_mean(name[:100], scope.known())
                    or "define it, with a first value, under `parameters`"
                )
                raise scope.error(
                    Code.UNKNOWN_NAME, f"no parameter is called `{brief(name)}`", (*at, index), help
                )
            symbols = scope.parameters[name].values.keys() if is_whole else {name}
            if any(symbol in fixed for symbol in symbols):
                message = f"`{name}` cannot be optimised, as it shapes the circuit, its noise or an output"
                help = "only parameters of angles and coefficients can vary; sweep this one instead"
                raise scope.error(Code.CONFLICT, message, (*at, index), help)
            if listed & symbols:
                raise scope.error(Code.CONFLICT, f"`{name}` is listed twice", (*at, index), "list it once")
            listed.update(symbols)
            yield name, own_symbols(scope.parameters, name) if is_whole else name
