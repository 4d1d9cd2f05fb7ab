import math

import pytest

from flowsim.config.point import Check, Point
from flowsim.records.results import Output, PointResult
from flowsim.runtime.checks import judge
from tests.commands import SEARCH, archive_of

SAMPLED = Output(0.52, "sampled", 0.01)
COUNTS = Output({"00": 530, "11": 470}, "sampled", kind="counts")
SERIES = Output([1.0, 0.5], at="step")


def misses(output, precision="double", **check):
    point = Point(None, {}, checks=(Check("x", **check),))
    result = PointResult(
        index=0,
        method="statevector",
        engine="native",
        device="cpu",
        precision=precision,
        outputs={"x": output},
    )
    return [miss.message for miss in judge([point], [result]).misses]


@pytest.mark.parametrize(
    ("output", "passing", "missing"),
    [
        (Output(1 + 1e-10), {"value": 1}, {"value": 1, "atol": 1e-11}),
        (Output(1 + 1e-6), {"value": 1, "precision": "single"}, {"value": 1}),
        (Output(101.0), {"value": 100, "rtol": 0.011}, {"value": 100, "rtol": 0.009}),
        (SAMPLED, {"value": 0.5}, {"value": 0.5, "sigmas": 1.9}),
        (SAMPLED, {"value": 0.5, "sigmas": 1, "atol": 0.011}, {"value": 0.5, "atol": 0.011}),
        (Output(0.3), {"minimum": 0.3, "maximum": 0.4}, {"minimum": 0.31}),
        (Output(1 + 2e-16), {"maximum": 1}, {"maximum": 0.999999}),
        (COUNTS, {"value": {"00": 500, "01": 0}, "sigmas": 2}, {"value": {"00": 500}, "sigmas": 1.8}),
        (COUNTS, {"value": {"11": 470}, "atol": 0}, {"value": {"10": 100}}),
        (Output({"1": [0.0, 1.0]}), {"value": {"1": [0, 1]}}, {"value": {"1": 1}}),
        (Output([0.0, 1e-12]), {"value": 0}, {"value": [0, 1]}),
        (Output([0.0, 1.0]), {"value": [0, 1]}, {"value": [0]}),
        (Output([0.0, 1.0]), {"minimum": 0}, {"value": [0, 1, 0]}),
        (SERIES, {"value": [1, 0.5]}, {"value": [1, 0.5, 0]}),
        (SERIES, {"maximum": 1}, {"value": 1}),
        (Output([{"0": 1.0}, {"1": 1.0}], at="t"), {"value": [{"0": 1}, {"0": 0}]}, {"value": {"0": 1}}),
    ],
)
def test_a_check_passes_inside_its_tolerance_and_misses_outside(output, passing, missing):
    assert not misses(output, **passing)
    assert misses(output, **missing)


@pytest.mark.parametrize("check", [{"value": 0, "atol": 1e9}, {"minimum": 0}, {"maximum": 0}])
def test_nan_passes_no_check(check):
    assert misses(Output(math.nan), **check)


def test_a_miss_names_the_item_and_the_step():
    (miss,) = misses(Output([[1.0, 1.0], [1.0, 0.5]], at="t"), value=1)
    assert miss.startswith("`x[1]` at step 1 is 0.5, but 1 is expected")


def test_what_is_expected_may_use_the_optimised_parameters(tmp_path):
    archive_of(tmp_path, SEARCH + "expect: {energy: {value: cos(a) + 0.5*sin(b) + 0.3*cos(a)*cos(b)}}\n")
