"""`first_release.zip` holds archives that flowsim 0.1.0 stored, most of them of configs in `faults/`."""

import json
import shutil
import zipfile
from pathlib import Path

import pytest

from flowsim import load
from flowsim.archive.first_release.experiments import digest_then
from flowsim.archive.layout import default_folder
from tests.commands import SEARCH, SWEEP, archive_of, findings, flowsim, write_config

FIXTURE = Path(__file__).with_name("first_release.zip")
FAULTS = Path(__file__).parents[1] / "faults"
REFUSED = [
    *("edges_empty_weight_tsv", "hamiltonian_alternating_lines"),
    *("noise_by_direction", "noise_inside_definition", "noise_one_qubit_of_cx", "readout_changes_nothing"),
    *("pauli_empty_coefficient", "qasm3_phase_of_u", "absolute_include"),
]
MISREAD = ["edges_id_column", "edges_spaced_header", "pauli_fraction_last", "qasm3_floor_is_float"]
MISREAD += ["graph_gset_size_line_as_edge"]


@pytest.fixture
def stored(tmp_path):
    with zipfile.ZipFile(FIXTURE) as packed:
        packed.extractall(tmp_path / "stored")
    return tmp_path / "stored"


@pytest.mark.parametrize("name", [*REFUSED, *MISREAD, "pauli_labels_without_order"])
def test_it_reproduces_as_that_release_read_it_and_says_so(stored, tmp_path, name):
    flowsim("show", stored / name, expect=0)
    ran = flowsim("reproduce", stored / name, "--out", tmp_path / "again", expect=0)
    assert ("today it is refused" in ran.err, "misread" in ran.err) == (name in REFUSED, name in MISREAD)
    assert "W009" not in flowsim("reproduce", tmp_path / "again", expect=0).err


@pytest.mark.parametrize("name", MISREAD)
def test_results_of_a_misreading_are_not_reprinted(stored, name):
    command = ["run", FAULTS / name / "c.yaml", "--set", "device=cpu", "--out", stored / name]
    assert "its results are wrong" in flowsim(*command, expect=2).err
    flowsim(*command, "--fresh", expect=0)
    assert "W009" not in flowsim("reproduce", stored / name, expect=0).err


def test_noise_that_passed_over_controls_does_not_reproduce(stored):
    assert "passed over gates with `controls`" in flowsim("reproduce", stored / "controls", expect=4).err


def test_a_stored_null_fails_only_its_point(stored):
    points = flowsim("show", stored / "overflow_in_one_point", "--json", expect=0).json["points"]
    assert [point["status"] for point in points] == ["ok", "failed", "ok"]
    flowsim("report", stored / "overflow_in_one_point", expect=0)


def test_a_killed_sweep_resumes_in_its_default_folder(stored, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    config = write_config(tmp_path, SWEEP)
    folder = default_folder("experiment", digest_then(load(config)))
    shutil.copytree(stored / "killed_sweep", folder)
    assert len(flowsim("show", folder, "--json", expect=0).json["points"]) == 3
    (folder / "arrays" / "1-psi.npy").write_bytes((folder / "arrays" / "1-psi.npy").read_bytes()[:-8])
    assert "2 of 6 points are finished" in flowsim("run", config, expect=0).err
    assert "already complete" in flowsim("run", config, expect=0).err
    flowsim("verify", folder, expect=0)
    flowsim("diff", folder, archive_of(tmp_path, SWEEP), expect=0)


def test_a_killed_search_resumes_with_the_optimiser_that_it_began_with(stored, tmp_path):
    config = write_config(tmp_path, SEARCH.replace(", optimizer: nelder-mead", "") + "method: mps\n")
    begun = (stored / "killed_search" / "traces" / "point-0.jsonl").read_text()
    (point,) = flowsim("run", config, "--out", stored / "killed_search", "--json", expect=0).json["points"]
    trace = findings(stored / "killed_search")[2]["traces/point-0.jsonl"].decode()
    assert point["optimisation"]["optimizer"] == "cobyla" and trace.startswith(begun)
    assert len(list(map(json.loads, trace.splitlines()))) >= point["optimisation"]["evaluations"] > 10
