"""Carries out a schedule. A tensor holds only the distinct choices that the rows make among its leaves."""

import hashlib
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from threadpoolctl import ThreadpoolController

from flowsim.devices.cache import KernelCache
from flowsim.devices.cpu import Team
from flowsim.devices.device import Array, Device
from flowsim.methods.tensor_network.schedule import Operand, Schedule, Step

Values = NDArray[np.complex128]
_RUNS, _LARGEST_KEPT = 256, 1 << 16
"""Slices are summed in at most so many runs, and a run's sum is kept if it has no more bytes than this."""
_SHARED_PRODUCT, _POOLED_BYTES = 1 << 22, 1 << 26


class Tensor(NamedTuple):
    array: Array
    """A flat row for each distinct choice."""
    choices: NDArray[np.intp] | None = None
    """That of each row, if there are several."""


@dataclass(frozen=True)
class Resumption:
    """Where the sums of finished slices are kept; and which of them to compute, if others help."""

    store: KernelCache
    share: tuple[int, int] = 0, 1


class Contractor:
    def __init__(self, device: Device) -> None:
        self.device, self._team = device, Team(device.threads)
        self._blas = ThreadpoolController()

    def contract(
        self,
        schedule: Schedule,
        leaves: Sequence[Values],
        rows: NDArray[np.uint8],
        dtype: Any,
        tick: Callable[[float], None],
        resumption: Resumption | None = None,
    ) -> Values:
        """For each row of options, the open indices laid flat."""
        with self._blas.limit(limits=1):
            core = self._absorbed(schedule, leaves, rows)
            total = np.zeros((len(rows), schedule.sizes[-1]), np.complex128)
            if resumption and total.nbytes > _LARGEST_KEPT and resumption.share[1] == 1:
                resumption = None
            key = _key(schedule, core, dtype) if resumption else ""
            core = {
                number: Tensor(self.device.xp.asarray(one.astype(dtype)), own)
                for number, (one, own) in core.items()
            }
            runs = min(schedule.slices, _RUNS)
            for run, (first, end) in enumerate(
                pairwise(schedule.slices * k // runs for k in range(runs + 1))
            ):
                if resumption and run % resumption.share[1] != resumption.share[0]:
                    continue
                if resumption and (kept := resumption.store.read(f"{key}-{run}")):
                    total += np.frombuffer(kept, np.complex128).reshape(total.shape)
                    continue
                own = np.zeros_like(total)
                for number in range(first, end):
                    own += self._slice(
                        schedule,
                        _fixed(schedule, core, number),
                        lambda done, at=number: tick((at + done) / schedule.slices),  # type: ignore[misc]
                    )
                if resumption and own.nbytes <= _LARGEST_KEPT:
                    resumption.store.write(f"{key}-{run}", own.tobytes())
                total += own
        return total

    def close(self) -> None:
        self._team.close()
        if self.device.gpu:
            self.device.xp.get_default_memory_pool().free_all_blocks()

    def _absorbed(
        self, schedule: Schedule, leaves: Sequence[Values], rows: NDArray[np.uint8]
    ) -> dict[int, Tensor]:
        tensors, columns = dict(enumerate(map(Tensor, leaves))), iter(rows.T)
        for number, options in enumerate(schedule.structure.options):
            if options > 1:
                used, choices = np.unique(next(columns), return_inverse=True)
                tensors[number] = Tensor(leaves[number][used], choices if len(used) > 1 else None)
        for number, step in enumerate(schedule.absorbing, len(leaves)):
            tensors[number] = self._product(
                np, step, tensors.pop(step.small.number), tensors.pop(step.big.number)
            )
        return tensors

    def _slice(self, schedule: Schedule, tensors: dict[int, Tensor], tick: Callable[[float], None]) -> Values:
        xp, first = self.device.xp, len(schedule.sizes) - len(schedule.steps)
        done, total = 0, sum(schedule.sizes[first:])
        for number, step in enumerate(schedule.steps, first):
            tick(done / total)
            tensors[number] = self._product(
                xp, step, tensors.pop(step.small.number), tensors.pop(step.big.number)
            )
            done += schedule.sizes[number]
            if self.device.gpu and (pool := xp.get_default_memory_pool()).free_bytes() > max(
                _POOLED_BYTES, self.device.ledger.room()
            ):
                pool.free_all_blocks()
        ((array, choices),) = tensors.values()
        result = _turned(self.device.to_host(array), schedule.result).reshape(len(array), -1)
        return np.asarray(result if choices is None else result[choices])

    def _product(self, xp: Any, step: Step, small: Tensor, big: Tensor) -> Tensor:
        few, many, picks = _turned(small.array, step.small), _turned(big.array, step.big), None
        choices = big.choices if small.choices is None else small.choices
        if small.choices is not None and big.choices is not None:
            keys, choices = np.unique(small.choices * len(many) + big.choices, return_inverse=True)
            picks = np.divmod(keys, len(many))
        if step.outer:
            return Tensor(self._in_blocks(step, few, many, picks), choices)
        few = few.reshape(-1, step.batch, step.height, step.inner)
        many = many.reshape(-1, step.batch, step.inner, step.columns)
        if picks:
            few, many = few[xp.asarray(picks[0])], many[xp.asarray(picks[1])]
        if step.inner == 1:
            product = xp.multiply(few, many, order="C") if xp is np else few * many
        elif xp is np and step.height * step.inner * step.columns >= _SHARED_PRODUCT:
            with self._blas.limit(limits=self.device.threads):
                product = few @ many
        else:
            product = few @ many
        return Tensor(product.reshape(len(product), -1), choices)

    def _in_blocks(self, step: Step, few: Array, many: Array, picks: Sequence[Any] | None) -> Array:
        count = len(picks[0]) if picks else max(len(few), len(many))
        own = [size for size, is_shared in zip(step.outer, step.shared, strict=True) if is_shared]
        spread = [size if is_shared else 1 for size, is_shared in zip(step.outer, step.shared, strict=True)]
        few = np.ascontiguousarray(few.reshape(-1, *own, step.batch, step.height, step.inner))
        few = np.broadcast_to(
            few.reshape(-1, *spread, *few.shape[-3:]), (len(few), *step.outer, *few.shape[-3:])
        )
        blocks, multiply = math.prod(step.outer), np.multiply if step.inner == 1 else np.matmul
        product = np.empty((count * blocks, step.batch, step.height, step.columns), many.dtype)
        picks = picks or (np.arange(count) % len(few), np.arange(count) % len(many))

        def work(first: int, end: int) -> None:
            rows, *places = np.unravel_index(np.arange(first, end), (count, *step.outer))
            indices = zip(
                picks[0][rows].tolist(),
                picks[1][rows].tolist(),
                *(one.tolist() for one in places),
                strict=True,
            )
            for out, (left, right, *place) in zip(product[first:end], indices, strict=True):
                block = np.ascontiguousarray(many[right, *place]).reshape(
                    step.batch, step.inner, step.columns
                )
                multiply(few[left, *place], block, out=out)

        self._team.split(len(product), self._team.threads, work)
        return product.reshape(count, -1)


def _turned(array: Array, operand: Operand) -> Array:
    return array.reshape(-1, *operand.dims).transpose(operand.axes)


def _fixed(schedule: Schedule, core: dict[int, Tensor], number: int) -> dict[int, Tensor]:
    """The tensors of one slice."""
    tensors, sizes, fixed = dict(core), schedule.structure.sizes, {}
    for leg in schedule.sliced:
        number, fixed[leg] = divmod(number, sizes[leg])
    for own, legs in schedule.core.items() if fixed else ():
        if not fixed.keys().isdisjoint(legs):
            array, choices = core[own]
            array = array.reshape(-1, *(sizes[leg] for leg in legs))[
                :, *(fixed.get(leg, slice(None)) for leg in legs)
            ]
            tensors[own] = Tensor(array.reshape(len(array), -1), choices)
    return tensors


def _key(schedule: Schedule, core: dict[int, Tensor], dtype: Any) -> str:
    """Of all that the slices' sums depend on."""
    found = hashlib.sha256(
        repr((schedule.structure.digest, schedule.sliced, schedule.steps, np.dtype(dtype).name)).encode()
    )
    for array, choices in core.values():
        found.update(array.tobytes() + (b"" if choices is None else choices.tobytes()))
    return found.hexdigest()
