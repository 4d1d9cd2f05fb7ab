import csv
import io
import math

import pytest

from tests.commands import flowsim, write_config

LONG = """\
circuit: {qubits: 2, gates: [{ry: 0, params: a}, {ry: 1, params: b}]}
outputs:
  z: {expectation: Z0 + 2 Z1}
  each: {expectation: {each: X}}
sweep:
  a: {from: 0, to: 4, points: 9}
  b: {from: 1, to: 5, points: 9}
"""


@pytest.mark.parametrize("method", ["statevector", "mps"])
def test_a_long_sweep_prints_its_extremes_and_no_rows(tmp_path, method):
    config = write_config(tmp_path, f"{LONG}method: {method}\n")
    ran = flowsim("run", config, "--out", tmp_path / "a", expect=0)
    lines = [" ".join(line.split()) for line in ran.out.splitlines()]
    assert len(lines) < 14 and flowsim("show", tmp_path / "a").out == ran.out
    assert f"lowest {3 * math.cos(3):.12g} at point 58 (a=3, b=3)" in lines
    assert f"highest {1 + 2 * math.cos(1):.12g} at point 0 (a=0, b=1)" in lines
    lowest = next(line for line in lines if line.startswith(f"lowest {math.sin(4.5):.12g} at point"))
    assert lowest.endswith("b=4.5): `each[1]`")


def test_a_series_of_matrices_takes_one_line_and_the_table_has_its_times(tmp_path):
    text = (
        "circuit: {qubits: 2, gates: [{repeat: 30, gates: [{sx: all}, {snapshot: t, dt: 0.5}]}]}\n"
        "outputs: {zz: {correlations: ZZ, at: t}, p: {probabilities: all, at: t}, end: {expectation: Z0}}\n"
    )
    ran = flowsim("run", write_config(tmp_path, text), "--out", tmp_path / "a", expect=0)
    assert ran.out.count("2×2 matrix") == 1
    rows = list(csv.DictReader(io.StringIO((tmp_path / "a" / "results.csv").read_text())))
    assert {row["output"] for row in rows} == {"zz", "p", "end"}
    assert all(row["time"] == (row["step"] and str(0.5 * int(row["step"]) + 0.5)) for row in rows)
