"""The examples in configs/, and whole experiments against outside values, through the Python API."""

import math
from pathlib import Path

import numpy as np
import pytest

import flowsim

CONFIGS = Path(__file__).parents[1] / "configs"
TOO_LARGE = {"quantum_volume_30.yaml"}
ELSEWHERE = "kicked_ising.yaml", "kicked_ising_weight10.yaml"
"""Examples of the planner, which its own tests run."""
EXAMPLES = sorted(path.name for path in CONFIGS.glob("*.yaml") if not path.name.startswith(ELSEWHERE))

pytestmark = pytest.mark.filterwarnings("ignore::flowsim.FlowsimWarning")


@pytest.fixture
def run(tmp_path_factory, device_name):
    def run(source, **overrides):
        source = CONFIGS / source if isinstance(source, str) else source
        out = tmp_path_factory.mktemp("runs") / "run"
        return list(flowsim.run(source, {"device": device_name, **overrides}, out=out).results.points)

    return run


@pytest.mark.parametrize("name", EXAMPLES)
def test_each_example_checks_itself_and_lints_clean(name):
    config = flowsim.load(CONFIGS / name).resolved
    assert all(step.get("expect") for step in config.get("steps", {"": config}).values())
    assert flowsim.lint(CONFIGS / name) == []


@pytest.mark.slow
@pytest.mark.parametrize("name", [name for name in EXAMPLES if name not in TOO_LARGE])
def test_each_example_meets_its_checks(name, device_name, tmp_path):
    archive = flowsim.run(CONFIGS / name, {"device": device_name}, out=tmp_path / "run")
    assert archive.status == "complete" and archive.checks


@pytest.mark.parametrize("method", ["statevector", "mps"])
@pytest.mark.parametrize("optimizer", ["l-bfgs-b", "cobyla", "nelder-mead"])
def test_every_optimiser_reaches_the_ground_state_of_h2(optimizer, method, run):
    (point,) = run("h2_vqe.yaml", method=method, **{"minimize.optimizer": optimizer})
    # The full configuration interaction energy in OpenFermion's H2_sto-3g_singlet_0.7414.hdf5.
    assert point.outputs["energy"].value == pytest.approx(-1.137270174625328, abs=1e-8)
    gradient = {"statevector": "adjoint", "mps": "parameter-shift"}[method]
    assert point.optimisation.gradient == (gradient if optimizer == "l-bfgs-b" else "none")
    assert point.optimisation.converged


def test_maximize_finds_the_top_of_the_qaoa_landscape(run):
    (point,) = run("qaoa_maximize.yaml")
    assert point.outputs["cut"].value == pytest.approx(10.386751345948, abs=1e-11)
    assert point.optimum == pytest.approx({"gamma": math.atan(0.5**0.5), "beta": math.pi / 8}, abs=1e-6)


def test_the_noisy_ghz_population_is_exact_by_density_matrix_and_sampled_otherwise(run):
    # The figure is that of Qiskit Aer 0.18's density matrix.
    exact, *sampled = (point.outputs["population"] for point in run("noisy_ghz.yaml", trajectories=20_000))
    assert (sum(exact.value.values()), exact.accuracy) == (pytest.approx(0.8095808740204532), "exact")
    for output in sampled:
        assert output.accuracy == "sampled" and 0 < sum(output.stderr.values()) < 0.002
        assert sum(output.value.values()) == pytest.approx(0.809580874, abs=4 * sum(output.stderr.values()))


def test_a_points_shots_do_not_depend_on_its_neighbours_and_seeds_are_unrelated(run):
    def shots(angles, seed=1):
        config = {
            "parameters": {"angle": 0},
            "circuit": {"qubits": 20, "gates": [{"ry": "all", "params": "angle"}, {"cx": "chain"}]},
            "outputs": {"shots": {"counts": 50}},
            "sweep": {"angle": angles},
        }
        return [point.outputs["shots"].value for point in run(config, seed=seed)]

    first, second = shots([1.5, 1.6])
    assert shots([1.7, 1.6, 1.5])[1:] == [second, first]
    assert not first.keys() & second.keys() and not first.keys() & shots([1.5], seed=2)[0].keys()


SWAP_SOME = [
    [[0.6, 0, 0, 0], [0, 0, 0.6, 0], [0, 0.6, 0, 0], [0, 0, 0, 0.6]],
    np.diag([0.8, -0.8, 0.8, -0.8]).tolist(),
]


def aer_error(rule):
    from qiskit_aer import noise

    (kind, value), *_ = rule.items()
    if kind == "depolarizing":
        return noise.depolarizing_error(value, 2)
    if kind == "kraus":
        return noise.kraus_error([np.array(matrix) for matrix in value])
    one = {
        "bit_flip": lambda: noise.pauli_error([("X", value), ("I", 1 - value)]),
        "phase_flip": lambda: noise.pauli_error([("Z", value), ("I", 1 - value)]),
        "amplitude_damping": lambda: noise.amplitude_damping_error(value),
        "phase_damping": lambda: noise.phase_damping_error(value),
        "thermal": lambda: noise.thermal_relaxation_error(value["t1"], value["t2"], value["duration"]),
    }[kind]()
    return one.tensor(one)


@pytest.mark.parametrize(
    "rule",
    [
        *(
            {kind: 0.2}
            for kind in ("depolarizing", "bit_flip", "phase_flip", "amplitude_damping", "phase_damping")
        ),
        {"thermal": {"t1": 50, "t2": 30, "duration": 8}},
        {"thermal": {"t1": 50, "t2": 90, "duration": 8}},
        {"kraus": SWAP_SOME, "order": "qiskit"},
    ],
    ids=lambda rule: next(iter(rule)),
)
def test_every_channel_matches_aer(rule, run):
    aer = pytest.importorskip("qiskit_aer")
    from qiskit import QuantumCircuit
    from qiskit.quantum_info import SparsePauliOp

    circuit = QuantumCircuit(3)
    for control, target in ((2, 0), (1, 2)):
        for qubit in range(3):
            circuit.u(1 + qubit, 0.4, 2 - control, qubit)
        circuit.cx(control, target)
    config = {
        "circuit": circuit.copy(),
        "noise": [{"after": "cnot", **rule}],
        "outputs": {axis: {"expectation": {"each": axis}} for axis in "XYZ"},
        "trajectories": 10**6,
        "sweep": {"method": ["density_matrix", "statevector"]},
    }
    model = aer.noise.NoiseModel()
    model.add_all_qubit_quantum_error(aer_error(rule), "cx")
    circuit.save_density_matrix()
    truth = aer.AerSimulator(method="density_matrix", noise_model=model).run(circuit).result().data()
    for point in run(config):
        for axis, output in point.outputs.items():
            paulis = (SparsePauliOp.from_sparse_list([(axis, [qubit], 1)], 3) for qubit in range(3))
            means = [truth["density_matrix"].expectation_value(pauli).real for pauli in paulis]
            assert np.all(
                np.abs(np.subtract(output.value, means)) <= 1e-12 + 5 * np.array(output.stderr or 0)
            )
