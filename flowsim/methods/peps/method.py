"""`method: peps`: its options, what it refuses, and the cap that fits."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from flowsim.circuit.expression import Values
from flowsim.codes import Code
from flowsim.devices.device import Device
from flowsim.errors import Diagnostic
from flowsim.methods.ladder import ErrorModel, Ladder
from flowsim.methods.means import OTHER_METHOD, only_expectations
from flowsim.methods.method import Estimate, Method, Target, largest_fitting, needs_a_state, option, rungs_of
from flowsim.methods.peps.layout import layout_of
from flowsim.methods.runner import Runner, Settings, Task
from flowsim.records.text import MIB

MAX_BOND = 4096
_RUNGS = tuple(sorted(base << power for base in (2, 3) for power in range(12)))[:-1]
_ERRORS = ErrorModel(0.5, 2.0, 0.02, 0.9, locality=20, grains=0.1, least_gain=0.1)
_SUITED_DEGREES = range(3, 7)
"""`auto` leaves chains and rings to an MPS, and a higher degree leaves room for no useful bond."""


@dataclass(frozen=True)
class PepsOptions:
    """How a PEPS is truncated."""

    max_bond: int | None = option(
        "The largest bond dimension. By default it rises until the tolerances are met.", whole=(1, MAX_BOND)
    )
    cutoff: float | None = option("The weight that one gate's split may drop.", between=(0, 1))


class Peps(Method):
    name, noun, Options = "peps", "a PEPS", PepsOptions
    has_cuquantum, truncates, tolerance = False, True, 1e-6

    def refuses(self, task: Task, settings: Settings, values: Values) -> Iterator[Diagnostic]:
        if findings := list(only_expectations(self.noun, task)):
            yield from findings
        elif cause := needs_a_state(task.circuit) or layout_of(task).obstacle:
            yield Diagnostic(Code.CONFLICT, f"{self.noun} cannot run {cause}", help=OTHER_METHOD)
        elif not settings.is_stated and (degree := layout_of(task).degree) not in _SUITED_DEGREES:
            message = f"{self.noun} does not suit a graph in which a qubit has at most {degree} neighbours"
            yield Diagnostic(Code.CONFLICT, message)

    def libraries(self, settings: Settings, on_gpu: bool) -> Mapping[str, int]:
        return {"cotengra": 40 * MIB} | ({"cuSOLVER": 400 * MIB} if on_gpu else {})

    def open(self, settings: Settings, device: Device) -> Runner:
        from flowsim.methods.peps.runner import PepsRunner

        return PepsRunner(settings, device)

    def estimate(self, tasks: Sequence[Task], settings: Settings, target: Target) -> Estimate:
        (task,), stated = tasks, settings.options
        layout = layout_of(task)

        def at(cap: int) -> Estimate:
            return Estimate(
                replace(settings, options=replace(stated, max_bond=cap)),
                tuple(layout.allocations(cap, target.space, target.threads)),
                layout.seconds(cap, target),
                chosen={"max_bond": cap},
                detail=f" at bond {cap}",
                caveat=", which approximates",
            )

        if cap := stated.max_bond or dict(settings.kept).get("max_bond"):
            estimate = at(cap)
        else:
            caps = [cap for cap in _RUNGS if cap < 1.5 * layout.largest_bond] or [1]
            estimate = largest_fitting(caps, at, target) or at(caps[0])
            cap = estimate.settings.options.max_bond
        is_free = stated.max_bond is None
        climbs = is_free or settings.tolerances.every
        rungs = rungs_of(_RUNGS * climbs, cap, layout.seconds, target)
        ladder = Ladder("max_bond", *rungs, _ERRORS, 1.5, climbs, is_free, not is_free)
        return replace(
            estimate,
            seconds=ladder.usual_seconds,
            accuracy="truncated",
            ladder=ladder,
            notes=(layout.note, *ladder.notes(self.name)),
        )
