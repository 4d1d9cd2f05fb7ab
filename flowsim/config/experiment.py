"""A config, checked and expanded into its points."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from flowsim.circuit.formula import brief
from flowsim.circuit.io.saved import dump_circuit
from flowsim.circuit.io.sources import InputFile, Sources
from flowsim.codes import Code
from flowsim.config.build.parameters import own_symbols, plain_symbols
from flowsim.config.build.point_builder import PointBuilder
from flowsim.config.build.quantities import size
from flowsim.config.build.scope import SEED, Parameter, Scope, Shared
from flowsim.config.build.sweep import expand
from flowsim.config.build.unused import report_unused, warn_of_ignored_options
from flowsim.config.bundle import Bundle, Inputs, digest_of
from flowsim.config.findings import Findings, TooManyFindings
from flowsim.config.guard import LoadingGuard
from flowsim.config.points import Points
from flowsim.config.schema.keys import apply_override
from flowsim.config.schema.root import DEFAULT_OUTPUTS, METHOD_SECTIONS, Config, as_data
from flowsim.config.schema.validation import validate
from flowsim.config.yaml.data import plain
from flowsim.config.yaml.layers import Layers
from flowsim.errors import ConfigError, Diagnostic, Place
from flowsim.records.text import plural

SAVED_CIRCUIT = "qiskit-circuit.json"
_LARGE_YAML_BYTES = 1 << 19
"""A larger file is first read for its budget alone."""
_KEYS_OF_THE_BUDGET = ("budget", "extends", "sweep")
_COPIES_OF_A_TEXT = 5


@dataclass(frozen=True, eq=False)
class Experiment:
    """All that a run needs, with every point checked."""

    name: str
    description: str
    authors: tuple[str, ...]
    license: str
    path: Path | None
    """The config file, or None for a mapping."""
    points: Points
    identity: Mapping[str, Any]
    """The part of the config that decides the results, with hashes in the place of its files."""
    resolved: Mapping[str, Any]
    """Plain data with the defaults filled in: the bundle's config."""
    inputs: Mapping[str, InputFile]
    """The files that the config names, by their names in the bundle."""
    written: tuple[InputFile, ...]
    """The config as written, then its bases. Empty for a mapping without `extends`."""
    warnings: tuple[Diagnostic, ...]
    overrides: tuple[str, ...] = ()
    symbols: Mapping[str, str | tuple[str, ...]] = field(default_factory=dict)
    """Each parameter's symbol or, for a list, those of its items."""
    bindable: frozenset[str] = frozenset()
    """The symbols that stand only in angles and coefficients: a point holds for any of their values."""

    @cached_property
    def digest(self) -> str:
        """64 hexadecimal digits, equal for experiments that must give the same results."""
        return digest_of(self.identity)

    def bundle(self) -> Bundle:
        return Bundle(self.resolved, self.inputs)

    def __repr__(self) -> str:
        return f"<Experiment {self.name!r}, {plural(len(self.points), 'point')}>"


def load_experiment(
    source: str | Path | Mapping[str, Any], overrides: Sequence[str] = (), root: Path | None = None
) -> Experiment:
    """Read a config file or mapping, with `KEY=VALUE` overrides. With a `root`, no file outside it is read.

    Raises ConfigError with every finding, warnings included, if any of them is an error; and BudgetError if
    loading passes the config's own budget.
    """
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
        try:
            config, points, parameters = _check(shared, overrides, path.stem if path else "experiment")
        except TooManyFindings:
            last = Diagnostic(
                Code.LIMIT, "there are more errors than these", layers.place(()), "fix these first"
            )
            raise ConfigError(*shared.findings.in_order(), last) from None
    if shared.findings.errors:
        raise ConfigError(*shared.findings.in_order())
    data = as_data(config)
    return Experiment(
        name=config.name or "",
        description=config.description or "",
        authors=tuple(config.authors or ()),
        license=config.license or "",
        path=path,
        points=points,
        identity=shared.inputs.identity(data),
        resolved=shared.inputs.resolve(data),
        inputs=shared.inputs.files,
        written=tuple(layers.files),
        warnings=shared.findings.in_order(),
        overrides=tuple(overrides),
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
    """A Qiskit circuit is read from the same JSON that its archive will hold."""
    circuit = config.get("circuit")
    if any(kind.__name__ == "QuantumCircuit" for kind in type(circuit).__mro__):
        from flowsim.circuit.io.from_qiskit import from_qiskit

        sources.provide(Path(SAVED_CIRCUIT), dump_circuit(from_qiskit(circuit)).encode())
        config = {**config, "circuit": {"saved": SAVED_CIRCUIT}}
    return plain(config)


def _check(
    shared: Shared, overrides: Sequence[str], name: str
) -> tuple[Config, Points, Mapping[str, Parameter]]:
    layers, findings = shared.layers, shared.findings
    for finding in layers.findings:
        findings.add(finding)
    undeclared = _override(shared, overrides)
    defaults = {"name": name.encode(errors="replace").decode(), "outputs": DEFAULT_OUTPUTS}
    defaults |= {section: {} for section in METHOD_SECTIONS}
    layers.data |= {key: value for key, value in defaults.items() if layers.data.get(key) in (None, "", {})}
    config, damaged = validate(layers.data, layers.place, findings)
    shared.damaged |= damaged
    builder = PointBuilder(shared, config)
    sweep = expand(builder.base_scope(), config.sweep)
    points = Points()
    try:
        points = builder.points(sweep)
    except ConfigError as error:
        findings.record(error)
    findings.point = 0
    report_unused(shared, config, undeclared | sweep.undeclared)
    warn_of_ignored_options(shared, builder.configs)
    return config, points, builder.parameters


def _override(shared: Shared, overrides: Sequence[str]) -> dict[str, Place]:
    """Gives the parameters that only the overrides bring in."""
    undeclared = {}
    for text in overrides:
        place = Place(f"--set {brief(text, 100)}")
        try:
            if name := apply_override(shared.layers, text, place.file):
                undeclared[name] = place
        except ConfigError as error:
            shared.findings.record(error, place)
    return undeclared
