import json
import shutil

import pytest

import flowsim as api
from tests.commands import BELL, SEARCH, SWEEP, archive_of, flowsim, forge

EVERYTHING = """\
device: cpu
circuit: {generator: brickwork, qubits: 5, depth: 4}
outputs:
  shots: {counts: 2000}
  p: {probabilities: all}
  z: {expectation: {each: Z}}
  s: {entropy: [0, 1]}
  a: {amplitudes: ["00000", "10101"]}
  psi: {state: true}
"""

NOISY = """\
device: cpu
method: density_matrix
circuit: {generator: ghz, qubits: 3}
noise: [{after: cx, depolarizing: 0.1}]
outputs: {zz: {expectation: Z0 Z2}, shots: {counts: 2000}}
"""


def change_output(archive, name, change):
    def edit(text):
        results = json.loads(text)
        output = results["points"][0]["outputs"][name]
        output["value"] = change(output["value"])
        return json.dumps(results)

    forge(archive, "results.json", edit)


def test_a_packed_archive_moved_with_its_sources_deleted_reproduces_bit_for_bit(tmp_path, monkeypatch):
    archive = archive_of(tmp_path / "there", SWEEP)
    flowsim("pack", archive, "-o", tmp_path / "paper.zip", expect=0)
    shutil.rmtree(tmp_path / "there")
    monkeypatch.chdir(tmp_path)
    found = flowsim("reproduce", "paper.zip", "--json", expect=0).json
    assert found["reproduced"] and found["bit_for_bit_required"]
    assert found["results"]["identical"] and found["results"]["outputs"] == 18
    assert [path.name for path in tmp_path.iterdir()] == ["paper.zip"]


@pytest.mark.parametrize(
    ("text", "setting"),
    [
        (EVERYTHING, "method=mps"),
        (EVERYTHING, "precision=single"),
        (EVERYTHING.replace('  a: {amplitudes: ["00000", "10101"]}\n', ""), "method=density_matrix"),
        (NOISY, "method=statevector"),
        (NOISY, "seed=5"),
        (SEARCH, "method=mps"),
    ],
)
def test_another_method_precision_or_device_reproduces_within_tolerance(tmp_path, device_name, text, setting):
    archive = archive_of(tmp_path, text)
    options = ["--set", setting, "--set", f"device={device_name}", "--out", tmp_path / "again"]
    found = flowsim("reproduce", archive, *options, "--json", expect=0).json
    assert found["reproduced"] and not found["bit_for_bit_required"]
    key, value = setting.split("=")
    assert str(api.open_archive(tmp_path / "again").config[key]) == value


@pytest.mark.gpu
@pytest.mark.parametrize("text", [EVERYTHING, NOISY, SWEEP, SEARCH])
def test_a_cpu_archive_reproduces_on_the_gpu(tmp_path, text):
    found = flowsim("reproduce", archive_of(tmp_path, text), "--set", "device=gpu", "--json", expect=0).json
    assert {"key": "device", "first": "cpu", "second": "gpu:0"} in found["environment"]


def test_on_the_same_machine_even_the_last_bits_must_agree(tmp_path):
    archive = archive_of(tmp_path, BELL)
    change_output(archive, "zz", lambda value: value + 1e-14)
    assert "not the same bit for bit" in flowsim("reproduce", archive, expect=4).out
    forge(archive, "provenance.json", lambda text: text.replace('"processor": "', '"processor": "another '))
    assert "agree within tolerance" in flowsim("reproduce", archive, expect=0).out


@pytest.mark.parametrize(
    ("name", "change"),
    [
        ("s", lambda value: value + 1e-5),
        ("z", lambda values: values[::-1]),
        ("z", lambda values: values[1:]),
        ("a", lambda values: {key: [-part for part in pair] for key, pair in values.items()}),
        ("p", lambda values: dict(list(values.items())[1:])),
        ("shots", lambda counts: {key[::-1]: count for key, count in counts.items()}),
    ],
)
def test_a_wrong_result_does_not_reproduce_by_another_method_either(tmp_path, name, change):
    archive = archive_of(tmp_path, EVERYTHING)
    change_output(archive, name, change)
    found = flowsim("reproduce", archive, "--set", "method=mps", "--json", expect=4).json
    assert [mismatch["output"] for mismatch in found["results"]["mismatches"]] == [name]


@pytest.mark.parametrize("method", ["statevector", "mps", "density_matrix"])
def test_another_state_is_told_apart_in_every_form(tmp_path, method):
    archive = archive_of(tmp_path, BELL + "  psi: {state: true}\n", "--set", "method=mps")
    other = [
        "--set",
        "circuit.gates=[{h: 0}, {cx: [0, 1]}, {p: 1, params: 1e-4}]",
        "--set",
        f"method={method}",
    ]
    found = flowsim("reproduce", archive, *other, "--json", expect=4).json
    assert [mismatch["output"] for mismatch in found["results"]["mismatches"]] == ["psi"]


def test_reproduce_keeps_the_method_and_cap_that_were_chosen(tmp_path):
    archive = archive_of(tmp_path, BELL)
    forge(archive, "plan.json", lambda text: text.replace('"statevector"', '"mps", "max_bond": 3'))
    flowsim("reproduce", archive, "--out", tmp_path / "again", expect=0)
    plan = api.open_archive(tmp_path / "again").plan["points"][0]
    assert (plan["method"], plan["max_bond"]) == ("mps", 3)


def test_two_runs_of_one_experiment_do_not_differ(tmp_path):
    first, second = archive_of(tmp_path, SWEEP), archive_of(tmp_path, SWEEP, name="second")
    flowsim("pack", second, expect=0)
    assert flowsim("diff", first, tmp_path / "second.zip", expect=0).out.splitlines() == [
        "config: the same",
        "environment: the same",
        "results: identical, bit for bit (18 outputs)",
    ]


def test_diff_names_what_differs_in_config_inputs_environment_and_results(tmp_path):
    first, config = archive_of(tmp_path, SWEEP), tmp_path / "source" / "experiment.yaml"
    (tmp_path / "source" / "line.edges").write_text("0 1\n")
    options = ["--set", "precision=single", "--set", "sweep.theta=[0.2, 3]"]
    flowsim("run", config, "--out", tmp_path / "second", *options, expect=4)
    found = flowsim("diff", first, tmp_path / "second", "--json", expect=4).json
    assert {"key": "precision", "first": "double", "second": "single"} in found["config"]
    assert any(change["key"].endswith("line.edges") for change in found["config"])
    assert [change["key"] for change in found["environment"]] == ["precision"]
    messages = "\n".join(mismatch["message"] for mismatch in found["results"]["mismatches"])
    assert "point 0 (theta=0.2): `z` is 0.98" in messages
    assert "(theta=3): only the second run has it" in messages
