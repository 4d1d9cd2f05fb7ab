"""Many small runs through `flowsim.evaluate`, beside other programs' batches.

    python -m benchmarks.batches [energies] [gradients] [threads] [--device gpu] [--peers NAME …]

The circuit has six layers of RY and a ring of CX, the observable 2n terms, and each row has 6n angles of its
own. All is in double precision, and is timed from angles on the host to numbers on the host, once each
program has compiled. Needs the `bench` extra and, for the peer `custatevec`, that library.
"""

import argparse
import os
import sys
from collections.abc import Callable
from importlib import import_module

import numpy as np

import flowsim
from benchmarks import harness

LAYERS, FIELD = 6, 0.7
ROWS = {"gpu": {10: 100_000, 14: 10_000, 18: 1000}, "cpu": {10: 2048, 14: 128, 18: 8}}
"""On a CPU, for each core."""
PEERS = {"gpu": ["jax", "custatevec"], "cpu": ["jax", "lightning", "aer"]}

Batch = Callable[[np.ndarray], np.ndarray]


def ansatz(qubits: int, **keys: object) -> dict:
    """A sweep sets `shift`, which is added to every angle."""
    shift = {"shift": 0} if "sweep" in keys else {}
    gates = [
        gate
        for layer in range(LAYERS)
        for gate in (
            *(
                {"ry": qubit, "params": " + ".join([f"w[{layer * qubits + qubit}]", *shift])}
                for qubit in range(qubits)
            ),
            {"cx": "ring"},
        )
    ]
    terms = [f"Z{qubit} Z{(qubit + 1) % qubits} + {FIELD} X{qubit}" for qubit in range(qubits)]
    return {
        "parameters": {"w": {"size": LAYERS * qubits, "uniform": [0, 6]}, **shift},
        "circuit": {"qubits": qubits, "gates": gates},
        "outputs": {"energy": {"expectation": " + ".join(terms)}},
        **keys,
    }


def angles_for(qubits: int, device: str, share: int = 1) -> np.ndarray:
    rows = ROWS[device][qubits] * (1 if device == "gpu" else os.cpu_count()) // share
    return np.random.default_rng(qubits).uniform(0, 6, (rows, LAYERS * qubits))


def each_row(run: Batch, angles: np.ndarray) -> tuple[float, np.ndarray]:
    """The microseconds for each row, at best, and the answers."""
    answers = run(angles)
    return min(harness.timed(lambda: run(angles)) for _ in range(2)) / len(angles) * 1e6, answers


def ours(qubits: int, device: str, gradient: tuple[str, ...] = (), **keys: object) -> Batch:
    config = ansatz(qubits, device=device, **keys)

    def run(angles: np.ndarray) -> np.ndarray:
        found = flowsim.evaluate(config, {"w": angles}, gradient=gradient)["energy"]
        return found.gradient["w"] if gradient else found.value

    return run


def best_peer(name: str, qubits: int, angles: np.ndarray, expected: np.ndarray, **options: object) -> float:
    """Each of a peer's ways comes with the rows that it is to take."""
    times = []
    for run, rows in getattr(import_module("benchmarks.batch_peers"), name)(qubits, len(angles), **options):
        micros, answers = each_row(run, angles[:rows])
        np.testing.assert_allclose(answers, expected[:rows], atol=1e-10, err_msg=name)
        times.append(micros)
        print(f"{name}, {qubits} qubits, way {len(times)}: {micros:.3g}", file=sys.stderr)
    return min(times)


def energies(options: argparse.Namespace) -> None:
    peers, rows = options.peers or PEERS[options.device], []
    for qubits in ROWS[options.device]:
        angles = angles_for(qubits, options.device)
        micros, values = each_row(ours(qubits, options.device), angles)
        theirs = [best_peer(name, qubits, angles, values) for name in peers]
        rows.append([qubits, len(angles), *theirs, micros, min(theirs) / micros])
    header = "qubits", "rows", *peers, "flowsim", "× the fastest"
    harness.print_table("Microseconds for each energy", header, rows)


def gradients(options: argparse.Namespace, qubits: int = 14) -> None:
    angles = angles_for(qubits, options.device, share=4)
    micros, slopes = each_row(ours(qubits, options.device, ("w",)), angles)
    theirs = best_peer("jax", qubits, angles, slopes, differentiate=True)
    row = [qubits, len(angles), theirs, micros, theirs / micros]
    harness.print_table("Microseconds for each gradient", ("qubits", "rows", "jax", "flowsim", "×"), [row])


def threads(_: argparse.Namespace) -> None:
    rows = []
    for qubits in ROWS["cpu"]:
        angles = angles_for(qubits, "cpu")
        every, values = each_row(ours(qubits, "cpu"), angles)
        one, alone = each_row(ours(qubits, "cpu", budget={"threads": 1}), angles[: len(angles) // 4])
        np.testing.assert_array_equal(alone, values[: len(alone)])
        rows.append([qubits, one, every, one / every])
    header = "qubits", "1 thread", f"{os.cpu_count()} threads", "×"
    harness.print_table("Microseconds for each energy", header, rows)


def main() -> None:
    tables = {table.__name__: table for table in (energies, gradients, threads)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("tables", nargs="*", default=["energies", "gradients"])
    parser.add_argument("--device", choices=list(ROWS), default="cpu")
    parser.add_argument("--peers", nargs="+")
    options = parser.parse_args()
    os.environ["JAX_PLATFORMS"] = "cpu" if options.device == "cpu" else "cuda"
    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"
    for name in options.tables:
        tables[name](options)


if __name__ == "__main__":
    main()
