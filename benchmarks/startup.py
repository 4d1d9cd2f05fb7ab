"""What a command costs from start to exit, beside the time and memory that it is allowed.

python -m benchmarks.startup
"""

import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

REPEATS = 3

SMALL = """\
device: cpu
circuit: {generator: ghz, qubits: 5}
outputs: {shots: {counts: 1024}, zz: {expectation: Z0 Z4}}
expect: {zz: {value: 1}}
"""

SHOTS = """\
device: cpu
circuit: {qubits: 4, gates: [{h: all}, {cz: chain}, {rx: all, params: 0.3}]}
outputs: {shots: {counts: 10000000}}
"""


@dataclass(frozen=True)
class Cost:
    seconds: float
    megabytes: float
    output: str


def measure(arguments: list[str], folder: Path, cache: Path) -> Cost:
    """Run one command in a new process. Its peak is the resident size that the operating system saw."""
    environment = os.environ | {"FLOWSIM_CACHE_DIR": str(cache)}
    command = [sys.executable, "-m", "flowsim", *arguments]
    started = time.perf_counter()
    with tempfile.TemporaryFile("w+") as output, tempfile.TemporaryFile("w+") as messages:
        process = subprocess.Popen(command, cwd=folder, env=environment, stdout=output, stderr=messages)
        _, status, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - started
        process.returncode = os.waitstatus_to_exitcode(status)
        output.seek(0)
        messages.seek(0)
        if process.returncode:
            sys.exit(f"flowsim {' '.join(arguments)} exited with {process.returncode}:\n{messages.read()}")
        return Cost(seconds, usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e6, output.read())


def median_cost(config: str | None, cache: Path, is_cold: bool = False) -> Cost:
    """Each repeat has a folder of its own, so none of them is a reprint. None asks for `--help`."""
    costs = []
    for _ in range(REPEATS):
        with tempfile.TemporaryDirectory() as scratch:
            folder = Path(scratch)
            (folder / "config.yaml").write_text(config or "")
            arguments = ["run", "config.yaml", "--json"] if config else ["--help"]
            costs.append(measure(arguments, folder, folder / "empty" if is_cold else cache))
    seconds = statistics.median(cost.seconds for cost in costs)
    return Cost(seconds, max(cost.megabytes for cost in costs), costs[-1].output)


def row(work: str, cost: Cost, target: str) -> None:
    print(f"| {work} | {cost.seconds:.2f} | {cost.megabytes:.0f} | {target} |", flush=True)


def main() -> None:
    print("| Command | Seconds | Peak, MB | Target |\n|---|---|---|---|")
    with tempfile.TemporaryDirectory() as scratch:
        cache = Path(scratch)
        row("`flowsim --help`", median_cost(None, cache), "0.4 s")
        row("A small config, with no kernel cached", median_cost(SMALL, cache, is_cold=True), "6 s")
        row("The same, with the cache warm", median_cost(SMALL, cache), "1.5 s")
        shots = median_cost(SHOTS, cache)
        assert sum(json.loads(shots.output)["points"][0]["outputs"]["shots"]["value"].values()) == 10**7
        row("10^7 shots on 4 qubits", shots, "3 s, 400 MB")


if __name__ == "__main__":
    main()
