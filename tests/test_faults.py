"""Inputs that once gave a wrong result in silence, or a refusal. `faults/` says what must happen."""

import json
from pathlib import Path

import pytest

from tests.commands import flowsim

FAULTS = sorted(Path(__file__).with_name("faults").iterdir())


@pytest.mark.slow
@pytest.mark.parametrize("folder", FAULTS, ids=lambda folder: folder.name)
def test_the_result_is_right_or_the_cause_is_named(folder, tmp_path):
    expected = json.loads((folder / "expected.json").read_text())
    ran = flowsim("run", folder / "c.yaml", "--out", tmp_path / "run", "--json", "--set", "device=cpu")
    if ran.code:
        assert ran.code in [expected.get("exit"), *expected.get("or_exit", ())]
        assert "error[" in ran.err and "help:" in ran.err
        return
    assert "exit" not in expected
    for name, value in expected["outputs"].items():
        output = ran.json["points"][0]["outputs"][name]
        stated = output.get("error", 0) + output.get("stderr", 0)
        is_honest = expected.get("honest") and output["accuracy"] != "exact"
        assert output["value"] == pytest.approx(
            value, abs=stated if is_honest else expected["tolerance"], rel=0
        )
