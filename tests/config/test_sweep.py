import math

import numpy as np
import pytest

from flowsim.codes import Code
from tests.config.support import GHZ, error, listed, load, marked, point, state, terms, with_gates, write

TURN = with_gates("{rx: 0, params: 2*a}, {ry: 1, params: b}", rest="parameters: {a: 1, b: 2}\n")


def distinct(points, name):
    return len({id(getattr(each, name)) for each in points})


def test_a_grid_changes_its_last_key_fastest(tmp_path):
    points = load(tmp_path, TURN + "sweep: {a: {from: 0, to: pi, points: 3}, mps.max_bond: [4, 8]}").points
    expected = [{"a": a, "mps.max_bond": bond} for a in (0, math.pi / 2, math.pi) for bond in (4, 8)]
    assert [each.settings for each in points] == expected
    assert [(each.index, each.options["mps"].max_bond, listed(each)[0][2]) for each in points[3:5]] == [
        (3, 8, math.pi),
        (4, 4, 2 * math.pi),
    ]


def test_a_listed_point_keeps_what_it_does_not_set(tmp_path):
    points = load(tmp_path, TURN + "sweep: [{a: pi, method: mps}, {b: a + 4}, {}]").points
    assert [(each.values["a"], each.values["b"], each.method) for each in points] == [
        (math.pi, 2, "mps"),
        (1, 5, "auto"),
        (1, 2, "auto"),
    ]
    assert [each.settings for each in points] == [{"a": math.pi, "method": "mps"}, {"b": 5}, {}]


def test_points_that_differ_in_angles_share_circuit_and_outputs(tmp_path):
    rest = (
        "outputs: {e: {expectation: a*Z0}}\nsweep: {a: [1, 2, 3], seed: [0, 1], precision: [single, double]}"
    )
    points = load(tmp_path, TURN + rest).points
    assert (len(points), distinct(points, "circuit"), distinct(points, "outputs")) == (12, 1, 1)
    assert terms(points[-1].outputs["e"].observables[0], points[-1].values) == {"Z0": 3}


def test_a_parameter_that_shapes_the_circuit_rebuilds_it(tmp_path):
    text = with_gates("{rx: all, params: t}", "m", "parameters: {m: n + 1}\nsweep: {t: [0, 1], n: [1, 2]}")
    points = load(tmp_path, text).points
    assert [len(each.circuit.operations) for each in points] == [2, 3, 2, 3]
    assert [each.outputs["counts"].qubits for each in points[:2]] == [(0, 1), (0, 1, 2)]
    assert distinct(points, "circuit") == 2


def test_bond_caps_share_a_random_circuit_and_seeds_do_not(tmp_path):
    text = "circuit: {generator: brickwork, qubits: 4}\nsweep: {mps.max_bond: [2, 4], seed: [1, 2]}"
    first, second, third, _ = load(tmp_path, text).points
    assert first.circuit is third.circuit
    assert not np.allclose(state(first), state(second))


def test_paths_reach_into_lists_and_supply_missing_keys(tmp_path):
    text = """
        circuit: {generator: ghz}
        noise: [{after: h, bit_flip: 0}]
        sweep:
          circuit.qubits: {from: 2, to: 3, points: 2}
          noise[0].bit_flip: [0.25]
          outputs.counts.counts: [7]
        """
    last = load(tmp_path, text).points[-1]
    assert (last.circuit.qubits, last.outputs["counts"].shots) == (3, 7)
    assert last.circuit.operations[1].kraus[1][0, 1] == 0.5
    assert type(last.settings["circuit.qubits"]) is int


def test_lists_and_their_items_can_be_swept(tmp_path):
    text = with_gates("{rx: [0, 1], params: t}", rest="parameters: {t: [1, 2]}\n")
    whole = load(tmp_path, text + "sweep: {t: [[3, 4], 5]}").points
    assert [[gate[2] for gate in listed(each)] for each in whole] == [[3, 4], [5, 5]]
    (item,) = load(tmp_path, text + "sweep: {t(1): [pi]}").points
    assert ([gate[2] for gate in listed(item)], item.settings) == ([1, math.pi], {"t(1)": math.pi})


def test_a_bare_key_means_the_parameter(tmp_path):
    text = with_gates("{rx: 0, params: seed}", rest="parameters: {seed: 0}\nsweep: {seed: [5]}")
    assert (point(tmp_path, text).seed, point(tmp_path, text).values["seed"]) == (0, 5)


def test_swept_bit_order_turns_the_bitstrings(tmp_path):
    text = GHZ + "outputs: {p: {probabilities: [001]}}\nsweep: {bit_order: [zero_left, zero_right]}"
    assert [each.outputs["p"].bitstrings for each in load(tmp_path, text).points] == [("001",), ("100",)]


def test_an_angle_with_no_value_at_one_point_is_found_at_once(tmp_path):
    finding = error(tmp_path, with_gates("{rx: 0, params: 1/t}", rest="sweep: {t: [2, 1, 0, 0]}"))
    assert marked(finding) == "1/t"
    assert "sweep point 2: t=0" in finding.message


def test_the_sweep_may_mend_a_parameter(tmp_path):
    text = with_gates("{rx: 0, params: b}", rest="parameters: {a: 0, b: 1/a}\nsweep: {a: [2]}")
    assert listed(point(tmp_path, text))[0][2] == 0.5


@pytest.mark.parametrize(
    ("sweep", "text", "words"),
    [
        ("{aa: [1, 2]}", "aa", "did you mean `a`"),
        ("{methd: [mps]}", "methd", "did you mean `method`"),
        ("{max_bond: [2]}", "max_bond", "`mps.max_bond`"),
        ("{mps.max_bnd: [2, 4]}", "mps.max_bnd", "did you mean `max_bond`"),
        ("{method: [mps, mpz]}", "mpz", "did you mean `mps`"),
        ("{mps.max_bond: [2, 0]}", "0", "at least 1"),
        ("{circuit.qubits: [2, 1]}", "1", "no qubit 1"),
        ("{circuit.gates.2.h: [0]}", "circuit.gates.2.h", "no item"),
        ("{a: []}", "[]", "no points"),
        ("{a: 1}", "1", "list"),
        ("{a: [1], parameters.a: [2]}", "parameters.a", "same key"),
        ("{a: {from: 0, to: 1}}", "a", "`points`"),
        ("{a: {from: 0, to: 1, points: 1}}", "1", "both ends"),
        ("{a: {from: 0, to: b, points: 2}, b: [1]}", "b", "itself swept"),
        ("{name: [x]}", "name", "cannot be swept"),
    ],
)
def test_a_bad_sweep_is_pointed_at(tmp_path, sweep, text, words):
    finding = error(tmp_path, f"{TURN}sweep: {sweep}")
    assert words in str(finding)
    assert marked(finding) == text


def test_the_stream_depends_on_what_the_circuit_does(tmp_path):
    def stream(text, *overrides):
        return point(tmp_path, text, *overrides).stream

    swept = load(tmp_path, TURN + "sweep: {a: [0.25, 1]}").points
    write(tmp_path, 'OPENQASM 2.0; include "qelib1.inc"; qreg q[4]; rx(2) q[0]; ry(2) q[1];', "c.qasm")
    assert stream(TURN) == swept[1].stream != swept[0].stream == stream(TURN, "a=1/4")
    assert stream(TURN) == stream(with_gates("{rx: 0, params: 2}, {ry: 1, params: 2}"))
    assert stream(TURN) == stream("circuit: {qasm: c.qasm}\nmethod: mps\noutputs: {s: {state: true}}")
    changes = ["a=2", "b=4", "circuit.qubits=5", "circuit.gates.1.ry=2", "noise=[{readout: 0.1}]"]
    changes += [f"noise=[{{after: rx, bit_flip: {p}}}]" for p in (0.1, 0.2)]
    assert len({stream(TURN), *(stream(TURN, change) for change in changes)}) == 1 + len(changes)


OPTIMISED = TURN + "outputs: {e: {expectation: Z0}, c: {counts: 1}}\n"


def test_an_objective_lists_its_symbols(tmp_path):
    text = OPTIMISED.replace("b: 2", "b: t(0) + t(1), t: [1, 2]")
    objective = point(tmp_path, text + "maximize: {output: e, optimizer: COBYLA}").objective
    assert (objective.maximize, objective.optimizer) == (True, "cobyla")
    assert objective.over == {"a": "a", "t": ("t[0]", "t[1]")}
    assert point(tmp_path, text + "minimize: {output: e, over: t(1)}").objective.over == {"t[1]": "t[1]"}


def test_an_optimised_parameter_is_free_of_its_definition(tmp_path):
    read = point(tmp_path, OPTIMISED + "minimize: {output: e, over: [b]}", "b=a + 1")
    assert read.circuit.operations[1].params[0].name == "b"
    assert read.values["b"] == 2


@pytest.mark.parametrize(
    ("rest", "code", "text"),
    [
        ("minimize: {output: ee}", Code.UNKNOWN_NAME, "ee"),
        ("minimize: {output: c}", Code.CONFLICT, "c"),
        ("minimize: {output: e, over: [a, z]}", Code.UNKNOWN_NAME, "z"),
        ("minimize: {output: e, over: [a, a]}", Code.CONFLICT, "a"),
        ("minimize: {output: e, over: [a]}\nnoise: [{after: rx, bit_flip: a}]", Code.CONFLICT, "a"),
        ("minimize: {output: e}\nmaximize: {output: e}", Code.CONFLICT, "maximize"),
    ],
)
def test_a_bad_objective_is_pointed_at(tmp_path, rest, code, text):
    finding = error(tmp_path, OPTIMISED + rest)
    assert (finding.code, marked(finding)) == (code, text)


def test_a_parameter_that_is_only_varied_is_unused(tmp_path):
    rest = "parameters: {a: 1, b: 1}\noutputs: {z: {expectation: Z0}}\nminimize: {output: z, over: [a, b]}"
    (warning,) = load(tmp_path, with_gates("{rx: 0, params: a}", rest=rest)).warnings
    assert (warning.code, marked(warning)) == (Code.UNUSED_PARAMETER, "b")
