"""Plans as text for the terminal."""

from collections.abc import Iterator, Sequence

from flowsim.records.machine import Machine
from flowsim.records.plan import Assignment, Candidate, Exchanges, PointPlan
from flowsim.records.text import columns, format_bytes, format_duration, format_value, listed, plural

_MOST_IN_FULL = 4
_MOST_ROWS = 40


def plan_table(name: str, plans: Sequence[PointPlan], machine: Machine) -> str:
    """Points with the same plan are shown once. Where many differ, only the largest is shown in full."""
    total = format_duration(sum(plan.seconds for plan in plans))
    lines = [f"{name}: {plural(len(plans), 'point')} on {machine.name}, roughly {total}"]
    kinds = _kinds(plans)
    if len(kinds) > _MOST_IN_FULL:
        lines += ["", *_overview(kinds), "", "The largest:"]
        kinds = [max(kinds, key=lambda alike: sum(alike[0].peak.values()))]
    for alike in kinds:
        lines += ["", *([_label(alike)] if len(plans) > 1 else []), *_details(alike[0])]
    return "\n".join(lines)


def study_line(name: str, steps: Sequence[Sequence[PointPlan]]) -> str:
    plans = [plan for own in steps for plan in own]
    seconds, largest = (
        sum(plan.seconds for plan in plans),
        max(plans, key=lambda plan: sum(plan.peak.values())),
    )
    size = f"{plural(len(steps), 'step')}, {plural(len(plans), 'point')}"
    return f"{name}: {size}, roughly {format_duration(seconds)}, with a peak of {_peaks(largest)}"


def _kinds(plans: Sequence[PointPlan]) -> list[list[PointPlan]]:
    kinds: dict[object, list[PointPlan]] = {}
    for plan in plans:
        shown = plan.methods, plan.engine, plan.precision, plan.reason, plan.notes
        kinds.setdefault((shown, plan.allocations, *plan.limit.values()), []).append(plan)
    return list(kinds.values())


def _label(alike: Sequence[PointPlan]) -> str:
    first = alike[0]
    settings = ", ".join(f"{key} = {format_value(value)}" for key, value in first.settings.items())
    others = f" and {len(alike) - 1:,} more like it" if alike[1:] else ""
    return f"point {first.index}{f' ({settings})' if settings else ''}{others}"


def _overview(kinds: Sequence[Sequence[PointPlan]]) -> list[str]:
    rows = [
        [_label(alike), alike[0].method, alike[0].device, _peaks(alike[0]), format_duration(alike[0].seconds)]
        for alike in kinds[:_MOST_ROWS]
    ]
    more = [f"  ... and {len(kinds) - _MOST_ROWS:,} more; `--json` lists all"] if kinds[_MOST_ROWS:] else []
    return columns(rows) + more


def _peaks(plan: PointPlan) -> str:
    return ", ".join(f"{format_bytes(size)} {space}" for space, size in plan.peak.items())


def _details(plan: PointPlan) -> Iterator[str]:
    threads = plural(plan.threads, "thread") + f", on each of {plan.ranks} ranks" * (plan.ranks > 1)
    facts = [
        *(["method", _method(one, plan)] for one in plan.methods),
        ["device", f"{', '.join(dict.fromkeys(str(one.device) for one in plan.methods))}, {threads}"],
        *([["traffic", _traffic(plan.exchanges, plan.ranks)]] if plan.exchanges else []),
        ["why", plan.reason],
        *(["note", note] for note in plan.notes),
        ["time", f"roughly {format_duration(plan.seconds)}"],
    ]
    yield from columns(facts)
    if plan.candidates:
        yield ""
        yield from columns([["candidate", "estimate"], *map(_candidate, plan.candidates)])
    yield ""
    yield from columns([["space", "allocation", "size".rjust(10), "held during"], *_memory_rows(plan)])


def _method(one: Assignment, plan: PointPlan) -> str:
    options = "".join(
        f", {key} {format_value(value)}" for key, value in one.options if type(value) is not bool
    )
    return f"{one.method}{_whose(one.outputs)}, {plan.engine} engine, {plan.precision} precision{options}"


def _whose(outputs: Sequence[str] | None) -> str:
    return f" for {listed(outputs)}" if outputs else ""


def _candidate(one: Candidate) -> list[str]:
    estimate = (
        f"{one.accuracy}, roughly {format_duration(one.estimated_seconds or 0)} on {one.device}, "
        f"{format_bytes(one.bytes or 0)}{f'; but {one.doubt}' if one.doubt else ''}"
    )
    return [one.method + _whose(one.outputs), f"refused: {one.refusal}" if one.refusal else estimate]


def _traffic(exchanges: Exchanges, ranks: int) -> str:
    if ranks == 1:
        return f"{plural(exchanges.count, 'trip')} through the GPU, {format_bytes(exchanges.bytes)} each way"
    return f"{plural(exchanges.count, 'exchange')}, in which each rank sends {format_bytes(exchanges.bytes)}"


def _memory_rows(plan: PointPlan) -> Iterator[list[str]]:
    for space in sorted(plan.peak):
        for row in plan.allocations:
            if row.space == space:
                marks = [row.lifetime, *["workspace"] * row.scratch, *["estimate"] * row.estimate]
                yield [space, row.name, format_bytes(row.bytes).rjust(10), ", ".join(marks)]
        limit = f"limit {format_bytes(plan.limit[space])}: {plan.limit_source[space]}"
        yield [space, "peak", format_bytes(plan.peak[space]).rjust(10), f"({limit})"]
    if plan.workspace_limit is not None:
        yield ["", "workspace limit", format_bytes(plan.workspace_limit).rjust(10)]
