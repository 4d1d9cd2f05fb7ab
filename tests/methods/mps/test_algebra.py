"""Each device's array operations and factorisations, beside NumPy's."""

from contextlib import nullcontext
from types import SimpleNamespace

import numpy as np
import pytest

from flowsim.errors import RunError
from flowsim.methods.mps.algebra.gpu import GpuAlgebra
from flowsim.methods.mps.engine import open_algebra
from flowsim.methods.mps.factoring import leading_bases
from flowsim.methods.mps.hamiltonians.spectrum import left_basis
from flowsim.methods.mps.truncation import Rule
from tests import oracle


@pytest.fixture(params=["cpu", *(pytest.param(name, marks=pytest.mark.gpu) for name in ("gpu", "portable"))])
def device_name(request):
    """`portable` is a GPU held to the routines that ROCm has."""
    return request.param


@pytest.fixture
def algebra(device, device_name):
    algebra = GpuAlgebra(device) if device_name == "portable" else open_algebra(device)
    with algebra.at_work():
        yield algebra
    algebra.close()


def noise(*shape):
    return np.random.default_rng(shape).normal(size=(*shape, 2)) @ [1, 1j]


def with_spectrum(height, width, weights):
    rng, rank = np.random.default_rng(height), len(weights)
    left, right = oracle.random_unitary(height, rng)[:, :rank], oracle.random_unitary(width, rng)[:rank]
    return left * np.sqrt(weights / weights.sum()) @ right


def check(algebra, found, expected, atol=1e-13):
    np.testing.assert_allclose(algebra.device.to_host(found), expected, atol=atol, rtol=0)


def test_copies_scale_and_convert_any_view(algebra):
    stack, scales = noise(3, 5, 2, 7), np.arange(15.0).reshape(3, 5, 1, 1)
    there = algebra.upload(stack)
    check(algebra, algebra.copied(there, scales), stack * scales)
    check(algebra, algebra.copied(there[1, ::-2, :, 2:5].T, 0.5), stack[1, ::-2, :, 2:5].T / 2)
    narrow = algebra.kept(there[0], np.complex64, 2.0)
    check(algebra, algebra.widened(narrow), (2 * stack[0]).astype(np.complex64), atol=0)


def test_gates_weights_and_choices_of_rows(algebra):
    stack, gates, rows = noise(3, 5, 4, 7), noise(3, 4, 4), noise(2, 3, 1000)
    out = algebra.empty(stack.shape)
    algebra.mix(gates, algebra.upload(stack), out)
    check(algebra, out, np.einsum("gpq,glqr->glpr", gates, stack))
    np.testing.assert_allclose(algebra.row_weights(algebra.upload(rows)), (abs(rows) ** 2).sum(axis=2))
    indices, scales = np.array([2, 0, 2]), np.array([1.0, 2.0, 3.0])
    expected = stack[indices] * scales[:, None, None, None]
    check(algebra, algebra.take(algebra.upload(stack), indices, scales), expected)


@pytest.mark.parametrize(
    ("height", "inner", "width"), [(1, 1, 1), (1, 5, 3), (4, 1, 6), (7, 9, 1), (6, 5, 4)]
)
def test_products_of_matrices_and_stacks(algebra, height, inner, width):
    for left_count, right_count in (((), ()), ((3,), ()), ((), (3,)), ((3,), (3,))):
        left, right = noise(*left_count, height, inner), noise(*right_count, inner, width)
        for adjoint, first, second in (
            (None, left, right),
            ("left", left.mT.conj(), right),
            ("right", left, right.mT.conj()),
        ):
            check(
                algebra, algebra.matmul(algebra.upload(first), algebra.upload(second), adjoint), left @ right
            )


@pytest.mark.parametrize("smallest", [1, 1e-6, 1e-14, 1e-26, 0])
@pytest.mark.parametrize("shape", [(1, 2), (20, 40), (24, 24), (9, 4)])
def test_lq_gives_orthonormal_rows_however_poor_the_condition(algebra, shape, smallest):
    matrix = with_spectrum(*shape, smallest ** np.linspace(0, 1, min(shape)))
    carry, rows = map(algebra.device.to_host, algebra.lq(algebra.upload(matrix)))
    np.testing.assert_allclose(rows @ rows.conj().T, np.eye(len(rows)), atol=1e-12)
    np.testing.assert_allclose(carry @ rows, matrix, atol=1e-13)


@pytest.mark.parametrize("shape", [(2, 2), (2, 8), (8, 2), (24, 40), (40, 24), (72, 72)])
def test_every_driver_cuts_where_the_true_spectrum_says(algebra, shape):
    """The spectra are flat, falling far past what one Gram matrix resolves, and of rank 1."""
    rank, rule = min(shape), Rule(cutoff=1e-16)
    spectra = np.array([np.ones(rank), np.geomspace(1, 1e-27, rank), np.eye(1, rank)[0]])
    spectra /= spectra.sum(axis=1, keepdims=True)
    stack = np.array([with_spectrum(*shape, weights) for weights in spectra])
    kept, dropped = rule.cut(spectra)
    for driver in ("auto", "gram", *algebra.svd_drivers):
        bases = leading_bases(algebra, algebra.upload(stack), np.full(3, rank), rule, driver)
        assert bases.kept.tolist() == kept.tolist(), driver
        np.testing.assert_allclose(bases.dropped, dropped, rtol=1e-3, atol=1e-20, err_msg=driver)
        for matrix, rows, count in zip(stack, algebra.device.to_host(bases.rows), kept, strict=True):
            basis = rows[:count]
            np.testing.assert_allclose(basis @ basis.conj().T, np.eye(count), atol=1e-7, err_msg=driver)
            assert np.linalg.norm(matrix - matrix @ basis.conj().T @ basis) < 1.01e-8, driver


@pytest.mark.parametrize("failure", ["raises", "is silent"])
def test_a_driver_that_does_not_converge_hands_over_to_the_next(algebra, monkeypatch, failure):
    weights, working, true_svd = np.geomspace(1, 0.01, 20), set(algebra.svd_drivers[-1:]), algebra.svd

    def broken(stack, *_):
        if failure == "raises":
            raise np.linalg.LinAlgError("did not converge")
        return np.full(stack.shape[:2], np.nan)

    def svd(stack, rows, driver):
        return (true_svd if driver in working else broken)(stack, rows, driver)

    def split():
        stack = algebra.upload(with_spectrum(20, 20, weights)[None])
        return leading_bases(algebra, stack, np.array([20]), Rule(1e-16), "auto")

    monkeypatch.setattr(algebra, "eigh", broken)
    monkeypatch.setattr(algebra, "svd", svd)
    np.testing.assert_allclose(split().weights[0], weights / weights.sum())
    working.clear()
    with pytest.raises(RunError, match="no SVD driver could split a 20×20 matrix"):
        split()


@pytest.mark.parametrize("shape", [(60, 60), (80, 40), (30, 70)])
def test_graded_gram_matrices_give_the_spectrum_down_to_rounding(device, shape):
    rng, rank = np.random.default_rng(shape), min(shape)
    left, right = (np.linalg.qr(rng.normal(size=(side, rank, 2)) @ [1, 1j])[0] for side in shape)
    values = np.logspace(0, -14, rank)
    matrix = left * values @ right.T
    vectors, weights = left_basis(
        SimpleNamespace(device=device, shared_solver=nullcontext), device.xp.asarray(matrix), np.min
    )
    vectors = device.to_host(vectors)
    np.testing.assert_allclose(vectors.conj().T @ vectors, np.eye(rank), atol=3e-14)
    for found in (np.sqrt(weights), np.linalg.norm(vectors.conj().T @ matrix, axis=1)):
        np.testing.assert_allclose(found, values, rtol=2e-3, atol=1e-15)
