import csv
import math
from xml.etree import ElementTree

import pytest

import flowsim as api
from tests.commands import SWEEP, archive_of, contents, flowsim


@pytest.fixture(scope="module")
def archive(tmp_path_factory):
    text = SWEEP.replace("  shots: {counts: 200}\n", "")
    return archive_of(tmp_path_factory.mktemp("figures"), text)


def test_each_chart_is_a_pdf_an_svg_and_a_table_of_its_numbers(archive, tmp_path):
    flowsim("report", archive, "--figures", tmp_path, expect=0)
    files = contents(tmp_path)
    assert set(files) == {
        f"{stem}.{kind}"
        for stem in ("z", "memory-planned-against-measured")
        for kind in ("pdf", "svg", "csv")
    }
    assert files["z.pdf"].startswith(b"%PDF") and b"/Type3" not in files["z.pdf"]
    assert "3 qubits; exact" in "".join(ElementTree.fromstring(files["z.svg"]).itertext())
    rows = list(csv.DictReader(files["z.csv"].decode().splitlines()))
    assert len(rows) == 6 and all(
        float(row["⟨Z2⟩"]) == pytest.approx(math.cos(float(row["theta"]))) for row in rows
    )
    flowsim("report", archive, "--figures", tmp_path, expect=0)
    assert contents(tmp_path) == files


@pytest.mark.parametrize("name", ["z.csv", "z.pdf", "z.svg"])
def test_a_users_file_is_not_replaced(archive, tmp_path, name):
    (tmp_path / name).write_text("mine")
    assert "--force" in flowsim("report", archive, "--figures", tmp_path, expect=2).err
    assert contents(tmp_path) == {name: b"mine"}


def test_figures_do_not_go_into_the_archive(archive):
    flowsim("report", archive, "--figures", archive / "figures", expect=2)
    flowsim("verify", archive, expect=0)


@pytest.mark.slow
def test_names_stay_inside_the_folder_and_cells_stay_text(tmp_path):
    config = {
        "circuit": {"qubits": 70, "gates": [{"x": 35}]},
        "outputs": {"../../Z": {"counts": 5}, "=z": {"expectation": "Z0"}},
        "sweep": {"seed": [1, 2]},
    }
    flowsim("report", api.run(config, out=tmp_path / "a").path, "--figures", tmp_path / "f", expect=0)
    files = contents(tmp_path / "f")
    assert {"z.csv", "z-2.csv"} <= files.keys() and not any("/" in name for name in files)
    assert b"0" * 35 + b"1" + b"0" * 34 in files["z-at-point-0-seed-1.csv"]
