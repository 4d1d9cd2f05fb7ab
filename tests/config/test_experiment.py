import json
import shutil
from pathlib import Path

import numpy as np
import pytest

from flowsim.circuit.operations import Gate
from flowsim.codes import Code
from flowsim.config.experiment import load_experiment
from flowsim.errors import ConfigError
from tests.config.support import GHZ, bundled, error, listed, load, marked, point, state, with_gates, write

HEADER = 'OPENQASM 2.0;\ninclude "qelib1.inc";\n'


def test_descriptive_keys(tmp_path):
    experiment = load(tmp_path, GHZ + "authors: Zoë\nlicense: CC0-1.0\ndescription: 1e3")
    assert (experiment.name, experiment.authors) == ("config", ("Zoë",))
    assert (experiment.license, experiment.description) == ("CC0-1.0", "1e3")


@pytest.mark.parametrize(
    ("text", "code", "words"),
    [
        ("format: 2\nnovelty: 1\n", Code.FORMAT, "format 2"),
        ("seed: 1\n", Code.MISSING_KEY, "needs a `circuit`"),
        ("circuit: bell.qasm\n", Code.VALUE, "{file: FILE}"),
        ("circuit: {qubits: 2}\n", Code.MISSING_KEY, "`qasm`, `generator` or `gates`"),
        ("circuit: {qubits: 2, gate: []}\n", Code.UNKNOWN_KEY, "did you mean `gates`"),
        ("circuit: {generator: ghz}\n", Code.MISSING_KEY, "`qubits`"),
        ("circuit: {generator: qtf, qubits: 2}\n", Code.VALUE, "did you mean `qft`"),
        ("circuit: {generator: ghz, qubits: 2, gates: []}\n", Code.CONFLICT, "exclude"),
        ("circuit: {qasm: config.yml}\n", Code.FILE, "did you mean `config.yaml`"),
        ("circuit: {qasm: .}\n", Code.FILE, "a folder"),
        (GHZ + "max_bond: 4\n", Code.UNKNOWN_KEY, "belongs under `mps`"),
        (GHZ + "device: cuda\n", Code.VALUE, "`gpu:N`"),
        (GHZ + "seed: true\n", Code.VALUE, "a number"),
        (GHZ + "seed: -1\n", Code.VALUE, "at least 0"),
    ],
)
def test_a_bad_config_gives_one_error(tmp_path, text, code, words):
    finding = error(tmp_path, text)
    assert finding.code == code
    assert words in str(finding)


def test_extends_merges_replaces_and_removes(tmp_path):
    base = """
        parameters: {a: 1, b: 2}
        circuit: {qubits: 2, edges: pair.edges, gates: [h: 0]}
        outputs: {kept: {counts: 1}, gone: {counts: 2}}
        method: mps
        """
    write(tmp_path, base, "shared bases/base.yaml")
    write(tmp_path, "1 0\n", "shared bases/pair.edges")
    child = """
        extends: shared bases/base.yaml
        parameters: {b: 3}
        circuit: {gates: [{rzz: edges, params: a + b}]}
        outputs: {gone: null}
        method: null
        """
    experiment = load(tmp_path, child)
    (read,) = experiment.points
    assert (listed(read), list(read.outputs), read.method) == ([("rzz", (1, 0), 4)], ["kept"], "auto")
    assert [file.path.name for file in experiment.written] == ["config.yaml", "base.yaml"]


def test_an_error_in_a_base_is_placed_there(tmp_path):
    base = write(tmp_path, GHZ + "mps: {max_bond: 0}\n", "base.yaml")
    finding = error(tmp_path, "extends: base.yaml\nmps: {cutoff: 0}\n")
    assert (finding.place.file, finding.place.line, marked(finding)) == (str(base), 2, "0")


TURN = with_gates("{rx: 0, params: t}", rest="parameters: {t: 1}\nmps: {max_bond: 2}\n")


def test_overrides_take_what_sweep_keys_take(tmp_path):
    read = point(tmp_path, TURN, "t=pi/pi + 1", "circuit.gates[0].rx=3", "mps.max_bond=null", "device=CPU")
    assert (listed(read), read.options["mps"].max_bond, read.device) == ([("rx", (3,), 2)], None, "cpu")
    assert load(tmp_path, TURN, "name=a: #1").name == "a: #1"


def test_an_override_ends_the_sweep_over_its_key(tmp_path):
    text = TURN + "sweep: {t: [1, 2], mps.max_bond: [4, 8]}"
    assert [each.values["t"] for each in load(tmp_path, text, "t=5").points] == [5, 5]
    assert point(tmp_path, text, "t=5", "sweep.mps.max_bond=[16]").options["mps"].max_bond == 16


@pytest.mark.parametrize(
    ("override", "words"),
    [
        ("t", "KEY=VALUE"),
        ("tt=1", "did you mean `t`"),
        ("methd=mps", "did you mean `method`"),
        ("mps.bond=1", "did you mean `max_bond`"),
        ("method=fast", "`statevector`"),
        ("t=[1", "YAML"),
        ("t=1/0", "divides by zero"),
    ],
)
def test_a_bad_override_is_named(tmp_path, override, words):
    finding = error(tmp_path, TURN, override)
    assert finding.place.file == f"--set {override}"
    assert words in str(finding)


def test_the_digest_covers_what_decides_the_results(tmp_path):
    text = "circuit: {qubits: 3, edges: a.edges, gates: [cx: edges]}\n"
    for name in ("a.edges", "elsewhere/b.edges"):
        write(tmp_path, "0 1\n", name)
    digest = load(tmp_path, text).digest
    same = ["name=x", "authors=y", "budget.time=1h", "expect.counts.min=0", "circuit.edges=elsewhere/b.edges"]
    same += ["seed=0", "precision=COMPLEX128", "outputs.counts.counts=1024"]
    assert {load(tmp_path, text, override).digest for override in same} == {digest}
    other = [
        "seed=1",
        "method=mps",
        "device=cpu",
        "sweep={seed: [1], method: [mps]}",
        "sweep={method: [mps], seed: [1]}",
    ]
    assert len({digest, *(load(tmp_path, text, override).digest for override in other)}) == 1 + len(other)
    write(tmp_path, "1 0\n", "a.edges")
    assert load(tmp_path, text).digest != digest


def reloaded(experiment, folder):
    again = load_experiment(bundled(experiment, folder), root=folder)
    assert (again.digest, again.resolved, list(again.inputs)) == (
        experiment.digest,
        experiment.resolved,
        list(experiment.inputs),
    )
    assert [(each.stream, each.settings) for each in again.points] == [
        (each.stream, each.settings) for each in experiment.points
    ]
    return again


def test_a_bundle_loads_without_its_sources(tmp_path):
    home = tmp_path / "secret-name"
    write(home, "gate flip a { x a; }\n", "lib/gates.inc")
    write(home, HEADER + 'include "../lib/gates.inc";\nqreg q[2];\nflip q[0];\n', "one/c.qasm")
    write(home, HEADER + "qreg q[2];\nx q[1];\n", "two/c.qasm")
    write(home, HEADER + "qreg q[2];\n", "work/c.qasm")
    write(home, "0.5 Z0\n", "work/data/größe h.paulis")
    np.save(home / "start.npy", np.eye(4)[3])
    text = f"""
        circuit: {{qasm: never-read.qasm, initial_state: {home}/start.npy}}
        outputs: {{e: {{expectation: {{file: data/größe h.paulis}}}}}}
        sweep: [{{circuit.qasm: ../one/c.qasm}}, {{circuit.qasm: c.qasm}},
                {{circuit.qasm: {home}/two/c.qasm}}, {{circuit.qasm: c.qasm, seed: 1}}]
        """
    experiment = load(home / "work", text)
    assert "secret-name" not in experiment.bundle().text + str([each.settings for each in experiment.points])
    first = bundled(experiment, tmp_path / "first")
    again = reloaded(experiment, tmp_path / "bundle")
    shutil.rmtree(home)
    assert load_experiment(first).digest == experiment.digest
    assert [listed(each) for each in again.points] == [[("x", (0,))], [], [("x", (1,))], []]


def test_a_root_confines_every_file(tmp_path):
    root = tmp_path / "root"
    outside = write(tmp_path, "0 1\n", "outside.edges")
    write(tmp_path, GHZ, "base.yaml")
    root.mkdir()
    (root / "link.edges").symlink_to(outside)
    texts = [
        f"circuit: {{qubits: 2, gates: [], edges: {name}}}"
        for name in ("../outside.edges", outside, "link.edges")
    ]
    for text in [*texts, "extends: ../base.yaml"]:
        load_experiment(write(root, text))
        with pytest.raises(ConfigError, match="lies outside"):
            load_experiment(write(root, text), root=root)


def test_a_mapping_may_hold_pythons_own_types(tmp_path):
    config = {
        "parameters": {"t": np.array([0.5, 1.5])},
        "circuit": {
            "qubits": np.int64(2),
            "edges": write(tmp_path, "0 1", "g.edges"),
            "gates": (
                {"rx": range(2), "params": "t"},
                {"unitary": 0, "matrix": np.diag([1j, -1j])},
                {"snapshot": 1},
            ),
        },
        "seed": 2**70,
    }
    (read,) = reloaded(load_experiment(config), tmp_path / "bundle").points
    first, second, unitary, _ = read.circuit.operations
    assert (read.values[second.params[0].name], first.qubits, read.seed) == (1.5, (0,), 2**70)
    assert np.array_equal(unitary.matrix, np.diag([1j, -1j]))


def test_an_error_in_a_mapping_is_placed_by_its_path():
    with pytest.raises(ConfigError, match=r"^circuit\.gates\[1\]\.h: error"):
        load_experiment({"circuit": {"qubits": 1, "gates": [{"h": 0}, {"h": 1}]}})
    with pytest.raises(ConfigError, match=r"^seed: .* cannot hold a set"):
        load_experiment({"seed": {1}})


def test_a_qiskit_circuit_survives_its_bundle(tmp_path):
    from qiskit import QuantumCircuit
    from qiskit.circuit import ParameterVector
    from qiskit.quantum_info import Statevector, random_unitary

    theta = ParameterVector("θ", 2)
    circuit = QuantumCircuit(3, global_phase=0.3)
    circuit.h(range(3))
    circuit.crx(2 * theta[1] - theta[0], 0, 2, ctrl_state=0)
    circuit.unitary(random_unitary(4, seed=1), [2, 1])
    config = {"circuit": circuit, "parameters": {"θ": [0.2, "a"], "a": 0.7}}
    experiment = load_experiment(config)
    expected = Statevector(circuit.assign_parameters([0.2, 0.7])).data
    assert np.allclose(state(reloaded(experiment, tmp_path).points[0]), expected, atol=1e-14)
    assert not experiment.warnings and not Path("qiskit-circuit.json").exists()
    with pytest.raises(ConfigError, match=r"θ\[1\]` has no value"):
        load_experiment(config, ["θ=[1]"])


def test_a_dynamic_qiskit_circuit_survives_its_bundle(tmp_path):
    from qiskit import QuantumCircuit

    circuit = QuantumCircuit(2, 2)
    circuit.measure(0, 1)
    with circuit.if_test((circuit.clbits[1], 1)):
        circuit.x(1)
    (read,) = reloaded(load_experiment({"circuit": circuit}), tmp_path).points
    assert read.circuit.operations[1].then == (Gate("x", (1,)),)


@pytest.mark.parametrize(
    "operation",
    [
        {"kind": "gate", "name": "x", "qubits": [1]},
        {"kind": "gate", "name": "cx", "qubits": [0, 0]},
        {"kind": "gate", "name": "rx", "qubits": [0]},
        {"kind": "gate", "name": "unitary", "qubits": [0], "matrix": [[[2, 0], [0, 0]], [[0, 0], [1, 0]]]},
        {"kind": "measure", "qubit": 0, "bit": -1},
        {"kind": "if", "condition": {"kind": "apply", "function": "eval", "arguments": []}, "then": []},
        {"kind": "other"},
        7,
    ],
)
def test_a_damaged_saved_circuit_is_refused(tmp_path, operation):
    write(tmp_path, json.dumps({"format": 1, "qubits": 1, "bits": 1, "operations": [operation]}), "c.json")
    assert marked(error(tmp_path, "circuit: {saved: c.json}")) == "c.json"
