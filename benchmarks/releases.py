"""Whole commands, beside those of another checkout of flowsim.

    python -m benchmarks.releases FOLDER [sweep] [trajectories] [terms] [first] [--device gpu]

sweep         100,000 points of 10 qubits, from command to exit. `--fewer N` gives the other checkout a Nth
              of the points, and scales its time past that of a single point.
trajectories  2,000 of 16 qubits, with depolarizing noise and damping: the point's own seconds.
terms         The seconds that a point spends on reading a Pauli sum, and on its gates.
first         A circuit of 30 qubits whose kernels are not cached, from command to exit.

Each command has run once before, at a small size, so that the generic kernels are cached.
"""

import argparse
import itertools
import json
import os
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from pathlib import Path
from statistics import median
from typing import NamedTuple

import numpy as np
import yaml

from benchmarks import harness
from benchmarks.batches import ansatz
from benchmarks.circuits import instance
from flowsim.circuit.expression import evaluate
from flowsim.circuit.pauli import PauliString

HERE = Path(__file__).parents[1]
POINTS = 100_000


class Ran(NamedTuple):
    seconds: float
    peak_mib: int
    points: list[dict]

    def values(self) -> np.ndarray:
        return np.array([point["outputs"]["energy"]["value"] for point in self.points])


def run_command(folder: Path, checkout: Path = HERE) -> tuple[float, int]:
    """The seconds and the peak, in MiB, of `flowsim run config.yaml --out run` in that folder."""
    path = os.pathsep.join([str(checkout.resolve()), os.environ.get("PYTHONPATH", "")])
    words = [sys.executable, "-m", "flowsim", "run", "config.yaml", "--out", "run"]
    with (folder / "log").open("w+") as log:
        started = time.perf_counter()
        child = subprocess.Popen(
            words, cwd=folder, env=os.environ | {"PYTHONPATH": path}, stdout=log, stderr=log
        )
        _, status, usage = os.wait4(child.pid, 0)
    if status:
        raise SystemExit((folder / "log").read_text())
    return time.perf_counter() - started, usage.ru_maxrss >> 10


def command(checkout: Path, config: dict) -> Ran:
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "config.yaml").write_text(yaml.safe_dump(config))
        seconds, peak = run_command(Path(folder), checkout)
        with Path(folder, "run", "results.json").open() as lines:
            points = [
                json.loads(line.rstrip(",\n")) for line in itertools.islice(lines, 1, 2000) if line[0] == "{"
            ]
    return Ran(seconds, peak, points)


def sweep(options: argparse.Namespace) -> None:
    def config(points: int, **keys: object) -> dict:
        shifts = {"from": 0, "to": (points - 1) / 2**17, "points": points}
        return ansatz(10, device=options.device, sweep={"shift": shifts}, **keys)

    budget = {"host_memory": "400 MiB"} if options.device == "cpu" else {}
    _, start, _ = (command(checkout, config(1)) for checkout in (options.other, options.other, HERE))
    now, then = (
        command(HERE, config(POINTS, budget=budget)),
        command(options.other, config(POINTS // options.fewer)),
    )
    np.testing.assert_allclose(now.values()[: len(then.points)], then.values(), atol=1e-12)
    before = start.seconds + (then.seconds - start.seconds) * options.fewer
    row = [before, now.seconds, before / now.seconds, now.peak_mib]
    harness.print_table("A sweep of 100,000 points", ("other (s)", "this (s)", "×", "peak (MiB)"), [row])


def trajectories(options: argparse.Namespace) -> None:
    noise = [{"after": "cx", "depolarizing": 0.01}, {"after": "ry", "amplitude_damping": 0.01}]
    found = []
    for checkout in (options.other, HERE):
        config = ansatz(16, device=options.device, method="statevector", noise=noise)
        command(checkout, config | {"trajectories": 50})
        (point,) = command(checkout, config | {"trajectories": 2000}).points
        found.append((point["seconds"]["total"], *map(point["outputs"]["energy"].get, ("value", "stderr"))))
    seconds, means, errors = np.array(found).T
    np.testing.assert_allclose(*means, atol=4 * np.hypot(*errors))
    harness.print_table(
        "2,000 trajectories", ("other (s)", "this (s)", "×"), [[*seconds, seconds[0] / seconds[1]]]
    )


def molecule(orbitals: int) -> str:
    """The Jordan-Wigner form of a molecule's Hamiltonian, with random integrals and a centre of inversion."""
    rng, terms = np.random.default_rng(orbitals), defaultdict(complex)
    repulsion = rng.normal(size=(orbitals,) * 4) / 20
    for axes in ((1, 0, 2, 3), (0, 1, 3, 2), (2, 3, 0, 1)):
        repulsion = repulsion + repulsion.transpose(axes)

    def add(weight: float, modes: list[int]) -> None:
        """The first half are created, and the rest destroyed. Each is X (1 ± Z) / 2 after a string of Z."""
        for choice in itertools.product((0, 1), repeat=len(modes)):
            x, z, factor = 0, 0, weight
            for place, (mode, has_z) in enumerate(zip(modes, choice, strict=True)):
                factor *= (-1) ** ((z >> mode & 1) + has_z * (2 * place >= len(modes))) / 2
                x, z = x ^ 1 << mode, z ^ (1 << mode + has_z) - 1
            terms[PauliString(x, z)] += factor * (-1j) ** (x & z).bit_count()

    for (p, q, r, s), value in np.ndenumerate(repulsion):
        for first, second in itertools.product((0, orbitals), repeat=2):
            add(value * ((p + q + r + s) % 2 == 0), [p + first, r + second, s + second, q + first])
    return " ".join(
        f"{weight.real:+.12f} " + " ".join(f"{letter}{qubit}" for qubit, letter in string.factors())
        for string, weight in terms.items()
        if abs(weight.real) > 1e-9 and any(string)
    )


def terms(options: argparse.Namespace) -> None:
    rows = []
    for name, qubits, text in (
        ("ring", 18, None),
        ("molecule", 12, molecule(6)),
        ("molecule", 16, molecule(8)),
    ):
        config = ansatz(
            qubits, device=options.device, method="statevector", sweep={"shift": [k / 8 for k in range(41)]}
        )
        config["outputs"]["energy"]["expectation"] = text = text or config["outputs"]["energy"]["expectation"]
        then, now = (command(checkout, config) for checkout in (options.other, HERE))
        np.testing.assert_allclose(now.values(), then.values(), atol=1e-10)
        before, after, gates = (
            1e3 * median(point["seconds"][part] for point in ran.points)
            for ran, part in ((then, "measure"), (now, "measure"), (now, "evolve"))
        )
        count = text.count(".") * (1 + (name == "ring"))
        rows.append([name, qubits, count, before, after, before / after, gates])
    header = "sum", "qubits", "terms", "other (ms)", "this (ms)", "×", "its gates (ms)"
    harness.print_table("Reading a Pauli sum", header, rows)


def first(options: argparse.Namespace) -> None:
    def config(name: str, qubits: int, draw: int) -> dict:
        circuit = instance(name, qubits, draw)
        gates = [
            {gate.name: list(gate.qubits)}
            | ({"params": [evaluate(one, circuit.values) for one in gate.params]} if gate.params else {})
            for gate in circuit.gates
        ]
        outputs = {"energy": {"expectation": "Z0 Z1 + X7"}, "shots": {"counts": 1000}}
        return {
            "device": options.device,
            "method": "statevector",
            "circuit": {"qubits": qubits, "gates": gates},
            "outputs": outputs,
        }

    rows = []
    for name in ("ansatz", "pairings"):
        for checkout in (options.other, HERE):
            command(checkout, config(name, 24, 0))
        runs = [
            [command(checkout, config(name, options.qubits, draw)) for checkout in (options.other, HERE)]
            for draw in range(3)
        ]
        for then, now in runs:
            np.testing.assert_allclose(now.values(), then.values(), atol=1e-10)
        rows.append([name, *(median(ran.seconds for ran in own) for own in zip(*runs, strict=True))])
    if options.device == "gpu":
        least = [sys.executable, "-c", "import cupy; cupy.cuda.runtime.memGetInfo()"]
        rows.append(
            [
                "CuPy and a context alone",
                "",
                median(harness.timed(lambda: subprocess.run(least, check=True)) for _ in range(3)),
            ]
        )
    harness.print_table(
        f"{options.qubits} qubits, from command to exit", ("circuit", "other (s)", "this (s)"), rows
    )


def main() -> None:
    tables = {table.__name__: table for table in (sweep, trajectories, terms, first)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("other", type=Path)
    parser.add_argument("tables", nargs="*", default=list(tables)[:3])
    parser.add_argument("--device", choices=["cpu", "gpu"], default="cpu")
    parser.add_argument("--fewer", type=int, default=1)
    parser.add_argument("--qubits", type=int, default=30)
    options = parser.parse_args()
    with harness.empty_kernel_cache():
        for name in options.tables:
            tables[name](options)


if __name__ == "__main__":
    main()
