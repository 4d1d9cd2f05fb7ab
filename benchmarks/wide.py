"""Contraction and PEPS on the kicked Ising circuit of 127 qubits, and on a Sycamore circuit.

    python -m benchmarks.wide [five] [nine] [twenty] [--sycamore FILE] [--device gpu]

Each flowsim time is a whole call or command, with an empty cache of paths. FILE is a circuit in qsim's
format, such as `circuit_n53_m10_s0_e0_pABCDCDAB.qsim` among cotengra's examples.
"""

import argparse
import functools
import itertools
import json
import pickle
import subprocess
import sys
import tempfile
import warnings
from pathlib import Path

import numpy as np

import flowsim
from benchmarks.harness import empty_kernel_cache, print_table
from benchmarks.kicked_ising import ANGLES, FIVE_STEPS, Z62_AT_9_STEPS, Z62_AT_20_STEPS, Observable
from benchmarks.mps_common import best_of
from flowsim.circuit.flow import flow_of

QUIMB_AMPLITUDE = """
import sys, cotengra, quimb.tensor
circuit = quimb.tensor.Circuit.from_qsim_file(sys.argv[1])
search = cotengra.ReusableHyperOptimizer(
    methods=["kahypar", "greedy"], max_time=float(sys.argv[2]), minimize="combo", reconf_opts={},
    slicing_opts={"target_size": 2**28}, progbar=False,
)
print(complex(circuit.amplitude("0" * circuit.N, optimize=search)))
"""
CUTENSORNET_AMPLITUDE = """
import pickle, sys, cupy
from cuquantum.tensornet import contract
with open(sys.argv[1], "rb") as file:
    tensors = pickle.load(file)
operands = [one for array, modes in tensors for one in (cupy.asarray(array), modes)]
print(complex(contract(*operands, [], optimize={"samples": int(sys.argv[2])})))
"""


def timed(config: dict, angles: object = None) -> tuple[float, object]:
    bindings = None if angles is None else {"theta": angles}
    return best_of(1, lambda: flowsim.evaluate(config, bindings, check=False)["o"])


def five(device: str) -> None:
    rows = []
    for name, observable in FIVE_STEPS.items():
        seconds, found = timed(observable.config(device=device), ANGLES)
        rows.append(
            [name, found.method, found.accuracy, seconds, float(np.abs(found.value - observable.exact).max())]
        )
    print_table(
        "Nine angles at 5 steps, under `auto`", ["observable", "by", "label", "s", "largest miss"], rows
    )


def nine(device: str) -> None:
    rows = []
    for method, keys in (("auto", {}), ("peps", {"tolerance": 1e-3})):
        config = Observable("Z62", 9).config(device=device, method=method)
        config["outputs"]["o"] |= keys
        seconds, found = timed(config, ANGLES)
        rows.append(
            [found.method, found.accuracy, seconds, float(np.abs(found.value - Z62_AT_9_STEPS).max())]
        )
    print_table("Z62 at 9 steps, nine angles", ["by", "label", "s", "largest miss"], rows)


def by_quimb(cap: int) -> float:
    """Its simple update, on the same light cone."""
    import quimb.tensor as qt

    from flowsim.methods.means import joint_cone
    from flowsim.methods.runner import Task

    point = flowsim.load(Observable("Z62", 20).config(0.6)).points[0]
    gates = joint_cone(Task(point.circuit, point.outputs))
    edges = {gate.support for gate in gates if len(gate.support) == 2}
    state, gauges = qt.TN_from_edges_rand(edges, D=1, phys_dim=2, dtype="complex128"), {}
    for site in state.sites:
        state[site].modify(data=np.eye(2, 1, dtype=complex).reshape(state[site].shape))
    for gate in gates:
        state.gate_simple_(
            gate.full_matrix(point.values), gate.support[::-1], gauges, max_bond=cap, cutoff=1e-14
        )
    state.gauge_all_simple_(max_iterations=3, gauges=gauges)
    return float(state.local_expectation_cluster(np.diag([1.0, -1.0]), (62,), gauges=gauges).real)


def twenty(device: str) -> None:
    rows = []
    for cap in (32, 48) if device == "cpu" else (64, 96, 128):
        seconds, found = timed(
            Observable("Z62", 20).config(0.6, device=device, method="peps", peps={"max_bond": cap})
        )
        theirs, value = best_of(1, functools.partial(by_quimb, cap)) if cap == 32 else (np.nan, np.nan)
        own = float(found.value[0])
        rows.append(
            [
                cap,
                f"{own:.5f}",
                own - Z62_AT_20_STEPS,
                float(found.error[0]),
                seconds,
                f"{value:.5f}",
                theirs,
                theirs / seconds,
            ]
        )
    header = ["cap", "value", "from the published one", "error", "s", "quimb's value", "quimb, s", "×"]
    print_table("Z62 at 20 steps and an angle of 0.6", header, rows)


def sycamore_config(path: Path) -> dict:
    zeros = "0" * int(path.read_text().split()[0])
    return {"circuit": {"file": str(path.absolute())}, "outputs": {"a": {"amplitudes": [zeros]}}}


def gate_tensors(path: Path) -> list[tuple[np.ndarray, list[int]]]:
    """Each with its modes. A qubit's gates in a row are multiplied together, and into its last tensor."""
    point = flowsim.load(sycamore_config(path)).points[0]
    zero, fresh = np.array([1, 0], complex), itertools.count(point.circuit.qubits)
    tensors = [(zero, [qubit]) for qubit in range(point.circuit.qubits)]
    ends = {qubit: (qubit, qubit) for qubit in range(point.circuit.qubits)}

    def absorb(qubit: int, matrix: np.ndarray) -> None:
        array, modes = tensors[number := ends[qubit][0]]
        axis = modes.index(ends[qubit][1])
        array = np.tensordot(array, matrix, (axis, -1))
        tensors[number] = array, modes[:axis] + modes[axis + 1 :] + [modes[axis]] * (matrix.ndim - 1)

    for gate in (one for one in flow_of(point.circuit).body if one.support):
        if len(qubits := gate.support[::-1]) == 1:
            absorb(qubits[0], gate.full_matrix(point.values))
            continue
        modes = [next(fresh) for _ in qubits]
        tensors.append(
            (gate.full_matrix(point.values).reshape(2, 2, 2, 2), [*modes, *(ends[one][1] for one in qubits)])
        )
        ends |= {qubit: (len(tensors) - 1, mode) for qubit, mode in zip(qubits, modes, strict=True)}
    for qubit in ends:
        absorb(qubit, zero)
    return [(np.array(array, order="C"), modes) for array, modes in tensors]


def sycamore(path: Path, device: str) -> None:
    """A peer gets the better of two searches, and cuTensorNet its tensors. Their global phases differ."""

    def command(*words: object) -> tuple[float, str]:
        """A short search may leave a path that takes hours, so a command is given up after two minutes."""
        line = ["timeout", "120", sys.executable, *map(str, words)]
        seconds, ended = best_of(1, functools.partial(subprocess.run, line, capture_output=True, text=True))
        if ended.returncode not in (0, 124):
            raise SystemExit(ended.stderr)
        return seconds, ended.stdout

    rows = []
    for engine in ("native", "cuquantum") if device != "cpu" else ("native",):
        with tempfile.TemporaryDirectory() as folder, empty_kernel_cache():
            (config := Path(folder, "c.yaml")).write_text(
                json.dumps(sycamore_config(path) | {"device": device, "engine": engine})
            )
            seconds, text = command("-m", "flowsim", "run", config, "--json", "--out", Path(folder, "run"))
        (parts,) = json.loads(text)["points"][0]["outputs"]["a"]["value"].values()
        rows.append([f"flowsim, {engine}", seconds, size := abs(complex(*parts))])
    with tempfile.NamedTemporaryFile() as file:
        Path(file.name).write_bytes(pickle.dumps(gate_tensors(path)))
        peers = (
            {f"quimb, {search} s of search": (QUIMB_AMPLITUDE, path, search) for search in (2, 8)}
            if device == "cpu"
            else {
                f"cuTensorNet, {count} samples": (CUTENSORNET_AMPLITUDE, file.name, count)
                for count in (0, 16)
            }
        )
        for name, words in peers.items():
            seconds, text = command("-c", *words)
            rows.append([name, seconds, abs(complex(text or "nan"))])
    if any(abs(row[2] - size) > 1e-8 * size for row in rows):
        raise SystemExit(f"the amplitudes differ: {rows}")
    print_table("One amplitude, from command to exit", ["by", "s", "its size"], rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("tables", nargs="*")
    parser.add_argument("--sycamore", type=Path)
    parser.add_argument("--device", default="cpu")
    options, tables = parser.parse_args(), {table.__name__: table for table in (five, nine, twenty)}
    warnings.simplefilter("ignore")
    with empty_kernel_cache():
        for name in options.tables or ([] if options.sycamore else tables):
            tables[name](options.device)
    if options.sycamore:
        sycamore(options.sycamore, options.device)


if __name__ == "__main__":
    main()
