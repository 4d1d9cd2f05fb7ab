import os
import subprocess
import sys

import numpy as np
import pytest

from flowsim.devices.limits import cgroup_memory, host_memory, resident_bytes, usable_cores
from flowsim.records.text import GIB, MIB

linux_only = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")


def fake_process(folder, cgroup, mounts, files):
    """A folder laid out like /proc/self, with its cgroup file systems beside it."""
    lines = [f"30 20 0:1 {root} {folder / point} rw shared:4 - {kind}" for root, point, kind in mounts]
    files = files | {"cgroup": cgroup, "mountinfo": "\n".join(["1 0 8:1 / / rw - ext4 /dev/a rw", *lines])}
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(f"{text}\n")
    return folder


def test_version_2_is_limited_by_a_parent_and_counts_cache_as_free(tmp_path):
    files = {
        "fs/job/step/memory.max": "max",
        "fs/job/memory.max": 4 * GIB,
        "fs/job/memory.current": 3 * GIB,
        "fs/job/memory.stat": f"anon {GIB}\ninactive_file {GIB}\nactive_file {GIB}",
        "fs/job/cpu.max": "50000 100000",
        "fs/job/step/cpu.max": "max 100000",
    }
    process = fake_process(tmp_path, "0::/job/step", [("/", "fs", "cgroup2 cgroup2 rw")], files)
    assert list(cgroup_memory(process)) == [(4 * GIB, 3 * GIB)]
    assert usable_cores(process) == 1


def test_version_1_is_found_where_a_container_mounts_its_own_branch(tmp_path):
    mounts = [
        ("/docker/abc", "memory", "cgroup cgroup rw,memory"),
        ("/docker/abc", "cpu", "cgroup cgroup rw,cpu,cpuacct"),
    ]
    files = {
        "memory/memory.limit_in_bytes": GIB,
        "memory/memory.usage_in_bytes": 300 * MIB,
        "memory/memory.stat": f"total_inactive_file {44 * MIB}",
        "cpu/cpu.cfs_quota_us": -1,
        "cpu/cpu.cfs_period_us": 100000,
    }
    process = fake_process(tmp_path, "5:memory:/docker/abc\n3:cpu,cpuacct:/docker/abc", mounts, files)
    assert list(cgroup_memory(process)) == [(GIB, 768 * MIB)]
    assert usable_cores(process) == usable_cores(tmp_path / "absent")
    (tmp_path / "cpu/cpu.cfs_quota_us").write_text("100000\n")
    assert usable_cores(process) == 1


def test_a_system_without_cgroups_has_no_such_limit(tmp_path):
    assert list(cgroup_memory(tmp_path)) == []
    assert 1 <= usable_cores(tmp_path) <= os.cpu_count()


def test_resident_size_follows_touched_memory():
    before, _ = resident_bytes()
    array = np.ones(64 * MIB, np.uint8)
    now, most = resident_bytes()
    assert most >= now >= before + array.nbytes // 2


@linux_only
@pytest.mark.parametrize(("kind", "flag"), [("RLIMIT_AS", "-v"), ("RLIMIT_DATA", "-d")])
def test_what_an_rlimit_is_said_to_leave_can_be_allocated(kind, flag):
    program = f"""
import resource, numpy
from flowsim.devices.limits import host_memory, resident_bytes
resource.setrlimit(resource.{kind}, (1 << 30, 1 << 30))
resident = resident_bytes()[0]
_, limit = host_memory(resident, 1)
numpy.empty(limit.bytes - resident, numpy.uint8)
print(limit.bytes, limit.source)
"""
    environment = os.environ | {"OPENBLAS_NUM_THREADS": "1"}
    size, source = subprocess.check_output([sys.executable, "-c", program], text=True, env=environment).split(
        " ", 1
    )
    assert 400 * MIB < int(size) < GIB and flag in source


def test_memory_high_is_a_limit_too(tmp_path):
    files = {"fs/job/memory.max": 4 * GIB, "fs/job/memory.high": GIB, "fs/job/memory.current": 0}
    process = fake_process(tmp_path, "0::/job", [("/", "fs", "cgroup2 cgroup2 rw")], files)
    assert list(cgroup_memory(process)) == [(GIB, GIB)]


@pytest.mark.parametrize(
    ("variables", "mebibytes"),
    [
        ({"CPUS_ON_NODE": 1, "MEM_PER_NODE": 300}, 300),
        ({"CPUS_ON_NODE": 1, "MEM_PER_CPU": 200}, 200),
        ({"CPUS_ON_NODE": 1, "GPUS_ON_NODE": 2, "MEM_PER_GPU": 200}, 400),
    ],
)
def test_a_slurm_job_that_nothing_confines_keeps_to_its_share(monkeypatch, variables, mebibytes):
    for name, value in variables.items():
        monkeypatch.setenv(f"SLURM_{name}", str(value))
    size, limit = host_memory(0, 1)
    assert size == limit.bytes == mebibytes * MIB and "Slurm" in limit.source
    assert usable_cores() == 1
