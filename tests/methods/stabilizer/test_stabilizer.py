"""What the conformance suite's four qubits cannot show: wide circuits, refusals, and Stim's own answers."""

import numpy as np
import pytest
import stim

import flowsim
from benchmarks.stabilizer import surface_code
from flowsim.circuit.gates import GATES, pauli_matrix, pauli_terms
from flowsim.circuit.operations import Gate
from flowsim.devices.cpu import CpuDevice
from flowsim.methods.registry import METHODS
from flowsim.methods.stabilizer import sizes
from flowsim.methods.stabilizer.clifford import clifford_pieces
from flowsim.methods.stabilizer.instructions import gate_lines
from tests.methods import conformance
from tests.methods.stateful import support
from tests.methods.support import settings_for

HEAD = 'OPENQASM 3;\ninclude "stdgates.inc";\n'


def values(config, bindings=None):
    found = flowsim.evaluate({"method": "stabilizer"} | config, bindings)
    return {
        name: column.value[0] if bindings is None else column.value for name, column in found.items()
    }, found


def qasm(folder, text):
    (folder / "c.qasm").write_text(HEAD + text)
    return {"qasm": str(folder / "c.qasm")}


def ghz(qubits, **keys):
    return {"circuit": {"generator": "ghz", "qubits": qubits}, **keys}


@pytest.mark.slow
@pytest.mark.parametrize("family", [name for name in conformance.FAMILIES if "clifford" in name])
def test_many_random_circuits_match_the_oracle(family, tmp_path):
    settings = settings_for("stabilizer", trajectories=200)
    for seed in range(3, 25):
        assert (
            len(conformance.check(METHODS["stabilizer"], settings, CpuDevice(), family, seed, tmp_path)) >= 6
        )


@pytest.mark.parametrize("name", GATES)
def test_a_gate_is_taken_exactly_where_it_maps_paulis_to_paulis(name):
    spec, rng = GATES[name], np.random.default_rng(0)
    for _ in range(12):
        angles = tuple((rng.integers(-8, 9, len(spec.params)) * np.pi / rng.choice([1, 2, 4])).tolist())
        controls = (spec.qubits,) * (rng.random() < 0.3)
        gate = Gate(name, tuple(range(spec.qubits)), angles, controls, inverse=bool(rng.random() < 0.3))
        matrix, width = gate.full_matrix({}), len(gate.support)
        paulis = [
            pauli_matrix("I" * k + letter + "I" * (width - k - 1)) for k in range(width) for letter in "XZ"
        ]
        is_clifford = all(
            np.abs(pauli_terms(matrix @ one @ matrix.conj().T)).max() > 1 - 1e-9 for one in paulis
        )
        assert (clifford_pieces(gate, {}) is not None) == is_clifford, gate
        if is_clifford and width:
            circuit = stim.Circuit("\n".join([f"I {width - 1}", *gate_lines([gate], {})]))
            overlap = np.vdot(circuit.to_tableau().to_unitary_matrix(endian="little"), matrix)
            assert abs(overlap) == pytest.approx(len(matrix), rel=1e-6)


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ({"circuit": {"qubits": 2, "gates": [{"t": 1}]}}, "`t` on qubit 1 is not a Clifford gate"),
        ({"circuit": {"qubits": 1, "gates": [{"rx": 0, "params": 1.5707963}]}}, "at 1.5707963"),
        (ghz(2, noise=[{"after": "h", "amplitude_damping": 0.1}]), "not a Pauli channel"),
        (ghz(2, outputs={"a": {"amplitudes": ["00"]}}), "no amplitudes"),
        (ghz(2, device="gpu"), "only on the CPU"),
        (
            ghz(20, noise=[{"after": "h", "bit_flip": 0.1}], outputs={"s": {"entropy": [*range(9)]}}),
            "a mixture",
        ),
    ],
)
def test_what_it_cannot_do_is_refused_with_the_cause(keys, cause):
    with pytest.raises(flowsim.ConfigError, match=cause):
        flowsim.plan({"method": "stabilizer"} | keys)


@pytest.mark.slow
def test_each_point_of_a_sweep_is_judged_at_its_own_angles():
    gates = [
        {"h": 0},
        {"cx": "chain"},
        {"repeat": 40, "gates": [{"rx": "all", "params": "t"}, {"cz": "chain"}]},
    ]
    config = {"circuit": {"qubits": 26, "gates": gates}, "sweep": {"t": ["pi/2", 0.3, "pi"]}, "device": "cpu"}
    assert [one.method for one in flowsim.plan(config)] == ["stabilizer", "statevector", "stabilizer"]
    with pytest.raises(flowsim.ConfigError, match=r"at 0\.3"):
        flowsim.plan(config | {"method": "stabilizer"})


def test_a_searched_angle_is_never_taken_for_clifford():
    config = {"parameters": {"t": 0}, "circuit": {"qubits": 1, "gates": [{"rx": 0, "params": "t"}]}}
    config |= {"outputs": {"z": {"expectation": "Z0"}}, "minimize": {"output": "z"}, "method": "stabilizer"}
    with pytest.raises(flowsim.ConfigError, match="searched for"):
        flowsim.plan(config)


def test_a_wide_noisy_ghz_state_has_its_closed_forms():
    width, p = 500, 0.001
    outputs = {
        "parity": {"expectation": " ".join(f"X{k}" for k in range(width))},
        "ends": {"expectation": f"Z0 Z{width - 1}"},
        "pair": {"probabilities": "all", "qubits": [0, width - 1]},
        "entropy": {"entropy": [0, width - 1]},
        "shots": {"counts": 100_000, "qubits": [0, width - 1]},
    }
    found, columns = values(ghz(width, noise=[{"after": "cx", "depolarizing": p}], outputs=outputs))
    kept = (1 - p) ** (width - 1)
    assert [found["parity"], found["ends"]] == pytest.approx([kept, kept], abs=1e-12)
    truth = {"00": (1 + kept) / 4, "01": (1 - kept) / 4, "10": (1 - kept) / 4, "11": (1 + kept) / 4}
    assert found["pair"] == pytest.approx(truth, abs=1e-12)
    assert found["entropy"] == pytest.approx(-sum(one * np.log2(one) for one in truth.values()))
    support.assert_counts(found["shots"], truth, 100_000)
    assert [column.accuracy for column in columns.values()] == ["exact"] * 4 + ["sampled"]


def test_a_wide_pure_state_has_the_entropies_and_probabilities_of_a_graph_state():
    outputs = {
        "cut": {"entropy": [*range(150)]},
        "comb": {"entropy": [*range(0, 300, 2)]},
        "one": {"probabilities": ["01" * 150]},
    }
    found, _ = values(
        {"circuit": {"qubits": 300, "gates": [{"h": "all"}, {"cz": "chain"}]}, "outputs": outputs}
    )
    assert found == {"cut": 1, "comb": 150, "one": {"01" * 150: 2.0**-300}}


@pytest.mark.slow
@pytest.mark.parametrize("readout", [0, [0.1, 0.2]])
def test_error_correction_with_a_lookup_table_is_exact(tmp_path, readout):
    text = (
        "qubit[5] q; bit[2] m; bit[3] out;\n"
        + """
        id q[0]; id q[1]; id q[2];
        cx q[0], q[3]; cx q[1], q[3]; cx q[1], q[4]; cx q[2], q[4];
        m[0] = measure q[3]; m[1] = measure q[4]; reset q[3]; reset q[4];
        if (m == 1) x q[0]; if (m == 3) x q[1]; if (m == 2) x q[2];
    """
        * 2
        + "out = measure q[0:2];"
    )
    noise = [{"after": "id", "bit_flip": 0.1}, {"after": "x", "depolarizing": 0.2}] + [
        {"readout": readout}
    ] * bool(readout)
    outputs = {
        "z": {"expectation": "Z0 + Z1 Z2"},
        "all": {"probabilities": "all"},
        "shots": {"counts": 200_000},
    }
    config = {"circuit": qasm(tmp_path, text), "noise": noise, "outputs": outputs}
    (found, columns), (truth, _) = values(config), values(config | {"method": "density_matrix"})
    assert found["z"] == pytest.approx(truth["z"], abs=1e-12) and columns["all"].accuracy == "exact"
    support.assert_distribution(found["all"], truth["all"], 1e-12)
    support.assert_counts(found["shots"], truth["all"], 200_000)


def test_terms_that_outgrow_their_room_are_sampled_instead(tmp_path, monkeypatch):
    monkeypatch.setattr(sizes, "most_terms", lambda wires: 2)
    text = "qubit[3] q; bit[2] c; h q[0]; h q[1]; c = measure q[0:1]; if (c == 3) x q[2]; id q[2];"
    config = {"circuit": qasm(tmp_path, text), "noise": [{"after": "id", "bit_flip": 0.1}]}
    column = values(config | {"outputs": {"z": {"expectation": "Z2"}}})[1]["z"]
    assert column.accuracy == "sampled" and abs(column.value[0] - 0.4) < 5 * column.stderr[0]


def test_loops_and_feed_forward_of_any_clifford_take_the_tableau(tmp_path):
    text = """qubit[40] q; bit b; bit[40] c;
        h q[0]; b = measure q[0];
        while (b) { h q[0]; b = measure q[0]; }
        h q[1]; b = measure q[1];
        if (b) { for int k in [2:39] { h q[k]; } }
        c = measure q;"""
    counts = values({"circuit": qasm(tmp_path, text), "outputs": {"n": {"counts": 4000}}})[0]["n"]
    assert counts.pop("0" * 41) == pytest.approx(2000, abs=160)
    assert {key[:3] for key in counts} == {"101"} and set(counts.values()) == {1}
    assert np.mean([key[3:].count("1") for key in counts]) == pytest.approx(19, abs=0.35)


def test_classical_arithmetic_on_measured_bits(tmp_path):
    text = """qubit[3] q; bit[2] c; bit p; h q[0]; h q[1]; c = measure q[0:1];
        p = c[0] ^ c[1]; if (p) x q[2]; id q[0]; id q[1];"""
    outputs = {"zzz": {"expectation": "Z0 Z1 Z2"}, "shots": {"counts": 1000}, "all": {"probabilities": "all"}}
    found, _ = values({"circuit": qasm(tmp_path, text), "outputs": outputs})
    assert found["zzz"] == 1 and found["shots"].keys() == found["all"].keys() == {"000", "011", "101", "110"}


def test_a_surface_code_fires_its_detectors_as_often_as_in_stim(tmp_path):
    config, circuit = surface_code(tmp_path, distance=3, rounds=3, p=0.01)
    counts = values(config | {"outputs": {"n": {"counts": 50_000}}})[0]["n"]
    rows = np.repeat([[bit == "1" for bit in key] for key in counts], list(counts.values()), axis=0)
    ours = circuit.compile_m2d_converter().convert(measurements=rows, append_observables=True).mean(axis=0)
    theirs = circuit.compile_detector_sampler(seed=1).sample(50_000, append_observables=True).mean(axis=0)
    assert theirs.min() > 0.005
    np.testing.assert_array_less(np.abs(ours - theirs), 5 * np.sqrt(2 * theirs / 50_000))


def test_shots_follow_the_seed_and_not_the_other_outputs():
    config = ghz(50, noise=[{"after": "cx", "depolarizing": 0.01}], outputs={"n": {"counts": 500}})
    first, _ = values(config)
    assert (
        values(config | {"outputs": {"z": {"expectation": "Z0"}, "n": {"counts": 500}}})[0]["n"] == first["n"]
    )
    assert values(config | {"seed": 1})[0]["n"] != first["n"]
