"""What a chart says of an output: its observable, qubits, shots, bit order and errors."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from flowsim.archive.reader import Archive
from flowsim.outputs.registry import KINDS
from flowsim.records.results import Output, PointResult
from flowsim.records.text import plural
from flowsim.report.cells import order_note

_LONGEST_QUANTITY = 36


def quantity(archive: Archive, name: str) -> str:
    """The label of an output's values, or of those that a summary sums up."""
    for section in reversed(_section(archive.config, "summaries").items()):
        if section[0] == name and isinstance(section[1], dict):
            name = next(
                (section[1][key] for key in ("mean", "min", "max", "extrapolate") if key in section[1]), name
            )
    written = _written(archive, str(name))
    kind = next((KINDS[key] for key in written if key in KINDS), None)
    text = " ".join(kind.quantity_of(written).split()) if kind else ""
    return f"⟨{name}⟩" if len(text) > _LONGEST_QUANTITY and text.startswith("⟨") else text or str(name)


def output_notes(archive: Archive, name: str, points: Sequence[PointResult]) -> tuple[str, ...]:
    outputs, written = [point.outputs[name] for point in points], _written(archive, name)
    counted = (step for output in outputs if output.is_counts() for step in output.steps()[:1])
    shots = [sum(step.value.values()) for step in counted] or [written.get("shots", written.get("detectors"))]
    orders = dict.fromkeys(order_note(point) for point in points if point.outputs[name].has_bitstrings())
    return (*qubit_notes(archive, points), *_amount(shots, "shot"), *orders)


def qubit_notes(archive: Archive, points: Iterable[PointResult]) -> Iterator[str]:
    """Results of 0.1.0 have no width of their own."""
    stated = _section(archive.config, "circuit").get("qubits")
    return _amount(
        (point.qubits or (None if _sweeps(point, "circuit") else stated) for point in points), "qubit"
    )


def error_notes(outputs: Sequence[Output], has_bars: bool) -> Iterator[str]:
    yield " or ".join(dict.fromkeys(output.accuracy for output in outputs))
    kinds = ["one standard error"] * any(one.stderr is not None or one.is_counts() for one in outputs)
    kinds += ["the truncation error"] * any(one.error is not None for one in outputs)
    if kinds and has_bars:
        yield f"errors show {' plus '.join(kinds)}"


def _amount(numbers: Iterable[Any], noun: str) -> Iterator[str]:
    if known := sorted({int(number) for number in numbers if isinstance(number, int | float)}):
        yield f"{known[0]:,} to " * (len(known) > 1) + plural(known[-1], noun)


def _written(archive: Archive, name: str) -> dict[str, Any]:
    """An output's keys, unless the sweep changes them."""
    first = next(iter(archive.points), None)
    is_swept = first and (_sweeps(first, f"outputs.{name}") or "outputs" in first.settings)
    return {} if is_swept else _section(_section(archive.config, "outputs"), name)


def _sweeps(point: PointResult, section: str) -> bool:
    return any(f"{key}.".startswith(f"{section}.") for key in point.settings)


def _section(config: dict[str, Any], key: str) -> dict[str, Any]:
    return found if isinstance(found := config.get(key), dict) else {}
