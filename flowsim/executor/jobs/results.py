"""What a job is given and what it gives back."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from flowsim.circuit.expression import Values
from flowsim.devices.ledger import Ledger
from flowsim.engines.protocol import Outcomes
from flowsim.executor.jobs.room import Room
from flowsim.records.results import Accuracy, Truncation

TRAJECTORIES = ""
"""The stream that a job's sampled expectations and probabilities share. No output has this name."""


@dataclass(frozen=True)
class JobContext:
    """What differs between two runs of one Job."""

    values: Values
    seeds: Callable[[str], np.random.SeedSequence]
    """The stream of an output, or of TRAJECTORIES. Each job of a point needs streams of its own."""
    folder: Path = Path()
    stem: str = "arrays/0"
    """A state is saved under `folder` as this, then its output's name, its pass and the engine's suffix."""
    tick: Callable[[float], None] = lambda fraction: None
    """Called often with the share of the work that is done. It may raise to stop the job."""
    host_ledger: Ledger = field(default_factory=lambda: Ledger("host"))
    room: Room = field(default_factory=Room)
    min_fidelity: float | None = None
    """Where the bound does not prove this much, a second run checks it."""


RawValue: TypeAlias = Outcomes | NDArray[Any] | PurePosixPath
"""Outcomes for counts and for all probabilities. A path from the context's folder for a saved state.

Else a flat array: a number for each listed bitstring or observable, or the one entropy.
"""


@dataclass(frozen=True)
class RawOutput:
    """The answer to one request: a value for each pass of its snapshot, or a single one."""

    values: tuple[RawValue, ...]
    accuracy: Accuracy = "exact"
    stderrs: tuple[NDArray[np.float64], ...] | None = None
    """For averages over trajectories: a standard error for each number or row of each value."""
    distances: tuple[float, ...] = ()
    """For each value: a bound on the trace distance between the state that was read and the true one."""


@dataclass(frozen=True)
class JobResult:
    outputs: Mapping[str, RawOutput]
    truncation: Truncation | None = None
    evolve_seconds: float = 0.0
    """Without the time that the engine spent compiling, like `measure_seconds`."""
    measure_seconds: float = 0.0
