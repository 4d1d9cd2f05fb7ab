from pathlib import Path

from flowsim.circuit.expression import Bits
from flowsim.circuit.flow import flow_of
from flowsim.circuit.operations import Circuit, Gate, If, Measure, Reset, Snapshot, Store, While

H, X = Gate("h", (0,)), Gate("x", (1,))


def flow(*operations, **fields):
    return flow_of(Circuit(3, operations, bits=3, **fields))


def test_a_measurement_is_final_if_only_other_qubits_go_on():
    found = flow(H, Measure(0, 2), X, Measure(1, 0), Measure(0, 1))
    assert (found.body, found.final, found.is_mixture()) == ((H, X), {0: 1, 1: 0, 2: 0}, False)


def test_a_measurement_stays_if_its_qubit_is_used_or_its_bit_is_read():
    assert flow(H, Measure(0, 0), H).collapses == 1
    assert flow(H, Measure(0, 0), If(Bits((0,)), (X,))).final == {}


def test_the_last_write_to_a_bit_wins():
    assert flow(H, Measure(0, 0), Measure(1, 0)).final == {0: 1}
    assert flow(H, Measure(0, 0), Store((0,), 1)).final == {}
    assert flow(H, Measure(0, 0), Measure(1, 0), X).final == {}


def test_a_write_under_a_condition_keeps_the_earlier_measurement():
    assert Measure(0, 0) in flow(H, Measure(0, 0), If(Bits((1,)), (Measure(1, 0),))).body


def test_only_the_reset_of_a_qubit_at_zero_is_dropped():
    assert flow(Reset(0), H, Reset(1), Reset(0)).body == (H, Reset(0))
    assert flow(Reset(0), initial_state=Path("state.npy")).is_mixture()


def test_a_snapshot_is_mixed_once_a_collapse_can_come_before_it():
    loop = While(Bits((0,)), (Snapshot("turn"), H, Measure(0, 0)))
    found = flow(H, Snapshot("early"), loop, Snapshot("late"))
    assert found.mixed_snapshots == {"turn", "late"}
