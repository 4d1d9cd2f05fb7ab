"""Wide and narrow circuits with known values, for the methods that hold no state vector."""

import numpy as np

import flowsim

Z62_AT_9_STEPS = 0.7442229390144348
"""At an angle of 3π/16: Begusic and Chan, github.com/tbegusic/arxiv-2308.05077-data (MIT)."""
WEIGHT_17 = "X37 Z38 Z40 X41 Z42 X52 X56 X57 X58 X62 Z63 Z72 Y75 X79 Z80 Z90 Z91"
WEIGHT_17_AT_5_STEPS = -0.13340763556564644
"""At an angle of 3π/8, from the same."""


def kicked(edges, qubits, steps, angle, coupling="-pi/2"):
    step = [{"rx": "all", "params": angle}, {"rzz": "edges", "params": coupling}, {"snapshot": "t"}]
    return {"circuit": {"qubits": qubits, "edges": edges, "gates": [{"repeat": steps, "gates": step}]}}


def heavy_hex(steps, angle):
    return kicked({"heavy_hex": 127}, 127, steps, angle)


def grid(rows, columns, steps, angle=0.6, coupling=0.5):
    return kicked({"grid": [rows, columns]}, rows * columns, steps, angle, coupling)


def column(config, output, check=True, **keys):
    return flowsim.evaluate({"device": "cpu", **config, "outputs": {"o": output}, **keys}, check=check)["o"]


def misses(found, config, output, **keys):
    exact = column(config, output, **{"method": "statevector"} | keys)
    return np.abs(found.value - exact.value)
