"""A sweep in one process, on one Dask worker and on two, each with one thread.

python -m benchmarks.workers
"""

import tempfile
import time
from pathlib import Path

import flowsim
from flowsim.workflow.cluster import point_source
from flowsim.workflow.run import RunOptions, run_experiment
from flowsim.workflow.source import Observer

POINTS, TINY_POINTS = 20, 1000
QUBITS = 22
TARGET = 1.7


def sweep(qubits: int, layers: int, points: int) -> dict:
    layer = [{"ry": "all", "params": "theta"}, {"cx": "chain"}]
    return {
        "device": "cpu",
        "method": "statevector",
        "budget": {"threads": 1},
        "circuit": {"qubits": qubits, "gates": [{"repeat": layers, "gates": layer}]},
        "outputs": {"shots": {"counts": 100}, "z": {"expectation": {"mean": "Z"}}},
        "sweep": {"theta": {"from": 0.2, "to": 1.2, "points": points}},
    }


class Stopwatch(Observer):
    """From the first point's start to the last one's end."""

    def start(self, finished: int, total: int) -> None:
        self.seconds = -time.perf_counter()

    def stop(self) -> None:
        self.seconds += time.perf_counter()


def timed(config: dict, workers: int | None) -> tuple[float, float, list]:
    """Seconds for the points, seconds for all else, and the outputs."""
    watch, started = Stopwatch(), time.perf_counter()
    with tempfile.TemporaryDirectory() as folder:
        with point_source(workers, None, None, watch) as source:
            outcome = run_experiment(flowsim.load(config), RunOptions(Path(folder), False, source, watch))
        assert not outcome.errors, outcome.errors
        outputs = [point.outputs for point in outcome.results.points]
    return watch.seconds, time.perf_counter() - started - watch.seconds, outputs


def layers_for_a_second() -> int:
    layers = 10
    for _ in range(3):
        layers = round(layers * 2 / timed(sweep(QUBITS, layers, 2), None)[0])
    return layers


def main() -> None:
    config = sweep(QUBITS, layers_for_a_second(), POINTS)
    runs = {workers: timed(config, workers) for workers in (None, 1, 2)}
    assert runs[None][2] == runs[1][2] == runs[2][2], "the results differ"
    print(f"| {POINTS} points of {QUBITS} qubits | Points, s | Start and end, s | Against one worker |")
    print("|---|---|---|---|")
    for workers, (points, rest, _) in runs.items():
        name = f"`--workers {workers}`" if workers else "No workers"
        target = f" (target {TARGET}×)" if workers == 2 else ""
        print(f"| {name} | {points:.1f} | {rest:.1f} | {runs[1][0] / points:.2f}×{target} |")
    alone, spread = (timed(sweep(4, 1, TINY_POINTS), workers)[0] for workers in (None, 1))
    print(f"\n{TINY_POINTS:,} points of 4 qubits: {alone:.1f} s with no worker, {spread:.1f} s with one.")


if __name__ == "__main__":
    main()
