"""IBM's 127-qubit kicked Ising circuit: Kim et al., Nature 618, 500 (2023).

The exact values at nine angles from 0 to π/2 are those of Begusic and Chan,
github.com/tbegusic/arxiv-2308.05077-data (MIT), which `configs/kicked_ising_panels.yaml` holds.
"""

from pathlib import Path
from typing import NamedTuple

import numpy as np
import yaml

ANGLES = np.linspace(0, np.pi / 2, 9)
Z62_AT_20_STEPS = 0.66857
"""At an angle of 0.6: Tindall et al., arXiv:2306.14887."""
Z62_AT_9_STEPS = (1, 0.9813357591629, 0.8988220691681, 0.7442229390144, 0.4783481359482, 0.1235056072474)
Z62_AT_9_STEPS += (0.0075681479648, 0.0000861700319, 0)


class Observable(NamedTuple):
    written: object
    steps: int
    has_extra_rx: bool = False
    exact: tuple[float, ...] = ()

    def config(self, angle: float = 0.0, **keys: object) -> dict:
        kick = {"rx": "all", "params": "theta"}
        gates = [{"repeat": self.steps, "gates": [kick, {"rzz": "edges", "params": "-pi/2"}]}]
        return {
            "parameters": {"theta": float(angle)},
            "circuit": {
                "qubits": 127,
                "edges": {"heavy_hex": 127},
                "gates": gates + [kick] * self.has_extra_rx,
            },
            "outputs": {"o": {"expectation": self.written}},
            "device": "cpu",
        } | keys


def _panels() -> dict[str, Observable]:
    steps = yaml.safe_load((Path(__file__).parents[1] / "configs" / "kicked_ising_panels.yaml").read_text())[
        "steps"
    ]
    return {
        name: Observable(
            step["outputs"][name]["expectation"],
            5,
            "parameters" in step,
            tuple(map(float, step["expect"][name]["values"])),
        )
        for name, step in steps.items()
        if name != "z62"
    }


FIVE_STEPS = _panels()
