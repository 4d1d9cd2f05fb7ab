"""Each optimiser takes a start, a limit of iterations and the rounding, and gives SciPy's result."""

import math
from collections.abc import Callable
from itertools import count
from typing import Any

import numpy as np

from flowsim.circuit.generators import uniform
from flowsim.config.point import Objective
from flowsim.planner.overheads import MOST_HANDED_OVER
from flowsim.records.settings import Optimizer
from flowsim.runtime.search.landscape import Climber, Vector

_FIRST_STEP = 0.25
"""How far the gradient-free optimisers first look, in radians where the parameters are angles."""
_CALIBRATIONS, _WINDOW, _QUIET_WINDOWS = 10, 50, 2


def _minimize(
    climber: Climber, function: Callable[[Vector], Any], start: Vector, method: str, **arguments: Any
) -> Any:
    from scipy.optimize import Bounds, minimize

    landscape = climber.landscape
    bounds = Bounds(landscape.low, landscape.high) if landscape.objective.bounds else None
    found = minimize(function, start, method=method, bounds=bounds, **arguments)
    found.x = landscape.inside(found.x)
    return found


def _l_bfgs_b(climber: Climber, start: Vector, iterations: int, rounding: float) -> Any:
    flat = math.sqrt(rounding)
    options = {"maxiter": iterations, "maxfun": math.inf, "ftol": rounding, "gtol": flat / 10}
    if climber.landscape.gradient is None:
        function = _with_differences(climber, rounding ** (1 / 3))
    else:
        function = climber.height_and_slope
    found = _minimize(climber, function, start, "L-BFGS-B", jac=True, options=options)
    # A slope that points past a bound is no reason to go on.
    slope = np.abs(found.x - climber.landscape.inside(found.x - found.jac)).max()
    if found.success and not found.nit and np.abs(found.jac).max() <= flat:
        found.success = False
        found.message = "the gradient is zero at the start, which may be a saddle: start from other values"
    elif not found.success and found.nit < iterations:
        found.success = slope <= 10 * flat * max(abs(found.fun), 1)
        cause = "rounding hides any further gain" if found.success else "no step along the gradient gained"
        found.message = f"the line search ended: {cause}"
    return found


def _with_differences(climber: Climber, step: float) -> Callable[[Vector], tuple[float, Vector]]:
    def height_and_slope(position: Vector) -> tuple[float, Vector]:
        height, landscape = climber.height, climber.landscape
        centre = height(position)
        spans = np.minimum(landscape.high - position, step) + np.minimum(position - landscape.low, step)
        moves = (step * (np.arange(len(position)) == axis) for axis in range(len(position)))
        rises = [height(position + move) - height(position - move) for move in moves]
        return centre, np.array(rises) / spans

    return height_and_slope


def _cobyla(climber: Climber, start: Vector, iterations: int, rounding: float) -> Any:
    # SciPy counts evaluations here, of which the first simplex takes one more than there are parameters.
    options = {"maxiter": iterations + len(start) + 1, "rhobeg": _FIRST_STEP, "tol": math.sqrt(rounding)}
    found = _minimize(climber, climber.height, start, "COBYLA", options=options)
    found.nit = max(found.nfev - len(start) - 1, 0)
    return found


def _nelder_mead(climber: Climber, start: Vector, iterations: int, rounding: float) -> Any:
    above, below = climber.landscape.high - start, start - climber.landscape.low
    steps = np.where(above >= below, np.minimum(above, _FIRST_STEP), -np.minimum(below, _FIRST_STEP))
    options = {
        "maxiter": iterations,
        "initial_simplex": np.vstack([start, start + np.diag(steps)]),
        "adaptive": len(start) > 2,
        "xatol": 10 * rounding ** (1 / 3),
        "fatol": 100 * rounding,
    }
    return _minimize(climber, climber.height, start, "Nelder-Mead", options=options)


def _spsa(climber: Climber, start: Vector, iterations: int, rounding: float) -> Any:
    """Spall's method, with fresh draws for every value. It ends at the mean of its last positions.

    It has converged once its mean height has stopped falling by more than that mean's own scatter.
    """
    from scipy.optimize import OptimizeResult

    draws, inside = count(1), climber.landscape.inside

    def probe(position: Vector, width: float) -> tuple[float, Vector]:
        draw = next(draws)
        signs = np.where(uniform(climber.search or 0, f"spsa/{draw}", len(position)) < 0.5, -1.0, 1.0)
        ahead, behind = inside(position + width * signs), inside(position - width * signs)
        there, back = climber.height(ahead, draw), climber.height(behind, next(draws))
        return (there + back) / 2, (there - back) / (ahead - behind)

    slopes = [np.abs(probe(start, _FIRST_STEP)[1]).mean() for _ in range(_CALIBRATIONS)]
    gain, position = _FIRST_STEP / (np.mean(slopes) or 1), start
    heights, mean, earlier, quiet = list[float](), start, math.inf, 0
    for turn in range(iterations):
        height, slope = probe(position, _FIRST_STEP / (1 + turn) ** 0.101)
        step = np.clip(gain * slope / (1 + turn / 10) ** 0.602, -2 * _FIRST_STEP, 2 * _FIRST_STEP)
        position, heights = inside(position - step), [*heights[: turn % _WINDOW], height]
        mean = mean + (position - mean) / len(heights)
        if len(heights) == _WINDOW:
            level = float(np.mean(heights))
            noise = np.std(np.diff(heights)) / math.sqrt(_WINDOW) + math.sqrt(rounding) * abs(level)
            quiet, earlier = (quiet + 1) * (earlier - level <= noise), level
            if quiet == _QUIET_WINDOWS:
                break
    converged = quiet == _QUIET_WINDOWS
    message = "noise hides any further gain" if converged else "it was not seen to level off"
    value = np.mean([climber.height(mean, next(draws)) for _ in range(_CALIBRATIONS)])
    return OptimizeResult(x=inside(mean), fun=value, success=converged, nit=turn + 1, nfev=0, message=message)


OPTIMISERS = {"l-bfgs-b": _l_bfgs_b, "cobyla": _cobyla, "nelder-mead": _nelder_mead, "spsa": _spsa}


def rescued(climber: Climber, found: Any, objective: Objective, rounding: float) -> tuple[Optimizer, Any]:
    """The default search steps off a start with no slope, and drops gradients where they mislead."""
    iterations = objective.iterations("l-bfgs-b")
    if not found.success and not found.nit:
        step = _FIRST_STEP * (uniform(0, "search/step", len(found.x)) - 0.5)
        moved = _l_bfgs_b(climber, climber.landscape.inside(found.x + step), iterations, rounding)
        # A start that was the optimum already stays so.
        moved.success = moved.success or (not moved.nit and moved.fun == found.fun)
        moved.x, moved.fun = (found.x, found.fun) if found.fun <= moved.fun else (moved.x, moved.fun)
        found = moved
    if found.success or found.nit >= iterations or len(found.x) > MOST_HANDED_OVER:
        return "l-bfgs-b", found
    rest = _cobyla(climber, found.x, objective.iterations("cobyla") - found.nit, rounding)
    rest.nit += found.nit
    return "cobyla", rest
