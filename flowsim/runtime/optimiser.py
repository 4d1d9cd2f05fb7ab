"""The search itself. It knows the objective only as functions, and the archive only as a Trace."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from flowsim.circuit.expression import Values
from flowsim.circuit.generators import uniform
from flowsim.codes import Code
from flowsim.config.point import Objective
from flowsim.errors import RunError
from flowsim.planner.overheads import MOST_HANDED_OVER
from flowsim.records.results import Evaluation, Optimisation, Trace
from flowsim.records.settings import Optimizer, Precision

Vector: TypeAlias = NDArray[np.float64]
Evaluate: TypeAlias = Callable[[Values], float]
Differentiate: TypeAlias = Callable[[Values, Sequence[str]], tuple[float, Vector, str]]
"""Gives the value, its derivative by each symbol, and the name of the method that found them."""

_ROUNDING: dict[Precision, float] = {"double": 1e-14, "single": 1e-7}
"""The relative change in an objective that rounding alone can make."""
_FIRST_STEP = 0.25
"""How far the gradient-free optimisers first look, in radians where the parameters are angles."""


@dataclass(frozen=True)
class Optimum:
    values: Values
    """Every parameter, with the optimised ones at their optimum."""
    parameters: dict[str, float | list[float]]
    """The optimised ones, by the names that the user gave."""
    optimisation: Optimisation


def optimise(
    objective: Objective,
    optimizer: Optimizer,
    values: Values,
    evaluate: Evaluate,
    gradient: Differentiate | None,
    trace: Trace,
    precision: Precision = "double",
) -> Optimum:
    """Search from `values`. With no `gradient`, L-BFGS-B takes finite differences.

    The optimisers are deterministic. To resume, they start again and are answered from the trace.
    """
    landscape = _Landscape(objective, values, evaluate, gradient, trace)
    start = np.array([values[symbol] for symbol in landscape.symbols], np.float64)
    iterations, rounding = objective.iterations(optimizer), _ROUNDING[precision]
    found = _SEARCHES[optimizer](landscape, start, iterations, rounding)
    if objective.optimizer is None and optimizer == "l-bfgs-b":
        optimizer, found = _rescued(landscape, found, objective, rounding)
    best = landscape.values_at(found.x)
    parameters: dict[str, float | list[float]] = {
        name: best[symbols] if isinstance(symbols, str) else [best[symbol] for symbol in symbols]
        for name, symbols in objective.over.items()
    }
    account = Optimisation(
        optimizer,
        landscape.gradient_method(found.x) if optimizer == "l-bfgs-b" else "none",
        converged=bool(found.success),
        iterations=int(found.get("nit", found.nfev)),
        evaluations=landscape.evaluations,
        message=str(found.message),
    )
    return Optimum(best, parameters, account)


def _rescued(
    landscape: "_Landscape", found: Any, objective: Objective, rounding: float
) -> tuple[Optimizer, Any]:
    """The default search steps off a start with no slope, and drops gradients where they mislead."""
    iterations = objective.iterations("l-bfgs-b")
    if not found.success and not found.nit:
        step = _FIRST_STEP * (uniform(0, "search/step", len(found.x)) - 0.5)
        moved = _l_bfgs_b(landscape, found.x + step, iterations, rounding)
        # A start that was the optimum already stays so.
        moved.success = moved.success or (not moved.nit and moved.fun == found.fun)
        moved.x, moved.fun = (found.x, found.fun) if found.fun <= moved.fun else (moved.x, moved.fun)
        found = moved
    if found.success or found.nit >= iterations or len(found.x) > MOST_HANDED_OVER:
        return "l-bfgs-b", found
    rest = _cobyla(landscape, found.x, objective.iterations("cobyla") - found.nit, rounding)
    rest.nit += found.nit
    return "cobyla", rest


class _Landscape:
    """The objective as SciPy sees it: a function to minimise, whose every call goes into the trace."""

    def __init__(
        self,
        objective: Objective,
        values: Values,
        evaluate: Evaluate,
        gradient: Differentiate | None,
        trace: Trace,
    ) -> None:
        self.symbols = objective.symbols
        self.gradient = gradient
        self.evaluations = 0
        self._objective, self._values, self._evaluate, self._record = (
            objective,
            values,
            evaluate,
            trace.record,
        )
        self._sign = -1.0 if objective.maximize else 1.0
        self._earlier = iter(trace.earlier)
        self._last: Evaluation | None = None
        self._method: str | None = None

    def values_at(self, position: Vector) -> Values:
        return {**self._values, **dict(zip(self.symbols, position.tolist(), strict=True))}

    def height(self, position: Vector) -> float:
        return self._sign * self._evaluation(position, with_slope=False).value

    def height_and_slope(self, position: Vector) -> tuple[float, Vector]:
        evaluation = self._evaluation(position, with_slope=True)
        return self._sign * evaluation.value, self._sign * np.array(evaluation.gradient)

    def gradient_method(self, position: Vector) -> str:
        if self.gradient is None:
            return "finite-difference"
        # If the trace answered every call, only a real one can tell.
        return self._method or self.gradient(self.values_at(position), self.symbols)[2]

    def _evaluation(self, position: Vector, with_slope: bool) -> Evaluation:
        """The trace answers for as long as the search asks what it asked before."""
        key = tuple(position.tolist())

        def answers(known: Evaluation) -> bool:
            return tuple(known.parameters) == key and (bool(known.gradient) or not with_slope)

        if self._last and answers(self._last):
            return self._last
        if (known := next(filter(answers, self._earlier), None)) is None:
            known = self._compute(position, with_slope)
            self._record(known)
        self.evaluations += 1
        self._last = known
        return known

    def _compute(self, position: Vector, with_slope: bool) -> Evaluation:
        values, slope = self.values_at(position), None
        try:
            if self.gradient is None or not with_slope:
                value = self._evaluate(values)
            else:
                value, derivatives, self._method = self.gradient(values, self.symbols)
                slope = tuple(derivatives.tolist())
            if not all(map(math.isfinite, (value, *(slope or ())))):
                raise OverflowError("the result is not finite")
        except (ArithmeticError, ValueError) as error:
            raise self._undefined(position, error) from error
        return Evaluation(tuple(position.tolist()), float(value), slope)

    def _undefined(self, position: Vector, error: Exception) -> RunError:
        shown = ", ".join(
            f"{name} = {value:.6g}" for name, value in zip(self.symbols[:6], position, strict=False)
        )
        where = shown + (", …" if len(position) > 6 else "")
        message = f"the optimiser reached {where}, where `{self._objective.output}` is not defined: {error}"
        help = "the search has no bounds, so write expressions that hold for any value, as in `sqrt(abs(x))`"
        return RunError.of(Code.EXPRESSION, message, help=help)


def _minimize(function: Callable[[Vector], Any], start: Vector, method: str, **arguments: Any) -> Any:
    from scipy.optimize import minimize

    return minimize(function, start, method=method, **arguments)


def _l_bfgs_b(landscape: _Landscape, start: Vector, iterations: int, rounding: float) -> Any:
    flat = math.sqrt(rounding)
    options = {"maxiter": iterations, "maxfun": math.inf, "ftol": rounding, "gtol": flat / 10}
    if landscape.gradient is None:
        function = _with_differences(landscape.height, rounding ** (1 / 3))
    else:
        function = landscape.height_and_slope
    found = _minimize(function, start, "L-BFGS-B", jac=True, options=options)
    if found.success and not found.nit:
        found.success = False
        found.message = "the gradient is zero at the start, which may be a saddle: start from other values"
    elif not found.success and found.nit < iterations:
        found.success = np.abs(found.jac).max() <= 10 * flat * max(abs(found.fun), 1)
        cause = "rounding hides any further gain" if found.success else "no step along the gradient gained"
        found.message = f"the line search ended: {cause}"
    return found


def _with_differences(
    height: Callable[[Vector], float], step: float
) -> Callable[[Vector], tuple[float, Vector]]:
    def height_and_slope(position: Vector) -> tuple[float, Vector]:
        centre = height(position)
        moves = (step * (np.arange(len(position)) == axis) for axis in range(len(position)))
        rises = [height(position + move) - height(position - move) for move in moves]
        return centre, np.array(rises) / (2 * step)

    return height_and_slope


def _cobyla(landscape: _Landscape, start: Vector, iterations: int, rounding: float) -> Any:
    # SciPy counts evaluations here, of which the first simplex takes one more than there are parameters.
    options = {"maxiter": iterations + len(start) + 1, "rhobeg": _FIRST_STEP, "tol": math.sqrt(rounding)}
    found = _minimize(landscape.height, start, "COBYLA", options=options)
    found.nit = max(found.nfev - len(start) - 1, 0)
    return found


def _nelder_mead(landscape: _Landscape, start: Vector, iterations: int, rounding: float) -> Any:
    options = {
        "maxiter": iterations,
        "initial_simplex": np.vstack([start, start + _FIRST_STEP * np.eye(len(start))]),
        "adaptive": len(start) > 2,
        "xatol": 10 * rounding ** (1 / 3),
        "fatol": 100 * rounding,
    }
    return _minimize(landscape.height, start, "Nelder-Mead", options=options)


_SEARCHES = {"l-bfgs-b": _l_bfgs_b, "cobyla": _cobyla, "nelder-mead": _nelder_mead}
