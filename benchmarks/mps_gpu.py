"""The MPS on an NVIDIA GPU, on random brickwork.

    python -m benchmarks.mps_gpu [first] [large] [evolution] [lattice] [workspace]

first      What a run costs more when no kernel has been compiled yet.
large      128 qubits at bond 1024 under a budget, with the driver's own peak. Needs the card to itself.
evolution  64 qubits beside cuTensorNet's NetworkState, whose best driver stands.
lattice    The same on a grid of 6 × 8 qubits, where gates reach over five sites.
workspace  cuTensorNet's requests during a run of `engine: cuquantum` in which the bonds grow.
"""

import argparse
import functools
import itertools
import json
import os
import statistics
import sys
import tempfile
from typing import Any
from unittest import mock

from benchmarks.memory import Nvml, generated, watch
from benchmarks.mps_common import (
    best_of,
    brickwork,
    evolve,
    grid,
    in_order,
    mps_engine,
    overlap,
    print_header,
    print_row,
    textbook_gates,
)
from flowsim.circuit.operations import Circuit
from flowsim.devices.gpu import GpuDevice, find_gpus
from flowsim.devices.ledger import Ledger
from flowsim.records.text import GIB, MIB, format_bytes

DEPTH = {64: 14, 256: 16, 1024: 14}
OUTPUTS = {"z": {"expectation": "Z31 Z32"}, "shots": {"counts": 100}}


def run_on_gpu(qubits: int, depth: int, cap: int, nvml: Nvml | None = None, **keys: Any) -> tuple[Any, Any]:
    settings = {"method": "mps", "device": "gpu", "mps": {"max_bond": cap}, "outputs": OUTPUTS, **keys}
    ended = watch(generated("brickwork", qubits, depth, **settings), nvml)
    if ended.code:
        raise RuntimeError(f"flowsim exited with {ended.code}: {ended.stderr}")
    return ended, json.loads(ended.stdout)["points"][0]


def first() -> bool:
    print_header("64 qubits, cap 64", "Seconds, command to exit", "Of which compiling")
    with tempfile.TemporaryDirectory() as folder:
        caches = {
            name: f"{folder}/{name}" for name in ("CUPY_CACHE_DIR", "CUDA_CACHE_PATH", "FLOWSIM_CACHE_DIR")
        }
        with mock.patch.dict(os.environ, caches):
            runs = [run_on_gpu(64, DEPTH[64], 64) for _ in range(2)]
    for name, (ended, point) in zip(("Empty caches", "Again"), runs, strict=True):
        print_row(name, f"{ended.seconds:.2f}", f"{point['seconds']['compile']:.2f}")
    print_row("The first run's extra cost", f"{runs[0][0].seconds - runs[1][0].seconds:.2f}", "")
    return runs[0][1]["outputs"] == runs[1][1]["outputs"]


def large() -> bool:
    budget = {"device_memory": "8 GiB", "workspace": "2 GiB"}
    ended, point = run_on_gpu(128, 12, 1024, Nvml(), budget=budget)
    bond, seconds = point["truncation"]["max_bond"], point["seconds"]
    print(f"128 qubits, depth 12, bond {bond}, {budget}: {ended.seconds:.1f} s to exit, {seconds}\n")
    print_header("Memory", "Plan, MiB", "flowsim's peak", "Peak from outside")
    for space, use in point["memory"].items():
        print_row(space, use["planned"] // MIB, use["peak"] // MIB, ended.peak[space] // MIB)
    is_under = all(ended.peak[space] <= use["planned"] for space, use in point["memory"].items())
    return bond == 1024 and is_under and point["memory"]["device"]["planned"] <= 8 * GIB


def cutensornet_tensors(
    qubits: int, gates: list[tuple[Any, tuple[int, ...]]], cap: int, driver: str
) -> list[Any]:
    import cupy
    from cuquantum.tensornet.experimental import MPSConfig, NetworkState

    config = MPSConfig(max_extent=cap, algorithm=driver, gauge_option="simple", normalization="L2")
    with NetworkState((2,) * qubits, dtype="complex128", config=config) as state:
        for matrix, pair in gates:
            state.apply_tensor_operator(pair, matrix, unitary=True)
        leftmost, *middle, rightmost = map(cupy.array, state.compute_output_state())
        cupy.cuda.Device().synchronize()
    return [leftmost[None], *middle, rightmost[..., None]]


def peer(circuit: Circuit, cap: int, driver: str) -> tuple[float, list[Any]]:
    import cupy

    def on_device(source: Circuit) -> list[tuple[Any, tuple[int, ...]]]:
        return [(cupy.asarray(matrix), pair) for matrix, pair in textbook_gates(source)]

    cutensornet_tensors(12, on_device(brickwork(12, 8)), 32, driver)
    run = functools.partial(cutensornet_tensors, circuit.qubits, on_device(circuit), cap, driver)
    return best_of(2 if cap <= 64 else 1, run)


def evolution(caps: list[int], drivers: list[str]) -> bool:
    """Fidelities are overlaps with one reference at twice the cap, and must agree to a part in a thousand."""
    device, ratios, agree = GpuDevice(find_gpus()[0]), [], True
    columns = "Faster by", "Fidelity", "The peer's", "1 - their overlap"
    print_header("Cap", "Depth", "flowsim, s", *(f"{driver}, s" for driver in drivers), *columns)
    for cap in caps:
        circuit, engine, larger = (
            brickwork(64, DEPTH[cap]),
            mps_engine(device, cap),
            mps_engine(device, 2 * cap),
        )
        seconds, state = best_of(2, functools.partial(evolve, engine, circuit))
        runs = [peer(circuit, cap, driver) for driver in drivers]
        best_seconds, tensors = min(runs, key=lambda run: run[0])
        reference = evolve(larger, circuit).chain.tensors
        ours, theirs = overlap(state.chain.tensors, reference), overlap(tensors, reference)
        miss = abs(1 - overlap(state.chain.tensors, tensors))
        agree &= miss < 1e-3 and ours > theirs * (1 - 1e-3) and state.truncation.max_bond == cap
        ratios.append(best_seconds / seconds)
        times = (f"{run[0]:.2f}" for run in runs)
        figures = f"{ratios[-1]:.1f}×", f"{ours:.7g}", f"{theirs:.7g}", f"{miss:.0e}"
        print_row(cap, DEPTH[cap], f"{seconds:.3f}", *times, *figures)
        engine.close()
        larger.close()
    print(f"\nGeometric mean {statistics.geometric_mean(ratios):.1f}×, on {device.gpu.name}.")
    return agree


def lattice(caps: list[int], drivers: list[str]) -> bool:
    """The two route differently, so each is held to a reference at twice the cap."""
    device, circuit, agree = GpuDevice(find_gpus()[0]), grid(6, 8, 8), True
    columns = "Faster by", "Fidelity", "The peer's"
    print_header("Cap", "flowsim, s", *(f"{driver}, s" for driver in drivers), *columns)
    for cap in caps:
        engine, larger = mps_engine(device, cap), mps_engine(device, 2 * cap)
        seconds, state = best_of(2, functools.partial(evolve, engine, circuit))
        runs = [peer(circuit, cap, driver) for driver in drivers]
        best_seconds, tensors = min(runs, key=lambda run: run[0])
        reference = in_order(evolve(larger, circuit))
        ours, theirs = overlap(in_order(state), reference), overlap(tensors, reference)
        agree &= ours > theirs * (1 - 1e-2) and theirs > 0.9 and state.truncation.max_bond == cap
        times = (f"{run[0]:.2f}" for run in runs)
        print_row(
            cap, f"{seconds:.3f}", *times, f"{best_seconds / seconds:.1f}×", f"{ours:.7g}", f"{theirs:.7g}"
        )
        engine.close()
        larger.close()
    return agree


def workspace() -> bool:
    limit, cap, circuit = 256 * MIB, 100, brickwork(24, 12)
    device = GpuDevice(find_gpus()[0], ledger=Ledger("device", workspace_limit=limit))
    native = evolve(mps_engine(device, cap), circuit).chain.tensors
    print_header(
        "Driver", "Shapes", "Largest request", "A smaller shape that asks more", "1 - overlap with native"
    )
    agree, is_seen = True, False
    for driver in ("gesvd", "gesvdj", "gesvdp"):
        engine = mps_engine(device, cap, engine="cuquantum", svd=driver)
        miss = abs(1 - overlap(evolve(engine, circuit).chain.tensors, native))
        requests = engine.splitter.algebra.workspace.requests
        asked = {key[1:]: request.device for key, request in requests.items() if key[0] == driver}
        inversions = [
            (asked[small] / asked[big], f"{small}: {asked[small]:,} B, against {big}: {asked[big]:,} B")
            for small, big in itertools.permutations(asked, 2)
            if asked[small] > asked[big] > 0 and all(map(int.__le__, small, big))
        ]
        worst = max(inversions, default=(0, "none"))[1]
        print_row(driver, len(asked), format_bytes(max(asked.values())), worst, f"{miss:.0e}")
        agree, is_seen = agree and miss < 1e-8, is_seen or bool(inversions)
        engine.close()
    print(
        f"\nAll were served inside {format_bytes(limit)}; {'some' if is_seen else 'none'} were not monotonic."
    )
    return agree


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("tables", nargs="*", default=["first", "large", "evolution", "lattice", "workspace"])
    parser.add_argument("--caps", type=int, nargs="+", default=list(DEPTH), choices=list(DEPTH))
    parser.add_argument("--drivers", nargs="+", default=["gesvd", "gesvdj", "gesvdp"])
    options = parser.parse_args()
    tables = {
        "first": first,
        "large": large,
        "evolution": lambda: evolution(options.caps, options.drivers),
        "lattice": lambda: lattice([64, 128], options.drivers),
        "workspace": workspace,
    }
    holds = True
    for name in options.tables:
        holds &= tables[name]()
        print()
    print("All checks hold." if holds else "A CHECK MISSED.")
    return 0 if holds else 1


if __name__ == "__main__":
    sys.exit(main())
