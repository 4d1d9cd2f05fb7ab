"""`flowsim.evaluate`, against closed forms and against `flowsim.run`."""

import threading

import numpy as np
import pytest
from qiskit import QuantumCircuit
from qiskit.circuit import Parameter

import flowsim
from flowsim.runtime import evaluate

ANGLES = np.linspace(0, 3, 7)
TURN = {
    "parameters": {"t": 0.2},
    "circuit": {
        "qubits": 2,
        "gates": [{"ry": 0, "params": "t"}, {"snapshot": "s"}, {"cx": [0, 1]}, {"snapshot": "s"}],
    },
    "outputs": {"z": {"expectation": "Z1"}},
}


@pytest.fixture(autouse=True)
def nothing_is_written(tmp_path, monkeypatch):
    (tmp_path / "here").mkdir()
    monkeypatch.chdir(tmp_path / "here")
    yield
    assert not list((tmp_path / "here").iterdir())


def test_each_kind_of_output_has_a_row_for_each_binding(device_name):
    outputs = {
        "z": {"expectation": "t Z1"},
        "each": {"expectation": {"each": "z"}, "at": "s"},
        "entropy": {"entropy": [0]},
        "odds": {"probabilities": ["11"]},
        "corner": {"amplitudes": ["11"]},
        "psi": {"state": True},
        "shots": {"counts": 10},
    }
    found = flowsim.evaluate(TURN | {"outputs": outputs, "device": device_name}, {"t": ANGLES})
    np.testing.assert_allclose(found["z"].value, ANGLES * np.cos(ANGLES), atol=1e-14)
    np.testing.assert_allclose(
        found["each"].value[:, :, 1], np.stack([np.ones(7), np.cos(ANGLES)], 1), atol=1e-14
    )
    np.testing.assert_allclose(found["psi"].value[:, 3], np.sin(ANGLES / 2), atol=1e-14)
    assert [one["11"] for one in found["odds"].value] == pytest.approx(np.sin(ANGLES / 2) ** 2)
    assert [one["11"] for one in found["corner"].value] == pytest.approx(np.sin(ANGLES / 2) + 0j)
    assert found["shots"].value[0] == {"00": 10} and found["entropy"].value.shape == (7,)
    assert [(one.accuracy, one.method, one.stderr, one.error) for one in found.values()][::6] == [
        ("exact", "statevector", None, None),
        ("sampled", "statevector", None, None),
    ]


@pytest.mark.parametrize(
    "keys", [{}, {"method": "mps"}, {"method": "statevector", "noise": [{"after": "cx", "bit_flip": 0.2}]}]
)
def test_rows_are_the_points_of_the_same_sweep_bit_for_bit(keys, tmp_path):
    config = TURN | {"outputs": TURN["outputs"] | {"shots": {"counts": 50}}} | keys
    archive = flowsim.run(config | {"sweep": {"t": ANGLES}}, out=tmp_path / "run")
    for found in (
        flowsim.evaluate(config, {"t": ANGLES}),
        flowsim.evaluate(config | {"sweep": {"t": ANGLES}}),
    ):
        assert [found[name].value.tolist() for name in found] == [archive.values(name) for name in found]
        stderrs = [point.outputs["z"].stderr for point in archive.points]
        assert found["z"].stderr is None if stderrs[0] is None else found["z"].stderr.tolist() == stderrs


def test_numbers_and_lists_fill_every_row():
    config = {
        "parameters": {"v": {"size": 2, "uniform": [0, 1]}, "a": 0, "b": "2*a"},
        "circuit": {"qubits": 2, "gates": [{"ry": "all", "params": "v"}, {"ry": 1, "params": "b"}]},
        "outputs": {"z": {"expectation": {"each": "z"}}},
    }

    def angles(**bindings):
        return np.arccos(flowsim.evaluate(config, bindings)["z"].value)

    np.testing.assert_allclose(angles(v=[0.1, 0.2]), [[0.1, 0.2]])
    np.testing.assert_allclose(angles(v=[0.1, 0.2], a=[0.1, 0.3]), [[0.1, 0.4], [0.1, 0.8]])
    np.testing.assert_allclose(angles(v=[[0.1, 0.2], [0.3, 0.4]], b=1), [[0.1, 1.2], [0.3, 1.4]])


def test_a_binding_may_shape_the_circuit_its_noise_or_any_key():
    config = {
        "parameters": {"n": 2, "p": 0},
        "circuit": {"generator": "ghz", "qubits": "n"},
        "noise": [{"after": "cx", "depolarizing": "p"}],
        "outputs": {"zz": {"expectation": "Z0 Z(n-1)"}, "each": {"expectation": {"each": "z"}}},
    }
    found = flowsim.evaluate(
        config, {"n": [2, 4], "p": [0.1, 0.2], "method": ["density_matrix", "stabilizer"]}
    )
    assert (
        found["zz"].value == pytest.approx([0.9, 0.8**3])
        and found["zz"].method == "density_matrix, stabilizer"
    )
    assert [len(row) for row in found["each"].value] == [2, 4]


def test_a_qiskit_circuit_needs_no_parameters_and_may_change_between_calls():
    circuit = QuantumCircuit(1)
    circuit.rx(Parameter("t"), 0)
    config = {"circuit": circuit, "outputs": {"z": {"expectation": "Z0"}}}
    np.testing.assert_allclose(flowsim.evaluate(config, {"t": ANGLES})["z"].value, np.cos(ANGLES), atol=1e-14)
    circuit.x(0)
    np.testing.assert_allclose(
        flowsim.evaluate(config, {"t": ANGLES})["z"].value, -np.cos(ANGLES), atol=1e-14
    )


def test_a_second_call_reads_and_plans_nothing_unless_a_file_has_changed(tmp_path, monkeypatch):
    (tmp_path / "h.txt").write_text("1 Z1")
    config = TURN | {"outputs": {"z": {"expectation": {"file": tmp_path / "h.txt"}}}}
    flowsim.evaluate(config, {"t": [0.0]})
    with monkeypatch.context() as patch:
        for name in ("load_experiment", "plan_experiment"):
            patch.delattr(evaluate, name)
        assert flowsim.evaluate(config, {"t": [np.pi]})["z"].value == pytest.approx([-1])
    (tmp_path / "h.txt").write_text("3 Z1")
    assert flowsim.evaluate(config, {"t": [np.pi]})["z"].value == pytest.approx([-3])


def test_a_search_runs_unless_its_parameters_are_bound():
    config = TURN | {"minimize": {"output": "z"}}
    found = flowsim.evaluate(config)
    assert found["z"].value == pytest.approx([-1]) and np.cos(found.optimum["t"]) == pytest.approx([-1])
    assert flowsim.evaluate(config, {"t": 0})["z"].value == pytest.approx([1])


def test_each_row_takes_the_method_that_its_own_angles_allow():
    layers = [{"repeat": 30, "gates": [{"rx": "all", "params": "t"}, {"cz": "ring"}]}]
    config = {
        "circuit": {"qubits": 80, "gates": layers},
        "outputs": {"z": {"expectation": "Z0"}},
        "mps": {"max_bond": 2},
    }
    with pytest.warns(flowsim.FlowsimWarning, match="truncated"):
        found = flowsim.evaluate(config, {"t": [np.pi, 1.0, 0]})["z"]
    assert (found.method, found.accuracy) == ("stabilizer, mps", "truncated")
    assert found.value[::2].tolist() == [1, 1] and (found.error > 0).tolist() == [False, True, False]


def test_a_missed_fidelity_raises():
    config = {"circuit": {"generator": "brickwork", "qubits": 8, "depth": 8}, "method": "mps"}
    config["mps"] = {"max_bond": 2, "min_fidelity": 0.99}
    with pytest.raises(flowsim.CheckError, match="min_fidelity"):
        flowsim.evaluate(config)
    with pytest.warns(flowsim.FlowsimWarning):
        assert flowsim.evaluate(config, check=False)["counts"].accuracy == "truncated"


@pytest.mark.parametrize(
    ("keys", "bindings", "cause"),
    [
        ({}, {"tt": [1]}, "did you mean `t`"),
        ({}, {"t": [0, np.nan]}, "not finite in row 1"),
        ({}, {"t": []}, "one or more rows"),
        ({}, {"t": [1j]}, "not a real number"),
        ({}, {"t": [1, 2], "seed": [1, 2, 3]}, "in 2 rows, but `seed` in 3"),
        ({"sweep": {"seed": [1, 2]}}, {"t": [1]}, "sweeps `seed`"),
        ({"circuit": {"qubits": 2, "gates": [{"rx": 0, "params": "1/t"}]}}, {"t": [1, 0]}, "row 1"),
        ({"circuit": {"qubits": 2, "gates": [{"rx": 0, "params": "t*t"}]}}, {"t": [1, 1e200]}, "row 1"),
        ({"outputs": {"z": {"expectation": "sqrt(t) Z0"}}}, {"t": [1, 1, -1]}, "row 2"),
    ],
)
def test_bad_bindings_are_refused_with_the_cause(keys, bindings, cause):
    with pytest.raises(flowsim.ConfigError, match=cause):
        flowsim.evaluate(TURN | keys, bindings)


def test_results_that_outgrow_the_budget_are_refused_at_once():
    config = {
        "circuit": {"qubits": 20, "gates": [{"rx": "all", "params": "t"}]},
        "outputs": {"psi": {"state": True}},
    }
    with pytest.raises(flowsim.BudgetError, match="100,000 rows need"):
        flowsim.evaluate(config, {"t": np.ones(100_000)})


def test_threads_do_not_share_a_runner():
    found = {}

    def work(number):
        found[number] = [flowsim.evaluate(TURN, {"t": ANGLES + number})["z"].value for _ in range(10)]

    threads = [threading.Thread(target=work, args=(number,)) for number in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    for number in range(4):
        np.testing.assert_allclose(found[number], [np.cos(ANGLES + number)] * 10, atol=1e-14)


SLOPED = {
    "parameters": {"w": [0.1, 0.2], "h": 1, "half": "h / 2"},
    "circuit": {"qubits": 2, "gates": [{"ry": "all", "params": "w"}, {"cx": [0, 1]}]},
    "outputs": {"z": {"expectation": "h Z1"}},
}


@pytest.mark.parametrize("method", ["statevector", "density_matrix", "mps"])
def test_gradients_by_angles_and_coefficients(method, device_name):
    rng = np.random.default_rng(0)
    w, h = rng.uniform(0, 3, (20, 2)), rng.normal(size=20)
    config = SLOPED | {"method": method, "device": device_name, "parameters": {"w": [0.1, 0.2], "h": 1}}
    found = flowsim.evaluate(config, {"w": w, "h": h}, gradient=["w", "h"])["z"]
    product = np.cos(w).prod(axis=1)
    assert found.value == pytest.approx(h * product) and found.gradient["h"] == pytest.approx(product)
    assert found.gradient["w"] == pytest.approx(-h[:, None] * np.sin(w) * np.cos(w[:, ::-1]))


@pytest.mark.parametrize(
    ("keys", "name", "cause"),
    [
        ({}, "x", "no parameter `x`"),
        ({}, "half", "defined from others"),
        ({"sweep": {"h": [1, 2]}}, "w", "has a sweep"),
        ({"outputs": {"z": {"counts": 5}}}, "w", "needs an `expectation`"),
    ],
)
def test_a_gradient_that_cannot_be_taken_is_refused(keys, name, cause):
    with pytest.raises(flowsim.ConfigError, match=cause):
        flowsim.evaluate(SLOPED | keys, {"w": np.ones((3, 2))}, gradient=[name])


def test_a_table_gives_the_same_bits_in_any_layout_and_for_any_rows(device_name):
    config = SLOPED | {"device": device_name, "outputs": {"z": {"expectation": "0.3 Z1 - X0 X1 + 2"}}}
    w = np.random.default_rng(1).uniform(0, 3, (999, 2))
    values = flowsim.evaluate(config, {"w": w})["z"].value
    assert values == pytest.approx(0.3 * np.cos(w).prod(axis=1) - np.sin(w[:, 0]) + 2)
    for rows in (slice(5, 6), slice(None, None, -3)):
        own = np.asfortranarray(w)[rows]
        assert (flowsim.evaluate(config, {"w": own})["z"].value == values[rows]).all()
        assert (flowsim.evaluate(config, {"w": own, "h": 1})["z"].value == values[rows]).all()
