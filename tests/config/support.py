"""Load configs from text, and say what came of it."""

import textwrap

import numpy as np
import pytest

from flowsim.archive.layout import CONFIG
from flowsim.archive.sources import write_sources
from flowsim.circuit.expression import evaluate
from flowsim.config.experiment import load_experiment
from flowsim.errors import ConfigError
from tests import oracle

GHZ = "circuit: {generator: ghz, qubits: 3}\n"


def write(folder, text, name="config.yaml"):
    path = folder / name
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(text if isinstance(text, bytes) else textwrap.dedent(text).lstrip("\n").encode())
    return path


def load(folder, text, *overrides):
    return load_experiment(write(folder, text), overrides)


def point(folder, text, *overrides):
    (only,) = load(folder, text, *overrides).points
    return only


def findings(folder, text, *overrides):
    with pytest.raises(ConfigError) as caught:
        load(folder, text, *overrides)
    return caught.value.diagnostics


def error(folder, text, *overrides):
    """The one error, which must have a place."""
    (only,) = [found for found in findings(folder, text, *overrides) if found.severity == "error"]
    assert only.place is not None
    return only


def marked(finding):
    """The text that the carets stand under."""
    place = finding.place
    return place.source_line[place.column - 1 :][: place.width]


def with_gates(gates, qubits=4, rest=""):
    return f"circuit:\n  qubits: {qubits}\n  gates: [{gates}]\n{rest}"


def listed(point):
    """The gates as (name, qubits, angles…)."""
    return [
        (gate.name, gate.qubits, *(evaluate(angle, point.values) for angle in gate.params))
        for gate in point.circuit.operations
    ]


def state(point):
    return oracle.final_state(point.circuit.qubits, point.circuit.operations, point.values)


def terms(observable, values=None):
    total = {}
    for string, coefficient in zip(observable.strings, observable.coefficients, strict=True):
        total[str(string)] = total.get(str(string), 0) + evaluate(coefficient, values or {})
    return total


def basis(index, qubits):
    return np.eye(1 << qubits)[index]


def bundled(experiment, folder):
    """The experiment's config as an archive holds it, beside its inputs."""
    write_sources(experiment, folder)
    return folder / CONFIG
