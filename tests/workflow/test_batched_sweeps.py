"""A sweep that runs in batches gives what its points give alone, through the front door."""

import csv
import json
import subprocess
import sys
import time

import numpy as np
import pytest

import flowsim
from flowsim.archive.layout import JOURNAL
from flowsim.workflow.source import ThisProcess
from tests import commands

SWEEP = {
    "device": "cpu",
    "parameters": {"a": 0.1, "b": 0.2, "twice": "2 * a"},
    "circuit": {
        "qubits": 3,
        "gates": [
            {"ry": 0, "params": "twice"},
            {"snapshot": "early"},
            {"rx": 2, "params": "sqrt(b)"},
            {"cx": "chain"},
        ],
    },
    "outputs": {
        "z": {"expectation": "Z1"},
        "weighed": {"expectation": "b Z2 + 0.5"},
        "each": {"expectation": {"each": "Z"}, "at": "early"},
    },
    "sweep": {"a": {"from": 0, "to": 1, "points": 30}, "b": [0.25, 1, 4]},
    "expect": {"z": {"value": "cos(2 * a)", "atol": 1e-12}},
}
TIMES = {"seconds", "memory"}


def untimed(archive):
    points = json.loads(archive.read("results.json"))["points"]
    rows = csv.DictReader(archive.read("results.csv").decode().splitlines())
    return [[{key: one[key] for key in one if key not in TIMES} for one in own] for own in (points, rows)]


@pytest.mark.parametrize("more", [{}, {"shots": {"counts": 50}}], ids=["columns", "with shots"])
def test_the_archive_is_that_of_points_run_one_by_one(more, tmp_path, monkeypatch):
    config = SWEEP | {"outputs": SWEEP["outputs"] | more}
    together = flowsim.run(config, out=tmp_path / "together")
    monkeypatch.setattr(ThisProcess, "most_together", 1)
    alone = flowsim.run(config, out=tmp_path / "alone")
    assert untimed(together) == untimed(alone) and together.checks == alone.checks
    assert len({point.seconds.total for point in together.points}) < 90 or more
    a, b = np.array([list(point.settings.values()) for point in together.points]).T
    assert together.values("weighed") == pytest.approx(b * np.cos(2 * a) * np.cos(np.sqrt(b)) + 0.5)


def test_a_point_of_a_sweep_has_the_bits_of_a_run_at_its_settings(tmp_path):
    point = flowsim.run(SWEEP, out=tmp_path / "all").points[47]
    alone = flowsim.run(SWEEP, {"sweep": None, **point.settings}, out=tmp_path / "one")
    assert alone.points[0].outputs == point.outputs


def test_a_late_point_at_which_an_angle_has_no_value_is_refused_before_the_run():
    with pytest.raises(flowsim.ConfigError, match="b = -1"):
        flowsim.load(SWEEP | {"sweep": {"b": [*range(40), -1]}})


def test_a_point_that_overflows_inside_a_batch_fails_alone(tmp_path):
    config = SWEEP | {"outputs": {"z": {"expectation": "b Z1 + b Z0"}}, "expect": None}
    with pytest.raises(flowsim.RunError, match=r"point 30 .* not a finite number"):
        flowsim.run(config | {"sweep": {"b": [*range(30), 1.7e308, *range(30, 60)]}}, out=tmp_path / "run")
    statuses = [point.status for point in flowsim.open_archive(tmp_path / "run").points]
    assert statuses == ["ok"] * 30 + ["failed"] + ["ok"] * 30


@pytest.mark.slow
def test_a_killed_sweep_resumes_to_the_same_results(tmp_path):
    config = SWEEP | {"sweep": {"a": {"from": 0, "to": 1, "points": 3000}}, "method": "statevector"}
    gates = [{"repeat": 8, "gates": [{"ry": "all", "params": "a"}, {"cx": "ring"}]}]
    config |= {"circuit": {"qubits": 14, "gates": gates}, "outputs": {"z": {"expectation": "Z1"}}}
    path = commands.write_config(tmp_path, json.dumps(config | {"expect": None, "parameters": {"a": 0}}))
    words = [sys.executable, "-m", "flowsim", "run", path, "--out", tmp_path / "killed"]
    with subprocess.Popen(words, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as child:
        while child.poll() is None and journal_bytes(tmp_path / "killed") < 5000:
            time.sleep(0.005)
        child.kill()
    resumed = commands.flowsim("run", path, "--out", tmp_path / "killed", expect=0)
    assert "resuming" in resumed.err and " 0 of 3000" not in resumed.err
    whole = flowsim.run(path, out=tmp_path / "whole")
    assert untimed(flowsim.open_archive(tmp_path / "killed")) == untimed(whole)


def journal_bytes(folder):
    try:
        return (folder / JOURNAL).stat().st_size
    except FileNotFoundError:
        return 0
