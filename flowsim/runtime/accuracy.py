"""Says how far each output can be trusted: its label, its errors, and the digits that rounding leaves."""

import math
from collections.abc import Sequence
from typing import Any, cast
from weakref import WeakKeyDictionary

import numpy as np
from numpy.typing import NDArray

from flowsim.circuit.expression import Values
from flowsim.circuit.flow import qubits_of
from flowsim.circuit.operations import Circuit, Evolution, If, While, walk
from flowsim.circuit.timeline import snapshot_times
from flowsim.codes import Code
from flowsim.config.point import Point
from flowsim.errors import RunError
from flowsim.methods.registry import METHODS
from flowsim.methods.runner import Bindings
from flowsim.outputs.expectation import Expectation
from flowsim.outputs.request import Answer, Request, Value
from flowsim.outputs.tables import Outcomes
from flowsim.records.results import Output
from flowsim.records.settings import EXACT_WITHIN, Precision

_UNIT_ROUNDING: dict[Precision, float] = {"double": 2.0**-53, "single": 2.0**-24}
_GROUND_STEPS = 50
_ROUNDING_STEPS: WeakKeyDictionary[Circuit, float] = WeakKeyDictionary()


def finished(name: str, answer: Answer, point: Point, values: Values, method: str) -> Output:
    """The output of this name. Raises RunError if one of its numbers is not finite."""
    request, accuracy, method = point.outputs[name], answer.accuracy, answer.facts.get("method", method)
    if not all(np.isfinite(_numbers(value)).all() for value in (*answer.values, *(answer.stderrs or ()))):
        help = "look for a coefficient near 1e308, and scale the observable down"
        raise RunError.of(Code.NOT_FINITE, f"output `{name}` is not a finite number", request.place, help)
    if 2 * max(answer.distances, default=0) > EXACT_WITHIN[point.precision]:
        accuracy = "truncated"
    rounding, errors, bound = _rounding(point) * request.scale(request.spans(values)), None, None
    blur = _rounding(point) * (request.magnifies_rounding and METHODS[method].rounds)
    if blur or (accuracy == "truncated" and request.number != "count"):
        bounds = bounds_of(request, answer, values, blur)
        errors = [
            one + rounding for one in (map(np.minimum, bounds, answer.errors) if answer.errors else bounds)
        ]
        if blur and max(one.max() for one in errors) > EXACT_WITHIN[point.precision]:
            accuracy = "truncated"
        if accuracy == "truncated" and bounds and max(answer.distances) < 1:
            bound = max(float(one.max(initial=0)) for one in bounds) + rounding
        errors = errors if accuracy == "truncated" else None

    def plain(numbers: Sequence[Any] | None) -> Any:
        if numbers is None:
            return None
        shaped = (
            value.with_weights(own) if isinstance(value, Outcomes) and own is not value else own
            for value, own in zip(answer.values, numbers, strict=True)
        )
        steps = [request.plain(one, point.bit_order) for one in shaped]
        return steps[0] if request.at is None else steps

    digits = None if request.number in ("count", "file") else float(f"{rounding:.1g}")
    return Output(
        plain(answer.values),
        accuracy,
        plain(stderrs_of(request, answer, point, values)),
        request.at,
        plain(errors or None),
        digits,
        request.key,
        labels=None if request.labels is None else cast(list[int], list(request.labels)),
        error_bound=bound,
        times=None if request.at is None else snapshot_times(point.circuit, request.at, values),
        **{"method": method, "tolerance": request.tolerance, **answer.facts},
    )


def bounds_of(
    request: Request, answer: Answer, values: Values, blur: float = 0.0
) -> list[NDArray[np.float64]]:
    """How far truncation can have moved each number of each value."""
    spans, pairs = request.spans(values), zip(map(_numbers, answer.values), answer.distances, strict=True)
    return [np.full(len(own), request.error(spans, min(far + blur, 1), own)) for own, far in pairs]


def stderrs_of(
    request: Request, answer: Answer, point: Point, values: Values
) -> list[NDArray[np.float64]] | None:
    """Scatter cannot show an error that no trajectory drew. One that did could move the mean this far."""
    if not answer.stderrs:
        return None
    least = request.spans(values) / (request.reads.shots or answer.draws or point.trajectories)
    return [np.maximum(own, least) for own in answer.stderrs]


def varying_fields(name: str, point: Point, bindings: Bindings) -> dict[str, list[Any]]:
    """For each row, what `finished` gives an exact output beside its value, where that can differ."""
    request, fields = point.outputs[name], dict[str, list[Any]]()
    if isinstance(request, Expectation) and request.formulas:
        coefficients = request.terms.coefficient_rows(bindings.evaluate, bindings.rows)
        roundings = _rounding(point) * request.terms.spans(coefficients).max(axis=1)
        fields["rounding"] = [float(f"{rounding:.1g}") for rounding in roundings.tolist()]
    if request.at is not None and point.circuit.timeline:
        rows = map(bindings.row, range(bindings.rows))
        fields["times"] = [snapshot_times(point.circuit, request.at, row) for row in rows]
    return fields


def _rounding(point: Point) -> float:
    return _UNIT_ROUNDING[point.precision] * _rounding_steps(point.circuit)


def _numbers(value: Value) -> NDArray[Any]:
    if isinstance(value, Outcomes):
        return value.weights
    return value if isinstance(value, np.ndarray) else np.zeros(1)


def _rounding_steps(circuit: Circuit) -> float:
    """Rounding errors can add up in phase along a qubit, and add at random across qubits."""
    if circuit not in _ROUNDING_STEPS:
        depths, count = [0] * circuit.qubits, 0
        for operation in walk(circuit.operations):
            if not isinstance(operation, If | While) and (qubits := qubits_of(operation)):
                steps = 10 + math.ceil(operation.size) if isinstance(operation, Evolution) else 1
                depth, count = steps + max([depths[qubit] for qubit in qubits]), count + steps
                for qubit in qubits:
                    depths[qubit] = depth
        _ROUNDING_STEPS[circuit] = (
            2 + _GROUND_STEPS * bool(circuit.ground_state) + math.sqrt(count * max(depths))
        )
    return _ROUNDING_STEPS[circuit]
