"""What engines use of a CPU or a GPU."""

import math
import weakref
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from itertools import cycle
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import DTypeLike, NDArray

from flowsim.devices.ledger import Claim, Ledger
from flowsim.records.machine import Gpu
from flowsim.records.plan import Allocation

Array: TypeAlias = Any
"""A NumPy array on the CPU, a CuPy array on a GPU."""


class Device(ABC):
    """A place to hold and compute on arrays, with its ledgers. On the CPU the two ledgers are one."""

    name: str
    xp: Any
    """`numpy` or `cupy`."""
    gpu: Gpu | None
    threads: int
    ledger: Ledger
    host_ledger: Ledger

    def allocate(
        self, name: str, shape: int | tuple[int, ...], dtype: DTypeLike, scratch: bool = False
    ) -> Array:
        """An array with no set contents, counted in the ledger for as long as it or a view of it lives."""
        size = (shape if isinstance(shape, int) else math.prod(shape)) * np.dtype(dtype).itemsize
        claim = self.ledger.claim(name, size, scratch)
        return _claimed([claim], partial(self._bytes, size)).view(dtype).reshape(shape)

    def allocate_on_host(self, name: str, length: int, dtype: DTypeLike, resident: int = 0) -> Array:
        """The same, but in host memory that the device can reach, apart from its first `resident` bytes."""
        size = length * np.dtype(dtype).itemsize
        with ExitStack() as undo:
            claims = [
                undo.enter_context(self.ledger.claim(name, resident)),
                self.host_ledger.claim(name, size - resident),
            ]
            undo.pop_all()
        return _claimed(claims, partial(self._host_bytes, size, resident)).view(dtype)

    def _host_bytes(self, size: int, resident: int) -> Array:
        return self._bytes(size)

    def stream(
        self,
        array: Array,
        chunks: Iterable[Sequence[int]],
        run: int,
        buffers: Sequence[Array],
        work: Callable[[Array], None],
    ) -> None:
        """Gather each chunk of the array into a buffer, work on that, and put it back.

        A chunk is given by the starts of its runs, which are `run` elements long.
        """
        for starts, buffer in zip(chunks, cycle(buffers)):
            for start, row in zip(starts, buffer.reshape(-1, run), strict=True):
                row[:] = array[start : start + run]
            work(buffer)
            for start, row in zip(starts, buffer.reshape(-1, run), strict=True):
                array[start : start + run] = row

    @contextmanager
    def holding(self, *rows: Allocation) -> Iterator[None]:
        """Count buffers that a plan lists in the ledgers, while array code makes and uses them."""
        with ExitStack() as claims:
            for row in rows:
                ledger = self.host_ledger if row.space == "host" else self.ledger
                claims.enter_context(ledger.claim(row.name, row.bytes, row.scratch))
            yield

    @abstractmethod
    def _bytes(self, size: int) -> Array:
        """A new array of bytes, aligned for any vector."""

    def use(self) -> None:
        """Make it the device of the calling thread."""
        return

    def copy(self, source: Array, target: Array) -> None:
        """Copy a contiguous array to another of its size and type, however large they are."""
        target[...] = source

    def clear(self, array: Array) -> None:
        """Set a contiguous array to 0, however large it is."""
        array.fill(0)

    def address(self, array: Array) -> int:
        """Of its first element, for a kernel."""
        return int(array.ctypes.data)

    @abstractmethod
    def to_host(self, array: Array) -> NDArray[Any]:
        """The array itself on the CPU, a copy from a GPU."""

    @abstractmethod
    def wait(self) -> None:
        """Return once all work that was started has ended."""


def _claimed(claims: Sequence[Claim], allocate: Callable[[], Array]) -> Array:
    try:
        owner = allocate()
        weakref.finalize(owner if owner.base is None else owner.base, _release, claims)
    except BaseException:
        _release(claims)
        raise
    return owner


def _release(claims: Sequence[Claim]) -> None:
    for claim in claims:
        claim.release()
