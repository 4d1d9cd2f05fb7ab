"""The device, ledgers, engine and thread limits that a run keeps from one point to the next."""

import os
from contextlib import AbstractContextManager, ExitStack
from importlib import import_module

from threadpoolctl import threadpool_limits

from flowsim.devices.cpu import CpuDevice
from flowsim.devices.device import Device
from flowsim.devices.gpu import GpuDevice
from flowsim.devices.ledger import Ledger
from flowsim.devices.limits import resident_bytes
from flowsim.engines import registry
from flowsim.engines.protocol import Engine
from flowsim.planner import PlannedPoint
from flowsim.planner.overheads import RUNTIME, SEARCH
from flowsim.planner.results import RESULTS
from flowsim.records.plan import PointPlan, Space
from flowsim.records.results import MemoryUse
from flowsim.records.settings import EngineSettings


class Resources:
    """Opens what a planned point needs, and keeps it for as long as the next points need the same."""

    def __init__(self) -> None:
        self._key: object = None
        self._stack = ExitStack()
        self._device: Device | None = None
        self._engine: Engine | None = None

    def device_for(self, planned: PlannedPoint) -> Device:
        """The point's device, with its ledgers at the plan's limits."""
        plan, jobs = planned.plan, planned.jobs
        # An engine keeps buffers for the next point, which only the same allocations have room for.
        key = (
            plan.device,
            plan.threads,
            plan.limit,
            plan.workspace_limit,
            plan.allocations,
            jobs and jobs[0].settings,
        )
        if self._device is None or key != self._key:
            self.close()
            self._key, self._device = key, _open_device(planned)
            if planned.point.budget.threads or plan.threads < (os.cpu_count() or 1):
                self._stack.enter_context(_blas_threads(planned))
        return self._device

    def engine_for(self, settings: EngineSettings) -> Engine:
        """The engine on the device that `device_for` last gave."""
        assert self._device is not None
        if self._engine is None:
            self._engine = registry.open_engine(settings, self._device)
            self._stack.callback(self._engine.close)
        return self._engine

    def close(self) -> None:
        """Give everything back. The next point opens it anew."""
        self._device = self._engine = None
        self._stack.close()


def _blas_threads(planned: PlannedPoint) -> AbstractContextManager[object]:
    if planned.plan.method == "mps" or planned.point.objective:
        # SciPy brings a BLAS of its own, and only one that is loaded can be limited.
        import_module("scipy.linalg")
    limiter: AbstractContextManager[object] = threadpool_limits(planned.plan.threads)
    return limiter


def _open_device(planned: PlannedPoint) -> Device:
    plan = planned.plan
    if planned.gpu is None:
        return CpuDevice(plan.threads, _ledger(plan, "host"))
    return GpuDevice(planned.gpu, plan.threads, _ledger(plan, "device"), _ledger(plan, "host"))


def _ledger(plan: PointPlan, space: Space) -> Ledger:
    return Ledger(space, plan.limit[space], plan.workspace_limit, reserved=_unclaimed(plan, space))


def _unclaimed(plan: PointPlan, space: Space) -> int:
    """The planner's own rows, which no engine claims."""
    return sum(
        row.bytes for row in plan.allocations if row.space == space and row.name in (RUNTIME, SEARCH, RESULTS)
    )


class PeakMeter:
    """Measures the memory of one point, from its making until `read`."""

    def __init__(self, device: Device) -> None:
        self._device = device
        self._resident, self._high_water = resident_bytes()
        self._claimed = device.host_ledger.held
        for ledger in (device.ledger, device.host_ledger):
            ledger.peak = ledger.held

    def read(self, plan: PointPlan) -> dict[Space, MemoryUse]:
        resident, high_water = resident_bytes()
        if high_water == self._high_water:
            # The system's mark is from before this point, which the ledger then has to speak for.
            grown = self._device.host_ledger.peak - self._claimed
            high_water = min(high_water, max(resident, self._resident + grown))
        use: dict[Space, MemoryUse] = {"host": MemoryUse(plan.peak["host"], high_water)}
        if self._device.gpu:
            use["device"] = MemoryUse(plan.peak["device"], self._device_peak(_unclaimed(plan, "device")))
        return use

    def _device_peak(self, runtime: int) -> int:
        """The ledger's peak, with the context as the driver counts it unless other programs hide that."""
        ledger = self._device.ledger
        free, total = self._device.xp.cuda.runtime.memGetInfo()
        context = min(total - free - (ledger.held - runtime), runtime)
        return int(ledger.peak - runtime + max(context, 0))
