"""What the operating system lets this process use, and what it counts the process as using."""

import functools
import math
import os
import re
import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path, PurePosixPath
from typing import NamedTuple

import psutil

from flowsim.records.machine import Setter
from flowsim.records.text import MIB

MPI_VARIABLE = "FLOWSIM_MPI"
"""`off`: run alone, whatever started the process. `host`: hand MPI no GPU memory."""
_PROCESS = Path("/proc/self")
_RESIDENT_MARKS = re.compile(r"VmHWM:\s*(?P<most>\d+) kB\s*VmRSS:\s*(?P<now>\d+)")

_UNMAPPED_BYTES = 192 * MIB
_THREAD_ADDRESS_BYTES = 108 * MIB
"""A thread's stack, its malloc arena and its BLAS buffer: address space that is hardly ever resident."""


class Limit(NamedTuple):
    """The most that the whole process may hold, and what says so."""

    bytes: int
    source: str
    setter: Setter = "system"


class _CgroupFiles(NamedTuple):
    limit: str
    usage: str
    cache_keys: tuple[str, str]


_CGROUP_FILES = {
    2: _CgroupFiles("memory.max", "memory.current", ("inactive_file", "active_file")),
    1: _CgroupFiles(
        "memory.limit_in_bytes", "memory.usage_in_bytes", ("total_inactive_file", "total_active_file")
    ),
}


def resident_bytes() -> tuple[int, int]:
    """This process's resident size now, and the largest that it has been."""
    # Where the kernel gives it, this mark is the better one: getrusage's covers the parent before `exec` too.
    if marks := _RESIDENT_MARKS.search(_read(_PROCESS / "status")):
        return int(marks["now"]) << 10, int(marks["most"]) << 10
    memory = psutil.Process().memory_info()
    if sys.platform == "win32":
        return memory.rss, memory.peak_wset
    import resource

    unit = 1 if sys.platform == "darwin" else 1024
    return memory.rss, max(memory.rss, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit)


def host_memory(resident: int, threads: int) -> tuple[int, Limit]:
    """The host's size (its cgroup's, if less), and the least of all limits on the process."""
    memory = psutil.virtual_memory()
    groups, job = list(cgroup_memory()), list(_slurm_memory())
    limits = [
        Limit(min(memory.available + resident, memory.total), "free memory"),
        *(Limit(min(free + resident, size), "the cgroup's limit", "cgroup") for size, free in groups),
        *job,
        *_rlimits(resident, threads),
    ]
    return min([memory.total, *(size for size, _ in groups), *(one.bytes for one in job)]), min(limits)


def _slurm_number(name: str) -> int:
    """0 where it is absent. A list such as `16(x2),8` gives its least."""
    counts = re.sub(r"\(x[0-9]+\)", "", os.environ.get(f"SLURM_{name}", "")).split(",")
    return min(map(int, counts)) if all(count.isdecimal() for count in counts) else 0


def _slurm_memory() -> Iterator[Limit]:
    """By default Slurm confines no job, but only tells it what it may take on this node."""
    # `salloc` sets the sizes in a shell on the login node too, but not the node's cores.
    if not (cores := _slurm_number("CPUS_ON_NODE")):
        return
    sizes = [
        _slurm_number("MEM_PER_NODE"),
        cores * _slurm_number("MEM_PER_CPU"),
        _slurm_number("GPUS_ON_NODE") * _slurm_number("MEM_PER_GPU"),
    ]
    for size in filter(None, sizes if any(sizes) else [_requested_mebibytes(cores)]):
        yield Limit(size * MIB, "the Slurm job's memory", "cgroup")


@functools.cache
def _requested_mebibytes(cores: int) -> int:
    """A job that `srun` itself has made is not told its memory, so the controller is asked."""
    import subprocess

    command = ["scontrol", "show", "job", str(_slurm_number("JOB_ID"))]
    with suppress(OSError, subprocess.SubprocessError):
        job = subprocess.run(command, capture_output=True, text=True, timeout=10, check=True).stdout
        if found := re.search(r"MinMemory(Node|CPU)=([0-9.]+)([MGT])", job):
            return int(float(found[2]) * 1024 ** "MGT".index(found[3])) * (cores if found[1] == "CPU" else 1)
    return 0


def mpi_mode() -> str:
    return os.environ.get(MPI_VARIABLE, "").lower()


def usable_cores(process: Path = _PROCESS) -> int:
    """The cores of the affinity mask, or fewer if a cgroup's quota or a Slurm job's share is less."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    if on_node := _slurm_number("CPUS_ON_NODE"):
        # A job's script may use all its cores, and the ranks of a step divide those among them.
        is_one_of_many = _slurm_number("STEP_NUM_TASKS") > 1 and mpi_mode() == "off"
        cores = min(cores, (_slurm_number("CPUS_PER_TASK") or 1) if is_one_of_many else on_node)
    for version, folder in _cgroups("cpu", process):
        names = ["cpu.max"] if version == 2 else ["cpu.cfs_quota_us", "cpu.cfs_period_us"]
        words = [word for name in names for word in _read(folder / name).split()]
        if len(words) == 2 and words[0].isdigit():
            cores = min(cores, math.ceil(int(words[0]) / int(words[1])))
    return cores


def cgroup_memory(process: Path = _PROCESS) -> Iterator[tuple[int, int]]:
    """The size and free bytes of each limited cgroup that holds the process. File cache counts as free."""
    for version, folder in _cgroups("memory", process):
        files = _CGROUP_FILES[version]
        # Past `memory.high` a process is not killed, but slowed to a crawl.
        sizes = (_read(folder / name).strip() for name in (files.limit, "memory.high"))
        if size := min(filter(str.isdigit, sizes), key=int, default=""):
            words = _read(folder / "memory.stat").split()
            statistics = dict(zip(words[::2], words[1::2], strict=False))
            cache = sum(int(statistics.get(key, 0)) for key in files.cache_keys)
            used = int(_read(folder / files.usage) or 0) - cache
            yield int(size), max(int(size) - max(used, 0), 0)


def _cgroups(controller: str, process: Path) -> Iterator[tuple[int, Path]]:
    """The version and folder of the process's cgroup and of each one above it, as any may set a limit."""
    paths = {}
    for line in _read(process / "cgroup").splitlines():
        _, controllers, path = line.split(":", 2)
        if not controllers or controller in controllers.split(","):
            paths[1 if controllers else 2] = PurePosixPath(path)
    for line in _read(process / "mountinfo").splitlines():
        mount, _, filesystem = (part.split() for part in line.partition(" - "))
        version = {"cgroup": 1, "cgroup2": 2}.get(filesystem[0], 0)
        if version not in paths or (version == 1 and controller not in filesystem[-1].split(",")):
            continue
        # A container sees only its own branch of the tree, mounted at the top.
        root, own = mount[3], paths[version]
        inner = own.relative_to(root) if own.is_relative_to(root) else PurePosixPath()
        for folder in (inner, *inner.parents):
            yield version, Path(mount[4], folder)


def _rlimits(resident: int, threads: int) -> Iterator[Limit]:
    """Limits on address space, less the part of it that is, or will be, mapped without being resident."""
    if sys.platform != "linux":
        return
    import resource

    memory = psutil.Process().memory_info()
    for kind, mapped, flag in (
        (resource.RLIMIT_AS, memory.vms, "v"),
        (resource.RLIMIT_DATA, memory.data, "d"),
    ):
        size = resource.getrlimit(kind)[0]
        if size != resource.RLIM_INFINITY:
            room = size - mapped - _UNMAPPED_BYTES - threads * _THREAD_ADDRESS_BYTES
            yield Limit(max(resident + room, 0), f"`ulimit -{flag}`", "rlimit")


def _read(path: Path) -> str:
    """A kernel file's text, or nothing where this system lacks or hides it."""
    try:
        return path.read_text(errors="surrogateescape")
    except OSError:
        return ""
