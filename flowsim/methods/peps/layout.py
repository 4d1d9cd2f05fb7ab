"""The graph that a task's light cone lies on, how far its bonds can grow, and what that takes."""

import math
from collections import Counter, defaultdict
from functools import cached_property
from weakref import WeakKeyDictionary

import numpy as np

from flowsim.circuit.commuting import ANY, gate_letters
from flowsim.circuit.operations import Gate, Snapshot
from flowsim.methods.means import joint_cone
from flowsim.methods.method import Target
from flowsim.methods.runner import Task
from flowsim.records.plan import Allocation, Space
from flowsim.records.text import KIB, MIB, plural

MAX_NEIGHBOURS = 16
MESSAGES_BYTES, REGION_BYTES = 32 * MIB, 96 * MIB
MOST_REGIONS = 256
"""Past this many, loops are corrected for in a sample of the strings."""
_COPIES, _SQUARES, _LANES_BYTES = 4, 12, 512 * MIB
"""For one gate: of each of its two tensors, and of the widened bond's matrix. Lanes take up to this much."""
_HANDLES_BYTES = 80 * MIB
"""What a GPU's libraries keep for each thread."""
_LAYOUTS: WeakKeyDictionary[Task, "Layout"] = WeakKeyDictionary()

Edge = tuple[int, int]


def edge_of(one: int, other: int) -> Edge:
    return (one, other) if one < other else (other, one)


def layout_of(task: Task) -> "Layout":
    if task not in _LAYOUTS:
        _LAYOUTS[task] = Layout(task)
    return _LAYOUTS[task]


class Layout:
    def __init__(self, task: Task) -> None:
        self.operations, self.obstacle = joint_cone(task), ""
        self._readings = [(passes, sum(len(one.strings) for one in reads)) for passes, reads in task.moments]
        self._near: dict[int, dict[int, int]] = defaultdict(dict)
        """For each neighbour, the bits that the bond to it may have reached."""
        self._updates: Counter[tuple[int, ...]] = Counter()
        """By the bits that a gate adds, those of its bond, and those of each end's other bonds."""
        for operation in self.operations:
            if not isinstance(operation, Gate | Snapshot):
                self.obstacle = "noise"
            elif isinstance(operation, Gate) and len(operation.support) > 2:
                self.obstacle = (
                    f"`{operation.name}` on {len(operation.support)} qubits, as it has no edge to lie on"
                )
            elif isinstance(operation, Gate) and len(operation.support) == 2:
                self._add(operation)
            if self.obstacle:
                break

    def _add(self, gate: Gate) -> None:
        (one, other), near = gate.support, self._near
        added, bits = 2 if set(gate_letters(gate)) == {ANY} else 1, near[one].get(other, 0)
        near[one][other] = near[other][one] = min(bits + added, 12)
        if len(near[one]) > MAX_NEIGHBOURS or len(near[other]) > MAX_NEIGHBOURS:
            self.obstacle = f"a graph in which a qubit has over {MAX_NEIGHBOURS} neighbours"
        sides = (
            sorted(own for end, own in near[a].items() if end != b) for a, b in ((one, other), (other, one))
        )
        self._updates[
            added, bits, *(own for side in sides for own in (*side, *[0] * MAX_NEIGHBOURS)[:MAX_NEIGHBOURS])
        ] += 1

    @property
    def degree(self) -> int:
        return max(map(len, self._near.values()), default=0)

    @property
    def largest_bond(self) -> int:
        return 1 << max((max(own.values()) for own in self._near.values()), default=0)

    @property
    def note(self) -> str:
        edges = plural(sum(map(len, self._near.values())) // 2, "edge")
        qubits = plural(len(self._near), "qubit")
        return f"its light cone has {qubits} and {edges}, up to {self.degree} at a qubit"

    def _elements(self, cap: int) -> list[int]:
        return [
            2 * math.prod(min(1 << bits, cap) for bits in own.values()) for own in self._near.values()
        ] or [2]

    def _squares_bytes(self, cap: int) -> int:
        return 16 * _SQUARES * (4 * min(cap, self.largest_bond)) ** 2

    def _lane_bytes(self, cap: int, on_gpu: bool) -> int:
        return 32 * _COPIES * max(self._elements(cap)) + self._squares_bytes(cap) + _HANDLES_BYTES * on_gpu

    def _work_bytes(self, cap: int, threads: int, on_gpu: bool) -> int:
        """It never falls as the cap rises. On a GPU, a small cap does not repay the handles of many lanes."""
        room = min(64 * self._lane_bytes(cap, False), 8 * _LANES_BYTES) if on_gpu else _LANES_BYTES
        return max(one := self._lane_bytes(cap, on_gpu), min(threads * one, room))

    def lanes(self, cap: int, threads: int, on_gpu: bool) -> int:
        """The gates that are applied side by side."""
        return self._work_bytes(cap, threads, on_gpu) // self._lane_bytes(cap, on_gpu)

    def allocations(self, cap: int, space: Space, threads: int) -> list[Allocation]:
        tensors, on_gpu = 16 * sum(self._elements(cap)) + 2 * KIB * len(self._near), space == "device"
        work = self._work_bytes(cap, threads, on_gpu)
        splits = min(threads, work // _HANDLES_BYTES) * (self._squares_bytes(min(cap, 128)) + 8 * MIB)
        return [
            Allocation("PEPS tensors", space, tensors),
            Allocation("PEPS workspace", space, work + MESSAGES_BYTES, scratch=True),
            *[Allocation("PEPS splits", "host", splits)] * on_gpu,
            Allocation("loop corrections", "host", REGION_BYTES),
            Allocation(
                "allocator's slack",
                space,
                min(tensors // 2, tensors // 8 + 64 * MIB) + 64 * MIB * on_gpu,
                estimate=True,
            ),
        ]

    @cached_property
    def _table(self) -> tuple[np.ndarray, np.ndarray]:
        bits = np.array(list(self._updates), np.float64).reshape(-1, 2 + 2 * MAX_NEIGHBOURS)
        return 2**bits, np.array(list(self._updates.values()))

    def multiplications(self, cap: int) -> float:
        return float(self._work(cap)[0])

    def _work(self, cap: int) -> tuple[float, float, float]:
        """The multiplications of all gates, the elements that they move, and the cubes of their splits."""
        sizes, counts = self._table
        rank, bond, others = sizes[:, 0], np.minimum(sizes[:, 1], cap), np.minimum(sizes[:, 2:], cap)
        elements = 2 * bond * others.reshape(len(sizes), 2, MAX_NEIGHBOURS).prod(axis=2).sum(axis=1)
        products = elements * (bond / 2 + np.minimum(rank * bond, cap)) * rank / 2
        return counts @ products, counts @ elements, counts @ (rank * bond) ** 3

    def seconds(self, cap: int, target: Target) -> float:
        (products, elements, cubes), gates = self._work(cap), self._updates.total()
        if gpu := target.gpu:
            own = 4 * products / gpu.double_fma_per_second + 2e-10 * elements + 5e-10 * cubes + 2.5e-3 * gates
        else:
            own = (
                2.5e-10 * products + 1.2e-8 * elements + 2e-9 * cubes
            ) / target.threads**0.85 + 3e-4 * gates
        each, edges = own / max(gates, 1), sum(map(len, self._near.values())) / 2
        reading = sum(
            passes * (each * (edges + 2 * strings) + 0.02 * min(strings + 2, MOST_REGIONS))
            for passes, strings in self._readings
        )
        return float(0.05 + own + reading + 1e-5 * len(self.operations))
