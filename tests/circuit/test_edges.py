import csv
import io
import json
import random
from collections import Counter

import pytest

from flowsim.circuit.edges import Edge, grid, heavy_hex
from flowsim.circuit.io.edge_files import parse_edges
from flowsim.codes import Code
from flowsim.errors import ConfigError
from tests.config.support import error, listed, load, marked, point, write
from tests.conftest import SHARED


@pytest.mark.parametrize(
    "text",
    [
        "0 1 0.5\n2 1 1\n",
        "Graph 3\nsource,target,weight\n0,1,0.5\n2,1,1\n",
        "My graph\n0 1 0.5\n2 1 1\n",
        "source\ttarget\tEdge weight (MHz)\n0\t1\t0.5\n2\t1\t1\n",
        "\tsource\ttarget\tweight\n7\t0\t1\t0.5\n8\t2\t1\t1\n",
        "# weight source target\n0.5 0 1\n1 2 1\n",
        "i,j,J\n0,1,0.5\n2,1,1\n",
        "source,target,cost,weight\n0,1,9,0.5\n2,1,9,1\n",
        "# graph\n\n  0   1   .5  # heavy\n2\t1\t1\n% end",
        "source,target,weight\n0,1,0.5,\n2,1,1\n,,\n",
        "A graph\n\nu; v; w\n0; 1; 5e-1\n2;1;1;\n",
        '"a","b","w"\n"0","1","0.5"\n"2","1","1"\n',
        "0, 1, 0.5\n2, 1, 1\n",
        "(0, 1, 0.5),\n[2, 1, 1]\n",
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
        ("0 1e999", "finite"),
        ("0 1.5", "qubit 1.5"),
        ("0 3", "0 to 2"),
        ("-1 0", "0 to 2"),
        ("1 1", "itself"),
    ],
)
def test_what_is_ambiguous_is_refused_with_its_line(line, words):
    with pytest.raises(ConfigError) as caught:
        parse_edges(f"0 2\n\n{line}\n", "g", 3)
    (finding,) = caught.value.diagnostics
    assert finding.place.line == 3
    assert words in str(finding)


@pytest.mark.parametrize("header", ["source,target,edge_id", "source,target,Index", "#source,target,id"])
def test_a_column_of_ids_holds_no_weights(header):
    assert parse_edges(f"{header}\n0,2,7\n1,2,8\n", "g", 3) == [Edge(0, 2), Edge(1, 2)]


@pytest.mark.parametrize(
    ("text", "line", "words"),
    [
        ("source\ttarget\tweight\n0\t2\t0.5\n1\t2\t\n", 3, "`weight` column is empty"),
        ("source,target,weight\n0,2,\n", 2, "`weight` column is empty"),
        ("0 2 0.5\n1 2\n", 2, "no weight"),
        ("source,target,length\n0,2,7\n", 1, "`length` may or may not"),
        ("source,target,cost,strength\n0,2,7,8\n", 1, "`cost` may or may not"),
        ("source,target\n0,2,7\n", 2, "the header names 2"),
        ("source target edge weight\n0 2 7\n", 2, "the header names 4"),
        ("left,right,colour\n0,2,7\n", 1, "may be a header"),
        ("4 2\n1 2\n2 3\n", 1, "numbers of nodes and of edges"),
        ("0,1\nsource,target\n1,2\n", 2, "`source` is not a finite number"),
    ],
)
def test_a_table_with_something_left_over_is_refused(text, line, words):
    with pytest.raises(ConfigError) as caught:
        parse_edges(text, "g", 6)
    (finding,) = caught.value.diagnostics
    assert finding.place.line == line and words in finding.message and finding.help


def test_a_header_says_that_the_first_line_is_an_edge():
    assert parse_edges("source target\n4 2\n1 2\n2 3\n", "g", 6) == [Edge(4, 2), Edge(1, 2), Edge(2, 3)]


def test_a_written_table_reads_back():
    rng = random.Random(1)
    for _ in range(200):
        edges = [Edge(*rng.sample(range(9), 2), rng.gauss(0, 9)) for _ in range(rng.randint(1, 6))]
        names = rng.sample(["source", "target", "weight", "id"], 4)
        rows = [
            dict(zip(("source", "target", "weight", "id"), (*edge, k), strict=True))
            for k, edge in enumerate(edges)
        ]
        text = io.StringIO()
        writer = csv.DictWriter(
            text, names, delimiter=rng.choice(",;\t "), quoting=rng.choice([0, 1, 2]), lineterminator="\n"
        )
        writer.writeheader()
        writer.writerows(rows)
        assert parse_edges(text.getvalue(), "g", 9) == edges


def test_a_damaged_table_gives_edges_or_a_located_error():
    rng, endings = random.Random(2), set()
    for _ in range(1500):
        letters = list(rng.choice(["source,target,weight\n0,1,0.5\n2,1,1\n", "0 1 {'weight': 2}\n2 1 {}\n"]))
        for _ in range(rng.randint(1, 3)):
            letters[rng.randrange(len(letters))] = rng.choice([*'",;\t \n#-.e9(\0', ""])
        try:
            endings.add(bool(parse_edges("".join(letters), "g", 3)))
        except ConfigError as caught:
            assert all(found.place or "holds no edges" in found.message for found in caught.diagnostics)
            endings.add(False)
    assert endings == {True, False}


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
