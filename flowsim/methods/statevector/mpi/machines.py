"""What each rank has to itself, where ranks share a node's memory, cores and GPUs."""

import os
import platform
from collections.abc import Hashable, Sequence
from dataclasses import replace
from functools import cache
from typing import NamedTuple

import psutil

from flowsim.devices.gpu import find_gpus
from flowsim.devices.machine import this_machine
from flowsim.errors import BudgetError
from flowsim.methods.statevector.mpi.orders import rank_group
from flowsim.records.machine import Gpu, Machine


class Seat(NamedTuple):
    """A rank's view of its node, with its own GPU as the only one."""

    node: str
    machine: Machine
    cores: frozenset[int]
    free_bytes: int
    card: Hashable
    """Equal for ranks of one node that use the same GPU."""


@cache
def _turn_on_node() -> int:
    world = rank_group().world
    nodes = world.share(platform.node())
    return nodes[: world.rank].count(nodes[world.rank])


@cache
def own_gpu() -> Gpu:
    """The ranks of a node take its visible GPUs in turn. Raises BudgetError if there is none."""
    index = _turn_on_node() % len(find_gpus(wanted=()))
    return find_gpus(wanted={index})[index]


def _with_own_gpu() -> tuple[Machine, Hashable]:
    try:
        gpu = own_gpu()
    except BudgetError as error:
        finding = error.diagnostics[0]
        return replace(this_machine(), no_gpu_reason=finding.message, no_gpu_help=finding.help), None
    return replace(this_machine(), gpus=(gpu,)), gpu.identity


def _own_seat(need_gpu: bool) -> Seat:
    machine, card = _with_own_gpu() if need_gpu else (this_machine(), None)
    cores = os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else range(machine.cores)
    return Seat(platform.node(), machine, frozenset(cores), psutil.virtual_memory().available, card)


def survey(need_gpu: bool) -> Machine:
    """On all ranks together: the machine that every one of them has at least."""
    return least_share(rank_group().world.share(_own_seat(need_gpu)))


def least_share(seats: Sequence[Seat]) -> Machine:
    nodes: dict[str, list[Seat]] = {}
    for seat in seats:
        nodes.setdefault(seat.node, []).append(seat)
    shares = [_share(seat, nodes[seat.node]) for seat in seats]
    first, tightest = shares[0], min(shares, key=lambda share: share.host_limit_bytes)
    machine = replace(
        first,
        name="each rank's share of its node",
        cores=min(share.cores for share in shares),
        host_total_bytes=min(share.host_total_bytes for share in shares),
        host_limit_bytes=tightest.host_limit_bytes,
        host_limit_source=tightest.host_limit_source,
    )
    for rank, share in enumerate(shares):
        if share.no_gpu_reason:
            reason = f"on rank {rank}, " * (rank > 0) + share.no_gpu_reason
            return replace(machine, gpus=(), no_gpu_reason=reason, no_gpu_help=share.no_gpu_help)
    if not first.gpus:
        return machine
    gpus = [share.gpus[0] for share in shares]
    total, free = min(gpu.total_bytes for gpu in gpus), min(gpu.free_bytes for gpu in gpus)
    return replace(machine, gpus=(replace(gpus[0], total_bytes=total, free_bytes=free),))


def _share(seat: Seat, node: Sequence[Seat]) -> Machine:
    machine, count = seat.machine, len(node)
    own, source = machine.process_bytes, machine.host_limit_source
    limit = machine.host_limit_bytes
    if source.startswith("`ulimit"):
        limit, source = min((limit, source), (own + seat.free_bytes // count, "free memory"))
    else:
        limit = own + (limit - own) // count
    if count > 1 and not source.startswith("`ulimit"):
        source += f", shared by {count} ranks"
    rivals = [other.machine.gpus[0] for other in node if seat.card and other.card == seat.card]
    gpus = [
        replace(
            gpu,
            total_bytes=gpu.total_bytes // len(rivals),
            free_bytes=min(rival.free_bytes for rival in rivals) // len(rivals),
        )
        for gpu in machine.gpus
    ]
    return replace(
        machine,
        cores=max(machine.cores // sum(bool(other.cores & seat.cores) for other in node), 1),
        host_total_bytes=machine.host_total_bytes // count,
        host_limit_bytes=limit,
        host_limit_source=source,
        gpus=tuple(gpus),
    )
