"""The steps of SciPy's LAPACK and BLAS, in place and without the interpreter's lock.

They read a matrix by columns. One in C order is its transpose to them, and a Hermitian one its conjugate.
"""

import ctypes
import sys
from collections.abc import Callable
from functools import cache
from importlib.machinery import PathFinder
from importlib.util import find_spec, module_from_spec
from typing import Any

import numpy as np

from flowsim.circuit.gates import Matrix
from flowsim.methods.mps.algebra.base import Reals, Wanted

_ONE, _ZERO = np.ones(1, np.complex128), np.zeros(1)
_BLOCK, _TRIANGLE = 8, 65 * 64
"""How many reflections are applied at once, and the room that LAPACK keeps for their triangular factor."""


def gram(matrix: Matrix, out: Matrix) -> None:
    """The adjoint of a contiguous matrix times itself, but only the triangle that `eigh` reads."""
    height, width = matrix.shape
    _call("blas", "zherk", b"L", b"N", width, height, _ONE, matrix, width, _ZERO, out, width)


def eigh(matrix: Matrix, rows: Matrix, wanted: Wanted) -> Reals:
    """As `Algebra.eigh`. A third of a whole solver's time goes to turning the vectors back, wanted or not."""
    side = len(matrix)
    values, beside, scales = np.empty(side), np.empty(side), np.empty(side, np.complex128)
    work = np.empty(_BLOCK * side + _TRIANGLE, np.complex128)
    _lapack("zhetrd", b"L", side, matrix, side, values, beside, scales, work, work.size)
    vectors, reals = np.empty((side, side)), np.empty(side * side + 4 * side + 1)
    integers = np.empty(5 * side + 3, np.int32)
    _lapack("dstedc", b"I", side, values, beside, vectors, side, reals, reals.size, integers, integers.size)
    count = wanted(values[::-1])
    rows[:count], rows[count:] = vectors[::-1][:count], 0
    _lapack("zunmtr", b"L", b"L", b"N", side, count, matrix, side, scales, rows, side, work, work.size)
    return values[::-1]


def orthonormalise(rows: Matrix, square: Matrix) -> None:
    height, width = rows.shape
    _call("blas", "zherk", b"U", b"C", height, width, _ONE, rows, width, _ZERO, square, height)
    _lapack("zpotrf", b"U", height, square, height)
    _call("blas", "ztrsm", b"R", b"U", b"N", b"N", width, height, _ONE, square, height, rows, width)


def gesvd(matrix: Matrix) -> tuple[Reals, Matrix]:
    """Singular values and adjoint right vectors by QR iteration, the slowest driver and the surest."""
    from scipy.linalg import svd

    _, values, rows = svd(matrix, full_matrices=False, lapack_driver="gesvd", check_finite=False)
    return values, rows


def _lapack(name: str, *arguments: Any) -> None:
    status = np.zeros(1, np.int32)
    _call("lapack", name, *arguments, status)
    if status[0]:
        raise np.linalg.LinAlgError(f"LAPACK's {name} failed with the status {status[0]}")


def _call(library: str, name: str, *arguments: Any) -> None:
    """Fortran takes everything by its address."""
    _routine(library, name)(*(_ADDRESS[type(argument)](argument) for argument in arguments))


_ADDRESS: dict[type, Callable[[Any], Any]] = {
    bytes: bytes,
    int: lambda number: ctypes.byref(ctypes.c_int(number)),
    # This refuses an array that is not contiguous.
    np.ndarray: lambda array: ctypes.byref(ctypes.c_char.from_buffer(array)),
}


@cache
def load(library: str) -> dict[str, Any]:
    """The routines of `blas` or `lapack` alone: all of `scipy.linalg` takes ten times as long to import."""
    name, package = f"scipy.linalg.cython_{library}", find_spec("scipy.linalg")
    if name in sys.modules:
        return dict(sys.modules[name].__pyx_capi__)
    spec = package and PathFinder.find_spec(name, package.submodule_search_locations)
    assert spec and spec.loader
    module = module_from_spec(spec)
    spec.loader.exec_module(module)
    # Cython lists its module there, so a later import would not bind it to the package.
    sys.modules.pop(name, None)
    return dict(module.__pyx_capi__)


@cache
def _routine(library: str, name: str) -> Any:
    capsule = load(library)[name]
    name_of = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(("PyCapsule_GetName", ctypes.pythonapi))
    opening = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
    return ctypes.CFUNCTYPE(None)(
        opening(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, name_of(capsule))
    )
