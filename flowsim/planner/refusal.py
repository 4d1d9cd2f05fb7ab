"""Says why a run does not fit, and which changes would."""

from collections.abc import Iterator
from dataclasses import replace

from flowsim.codes import Code
from flowsim.config.point import Budget
from flowsim.errors import BudgetError
from flowsim.planner.methods import NOUNS
from flowsim.planner.overheads import RUNTIME
from flowsim.planner.results import RESULTS
from flowsim.planner.route import Route
from flowsim.planner.sizing import Sizing, fit_bond_cap
from flowsim.planner.target import Shortfall, Target
from flowsim.records.plan import peak_bytes
from flowsim.records.settings import Method
from flowsim.records.units import MIB, format_bytes

_MAX_RANKS = 1 << 16
_EXCHANGE_BYTES = 256 * MIB


def describe(sizing: Sizing, shortfall: Shortfall) -> str:
    """The need and the limit, in a sentence."""
    settings, need = sizing.settings, format_bytes(shortfall.need)
    subject = f"{NOUNS[settings.method]} of {sizing.route.width:,} qubits"
    if settings.method == "mps":
        subject += f" at bond {settings.max_bond}"
    if settings.ranks > 1:
        subject += f" over {settings.ranks} ranks"
    limit = f"{format_bytes(shortfall.limit.bytes)} ({shortfall.limit.source})"
    message = f"{subject} in {settings.precision} precision needs {need} of {shortfall.what}"
    return f"{message}{' a rank' * (settings.ranks > 1)}{_split(sizing, shortfall)}, but the limit is {limit}"


def _split(sizing: Sizing, shortfall: Shortfall) -> str:
    """The largest allocation, where it is not all of the need."""
    rows = [row for row in sizing.allocations if shortfall.what.startswith(row.space)]
    largest = max(rows, key=lambda row: row.bytes, default=None)
    if largest is None or format_bytes(largest.bytes) == format_bytes(shortfall.need):
        return ""
    return f" ({largest.name}: {format_bytes(largest.bytes)})"


def refusal(sizing: Sizing, shortfall: Shortfall, methods: list[Method]) -> BudgetError:
    """The error for the last way that was tried. `methods` are those that could give the outputs."""
    changes = list(_changes(sizing, shortfall, methods))
    advice = f"what would fit: {'; '.join(changes)}" if changes else "use a machine with more memory"
    if sizing.settings.precision == "double" and (single := _single(sizing).shortfall):
        advice += f". Single precision would still need {format_bytes(single.need)}"
    return BudgetError.of(Code.MEMORY, describe(sizing, shortfall), sizing.point.place, advice)


def _single(sizing: Sizing) -> Sizing:
    return replace(sizing, settings=replace(sizing.settings, precision="single"))


def _changes(sizing: Sizing, shortfall: Shortfall, methods: list[Method]) -> Iterator[str]:
    point, settings, target = sizing.point, sizing.settings, sizing.target

    def peak(other: Sizing) -> str:
        return format_bytes(peak_bytes(other.allocations, other.target.space))

    if settings.precision == "double" and not (single := _single(sizing)).shortfall:
        yield f"`precision: single` ({peak(single)})"
    unbudgeted = replace(sizing, target=Target.of(target.machine, target.gpu, Budget(threads=target.threads)))
    if shortfall.limit.source.startswith("`budget") and not unbudgeted.shortfall:
        yield f"{shortfall.limit.source} of {-(-shortfall.need // MIB)} MiB or more"
    if target.gpu and settings.engine == "native" and not target.machine.prefers_gpu:
        on_cpu = replace(sizing, target=Target.of(target.machine, None, point.budget))
        if not on_cpu.shortfall:
            yield f"`device: cpu` ({peak(on_cpu)})"
    if settings.method == "density_matrix" and "statevector" in methods:
        pure = replace(sizing, settings=replace(settings, method="statevector"))
        if not pure.shortfall:
            yield f"`method: statevector`, which samples any noise ({peak(pure)})"
    if settings.method != "mps" and "mps" in methods:
        whole = Route.whole(point.circuit, point.outputs)
        least = replace(sizing, route=whole, settings=replace(settings, method="mps", max_bond=1, ranks=1))
        if not least.shortfall:
            cap = fit_bond_cap(least).settings.max_bond
            yield f"`method: mps` with `mps.max_bond: {cap}`, if entanglement stays low"
    if settings.method == "statevector" and (ranks := _ranks_that_fit(sizing)):
        unit = "GPU" if target.gpu else "memory limit"
        yield f"{ranks} MPI ranks, each with a {unit} like this one (`mpiexec -n {ranks} flowsim run`)"


def _ranks_that_fit(sizing: Sizing) -> int | None:
    space = sizing.target.space
    fixed = sum(
        row.bytes for row in sizing.allocations if row.space == space and row.name in (RUNTIME, RESULTS)
    )
    shared = (peak_bytes(sizing.allocations, space) - fixed) * sizing.settings.ranks
    room = sizing.target.limits[space].bytes - fixed - _EXCHANGE_BYTES
    if room <= 0 or shared <= room or sizing.route.width < sizing.point.circuit.qubits:
        return None
    ranks = 1 << (-(-shared // room) - 1).bit_length()
    return ranks if ranks <= _MAX_RANKS else None
