"""Writes a choice down as a plan, with the notes and warnings that a user should see."""

from collections.abc import Iterator

from flowsim.codes import Code
from flowsim.errors import Diagnostic
from flowsim.planner.choosing import Choice
from flowsim.planner.refusal import describe
from flowsim.planner.results import FEWER_RESULTS
from flowsim.planner.sizing import ADJOINT_STATES, Sizing
from flowsim.records.plan import PointPlan, peak_bytes
from flowsim.records.units import format_bytes


def point_plan(choice: Choice, safe_cap: int | None) -> PointPlan:
    sizing = choice.sizing
    point, settings, target = sizing.point, sizing.settings, sizing.target
    limits = target.limits.items()
    return PointPlan(
        index=point.index,
        method=settings.method,
        engine=settings.engine,
        device=target.name,
        precision=settings.precision,
        reason="; ".join([choice.reason, *_cap_reason(sizing)]),
        allocations=sizing.allocations,
        # A worst case past the limit is never reached: the ledger stops the run first.
        peak={space: min(peak_bytes(sizing.allocations, space), limit.bytes) for space, limit in limits},
        limit={space: limit.bytes for space, limit in limits},
        limit_source={space: limit.source for space, limit in limits},
        workspace_limit=sizing.workspace_limit,
        threads=target.threads,
        seconds=sizing.seconds,
        max_bond=settings.max_bond,
        min_fidelity=point.mps.fidelity_floor if settings.method == "mps" else None,
        optimizer=sizing.optimizer,
        notes=tuple(_notes(sizing)),
        warnings=tuple(_warnings(sizing, safe_cap)),
        ranks=settings.ranks,
        exchanges=next((needs.exchanges for needs in sizing.needs), None),
    )


def _cap_reason(sizing: Sizing) -> Iterator[str]:
    cap = sizing.settings.max_bond
    if cap and sizing.point.mps.max_bond is None:
        if cap.bit_length() > sizing.route.width // 2:
            yield f"the budget allows a bond cap of {cap}, which holds any state of this width"
        else:
            yield f"the bond cap is {cap}, the largest whose tensors and workspace fit the budget"


def _notes(sizing: Sizing) -> Iterator[str]:
    route, circuit = sizing.route, sizing.point.circuit
    cut = [part.circuit.qubits for part in route.parts if part.label and part.requests]
    if not route.parts:
        yield "no operation affects the outputs, so nothing is simulated"
    elif cut:
        what = (
            f"{len(cut)} light cones or unconnected parts of at most"
            if cut[1:]
            else "one light cone or part of"
        )
        also = ", besides the whole circuit" if route.width == circuit.qubits else ""
        yield f"the {circuit.qubits} qubits are simplified to {what} {max(cut)} qubits{also}"
    wanted = max(map(sizing.wanted_states, route.parts), default=1)
    held = min(wanted, sizing.held_limit)
    if held < wanted:
        loss = "branches are replayed from the start"
        if sizing.point.objective and wanted == ADJOINT_STATES:
            loss = "the optimiser goes without adjoint gradients"
        yield f"there is room for {held} of the {wanted} states that would help, so {loss}"
    if sizing.needs:
        yield from max(sizing.needs, key=lambda needs: needs.seconds).notes


def _warnings(sizing: Sizing, safe_cap: int | None) -> Iterator[Diagnostic]:
    place = sizing.point.place
    if sizing.shortfall:
        message = f"at worst, {describe(sizing, sizing.shortfall)}; the run stops if its bonds grow that far"
        yield Diagnostic(
            Code.MAY_NOT_FIT, message, place, f"`mps.max_bond: {safe_cap}` is sure to fit", "warning"
        )
    elif (most := sizing.results_need) > sizing.results_limit:
        room = format_bytes(sizing.results_limit)
        message = f"the results may take {format_bytes(most)}, and the run stops if they pass the {room} left"
        yield Diagnostic(Code.MAY_NOT_FIT, message, place, FEWER_RESULTS, "warning")
