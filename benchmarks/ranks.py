"""One quantum volume circuit on one process and over MPI ranks: time, each rank's peak memory, and traffic.

python -m benchmarks.ranks          26 qubits, a thread for each rank
python -m benchmarks.ranks --gpu    30 qubits, on whatever GPUs there are
"""

import argparse
import json
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

import flowsim
from benchmarks.harness import print_table
from flowsim.records.text import format_bytes

TOLERANCE = 1e-12


def config_of(qubits: int, device: str) -> dict[str, object]:
    """The amplitudes lie in every quarter of the state, and all qubits' Z and X are compared too."""
    rng = np.random.default_rng(0)
    tops = ("00", "01", "10", "11")
    bitstrings = ["".join(map(str, rng.integers(2, size=qubits - 2))) + top for top in tops * 8]
    return {
        "circuit": {"generator": "quantum_volume", "qubits": qubits, "depth": qubits},
        "outputs": {
            "amplitudes": {"amplitudes": bitstrings},
            "z": {"expectation": {"each": "Z"}},
            "x": {"expectation": {"each": "X"}},
        },
        "method": "statevector",
        "device": device,
        "budget": {"threads": 1} if device == "cpu" else {},
    }


def run(config: Path, ranks: int) -> dict:
    launcher = ["mpiexec", "-n", str(ranks)] if ranks > 1 else []
    command = [
        sys.executable,
        "-m",
        "flowsim",
        "run",
        config,
        "--out",
        config.with_name(str(ranks)),
        "--json",
    ]
    ran = subprocess.run([*launcher, *command, "--fresh"], capture_output=True, text=True)
    if ran.returncode:
        raise SystemExit(ran.stderr)
    return json.loads(ran.stdout)["points"][0]


def seconds_of(point: dict) -> float:
    """Starting the processes and compiling are left out."""
    return point["seconds"]["evolve"] + point["seconds"]["measure"]


def difference(point: dict, other: dict) -> float:
    def numbers(point: dict) -> np.ndarray:
        values = {name: output["value"] for name, output in point["outputs"].items()}
        return np.concatenate([*values["amplitudes"].values(), values["z"], values["x"]])

    return float(abs(numbers(point) - numbers(other)).max())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--gpu", action="store_true")
    parser.add_argument("--qubits", type=int)
    parser.add_argument("--ranks", type=int, nargs="+", help="default: 2 and 4, or 2 with --gpu")
    parser.add_argument("--repeats", type=int, default=2, help="the fastest counts")
    options = parser.parse_args()
    qubits, device = options.qubits or (30 if options.gpu else 26), "gpu" if options.gpu else "cpu"
    config, counts = config_of(qubits, device), [1, *(options.ranks or ([2] if options.gpu else [2, 4]))]
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "volume.yaml")
        path.write_text(json.dumps(config))
        rounds = [[run(path, ranks) for ranks in counts] for _ in range(options.repeats)]
    points = [min(runs, key=seconds_of) for runs in zip(*rounds, strict=True)]
    rows = []
    for ranks, point in zip(counts, points, strict=True):
        if (error := difference(point, points[0])) > TOLERANCE:
            raise SystemExit(f"{ranks} ranks differ from one process by {error:.1e}")
        traffic = flowsim.plan(config, {"device": "cpu"}, machine="h100", ranks=ranks)[0].exchanges
        memory = point["memory"]["device" if options.gpu else "host"]
        rows.append(
            [
                ranks,
                seconds_of(point),
                seconds_of(points[0]) / seconds_of(point),
                format_bytes(memory["peak"]),
                format_bytes(memory["planned"]),
                traffic.count if traffic else 0,
                format_bytes(traffic.bytes if traffic else 0),
                f"{error:.0e}",
            ]
        )
    header = [
        "ranks",
        "seconds",
        "speed-up",
        "peak a rank",
        "planned",
        "exchanges",
        "sent a rank",
        "difference",
    ]
    print_table(f"Quantum volume, {qubits} qubits, double precision, on the {device.upper()}", header, rows)


if __name__ == "__main__":
    main()
