"""Ground states, exact evolution and correlation matrices, beside quimb, TeNPy and SciPy.

    python -m benchmarks.hamiltonians [dmrg] [evolve] [correlations] [gpu]

flowsim's times are those of a whole `flowsim.evaluate`. A peer's is the better of one thread and all.
PennyLane holds autoray at a version with which quimb's DMRG fails, so run `pip install -U autoray` first.
"""

import argparse
import functools
import logging
import os
import tempfile
import time
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
from threadpoolctl import threadpool_limits

import flowsim
from benchmarks.harness import print_table
from benchmarks.mps_common import best_of

THREADS = len(os.sched_getaffinity(0))
SITES, WITHIN = 100, 1e-8
SUMS = {
    "Ising": [{"sum": "-Z(i) Z(j)", "over": "chain"}, {"sum": "-X(i)", "over": "all"}],
    "Heisenberg": [{"sum": "(X(i) X(j) + Y(i) Y(j) + Z(i) Z(j))/4", "over": "chain"}],
}
ENERGIES = {"Ising": -126.961876739681, "Heisenberg": -44.127739893217}
CAPS = {"Ising": (8, 12, 24), "Heisenberg": (16, 32, 64, 112)}
"""The peers' ramps. The last is about the least that reaches the accuracy, and is flowsim's cap too."""


def require(is_met: bool, what: str) -> None:
    if not is_met:
        raise SystemExit(f"{what}: the answers differ")


def ground_config(model: str, sites: int, cap: int | None, **keys: object) -> dict:
    return {
        "observables": {"H": SUMS[model]},
        "circuit": {"qubits": sites, "initial_state": {"ground_state": "H"}, "gates": []},
        "outputs": {"energy": {"expectation": "H"}},
        "method": "mps",
        "mps": {"max_bond": cap},
        "device": "cpu",
    } | keys


def quimb_sweeps(model: str) -> Iterator[float]:
    """The energy after each pass along the chain."""
    import quimb.tensor as qt

    mpo = qt.MPO_ham_ising(SITES, j=-4, bx=2) if model == "Ising" else qt.MPO_ham_heis(SITES)
    caps = np.repeat(CAPS[model], 2)
    dmrg = qt.DMRG2(mpo, bond_dims=int(caps[0]))
    dmrg.opts["local_eig_tol"] = 1e-6 if model == "Ising" else 1e-3
    split = {"cutoff": 1e-14, "cutoff_mode": "sum2", "method": "svd"}
    for turn in range(40):
        cap = int(caps[min(turn, len(caps) - 1)])
        yield dmrg.sweep("RL"[turn % 2], canonize=not turn, max_bond=cap, **split)


def tenpy_sweeps(model: str, symmetric: bool) -> Iterator[float]:
    """The energy after each pass there and back."""
    from tenpy.algorithms.dmrg import TwoSiteDMRGEngine
    from tenpy.models.spins import SpinChain
    from tenpy.models.tf_ising import TFIChain
    from tenpy.networks.mps import MPS

    if model == "Ising":
        chain, cell = TFIChain({"L": SITES, "g": 1.0, "conserve": "parity" if symmetric else None}), ["up"]
    else:
        chain, cell = SpinChain({"L": SITES, "conserve": "Sz" if symmetric else None}), ["up", "down"]
    state = MPS.from_lat_product_state(chain.lat, [[one] for one in cell])
    options = {"trunc_params": {"svd_min": 1e-7}, "combine": True, "lanczos_params": {"N_max": 6}}
    engine = TwoSiteDMRGEngine(state, chain, options | {"mixer": False})
    for turn in range(20):
        engine.trunc_params["chi_max"] = CAPS[model][min(turn, len(CAPS[model]) - 1)]
        yield engine.run_iteration()[0]


def peer_seconds(sweeps: Callable[[], Iterator[float]], energy: float) -> tuple[float, float]:
    """Until a sweep changes the energy by less than the accuracy; and until it was first that near."""
    runs = []
    for threads in {1, THREADS}:
        with threadpool_limits(threads):
            start, before, near = time.perf_counter(), 0.0, None
            for found in sweeps():
                seconds = time.perf_counter() - start
                near = near or (seconds if abs(found - energy) < WITHIN else None)
                if near and abs(found - before) < WITHIN:
                    break
                before = found
        require(bool(near), "a peer's DMRG")
        runs.append((seconds, near))
    return min(runs)


def dmrg() -> None:
    rows = []
    flowsim.evaluate(ground_config("Ising", 8, 4))
    for model, energy in ENERGIES.items():
        peers = {
            "quimb": functools.partial(quimb_sweeps, model),
            "TeNPy": functools.partial(tenpy_sweeps, model, False),
            "TeNPy with symmetry": functools.partial(tenpy_sweeps, model, True),
        }
        for cap in (None, CAPS[model][-1]):
            config = ground_config(model, SITES, cap)
            own, found = best_of(1, functools.partial(flowsim.evaluate, config))
            miss = abs(found["energy"].value[0] - energy)
            require(miss < WITHIN, model)
            rows.append([model, f"flowsim, cap {cap or 'by default'}: off by {miss:.0e}", own, "", ""])
        for name, sweeps in peers.items():
            next(sweeps())
            seconds, near = peer_seconds(sweeps, energy)
            rows.append([model, name, seconds, near, seconds / own])
    print_table("DMRG of 100 sites", ["model", "by", "s", "first within 1e-8, s", "×"], rows)


def evolve(spins: int = 22) -> None:
    """SciPy is given its matrix."""
    from qiskit.quantum_info import SparsePauliOp
    from scipy.sparse.linalg import expm_multiply

    terms = {
        "Ising": [("ZZ", [k, k + 1], -1) for k in range(spins - 1)] + [("X", [k], -1) for k in range(spins)],
        "Heisenberg": [(2 * letter, [k, k + 1], 0.25) for k in range(spins - 1) for letter in "XYZ"],
    }
    rows, start = [], np.zeros(1 << spins, complex)
    start[int("01" * (spins // 2), 2)] = 1
    for model, own_terms in terms.items():
        config = {
            "observables": {"H": SUMS[model]},
            "circuit": {
                "qubits": spins,
                "gates": [{"x": f"0..{spins - 1} by 2"}, {"evolve": "H", "time": 1}],
            },
            "outputs": {"psi": {"state": True}},
            "method": "statevector",
            "device": "cpu",
        }
        own, found = best_of(2, functools.partial(flowsim.evaluate, config))
        matrix = SparsePauliOp.from_sparse_list(own_terms, spins).to_matrix(sparse=True)
        matrix.eliminate_zeros()
        matrix.data *= -1j
        seconds, vector = best_of(1, functools.partial(expm_multiply, matrix, start))
        miss = float(np.linalg.norm(vector - found["psi"].value[0]))
        require(miss < 1e-12, model)
        rows.append([model, seconds, own, seconds / own, miss])
    print_table(f"exp(-iH) on {spins} spins", ["model", "SciPy, s", "flowsim, s", "×", "distance"], rows)


def correlations() -> None:
    """flowsim's time includes reading the state from its file. TeNPy is given it in canonical form."""
    from tenpy.networks.mps import MPS
    from tenpy.networks.site import SpinHalfSite

    with tempfile.TemporaryDirectory() as folder:
        keys = {"method": "mps", "device": "cpu", "mps": {"max_bond": 64}}
        circuit = {"generator": "brickwork", "qubits": SITES, "depth": 12}
        archive = flowsim.run({"circuit": circuit, "outputs": {"psi": {"state": True}}} | keys, out=folder)
        path = Path(folder, archive.values("psi")[0])
        start = {"qubits": SITES, "initial_state": str(path), "gates": []}
        config = {"circuit": start, "outputs": {"zz": {"correlations": "ZZ"}}} | keys
        own, found = best_of(3, functools.partial(flowsim.evaluate, config))
        with np.load(path) as saved:
            tensors, order = [saved[f"tensor_{k}"].transpose(1, 0, 2) for k in range(SITES)], saved["qubits"]
    state = MPS.from_Bflat([SpinHalfSite(None)] * SITES, tensors, form=None, unit_cell_width=SITES)
    state.canonical_form()
    runs = []
    for threads in {1, THREADS}:
        with threadpool_limits(threads):
            runs.append(best_of(1, lambda: state.correlation_function("Sigmaz", "Sigmaz", hermitian=True)))
    seconds, matrix = min(runs, key=lambda run: run[0])
    miss = float(np.abs(found["zz"].value[0][np.ix_(order, order)] - matrix).max())
    require(miss < 1e-10 and max(state.chi) == 64, "correlations")
    rows = [[seconds, own, seconds / own, miss]]
    print_table("ZZ of 100 sites at bond 64", ["TeNPy, s", "flowsim, s", "×", "difference"], rows)


def gpu() -> None:
    """With no cutoff, so that the cap is reached."""
    runs = []
    for device in ("gpu", "cpu"):
        flowsim.evaluate(ground_config("Heisenberg", 16, 64, device=device))
        config = ground_config("Heisenberg", SITES, None, device=device, mps={"max_bond": 512, "cutoff": 0})
        seconds, found = best_of(1, functools.partial(flowsim.evaluate, config))
        require(abs(found["energy"].value[0] - ENERGIES["Heisenberg"]) < 1e-10, device)
        runs.append(seconds)
    print_table("DMRG at bond 512", ["GPU, s", f"{THREADS} cores, s", "×"], [[*runs, runs[1] / runs[0]]])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("tables", nargs="*", default=["dmrg", "evolve", "correlations"])
    tables = {table.__name__: table for table in (dmrg, evolve, correlations, gpu)}
    warnings.simplefilter("ignore")
    logging.disable(logging.WARNING)
    for name in parser.parse_args().tables:
        tables[name]()


if __name__ == "__main__":
    main()
