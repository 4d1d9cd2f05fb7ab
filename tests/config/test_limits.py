"""Each of these would take hours, or all memory, if it were not refused before the work."""

import subprocess
import sys

import pytest

from flowsim.circuit.io.sources import MAX_FINDINGS, MAX_TEXT_BYTES
from flowsim.codes import Code
from flowsim.config.experiment import load_experiment
from flowsim.errors import ConfigError
from tests.config.support import GHZ, error, findings, point, with_gates, write


def doubling(first, step, count):
    return "\n".join([first, *(step.format(n + 1, n) for n in range(count))])


def turn(formula):
    return with_gates(f"{{rx: 0, params: {formula}}}", rest="parameters: {a: 1}")


PAST_A_LIMIT = {
    "nesting": "a: " + "[" * 100_000,
    "block nesting": "a:\n" + "- " * 200 + "1",
    "lines": GHZ.encode() + b"\n" * 10**7,
    "aliases": doubling("a0: &a0 [x, x]", "a{0}: &a{0} [*a{1}, *a{1}]", 60),
    "aliased text": f"a: &a {'x' * 100_000}\nb: [{'*a, ' * 1000}]",
    "extends cycle": "extends: config.yaml",
    "brackets": turn("(" * 5000 + "1" + ")" * 5000),
    "signs": turn("-" * 5000 + "a"),
    "powers": turn("a^" * 5000 + "a"),
    "long sum": turn("a+" * 5000 + "a"),
    "long formula": turn("1+" * 50_000 + "1"),
    "derived parameters": GHZ + "parameters:\n" + doubling("  p0: 1", "  p{0}: p{1} + p{1}", 60),
    "drawn list": GHZ + "parameters: {t: {size: 1e12, uniform: [0, 1]}}",
    "qubits": "circuit: {generator: ghz, qubits: 1e9}",
    "generator": "circuit: {generator: qft, qubits: 1e5}",
    "depth": "circuit: {generator: quantum_volume, qubits: 1, depth: 1e12}",
    "loop": with_gates("{repeat: 1e12, gates: [h: 0]}"),
    "empty loop": with_gates("{repeat: 1e12, as: i, gates: []}"),
    "nested loops": with_gates(
        "{repeat: 3000, as: i, gates: [{repeat: 3000, as: j, gates: [{rx: 0, params: i*j}]}]}"
    ),
    "triangular loops": with_gates("{repeat: 1e6, as: i, gates: [{repeat: i, gates: [h: 0]}]}"),
    "wide layers": with_gates("h: all, " * 1000, 100_000),
    "shots": GHZ + "outputs: {c: {counts: 1e18}}",
    "trajectories": GHZ + "trajectories: 1e18",
    "range": turn("a") + "\nsweep: {a: {from: 0, to: 1, points: 1e12}}",
    "grid": turn("a") + "\nsweep: {a: &r {from: 1, to: 1e5, points: 1e5}, seed: *r}",
    "seeds": "circuit: {generator: brickwork, qubits: 50}\nsweep: {seed: {from: 1, to: 3e4, points: 3e4}}",
    "noise strengths": with_gates("{repeat: 9999, gates: [h: 0]}")
    + "noise: [{after: h, bit_flip: p}]\nsweep: {p: {from: 0, to: 1, points: 2000}}",
    "observable brackets": GHZ + f"outputs: {{e: {{expectation: {'(' * 5000}Z0}}}}",
    "observable product": "circuit: {generator: ghz, qubits: 80}\noutputs:\n  e:\n    expectation: "
    + " ".join(f"(X{qubit} + Y{qubit} + Z{qubit})" for qubit in range(80)),
}


@pytest.mark.parametrize("case", PAST_A_LIMIT)
def test_input_past_a_limit_is_refused(tmp_path, case):
    finding = error(tmp_path, PAST_A_LIMIT[case])
    assert finding.code == Code.LIMIT
    assert len(str(finding)) < 1500


def test_a_huge_file_is_refused_unread(tmp_path):
    with (tmp_path / "huge.qasm").open("wb") as file:
        file.truncate(MAX_TEXT_BYTES + 1)
    assert error(tmp_path, "circuit: {qasm: huge.qasm}").code == Code.LIMIT


def test_a_long_chain_of_bases_is_refused(tmp_path):
    for number in range(40):
        write(tmp_path, f"extends: {number + 1}.yaml", f"{number}.yaml")
    assert error(tmp_path, "extends: 0.yaml").code == Code.LIMIT


def test_a_mapping_that_holds_itself_is_refused():
    config = {}
    config["a"] = config["b"] = config
    with pytest.raises(ConfigError, match="holds itself"):
        load_experiment(config)


def test_the_search_for_errors_ends(tmp_path):
    found = findings(tmp_path, with_gates("h: 9, " * 2 * MAX_FINDINGS))
    assert (len(found), found[-1].code) == (MAX_FINDINGS + 1, Code.LIMIT)


def test_turns_of_a_loop_share_the_gates_that_do_not_vary(tmp_path):
    operations = point(
        tmp_path, with_gates("{repeat: 500, as: i, gates: [cx: ring, h: i%4]}")
    ).circuit.operations
    assert (len(operations), len({id(gate) for gate in operations})) == (2500, 504)


@pytest.mark.slow
@pytest.mark.parametrize(
    "circuit",
    [
        "{qubits: 4, generator: brickwork, depth: 400000}",
        "{qubits: 1, gates: [{repeat: 4000000, as: i, gates: [{rx: 0, params: a * i + 1}]}]}",
        "{qubits: 2, gates: [%s]}" % ("{cx: [0, 1]}, " * 600_000),
    ],
    ids=["generated", "unrolled", "listed"],
)
def test_loading_stops_at_the_configs_own_budget(tmp_path, circuit):
    config = write(tmp_path, f"parameters: {{a: 1}}\ncircuit: {circuit}\nbudget: {{host_memory: 150 MiB}}")
    ran = subprocess.run([sys.executable, "-m", "flowsim", "plan", config], capture_output=True, text=True)
    assert ran.returncode == 3 and "config.yaml:3:" in ran.stderr and "loading the config" in ran.stderr
