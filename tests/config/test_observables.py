"""Named observables, `evolve`, `inverse` and files of bitstrings, as they are read."""

import json
from collections import Counter

import numpy as np
import pytest

from flowsim.circuit.expression import evaluate
from flowsim.circuit.io.bitstring_files import parse_bitstrings
from flowsim.errors import ConfigError
from tests.commands import archive_of, write_config
from tests.commands import flowsim as command
from tests.config.support import error, load, marked, point


def config(observables="{H: Z0 + X0 X1}", gates="[]", outputs="{e: {expectation: H}}", rest=""):
    circuit = f"{{qubits: 3, edges: [[0, 2, 0.5], [1, 2, w]], gates: {gates}{rest}}}"
    parameters = "{w: 2, h: [3, 4, 5]}"
    return f"parameters: {parameters}\nobservables: {observables}\ncircuit: {circuit}\noutputs: {outputs}\n"


@pytest.mark.parametrize(
    ("written", "expected"),
    [
        ("{sum: -Z(i) Z(j), over: chain}", {"Z0 Z1": -1, "Z1 Z2": -1}),
        ("{sum: X(i) Y(j), over: ring}", {"X0 Y1": 1, "X1 Y2": 1, "Y0 X2": 1}),
        ("{sum: weight Z(i) Z(j), over: edges}", {"Z0 Z2": 0.5, "Z1 Z2": 2}),
        ("{sum: h(i) X(i), over: all}", {"X0": 3, "X1": 4, "X2": 5}),
        ("{sum: Z(i) Z(j)/(j - i), over: pairs}", {"Z0 Z1": 1, "Z0 Z2": 0.5, "Z1 Z2": 1}),
        ("{sum: (-1)**i Z(i), over: 1..2}", {"Z1": -1, "Z2": 1}),
        ("{sum: X(i) Z(j), over: [[2, 0]]}", {"Z0 X2": 1}),
        ("[G, {observable: G}, w Y1, {file: h.paulis}]", {"X0": 2, "Y1": 2, "Z2": 0.25}),
    ],
)
def test_a_named_observable_is_the_sum_that_it_writes(written, expected, tmp_path):
    (tmp_path / "h.paulis").write_text("0.25 Z2\n")
    found = point(tmp_path, config(f"{{G: X0, H: {written}}}"))
    (observable,) = found.outputs["e"].observables
    summed = Counter()
    for string, coefficient in zip(observable.strings, observable.coefficients, strict=True):
        summed[str(string)] += evaluate(coefficient, found.values)
    assert summed == expected


def test_points_that_differ_in_a_coefficient_share_their_circuit(tmp_path):
    text = config("{H: Z0 + w X0}", "[{evolve: H, time: 1}]", rest=", initial_state: {ground_state: H}")
    first, second = load(tmp_path, text + "sweep: {w: [1, 2]}").points
    assert first.circuit is second.circuit and first.stream != second.stream


@pytest.mark.parametrize(
    ("changes", "mark", "words"),
    [
        ({"observables": "{H: {sum: 1j X(i), over: all}}"}, "1j X(i)", "Hermitian"),
        ({"observables": "{H: {sum: X(i) Y(i), over: all}}"}, "X(i) Y(i)", "twice"),
        ({"observables": "{H: {sum: Z(i) Z(j), over: all}}"}, "Z(i) Z(j)", "no `j`"),
        ({"observables": "{H: {sum: Z(i + 1), over: all}}"}, "Z(i + 1)", "qubit 3"),
        ({"observables": "{H: {sum: Z0, over: all}}"}, "Z0", "does not use `i`"),
        ({"observables": "{H: {sum: Z(i), over: chian}}"}, "chian", "`chain`"),
        ({"observables": "{H: {sum: Z(i)}}"}, "H", "needs `over`"),
        ({"observables": "{H: {each: z}}"}, "z", "not one observable"),
        ({"observables": "{H: []}"}, None, "empty"),
        ({"observables": "{H: G, G: Z0}"}, "G", "no observable"),
        ({"observables": "{ZZZ: X0}", "outputs": "{e: {expectation: ZZZ}}"}, "ZZZ", "also a Pauli"),
        ({"outputs": "{e: {expectation: {observable: HH}}}"}, "HH", "did you mean `H`"),
        ({"gates": "[{evolve: G, time: 1}]"}, "G", "no observable"),
        ({"gates": "[{evolve: H}]"}, None, "needs `time`"),
        ({"gates": "[{evolve: H, time: 1e9}]"}, "1e9", "past the limit"),
        ({"gates": "[{evolve: H, time: 1, trotter: {order: 3}}]"}, "3", "1, 2 or 4"),
        ({"gates": "[{evolve: H, time: 1, trotter: {step: 3}}]"}, "step", "`steps`"),
        ({"gates": "[{evolve: H, time: 1, trotter: 4}]"}, "4", "mapping"),
        ({"gates": "[{evolve: H, time: 1, trotter: {steps: 1e12}}]"}, None, "limit"),
        ({"gates": "[{inverse: true, gates: [measure: 0]}]"}, "true", "no inverse"),
        ({"gates": "[{inverse: 2, gates: []}]"}, "2", "`true` or `false`"),
        ({"gates": "[{inverse: true}]"}, "true", "needs a list"),
        ({"rest": ", initial_state: {ground_state: G}"}, "G", "no observable"),
        ({"outputs": "{e: {correlations: ZZZ}}"}, "ZZZ", "two of the letters"),
        ({"outputs": "{e: {entropy: cuts, order: 0}}"}, "0", "above 0"),
        ({"outputs": "{e: {counts: 10, shots: 5}}"}, "shots", "only with `expectation`"),
        ({"outputs": "{e: {expectation: H, shots: 1}}"}, "1", "at least 2"),
        ({"outputs": "{e: {fidelity: wide.npy}}"}, "wide.npy", "3 qubits"),
        ({"outputs": "{e: {fidelity: mixed.npy}}"}, "mixed.npy", "density matrix"),
        ({"outputs": "{e: {fidelity: {step: a, output: b}}}"}, None, "only a step"),
    ],
)
def test_a_mistake_is_one_located_error(changes, mark, words, tmp_path):
    np.save(tmp_path / "wide.npy", np.eye(16)[0])
    np.save(tmp_path / "mixed.npy", np.eye(8) / 8)
    found = error(tmp_path, config(**changes))
    assert words in f"{found.message} {found.help}" and mark in (None, marked(found))


def test_a_parameter_that_a_sum_would_hide_is_refused(tmp_path):
    text = config("{H: {sum: j Z(i) Z(j), over: chain}}").replace("w: 2", "w: 2, j: 1")
    assert "rename" in error(tmp_path, text).help


def test_a_sum_that_ignores_its_edges_weights_is_warned_of(tmp_path):
    warnings = load(tmp_path, config("{H: {sum: h(0) Z(i) Z(j), over: edges}}")).warnings
    assert [one.code.identifier for one in warnings] == ["W004"]


def test_a_study_compares_with_a_steps_state_and_carries_its_files(tmp_path):
    text = """
        observables: {H: [{file: h.paulis}, {sum: -X(i), over: all}]}
        circuit: {qubits: 3, gates: []}
        steps:
          exact:
            circuit: {initial_state: {ground_state: H}}
            outputs: {psi: {state: true}}
          guess:
            circuit: {gates: [h: all]}
            outputs: {f: {fidelity: {step: exact, output: psi}}, x: {xeb: shots.txt}}
            expect: {f: {value: (1 + 1/sqrt(2))/2}, x: {value: 0}}
    """
    write_config(tmp_path / "source", "-1 Z0", "h.paulis")
    write_config(tmp_path / "source", "010 3\n111 1", "shots.txt")
    archive = archive_of(tmp_path, text)
    for name in ("h.paulis", "shots.txt"):
        (tmp_path / "source" / name).unlink()
    command("reproduce", archive, expect=0)
    wider = write_config(
        tmp_path, text.replace("[h: all]", "[h: all], qubits: 4").replace("{file: h.paulis}", "Z0")
    )
    assert "the state has 3 qubits" in command("lint", wider, expect=2).out


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.txt", "011\n100\n011\n"),
        ("a.txt", "# run 7\n011 2\n\n100\t1  # rare\n"),
        ("a.txt", "011: 2.0E+00\n100: 1"),
        ("a.csv", '"011",2\n"100",1.0\n,\n'),
        ("a.csv", "Shots of run 7\n;Count;Bitstring\n0;2;011\n1;1;100\n"),
        ("a.json", '{"0 11": 2, "100": 1}'),
        ("a.json", '["011", "100", "011"]'),
    ],
)
def test_bitstrings_as_people_save_them(name, text):
    assert parse_bitstrings(text, name, 3) == {"011": 2, "100": 1}


@pytest.mark.parametrize(
    ("text", "line", "words"),
    [
        ("011\n11\n", 2, "leading zeros"),
        ("011 2\n100\n", 2, "on every line or on none"),
        ("011 0.25\n", 1, "not a count"),
        ("011,2,5\n", 1, "3 cells"),
        ("bitstring,probability\n011,1\n", 1, "`probability`"),
        ("0 1 1\n", 1, "no space between"),
        ("# nothing\n", 0, "no bitstring"),
    ],
)
def test_bitstrings_in_doubt_are_refused_at_their_line(text, line, words):
    with pytest.raises(ConfigError) as caught:
        parse_bitstrings(text, "a.csv", 3)
    found = caught.value.diagnostics[0]
    assert found.place.line == line and words in f"{found.message} {found.help}"


@pytest.mark.parametrize("seed", range(20))
def test_written_bitstrings_read_back_and_damaged_ones_give_only_located_errors(seed):
    rng = np.random.default_rng(seed)
    width = int(rng.integers(1, 70))
    samples = ["".join(rng.choice(list("01"), width)) for _ in range(rng.integers(1, 30))]
    counts = Counter(samples)
    table = "".join(f"{key},{count}\n" for key, count in counts.items())
    for name, text in (
        ("a", "\n".join(samples)),
        ("a", table),
        ("a", "bits,shots\n" + table),
        ("a.json", json.dumps(counts)),
    ):
        assert parse_bitstrings(text, name, width) == counts
        for _ in range(25):
            at = rng.integers(len(text) + 1)
            damaged = text[:at] + rng.choice(list('"{}[],;:# \n\t\0-.e2x')) + text[at + rng.integers(3) :]
            try:
                assert {len(key) for key in parse_bitstrings(damaged, name, width)} == {width}
            except ConfigError as caught:
                assert all(found.place for found in caught.diagnostics) and caught.diagnostics
