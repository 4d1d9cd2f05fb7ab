"""`method: stabilizer`: what it refuses, and what each route costs."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import cast

from flowsim.circuit.expression import Values
from flowsim.circuit.flow import flow_of
from flowsim.circuit.operations import Circuit, Store
from flowsim.codes import Code
from flowsim.devices.device import Device
from flowsim.errors import Diagnostic
from flowsim.methods.means import OTHER_METHOD
from flowsim.methods.method import Estimate, Target, unavailable
from flowsim.methods.runner import Settings, Task
from flowsim.methods.stabilizer import sizes
from flowsim.methods.stabilizer.routes import (
    frame_rows,
    is_sure_to_fit,
    most_terms,
    route_of,
    string_count,
    wire_count,
)
from flowsim.methods.stabilizer.script import Feedback, script_of
from flowsim.methods.stateful.method import PassCost, StatefulMethod
from flowsim.methods.stateful.protocol import Engine, Traits
from flowsim.methods.stateful.runner import StatefulRunner
from flowsim.outputs.measured import Measured
from flowsim.outputs.request import Average, Request
from flowsim.records.plan import Allocation, peak_bytes
from flowsim.records.text import MIB

_STIM_BYTES = 16 * MIB
_STEP_BYTES = 600
"""A step of the script, its line of text, and Stim's instructions."""


class Stabilizer(StatefulMethod):
    name, noun = "stabilizer", "a stabiliser tableau"
    has_gpu_code = rounds = False
    traits = Traits()

    def refuses(self, task: Task, settings: Settings, values: Values) -> Iterator[Diagnostic]:
        if obstacle := script_of(task.circuit).obstacle_at(values):
            message = f"{self.noun} takes only Clifford gates and Pauli noise, but {obstacle}"
            yield Diagnostic(Code.CONFLICT, message, help=f"write right angles as `pi/2`; or {OTHER_METHOD}")
            return
        for name, request in task.requests.items():
            if request.reads.amplitudes or request.reads.whole_state or request.reads.reference:
                yield unavailable(name, request, f"{self.noun} holds no amplitudes", OTHER_METHOD)
            elif route_of(task.circuit, request) == "tableau":
                yield from super().refuses(task.only(name), settings, values)

    def signature(self, circuit: Circuit, values: Values) -> bool | None:
        script = script_of(circuit)
        return None if script.obstacle or not script.varying else not script.obstacle_at(values)

    def libraries(self, settings: Settings, on_gpu: bool) -> Mapping[str, int]:
        return {"stim": _STIM_BYTES}

    def engine(self, settings: Settings, device: Device) -> Engine:
        from flowsim.methods.stabilizer.tableau import TableauEngine

        return TableauEngine(device)

    def open(self, settings: Settings, device: Device) -> StatefulRunner:
        from flowsim.methods.stabilizer.runner import StabilizerRunner

        return StabilizerRunner(settings, device, self.engine(settings, device), self.traits)

    def estimate(self, tasks: Sequence[Task], settings: Settings, target: Target) -> Estimate:
        """What takes the walk over branches is estimated as for any state. Its circuit is never cut."""
        (task,) = tasks
        circuit, script = task.circuit, script_of(task.circuit)
        routes = {name: route_of(circuit, request) for name, request in task.requests.items()}
        walked = {name: request for name, request in task.requests.items() if routes[name] == "tableau"}
        rows = [
            Allocation("script", "host", _STEP_BYTES * len(circuit.operations)),
            sizes.tableau(circuit.qubits, 2),
        ]
        seconds, carried = 1e-3 + 2e-2 / settings.repeats, Counter[str | None]()
        for name, request in task.requests.items():
            stops = [moment.stop for moment in script.moments[request.at]]
            if routes[name] == "frames":
                rows.append(sizes.frames(frame_rows(circuit), cast(Measured, request).width))
                seconds += sum(_sampling_seconds(circuit, stop, request) for stop in stops)
            elif routes[name] == "heisenberg":
                carried[request.at if isinstance(request, Average) else f"#{name}"] += string_count(
                    request
                ) * len(stops)
                rows += [sizes.reduced_state(len(one)) for one in request.reads.subsystems]
        for count in carried.values():
            rows.append(sizes.pauli_terms(wire_count(circuit), most_terms(circuit, count)))
            batches = -(-count // sizes.batch_strings(wire_count(circuit)))
            seconds += len(script.steps) * (8e-6 * batches + 3e-9 * count) + 8e-6 * count
        largest = {row.name: row for row in sorted(rows, key=lambda row: row.bytes)}
        left = {space: room - peak_bytes(largest.values(), space) for space, room in target.room.items()}
        estimate = super().estimate(
            [replace(task, requests=walked)] if walked else [], settings, replace(target, room=left)
        )
        rows = [
            *largest.values(),
            *(estimate.allocations or [sizes.tableau_reading(circuit.qubits)] * bool(carried)),
        ]
        is_sure = not carried or is_sure_to_fit(circuit)
        return replace(
            estimate,
            allocations=tuple(rows),
            seconds=estimate.seconds + seconds,
            accuracy=estimate.accuracy if is_sure else "sampled",
        )

    def pass_cost(self, task: Task, settings: Settings, target: Target) -> PassCost:
        qubits, flow = task.circuit.qubits, flow_of(task.circuit)
        collapse = 1e-4 + 2e-10 * qubits**2
        strings = sum(
            len(reads.strings) + 2 * max(map(len, reads.subsystems), default=0) + reads.rows / 10
            for reads in task.reads
        )
        supports = (
            sum(bool(reads.rows or reads.shots) for reads in task.reads) * qubits * (4e-6 + 1e-8 * qubits)
        )
        return PassCost(
            (sizes.tableau(qubits, settings.held_states), sizes.tableau_reading(qubits)),
            evolve=len(flow.body) * (1e-7 + 1e-10 * qubits) + flow.collapses * collapse,
            reading=max((passes for passes, _ in task.moments), default=1)
            * (1e-4 + 1e-5 * strings + supports),
            branching=collapse,
            start=5e-6 * len(flow.body),
        )


def _sampling_seconds(circuit: Circuit, steps: int, request: Request) -> float:
    script, shots, width = script_of(circuit), request.reads.shots, cast(Measured, request).width
    steered = sum(isinstance(step, Feedback | Store) for step in script.steps[:steps])
    once = steps * (6e-6 + 1e-10 * circuit.qubits) + (script.records + width) * (
        1e-5 + 1e-11 * circuit.qubits**2
    )
    return once + shots * (1.5e-10 * steps + 1.5e-8 * steered + 2e-9 * width + 2e-7)
