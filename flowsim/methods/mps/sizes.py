"""How much memory each part of the MPS takes. The plan and the running engine both size by these."""

from collections import Counter
from collections.abc import Sequence
from itertools import pairwise

from flowsim.methods.mps.hamiltonians.mpo import MpoOutline
from flowsim.records.plan import Allocation, Space
from flowsim.records.text import GIB, KIB, MIB

WIDE_BYTES = 16
"""An element of a temporary."""

POOL_BYTES = 192 * MIB
"""What CuPy's pool may hold of freed blocks."""

GPU_LIBRARY_BYTES = 512 * MIB + POOL_BYTES
"""The pool, with the code and the handles of the BLAS and solver libraries, in every lane."""

CUTENSORNET_BYTES = 256 * MIB
"""The code and handles of cuTensorNet and cuTENSOR."""

GPU_LANES = 4
LARGE_SIDE = 512
"""Past this side a GPU gains nothing from a batch, so matrices go to lanes one by one."""

SAMPLING_BATCHES, SAMPLING_LANES = 16, 8
"""How many batches of parted shots are finished together, and by how many lanes at most."""
MOST_TURNED_BYTES = 64 * MIB
"""A chain whose turned copy would be larger is sampled as it is."""

DMRG_PRODUCTS = 4
"""The Lanczos vectors of a pair at a large bond."""
DMRG_FIRST_BOND, DMRG_BOUNDARIES = 18, 32
"""The largest bond of a start, and the most boundary conditions under which it is grown."""
WHOLE_VARIANCE_SIDE = 2048
"""The bond times the MPO's, up to which <H²> is contracted."""
_TENSOR_OVERHEAD = KIB
_CPU_BATCH_BYTES = 4 * MIB
_GPU_BATCHES_BYTES = 4 * GIB


def tensor_bytes(bonds: Sequence[int], element_bytes: int) -> int:
    """A chain with these bonds, the two outer ones included."""
    shapes = Counter(pairwise(bonds)).items()
    return sum(
        count * (2 * left * right * element_bytes + _TENSOR_OVERHEAD) for (left, right), count in shapes
    )


def new_tensors_bytes(bond: int, on_gpu: bool, threads: int) -> int:
    """In each lane a new tensor stands beside the old one for a moment."""
    return 2 * bond * bond * WIDE_BYTES * (GPU_LANES if on_gpu else threads)


def temporary_bytes(count: int, left: int, middle: int, right: int) -> int:
    """The engine's own temporaries for a batch of two-site splits with these bonds."""
    pair, gram = 4 * left * right, 4 * right * right
    joining = 2 * pair + 2 * middle * (left + right)
    # The gated pair, its weighted copy and the basis; then the second Gram stage, which takes the most.
    splitting = 2 * pair + gram + (3 * gram + 2 * pair)
    small_arrays = 64 * (left + right) + right * right // 16 + 32
    return count * (max(joining, splitting) + small_arrays) * WIDE_BYTES // 256 * 256 + 8 * KIB


def library_bytes(shape: Sequence[int], on_gpu: bool) -> int:
    """What NumPy or CuPy allocates to factor a stack of matrices, results included."""
    count, rows, columns = shape
    whole, square = rows * columns, min(rows, columns) ** 2
    if on_gpu:
        return (6 * whole + 4 * square) * WIDE_BYTES + 4 * MIB
    results, lapack = count * (whole + square), 2 * whole + 4 * square + 64 * (rows + columns)
    return (results + lapack) * WIDE_BYTES


def split_bytes(bond: int, on_gpu: bool) -> int:
    """The least workspace for a chain with this bond: that of one split."""
    return temporary_bytes(1, bond, bond, bond) + library_bytes((1, 2 * bond, 2 * bond), on_gpu)


def cutensornet_split_bytes(bond: int) -> int:
    """An upper figure over all smaller shapes too, for some of which cuTensorNet asks more."""
    return split_bytes(bond, on_gpu=True) + 8 * (2 * bond) ** 2 * WIDE_BYTES + 64 * MIB


def chain_file(bond: int) -> Allocation:
    return Allocation("initial state's file", "host", 4 * WIDE_BYTES * bond**2, "load")


def vector_file(qubits: int) -> Allocation:
    return Allocation("initial state's file", "host", 2 * WIDE_BYTES << qubits, "load")


def mpo(outline: MpoOutline, sites: int, on_gpu: bool) -> list[Allocation]:
    """The tensors, the SVD of one site's table of tails, and the starts that are grown from them."""
    tensors = sites * (4 * outline.width**2 * outline.element_bytes + _TENSOR_OVERHEAD)
    rows = 4 * outline.width
    table = (4 * rows * outline.tails + 6 * min(rows, outline.tails) ** 2) * outline.element_bytes
    host = Allocation("MPO", "host", tensors + table + 512 * outline.tails, "load")
    site = 2 * DMRG_FIRST_BOND**2 * WIDE_BYTES
    growing = 8 * site * (DMRG_BOUNDARIES + outline.width) + 4 * outline.width**2 * WIDE_BYTES
    kept = sites * (4 * (site + _TENSOR_OVERHEAD) + DMRG_BOUNDARIES * outline.width * WIDE_BYTES)
    starts = Allocation("DMRG's starts", "host", growing + kept, "load")
    return [host, starts, *[Allocation("MPO", "device", tensors, "load")] * on_gpu]


def dmrg(bonds: Sequence[int], outline: MpoOutline, on_gpu: bool, with_avoided: bool) -> list[Allocation]:
    """The tensors and their environments, and the work on one pair or on the whole variance."""
    space: Space = "device" if on_gpu else "host"
    bond, width, size = max(bonds), outline.width, outline.element_bytes
    squares = sum(one * one for one in bonds)
    held = tensor_bytes(bonds, size) * (1 + with_avoided) + (width + with_avoided) * squares * size
    pair = (4 * (3 * width + DMRG_PRODUCTS + 12) * bond**2 + 48 * width**2) * size
    work = pair + library_bytes((1, 2 * bond, 2 * bond), on_gpu)
    if with_avoided and outline.is_long_range:
        work = max(work, 7 * min(bond * width, WHOLE_VARIANCE_SIDE) ** 2 * size)
    return [
        Allocation("DMRG environments", space, held + held // 8 + len(bonds) * _TENSOR_OVERHEAD, "load"),
        Allocation("DMRG workspace", space, work, "load", scratch=True),
    ]


def batch_bytes(bond: int, pairs: int, on_gpu: bool, threads: int) -> int:
    """The workspace past which a layer of this many splits runs no faster."""
    one = split_bytes(bond, on_gpu)
    if on_gpu:
        return max(one, min(pairs * one, _GPU_BATCHES_BYTES))
    return max(one, min(pairs * one, threads * max(one, _CPU_BATCH_BYTES)))


def sweep_elements(on_gpu: bool) -> int:
    """How many elements an output carries along the chain at once: what a cache holds, or fills a GPU."""
    return 1 << (21 if on_gpu else 16)


def batched_sampling_bond(shots: int) -> int:
    """The largest bond at which this many shots repay a turned copy of the chain."""
    return min(shots // 128, 256) if shots >= 2048 else 0


def turned_bytes(bond: int, sites: int) -> int:
    return sites * ((3 * bond + 2) * bond * WIDE_BYTES + _TENSOR_OVERHEAD)


def sampling_rows(bond: int) -> int:
    """How many parted shots a lane carries at once."""
    return max(2 * sweep_elements(on_gpu=False) // max(bond, 4), 256)


def batched_sampling_bytes(shots: int, bond: int, sites: int, threads: int) -> int:
    """The turned copy and the work of turning a site, the waiting batches, and each lane's vectors."""
    most = sweep_elements(on_gpu=False)
    turned = min(turned_bytes(bond, sites), MOST_TURNED_BYTES) + turned_bytes(bond, 6)
    waiting = min(shots * bond, SAMPLING_BATCHES * most) * WIDE_BYTES
    labels = min(shots, SAMPLING_BATCHES * most // 2) * (sites // 4 + 32)
    lanes = (
        min(threads, SAMPLING_LANES) * 4 * min(max(2 * most, 256 * bond), shots * max(bond, 4)) * WIDE_BYTES
    )
    return turned + waiting + labels + lanes
