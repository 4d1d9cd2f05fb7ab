"""What a ground state, an evolution and states to compare with add to an MPS's memory and time."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import lru_cache

import numpy as np

from flowsim.circuit.flow import flow_of
from flowsim.circuit.operations import Circuit
from flowsim.circuit.pauli import PauliSum
from flowsim.methods.method import Target
from flowsim.methods.mps import sizes
from flowsim.methods.mps.hamiltonians.mpo import MpoOutline, on_sites, outline_of
from flowsim.methods.mps.ordering import gates_like, ordering_of
from flowsim.methods.stateful.hamiltonian import terms_of
from flowsim.records.plan import Allocation

_USUAL_BOND = 80
"""No bound holds for a ground state's bonds, so its search is timed for this one."""
_MULTISTART_SWEEPS = 60
"""What the starts come to, where several are compared."""
_GATE_BYTES, _STAGES = 1500, 32
_SPLITS_A_STEP, _STEP_SIZE = 13, 0.25
"""For each pair of neighbours; and a step's time times the sum of the coefficients for each qubit."""


@lru_cache(16)
def _outline(circuit: Circuit) -> MpoOutline:
    assert circuit.ground_state
    strings, site_of = (
        terms_of(circuit.ground_state.hamiltonian).strings,
        np.argsort(ordering_of(circuit).qubits),
    )
    return outline_of(on_sites(strings, site_of.tolist()), circuit.qubits)


def hamiltonian_rows(
    circuit: Circuit, bonds: Sequence[int], checking: Sequence[int], tensors: int, target: Target
) -> Iterator[Allocation]:
    on_gpu, evolutions = bool(target.gpu), flow_of(circuit).evolutions
    if circuit.ground_state:
        yield Allocation("ground state", target.space, tensors)
        # The run that checks the fidelity searches again, beside the state that it checks.
        for lifetime, own in (("load", bonds), ("check", checking)):
            rows = [
                *sizes.mpo(_outline(circuit), circuit.qubits, on_gpu),
                *sizes.dmrg(own or [1], _outline(circuit), on_gpu, True),
            ]
            yield from (replace(row, lifetime=lifetime) for row in rows if own)
    if evolutions:
        growth = max(1.0, max(checking, default=0) / max(bonds)) ** 2
        yield Allocation("trial steps", target.space, int(2 * tensors * growth))
        terms = max(len(one.hamiltonian.strings) for one in evolutions)
        yield Allocation("splitting's gates", "host", terms * _STAGES * _GATE_BYTES)


def likely_bond(circuit: Circuit) -> float:
    """Entanglement grows about as fast as a qubit turns."""
    turns = sum(one.size for one in flow_of(circuit).evolutions) / circuit.qubits
    return (10 if circuit.ground_state else 5) * 2 ** min(turns / 1.5, 24)


def evolution_splits(circuit: Circuit) -> float:
    """For each bond."""
    total = 0.0
    for hamiltonian, steps in _steps(circuit).items():
        trips = sum(2 * (max(gate.qubits) - min(gate.qubits)) - 1 for gate in gates_like(hamiltonian))
        total += steps * _SPLITS_A_STEP * min(trips, 4 * len(gates_like(hamiltonian))) / circuit.qubits
    return total


def _steps(circuit: Circuit) -> Counter[PauliSum]:
    steps = Counter[PauliSum]()
    for one in flow_of(circuit).evolutions:
        steps[one.hamiltonian] += math.ceil(one.size / circuit.qubits / _STEP_SIZE)
    return steps


def dmrg_seconds(circuit: Circuit, bonds: Sequence[int], target: Target) -> float:
    if not circuit.ground_state:
        return 0.0
    outline, sides = _outline(circuit), np.minimum(bonds, _USUAL_BOND).astype(np.float64)
    products = (
        float(((outline.width + 6) * sides**3 + outline.width**2 * sides**2).sum()) * outline.element_bytes**2
    )
    call, product = (3e-3, 1e-13) if target.gpu else (5e-4, 1.7e-10 / target.threads**0.5)
    sweeps = 16 + _MULTISTART_SWEEPS * outline.is_long_range
    return sweeps * call * len(bonds) + product * products
