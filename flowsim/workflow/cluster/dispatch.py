"""Hands a sweep's points to Dask as tasks. Dask chooses their workers, and runs them again after a loss."""

import time
import uuid
from collections import deque
from collections.abc import Generator, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from queue import SimpleQueue
from typing import Any, cast

from distributed import Future, KilledWorker, as_completed

from flowsim.archive.durable import write_file
from flowsim.archive.provenance import Environment
from flowsim.codes import Code
from flowsim.config.experiment import Experiment
from flowsim.config.points import Points
from flowsim.errors import BudgetError, ConfigError, FlowsimError, RunError
from flowsim.planner.experiment import PlannedPoints, plan_and_findings
from flowsim.planner.overheads import Footprint
from flowsim.records.documents import from_json
from flowsim.records.plan import Choices, Plans, PointPlan
from flowsim.records.results import Evaluation, Trace
from flowsim.workflow.cluster.session import ADVICE, BATCH_SECONDS, Done, Work, perform
from flowsim.workflow.cluster.sites import Site
from flowsim.workflow.cluster.workers import Workers
from flowsim.workflow.source import Observer, PointOutcome, RunContext, failure

_POLL_SECONDS, _ADMISSION_SECONDS = 0.002, 0.2


class Dispatcher(ExitStack):
    """A source of points. Every worker plans for its own hardware, with one set of automatic choices."""

    def __init__(self, site: Site, observer: Observer) -> None:
        super().__init__()
        self._site, self._observer = site, observer

    def plan(self, experiment: Experiment, keep: Mapping[int, Choices] | None) -> Plans:
        """Of the workers that can plan, the one with most room makes the automatic choices."""
        self.close()
        foreseen = self._site.foresee(experiment, keep)
        client = self.enter_context(self._site.connected())
        self._workers = workers = self.enter_context(
            closing(Workers(client, experiment, self._site, self._observer))
        )
        workers.keep = keep or {plan.index: plan.choices.without(options=()) for plan in foreseen} or None
        if not client.nthreads():
            self._observer.say("waiting for the first worker")
        plans: list[PointPlan] = []
        while not plans:
            time.sleep(_POLL_SECONDS)
            workers.call_the_roll()
            if workers.refusals and not (workers.planning or workers.offers):
                raise next(iter(workers.refusals.values()))
            if workers.offers and not workers.planning:
                rooms = {
                    address: (len(one.room), sum(one.room.values()))
                    for address, one in workers.offers.items()
                }
                self._offer = workers.offers[best := max(rooms, key=rooms.__getitem__)]
                with suppress(OSError):
                    plans = workers.ask(best, "plans")
        workers.keep = dict(enumerate(self._offer.choices))
        reasons = [plan.reason for plan in foreseen or plans]
        self._plans = [
            replace(plan, reason=reason, warnings=tuple(map(workers.at_home, plan.warnings)))
            for plan, reason in zip(plans, reasons, strict=True)
        ]
        self._points = experiment.points
        return Plans.of(self._plans)

    def foresee(self, points: Points, loaded: frozenset[Footprint]) -> PlannedPoints | None:
        """By the budget alone, as the workers are not known yet."""
        planned, findings = plan_and_findings(points, None, loaded)
        if errors := [one for one in findings if one.severity == "error"]:
            raise (BudgetError if all(one.code == Code.MEMORY for one in errors) else ConfigError)(*errors)
        return planned

    def environment(self) -> Environment:
        return self._offer.environment

    def run(self, pending: Sequence[int], context: RunContext) -> Generator[PointOutcome, None, None]:
        workers, admitted_at = self._workers, 0.0
        sweep = _Sweep(workers, self._points, self._plans, self._offer.shares, pending, context)
        with closing(workers), closing(sweep):
            while sweep.left:
                workers.call_the_roll()
                if time.monotonic() - admitted_at > _ADMISSION_SECONDS * bool(workers.admitted):
                    for offer in workers.admit(self._offer.choices, sweep.left):
                        context.also_in(offer.environment)
                        sweep.resubmit_stranded()
                    admitted_at = time.monotonic()
                yield from sweep.turn()


@dataclass
class _Task:
    work: Work
    future: Future
    closing: ExitStack = field(default_factory=ExitStack)
    trace: Trace = field(default_factory=Trace)
    evaluations: list[Evaluation] = field(default_factory=list)
    fraction: float = 0.0

    def extend_trace(self, start: int, evaluations: Sequence[Evaluation]) -> None:
        for evaluation in (
            evaluations[len(self.evaluations) - start :] if start <= len(self.evaluations) else ()
        ):
            self.trace.record(evaluation)
            self.evaluations.append(evaluation)


class _Sweep:
    """Keeps one task in flight for each admitted worker: Dask blames a death on all that a worker had."""

    def __init__(
        self,
        workers: Workers,
        points: Points,
        plans: Sequence[PointPlan],
        shares: Sequence[int],
        pending: Sequence[int],
        context: RunContext,
    ) -> None:
        self._workers, self._points, self._plans, self._shares, self._context = (
            workers,
            points,
            plans,
            shares,
            context,
        )
        self.left, self._pace = set(pending), 1
        # A warm start waits for the point before it, and a point of many slices for all its shares.
        self._after = {one: index for index in pending if (one := points.like(index).previous) in self.left}
        ready = sorted(self.left - set(self._after.values()))
        self._undone = {index: shares[index] for index in ready if shares[index] > 1}
        self._queue = deque(index for index in ready if index not in self._undone)
        self._alone = deque(
            Work([index], share=(part, count))
            for index, count in self._undone.items()
            for part in range(count)
        )
        self._tasks: dict[str, _Task] = {}
        self._ended = as_completed(with_results=True, raise_errors=False, loop=workers.client.loop)
        self._reports: SimpleQueue[Any] = SimpleQueue()
        workers.client.subscribe_topic(workers.run, lambda event: self._reports.put(event[1]))

    def turn(self) -> Iterator[PointOutcome]:
        running = (task.fraction for task in self._tasks.values() if not task.work.share)
        self._context.tick(
            sum(running) + sum(1 - count / self._shares[index] for index, count in self._undone.items())
        )
        while len(self._tasks) < len(self._workers.admitted) and (self._alone or self._queue):
            self._submit(self._alone.popleft() if self._alone else Work(self._batch()))
        while not self._reports.empty():
            self._hear(*self._reports.get())
        if not self._ended.has_ready():
            time.sleep(_POLL_SECONDS)
        for future, found in self._ended.next_batch(block=False):
            if not (task := self._tasks.pop(future.key, None)):
                continue
            with task.closing:
                outcomes = self._outcomes(task, found if future.status == "finished" else None)
            for outcome in outcomes:
                self.left.remove(index := outcome.points[0].index)
                yield outcome
                self._queue.extendleft([self._after[index]] if index in self._after else [])

    def resubmit_stranded(self) -> None:
        """Dask does not look again at tasks that no worker could take when one gains their resource."""
        placed = set[str]().union(*self._workers.client.processing().values())
        for key in [key for key, task in self._tasks.items() if key not in placed and not task.future.done()]:
            task = self._tasks.pop(key)
            task.closing.close()
            task.future.cancel()
            self._alone.appendleft(task.work)

    def close(self) -> None:
        for task in self._tasks.values():
            task.closing.close()
            task.future.release()

    def _is_plain(self, index: int) -> bool:
        return self._shares[index] == 1 and not self._points.like(index).objective

    def _batch(self) -> list[int]:
        batch = [self._queue.popleft()]
        while (
            self._queue
            and len(batch) < self._pace
            and self._is_plain(batch[0])
            and self._is_plain(self._queue[0])
        ):
            batch.append(self._queue.popleft())
        return batch

    def _submit(self, work: Work) -> None:
        workers, context, first, key = (
            self._workers,
            self._context,
            work.points[0],
            f"points-{uuid.uuid4().hex}",
        )
        paths = context.notes.glob("*") if context.notes and self._shares[first] > 1 else ()
        turns = -(-len(self.left) // len(workers.admitted))
        work = work._replace(
            seconds=(context.ends_at - time.monotonic()) / turns,
            notes={path.name: path.read_bytes() for path in paths if path.suffix != ".checkpoint"},
        )
        # Dask would look for futures in every item of a tuple, and rebuild it.
        future = workers.client.submit(
            partial(perform, workers.run, key, work), key=key, resources={workers.run: 1}
        )
        task = self._tasks[key] = _Task(work, future)
        if self._points.like(first).objective:
            task.trace = task.closing.enter_context(context.trace(first))
            task.evaluations = list(task.trace.earlier)
        self._ended.add(future)

    def _hear(self, address: str, key: str, fraction: float, start: int, newest: list[bytes]) -> None:
        if (task := self._tasks.get(key)) and start < 0:
            with suppress(OSError, FlowsimError):
                self._workers.ask(address, "take_trace", key, task.evaluations, task.trace.start)
        elif task:
            task.fraction = fraction
            task.extend_trace(start, [from_json(Evaluation, text) for text in newest])

    def _outcomes(self, task: _Task, done: Done | None) -> list[PointOutcome]:
        """Once the client has their arrays and traces. What is not among them is queued again."""
        workers, points, outcomes = self._workers, task.work.points, list[PointOutcome]()
        if done is None:
            return self._after_fault(task)
        task.extend_trace(0, done.evaluations)
        for name, content in done.notes.items():
            write_file(cast(Path, self._context.notes) / name, [content])
        if task.work.share:
            self._end_share(points[0])
            return []
        for ended in done.outcomes:
            if all(
                workers.fetch(done.address, name, self._context.folder / name)
                for name in dict.fromkeys(ended.points[0].files())
            ):
                error = ended.error and workers.error_at_home(ended.error)
                outcomes.append(PointOutcome(ended.result, error))
        arrived = {ended.points[0].index for ended in outcomes}
        self._queue.extendleft(index for index in reversed(points) if index not in arrived)
        is_quick = sum(ended.points[0].seconds.total for ended in outcomes) < BATCH_SECONDS / 2
        self._pace = max(len(outcomes) * (1 + is_quick), 1)
        return outcomes

    def _after_fault(self, task: _Task) -> list[PointOutcome]:
        """Only a point that ran alone is to blame for the workers that died."""
        points = task.work.points
        fault = None if task.future.cancelled() else task.future.exception()
        if not isinstance(fault, KilledWorker):
            raise RunError.of(
                Code.CLUSTER, f"a task {f'failed with {fault!r}' if fault else 'was cancelled'}", help=ADVICE
            )
        if task.work.share:
            self._end_share(points[0])
        elif points[1:]:
            self._alone.extend(Work([index]) for index in points)
        else:
            advice = "see the workers' logs; if the system killed them for memory, lower `budget.host_memory`"
            message = f"{fault.allowed_failures + 1} workers were lost while running it"
            return [failure(self._plans[points[0]], RunError.of(Code.CLUSTER, message, help=advice))]
        return []

    def _end_share(self, index: int) -> None:
        self._undone[index] -= 1
        if not self._undone[index]:
            del self._undone[index]
            self._queue.appendleft(index)
