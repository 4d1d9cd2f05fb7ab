"""The sections that say how to run: `budget`, each method's own, and `minimize` or `maximize`."""

import re
from collections.abc import Collection, Iterator
from dataclasses import replace
from typing import Any

from flowsim.circuit.expression import Symbol
from flowsim.circuit.formula import brief
from flowsim.codes import Code
from flowsim.config.build.checks import request_named
from flowsim.config.build.outputs import Requests
from flowsim.config.build.parameters import form_of_symbol, own_symbols
from flowsim.config.build.quantities import duration, size
from flowsim.config.build.scope import Scope
from flowsim.config.point import Budget, Objective, default_options
from flowsim.config.schema.fields import Section
from flowsim.config.schema.models import BudgetSection, Optimisation
from flowsim.config.schema.root import METHOD_SECTIONS, Config, declared_options
from flowsim.config.yaml.document import At
from flowsim.errors import did_you_mean
from flowsim.outputs.expectation import Expectation

MAX_THREADS = 4096
MAX_TRAJECTORIES = 10**8
MAX_ITERATIONS = 10**7


def build_budget(scope: Scope, section: BudgetSection | None) -> Budget:
    section = section or BudgetSection()
    sizes, seconds, threads = {}, None, None
    for key in ("host_memory", "device_memory", "workspace"):
        if getattr(section, key) is not None:
            with scope.collecting(("budget", key)):
                sizes[key] = size(scope, getattr(section, key), ("budget", key))
    with scope.collecting(("budget", "time")):
        if section.time is not None:
            seconds = float(duration(scope, section.time, ("budget", "time"))[0])
        if seconds == 0:
            raise scope.error(
                Code.VALUE, "no run fits into no time", ("budget", "time"), "remove it for no limit"
            )
    with scope.collecting(("budget", "threads")):
        if section.threads is not None:
            threads = scope.integer(section.threads, ("budget", "threads"), 1, MAX_THREADS)
    return Budget(**sizes, seconds=seconds, threads=threads)


def build_options(scope: Scope, *sections: Section | None) -> dict[str, Any]:
    """Each method's options, from its section in the order of METHOD_SECTIONS."""
    options = default_options()
    for method, section in zip(METHOD_SECTIONS, sections, strict=True):
        for name, option, _ in declared_options(options[method]):
            at = method, name
            with scope.collecting(at):
                if (value := getattr(section, name, None)) is None:
                    continue
                if option.whole:
                    value = scope.integer(value, at, *option.whole)
                elif not option.words:
                    value = float(scope.number(value, at, *option.between))
                options[method] = replace(options[method], **{name: value})
    return options


def build_trajectories(scope: Scope, raw: float | str) -> int:
    with scope.collecting(("trajectories",)):
        return scope.integer(raw, ("trajectories",), 2, MAX_TRAJECTORIES)
    return 0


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
        return Objective(section.output, over, at[0] == "maximize", section.optimizer, iterations)  # type: ignore[arg-type]
    return None


def _check_output(scope: Scope, name: str, at: At, config: Config, requests: Requests) -> None:
    request = request_named(scope, name, at, config.outputs, requests, key=False)
    if not isinstance(request, Expectation) or request.each or request.at is not None:
        message = f"`{brief(name)}` cannot be optimised, as it is not one expectation value"
        raise scope.error(Code.CONFLICT, message, at, "name an `expectation` without `each` or `at`")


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
