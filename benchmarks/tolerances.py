"""Whether a value that is said to meet its `tolerance` does, on circuits of kinds that were not fitted.

    python -m benchmarks.tolerances [--count 300] [--jobs N] [METHOD ...]

Each draw has 14 to 18 qubits, one output and a tolerance from 3e-2 to 1e-4. A climb stops where its error
looks small, so this is a harder test than a fixed size. Some climbs end at their cap.
"""

import argparse
import math
import os
import random
import warnings
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from functools import partial

import numpy as np

import flowsim
from benchmarks.calibration import COLUMNS, Found, config_of, row
from benchmarks.harness import print_table

CAPS = {"mps": {"max_bond": 64}, "peps": {"max_bond": 8}, "pauli_propagation": {"max_terms": 1 << 18}}
Edges = list[list[int]]


def graph(rng: random.Random, qubits: int) -> Edges:
    name = rng.choice(["chain", "ring", "ladder", "grid", "tree", "cubic"])
    chain = [[k, k + 1] for k in (*range(0, qubits - 1, 2), *range(1, qubits - 1, 2))]
    if name in ("ladder", "grid"):
        width = {16: 4, 18: 3}.get(qubits, 2) if name == "grid" else 2
        return [pair for pair in chain if pair[1] % width] + [[k, k + width] for k in range(qubits - width)]
    if name == "tree":
        return [[rng.randrange(max(k - 4, 0), k), k] for k in range(1, qubits)]
    if name == "cubic":
        ends = rng.sample(range(qubits), qubits)
        more = (sorted(pair) for pair in zip(ends[::2], ends[1::2], strict=True))
        return chain + [pair for pair in more if pair not in chain]
    return chain + [[qubits - 1, 0]] * (name == "ring")


def qaoa(rng: random.Random, qubits: int, edges: Edges, depth: int) -> Iterator[dict]:
    yield {"h": "all"}
    for layer in range(depth):
        yield {"rzz": edges, "params": (layer + 1) / depth * rng.uniform(0.6, 1)}
        yield {"rx": "all", "params": 1.1 * (layer / depth - 1)}


def xxz_quench(rng: random.Random, qubits: int, edges: Edges, depth: int) -> Iterator[dict]:
    """From a Néel state or a domain wall."""
    step, anisotropy = rng.uniform(0.1, 0.5), rng.choice([0, 0.5, 1, 2])
    yield from ({"x": k} for k in rng.choice([range(0, qubits, 2), range(qubits // 2)]))
    for edge in edges * (depth + 2):
        for name, strength in (("rxx", 1), ("ryy", 1), ("rzz", anisotropy)):
            yield {name: edge, "params": step * strength}


def fourier(rng: random.Random, qubits: int, edges: Edges, depth: int) -> Iterator[dict]:
    yield from ({"ry": k, "params": rng.uniform(0, 3)} for k in range(qubits))
    yield from ({"cx": edge} for edge in edges if rng.random() < 0.5)
    for target in range(qubits):
        yield {"h": target}
        for control in range(target + 1, min(qubits, target + depth)):
            yield {"cp": [control, target], "params": math.pi / 2 ** (control - target)}


def echo(rng: random.Random, qubits: int, edges: Edges, depth: int) -> Iterator[dict]:
    """There and back, with a small kick to all qubits or a flip of one between."""
    there = []
    for _ in range(depth):
        there += ({"rx": k, "params": rng.uniform(0.2, 1.2)} for k in range(qubits))
        there += ({"rzz": edge, "params": rng.uniform(0.3, 1.4)} for edge in edges)
    yield from there
    yield rng.choice([{"rz": "all", "params": rng.uniform(0.02, 0.3)}, {"x": rng.randrange(qubits)}])
    yield from (gate | {"params": -gate["params"]} for gate in reversed(there))


def ansatz(rng: random.Random, qubits: int, edges: Edges, depth: int) -> Iterator[dict]:
    for _ in range(depth):
        yield from ({rng.choice(["ry", "ry", "rz"]): k, "params": rng.uniform(-3, 3)} for k in range(qubits))
        yield {"cx": edges}


def time_crystal(rng: random.Random, qubits: int, edges: Edges, depth: int) -> Iterator[dict]:
    period = [{"rx": "all", "params": math.pi - rng.uniform(0.05, 0.4)}]
    period += ({"rzz": edge, "params": rng.uniform(0.4, 1.2)} for edge in edges)
    period += ({"rz": k, "params": rng.uniform(-3, 3)} for k in range(qubits))
    yield {"repeat": 4 * depth, "gates": period}


def clifford_and_t(rng: random.Random, qubits: int, edges: Edges, depth: int) -> Iterator[dict]:
    for _ in range(depth + 1):
        yield from ({rng.choice(["h", "h", "s", "sx", "t"]): k} for k in range(qubits))
        yield from ({"cz": edge} for edge in edges if rng.random() < 0.5)


def annealing(rng: random.Random, qubits: int, edges: Edges, depth: int) -> Iterator[dict]:
    signs, step = [rng.choice([-1, 1]) for _ in edges], rng.uniform(0.15, 0.5)
    yield {"h": "all"}
    for share in ((layer + 0.5) / (5 * depth) for layer in range(5 * depth)):
        for edge, sign in zip(edges, signs, strict=True):
            yield {"rzz": edge, "params": sign * step * share}
        yield {"rx": "all", "params": step * (share - 1)}


FAMILIES = qaoa, xxz_quench, fourier, echo, ansatz, time_crystal, clifford_and_t, annealing


def output(rng: random.Random, qubits: int, edges: Edges, method: str) -> dict:
    (one, other), (far, farther) = rng.choice(edges), rng.sample(range(qubits), 2)
    read = [f"Z{far}", f"Y{far}", f"Z{one} Z{other}", f"X{one} X{other}", f"Z{far} Z{farther}", {"mean": "z"}]
    outputs: list[dict] = [{"expectation": observable} for observable in read]
    if method == "mps":
        outputs += [{"entropy": list(range(qubits // 2))}, {"entropy": [far]}]
        outputs.append({"expectation": " ".join(f"Z{k}" for k in range(qubits // 2))})
    return rng.choice(outputs)


def trial(method: str, number: int) -> tuple[Found, float] | None:
    """With its tolerance. None if nothing was dropped."""
    warnings.simplefilter("ignore")
    rng = random.Random(f"{method} {number}")
    qubits, family = rng.choice([14, 16, 18]), rng.choice(FAMILIES)
    edges, tolerance = graph(rng, qubits), rng.choice([3e-2, 1e-2, 1e-3, 1e-4])
    config = config_of(qubits, list(family(rng, qubits, edges, rng.randint(2, 6))), [], number)
    asked = output(rng, qubits, edges, method)
    exact = flowsim.evaluate(config | {"outputs": {"o": asked}, "method": "statevector"})["o"].value[0]
    config |= {"outputs": {"o": asked | {"tolerance": tolerance}}, "method": method, method: CAPS[method]}
    own = flowsim.evaluate(config, check=False)["o"]
    if own.accuracy == "exact":
        return None
    return Found(method, number, family.__name__, abs(own.value[0] - exact), own.error[0]), tolerance


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--count", type=int, default=300)
    parser.add_argument("--jobs", type=int, default=os.cpu_count())
    parser.add_argument("methods", nargs="*", default=list(CAPS))
    options, rows = parser.parse_args(), []
    with ProcessPoolExecutor(options.jobs) as pool:
        for method in options.methods:
            found = list(filter(None, pool.map(partial(trial, method), range(options.count))))
            is_off = np.array([one.miss > tolerance for one, tolerance in found if one.error <= tolerance])
            rows.append([*row(method, [one for one, _ in found]), len(is_off), int(is_off.sum())])
    print_table("Truncated values with a tolerance", [*COLUMNS, "said to meet it", "yet outside it"], rows)


if __name__ == "__main__":
    main()
