"""Runs planned points, one after another, in this process."""

import time
from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Self

from flowsim.codes import Code
from flowsim.devices.limits import resident_bytes
from flowsim.engines.protocol import Outcomes
from flowsim.errors import BudgetError
from flowsim.executor.accuracy import finished
from flowsim.executor.evaluation import Evaluator
from flowsim.executor.jobs import RawOutput
from flowsim.executor.resources import PeakMeter, Resources
from flowsim.planner import PlannedPoint
from flowsim.planner.results import FEWER_RESULTS, LARGE_TEXT_BYTES, text_bytes
from flowsim.records.results import PointResult, Seconds
from flowsim.records.trace import Trace
from flowsim.records.units import MIB, format_bytes

_AFTERWARDS_BYTES = 16 * MIB
"""What archiving and printing have yet to load."""


class PointRunner:
    """Keeps the device and the engine between points. Use it as a context manager."""

    def __init__(self) -> None:
        self._resources = Resources()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Give all memory back. The next point opens its engine anew."""
        self._resources.close()

    def run(
        self,
        planned: PlannedPoint,
        folder: Path = Path(),
        tick: Callable[[float], None] = lambda fraction: None,
        trace: Trace | None = None,
    ) -> PointResult:
        """States are saved under `folder`. `tick` is called often, and may raise to stop the point."""
        try:
            return self._run(planned, folder, tick, trace or Trace())
        except BaseException as fault:
            # A state that was left half way may still hold the engine's buffers.
            self._resources.close()
            if isinstance(fault, MemoryError):
                raise _out_of_memory(planned, fault) from None
            if isinstance(fault, BudgetError):
                raise _with_advice(planned, fault) from None
            raise

    def _run(
        self, planned: PlannedPoint, folder: Path, tick: Callable[[float], None], trace: Trace
    ) -> PointResult:
        started = time.perf_counter()
        point, plan = planned.point, planned.plan
        device = self._resources.device_for(planned)
        meter = PeakMeter(device)
        engine = self._resources.engine_for(planned.jobs[0].settings) if planned.jobs else None
        compiled = engine.compile_seconds if engine else 0.0
        evaluator = Evaluator(planned, engine, device.host_ledger, folder, tick)
        optimum = evaluator.optimise(point.objective, trace) if point.objective else None
        values = optimum.values if optimum else point.values
        answers = evaluator.outputs(values)
        compile_seconds = engine.compile_seconds - compiled if engine else 0.0
        self._make_room_for_text(planned, answers, evaluator.room.free)
        outputs = {name: finished(name, raw, point, values) for name, raw in answers.items()}
        return PointResult(
            index=point.index,
            settings=dict(point.settings),
            method=plan.method,
            engine=plan.engine,
            device=plan.device,
            precision=plan.precision,
            bit_order=point.bit_order
            if any(output.has_bitstrings() for output in outputs.values())
            else None,
            outputs=outputs,
            memory=meter.read(plan),
            seconds=Seconds(
                compile=compile_seconds,
                evolve=evaluator.evolve_seconds,
                measure=evaluator.measure_seconds,
                total=time.perf_counter() - started,
            ),
            truncation=evaluator.truncation,
            optimum=optimum.parameters if optimum else None,
            optimisation=optimum.optimisation if optimum else None,
        )

    def _make_room_for_text(self, planned: PlannedPoint, answers: Mapping[str, RawOutput], room: int) -> None:
        """Bitstrings take far more memory as text than packed."""
        tables = [value for raw in answers.values() for value in raw.values if isinstance(value, Outcomes)]
        size = sum(text_bytes(len(table.weights), table.width) for table in tables)
        if size <= min(LARGE_TEXT_BYTES, room):
            return
        self._resources.close()
        room = max(room, planned.plan.limit["host"] - resident_bytes()[0] - _AFTERWARDS_BYTES)
        if size > room:
            message = (
                f"the results hold {sum(len(table.weights) for table in tables):,} bitstrings, which need "
                f"{format_bytes(size)} of host memory, but only {format_bytes(room)} is left"
            )
            raise BudgetError.of(Code.MEMORY, message, planned.point.place, FEWER_RESULTS)


def _out_of_memory(planned: PlannedPoint, fault: MemoryError) -> BudgetError:
    plan = planned.plan
    peaks = " and ".join(f"{format_bytes(size)} of {space} memory" for space, size in plan.peak.items())
    cause = f" ({str(fault).splitlines()[0]})" if str(fault) else ""
    return BudgetError.of(
        Code.MEMORY,
        f"the run on {plan.device} ran out of memory{cause}, though the {peaks} in its plan seemed free",
        planned.point.place,
        "another program may have taken it: run again when it is free, or set a lower `budget`",
    )


def _with_advice(planned: PlannedPoint, error: BudgetError) -> BudgetError:
    """An MPS that outgrew the limit, as its plan warned that it might, is told the cap that fits."""
    if planned.safe_bond_cap is None:
        return error
    advice = f"`mps.max_bond: {planned.safe_bond_cap}` is sure to fit"
    return BudgetError(
        *(
            replace(finding, place=finding.place or planned.point.place, help=f"{advice}; or {finding.help}")
            if finding.code == Code.MEMORY and "max_bond" not in finding.help
            else finding
            for finding in error.diagnostics
        )
    )
