"""The gate table. Names and matrices are Qiskit's, global phase included.

In every matrix the first qubit is the index's lowest bit. A row's matrix covers its targets alone, and its
function takes numbers or arrays of them: arrays of shape `s` give matrices of shape `s + (d, d)`.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, cached_property
from itertools import product
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from flowsim.records.text import plural

Matrix: TypeAlias = NDArray[np.complex128]

GENERIC_ANGLES = (0.7319, 1.2847, 2.1093, 0.4561)
"""Angles at which nothing in a matrix vanishes by chance."""


@dataclass(frozen=True)
class GateSpec:
    """One named gate. Its qubits are written controls first."""

    name: str
    targets: int
    params: tuple[str, ...]
    matrix: Callable[..., Matrix]
    doc: str
    controls: int = 0
    diagonal: bool = False
    aliases: tuple[str, ...] = ()

    @property
    def qubits(self) -> int:
        return self.controls + self.targets

    @cached_property
    def is_additive(self) -> bool:
        """Whether its k-th power is the same gate at k times its one angle.

        >>> GATES["crx"].is_additive, GATES["u2"].is_additive
        (True, False)
        """
        return len(self.params) == 1 and np.allclose(self.matrix(0.3) @ self.matrix(1.1), self.matrix(1.4))


def _sparse(side: int, entries: dict[tuple[int, int], Any]) -> Matrix:
    """The identity, with some entries replaced."""
    matrix = np.zeros((*np.broadcast(0, *entries.values()).shape, side, side), np.complex128)
    for (row, column), value in ({(k, k): 1 for k in range(side)} | entries).items():
        matrix[..., row, column] = value
    return matrix


def _plane(first: int, second: int, a: Any, b: Any, c: Any, d: Any) -> dict[tuple[int, int], Any]:
    """The entries of [[a, b], [c, d]] acting on two basis states."""
    return {(first, first): a, (first, second): b, (second, first): c, (second, second): d}


def _fixed(entries: Any) -> Callable[[], Matrix]:
    matrix = np.array(entries, np.complex128)
    matrix.flags.writeable = False
    return lambda: matrix


def _cis(angle: Any) -> Any:
    return np.exp(1j * angle)


PAULI: dict[str, Matrix] = {
    "I": _fixed([[1, 0], [0, 1]])(),
    "X": _fixed([[0, 1], [1, 0]])(),
    "Y": _fixed([[0, -1j], [1j, 0]])(),
    "Z": _fixed([[1, 0], [0, -1]])(),
}


def pauli_stack(letters: str) -> Matrix:
    return np.array([PAULI[letter] for letter in letters])


def pauli_matrix(letters: str) -> Matrix:
    """The product of Paulis, the first letter on the lowest bit."""
    matrix: Any = np.ones((1, 1), np.complex128)
    for letter in letters:
        matrix = np.kron(PAULI[letter], matrix)
    return np.asarray(matrix, np.complex128)


@cache
def pauli_basis(width: int) -> tuple[list[str], Matrix]:
    """All Pauli strings of a width, the identity first, and their matrices."""
    strings = ["".join(letters) for letters in product("IXYZ", repeat=width)]
    return strings, np.array([pauli_matrix(string) for string in strings])


def pauli_terms(matrices: Matrix) -> Matrix:
    """The coefficient of each of those strings in a matrix, or in each of a stack."""
    side = matrices.shape[-1]
    basis = pauli_basis(side.bit_length() - 1)[1].reshape(-1, side * side)
    return np.asarray(matrices.reshape(*matrices.shape[:-2], -1) @ basis.conj().T / side)


def rotation(letters: str) -> Callable[[Any], Matrix]:
    """The function from theta to exp(-i theta P / 2)."""
    identity, generator = np.eye(1 << len(letters)), -1j * pauli_matrix(letters)

    def matrix(theta: Any) -> Matrix:
        half = np.asarray(theta)[..., None, None] / 2
        return np.asarray(np.cos(half) * identity + np.sin(half) * generator)

    return matrix


def _u(theta: Any, phi: Any, lam: Any, gamma: Any = 0) -> Matrix:
    cos, sin = np.cos(theta / 2) * _cis(gamma), np.sin(theta / 2) * _cis(gamma)
    return _sparse(2, _plane(0, 1, cos, -_cis(lam) * sin, _cis(phi) * sin, _cis(phi + lam) * cos))


def _phase(theta: Any) -> Matrix:
    return _sparse(2, {(1, 1): _cis(theta)})


def _turn(side: int, first: int, second: int) -> Callable[[Any, Any], Matrix]:
    """A rotation by theta between two basis states, about the axis at phi from X."""

    def matrix(theta: Any, phi: Any) -> Matrix:
        cos, sin = np.cos(theta / 2), -1j * np.sin(theta / 2)
        return _sparse(side, _plane(first, second, cos, sin * _cis(-phi), sin * _cis(phi), cos))

    return matrix


def _givens(side: int, first: int, second: int) -> Callable[[Any], Matrix]:
    def matrix(phi: Any) -> Matrix:
        cos, sin = np.cos(phi / 2), np.sin(phi / 2)
        return _sparse(side, _plane(first, second, cos, -sin, sin, cos))

    return matrix


def _fsim(theta: Any, phi: Any) -> Matrix:
    cos, sin = np.cos(theta), -1j * np.sin(theta)
    return _sparse(4, _plane(1, 2, cos, sin, sin, cos) | {(3, 3): _cis(-phi)})


def _controlled(name: str, base: GateSpec, controls: int = 1, aliases: tuple[str, ...] = ()) -> GateSpec:
    doc = f"`{base.name}` with {plural(controls, 'control')}"
    return GateSpec(name, base.targets, base.params, base.matrix, doc, controls, base.diagonal, aliases)


_HALF = 0.5**0.5
_SX = np.array([[1 + 1j, 1 - 1j], [1 - 1j, 1 + 1j]]) / 2
_ECR = _HALF * (pauli_matrix("XI") - pauli_matrix("YX"))
_RCCX = _sparse(8, _plane(3, 7, 0, -1j, 1j, 0) | {(5, 5): -1})
_RCCCX = _sparse(16, _plane(7, 15, 0, 1, -1, 0) | {(3, 3): 1j, (11, 11): -1j})
_THETA, _EULER = ("theta",), ("theta", "phi", "lambda")

_UNCONTROLLED = (
    GateSpec(
        "global_phase", 0, _THETA, lambda t: _sparse(1, {(0, 0): _cis(t)}), "exp(i theta)", diagonal=True
    ),
    GateSpec("id", 1, (), _fixed(PAULI["I"]), "the identity", diagonal=True, aliases=("i",)),
    GateSpec("x", 1, (), _fixed(PAULI["X"]), "Pauli X"),
    GateSpec("y", 1, (), _fixed(PAULI["Y"]), "Pauli Y"),
    GateSpec("z", 1, (), _fixed(PAULI["Z"]), "Pauli Z", diagonal=True),
    GateSpec("h", 1, (), _fixed([[_HALF, _HALF], [_HALF, -_HALF]]), "Hadamard"),
    GateSpec("s", 1, (), _fixed(np.diag([1, 1j])), "diag(1, i)", diagonal=True),
    GateSpec("sdg", 1, (), _fixed(np.diag([1, -1j])), "the inverse of `s`", diagonal=True),
    GateSpec("t", 1, (), _fixed(_phase(np.pi / 4)), "diag(1, exp(i pi/4))", diagonal=True),
    GateSpec("tdg", 1, (), _fixed(_phase(-np.pi / 4)), "the inverse of `t`", diagonal=True),
    GateSpec("sx", 1, (), _fixed(_SX), "the square root of X"),
    GateSpec("sxdg", 1, (), _fixed(_SX.conj()), "the inverse of `sx`"),
    GateSpec("p", 1, _THETA, _phase, "diag(1, exp(i theta))", diagonal=True, aliases=("u1", "phase")),
    GateSpec("rx", 1, _THETA, rotation("X"), "exp(-i theta X/2)"),
    GateSpec("ry", 1, _THETA, rotation("Y"), "exp(-i theta Y/2)"),
    GateSpec("rz", 1, _THETA, rotation("Z"), "exp(-i theta Z/2)", diagonal=True),
    GateSpec("r", 1, ("theta", "phi"), _turn(2, 0, 1), "exp(-i theta (X cos phi + Y sin phi)/2)"),
    GateSpec("u", 1, _EULER, _u, "p(phi) ry(theta) p(lambda)", aliases=("u3",)),
    GateSpec("u2", 1, ("phi", "lambda"), lambda phi, lam: _u(np.pi / 2, phi, lam), "u(pi/2, phi, lambda)"),
    GateSpec("swap", 2, (), _fixed(np.eye(4)[[0, 2, 1, 3]]), "exchanges two qubits"),
    GateSpec("iswap", 2, (), _fixed(_sparse(4, _plane(1, 2, 0, 1j, 1j, 0))), "exp(i pi (XX + YY)/4)"),
    GateSpec("dcx", 2, (), _fixed(np.eye(4)[[0, 3, 1, 2]]), "`cx` one way, then the other"),
    GateSpec("ecr", 2, (), _fixed(_ECR), "echoed cross-resonance"),
    GateSpec("rxx", 2, _THETA, rotation("XX"), "exp(-i theta XX/2)"),
    GateSpec("ryy", 2, _THETA, rotation("YY"), "exp(-i theta YY/2)"),
    GateSpec("rzz", 2, _THETA, rotation("ZZ"), "exp(-i theta ZZ/2)", diagonal=True),
    GateSpec("rzx", 2, _THETA, rotation("ZX"), "exp(-i theta ZX/2), Z on the first qubit"),
    GateSpec("xx_plus_yy", 2, ("theta", "beta"), _turn(4, 1, 2), "a rotation between 01 and 10"),
    GateSpec("xx_minus_yy", 2, ("theta", "beta"), _turn(4, 0, 3), "a rotation between 00 and 11"),
    GateSpec("fsim", 2, ("theta", "phi"), _fsim, "exp(-i theta (XX + YY)/2), then exp(-i phi) on 11"),
    GateSpec("single_excitation", 2, ("phi",), _givens(4, 2, 1), "01 to cos(phi/2) 01 + sin(phi/2) 10"),
    GateSpec(
        "double_excitation", 4, ("phi",), _givens(16, 12, 3), "0011 to cos(phi/2) 0011 + sin(phi/2) 1100"
    ),
    GateSpec("rccx", 3, (), _fixed(_RCCX), "`ccx` up to relative phases"),
    GateSpec("rcccx", 4, (), _fixed(_RCCCX), "`c3x` up to relative phases", aliases=("rc3x",)),
)
_BASE = {spec.name: spec for spec in _UNCONTROLLED}
_CONTROLLED = (
    _controlled("cx", _BASE["x"], aliases=("cnot",)),
    *(_controlled(f"c{name}", _BASE[name]) for name in ("y", "z", "h", "s", "sdg", "sx", "rx", "ry", "rz")),
    _controlled("cp", _BASE["p"], aliases=("cu1", "cphase")),
    _controlled("cu3", _BASE["u"]),
    GateSpec("cu", 1, (*_EULER, "gamma"), _u, "exp(i gamma) `u` with 1 control", controls=1),
    _controlled("cswap", _BASE["swap"], aliases=("fredkin",)),
    _controlled("ccx", _BASE["x"], 2, aliases=("toffoli",)),
    _controlled("ccz", _BASE["z"], 2),
    _controlled("c3x", _BASE["x"], 3),
    _controlled("c4x", _BASE["x"], 4),
    _controlled("c3sx", _BASE["sx"], 3, aliases=("c3sqrtx",)),
)

GATES: dict[str, GateSpec] = {spec.name: spec for spec in (*_UNCONTROLLED, *_CONTROLLED)}
"""Rows by their own name, which is the one that a `Gate` carries."""

GATE_NAMES: dict[str, GateSpec] = {
    name: spec for spec in GATES.values() for name in (spec.name, *spec.aliases)
}
"""Rows by every name that a user may write, in lower case."""

_BY_CONTROLS = {
    (spec.matrix, spec.controls): spec.name for spec in reversed(GATES.values()) if spec.name != "cu"
}
"""`cu` shares the matrix of `u`, but takes a fourth angle."""


def controlled_name(name: str, controls: int) -> str:
    """The name of a gate with further controls: the table's, if it has such a row.

    >>> controlled_name("x", 1), controlled_name("cx", 1), controlled_name("layer", 2)
    ('cx', 'ccx', 'ctrl @ ctrl @ layer')
    """
    spec = GATE_NAMES.get(name)
    known = spec and spec.name != "cu" and _BY_CONTROLS.get((spec.matrix, spec.controls + controls))
    return known or "ctrl @ " * min(controls, 5) + name
