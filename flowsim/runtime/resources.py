"""The devices, ledgers and runners that are kept from one point to the next, and what they come to hold."""

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, nullcontext
from dataclasses import replace
from functools import partial
from importlib import import_module

from threadpoolctl import ThreadpoolController

from flowsim.circuit.expression import Values
from flowsim.codes import Code
from flowsim.devices.cpu import CpuDevice
from flowsim.devices.device import Device
from flowsim.devices.gpu import GpuDevice
from flowsim.devices.ledger import Ledger
from flowsim.devices.limits import resident_bytes
from flowsim.errors import BudgetError
from flowsim.methods.runner import Answers, Context, Runner, Task
from flowsim.planner.sizing import Sizing, Workload
from flowsim.records.plan import Space, peak_bytes, scratch_bytes
from flowsim.records.results import MemoryUse
from flowsim.records.text import format_bytes


class Relay(Runner):
    """Stands for a workload's runner, and for those of its rivals and checkers. One is open at a time."""

    def __init__(self, start: Callable[[Workload], Runner], first: Workload) -> None:
        self._start, self._workload, self._runner = start, first, start(first)
        super().__init__(self._runner.settings, self._runner.device)

    def serving(self, workload: Workload) -> Runner:
        if workload is not self._workload:
            self._runner.close()
            self._workload, self._runner = workload, self._start(workload)
        return self._runner

    def answer(self, task: Task, values: Values, row: int, context: Context) -> Answers:
        return self._runner.answer(task, values, row, context)

    def trim(self) -> None:
        self._runner.trim()

    def close(self) -> None:
        self._runner.close()


class Resources:
    """Opens what a sizing needs, and keeps it for as long as the next points need the same."""

    def __init__(self) -> None:
        self._sizing: Sizing | None = None
        self._stack = ExitStack()
        self._runners: list[Runner | None] = []
        self._blas: ThreadpoolController | None = None

    @contextmanager
    def opened(self, sizing: Sizing) -> Iterator[Sequence[Runner | None]]:
        """A runner for each workload that has tasks, under the plan's limits. A fault closes them all."""
        try:
            if sizing is not self._sizing and (self._sizing is None or _key(sizing) != _key(self._sizing)):
                self._open(sizing)
            self._sizing = sizing
            with self._blas.limit(limits=sizing.threads) if self._blas else nullcontext():
                yield self._runners
        except GeneratorExit:
            raise
        except BaseException as fault:
            # A state that was left half way may still hold an engine's buffers.
            self.close()
            if isinstance(fault, MemoryError):
                raise _out_of_memory(sizing, fault) from None
            if isinstance(fault, BudgetError) and sizing.shortfall:
                raise _with_advice(sizing, fault) from None
            raise

    def _open(self, sizing: Sizing) -> None:
        self.close()
        for own in sizing.workloads:
            start = partial(_opened, sizing, own)
            runner = Relay(start, own) if own.rivals or own.checkers else start(own) if own.tasks else None
            self._runners.append(runner and self._stack.enter_context(closing(runner)))
        if sizing.point.budget.threads or sizing.threads < (os.cpu_count() or 1):
            if sizing.point.objective:
                # SciPy brings a BLAS of its own, and only one that is loaded can be limited.
                import_module("scipy.linalg")
            self._blas = ThreadpoolController()

    def trim(self) -> None:
        for runner in filter(None, self._runners):
            runner.trim()

    def close(self) -> None:
        """Give everything back. The next point opens it anew."""
        self._sizing, self._runners, self._blas = None, [], None
        self._stack.close()


def _key(sizing: Sizing) -> object:
    """A runner keeps buffers for the next point, which only the same allocations have room for."""
    ways = [
        (
            one.method,
            one.gpu,
            one.estimate.settings,
            one.estimate.workspace,
            bool(one.tasks),
            one.rivals,
            one.checkers,
        )
        for one in sizing.workloads
    ]
    return (
        ways,
        sizing.threads,
        sizing.limits,
        sizing.workspace,
        sizing.allocations,
        sizing.point.budget.threads,
    )


def _opened(sizing: Sizing, holder: Workload, own: Workload) -> Runner:
    return own.method.open(own.estimate.settings, _device(sizing, holder, own))


def _device(sizing: Sizing, holder: Workload, own: Workload) -> Device:
    """Its ledgers hold the rows of all workloads but the `holder` of its room in reserve."""
    others = [row for one in sizing.workloads if one is not holder for row in one.estimate.allocations]
    workspace = own.estimate.workspace or (sizing.workspace and sizing.workspace - scratch_bytes(others))

    def ledger(space: Space) -> Ledger:
        reserved = peak_bytes([*sizing.overheads, sizing.results_row, *others], space)
        return Ledger(space, sizing.limits[space].bytes, workspace, reserved)

    if own.gpu is None:
        return CpuDevice(sizing.threads, ledger("host"))
    return GpuDevice(own.gpu, sizing.threads, ledger("device"), ledger("host"))


def _out_of_memory(sizing: Sizing, fault: MemoryError) -> BudgetError:
    peaks = " and ".join(f"{format_bytes(size)} of {space} memory" for space, size in sizing.peaks.items())
    device = sizing.costliest.device
    cause = f" ({str(fault).splitlines()[0]})" if str(fault) else ""
    return BudgetError.of(
        Code.MEMORY,
        f"the run on {device} ran out of memory{cause}, though the {peaks} in its plan seemed free",
        sizing.point.place,
        "another program may have taken it: run again when it is free, or set a lower `budget`",
    )


def _with_advice(sizing: Sizing, error: BudgetError) -> BudgetError:
    """A run that outgrew the limit, as its plan warned that it might, is told what is sure to fit."""
    advice = "".join(f"{one.estimate.advice}; or " for one in sizing.workloads if one.estimate.advice)
    return BudgetError(
        *(
            replace(one, place=one.place or sizing.point.place, help=advice + one.help)
            if one.code == Code.MEMORY
            else one
            for one in error.diagnostics
        )
    )


class PeakMeter:
    """Measures the memory of one point, from its making until `read`."""

    def __init__(self, runners: Iterable[Runner | None]) -> None:
        self._devices = [runner.device for runner in runners if runner]
        self._resident, self._high_water = resident_bytes()
        self._claimed = sum(device.host_ledger.held for device in self._devices)
        for device in self._devices:
            device.ledger.peak, device.host_ledger.peak = device.ledger.held, device.host_ledger.held

    def read(self, sizing: Sizing) -> dict[Space, MemoryUse]:
        resident, high_water = resident_bytes()
        if high_water == self._high_water:
            # The system's mark is from before this point, which the ledgers then have to speak for.
            grown = sum(device.host_ledger.peak for device in self._devices) - self._claimed
            high_water = min(high_water, max(resident, self._resident + grown))
        use: dict[Space, MemoryUse] = {"host": MemoryUse(sizing.peaks["host"], high_water)}
        if gpus := [device for device in self._devices if device.gpu]:
            # The context is counted as the driver does, unless other programs hide that.
            free, total = gpus[0].xp.cuda.runtime.memGetInfo()
            held = sum(one.ledger.held - one.ledger.reserved for one in gpus)
            context = min(max(total - free - held, 0), peak_bytes(sizing.overheads, "device"))
            peak = sum(one.ledger.peak - one.ledger.reserved for one in gpus) + context
            use["device"] = MemoryUse(sizing.peaks["device"], int(peak))
        return use
