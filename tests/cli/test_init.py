import json
from pathlib import Path

import jsonschema
import pytest
import yaml

from flowsim.cli import main
from flowsim.cli.init import TEMPLATES


@pytest.fixture(autouse=True)
def empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("template", TEMPLATES)
def test_a_template_is_clean_runs_and_fits_the_schemas(capsys, template):
    def output(*arguments):
        assert main(arguments) == 0
        return capsys.readouterr().out

    shown = output("init", template)
    assert shown == Path(f"{template}.yaml").read_text()
    output("lint", "--strict", ".")
    jsonschema.validate(yaml.safe_load(shown), json.loads(output("schema")))
    results = json.loads(output("run", f"{template}.yaml", "--json"))
    jsonschema.validate(results, json.loads(output("schema", "results")))


@pytest.mark.parametrize("existing", ["qasm.yaml", "qasm.qasm"])
def test_nothing_is_overwritten(existing):
    Path(existing).write_text("mine")
    assert main(["init", "qasm"]) == 2
    assert [(path.name, path.read_text()) for path in Path().iterdir()] == [(existing, "mine")]


def test_a_template_goes_where_it_is_asked_with_its_files():
    assert main(["init", "QASM", "-o", "my work/first.yaml"]) == 0
    assert sorted(path.name for path in Path("my work").iterdir()) == ["first.yaml", "qasm.qasm"]


def test_a_mistyped_template_gets_a_suggestion(capsys):
    assert main(["init", "swep"]) == 2
    assert "did you mean `sweep`?" in capsys.readouterr().err
