"""A config, checked and expanded into its points."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

from flowsim.circuit.formula import brief
from flowsim.circuit.io.objects import MemoryFile, as_file, as_pauli_text
from flowsim.circuit.io.sources import InputFile, Sources
from flowsim.codes import Code
from flowsim.config.build.parameters import own_symbols, plain_symbols
from flowsim.config.build.point_builder import PointBuilder
from flowsim.config.build.quantities import size
from flowsim.config.build.scope import SEED, Scope, Shared
from flowsim.config.build.searches import free_parameters
from flowsim.config.build.sweep import expand
from flowsim.config.build.unused import report_unused, warn_of_ignored_options
from flowsim.config.bundle import Bundle, Inputs, digest_of
from flowsim.config.findings import Findings, TooManyFindings
from flowsim.config.guard import LoadingGuard
from flowsim.config.point_keys import family_of, point_keys
from flowsim.config.points import Points
from flowsim.config.schema.keys import apply_override
from flowsim.config.schema.root import DEFAULT_OUTPUTS, METHOD_SECTIONS, as_data
from flowsim.config.schema.validation import validate
from flowsim.config.sweep_table import read_tables
from flowsim.config.yaml.data import dotted, plain
from flowsim.config.yaml.document import At
from flowsim.config.yaml.layers import Layers
from flowsim.errors import ConfigError, Diagnostic, Place
from flowsim.records.text import plural

_LARGE_YAML_BYTES = 1 << 19
"""A larger file is first read for its budget alone."""
_KEYS_OF_THE_BUDGET = ("budget", "extends", "sweep")
_COPIES_OF_A_TEXT = 5


@dataclass(frozen=True, eq=False, kw_only=True)
class LoadedConfig:
    """What an archive keeps of an experiment or a study."""

    name: str
    description: str
    authors: tuple[str, ...]
    license: str
    path: Path | None
    """The config file, or None for a mapping."""
    identity: Mapping[str, Any]
    """The part of the config that decides the results, with hashes in the place of its files."""
    family: str
    """A digest that is equal for configs whose runs are worth searching for points to reuse."""
    resolved: Mapping[str, Any]
    """Plain data with the defaults filled in: the bundle's config."""
    inputs: Mapping[str, InputFile]
    """The files that the config names, by their names in the bundle."""
    written: tuple[InputFile, ...]
    """The config as written, then its bases and tables. Empty for a mapping without those."""
    warnings: tuple[Diagnostic, ...]
    overrides: tuple[str, ...] = ()

    @cached_property
    def digest(self) -> str:
        """64 hexadecimal digits, equal for experiments that must give the same results."""
        return digest_of(self.identity)

    def bundle(self) -> Bundle:
        return Bundle(self.resolved, self.inputs)


@dataclass(frozen=True, eq=False, kw_only=True)
class Experiment(LoadedConfig):
    """All that a run needs, with every point checked."""

    points: Points
    keys: bytes
    """For each point, KEY_BYTES of a hash of all that its results depend on."""
    symbols: Mapping[str, str | tuple[str, ...]] = field(default_factory=dict)
    """Each parameter's symbol or, for a list, those of its items."""
    bindable: frozenset[str] = frozenset()
    """The symbols that stand only in angles and coefficients: a point holds for any of their values."""

    def __repr__(self) -> str:
        return f"<Experiment {self.name!r}, {plural(len(self.points), 'point')}>"


class Draft(NamedTuple):
    """A config that has been read, with its overrides applied."""

    shared: Shared
    path: Path | None
    overrides: tuple[str, ...] = ()
    undeclared: Mapping[str, Place] = {}
    """The parameters that only the overrides bring in."""


def load_experiment(
    source: str | Path | Mapping[str, Any], overrides: Sequence[str] = (), root: Path | None = None
) -> Experiment:
    """Read a config file or mapping, with `KEY=VALUE` overrides. With a `root`, no file outside it is read.

    Raises ConfigError with every finding, warnings included, if any of them is an error; and BudgetError if
    loading passes the config's own budget.
    """
    with reading(source, overrides, root) as draft:
        return checked(draft)


@contextmanager
def reading(
    source: str | Path | Mapping[str, Any], overrides: Sequence[str], root: Path | None
) -> Iterator[Draft]:
    """The process is held to the config's budget for as long as the block lasts."""
    sources = Sources(root)
    path = None if isinstance(source, Mapping) else Path(source)
    top = _from_python(source, sources) if isinstance(source, Mapping) else Path(source)
    with LoadingGuard() as guard:

        def before_yaml(size: int) -> None:
            if size > _LARGE_YAML_BYTES:
                sources.before_text = lambda size: None
                with suppress(ConfigError, TooManyFindings):
                    _guard(guard, Layers.read(top, Sources(root), _KEYS_OF_THE_BUDGET), overrides)

        sources.before_text = before_yaml
        layers = Layers.read(top, sources)
        sources.before_text = lambda size: guard.expect(_COPIES_OF_A_TEXT * size)
        with suppress(ConfigError, TooManyFindings):
            _guard(guard, layers, overrides)
        shared = Shared(layers, Findings(), Inputs(path.parent if path else Path()), expect=guard.expect)
        with all_findings(shared):
            for finding in layers.findings:
                shared.findings.add(finding)
            undeclared = _override(shared, overrides)
            if layers.data.get("name") in (None, ""):
                name = path.stem if path else "experiment"
                layers.data |= {"name": name.encode(errors="replace").decode()}
            yield Draft(shared, path, tuple(overrides), undeclared)


@contextmanager
def all_findings(shared: Shared) -> Iterator[None]:
    try:
        yield
    except TooManyFindings:
        place = shared.layers.place(())
        last = Diagnostic(Code.LIMIT, "there are more errors than these", place, "fix these first")
        raise ConfigError(*shared.findings.in_order(), last) from None


def checked(draft: Draft) -> Experiment:
    shared, layers = draft.shared, draft.shared.layers
    if layers.data.get("steps") is not None:
        message = "a config with `steps` cannot be used here"
        raise ConfigError.of(
            Code.USAGE, message, layers.place(("steps",), key=True), "run it, with an archive"
        )
    if layers.data.get("start") is not None:
        message, help = "only a step can `start` from another", "move it into one of the `steps`"
        shared.findings.record(
            ConfigError.of(Code.CONFLICT, message, layers.place(("start",), key=True), help)
        )
    built = Built(shared)
    report_unused(shared, built.config.parameters, {**draft.undeclared, **built.sweep.undeclared})
    return built.experiment(draft.path, draft.overrides)


class Built:
    """A config's points. They are incomplete if its findings have errors."""

    def __init__(self, shared: Shared) -> None:
        self.shared, layers, findings = shared, shared.layers, shared.findings
        defaults: dict[str, Any] = {"outputs": DEFAULT_OUTPUTS} | {section: {} for section in METHOD_SECTIONS}
        layers.data |= {
            key: value for key, value in defaults.items() if layers.data.get(key) in (None, "", {})
        }
        self.config, damaged = validate(layers.data, layers.place, findings)
        shared.damaged |= damaged
        self._builder = PointBuilder(shared, self.config)
        self.sweep, self.points = expand(self._builder.base_scope(), self.config.sweep), Points()
        try:
            self.points = self._builder.points(self.sweep)
        except ConfigError as error:
            findings.record(error)
        findings.point = 0
        warn_of_ignored_options(shared, self._builder.configs)

    def experiment(self, path: Path | None = None, overrides: tuple[str, ...] = ()) -> Experiment:
        shared, config, parameters = self.shared, self.config, self._builder.parameters
        if shared.findings.errors:
            raise ConfigError(*shared.findings.in_order())
        data = as_data(config)
        identity = shared.inputs.identity(data)
        family = family_of(identity, shared.used | free_parameters(config))
        return Experiment(
            name=config.name or "",
            description=config.description or "",
            authors=tuple(config.authors or ()),
            license=config.license or "",
            path=path,
            points=self.points,
            identity=identity,
            family=family,
            keys=point_keys(family, self.sweep, self.points, shared.inputs),
            resolved=shared.inputs.resolve(data),
            inputs=shared.inputs.files,
            written=tuple(shared.layers.files),
            warnings=shared.findings.in_order(),
            overrides=overrides,
            symbols={name: own_symbols(parameters, name) for name in parameters if name != SEED},
            bindable=frozenset(plain_symbols(parameters)) - shared.by_value,
        )


def _guard(guard: LoadingGuard, layers: Layers, overrides: Sequence[str]) -> None:
    """Set the guard to the budget, if that is a plain size which all points share."""
    own = replace(layers, stack=layers.stack.copy())
    for text in overrides:
        if text.strip().startswith("budget"):
            apply_override(own, text, "--set")
    budget, sweep = own.data.get("budget"), own.data.get("sweep")
    keys = (
        key for row in (sweep if isinstance(sweep, list) else [sweep]) if isinstance(row, dict) for key in row
    )
    if (
        isinstance(budget, dict)
        and budget.get("host_memory")
        and not any(key.startswith("budget") for key in keys)
    ):
        at = ("budget", "host_memory")
        guard.hold_to(size(Scope(Shared(own, Findings())), budget["host_memory"], at), own.place(at))


def _from_python(config: Mapping[str, Any], sources: Sources) -> dict[str, Any]:
    """Circuits and noise models are read from the same files that their archive will hold."""
    names: dict[MemoryFile, str] = {}

    def convert(value: Any, at: At) -> Any:
        try:
            if (file := as_file(value)) is None:
                return as_pauli_text(value)
        except ConfigError as error:
            raise ConfigError(*(replace(one, place=Place(dotted(at))) for one in error.diagnostics)) from None
        count = sum(other.name == file.name for other in names)
        name = names.setdefault(file, file.name.replace(".", f"-{count + 1}.") if count else file.name)
        sources.provide(Path(name), file.content)
        key = next((step for step in reversed(at) if isinstance(step, str)), "").rpartition(".")[2]
        if key == file.key:
            return name
        is_all_rules = key == "noise" and (at[-1] == key) != (at[-3:-1] == ("sweep", key))
        return [{file.key: name}] if is_all_rules else {file.key: name}

    return plain(config, convert)


def _override(shared: Shared, overrides: Sequence[str]) -> dict[str, Place]:
    """Gives the parameters that only the overrides bring in."""
    undeclared = {}
    for text in overrides:
        place = Place(f"--set {brief(text, 100)}")
        try:
            # A key that is set leaves the sweep, so a table is read first, unless it is what is replaced.
            if not text.partition("=")[0].strip().endswith("sweep"):
                read_tables(shared.layers)
            if name := apply_override(shared.layers, text, place.file):
                undeclared[name] = place
        except ConfigError as error:
            shared.findings.record(error, place)
    try:
        read_tables(shared.layers)
    except ConfigError as error:
        shared.findings.record(error)
        shared.damaged.add(("sweep",))
    return undeclared
