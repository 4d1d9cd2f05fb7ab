"""A run's place on one worker: its copy of the experiment, its own plans, and the engine between points."""

import shutil
import time
import weakref
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, nullcontext
from dataclasses import dataclass, replace
from functools import partial
from itertools import groupby
from pathlib import Path
from tempfile import mkdtemp

from dask.sizeof import sizeof
from distributed import get_worker

from flowsim.archive.durable import write_file
from flowsim.archive.layout import CONFIG, NOTES
from flowsim.archive.provenance import Environment, describe_environment
from flowsim.codes import Code
from flowsim.config.experiment import load_experiment
from flowsim.devices.machine import this_machine
from flowsim.errors import RunError
from flowsim.planner.experiment import gpu_indices, plan_experiment
from flowsim.planner.sizing import Sizing
from flowsim.records.documents import to_json
from flowsim.records.machine import Machine
from flowsim.records.plan import Choices, PointPlan
from flowsim.records.results import Evaluation, Trace
from flowsim.runtime.point_runner import PointRunner
from flowsim.version import VERSION
from flowsim.workflow.cluster.memory import Amounts, needs_and_room
from flowsim.workflow.source import PointOutcome, RunContext, attempts
from flowsim.workflow.stopping import Interrupted

CHUNK_BYTES = 4 << 20
"""Files travel in pieces, so that no process holds a whole state for that."""
TOPIC = "flowsim"
"""Of the events in which a running point sends its progress and its newest evaluations."""
BATCH_SECONDS = 0.25
"""A trip to a worker takes tens of milliseconds, so quick points share one."""

_BATCH_BYTES = 1 << 20
_REPORT_SECONDS = 0.5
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


class WorkerSession:
    """The result of a Dask task, so it is cleared away when the client lets go of it or dies."""

    def __init__(self, version: str) -> None:
        if version != VERSION:
            message = f"it has flowsim {VERSION}, not {version}"
            raise RunError.of(Code.CLUSTER, message, help="install the same version on every worker")
        self._worker = get_worker()
        self._folder = Path(mkdtemp(prefix="flowsim-", dir=self._worker.local_directory))
        self._runner = PointRunner(notes=self._folder / NOTES)
        # Dask hands tasks to any of its threads, but the current GPU belongs to one.
        self._thread = ThreadPoolExecutor(1)
        stack = ExitStack()
        stack.callback(shutil.rmtree, self._folder, ignore_errors=True)
        stack.callback(self._runner.close)
        weakref.finalize(self, stack.close)

    def folder(self) -> str:
        return str(self._folder)

    def receive(self, name: str, chunk: bytes) -> None:
        """Add to one of the experiment's files."""
        (self._folder / name).parent.mkdir(parents=True, exist_ok=True)
        with (self._folder / name).open("ab") as file:
            file.write(chunk)

    def plan(self, digest: str, keep: Mapping[int, Choices] | None) -> Offer:
        experiment = load_experiment(self._folder / CONFIG, root=self._folder)
        if experiment.digest != digest:
            message = "an input file changed after the experiment was loaded"
            raise RunError.of(Code.FILE, message, help="run the command again")
        survey = partial(self._own_share, gpu_indices(experiment.points, keep or {}))
        self._planned = plan_experiment(experiment.points, keep=keep, survey=survey)
        choices = [planned.plan.choices for planned in self._planned]
        shares = [_shares(model.sizing) for model in self._planned.models]
        return Offer(
            choices,
            *needs_and_room(self._planned),
            describe_environment(self._planned.models),
            [shares[owner] for owner in self._planned.owners],
        )

    def plans(self) -> list[PointPlan]:
        return list(self._planned.plans)

    def run(
        self,
        batch: list[int],
        earlier: list[Evaluation],
        start: Mapping[str, float | list[float]] | None,
        seconds: float,
    ) -> tuple[list[PointOutcome], list[Evaluation]]:
        """Run the first point, and further ones while they are quick and small. A search comes alone."""
        reporter, due = _Reporter(earlier), time.monotonic() + BATCH_SECONDS
        self._runner.share_time(time.monotonic() + seconds, 1)
        trace = nullcontext(Trace(earlier, reporter.record, start))
        context = RunContext(self._folder, lambda _: trace, reporter.tick, lambda _: None)

        def work() -> list[PointOutcome]:
            ended: list[PointOutcome] = []
            results_bytes = 0
            for _, alike in groupby(batch, self._planned.owners.__getitem__):
                for found in attempts(self._runner, self._planned, list(alike), context):
                    for point in found.points:
                        ended.append(PointOutcome(point, found.error))
                        results_bytes += sum(sizeof(output.value) for output in point.outputs.values())
                    if time.monotonic() > due or results_bytes > _BATCH_BYTES:
                        return ended
            return ended

        return self._thread.submit(work).result(), reporter.evaluations

    def do_share(self, index: int, share: tuple[int, int]) -> dict[str, bytes]:
        """Gives the notes that it adds."""
        notes = self._folder / NOTES
        before = set(notes.glob("*"))
        self._thread.submit(self._runner.do_share, self._planned[index], share, _Reporter([]).tick).result()
        return {path.name: path.read_bytes() for path in set(notes.glob("*")) - before}

    def take_notes(self, notes: Mapping[str, bytes]) -> None:
        for name, content in notes.items():
            write_file(self._folder / NOTES / name, [content])

    def hand_over(self, name: str, offset: int) -> bytes:
        """A piece of an array that a point saved. The file goes with its last, short piece."""
        with (self._folder / name).open("rb") as file:
            file.seek(offset)
            chunk = file.read(CHUNK_BYTES)
        if len(chunk) < CHUNK_BYTES:
            (self._folder / name).unlink()
        return chunk

    def give_back_memory(self) -> None:
        self._thread.submit(self._runner.close).result()

    def _own_share(self, gpus: set[int], need_gpu: bool) -> Machine:
        machine = this_machine(need_gpu, gpus)
        machine = replace(machine, name="the worker", cores=self._worker.state.nthreads)
        # Dask pauses a worker well below its memory limit, and kills it near that limit.
        manager = self._worker.memory_manager
        limit = int((manager.memory_limit or 0) * (manager.memory_pause_fraction or 1))
        if 0 < limit < machine.host_limit_bytes:
            return replace(
                machine,
                host_limit_bytes=limit,
                host_limit_source="the Dask worker's limit",
                host_limit_setter="system",
            )
        return machine


def _shares(sizing: Sizing) -> int:
    seconds = sum(one.seconds for one in sizing.workloads if one.estimate.divisible)
    return 1 if sizing.point.objective else max(min(int(seconds / _SHARE_SECONDS), _MOST_SHARES), 1)


class _Reporter:
    """Tells the client how the current task is going, and stops it once nobody waits for it."""

    def __init__(self, earlier: list[Evaluation]) -> None:
        self.evaluations = list(earlier)
        self._worker = get_worker()
        self._task = self._worker.state.tasks[self._worker.get_current_task()]
        self._sent, self._sent_at = len(earlier), time.monotonic()

    def record(self, evaluation: Evaluation) -> None:
        self.evaluations.append(evaluation)

    def tick(self, fraction: float) -> None:
        if self._task.state == "cancelled":
            raise Interrupted
        if time.monotonic() - self._sent_at >= _REPORT_SECONDS:
            newest = [to_json(evaluation) for evaluation in self.evaluations[self._sent :]]
            self._worker.log_event(TOPIC, [self._task.key, float(fraction), self._sent, newest])
            self._sent, self._sent_at = len(self.evaluations), time.monotonic()
