"""What a rank will send, found by routing the circuit as a run would."""

from collections.abc import Iterable, Iterator
from functools import lru_cache
from typing import NamedTuple

from flowsim.circuit.operations import Channel, Circuit, Gate, Measure, Operation, Reset, Snapshot, walk
from flowsim.circuit.requests import Entropy, Expectation, Request
from flowsim.engines.bits import mask_of
from flowsim.engines.distributed.layout import Exchange, Layout
from flowsim.engines.distributed.routing import route


class Traffic(NamedTuple):
    """For one pass through the circuit as it is written: each condition taken, each loop once, no error."""

    exchanges: int
    amplitudes: int
    """That one rank sends."""


@lru_cache(16)
def traffic_of(circuit: Circuit, requests: tuple[Request, ...], ranks: int) -> Traffic:
    layout, sizes = Layout.first(circuit.qubits, ranks), list[int]()
    if circuit.initial_state:
        layout = layout.touching((1 << circuit.qubits) - 1)
    for gates, stop in _blocks(circuit, {request.at for request in requests}):
        legs, layout = route(gates, layout)
        sizes += _sizes(leg.exchange for leg in legs)
        if isinstance(stop, Measure | Reset):
            sizes += _sizes([layout.gathering(1 << stop.qubit)[1]]) * 2
        else:
            at = stop and stop.name
            sizes += (size for one in requests if one.at == at for size in _reading(one, layout))
    return Traffic(len(sizes), sum(sizes))


def _sizes(exchanges: Iterable[Exchange]) -> list[int]:
    return [exchange.amplitudes for exchange in exchanges if exchange.bits]


def _reading(request: Request, layout: Layout) -> list[int]:
    if isinstance(request, Entropy):
        return _sizes([layout.gathering(layout.smaller_side(mask_of(request.qubits)))[1]]) * 2
    if not isinstance(request, Expectation):
        return []
    flips = {string.x for observable in request.observables for string in observable.strings}
    partners = {flip & layout.spread_mask for flip in flips if not flip & ~layout.touched} - {0}
    return [1 << layout.positions(layout.touched).bit_count()] * len(partners)


def _blocks(
    circuit: Circuit, moments: set[str | None]
) -> Iterator[tuple[list[Gate], Measure | Reset | Snapshot | None]]:
    """Runs of gates, each with what ends it. A measurement or reset ends one only if a gate follows it."""
    operations: list[Operation] = list(walk(circuit.operations))
    last_use = {
        qubit: turn for turn, one in enumerate(operations) if type(one) is Gate for qubit in one.support
    }
    is_dynamic = not all(isinstance(one, Gate | Channel | Measure | Reset | Snapshot) for one in operations)
    last_gate = max(last_use.values(), default=0)
    gates: list[Gate] = []
    for turn, one in enumerate(operations):
        if isinstance(one, Gate):
            gates.append(one)
        elif (
            isinstance(one, Reset)
            or (isinstance(one, Measure) and turn < (last_gate if is_dynamic else last_use.get(one.qubit, 0)))
            or (isinstance(one, Snapshot) and one.name in moments)
        ):
            yield gates, one
            gates = []
    yield gates, None
