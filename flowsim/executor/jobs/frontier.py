"""The branches that wait, the order in which they go on, and the merging of equal ones."""

from collections.abc import Callable, Hashable
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from flowsim.engines.protocol import State
from flowsim.executor.jobs.branch import Branch

_MERGE_WIDTH = 32
"""While no more than this many wait, branches advance side by side so that equal ones meet."""


class Frontier:
    """The order never depends on the memory at hand, so neither do the random draws."""

    def __init__(self, merges: bool) -> None:
        self.waiting: list[Branch] = []
        self._width = _MERGE_WIDTH if merges else 0

    def pop(self) -> Branch:
        """The branch that lags most or, when too many wait for that, the newest."""
        if len(self.waiting) > self._width:
            return self.waiting.pop()
        branch = min(self.waiting, key=lambda one: (one.step, -round(one.load, 12)))
        self.waiting.remove(branch)
        return branch

    def has_company(self, branch: Branch) -> bool:
        """Whether another branch waits at this one's Join, or may yet come to it."""
        return len(self.waiting) < self._width and any(one.step <= branch.step for one in self.waiting)

    def merge(self, branch: Branch, memory: Callable[[Branch], Hashable], distance: float) -> bool:
        """Add a branch's load to a waiting one with the same memory and state, if there is one."""
        assert branch.entries is not None
        for other in self.waiting:
            if other.step != branch.step or other.entries is None or memory(other) != memory(branch):
                continue
            phase = np.exp(1j * np.angle(np.vdot(other.entries, branch.entries)))
            if np.linalg.norm(branch.entries - phase * other.entries) <= distance:
                other.load += branch.load
                return True
        return False


def entries_of(state: State, qubits: int, mixed: bool) -> NDArray[Any]:
    """All the numbers of a small state."""
    return state.density_matrix(range(qubits)).ravel() if mixed else state.amplitudes(_all_bits(qubits))


@cache
def _all_bits(width: int) -> NDArray[np.uint8]:
    return (np.arange(1 << width)[:, None] >> np.arange(width) & 1).astype(np.uint8)
