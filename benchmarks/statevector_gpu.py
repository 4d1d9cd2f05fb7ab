"""The GPU state vector beside cuStateVec.

    python -m benchmarks.statevector_gpu [deep] [sweep] [measure] [size] [--qubits N]

Needs CuPy, and the `custatevec-cu13` package for `deep` and `sweep`.
"""

import argparse
import contextlib
from statistics import mean, median

import numpy as np

from benchmarks import harness, limits
from benchmarks.circuits import DEEP, instance
from benchmarks.custatevec import FUSION_SIZES, Updater
from flowsim.circuit.operations import Block, Gate
from flowsim.circuit.pauli import PauliString
from flowsim.devices.gpu import GpuDevice
from flowsim.methods.statevector.engine import VectorEngine
from flowsim.records.settings import AMPLITUDE_BYTES
from flowsim.records.text import MIB

PRECISIONS = ("double", "single")
SWEEP_QUBITS, SWEEP_POINTS = 22, 200


def _best_fusion(peer: Updater, name: str, qubits: int) -> int | None:
    circuit = instance(name, qubits)
    peer.evolve(circuit, None)
    return min(FUSION_SIZES, key=lambda size: peer.evolve(circuit, size))


def _against_peer(
    engine: VectorEngine, peer: Updater, name: str, qubits: int, draws: range, every: int = 1
) -> tuple[list[float], list[tuple[float, float]]]:
    """Our times, with new numbers for each run, and the peer's on each `every`-th. Nothing may compile."""
    compilations, fusion = engine.backend.compiler.compilations, _best_fusion(peer, name, qubits)
    block, ours, theirs = Block(instance(name, qubits).gates), [], []
    for draw in draws:
        circuit = instance(name, qubits, draw)
        seconds, answer = harness.evolve(engine, harness.block_for(circuit, block), circuit)
        ours.append(seconds)
        if draw % every == 0:
            theirs.append(peer.evolve(circuit, fusion))
            harness.check_equal(name, answer, peer.compared_amplitudes(), engine.backend.precision, qubits)
    if engine.backend.compiler.compilations != compilations:
        raise SystemExit(f"{name}: new angles compiled a kernel")
    return ours, theirs


def _compile(engine: VectorEngine, name: str, qubits: int) -> float:
    before, circuit = engine.compile_seconds, instance(name, qubits)
    harness.evolve(engine, Block(circuit.gates), circuit)
    return engine.compile_seconds - before


def deep(device: GpuDevice, qubits: int) -> None:
    for precision in PRECISIONS:
        trip, rows = limits.trip_seconds(device, qubits, precision), []
        with contextlib.closing(Updater(qubits, precision)) as peer:
            for name in DEEP:
                with harness.warm_engine(device, precision, qubits) as engine:
                    circuit = instance(name, qubits)
                    unseen, first = harness.evolve(engine, Block(circuit.gates), circuit)
                with harness.warm_engine(device, precision, qubits, harness.ALWAYS_SPECIALISE) as engine:
                    compiling = _compile(engine, name, qubits)
                    ours, peers = _against_peer(engine, peer, name, qubits, range(2, -1, -1))
                    seen, theirs = median(ours), median(whole for whole, _ in peers)
                    harness.check_equal(name, first, peer.compared_amplitudes(), precision, qubits)
                    limit, work = limits.limit_seconds(engine, qubits, trip), limits.work_of(engine, qubits)
                times = seen, theirs / seen, seen / limit, unseen, theirs / unseen, unseen / limit
                rows.append([name, theirs, *times, work[0], round(work[1]), compiling])
        header = "circuit, cuStateVec (s), seen (s), ×, ÷ limit, never seen (s), ×, ÷ limit"
        header += ", trips, multiply-adds, compile (s)"
        title = f"{qubits} qubits, {precision}; a trip takes {trip * 1e3:.1f} ms; cuStateVec {peer.version}"
        harness.print_table(title, header.split(", "), rows, ratios=(3, 6))


def sweep(device: GpuDevice, _: int) -> None:
    """The engine picks its tier as a run would: with an empty cache, then with the circuit's kernels in it.

    Its first point's scheduling is counted both times.
    """
    qubits, precision, points, rows = SWEEP_QUBITS, "double", range(SWEEP_POINTS), []
    trip = limits.trip_seconds(device, qubits, precision)
    with contextlib.closing(Updater(qubits, precision)) as peer:
        for name in DEEP:
            with harness.warm_engine(device, precision, qubits, SWEEP_POINTS) as engine:
                unseen, peers = _against_peer(engine, peer, name, qubits, points, every=10)
            with harness.warm_engine(device, precision, qubits, harness.ALWAYS_SPECIALISE) as engine:
                _compile(engine, name, qubits)
            with harness.warm_engine(device, precision, qubits, SWEEP_POINTS) as engine:
                seen, _ = _against_peer(engine, peer, name, qubits, points, every=SWEEP_POINTS)
                limit = limits.limit_seconds(engine, qubits, trip) * 1e3
            theirs, applying = np.median(peers, axis=0) * 1e3
            times = mean(unseen) * 1e3, mean(seen) * 1e3
            rows.append([name, theirs, applying, *(x for ms in times for x in (ms, theirs / ms, ms / limit))])
    header = "circuit, cuStateVec (ms), without queueing, never seen (ms), ×, ÷ limit, seen (ms), ×, ÷ limit"
    title = f"A point of {SWEEP_POINTS}, {qubits} qubits, {precision}"
    harness.print_table(title, header.split(", "), rows, ratios=(4, 7))


def _measure(engine: VectorEngine, qubits: int) -> list[float]:
    """On a product state, whose expectations and bit means have closed forms."""
    rng = np.random.default_rng(0)
    tilts, turns = rng.uniform(0.8, 2.3, (2, qubits))
    state = engine.start(qubits)
    state.apply(Block(Gate("u", (qubit,), (tilts[qubit], turns[qubit], 0.0)) for qubit in range(qubits)), {})
    bloch = {"X": np.sin(tilts) * np.cos(turns), "Y": np.sin(tilts) * np.sin(turns), "Z": np.cos(tilts)}
    strings = []
    for _ in range(10):
        flips = sum(1 << int(qubit) for qubit in rng.choice(qubits, 3, replace=False))
        signs = [sum(1 << int(qubit) for qubit in rng.choice(qubits, 3, replace=False)) for _ in range(10)]
        strings += [PauliString(flips, mask) for mask in signs]
    expected = [np.prod([bloch[letter][qubit] for qubit, letter in string.factors()]) for string in strings]
    np.testing.assert_allclose(state.expectations(strings), expected, atol=1e-5)
    shots = state.sample(range(qubits), 10**6, rng)
    np.testing.assert_allclose(shots.weights @ shots.bits() / 1e6, (1 - bloch["Z"]) / 2, atol=2.5e-3)
    works = lambda: state.sample(range(qubits), 10**6, rng), lambda: state.expectations(strings)
    return [median(harness.timed(work) for _ in range(3)) for work in works]


def measure(device: GpuDevice, qubits: int) -> None:
    rows = []
    for precision in PRECISIONS:
        trip = limits.trip_seconds(device, qubits, precision)
        with harness.warm_engine(device, precision, qubits) as engine:
            shots, terms = _measure(engine, qubits)
        rows.append([precision, trip * 1e3, shots * 1e3, shots / trip, terms * 1e3, terms / trip])
    header = "precision", "a trip (ms)", "10^6 shots (ms)", "trips", "100 terms in 10 patterns (ms)", "trips"
    harness.print_table(f"Reading {qubits} qubits", header, rows)


def _largest(engine: VectorEngine, qubits: int) -> list[object]:
    """A GHZ state, then a deep circuit and its inverse on top of it."""
    ghz = Block([Gate("h", (0,)), *(Gate("cx", (qubit, qubit + 1)) for qubit in range(qubits - 1))])
    circuit, state, everything = instance("ansatz", qubits), engine.start(qubits), (1 << qubits) - 1
    blocks = ghz, Block(circuit.gates), Block(circuit.gates).inverse
    seconds = harness.timed(lambda: ([state.apply(block, circuit.values) for block in blocks], engine.wait()))
    parities = state.expectations([PauliString(everything, 0), PauliString(0, 1 | 1 << qubits - 1)])
    shots = state.sample(range(qubits), 10**6, np.random.default_rng(0))
    counts = dict(zip(shots.packed.view(np.int64).ravel().tolist(), shots.weights.tolist(), strict=True))
    if abs(parities - 1).max() > 1e-4 or counts.keys() != {0, everything} or abs(counts[0] - 500_000) > 2500:
        raise SystemExit(
            f"{qubits} qubits: the GHZ state did not come back: {parities}, {len(counts)} outcomes"
        )
    free, total = engine.backend.device.xp.cuda.Device().mem_info
    extra = total - free - (AMPLITUDE_BYTES[engine.backend.precision] << qubits)
    return [seconds, float(abs(parities - 1).max()), extra // MIB]


def size(device: GpuDevice, _: int) -> None:
    rows = []
    for precision, qubits in (("double", 32), ("single", 33)):
        with harness.warm_engine(device, precision, qubits) as engine:
            rows.append([qubits, precision, *_largest(engine, qubits)])
    header = "qubits", "precision", "evolve (s)", "error", "on the card besides the state (MiB)"
    harness.print_table(
        "A GHZ state, the ansatz and its inverse, 10^6 shots and two expectations", header, rows
    )


def main() -> None:
    tables = {table.__name__: table for table in (size, deep, sweep, measure)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tables", nargs="*", default=list(tables))
    parser.add_argument("--qubits", type=int, default=30)
    arguments = parser.parse_args()
    device = harness.first_gpu()
    with harness.empty_kernel_cache():
        for name in arguments.tables:
            tables[name](device, arguments.qubits)


if __name__ == "__main__":
    main()
