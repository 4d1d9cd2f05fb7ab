"""The host's processors."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray

from flowsim.devices.device import Array, Device
from flowsim.devices.ledger import Ledger

_ALIGNMENT = 64
_Result = TypeVar("_Result")


class CpuDevice(Device):
    def __init__(self, threads: int = 1, ledger: Ledger | None = None) -> None:
        self.name, self.xp, self.gpu = "cpu", np, None
        self.threads = threads
        self.ledger = self.host_ledger = ledger or Ledger("host")

    def _bytes(self, size: int) -> Array:
        padded = np.empty(size + _ALIGNMENT, np.uint8)
        start = -padded.ctypes.data % _ALIGNMENT
        return padded[start : start + size]

    def to_host(self, array: Array) -> NDArray[np.generic]:
        return np.asarray(array)

    def wait(self) -> None:
        """Nothing runs in the background on the CPU."""


class Team:
    """The calling thread, and others that start when first needed."""

    def __init__(self, threads: int, enter_thread: Callable[[], None] | None = None) -> None:
        self.threads = threads
        self._pool = ThreadPoolExecutor(max(threads - 1, 1), "flowsim", enter_thread)

    def run(self, members: int, work: Callable[[int], _Result]) -> list[_Result]:
        """What `work` gives for each member's number."""
        others = [self._pool.submit(work, member) for member in range(1, members)]
        try:
            own = work(0)
        finally:
            # An interrupt must not free a buffer that other threads still write to.
            theirs = [other.result() for other in others]
        return [own, *theirs]

    def split(self, count: int, parts: int, work: Callable[[int, int], _Result]) -> list[_Result]:
        """What `work(start, stop)` gives for up to so many ranges, which together cover `range(count)`."""
        members = min(self.threads, count, parts) or 1
        return self.run(
            members, lambda member: work(count * member // members, count * (member + 1) // members)
        )

    def close(self) -> None:
        self._pool.shutdown()
