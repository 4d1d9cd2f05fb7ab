"""Whole experiments, wide enough for several passes, give on a GPU what they give on the CPU."""

import numpy as np
import pytest

import flowsim

pytestmark = [pytest.mark.gpu, pytest.mark.filterwarnings("ignore::flowsim.FlowsimWarning")]

LAYER = [{"ry": "all", "params": "a"}, {"cx": "chain"}, {"rzz": "ring", "params": "b"}]
PAULI_NOISE = [{"after": "cx", "depolarizing": 0.01}, {"readout": [0.01, 0.03]}]
DAMPING = [{"after": "ry", "amplitude_damping": 0.02}]
AVERAGES = {
    "energy": {"expectation": "Z0 Z1 + 0.5 X2 Y5 - X7"},
    "z": {"expectation": {"each": "Z"}},
    "marginal": {"probabilities": "all", "qubits": [7, 0, 3]},
}
STATE = {"entropy": {"entropy": [0, 2, 5]}, "state": {"state": True}}
SEARCH = {"output": "energy", "over": ["a", "b"], "optimizer": "l-bfgs-b", "max_iterations": 3}


def layers(qubits, between=(), **keys):
    circuit = {"qubits": qubits, "gates": [*LAYER, *between, *LAYER]}
    return {"parameters": {"a": 0.4, "b": 0.7}, "circuit": circuit, "outputs": AVERAGES, **keys}


def cases(method):
    """The same seed draws the same trajectories on both devices."""
    qubits, is_mixed = (9, True) if method == "density_matrix" else (16, False)
    series = {name: request | {"at": "step"} for name, request in AVERAGES.items()}
    return {
        "sweep": layers(qubits, sweep={"a": [0.1, 0.2, 0.3]}),
        "branches": layers(qubits, [{"measure": [1, 6]}, {"reset": 4}]),
        "series": layers(qubits, [{"snapshot": "step"}, *LAYER, {"snapshot": "step"}], outputs=series),
        "pauli noise": layers(qubits, noise=PAULI_NOISE, trajectories=30),
        "damping": layers(qubits, noise=DAMPING, trajectories=10),
        "search": layers(qubits, minimize=SEARCH | {"optimizer": "nelder-mead"}),
        "state": layers(qubits, outputs=AVERAGES | STATE, noise=DAMPING * is_mixed or None),
    }


def on(device, config, folder):
    config = {key: value for key, value in config.items() if value is not None}
    points = list(flowsim.run(config | {"device": device}, out=folder / device).results.points)
    assert all(point.device.startswith(device) for point in points)
    return points


def assert_same(config, folder, atol):
    for ours, truth in zip(on("gpu", config, folder), on("cpu", config, folder), strict=True):
        assert ours.memory["device"].peak <= ours.memory["device"].planned
        for name, output in ours.outputs.items():
            found, wanted = ([one.value for one in side.entries()] for side in (output, truth.outputs[name]))
            if output.files():
                if ours.method == "mps":
                    continue
                found, wanted = np.load(folder / "gpu" / found[0]), np.load(folder / "cpu" / wanted[0])
            assert output.accuracy == truth.outputs[name].accuracy
            np.testing.assert_allclose(found, wanted, atol=atol, rtol=0, err_msg=name)


@pytest.mark.parametrize("name", cases("statevector"))
@pytest.mark.parametrize("method", ["statevector", "density_matrix", "mps"])
def test_each_kind_of_experiment_is_the_same_on_both_devices(method, name, tmp_path):
    assert_same(cases(method)[name] | {"method": method}, tmp_path, 1e-6 if method == "mps" else 1e-9)


@pytest.mark.parametrize(("precision", "atol"), [("double", 1e-9), ("single", 5e-3)])
def test_an_adjoint_search_over_many_parameters_takes_the_same_steps(precision, atol, tmp_path):
    config = layers(18, minimize=SEARCH, method="statevector", precision=precision)
    config["parameters"]["a"] = {"size": 18, "uniform": [0, 1]}
    config["outputs"] = {"energy": {"expectation": {"mean": "X"}}}
    assert_same(config, tmp_path, atol)


@pytest.mark.parametrize("method", ["statevector", "density_matrix", "mps"])
def test_a_state_that_a_gpu_saved_starts_a_run_on_either_device(method, tmp_path):
    (saved,) = on("gpu", layers(8, outputs=STATE, method=method), tmp_path / "first")
    config = layers(8, method=method)
    config["circuit"]["initial_state"] = str(tmp_path / "first" / "gpu" / saved.outputs["state"].value)
    assert_same(config, tmp_path, 1e-6)
