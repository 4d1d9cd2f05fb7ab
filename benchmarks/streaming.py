"""States that are larger than the GPU's memory, from command to exit, with their plans and peaks.

    python -m benchmarks.streaming [budget] [largest]

`budget` runs 31 qubits under `device_memory: 10 GiB`, beside the host's cores, the whole card, and cuStateVec
with 8 GiB on the card and the rest migrating. cuStateVec's time leaves out starting a process and loading it.
`largest` runs 33 qubits, with 78 GiB of an H100 and the rest on the host, in a circuit that undoes itself.
"""

import argparse
import json
import os
import time
from contextlib import closing

import numpy as np

from benchmarks.circuits import Instance, instance
from benchmarks.harness import print_table
from benchmarks.memory import Nvml, watch
from flowsim.circuit.expression import evaluate
from flowsim.records.text import GIB

READ = 7
HEADER = ["run", "s", "of which gates", "GPU's plan, GiB", "peak", "host's plan, GiB", "peak"]


def measured(name: str, config: dict) -> tuple[list[object], float]:
    """A row of the table, and the mean of one qubit's Z."""
    ended = watch(config | {"method": "statevector", "outputs": {"z": {"expectation": f"Z{READ}"}}}, Nvml())
    if ended.code:
        raise SystemExit(ended.stderr)
    (point,) = json.loads(ended.stdout[ended.stdout.index("{") :])["points"]
    planned = {space: point["memory"].get(space, {}).get("planned", 0) for space in ("device", "host")}
    if any(ended.peak[space] > size > 0 for space, size in planned.items()):
        raise SystemExit(f"{name}: the peaks {ended.peak} pass the plan {planned}")
    sizes = (size / GIB for space in planned for size in (planned[space], ended.peak[space]))
    return [name, ended.seconds, point["seconds"]["evolve"], *sizes], point["outputs"]["z"]["value"]


def by_custatevec(circuit: Instance) -> tuple[list[object], float]:
    from benchmarks.custatevec import Updater

    Updater(10, "double").close()
    start = time.perf_counter()
    with closing(Updater(circuit.qubits, "double", on_device=29)) as updater:
        seconds, _ = updater.evolve(circuit, None)
        mean = updater.mean_of_z(READ)
    return ["cuStateVec", time.perf_counter() - start, seconds, *[""] * 4], mean


def budget() -> None:
    places = {
        "under 10 GiB": {"device": "gpu", "budget": {"device_memory": "10 GiB"}},
        "whole card": {"device": "gpu"},
        f"{os.cpu_count()} cores": {"device": "cpu"},
    }
    circuit = instance("ansatz", 31)
    gates = [
        {gate.name: list(gate.qubits), "params": [evaluate(one, circuit.values) for one in gate.params]}
        for gate in circuit.gates
    ]
    config = {
        "circuit": {"qubits": 31, "gates": [{key: own for key, own in gate.items() if own} for gate in gates]}
    }
    rows, means = zip(*(measured(name, config | keys) for name, keys in places.items()), strict=True)
    print_table(f"Ansatz, 31 qubits: {rows[-1][1] / rows[0][1]:.2g}× the cores", HEADER, rows)
    row, mean = by_custatevec(circuit)
    print_table(f"{row[1] / rows[0][1]:.2g}× cuStateVec", HEADER, [row])
    if np.ptp([*means, mean]) > 1e-10:
        raise SystemExit("the answers differ")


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
    row, mean = measured(
        f"{qubits} qubits",
        {
            "circuit": {"qubits": qubits, "gates": gates},
            "device": "gpu",
            "budget": {"device_memory": "78 GiB"},
        },
    )
    if abs(mean - np.cos(angles[READ])) > 1e-10:
        raise SystemExit("the answers are wrong")
    print_table("Eight layers", HEADER, [row])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("tables", nargs="*", default=["budget", "largest"])
    for name in parser.parse_args().tables:
        {"budget": budget, "largest": largest}[name]()


if __name__ == "__main__":
    main()
