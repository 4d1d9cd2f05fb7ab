"""Damaged input ends in an experiment or in placed findings, and never in another exception."""

import copy
import json
import random

import pytest

from flowsim.config.experiment import load_experiment
from flowsim.config.yaml.data import to_yaml
from flowsim.config.yaml.document import Document
from flowsim.errors import ConfigError
from tests.config.support import bundled, write

CONFIG = """\
name: every-key
parameters: {a: 0.5, n: 3, b: 2*a, t: [1, a], r: {size: n, uniform: [0, pi]}}
circuit:
  qubits: n
  edges: g.edges
  gates:
    - h: all
    - {rzz: edges, params: -a*weight}
    - {ry: all, params: r}
    - {u: [0, 1], params: [b, t(0), 1e-3], controls: 2}
    - {pauli_rotation: X0 Y2, params: a}
    - {unitary: [0], matrix: [[0, 1j], [1, 0]]}
    - {repeat: 2, as: i, gates: [{cx: [i, i + 1]}, {snapshot: s}]}
    - measure: [0, 1]
noise:
  - {after: [cx], qubits: [0, 1], depolarizing: 0.01}
  - {after: h, thermal: {t1: 1 us, t2: 1 us, duration: 1 ns}}
  - {after: cx, operands: [0, 1], inside: true, optional: true, bit_flip: 0.1}
  - {after: ry, kraus: [[[1, 0], [0, 1]]]}
  - {readout: [0.1, 0.2]}
outputs:
  e: {expectation: 0.5 Z0 Z1 - a*(X2 + 1)}
  f: {expectation: {file: h.paulis}, at: s}
  p: {probabilities: [01], bits: [1, 0]}
  m: {amplitudes: [011]}
  s: {entropy: [0]}
sweep: {a: {from: 0.1, to: 1, points: 2}, mps.max_bond: [2], circuit.edges: [g.edges, {grid: [1, 3]}]}
minimize: {output: e, over: [t], max_iterations: 3}
expect:
  e: {values: [1, 2, a, 4], atol: 1e-3, min: -1}
  m: {value: {011: [0, 1]}}
  f: {value: [0, 1]}
budget: {host_memory: 1 GiB, workspace: 10%, time: 1h 5min, threads: 1}
mps: {cutoff: 1e-9}
seed: 1
bit_order: zero_left
"""
FILES = {
    "config.yaml": CONFIG,
    "g.edges": "source,target,weight\n0,1,0.5\n1,2,1\n",
    "h.paulis": "(0.5+0j) [Z0 Z1] +\n-1.2 I # c\n0.5*X0*Y1\nZZI 2\n",
}
PIECES = [*"[]{}(),:;#&*!|>-+/%^.\"'\t\n 019eIXZajπ\0²٣", "1e999", "null", "<<", "\ufeff", "1e300", "- "]
VALUES = [
    None,
    True,
    -1,
    0,
    2,
    0.5,
    1e308,
    "",
    "a",
    "t",
    "all",
    "edges",
    "1j",
    "1/(a - 1)",
    "x\0",
    "/",
    "9" * 400,
]
VALUES += [[], {}, [[]], [None], [0, 0], [[0, 1]], ["t"], {"size": 1}, {"0": 0}, {"file": "g.edges"}, [{}]]
KEYS = [
    "",
    "a",
    "0",
    "gates",
    "repeat",
    "params",
    "value",
    "at",
    "t.0",
    "noise.0",
    "circuit",
    "outputs.e",
    "sweep",
]
KEYS += ["circuit.gates.0", "parameters", "parameters.z", "expect", "qasm", "saved", "initial_state", "depth"]


def outcome(folder, files, overrides=()):
    for name, text in files.items():
        write(folder, text.encode(), name)
    try:
        experiment = load_experiment(folder / "config.yaml", overrides, root=folder)
    except ConfigError as error:
        assert any(finding.severity == "error" for finding in error.diagnostics), (files, overrides)
        assert all(finding.place for finding in error.diagnostics), (files, overrides)
        return "refused"
    except Exception as error:
        error.add_note(f"{files} {overrides}")
        raise
    assert experiment.points
    again = load_experiment(bundled(experiment, folder / "bundle"), root=folder / "bundle")
    assert again.digest == experiment.digest, (files, overrides)
    return "loaded"


def slots(data):
    for key in data if isinstance(data, dict) else range(len(data)):
        yield data, key
        if isinstance(data[key], dict | list):
            yield from slots(data[key])


def with_damaged_text(rng):
    name = rng.choice(list(FILES))
    text = FILES[name]
    for _ in range(rng.randint(1, 3)):
        start = rng.randrange(len(text))
        text = text[:start] + rng.choice(["", *PIECES]) + text[start + rng.choice([0, 1, 1, 4]) :]
    return FILES | {name: text}, ()


def with_damaged_data(rng):
    data = Document(CONFIG, "").data
    for _ in range(rng.randint(1, 2)):
        container, key = rng.choice(list(slots(data)))
        if isinstance(container, dict) and rng.random() < 0.3:
            value = container.pop(key) if rng.random() < 0.5 else container[key]
            container[rng.choice(KEYS)] = copy.deepcopy(value)
        else:
            container[key] = copy.deepcopy(rng.choice(VALUES))
    return FILES | {"config.yaml": to_yaml(data)}, ()


def with_overrides(rng):
    key = rng.choice(["", "", "sweep."]) + rng.choice([*KEYS, "a", "b", "n", "t", "seed"])
    return FILES, [f"{key}={json.dumps(rng.choice(VALUES))}"]


def test_the_undamaged_config_loads(tmp_path):
    assert outcome(tmp_path, FILES) == "loaded"


@pytest.mark.parametrize("damage", [with_damaged_text, with_damaged_data, with_overrides])
def test_damage_ends_in_a_result_or_a_diagnostic(tmp_path, damage):
    outcomes = {outcome(tmp_path, *damage(random.Random(seed))) for seed in range(100)}
    assert outcomes == {"loaded", "refused"}
