"""The unit of work that the planner hands to the executor."""

from collections.abc import Mapping
from dataclasses import dataclass

from flowsim.circuit.operations import Circuit
from flowsim.circuit.requests import Request
from flowsim.records.settings import EngineSettings


@dataclass(frozen=True, eq=False)
class Job:
    """One circuit on one engine: a point's whole circuit, an unconnected part of it, or a light cone.

    Points that differ only in angles share their Jobs, so that schedules and kernels are made once.
    """

    circuit: Circuit
    requests: Mapping[str, Request]
    settings: EngineSettings
    held_states: int = 1
    """How many states may exist at once: the live one, held branches and a gradient's."""
    trajectories: int = 1000
