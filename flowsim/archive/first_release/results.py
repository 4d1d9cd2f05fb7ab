"""The points of such an archive, as today's flowsim would have stored them."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from flowsim.outputs.registry import KINDS
from flowsim.records.results import Output, PointResult


def restated_point(point: PointResult, config: Mapping[str, Any]) -> PointResult:
    """It stored a number that was not finite as `null`, and left kinds and bit order to the config."""
    for name, output in point.outputs.items():
        if _holds_null(output.value) or (output.stderr and _holds_null(output.stderr)):
            return replace(
                point, status="failed", outputs={}, error=f"output `{name}` is not a finite number"
            )
    named = {
        name: replace(
            one, kind=one.kind or _kind(name, one, point, config), method=one.method or point.method
        )
        for name, one in point.outputs.items()
    }
    point = replace(point, outputs=named)
    if point.bit_order or not any(output.has_bitstrings() for output in point.outputs.values()):
        return point
    return replace(point, bit_order=point.settings.get("bit_order", config.get("bit_order")))


def _kind(name: str, output: Output, point: PointResult, config: Mapping[str, Any]) -> str:
    """The value's shape tells all kinds apart but an entropy from an expectation."""
    first, settings = next(output.entries(), None), point.settings
    if first and isinstance(first.key, str):
        return {int: "counts", complex: "amplitudes"}.get(type(first.value), "probabilities")
    if first and isinstance(first.value, str):
        return "state"
    written = settings.get(f"outputs.{name}") or (settings.get("outputs") or config.get("outputs") or {}).get(
        name
    )
    return next((key for key in KINDS if key in (written or ())), "expectation")


def _holds_null(value: Any) -> bool:
    if isinstance(value, dict | list):
        return any(map(_holds_null, value.values() if isinstance(value, dict) else value))
    return value is None
