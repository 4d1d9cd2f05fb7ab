"""One fully resolved run of an experiment."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from statistics import NormalDist
from typing import Any, Literal, NamedTuple

from flowsim.circuit.expression import Values, evaluate
from flowsim.circuit.generators import uniform
from flowsim.circuit.operations import Circuit
from flowsim.config.seed_digest import SeedDigest
from flowsim.errors import Place
from flowsim.methods.registry import METHODS
from flowsim.outputs.request import Request
from flowsim.records.settings import BitOrder, EngineName, FitKind, Optimizer, Precision

_MOST_SEARCHES_TOGETHER = 32
_ITERATIONS: dict[Optimizer, int] = {"l-bfgs-b": 1000, "spsa": 3000}


@dataclass(frozen=True)
class Share:
    """A fraction of a memory's total size, as in `80%`."""

    fraction: float


@dataclass(frozen=True)
class Budget:
    """Sizes in bytes. None leaves the limit to the machine."""

    host_memory: int | Share | None = None
    device_memory: int | Share | None = None
    workspace: int | Share | None = None
    seconds: float | None = None
    threads: int | None = None


class Distribution(NamedTuple):
    """Uniform from `offset` over `scale`, or normal with that mean and standard deviation."""

    offset: float
    scale: float
    is_normal: bool = False

    def draw(self, seed: int, label: str, size: int) -> list[float]:
        numbers = uniform(seed, label, size).tolist()
        if self.is_normal:
            quantile = NormalDist().inv_cdf
            numbers = [quantile(number or 2.0**-54) for number in numbers]
        return [self.offset + self.scale * number for number in numbers]


@dataclass(frozen=True)
class Objective:
    """What `minimize` or `maximize` asks for."""

    output: str
    over: Mapping[str, str | tuple[str, ...]]
    """Each parameter's name, with its symbol or, for a list, its items' symbols."""
    maximize: bool = False
    optimizer: Optimizer | None = None
    max_iterations: int | None = None
    is_search: bool = True
    """False if only the gradient is wanted."""
    bounds: Mapping[str, tuple[float, float]] = field(default_factory=dict)
    """By symbol."""
    restarts: int = 1
    draws: Mapping[str, Distribution] = field(default_factory=dict)
    """By symbol, for the parameters that the config draws."""

    @property
    def together(self) -> int:
        """How many of its searches are evaluated as one batch."""
        return min(self.restarts, _MOST_SEARCHES_TOGETHER)

    @property
    def symbols(self) -> list[str]:
        return [
            name for group in self.over.values() for name in ([group] if isinstance(group, str) else group)
        ]

    def iterations(self, optimizer: Optimizer) -> int:
        """The limit. Without a gradient, an iteration makes headway along about one parameter."""
        return self.max_iterations or _ITERATIONS.get(optimizer, 500 * (len(self.symbols) + 1))


@dataclass(frozen=True)
class Check:
    """One entry of `expect`, for one point. `value` has the output's shape, with the user's bit order."""

    output: str
    value: Any = None
    atol: float | None = None
    rtol: float | None = None
    sigmas: float | None = None
    minimum: float | None = None
    maximum: float | None = None
    place: Place | None = None
    formulas: Mapping[str, Any] = field(default_factory=dict)
    """The fields that depend on optimised parameters, as expressions."""
    row: int | None = None
    """The row of a summary that it is for, if not for all."""

    def at(self, values: Values) -> "Check":
        """The check where the optimiser ended. Raises ArithmeticError or ValueError if it has no value."""
        return replace(self, **evaluate_within(self.formulas, values))


@dataclass(frozen=True)
class Summary:
    """One entry of `summaries`."""

    name: str
    kind: Literal["mean", "min", "max", "extrapolate"]
    of: str
    """An output or an earlier summary."""
    output: str
    """The output that it goes back to."""
    over: tuple[str, ...]
    place: Place
    to: float = 0.0
    fit: FitKind = "linear"
    asymptote: float | None = None

    @property
    def unknowns(self) -> int:
        """Those of its fit."""
        return 2 if self.fit == "linear" or self.asymptote is not None else 3

    def groups(self, settings: Iterable[Mapping[str, Any]]) -> list[tuple[dict[str, Any], list[int]]]:
        """For each row: the settings that remain, and the positions of what it sums up."""
        found: dict[str, tuple[dict[str, Any], list[int]]] = {}
        for position, own in enumerate(settings):
            rest = {key: value for key, value in own.items() if key not in self.over}
            key = repr(
                sorted(
                    (key, float(one) if type(one) is int and abs(one) < 2**53 else one)
                    for key, one in rest.items()
                )
            )
            found.setdefault(key, (rest, []))[1].append(position)
        return list(found.values())


def evaluate_within(value: Any, values: Values) -> Any:
    """The same lists and mappings, with each expression's value in its place."""
    if isinstance(value, Mapping):
        return {key: evaluate_within(item, values) for key, item in value.items()}
    if isinstance(value, list):
        return [evaluate_within(item, values) for item in value]
    return evaluate(value, values)


def default_options() -> dict[str, Any]:
    return {name: method.Options() for name, method in METHODS.items() if method.Options}


@dataclass(frozen=True, eq=False)
class Point:
    """Points that differ only in angles hold the very same `circuit` and `outputs` objects."""

    circuit: Circuit
    """With its noise lowered into it, and no Composite left."""
    outputs: Mapping[str, Request]
    values: Values = field(default_factory=dict)
    index: int = 0
    settings: Mapping[str, Any] = field(default_factory=dict)
    """This point's sweep values."""
    method: str = "auto"
    engine: EngineName = "native"
    precision: Precision = "double"
    device: str = "auto"
    budget: Budget = Budget()
    options: Mapping[str, Any] = field(default_factory=default_options)
    """Those of each method that has some, by its name."""
    seed: int = 0
    digest: SeedDigest | None = None
    trajectories: int = 1000
    bit_order: BitOrder = "zero_left"
    objective: Objective | None = None
    previous: int | None = None
    """The point from whose optimum its search starts."""
    checks: tuple[Check, ...] = ()
    summary_checks: tuple[Check, ...] = ()
    place: Place | None = None
    """Where a finding about the whole point should point: its `circuit` key."""

    @property
    def stream(self) -> str:
        """A digest of the circuit, its noise and the values in them. With `seed`, it fixes the shots."""
        return self.stream_at(self.values)

    def stream_at(self, values: Values) -> str:
        return self.digest.digest(lambda angle: evaluate(angle, values)) if self.digest else ""
