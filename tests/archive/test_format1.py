"""`format1.zip` was stored by the first release. Every later one must open all of it."""

import csv
import hashlib
import io
import json
import zipfile
from pathlib import Path

import numpy as np
import pytest

from flowsim import open_archive
from tests.commands import flowsim

FIXTURE = Path(__file__).with_name("format1.zip")


def stored(name):
    with zipfile.ZipFile(FIXTURE) as packed:
        return packed.read(name).decode()


def assert_holds(whole, part):
    """A later format may add fields, but loses none."""
    if isinstance(part, dict):
        for key, value in part.items():
            assert_holds(whole[key], value)
    elif isinstance(part, list):
        for found, value in zip(whole, part, strict=True):
            assert_holds(found, value)
    else:
        assert whole == part


def test_the_fixture_is_the_released_one():
    digest = "941b9ba026d7a91aaf5cff2145e7c144dfac18d7874f31e9b109ee7e45ef5ad8"
    assert hashlib.sha256(FIXTURE.read_bytes()).hexdigest() == digest
    assert "intact" in flowsim("verify", FIXTURE, expect=0).out


def test_every_stored_result_is_shown():
    assert_holds(flowsim("show", FIXTURE, "--json", expect=0).json, json.loads(stored("results.json")))
    shown = flowsim("show", FIXTURE, "--csv", expect=0).out
    assert_holds(*(list(csv.DictReader(io.StringIO(text))) for text in (shown, stored("results.csv"))))
    assert "-1.065538802 (truncated)" in flowsim("show", FIXTURE, expect=0).out


def test_every_part_opens_in_python():
    archive = open_archive(FIXTURE)
    vector, matrix, chain = map(archive.array, archive.values("psi"))
    np.testing.assert_allclose(matrix, np.outer(vector, vector.conj()), atol=1e-6)
    assert all(isinstance(array, np.ndarray) for array in chain.values()) and len(chain) >= 4
    for point, energy in enumerate(archive.values("energy")):
        assert min(step.value for step in archive.trace(point)) == pytest.approx(energy, abs=1e-6)
    assert [check.passed for check in archive.checks] == [True] * 3
    assert archive.config["seed"] == archive.provenance.seed == 5
    assert_holds(archive.plan, json.loads(stored("plan.json")))


@pytest.mark.slow
def test_it_makes_a_report(tmp_path):
    flowsim("report", FIXTURE, "-o", tmp_path / "report.html", expect=0)
    assert "3 of 3 checks passed" in (tmp_path / "report.html").read_text(encoding="utf-8")


def test_it_reproduces():
    ran = flowsim("reproduce", FIXTURE, "--json", expect=0)
    assert ran.json["reproduced"] and ran.json["results"]["outputs"] == 18
    assert not ran.json["bit_for_bit_required"]
