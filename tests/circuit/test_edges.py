import json
from collections import Counter

import pytest

from flowsim.circuit.edges import Edge, grid, heavy_hex, parse_edges
from flowsim.codes import Code
from flowsim.errors import ConfigError
from tests.config.support import error, listed, load, marked, point, write
from tests.conftest import SHARED


@pytest.mark.parametrize(
    "text",
    [
        "0 1 0.5\n2 1\n",
        "# graph\n\n  0   1   .5  # heavy\n2\t1\t1\n% end",
        "source,target,weight\n0,1,0.5,\n2,1\n,,\n",
        "A graph\n\nu; v; w\n0; 1; 5e-1\n2;1;1;\n",
        '"a","b","c"\n"0","1","0.5"\n"2","1","1"\n',
        "0, 1, 0.5\n2, 1, 1\n",
        "(0, 1, 0.5),\n[2, 1]\n",
        "0 1 {'weight': 0.5}\n2 1 {}\n",
        "0.000e+00 1.000e+00 5.000e-01\n2.0 1.0 1.0\n",
        "weight,source,target\n0.5,0,1\n1,2,1\n",
        "target source weight\n1 0 0.5\n1 2 1\n",
        ",a,b,weight\n0,0,1,0.5\n1,2,1,1\n",
    ],
)
def test_files_as_people_save_them(text):
    assert parse_edges(text, "g", 3) == [Edge(0, 1, 0.5), Edge(2, 1, 1)]


def test_a_column_of_row_numbers_is_not_a_qubit():
    assert parse_edges(",source,target\n0,1,2\n", "g", 3) == [Edge(1, 2)]
    assert parse_edges("id,a,b\n0,1,2\n", "g", 3) == [Edge(1, 2)]


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("0 1 0,5", "decimal comma"),
        ("0;1;0,5", "decimal comma"),
        ("0\t1\t0,5", "decimal comma"),
        ("0,1,0,5", "decimal comma"),
        ("0, 1, 0,5", "decimal comma"),
        ('0,1,"0,5"', "decimal comma"),
        ("0", "pair"),
        ("0,,1", "column is empty"),
        ("a b", "`a`"),
        ("0 1 1e999", "finite"),
        ("0 1.5", "qubit 1.5"),
        ("0 3", "0 to 2"),
        ("-1 0", "0 to 2"),
        ("1 1", "itself"),
    ],
)
def test_what_is_ambiguous_is_refused_with_its_line(line, words):
    with pytest.raises(ConfigError) as caught:
        parse_edges(f"0 1\n\n{line}\n", "g", 3)
    (finding,) = caught.value.diagnostics
    assert finding.place.line == 3
    assert words in str(finding)


def test_a_mistyped_first_row_is_not_taken_for_a_header():
    with pytest.raises(ConfigError, match="`O`"):
        parse_edges("O 1\n1 2\n", "g", 3)


def test_a_grid_is_numbered_row_by_row():
    assert [edge[:2] for edge in grid(2, 3)] == [(0, 1), (0, 3), (1, 2), (1, 4), (2, 5), (3, 4), (4, 5)]


@pytest.mark.parametrize(("qubits", "count"), [(65, 72), (127, 144), (433, 504), (1121, 1320)])
def test_heavy_hex_has_the_couplers_of_ibms_chips(qubits, count):
    edges = heavy_hex(qubits)
    degrees = Counter(qubit for edge in edges for qubit in edge[:2])
    assert (len(edges), sorted(degrees), max(degrees.values())) == (count, list(range(qubits)), 3)


def test_heavy_hex_127_is_the_kicked_ising_experiments_lattice():
    reference = SHARED / "references" / "kicked_ising.json"
    if not reference.exists():
        pytest.skip("the reference values are absent")
    assert [list(edge[:2]) for edge in heavy_hex(127)] == json.loads(reference.read_text())["edges"]


ON_EDGES = "circuit: {qubits: 4, edges: %s, gates: [cx: edges]}"


def test_a_config_takes_lists_and_lattices(tmp_path):
    assert listed(point(tmp_path, ON_EDGES % "[[3, 0]]")) == [("cx", (3, 0))]
    assert listed(point(tmp_path, ON_EDGES % "{grid: [1, 2]}")) == [("cx", (0, 1))]


@pytest.mark.parametrize(
    ("edges", "code", "text"),
    [
        ("[[0, 4]]", Code.QUBIT, "[0, 4]"),
        ("[[0, 1, 0, 5]]", Code.EDGES, "[0, 1, 0, 5]"),
        ("[]", Code.EDGES, "[]"),
        ("{grid: [2, 3]}", Code.EDGES, "[2, 3]"),
        ("{heavy_hex: 4}", Code.EDGES, "4"),
        ("{gird: [2, 2]}", Code.UNKNOWN_KEY, "gird"),
    ],
)
def test_bad_edges_are_reported_once(tmp_path, edges, code, text):
    finding = error(tmp_path, ON_EDGES % edges)
    assert (finding.code, marked(finding)) == (code, text)


def test_an_edge_listed_in_both_directions_is_warned_of(tmp_path):
    write(tmp_path, "0 1\n1 2\n2 1\n", "g.edges")
    (warning,) = load(tmp_path, ON_EDGES % "g.edges").warnings
    assert (warning.code, "qubits 1 and 2" in warning.message) == (Code.REPEATED_EDGE, True)


def test_a_header_that_names_the_columns_lets_others_stand_between():
    text = "Source,Target,Type,Id,Label,Weight\n0,1,Undirected,7,,0.5\n"
    assert parse_edges(text, "g", 3) == [(0, 1, 0.5)]


@pytest.mark.parametrize("line", ["1,2,", "1;2;", "1,2,#N/A", "#REF!,2,1", "1 2 #DIV/0!"])
def test_a_spreadsheets_empty_or_failed_cell_is_not_passed_over(line):
    with pytest.raises(ConfigError) as caught:
        parse_edges(f"0,1,0.5\n{line}\n", "g", 3)
    assert [finding.place.line for finding in caught.value.diagnostics] == [2]
