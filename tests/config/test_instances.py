"""Random graphs, normal draws, ranges of qubits, and sweeps from a table."""

import csv
import io
import random
from collections import Counter

import numpy as np
import pytest

import flowsim
from flowsim.circuit import edges
from flowsim.config.sweep_table import parse_table


def gates_of(gates, qubits=8, **keys):
    config = {"circuit": {"qubits": qubits, "gates": gates, **keys.pop("circuit", {})}, **keys}
    return [[gate.qubits for gate in point.circuit.operations] for point in flowsim.load(config).points]


@pytest.mark.parametrize(("qubits", "degree"), [(4, 3), (10, 3), (9, 4), (12, 10), (40, 19), (2000, 3)])
def test_a_regular_graph_is_simple_and_regular(qubits, degree):
    for seed in range(5):
        pairs = [edge[:2] for edge in edges.regular_graph(qubits, degree, seed)]
        assert len(set(pairs)) == len(pairs) and all(first < second for first, second in pairs)
        assert Counter(qubit for pair in pairs for qubit in pair) == dict.fromkeys(range(qubits), degree)


def test_drawn_graphs_follow_the_seed_and_stay_as_archives_know_them():
    one, other, again = gates_of(
        [{"cz": "edges"}], 6, circuit={"edges": {"regular": 3}}, sweep={"seed": [0, 1, 0]}
    )
    assert one == again != other
    assert one == [(0, 1), (0, 2), (0, 5), (1, 3), (1, 4), (2, 3), (2, 5), (3, 4), (4, 5)]
    assert len({tuple(edges.regular_graph(6, 3, seed)) for seed in range(1000)}) == 70
    assert len(edges.random_graph(200, 0.3, 0)) == pytest.approx(0.3 * 19900, abs=4 * 65)


def test_a_periodic_grid_has_each_edge_once():
    assert [len(edges.grid(*sides, True)) for sides in ((4, 4), (3, 2), (1, 5), (2, 2))] == [32, 9, 5, 4]
    assert {(0, 3), (0, 8)} < set(
        gates_of([{"cz": "edges"}], 12, circuit={"edges": {"grid": [3, 4], "periodic": True}})[0]
    )


def test_normal_draws_have_their_mean_and_spread():
    config = {
        "parameters": {"w": {"size": 20_000, "normal": [3, 2]}},
        "circuit": {"qubits": 1, "gates": [{"rx": 0, "params": "w(0)"}]},
    }
    drawn = np.array(list(flowsim.load(config).points[0].values.values()))
    assert (drawn.mean(), drawn.std(), np.mean(drawn > 7)) == pytest.approx((3, 2, 0.0228), rel=0.1)
    assert abs(drawn.mean() - 3) < 0.06


def test_ranges_of_qubits():
    gates = [{"h": "1..3"}, {"rx": [0, "n-1..4 by -2"], "params": [1, 2, 3]}, {"ccx": "2..4"}]
    assert gates_of(gates, parameters={"n": 8}) == [[(1,), (2,), (3,), (0,), (7,), (5,), (2, 3, 4)]]
    config = {
        "circuit": {"qubits": 4, "gates": [{"x": 2}]},
        "outputs": {"p": {"probabilities": "all", "qubits": "1..3"}},
    }
    assert flowsim.evaluate(config)["p"].value[0] == {"010": 1}


@pytest.mark.parametrize(
    ("circuit", "cause"),
    [
        ({"gates": [{"h": "3..1"}]}, "is empty"),
        ({"gates": [{"h": "0..5"}]}, "no qubit 5"),
        ({"gates": [{"h": "1...3"}]}, "not a range"),
        ({"gates": [{"h": ["0..2", 2]}]}, "qubit 2 is listed twice"),
        ({"gates": [{"cx": "0..3"}]}, "acts on 2 qubits, not 4"),
        ({"gates": [], "edges": {"regular": 3}}, "no graph gives each of 5"),
        ({"gates": [], "edges": {"random": 1.5}}, "between 0 and 1"),
        ({"gates": [], "edges": {"regular": 2, "periodic": True}}, "only a `grid`"),
        ({"gates": [], "edges": {"random": 0.001}, "qubits": 20_000}, "this one is larger"),
    ],
)
def test_bad_instances_are_refused(circuit, cause):
    with pytest.raises(flowsim.ConfigError, match=cause):
        flowsim.load({"circuit": {"qubits": 5} | circuit})


def settings_of(folder, content, *overrides, parameters="{}"):
    (folder / "points.csv").write_bytes(content.encode())
    text = f"parameters: {parameters}\nsweep: points.csv\n"
    text += "circuit: {qubits: 1, gates: [{rx: 0, params: a}]}"
    (folder / "config.yaml").write_text(text)
    return [point.settings for point in flowsim.load(folder / "config.yaml", overrides).points]


@pytest.mark.parametrize(
    "content",
    [
        "a,seed\n0.5,1\n-1e-3,2",
        "\ufeffa,seed\r\n0.5,1\r\n-1E-03,2\r\n,\r\n",
        "a;seed;;\n0,5;1;;\n-0,001;2;;\n",
        '"a","seed"\n"0,5","1"\n"−0.001","2"\n',
        "# A scan\n\na\tseed\n0.5\t1\n-.001\t2  # last\n",
        ",a, seed ,Notes\n0,0.5, 1,first\n1,-0.001, 2,\n",
        "Scan of March,\n\na,SEED\n0.5,1\n-0.001,2\n",
        "sep=;\na;seed\n0,5;1\n-0,001;2\n",
        "a   seed\n0.5    1\n-0.001 2\n",
    ],
)
def test_a_table_as_people_save_it(content, tmp_path):
    assert settings_of(tmp_path, content) == [{"a": 0.5, "seed": 1}, {"a": -0.001, "seed": 2}]


@pytest.mark.parametrize(
    ("content", "line", "cause"),
    [
        ("a,seed\n0.5,1\n0,5,2\n", 3, "decimal comma"),
        ("a;seed\n1,000;1\n", 2, "more than one number"),
        ("a,seed\n0.5,1\n,2\n", 3, "`a` column is empty"),
        ("a,seed\n0.5,1\n\n#DIV/0!,2\n", 4, ""),
        ("a,seed\n0.5,1\n0.5,-2\n", 3, "at least 0"),
        ("a,seed\n(0.5),1\n", 2, "negative"),
        ("a,seed\nNA,1\n", 2, "`NA`"),
        ("a\n1\n0,5\n", 3, "decimal comma"),
        ("0.5,1\n0.6,2\n", 1, "does not name"),
        ("a,a\n0.5,1\n", 1, "two columns"),
        ("a,length\n0.5,1\n", 1, "add `length: 0`"),
        ("a,seed\n", 0, "no points"),
    ],
)
def test_a_table_that_is_unclear_is_refused_at_its_line(content, line, cause, tmp_path):
    with pytest.raises(flowsim.ConfigError) as raised:
        settings_of(tmp_path, content)
    (finding,) = raised.value.diagnostics
    assert (finding.place.file[-10:], finding.place.line) == ("points.csv", line) and cause in str(finding)


def test_a_column_may_be_a_label_or_be_set(tmp_path):
    assert settings_of(tmp_path, "a,id\n1,7\n", parameters="{id: 0}") == [{"a": 1, "id": 7}]
    assert settings_of(tmp_path, "a,seed\n1,7\n", "seed=3") == [{"a": 1}]
    assert settings_of(tmp_path, "", "sweep={a: [4]}") == [{"a": 4}]


def test_parameters_may_have_the_names_of_study_keys():
    gates = [{"repeat": "steps", "gates": [{"rx": 0, "params": "start"}]}]
    config = {"circuit": {"qubits": 1, "gates": gates}, "sweep": {"steps": [1, 3]}}
    assert [len(point.circuit.operations) for point in flowsim.load(config, ["start=1"]).points] == [1, 3]


def test_tables_round_trip():
    rng = random.Random(0)
    for _ in range(200):
        keys = rng.sample(["a", "mps.max_bond", "w(0)", "θ"], rng.randint(2, 4))
        values = [
            rng.randint(-9, 10**6),
            rng.gauss(0, 1) * 10 ** rng.randint(-9, 9),
            "pi/2",
            [1, 0.5],
        ]
        rows = [{key: rng.choice(values) for key in keys} for _ in range(rng.randint(1, 4))]
        writer = csv.DictWriter(
            text := io.StringIO(), keys, delimiter=rng.choice(",;\t"), lineterminator="\n"
        )
        writer.writeheader()
        writer.writerows(rows)
        assert parse_table(text.getvalue(), "t.csv").rows == rows


def test_a_damaged_table_gives_only_located_errors():
    rng, outcomes = random.Random(1), Counter()
    for _ in range(1500):
        text = list('a,b\n1,2\n"[1, 2]",{x: 3}\n')
        for _ in range(rng.randint(1, 5)):
            text[rng.randrange(len(text))] = rng.choice([*',;\t\n" #[]{}:*&!0.e-\0', ""])
        try:
            outcomes[bool(parse_table("".join(text), "t.csv").rows)] += 1
        except flowsim.ConfigError as error:
            outcomes[False] += 1
            assert error.diagnostics and all(one.place.file == "t.csv" for one in error.diagnostics)
    assert min(outcomes[True], outcomes[False]) > 5
