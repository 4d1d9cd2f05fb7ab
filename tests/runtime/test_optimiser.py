import math

import numpy as np
import pytest

from flowsim.config.point import Objective
from flowsim.errors import RunError
from flowsim.records.results import Trace
from flowsim.runtime.optimiser import optimise

OPTIMIZERS = ["l-bfgs-b", "cobyla", "nelder-mead"]
START = {"a": 0.2, "t[0]": 0.1, "t[1]": 0.0, "fixed": 3.0}
OVER = {"a": "a", "t": ("t[0]", "t[1]")}
PEAK = np.array([1.0, -0.5, 0.3])


class Hill:
    """Its top is at PEAK, and as high as `fixed`."""

    def __init__(self):
        self.calls = 0

    def height(self, values):
        self.calls += 1
        return values["fixed"] * np.cos([values[name] for name in ("a", "t[0]", "t[1]")] - PEAK).mean()

    def slope(self, values, symbols):
        return self.height(values), -np.sin([values[name] for name in symbols] - PEAK), "adjoint"


def climb(optimizer, hill=None, trace=None, iterations=300, start=START, **more):
    hill = hill or Hill()
    objective = Objective("height", OVER, True, optimizer, iterations)
    return optimise(
        objective,
        optimizer or "l-bfgs-b",
        start,
        hill.height,
        more.pop("gradient", hill.slope),
        trace or Trace(),
        **more,
    )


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
    found = climb(None, gradient=lambda *asked: (hill.height(asked[0]), -hill.slope(*asked)[1], "adjoint"))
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
        optimise(
            Objective("root", {"a": "a"}),
            "cobyla",
            START,
            lambda values: math.sqrt(values["a"]),
            None,
            Trace(),
        )
