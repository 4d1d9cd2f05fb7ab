"""Pauli strings on shards. Those that flip the same spread qubits share one look at one partner's shard.

The partner's amplitudes pass by a window at a time, so reading changes no layout and holds no second shard.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from flowsim.circuit.bits import members_of, parity_signs
from flowsim.circuit.pauli import PauliString
from flowsim.devices.device import Array
from flowsim.methods.statevector.backend import Indices
from flowsim.methods.statevector.mpi.exchange import Meeting, windows
from flowsim.methods.statevector.mpi.layout import Layout
from flowsim.methods.statevector.mpi.link import Link
from flowsim.methods.statevector.store import Store

_BATCH = 64


class Group(NamedTuple):
    """Strings that flip the same spread qubits: each is its phase times a string over positions."""

    numbers: list[int]
    strings: list[PauliString]
    phases: list[complex]


def groups(strings: Sequence[PauliString], layout: Layout, rank: int) -> dict[int, Group]:
    """By the bits in which the ket's rank differs from this one, the bra's.

    Strings that flip a qubit which is 0 in both are left out, as they lead to an orthogonal state.
    """
    found = {0: Group([], [], [])}
    ones, spread = layout.ones(rank), layout.spread_mask
    for number, (x, z) in enumerate(strings):
        if not x & ~layout.touched:
            group = found.setdefault(layout.bits(x), Group([], [], []))
            group.numbers.append(number)
            group.strings.append(PauliString(layout.positions(x), layout.positions(z)))
            turns = (x & z & spread).bit_count() + 2 * (z & (ones ^ x & spread)).bit_count()
            group.phases.append(1j ** (turns % 4))
    return found


class _Meet(NamedTuple):
    """A window of the partner's ket, and some strings that send it to the same place of this rank's store."""

    window: Array
    rows: Indices
    columns: Indices
    numbers: list[int]
    row_signs: Array
    """A row for each string, with its phase."""
    column_signs: Array


def _meets(link: Link, layout: Layout, crossing: dict[int, Group], ket: Store, own: Store) -> Iterator[_Meet]:
    """The windows are in units of the ket's factor on this rank."""
    positions, xp = members_of(layout.positions(layout.touched)), ket.backend.device.xp
    meeting = Meeting(link, ket, positions)
    own.give_slots(positions)
    for difference, group in crossing.items():
        partner = link.world.rank ^ difference
        order, batches = meeting.order(partner, positions), list(_batches(group, own))
        for sent, (rows, columns) in zip(windows(ket, order), windows(own, order), strict=True):
            window = link.trade(ket.read(*sent), partner, meeting.scale(partner))
            for flip, numbers, signs, phases in batches:
                row_signs = xp.asarray(parity_signs(rows, signs) * phases[:, None])
                column_signs = xp.asarray(parity_signs(columns, signs) + 0j)
                yield _Meet(window, rows ^ flip, columns, numbers, row_signs, column_signs)


def _batches(group: Group, store: Store) -> Iterator[tuple[int, list[int], Indices, NDArray[np.complex128]]]:
    by_flip: dict[int, list[tuple[int, int, complex]]] = {}
    for number, (x, z), phase in zip(*group, strict=True):
        by_flip.setdefault(x, []).append((number, store.mask(z), phase * 1j ** ((x & z).bit_count() % 4)))
    for x, rows in by_flip.items():
        for start in range(0, len(rows), _BATCH):
            numbers, signs, phases = zip(*rows[start : start + _BATCH], strict=True)
            yield store.mask(x), list(numbers), np.array(signs, np.int64), np.array(phases, np.complex128)


def add_overlaps(
    values: NDArray[np.complex128],
    link: Link,
    layout: Layout,
    crossing: dict[int, Group],
    bra: Store,
    ket: Store,
) -> None:
    """Add this rank's part of each <bra| P |ket>."""
    for meet in _meets(link, layout, crossing, ket, bra) if crossing else ():
        products = bra.read(meet.rows, meet.columns)
        bra.backend.device.xp.conjugate(products, out=products)
        products *= meet.window
        sums = ((meet.column_signs @ products.T) * meet.row_signs).sum(axis=1)
        values[meet.numbers] += bra.backend.device.to_host(sums) * (bra.factor.conjugate() * ket.factor)


def add_products(
    total: Store, link: Link, layout: Layout, crossing: dict[int, Group], ket: Store, weights: Sequence[float]
) -> None:
    """Add each string times its weight times the ket. The total's factor must not be 0."""
    coefficients = np.asarray(weights)
    for meet in _meets(link, layout, crossing, ket, total) if crossing else ():
        scales = total.backend.device.xp.asarray(coefficients[meet.numbers] * (ket.factor / total.factor))
        window = (meet.row_signs.T * scales) @ meet.column_signs
        window *= meet.window
        window += total.read(meet.rows, meet.columns)
        total.backend.write(total.buffer, meet.rows, meet.columns, window)
