"""`engine: cuquantum`: cuTensorNet contracts each slice along flowsim's path, a row at a time."""

from collections.abc import Callable
from typing import Any

import numpy as np

from flowsim.devices.device import Device
from flowsim.methods.tensor_network.contraction import Contractor, Tensor, Values
from flowsim.methods.tensor_network.schedule import Schedule


class CuTensorNetContractor(Contractor):
    def __init__(self, device: Device, workspace: int) -> None:
        super().__init__(device)
        self._workspace = workspace
        self._schedule: Schedule | None = None
        self._network: Any = None

    def _slice(self, schedule: Schedule, tensors: dict[int, Tensor], tick: Callable[[float], None]) -> Values:
        if len(schedule.steps) < 2:
            return super()._slice(schedule, tensors, tick)
        xp, sizes = self.device.xp, schedule.structure.sizes
        # A tensor whose indices are all fixed gets one of size 1, which the result then has too.
        modes = [
            [leg for leg in legs if leg not in schedule.sliced] or [len(sizes)]
            for legs in schedule.core.values()
        ]
        shapes = [[(*sizes, 1)[leg] for leg in own] for own in modes]
        rows = max(1 if one.choices is None else len(one.choices) for one in tensors.values())
        found = []
        for row in range(rows):
            tick(row / rows)
            operands = [
                xp.ascontiguousarray(array[0 if choices is None else int(choices[row])].reshape(shape))
                for (array, choices), shape in zip(
                    map(tensors.__getitem__, schedule.core), shapes, strict=True
                )
            ]
            if schedule is self._schedule:
                self._network.reset_operands(*operands)
            else:
                self._prepare(schedule, operands, modes)
            found.append(self.device.to_host(self._network.contract()).ravel())
        return np.array(found)

    def _prepare(self, schedule: Schedule, operands: list[Any], modes: list[list[int]]) -> None:
        self._free()
        blank, alive, path = [len(schedule.structure.sizes)], list(schedule.core), []
        for number, step in enumerate(schedule.steps, len(schedule.sizes) - len(schedule.steps)):
            pair = step.small.number, step.big.number
            path.append(tuple(sorted(map(alive.index, pair))))
            alive = [*(one for one in alive if one not in pair), number]
        arguments = [one for pair in zip(operands, modes, strict=True) for one in pair]
        output = [*schedule.structure.output, *blank * (blank in modes)]
        from cuquantum.tensornet import Network

        self._network = Network(
            *arguments, output, options={"memory_limit": self._workspace, "blocking": True}
        )
        self._network.contract_path(optimize={"path": path})
        self._schedule = schedule

    def _free(self) -> None:
        if self._network:
            self._network.free()
            self.device.xp.get_default_memory_pool().free_all_blocks()
        self._network = self._schedule = None

    def close(self) -> None:
        self._free()
        super().close()
