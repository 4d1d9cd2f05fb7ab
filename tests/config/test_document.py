import math

import pytest

from flowsim.codes import Code
from flowsim.config.yaml.data import to_yaml
from flowsim.config.yaml.document import Document
from flowsim.errors import ConfigError
from tests.config.support import GHZ, error, findings, load, marked, point


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("1e-8", 1e-8),
        ("1e6", 1e6),
        ("-.5", -0.5),
        ("1_000", 1000),
        ("010", "010"),
        ("0011", "0011"),
        ("1" * 600, "1" * 600),
        ("no", "no"),
        ("on", "on"),
        ("12:30", "12:30"),
        ("2026-01-02", "2026-01-02"),
        ("'1'", "1"),
        ("!!str 1", "1"),
        ("-.inf", -math.inf),
        ("True", True),
        ("~", None),
    ],
)
def test_scalars_mean_what_people_mean(text, value):
    read = Document(f"key: {text}", "f").data["key"]
    assert (read, type(read)) == (value, type(value))


def test_names_and_keys_stay_as_typed():
    assert Document("name: 1.10\n10: x\nnull: y", "f").data == {"name": "1.10", "10": "x", "null": "y"}


def test_aliases_and_merge_keys_lead_back_to_their_anchor():
    document = Document("a: &x {p: 1, q: 2}\nb: *x\nc: {<<: *x, q: 3}\n", "f")
    assert document.data["c"] == {"p": 1, "q": 3}
    places = [document.place(at) for at in (("b", "q"), ("c", "p"), ("c", "q"))]
    assert [(place.line, place.column) for place in places] == [(1, 17), (1, 11), (3, 16)]


def test_columns_count_characters():
    place = Document("π: {é: [1, 22]}", "f").place(("π", "é", 1))
    assert (place.column, place.width) == (12, 2)


@pytest.mark.parametrize(
    ("text", "line", "words"),
    [
        ("circuit:\n\tqubits: 2\n", 2, "tab"),
        ("circuit:\n  gates:\n    - {rx: 0, params: theta[3]}\n", 3, '"theta[3]"'),
        ("a: [1, 2\nb: 3\n", 2, "opens at 1:4"),
        ("a: 1\nb:2\nc: 3\n", 2, "with the space"),
        ("a: 1\n---\nb: 2\n", 3, "more than one"),
        ("a: !!python/object:os.getcwd []\n", 1, "tag"),
        ("a: *b\n", 1, "anchor"),
        ("a: &a [*a]\n", 1, "anchor"),
        ("a: 1\nb: \x01\n", 2, "control character"),
        ("{[1]: 2}", 1, "key"),
    ],
)
def test_a_syntax_error_names_its_line_and_cause(text, line, words):
    with pytest.raises(ConfigError) as caught:
        Document(text, "f")
    (finding,) = caught.value.diagnostics
    assert (finding.code, finding.place.line) == (Code.YAML, line)
    assert words in str(finding)


def test_a_duplicate_key_is_reported_beside_other_errors(tmp_path):
    duplicate, unknown = findings(tmp_path, GHZ + "seed: 1\nseed: 2\nmethd: mps\n")
    assert (duplicate.code, duplicate.place.line) == (Code.DUPLICATE_KEY, 3)
    assert marked(unknown) == "methd"


@pytest.mark.parametrize("text", ["", "# nothing\n", "- h: 0\n", "OPENQASM 2.0;\n"])
def test_a_file_that_is_no_mapping_is_refused(tmp_path, text):
    assert "a config is a mapping" in error(tmp_path, text).message


def test_a_file_saved_on_windows_gives_the_clean_result(tmp_path):
    clean = GHZ + "description: |\n  Größe\n  zwei\noutputs:\n  z: {expectation: Z0}\n"
    saved = "\ufeff# comment\r\n\r\n" + clean.replace("}\n", "}  \n").replace("\n", "\r\n")
    assert load(tmp_path, saved.encode()).resolved == load(tmp_path, clean).resolved


def test_text_that_is_not_utf8_is_named_as_such(tmp_path):
    assert "UTF-8" in str(error(tmp_path, GHZ.encode("utf-16")))
    assert error(tmp_path, (GHZ + "name: Größe\n").encode("cp1252")).place.line == 2


def test_fixed_words_match_in_any_case(tmp_path):
    words = "method: MPS\ndevice: GPU:1\nprecision: Complex64\nengine: cuQuantum\nbit_order: ZERO_RIGHT\n"
    read = point(tmp_path, words + "mps: {svd: GESVD}\ncircuit: {generator: GHZ, qubits: 2}")
    assert (read.method, read.device, read.precision) == ("mps", "gpu:1", "single")
    assert (read.engine, read.bit_order, read.options["mps"].svd) == ("cuquantum", "zero_right", "gesvd")


def test_written_yaml_reads_back_exactly():
    texts = ["1e6", "0011", "null", "true", "a: b", "x #y", "", " a", "é\n\u2028\x7f😀", "-gamma", "[", "a,b"]
    data = {
        "list": [*texts, 1e-8, 1e22, -0.0, 3, True, None, [], {}],
        "keys": {text: {"inner": text} for text in texts},
        "rows": [{"1" * 2000: 1}],
        "wide": {"0" * 2000: 0.5},
    }
    assert repr(Document(to_yaml(data), "f").data) == repr(data)
