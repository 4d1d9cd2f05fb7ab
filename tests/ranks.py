"""Starts real MPI jobs."""

import importlib.util
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.commands import Ran

ROOT = Path(__file__).resolve().parents[1]
MPIEXEC = shutil.which(
    "mpiexec", path=os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
)
SECONDS = 240

needs_mpi = pytest.mark.skipif(
    not (MPIEXEC and importlib.util.find_spec("mpi4py")), reason="needs mpiexec and mpi4py"
)


def start(ranks, *arguments, launcher=(MPIEXEC,)):
    """`python ARGUMENTS` on each rank."""
    command = [*launcher, "-n", str(ranks), sys.executable, *map(str, arguments)]
    pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    return subprocess.Popen(command, cwd=ROOT, text=True, **pipes)


def finish(job):
    try:
        out, err = job.communicate(timeout=SECONDS)
    except subprocess.TimeoutExpired:
        # The launcher takes its ranks with it.
        job.kill()
        raise
    return Ran(job.returncode, out, err)
