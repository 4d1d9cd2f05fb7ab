"""The MPS on the CPU, beside Qiskit Aer and quimb, on random brickwork.

    python -m benchmarks.mps [first] [evolution] [shots] [scaling]

Each peer runs with each of its ways to split, and its best time stands. Fidelities are overlaps with one
reference at a larger cap.
"""

import argparse
import contextlib
import functools
import json
import os
import sys
from collections.abc import Callable
from concurrent.futures import BrokenExecutor, ProcessPoolExecutor
from multiprocessing import get_context
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

import flowsim
from benchmarks.memory import generated, watch
from benchmarks.mps_common import (
    best_of,
    brickwork,
    evolve,
    mps_engine,
    overlap,
    print_header,
    print_row,
    textbook_gates,
)
from flowsim.circuit.operations import Circuit
from flowsim.circuit.pauli import PauliString
from flowsim.devices.cpu import CpuDevice
from flowsim.records.text import MIB

THREADS = len(os.sched_getaffinity(0))
DEPTH_AND_REFERENCE_CAP = {32: (10, 128), 128: (11, 256)}
SHOTS = 10**5

Tensors = list[np.ndarray]


def aer_run(circuit: Circuit, cap: int, finish: Callable[[Any], Any], shots: int = 1, **options: Any) -> Any:
    from qiskit import QuantumCircuit
    from qiskit.circuit.library import UnitaryGate
    from qiskit_aer import AerSimulator

    program = QuantumCircuit(circuit.qubits)
    for gate in circuit.operations:
        program.append(UnitaryGate(gate.matrix, check_input=False), gate.qubits)
    finish(program)
    simulator = AerSimulator(
        method="matrix_product_state",
        matrix_product_state_max_bond_dimension=cap,
        enable_truncation=False,
        # Its estimate ignores the cap, and would refuse the run.
        max_memory_mb=1 << 40,
        **options,
    )
    return simulator.run(program, shots=shots, seed_simulator=0).result()


def aer_tensors(circuit: Circuit, cap: int, lapack: bool) -> Tensors:
    result = aer_run(circuit, cap, lambda program: program.save_matrix_product_state(), mps_lapack=lapack)
    gammas, lambdas = result.data()["matrix_product_state"]
    return [np.stack(pair, axis=1) * values for pair, values in zip(gammas, [*lambdas, 1], strict=True)]


def quimb_tensors(circuit: Circuit, cap: int, method: str, threads: int) -> Tensors:
    from quimb.tensor import CircuitMPS

    run = CircuitMPS(circuit.qubits, max_bond=cap, cutoff=1e-16, gate_opts={"method": method})
    with threadpool_limits(threads):
        for matrix, pair in textbook_gates(circuit):
            run.apply_gate_raw(matrix, pair)
    chain = run.psi
    chain.permute_arrays("lpr")
    first, *middle, last = chain.arrays
    return [first[None], *middle, last[..., None]]


def peers(cap: int) -> dict[str, Callable[[Circuit, int], Tensors]]:
    ways = {"Aer, LAPACK": functools.partial(aer_tensors, lapack=True)}
    if cap <= 32:
        # Its own SVD falls far behind as the cap grows.
        ways["Aer, its own SVD"] = functools.partial(aer_tensors, lapack=False)
    for method in ("svd", "svd:eig"):
        for threads in {1, THREADS}:
            ways[f"quimb, {method}, {threads} BLAS"] = functools.partial(
                quimb_tensors, method=method, threads=threads
            )
    return ways


def peer_in_process_of_its_own(name: str, cap: int, depth: int) -> tuple[float, Tensors] | None:
    """None if it crashes three times, as Aer's LAPACK split may."""
    for _ in range(3):
        with contextlib.suppress(BrokenExecutor), ProcessPoolExecutor(1, get_context("spawn")) as process:
            return process.submit(_time_peer, name, cap, depth).result()
    return None


def _time_peer(name: str, cap: int, depth: int) -> tuple[float, Tensors]:
    run = peers(cap)[name]
    run(brickwork(6, 6), 4)
    return best_of(3 if cap <= 32 else 1, functools.partial(run, brickwork(50, depth), cap))


def evolution(caps: list[int]) -> bool:
    device, agree = CpuDevice(THREADS), True
    print_header("50 qubits", "Cap", "Depth", "Seconds", "Fidelity", "flowsim is faster by")
    for cap in caps:
        depth, reference_cap = DEPTH_AND_REFERENCE_CAP[cap]
        circuit = brickwork(50, depth)
        reference = evolve(mps_engine(device, reference_cap), circuit).chain.tensors
        own_seconds, state = best_of(3, functools.partial(evolve, mps_engine(device, cap), circuit))
        own_fidelity = overlap(state.chain.tensors, reference)
        print_row("flowsim", cap, depth, f"{own_seconds:.2f}", f"{own_fidelity:.6f}", "")
        for name in peers(cap):
            if (ran := peer_in_process_of_its_own(name, cap, depth)) is None:
                print_row(name, cap, depth, "crashed", "", "")
                continue
            seconds, fidelity = ran[0], overlap(ran[1], reference)
            agree &= own_fidelity > 0.98 * fidelity and state.truncation.max_bond == cap
            print_row(name, cap, depth, f"{seconds:.2f}", f"{fidelity:.6f}", f"{seconds / own_seconds:.1f}×")
    return agree


def shots(peer_shots: int) -> bool:
    """Both times include the evolution. Each side's mean bits are held to flowsim's expectations."""
    qubits, cap = 100, 32
    circuit, engine = brickwork(qubits, 5), mps_engine(CpuDevice(THREADS), cap)
    rng, everyone = np.random.default_rng(0), list(range(qubits))
    own_seconds, drawn = best_of(2, lambda: evolve(engine, circuit).sample(everyone, SHOTS, rng))
    state = evolve(engine, circuit)
    exact = (1 - state.expectations([PauliString(z=1 << qubit) for qubit in everyone])) / 2
    agree = state.truncation.max_bond == cap and _is_near(drawn.bits(), drawn.weights, exact)
    print_header("100 qubits, bond 32", "Shots", "Seconds", "flowsim is faster by, a shot")
    print_row("flowsim", SHOTS, f"{own_seconds:.2f}", "")
    for algorithm in ("mps_probabilities", "mps_apply_measure"):
        # The second way is far slower, which a hundredth of the shots shows as well.
        count = peer_shots if algorithm == "mps_probabilities" else peer_shots // 100
        options = {"shots": count, "mps_sample_measure_algorithm": algorithm}
        run = functools.partial(aer_run, circuit, cap, lambda program: program.measure_all(), **options)
        seconds, result = best_of(1, run)
        counts = result.get_counts()
        bits = np.array([list(map(int, reversed(key))) for key in counts])
        agree &= _is_near(bits, np.array(list(counts.values())), exact)
        print_row(
            f"Aer, {algorithm}", count, f"{seconds:.2f}", f"{seconds / count / (own_seconds / SHOTS):.0f}×"
        )
    return agree


def _is_near(bits: np.ndarray, counts: np.ndarray, means: np.ndarray) -> bool:
    return bool(np.abs(counts @ bits / counts.sum() - means).max() < 5 * 0.5 / np.sqrt(counts.sum()))


def _aer_first(circuit: Circuit, cap: int, lapack: bool) -> tuple[float, float]:
    """Its imports are left out."""
    import qiskit_aer  # noqa: F401
    from qiskit.quantum_info import Pauli

    def finish(program: Any) -> None:
        program.save_expectation_value(Pauli("ZZ"), [24, 25])

    seconds, result = best_of(1, functools.partial(aer_run, circuit, cap, finish, mps_lapack=lapack))
    return seconds, result.data()["expectation_value"]


def first() -> bool:
    """The first point of a new process, as its results time it. Medians of five processes."""
    keys = {"method": "mps", "device": "cpu", "mps": {"max_bond": 32}, "seed": 0}
    config = generated("brickwork", 50, 10, outputs={"z": {"expectation": "Z24 Z25"}}, **keys)
    circuit, ours, theirs = flowsim.load(config).points[0].circuit, [], []
    for _ in range(5):
        point = json.loads(watch(config, None).stdout)["points"][0]
        ours.append((point["seconds"]["total"], point["outputs"]["z"]["value"]))
        runs = []
        for lapack in (False, True):
            with contextlib.suppress(BrokenExecutor), ProcessPoolExecutor(1, get_context("spawn")) as process:
                runs.append(process.submit(_aer_first, Circuit(50, circuit.operations), 32, lapack).result())
        theirs.append(min(runs))
    (own_seconds, own), (seconds, value) = np.median([ours, theirs], axis=1)
    print_header("50 qubits, cap 32, depth 10", "Aer, s", "flowsim, s", "Faster by", "Their difference")
    print_row(
        "First point",
        f"{seconds:.3f}",
        f"{own_seconds:.3f}",
        f"{seconds / own_seconds:.1f}×",
        f"{abs(own - value):.0e}",
    )
    return bool(abs(own - value) < 1e-3)


def scaling() -> bool:
    """Through `flowsim run`. The last columns leave out the fixed part: what a 10-qubit run takes."""
    print_header("Qubits, cap 32, depth 8", "Seconds", "Peak, MiB", "Plan, MiB", "ms a qubit", "KiB a qubit")
    outputs = {"z": {"expectation": {"mean": "Z"}}, "shots": {"counts": 20}}
    holds, fixed = True, None
    for qubits in (10, 100, 200, 500, 1000):
        config = generated(
            "brickwork", qubits, 8, method="mps", device="cpu", mps={"max_bond": 32}, outputs=outputs
        )
        ended = watch(config, None)
        point = json.loads(ended.stdout)["points"][0]
        seconds, peak, plan = (
            point["seconds"]["total"],
            ended.peak["host"],
            point["memory"]["host"]["planned"],
        )
        holds &= peak <= plan
        fixed = fixed or (qubits, seconds, peak)
        added = max(qubits - fixed[0], 1)
        each = f"{1e3 * (seconds - fixed[1]) / added:.1f}", (peak - fixed[2]) // added >> 10
        print_row(qubits, f"{seconds:.2f}", peak // MIB, plan // MIB, *each)
    return holds


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    # Scaling comes first: a child's resident size starts at its parent's.
    parser.add_argument("tables", nargs="*", default=["scaling", "first", "evolution", "shots"])
    parser.add_argument("--caps", type=int, nargs="+", default=[32, 128], choices=[32, 128])
    parser.add_argument("--peer-shots", type=int, default=SHOTS, help="fewer make for a quicker run")
    options = parser.parse_args()
    tables = {
        "evolution": lambda: evolution(options.caps),
        "shots": lambda: shots(options.peer_shots),
        "scaling": scaling,
        "first": first,
    }
    agree = True
    for name in options.tables:
        agree &= tables[name]()
        print()
    print("The answers agree." if agree else "THE ANSWERS DIFFER.")
    return 0 if agree else 1


if __name__ == "__main__":
    sys.exit(main())
