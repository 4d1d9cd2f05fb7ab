"""Runs `checks.py` on real ranks."""

from pathlib import Path

import pytest

from tests import ranks


@pytest.mark.slow
@ranks.needs_mpi
@pytest.mark.parametrize(("count", "chosen"), [(2, "not double"), (4, "not single")])
def test_the_engine_on_real_ranks(count, chosen, device_name):
    marks = "gpu" if device_name == "gpu" else "not gpu"
    options = ["-q", "-p", "no:cacheprovider", "--timeout=0", "-m", marks, "-k", chosen]
    checks = Path(__file__).with_name("checks.py")
    ran = ranks.finish(ranks.start(count, "-m", "tests.methods.statevector.mpi.on_ranks", checks, *options))
    assert ran.code == 0 and " passed" in ran.out, ran.out + ran.err
