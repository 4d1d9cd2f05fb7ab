"""Decides which worker runs which point, and when."""

import time
from collections import Counter, deque
from collections.abc import Generator, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing
from dataclasses import replace
from typing import Any

from flowsim.archive.provenance import Environment
from flowsim.codes import Code
from flowsim.config.experiment import Experiment
from flowsim.config.points import Points
from flowsim.errors import BudgetError, ConfigError, Diagnostic, FlowsimError, RunError
from flowsim.planner.experiment import PlannedPoints, plan_and_findings
from flowsim.planner.overheads import Footprint
from flowsim.records.plan import Choices, Plans, PointPlan
from flowsim.workflow.cluster.link import Link
from flowsim.workflow.cluster.memory import Amounts, fits
from flowsim.workflow.cluster.pool import Arrived, Gone, WorkerPool
from flowsim.workflow.cluster.sites import Site, patience_seconds
from flowsim.workflow.source import Observer, PointOutcome, RunContext, failure

MOST_LOSSES = 3
"""A point that was in flight on this many lost workers fails, as it may be what kills them."""


class Dispatcher(ExitStack):
    """A source of points. Every worker plans for its own hardware, with one set of automatic choices."""

    def __init__(self, site: Site, observer: Observer) -> None:
        super().__init__()
        self._site, self._observer = site, observer
        self._pool: WorkerPool | None = None
        self._refusals: list[FlowsimError] = []
        self._room: Amounts = {}
        self._manned_at = time.monotonic()

    def plan(self, experiment: Experiment, keep: Mapping[int, Choices] | None) -> Plans:
        self.close()
        foreseen = self._site.foresee(experiment, keep)
        self._room = {}
        self._keep = keep or {plan.index: plan.choices.without(options=()) for plan in foreseen}
        client = self.enter_context(self._site.connected())
        self._pool = self.enter_context(closing(WorkerPool(client, experiment)))
        self._manned_at = time.monotonic()
        if not client.nthreads():
            self._observer.say("waiting for the first worker")
        plans = self._plans_of_best_worker()
        self._choices = [plan.choices for plan in plans]
        self._keep = dict(enumerate(self._choices))
        if foreseen:
            plans = [replace(plan, reason=model.reason) for plan, model in zip(plans, foreseen, strict=True)]
        self._plans, self._points = plans, experiment.points
        return Plans.of(plans)

    def foresee(self, points: Points, loaded: frozenset[Footprint]) -> PlannedPoints | None:
        """By the budget alone, as the workers are not known yet."""
        planned, findings = plan_and_findings(points, None, loaded)
        if errors := [one for one in findings if one.severity == "error"]:
            raise (BudgetError if all(one.code == Code.MEMORY for one in errors) else ConfigError)(*errors)
        return planned

    def environment(self) -> Environment:
        return self._environment

    def run(self, pending: Sequence[int], context: RunContext) -> Generator[PointOutcome, None, None]:
        pool = self.pool
        # A warm start joins the queue once the point before it has ended.
        due = set(pending)
        after = {one: index for index in pending if (one := self._points.like(index).previous) in due}
        queue, left = deque(sorted(due - set(after.values()))), len(pending)
        losses: Counter[int] = Counter()
        # A point of many slices joins the queue once all its shares are done, and then only adds them up.
        undone = {index: self._shares[index] for index in queue if self._shares[index] > 1}
        shares = deque((index, (part, count)) for index, count in undone.items() for part in range(count))
        queue = deque(index for index in queue if index not in undone)
        with closing(pool):
            while left:
                context.tick(
                    sum(link.fraction for link in pool.links.values() if not link.share)
                    + sum(1 - count / self._shares[index] for index, count in undone.items())
                )
                for link in pool.idle():
                    self._occupy(link, queue, shares, context, left)
                for link, news in self._news():
                    if isinstance(news, Gone) and link.share:
                        losses[news := link.points[0]] += 1
                        if losses[news] < MOST_LOSSES:
                            shares.appendleft((news, link.share))
                            continue
                    if isinstance(news, int):
                        undone[news] -= 1
                        if not undone[news]:
                            del undone[news]
                            queue.appendleft(news)
                    if isinstance(news, Gone):
                        # Only a point that flew alone is to blame.
                        losses.update(link.points if len(link.points) == 1 else ())
                        deadly = [index for index in link.points if losses[index] >= MOST_LOSSES]
                        queue.extendleft(index for index in reversed(link.points) if index not in deadly)
                        news = [failure(self._plans[index], _deadly_point()) for index in deadly]
                    if isinstance(news, list):
                        left -= len(news)
                        yield from news
                        queue.extendleft(
                            after[index] for ended in news if (index := ended.points[0].index) in after
                        )

    @property
    def pool(self) -> WorkerPool:
        assert self._pool is not None
        return self._pool

    def _plans_of_best_worker(self) -> list[PointPlan]:
        """Of those that are present and can plan, the one with most room makes the automatic choices."""
        pool = self.pool
        self._refusals = []
        while True:
            for link, news in self._news():
                if isinstance(news, list):
                    self._environment, self._shares = link.offer.environment, link.offer.shares
                    return news
            if self._refusals and not pool.links:
                raise self._refusals[0]
            if pool.links and len(pool.idle()) == len(pool.links):
                best = max(
                    pool.idle(), key=lambda link: (len(link.offer.room), sum(link.offer.room.values()))
                )
                pool.begin(best, best.plans())

    def _occupy(
        self,
        link: Link,
        queue: deque[int],
        shares: deque[tuple[int, tuple[int, int]]],
        context: RunContext,
        left: int,
    ) -> None:
        pool, offer = self.pool, link.offer
        if link.is_new and offer.choices != self._choices:
            pool.begin(link, link.plan(self._keep))
            return
        others = [other.held for other in pool.links.values() if other is not link]
        if link.is_new:
            link.is_new = False
            # The first measure of a pool counts, as no point has taken its share by then.
            self._room = offer.room | self._room
        if queue and fits(offer.needs[queue[0]], others, self._room):
            context.also_in(offer.environment)
            turns = -(-left // len(pool.links))
            pool.begin(link, link.run(queue, context, (context.ends_at - time.monotonic()) / turns))
        elif shares and fits(offer.needs[shares[0][0]], others, self._room):
            context.also_in(offer.environment)
            pool.begin(link, link.do_share(*shares.popleft(), context))
        elif link.held and (queue or shares):
            pool.begin(link, link.rest())

    def _news(self) -> Iterator[tuple[Link, Any]]:
        """One turn of the pool, with the comings and goings seen to."""
        pool = self.pool
        for link, news in pool.turn():
            if isinstance(news, Arrived):
                pool.begin(link, link.plan(self._keep or None))
            elif isinstance(news, Gone):
                self._note_departure(link, news.error)
            yield link, news
        if pool.links:
            self._manned_at = time.monotonic()
        elif time.monotonic() - self._manned_at > patience_seconds():
            if not self._site.expects_workers():
                message = f"the cluster has had no worker that can serve for {patience_seconds():g} s"
                raise RunError.of(Code.CLUSTER, message, help=self._site.advice)
            self._manned_at = time.monotonic()

    def _note_departure(self, link: Link, error: FlowsimError | None) -> None:
        if error is None:
            cost = f" with point {link.points[0]} in flight" if link.points else ""
            cost += f", and {len(link.points) - 1} more" if link.points[1:] else ""
            self._observer.say(f"the worker {link.address} was lost{cost}")
            return
        self._refusals.append(error)
        cause = error.diagnostics[0]
        message = f"the worker {link.address} is left out: {cause.message}"
        self._observer.warn(Diagnostic(Code.CLUSTER, message, help=cause.help, severity="warning"))


def _deadly_point() -> FlowsimError:
    advice = "see the workers' logs; if the system killed them for memory, lower `budget.host_memory`"
    return RunError.of(Code.CLUSTER, f"{MOST_LOSSES} workers were lost while running it", help=advice)
