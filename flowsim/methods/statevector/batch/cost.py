"""Which tasks run in batches, and the memory that the planner gives those."""

import math
from collections.abc import Sequence
from dataclasses import replace

from flowsim.circuit.flow import flow_of
from flowsim.methods.method import Estimate, Target
from flowsim.methods.runner import BATCH, BatchBytes, Settings, Task
from flowsim.methods.stateful.noise import error_rates, struck_histories
from flowsim.methods.stateful.runner import ADJOINT_STATES
from flowsim.methods.statevector import sizes
from flowsim.methods.statevector.cost import MOST_BITS, is_straight, tuning_for
from flowsim.records.plan import Allocation
from flowsim.records.text import KIB, MIB

MOST_TRAJECTORY_BITS = 20
_LEAST_STRUCK, _MOST_REPEATED = 16, 3

_TAPE_BYTES_A_GATE = 1536
_SHIFTED_ROWS = 256
_MOST_ROWS_BYTES = 12 * MIB
_CPU_POOL_BYTES, _GPU_POOL_BYTES = 4 * MIB, 256 * MIB
_TRAJECTORY_FACTOR = 8
"""Trajectories part ways, and so need more members to keep a device busy."""


def batches_trajectories(task: Task, count: int) -> bool:
    """A walk is quicker where few trajectories meet an error, or where many meet the same one."""
    if task.circuit.qubits > MOST_TRAJECTORY_BITS or not is_straight(task, 1):
        return False
    errors, sites = error_rates(task.circuit, True)
    struck = count * -math.expm1(-errors)
    # On a small state, a walk spends its time in Python.
    repeats = _MOST_REPEATED << min(max(13 - task.circuit.qubits, 0), 3)
    return _LEAST_STRUCK <= struck <= repeats * struck_histories(errors, sites, count)


def trajectory_count(task: Task, settings: Settings) -> int:
    """The most that one of its outputs follows in batches."""
    counts = {reads.shots or settings.trajectories for reads in task.reads}
    return max((count for count in counts if batches_trajectories(task, count)), default=0)


def _wanted(task: Task, settings: Settings, target: Target, copies: int) -> tuple[int, BatchBytes]:
    """The bytes of one member, and all that a batch could use."""
    tuning, width = tuning_for(settings, target), task.circuit.qubits * copies
    operations, has_bra = len(task.circuit.operations) * copies, settings.differentiated in task.requests
    terms = sum(passes * (1 + len(reads.strings)) for passes, own in task.moments for reads in own)
    terms += 4 * operations * has_bra
    member = (1 + has_bra) * sizes.state_bytes(width, tuning, settings.precision) + KIB + 8 * copies * terms
    member += (1 + has_bra) * operations * _TAPE_BYTES_A_GATE + sizes.partial_sums(
        terms, min(width, MOST_BITS), tuning, False
    ).bytes
    rows, held, pool = settings.rows, target.threads, _GPU_POOL_BYTES if target.gpu else _CPU_POOL_BYTES
    columns = 3 * operations + 3 * terms
    if copies == 1 and flow_of(task.circuit).channels:
        rows, held, pool = (
            trajectory_count(task, settings),
            held * _TRAJECTORY_FACTOR,
            pool * _TRAJECTORY_FACTOR,
        )
        columns += 64 + (4 << width // 2)
    elif has_bra and (copies > 1 or settings.held_states < ADJOINT_STATES):
        rows = _SHIFTED_ROWS
    members = max(min(rows, max(pool // member, 0 if target.gpu else held)), 1)
    return member, BatchBytes(
        members * member, min(max(rows, 1) * sizes.row_bytes(columns), _MOST_ROWS_BYTES)
    )


def with_batch(estimate: Estimate, tasks: Sequence[Task], target: Target, copies: int) -> Estimate:
    """With as large a batch as helps and fits. It shares the memory of the states that are listed already."""
    settings = estimate.settings
    straight = [task for task in tasks if settings.engine == "native" and is_straight(task, copies)]
    if settings.ranks > 1:
        straight = [task for task in straight if trajectory_count(task, settings)]
    if not straight:
        return estimate
    members, wanted = zip(*(_wanted(task, settings, target, copies) for task in straight), strict=True)
    listed = sum(row.bytes for row in estimate.allocations if row.name in ("state", "held states"))
    listed *= settings.ranks == 1
    pool, rows = (max(own) for own in zip(*wanted, strict=True))
    while True:
        added = Allocation(BATCH, target.space, max(pool - listed, 0)), sizes.batch_rows(rows)
        allocations = (*estimate.allocations, *(row for row in added if row.bytes))
        if target.holds(allocations) or (pool == max(members) and not rows):
            settings = replace(settings, batch=BatchBytes(max(pool, listed), rows))
            return replace(estimate, settings=settings, allocations=allocations)
        pool, rows = max(pool // 2, *members), rows // 2 * (rows > KIB)
