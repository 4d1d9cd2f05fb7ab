"""What one network takes: its path and slices, the rows that go together, its memory and its time."""

import math
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from flowsim.methods.method import Target
from flowsim.methods.runner import Settings
from flowsim.methods.tensor_network.queries import Query
from flowsim.methods.tensor_network.schedule import Schedule, schedule_of
from flowsim.methods.tensor_network.search import Problem, searched, sliced
from flowsim.records.plan import Allocation, Space
from flowsim.records.text import MIB

WIDTH = {False: 26, True: 29}
"""On a CPU and on a GPU, unless the budget is smaller. A fixed width keeps the rounding alike everywhere."""
_ROWS_BYTES = {False: 128 * MIB, True: 2048 * MIB}
"""More rows at a time than fit this are no quicker."""
_SINGLE_BITS = 64
"""The probabilities of more bits may be too small for single precision."""
_CUTENSORNET_BYTES = 256 * MIB


class Contraction(NamedTuple):
    schedule: Schedule
    dtype: type[np.complexfloating]
    on_gpu: bool

    @classmethod
    def of(cls, query: Query, settings: Settings, on_gpu: bool) -> "Contraction":
        options, problem = settings.options, Problem.of(query.network.structure, query.rows)
        path, _ = searched(problem, options.path_seconds, on_gpu)
        schedule = schedule_of(problem.structure, sliced(problem, path, options.width, on_gpu), not on_gpu)
        is_single = settings.precision == "single" and query.bits <= _SINGLE_BITS
        return cls(schedule, np.complex64 if is_single else np.complex128, on_gpu)

    def bytes(self, rows: int, threads: int) -> int:
        return _peak(self.schedule, rows, threads) * np.dtype(self.dtype).itemsize

    def together(self, rows: int, room: int, threads: int) -> int:
        """How many rows are contracted at a time: one at least."""
        room = min(room, max(_ROWS_BYTES[self.on_gpu], 2 * self.bytes(1, threads)))
        while rows > 1 and self.bytes(rows, threads) > room:
            rows = 1 << (rows - 1).bit_length() - 1
        return rows

    def seconds(self, rows: int, together: int, target: Target) -> float:
        work, scale = self.schedule.work(together), np.dtype(self.dtype).itemsize / 16
        if gpu := target.gpu:
            moving = 3 * 16 * work.elements / gpu.bytes_per_second
            own = scale * (4 * work.multiplications / gpu.double_fma_per_second + moving) + 6e-5 * work.calls
        else:
            shared = (2.2e-10 * work.multiplications + 1.6e-9 * work.elements) / target.threads**0.85
            own = scale * shared + 1e-5 * work.calls
        return math.ceil(rows / together) * own + 6e-6 * len(self.schedule.structure.legs)


def workspace_row(size: int, settings: Settings, space: Space) -> Allocation:
    return Allocation(
        "contraction", space, size + _CUTENSORNET_BYTES * (settings.engine != "native"), scratch=True
    )


@lru_cache(4096)
def _peak(schedule: Schedule, rows: int, threads: int) -> int:
    return schedule.peak(rows, threads)
