"""How well `error` covers the true error, on drawn circuits whose answers are known exactly.

    python -m benchmarks.calibration [--count 240] [--jobs N] [METHOD ...]

Each circuit runs with each method at a drawn size, for five observables. The error models were fitted on the
even draws, so the odd ones are the test. For trajectories, two standard errors count as the error.
"""

import argparse
import math
import os
import random
import warnings
from collections import defaultdict
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from typing import NamedTuple

import numpy as np

import flowsim
from benchmarks.harness import print_table

METHODS = "mps", "peps", "pauli_propagation", "statevector"
UNEVEN = "small steps", "scattered gates"
COLUMNS = ["method", "runs", "numbers", "within error", "within 3 times it", "median error over the true one"]
_RESOLVED = 1e-9
"""Smaller true errors are those of the exact value too."""


class Found(NamedTuple):
    method: str
    draw: int
    kind: str
    miss: float
    error: float


def graph(rng: random.Random, is_noisy: bool) -> tuple[str, int, list[list[int]]]:
    name = rng.choice(["chain", "grid", "heavy hexagons", "random"])
    if name == "heavy hexagons" and not is_noisy:
        # Two hexagons with a side in common.
        return name, 21, [*([k, (k + 1) % 20] for k in range(20)), [0, 20], [20, 10]]
    if name == "grid":
        rows, columns = (3, 3) if is_noisy else rng.choice([(4, 5), (3, 7)])
        across = [[k, k + 1] for k in range(rows * columns) if (k + 1) % columns]
        return name, rows * columns, across + [[k, k + columns] for k in range((rows - 1) * columns)]
    qubits = 10 if is_noisy else 20
    edges = [[k, k + 1] for k in (*range(0, qubits - 1, 2), *range(1, qubits - 1, 2))]
    if name == "chain":
        return name, qubits, edges
    ends = rng.sample(range(qubits), qubits)
    more = (sorted(pair) for pair in zip(ends[::2], ends[1::2], strict=True))
    return "random", qubits, edges + [pair for pair in more if pair not in edges]


def gates(rng: random.Random, qubits: int, edges: list[list[int]], layers: int) -> list[dict]:
    family, found = rng.choice(["random", "Trotter", "near Clifford"]), []
    field, coupling = rng.uniform(0.2, 0.9), rng.uniform(0.15, 0.6)
    for _ in range(layers):
        if family == "random":
            found += ({"u": k, "params": [rng.gauss(0, 0.5) for _ in range(3)]} for k in range(qubits))
            found.append({rng.choice(["cz", "cx"]): [edge for edge in edges if rng.random() < 0.6] or edges})
        elif family == "Trotter":
            found += [{"rx": "all", "params": field}, {"rzz": edges, "params": coupling}] * 2
        else:
            found += [{"rx": "all", "params": field * 0.8}, {"rzz": edges, "params": "-pi/2"}]
    return found


def observables(rng: random.Random, qubits: int, edges: list[list[int]]) -> list:
    (one, other), (far, farther) = rng.choice(edges), rng.sample(range(qubits), 2)
    return [
        f"Z{far}",
        f"{rng.choice('XY')}{farther}",
        f"Z{one} Z{other}",
        f"Z{far} {rng.choice('YZ')}{farther}",
        {"mean": "z"},
    ]


def config_of(qubits: int, circuit: list[dict], read: list, seed: int) -> dict:
    return {
        "circuit": {"qubits": qubits, "gates": circuit},
        "outputs": {"o": {"expectation": read}},
        "device": "cpu",
        "budget": {"threads": 1},
        "seed": seed,
    }


def drawn(number: int) -> tuple[str, dict, dict[str, dict]]:
    """The graph's name, the config, and each method's options."""
    rng = random.Random(number)
    is_noisy = rng.random() < 0.25
    name, qubits, edges = graph(rng, is_noisy)
    read = observables(rng, qubits, edges)
    circuit = gates(rng, qubits, edges, rng.randint(4, 12 if name == "chain" else 7))
    config = config_of(qubits, circuit, read, number)
    sizes = {
        "mps": {
            "mps": {"max_bond": rng.choice([4, 6, 8, 12] if is_noisy or name == "chain" else [8, 12, 24])}
        },
        "pauli_propagation": {
            "pauli_propagation": rng.choice(
                [{"cutoff": 10 ** rng.uniform(-3.3, -2)}, {"max_terms": rng.choice([500, 5000, 20000])}]
            )
        },
    }
    if is_noisy:
        channel = {rng.choice(["depolarizing", "amplitude_damping"]): rng.choice([0.002, 0.01, 0.03])}
        config["noise"] = [{"after": ["rx", "u"], "optional": True} | channel]
        sizes["mps"]["trajectories"], sizes["statevector"] = 12, {"trajectories": rng.choice([100, 1000])}
    else:
        sizes["peps"] = {"peps": {"max_bond": rng.choice([3, 4, 6] if name == "grid" else [4, 6, 8, 12, 16])}}
    return name, config, sizes


def small_steps(rng: random.Random, edges: list[list[int]]) -> list[dict]:
    step = 10 ** rng.uniform(-2, -1)
    layer = [
        {"rx": "all", "params": step * rng.uniform(1, 3)},
        {"rzz": edges, "params": step * rng.uniform(0.5, 2)},
    ]
    return [{"repeat": int(rng.uniform(0.8, 2.5) / step), "gates": layer}]


def scattered_gate(rng: random.Random, qubits: int, edges: list[list[int]]) -> dict:
    angle = rng.choice([rng.uniform(-3, 3), rng.gauss(0, 0.3), rng.gauss(0, 0.03), math.pi / 4])
    return rng.choice(
        [
            {rng.choice(["rx", "ry", "rz"]): rng.randrange(qubits), "params": angle},
            {rng.choice(["rxx", "rzz", "cry"]): rng.choice(edges), "params": angle},
            {rng.choice(["cx", "cz"]): rng.choice(edges)},
            {"h": rng.randrange(qubits)},
        ]
    )


def drawn_unevenly(number: int) -> tuple[str, dict, dict[str, dict]]:
    """Circuits whose losses do not average out: they add up in phase, or there are only a few."""
    rng, name = random.Random(-1 - number), UNEVEN[number // 2 % 2]
    is_trotter = name == UNEVEN[0]
    qubits = rng.choice([12, 16] if is_trotter else [6, 8, 12, 16])
    width = rng.choice([qubits, qubits // 2, 4 if qubits % 4 == 0 else 2])
    edges = [[k, k + 1] for k in range(qubits - 1) if (k + 1) % width]
    edges += [[k, k + width] for k in range(qubits - width)]
    circuit = (
        small_steps(rng, edges)
        if is_trotter
        else [scattered_gate(rng, qubits, edges) for _ in range(rng.randint(3, 8) * qubits)]
    )
    terms = [{"cutoff": 10 ** rng.uniform(-3.5, -1.7)}, {"max_terms": rng.choice([64, 500, 5000])}]
    sizes = {
        "mps": {"max_bond": rng.choice([2, 3, 4] if qubits < 9 else [3, 4, 8, 12])},
        "peps": {"max_bond": rng.choice([2, 3, 4])},
        "pauli_propagation": rng.choice(terms),
    }
    config = config_of(qubits, circuit, observables(rng, qubits, edges), number)
    return name, config, {method: {method: own} for method, own in sizes.items()}


def trial(methods: list[str], draw: Callable[[int], tuple[str, dict, dict]], number: int) -> list[Found]:
    warnings.simplefilter("ignore")
    name, config, sizes = draw(number)
    exact = flowsim.evaluate(config | {"method": "density_matrix" if "noise" in config else "statevector"})[
        "o"
    ].value[0]
    found = []
    for method in (method for method in methods if method in sizes):
        own = flowsim.evaluate(config | sizes[method] | {"method": method}, check=False)["o"]
        if own.accuracy != "exact":
            errors = sum(
                factor * one[0] for factor, one in ((1, own.error), (2, own.stderr)) if one is not None
            )
            pairs = zip(np.abs(own.value[0] - exact), errors, strict=True)
            found += (Found(method, number, name, *pair) for pair in pairs)
    return found


def row(label: str, found: list[Found]) -> list[object]:
    misses, errors = np.array([(one.miss, one.error) for one in found]).T
    covered = (f"{np.mean(misses <= factor * errors + _RESOLVED):.1%}" for factor in (1, 3))
    is_resolved = misses > _RESOLVED
    return [
        label,
        len({(one.draw, one.kind) for one in found}),
        len(found),
        *covered,
        float(np.median(errors[is_resolved] / misses[is_resolved])),
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--count", type=int, default=240)
    parser.add_argument("--jobs", type=int, default=os.cpu_count())
    parser.add_argument("methods", nargs="*", default=list(METHODS))
    options = parser.parse_args()
    with ProcessPoolExecutor(options.jobs) as pool:
        found = [
            one
            for draw in (drawn, drawn_unevenly)
            for own in pool.map(partial(trial, options.methods, draw), range(options.count))
            for one in own
        ]
    for title, parity in (("Fitted on", 0), ("Tested on", 1)):
        half = [one for one in found if one.draw % 2 == parity]
        groups = defaultdict(list)
        for one in sorted(half, key=lambda one: METHODS.index(one.method)):
            groups[f"{one.method}, {one.kind}" if one.kind in UNEVEN else one.method].append(one)
            groups[f"{one.method}, all"].append(one)
        groups["peps on grids"] = [one for one in groups.get("peps", ()) if one.kind == "grid"]
        print_table(title, COLUMNS, [row(label, own) for label, own in groups.items() if own])


if __name__ == "__main__":
    main()
