"""The device, held to PennyLane's own suite and to `default.qubit`."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pennylane as qml
import pytest
from pennylane import numpy as pnp


@pytest.mark.slow
@pytest.mark.timeout(900)
@pytest.mark.parametrize("shots", ["None", "20000"])
def test_pennylanes_suite_passes(shots, tmp_path):
    command = [
        Path(sys.executable).with_name("pl-device-test"),
        "--device",
        "flowsim.qubit",
        "--shots",
        shots,
    ]
    ended = subprocess.run(
        [*command, "-q", "-p", "no:cacheprovider", "--device-kwargs", "device=cpu"],
        cwd=tmp_path,
        capture_output=True,
        text=True,
        env={**os.environ, "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"},
    )
    assert ended.returncode == 0 and " passed" in ended.stdout, ended.stdout[-5000:]


def gates(x):
    qml.StatePrep(np.array([0.6, 0, 0.48j, 0.64]), ["b", "a"])
    qml.Rot(x[0], x[1], 0.3, "c")
    qml.ctrl(qml.adjoint(qml.IsingYY(x[2], ["a", "b"])), "c", control_values=[0])
    qml.PauliRot(x[0] * 2, "XIY", ["c", "a", "b"])
    qml.QubitUnitary(qml.matrix(qml.CRY(0.4, [0, 1])), ["c", "a"])
    qml.SingleExcitation(x[1], ["b", "c"])
    qml.ctrl(qml.GlobalPhase(x[2]), "a")
    qml.ECR(["a", "c"])
    qml.IsingXY(x[0], ["a", "b"])


def both(measure, reference="default.qubit", **keys):
    def circuit(x):
        gates(x)
        return measure()

    return [
        qml.QNode(circuit, qml.device(name, wires=["a", "b", "c"]), **keys)
        for name in ("flowsim.qubit", reference)
    ]


MATRIX = qml.matrix(qml.X(0) @ qml.Y(1) + 0.5 * qml.Z(0) + qml.H(1))
SPARSE = qml.Y(0).sparse_matrix()
MEASURES = {
    "sums": lambda: (
        qml.expval(qml.X("a") @ qml.Y("c") + 2 * qml.Z("b")),
        qml.var(qml.X("a") + qml.Y("a") @ qml.Z("b")),
    ),
    "matrix": lambda: (qml.expval(qml.Hermitian(MATRIX, ["c", "a"])), qml.expval(qml.Projector([1], "b"))),
    "probabilities": lambda: (qml.probs(["c", "a"]), qml.probs(op=qml.X("a") @ qml.Y("b")), qml.probs()),
    "state": lambda: (qml.state(), qml.density_matrix(["c", "a"])),
    "entropies": lambda: (qml.vn_entropy("a"), qml.purity(["a", "c"]), qml.mutual_info("b", "c")),
    "sparse": lambda: (
        qml.expval(qml.SparseHamiltonian(SPARSE, "b")),
        qml.expval(qml.Z("a")),
    ),
}


@pytest.mark.parametrize("shape", [(3,), (3, 4)])
@pytest.mark.parametrize("name", MEASURES)
def test_measurements_match_with_and_without_broadcasting(name, shape):
    angles = np.random.default_rng(1).normal(size=shape)
    ours, theirs = (node(angles) for node in both(MEASURES[name]))
    for one, other in zip(ours, theirs, strict=True):
        assert np.shape(one) == np.shape(other)
        np.testing.assert_allclose(one, other, atol=1e-10)


@pytest.mark.parametrize("method", ["best", "adjoint", "parameter-shift"])
@pytest.mark.parametrize("shape", [(3,), (3, 2)])
def test_gradients_match(method, shape):
    if method == "parameter-shift" and shape[1:]:
        pytest.skip("PennyLane shifts no broadcast parameters")
    angles = pnp.array(np.random.default_rng(2).normal(size=shape), requires_grad=True)
    measure = MEASURES["matrix"]
    ours, theirs = both(measure, diff_method=method)[0], both(measure)[1]
    with qml.Tracker(ours.device) as tracker:
        slopes = [qml.jacobian(lambda x, node=node: pnp.stack(node(x)))(angles) for node in (ours, theirs)]
    np.testing.assert_allclose(*slopes, atol=1e-9)
    assert ("derivatives" in tracker.totals) == (method != "parameter-shift")


def test_channels_and_measurements_in_the_middle():
    def measure():
        qml.AmplitudeDamping(0.3, "a")
        qml.cond(qml.measure("b"), qml.RY)(0.7, "a")
        return qml.expval(qml.X("a")), qml.probs("a")

    ours, theirs = (node(np.arange(3.0)) for node in both(measure, "default.mixed"))
    np.testing.assert_allclose(np.hstack(ours), np.hstack(theirs), atol=1e-10)


def test_shots_estimate_sums_that_do_not_commute():
    ours, theirs = both(lambda: qml.expval(qml.X("a") @ qml.Y("c") + qml.Z("a") + qml.X("a") @ qml.X("b")))
    assert qml.set_shots(ours, [40_000] * 2)(np.arange(3.0)) == pytest.approx(
        [theirs(np.arange(3.0))] * 2, abs=0.05
    )


def test_a_wide_circuit_takes_another_method():
    @qml.qnode(qml.device("flowsim.qubit", wires=80))
    def chain(x):
        qml.RY(x, 0)
        for wire in range(79):
            qml.CNOT([wire, wire + 1])
        return qml.expval(qml.Z(79))

    assert qml.grad(chain)(pnp.array(0.3)) == pytest.approx(-np.sin(0.3))
