"""What made an archive, and when. It names no person, host, environment variable or absolute path."""

import hashlib
import importlib.metadata
import os
import platform
import re
import subprocess
import sys
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from threadpoolctl import threadpool_info

from flowsim.records.documents import FORMAT
from flowsim.records.machine import Gpu
from flowsim.version import VERSION

if TYPE_CHECKING:
    from flowsim.planner.experiment import PlannedPoint

_LIBRARIES = ("numpy", "scipy", "llvmlite", "qiskit", "openqasm3")
_OPTIONAL_MODULES = ("cupy", "cuquantum", "nvmath", "mpi4py", "distributed")
_GIT_SECONDS = 5


@dataclass(frozen=True)
class Environment:
    """The software and hardware that computed some points."""

    versions: dict[str, str]
    system: str
    processor: str
    threads: int
    devices: dict[str, str] = field(default_factory=dict)
    """The name of each GPU that was used."""
    driver: str | None = None
    ranks: int = 1
    instructions: str | None = None
    """The vector instructions that the processor offers, which its name does not settle."""
    blas: str | None = None
    """The routines that NumPy's linear algebra chose for them."""
    source: str | None = None
    """A hash of flowsim's own code, which may change while its version does not."""


@dataclass(frozen=True)
class Attempt:
    """One command that computed points. An archive that was resumed has several."""

    environment: Environment
    started: str
    ended: str | None = None
    """None if it was killed."""
    other_environments: list[Environment] | None = None
    """Those of a cluster's workers that differ from `environment`."""


@dataclass(frozen=True)
class Commit:
    """The git commit of the repository that held the config."""

    commit: str
    config_modified: bool
    """The config is not in that commit, or differs from it."""


@dataclass(frozen=True, kw_only=True)
class Provenance:
    """The layout of `provenance.json`."""

    format: int = FORMAT
    experiment: str
    """The digest that identifies the experiment."""
    seed: int
    overrides: list[str] = field(default_factory=list)
    """What `--set` changed."""
    sources: list[str] = field(default_factory=list)
    """The archive's copies of the config and of the input files."""
    git: Commit | None = None
    attempts: list[Attempt] = field(default_factory=list)
    results_sha256: str | None = None
    """The hash of `results.json`, while the archive has no crate to hold it."""
    family: str | None = None
    """A digest of all that its points share."""
    shard: tuple[int, int] | None = None
    """For a part of a job array: its number, and how many there are."""
    steps: list[str] | None = None
    """For a study: its steps, in their order."""

    @property
    def release(self) -> str:
        """The version of flowsim that began the archive."""
        return self.attempts[0].environment.versions.get("flowsim", "") if self.attempts else VERSION

    def environments(self) -> list[Environment]:
        """Each one that computed points, once."""
        every = [
            one for each in self.attempts for one in (each.environment, *(each.other_environments or ()))
        ]
        return list({repr(environment): environment for environment in every}.values())


def now() -> str:
    return datetime.now(UTC).isoformat(timespec="seconds")


def describe_environment(planned: Sequence["PlannedPoint"]) -> Environment:
    """This process's software, and the hardware that the points are planned for."""
    gpus = list({point.sizing.gpu.index: point.sizing.gpu for point in planned if point.sizing.gpu}.values())
    return Environment(
        versions=_versions(
            name
            for sizing in {one.sizing for one in planned}
            for own in sizing.workloads
            for name, _ in own.footprint.libraries
        ),
        system=f"{platform.system()} {platform.release()} {platform.machine()} {_c_library()}".strip(),
        processor=_processor(),
        threads=max(point.plan.threads for point in planned),
        devices={f"gpu:{gpu.index}": f"{gpu.name} ({gpu.architecture})" for gpu in gpus},
        driver=_driver(gpus[0]) if gpus else None,
        ranks=planned[0].plan.ranks,
        instructions=_instructions(),
        blas=_blas(),
        source=_source_hash(),
    )


def _versions(modules: Iterable[str]) -> dict[str, str]:
    """`modules` are those that the methods load."""
    versions = {"flowsim": VERSION, "python": platform.python_version()}
    for library in dict.fromkeys([*_LIBRARIES, *sorted(name.partition(".")[0] for name in modules)]):
        with suppress(importlib.metadata.PackageNotFoundError):
            versions[library] = importlib.metadata.version(library)
    for name in _OPTIONAL_MODULES:
        if version := getattr(sys.modules.get(name), "__version__", None):
            versions[name] = str(version)
    return versions


def _processor() -> str:
    with suppress(OSError), Path("/proc/cpuinfo").open(encoding="utf-8") as lines:
        for line in lines:
            if line.startswith("model name"):
                return line.partition(":")[2].strip()
    return platform.processor() or platform.machine()


def _c_library() -> str:
    """Its sines and exponentials are Python's."""
    with suppress(AttributeError, OSError, ValueError):
        return os.confstr("CS_GNU_LIBC_VERSION") or ""
    return ""


def _instructions() -> str:
    return " ".join(name for name, is_on in np._core._multiarray_umath.__cpu_features__.items() if is_on)  # type: ignore[attr-defined]


def _blas() -> str | None:
    first = next((library for library in threadpool_info() if library["user_api"] == "blas"), None)
    return first and f"{first['internal_api']} {first.get('architecture', '')}".strip()


@cache
def _source_hash() -> str:
    digest, package = hashlib.sha256(), Path(__file__).parents[1]
    for path in sorted(path for pattern in ("*.py", "*.cu") for path in package.rglob(pattern)):
        digest.update(path.read_bytes())
    return digest.hexdigest()[:16]


def _driver(gpu: Gpu) -> str | None:
    cupy = sys.modules.get("cupy")
    if cupy is None:
        return None
    runtime = cupy.cuda.runtime
    return f"{gpu.platform} {runtime.driverGetVersion()}, runtime {runtime.runtimeGetVersion()}"


def commit_of(config: Path) -> Commit | None:
    """None outside a repository. `git status` is avoided, as it runs programs that a repository names."""
    command = ["git", "rev-parse", "HEAD", f"HEAD:./{config.name}"]
    try:
        answer = subprocess.run(
            command, cwd=config.parent, stdin=subprocess.DEVNULL, capture_output=True, timeout=_GIT_SECONDS
        )
        text = config.read_bytes()
    except (OSError, subprocess.TimeoutExpired):
        return None
    found = re.findall(r"^[0-9a-f]{40,64}$", answer.stdout.decode("ascii", "replace"), re.MULTILINE)
    if not found:
        return None
    blob = hashlib.new("sha1" if len(found[0]) == 40 else "sha256", b"blob %d\0%b" % (len(text), text))
    return Commit(found[0], config_modified=found[1:] != [blob.hexdigest()])
