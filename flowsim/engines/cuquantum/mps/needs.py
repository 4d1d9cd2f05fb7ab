"""The memory and time that the MPS takes with cuTensorNet's split."""

from dataclasses import replace

from flowsim.engines.mps import sizes
from flowsim.engines.mps.algebra import SVD_DRIVERS
from flowsim.engines.mps.needs import chain_needs, check_driver
from flowsim.engines.protocol import Needs, Workload
from flowsim.records.units import MIB

DRIVERS = SVD_DRIVERS["cuda"]

OWN_LIBRARY_BYTES = 256 * MIB
"""The code and handles of cuTensorNet and cuTENSOR."""

_SLOWER = 8


def needs(workload: Workload) -> Needs:
    check_driver(workload.settings.svd, DRIVERS, "with `engine: cuquantum`")
    # It splits one pair at a time, so it has no use for a batch's workspace.
    one_by_one = replace(workload, workspace_limit=0)
    answer = chain_needs(one_by_one, split_bytes, sizes.GPU_LIBRARY_BYTES + OWN_LIBRARY_BYTES)
    return replace(answer, seconds=_SLOWER * answer.seconds)


def split_bytes(bond: int) -> int:
    """An upper figure over all smaller shapes too, for some of which cuTensorNet asks more."""
    return sizes.split_bytes(bond, on_gpu=True) + 8 * (2 * bond) ** 2 * sizes.WIDE_BYTES + 64 * MIB
