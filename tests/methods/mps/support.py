"""Circuits, and ways to run them as an MPS and to read the result back."""

import numpy as np

from flowsim.circuit.operations import UNITARY, Block, Circuit, Gate
from flowsim.devices.ledger import Ledger
from tests import oracle
from tests.methods.support import engine_of


class WatchedLedger(Ledger):
    scratch_peak = 0

    def claim(self, name, size, scratch=False):
        claim = super().claim(name, size, scratch)
        self.scratch_peak = max(self.scratch_peak, self.scratch_held)
        return claim


def limit(device, memory=None, workspace=None):
    device.ledger = WatchedLedger(device.ledger.space, memory, workspace)
    if device.gpu is None:
        device.host_ledger = device.ledger
    return device.ledger


def engine_on(device, **settings):
    return engine_of("mps", device, **settings)


def evolved(device, qubits, gates, **settings):
    return evolved_by(engine_on(device, **settings), qubits, gates)


def evolved_by(engine, qubits, gates):
    state = engine.start(qubits)
    state.arrange(Circuit(qubits, tuple(gates)))
    state.apply(Block(gates), {})
    return state


def vector_of(state, qubits):
    return state.amplitudes(oracle.all_bits(qubits))


def fidelity(state, exact):
    return abs(np.vdot(exact, vector_of(state, exact.size.bit_length() - 1))) ** 2


def brickwork(qubits, depth, seed=0):
    rng = np.random.default_rng(seed)
    pairs = [(left, left + 1) for layer in range(depth) for left in range(layer % 2, qubits - 1, 2)]
    return [Gate(UNITARY, pair, matrix=oracle.random_unitary(4, rng)) for pair in pairs]


def trotter(qubits, steps, angle):
    """An Ising quench, whose Schmidt values fall through every scale."""
    bonds = [
        Gate("rzz", (left, left + 1), (angle,)) for start in (0, 1) for left in range(start, qubits - 1, 2)
    ]
    return [*(Gate("rx", (qubit,), (angle,)) for qubit in range(qubits)), *bonds] * steps


def ghz(qubits):
    return [Gate("h", (0,)), *(Gate("cx", (qubit, qubit + 1)) for qubit in range(qubits - 1))]


def swap_test(angles):
    """Qubit 0 compares two registers of one-qubit states, whose partners are far apart as written."""
    half = len(angles) // 2
    prepare = [Gate("ry", (1 + index,), (angle,)) for index, angle in enumerate(angles)]
    compare = [Gate("cswap", (0, 1 + index, 1 + half + index)) for index in range(half)]
    return [*prepare, Gate("h", (0,)), *compare, Gate("h", (0,))]
