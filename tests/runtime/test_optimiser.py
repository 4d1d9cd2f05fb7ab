import math
import threading
from dataclasses import replace

import numpy as np
import pytest

from flowsim.circuit.operations import Circuit
from flowsim.config.point import Objective, Point
from flowsim.errors import RunError
from flowsim.methods.runner import Gradient
from flowsim.records.results import Trace
from flowsim.runtime.search.optimise import optimise

OPTIMIZERS = ["l-bfgs-b", "cobyla", "nelder-mead"]
START = {"a": 0.2, "t[0]": 0.1, "t[1]": 0.0, "fixed": 3.0}
OVER = {"a": "a", "t": ("t[0]", "t[1]")}
PEAK = np.array([1.0, -0.5, 0.3])


class Hill:
    """Its top is at PEAK, and as high as `fixed`."""

    def __init__(self):
        self.calls = 0

    def height(self, values, draw=0):
        self.calls += 1
        return values["fixed"] * np.cos([values[name] for name in ("a", "t[0]", "t[1]")] - PEAK).mean()

    def slope(self, bindings, symbols):
        rows = [bindings.row(row) for row in range(bindings.rows)]
        slopes = -np.sin([[values[name] for name in symbols] for values in rows] - PEAK)
        return Gradient(np.array([[self.height(values)] for values in rows]), slopes, "adjoint")


def climb(optimizer, hill=None, trace=None, iterations=300, start=START, precision="double", **more):
    hill = hill or Hill()
    gradient = more.pop("gradient", hill.slope)
    objective = Objective("height", OVER, True, optimizer, iterations, **more)
    point = Point(Circuit(1, ()), {}, start, precision=precision, objective=objective)
    return optimise(point, optimizer or "l-bfgs-b", hill.height, gradient, trace or Trace())


@pytest.mark.parametrize("optimizer", OPTIMIZERS)
def test_each_optimiser_finds_the_top_and_records_the_outputs_own_values(optimizer):
    steps = []
    found = climb(optimizer, trace=Trace(record=steps.append))
    assert found.parameters == {"a": pytest.approx(1, abs=1e-5), "t": pytest.approx([-0.5, 0.3], abs=1e-5)}
    assert Hill().height(found.values) == pytest.approx(3, abs=1e-10) == max(step.value for step in steps)
    assert found.optimisation.converged and found.optimisation.evaluations == len(steps)
    assert found.optimisation.gradient == ("adjoint" if optimizer == "l-bfgs-b" else "none")


@pytest.mark.parametrize("optimizer", OPTIMIZERS)
def test_a_resumed_search_repeats_no_work_and_ends_as_the_unbroken_one(optimizer):
    steps, rest, hill = [], [], Hill()
    unbroken = climb(optimizer, trace=Trace(record=steps.append))
    assert climb(optimizer, hill, Trace(steps[:3], rest.append)) == unbroken
    assert rest == steps[3:] and hill.calls == len(rest)
    assert climb(optimizer, trace=Trace(steps)) == unbroken


@pytest.mark.parametrize("optimizer", OPTIMIZERS)
def test_running_out_of_iterations_is_reported(optimizer):
    account = climb(optimizer, iterations=1).optimisation
    assert not account.converged and account.message and account.iterations == 1


def test_the_default_search_steps_off_a_start_with_no_slope():
    bottom = START | dict(zip(("a", "t[0]", "t[1]"), PEAK + np.pi, strict=True))
    found = climb(None, start=bottom)
    assert found.optimisation.converged and Hill().height(found.values) == pytest.approx(3)
    top = START | dict(zip(("a", "t[0]", "t[1]"), PEAK, strict=True))
    assert climb(None, start=top).values == pytest.approx(top, abs=1e-6)


def test_the_default_search_drops_a_gradient_that_misleads():
    hill = Hill()
    found = climb(
        None, gradient=lambda *asked: replace(true := hill.slope(*asked), derivatives=-true.derivatives)
    )
    assert found.optimisation.optimizer == "cobyla" and hill.height(found.values) == pytest.approx(3)


def test_a_trace_without_gradients_does_not_answer_a_search_that_needs_them():
    steps = []
    climb("cobyla", trace=Trace(record=steps.append), iterations=2)
    assert climb("l-bfgs-b", trace=Trace(steps)) == climb("l-bfgs-b")


def test_without_a_gradient_l_bfgs_b_takes_differences_and_says_so():
    found = climb("l-bfgs-b", gradient=None)
    assert found.optimisation.gradient == "finite-difference" and found.values["a"] == pytest.approx(
        1, abs=1e-5
    )


def test_a_start_with_no_slope_is_not_called_converged():
    bottom = START | dict(zip(("a", "t[0]", "t[1]"), PEAK + np.pi, strict=True))
    account = climb("l-bfgs-b", start=bottom).optimisation
    assert not account.converged and "saddle" in account.message


def test_leaving_an_expressions_domain_names_the_place():
    with pytest.raises(RunError, match=r"reached a = -.*`root` is not defined"):
        point = Point(Circuit(1, ()), {}, START, objective=Objective("root", {"a": "a"}))
        optimise(point, "cobyla", lambda values, _: math.sqrt(values["a"]), None, Trace())


@pytest.mark.parametrize("optimizer", [*OPTIMIZERS, None])
@pytest.mark.parametrize("has_gradient", [True, False])
def test_no_search_looks_past_its_bounds(optimizer, has_gradient):
    steps, bounds = [], {"a": (0.3, 0.6), "t[0]": (0.0, math.inf)}
    more = {} if has_gradient else {"gradient": None}
    found = climb(optimizer, trace=Trace(record=steps.append), iterations=None, bounds=bounds, **more)
    assert all(0.3 <= step.parameters[0] <= 0.6 and step.parameters[1] >= 0 for step in steps)
    assert found.parameters == {"a": pytest.approx(0.6, abs=1e-4), "t": pytest.approx([0, 0.3], abs=1e-4)}
    assert found.optimisation.converged


def test_a_start_that_is_the_best_corner_has_converged():
    bounds = {"a": (-1, 0.2), "t[0]": (0.1, 1), "t[1]": (-1, 0)}
    found = climb("l-bfgs-b", bounds=bounds)
    assert found.optimisation.converged and found.parameters == {"a": 0.2, "t": [0.1, 0.0]}


@pytest.mark.parametrize("optimizer", ["l-bfgs-b", "cobyla", "spsa"])
def test_restarts_resume_from_any_evaluation(optimizer):
    steps = []
    unbroken = climb(optimizer, trace=Trace(record=steps.append), iterations=60, restarts=5)
    assert len(unbroken.optimisation.restarts) == 5 and {step.search for step in steps} == set(range(5))
    for done in (2, 13, len(steps) - 1):
        rest = []
        assert climb(optimizer, None, Trace(steps[:done], rest.append), 60, restarts=5) == unbroken
        assert rest == steps[done:]


def test_restarts_share_batches_and_a_fault_leaves_no_thread():
    sizes, hill, threads = [], Hill(), threading.active_count()

    def slope(bindings, symbols):
        sizes.append(bindings.rows)
        if len(sizes) == 3:
            raise KeyboardInterrupt
        return hill.slope(bindings, symbols)

    with pytest.raises(KeyboardInterrupt):
        climb("l-bfgs-b", gradient=slope, restarts=6)
    assert sizes == [6, 6, 6] and threading.active_count() == threads


def test_spsa_climbs_through_noise_that_is_fresh_for_each_value():
    draws = []

    class Foggy(Hill):
        def height(self, values, draw=0):
            draws.append(draw)
            return super().height(values) + 0.05 * np.random.default_rng(draw).normal()

    found = climb("spsa", Foggy(), iterations=None)
    assert found.optimisation.converged and len(set(draws)) == len(draws) and 0 not in draws
    assert Hill().height(found.values) > 3 - 0.02
