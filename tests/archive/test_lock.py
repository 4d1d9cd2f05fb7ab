"""File systems that refuse `flock`."""

import errno
import fcntl
import os
import platform

import pytest

from flowsim.archive.lock import LEASE_SECONDS, held
from tests.commands import BELL, archive_of, flowsim, write_config


@pytest.fixture(autouse=True, params=[524, errno.ENOLCK], ids=["Cray DVS", "NFS"])
def without_locks(request, monkeypatch):
    def refuse(*_):
        raise OSError(request.param, "no locks here")

    monkeypatch.setattr(fcntl, "flock", refuse)


def test_a_run_needs_no_locks_and_leaves_no_lease(tmp_path):
    archive = archive_of(tmp_path, BELL)
    flowsim("verify", archive, expect=0)
    assert not (archive / ".flowsim").exists()


def test_a_second_run_is_still_kept_out(tmp_path):
    with held(tmp_path / "a"):
        assert (
            "another run"
            in flowsim("run", write_config(tmp_path, BELL), "--out", tmp_path / "a", expect=2).err
        )


@pytest.mark.parametrize(
    ("holder", "age", "code"),
    [("elsewhere 1", 0, 2), ("elsewhere 1", 2 * LEASE_SECONDS, 0), (f"{platform.node()} {1 << 30}", 0, 0)],
    ids=["fresh", "expired", "its process is dead"],
)
def test_a_lease_that_was_left_behind_runs_out(tmp_path, holder, age, code):
    lease = tmp_path / "a" / ".flowsim" / "lease"
    lease.parent.mkdir(parents=True)
    lease.write_text(holder)
    os.utime(lease, (lease.stat().st_mtime - age,) * 2)
    flowsim("run", write_config(tmp_path, BELL), "--out", tmp_path / "a", expect=code)
