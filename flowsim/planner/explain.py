"""Says what a sizing means: its notes and warnings, or why it does not fit and which changes would."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from typing import Any

from flowsim.codes import Code
from flowsim.config.point import Budget
from flowsim.errors import BudgetError, Diagnostic
from flowsim.methods.method import Method
from flowsim.methods.registry import METHODS
from flowsim.methods.runner import Patience
from flowsim.outputs.tables import FEWER_RESULTS
from flowsim.planner.sizing import Shortfall, Sizer, Sizing, fixed_values
from flowsim.records.machine import Gpu
from flowsim.records.plan import peak_bytes
from flowsim.records.text import MIB, format_bytes, listed

_MAX_RANKS = 1 << 16
_EXCHANGE_BYTES = 256 * MIB
_SUGGESTING = Patience(1.0)


class DoesNotFit(BudgetError):
    """`is_budgeted` says whether the limit that it passes is one of the config's."""

    is_budgeted = False


def describe(sizing: Sizing, shortfall: Shortfall) -> str:
    """The need and the limit, in a sentence about the last workload."""
    own, need = sizing.workloads[-1], format_bytes(shortfall.need)
    settings = own.estimate.settings
    subject = f"{own.method.noun} of {own.decomposition.width:,} qubits{own.estimate.detail}"
    subject += f" over {settings.ranks} ranks" * (settings.ranks > 1)
    what = f"{shortfall.space} memory" if shortfall.space else "workspace"
    what += " a rank" * (settings.ranks > 1)
    message = f"{subject} in {settings.precision} precision needs {need} of {what}"
    rows = (row for row in sizing.allocations if row.space == shortfall.space)
    largest = max(rows, key=lambda row: row.bytes, default=None)
    if largest and format_bytes(largest.bytes) != need:
        message += f" ({largest.name}: {format_bytes(largest.bytes)})"
    return f"{message}, but the limit is {format_bytes(shortfall.limit.bytes)} ({shortfall.limit.source})"


def plan_notes(sizing: Sizing) -> Iterator[str]:
    width = sizing.point.circuit.qubits
    for own in sizing.workloads:
        tasks, whose = own.decomposition.tasks, f"for {listed(own.outputs)}: " * (len(sizing.workloads) > 1)
        cut = [task.circuit.qubits for task in tasks if task.label and task.requests]
        if not tasks:
            yield f"{whose}no operation affects the outputs, so nothing is simulated"
        elif cut:
            what = (
                f"{len(cut)} light cones or unconnected parts of at most"
                if cut[1:]
                else "one light cone or part of"
            )
            also = ", besides the whole circuit" if own.decomposition.width == width else ""
            yield f"{whose}the {width} qubits are simplified to {what} {max(cut)} qubits{also}"
        yield from (whose + note for note in own.estimate.notes)
        if own.rivals:
            names = " and ".join(one.method.noun for one in own.rivals)
            yield f"{whose}at small sizes it is tried beside {names}, and the most promising goes on"
            yield from (whose + note for one in own.rivals for note in one.estimate.notes)
        for one in own.checkers:
            yield f"{listed(one.outputs)}: checked by {one.method.noun} ({one.estimate.accuracy})"


def plan_warnings(sizing: Sizing) -> Iterator[Diagnostic]:
    place = sizing.point.place
    if sizing.shortfall:
        message = f"at worst, {describe(sizing, sizing.shortfall)}; the run stops if it grows that far"
        advice = "; ".join(one.estimate.advice for one in sizing.workloads if one.estimate.advice)
        yield Diagnostic(Code.MAY_NOT_FIT, message, place, advice, "warning")
    elif (most := sizing.results_need) > (room := sizing.results_row.bytes):
        left = format_bytes(room)
        message = f"the results may take {format_bytes(most)}, and the run stops if they pass the {left} left"
        yield Diagnostic(Code.MAY_NOT_FIT, message, place, FEWER_RESULTS, "warning")


def refusal(sizer: Sizer, sizing: Sizing) -> DoesNotFit:
    """The error for a sizing with a shortfall, with the changes that were sized and found to fit."""
    assert sizing.shortfall is not None
    point, own, shortfall = sizer.point, sizing.workloads[-1], sizing.shortfall

    def resized(method: Method = own.method, gpu: Gpu | None = own.gpu, **changes: Any) -> Sizing | None:
        other = replace(sizer, point=replace(point, method=method.name, **changes))
        settings = replace(other.settings(method, own.outputs), ranks=sizer.ranks if method.spreads else 1)
        if method is not own.method:
            settings = replace(settings, patience=_SUGGESTING)
        if any(method.refuses(other.task(own.outputs), settings, fixed_values(point, point.values))):
            return None
        with suppress(BudgetError):
            return other.sized(
                method, own.outputs, settings, gpu if method.has_gpu_code else None, sizing.workloads[:-1]
            )
        return None

    def if_fitting(change: str, other: Sizing | None) -> list[str]:
        if other is None or other.certain_shortfall:
            return []
        last = other.workloads[-1]
        caveat = last.estimate.caveat * (last.method is not own.method)
        return [f"{change}{caveat} ({format_bytes(peak_bytes(other.least.allocations, last.space))})"]

    single = resized(precision="single") if point.precision == "double" else None
    changes = if_fitting("`precision: single`", single)
    if shortfall.limit.setter == "budget" and if_fitting("", resized(budget=Budget(threads=sizing.threads))):
        changes.append(f"{shortfall.limit.source} of {-(-shortfall.need // MIB)} MiB or more")
    if own.gpu and point.engine == "native" and not sizer.machine.prefers_gpu:
        changes += if_fitting("`device: cpu`", resized(gpu=None))
    for method in METHODS.values():
        if method is not own.method:
            options = {**point.options, method.name: method.Options and method.Options()}
            changes += if_fitting(f"`method: {method.name}`", resized(method, options=options))
    if own.method.spreads and (ranks := _ranks_that_fit(sizing)):
        unit = "GPU" if own.gpu else "memory limit"
        changes.append(
            f"{ranks} MPI ranks, each with a {unit} like this one (`mpiexec -n {ranks} flowsim run`)"
        )
    advice = f"what would fit: {'; '.join(changes)}" if changes else "use a machine with more memory"
    if single and (still := single.certain_shortfall):
        advice += f". Single precision would still need {format_bytes(still.need)}"
    error = DoesNotFit.of(Code.MEMORY, describe(sizing, shortfall), point.place, advice)
    error.is_budgeted = shortfall.limit.setter == "budget"
    return error


def _ranks_that_fit(sizing: Sizing) -> int | None:
    own = sizing.workloads[-1]
    shared = peak_bytes(own.estimate.allocations, own.space)
    room = (
        sizing.limits[own.space].bytes
        - (peak_bytes(sizing.allocations, own.space) - shared)
        - _EXCHANGE_BYTES
    )
    shared *= own.estimate.settings.ranks
    if room <= 0 or shared <= room or own.decomposition.width < sizing.point.circuit.qubits:
        return None
    ranks = 1 << (-(-shared // room) - 1).bit_length()
    return ranks if ranks <= _MAX_RANKS else None
