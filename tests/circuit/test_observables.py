import random

import pytest
from qiskit import QuantumCircuit

from flowsim.circuit.pauli import PauliString
from flowsim.codes import Code
from flowsim.config.experiment import load_experiment
from flowsim.errors import ConfigError
from tests.config.support import GHZ, error, findings, load, point, terms, write

FROM_FILE = GHZ + "outputs: {e: {expectation: {file: h.paulis}}}\nparameters: {J: 2, c: [3, 4]}"


def observable(read):
    return terms(read.outputs["e"].observables[0], read.values)


def from_file(folder, text, *overrides):
    write(folder, text.encode(), "h.paulis")
    return observable(point(folder, FROM_FILE, "bit_order=zero_left", *overrides))


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("0.5 Z0 Z1 - X2 + 1.5", {"Z0 Z1": 0.5, "X2": -1, "I": 1.5}),
        ("0.5*Z0*Z1", {"Z0 Z1": 0.5}),
        ("-1.2 I", {"I": -1.2}),
        ("1e-3Y2X0 + -2e+1 z1 I0", {"X0 Y2": 1e-3, "Z1": -20}),
        ("(0.5+0j) [Z0 Z1] + (-0.25-0j) []", {"Z0 Z1": 0.5, "I": -0.25}),
        ("ZZI − 2 IXY", {"Z0 Z1": 1, "X1 Y2": -2}),
        ("-J^2 X0 + c(1)/J Z(J) + J [Y0]", {"X0": -4, "Z2": 2, "Y0": 2}),
        ("(1 - Z0 Z1)/2 - (J - 1)^2 (X0 + X1) Y2", {"I": 0.5, "Z0 Z1": -0.5, "X0 Y2": -1, "X1 Y2": -1}),
        ("sqrt(4) Z0 + (5 % J) Z0", {"Z0": 3}),
        ("2.5", {"I": 2.5}),
        ("0.5 Z0\n-1 X1\n", {"Z0": 0.5, "X1": -1}),
    ],
)
def test_a_sum_reads_alike_inline_and_in_a_file(tmp_path, text, expected):
    inline = point(tmp_path, FROM_FILE, f"outputs.e.expectation={text!r}".replace("'", '"'))
    assert observable(inline) == from_file(tmp_path, text) == expected


def test_a_dense_string_follows_the_bit_order(tmp_path):
    assert from_file(tmp_path, "XZI + Y0", "bit_order=zero_right") == {"Z1 X2": 1, "Y0": 1}


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff# größe\r\n\r\n-0.5 Z0 Z1  # first\r\n2.0\tX2 \r\n",
        "(-0.5+0j) [Z0 Z1] +\n2.0 [X2]",
        "- 0.5 * Z0 Z1\n+ 2 * X2\n",
        "-0.5,Z0 Z1\n2,X2\n,\n",
        '"-0.5";"ZZI"\n"2";"IIX"\n',
        "ZZI -0.5\nIIX 2\n",
        "Z0 Z1, -0.5\nX2: (2+0j)\n",
        "coefficient,pauli\n-0.5,ZZI\n2,IIX\n",
        "ZZI -1/2\nIIX +J\n",
        "-0.5+0j\tZZI\n2\tIIX\n",
        "A model, 2026\n\n,Pauli string,real,imag\n0,Z0 Z1,-0.5,0.0\n1,X2,J,0\n",
        "pauli coefficient\nZZI -0.5\nIIX 2\n",
    ],
)
def test_files_as_people_save_them(tmp_path, text):
    assert from_file(tmp_path, text) == {"Z0 Z1": -0.5, "X2": 2}


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("0,5 Z0", "decimal comma"),
        ("0,5;Z0", "decimal comma"),
        ("Z0 0,5", "decimal comma"),
        ("0.5,", "column is empty"),
        ("#N/A,Z0", "cannot stand"),
        ("ZZI,", "column is empty"),
        (",1.5", "column is empty"),
        ("ZZI,(0.5)", "a spreadsheet's way"),
        ("15", "may count the terms"),
        ("ZZI - 1/2", "coefficient, or a constant"),
        ("[Z0 Z1] -0.5", "coefficient, or a constant"),
        ("0.5+0j Z0", "needs brackets"),
        ("0,ZZI,0.5", "not a Pauli string and its coefficient"),
        ("(0.5+0.1j) [Z0] +", "imaginary part"),
        ("0.5j Z0", "imaginary part"),
        ("0.5 Z0 0.3 Z1", "operator is missing"),
        ("1 000 Z0", "operator is missing"),
        ("Z0 X0", "twice"),
        ("Z0 Z1 Z0", "twice"),
        ("Z3", "0 to 2"),
        ("ZZ", "3 qubits"),
        ("Z 0", "3 qubits"),
        ("0.5 Q0", "`Q0`"),
        ("1/Z0", "divisor"),
        ("nan Z0", "finite"),
        ("0.5 Z0 -", "ends too early"),
    ],
)
def test_what_is_ambiguous_is_refused_with_its_line(tmp_path, line, words):
    path = write(tmp_path, f"1 Z0 Z1\n\n{line}\n", "h.paulis")
    finding = error(tmp_path, FROM_FILE)
    assert (finding.place.file, finding.place.line) == (str(path), 3)
    assert words in str(finding)


@pytest.mark.parametrize(
    ("text", "line", "words"),
    [
        ("III\n-1.25\nIIZ\n0.5\n", 2, "not on its line"),
        ("ZZI 0.5\nIXI\n", 2, "has no coefficient"),
        ("\tZZI\n1.5\tIXI\n", 1, "has no coefficient"),
        ("pauli,coefficient\nZZI,\nIXI,1.5\n", 2, "`coefficient` column is empty"),
        ("pauli,coefficient,error\nZZI,1,0.1\n", 1, "`error` is neither"),
        ("pauli,real,imag\nZZI,1,0.1\n", 2, "imaginary part"),
        ("0.5 X0\npauli,coefficient\nZZI,1\n", 1, "above the header"),
    ],
)
def test_a_table_with_something_left_over_is_refused(tmp_path, text, line, words):
    write(tmp_path, text.encode(), "h.paulis")
    finding = error(tmp_path, FROM_FILE)
    assert finding.place.line == line and words in finding.message and finding.help


def test_labels_in_a_file_need_a_bit_order_unless_mirroring_changes_nothing(tmp_path):
    write(tmp_path, "IZZ 0.5\nZZI 0.25\n", "h.paulis")
    assert "`bit_order: zero_right`" in error(tmp_path, FROM_FILE).help
    swept = load(tmp_path, FROM_FILE, "sweep={bit_order: [zero_left, zero_right]}").points
    assert [observable(one)["Z0 Z1"] for one in swept] == [0.25, 0.5]
    write(tmp_path, "IZZ 0.5\nZZI 0.5\nXIX 1\nY0 2\n", "h.paulis")
    assert observable(point(tmp_path, FROM_FILE)) == {"Z0 Z1": 0.5, "Z1 Z2": 0.5, "X0 X2": 1, "Y0": 2}


def test_labels_beside_a_qiskit_circuit_need_a_bit_order():
    config = {"circuit": QuantumCircuit(2), "outputs": {"e": {"expectation": "IZ"}}}
    with pytest.raises(ConfigError, match="beside a Qiskit circuit"):
        load_experiment(config)
    assert observable(load_experiment(config, ["bit_order=zero_right"]).points[0]) == {"Z0": 1}


def test_written_terms_read_back(tmp_path):
    rng = random.Random(3)
    forms = ["{1} {0}", "{0} {1}", "{0},{1}", "{1};{0}", "{0}\t{1}", '"{0}","{1}"', "({1}+0j) * {0} +"]
    for form in forms:
        labels = {"".join(rng.choices("IXYZ", k=3)): rng.gauss(0, 1) for _ in range(20)}
        text = "\n".join(form.format(*item) for item in labels.items())
        expected = {str(PauliString.of(enumerate(label))): value for label, value in labels.items()}
        assert from_file(tmp_path, text) == expected


def test_a_damaged_file_gives_terms_or_a_located_error(tmp_path):
    rng, endings = random.Random(4), set()
    for _ in range(400):
        letters = list(
            rng.choice(["pauli,coeff\nZZI,-0.5\nIIX,J\n", "ZZI -1/2\nX2 2\n", "(1+0j) [Z0] +\n2.5"])
        )
        for _ in range(rng.randint(1, 3)):
            letters[rng.randrange(len(letters))] = rng.choice([*'",;:\t \n#-+*.9([Z\0', ""])
        try:
            endings.add(bool(from_file(tmp_path, "".join(letters))))
        except ConfigError as caught:
            assert caught.diagnostics and all(found.place for found in caught.diagnostics)
            endings.add(False)
    assert endings == {True, False}


def test_every_bad_line_is_reported(tmp_path):
    write(tmp_path, "Z7\nZ0\nZ8\n", "h.paulis")
    assert [found.place.line for found in findings(tmp_path, FROM_FILE) if found.severity == "error"] == [
        1,
        3,
    ]


def test_an_empty_file_is_no_observable(tmp_path):
    write(tmp_path, "# nothing\n", "h.paulis")
    assert error(tmp_path, FROM_FILE).code == Code.OBSERVABLE


def test_a_parameter_may_not_look_like_a_pauli_string(tmp_path):
    text = GHZ + "parameters: {X0: 1, x1: 2}\noutputs: {e: {expectation: %s Z2}}"
    assert "both a parameter" in error(tmp_path, text % "X0").message
    assert observable(point(tmp_path, text % "x1")) == {"Z2": 2}
