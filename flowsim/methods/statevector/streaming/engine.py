"""The engine. It differs from the plain one in where its states lie, and in how it applies a block."""

import weakref
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple, cast

import numpy as np

from flowsim.circuit.bits import mask_of, members_of, subset_sums
from flowsim.circuit.expression import Values
from flowsim.circuit.modifiers import placed
from flowsim.circuit.operations import Block, Gate
from flowsim.devices.device import Array, Device
from flowsim.methods.runner import Settings
from flowsim.methods.statevector.backend import REAL_TYPE, Backend
from flowsim.methods.statevector.compile.schedule import with_slots_for
from flowsim.methods.statevector.engine import VectorEngine, VectorState, open_backend
from flowsim.methods.statevector.program import KEPT_GATES, structures_of
from flowsim.methods.statevector.store import Store
from flowsim.methods.statevector.streaming.legs import BUFFERS, CHUNKS, next_leg, run_bits

_KEPT_LEGS = 256


class _Route(NamedTuple):
    """One leg, from one order of the slots."""

    block: Block
    """On a chunk's own numbering or, with no `inner`, on the state's."""
    wanted: list[int]
    """The qubits that must have slots."""
    inner: list[int]
    rest: list[Gate]


class StreamedState(VectorState):
    _engine: "StreamedEngine"

    def apply(self, block: Block, values: Values) -> None:
        for _ in self.applying(block, values, None):
            pass

    def applying(self, block: Block, values: Values, start: Any) -> Iterator[Any]:
        """A position is the order of the slots before each leg so far, from which those legs follow."""
        routes, store, orders = (
            block.derived.setdefault((StreamedState, self._engine.chunk), {}),
            self.store,
            list[Any](),
        )
        gates, earlier = list(block.gates), list(start or ())
        while gates:
            orders.append(earlier[len(orders)] if len(orders) < len(earlier) else store.slots)
            if not (route := routes.get(key := tuple(orders))):
                route = self._route(gates, orders[-1])
                routes.update(
                    {key: route} if len(routes) < _KEPT_LEGS and len(block.gates) <= KEPT_GATES else {}
                )
            gates = route.rest
            if len(orders) > len(earlier):
                self._follow(route, values)
                yield orders.copy()

    def _route(self, gates: Sequence[Gate], slots: tuple[int, ...]) -> _Route:
        chunk, qubits = self._engine.chunk, self.store.qubits
        leg = next_leg(
            gates[:KEPT_GATES], mask_of(one for one in slots[: run_bits(chunk)] if one < qubits), chunk
        )
        rest = [*leg.rest, *gates[KEPT_GATES:]]
        if leg.qubits.bit_count() > chunk or qubits <= chunk:
            return _Route(Block(leg.gates), [], [], rest)
        spare = [
            qubit
            for qubit in dict.fromkeys([*slots, *range(qubits)])
            if qubit < qubits and not leg.qubits >> qubit & 1
        ]
        wanted = members_of(leg.qubits) + spare[: chunk - leg.qubits.bit_count()]
        grown = with_slots_for(wanted, slots, qubits)
        inner = sorted(grown.index(qubit) for qubit in wanted)
        numbers = {grown[slot]: number for number, slot in enumerate(inner)}
        return _Route(
            Block(
                cast(
                    tuple[Gate, ...],
                    placed(tuple(leg.gates), [numbers.get(qubit, -1) for qubit in range(qubits)]),
                )
            ),
            wanted,
            inner,
            rest,
        )

    def _follow(self, route: _Route, values: Values) -> None:
        if not route.inner:
            super().apply(route.block, values)
            return
        structures = list(structures_of(route.block))
        for structure in structures:
            self._will_drift(structure)
        self.store.give_slots(route.wanted)
        self._engine.stream(self.store, route.inner, route.block, values)
        if all(structure.is_unitary for structure in structures):
            self._undo_drift(structures[-1])


class StreamedEngine(VectorEngine):
    state_type = StreamedState

    def __init__(self, backend: Backend, chunk: int, resident: int, repeats: int) -> None:
        super().__init__(backend, repeats)
        self.chunk, self._resident, self._buffers = chunk, resident, list[Array]()
        self._spanning: Callable[[], Array] = lambda: None

    @property
    def layout(self) -> str:
        return f"{super().layout} {self.chunk}"

    def _allocate(self, name: str, reals: int) -> Array:
        """One state at a time has its start on the GPU."""
        real = np.dtype(REAL_TYPE[self.backend.precision])
        if self._spanning() is not None or not self._resident:
            return self.backend.device.allocate_on_host(name, reals, real)
        if reals * real.itemsize <= self._resident:
            buffer = super()._allocate(name, reals)
        else:
            buffer = self.backend.device.allocate_on_host(name, reals, real, self._resident)
        self._spanning = weakref.ref(buffer)
        return buffer

    def state_on(self, store: Store, squared_norm: float | None = 1.0) -> StreamedState:
        return StreamedState(self, store, squared_norm)

    def stream(self, store: Store, inner: Sequence[int], block: Block, values: Values) -> None:
        """Every chunk meets the same gates, so all end with the same factor and the same order of slots."""
        backend, device = self.backend, self.backend.device
        while len(self._buffers) < BUFFERS:
            self._buffers.append(device.allocate(CHUNKS, 2 << self.chunk, REAL_TYPE[backend.precision]))
        run = next((at for at, slot in enumerate(inner) if slot != at), len(inner))
        runs, outer = 2 * subset_sums(inner[run:]), sorted(set(range(len(store.slots))) - set(inner))
        part = Store(backend, None, self.chunk, (), 1)

        def work(buffer: Array) -> None:
            part.buffer, part.slots, part.factor = buffer, tuple(range(self.chunk)), 1
            for structure in structures_of(block):
                self.programs.run(structure, part, values)

        chunks = ((runs + 2 * start).tolist() for start in subset_sums(outer))
        device.stream(store.buffer, chunks, 2 << run, self._buffers, work)
        moved = dict(zip(inner, (store.slots[inner[number]] for number in part.slots), strict=True))
        store.slots = tuple(moved.get(slot, qubit) for slot, qubit in enumerate(store.slots))
        store.factor *= part.factor

    def trim(self) -> None:
        super().trim()
        self._buffers = []


def open_engine(settings: Settings, device: Device) -> StreamedEngine:
    """Each kernel runs for several chunks, which makes compiling it pay sooner."""
    return StreamedEngine(
        open_backend(device, settings.precision), settings.chunk, settings.resident, 8 * settings.repeats
    )
