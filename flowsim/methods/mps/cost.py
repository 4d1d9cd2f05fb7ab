"""The memory and time that an MPS will take, at worst."""

from collections.abc import Collection, Iterator, Sequence
from itertools import pairwise
from pathlib import Path

import numpy as np

from flowsim.circuit.io.state_files import is_chain, read_outline
from flowsim.circuit.operations import GroundState
from flowsim.circuit.pauli import PauliString
from flowsim.methods.method import Target
from flowsim.methods.mps import sizes
from flowsim.methods.mps.bounds import Profile, capped_bonds, profile_of
from flowsim.methods.mps.hamiltonians.cost import (
    dmrg_seconds,
    evolution_splits,
    hamiltonian_rows,
    likely_bond,
)
from flowsim.methods.mps.reading import entropy
from flowsim.methods.mps.truncation import NO_CAP, Rule
from flowsim.methods.runner import Settings, Task
from flowsim.methods.stateful.method import PassCost
from flowsim.outputs.request import Reads
from flowsim.records.plan import Allocation
from flowsim.records.settings import AMPLITUDE_BYTES, DEFAULT_CUTOFF
from flowsim.records.text import KIB, MIB

_SHARED_FACTORS = 4
"""Strings are taken to part after this many."""
_PATH_BYTES = 128
"""What the host holds for each reading that is under way, besides its bits."""


def chain_cost(task: Task, settings: Settings, target: Target) -> PassCost:
    profile, on_gpu, options = profile_of(task.circuit), bool(target.gpu), settings.options
    bonds = capped_bonds(profile.bits, Rule.of(settings).cap)
    bond, element_bytes, space = max(bonds), AMPLITUDE_BYTES[settings.precision], target.space
    tensors = sizes.tensor_bytes(bonds, element_bytes)
    checking = _checking_bonds(settings, profile, bonds)
    widest, wanted = (
        max([bond, _reference_bond(task, Rule.of(settings).cap), *checking]),
        sizes.batch_bytes(bond, len(bonds) // 2, on_gpu, target.threads),
    )
    split, library, slower = sizes.split_bytes(widest, on_gpu), sizes.GPU_LIBRARY_BYTES, 1
    if settings.engine == "cuquantum":
        # It splits one pair at a time, so it has no use for a batch's workspace.
        split, library, slower = sizes.cutensornet_split_bytes(widest), library + sizes.CUTENSORNET_BYTES, 8
        wanted = 0
    workspace = max(
        wanted if options.workspace is None else min(wanted, options.workspace),
        split,
        profile.wide_scratch_bytes(max(bonds, checking, key=sum), on_gpu),
        _reading_bytes(task, bonds, on_gpu),
    )
    slack = _host_slack_bytes(task, bonds, settings, target) + tensors // 8 * (not on_gpu)
    rows = [
        Allocation("MPS tensors", space, tensors + sizes.new_tensors_bytes(bond, on_gpu, target.threads)),
        Allocation("held MPS states", space, (settings.held_states - 1) * tensors),
        Allocation(
            "fidelity check", space, _checking_bytes(profile, checking, element_bytes, target), "check"
        ),
        Allocation("MPS workspace", space, workspace, scratch=True, estimate=on_gpu),
        Allocation("wide gates", space, profile.wide_tensor_bytes(bonds, element_bytes), "evolve"),
        Allocation("linear algebra libraries", "device", library * on_gpu, estimate=True),
        Allocation("allocator's slack", "host", slack, estimate=True),
        Allocation(
            "sampling", "host", 0 if on_gpu else _batched_sampling_bytes(task, bonds, target), "measure"
        ),
        Allocation("sorted copy", space, _sorting_bytes(task, bonds, element_bytes, target), "measure"),
        *_loading_rows(task, element_bytes, Rule.of(settings).cap, target),
        *hamiltonian_rows(task.circuit, bonds, checking, tensors, target),
    ]
    note = f"no bond passes {bond}; the tensors and the workspace are sized for that, and grow only as needed"
    if task.has_hamiltonians:
        note += f"; the time is for a bond of {min(bond, round(likely_bond(task.circuit)))}"
    evolve, reading, branching = _seconds(task, profile, bonds, target)
    return PassCost(
        tuple(row for row in rows if row.bytes),
        slower * evolve + dmrg_seconds(task.circuit, bonds, target),
        reading,
        branching,
        1.0 if on_gpu else 0.2,
        (note,),
    )


def _checking_bonds(settings: Settings, profile: Profile, bonds: Sequence[int]) -> Sequence[int]:
    """Those of the run that checks the fidelity; none if neither the cap nor a stated cutoff can cut."""
    check = settings.options.check_bond
    return capped_bonds(profile.bits, check) if check and may_truncate(settings, profile, max(bonds)) else ()


def may_truncate(settings: Settings, profile: Profile, cap: int) -> bool:
    is_coarse = (settings.options.cutoff or 0) > DEFAULT_CUTOFF[settings.precision]
    return is_coarse or profile.largest(2 * cap) > cap


def _checking_bytes(profile: Profile, bonds: Sequence[int], element_bytes: int, target: Target) -> int:
    if not bonds:
        return 0
    tensors = sizes.tensor_bytes(bonds, element_bytes) + profile.wide_tensor_bytes(bonds, element_bytes)
    return tensors + tensors // 8 + sizes.new_tensors_bytes(max(bonds), bool(target.gpu), target.threads)


def _reading_bytes(task: Task, bonds: Sequence[int], on_gpu: bool) -> int:
    """The workspace of the largest output. Expectations are read together."""
    bond, most = max(bonds), sizes.sweep_elements(on_gpu)
    strings = 7 * min(4 * most, bond**2 * sum(len(reads.strings) for reads in task.reads))
    elements = (_reading_elements(reads, len(bonds) - 1, bond, most) for reads in task.reads)
    return max([strings, *elements]) * sizes.WIDE_BYTES + 64 * KIB


def _reading_elements(reads: Reads, qubits: int, bond: int, most: int) -> int:
    if len(reads.subsystems) == 1:
        return 3 * min(entropy.MATRIX_ELEMENTS, bond**2 << 2 * min(max(map(len, reads.subsystems)), 16))
    paths, is_whole = reads.shots + reads.rows, reads.qubits == qubits
    each = max(bond, 4) if is_whole else max(bond * bond, 4)
    if reads.shots and not is_whole:
        paths, each = min(paths, most), min(each, max(paths, bond))
    waiting = (paths * each // most).bit_length()
    return min(paths * each, max(most, each)) * ((6 if is_whole else 14) + waiting)


def _batched_sampling_bytes(task: Task, bonds: Sequence[int], target: Target) -> int:
    shots = max((reads.shots for reads in task.reads), default=0)
    bond = min(max(bonds), sizes.batched_sampling_bond(shots))
    return sizes.batched_sampling_bytes(shots, bond, len(bonds) - 1, target.threads) if bond else 0


def _host_slack_bytes(task: Task, bonds: Sequence[int], settings: Settings, target: Target) -> int:
    """Schmidt values, tables of strings and readings, and on a CPU what BLAS holds on to."""
    paths = max((reads.shots + reads.rows for reads in task.reads), default=0)
    paths = min(paths, sizes.sweep_elements(bool(target.gpu)) // 2)
    size = 8 * sum(bonds) * settings.held_states + paths * (_PATH_BYTES + len(bonds) - 1) + 16 * MIB
    if target.gpu:
        return size + 4 * sizes.WIDE_BYTES * max(bonds) ** 2
    return size + 2 * target.threads * min(sizes.split_bytes(max(bonds), on_gpu=False), 40 * MIB)


def _loading_rows(task: Task, element_bytes: int, cap: int, target: Target) -> Iterator[Allocation]:
    """Files are loaded one at a time. Those to compare with are kept."""
    qubits, loads, kept = task.circuit.qubits, [], 0
    for path in filter(None, (task.circuit.initial_state, *task.references)):
        bonds = read_outline(path).bonds if is_chain(path) else capped_bonds(np.full(qubits + 1, qubits), cap)
        kept += sizes.tensor_bytes([min(bond, cap) for bond in bonds], element_bytes) * (
            path in task.references
        )
        if is_chain(path):
            size = sizes.tensor_bytes(bonds, sizes.WIDE_BYTES) + sizes.split_bytes(
                max(bonds), bool(target.gpu)
            )
            loads.append(
                [Allocation("initial state", target.space, size, "load"), sizes.chain_file(max(bonds))]
            )
        else:
            whole = Allocation(
                "initial state", target.space, 12 * sizes.WIDE_BYTES << qubits, "load", scratch=True
            )
            loads.append([whole, sizes.vector_file(qubits)])
    yield Allocation("states to compare with", target.space, kept)
    yield from max(loads, key=lambda rows: rows[0].bytes, default=[])


def _reference_bond(task: Task, cap: int) -> int:
    """The largest of the states to compare with."""
    whole = 1 << min(task.circuit.qubits // 2, 30)
    return max(
        (min(max(read_outline(one).bonds) if is_chain(one) else whole, cap) for one in task.references),
        default=0,
    )


def sorted_bond(task: Task, bond: int) -> int:
    """An entropy that is not a cut's takes a copy of the state with its qubits sorted: its bond, or 0."""
    qubits, is_routed = task.circuit.qubits, profile_of(task.circuit).is_routed
    moved = [
        min(len(chosen), qubits - len(chosen))
        for reads in task.reads
        for chosen in reads.subsystems[-1:]
        if is_routed or not (max(chosen) < len(chosen) or min(chosen) == qubits - len(chosen))
    ]
    if any(len(reads.subsystems) > 1 for reads in task.reads) and is_routed:
        moved.append(qubits)
    if any(reads.reference and (is_routed or _is_shuffled(reads.reference)) for reads in task.reads):
        moved.append(qubits)
    return bond << min(max(moved), 16) if max(moved, default=0) > 2 else 0


def _is_shuffled(reference: Path | GroundState) -> bool:
    order = read_outline(reference).order if isinstance(reference, Path) and is_chain(reference) else ()
    return list(order) != sorted(order)


def _sorting_bytes(task: Task, bonds: Sequence[int], element_bytes: int, target: Target) -> int:
    bond = max(*bonds, _reference_bond(task, NO_CAP))
    if not (cap := min(entropy.sorting_bond(bond), sorted_bond(task, bond))):
        return 0
    grown = capped_bonds(np.full(len(bonds), len(bonds) - 1), cap)
    batch = sizes.batch_bytes(max(grown), task.circuit.qubits // 2, bool(target.gpu), target.threads)
    return sizes.tensor_bytes(grown, element_bytes) + batch


def _seconds(
    task: Task, profile: Profile, bonds: Sequence[int], target: Target
) -> tuple[float, float, float]:
    """To evolve, to read and to branch, with bonds that grow as fast as their bounds."""
    sides, splits = np.array(bonds, np.float64), profile.splits + 0.5
    if task.has_hamiltonians:
        sides = np.minimum(sides, likely_bond(task.circuit))
        splits = splits + evolution_splits(task.circuit)
    growing = np.clip(
        (np.log2(sides) - 1) / np.maximum(profile.bits / splits, 1), 0, np.maximum(splits - 1, 0)
    )
    if target.gpu:
        speed = min(target.gpu.double_fma_per_second / 1.5e13, 2)
        call, split, product = 2e-4, (2e-8 * sides**2 + 8e-12 * sides**3) / speed, 3e-13 / speed
    else:
        call, split, product = (
            1.2e-4,
            (6e-7 * sides**2 + 5e-9 * sides**3) / target.threads**0.8,
            4e-10 / target.threads**0.5,
        )
    reading = 0.0
    for passes, own in task.moments:
        sites, environments = _environments({string for reads in own for string in reads.strings})
        paths = sum(
            (reads.shots + reads.rows) * (1 if reads.qubits == len(bonds) - 1 else 4) for reads in own
        )
        sweeps = sum(not reads.strings for reads in own) * len(bonds)
        work = 4 * environments * float(np.mean(sides**3)) + paths * float((100 + sides**2 / 2).sum())
        reading += passes * (
            call * (3 if target.gpu else 1) * (2 * sites + sweeps) + product * work + 2e-6 * environments
        )
    return float(call * splits.sum() + (splits - growing) @ split), reading, 4 * call + float(split.max())


def _environments(strings: Collection[PauliString]) -> tuple[int, int]:
    """The sites that the strings cover, and the environments that they take: those that begin alike share."""
    reach: dict[tuple[tuple[int, str], ...], int] = {}
    for factors in (tuple(string.factors()) for string in strings):
        for count, ((qubit, _), (following, _)) in enumerate(
            pairwise([*factors, (factors[-1][0] + 1, "")]), 1
        ):
            prefix = (
                factors[: min(count, _SHARED_FACTORS)]
                + factors[-1:] * (count > _SHARED_FACTORS)
                + factors[count - 1 : count]
            )
            reach[prefix] = max(reach.get(prefix, 0), following - qubit)
    total = sum(reach.values())
    return min(total, max((string.x | string.z).bit_length() for string in strings) if strings else 0), total
