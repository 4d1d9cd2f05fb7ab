"""Parameters, resolved for one point after another."""

import graphlib
from collections import ChainMap
from collections.abc import Collection, Iterable, Iterator, Mapping
from typing import Any

from flowsim.circuit.expression import Expression, Symbol, is_constant
from flowsim.circuit.formula import CONSTANTS, FUNCTION_NAMES, NAME, Form, brief, check_size, finite
from flowsim.codes import Code
from flowsim.config.build.scope import SEED, Parameter, Scope
from flowsim.config.findings import stray_key_help
from flowsim.config.point import Distribution
from flowsim.config.schema.models import Draw
from flowsim.config.yaml.document import At
from flowsim.errors import ConfigError

MAX_PARAMETER_VALUES = 1_000_000
"""Numbers in all the parameters of one point."""
MAX_SEED = 2**128

_BROKEN = Parameter(None, {}, None)
_LONG_LIST = 32


def check_name(scope: Scope, name: str, at: At, *, key: bool) -> None:
    """Refuse a name for a parameter or loop variable that an expression could not use."""
    if name in CONSTANTS or name in FUNCTION_NAMES:
        message = f"`{name}` is the name of a {'constant' if name in CONSTANTS else 'function'}"
        raise scope.error(Code.VALUE, message, at, "choose another name", key=key)
    if not NAME.fullmatch(name):
        help = stray_key_help(name, ()) or "use letters, digits and `_`, and start with a letter"
        raise scope.error(Code.VALUE, f"`{brief(name)}` cannot be a name in expressions", at, help, key=key)


def names_in(definition: Any) -> set[str]:
    """Every word of a definition that could be a parameter."""
    if isinstance(definition, Draw):
        return names_in([definition.size, definition.uniform, definition.normal]) | {SEED}
    if isinstance(definition, list):
        return set().union(*map(names_in, definition))
    return set(NAME.findall(definition)) if isinstance(definition, str) else set()


class Parameters:
    """Keeps what it resolved for the last point, so that each point costs only what it changes."""

    def __init__(self) -> None:
        self._definitions: dict[str, Any] = {}
        self._free: Collection[str] = ()
        self._needs: dict[str, set[str]] = {}
        self._order: list[str] = []
        self._last: dict[str, Parameter] = {}

    def resolve(self, scope: Scope, definitions: dict[str, Any], free: Collection[str]) -> None:
        """Fill the scope. Parameters in `free` keep symbols of their own, however they are defined."""
        stale = {name for name, value in definitions.items() if self._definitions.get(name) is not value}
        needs = {name: names_in(definitions[name]) for name in stale}
        if free != self._free or definitions.keys() != self._definitions.keys():
            stale, self._needs = set(definitions), {}
            needs = {name: names_in(value) for name, value in definitions.items()}
        if any(self._needs.get(name) != names for name, names in needs.items()):
            self._needs |= needs
            self._order = self._sorted(scope, definitions)
        self._definitions, self._free = definitions, free
        scope.parameters = dict.fromkeys(definitions, _BROKEN)
        short: dict[str, float] = {}
        scope.values, count = short, 0
        for name in self._order:
            if name in stale or not stale.isdisjoint(self._needs[name]):
                stale.add(name)
                self._last[name] = _BROKEN
                with scope.collecting(_path(name)):
                    self._last[name] = _resolve(scope, name, definitions[name], name in free, count)
            parameter = scope.parameters[name] = self._last[name]
            count += len(parameter.values)
            if len(parameter.values) <= _LONG_LIST:
                short.update(parameter.values)
            else:
                # Points share the values of a long list in place of each holding a copy.
                scope.values = ChainMap(*getattr(scope.values, "maps", [short]), parameter.values)  # type: ignore[arg-type]

    def _sorted(self, scope: Scope, names: Iterable[str]) -> list[str]:
        """Each parameter after those that it needs. Those in a cycle are reported and left out."""
        graph = {name: sorted(self._needs[name] & self._needs.keys()) for name in names}
        left_out: set[str] = set()
        while True:
            try:
                return [
                    name for name in graphlib.TopologicalSorter(graph).static_order() if name not in left_out
                ]
            except graphlib.CycleError as error:
                cycle = error.args[1][::-1]
            chain = brief(" → ".join(name.lstrip("#") for name in cycle), 200)
            message = f"parameters are defined from each other: {chain}"
            scope.findings.record(
                scope.error(Code.EXPRESSION, message, _path(cycle[0]), "give one of them a number")
            )
            left_out.update(cycle)
            graph.update({name: [] for name in cycle})


def _path(name: str) -> At:
    return ("seed",) if name == SEED else ("parameters", name)


def _resolve(scope: Scope, name: str, definition: Any, free: bool, count: int) -> Parameter:
    at = _path(name)
    if name == SEED:
        seed = scope.integer(definition, at, 0, MAX_SEED)
        return Parameter(seed, {}, seed)
    check_name(scope, name, at, key=True)
    room = MAX_PARAMETER_VALUES - count
    form = (
        _draw(scope, name, definition, room)
        if isinstance(definition, Draw)
        else scope.form_or_list(definition, at)
    )
    items = form if isinstance(form, tuple) else (form,)
    if not items:
        raise scope.error(Code.VALUE, f"the list `{name}` is empty", at, "give it at least one number")
    if len(items) > room:
        raise _too_many_values()
    symbols = [f"{name}[{index}]" for index in range(len(items))] if isinstance(form, tuple) else [name]
    values = {symbol: float(scope.evaluate(item)) for symbol, item in zip(symbols, items, strict=True)}
    is_plain = free or all(map(is_constant, items))
    forms: list[Expression] = [
        Symbol(symbol) if free or is_constant(item) else check_size(item)
        for symbol, item in zip(symbols, items, strict=True)
    ]
    result: Form = tuple(forms) if isinstance(form, tuple) else forms[0]
    return Parameter(result, values, symbols[-1] if is_plain else result)


def _too_many_values() -> ConfigError:
    message = f"the parameters pass the limit of {MAX_PARAMETER_VALUES:,} numbers"
    return ConfigError.of(Code.LIMIT, message, help="shorten the lists")


def _draw(scope: Scope, name: str, draw: Draw, room: int) -> tuple[float, ...]:
    at = _path(name)
    size = scope.integer(draw.size, (*at, "size"), 1)
    if size > room:
        raise _too_many_values()
    return tuple(map(finite, distribution(scope, name, draw).draw(scope.seed(), f"parameter/{name}", size)))


def distribution(scope: Scope, name: str, draw: Draw) -> Distribution:
    kind = scope.one_of(draw, ("uniform", "normal"), _path(name))
    at, is_normal = (*_path(name), kind), kind == "normal"
    numbers = [scope.number(raw, (*at, index)) for index, raw in enumerate(getattr(draw, kind))]
    if len(numbers) != 2 or numbers[1] < (0 if is_normal else numbers[0]):
        message = "`uniform` takes two numbers, the lower one first", "write `uniform: [0, 2*pi]`"
        if is_normal:
            message = "`normal` takes a mean, and a standard deviation of 0 or more", "write `normal: [0, 1]`"
        raise scope.error(Code.VALUE, message[0], at, message[1])
    return Distribution(numbers[0], numbers[1] if is_normal else finite(numbers[1] - numbers[0]), is_normal)


def form_of_symbol(scope: Scope, symbol: str) -> Expression | None:
    """What stands for `theta` or `theta[3]` where a circuit that was made elsewhere names it."""
    name, bracket, index = symbol.removesuffix("]").partition("[")
    form = scope.form(name)
    if isinstance(form, tuple):
        return form[int(index)] if symbol in scope.parameters[name].values else None
    return None if bracket else form


def own_symbols(parameters: Mapping[str, Parameter], name: str) -> str | tuple[str, ...]:
    """The symbol of a number, or the symbols of a list's items."""
    return tuple(parameters[name].values) if isinstance(parameters[name].form, tuple) else name


def plain_symbols(parameters: Mapping[str, Parameter]) -> Iterator[str]:
    """Those that stand for themselves, and not for a definition over others."""
    for one in parameters.values():
        forms = one.form if isinstance(one.form, tuple) else (one.form,)
        yield from (symbol for symbol, form in zip(one.values, forms, strict=False) if form == Symbol(symbol))
