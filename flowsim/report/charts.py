"""What a report draws, as plain values. `drawing` turns them into pictures."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from typing import TypeAlias


@dataclass(frozen=True)
class Axis:
    """A label and the places along it: numbers, or the names of categories."""

    label: str
    values: Sequence[float] | Sequence[str]


@dataclass(frozen=True)
class Series:
    """A value for each place on an axis. NaN is a gap."""

    label: str
    values: Sequence[float]
    errors: Sequence[float] | None = None
    expected: Sequence[float] | None = None


@dataclass(frozen=True)
class _Captioned:
    title: str
    _: KW_ONLY
    notes: tuple[str, ...] = ()
    """What a reader needs beside the axes, such as the qubits, the shots and the bit order."""


@dataclass(frozen=True)
class Curves(_Captioned):
    x: Axis
    y_label: str
    series: Sequence[Series]
    bounds: Sequence[float] = ()
    """An `expect`'s minimum and maximum."""
    from_zero: bool = False


@dataclass(frozen=True)
class Bars(_Captioned):
    x: Axis
    y_label: str
    series: Sequence[Series]


@dataclass(frozen=True)
class HeatMap(_Captioned):
    x: Axis
    y: Axis
    label: str
    rows: Sequence[Sequence[float]]
    """A row for each place on `y`."""


@dataclass(frozen=True)
class Fitted:
    """Points, the curve through them, and its value at its first place."""

    x: Sequence[float]
    points: Series
    curve_x: Sequence[float]
    curve: Sequence[float]
    stderr: float


@dataclass(frozen=True)
class Fits(_Captioned):
    x: Axis
    y_label: str
    fits: Sequence[Fitted]


Chart: TypeAlias = Curves | Bars | HeatMap | Fits
