"""The config's schema and the manual's tables say what the code does."""

import json
import re

import jsonschema
import pytest
import yaml

from docs import generate
from docs.generate import ROOT
from flowsim.config.yaml.document import Document
from tests.config.test_fuzz import CONFIG

FILES = dict(generate.generated())
EXAMPLES = sorted([*ROOT.glob("configs/*.yaml"), *ROOT.glob("flowsim/cli/templates/*.yaml")])


@pytest.fixture(scope="module")
def validator():
    schema = json.loads((ROOT / "schemas/config.schema.json").read_text())
    jsonschema.Draft202012Validator.check_schema(schema)
    return jsonschema.Draft202012Validator(schema)


@pytest.mark.parametrize("path", FILES, ids=lambda path: path.name)
def test_a_generated_file_is_current(path):
    assert path.read_text(encoding="utf-8") == FILES[path], "run `python -m docs.generate`"


def test_the_manual_shows_every_model_and_table():
    shown = {match[2] for text in FILES.values() for match in generate.TABLE.finditer(text)}
    assert shown == generate.MODELS.keys() | generate.TABLES.keys() | generate.SECTIONS.keys()


def test_every_limit_on_inputs_is_stated():
    paths = [*ROOT.glob("flowsim/circuit/**/*.py"), *ROOT.glob("flowsim/config/**/*.py")]
    paths += [ROOT / "flowsim/outputs/counts.py", *ROOT.glob("flowsim/methods/*/options.py")]
    code = "".join(path.read_text(encoding="utf-8") for path in paths)
    stated = re.findall(r"\.(MAX_\w+)", (ROOT / "docs/generate.py").read_text(encoding="utf-8"))
    assert set(re.findall(r"^(MAX_\w+) =", code, re.MULTILINE)) == set(stated)


@pytest.mark.parametrize("path", EXAMPLES, ids=lambda path: path.name)
def test_the_schema_accepts_an_example(validator, path):
    validator.validate(yaml.safe_load(path.read_text(encoding="utf-8")))


def test_the_schema_accepts_every_key(validator):
    validator.validate(Document(CONFIG, "").data)


@pytest.mark.parametrize(
    "text",
    [
        "method: mps",
        "{circuit: {qasm: a}, methd: mps}",
        "{circuit: {qasm: a}, method: tensor}",
        "{circuit: {qasm: a}, outputs: {z: 1000}}",
        "circuit: {qubits: 1, gates: [hh: 0]}",
        "circuit: {qubits: 1, gates: [{repeat: 2, gates: [{rx: 0, angle: 1}]}]}",
    ],
)
def test_the_schema_refuses_a_mistake(validator, text):
    assert not validator.is_valid(yaml.safe_load(text))


def test_every_key_of_the_schema_has_a_description(validator):
    models = [validator.schema, *validator.schema["$defs"].values()]
    assert all(key["description"] for model in models for key in model["properties"].values())
