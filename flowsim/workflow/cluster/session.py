"""A run's place on one worker: its copy of the experiment, its own plans, and the engine between points.

It is a worker's plugin. Once it is admitted it offers one unit of a resource, which each task needs.
"""

import asyncio
import shutil
import threading
import time
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext, suppress
from dataclasses import dataclass, replace
from functools import partial
from itertools import groupby
from pathlib import Path
from queue import Empty, SimpleQueue
from tempfile import mkdtemp
from typing import Any, NamedTuple

import dask
from dask.sizeof import sizeof
from distributed import Reschedule, WorkerPlugin, get_worker

from flowsim.archive.durable import write_file
from flowsim.archive.layout import CONFIG, NOTES
from flowsim.archive.provenance import Environment, describe_environment
from flowsim.codes import Code
from flowsim.config.experiment import load_experiment
from flowsim.devices.machine import this_machine
from flowsim.errors import FlowsimError, RunError
from flowsim.planner.experiment import gpu_indices, plan_experiment
from flowsim.planner.sizing import Sizing
from flowsim.records.documents import to_json
from flowsim.records.machine import Machine
from flowsim.records.plan import Choices, PointPlan
from flowsim.records.results import Evaluation, Trace
from flowsim.runtime.point_runner import PointRunner
from flowsim.runtime.stopping import Interrupted
from flowsim.version import VERSION
from flowsim.workflow.cluster.memory import Amounts, needs_and_room
from flowsim.workflow.source import PointOutcome, RunContext, attempts

CHUNK_BYTES = 4 << 20
"""Files travel in pieces, so that no process holds a whole state for that."""
BATCH_SECONDS = 0.25
"""A trip to a worker takes tens of milliseconds, so quick points share one."""
LEASE_SECONDS = 120.0
"""A session clears itself away if its client has not called for this long."""
ADVICE = "the scheduler and every worker need this version of flowsim, and room on a worker's disk"

_BATCH_BYTES = 1 << 20
_REPORT_SECONDS, _TRACE_SECONDS = 0.5, 10.0
_SHARE_SECONDS, _MOST_SHARES = 0.5, 64


@dataclass(frozen=True)
class Offer:
    """What a worker has planned. The lists have an item for each point."""

    choices: list[Choices]
    needs: list[Amounts]
    room: Amounts
    environment: Environment
    shares: list[int]
    """Into how many a point's work is best divided."""


class Work(NamedTuple):
    """One task. A search comes alone, and so does a point that has shares."""

    points: list[int]
    seconds: float = 0.0
    share: tuple[int, int] | None = None
    notes: Mapping[str, bytes] = {}


class Done(NamedTuple):
    """Its arrays stay in the worker's folder until the client fetches them."""

    address: str
    outcomes: list[PointOutcome]
    evaluations: list[Evaluation]
    notes: dict[str, bytes]


async def call(run: str, method: str, *arguments: Any, dask_worker: Any) -> Any:
    """For `Client.run`: a method of the worker's session, with the worker's own loop left free."""
    try:
        if method == "open":
            return await dask_worker.plugin_add(WorkerSession(run, *arguments), name=run, catch_errors=False)
        session = dask_worker.plugins[run]
        session.heard_at = time.monotonic()
        if method == "offer":
            return await dask_worker.set_resources(**{run: 1})
        if method == "close":
            return await dask_worker.plugin_remove(name=run)
        return await asyncio.to_thread(getattr(session, method), *arguments)
    except FlowsimError:
        raise
    except Exception as fault:
        raise RunError.of(Code.CLUSTER, f"{type(fault).__name__}: {fault}", help=ADVICE) from None


def perform(run: str, key: str, work: Work) -> Done:
    """The task."""
    if (session := get_worker().plugins.get(run)) is None:
        raise Reschedule
    done: Done = session.thread.submit(session.perform, key, work).result()
    return done


class WorkerSession(WorkerPlugin):  # type: ignore[misc]
    def __init__(self, run: str, version: str, threads: int) -> None:
        if version != VERSION:
            message = f"it has flowsim {VERSION}, not {version}"
            raise RunError.of(Code.CLUSTER, message, help="install the same version on every worker")
        self._run, self._threads, self.heard_at = run, threads, time.monotonic()

    def setup(self, worker: Any) -> None:
        self._worker, self._is_closed = worker, threading.Event()
        self._folder = Path(mkdtemp(prefix="flowsim-", dir=worker.local_directory))
        self._runner, self._traces = PointRunner(notes=self._folder / NOTES), SimpleQueue[Any]()
        # Dask hands tasks to any of its threads, but the current GPU belongs to one.
        self.thread = ThreadPoolExecutor(1)
        self._lease = asyncio.ensure_future(self._watch_lease())

    async def teardown(self, worker: Any) -> None:
        self._is_closed.set()
        self._lease.cancel()
        self.thread.submit(self._runner.close)
        self.thread.submit(shutil.rmtree, self._folder, ignore_errors=True)
        self.thread.shutdown(wait=False)
        if worker.status.name == "running":
            await worker.set_resources(**{self._run: 0})

    async def _watch_lease(self) -> None:
        while time.monotonic() - self.heard_at < LEASE_SECONDS:
            await asyncio.sleep(LEASE_SECONDS / 10)
        await asyncio.shield(self._worker.plugin_remove(name=self._run))

    def stay(self) -> bool:
        return True

    def receive(self, name: str, chunk: bytes) -> None:
        """Add to one of the experiment's files."""
        (self._folder / name).parent.mkdir(parents=True, exist_ok=True)
        with (self._folder / name).open("ab") as file:
            file.write(chunk)

    def hand_over(self, name: str, offset: int) -> bytes:
        """A piece of an array that a point saved. The file goes with its last, short piece."""
        with (self._folder / name).open("rb") as file:
            file.seek(offset)
            chunk = file.read(CHUNK_BYTES)
        if len(chunk) < CHUNK_BYTES:
            (self._folder / name).unlink()
        return chunk

    def take_trace(self, *trace: Any) -> None:
        self._traces.put(trace)

    def plan(self, digest: str, keep: Mapping[int, Choices] | None) -> Offer:
        experiment = load_experiment(self._folder / CONFIG, root=self._folder)
        if experiment.digest != digest:
            message = "an input file changed after the experiment was loaded"
            raise RunError.of(Code.FILE, message, help="run the command again")
        survey = partial(self._own_share, gpu_indices(experiment.points, keep or {}))
        self._planned = planned = self.thread.submit(
            plan_experiment, experiment.points, keep=keep, survey=survey
        ).result()
        shares = [_shares(model.sizing) for model in planned.models]
        return Offer(
            [one.plan.choices for one in planned],
            *needs_and_room(planned),
            describe_environment(planned.models),
            [shares[owner] for owner in planned.owners],
        )

    def plans(self) -> list[PointPlan]:
        return list(self._planned.plans)

    def perform(self, key: str, work: Work) -> Done:
        """Run the first point, and further ones while they are quick and small."""
        notes, first, earlier, start = (
            self._folder / NOTES,
            self._planned[work.points[0]],
            list[Evaluation](),
            None,
        )
        for name, content in work.notes.items():
            write_file(notes / name, [content])
        report = partial(self._report, key)
        if first.point.objective:
            # Dask may run a task again after a loss, so a search asks for its trace only as it begins.
            report(0.0, -1, [])
            with suppress(Empty):
                while (answer := self._traces.get(timeout=_TRACE_SECONDS))[0] != key:
                    pass
                _, earlier, start = answer
        reporter, before, ended = (
            _Reporter(earlier, report, self._is_closed),
            set(notes.glob("*")),
            list[PointOutcome](),
        )
        with suppress(Interrupted):
            if work.share:
                self._runner.do_share(first, work.share, reporter.tick)
            else:
                trace = nullcontext(Trace(earlier, reporter.evaluations.append, start))
                self._runner.share_time(time.monotonic() + work.seconds, 1)
                ended = self._run_points(
                    work.points, RunContext(self._folder, lambda _: trace, reporter.tick, lambda _: None)
                )
        if self._is_closed.is_set():
            raise Reschedule
        added = {path.name: path.read_bytes() for path in set(notes.glob("*")) - before} if work.share else {}
        return Done(self._worker.address, ended, reporter.evaluations, added)

    def _run_points(self, points: list[int], context: RunContext) -> list[PointOutcome]:
        ended, results_bytes, due = list[PointOutcome](), 0, time.monotonic() + BATCH_SECONDS
        for _, alike in groupby(points, self._planned.owners.__getitem__):
            for found in attempts(self._runner, self._planned, list(alike), context):
                for point in found.points:
                    ended.append(PointOutcome(point, found.error))
                    results_bytes += sum(sizeof(output.value) for output in point.outputs.values())
                if time.monotonic() > due or results_bytes > _BATCH_BYTES:
                    return ended
        return ended

    def _report(self, *news: object) -> None:
        self._worker.log_event(self._run, [self._worker.address, *news])

    def _own_share(self, gpus: set[int], need_gpu: bool) -> Machine:
        machine = replace(this_machine(need_gpu, gpus), name="the worker", cores=self._threads)
        # Dask pauses a worker well below its memory limit, and kills it near that limit.
        limit = int(
            (self._worker.memory_manager.memory_limit or 0)
            * (dask.config.get("distributed.worker.memory.pause") or 1)
        )
        if 0 < limit < machine.host_limit_bytes:
            source = "the Dask worker's limit"
            return replace(
                machine, host_limit_bytes=limit, host_limit_source=source, host_limit_setter="system"
            )
        return machine


def _shares(sizing: Sizing) -> int:
    seconds = sum(one.seconds for one in sizing.workloads if one.estimate.divisible)
    return 1 if sizing.point.objective else max(min(int(seconds / _SHARE_SECONDS), _MOST_SHARES), 1)


class _Reporter:
    """Tells the client how a task is going, and stops it once its session has closed."""

    def __init__(
        self, earlier: list[Evaluation], report: Callable[..., None], is_closed: threading.Event
    ) -> None:
        self.evaluations, self._report, self._is_closed = list(earlier), report, is_closed
        self._sent, self._sent_at = len(earlier), time.monotonic()

    def tick(self, fraction: float) -> None:
        if self._is_closed.is_set():
            raise Interrupted
        if time.monotonic() - self._sent_at >= _REPORT_SECONDS:
            self._report(
                float(fraction), self._sent, [to_json(one) for one in self.evaluations[self._sent :]]
            )
            self._sent, self._sent_at = len(self.evaluations), time.monotonic()
