"""Many shots that have parted from each other, finished on the CPU's lanes at one product a shot and a site.

A right-isometric site has A0 A0^H + A1 A1^H = 1, so one basis of its left bond makes both terms diagonal.
In that basis a bit's chance is a weighted norm of the shot's vector, and only the product for the bit that
was drawn is needed.
"""

from collections.abc import Mapping
from typing import NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from flowsim.circuit.gates import Matrix
from flowsim.devices.ledger import Claim
from flowsim.methods.mps import sizes
from flowsim.methods.mps.algebra.base import Indices, Reals
from flowsim.methods.mps.chain import Chain

Packed: TypeAlias = NDArray[np.uint8]

_LEAST_PATHS = 64
_RESCALE_EVERY = 8
"""Sites between normalisations. A vector's weight falls by the chance of each bit that it draws."""


class Batch(NamedTuple):
    """Shots at one site: vectors on its left bond, each with its number of shots and their packed bits."""

    site: int
    vectors: Matrix
    shots: Indices
    labels: Packed
    rng: np.random.Generator


class _Site(NamedTuple):
    entry: Matrix
    """From the chain's basis of the left bond to the diagonal one."""
    tensor: Matrix
    """Indexed by bit, left and right."""
    chances: Reals
    """Of 0 and of 1, for the real and the imaginary part of each element of a vector."""


class Finisher:
    """Takes batches, and holds a turned copy of the sites of `columns` once it has had one."""

    def __init__(self, chain: Chain, columns: Mapping[int, int | None], shots: int) -> None:
        self._chain, self._columns, self._shots, self._last = chain, columns, shots, max(columns)
        self._bond = max(map(chain.bond, range(min(columns), self._last + 2)))
        self._is_worthwhile = (
            not chain.algebra.on_gpu
            and self._bond <= sizes.batched_sampling_bond(shots)
            and sizes.turned_bytes(self._bond, len(columns)) <= sizes.MOST_TURNED_BYTES
        )
        self._sites: dict[int, _Site] = {}
        self._waiting: list[Batch] = []
        self._claim: Claim | None = None

    def takes(self, shots: Indices) -> bool:
        """Whether there are many paths, with so few shots on each that sharing saves little."""
        return self._is_worthwhile and len(shots) >= _LEAST_PATHS and shots.sum() <= 2 * len(shots)

    def add(self, batch: Batch) -> list[Packed]:
        """As `finish` once enough batches wait, and nothing until then."""
        if self._claim is None:
            device = self._chain.algebra.device
            size = sizes.batched_sampling_bytes(self._shots, self._bond, len(self._columns), device.threads)
            self._claim = device.ledger.claim("sampling", size)
        self._waiting.append(batch)
        return self.finish() if len(self._waiting) == sizes.SAMPLING_BATCHES else []

    def finish(self) -> list[Packed]:
        """The bits of each waiting batch, a row a shot. Each has its own stream, whatever its lane."""
        batches, self._waiting = self._waiting, []
        if not batches:
            return []
        self._turn(min(batch.site for batch in batches))
        ended = [batch.labels.repeat(batch.shots, axis=0) for batch in batches]

        def work(_: int, number: int) -> None:
            site, vectors, shots, _labels, rng = batches[number]
            paths, step = np.arange(len(shots)).repeat(shots), sizes.sampling_rows(self._bond)
            for rows in np.array_split(np.arange(len(paths)), -(-len(paths) // step)):
                self._read(site, vectors[paths[rows]], ended[number], rows, rng)

        lanes = self._chain.algebra.lanes
        lanes.share(range(len(batches)), work, min(lanes.most, len(batches), sizes.SAMPLING_LANES))
        return ended

    def close(self) -> None:
        if self._claim:
            self._claim.release()

    def _turn(self, first: int) -> None:
        """From right to left. The rows are made orthonormal anew, as single precision leaves them rough."""
        for site in range(min(self._sites, default=self._last + 1) - 1, first - 1, -1):
            tensor = self._chain.tensors[site].astype(np.complex128)
            if site < self._last:
                tensor = tensor @ self._sites[site + 1].entry
            columns, triangle = np.linalg.qr(tensor.reshape(len(tensor), -1).T)
            rows = columns.T.reshape(len(triangle), 2, -1).transpose(1, 0, 2)
            basis = np.linalg.eigh(rows[0] @ rows[0].conj().T).eigenvectors
            turned = basis.conj().T @ rows
            chances = (abs(turned) ** 2).sum(axis=2).T.repeat(2, axis=0)
            self._sites[site] = _Site(triangle.T @ basis, turned, chances)

    def _read(
        self, first: int, start: Matrix, labels: Packed, rows: Indices, rng: np.random.Generator
    ) -> None:
        """Draw the remaining bits of these rows of `labels`, from their vectors at site `first`."""
        count, entry = len(rows), self._sites[first].entry
        own, spare = np.empty((2, count * self._bond), np.complex128)
        vectors = np.matmul(start, entry, out=_front(own, count, entry.shape[1]))
        for site in range(first, self._last + 1):
            _, tensor, chances = self._sites[site]
            grouped = _front(spare, *vectors.shape)
            zero, one = (np.square(vectors.view(np.float64), out=grouped.view(np.float64)) @ chances).T
            whole = zero + one
            is_one = rng.random(count) * whole >= zero
            zeros, moved = count - np.count_nonzero(is_one), np.argsort(is_one, kind="stable")
            if site % _RESCALE_EVERY == 0:
                vectors *= whole[:, None] ** -0.5
            np.take(vectors, moved, axis=0, out=grouped, mode="clip")
            rows, vectors = rows[moved], _front(own, count, tensor.shape[2])
            np.matmul(grouped[:zeros], tensor[0], out=vectors[:zeros])
            np.matmul(grouped[zeros:], tensor[1], out=vectors[zeros:])
            if (column := self._columns[site]) is not None:
                labels[rows[zeros:], column >> 3] |= 1 << (column & 7)


def _front(buffer: Matrix, *shape: int) -> Matrix:
    return buffer[: shape[0] * shape[1]].reshape(shape)
