"""Moves amplitudes between shards, in place and a window at a time."""

from collections.abc import Iterator, Sequence

from flowsim.circuit.bits import mask_of, members_of
from flowsim.methods.statevector.backend import Indices
from flowsim.methods.statevector.mpi.layout import Exchange
from flowsim.methods.statevector.mpi.link import Link
from flowsim.methods.statevector.store import Store

_FACTOR_RANGE = 16
"""Amplitudes are scaled by no more than this between shards, so single precision keeps its range."""


class Meeting:
    """What ranks must know of each other's stores to trade: each has its own factor and order of slots."""

    def __init__(self, link: Link, store: Store, positions: Sequence[int]) -> None:
        store.give_slots(positions)
        self._rank = link.world.rank
        factors, self._slots_of = zip(*link.world.share((store.factor, store.slot_of)), strict=True)
        largest = max(factors, key=abs) or 1
        self._factors = [one if abs(one) * _FACTOR_RANGE > abs(largest) else largest for one in factors]
        _set_factor(store, self._factors[self._rank])

    def scale(self, partner: int) -> complex:
        """What turns the partner's amplitudes into this rank's."""
        theirs, own = self._factors[partner], self._factors[self._rank]
        return 1 if theirs == own else complex(theirs / own)

    def order(self, partner: int, positions: Sequence[int]) -> list[int]:
        """The same on both ranks, and such that a window takes whole runs of memory on both."""
        own, theirs = self._slots_of[self._rank], self._slots_of[partner]
        return sorted(positions, key=lambda position: (min(own[position], theirs[position]), position))


def windows(store: Store, positions: Sequence[int]) -> Iterator[tuple[Indices, Indices]]:
    """They cover every setting of these positions, the first changing fastest."""
    return store.windows([], [store.slot_of[position] for position in positions])


def _set_factor(store: Store, factor: complex) -> None:
    """The state stays the same."""
    if store.factor == 0:
        store.backend.device.clear(store.used)
    elif store.factor != factor:
        for rows, columns in store.windows([], store.other_slots([])):
            window = store.read(rows, columns)
            window *= store.factor / factor
            store.backend.write(store.buffer, rows, columns, window)
    store.factor = factor


def carry_out(exchange: Exchange, link: Link, store: Store) -> None:
    """With j qubits to trade, a rank keeps one of 2^j parts and trades each of the others with a partner."""
    if not exchange.bits:
        return
    meeting = Meeting(link, store, exchange.others + exchange.positions)
    for difference in range(1, 1 << len(exchange.bits)):
        partner = link.world.rank ^ mask_of(exchange.bits[pair] for pair in members_of(difference))
        pairs = zip(exchange.bits, exchange.positions, strict=True)
        part = store.mask(mask_of(position for bit, position in pairs if partner >> bit & 1))
        for rows, columns in windows(store, meeting.order(partner, exchange.others)):
            rows = rows + part
            window = link.trade(store.read(rows, columns), partner, meeting.scale(partner))
            store.backend.write(store.buffer, rows, columns, window)
