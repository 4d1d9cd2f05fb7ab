"""`method: tensor_network`: what it refuses, and how its search and slices are fitted to time and room."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from flowsim.circuit.expression import Values
from flowsim.circuit.flow import flow_of
from flowsim.circuit.io.state_files import is_density_matrix
from flowsim.codes import Code
from flowsim.devices.device import Device
from flowsim.errors import BudgetError, Diagnostic
from flowsim.methods.means import OTHER_METHOD
from flowsim.methods.method import Estimate, Method, Target, needs_a_state, unavailable
from flowsim.methods.runner import Runner, Settings, Task
from flowsim.methods.tensor_network.options import DEFAULT_SEARCH_SECONDS, TensorNetworkOptions
from flowsim.records.plan import Allocation
from flowsim.records.text import KIB, MIB, format_duration, plural

if TYPE_CHECKING:
    from flowsim.methods.tensor_network.queries import Query

MAX_READ_BITS = 900
"""Past this, a bitstring's probability may be too small for a floating-point number."""
_START_SECONDS, _TRACING_SECONDS, _OPERATION_SECONDS = 0.15, 5e-6, 2.5e-4
"""To load the search; and for each operation, to find its cones, and to put it in a network and an order."""
_LOOKING_SECONDS, _ONE_LOOK_SECONDS = 15.0, 1.0
"""Unless the method is stated, no longer is spent on all first orders, or on one."""
_WORTH_A_SEARCH, _LEAST_WIDTH = 0.05, 10
_LEAF_BYTES = 2 * KIB


class TensorNetwork(Method):
    name, noun, Options = "tensor_network", "a tensor network", TensorNetworkOptions
    exact_noise = searches = True

    def refuses(self, task: Task, settings: Settings, values: Values) -> Iterator[Diagnostic]:
        circuit, flow = task.circuit, flow_of(task.circuit)
        if cause := needs_a_state(circuit, takes_resets=True):
            yield Diagnostic(Code.CONFLICT, f"{self.noun} cannot run {cause}", help=OTHER_METHOD)
        if is_density_matrix(circuit.initial_state):
            message = "the initial state is a density matrix"
            yield Diagnostic(Code.INITIAL_STATE, message, help="set `method: density_matrix`")
        for name, request in task.requests.items():
            reads = request.reads
            if reads.subsystems or reads.whole_state or request.key == "entropy":
                yield unavailable(name, request, f"{self.noun} holds no state", OTHER_METHOD)
            elif reads.amplitudes and flow.is_mixture(request.at):
                cause = "noise or a reset leaves a mixture, which has no amplitudes"
                yield unavailable(name, request, cause, "ask for `probabilities`")
            elif max(request.keys[0] if request.keys else 0, reads.qubits) > MAX_READ_BITS:
                cause = f"{self.noun} reads at most {MAX_READ_BITS} bits together"
                yield unavailable(name, request, cause, f"name fewer `qubits`; or {OTHER_METHOD}")

    def libraries(self, settings: Settings, on_gpu: bool) -> Mapping[str, int]:
        gpu = {"cuBLAS": 200 * MIB, "cuTensorNet": 450 * MIB * (settings.engine != "native")}
        return {"cotengra": 40 * MIB} | (gpu if on_gpu else {})

    def open(self, settings: Settings, device: Device) -> Runner:
        from flowsim.methods.tensor_network.runner import NetworkRunner

        return NetworkRunner(settings, device)

    def estimate(self, tasks: Sequence[Task], settings: Settings, target: Target) -> Estimate:
        """Raises BudgetError if no path is found, or none soon enough to beat another method."""
        from flowsim.methods.tensor_network.cost import WIDTH

        kept, on_gpu = dict(settings.kept), bool(target.gpu)
        queries, share = self._searched(tasks, settings, on_gpu)
        width = kept.get("width", WIDTH[on_gpu])
        while True:
            options = replace(settings.options, path_seconds=share, width=width)
            estimate, widest = _sized(queries, replace(settings, options=options, patience=None), target)
            if target.holds(estimate.allocations) or "width" in kept or min(width, widest) <= _LEAST_WIDTH:
                break
            room = min(target.room.get(target.space, 1 << 62), target.workspace or 1 << 62)
            excess = math.log2(estimate.allocations[0].bytes / room) if room > MIB else math.inf
            if excess == math.inf or (excess < 0 and widest < 18):
                break
            width = max(min(width, widest) - max(math.ceil(excess), 1), _LEAST_WIDTH)
        if estimate.seconds > _longest(settings):
            raise self._hopeless(f"its best path would take {format_duration(estimate.seconds)}")
        return estimate

    def _searched(
        self, tasks: Sequence[Task], settings: Settings, on_gpu: bool
    ) -> tuple[list["Query"], float]:
        """Every query, and the seconds of search that each network has."""
        patience = math.inf if settings.patience is None else settings.patience.search
        looking = math.inf if settings.patience is None else min(patience / 2, _LOOKING_SECONDS)
        too_slow = "finding its paths would take " + (
            "too long beside another method's run" if looking < _LOOKING_SECONDS else "too long"
        )
        spent = _START_SECONDS + sum(
            _TRACING_SECONDS
            * len(task.circuit.operations)
            * passes
            * (1 + sum(len(one.strings) for one in reads) / 64)
            for task in tasks
            for passes, reads in task.moments
        )
        if spent > looking or (settings.patience is not None and spent > 3 * _ONE_LOOK_SECONDS):
            raise self._hopeless(too_slow)
        from flowsim.methods.tensor_network.queries import queries_of
        from flowsim.methods.tensor_network.search import WIDEST, Problem, searched

        longest = _longest(settings)
        queries, costly = [], {}
        for query in (query for task in tasks for query in queries_of(task)):
            spent += (own := _OPERATION_SECONDS * query.operations)
            if spent > looking or (settings.patience is not None and own > _ONE_LOOK_SECONDS):
                raise self._hopeless(too_slow)
            queries.append(query)
            problem = Problem.of(query.network.structure, query.rows)
            if (seconds := searched(problem, 0, on_gpu)[0].seconds(on_gpu)) > _WORTH_A_SEARCH:
                costly[problem] = seconds
            if seconds > 1e6 * longest:
                break
        stated = settings.options.search_time
        total = min(DEFAULT_SEARCH_SECONDS if stated is None else stated, patience - spent, longest / 6)
        share = dict(settings.kept).get("path_seconds", float(f"{total / max(len(costly), 1):.2g}"))
        for problem in sorted(costly, key=costly.__getitem__, reverse=True):
            seconds = searched(problem, share, on_gpu, longest)[0].seconds(on_gpu)
            if seconds == math.inf:
                raise self._hopeless(f"every path that was found makes a tensor of over 2^{WIDEST} elements")
            if seconds > longest:
                raise self._hopeless(f"its best path would take {format_duration(seconds)}")
        return queries, share

    def _hopeless(self, cause: str) -> BudgetError:
        help = "use fewer layers or a more local observable, or an approximate method such as `peps`"
        return BudgetError.of(Code.MEMORY, f"{self.noun} is ruled out: {cause}", help=help)


def _longest(settings: Settings) -> float:
    """The seconds past which a contraction is not offered in place of another method."""
    return math.inf if settings.patience is None else settings.patience.run


def _sized(queries: Sequence["Query"], settings: Settings, target: Target) -> tuple[Estimate, int]:
    """With the width of its largest product."""
    from flowsim.methods.tensor_network.cost import Contraction, workspace_row

    leaves = sum(len(query.network.structure.legs) for query in queries)
    held = Allocation("networks and paths", "host", MIB + _LEAF_BYTES * leaves)
    room = target.room.get(target.space, 1 << 62) - held.bytes * (not target.gpu)
    room = min(room * 3 // 4, target.workspace or room)
    size, seconds, multiplications, widest, slices = 0, 0.0, 0.0, 0, 1
    for query in queries:
        own = Contraction.of(query, settings, bool(target.gpu))
        together = own.together(query.rows, room, target.threads)
        size, seconds = (
            max(size, own.bytes(together, target.threads)),
            seconds + own.seconds(query.rows, together, target),
        )
        multiplications += math.ceil(query.rows / together) * own.schedule.work(together).multiplications
        widest, slices = max(widest, own.schedule.width), max(slices, own.schedule.slices)
    options = replace(settings.options, workspace=size)
    slack = Allocation(
        "allocator's slack",
        target.space,
        min(size // 2, 96 * MIB) + 64 * MIB * bool(target.gpu),
        estimate=True,
    )
    note = f"{plural(len(queries), 'network')}: {multiplications:.2g} multiplications"
    note += f", width {widest}, {plural(slices, 'slice')}"
    estimate = Estimate(
        replace(settings, options=options),
        (workspace_row(size, settings, target.space), slack, held),
        seconds,
        chosen={"path_seconds": options.path_seconds, "width": options.width},
        detail=f" at width {widest}",
        notes=(note,),
        divisible=slices > 1,
    )
    return estimate, widest
