"""Routes and what a rank makes of each gate, with no MPI."""

from itertools import combinations

import numpy as np
import pytest

import flowsim
from flowsim.circuit.bits import mask_of, members_of
from flowsim.circuit.gates import GATES
from flowsim.circuit.operations import PAULI_ROTATION, UNITARY, Gate
from flowsim.methods.statevector.mpi.gates import moved_qubits, restricted
from flowsim.methods.statevector.mpi.layout import Layout
from flowsim.methods.statevector.mpi.routing import LEG_GATES, route
from tests import oracle


def gates_of(generator, qubits, **depth):
    circuit = flowsim.load({"circuit": {"generator": generator, "qubits": qubits, **depth}}).points[0].circuit
    return [operation for operation in circuit.operations if isinstance(operation, Gate)]


def exchanges(gates, qubits, ranks):
    return [leg.exchange for leg in route(gates, Layout.first(qubits, ranks)).legs if leg.exchange.bits]


def every_kind_of_gate(rng):
    for spec in GATES.values():
        yield Gate(spec.name, tuple(range(spec.qubits)), tuple(rng.uniform(-3, 3, len(spec.params))))
    for letters in ("Z", "ZZ", "XZ", "ZYZ", "ZZZ", "ZZX"):
        yield Gate(PAULI_ROTATION, tuple(range(len(letters))), (0.8,), paulis=letters)
    blocks = np.kron(oracle.random_unitary(2, rng), np.diag([1, 0])) + np.kron(np.eye(2), np.diag([0, 1j]))
    yield Gate(UNITARY, (0, 1), matrix=blocks)
    yield Gate(UNITARY, (0,), matrix=np.diag([0, 1.5 + 0j]))


def test_every_gate_on_every_rank_does_what_the_whole_gate_does_there():
    rng = np.random.default_rng(0)
    for plain in every_kind_of_gate(rng):
        width = len(plain.qubits) + 2
        vector = rng.normal(size=2 << width).view(complex)
        for gate in (plain, plain._replace(controls=(width - 2,), anticontrols=(width - 1,), inverse=True)):
            expected, still = (
                oracle.final_state(width, [gate], start=vector),
                ~moved_qubits(gate) % (1 << width),
            )
            for spread in (still, *(1 << qubit for qubit in members_of(still))):
                for ones in {index & spread for index in range(1 << width)}:
                    parts = list(restricted(gate, spread, ones))
                    assert not any(mask_of(part.support) & spread for part in parts)
                    own = np.arange(1 << width) & spread == ones
                    found = oracle.final_state(width, parts, start=vector)
                    np.testing.assert_allclose(found[own], expected[own], atol=1e-13, err_msg=str(gate))


def fewest_exchanges(gates, qubits, bits):
    """By trying every choice of spread qubits at every exchange."""
    masks = [(moved_qubits(gate), mask_of(gate.support)) for gate in gates]

    def left(pending, spread):
        moved, read = 0, spread
        for turn in pending:
            moves, support = masks[turn]
            if moves & read or support & moved:
                moved, read = moved | moves, read | support
                yield turn

    states, count = {tuple(range(len(gates)))}, -1
    while () not in states:
        choices = [mask_of(chosen) for chosen in combinations(range(qubits), bits)]
        states, count = {tuple(left(state, spread)) for state in states for spread in choices}, count + 1
    return count


@pytest.mark.parametrize(
    ("generator", "depth", "bits"),
    [("quantum_volume", 14, 1), ("quantum_volume", 10, 2), ("brickwork", 30, 1)],
)
def test_looking_ahead_comes_within_one_of_the_fewest_exchanges(generator, depth, bits):
    gates = gates_of(generator, 12, depth=depth)
    assert 2 <= len(exchanges(gates, 12, 1 << bits)) <= fewest_exchanges(gates, 12, bits) + 1


def test_a_fourier_transform_or_a_round_of_qaoa_takes_one_exchange():
    assert len(exchanges(gates_of("qft", 40), 40, 256)) == 1
    qaoa = [Gate("h", (qubit,)) for qubit in range(20)]
    qaoa += [Gate("rzz", pair, (0.3,)) for pair in combinations(range(20), 2)]
    qaoa += [Gate("rx", (qubit,), (0.2,)) for qubit in range(20)]
    assert [exchange.amplitudes for exchange in exchanges(qaoa, 20, 4)] == [3 << 16]


def test_idle_qubits_are_the_ones_spread_and_a_long_block_comes_in_legs():
    gates = [Gate("cx", (qubit, qubit + 1)) for _ in range(500) for qubit in range(2, 15)]
    legs, end = route([Gate("h", (2,)), *gates], Layout.first(16, 4))
    assert set(end.spread) == {0, 1} and not any(leg.exchange.bits for leg in legs)
    assert max(len(leg.gates) for leg in legs) == LEG_GATES
    assert sum(len(leg.gates) for leg in legs) == len(gates) + 1
