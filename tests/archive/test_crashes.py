"""A run is cut short at a chosen call to the file system, in a forked process, and then resumed."""

import errno
import io
import json
import os
import random
import resource
import shutil
import signal
import sys
from dataclasses import dataclass

import pytest

import flowsim as api
from flowsim.archive.writer import ArchiveWriter
from tests.commands import SEARCH, SWEEP, archive_of, findings, flowsim, write_config

pytestmark = pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")

WRITING_CALLS = {"open", "write", "flush", "fsync", "truncate", "replace", "mkdir", "unlink", "rmdir"}
ARCHIVE_CODE = os.path.dirname(sys.modules[ArchiveWriter.__module__].__file__)  # noqa: PTH120


def kill():
    os.kill(os.getpid(), signal.SIGKILL)


def fill_disk():
    raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))


def sender(number):
    return lambda: signal.raise_signal(number)


@dataclass
class Child:
    code: int
    recorded: list[int]
    calls: int
    err: str


def touches_archive(frame, function):
    is_system = function.__module__ in ("posix", "io", "_io") or isinstance(function.__self__, io.IOBase)
    if function.__name__ not in WRITING_CALLS or not is_system:
        return False
    for _ in range(4):
        if frame.f_code.co_filename.startswith(ARCHIVE_CODE):
            return True
        frame = frame.f_back
    return False


def run_in_child(arguments, moment=None, mishap=None, file_size_limit=None):
    reading, writing = os.pipe()
    if pid := os.fork():
        os.close(writing)
        with os.fdopen(reading) as lines:
            events = [json.loads(line) for line in lines]
        code = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
        ending = events.pop() if events and isinstance(events[-1], list) else [0, ""]
        return Child(code, events, *ending)
    code, calls, record = 99, 0, ArchiveWriter.record

    def report(event):
        os.write(writing, json.dumps(event).encode() + b"\n")

    def count(frame, event, function):
        nonlocal calls
        if event == "c_call" and touches_archive(frame, function):
            calls += 1
            if calls == moment:
                mishap()

    try:
        ArchiveWriter.record = lambda writer, point: (record(writer, point), report(point.index))
        if file_size_limit:
            resource.setrlimit(resource.RLIMIT_FSIZE, (file_size_limit, file_size_limit))
        sys.setprofile(count)
        ran = flowsim(*arguments)
        code = ran.code
        report([calls, ran.err])
    finally:
        os._exit(code)


@pytest.fixture(scope="module")
def sweep(tmp_path_factory):
    """The config, the unbroken run's archive, and how many calls that run makes."""
    folder = tmp_path_factory.mktemp("sweep")
    archive = archive_of(folder, SWEEP)
    config = folder / "source" / "experiment.yaml"
    calls = run_in_child(["run", config, "--out", folder / "counted"]).calls
    assert calls > 100
    return config, archive, calls


def assert_resumes(config, out, unbroken, child):
    """Nothing finished is lost or computed again, and only a whole archive looks complete."""
    kept = {}
    if (out / "results.json").exists():
        shown = flowsim("show", out, "--json", expect=0).json
        kept = {point["index"]: point for point in shown["points"]}
        assert (flowsim("verify", out).code == 0) <= (shown["status"] == "complete")
        assert shown["status"] != "complete" or findings(out) == findings(unbroken)
    assert set(child.recorded) <= set(kept)
    resumed = flowsim("run", config, "--out", out, "--json", expect=0).json
    assert all(resumed["points"][index] == point for index, point in kept.items())
    assert findings(out) == findings(unbroken)
    flowsim("verify", out, expect=0)
    assert not (out / ".flowsim").exists()


@pytest.mark.slow
def test_a_sweep_killed_at_50_random_moments_resumes_to_the_same_results(sweep, tmp_path):
    config, unbroken, calls = sweep
    progress = set()
    for moment in random.Random(1).sample(range(1, calls), 50):
        out = tmp_path / str(moment)
        child = run_in_child(["run", config, "--out", out], moment, kill)
        assert child.code == -signal.SIGKILL
        progress.add(len(child.recorded))
        assert_resumes(config, out, unbroken, child)
    assert {0, 6} < progress


def test_a_sweep_that_is_killed_again_and_again_still_ends(sweep, tmp_path):
    config, unbroken, calls = sweep
    draw, recorded = random.Random(2), []
    for _ in range(12):
        child = run_in_child(["run", config, "--out", tmp_path], draw.randrange(calls // 4, calls // 2), kill)
        recorded += child.recorded
    assert len(recorded) == len(set(recorded))
    assert_resumes(config, tmp_path, unbroken, Child(0, recorded, 0, ""))


@pytest.mark.slow
def test_a_failed_write_is_reported_and_loses_nothing(sweep, tmp_path):
    config, unbroken, calls = sweep
    reported = 0
    for moment in random.Random(3).sample(range(1, calls), 25):
        out = tmp_path / str(moment)
        child = run_in_child(["run", config, "--out", out], moment, fill_disk)
        # Some calls, such as the sync of a folder, may fail with no harm done.
        assert child.code == 0 or "No space left on device" in child.err
        reported += child.code == 1
        assert_resumes(config, out, unbroken, child)
    assert reported >= 10


@pytest.mark.parametrize("size", [100, 1500, 4000, 7000])
def test_a_write_that_the_system_cuts_short_loses_nothing(sweep, tmp_path, size):
    config, unbroken, _ = sweep
    child = run_in_child(["run", config, "--out", tmp_path], file_size_limit=size)
    assert child.code == 1 and "File too large" in child.err
    assert_resumes(config, tmp_path, unbroken, child)


@pytest.mark.slow
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_at_any_moment_gives_its_exit_code_and_keeps_the_points(sweep, tmp_path, number):
    config, unbroken, calls = sweep
    for moment in random.Random(number).sample(range(1, calls), 8):
        out = tmp_path / str(moment)
        child = run_in_child(["run", config, "--out", out], moment, sender(number))
        assert child.code == 128 + number
        assert_resumes(config, out, unbroken, child)


@pytest.mark.slow
def test_fresh_keeps_the_old_results_until_the_new_ones_are_whole(sweep, tmp_path):
    config, unbroken, _ = sweep
    old = (unbroken / "results.json").read_bytes()
    calls = run_in_child(["run", config, "--out", shutil.copytree(unbroken, tmp_path / "a"), "--fresh"]).calls
    assert (tmp_path / "a" / "results.json").read_bytes() != old
    for moment in random.Random(4).sample(range(1, calls), 15):
        out = shutil.copytree(unbroken, tmp_path / str(moment))
        command = ["run", config, "--out", out, "--fresh"]
        child = run_in_child(command, moment, kill)
        assert findings(out) == findings(unbroken)
        if len(child.recorded) < 6:
            assert (out / "results.json").read_bytes() == old
            flowsim("verify", out, expect=0)
            assert not set(run_in_child(command).recorded) & set(child.recorded)
        else:
            flowsim(*command, expect=0)
        assert (out / "results.json").read_bytes() != old and findings(out) == findings(unbroken)
        flowsim("verify", out, expect=0)


def test_a_line_that_was_half_written_is_dropped(sweep, tmp_path):
    config, unbroken, calls = sweep
    child = run_in_child(["run", config, "--out", tmp_path], calls // 2, kill)
    with (tmp_path / ".flowsim" / "points.jsonl").open("ab") as journal:
        journal.write(b'{"index":5,"status":"ok","settings":{}\0\0\0')
    assert_resumes(config, tmp_path, unbroken, child)


def test_an_optimisation_resumes_from_its_trace(tmp_path):
    unbroken = archive_of(tmp_path, SEARCH)
    config, out = write_config(tmp_path / "source", SEARCH), tmp_path / "broken"
    calls = run_in_child(["run", config, "--out", tmp_path / "counted"]).calls
    child = run_in_child(["run", config, "--out", out], calls // 2, kill)
    earlier = api.open_archive(out).trace()
    assert 0 < len(earlier) < len(api.open_archive(unbroken).trace())
    assert_resumes(config, out, unbroken, child)
