"""Where workers come from: processes started here, or a cluster that is running already."""

import asyncio
import logging
import os
import signal
import sys
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from multiprocessing import resource_tracker
from tempfile import TemporaryDirectory
from typing import Any

import dask
from dask.utils import parse_timedelta
from distributed import Client, Nanny, Scheduler, Security, SpecCluster

from flowsim.codes import Code
from flowsim.config.experiment import Experiment
from flowsim.errors import ConfigError, RunError
from flowsim.planner.experiment import PlannedPoint, plan_experiment, plan_findings
from flowsim.records.plan import Choices, PointPlan
from flowsim.records.text import format_bytes
from flowsim.workflow.source import Observer

LOOPBACK = "127.0.0.1"
HTTP_ADDRESS = f"{LOOPBACK}:0"
"""Dask always opens an HTTP port, which it would offer on every interface."""

_GRACE_SECONDS = 1
_SILENT = logging.CRITICAL + 1
_LOGGERS = ("distributed", "tornado", "asyncio")
_SETTINGS = {
    "distributed.scheduler.http.routes": [],
    "distributed.worker.http.routes": [],
    "distributed.scheduler.allowed-failures": 2,
    "distributed.worker.profile.enabled": False,
    # Dask's own would hold BLAS to one thread, and make the allocator give every array back at once.
    "distributed.nanny.pre-spawn-environ": {},
    "distributed.admin.large-graph-warning-threshold": "1 GiB",
}
_GPU_VARIABLES = ("HIP_VISIBLE_DEVICES", "CUDA_VISIBLE_DEVICES")


def patience_seconds() -> float:
    """How long to wait for a scheduler, and for a worker where there is none."""
    return float(parse_timedelta(dask.config.get("distributed.comm.timeouts.connect")))


def listening() -> dict[str, Any]:
    """Options for a scheduler or a worker: no dashboard, and TLS as Dask's config has it."""
    security = Security()
    protocol = "tls" if security.require_encryption else "tcp"
    return {"security": security, "protocol": protocol, "dashboard": False, "dashboard_address": HTTP_ADDRESS}


def new_cluster(options: Mapping[str, Any]) -> SpecCluster:
    """A scheduler in this process, with no worker yet."""
    scheduler = {"cls": Scheduler, "options": {"port": 0, **listening(), **options}}
    return SpecCluster(scheduler=scheduler, security=Security())


class Site(ABC):
    advice: str
    """For a cluster that has no worker."""

    def foresee(self, experiment: Experiment, keep: Mapping[int, Choices] | None) -> list[PointPlan]:
        """Refuse what no worker could run. Gives the plans of a run without workers, if they apply."""
        findings = plan_findings(experiment.points)
        if errors := [each for each in findings if each.severity == "error" and each.code != Code.MEMORY]:
            raise ConfigError(*errors)
        return []

    @contextmanager
    def connected(self) -> Iterator[Client]:
        """Dask logs a traceback for each lost connection, which the run reports in its own words."""
        names = [name for name in logging.root.manager.loggerDict if name.startswith(_LOGGERS)]
        loggers = [logging.getLogger(name) for name in names]
        levels = [logger.level for logger in loggers]
        for logger in loggers:
            logger.setLevel(_SILENT)
        try:
            with dask.config.set(_SETTINGS), self._client() as client:
                yield client
        finally:
            for logger, level in zip(loggers, levels, strict=True):
                logger.setLevel(level)

    def expects_workers(self) -> bool:
        """Whether it is worth waiting on, after a long time without any."""
        return False

    @abstractmethod
    def _client(self) -> AbstractContextManager[Client]: ...


@contextmanager
def starting(what: str, help: str) -> Iterator[None]:
    """Dask wraps whatever goes wrong at a start in errors of its own: give the first cause."""
    try:
        yield
    except (OSError, RuntimeError, ValueError, TypeError) as error:
        cause: BaseException = error
        while cause.__cause__ and str(cause.__cause__):
            cause = cause.__cause__
        raise RunError.of(Code.CLUSTER, f"{what}: {str(cause).strip()}", help=help) from None


class RunningSite(Site):
    def __init__(self, address: str) -> None:
        self._address = address
        self.advice = f"start one with `dask worker {address}`; the same command resumes the run"

    def _client(self) -> AbstractContextManager[Client]:
        advice = "give the address that `dask scheduler` printed; one with `tls://` needs Dask's TLS settings"
        with starting(f"no scheduler can be reached at `{self._address}`", advice):
            client: AbstractContextManager[Client] = Client(self._address, set_as_default=False)
        return client


class LocalSite(Site):
    advice = "run it without `--workers` to see why they stop; the same command resumes the run"

    def __init__(self, workers: int, observer: Observer) -> None:
        if workers < 1:
            raise ConfigError.of(Code.USAGE, f"`--workers` takes 1 or more, not {workers}")
        self._asked, self._observer = workers, observer

    def foresee(self, experiment: Experiment, keep: Mapping[int, Choices] | None) -> list[PointPlan]:
        planned = plan_experiment(experiment.points, keep=keep)
        count, why = min((self._asked, ""), *_worker_limits(planned))
        if why:
            self._observer.say(f"starting {count} of the {self._asked} workers, as {why}")
        self._threads = max(planned[0].sizing.machine.cores // count, 1)
        self._gpus = [one_gpu(rank) if _takes_any_gpu(planned) else {} for rank in range(count)]
        return [point.plan for point in planned]

    @contextmanager
    def _client(self) -> Iterator[Client]:
        with ExitStack() as stack:
            folder = stack.enter_context(TemporaryDirectory(dir=dask.config.get("temporary-directory")))
            with starting("the scheduler did not start", "check Dask's config"), _children_deaf_to_ctrl_c():
                cluster = stack.enter_context(new_cluster({"host": LOOPBACK}))
            # The plan keeps a worker within the machine's memory; Dask's limit would be an even share of it.
            options = {"nthreads": self._threads, "memory_limit": 0, "local_directory": folder}
            options |= {"host": LOOPBACK, "silence_logs": _SILENT, **listening()}
            nannies: list[Nanny] = []

            async def start() -> None:
                nannies.extend(Nanny(cluster.scheduler_address, env=env, **options) for env in self._gpus)
                await asyncio.gather(*nannies)

            async def end() -> None:
                # Some releases of Dask raise once the grace is over, though the worker has been killed.
                closing = (nanny.close(timeout=_GRACE_SECONDS) for nanny in nannies)
                await asyncio.gather(*closing, return_exceptions=True)

            stack.callback(cluster.sync, end)
            advice = "a script must call `flowsim.run` under `if __name__ == '__main__':`"
            with starting("the workers did not start", advice):
                cluster.sync(start)
            yield stack.enter_context(Client(cluster, set_as_default=False))


@contextmanager
def _children_deaf_to_ctrl_c() -> Iterator[None]:
    """A terminal signals every process of the command, but it is for the client to end its workers.

    The thread that starts and restarts them is made in this block, and they inherit its signal mask.
    """
    if sys.platform == "win32":
        yield
        return
    # Starting the tracker unblocks the signal.
    resource_tracker.ensure_running()
    earlier = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, earlier)


def one_gpu(rank: int) -> dict[str, str]:
    """The environment in which a process sees, as its `gpu:0`, only that one of this process's GPUs."""
    name = next((name for name in _GPU_VARIABLES if name in os.environ), _GPU_VARIABLES[-1])
    return {name: os.environ[name].split(",")[rank] if name in os.environ else str(rank)}


def _takes_any_gpu(planned: Sequence[PlannedPoint]) -> bool:
    return any(point.sizing.gpu for point in planned) and not any(
        ":" in point.point.device for point in planned
    )


def _worker_limits(planned: Sequence[PlannedPoint]) -> Iterator[tuple[int, str]]:
    machine = planned[0].sizing.machine
    yield len(planned), "there are no more points"
    if _takes_any_gpu(planned):
        yield len(machine.gpus), "each takes a GPU"
    elif named := {point.sizing.gpu.index for point in planned if point.sizing.gpu}:
        yield len(named), "the config names its GPU; `device: gpu` spreads over all"
    peak, limit = min(point.plan.peak["host"] for point in planned), machine.host_limit_bytes
    if machine.host_limit_setter != "rlimit":
        sizes = f"{format_bytes(peak)} of the {format_bytes(limit)} that {machine.host_limit_source} allows"
        yield max(limit // peak, 1), f"each plans on {sizes}; `budget.host_memory` lowers that for an MPS"
