"""A cluster's workers as they come and go, each with at most one call."""

import asyncio
import time
from collections.abc import Iterator
from concurrent import futures
from queue import Empty, SimpleQueue
from typing import Any, NamedTuple

from distributed import Client, Future, KilledWorker

from flowsim.codes import Code
from flowsim.config.experiment import Experiment
from flowsim.errors import FlowsimError, RunError
from flowsim.workflow.cluster.link import Link, RemoteCall
from flowsim.workflow.cluster.session import TOPIC

_ROLL_CALL_SECONDS = 0.2


class Arrived:
    """News of a worker that the pool has not met."""


class Gone(NamedTuple):
    """News of a worker that takes no further part."""

    error: FlowsimError | None = None
    """Why it cannot serve. None: it was lost."""


class _Waiting(NamedTuple):
    call: RemoteCall
    task: Future
    answer: futures.Future[Any]


class WorkerPool:
    def __init__(self, client: Client, experiment: Experiment) -> None:
        self.links: dict[str, Link] = {}
        self._client, self._experiment = client, experiment
        self._waiting: dict[Link, _Waiting] = {}
        self._refused: set[str] = set()
        self._news: SimpleQueue[Any] = SimpleQueue()
        """The keys of tasks that are done, and the reports of running points."""
        self._called = 0.0
        client.subscribe_topic(TOPIC, lambda event: self._news.put(event[1]))

    def idle(self) -> list[Link]:
        return [link for link in self.links.values() if link not in self._waiting]

    def begin(self, link: Link, call: RemoteCall) -> None:
        self._await(link, call, next(call))

    def turn(self) -> Iterator[tuple[Link, Any]]:
        """Wait a moment for news of workers: Arrived, Gone, or what an call returned."""
        if time.monotonic() - self._called >= _ROLL_CALL_SECONDS:
            yield from self._call_the_roll()
        try:
            key, *report = self._news.get(timeout=_ROLL_CALL_SECONDS)
        except Empty:
            return
        link = next((link for link, waiting in self._waiting.items() if waiting.task.key == key), None)
        if link and report:
            link.hear(*report)
        elif link:
            yield from self._go_on(link)

    def close(self) -> None:
        """Stop every call, and have the workers clear their sessions."""
        for link in list(self.links.values()):
            self._part_with(link)

    def _call_the_roll(self) -> Iterator[tuple[Link, Any]]:
        try:
            if self._client.status != "running":
                raise ConnectionError
            present = self._client.nthreads().keys()
        except OSError:
            advice = "finished points are kept, and the same command resumes the run"
            raise RunError.of(Code.CLUSTER, "the connection to the scheduler was lost", help=advice) from None
        self._called = time.monotonic()
        for address in sorted(self.links.keys() - present):
            yield self._part_with(self.links[address]), Gone()
        for address in sorted(present - self.links.keys() - self._refused):
            self.links[address] = Link(self._client, address, self._experiment)
            yield self.links[address], Arrived()

    def _go_on(self, link: Link) -> Iterator[tuple[Link, Any]]:
        call, _, answer = self._waiting[link]
        try:
            value = answer.result()
        except (KilledWorker, futures.CancelledError):
            yield self._part_with(link), Gone()
        except Exception as fault:
            self._refused.add(link.address)
            yield self._part_with(link), Gone(link.at_home(_as_cause(fault)))
        else:
            try:
                self._await(link, call, call.send(value))
            except StopIteration as end:
                del self._waiting[link]
                yield link, end.value

    def _await(self, link: Link, call: RemoteCall, task: Future) -> None:
        # `task.result()` would wait for ever if the worker died with the result in its memory.
        async def fetch() -> Any:
            return await task

        key, answer = task.key, asyncio.run_coroutine_threadsafe(fetch(), self._client.loop.asyncio_loop)
        self._waiting[link] = _Waiting(call, task, answer)
        answer.add_done_callback(lambda _: self._news.put([key]))

    def _part_with(self, link: Link) -> Link:
        del self.links[link.address]
        if waiting := self._waiting.pop(link, None):
            waiting.answer.cancel()
            waiting.task.release()
            waiting.call.close()
        link.close()
        return link


def _as_cause(fault: Exception) -> FlowsimError:
    if isinstance(fault, FlowsimError):
        return fault
    advice = "the scheduler and every worker need this version of flowsim, and room on a worker's disk"
    return RunError.of(Code.CLUSTER, f"{type(fault).__name__}: {fault}", help=advice)
