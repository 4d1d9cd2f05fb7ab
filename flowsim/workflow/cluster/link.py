"""The client's side of one worker.

Each call is a generator that yields a Dask future and is sent its result, so that one thread can serve
every worker and none waits for another's files.
"""

import io
import uuid
from collections import deque
from collections.abc import Callable, Generator, Mapping
from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from operator import methodcaller
from pathlib import Path
from typing import Any, TypeAlias, cast

from distributed import Client, Future

from flowsim.archive.durable import write_file
from flowsim.archive.layout import CONFIG
from flowsim.config.experiment import Experiment
from flowsim.errors import Diagnostic, FlowsimError
from flowsim.records.documents import from_json
from flowsim.records.plan import Choices
from flowsim.records.results import Evaluation, Trace
from flowsim.version import VERSION
from flowsim.workflow.cluster.memory import Amounts
from flowsim.workflow.cluster.session import BATCH_SECONDS, CHUNK_BYTES, Offer, WorkerSession
from flowsim.workflow.source import PointOutcome, RunContext

RemoteCall: TypeAlias = Generator[Future, Any, Any]


class Link:
    offer: Offer
    """Set once the worker has planned."""

    def __init__(self, client: Client, address: str, experiment: Experiment) -> None:
        self.address = address
        self.points: list[int] = []
        """Those in flight."""
        self.share: tuple[int, int] | None = None
        """Set if only this share of its one point is in flight."""
        self.fraction = 0.0
        """How much of a long one is done."""
        self.held: Amounts = {}
        """The needs of its last point, as an engine keeps its buffers for the next."""
        self.is_new = True
        """Its offer has not been taken up yet."""
        self._client, self._experiment = client, experiment
        self._session: Future | None = None
        self._folder = ""
        self._pace, self._notes = 1, set[str]()
        self._trace, self._traced = Trace(), 0

    def plan(self, keep: Mapping[int, Choices] | None) -> RemoteCall:
        """Send the experiment, if the worker lacks it, and have it planned there."""
        if self._session is None:
            self._session = self._submit(partial(WorkerSession, VERSION))
            self._folder = yield self._ask("folder")
            bundle = self._experiment.bundle()
            yield from self._send(CONFIG, bundle.text.encode())
            for name, file in bundle.files.items():
                yield from self._send(name, file.path if file.content is None else file.content)
        self.offer = yield self._ask("plan", self._experiment.digest, keep)

    def plans(self) -> RemoteCall:
        plans = yield self._ask("plans")
        return [replace(plan, warnings=tuple(map(self._finding_at_home, plan.warnings))) for plan in plans]

    def do_share(self, index: int, share: tuple[int, int], context: RunContext) -> RemoteCall:
        """Returns the point's index, once the client has the share's notes."""
        self.held, self.points, self.share = self.offer.needs[index], [index], share
        yield from self._send_notes(context)
        for name, content in (yield self._ask("do_share", index, share)).items():
            write_file(cast(Path, context.notes) / name, [content])
            self._notes.add(name)
        self.points, self.share, self.fraction = [], None, 0.0
        return index

    def run(self, queue: deque[int], context: RunContext, seconds: float) -> RemoteCall:
        """Run the queue's next points. Returns their ends, once the client has their arrays and traces."""
        self.held, self.points = self.offer.needs[queue[0]], [queue.popleft()]
        is_search = self._experiment.points.like(self.points[0]).objective
        while queue and len(self.points) < self._pace and not is_search and self._is_alike(queue[0]):
            self.points.append(queue.popleft())
        if self.offer.shares[self.points[0]] > 1:
            yield from self._send_notes(context)
        with context.trace(self.points[0]) if is_search else nullcontext(Trace()) as self._trace:
            earlier = list(self._trace.earlier)
            self._traced = len(earlier)
            batch, evaluations = yield self._ask("run", self.points, earlier, self._trace.start, seconds)
            self._extend_trace(0, evaluations)
        for name in dict.fromkeys(name for ended in batch for name in ended.points[0].files()):
            yield from self._fetch(name, context.folder / name)
        queue.extendleft(reversed(self.points[len(batch) :]))
        is_quick = sum(ended.points[0].seconds.total for ended in batch) < BATCH_SECONDS / 2
        self.points, self.fraction, self._pace = [], 0.0, len(batch) * (1 + is_quick)
        return [PointOutcome(ended.result, ended.error and self.at_home(ended.error)) for ended in batch]

    def rest(self) -> RemoteCall:
        yield self._ask("give_back_memory")
        self.held = {}

    def hear(self, fraction: float, start: int, newest: list[bytes]) -> None:
        """Take in a report of the point in flight."""
        self.fraction = fraction
        self._extend_trace(start, [from_json(Evaluation, text) for text in newest])

    def close(self) -> None:
        if self._session:
            self._session.release()

    def at_home(self, error: FlowsimError) -> FlowsimError:
        return type(error)(*map(self._finding_at_home, error.diagnostics))

    def _finding_at_home(self, finding: Diagnostic) -> Diagnostic:
        """A finding about the worker's copy of a file, as one about the user's own."""
        if finding.place is None:
            return finding
        file = self._experiment.inputs.get(finding.place.file.removeprefix(self._folder)[1:])
        place = replace(finding.place, file=str(file.path)) if file else self._experiment.points[0].place
        return replace(finding, place=place)

    def _is_alike(self, index: int) -> bool:
        is_plain = self.offer.shares[index] == 1 and not self._experiment.points.like(index).objective
        return is_plain and self.offer.needs[index] == self.held

    def _send_notes(self, context: RunContext) -> RemoteCall:
        paths = context.notes.glob("*") if context.notes else ()
        if new := {path.name: path.read_bytes() for path in paths if path.name not in self._notes}:
            yield self._ask("take_notes", new)
            self._notes.update(new)

    def _ask(self, method: str, *arguments: object) -> Future:
        """Call a method of the worker's WorkerSession."""
        return self._submit(methodcaller(method, *arguments), self._session)

    def _submit(self, function: Callable[..., object], *arguments: object) -> Future:
        key = f"flowsim-{uuid.uuid4().hex}"
        return self._client.submit(function, *arguments, key=key, workers=[self.address])

    def _send(self, name: str, content: Path | bytes) -> RemoteCall:
        with content.open("rb") if isinstance(content, Path) else io.BytesIO(content) as stream:
            while True:
                chunk = stream.read(CHUNK_BYTES)
                yield self._ask("receive", name, chunk)
                if len(chunk) < CHUNK_BYTES:
                    return

    def _fetch(self, name: str, target: Path) -> RemoteCall:
        target.parent.mkdir(parents=True, exist_ok=True)
        with target.open("wb") as file:
            while file.write((yield self._ask("hand_over", name, file.tell()))) == CHUNK_BYTES:
                pass

    def _extend_trace(self, start: int, evaluations: list[Evaluation]) -> None:
        if start <= self._traced:
            for evaluation in evaluations[self._traced - start :]:
                self._trace.record(evaluation)
                self._traced += 1
