"""What the planner asks of a method: its options, its refusals, and the memory and time that it needs.

All of it is pure, works for any width, and takes about linear time unless the method `searches`.
Only `open` touches a device.
"""

import math
from abc import ABC, abstractmethod
from bisect import bisect_left
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, Literal, NamedTuple, TypeAlias

from flowsim.circuit.expression import Values
from flowsim.circuit.flow import flow_of
from flowsim.circuit.io.state_files import Outline
from flowsim.circuit.operations import Circuit, Measure
from flowsim.codes import Code
from flowsim.devices.device import Device
from flowsim.errors import Diagnostic
from flowsim.methods.ladder import Ladder
from flowsim.methods.runner import Runner, Settings, Task
from flowsim.outputs.request import Request
from flowsim.records.machine import Gpu
from flowsim.records.plan import Allocation, Exchanges, Space, peak_bytes, scratch_bytes
from flowsim.records.results import Accuracy, Truncation

Aim: TypeAlias = Literal["time", "memory", "one cone"]
"""How to cut a circuit: into the cheapest parts, into the narrowest, or down to one light cone."""


class Option(NamedTuple):
    """A key in a method's section of the config: a word, a whole number, or a number in a range."""

    doc: str
    words: tuple[str, ...] = ()
    whole: tuple[int, int] | None = None
    between: tuple[float, float] = (0, math.inf)


def option(doc: str, default: Any = None, **values: Any) -> Any:
    """A field of `Method.Options`. Leave a new one's default at None, which keeps experiments' digests."""
    return field(default=default, metadata={Option: Option(doc, **values)})


@dataclass(frozen=True)
class Target:
    """A device, and the memory that a plan has left on it."""

    gpu: Gpu | None = None
    threads: int = 1
    room: Mapping[Space, int] = field(default_factory=dict)
    workspace: int | None = None
    """The most that scratch buffers may take."""

    @property
    def space(self) -> Space:
        """Where the state lives."""
        return "device" if self.gpu else "host"

    def holds(self, rows: Sequence[Allocation]) -> bool:
        if self.workspace is not None and scratch_bytes(rows) > self.workspace:
            return False
        return all(peak_bytes(rows, space) <= room for space, room in self.room.items())


@dataclass(frozen=True)
class Estimate:
    """What a method takes to run some tasks once, one after another."""

    settings: Settings
    """With the choices that were left to the method made."""
    allocations: tuple[Allocation, ...]
    """Its own, for one rank. The planner adds the runtime and the results."""
    seconds: float
    accuracy: Accuracy = "exact"
    """The worst that it may come to. Shots of the true distribution count as exact."""
    doubt: str = ""
    """Why `auto` should take it only if nothing else will do."""
    least: "Estimate | None" = None
    """What it is sure to need, if `allocations` are only a worst case."""
    advice: str = ""
    """What is sure to fit, if that worst case is not."""
    chosen: Mapping[str, Any] = field(default_factory=dict)
    """The options that the plan records, and that a resumed run is given back as `Settings.kept`."""
    detail: str = ""
    """Follows the method's noun in a message, as in " at bond 32"."""
    caveat: str = ""
    """Follows its name where it is suggested in place of another."""
    reason: str = ""
    notes: tuple[str, ...] = ()
    workspace: int | None = None
    """What its scratch buffers are held to, if they would grow into any room."""
    freed: int = 0
    """The host memory that closing its runner gives back for sure."""
    exchanges: Exchanges | None = None
    ladder: Ladder | None = None
    """If it truncates."""
    divisible: bool = False
    """Whether several workers can each do a share of one point."""


class Preference(NamedTuple):
    """A method's place in the order in which `auto` tries them for a small run. The lowest comes first."""

    rank: int
    reason: str


class Method(ABC):
    name: ClassVar[str]
    noun: ClassVar[str]
    """As in "a state vector of 30 qubits needs …"."""
    Options: ClassVar[Any] = None
    """A frozen dataclass of `option` fields: the section of the config that has the method's name."""
    has_gpu_code: ClassVar[bool] = True
    has_cuquantum: ClassVar[bool] = True
    gpu_package: ClassVar[str] = ""
    """A module of NVIDIA's that it needs on their GPUs, besides CuPy."""
    spreads: ClassVar[bool] = False
    """Whether MPI ranks can share its state."""
    truncates: ClassVar[bool] = False
    """Whether its estimates may have a ladder."""
    searches: ClassVar[bool] = False
    """Whether its estimate takes a search, which `Settings.patience` limits."""
    copies: ClassVar[int] = 1
    """The qubits of its state for each qubit of the circuit."""
    exact_noise: ClassVar[bool] = False
    """Whether it follows channels without trajectories."""
    rounds: ClassVar[bool] = True
    """Whether it holds its state in floating-point numbers."""
    tolerance: ClassVar[float] = 0.0
    """How far its exact values may lie from another run's, where that is more than rounding."""

    @abstractmethod
    def refuses(self, task: Task, settings: Settings, values: Values) -> Iterator[Diagnostic]:
        """Why it cannot run the task, whatever the memory. A symbol with no value may take any."""

    @abstractmethod
    def estimate(self, tasks: Sequence[Task], settings: Settings, target: Target) -> Estimate:
        """Fitted to the target's room if it can be; else the least that it would take."""

    @abstractmethod
    def libraries(self, settings: Settings, on_gpu: bool) -> Mapping[str, int]:
        """The large modules that it loads, each with the host memory that it then holds."""

    @abstractmethod
    def open(self, settings: Settings, device: Device) -> Runner:
        """Raises BudgetError if a library that it needs is missing."""

    def signature(self, circuit: Circuit, values: Values) -> Hashable:
        """All of the values that `refuses` depends on. Points that agree in it share a plan.

        It is None only if it is so for all values.
        """
        return None

    def preference(self, task: Task) -> Preference | None:
        """None if `auto` takes it only where it costs least."""
        return None

    def aims(self, settings: Settings) -> Sequence[Aim]:
        """The ways in which its circuits may be cut. The next is tried if one does not fit."""
        return ()

    def device(self, settings: Settings) -> str:
        """What `device: auto` means under these options: `cpu`, `gpu`, or still `auto`."""
        return "auto" if self.has_gpu_code else "cpu"

    def has_adjoint(self, task: Task) -> bool:
        """Whether it can differentiate the task's one expectation at about the cost of three runs."""
        return False

    def saved_outline(self, circuit: Circuit, settings: Settings) -> Outline | None:
        """If it saves a state as an MPS, the largest that it could be."""
        return None

    def miss(
        self, options: Any, truncation: Truncation, has_tolerances: bool = False
    ) -> tuple[float, Diagnostic] | None:
        """The fidelity that the options demand, and the finding, if a point's truncation falls short.

        A default demand gives way where all outputs have tolerances.
        """
        return None

    def warning(self, truncation: Truncation) -> Diagnostic | None:
        return None


def unavailable(name: str, request: Request, cause: str, advice: str) -> Diagnostic:
    message = f"output `{name}` cannot be given: {cause}"
    return Diagnostic(Code.OUTPUT_UNAVAILABLE, message, request.place, advice)


def needs_a_state(circuit: Circuit, takes_resets: bool = False) -> str:
    """What in a circuit only a method that moves a state forward can run, if anything."""
    flow = flow_of(circuit)
    if circuit.ground_state:
        return "the search for a ground state"
    if flow.evolutions:
        return "an `evolve` without `trotter`"
    if flow.has_conditions:
        return "conditions, loops or variables"
    if flow.collapses and any(isinstance(one, Measure) for one in flow.body):
        return "a measurement in mid-circuit"
    return "a reset" if flow.collapses and not takes_resets else ""


def rungs_of(
    sizes: Sequence[int], last: int, seconds: Callable[[int, Target], float], target: Target
) -> tuple[tuple[int, ...], tuple[float, ...], tuple[float, ...]]:
    """A ladder's sizes, seconds and costs."""
    own, usual = (*(size for size in sizes if 1.2 * size < last), last), Target(threads=2)
    return own, tuple(seconds(size, target) for size in own), tuple(seconds(size, usual) for size in own)


def largest_fitting(
    choices: Sequence[int], size: Callable[[int], Estimate], target: Target
) -> Estimate | None:
    """Workspace is not monotonic, so a larger choice may fit too; the one returned was seen to fit."""
    fitting: list[Estimate] = []

    def fails(choice: int) -> bool:
        estimate = size(choice)
        fits = target.holds(estimate.allocations)
        fitting.extend([estimate] * fits)
        return not fits

    if choices and fails(choices[-1]):
        bisect_left(choices[:-1], True, key=fails)
    return fitting[-1] if fitting else None
