"""The primitives and the backend, held to Qiskit's reference primitives and to Aer."""

import numpy as np
import pytest
from qiskit import ClassicalRegister, QuantumCircuit, QuantumRegister, transpile
from qiskit.circuit import Parameter
from qiskit.circuit.library import efficient_su2
from qiskit.primitives import BackendSamplerV2, StatevectorEstimator, StatevectorSampler
from qiskit.providers.fake_provider import GenericBackendV2
from qiskit.quantum_info import SparseObservable, SparsePauliOp, hellinger_fidelity, random_pauli_list
from qiskit_aer import AerSimulator
from qiskit_aer.noise import NoiseModel
from qiskit_aer.primitives import EstimatorV2

import flowsim
from flowsim.qiskit import Backend, Estimator, Sampler

ANSATZ = efficient_su2(3, reps=1)
DEVICE = GenericBackendV2(5, coupling_map=[[0, 1], [1, 2], [2, 3], [3, 4]], seed=2)


def observables(shape, rng):
    sums = np.empty(shape, object)
    for index in np.ndindex(shape):
        sums[index] = SparsePauliOp(random_pauli_list(3, 3, rng, phase=False), rng.normal(size=3))
    return sums.tolist()


@pytest.mark.parametrize(
    ("of_observables", "of_values"),
    [((), ()), ((3,), ()), ((), (4,)), ((2, 1), (3,)), ((40,), (40,)), ((2, 1, 2), (3, 1))],
)
def test_the_estimator_broadcasts_as_the_reference_does(of_observables, of_values):
    rng = np.random.default_rng(1)
    pubs = [(ANSATZ, observables(of_observables, rng), rng.normal(size=(*of_values, ANSATZ.num_parameters)))]
    ours, theirs = (one.run(pubs).result()[0] for one in (Estimator(), StatevectorEstimator()))
    assert (
        ours.data.shape == theirs.data.shape
        and ours.metadata["accuracy"] == "exact"
        and not ours.data.stds.any()
    )
    np.testing.assert_allclose(ours.data.evs, theirs.data.evs, atol=1e-12)


def test_any_names_projectors_and_a_circuit_that_changes_in_place():
    circuit, estimator = QuantumCircuit(2), Estimator()
    circuit.ry(Parameter("my angle") * 2, 0)
    for expected in (np.sin(0.4) ** 2, np.cos(0.4) ** 2):
        assert estimator.run([(circuit, SparseObservable("01"), [0.4])]).result()[
            0
        ].data.evs == pytest.approx(expected)
        circuit.x(0)


def test_a_transpiled_circuit_under_a_devices_noise_has_aers_value():
    circuit = transpile(ANSATZ, DEVICE, initial_layout=[3, 1, 2], seed_transpiler=1)
    pubs = [
        (
            circuit,
            SparsePauliOp(["ZXI", "IYZ"], [1, 0.5]).apply_layout(circuit.layout),
            np.arange(24).reshape(2, 12),
        )
    ]
    options = {
        "noise_model": NoiseModel.from_backend(DEVICE),
        "method": "density_matrix",
        "enable_truncation": False,
    }
    expected = EstimatorV2(options={"backend_options": options}).run(pubs).result()[0].data.evs
    for model in (options["noise_model"], DEVICE):
        np.testing.assert_allclose(
            Estimator(noise_model=model).run(pubs).result()[0].data.evs, expected, atol=1e-9
        )


def test_errors_are_stated_and_a_missed_tolerance_raises():
    circuit = efficient_su2(12, reps=6, entanglement="circular")
    pubs = [(circuit, "IIIIIZZIIIII", np.random.default_rng(1).normal(size=circuit.num_parameters))]
    estimator = Estimator(method="mps", mps={"max_bond": 4})
    job = estimator.run(pubs, precision=1e-6)
    with pytest.raises(flowsim.CheckError, match="tolerance"):
        job.result()
    noisy = Estimator(method="statevector", trajectories=50, noise=[{"after": "cx", "bit_flip": 0.01}])
    result = noisy.run(pubs).result()[0]
    assert result.metadata["accuracy"] == "sampled" and result.data.stds == result.metadata["stderr"] > 0


def several_registers():
    circuit = QuantumCircuit(QuantumRegister(4), ClassicalRegister(2, "a"), ClassicalRegister(9, "b"))
    circuit.ry(Parameter("t"), 0)
    circuit.cx(0, 2)
    circuit.x(1)
    circuit.measure([0, 1, 2], [1, 10, 3])
    return circuit


def test_the_sampler_has_the_references_registers_and_shapes():
    pubs = [(several_registers(), np.array([[0.5, 2], [0.5, np.pi]])[..., None], 4000)]
    ours, theirs = (one.run(pubs).result()[0] for one in (Sampler(seed=1), StatevectorSampler(seed=1)))
    assert ours.data.b.array.shape == theirs.data.b.array.shape
    for index in np.ndindex(2, 2):
        assert (
            hellinger_fidelity(ours.join_data().get_counts(index), theirs.join_data().get_counts(index))
            > 0.998
        )
    first, second = ours.data.a.array[:, 0, :, 0] > 0
    assert (
        abs(np.corrcoef(first, second)[0, 1]) < 0.06 and abs(first[:2000].mean() - first[2000:].mean()) < 0.03
    )


def test_a_seed_repeats_and_no_two_calls_share_their_shots():
    pubs = [(several_registers(), [1.5])]
    draws = [
        [one.run(pubs).result()[0].data.a for _ in range(2)] for one in (Sampler(seed=1), Sampler(seed=1))
    ]
    assert draws[0] == draws[1] and draws[0][0] != draws[0][1]


def dynamic():
    circuit = QuantumCircuit(
        QuantumRegister(2), flag := ClassicalRegister(1, "flag"), ClassicalRegister(2, "out")
    )
    circuit.ry(1, 0)
    circuit.measure(0, 0)
    with circuit.if_test((flag, 1)):
        circuit.h(1)
    circuit.measure([0, 1], [1, 2])
    return circuit


def test_the_backend_runs_control_flow_as_aer_does():
    backend = Backend(seed=1)
    result = backend.run(transpile(dynamic(), backend), shots=20_000, memory=True).result()
    expected = AerSimulator().run(dynamic(), shots=20_000, seed_simulator=1).result().get_counts()
    assert hellinger_fidelity(result.get_counts(), expected) > 0.999 and result.get_memory()[0] in expected
    through = BackendSamplerV2(backend=backend).run([dynamic()], shots=100).result()[0]
    assert through.data.out.num_shots == 100


def test_a_devices_backend_has_its_target_and_its_noise():
    backend, circuit = Backend.from_backend(DEVICE), ANSATZ.assign_parameters(np.arange(12))
    circuit = transpile(circuit.measure_all(inplace=False), backend, seed_transpiler=1)
    ours, theirs = (
        one.run(circuit, shots=100_000, seed_simulator=1).result().get_counts()
        for one in (backend, AerSimulator.from_backend(DEVICE))
    )
    assert hellinger_fidelity(ours, theirs) > 0.9998


def test_a_mistyped_key_is_refused():
    with pytest.raises(flowsim.ConfigError, match="`device`"):
        Sampler(devise="cpu")
