"""States that are larger than the GPU's memory, from command to exit, with their plans and peaks.

    python -m benchmarks.streaming [budget] [largest]

`budget` runs 31 qubits under `device_memory: 10 GiB`, beside the host's cores and the whole card. `largest`
runs 33 qubits, which need 128 GiB of the two memories together. Their circuit mostly undoes itself.
"""

import argparse
import json
import os

import numpy as np

from benchmarks.harness import print_table
from benchmarks.memory import Nvml, generated, watch
from flowsim.records.text import GIB

OUTPUTS = {"z": {"expectation": {"each": "Z"}}, "shots": {"counts": 100}}
HEADER = ["run", "s", "of which gates", "GPU's plan, GiB", "peak", "host's plan, GiB", "peak"]


def measured(name: str, config: dict) -> tuple[list[object], np.ndarray]:
    """A row of the table, and the means of Z."""
    ended = watch(config | {"method": "statevector", "outputs": OUTPUTS}, Nvml())
    if ended.code:
        raise SystemExit(ended.stderr)
    (point,) = json.loads(ended.stdout[ended.stdout.index("{") :])["points"]
    planned = {space: point["memory"].get(space, {}).get("planned", 0) for space in ("device", "host")}
    if any(ended.peak[space] > size > 0 for space, size in planned.items()):
        raise SystemExit(f"{name}: the peaks {ended.peak} pass the plan {planned}")
    sizes = (size / GIB for space in planned for size in (planned[space], ended.peak[space]))
    return [name, ended.seconds, point["seconds"]["evolve"], *sizes], np.array(point["outputs"]["z"]["value"])


def budget() -> None:
    places = {
        "under 10 GiB": {"device": "gpu", "budget": {"device_memory": "10 GiB"}},
        "whole card": {"device": "gpu"},
        f"{os.cpu_count()} cores": {"device": "cpu"},
    }
    for circuit in (generated("brickwork", 31, 24), generated("quantum_volume", 31, 12)):
        rows, means = zip(*(measured(name, circuit | keys) for name, keys in places.items()), strict=True)
        if np.ptp(means, axis=0).max() > 1e-10:
            raise SystemExit("the answers differ")
        print_table(f"{circuit['circuit']}: {rows[-1][1] / rows[0][1]:.2g}× the cores", HEADER, rows)


def largest(qubits: int = 33) -> None:
    """The second half undoes all but the first layer."""
    angles = np.linspace(0.2, 2.9, qubits)
    there = [
        {"cx": "chain"},
        {"rx": "all", "params": 0.7},
        {"rzz": "ring", "params": 0.4},
        {"ry": "all", "params": 1.1},
    ]
    back = [one | {"params": -one["params"]} for one in there[:0:-1]]
    back += [{"cx": [qubit, qubit + 1]} for qubit in reversed(range(qubits - 1))]
    first = [{"ry": qubit, "params": angle} for qubit, angle in enumerate(angles.tolist())]
    gates = [*first, *there, *back]
    row, means = measured(
        f"{qubits} qubits", {"circuit": {"qubits": qubits, "gates": gates}, "device": "gpu"}
    )
    if np.abs(means - np.cos(angles)).max() > 1e-10:
        raise SystemExit("the answers are wrong")
    print_table("Eight layers", HEADER, [row])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("tables", nargs="*", default=["budget", "largest"])
    for name in parser.parse_args().tables:
        {"budget": budget, "largest": largest}[name]()


if __name__ == "__main__":
    main()
