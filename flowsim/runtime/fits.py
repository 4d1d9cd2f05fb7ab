"""Least-squares extrapolation to u = 0, with an error that counts both the points' noise and the residual."""

import math
from typing import NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from flowsim.records.results import Fit
from flowsim.records.settings import FitKind

Reals: TypeAlias = NDArray[np.float64]

_RATES = np.linspace(-24, 24, 97)
"""The decay rates that are tried first, over the span of the points."""
_FLAT = 1e-13


class ImpossibleFit(ValueError):
    """Its text is the cause."""


class Extrapolation(NamedTuple):
    coefficients: list[float]
    """As in `Fit`. The first is the value."""
    stderr: float
    weights: Reals
    """How the value moves with each point's."""
    residual: float | None


def extrapolate(kind: FitKind, u: Reals, y: Reals, stderrs: Reals, asymptote: float | None) -> Extrapolation:
    """Points are weighted by their standard errors if all have one."""
    unknowns = 2 if kind == "linear" or asymptote is not None else 3
    if (distinct := len(set(u.tolist()))) < unknowns:
        raise ImpossibleFit(f"the fit needs {unknowns} different values, and {distinct} are left")
    is_weighted = bool((stderrs > 0).all())
    scales = stderrs / stderrs.max() if is_weighted else np.ones(len(y))
    low, span = u.min(), np.ptp(u)
    places = np.append((u - low) / span, -low / span)
    with np.errstate(over="ignore", invalid="ignore"):
        if kind == "exponential":
            fitted, slopes, shape = _exponential(places, y, scales, asymptote)
        else:
            fitted, slopes, shape = _polynomial(places, y, scales, unknowns)
        weights = slopes[-1] @ np.linalg.pinv(slopes[:-1] / scales[:, None]) / scales
        misses, freedom = y - fitted[:-1], len(y) - unknowns
        scatter = math.hypot(*misses / scales) / math.sqrt(freedom) if freedom else 0.0
        stderr = max(math.hypot(*weights * stderrs), scatter * math.hypot(*weights * scales))
    powers = 1, 1 + (kind == "quadratic")
    coefficients = [fitted[-1], *(one / span**power for one, power in zip(shape, powers, strict=False))]
    if not np.isfinite([*coefficients, stderr]).all():
        raise ImpossibleFit("the fitted curve has no finite value there")
    residual = math.hypot(*misses) / math.sqrt(len(y)) if freedom else None
    return Extrapolation(list(map(float, coefficients)), stderr, weights, residual)


def _solved(basis: Reals, y: Reals, scales: Reals) -> Reals:
    """For one basis, or a stack of them. Its last row is that of the target."""
    return np.asarray(np.linalg.pinv(basis[..., :-1, :] / scales[:, None]) @ (y / scales), np.float64)


def _polynomial(places: Reals, y: Reals, scales: Reals, unknowns: int) -> tuple[Reals, Reals, list[float]]:
    """The curve at each place; its derivatives there by the unknowns; its other coefficients at the last."""
    basis = np.asarray(np.vander(places, unknowns, increasing=True), np.float64)
    _, linear, *square = found = _solved(basis, y - y[0], scales)
    return y[0] + basis @ found, basis, [linear + 2 * sum(square) * places[-1], *square]


def _exponential(
    places: Reals, y: Reals, scales: Reals, asymptote: float | None
) -> tuple[Reals, Reals, list[float]]:
    """As `_polynomial`. For a given rate the rest is linear, so only the rate is searched for."""
    from scipy.optimize import least_squares

    offset = y[0] if asymptote is None else asymptote
    size = float(np.abs(y - offset).max())
    if size <= _FLAT * np.abs(y).max():
        fitted, slopes, (slope,) = _polynomial(places, y, scales, 2)
        return fitted, slopes, [slope, 0.0]
    heights = (y - offset) / size

    def basis(rate: float) -> Reals:
        if asymptote is not None:
            return np.exp(-rate * places)[:, None]
        rise = _rise(rate, places)
        return np.column_stack([np.ones(len(places)), rise / np.abs(rise[:-1]).max()])

    def curve(rate: float) -> Reals:
        return (own := basis(rate)) @ _solved(own, heights, scales)

    bases = np.array([basis(rate) for rate in _RATES])
    tried = np.einsum("rpk,rk->rp", bases[:, :-1], _solved(bases, heights, scales))
    costs = (((tried - heights) / scales) ** 2).sum(axis=1)
    best = int(costs.argmin())
    if min(costs[0], costs[-1]) <= costs[best] * (1 + 1e-9) + 1e-24:
        way = "rise or fall steadily" if asymptote is None else "stay on one side of the asymptote"
        raise ImpossibleFit(f"no exponential fits, as the values do not {way}")
    (rate,) = least_squares(
        lambda rate: (curve(rate[0])[:-1] - heights) / scales,
        _RATES[best],
        jac="3-point",
        bounds=(_RATES[best - 1], _RATES[best + 1]),
        method="dogbox",
        gtol=None,
        xtol=1e-14,
        ftol=1e-15,
    ).x
    own, step = basis(rate), 1e-5
    found = _solved(own, heights, scales)
    if asymptote is None:
        by_rate = (_rise(rate + step, places) - _rise(rate - step, places)) / (2 * step)
        slope = found[1] / np.abs(_rise(rate, places)[:-1]).max()
    else:
        by_rate, slope = places * own[:, 0], -rate * found[0]
    slopes = np.column_stack([own, by_rate / np.abs(by_rate[:-1]).max()])
    return offset + size * own @ found, slopes, [size * slope * np.exp(-rate * places[-1]), rate]


def _rise(rate: float, u: Reals) -> Reals:
    """(1 - exp(-rate u)) / rate, which goes smoothly through a straight line."""
    return -np.expm1(-rate * u) / rate if rate else u


def curve_of(fit: Fit, u: Reals) -> Reals:
    if fit.kind == "exponential":
        value, slope, rate = fit.coefficients
        return value + slope * _rise(rate, u)
    return np.asarray(np.polynomial.polynomial.polyval(u, fit.coefficients), np.float64)
