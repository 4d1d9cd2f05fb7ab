"""Workers as Slurm jobs, described by a small YAML file and submitted through dask-jobqueue."""

import subprocess
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Annotated, Any

import dask
from dask.utils import parse_bytes
from dask_jobqueue.slurm import SLURMJob
from distributed import Client, Security
from pydantic import AfterValidator, BaseModel, ConfigDict, Field, PositiveInt, ValidationError

from flowsim.circuit.io.sources import Sources
from flowsim.codes import Code
from flowsim.config.findings import quoted
from flowsim.config.yaml.layers import Layers
from flowsim.errors import ConfigError, Diagnostic, did_you_mean
from flowsim.records.text import MIB
from flowsim.workflow.cluster.sites import HTTP_ADDRESS, Site, new_cluster, starting
from flowsim.workflow.source import Observer

MOST_JOBS = 10_000


def _size(text: str) -> str:
    if parse_bytes(text) < MIB:
        raise ValueError("it needs a unit, as in `64 GiB`")
    return text


class SlurmFile(BaseModel):
    """dask-jobqueue's options by their own names, and `jobs`. Dask's config fills in those left out."""

    model_config = ConfigDict(extra="forbid", coerce_numbers_to_str=True)

    jobs: Annotated[int, Field(ge=1, le=MOST_JOBS)] = 1
    cores: PositiveInt
    memory: Annotated[str, AfterValidator(_size)]
    processes: PositiveInt = 1
    queue: str | None = None
    account: str | None = None
    walltime: str | None = None
    job_name: str = "flowsim"
    job_cpu: PositiveInt | None = None
    job_mem: str | None = None
    job_extra_directives: list[str] | None = None
    job_directives_skip: list[str] | None = None
    job_script_prologue: list[str] | None = None
    shebang: str | None = None
    python: str | None = None
    interface: str | None = None
    worker_extra_args: list[str] = []
    death_timeout: PositiveInt | None = None
    local_directory: str | None = None
    log_directory: str | None = None
    scheduler_options: dict[str, Any] = {}


def read_slurm_file(path: Path) -> SlurmFile:
    """Keys may have hyphens, as in Dask's own config. Raises ConfigError with every finding."""
    layers = Layers.read(path, Sources())
    if layers.findings:
        raise ConfigError(*layers.findings)
    written = {key.replace("-", "_"): key for key in layers.data}

    def finding(name: str, kind: str, cause: str) -> Diagnostic:
        key, known = written.get(name, name), SlurmFile.model_fields
        if kind == "extra_forbidden":
            advice = did_you_mean(name, known) or f"the keys are {quoted(known)}"
            place = layers.place((key,), key=True)
            return Diagnostic(Code.UNKNOWN_KEY, f"a Slurm file has no key `{key}`", place, advice)
        if kind == "missing":
            advice = "say what one job takes, as in `cores: 16` and `memory: 64 GiB`"
            return Diagnostic(Code.MISSING_KEY, f"a Slurm file needs `{key}`", layers.place(()), advice)
        return Diagnostic(Code.VALUE, f"`{key}`: {cause.removeprefix('Value error, ')}", layers.place((key,)))

    try:
        file = SlurmFile(**{name: layers.data[key] for name, key in written.items()})
    except ValidationError as error:
        raise ConfigError(*(finding(str(e["loc"][0]), e["type"], e["msg"]) for e in error.errors())) from None
    if file.processes > file.cores:
        raise ConfigError(finding("processes", "", f"each needs one of the job's {file.cores} `cores`"))
    return file


class SlurmSite(Site):
    advice = "the jobs have ended, and their logs say why; the same command resumes the run"

    def __init__(self, path: Path, observer: Observer) -> None:
        self._file, self._observer = read_slurm_file(path), observer
        self._job_ids: list[str] = []

    def expects_workers(self) -> bool:
        """A queue that does not answer may still hold the jobs."""
        command = ["squeue", "--me", "--all", "--noheader", "--format=%i"]
        queue = subprocess.run(command, capture_output=True, text=True, check=False)
        return queue.returncode != 0 or bool(set(self._job_ids) & set(queue.stdout.split()))

    @contextmanager
    def _client(self) -> Iterator[Client]:
        file = self._file
        interface = file.interface or dask.config.get("jobqueue.slurm.interface")
        options = dask.config.get("jobqueue.slurm.scheduler-options") | file.scheduler_options
        with starting("the scheduler did not start", "check `interface` and `scheduler_options`"):
            cluster = new_cluster(options if "host" in options else {"interface": interface, **options})
        with cluster, ExitStack() as submitted:
            for number in range(file.jobs):
                job = self._job(cluster.scheduler.contact_address or cluster.scheduler_address, number)
                with starting(
                    "a job was not submitted", "check the Slurm file, and that `sbatch` works here"
                ):
                    cluster.sync(job.start)
                submitted.callback(cluster.sync, job.close)
                self._job_ids.append(job.job_id)
            self._observer.say(f"submitted to Slurm: {', '.join(self._job_ids)}")
            with Client(cluster, set_as_default=False) as client:
                yield client

    def _job(self, scheduler: str, number: int) -> SLURMJob:
        options = self._file.model_dump(exclude={"jobs", "scheduler_options"}, exclude_none=True)
        options["worker_extra_args"] += ["--no-dashboard", "--dashboard-address", HTTP_ADDRESS]
        if (security := Security()).require_encryption:
            options |= {"security": security, "protocol": "tls"}
        return SLURMJob(scheduler, f"flowsim-{number}", **options)
