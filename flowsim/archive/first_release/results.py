"""The points of such an archive, as today's flowsim would have stored them."""

from dataclasses import replace
from typing import Any

from flowsim.records.results import PointResult


def restated_point(point: PointResult, bit_order: Any) -> PointResult:
    """It stored a number that was not finite as `null`, and left the order of bits to the config."""
    for name, output in point.outputs.items():
        if _holds_null(output.value) or (output.stderr and _holds_null(output.stderr)):
            return replace(
                point, status="failed", outputs={}, error=f"output `{name}` is not a finite number"
            )
    if point.bit_order or not any(output.has_bitstrings() for output in point.outputs.values()):
        return point
    return replace(point, bit_order=point.settings.get("bit_order", bit_order))


def _holds_null(value: Any) -> bool:
    if isinstance(value, dict | list):
        return any(map(_holds_null, value.values() if isinstance(value, dict) else value))
    return value is None
