"""Plans against peaks that are measured from outside the process, and the times of refusals.

    python -m benchmarks.memory [--device cpu|gpu] [peaks] [refusals] [ising]

The host's figure is the kernel's largest resident size of the process. The GPU's is the driver's, through
NVML, less what the card held beforehand, so nothing else may start on it meanwhile. Linux only.
"""

import argparse
import ctypes
import json
import os
import resource
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from flowsim.records.text import GIB, MIB

FLOWSIM = [sys.executable, "-m", "flowsim"]
KICKED_ISING = Path(__file__).parents[1] / "configs" / "kicked_ising.yaml"
POLL_SECONDS = 0.002


class Nvml:
    """The memory in use on the first NVIDIA GPU."""

    def __init__(self) -> None:
        self._library, self._handle = ctypes.CDLL("libnvidia-ml.so.1"), ctypes.c_void_p()
        self._call("nvmlInit_v2")
        self._call("nvmlDeviceGetHandleByIndex_v2", 0, ctypes.byref(self._handle))

    def _call(self, function: str, *arguments: Any) -> None:
        if status := getattr(self._library, function)(*arguments):
            raise RuntimeError(f"{function} failed with status {status}")

    def used(self) -> int:
        total_free_used = (ctypes.c_ulonglong * 3)()
        self._call("nvmlDeviceGetMemoryInfo", self._handle, total_free_used)
        return total_free_used[2]


@dataclass
class PointOutcome:
    code: int
    seconds: float
    peak: dict[str, int]
    stdout: str
    stderr: str


def watch(
    config: dict[str, Any] | Path, nvml: Nvml | None, before: Callable[[], None] | None = None
) -> PointOutcome:
    """`flowsim run` in a process of its own, with an empty folder."""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        if isinstance(config, dict):
            (folder / "config.yaml").write_text(json.dumps(config))
        command = [*FLOWSIM, "run", str(folder / "config.yaml" if isinstance(config, dict) else config)]
        idle = most = nvml.used() if nvml else 0
        started = time.perf_counter()
        with (folder / "out").open("w") as out, (folder / "err").open("w") as err:
            options = ["--json", "--out", str(folder / "run")]
            process = subprocess.Popen(command + options, stdout=out, stderr=err, preexec_fn=before)
        while not (waited := os.wait4(process.pid, os.WNOHANG if nvml else 0))[0]:
            most = max(most, nvml.used() if nvml else 0)
            time.sleep(POLL_SECONDS)
        seconds = time.perf_counter() - started
        process.returncode = os.waitstatus_to_exitcode(waited[1])
        peak = {"host": waited[2].ru_maxrss << 10, "device": most - idle}
        # Only the end: a parent that grew would pass its size on to the next child's count.
        with (folder / "out").open("rb") as out:
            out.seek(max(out.seek(0, os.SEEK_END) - 65536, 0))
            return PointOutcome(
                process.returncode, seconds, peak, out.read().decode(), (folder / "err").read_text()
            )


def generated(name: str, qubits: int, depth: int | None = None, **keys: Any) -> dict[str, Any]:
    return {"circuit": {"generator": name, "qubits": qubits} | ({"depth": depth} if depth else {}), **keys}


def cases(device: str) -> Iterator[tuple[str, dict[str, Any], int]]:
    """A name, a config, and the budget in MiB of the memory that holds the state."""
    on_gpu = device == "gpu"
    wide = 30 if on_gpu else 26
    state = (16 << wide) // MIB
    spare = 1024 if on_gpu else 512
    read = {"shots": {"counts": 1000}, "z": {"expectation": {"each": "Z"}}, "half": {"entropy": [0, 1, 2]}}
    vector, chain = {"method": "statevector"}, {"method": "mps"}
    yield "state vector, 4 qubits", generated("ghz", 4, **vector), spare
    yield "state vector, 26 qubits, ghz", generated("ghz", 26, **vector), 1024 + spare
    yield f"state vector, {wide} qubits, qft", generated("qft", wide, outputs=read, **vector), state + spare
    single = generated("quantum_volume", wide + 1, 6, precision="single", **vector)
    yield f"state vector, {wide + 1} qubits in single", single, state + spare
    shots = generated("quantum_volume", 22, 8, outputs={"shots": {"counts": 10**6}}, **vector)
    yield "state vector, 22 qubits, 10^6 shots", shots, 1024 + spare
    layers = [{"ry": "all", "params": 1}, {"cx": "chain"}]
    gates = [*layers, {"measure": [0, 5]}, *layers, {"measure": "all"}]
    branching = {"circuit": {"qubits": wide - 1, "gates": gates}, **vector}
    yield f"state vector, {wide - 1} qubits, branching", branching, state + spare
    cap, depth = (256, 12) if on_gpu else (64, 9)
    capped = generated("brickwork", 50, depth, mps={"max_bond": cap}, outputs=read, **chain)
    yield f"MPS, 50 qubits, cap {cap}", capped, 2048 + spare
    budgeted = generated("brickwork", 200, depth, mps={"min_fidelity": 0}, **chain)
    yield "MPS, 200 qubits, cap from the budget", budgeted, 1536 if on_gpu else 208
    if on_gpu:
        yield from wide_cases()


def wide_cases() -> Iterator[tuple[str, dict[str, Any], int]]:
    """`memory_draws` has these methods on the CPU."""
    kick = [{"rx": "all", "params": 0.6}, {"rzz": "edges", "params": "-pi/2"}]
    circuit = {"qubits": 127, "edges": {"heavy_hex": 127}, "gates": [{"repeat": 9, "gates": kick}]}
    ising = {"circuit": circuit, "outputs": {"z": {"expectation": "Z62"}}}
    yield "PEPS, 127 qubits, cap 64", ising | {"method": "peps", "peps": {"max_bond": 64}}, 8192
    terms = {"method": "pauli_propagation", "pauli_propagation": {"max_terms": 1 << 23}}
    grid = generated("brickwork", 40, 16, outputs={"a": {"amplitudes": ["0" * 40]}}, method="tensor_network")
    for engine in ("native", "cuquantum") if find_spec("cuquantum") else ("native",):
        yield f"Pauli propagation, 2^23 terms, {engine}", ising | terms | {"engine": engine}, 8192
        yield f"tensor network, 40 qubits, {engine}", grid | {"engine": engine}, 8192


def peaks(device: str, nvml: Nvml | None, only: str) -> bool:
    print("| Run | Memory | Budget, MiB | Plan | Measured | To spare | Holds |")
    print("|---|---|--:|--:|--:|--:|---|")
    own_space, all_hold = "device" if nvml else "host", True
    for name, config, budget in cases(device):
        if only not in name:
            continue
        ended = watch(config | {"device": device, "budget": {f"{own_space}_memory": f"{budget} MiB"}}, nvml)
        if ended.code:
            print(f"| {name} | exit {ended.code}: {ended.stderr[-300:]!r} |")
            all_hold = False
            continue
        memory, _ = json.JSONDecoder().raw_decode(ended.stdout.rpartition('"memory":')[2].lstrip())
        for space, use in memory.items():
            plan, peak, is_own = use["planned"], ended.peak[space], space == own_space
            holds = peak <= plan and not (is_own and plan > budget * MIB)
            if is_own and config["method"] == "statevector" and peak > GIB:
                holds &= plan <= 1.1 * peak + 150 * MIB
            all_hold &= holds
            sizes = f"{budget if is_own else ''} | {plan // MIB} | {peak // MIB} | {(plan - peak) // MIB:+}"
            print(f"| {name} | {space} | {sizes} | {'yes' if holds else 'NO'} |", flush=True)
    return all_hold


def refusals(device: str) -> bool:
    def four_gibibytes() -> None:
        resource.setrlimit(resource.RLIMIT_AS, (4 * GIB, 4 * GIB))

    print("| State vector | Exit | Seconds |\n|---|--:|--:|")
    all_hold = True
    for qubits, before in [(40, None), (64, None), (1000, None), (29, four_gibibytes)]:
        config = generated("ghz", qubits, method="statevector", device="cpu" if before else device)
        ended = watch(config, None, before)
        all_hold &= ended.code == 3
        name = f"{qubits} qubits{' under `ulimit -v` of 4 GiB' if before else ''}"
        print(f"| {name} | {ended.code} | {ended.seconds:.2f} |")
    return all_hold


def ising(device: str) -> bool:
    """The example checks its own nine values against the published ones."""
    print(
        "| Kicked Ising, 127 qubits, exact | Exit | Seconds, command to exit | An angle |\n|---|--:|--:|--:|"
    )
    one = {
        "sweep": None,
        "parameters": {"theta": "pi/4"},
        "expect": {"magnetisation": {"values": [0.452803869173]}},
    }
    all_hold = True
    for angles, changes in [(1, one), (9, {})]:
        ended = watch({"extends": str(KICKED_ISING), "device": device} | changes, None)
        all_hold &= ended.code == 0
        print(f"| {angles} of 9 angles | {ended.code} | {ended.seconds:.2f} | {ended.seconds / angles:.2f} |")
    return all_hold


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("tables", nargs="*", default=["peaks", "refusals", "ising"])
    parser.add_argument("--device", choices=["cpu", "gpu"], default="cpu")
    parser.add_argument("--only", default="", help="of the peaks, just the runs whose name holds this")
    options = parser.parse_args()
    device = options.device
    tables = {
        "peaks": lambda: peaks(device, Nvml() if device == "gpu" else None, options.only),
        "refusals": lambda: refusals(device),
        "ising": lambda: ising(device),
    }
    all_hold = True
    for name in options.tables:
        all_hold &= tables[name]()
        print()
    return 0 if all_hold else 1


if __name__ == "__main__":
    sys.exit(main())
