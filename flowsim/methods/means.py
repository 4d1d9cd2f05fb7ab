"""What the methods share that work out the means of strings, and walk no branches."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import cast

import numpy as np
from numpy.typing import NDArray

from flowsim.circuit.bits import members_of
from flowsim.circuit.commuting import ChannelShapes, X, Y, Z
from flowsim.circuit.expression import Values
from flowsim.circuit.flow import flow_of
from flowsim.circuit.operations import Circuit, Operation, Snapshot
from flowsim.circuit.pauli import PauliString
from flowsim.codes import Code
from flowsim.errors import Diagnostic
from flowsim.methods.cones import Tracer
from flowsim.methods.method import unavailable
from flowsim.methods.runner import Task
from flowsim.outputs.expectation import Expectation
from flowsim.outputs.request import Probe, Readable

OTHER_METHOD = "choose another `method`, or `auto`"


class KnownMeans:
    def __init__(self, means: Mapping[PauliString, float]) -> None:
        self._means = means

    def expectations(self, strings: Sequence[PauliString]) -> NDArray[np.float64]:
        return np.array([self._means[string] for string in strings])

    def read(self, request: Expectation, values: Values) -> NDArray[np.float64]:
        return request.reader(values)(cast(Readable, self))


def only_expectations(noun: str, task: Task) -> Iterator[Diagnostic]:
    """The refusals of a method that starts from 0 and gives nothing else."""
    if task.circuit.initial_state:
        yield Diagnostic(Code.CONFLICT, f"{noun} cannot start from a saved state", help=OTHER_METHOD)
    for name, request in task.requests.items():
        if not isinstance(request, Expectation):
            yield unavailable(
                name, request, f"{noun} gives only expectations and what follows from them", OTHER_METHOD
            )


def stops_of(circuit: Circuit, at: str | None) -> list[int]:
    """For each pass of a snapshot, or for the end, the operations of the body that come before it."""
    body = flow_of(circuit).body
    return (
        [len(body)]
        if at is None
        else [place for place, one in enumerate(body) if type(one) is Snapshot and one.name == at]
    )


def strings_at(task: Task, at: str | None) -> tuple[PauliString, ...]:
    requests = (request for request in task.requests.values() if request.at == at)
    return tuple(dict.fromkeys(string for request in requests for string in request.reads.strings))


def joint_cone(task: Task) -> list[Operation]:
    """The snapshots, and the operations that can matter to any of the task's strings."""
    masks: dict[tuple[str | None, int], int] = defaultdict(int)
    for request in task.requests.values():
        for x, z in request.reads.strings:
            for letter, mask in ((X, x & ~z), (Y, x & z), (Z, z & ~x)):
                masks[request.at, letter] |= mask
    probes = [Probe(at, qubit, letter) for (at, letter), mask in masks.items() for qubit in members_of(mask)]
    traced = Tracer([probes], ChannelShapes()).trace(flow_of(task.circuit).body)
    return [one for one, matters in traced if matters or type(one) is Snapshot][::-1]
