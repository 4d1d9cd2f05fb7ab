"""Scratch memory: one buffer that grows inside the budget, and the sizes that libraries ask of it."""

import math
import threading
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from flowsim.codes import Code
from flowsim.devices.device import Array, Device
from flowsim.devices.ledger import Ledger
from flowsim.errors import RunError
from flowsim.records.text import GIB, KIB, format_bytes

ALIGNMENT = 256
NAME = "the MPS workspace"

_SMALL_BYTES = 256 * KIB


class WorkspaceRequest(NamedTuple):
    """The workspace that a library asks for."""

    device: int = 0
    host: int = 0


class _Lane(threading.local):
    """The part of the buffer that one thread takes its temporaries from."""

    buffer: Array | None = None
    used = 0


class Workspace:
    """Hands out temporaries: from the buffer inside a lane, and one by one from the ledger outside."""

    def __init__(self, device: Device) -> None:
        self.device = device
        self.requests: dict[Hashable, WorkspaceRequest] = {}
        self.size = 0
        self._buffer: Array | None = None
        self._lane = _Lane()
        self._lock = threading.Lock()

    def request(
        self, shape: Hashable, problem_bytes: int, query: Callable[[], WorkspaceRequest]
    ) -> WorkspaceRequest:
        """A library's answer for this very shape: a smaller problem may need more than a larger one."""
        if shape not in self.requests:
            answer = query()
            if min(answer) < 0 or max(answer) > 16 * GIB + 1000 * problem_bytes:
                raise RunError.of(
                    Code.ENGINE,
                    f"a library asked for {format_bytes(max(answer))} of workspace to split "
                    f"{format_bytes(problem_bytes)} ({shape}), which cannot be right",
                    help="please report this as a bug; another `mps.svd` or `engine` may avoid it",
                )
            self.requests[shape] = answer
        return self.requests[shape]

    def room(self, set_aside: int = 0) -> int:
        """The most scratch that there can be, if `set_aside` bytes are still to go to tensors."""
        ledger = self.device.ledger
        return self.size + min(ledger.room(scratch=True), ledger.room() - set_aside)

    def reserve(self, size: int, at_most: int) -> None:
        """Make the buffer hold `size` bytes. A larger one is kept unless it passes `at_most`."""
        if not size <= self.size <= at_most:
            self.release()
            self._buffer = self.device.allocate(NAME, size, np.uint8, scratch=True)
            self.size = size

    def release(self) -> None:
        self._buffer, self.size = None, 0

    @contextmanager
    def lane(self, index: int, size: int) -> Iterator[None]:
        """Let this thread use the buffer's `index`th stretch of `size` bytes."""
        assert self._buffer is not None
        self._lane.buffer, self._lane.used = self._buffer[index * size : (index + 1) * size], 0
        try:
            yield
        finally:
            self._lane.buffer = None

    @contextmanager
    def scope(self) -> Iterator[None]:
        """What is taken from a lane inside the block is free again after it."""
        used = self._lane.used
        try:
            yield
        finally:
            self._lane.used = used

    def empty(self, shape: tuple[int, ...], dtype: DTypeLike = np.complex128) -> Array:
        """A temporary with no set contents."""
        size, lane = math.prod(shape) * np.dtype(dtype).itemsize, self._lane
        if lane.buffer is None:
            self._give_way(size)
            return self.device.allocate(NAME, shape, dtype, scratch=True)
        start, lane.used = lane.used, lane.used + aligned(size)
        assert lane.used <= lane.buffer.size, "a split took more workspace than it had declared"
        return lane.buffer[start : start + size].view(dtype).reshape(shape)

    def lasting(self, shape: tuple[int, ...], dtype: DTypeLike) -> Array:
        """An array for a state to keep."""
        with self._lock:
            if self._lane.buffer is None and self.size > self.device.ledger.room():
                self.release()
            return self.device.allocate("the MPS tensors", shape, dtype)

    @contextmanager
    def borrowed(self, size: int, ledger: Ledger | None = None) -> Iterator[None]:
        """Count what a library allocates by itself during the block."""
        if self._lane.buffer is None:
            self._give_way(size)
        with self._lock:
            claim = (ledger or self.device.ledger).claim(NAME, size, scratch=True)
        try:
            yield
        finally:
            with self._lock:
                claim.release()

    def _give_way(self, size: int) -> None:
        """Drop the idle buffer, so that it and a large temporary never add up."""
        if size > _SMALL_BYTES or size > self.device.ledger.room(scratch=True):
            self.release()


def aligned(size: int) -> int:
    return -(-size // ALIGNMENT) * ALIGNMENT
