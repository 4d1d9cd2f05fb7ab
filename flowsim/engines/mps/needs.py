"""The memory and time that an MPS will take, at worst."""

from collections.abc import Callable, Iterator, Sequence

import numpy as np

from flowsim.circuit.requests import (
    Amplitudes,
    Counts,
    Entropy,
    Expectation,
    Probabilities,
    Request,
    SavedState,
)
from flowsim.codes import Code
from flowsim.engines.mps import entropy, files, sizes
from flowsim.engines.mps.algebra import SVD_DRIVERS
from flowsim.engines.mps.bounds import Profile, capped_bonds, profile_of
from flowsim.engines.mps.truncation import Rule
from flowsim.engines.protocol import MAX_OUTCOMES, Needs, Workload
from flowsim.errors import BudgetError
from flowsim.records.plan import Allocation, Space
from flowsim.records.settings import AMPLITUDE_BYTES
from flowsim.records.units import KIB, MIB

_PATH_BYTES = 128
"""What the host holds for each reading that is under way, besides its bits."""


def needs(workload: Workload) -> Needs:
    platform = workload.gpu.platform if workload.gpu else "cpu"
    check_driver(workload.settings.svd, ("gram", *SVD_DRIVERS[platform]), f"on {platform.upper()}")
    on_gpu = workload.gpu is not None
    return chain_needs(workload, lambda bond: sizes.split_bytes(bond, on_gpu), sizes.GPU_LIBRARY_BYTES)


def check_driver(driver: str, available: Sequence[str], where: str) -> None:
    if driver not in ("auto", *available):
        raise BudgetError.of(
            Code.DEVICE,
            f"`mps.svd: {driver}` is not available {where}",
            help=f"set `mps.svd` to one of {', '.join(('auto', *available))}",
        )


def chain_needs(workload: Workload, split_bytes: Callable[[int], int], library_bytes: int) -> Needs:
    """The needs of an engine whose one split, and whose libraries on a GPU, take this much."""
    profile, on_gpu = profile_of(workload.circuit), workload.gpu is not None
    bonds = capped_bonds(profile.bits, Rule.of(workload.settings).cap)
    bond, element_bytes = max(bonds), AMPLITUDE_BYTES[workload.settings.precision]
    space: Space = "device" if on_gpu else "host"
    tensors = sizes.tensor_bytes(bonds, element_bytes)
    checking = _checking_bonds(workload, profile, bonds)
    checked = max(checking, default=0)
    wanted = sizes.batch_bytes(bond, len(bonds) // 2, on_gpu, workload.threads)
    if workload.workspace_limit is not None:
        wanted = min(wanted, workload.workspace_limit)
    workspace = max(
        wanted,
        split_bytes(max(bond, checked)),
        profile.wide_scratch_bytes(max(bonds, checking, key=sum), on_gpu),
        _reading_bytes(workload, bonds),
    )
    rows = [
        Allocation("MPS tensors", space, tensors + sizes.new_tensors_bytes(bond, on_gpu, workload.threads)),
        Allocation("held MPS states", space, (workload.held_states - 1) * tensors),
        Allocation("fidelity check", space, _checking_bytes(workload, profile, checking), "check"),
        Allocation("MPS workspace", space, workspace, scratch=True, estimate=on_gpu),
        Allocation("wide gates", space, profile.wide_tensor_bytes(bonds, element_bytes), "evolve"),
        Allocation("linear algebra libraries", "device", library_bytes * on_gpu, estimate=True),
        Allocation("allocator's slack", "host", _host_slack_bytes(workload, bonds, tensors), estimate=True),
        Allocation("sampling", "host", 0 if on_gpu else _lone_shots_bytes(workload, bonds), "measure"),
        *_loading_rows(workload, profile, space),
        *_output_rows(workload, profile, bonds, space),
    ]
    note = f"no bond passes {bond}; the tensors and the workspace are sized for that, and grow only as needed"
    return Needs(tuple(row for row in rows if row.bytes), _seconds(workload, profile, bonds), (note,))


def _checking_bonds(workload: Workload, profile: Profile, bonds: Sequence[int]) -> Sequence[int]:
    """Those of the run that checks the fidelity; none if neither the cap nor a stated cutoff can cut."""
    settings = workload.settings
    can_cut = settings.cutoff or max(capped_bonds(profile.bits, 2 * max(bonds))) > max(bonds)
    return capped_bonds(profile.bits, settings.check_bond) if settings.check_bond and can_cut else ()


def _checking_bytes(workload: Workload, profile: Profile, bonds: Sequence[int]) -> int:
    if not bonds:
        return 0
    element_bytes = AMPLITUDE_BYTES[workload.settings.precision]
    tensors = sizes.tensor_bytes(bonds, element_bytes) + profile.wide_tensor_bytes(bonds, element_bytes)
    return (
        tensors
        + tensors // 8
        + sizes.new_tensors_bytes(max(bonds), workload.gpu is not None, workload.threads)
    )


def _reading_bytes(workload: Workload, bonds: Sequence[int]) -> int:
    """The workspace of the largest output."""
    bond, most = max(bonds), sizes.sweep_elements(workload.gpu is not None)
    requests = workload.requests.values()
    elements = max(
        (_reading_elements(request, len(bonds) - 1, bond, most) for request in requests), default=0
    )
    return elements * sizes.WIDE_BYTES + 64 * KIB


def _reading_elements(request: Request, qubits: int, bond: int, most: int) -> int:
    if isinstance(request, SavedState):
        return 0
    if isinstance(request, Entropy):
        return 3 * min(entropy.MATRIX_ELEMENTS, bond**2 << 2 * min(len(request.qubits), 16))
    if isinstance(request, Expectation):
        return 7 * min(4 * most, bond**2 * sum(len(observable.strings) for observable in request.observables))
    paths = _paths(request)
    is_whole = isinstance(request, Amplitudes) or len(request.qubits or ()) == qubits
    each = max(bond, 4) if is_whole else max(bond * bond, 4)
    if isinstance(request, Counts):
        paths, each = (paths, max(bond, 4)) if is_whole else (min(paths, most), min(each, max(paths, bond)))
    waiting = (paths * each // most).bit_length()
    return min(paths * each, max(most, each)) * ((6 if is_whole else 14) + waiting)


def _paths(request: Request) -> int:
    """The most readings that a request follows along the chain."""
    if isinstance(request, Counts):
        return request.shots
    if isinstance(request, Amplitudes | Probabilities) and request.bitstrings is not None:
        return len(request.bitstrings)
    if isinstance(request, Probabilities):
        return min(1 << len(request.qubits or request.bits or ()), MAX_OUTCOMES)
    return 0


def _lone_shots_bytes(workload: Workload, bonds: Sequence[int]) -> int:
    shots = max((each.shots for each in workload.requests.values() if isinstance(each, Counts)), default=0)
    bond = min(max(bonds), sizes.lone_shots_bond(shots))
    return sizes.lone_shots_bytes(shots, bond, len(bonds) - 1, workload.threads) if bond else 0


def _host_slack_bytes(workload: Workload, bonds: Sequence[int], tensors: int) -> int:
    """Schmidt values, tables of strings and readings, and on a CPU what BLAS and `malloc` hold on to."""
    requests, qubits = workload.requests.values(), len(bonds) - 1
    paths = min(max(map(_paths, requests), default=0), sizes.sweep_elements(workload.gpu is not None) // 2)
    size = 8 * sum(bonds) * workload.held_states + paths * (_PATH_BYTES + qubits) + 16 * MIB
    if workload.gpu:
        return size + 4 * sizes.WIDE_BYTES * max(bonds) ** 2
    blas = min(sizes.split_bytes(max(bonds), on_gpu=False), 40 * MIB)
    return size + tensors // 8 + 2 * workload.threads * blas


def _loading_rows(workload: Workload, profile: Profile, space: Space) -> Iterator[Allocation]:
    path, name = workload.circuit.initial_state, "initial state"
    if path and files.is_chain(path):
        tensors = sizes.tensor_bytes(profile.initial_bonds, sizes.WIDE_BYTES)
        bond = max(profile.initial_bonds)
        yield Allocation(name, space, tensors + sizes.split_bytes(bond, workload.gpu is not None), "load")
        yield Allocation(f"{name}'s file", "host", 4 * sizes.WIDE_BYTES * bond**2, "load")
    elif path:
        vector = sizes.WIDE_BYTES << workload.circuit.qubits
        yield Allocation(name, space, 12 * vector, "load", scratch=True)
        yield Allocation(f"{name}'s file", "host", 2 * vector, "load")


def _output_rows(
    workload: Workload, profile: Profile, bonds: Sequence[int], space: Space
) -> Iterator[Allocation]:
    """An entropy that is not a cut's may take a copy of the state, with its qubits sorted."""
    sets = [request.qubits for request in workload.requests.values() if isinstance(request, Entropy)]
    qubits = len(bonds) - 1
    moved = [
        min(len(chosen), qubits - len(chosen))
        for chosen in sets
        if profile.is_routed
        or sorted(chosen) not in (list(range(len(chosen))), list(range(qubits - len(chosen), qubits)))
    ]
    if max(moved, default=0) > 2:
        cap = min(entropy.sorting_bond(max(bonds)), max(bonds) << min(max(moved), 16))
        grown = capped_bonds(np.full(qubits + 1, qubits), cap)
        size = sizes.tensor_bytes(grown, AMPLITUDE_BYTES[workload.settings.precision])
        size += sizes.batch_bytes(max(grown), qubits // 2, workload.gpu is not None, workload.threads)
        yield Allocation("entropy's sorted copy", space, size, "measure")


def _seconds(workload: Workload, profile: Profile, bonds: Sequence[int]) -> float:
    """As if every bond were at its bound throughout, so an easy circuit takes far less."""
    sides = 2.0 * np.array(bonds)
    splits = profile.splits + 1
    readings = sum(map(_paths, workload.requests.values())) * float((20 + sides**2 / 20).sum())
    if workload.gpu:
        speed = min(workload.gpu.double_fma_per_second / 1.5e13, 2)
        each = 4e-4 + (5e-9 * sides**2 + 1e-12 * sides**3) / speed
        return float(splits @ each) + 5e-11 * readings + 1.0
    each = 2e-4 + (2e-7 * sides**2 + 1e-9 * sides**3) / workload.threads**0.8
    return float(splits @ each) + 2e-9 * readings
