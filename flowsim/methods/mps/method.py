"""`method: mps`: its bond cap and workspace, fitted to the memory, and the verdict on its fidelity."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from importlib import import_module
from typing import Any

from flowsim.circuit.io.state_files import Outline
from flowsim.circuit.operations import Circuit
from flowsim.codes import Code
from flowsim.devices.device import Device
from flowsim.errors import BudgetError, Diagnostic
from flowsim.methods.ladder import ErrorModel, Ladder
from flowsim.methods.method import Aim, Estimate, Preference, Target, largest_fitting, rungs_of
from flowsim.methods.mps.options import SVD_DRIVERS, MpsOptions
from flowsim.methods.runner import Settings, Task
from flowsim.methods.stateful.method import PassCost, StatefulMethod
from flowsim.methods.stateful.protocol import Engine, Traits
from flowsim.methods.stateful.runner import StatefulRunner
from flowsim.records.plan import peak_bytes, scratch_bytes
from flowsim.records.results import Truncation
from flowsim.records.text import MIB

BOND_CAPS = sorted({mantissa << shift for mantissa in range(1, 33) for shift in range(12)})
"""The caps that a plan chooses from. Steps of a few percent keep the choice steady as free memory wavers."""
WARNING_FIDELITY = 0.99

_STAND_IN_QUBITS, _STAND_IN_CUTOFF = 36, 1e-22
"""Up to this width an exact MPS under `auto` stands in for a state vector, and should match its digits."""
_QUICK_BOND = 64
"""Past this, a stated tolerance is worth a climb even where the exact state would fit."""
_RUNGS = tuple(4 << power for power in range(19))
_ERRORS = ErrorModel(0.35, 1.5, 0.06, 0.75, locality=20, runs=1, grains=0.4)
_HELD_BEFORE_CAP = 4
"""States that get their room before the cap does."""
_FINER_CHECK = 2
"""Twice the cap checks the fidelity more sharply than half of it does."""
_SCIPY_BYTES, _CUSOLVER_BYTES, _CUTENSORNET_BYTES = 32 * MIB, 400 * MIB, 450 * MIB
_FIDELITY_HELP = (
    "raise `mps.max_bond` (or, if the budget set the cap, the budget, and run with `--fresh`), "
    "or lower `mps.min_fidelity`"
)


class Mps(StatefulMethod):
    name, noun, Options = "mps", "an MPS", MpsOptions
    gpu_package, truncates = "nvmath", True
    # Even the default cutoff moves amplitudes by 1e-8 a split.
    tolerance = 1e-6
    traits = Traits(most_held=(64, _HELD_BEFORE_CAP))

    def preference(self, task: Task) -> Preference:
        return Preference(2, "an MPS is used, which is exact while entanglement stays low")

    def aims(self, settings: Settings) -> Sequence[Aim]:
        """Truncation depends on the circuit, so a stated MPS runs it whole."""
        return () if settings.is_stated else ("one cone",)

    def device(self, settings: Settings) -> str:
        return {"gesdd": "cpu", "gesvdj": "gpu", "gesvdp": "gpu"}.get(settings.options.svd, "auto")

    def libraries(self, settings: Settings, on_gpu: bool) -> Mapping[str, int]:
        if not on_gpu:
            return {"scipy.linalg": _SCIPY_BYTES}
        return {
            "cuSOLVER": _CUSOLVER_BYTES,
            "cuTensorNet": _CUTENSORNET_BYTES * (settings.engine != "native"),
        }

    def saved_outline(self, circuit: Circuit, settings: Settings) -> Outline:
        from flowsim.methods.mps.bounds import largest_outline

        return largest_outline(circuit, settings.options.max_bond)

    def pass_cost(self, task: Task, settings: Settings, target: Target) -> PassCost:
        from flowsim.methods.mps.cost import chain_cost

        return chain_cost(task, settings, target)

    def engine(self, settings: Settings, device: Device) -> Engine:
        folder = "" if settings.engine == "native" else ".cutensornet"
        engine: Engine = import_module(f"{__package__}{folder}.engine").open_engine(settings, device)
        return engine

    def open(self, settings: Settings, device: Device) -> StatefulRunner:
        from flowsim.methods.mps.runner import MpsRunner

        engine = self.engine(settings, device)
        return MpsRunner(settings, device, engine, self.traits, settings.options.min_fidelity)

    def estimate(self, tasks: Sequence[Task], settings: Settings, target: Target) -> Estimate:
        """The need is a worst case, so it is sure not to fit only if it does not at a bond of 1."""
        _check_driver(settings, target)
        stated, tolerances = settings.options, settings.tolerances
        has_hamiltonians = any(task.has_hamiltonians for task in tasks)
        is_free = not (settings.is_stated or stated.max_bond or settings.is_searched or has_hamiltonians)
        # A run that began at its largest cap goes on there.
        refined = is_free and bool(dict(settings.kept).get("refined", not settings.kept))
        is_covered = tolerances.every or (refined and tolerances.could_all)
        floor = stated.min_fidelity if is_covered else stated.fidelity_floor
        estimate = self._fitted(tasks, settings, target, floor)
        if settings.is_stated and tolerances.every and estimate.settings.options.max_bond > _QUICK_BOND:
            estimate = replace(estimate, accuracy="truncated")
        if estimate.accuracy != "truncated" or (has_hamiltonians and not tolerances.some):
            return estimate

        def seconds(cap: int, target: Target) -> float:
            own = replace(_with(estimate.settings, max_bond=cap), repeats=1 << 30, engine="native")
            return self.sized(tasks, own, target).seconds

        # Each run of a climb would write over a saved state.
        saves = any(reads.whole_state for task in tasks for reads in task.reads)
        climbs = not saves and (refined or (tolerances.some and bool(is_covered or floor)))
        cap = estimate.settings.options.max_bond
        rungs = rungs_of(_RUNGS * climbs, cap, seconds, target)
        ladder = Ladder("max_bond", *rungs, _ERRORS, 2, climbs, refined, bool(stated.max_bond))
        return replace(
            estimate,
            ladder=ladder,
            seconds=ladder.usual_seconds + 0.2 / settings.repeats,
            notes=(*estimate.notes, *ladder.notes(self.name)),
            chosen={**estimate.chosen, "refined": refined or None},
        )

    def _fitted(
        self, tasks: Sequence[Task], settings: Settings, target: Target, floor: float | None
    ) -> Estimate:
        stated = settings.options
        settings = _with(settings, min_fidelity=floor, workspace=0)

        def at(cap: int, settings: Settings, check: int | None = None) -> Estimate:
            """With room to check the fidelity at half the cap, where there is a floor to hold it to."""
            check_bond = (check or max(cap // 2, 1)) if floor else None
            estimate = self.sized(tasks, _with(settings, max_bond=cap, check_bond=check_bond), target)
            return replace(
                estimate, detail=f" at bond {cap}", chosen={"max_bond": cap, "min_fidelity": floor}
            )

        def largest_cap(settings: Settings) -> Estimate:
            width = max((task.circuit.qubits for task in tasks), default=0)
            caps = [cap for cap in BOND_CAPS if cap <= 1 << width // 2]
            fits = target.holds(least.allocations)
            return (fits and largest_fitting(caps, partial(at, settings=settings), target)) or least

        least = at(1, settings)
        if (cap := stated.max_bond or dict(settings.kept).get("max_bond")) is None:
            held = super().estimate(tasks, least.settings, target).settings.held_states
            fitted = largest_cap(replace(least.settings, held_states=min(held, _HELD_BEFORE_CAP)))
        elif not target.holds(at(cap, settings).allocations):
            safe = largest_cap(settings).settings.options.max_bond
            advice = f"`mps.max_bond: {safe}` is sure to fit"
            return self._judged(
                replace(at(cap, settings, _FINER_CHECK * cap), least=least, advice=advice), tasks, stated
            )
        else:
            fitted = (
                finer
                if target.holds((finer := at(cap, settings, _FINER_CHECK * cap)).allocations)
                else at(cap, settings)
            )
        fitted = replace(fitted, settings=super().estimate(tasks, fitted.settings, target).settings)
        wide = self._with_workspace(tasks, fitted.settings, target)
        return self._judged(replace(wide, detail=fitted.detail, chosen=fitted.chosen), tasks, stated)

    def _with_workspace(self, tasks: Sequence[Task], settings: Settings, target: Target) -> Estimate:
        """It works in batches as large as its workspace allows, so it is held to what the plan gives it."""
        narrow = self.sized(tasks, settings, target)
        least = scratch_bytes(narrow.allocations)
        most = least + target.room.get(target.space, 1 << 62) - peak_bytes(narrow.allocations, target.space)
        most = min(most, target.workspace or most)
        wide = self.sized(tasks, _with(settings, workspace=most), target)
        chosen, limit = (wide, most) if target.holds(wide.allocations) else (narrow, least)
        return replace(chosen, workspace=limit if target.holds(narrow.allocations) else None)

    def _judged(self, estimate: Estimate, tasks: Sequence[Task], stated: MpsOptions) -> Estimate:
        """With what its cap means: whether it may truncate, and what it may turn out unable to give."""
        from flowsim.methods.mps.bounds import profile_of
        from flowsim.methods.mps.cost import may_truncate, sorted_bond
        from flowsim.methods.mps.reading.entropy import sorting_bond

        settings, cap, doubt = estimate.settings, estimate.settings.options.max_bond, estimate.doubt
        width = max((task.circuit.qubits for task in tasks), default=0)
        if any(
            task.has_hamiltonians or may_truncate(settings, profile_of(task.circuit), cap) for task in tasks
        ):
            estimate = replace(estimate, accuracy="truncated")
        elif not settings.is_stated and stated.cutoff is None and width <= _STAND_IN_QUBITS:
            settings = _with(settings, cutoff=_STAND_IN_CUTOFF)
        for task in tasks:
            bond = profile_of(task.circuit).largest(cap)
            if min(sorted_bond(task, bond), 1 << width // 2) > sorting_bond(bond):
                doubt = "an entropy or a fidelity may need the qubits sorted, at too large a bond"
            if any(reads.whole_state for reads in task.reads):
                doubt = "it would save an MPS in place of the state's amplitudes"
        reason = f"the bond cap is {cap}, the largest whose tensors and workspace fit the budget"
        if cap.bit_length() > width // 2:
            reason = f"the budget allows a bond cap of {cap}, which holds any state of this width"
        caveat = f" with `mps.max_bond: {cap}`, if entanglement stays low"
        return replace(
            estimate, settings=settings, doubt=doubt, caveat=caveat, reason=reason * (not stated.max_bond)
        )

    def miss(
        self, options: MpsOptions, truncation: Truncation, has_tolerances: bool = False
    ) -> tuple[float, Diagnostic] | None:
        floor, checked = (
            options.min_fidelity if has_tolerances else options.fidelity_floor,
            truncation.fidelity_checked,
        )
        if floor is None or truncation.fidelity_bound >= floor:
            return None
        found = f"the fidelity estimate is {truncation.fidelity_estimate:.6g} at bond {truncation.max_bond}"
        wanted = f"the `min_fidelity` of {floor:g}"
        if truncation.fidelity_estimate < floor:
            message = f"{found}, below {wanted}"
        elif checked is None:
            message = f"{found}, but only {truncation.fidelity_bound:.4g} of {wanted} could be shown"
        elif checked < floor:
            message = f"{found}, but a second cap shows {checked:.4g}, below {wanted}"
        else:
            return None
        return floor, Diagnostic(Code.FIDELITY, message, help=_FIDELITY_HELP)

    def warning(self, truncation: Truncation) -> Diagnostic | None:
        if truncation.fidelity_bound >= WARNING_FIDELITY:
            return None
        message = (
            f"the results are truncated at bond {truncation.max_bond}: the fidelity is estimated at "
            f"{truncation.fidelity_estimate:.4g}, and is only known to be at least "
            f"{truncation.fidelity_bound:.4g}"
        )
        help = "raise `mps.max_bond` or lower `mps.cutoff`, and see whether the outputs move"
        return Diagnostic(Code.TRUNCATED, message, help=help, severity="warning")


def _with(settings: Settings, **options: Any) -> Settings:
    return replace(settings, options=replace(settings.options, **options))


def _check_driver(settings: Settings, target: Target) -> None:
    platform, driver = target.gpu.platform if target.gpu else "cpu", settings.options.svd
    available, where = ("auto", "gram", *SVD_DRIVERS[platform]), f"on {platform.upper()}"
    if settings.engine == "cuquantum":
        available, where = ("auto", *SVD_DRIVERS["cuda"]), "with `engine: cuquantum`"
    if driver not in available:
        help = f"set `mps.svd` to one of {', '.join(available)}"
        raise BudgetError.of(Code.DEVICE, f"`mps.svd: {driver}` is not available {where}", help=help)
