"""The matrices of `unitary` gates and `kraus` channels, written out or in `.npy` files."""

from typing import Any

import numpy as np

from flowsim.circuit.formula import complex_value, parse
from flowsim.circuit.gates import Matrix
from flowsim.circuit.io.arrays import from_textbook_order, map_array, matrix_width
from flowsim.circuit.limits import MAX_MATRIX_QUBITS, past_limit
from flowsim.codes import Code
from flowsim.config.build.scope import Scope
from flowsim.config.schema.models import MATRIX_ORDERS
from flowsim.config.yaml.data import described
from flowsim.config.yaml.document import At

_ORDER_HELP = (
    "`order: textbook` if the first qubit listed is the index's highest bit, "
    "`order: qiskit` if it is the lowest"
)


def complex_number(scope: Scope, raw: Any, at: At) -> complex:
    """A number, an expression such as `exp(1j*pi/4)`, or `[re, im]`."""
    if isinstance(raw, list) and len(raw) == 2:
        return complex(scope.number(raw[0], (*at, 0)), scope.number(raw[1], (*at, 1)))
    if not isinstance(raw, str):
        return complex(scope.number(raw, at))
    with scope.placing(at):
        return complex_value(parse(raw), scope)


def read_array(scope: Scope, raw: Any, at: At) -> Matrix:
    """Rows of entries, or whatever array a `.npy` file holds."""
    if isinstance(raw, str):
        with scope.placing(at):
            array = map_array(scope.array_file(raw, at).path, Code.MATRIX)
        if array.size > 4**MAX_MATRIX_QUBITS:
            raise past_limit("qubits in one matrix", MAX_MATRIX_QUBITS, scope.place(at))
        return np.array(array, np.complex128)
    if not (isinstance(raw, list) and all(isinstance(row, list) and len(row) == len(raw) for row in raw)):
        message = f"a matrix is a list of as many rows as each row has entries; this is {described(raw)}"
        raise scope.error(Code.MATRIX, message, at, "write [[0, 1], [1, 0]], or name a .npy file")
    if len(raw) > 1 << MAX_MATRIX_QUBITS:
        raise past_limit("qubits in one matrix", MAX_MATRIX_QUBITS, scope.place(at))
    rows = [
        [complex_number(scope, entry, (*at, i, j)) for j, entry in enumerate(row)]
        for i, row in enumerate(raw)
    ]
    return np.array(rows, np.complex128)


def in_own_order(scope: Scope, matrix: Matrix, order: Any, at: At) -> Matrix:
    """The matrix written here, with its first qubit as the index's lowest bit. `order` stands beside it."""
    with scope.placing(at):
        width = matrix_width(matrix)
    if order is None:
        if width > 1:
            raise scope.missing(f"a matrix on {width} qubits needs `order`", at[:-1], f"add {_ORDER_HELP}")
        return matrix
    if str(order).lower() not in MATRIX_ORDERS:
        raise scope.error(
            Code.VALUE, f"no order is called {described(order)}", (*at[:-1], "order"), _ORDER_HELP
        )
    return from_textbook_order(matrix) if order.lower() == "textbook" else matrix
