"""How a study's time and memory grow with its points.

    python -m benchmarks.studies [POINTS ...]

Five steps with so many points each: a search, and four that take its optimum, two with summaries.
Each size is one `flowsim run`, watched from outside. Then the last step is edited, and it is run again.
"""

import json
import sys
import tempfile
from pathlib import Path

from benchmarks.harness import print_table
from benchmarks.releases import run_command


def study(points: int, damping: float) -> dict:
    noisy = {"start": "coarse", "noise": [{"after": "cx", "amplitude_damping": damping}]}
    return {
        "device": "cpu",
        "parameters": {"w": {"size": 4, "uniform": [0, 3]}},
        "circuit": {
            "qubits": 4,
            "gates": [{"ry": "all", "params": "w"}, {"cx": "ring"}, {"rx": 0, "params": "a * b"}],
        },
        "outputs": {"z": {"expectation": "Z0 Z1 + X2"}},
        "sweep": {"a": {"from": 0, "to": 1, "points": points // 4}, "b": [1, 2, 3, 4]},
        "steps": {
            "coarse": {"minimize": {"output": "z", "over": "w(0)", "max_iterations": 1}},
            "exact": {"start": "coarse", "summaries": {"mean": {"mean": "z", "over": "b"}}},
            "shots": {"start": "exact", "outputs": {"n": {"counts": 10}}},
            "single": {"start": "shots", "precision": "single"},
            "noisy": noisy | {"summaries": {"zero": {"extrapolate": "z", "over": "b"}}},
        },
    }


def main() -> None:
    rows = []
    for points in map(int, sys.argv[1:] or (1000, 3000, 10_000)):
        with tempfile.TemporaryDirectory() as folder:
            runs = []
            for damping in (0.01, 0.02):
                Path(folder, "config.yaml").write_text(json.dumps(study(points, damping)))
                runs.append(run_command(Path(folder)))
            results = json.loads(Path(folder, "run", "results.json").read_text())
        if [len(step["points"]) for step in results["steps"].values()] != [points] * 5:
            raise SystemExit("some points are missing")
        (seconds, peak), (again, _) = runs
        plan = max(step["points"][0]["memory"]["host"]["planned"] for step in results["steps"].values())
        rows.append([points, seconds, 1e3 * seconds / points / 5, plan >> 20, peak, again])
    header = "points a step", "seconds", "ms a point", "plan (MiB)", "peak (MiB)", "after an edit (s)"
    print_table("A study of five steps", header, rows)


if __name__ == "__main__":
    main()
