"""All that passes between ranks.

Every transfer begins with `agree`, and nothing in it can fail after that. A rank whose own work has failed
calls `confess` instead, which meets the others' next `agree`, so that all give up at the same place.
"""

import os
import pickle
import time
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from flowsim.codes import Code
from flowsim.errors import BudgetError, FlowsimError, RunError

Value = TypeVar("Value")

_PIECE_BYTES = 1 << 26
"""No message is longer, as MPI libraries before version 4 count in 32 bits."""
_EAGER_SECONDS, _NAP_SECONDS = 0.005, 0.001


class Abandoned(Exception):
    """Another rank failed. `error` is that of the lowest one."""

    def __init__(self, error: FlowsimError) -> None:
        self.error = error


class World:
    def __init__(self) -> None:
        # Importing it starts MPI.
        from mpi4py import MPI

        self.mpi, self._ranks = MPI, MPI.COMM_WORLD
        self.rank: int = self._ranks.rank
        self.size: int = self._ranks.size
        self.meetings = 0
        self.before_agreeing: Callable[[], int] = lambda: 0
        """May raise. The largest number that any rank returns goes to every rank's `after_agreeing`."""
        self.after_agreeing: Callable[[int], None] = lambda number: None

    def agree(self) -> None:
        """Wait for all ranks. Raises Abandoned if one has failed."""
        culprit, number = self._vote(False, self.before_agreeing())
        if culprit < self.size:
            raise Abandoned(self.broadcast(None, culprit))
        self.after_agreeing(number)

    def confess(self, fault: BaseException) -> None:
        """Tell the other ranks, wherever they are, that this one cannot go on."""
        self.broadcast(self._as_error(fault), self._vote(True, 0)[0])

    def _vote(self, has_failed: bool, number: int) -> tuple[int, int]:
        self.meetings += 1
        votes = np.array([self.rank if has_failed else self.size, -number])
        _wait(self._ranks.Iallreduce(self.mpi.IN_PLACE, votes, self.mpi.MIN), may_nap=True)
        return int(votes[0]), -int(votes[1])

    def _as_error(self, fault: BaseException) -> FlowsimError:
        if isinstance(fault, FlowsimError):
            finding = fault.diagnostics[0]
            message = f"on rank {self.rank}, {finding.message}"
            return type(fault).of(finding.code, message, finding.place, finding.help)
        if isinstance(fault, MemoryError):
            message = f"rank {self.rank} ran out of memory: {fault}".removesuffix(": ")
            advice = "another program may have taken it: run again when it is free, or set a lower `budget`"
            return BudgetError.of(Code.MEMORY, message, help=advice)
        message = f"rank {self.rank} failed with {type(fault).__name__}: {fault}"
        return RunError.of(Code.ENGINE, message, help="check that rank's node; the same command tries again")

    def broadcast(self, value: Any, source: int = 0) -> Any:
        """The source's value. It does not `agree` first: the others may wait here for as long as need be."""
        data = bytearray(pickle.dumps(value, pickle.HIGHEST_PROTOCOL) if self.rank == source else b"")
        size = np.array([len(data)])
        _wait(self._ranks.Ibcast(size, source), may_nap=True)
        data = data or bytearray(int(size[0]))
        for piece in _pieces(data):
            _wait(self._ranks.Ibcast(piece, source))
        return value if self.rank == source else pickle.loads(data)

    def share(self, value: Value) -> list[Value]:
        """Every rank's small value."""
        data, sizes = pickle.dumps(value), np.empty(self.size, np.int32)
        self.agree()
        _wait(self._ranks.Iallgather(own_size := np.array([len(data)], np.int32), sizes))
        joined = bytearray(int(sizes.sum()))
        _wait(self._ranks.Iallgatherv([data, int(own_size[0])], [joined, sizes]))
        return [
            pickle.loads(joined[end - size : end]) for size, end in zip(sizes, sizes.cumsum(), strict=True)
        ]

    def carry(self, array: NDArray[Any], source: int, target: int) -> None:
        """Copy the source's contiguous array into the target's. The other ranks pass any array."""
        self.agree()
        if source != target and self.rank in (source, target):
            for piece in _pieces(array):
                _wait(
                    self._ranks.Isend(piece, target)
                    if self.rank == source
                    else self._ranks.Irecv(piece, source)
                )

    def total(self, array: NDArray[Any]) -> NDArray[Any]:
        """On rank 0, the sum over all ranks of real or complex doubles. The array may be overwritten."""
        array = np.ascontiguousarray(array)
        self.agree()
        for piece in _pieces(array):
            doubles = [piece, self.mpi.DOUBLE]
            _wait(self._ranks.Ireduce(*((doubles, None) if self.rank else (self.mpi.IN_PLACE, doubles))))
        return array

    def swap(self, outgoing: int, incoming: int, size: int, partner: int) -> None:
        """Trade `size` bytes with a partner. They are given by address, as they may lie on a GPU."""
        self.agree()
        self.send_and_receive(outgoing, incoming, size, partner)

    def send_and_receive(self, outgoing: int, incoming: int, size: int, partner: int) -> None:
        """The same, where the ranks have agreed already."""
        memory = [
            [self.mpi.buffer.fromaddress(address, size), self.mpi.BYTE] for address in (incoming, outgoing)
        ]
        for request in (self._ranks.Irecv(memory[0], partner), self._ranks.Isend(memory[1], partner)):
            _wait(request)


def _pieces(data: bytearray | NDArray[Any]) -> list[NDArray[np.uint8]]:
    flat = np.frombuffer(data, np.uint8)
    return [flat[start : start + _PIECE_BYTES] for start in range(0, len(flat), _PIECE_BYTES)]


def _wait(request: Any, may_nap: bool = False) -> None:
    """MPI's own wait spins, and would take a core from the very rank that it waits for."""
    nap_from = time.monotonic() + _EAGER_SECONDS
    while not request.Test():
        if may_nap and time.monotonic() > nap_from:
            time.sleep(_NAP_SECONDS)
        else:
            os.sched_yield()
