"""The host's processors."""

import numpy as np
from numpy.typing import NDArray

from flowsim.devices.device import Array, Device
from flowsim.devices.ledger import Ledger

_ALIGNMENT = 64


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
