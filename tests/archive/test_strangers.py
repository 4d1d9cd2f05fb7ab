"""Archives whose author meant harm, or was careless."""

import json
import os
import shutil
import stat
import zipfile

import numpy as np
import pytest

import flowsim as api
from tests.commands import SWEEP, archive_of, contents, flowsim, forge

READERS = ["show", "verify", "report", "reproduce", "pack"]


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    return archive_of(tmp_path_factory.mktemp("strangers"), SWEEP)


@pytest.fixture
def archive(original, tmp_path):
    return shutil.copytree(original, tmp_path / "archive")


def zip_with(archive, member, content, **options):
    path = archive.with_name("stranger.zip")
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as packed:
        for name, text in contents(archive).items():
            packed.writestr(name, text)
        packed.writestr(member, content, **options)
    return path


@pytest.mark.parametrize(
    "name", ["../escaped", "inputs/../../escaped", "{here}/escaped", "inputs\\..\\..\\x"]
)
def test_a_zip_with_a_path_that_leads_outside_is_refused(archive, tmp_path, name):
    path = zip_with(archive, name.format(here=tmp_path), "x")
    for command in READERS:
        assert "not a plain file inside" in flowsim(command, path, expect=2).err
    assert not (tmp_path / "escaped").exists()


@pytest.mark.filterwarnings("ignore:Duplicate name")
def test_a_zip_with_a_link_a_twin_or_an_unbounded_method_is_refused(archive):
    link = zipfile.ZipInfo("inputs/link")
    link.external_attr = (stat.S_IFLNK | 0o777) << 16
    assert "not a plain file" in flowsim("show", zip_with(archive, link, "../.."), expect=2).err
    assert "twice" in flowsim("show", zip_with(archive, "results.json", "{}"), expect=2).err
    bzip = zip_with(archive, "x", "x", compress_type=zipfile.ZIP_BZIP2)
    assert "neither stored nor deflated" in flowsim("show", bzip, expect=2).err


def test_a_zip_that_swells_is_refused(archive):
    path = zip_with(archive, "inputs/zeros", bytes(80 << 20))
    for command in READERS:
        assert "unpacks to 80" in flowsim(command, path, expect=2).err


@pytest.mark.parametrize("kind", ["link", "folder link", "pipe"])
def test_a_folder_is_read_through_no_link_and_no_pipe(archive, tmp_path, kind):
    (edges,) = (archive / "inputs").iterdir()
    moved = edges.parent if kind == "folder link" else edges
    moved.rename(tmp_path / "outside")
    os.mkfifo(moved) if kind == "pipe" else moved.symlink_to(tmp_path / "outside")
    assert edges.name in flowsim("verify", archive, expect=4).err
    flowsim("reproduce", archive, expect=4)
    flowsim("pack", archive, expect=4)
    with pytest.raises(api.ConfigError, match="not a plain file"):
        api.open_archive(archive).read(f"inputs/{edges.name}")


@pytest.mark.parametrize("key", ["edges", "extends"])
def test_an_archives_config_reads_nothing_outside_it(archive, tmp_path, key):
    secret = tmp_path / "secret.txt"
    secret.write_text("the secret itself\n")
    config = api.open_archive(archive).config
    (config["circuit"] if key == "edges" else config)[key] = str(secret)
    forge(archive, "config.yaml", lambda _: json.dumps(config))
    ran = flowsim("reproduce", archive, expect=2)
    assert "lies outside" in ran.err and "the secret itself" not in ran.err


def test_a_crate_that_lists_a_file_outside_fails_and_it_is_not_packed(archive, tmp_path):
    shutil.move(archive / "results.csv", tmp_path)
    crate = archive / "ro-crate-metadata.json"
    crate.write_text(crate.read_text().replace('"results.csv"', '"..%2Fresults.csv"'))
    forge(archive, "plan.json", lambda text: text)
    assert "outside the archive" in flowsim("pack", archive, expect=4).err


def test_arrays_are_never_unpickled_and_never_read_from_outside(archive, tmp_path):
    np.save(archive / "arrays" / "object.npy", np.array([{}], object))
    np.save(tmp_path / "outside.npy", np.zeros(2))
    for name in ("arrays/object.npy", "../outside.npy", str(tmp_path / "outside.npy")):
        with pytest.raises(api.ConfigError):
            api.open_archive(archive).array(name)


@pytest.mark.parametrize("value", [None, [[1, [2]]], {"00": "x"}, {"00": [1, 2, 3]}, [{"a": None}]])
def test_results_of_an_unknown_shape_get_a_message(archive, value):
    results = json.loads((archive / "results.json").read_text())
    results["points"][0]["outputs"]["z"]["value"] = value
    (archive / "results.json").write_text(json.dumps(results))
    for command in ("show", "report"):
        assert "results.json" in flowsim(command, archive, expect=2).err


@pytest.mark.parametrize("text", ["", "[]", "[" * 100_000, '{"format": 1}', "\udcff"])
def test_results_that_are_not_flowsims_get_a_message(archive, text):
    (archive / "results.json").write_text(text, errors="surrogateescape")
    assert flowsim("show", archive, "--json", expect=2).json["errors"][0]["code"] == "R003"


def test_a_newer_format_is_refused_by_name(archive):
    forge(archive, "provenance.json", lambda text: text.replace('"format": 1', '"format": 2'))
    assert "format 2" in flowsim("show", archive, expect=2).err


@pytest.mark.parametrize("command", READERS)
def test_what_is_no_archive_is_refused(tmp_path, command):
    (tmp_path / "notes.txt").write_text("not a zip")
    for path in (tmp_path, tmp_path / "notes.txt", tmp_path / "absent"):
        assert "R003" in flowsim(command, path, expect=2).err
