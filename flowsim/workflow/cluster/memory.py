"""The memory that workers share, and how many points it holds at once."""

import functools
import os
import platform
from collections.abc import Hashable, Iterable, Sequence
from pathlib import Path
from typing import TypeAlias

import psutil

from flowsim.devices.gpu import CONTEXT_BYTES
from flowsim.planner.experiment import PlannedPoint

Amounts: TypeAlias = dict[Hashable, int]
"""Bytes by pool: a host, a control group or job on it, or a GPU. Those that share a pool name it alike."""

_CGROUP = Path("/proc/self/cgroup")


def needs_and_room(planned: Sequence[PlannedPoint]) -> tuple[list[Amounts], Amounts]:
    """What each point adds to this idle worker, and what is free now."""
    machine, host = planned[0].sizing.machine, platform.node()
    room: Amounts = {host: psutil.virtual_memory().available}
    if machine.host_limit_setter == "cgroup":
        room[host, _CGROUP.read_text(), os.environ.get("SLURM_JOB_ID")] = (
            machine.host_limit_bytes - machine.process_bytes
        )
    host_pools = list(room)

    @functools.cache
    def need(host_peak: int, gpu_index: int | None, device_peak: int) -> Amounts:
        amounts = dict.fromkeys(host_pools, host_peak - machine.process_bytes)
        if gpu_index is not None:
            pool = host, machine.gpus[gpu_index].identity
            room[pool] = machine.gpus[gpu_index].free_bytes - CONTEXT_BYTES
            amounts[pool] = device_peak - CONTEXT_BYTES
        return amounts

    peaks = ((point.plan.peak, point.sizing.gpu) for point in planned)
    return [
        need(peak["host"], gpu.index if gpu else None, peak.get("device", 0)) for peak, gpu in peaks
    ], room


def fits(need: Amounts, others: Iterable[Amounts], room: Amounts) -> bool:
    """Whether a point may start beside those that other workers hold. Alone it may: its plan saw to that.

    >>> fits({"a": 6}, [{"a": 5}], {"a": 10}), fits({"a": 6}, [{"a": 4}, {"b": 9}], {"a": 10})
    (False, True)
    """
    held = dict.fromkeys(need, 0)
    for other in others:
        for pool in held:
            held[pool] += other.get(pool, 0)
    return all(not held[pool] or held[pool] + size <= room[pool] for pool, size in need.items())
