"""One fully resolved run of an experiment."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from flowsim.circuit.expression import Values, evaluate
from flowsim.circuit.operations import Circuit
from flowsim.config.seed_digest import SeedDigest
from flowsim.errors import Place
from flowsim.methods.registry import METHODS
from flowsim.outputs.request import Request
from flowsim.records.settings import BitOrder, EngineName, Optimizer, Precision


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

    @property
    def symbols(self) -> list[str]:
        return [
            name for group in self.over.values() for name in ([group] if isinstance(group, str) else group)
        ]

    def iterations(self, optimizer: Optimizer) -> int:
        """The limit. Without a gradient, an iteration makes headway along about one parameter."""
        return self.max_iterations or (1000 if optimizer == "l-bfgs-b" else 500 * (len(self.symbols) + 1))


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

    def at(self, values: Values) -> "Check":
        """The check where the optimiser ended. Raises ArithmeticError or ValueError if it has no value."""
        return replace(self, **evaluate_within(self.formulas, values))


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
    checks: tuple[Check, ...] = ()
    place: Place | None = None
    """Where a finding about the whole point should point: its `circuit` key."""

    @property
    def stream(self) -> str:
        """A digest of the circuit, its noise and the values in them. With `seed`, it fixes the shots."""
        return self.stream_at(self.values)

    def stream_at(self, values: Values) -> str:
        return self.digest.digest(lambda angle: evaluate(angle, values)) if self.digest else ""
