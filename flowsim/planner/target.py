"""A device of a machine, with the limits that a budget leaves on it."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

from flowsim.config.point import Budget, Share
from flowsim.devices.limits import Limit
from flowsim.records.machine import Gpu, Machine
from flowsim.records.plan import Allocation, Space, peak_bytes


class Shortfall(NamedTuple):
    """A limit that some allocations pass."""

    what: str
    need: int
    limit: Limit


@dataclass(frozen=True, eq=False)
class Target:
    machine: Machine
    gpu: Gpu | None
    threads: int
    limits: dict[Space, Limit]
    workspace: int | None

    @classmethod
    def of(cls, machine: Machine, gpu: Gpu | None, budget: Budget) -> "Target":
        host = Limit(machine.host_limit_bytes, machine.host_limit_source)
        total = machine.host_total_bytes
        limits: dict[Space, Limit] = {"host": _least(host, _in_bytes(budget.host_memory, total), "host")}
        if gpu:
            total = gpu.total_bytes
            free = Limit(gpu.free_bytes, f"free memory on gpu:{gpu.index}" if machine.is_here else gpu.name)
            limits["device"] = _least(free, _in_bytes(budget.device_memory, total), "device")
        return cls(machine, gpu, budget.threads or machine.cores, limits, _in_bytes(budget.workspace, total))

    @property
    def name(self) -> str:
        return f"gpu:{self.gpu.index}" if self.gpu else "cpu"

    @property
    def space(self) -> Space:
        """Where the state lives."""
        return "device" if self.gpu else "host"

    def shortfall(self, allocations: Iterable[Allocation]) -> Shortfall | None:
        """The first limit that is passed, the state's own space first."""
        rows = list(allocations)
        for space in sorted(self.limits, key=lambda space: space != self.space):
            if (need := peak_bytes(rows, space)) > self.limits[space].bytes:
                return Shortfall(f"{space} memory", need, self.limits[space])
        scratch = max(peak_bytes((row for row in rows if row.scratch), space) for space in self.limits)
        if self.workspace is not None and scratch > self.workspace:
            return Shortfall("workspace", scratch, Limit(self.workspace, "`budget.workspace`"))
        return None


def _in_bytes(size: int | Share | None, total: int) -> int | None:
    return int(size.fraction * total) if isinstance(size, Share) else size


def _least(machine: Limit, budget: int | None, space: Space) -> Limit:
    return machine if budget is None or budget > machine.bytes else Limit(budget, f"`budget.{space}_memory`")
