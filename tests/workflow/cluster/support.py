"""Real Dask processes on the loopback address, and runs to watch from outside."""

import json
import os
import subprocess
import sys
import time
from contextlib import contextmanager, suppress

import psutil

WORKER_OPTIONS = ["--host", "127.0.0.1", "--no-nanny", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]

SLOW_SWEEP = """\
device: cpu
parameters: {theta: 0.1}
circuit:
  qubits: 18
  gates: [{repeat: 12, gates: [{ry: all, params: theta}, {cx: chain}]}]
outputs:
  z: {expectation: {mean: Z}}
  shots: {counts: 100}
sweep:
  theta: {from: 0.2, to: 1.2, points: 16}
"""


@contextmanager
def ended_with_block(started):
    """A process, with all that it starts."""
    with started:
        try:
            yield started
        finally:
            with suppress(psutil.NoSuchProcess):
                for member in [*started.children(recursive=True), started]:
                    with suppress(psutil.NoSuchProcess):
                        member.kill()


def process(module, *arguments, **options):
    options = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL, **options}
    return ended_with_block(psutil.Popen([sys.executable, "-m", module, *map(str, arguments)], **options))


@contextmanager
def scheduler(folder):
    """Gives the address and the process."""
    file = folder / "scheduler.json"
    options = ["--host", "127.0.0.1", "--port", 0, "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
    with process("dask", "scheduler", *options, "--scheduler-file", file) as started:
        wait_until(lambda: file.exists() and file.read_text().rstrip().endswith("}"))
        yield json.loads(file.read_text())["address"], started


def worker(address, folder, *options, env=None):
    """It works in a folder of its own, and so finds none of the client's files by their relative names."""
    folder.mkdir()
    arguments = [address, *WORKER_OPTIONS, "--nthreads", 1, "--local-directory", folder, *options]
    return process("dask", "worker", *arguments, cwd=folder, env=os.environ | (env or {}))


def wait_until(condition, seconds=200):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, "it never came about"
        time.sleep(0.01)
    return found


def lines_in(path):
    return path.read_bytes().count(b"\n") if path.exists() else 0
