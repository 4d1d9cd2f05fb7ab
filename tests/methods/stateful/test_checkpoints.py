"""A long point that is stopped goes on from its checkpoint, to the bits of an unbroken run."""

import shutil
import signal
import subprocess
import sys
from itertools import count
from types import SimpleNamespace

import numpy as np
import pytest

from flowsim.methods.stateful import checkpoints
from flowsim.methods.stateful.checkpoint_files import decoded, encoded
from flowsim.runtime import point_runner
from tests.commands import archive_of, findings, flowsim, write_config

GATES = """\
device: cpu
circuit:
  qubits: 17
  gates:
    - repeat: 4
      gates: [{repeat: 3, gates: [{ry: all, params: 0.4}, {rzz: chain, params: 0.9}]}, {snapshot: t}]
outputs:
  z: {expectation: {each: Z}, at: t}
  shots: {counts: 50, at: t}
  half: {entropy: [0, 1, 2]}
  psi: {state: true}
"""
EVOLUTION = """\
device: cpu
observables: {ising: [{sum: Z(i) Z(j), over: chain}, {sum: 0.7 X(i), over: all}]}
circuit: {qubits: 8, gates: [{h: 0}, {evolve: ising, time: 4}]}
outputs: {z: {expectation: {each: Z}}}
"""
NOISY = """\
device: cpu
trajectories: 6
circuit: {qubits: 6, gates: [{repeat: 2, gates: [{ry: all, params: 0.4}, {cx: chain}]}]}
noise: [{after: cx, amplitude_damping: 0.2}]
outputs: {z: {expectation: Z2}, shots: {counts: 60}}
"""
CASES = {
    "gates on a vector": (GATES + "method: statevector", 5),
    "gates in single precision": (GATES + "method: statevector\nprecision: single", 5),
    "gates on an MPS": (GATES + "method: mps\nmps: {max_bond: 6}", 13),
    "evolving a vector": (EVOLUTION + "method: statevector", 11),
    "evolving an MPS": (EVOLUTION.replace("time: 4", "time: 1") + "method: mps", 3),
    "trajectories on an MPS": (NOISY + "method: mps", 40),
}


@pytest.fixture(autouse=True)
def unbatched(monkeypatch):
    """Small, short circuits run in batches, which keep no checkpoints."""
    monkeypatch.setattr("flowsim.methods.statevector.cost.MOST_BITS", 0)


@pytest.fixture
def stop_after(monkeypatch):
    """Every point counts as long. Gives a function that has SIGTERM come after so many ticks."""
    monkeypatch.setattr(point_runner, "_LONG_SECONDS", -1)
    monkeypatch.setattr(checkpoints, "LEAST_WORK_SECONDS", -1)
    monkeypatch.setattr(checkpoints, "_DISK_BYTES_PER_SECOND", 1e30)
    tick = checkpoints._Journal._tick

    def arrange(ticks):
        seen = count(1)

        def counted(journal, fraction):
            if not journal._earlier and next(seen) == ticks:
                signal.raise_signal(signal.SIGTERM)
            tick(journal, fraction)

        monkeypatch.setattr(checkpoints._Journal, "_tick", counted)

    return arrange


def run(folder, text, expect=None):
    return flowsim("run", write_config(folder, text), "--out", folder / "stopped", expect=expect).code


def saved(folder):
    return list(folder.rglob("*.checkpoint"))


@pytest.mark.parametrize("name", CASES)
def test_a_point_that_is_stopped_again_and_again_ends_with_the_same_bits(
    tmp_path, monkeypatch, request, name, device_name
):
    text, ticks = CASES[name]
    text = text.replace("device: cpu", f"device: {device_name}")
    unbroken, stop_after = findings(archive_of(tmp_path, text)), request.getfixturevalue("stop_after")
    monkeypatch.setattr(checkpoints, "LEAST_INTERVAL_SECONDS", 0)
    codes = []
    while 0 not in codes:
        assert len(codes) < 60, "it makes no headway"
        stop_after(ticks)
        codes.append(run(tmp_path, text))
    assert len(codes) > 2 and set(codes) == {143, 0}
    assert findings(tmp_path / "stopped") == unbroken and not saved(tmp_path)


def test_a_damaged_checkpoint_is_passed_over(tmp_path, stop_after):
    text = CASES["evolving a vector"][0]
    stop_after(9)
    run(tmp_path, text, 143)
    (path,) = saved(tmp_path)
    content = bytearray(path.read_bytes())
    content[len(content) // 2] ^= 1
    path.write_bytes(content)
    stop_after(0)
    run(tmp_path, text, 0)
    assert findings(tmp_path / "stopped") == findings(archive_of(tmp_path, text))


def test_a_disk_without_room_gets_no_checkpoint(tmp_path, stop_after, monkeypatch):
    def usage(path, real=shutil.disk_usage):
        return SimpleNamespace(free=1000) if path.name == "notes" else real(path)

    monkeypatch.setattr(shutil, "disk_usage", usage)
    stop_after(9)
    run(tmp_path, CASES["evolving a vector"][0], 143)
    assert not saved(tmp_path)


@pytest.mark.slow
def test_the_time_budget_leaves_a_checkpoint(tmp_path):
    text = EVOLUTION.replace("qubits: 8", "qubits: 18").replace("time: 4", "time: 3000")
    ran = flowsim(
        "run",
        write_config(tmp_path, text + "method: statevector\nbudget: {time: 4 s}"),
        "--out",
        tmp_path / "stopped",
    )
    assert ran.code == 3 and len(saved(tmp_path)) == 1, ran


def test_a_killed_run_goes_on_from_its_last_interval(tmp_path, stop_after, monkeypatch):
    text = CASES["evolving a vector"][0]
    program = """
import os, sys
from flowsim.cli import main
from flowsim.methods.stateful import checkpoints
from flowsim.runtime import point_runner
point_runner._LONG_SECONDS = checkpoints.LEAST_INTERVAL_SECONDS = checkpoints._INTERVAL_OVER_WRITING = 0
write, turns = checkpoints.write_checkpoint, iter(range(20))
checkpoints.write_checkpoint = lambda *given: write(*given) if next(turns) < 19 else os.kill(os.getpid(), 9)
main(sys.argv[1:])
"""
    arguments = ["run", write_config(tmp_path, text), "--out", tmp_path / "stopped"]
    assert subprocess.run([sys.executable, "-c", program, *arguments]).returncode == -signal.SIGKILL
    positions, revive = [], checkpoints._Journal._revive
    monkeypatch.setattr(
        checkpoints._Journal,
        "_revive",
        lambda self, one: (revive(self, one), positions.append(self.position)),
    )
    run(tmp_path, text, 0)
    assert 0 < positions[0][0] < 1
    assert findings(tmp_path / "stopped") == findings(archive_of(tmp_path, text))


def test_the_log_gives_back_types_and_bits():
    value = [
        (1, 0.1, -0.0, None),
        {3: 1 / 3 + 2j},
        np.float32(0.1),
        np.arange(6.0).reshape(2, 3) * 1j,
        1 << 80,
    ]
    assert repr(decoded(encoded(value))) == repr(value)
