"""Planned times beside measured ones, for every method and each thing that takes time.

    python -m benchmarks.estimates [--device gpu] [CASE ...]

Each case is one `flowsim run` in a new process, with the generic kernels in the cache. The measured time is
that of its points. It exits 1 if an estimate is off by more than a factor of 3. The weak quench and the
cutoff may be quicker: bonds and Pauli terms are planned to grow about as fast as they can.
"""

import argparse
import json
import subprocess
import sys
import tempfile
from itertools import combinations
from pathlib import Path

from benchmarks.harness import print_table
from benchmarks.kicked_ising import Observable
from benchmarks.stabilizer import surface_code

FACTOR = 3
MAY_BE_QUICKER = "weak quench, bond 100", "noisy chain, cutoff"
Z = {"z": {"expectation": "Z0 Z1"}}


def generated(name: str, qubits: int, **keys: int) -> dict:
    return {"circuit": {"generator": name, "qubits": qubits, **keys}}


def ansatz(qubits: int, layers: int, *more: dict) -> dict:
    layer = [{"ry": "all", "params": "t + 0.3*k"}, {"cx": "ring"}, *more]
    return {
        "parameters": {"t": 0.4},
        "circuit": {"qubits": qubits, "gates": [{"repeat": layers, "as": "k", "gates": layer}]},
    }


def quench(qubits: int, steps: int, dt: float) -> dict:
    step = [{"rzz": "chain", "params": 2 * dt}, {"rx": "all", "params": 2 * dt}, {"snapshot": "t"}]
    return {"circuit": {"qubits": qubits, "gates": [{"repeat": steps, "gates": step}]}}


def grid_quench(side: int, steps: int) -> dict:
    step = [{"rx": "all", "params": 0.4}, {"rzz": "edges", "params": 0.2}]
    circuit = {
        "qubits": side**2,
        "edges": {"grid": [side, side]},
        "gates": [{"repeat": steps, "gates": step}],
    }
    return {"circuit": circuit, "outputs": {"z": {"expectation": f"Z{side * (side + 1) // 2}"}}}


def energy(qubits: int, **keys: str) -> dict:
    terms = [f"Z{k} Z{k + 1}" for k in range(qubits - 1)] + [f"X{k}" for k in range(qubits)]
    return {"outputs": {"e": {"expectation": " + ".join(terms), **keys}}}


def ising(qubits: int, field: float | None, time: float = 0) -> dict:
    """From the ground state in a `field`, or from zeros, and then evolved in a field of 1.2."""
    chain = {"sum": "-Z(i) Z(j)", "over": "chain"}
    named = {
        name: [chain, {"sum": f"-{h} X(i)", "over": "all"}] for name, h in (("G", field), ("H", 1.2)) if h
    }
    circuit = {"qubits": qubits, "gates": [{"evolve": "H", "time": time}] * bool(time)}
    circuit |= {"initial_state": {"ground_state": "G"}} if field else {}
    return {"observables": named, "circuit": circuit, "outputs": {"zz": {"correlations": "ZZ"}}}


def noise(**channel: float) -> dict:
    return {"noise": [{"after": "cx", **channel}]}


def cases(folder: Path, more: int) -> dict[str, tuple[str, dict]]:
    """With `more` qubits for a faster device."""
    n = 24 + more
    pairs = {f"z{a}_{b}": {"expectation": f"Z{a} Z{b}", "at": "t"} for a, b in combinations(range(50), 2)}
    code = surface_code(folder, 7, 7, 0.001)[0]
    shots = {"outputs": {"n": {"counts": 100_000}}}
    vector = {
        "QFT": generated("qft", n + 1),
        "quantum volume": generated("quantum_volume", n),
        "brickwork": generated("brickwork", n + 2, depth=12),
        "ansatz, energy": ansatz(n, 12) | energy(n),
        "time series": quench(n - 4, 60, 0.1) | energy(n - 4, at="t"),
        "entropy": generated("brickwork", 22, depth=14) | {"outputs": {"s": {"entropy": [*range(11)]}}},
        "10^6 shots": generated("brickwork", 20, depth=12) | {"outputs": {"n": {"counts": 10**6}}},
        "long circuit": ansatz(12, 1500) | energy(12),
        "small sweep": ansatz(10, 6) | energy(10) | {"sweep": {"t": {"from": 0, "to": 1, "points": 3000}}},
        "larger sweep": ansatz(18, 6) | energy(18) | {"sweep": {"t": {"from": 0, "to": 1, "points": 200}}},
        "rare errors": ansatz(16, 6) | energy(16) | noise(depolarizing=0.002) | {"trajectories": 2000},
        "frequent errors": ansatz(14, 6) | energy(14) | noise(depolarizing=0.05) | {"trajectories": 500},
        "damping": ansatz(12, 6) | noise(amplitude_damping=0.01) | {"outputs": {"n": {"counts": 1000}}},
        "measurements": ansatz(18, 8, {"measure": 0}) | energy(18),
    }
    vector |= {
        "supremacy": generated("supremacy", n, depth=14),
        "variational, all probabilities": generated("variational", 19)
        | {"outputs": {"p": {"probabilities": "all"}}},
        "Lanczos": ising(n - 6, 1),
        "Chebyshev": ising(n - 3, None, 1),
        "light cones": quench(80, 8, 0.2) | energy(80),
    }
    density = {
        "damped QFT": generated("qft", 11 + more // 2)
        | {"noise": [{"after": "h", "amplitude_damping": 0.02}]},
        "noisy ansatz": ansatz(12 + more // 2, 6) | energy(12 + more // 2) | noise(depolarizing=0.01),
        "noisy sweep": ansatz(6, 6)
        | energy(6)
        | noise(depolarizing=0.01)
        | {"sweep": {"t": {"from": 0, "to": 1, "points": 1000}}},
    }
    mps = {
        "brickwork, bond 16": generated("brickwork", 200, depth=20) | {"mps": {"max_bond": 16}, "outputs": Z},
        "brickwork, bond 128": generated("brickwork", 50, depth=16)
        | {"mps": {"max_bond": 128}, "outputs": Z},
        "exact brickwork": generated("brickwork", 100, depth=6) | energy(100),
        "GHZ": generated("ghz", 2000),
        "shots": generated("brickwork", 60, depth=8) | {"mps": {"max_bond": 64}} | shots,
        "rings": ansatz(30, 8) | energy(30) | {"mps": {"max_bond": 48}},
        "1,225 expectations, 20 times": quench(50, 20, 0.3) | {"mps": {"max_bond": 32}, "outputs": pairs},
        "grid": generated("random_grid", 25, depth=8) | {"mps": {"max_bond": 96}, "outputs": Z},
        "quench, bond 100": quench(40, 30, 0.25) | energy(40, at="t") | {"mps": {"max_bond": 100}},
        "weak quench, bond 100": quench(40, 30, 0.03) | energy(40, at="t") | {"mps": {"max_bond": 100}},
        "DMRG": ising(100, 1),
        "evolve": ising(40, None, 2),
        "evolve a ground state": ising(60, 2, 1),
        "trajectories": ansatz(12, 2) | energy(12) | noise(depolarizing=0.03) | {"trajectories": 300},
    }
    stabilizer = {
        "surface code, shots": code | {"outputs": {"n": {"counts": 300_000}}},
        "surface code, exact": code | {"outputs": {"p": {"probabilities": "all", "bits": [*range(48, 62)]}}},
        "wide GHZ, noisy": generated("ghz", 3000)
        | noise(depolarizing=0.001)
        | {"outputs": {"z": {"expectation": {"each": "z"}}}},
        "wide GHZ, entropy": generated("ghz", 10_000) | {"outputs": {"s": {"entropy": [*range(5000)]}}},
    }
    network = {
        "an amplitude": generated("random_grid", 36, depth=11)
        | {"outputs": {"a": {"amplitudes": ["0" * 36]}}},
        "a mean on heavy hexagons": Observable("Z62", 9).config(0.7),
    }
    peps = {
        "heavy hexagons, bond 24": Observable("Z62", 20).config(0.7) | {"peps": {"max_bond": 24}},
        "grid, bond 6": grid_quench(6, 10) | {"peps": {"max_bond": 6}},
    }
    propagation = {
        "heavy hexagons, 10^6 terms": Observable("Z62", 12).config(0.7)
        | {"pauli_propagation": {"max_terms": 10**6}},
        "grid, 10^5 terms": grid_quench(8, 12) | {"pauli_propagation": {"max_terms": 10**5}},
        "noisy chain, cutoff": ansatz(40, 5)
        | noise(depolarizing=0.02)
        | {"outputs": Z, "pauli_propagation": {"cutoff": 1e-5}},
    }
    methods = {"statevector": vector, "density_matrix": density, "mps": mps, "stabilizer": stabilizer}
    methods |= {"tensor_network": network, "peps": peps, "pauli_propagation": propagation}
    return {name: (method, config) for method, own in methods.items() for name, config in own.items()}


def planned_and_measured(config: dict, folder: Path) -> tuple[float, float]:
    out = Path(tempfile.mkdtemp(dir=folder))
    (folder / "config.yaml").write_text(json.dumps(config))
    ran = subprocess.run(
        [sys.executable, "-m", "flowsim", "run", folder / "config.yaml", "--out", out], capture_output=True
    )
    if ran.returncode:
        raise SystemExit(ran.stderr.decode())
    plans, results = (
        json.loads((out / f"{name}.json").read_text())["points"] for name in ("plan", "results")
    )
    return sum(one["estimated_seconds"] for one in plans), sum(one["seconds"]["total"] for one in results)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("cases", nargs="*", help="words of a case's name or its method")
    options = parser.parse_args()
    rows = []
    with tempfile.TemporaryDirectory() as scratch:
        folder, on_gpu = Path(scratch), options.device != "cpu"
        planned_and_measured(generated("brickwork", 18, depth=9) | {"device": options.device}, folder)
        for name, (method, config) in cases(folder, 6 * on_gpu).items():
            is_chosen = not options.cases or any(word in f"{method} {name}" for word in options.cases)
            if is_chosen and not (on_gpu and method == "stabilizer"):
                planned, measured = planned_and_measured(
                    config | {"method": method, "device": options.device}, folder
                )
                rows.append([method, name, planned, measured, planned / measured])
                print(f"{method}, {name}: {planned:.3g} s planned, {measured:.3g} s taken", file=sys.stderr)
    print_table("Seconds", ["method", "case", "planned", "measured", "ratio"], rows)
    raise SystemExit(
        any(
            ratio < 1 / FACTOR or (ratio > FACTOR and name not in MAY_BE_QUICKER)
            for _, name, *_, ratio in rows
        )
    )


if __name__ == "__main__":
    main()
