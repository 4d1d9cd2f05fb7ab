"""A surface code's memory experiment, beside Stim's own sampler.

python -m benchmarks.stabilizer [--distance 5] [--shots 1000000]
"""

import argparse
import json
import subprocess
import sys
import tempfile
from collections import Counter
from pathlib import Path

import numpy as np
import stim

import flowsim
from benchmarks.harness import print_table, timed

_STIM_SCRIPT = """
import collections, json, sys, stim
folder, shots = sys.argv[1], int(sys.argv[2])
sampler = stim.Circuit.from_file(f"{folder}/code.stim").compile_sampler()
sampler.sample_write(shots, filepath=f"{folder}/shots.01", format="01")
if sys.argv[3:]:
    counts = collections.Counter(open(f"{folder}/shots.01").read().split())
    json.dump(counts, open(f"{folder}/counts.json", "w"))
"""


def surface_code(folder: Path, distance: int, rounds: int, p: float) -> tuple[dict, stim.Circuit]:
    """Stim's rotated memory circuit, and a config that gives the same measurements in the same order."""
    circuit = stim.Circuit.generated(
        "surface_code:rotated_memory_z", distance=distance, rounds=rounds, after_clifford_depolarization=p
    )
    used = sorted(
        {one.value for step in circuit.flattened() if step.name == "R" for one in step.targets_copy()}
    )
    lines, bit = (
        [f'OPENQASM 2.0;\ninclude "qelib1.inc";\nqreg q[{len(used)}];\ncreg c[{circuit.num_measurements}];'],
        0,
    )
    for step in circuit.flattened():
        for group in step.target_groups() if step.name in ("H", "CX", "M", "MR") else ():
            qubits = ", ".join(f"q[{used.index(one.value)}]" for one in group)
            if step.name[0] != "M":
                lines.append(f"{step.name.lower()} {qubits};")
                continue
            lines.append(f"measure {qubits} -> c[{bit}];" + f" reset {qubits};" * (step.name == "MR"))
            bit += 1
    (folder / "code.qasm").write_text("\n".join(lines))
    # Stim's p leaves the identity out.
    noise = [{"after": "h", "depolarizing": p * 4 / 3}, {"after": "cx", "depolarizing": p * 16 / 15}]
    return {"circuit": {"qasm": str(folder / "code.qasm")}, "noise": noise}, circuit


def _check(counts: dict[str, int], circuit: stim.Circuit) -> None:
    """Each detector must fire as often as in Stim's own shots."""
    rows = np.frombuffer("".join(counts).encode(), np.uint8).reshape(len(counts), -1) == ord("1")
    fired = circuit.compile_m2d_converter().convert(measurements=rows, append_observables=True)
    weights = np.array(list(counts.values()))
    ours = np.array([weights[column].sum() for column in fired.T]) / weights.sum()
    theirs = circuit.compile_detector_sampler().sample(weights.sum(), append_observables=True).mean(axis=0)
    if (np.abs(ours - theirs) > 5 * np.sqrt(2 * theirs / weights.sum())).any():
        raise SystemExit("the detectors fire at other rates than in Stim")


def _stim_counts(circuit: stim.Circuit, shots: int) -> Counter[str]:
    digits = circuit.compile_sampler().sample(shots).view(np.uint8) + ord("0")
    return Counter(map(bytes.decode, digits.view(f"S{circuit.num_measurements}").ravel().tolist()))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--distance", type=int, default=5)
    parser.add_argument("--shots", type=int, default=10**6)
    options = parser.parse_args()
    shots = options.shots
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        config, circuit = surface_code(folder, options.distance, options.distance, 0.001)
        config["outputs"] = {"shots": {"counts": shots}}
        circuit.to_file(folder / "code.stim")
        (folder / "code.yaml").write_text(json.dumps(config))
        _check(flowsim.evaluate(config)["shots"].value[0], circuit)

        def best(work) -> float:
            return min(timed(work) for _ in range(3))

        def python(*words: object) -> None:
            subprocess.run([sys.executable, *map(str, words)], check=True, capture_output=True)

        def command(*words: object) -> float:
            return best(lambda: python(*words))

        ours = best(lambda: flowsim.evaluate(config))
        whole = best(
            lambda: python(
                "-m", "flowsim", "run", folder / "code.yaml", "--out", tempfile.mkdtemp(dir=folder)
            )
        )
        pairs = [
            (
                "`evaluate`",
                ours,
                "`sample`, as an array",
                best(lambda: circuit.compile_sampler().sample(shots)),
            ),
            (
                "`evaluate`",
                ours,
                "`sample`, packed",
                best(lambda: circuit.compile_sampler().sample(shots, bit_packed=True)),
            ),
            ("`evaluate`", ours, "`sample`, counted", best(lambda: _stim_counts(circuit, shots))),
            (
                "`flowsim run`",
                whole,
                "a script that writes the shots",
                command("-c", _STIM_SCRIPT, folder, shots),
            ),
            (
                "`flowsim run`",
                whole,
                "one that writes their counts too",
                command("-c", _STIM_SCRIPT, folder, shots, 1),
            ),
        ]
    title = f"Distance {options.distance}, {circuit.num_measurements} measurements, {shots:,} shots; seconds"
    print_table(
        title,
        ["flowsim", "time", "Stim", "time", "share of Stim's rate"],
        [[*row, row[3] / row[1]] for row in pairs],
    )


if __name__ == "__main__":
    main()
