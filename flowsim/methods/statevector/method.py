"""`method: statevector`: on flowsim's own kernels, on cuStateVec, spread over ranks, or streamed."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from importlib import import_module

from flowsim.circuit.expression import Values
from flowsim.circuit.flow import flow_of
from flowsim.codes import Code
from flowsim.devices.device import Device
from flowsim.errors import Diagnostic
from flowsim.methods.method import Aim, Estimate, Preference, Target, largest_fitting
from flowsim.methods.runner import Settings, Task
from flowsim.methods.stateful.method import PassCost, StatefulMethod
from flowsim.methods.stateful.protocol import Engine, Traits
from flowsim.methods.stateful.runner import StatefulRunner
from flowsim.methods.statevector.batch.cost import with_batch
from flowsim.records.plan import peak_bytes
from flowsim.records.settings import AMPLITUDE_BYTES
from flowsim.records.text import MIB

_LLVM_BYTES = 100 * MIB
"""Twice the usual: where Linux caches the file in large pages, each one that is touched counts in full."""
_CUSTATEVEC_BYTES = 100 * MIB


class StateVector(StatefulMethod):
    name, noun = "statevector", "a state vector"
    spreads = True
    traits = Traits(may_shrink=True, differentiable=True, has_handles=True)

    def refuses(self, task: Task, settings: Settings, values: Values) -> Iterator[Diagnostic]:
        if settings.ranks > 1 and settings.engine != "native":
            message = f"only the native engine can be spread over ranks, not `engine: {settings.engine}`"
            yield Diagnostic(Code.RANKS, message, help="set `engine: native`, or use one process")
        if settings.ranks > 1 and task.has_hamiltonians:
            message = "neither a ground state nor an exact `evolve` can be spread over ranks"
            help = "use one process; or give `evolve` a `trotter`, and start from a saved ground state"
            yield Diagnostic(Code.RANKS, message, help=help)
        yield from super().refuses(task, settings, values)

    def preference(self, task: Task) -> Preference:
        flow, how = flow_of(task.circuit), "is exact"
        mixed = [request for request in task.requests.values() if flow.is_mixture(request.at)]
        if flow.channels and mixed:
            is_averaged = not all(request.reads.shots for request in mixed)
            how = "follows the noise by trajectories" if is_averaged else "draws the noisy shots most cheaply"
        return Preference(1, f"a state vector {how}, and it fits")

    def aims(self, settings: Settings) -> Sequence[Aim]:
        return ("time", "memory") if settings.ranks == 1 else ()

    def libraries(self, settings: Settings, on_gpu: bool) -> Mapping[str, int]:
        if not on_gpu:
            return {"llvmlite.binding": _LLVM_BYTES}
        return {} if settings.engine == "native" else {"cuStateVec": _CUSTATEVEC_BYTES}

    def pass_cost(self, task: Task, settings: Settings, target: Target) -> PassCost:
        if settings.ranks > 1:
            from flowsim.methods.statevector.mpi.cost import rank_cost

            return rank_cost(task, settings, target)
        if settings.chunk:
            from flowsim.methods.statevector.streaming.cost import streamed_cost

            return streamed_cost(task, settings, target)
        if settings.engine == "cuquantum":
            from flowsim.methods.statevector.custatevec.cost import custatevec_cost

            return custatevec_cost(task, settings, target)
        from flowsim.methods.statevector.cost import vector_cost

        return vector_cost(task, settings, target, task.circuit.qubits)

    def estimate(self, tasks: Sequence[Task], settings: Settings, target: Target) -> Estimate:
        resident = with_batch(super().estimate(tasks, settings, target), tasks, target, self.copies)
        if not target.gpu or target.holds(resident.allocations):
            return resident
        return self._streamed(tasks, settings, target) or resident

    def _streamed(self, tasks: Sequence[Task], settings: Settings, target: Target) -> Estimate | None:
        """With the largest chunks that fit, if the two memories together have room for the state."""
        from flowsim.methods.statevector.streaming.cost import LEAST_CHUNK, MOST_CHUNK

        widest = max(task.circuit.qubits for task in tasks)
        is_plain = (
            settings.ranks == 1
            and settings.engine == "native"
            and not any(task.has_hamiltonians for task in tasks)
        )
        if not is_plain or 8 << min(widest, 100) > sum(target.room.values()):
            return None
        chunks = range(LEAST_CHUNK, min(widest - 1, MOST_CHUNK + 1))

        def sized(chunk: int) -> Estimate:
            """What stays on the GPU is a whole number of chunks, so that no run lies in both memories."""
            own = StatefulMethod.estimate(self, tasks, replace(settings, chunk=chunk), target)
            size = AMPLITUDE_BYTES[settings.precision] << chunk
            spare = (target.room.get("device", 0) - peak_bytes(own.allocations, "device")) // size
            if not (target.gpu and target.gpu.can_span) or spare < 1:
                return own
            resident = size * min(spare, (1 << widest - chunk) - 1)
            spanning = StatefulMethod.estimate(
                self, tasks, replace(settings, chunk=chunk, resident=resident), target
            )
            return own if own.seconds < spanning.seconds and target.holds(own.allocations) else spanning

        return largest_fitting(chunks, sized, target)

    def engine(self, settings: Settings, device: Device) -> Engine:
        folder = ".mpi" if settings.ranks > 1 else "" if settings.engine == "native" else ".custatevec"
        folder = ".streaming" if settings.chunk else folder
        engine: Engine = import_module(f"{__package__}{folder}.engine").open_engine(settings, device)
        return engine

    def open(self, settings: Settings, device: Device) -> StatefulRunner:
        if settings.engine != "native" or settings.chunk:
            return super().open(settings, device)
        from flowsim.methods.statevector.batch.runner import BatchRunner
        from flowsim.methods.statevector.engine import open_engine

        own = open_engine(settings, device)
        return BatchRunner(
            settings, device, self.engine(settings, device) if settings.ranks > 1 else own, self.traits, own
        )
