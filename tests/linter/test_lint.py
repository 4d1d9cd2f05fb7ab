import json
import re
import shlex
from pathlib import Path

import pytest
import yaml

import flowsim
from flowsim.cli import main
from flowsim.codes import Code

ROOT = Path(__file__).parents[2]
BELL = "circuit:\n  qubits: 2\n  gates:\n    - h: 0\n    - cx: [0, 1]\n"
WIDE = "circuit: {generator: quantum_volume, qubits: 33}\nmethod: statevector\n"


@pytest.fixture
def write(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def write(name, text):
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(text, encoding="utf-8")

    return write


@pytest.fixture
def lint(capsys):
    def lint(*arguments):
        code = main(["lint", *arguments])
        return code, capsys.readouterr().out

    return lint


def found(*paths, **options):
    return [(f.place.file, f.place.line, f.code) for f in flowsim.lint(paths, **options)]


def test_a_finding_has_its_place_its_line_and_a_way_out(write, lint):
    write("bell.yaml", BELL + "methd: mps\n")
    assert lint("bell.yaml") == (
        2,
        "bell.yaml:6:1: error[C004] a config has no key `methd`\n"
        "  6 | methd: mps\n"
        "    | ^^^^^\n"
        "  help: did you mean `method`?\n"
        "\nChecked 1 config: 1 error and 0 warnings.\n",
    )


def test_every_finding_of_a_config_comes_at_once(write):
    write(
        "all.yaml",
        """parameters: {idle: 1}
circuit: {qubits: 2, gates: [h: 0]}
noise: [{after: cz, bit_flip: 0.1}]
method: statevector
mps: {max_bond: 8}
precision: single
outputs:
  far: {expectation: Z5}
  long: {probabilities: ["000"]}
  z: {expectation: Z0}
expect:
  z: {value: 0, atol: 1e-14}
  absent: {value: 0}
sede: 1
""",
    )
    assert {(line, code) for _, line, code in found("all.yaml")} >= {
        (3, Code.NOISE_UNMATCHED),
        (5, Code.IGNORED_OPTION),
        (8, Code.OBSERVABLE),
        (9, Code.BITSTRING),
        (12, Code.TOLERANCE),
        (13, Code.UNKNOWN_NAME),
        (14, Code.UNKNOWN_KEY),
    }


def test_warnings_fail_only_with_strict(write, lint):
    write("bell.yaml", BELL + "parameters: {idle: 1}\n")
    assert found("bell.yaml") == [("bell.yaml", 6, Code.UNUSED_PARAMETER)]
    assert (lint("bell.yaml")[0], lint("bell.yaml", "--strict")[0]) == (0, 2)


def test_named_files_and_the_last_sweep_point_are_checked(write):
    write("sub/bad.qasm", "OPENQASM 3;\nqubit q;\nhh q;\n")
    write("sub/a.yaml", "circuit: {qasm: bad.qasm}\n")
    write("b.yaml", "parameters: {k: 0}\ncircuit: {qubits: 3, gates: [x: k]}\nsweep: {k: [0, 1, 2, 3]}\n")
    assert found(".") == [("b.yaml", 2, Code.QUBIT), ("sub/bad.qasm", 3, Code.UNKNOWN_GATE)]


def test_fit_is_judged_by_the_budget_or_a_named_machine_and_never_by_this_one(write):
    write("free.yaml", WIDE + "device: gpu\n")
    write("tight.yaml", WIDE + "budget: {host_memory: 100 GiB}\nsweep: {precision: [single, double]}\n")
    assert found("free.yaml") == found("free.yaml", machine="mi300x") == []
    write("free.yaml", WIDE.replace("33", "35") + "device: gpu\n")
    assert [code for *_, code in found("free.yaml", machine="h100")] == [Code.MEMORY]
    assert [code for *_, code in found("tight.yaml")] == [Code.MEMORY]


def test_a_folder_gives_its_configs_and_nothing_else(write, lint):
    configs = {
        "a.yaml": BELL,
        "deep/b.YML": json.dumps({"circuit": {"generator": "ghz", "qubits": 2}}),
        "broken.yaml": "circuit: [\n",
        "mistyped.yaml": "circiut: {generator: ghz, qubits: 2}\n",
        "forgot.yaml": "outputs: {z: {expectation: Z0}}\n",
    }
    others = {
        "action.yml": "name: x\ndescription: y\noutputs: {}\nruns: {}\n",
        "yamllint.yaml": "extends: default\n",
        "training.yaml": "seed: 1\ndevice: cpu\n",
        "chart.yaml": "kind: {{ .Values.kind }\n",
        "list.yaml": "- 1\n",
        "empty.yaml": "",
        ".hidden/c.yaml": "circuit: 1\n",
        "env/pyvenv.cfg": "",
        "env/lib/d.yaml": "circuit: 1\n",
        "runs/old/ro-crate-metadata.json": "{}",
        "runs/old/config.yaml": "circuit: 1\n",
    }
    for name, text in (configs | others).items():
        write(name, text)
    report = json.loads(lint(".", "./a.yaml", "--format", "json")[1])
    assert sorted(report["configs"]) == sorted(configs)
    assert {finding["file"] for finding in report["findings"]} == {
        "broken.yaml",
        "mistyped.yaml",
        "forgot.yaml",
    }


def test_a_base_is_checked_through_the_configs_that_extend_it(write):
    write("base.yaml", "outputs: {z: {expectation: Z0}}\n")
    for name in "ab":
        write(f"{name}/run.yaml", "extends: ../base.yaml\n" + BELL)
    assert found(".") == []
    assert [code for *_, code in found("base.yaml")] == [Code.MISSING_KEY]
    write("base.yaml", "outputs: {z: {expectation: Z0}}\nmethd: mps\n")
    assert found(".") == [("base.yaml", 2, Code.UNKNOWN_KEY)]


def test_linting_nothing_is_an_error(write):
    write("empty/notes.txt", "")
    assert found("empty", "absent.yaml") == [("empty", 0, Code.FILE), ("absent.yaml", 0, Code.FILE)]


def test_github_annotations_keep_a_users_text_as_text(write, lint):
    write("a,b.yaml", BELL + '"50%\\n::error::x": 1\n')
    code, out = lint(str(Path("a,b.yaml").absolute()), "--format", "github")
    annotation, _ = out.splitlines()
    assert annotation.startswith("::error file=a%2Cb.yaml,line=6,col=1,endColumn=17,title=flowsim C004::")
    assert (code, "50%25" in annotation) == (2, True)


def test_sarif_has_what_code_scanning_needs(write, lint):
    write("my runs/é.yaml", BELL + "methd: mps\n")
    code, out = lint("my runs", "--format", "sarif")
    document = json.loads(out)
    (run,) = document["runs"]
    (result,) = run["results"]
    rule = run["tool"]["driver"]["rules"][result["ruleIndex"]]
    assert (code, document["version"], result["level"]) == (2, "2.1.0", "error")
    assert (result["ruleId"], rule["id"]) == ("C004", "C004")
    assert all(rule[key]["text"] for key in ("shortDescription", "fullDescription", "help"))
    assert result["locations"][0]["physicalLocation"] == {
        "artifactLocation": {"uri": "my%20runs/%C3%A9.yaml"},
        "region": {"startLine": 6, "startColumn": 1, "endLine": 6, "endColumn": 6},
    }


def test_the_pre_commit_hook_runs_as_written(write):
    (hook,) = yaml.safe_load((ROOT / ".pre-commit-hooks.yaml").read_text())
    arguments = [*shlex.split(hook["entry"])[1:], *hook["args"]]
    write("bell.yaml", BELL)
    assert main(arguments) == 0
    write("bell.yaml", BELL + "methd: mps\n")
    assert main(arguments) == 2


@pytest.mark.slow
def test_the_examples_have_no_errors(lint):
    code, out = lint(str(ROOT / "configs"))
    assert code == 0, out


def test_the_manuals_workflow_lints_as_written(write, lint):
    shown = re.search(r"# .github/workflows/.*?(?=```)", (ROOT / "docs/guides/ci.md").read_text(), re.DOTALL)[
        0
    ]
    _, _, *arguments = shlex.split(yaml.safe_load(shown)["jobs"]["lint"]["steps"][-1]["run"])
    write(".github/workflows/flowsim.yml", shown)
    write("bell.yaml", BELL + "methd: mps\n")
    code, out = lint(*arguments)
    assert (code, out.startswith("::error file=bell.yaml,line=6,")) == (2, True)


def test_no_code_stands_twice():
    assert len({code.identifier for code in Code}) == len(Code)
