"""What the primitives and the backend share: a job that is over when it is made, and their circuits."""

import pickle
import uuid
from collections.abc import Callable
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray
from qiskit.primitives import BasePrimitiveJob
from qiskit.providers import JobStatus

from flowsim.adapting import angle, saved
from flowsim.circuit.io.from_qiskit import from_qiskit
from flowsim.circuit.io.objects import MemoryFile
from flowsim.errors import FlowsimError
from flowsim.records.results import ACCURACIES
from flowsim.runtime.arrays import Column


class Job(BasePrimitiveJob):  # type: ignore[misc]
    """As with any job, a failure is raised by `result`."""

    def __init__(self, work: Callable[[], Any]) -> None:
        super().__init__(str(uuid.uuid4()))
        self._result, self._error = None, None
        try:
            self._result = work()
        except FlowsimError as error:
            self._error = error

    def result(self, timeout: float | None = None) -> Any:
        if self._error:
            raise self._error
        return self._result

    def status(self) -> Any:
        return JobStatus.ERROR if self._error else JobStatus.DONE

    def done(self) -> bool:
        return not self._error

    def in_final_state(self) -> bool:
        return True

    def running(self) -> bool:
        return False

    cancelled = cancel = running


class _Snapshot:
    """A circuit that is equal to another if it holds the same now: Qiskit's change in place."""

    def __init__(self, circuit: Any) -> None:
        self.circuit = circuit
        try:
            self._key: object = pickle.dumps(circuit)
        except (pickle.PicklingError, TypeError, AttributeError):
            self._key = object()

    def __hash__(self) -> int:
        return hash(self._key)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Snapshot) and self._key == other._key


@lru_cache(8)
def _converted(snapshot: _Snapshot) -> MemoryFile:
    circuit = snapshot.circuit
    return saved(from_qiskit(circuit, {one: angle(column) for column, one in enumerate(circuit.parameters)}))


def converted(circuit: Any) -> MemoryFile:
    return _converted(_Snapshot(circuit))


def rows_of(pub: Any) -> NDArray[np.float64]:
    """A row for each set of values, in the order of the circuit's parameters."""
    values = pub.parameter_values
    return np.asarray(values.as_array(pub.circuit.parameters).reshape(values.size, values.num_parameters))


def described(columns: list[Column]) -> dict[str, Any]:
    """For a result's metadata."""
    accuracies = (one.accuracy for one in columns)
    return {
        "method": ", ".join(dict.fromkeys(one.method for one in columns)),
        "accuracy": max(accuracies, key=ACCURACIES.index, default="exact"),
    }
