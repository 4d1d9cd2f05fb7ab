"""Raw outputs as the plain data of the results."""

from collections.abc import Sequence
from pathlib import PurePosixPath
from typing import Any

import numpy as np
from numpy.typing import NDArray

from flowsim.circuit.requests import Amplitudes, Expectation, Probabilities, Request
from flowsim.engines.protocol import Outcomes
from flowsim.executor.jobs.results import RawOutput, RawValue
from flowsim.records.results import Output
from flowsim.records.settings import BitOrder

Errors = Sequence[NDArray[np.float64]]


def render(
    request: Request, raw: RawOutput, bit_order: BitOrder = "zero_left", errors: Errors | None = None
) -> Output:
    """The output as users see it. Counts and distributions are sorted by bitstring."""

    def beside_values(numbers: Errors | None) -> Any:
        pairs = zip(raw.values, numbers or (), strict=bool(numbers))
        return [_plain(request, _shaped_like(value, own), bit_order) for value, own in pairs] or None

    values = [_plain(request, value, bit_order) for value in raw.values]
    stderrs, bounds = beside_values(raw.stderrs), beside_values(errors)
    if request.at is not None:
        return Output(values, raw.accuracy, stderrs, request.at, bounds)
    return Output(values[0], raw.accuracy, stderrs and stderrs[0], error=bounds and bounds[0])


def _shaped_like(value: RawValue, numbers: NDArray[np.float64]) -> RawValue:
    return Outcomes(value.packed, numbers, value.width) if isinstance(value, Outcomes) else numbers


def _plain(request: Request, value: RawValue, bit_order: BitOrder) -> Any:
    if isinstance(value, PurePosixPath):
        return str(value)
    if isinstance(value, Outcomes):
        return _by_bitstring(value, bit_order)
    if isinstance(request, Amplitudes):
        parts = np.stack([value.real, value.imag], axis=1) if value.dtype.kind == "c" else value
        return _listed(request.bitstrings, parts, bit_order)
    if isinstance(request, Probabilities):
        return _listed(request.bitstrings or (), value, bit_order)
    is_list = value.size != 1 or (isinstance(request, Expectation) and request.each)
    return value.tolist() if is_list else value.item()


def _listed(bitstrings: Sequence[str], numbers: NDArray[Any], bit_order: BitOrder) -> dict[str, Any]:
    step = 1 if bit_order == "zero_left" else -1
    return {text[::step]: number for text, number in zip(bitstrings, numbers.tolist(), strict=True)}


def _by_bitstring(outcomes: Outcomes, bit_order: BitOrder) -> dict[str, Any]:
    if not outcomes.width:
        return {"": outcomes.weights.sum().item()}
    digits = np.ascontiguousarray(outcomes.bits()[:, :: 1 if bit_order == "zero_left" else -1])
    order = np.lexsort(np.packbits(digits, axis=1).T[::-1])
    digits += ord("0")
    texts = digits.view(f"S{outcomes.width}").ravel()[order]
    return dict(zip(map(bytes.decode, texts), outcomes.weights[order].tolist(), strict=True))
