"""Opens methods by their names."""

from dataclasses import fields
from importlib.util import find_spec

import pytest

from flowsim.methods.registry import METHODS
from flowsim.methods.runner import Settings

_CUQUANTUM = pytest.mark.skipif(not find_spec("cuquantum"), reason="needs cuQuantum")
ENGINES = [
    ("native", "cpu", ()),
    ("native", "gpu", pytest.mark.gpu),
    ("cuquantum", "gpu", [pytest.mark.gpu, _CUQUANTUM]),
]
"""Each engine with a device that it runs on, and the marks of its tests."""


def settings_for(method, **keys):
    """From keys of the settings and of the method's options alike."""
    shared = {one.name: keys.pop(one.name) for one in fields(Settings) if one.name in keys}
    options = METHODS[method].Options
    return Settings(options=options and options(**keys), **shared)


def engine_of(method, device, **keys):
    return METHODS[method].engine(settings_for(method, **keys), device)


def runner_of(method, device, **keys):
    return METHODS[method].open(settings_for(method, **keys), device)
