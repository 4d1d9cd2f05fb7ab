"""The workers as they come and go: each gets the experiment, plans it, and is admitted if it fits."""

import io
import time
import uuid
from collections.abc import Collection, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from distributed import Client

from flowsim.archive.layout import CONFIG
from flowsim.codes import Code
from flowsim.config.experiment import Experiment
from flowsim.errors import Diagnostic, FlowsimError, RunError
from flowsim.records.plan import Choices
from flowsim.version import VERSION
from flowsim.workflow.cluster.memory import Amounts, fits
from flowsim.workflow.cluster.session import ADVICE, CHUNK_BYTES, LEASE_SECONDS, Offer, call
from flowsim.workflow.cluster.sites import Site, patience_seconds
from flowsim.workflow.source import Observer

_ROLL_CALL_SECONDS, _MOST_AT_ONCE = 0.2, 16


class Workers:
    def __init__(self, client: Client, experiment: Experiment, site: Site, observer: Observer) -> None:
        self.client, self._experiment, self._site, self._observer = client, experiment, site, observer
        self.run = f"flowsim-{uuid.uuid4().hex}"
        """The name of the plugin, of its resource and of its events."""
        self.keep: Mapping[int, Choices] | None = None
        self.planning: dict[str, Future[Offer]] = {}
        self.offers: dict[str, Offer] = {}
        self.admitted: dict[str, Amounts] = {}
        """With what each may hold, as an engine keeps its buffers between points."""
        self.refusals: dict[str, FlowsimError] = {}
        self._room: Amounts = {}
        self._expired: list[str] = []
        self._threads = ThreadPoolExecutor(_MOST_AT_ONCE)
        self._called_at, self._manned_at, self._renewed_at = 0.0, time.monotonic(), time.monotonic()

    def ask(self, address: str, method: str, *arguments: object) -> Any:
        """Raises OSError if the worker has gone, and FlowsimError if it cannot serve."""
        return self.client.run(call, self.run, method, *arguments, workers=[address])[address]

    def call_the_roll(self) -> None:
        for address in [address for address, planned in self.planning.items() if planned.done()]:
            self._hear_offer(address, self.planning.pop(address))
        if time.monotonic() - self._called_at < _ROLL_CALL_SECONDS:
            return
        present, now = self._present(), time.monotonic()
        for address in self.offers.keys() - present.keys():
            self._observer.say(f"the worker {address} was lost, or has retired")
            self._forget(address)
        while self._expired:
            self._forget(self._expired.pop())
        for address in present.keys() - {*self.planning, *self.offers, *self.refusals}:
            self.planning[address] = self._threads.submit(self._prepare, address, present[address])
        if now - self._renewed_at > LEASE_SECONDS / 10:
            self._renewed_at = now
            for address in list(self.offers):
                self._threads.submit(self._renew, address)
        self._called_at = now
        if not (self.planning or self.offers) and now - self._manned_at <= patience_seconds():
            return
        if not (self.planning or self.offers or self._site.expects_workers()):
            message = f"the cluster has had no worker that can serve for {patience_seconds():g} s"
            raise RunError.of(Code.CLUSTER, message, help=self._site.advice)
        self._manned_at = now

    def admit(self, choices: list[Choices], pending: Collection[int]) -> list[Offer]:
        """Those that have room for any of these points beside the others. It gives the newly admitted."""
        new = []
        for address, offer in [pair for pair in self.offers.items() if pair[0] not in self.admitted]:
            if offer.choices != choices:
                del self.offers[address]
                self.planning[address] = self._threads.submit(
                    self.ask, address, "plan", self._experiment.digest, self.keep
                )
                continue
            needs = [offer.needs[index] for index in pending]
            need = {pool: max(own.get(pool, 0) for own in needs) for pool in set().union(*needs)}
            # The first measure of a pool counts, as no point has taken its share by then.
            self._room = offer.room | self._room
            if fits(need, self.admitted.values(), self._room):
                with suppress(OSError, FlowsimError):
                    self.ask(address, "offer")
                    self.admitted[address] = need
                    new.append(offer)
        return new

    def fetch(self, address: str, name: str, target: Path) -> bool:
        """False if the worker has gone with it."""
        target.parent.mkdir(parents=True, exist_ok=True)
        with target.open("wb") as file:
            while file.tell() % CHUNK_BYTES == 0:
                try:
                    chunk = self.ask(address, "hand_over", name, file.tell())
                except (OSError, FlowsimError):
                    return False
                if not file.write(chunk):
                    break
        return True

    def at_home(self, finding: Diagnostic) -> Diagnostic:
        """A finding about a worker's copy of a file, as one about the user's own."""
        if finding.place is None:
            return finding
        inputs = self._experiment.inputs.items()
        file = next((file for name, file in inputs if finding.place.file.endswith(f"/{name}")), None)
        place = replace(finding.place, file=str(file.path)) if file else self._experiment.points[0].place
        return replace(finding, place=place)

    def error_at_home(self, error: FlowsimError) -> FlowsimError:
        return type(error)(*map(self.at_home, error.diagnostics))

    def close(self) -> None:
        """Stop every task, and have the workers clear their sessions."""
        self._threads.shutdown(wait=False, cancel_futures=True)
        with suppress(Exception):
            if known := list(self._present().keys() & {*self.planning, *self.offers, *self.refusals}):
                self.client.run(call, self.run, "close", workers=known, on_error="ignore")
        self.planning, self.offers, self.refusals = {}, {}, {}

    def _present(self) -> dict[str, Any]:
        with suppress(OSError):
            if self.client.status == "running":
                return dict(self.client.nthreads())
        advice = "finished points are kept, and the same command resumes the run"
        raise RunError.of(Code.CLUSTER, "the connection to the scheduler was lost", help=advice)

    def _prepare(self, address: str, threads: int) -> Offer:
        bundle = self._experiment.bundle()
        self.ask(address, "open", VERSION, threads)
        files = {
            name: file.path if file.content is None else file.content for name, file in bundle.files.items()
        }
        for name, content in ({CONFIG: bundle.text.encode()} | files).items():
            with content.open("rb") if isinstance(content, Path) else io.BytesIO(content) as stream:
                self.ask(address, "receive", name, stream.read(CHUNK_BYTES))
                while chunk := stream.read(CHUNK_BYTES):
                    self.ask(address, "receive", name, chunk)
        offer: Offer = self.ask(address, "plan", self._experiment.digest, self.keep)
        return offer

    def _hear_offer(self, address: str, planned: Future[Offer]) -> None:
        if (fault := planned.exception()) is None:
            self.offers[address] = planned.result()
        elif not isinstance(fault, OSError):
            error = (
                fault
                if isinstance(fault, FlowsimError)
                else RunError.of(Code.CLUSTER, repr(fault), help=ADVICE)
            )
            self.refusals[address] = self.error_at_home(error)
            message = f"the worker {address} is left out: {error.diagnostics[0].message}"
            self._observer.warn(
                Diagnostic(Code.CLUSTER, message, help=error.diagnostics[0].help, severity="warning")
            )

    def _renew(self, address: str) -> None:
        """A session that has expired, as when the command was suspended, is opened anew."""
        try:
            self.ask(address, "stay")
        except FlowsimError:
            self._expired.append(address)

    def _forget(self, address: str) -> None:
        self.offers.pop(address, None)
        self.admitted.pop(address, None)
