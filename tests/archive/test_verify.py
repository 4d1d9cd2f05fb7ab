import random
import shutil
import zipfile

import pytest

from tests.commands import SWEEP, archive_of, contents, flowsim


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    return archive_of(tmp_path_factory.mktemp("verify"), SWEEP)


@pytest.fixture
def archive(original, tmp_path):
    return shutil.copytree(original, tmp_path / "archive")


def flipped(text, position, bit):
    return text[:position] + bytes([text[position] ^ 1 << bit]) + text[position + 1 :]


def test_one_flipped_bit_in_any_file_fails_and_is_named(archive):
    draw = random.Random(0)
    for name, text in contents(archive).items():
        for _ in range(40 if name == "ro-crate-metadata.json" else 2):
            (archive / name).write_bytes(flipped(text, draw.randrange(len(text)), draw.randrange(8)))
            assert f"`{name}` was changed" in flowsim("verify", archive, expect=4).err
        (archive / name).write_bytes(text)
    assert "intact" in flowsim("verify", archive, expect=0).out


def test_each_changed_missing_and_extra_file_is_named(archive):
    (archive / "results.csv").write_text("")
    (archive / "plan.json").unlink()
    (archive / "arrays" / ".notes").write_text("mine")
    message = flowsim("verify", archive, expect=4).err
    assert "`results.csv` was changed" in message
    assert "`plan.json` is missing" in message
    assert "`arrays/.notes` is extra" in message


def test_one_flipped_bit_anywhere_in_a_zip_fails(archive, tmp_path):
    packed = tmp_path / "packed.zip"
    flowsim("pack", archive, "-o", packed, expect=0)
    flowsim("verify", packed, expect=0)
    text, draw = packed.read_bytes(), random.Random(1)
    for position in [0, 10, *draw.sample(range(len(text)), 60), *range(len(text) - 105, len(text), 4)]:
        packed.write_bytes(flipped(text, position, draw.randrange(8)))
        flowsim("verify", packed, expect=4)


def test_packing_gives_the_same_bytes_each_time_and_leaves_out_what_the_run_did_not_write(archive, tmp_path):
    files = contents(archive)
    flowsim("pack", archive, expect=0)
    (archive / "private.txt").write_text("mine")
    assert "private.txt" in flowsim("pack", archive, "-o", tmp_path / "again.zip", expect=0).err
    assert (tmp_path / "archive.zip").read_bytes() == (tmp_path / "again.zip").read_bytes()
    with zipfile.ZipFile(tmp_path / "again.zip") as packed:
        assert {name: packed.read(name) for name in packed.namelist()} == files


def test_a_damaged_archive_is_not_packed_reproduced_or_reprinted(archive, original, tmp_path):
    (archive / "results.json").write_text((archive / "results.json").read_text().replace("0.98", "0.99"))
    config = original.parent / "source" / "experiment.yaml"
    flowsim("pack", archive, expect=4)
    flowsim("reproduce", archive, expect=4)
    assert "--fresh" in flowsim("run", config, "--out", archive, expect=4).err
    assert not (tmp_path / "archive.zip").exists()
    flowsim("run", config, "--out", archive, "--fresh", expect=0)
    flowsim("verify", archive, expect=0)


@pytest.mark.parametrize("command", ["pack", "report"])
def test_nothing_is_written_into_the_archive_itself(archive, command):
    before = contents(archive)
    flowsim(command, archive, "-o", archive / "results.json", expect=2)
    assert contents(archive) == before


def test_a_folder_that_someone_zipped_is_an_archive_too(archive, tmp_path):
    zipped = shutil.make_archive(tmp_path / "by hand", "zip", tmp_path, "archive")
    flowsim("verify", zipped, expect=0)
    assert flowsim("show", zipped, "--json").out == (archive / "results.json").read_text()
