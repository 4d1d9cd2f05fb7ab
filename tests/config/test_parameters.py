import math

import pytest

from flowsim.circuit.expression import evaluate
from flowsim.codes import Code
from tests.config.support import error, findings, listed, load, marked, point, with_gates, write


def angle(folder, formula):
    parameters = "parameters: {a: 3, θ: 0.5, list: [1, a, 2*a]}"
    return listed(point(folder, with_gates(f'{{rx: 0, params: "{formula}"}}', rest=parameters)))[0][2]


@pytest.mark.parametrize(
    ("formula", "value"),
    [
        ("-2^2", -4),
        ("-a**2", -9),
        ("2^3^2", 512),
        ("2^-1", 0.5),
        ("1 - 2 - a", -4),
        ("12/a/2", 2),
        ("-7 % a", 2),
        ("2*(1 + a)", 8),
        ("+-+a", -3),
        ("π − pi + log(e)", 1),
        ("sin(θ)^2 + cos(θ)^2", 1),
        ("asin(1) + acos(1) + atan(0) + tan(0)", math.pi / 2),
        ("abs(-sqrt(exp(0)))", 1),
        ("1.e1 + .5E-1 + 010", 20.05),
        ("list(2) + list[a - 2]", 9),
    ],
)
def test_precedence_and_functions_are_pythons(tmp_path, formula, value):
    assert angle(tmp_path, formula) == pytest.approx(value, rel=1e-15)


@pytest.mark.parametrize(
    ("formula", "words"),
    [
        ("1/0", "divides by zero"),
        ("1/(a - 3)", "a = 3"),
        ("sqrt(-1)", "domain"),
        ("(-8)^(1/3)", "domain"),
        ("9**9**9", "too large"),
        ("1e308*10", "finite"),
        ("nan", "finite"),
        ("2j", "imaginary"),
        ("2pi", "2*pi"),
        ("0,5", "decimal comma"),
        ("(1", "ends too early"),
        ("", "ends too early"),
        ("PI", "did you mean `pi`"),
        ("sin", "is a function"),
        ("2*list", "is a list"),
        ("list(3)", "0 to 2"),
        ("list(-1)", "0 to 2"),
        ("a(0)", "not a list"),
        ("__import__('os')", "cannot stand here"),
    ],
)
def test_a_bad_expression_names_its_cause(tmp_path, formula, words):
    text = with_gates(f'{{rx: 0, params: "{formula}"}}', rest="parameters: {a: 3, list: [1, 2, 3]}")
    finding = error(tmp_path, text)
    assert words in str(finding)
    assert marked(finding) == f'"{formula}"'


def test_expressions_stand_wherever_a_number_may(tmp_path):
    read = point(
        tmp_path,
        """
        parameters: {n: 2}
        circuit: {generator: brickwork, qubits: 2*n, depth: n}
        outputs: {c: {counts: 10^n, qubits: [n + 1]}}
        mps: {max_bond: 2^n, cutoff: 10^-n}
        budget: {threads: n, host_memory: 2*n GiB}
        trajectories: 1e3*n
        seed: n + 1
        """,
    )
    assert (read.circuit.qubits, len(read.circuit.operations)) == (4, 3)
    assert (read.outputs["c"].shots, read.outputs["c"].qubits) == (100, (3,))
    assert (read.options["mps"].max_bond, read.options["mps"].cutoff, read.trajectories, read.seed) == (
        4,
        0.01,
        2000,
        3,
    )
    assert (read.budget.threads, read.budget.host_memory) == (2, 4 << 30)


def test_a_seed_keeps_all_its_digits(tmp_path):
    assert point(tmp_path, with_gates("", rest=f"seed: {2**100 + 1}")).seed == 2**100 + 1


def test_a_derived_parameter_follows_its_source_wherever_it_is_written(tmp_path):
    read = point(tmp_path, with_gates("{rx: 0, params: c}", rest="parameters: {c: b + 1, b: 2*a, a: 1}"))
    assert read.values == {"a": 1, "b": 2, "c": 3}
    assert evaluate(read.circuit.operations[0].params[0], {"a": 10}) == 21


def test_qasm_inputs_take_derived_and_structural_parameters(tmp_path):
    program = "OPENQASM 3; include 'stdgates.inc'; input float t; input int n; qubit[1] q;"
    write(tmp_path, program + "for int i in [1:n] { rx(t) q[0]; }", "c.qasm")
    text = "parameters: {t: 2*a, n: k + 1}\ncircuit: {qasm: c.qasm}\nsweep: {k: [0, 1], a: [1, 2]}"
    experiment = load(tmp_path, text)
    points = experiment.points
    assert [[gate[2] for gate in listed(each)] for each in points] == [[2], [4], [2, 2], [4, 4]]
    assert points[0].circuit is points[1].circuit
    assert evaluate(points[0].circuit.operations[0].params[0], {"a": 10}) == 20
    assert not experiment.warnings


def drawn(folder, parameters, seed=0):
    values = point(folder, with_gates("", rest=f"seed: {seed}\nparameters: {{{parameters}}}")).values
    return [value for name, value in values.items() if name.startswith("t[")]


def test_a_drawn_list_depends_only_on_the_seed_and_itself(tmp_path):
    own = "t: {size: 400, uniform: [-1, pi]}"
    numbers = drawn(tmp_path, own)
    assert len(numbers) == 400 and -1 <= min(numbers) < -0.9 and 3 < max(numbers) < math.pi
    assert drawn(tmp_path, f"s: {{size: 400, uniform: [-1, pi]}}, {own}") == numbers
    assert not set(drawn(tmp_path, own, seed=1)) & set(numbers)


def test_drawn_numbers_are_frozen(tmp_path):
    assert drawn(tmp_path, "t: {size: 2, uniform: [0, 1]}", seed=7) == [
        0.2722197372033681,
        0.6322999085688458,
    ]


@pytest.mark.parametrize(
    ("parameters", "text", "words"),
    [
        ("pi: 3", "pi", "constant"),
        ("sin: 3", "sin", "function"),
        ("my-angle: 3", "my-angle", "letters"),
        ("a: 0,5", "5", "decimal"),
        ("a: b, b: a", "", "defined from each other"),
        ("a: []", "[]", "empty"),
        ("a: [[1]]", "[1]", "a number or an expression"),
        ("a: {size: 2, uniform: [1]}", "[1]", "two numbers"),
        ("a: {size: 2, unifrom: [0, 1]}", "unifrom", "did you mean `uniform`"),
    ],
)
def test_a_bad_parameter_is_reported_once(tmp_path, parameters, text, words):
    uses = "{rx: 0, params: a}" if parameters.startswith("a") else ""
    finding = error(tmp_path, with_gates(uses, rest=f"parameters: {{{parameters}}}"))
    assert words in str(finding)
    assert marked(finding).startswith(text)


def test_an_unused_parameter_is_warned_of_beside_errors_too(tmp_path):
    rest = "parameters: {used: 1, idle: 2}"
    (warning,) = load(tmp_path, with_gates("{rx: 0, params: used}", rest=rest)).warnings
    assert (warning.code, warning.severity, marked(warning)) == (Code.UNUSED_PARAMETER, "warning", "idle")
    assert [
        marked(found) for found in findings(tmp_path, with_gates("{rq: 0, params: used}", rest=rest))
    ] == ["rq", "idle"]
