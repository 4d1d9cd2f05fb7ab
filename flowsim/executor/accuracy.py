"""Says how far each output can be trusted: its label, its errors, and the digits that rounding leaves."""

import math
from dataclasses import replace
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
from numpy.typing import NDArray

from flowsim.circuit.expression import Values
from flowsim.circuit.flow import qubits_of
from flowsim.circuit.operations import Circuit, If, While, walk
from flowsim.circuit.requests import Counts, Entropy, Expectation, Probabilities, Request
from flowsim.codes import Code
from flowsim.config.point import Point
from flowsim.engines.protocol import Outcomes
from flowsim.errors import RunError
from flowsim.executor.jobs import RawOutput, RawValue, render
from flowsim.executor.jobs.terms import terms_of
from flowsim.records.results import Output
from flowsim.records.settings import EXACT_WITHIN, Precision

_UNIT_ROUNDING: dict[Precision, float] = {"double": 2.0**-53, "single": 2.0**-24}
_LARGEST = 1e300
_ROUNDING_STEPS: WeakKeyDictionary[Circuit, float] = WeakKeyDictionary()


def finished(name: str, raw: RawOutput, point: Point, values: Values) -> Output:
    """The output of this name. Raises RunError if one of its numbers is not finite."""
    request = point.outputs[name]
    if not all(np.isfinite(_numbers(value)).all() for value in (*raw.values, *(raw.stderrs or ()))):
        help = "look for a coefficient near 1e308, and scale the observable down"
        raise RunError.of(Code.NOT_FINITE, f"output `{name}` is not a finite number", request.place, help)
    spans = _spans(request, values)
    if raw.stderrs:
        # Scatter cannot show an error that no trajectory drew. One that did could move the mean this far.
        raw = replace(raw, stderrs=tuple(np.maximum(own, spans / point.trajectories) for own in raw.stderrs))
    if 2 * max(raw.distances, default=0) > EXACT_WITHIN[point.precision]:
        raw = replace(raw, accuracy="truncated")
    rounding = _UNIT_ROUNDING[point.precision] * _rounding_steps(point.circuit) * float(spans.max())
    errors = None
    if raw.accuracy == "truncated" and not isinstance(request, Counts):
        pairs = zip(raw.values, raw.distances, strict=True)
        errors = [
            np.full(len(_numbers(value)), _error(request, spans, min(far, 1)) + rounding)
            for value, far in pairs
        ]
    output = render(request, raw, point.bit_order, errors)
    if isinstance(request, Counts) or output.files():
        return output
    return replace(output, rounding=float(f"{rounding:.1g}"))


def _numbers(value: RawValue) -> NDArray[Any]:
    if isinstance(value, Outcomes):
        return value.weights
    return value if isinstance(value, np.ndarray) else np.zeros(1)


def _spans(request: Request, values: Values) -> NDArray[np.float64]:
    """How far apart an output's least and greatest possible values lie, at most."""
    if isinstance(request, Expectation):
        terms = terms_of(request)
        sizes = np.minimum(np.abs(terms.coefficients(values)), _LARGEST) * (terms.places > 0)
        return 2 * terms.totals(sizes)
    return np.array([len(request.qubits) if isinstance(request, Entropy) else 1.0], np.float64)


def _error(request: Request, spans: NDArray[np.float64], distance: float) -> NDArray[np.float64] | float:
    """How far states this far apart, in trace distance, can differ in the output."""
    if isinstance(request, Expectation | Probabilities):
        return spans * distance
    if isinstance(request, Entropy):
        # Fannes and Audenaert's inequality.
        share = min(max(distance, 1e-300), 0.5)
        mixing = -share * math.log2(share) - (1 - share) * math.log2(1 - share)
        return np.minimum(spans * distance + mixing, spans)
    return 2.0 if distance == 1 else 2 * math.sin(math.asin(distance) / 2)


def _rounding_steps(circuit: Circuit) -> float:
    """Rounding errors can add up in phase along a qubit, and add at random across qubits."""
    if circuit not in _ROUNDING_STEPS:
        depths, count = [0] * circuit.qubits, 0
        for operation in walk(circuit.operations):
            if not isinstance(operation, If | While) and (qubits := qubits_of(operation)):
                depth, count = 1 + max([depths[qubit] for qubit in qubits]), count + 1
                for qubit in qubits:
                    depths[qubit] = depth
        _ROUNDING_STEPS[circuit] = 2 + math.sqrt(count * max(depths))
    return _ROUNDING_STEPS[circuit]
