"""Damage is found and mended, no file of a user's is lost, and no path of theirs is kept."""

import re
import zipfile

import pytest

from flowsim import open_archive
from flowsim.archive import files, pack
from flowsim.archive.writer import ArchiveWriter
from tests.commands import BELL, SEARCH, SWEEP, archive_of, contents, findings, flowsim, write_config


@pytest.fixture
def stopped(tmp_path, monkeypatch):
    """Gives a config and its archive, in which three points are finished."""

    def stop(text):
        record, config = ArchiveWriter.record, write_config(tmp_path, text)

        def until_the_fourth(writer, point):
            if point.index == 3:
                raise KeyboardInterrupt
            record(writer, point)

        with monkeypatch.context() as patch:
            patch.setattr(ArchiveWriter, "record", until_the_fourth)
            flowsim("run", config, "--out", tmp_path / "a", expect=130)
        return config, tmp_path / "a"

    return stop


def change_a_digit(path):
    def other(match):
        return match[1] + str((int(match[2]) + 1) % 10)

    path.write_text(re.sub(r'("value":-?\d\.)(\d)', other, path.read_text(), count=1))


def halve(path):
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])


JOURNAL = ".flowsim/points.jsonl"
DAMAGE = {
    "a digit of the journal": {JOURNAL: change_a_digit},
    "a digit of the results": {"results.json": change_a_digit},
    "a digit of both": {JOURNAL: change_a_digit, "results.json": change_a_digit},
    "a digit of the results, and no journal": {
        JOURNAL: lambda path: path.unlink(),
        "results.json": change_a_digit,
    },
    "half a state": {"arrays/1-psi.npy": halve},
    "a bit of a state": {"arrays/1-psi.npy": lambda path: path.write_bytes(path.read_bytes()[:-1] + b"\1")},
    "no state": {"arrays/0-psi.npy": lambda path: path.unlink()},
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_what_is_damaged_is_shown_so_and_computed_again(stopped, tmp_path, damage):
    config, archive = stopped(SWEEP)
    assert "hashes" not in flowsim("show", archive, expect=0).err
    for name, change in DAMAGE[damage].items():
        change(archive / name)
    assert "fails its hashes" in flowsim("show", archive, expect=0).err
    flowsim("run", config, "--out", archive, expect=0)
    flowsim("verify", archive, expect=0)
    assert findings(archive) == findings(archive_of(tmp_path, SWEEP))


@pytest.mark.parametrize("name", ["plan.json", "results.json", "config.yaml", "inputs/line.edges"])
def test_an_emptied_file_costs_no_finished_point(stopped, name):
    config, archive = stopped(SWEEP)
    (archive / name).write_text("")
    assert "3 of 6 points are finished" in flowsim("run", config, "--out", archive, expect=0).err


@pytest.mark.parametrize("point", [1, 3])
def test_a_damaged_trace_is_computed_again(stopped, tmp_path, point):
    text = SEARCH + "sweep: {seed: [0, 1, 2, 3]}\n"
    config, archive = stopped(text)
    change_a_digit(archive / f"traces/point-{point}.jsonl")
    flowsim("run", config, "--out", archive, expect=0)
    assert findings(archive) == findings(archive_of(tmp_path, text))


def test_show_says_when_a_sealed_archive_was_changed(tmp_path):
    archive = archive_of(tmp_path, SWEEP)
    change_a_digit(archive / "results.json")
    ran = flowsim("show", archive, expect=0)
    assert "`results.json` was changed" in ran.err and "fails its hashes" in ran.out


def test_fresh_replaces_an_archive_whose_provenance_is_empty(tmp_path):
    archive = archive_of(tmp_path, SWEEP)
    (archive / "provenance.json").write_text("")
    command = ["run", tmp_path / "source" / "experiment.yaml", "--out", archive]
    assert "--fresh" in flowsim(*command, expect=2).err
    flowsim("run", write_config(tmp_path, BELL), "--out", archive, "--fresh", expect=2)
    flowsim(*command, "--fresh", expect=0)
    flowsim("verify", archive, expect=0)


@pytest.mark.parametrize("command", ["pack", "report"])
def test_only_flowsims_own_output_is_replaced(tmp_path, command):
    archive, config = archive_of(tmp_path, BELL), tmp_path / "source" / "experiment.yaml"
    assert "--force" in flowsim(command, archive, "-o", config, expect=2).err
    assert config.read_text() == BELL
    flowsim(command, archive, "-o", config, "--force", expect=0)
    flowsim(command, archive, "-o", config, expect=0)
    flowsim({"pack": "report", "report": "pack"}[command], archive, "-o", config, expect=2)


def test_a_large_plan_is_deflated_and_the_zip_still_opens(tmp_path, monkeypatch):
    for module in (files, pack):
        monkeypatch.setattr(module, "UNPACKED_ALLOWANCE", 0)
    archive = archive_of(
        tmp_path,
        BELL.replace("  shots: {counts: 1000}\n", "") + "sweep: {seed: {from: 1, to: 900, points: 900}}",
    )
    flowsim("pack", archive, expect=0)
    with zipfile.ZipFile(tmp_path / "archive.zip") as packed:
        assert packed.getinfo("plan.json").compress_size < (archive / "plan.json").stat().st_size / 20
    assert len(open_archive(tmp_path / "archive.zip").points) == 900


def test_no_absolute_path_reaches_an_archive(tmp_path):
    home, tmp_path = tmp_path / "private name", tmp_path / "study"
    tmp_path.mkdir()
    (home / "lib").mkdir(parents=True)
    (home / "lib" / "outer.inc").write_text('include "../inner.inc";\ngate outer a { inner a; }')
    (home / "inner.inc").write_text("gate inner a { x a; }")
    (home / "h file.txt").write_text("0.5 Z0\n")
    (tmp_path / "main.qasm").write_text(
        f'OPENQASM 2.0;\ninclude "{home}/lib/outer.inc";\nqreg q[1];\nouter q;'
    )
    base = (
        f"circuit: {{qasm: '{home}/gone.qasm'}}\n# was {home}/old.qasm\noutputs: {{e: {{expectation: Z0}}}}"
    )
    write_config(tmp_path, base, "base.yaml")
    config = write_config(tmp_path, "extends: base.yaml\nsweep: {circuit.qasm: [main.qasm]}\n")
    option = f"outputs.e.expectation={{file: {home}/h file.txt}}"
    flowsim("run", config, "--out", tmp_path / "a", "--set", option, expect=0)
    for name, text in contents(tmp_path / "a").items():
        assert "private" not in name and b"private" not in text and home.parent.name.encode() not in text, (
            name
        )
    assert open_archive(tmp_path / "a").values("e") == [-0.5]
    home.rename(tmp_path / "elsewhere")
    assert "bit for bit" in flowsim("reproduce", tmp_path / "a", expect=0).out
