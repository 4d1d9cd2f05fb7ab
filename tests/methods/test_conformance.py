"""Holds every method in the registry to the oracle, for whatever it does not refuse."""

import pytest

from flowsim.methods.registry import METHODS
from tests.methods import conformance
from tests.methods.support import ENGINES, settings_for

WAYS = [
    pytest.param(name, engine, device, marks=marks)
    for name, method in METHODS.items()
    for engine, device, marks in ENGINES
    if (device == "cpu" or method.has_gpu_code) and (engine == "native" or method.has_cuquantum)
]


@pytest.mark.slow
@pytest.mark.timeout(900)
@pytest.mark.parametrize("precision", ["double", "single"])
@pytest.mark.parametrize(("name", "engine", "device_name"), WAYS)
def test_a_method_gives_the_true_answers(name, engine, device, precision, tmp_path):
    settings = settings_for(name, engine=engine, precision=precision, trajectories=300)
    answered = [
        request
        for family in conformance.FAMILIES
        for seed in range(3 if precision == "double" else 1)
        for request in conformance.check(METHODS[name], settings, device, family, seed, tmp_path)
    ]
    assert answered.count("expectations") >= (3 if precision == "double" else 1)
