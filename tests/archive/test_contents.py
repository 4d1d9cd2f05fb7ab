import csv
import getpass
import hashlib
import importlib.util
import io
import json
import os
import shutil
import subprocess
from pathlib import Path
from urllib.parse import unquote

import numpy as np
import pytest

import flowsim as api
from tests.commands import BELL, SWEEP, archive_of, contents, flowsim, write_config


@pytest.fixture(scope="module")
def rich(tmp_path_factory):
    """An archive whose config has a base, and names inputs of every kind, one by an absolute path."""
    folder = tmp_path_factory.mktemp("rich")
    source = folder / "my source"
    source.mkdir()
    (source / "prepare.inc").write_text("gate prepare a, b { h a; cx a, b; }\n")
    qasm = 'OPENQASM 2.0;\ninclude "qelib1.inc";\ninclude "prepare.inc";\nqreg q[2];\nprepare q[0], q[1];\n'
    (source / "bell é.qasm").write_text(qasm)
    (folder / "terms.paulis").write_text("0.5 Z0 Z1\n0.25 X0 X1\n")
    np.save(source / "start.npy", np.array([1, 0, 0, 0], complex))
    (source / "base.yaml").write_text("device: cpu\nauthors: [A. Author]\nlicense: CC-BY-4.0\n")
    text = (
        "# As written.\nextends: base.yaml\ncircuit: {qasm: bell é.qasm, initial_state: start.npy}\n"
        f"outputs:\n  energy: {{expectation: {{file: {folder / 'terms.paulis'}}}}}\n  psi: {{state: true}}\n"
    )
    flowsim("run", write_config(source, text), "--out", folder / "archive", expect=0)
    return folder


def test_an_archive_holds_the_config_in_both_forms_and_a_copy_of_every_input(rich):
    files = contents(rich / "archive")
    for name in ("prepare.inc", "bell é.qasm", "start.npy", "base.yaml", "../terms.paulis"):
        assert (rich / "my source" / name).read_bytes() in files.values(), name
    assert files["original/experiment.yaml"].startswith(b"# As written.\nextends: base.yaml\n")
    archive = api.open_archive(rich / "archive")
    assert archive.config["precision"] == "double" and "extends" not in archive.config
    assert archive.values("energy") == [pytest.approx(0.75, abs=1e-14)]
    np.testing.assert_allclose(
        archive.array(archive.values("psi")[0]), [0.5**0.5, 0, 0, 0.5**0.5], atol=1e-15
    )
    assert archive.plan["points"][0]["allocations"]
    attempt = archive.provenance.attempts[0]
    assert attempt.environment.versions["numpy"] == np.__version__ and attempt.started <= attempt.ended


def test_an_archive_names_no_absolute_path_and_no_user(rich):
    for name, text in contents(rich / "archive").items():
        assert os.fsencode(rich.parent) not in text, name
        assert f'"{getpass.getuser()}"'.encode() not in text, name


def test_an_archive_with_inputs_of_every_kind_reproduces_alone(rich, tmp_path):
    moved = shutil.copytree(rich / "archive", tmp_path / "moved")
    assert flowsim("reproduce", moved, "--json", expect=0).json["results"]["identical"]


def test_the_crate_has_a_sha256_for_each_file(rich):
    files = contents(rich / "archive")
    graph = json.loads(files.pop("ro-crate-metadata.json"))["@graph"]
    listed = {unquote(item["@id"]): item["sha256"] for item in graph if item["@type"] == "File"}
    assert listed == {name: hashlib.sha256(text).hexdigest() for name, text in files.items()}


@pytest.mark.slow
def test_the_crate_passes_the_ro_crate_validator(rich, tmp_path, program):
    validator, library = program("rocrate-validator"), importlib.util.find_spec("rocrate")
    # The validator would fetch the context; the rocrate package holds a copy of its terms.
    terms = json.loads((Path(library.origin).parent / "data" / "ro-crate.jsonld").read_text())["@context"]
    copy = shutil.copytree(rich / "archive", tmp_path / "crate")
    crate = json.loads((copy / "ro-crate-metadata.json").read_text())
    crate["@context"] = terms | crate["@context"][1]
    (copy / "ro-crate-metadata.json").write_text(json.dumps(crate))
    command = [validator, "-y", "validate", "--offline", "-p", "process-run-crate", "-f", "json"]
    subprocess.run([*command, "-o", tmp_path / "verdict.json", copy], capture_output=True, check=False)
    verdict = json.loads((tmp_path / "verdict.json").read_text())
    assert verdict["passed"], verdict["issues"]


@pytest.mark.skipif(not shutil.which("git"), reason="needs git")
def test_the_configs_commit_is_recorded_and_whether_the_config_differs_from_it(tmp_path):
    write_config(tmp_path / "source", BELL)
    git = ["git", "-C", tmp_path / "source", "-c", "user.name=x", "-c", "user.email=x@example.org"]
    for arguments in (["init"], ["add", "."], ["commit", "--no-gpg-sign", "-m", "x"], ["rev-parse", "HEAD"]):
        answer = subprocess.run([*git, *arguments], capture_output=True, text=True, check=True).stdout
    clean = api.open_archive(archive_of(tmp_path, BELL)).provenance.git
    edited = api.open_archive(archive_of(tmp_path, BELL + "seed: 1\n", name="edited")).provenance.git
    assert (clean.commit, clean.config_modified, edited.config_modified) == (answer.strip(), False, True)


def test_the_csv_has_a_row_for_each_number(tmp_path):
    archive = archive_of(tmp_path, SWEEP)
    shown = flowsim("show", archive, "--csv", expect=0).out
    assert shown.encode() == (archive / "results.csv").read_bytes()
    rows = list(csv.DictReader(io.StringIO(shown)))
    curve = [(float(row["theta"]), float(row["value"])) for row in rows if row["output"] == "z"]
    assert len(curve) == 6 and all(abs(np.cos(theta) - value) < 1e-14 for theta, value in curve)
    first = {row["key"]: int(row["value"]) for row in rows if (row["point"], row["output"]) == ("0", "shots")}
    assert first == api.open_archive(archive).values("shots")[0]


def test_the_csv_holds_no_formula_and_keeps_its_columns_apart(tmp_path):
    config = {
        "device": "cpu",
        "parameters": {"value": 0},
        "circuit": {"qubits": 1, "gates": [{"rx": 0, "params": "value"}]},
        "outputs": {"=cmd|calc": {"amplitudes": ["1"]}},
        "sweep": {"value": [-1.0]},
    }
    (row,) = csv.DictReader(io.StringIO(api.run(config, out=tmp_path).read("results.csv").decode()))
    assert (row["output"], row["settings.value"]) == ("'=cmd|calc", "-1.0")
    assert complex(float(row["value"]), float(row["imaginary"])) == pytest.approx(1j * np.sin(0.5))
