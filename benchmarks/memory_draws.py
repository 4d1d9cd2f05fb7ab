"""Configs drawn across all features, each with its peak held to its plan.

    python -m benchmarks.memory_draws [--count 212] [--seed 0] [--jobs N] [--only NUMBER]... [--keep DIR]

Each config is run, run again to be reprinted, and shown. Every tenth also gets a report. The peak is the
kernel's largest resident size of each process. A config with a budget may be refused, but not pass it.
Linux only.
"""

import argparse
import json
import os
import random
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

MIB = 1 << 20
_NARROW = 200
"""The configs from this number on are of wide lattices."""
Config = dict[str, Any]

# NumPy runs in a process of its own: a parent that grew would pass its size on to its children's counts.
SAVE_UNITARY = "from scipy.stats import unitary_group as g; np.save(path, g.rvs(2**n, random_state=1))"
SAVE_STATE = "v = np.random.default_rng(1).normal(size=2**n); np.save(path, v / np.linalg.norm(v))"


def save_array(code: str, path: Path, qubits: int) -> str:
    subprocess.run(
        [sys.executable, "-c", f"import numpy as np; path, n = {str(path)!r}, {qubits}; {code}"], check=True
    )
    return path.name


@dataclass
class Draw:
    """One config. Usually one of its sizes is far larger than the others, so that a run stays short."""

    rng: random.Random
    folder: Path
    is_wide: bool = False

    def config(self) -> Config:
        rng = self.rng
        self.large = rng.choice(
            [
                "state",
                "state",
                "gates",
                "gates",
                "wide",
                "noise",
                "shots",
                "terms",
                "points",
                "search",
                "series",
                "branches",
                "hamiltonian",
            ]
        )
        self.method = rng.choice(["statevector", "statevector", "density_matrix", "mps", "auto"])
        if self.is_wide:
            self.large, self.method = (
                "lattice",
                rng.choice(["tensor_network", "peps", "pauli_propagation", "auto"]),
            )
        self.qubits = self._qubits()
        self.noisy = self.large == "noise" or (self.large in ("state", "shots") and rng.random() < 0.2)
        config: Config = {
            "parameters": {"a": 0.3},
            "circuit": self._circuit(),
            "method": self.method,
            "device": "cpu",
        }
        config |= {
            "outputs": self._outputs(config["circuit"]),
            "precision": rng.choice(["double", "double", "single"]),
        }
        config |= {"trajectories": 8, "budget": {"threads": rng.choice([1, 2]), "time": "40 s"}}
        if self.large == "hamiltonian":
            config |= self._hamiltonian(config["circuit"], config["outputs"])
        if self.large == "lattice":
            config |= self._lattice()
        if self.noisy and "gates" in config["circuit"]:
            config["noise"] = self._noise()
        if self.method == "mps":
            config["mps"] = {"max_bond": rng.choice([4, 16, 48]), "min_fidelity": rng.choice([None, 0.5])}
        if self.large == "points":
            config["sweep"] = {"a": {"from": 0, "to": 1, "points": rng.choice([300, 3000, 12000])}}
            config["expect"] = {"e": {"max": rng.choice([-99, 99])}}
        elif self.large == "search":
            config["parameters"]["t"] = {"size": rng.choice([10, 300, 1200]), "uniform": [0, 1]}
            optimizer = rng.choice([None, "l-bfgs-b", "cobyla", "nelder-mead"])
            config["minimize"] = {
                "output": "e",
                "over": ["a", "t"],
                "optimizer": optimizer,
                "max_iterations": 3,
            }
        elif rng.random() < 0.15:
            config["sweep"] = {"seed": [1, 2], "precision": ["double", "single"]}
        if rng.random() < 0.3:
            config["budget"]["host_memory"] = f"{rng.randrange(200, 420)} MiB"
        return config

    def _qubits(self) -> int:
        most = {"density_matrix": 11, "mps": 60}.get(self.method, 23)
        if self.large == "hamiltonian":
            most = {"density_matrix": 10, "mps": 30}.get(self.method, 20)
        if self.large in ("state", "shots", "hamiltonian"):
            return self.rng.randint(most - 4, most)
        return self.rng.randint(5, 6 if self.method == "density_matrix" else 10)

    def _circuit(self) -> Config:
        rng, n, large = self.rng, self.qubits, self.large
        if large in ("state", "gates") and rng.random() < 0.4:
            name = rng.choice(["quantum_volume", "brickwork", "variational", "random_grid", "supremacy"])
            depth = rng.choice([300, 3000]) if large == "gates" else 2 if self.method == "mps" else 5
            return {"generator": name, "qubits": n, "depth": depth}
        if large == "gates" and rng.random() < 0.6:
            return {"qasm": self._qasm(rng.choice([3000, 40000]))}
        layer: list[Config] = [{"ry": "all", "params": "a"}, {"cx": "chain"}]
        turns = {"gates": rng.choice([200, 2000]), "series": 1000, "noise": rng.choice([30, 200])}.get(
            large, 2
        )
        if large in ("wide", "noise") or rng.random() < 0.2:
            layer += [
                {"c3x": [0, 1, 2, 3]},
                {"c4x": [0, 1, 2, 3, 4]},
                {"double_excitation": [0, 1, 2, 3], "params": "a"},
            ]
            layer.append({"pauli_rotation": " ".join(f"X{k}" for k in range(min(n, 8))), "params": "a"})
        if large == "wide":
            width, turns = rng.randint(3, n), rng.choice([24, 100])
            matrix = save_array(SAVE_UNITARY, self.folder / "u.npy", width)
            layer.append({"unitary": list(range(width)), "matrix": matrix, "order": "qiskit"})
        if large == "search":
            layer.append({"repeat": 10, "as": "k", "gates": [{"rx": "k % 5", "params": "t(k)"}]})
        if large == "branches":
            layer, turns = [*layer, {"measure": [0, 1]}, {"reset": 2}], rng.choice([2, 3, 30])
        circuit: Config = {"qubits": n, "gates": [{"repeat": turns, "gates": [*layer, {"snapshot": "s"}]}]}
        if n <= 21 and rng.random() < 0.15 and (self.method != "mps" or n < 12):
            circuit["initial_state"] = save_array(SAVE_STATE, self.folder / "start.npy", n)
        return circuit

    def _lattice(self) -> Config:
        rng = self.rng
        qubits, edges, steps = rng.choice([(127, {"heavy_hex": 127}, 7), (36, {"grid": [6, 6]}, 4)])
        step = [{"rx": "all", "params": "3*a"}, {"rzz": "edges", "params": 1.1}, {"snapshot": "s"}]
        more = rng.choice([{}, {"at": "s"}, {"tolerance": 1e-4}, {"cross_check": True}])
        return {
            "circuit": {"qubits": qubits, "edges": edges, "gates": [{"repeat": steps, "gates": step}]},
            "outputs": {"e": {"expectation": ["Z14", "Y14 Z15 + X21"], **more}},
            "budget": {
                "threads": rng.choice([1, 2]),
                "time": "12 s",
                "host_memory": f"{rng.randrange(460, 800)} MiB",
            },
            "tensor_network": {"search_time": 1},
            "peps": {"max_bond": rng.choice([None, 12 if qubits == 36 else 40])},
            "pauli_propagation": {"cutoff": rng.choice([None, 1e-5])},
        }

    def _hamiltonian(self, circuit: Config, outputs: Config) -> Config:
        rng, n = self.rng, self.qubits
        pairs = {"sum": "Z(i) Z(j)/(j - i)**2 + 0.3 X(i) Y(j)", "over": rng.choice(["chain", "pairs"])}
        evolve = {"evolve": "H", "time": 0.02, "trotter": rng.choice([None, None, {"steps": 2, "order": 2}])}
        circuit = {"qubits": n, "gates": [*circuit["gates"][: rng.randint(0, 1)], evolve]}
        if rng.random() < 0.6:
            circuit["initial_state"] = {"ground_state": "H", "max_iterations": rng.choice([3, 10])}
        samples = "".join(f"{rng.getrandbits(n):0{n}b}\n" for _ in range(rng.choice([100, 50000])))
        (self.folder / "samples.txt").write_text(samples)
        choices: list[Config] = [
            {"correlations": "XZ", "connected": True},
            {"density_matrix": list(range(min(n, rng.choice([2, 8]))))},
            {"entropy": "cuts", "order": 2},
            {"fidelity": "initial"},
            {"xeb": "samples.txt"},
            {"expectation": "H", "shots": 20000},
        ]
        more = {f"m{number}": output for number, output in enumerate(rng.sample(choices, 3))}
        field = {"sum": "2 X(i)", "over": "all"}
        return {"observables": {"H": [pairs, field]}, "circuit": circuit, "outputs": outputs | more}

    def _qasm(self, gates: int) -> str:
        rng, n, version = self.rng, self.qubits, self.rng.choice([2, 3])
        forms = ["rx({x}) q[{j}];", "cx q[{j}], q[{k}];", "g({x}) q[{j}], q[{k}];"]
        forms += ["ctrl @ ry({x}) q[{j}], q[{k}];"] * (version == 3 and gates < 10000)
        with (self.folder / "c.qasm").open("w") as file:
            file.write(f"OPENQASM {version}.0;\nqreg q[{n}];\ngate g(x) a, b {{ ry(x) a; cz a, b; }}\n")
            for first in (rng.randrange(n - 1) for _ in range(gates)):
                file.write(rng.choice(forms).format(x=rng.random(), j=first, k=first + 1) + "\n")
        return "c.qasm"

    def _noise(self) -> list[Config]:
        rules = [
            {"after": "cx", "depolarizing": 0.001},
            {"after": "ry", "amplitude_damping": 0.001},
            {"after": "cx", "thermal": {"t1": 50, "t2": 60, "duration": 0.1}},
            {"after": "c3x", "depolarizing": 0.001, "optional": True},
            {"after": "c4x", "depolarizing": 0.001, "optional": True},
            {"readout": 0.01, "optional": True},
        ]
        return self.rng.sample(rules, self.rng.randint(1, 3))

    def _outputs(self, circuit: Config) -> Config:
        rng, n, large = self.rng, self.qubits, self.large
        outputs: Config = {"e": {"expectation": "a Z0 Z1 + X2"}}
        if large == "terms":
            with (self.folder / "h.paulis").open("w") as file:
                for _ in range(rng.choice([1000, 60000])):
                    string = " ".join(f"{rng.choice('XYZ')}{k}" for k in rng.sample(range(n), 4))
                    file.write(f"{rng.gauss(0, 1)} {string}\n")
            outputs["h"] = {"expectation": {"file": "h.paulis"}}
        choices: list[Config] = [{"expectation": {"each": "x"}}, {"counts": 20 if self.noisy else 1000}]
        if large != "branches":
            choices.append(
                {"probabilities": "all", "qubits": list(range(min(n, 16 if large == "state" else 5)))}
            )
        is_mixed = self.noisy or large == "branches"
        if (self.method == "density_matrix" or not is_mixed) and large not in ("points", "series"):
            choices += [{"entropy": list(range(min(n // 2, 9)))}, {"state": True}]
        if self.method != "density_matrix" and not is_mixed:
            choices.append({"amplitudes": ["0" * n, "1" * n]})
        if large == "shots" and not self.noisy:
            outputs["shots"] = {"counts": rng.choice([10**5, 10**6]) // (10 if self.method == "mps" else 1)}
        for number, output in enumerate(rng.sample(choices, rng.randint(1, 2))):
            outputs[f"o{number}"] = output | ({"at": "s"} if large == "series" and "gates" in circuit else {})
        return outputs


def peak_of(folder: Path, *arguments: str) -> tuple[int, int]:
    """A command's exit code and peak."""
    with (folder / "log").open("a") as log:
        command = [sys.executable, "-m", "flowsim", *arguments]
        process = subprocess.Popen(command, cwd=folder, stdout=subprocess.DEVNULL, stderr=log)
    _, status, usage = os.wait4(process.pid, 0)
    process.returncode = os.waitstatus_to_exitcode(status)
    return process.returncode, usage.ru_maxrss << 10


def planned(folder: Path) -> int:
    with (folder / "run" / "plan.json").open() as lines:
        return max(
            json.loads(line.rstrip(",\n"))["memory"]["host"]["planned"] for line in lines if '"index"' in line
        )


@dataclass
class Trial:
    number: int
    kind: str
    code: int
    allowed: int
    peaks: dict[str, int]

    @property
    def holds(self) -> bool:
        return self.code in (0, 3, 4) and max(self.peaks.values()) <= self.allowed

    def __str__(self) -> str:
        peaks = ", ".join(f"{name} {peak // MIB}" for name, peak in self.peaks.items())
        return f"{self.number:4} {self.kind:24} exit {self.code}, {self.allowed // MIB} MiB allowed: {peaks}"


def trial(seed: int, number: int, root: Path) -> Trial:
    folder = root / str(number)
    folder.mkdir(parents=True)
    draw = Draw(random.Random(f"{seed}/{number}"), folder, is_wide=number >= _NARROW)
    config = draw.config()
    (folder / "c.yaml").write_text(json.dumps(config))
    code, peak = peak_of(folder, "run", "c.yaml", "--out", "run")
    kind, peaks = f"{draw.large}, {draw.method}", {"run": peak}
    if not (folder / "run" / "plan.json").exists():
        budget = int(config["budget"].get("host_memory", "0 MiB").split()[0]) * MIB
        return Trial(number, kind, code, budget, peaks)
    allowed = planned(folder)
    if code in (0, 4):
        peaks["reprint"] = peak_of(folder, "run", "c.yaml", "--out", "run")[1]
    peaks["show"] = peak_of(folder, "show", "run")[1]
    if number % 10 == 0:
        peaks["report"] = peak_of(folder, "report", "run")[1]
    return Trial(number, kind, code, allowed, peaks)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--count", type=int, default=212)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--jobs", type=int, default=os.cpu_count())
    parser.add_argument("--only", type=int, action="append", help="just the configs of these numbers")
    parser.add_argument("--keep", type=Path, help="a new folder in which to keep the configs and their runs")
    options = parser.parse_args()
    trials = []
    with tempfile.TemporaryDirectory() as scratch, ThreadPoolExecutor(options.jobs) as pool:
        numbers = options.only or range(options.count)
        for one in pool.map(
            lambda number: trial(options.seed, number, options.keep or Path(scratch)), numbers
        ):
            print(one, "" if one.holds else " DOES NOT HOLD", flush=True)
            trials.append(one)
    spare = sorted((one.allowed - max(one.peaks.values())) // MIB for one in trials)
    stopped = sum(one.code == 3 for one in trials)
    print(f"{sum(one.holds for one in trials)} of {len(trials)} hold; {stopped} ended with exit 3")
    print(f"MiB to spare: least {spare[0]}, median {spare[len(spare) // 2]}, most {spare[-1]}")
    return 0 if all(one.holds for one in trials) else 1


if __name__ == "__main__":
    sys.exit(main())
