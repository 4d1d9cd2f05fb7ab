"""Chooses a point's method, device and route."""

from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

from flowsim.circuit.operations import Circuit
from flowsim.codes import Code
from flowsim.config.point import Point
from flowsim.devices.install import install_command
from flowsim.errors import BudgetError, ConfigError
from flowsim.planner.methods import able_methods, candidates
from flowsim.planner.overheads import Bulk
from flowsim.planner.refusal import describe, refusal
from flowsim.planner.route import Route
from flowsim.planner.simplify import Aim, simplify
from flowsim.planner.sizing import Sizing, evaluations, fit, fit_bond_cap
from flowsim.planner.target import Shortfall, Target
from flowsim.records.machine import Gpu, Machine
from flowsim.records.plan import Choices
from flowsim.records.settings import EngineSettings, Method
from flowsim.records.units import GIB

GPU_START_SECONDS = 3.0
"""Loading CuPy, making a context and loading kernels."""

_PAST_ANY_GPU_BYTES = 1024 * GIB
_CPU_DRIVERS, _GPU_DRIVERS = ("gesdd",), ("gesvdj", "gesvdp")


def needs_gpu(point: Point) -> bool:
    """Whether the point states something that only a GPU offers."""
    return point.engine != "native" or (point.method == "mps" and point.mps.svd in _GPU_DRIVERS)


class LookForGpus(Exception):
    """A GPU is wanted, and the machine has not been searched for one."""


class Choice(NamedTuple):
    sizing: Sizing
    reason: str


@dataclass
class Chooser:
    machine: Machine
    bulk: Bulk
    ranks: int
    may_simplify: bool
    routes: dict[tuple[Circuit, int, Aim, bool], Route]
    """Shared by all points, whatever their budget or precision."""

    def choose(self, point: Point, kept: Choices | None, alike: int) -> Choice:
        """The best way that fits, for `alike` points of this structure. Raises BudgetError if none does."""
        device = kept.device if kept and kept.device and point.device == "auto" else point.device
        reasons: list[str] = []
        for method, why in candidates(point, kept.method if kept else None, self.ranks):
            settings = EngineSettings(
                method, point.engine, point.precision, ranks=self.ranks, repeats=alike * evaluations(point)
            )
            if method == "mps":
                cap = point.mps.max_bond or (kept.max_bond if kept else None)
                settings = replace(settings, max_bond=cap, cutoff=point.mps.cutoff, svd=point.mps.svd)
            sizing, device_reason = self._on_best_device(point, settings, device, alike, kept)
            if (shortfall := _certain_shortfall(sizing)) is None:
                return Choice(sizing, "; ".join(filter(None, [*reasons, why, device_reason])))
            reasons.append(describe(sizing, shortfall))
        assert shortfall is not None
        raise refusal(_least(sizing), shortfall, able_methods(point))

    def _on_best_device(
        self, point: Point, settings: EngineSettings, device: str, alike: int, kept: Choices | None
    ) -> tuple[Sizing, str]:
        if device == "cpu" and point.engine != "native":
            message = f"`engine: {point.engine}` runs only on an NVIDIA GPU, but the device is the CPU"
            raise ConfigError.of(
                Code.CONFLICT, message, point.place, "set `device: gpu`, or `engine: native`"
            )
        if device == "cpu" or (
            device == "auto" and settings.svd in _CPU_DRIVERS and point.engine == "native"
        ):
            return self._size(point, settings, None, kept), ""
        if device != "auto" or needs_gpu(point) or self.machine.prefers_gpu:
            return self._size(point, settings, self._gpu(point, device), kept), ""
        on_cpu = self._size(point, settings, None, kept)
        shortfall = _certain_shortfall(on_cpu)
        if self.machine.no_gpu_reason:
            return on_cpu, f"on the CPU, as {self.machine.no_gpu_reason}"
        if shortfall is None and on_cpu.seconds * alike <= GPU_START_SECONDS:
            return on_cpu, "on the CPU, as the run is too short to pay for starting a GPU"
        if shortfall and shortfall.need > _PAST_ANY_GPU_BYTES and not self.machine.gpus:
            return on_cpu, ""
        if settings.method == "mps" and "nvmath" in self.machine.absent:
            return on_cpu, "on the CPU, as an MPS on the GPU needs nvmath-python, which is not installed"
        on_gpu = self._size(point, settings, self._gpu(point, device), kept)
        if gpu_shortfall := _certain_shortfall(on_gpu):
            if shortfall and shortfall.limit.bytes < gpu_shortfall.limit.bytes:
                return on_gpu, ""
            return on_cpu, f"on the CPU, as {describe(_least(on_gpu), gpu_shortfall)}"
        if shortfall is None and on_cpu.seconds * alike <= on_gpu.seconds * alike + GPU_START_SECONDS:
            return on_cpu, "on the CPU, as the GPU would be no faster"
        return (
            on_gpu,
            "on the GPU, as it is faster" if shortfall is None else "on the GPU, as only there is room",
        )

    def _gpu(self, point: Point, device: str) -> Gpu:
        machine, index = self.machine, int(device.partition(":")[2] or 0)
        if machine.is_here and not machine.gpus and not machine.no_gpu_help:
            raise LookForGpus
        if not machine.gpus:
            advice = machine.no_gpu_help or "set `device: cpu`"
            raise BudgetError.of(Code.DEVICE, machine.no_gpu_reason, point.place, advice)
        if index >= len(machine.gpus):
            if machine.prefers_gpu:
                return replace(machine.gpus[0], index=index)
            message = f"there is no gpu:{index}: {machine.name} has {len(machine.gpus)}, numbered from 0"
            raise BudgetError.of(Code.DEVICE, message, point.place, "set `device: gpu`")
        if point.engine == "cuquantum" and machine.gpus[index].platform != "cuda":
            message = (
                f"`engine: cuquantum` needs an NVIDIA GPU, but gpu:{index} is {machine.gpus[index].name}"
            )
            raise BudgetError.of(Code.DEVICE, message, point.place, "set `engine: native`")
        if point.engine == "cuquantum" and "cuquantum" in machine.absent:
            message = "`engine: cuquantum` needs cuquantum-python, which is not installed"
            advice = f"in the flowsim checkout, run `{install_command('cuquantum')}`; or set `engine: native`"
            raise BudgetError.of(Code.LIBRARY, message, point.place, advice)
        return machine.gpus[index]

    def _size(self, point: Point, settings: EngineSettings, gpu: Gpu | None, kept: Choices | None) -> Sizing:
        """Fitted to the limits if it can be; else the least that it would take."""
        target = Target.of(self.machine, gpu, point.budget)
        sized = partial(
            Sizing,
            point,
            settings=settings,
            target=target,
            bulk=self.bulk,
            kept_optimizer=kept.optimizer if kept else None,
        )
        if settings.method == "mps":
            # Truncation depends on the circuit, so a stated MPS runs it whole.
            aim: Aim | None = "one cone" if point.method == "auto" else None
            return _fit_mps(sized(self._route(point, aim, "mps")))
        sizing = sized(self._route(point, "time", settings.method))
        if sizing.shortfall:
            narrowest = self._route(point, "memory", settings.method)
            if narrowest.width < sizing.route.width:
                sizing = replace(sizing, route=narrowest)
        return sizing if sizing.shortfall else fit(sizing)

    def _route(self, point: Point, aim: Aim | None, method: Method) -> Route:
        if aim is None or self.ranks > 1 or not self.may_simplify:
            return Route.whole(point.circuit, point.outputs)
        key = (point.circuit, id(point.outputs), aim, method == "density_matrix")
        if key not in self.routes:
            self.routes[key] = simplify(point.circuit, point.outputs, aim, mixed=key[-1])
        return self.routes[key]


def _fit_mps(sizing: Sizing) -> Sizing:
    least = sizing.with_cap(1)
    if least.shortfall:
        return least
    if (cap := sizing.settings.max_bond) is None:
        return fit_bond_cap(least)
    sizing = sizing.with_cap(cap)
    if sizing.shortfall:
        return least.with_half_for_results().with_cap(cap).with_finer_check()
    return fit(sizing if sizing.with_finer_check().shortfall else sizing.with_finer_check())


def _least(sizing: Sizing) -> Sizing:
    return sizing.with_cap(1) if sizing.settings.method == "mps" else sizing


def _certain_shortfall(sizing: Sizing) -> Shortfall | None:
    """An MPS's need is a worst case, so it is sure to fail only if it does at a bond of 1."""
    return sizing.shortfall and _least(sizing).shortfall
