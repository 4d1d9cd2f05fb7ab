"""What engines use of a CPU or a GPU."""

import math
import weakref
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import DTypeLike, NDArray

from flowsim.devices.ledger import Ledger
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
        try:
            owner = self._bytes(size)
        except MemoryError:
            claim.release()
            raise
        weakref.finalize(owner if owner.base is None else owner.base, claim.release)
        return owner.view(dtype).reshape(shape)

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
