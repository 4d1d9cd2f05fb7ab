"""What one point's parts are built in: its parameters, its files and the places of its values.

A Scope notes each parameter that is read through it, and whether its value was needed or only its symbol.
`Memo` uses those notes to hand one part to every point for which it would come out the same.
"""

from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Generic, NamedTuple, TypeVar, cast

from flowsim.circuit.expression import Expression, Values, evaluate, is_constant, symbols_of
from flowsim.circuit.formula import Form, bind, brief, finite, no_value, parse
from flowsim.circuit.io.sources import InputFile
from flowsim.codes import Code
from flowsim.config.bundle import Inputs
from flowsim.config.findings import Findings, quoted
from flowsim.config.schema.fields import Section
from flowsim.config.yaml.data import depth_within, described, dotted
from flowsim.config.yaml.document import At
from flowsim.config.yaml.layers import Layers
from flowsim.errors import ConfigError, Place

SEED = "#seed"
"""The seed is resolved among the parameters, because each may be defined from the other."""
BIT_ORDER = "#bit_order"

T = TypeVar("T")


@dataclass(frozen=True, eq=False)
class Parameter:
    form: Form | None
    """Its own symbols, or its definition over other parameters' symbols. None if that is in error."""
    values: Values
    shape: Hashable
    """Equal for parameters of one name whose forms are equal."""


@dataclass(eq=False, slots=True)
class Setting:
    """A value that a sweep gives to a key."""

    key: str
    at: At
    value: Any
    origins: list[At]
    """Where the sweep names this value."""
    files: dict[At, str] = field(default_factory=dict)
    """The paths within the value, each with its name in the bundle."""
    is_shown: bool = True
    """False for what a step takes from another. With an empty `at`, it is only shown."""


class Read(NamedTuple):
    name: str
    by_value: bool


@dataclass
class Shared:
    """What all points have in common."""

    layers: Layers
    findings: Findings
    inputs: Inputs = field(default_factory=lambda: Inputs(Path()))
    damaged: set[At] = field(default_factory=set)
    """What validation left out. Its absence is not reported again."""
    used: set[str] = field(default_factory=set)
    by_value: set[str] = field(default_factory=set)
    """The symbols whose values, and not only their places, went into any point."""
    expect: Callable[[int], None] = lambda size: None
    """Is told of a step that takes much memory at once, and may refuse it."""
    parsed: dict[Hashable, Any] = field(default_factory=dict)


class Scope:
    def __init__(self, shared: Shared, settings: Sequence[Setting] = ()) -> None:
        self.shared = shared
        self.findings = shared.findings
        self.settings = settings
        self.parameters: dict[str, Parameter] = {}
        self.values: Values = {}
        self.bit_order: str | None = None
        """None unless the config states it."""
        self.variables: dict[str, Expression] = {}
        """Loop variables, and `weight`."""
        self.reads: dict[Read, None] = {}
        self.variables_read: set[str] = set()

    def origins(self, at: At) -> list[At]:
        """Where the value that this point has at a path was written."""
        setting = self._setting_over(at)
        return [origin + at[len(setting.at) :] for origin in setting.origins] if setting else [at]

    def _setting_over(self, at: At) -> Setting | None:
        over = [setting for setting in self.settings if at[: len(setting.at)] == setting.at]
        return max(over, key=lambda setting: len(setting.at), default=None)

    def place(self, at: At, *, key: bool = False) -> Place:
        layers = self.shared.layers
        for setting in self.settings if key and depth_within(layers.data, at) < len(at) else ():
            if setting.at[: len(at)] == at:
                origin = setting.origins[0]
                return layers.place(origin[: origin.index(setting.key, 1) + 1], key=True)
        return layers.place(self.origins(at)[0], key=key)

    def error(self, code: Code, message: str, at: At, help: str = "", *, key: bool = False) -> ConfigError:
        return ConfigError.of(code, message, self.place(at, key=key), help)

    def missing(self, message: str, at: At, help: str, section: At | None = None) -> ConfigError:
        """The error for an absent key, unless it is absent from its section through an earlier error."""
        if any(path[:-1] == (section or at) or path == at for path in self.shared.damaged):
            return ConfigError()
        return self.error(Code.MISSING_KEY, message, at, help, key=True)

    def placed(self, error: ConfigError, at: At) -> ConfigError:
        findings = error.diagnostics
        return ConfigError(
            *(found if found.place else replace(found, place=self.place(at)) for found in findings)
        )

    @contextmanager
    def placing(self, at: At) -> Iterator[None]:
        """Errors that have no place are given this one."""
        try:
            yield
        except ConfigError as error:
            raise self.placed(error, at) from None

    @contextmanager
    def collecting(self, at: At) -> Iterator[None]:
        """An error ends the block and is kept, so that the search for more goes on."""
        try:
            yield
        except ConfigError as error:
            self.findings.record(self.placed(error, at))

    def one_of(self, section: Section, keys: Sequence[str], at: At) -> str:
        """The only one of these keys that the section has."""
        given = [key for key in keys if getattr(section, key) is not None]
        if not given:
            raise self.missing(f"`{brief(dotted(at))}` needs {quoted(keys, 'or')}", at, "add one of them")
        if len(given) > 1:
            help = "keep one of them; a key that comes from a base config is removed by `null`"
            raise self.error(
                Code.CONFLICT, f"{quoted(given)} exclude each other", (*at, given[1]), help, key=True
            )
        return given[0]

    def form(self, name: str) -> Form | None:
        if name in self.variables:
            self.variables_read.add(name)
            return self.variables[name]
        self.reads[Read(name, False)] = None
        parameter = self.parameters.get(name)
        if parameter is None:
            if self.shared.damaged & {("parameters",), ("parameters", name), ("sweep",), ("sweep", name)}:
                raise ConfigError
            return None
        self.shared.used.add(name)
        if parameter.form is None:
            raise ConfigError
        return parameter.form

    def value(self, expression: Expression) -> float:
        if is_constant(expression):
            return expression  # type: ignore[return-value]
        symbols = symbols_of(expression)
        self.reads.update((Read(name, True), None) for name in symbols)
        self.shared.by_value.update(symbols)
        return self.evaluate(expression)

    def known(self) -> Iterable[str]:
        return [*self.variables, *(name for name in self.parameters if name != SEED)]

    def evaluate(self, expression: Expression) -> float:
        """The value at this point, without making what is being built depend on it."""
        try:
            return finite(evaluate(expression, self.values))
        except (ArithmeticError, ValueError) as error:
            raise no_value(error) from None

    def seed(self) -> int:
        self.reads[Read(SEED, False)] = None
        seed = self.parameters[SEED].form
        if not isinstance(seed, int):
            raise ConfigError
        return seed

    def zero_right(self) -> bool:
        self.reads[Read(BIT_ORDER, False)] = None
        return self.bit_order == "zero_right"

    def probe(self, read: Read) -> Hashable:
        """What a read finds at this point."""
        if read.name == BIT_ORDER:
            return self.bit_order
        if read.by_value:
            return self.values.get(read.name)
        parameter = self.parameters.get(read.name)
        return parameter and (parameter.shape,)

    def form_or_list(self, raw: Any, at: At) -> Form:
        """Like `expression`, but a list, or the bare name of one, gives a tuple."""
        if isinstance(raw, list):
            return tuple(self.expression(item, (*at, index)) for index, item in enumerate(raw))
        if isinstance(raw, str) and raw.strip() in self.parameters:
            form = self.form(raw.strip())
            assert form is not None
            return form
        return self.expression(raw, at)

    def expression(self, raw: Any, at: At) -> Expression:
        """A number or formula, with parameters left as symbols."""
        try:
            if type(raw) is int or type(raw) is float:
                return finite(raw)
            if isinstance(raw, str):
                return bind(parse(raw), self)
        except ConfigError as error:
            raise self.placed(error, at) from None
        raise self.error(Code.VALUE, f"a number is needed here, not {described(raw)}", at, "write one number")

    def number(self, raw: Any, at: At, low: float | None = None, high: float | None = None) -> float:
        expression = self.expression(raw, at)
        try:
            number = self.value(expression)
        except ConfigError as error:
            raise self.placed(error, at) from None
        if (low is not None and number < low) or (high is not None and number > high):
            bounds = f"at least {low:g}" if high is None else f"between {low:g} and {high:g}"
            message = f"`{_key_of(at)}` must be {bounds}, not {number:g}"
            raise self.error(Code.VALUE, message, at, "choose a value in that range")
        return number

    def integer(self, raw: Any, at: At, low: int | None = None, limit: int | None = None) -> int:
        number = self.number(raw, at, low)
        if abs(number - round(number)) > 1e-9:
            message = f"`{_key_of(at)}` needs a whole number, not {number:.12g}"
            raise self.error(Code.VALUE, message, at, "to round n/2 down, write (n - n%2)/2")
        if limit is not None and number > limit:
            message = f"`{_key_of(at)}` is {number:,.12g}, past the limit of {limit:,}"
            raise self.error(Code.LIMIT, message, at, "choose a smaller number")
        return round(number)

    def path(self, name: str, at: At) -> Path:
        return self.shared.layers.path(self.origins(at)[0], name)

    def name_files(self, at: At, files: Sequence[InputFile]) -> None:
        """Note that the value here is the path of these files' first."""
        name = self.shared.inputs.add(self.origins(at), files)
        if setting := self._setting_over(at):
            setting.files[at[len(setting.at) :]] = name

    def text_file(self, name: str, at: At) -> tuple[str, str]:
        """The text of the file that is named here, and its path as messages show it."""
        path, sources = self.path(name, at), self.shared.layers.sources
        text = sources.text(path, self.place(at))
        self.name_files(at, sources.reads[-1:])
        return text, str(path)

    def parsed(self, parse: Callable[..., T], *arguments: Hashable) -> T:
        """What a reader makes of a file. It runs once, however many points ask."""
        key, known = (parse, *arguments), self.shared.parsed
        if key not in known:
            try:
                known[key] = parse(*arguments)
            except ConfigError as error:
                known[key] = error
        if isinstance(known[key], ConfigError):
            raise known[key]
        return cast(T, known[key])

    def binary_file(self, name: str, at: At) -> tuple[bytes, str]:
        """The bytes of the file that is named here, and its path as messages show it."""
        path, sources = self.path(name, at), self.shared.layers.sources
        content = sources.content(path, self.place(at))
        self.name_files(at, sources.reads[-1:])
        return content, str(path)

    def array_file(self, name: str, at: At) -> InputFile:
        sources = self.shared.layers.sources
        sources.path(self.path(name, at), self.place(at))
        self.name_files(at, sources.reads[-1:])
        return sources.reads[-1]


def _key_of(at: At) -> str:
    return brief(next(step for step in reversed(at) if isinstance(step, str)))


class Memo(Generic[T]):
    """One part of a point, built again only if its arguments, or what it read from the Scope, differ."""

    def __init__(self, build: Callable[..., T]) -> None:
        self.by_value: set[str] = set()
        """The symbols whose values shaped any of the parts, and SEED if it did."""
        self._build = build
        self._built: dict[tuple[Hashable, ...], dict[tuple[Read, ...], dict[Hashable, T]]] = {}
        self._arguments: list[Any] = []  # Kept alive, as they are known by their ids.

    def __call__(self, scope: Scope, *arguments: Any) -> T:
        key = tuple(item if isinstance(item, str | int | float) else (id(item),) for item in arguments)
        by_reads = self._built.setdefault(key, {})
        for reads, parts in by_reads.items():
            found = tuple(map(scope.probe, reads))
            if found in parts:
                return parts[found]
        scope.reads = {}
        part = self._build(scope, *arguments)
        reads = tuple(scope.reads)
        by_reads.setdefault(reads, {})[tuple(map(scope.probe, reads))] = part
        self.by_value.update(read.name for read in reads if read.by_value or read.name == SEED)
        self._arguments.append(arguments)
        return part
