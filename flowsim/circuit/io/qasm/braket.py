"""What Amazon Braket adds to OpenQASM 3: gates that need no definition, and pragmas that act on the state."""

import ast
import math
import re
from collections.abc import Callable
from itertools import product
from typing import Any, NamedTuple

import numpy as np

from flowsim.circuit import channels
from flowsim.circuit.channels import Kraus
from flowsim.circuit.expression import Expression, folded
from flowsim.circuit.gates import GATES
from flowsim.circuit.io.arrays import from_textbook_order, matrix_width, nearest_unitary
from flowsim.circuit.limits import MAX_MATRIX_QUBITS, past_limit
from flowsim.circuit.operations import UNITARY, Body, Channel, Gate
from flowsim.codes import Code
from flowsim.errors import ConfigError


class Definition(NamedTuple):
    angles: int
    qubits: int
    body: Callable[..., Body]


def _same(name: str) -> Definition:
    spec = GATES[name]
    return Definition(
        len(spec.params), spec.qubits, lambda *angles: (Gate(name, tuple(range(spec.qubits)), angles),)
    )


def _phase_on(first: int, second: int, angle: Expression) -> Body:
    """On the state in which the two qubits have these values."""
    ones = tuple(qubit for qubit, value in enumerate((first, second)) if value)
    return (Gate("global_phase", (), (angle,), ones, tuple({0, 1} - {*ones})),)


def _molmer_sorensen(first: Expression, second: Expression, angle: Expression) -> Body:
    turns = tuple(Gate("rz", (qubit,), (phase,)) for qubit, phase in enumerate((first, second)))
    return (*(turn._replace(inverse=True) for turn in turns), Gate("rxx", (0, 1), (angle,)), *turns)


_RENAMED = {
    **{"si": "sdg", "ti": "tdg", "v": "sx", "vi": "sxdg", "cv": "csx", "ccnot": "ccx", "prx": "r"},
    **{"phaseshift": "p", "cphaseshift": "cp", "xx": "rxx", "yy": "ryy", "zz": "rzz"},
}
BRAKET_GATES: dict[str, Definition] = {
    **{theirs: _same(ours) for theirs, ours in _RENAMED.items()},
    "cphaseshift00": Definition(1, 2, lambda angle: _phase_on(0, 0, angle)),
    "cphaseshift01": Definition(1, 2, lambda angle: _phase_on(0, 1, angle)),
    "cphaseshift10": Definition(1, 2, lambda angle: _phase_on(1, 0, angle)),
    "pswap": Definition(
        1, 2, lambda angle: (*_phase_on(0, 1, angle), *_phase_on(1, 0, angle), Gate("swap", (0, 1)))
    ),
    "xy": Definition(1, 2, lambda angle: (Gate("xx_plus_yy", (0, 1), (folded("neg", angle), 0.0)),)),
    "gpi": Definition(
        1, 1, lambda phi: (Gate("r", (0,), (math.pi, phi)), Gate("global_phase", (), (math.pi / 2,)))
    ),
    "gpi2": Definition(1, 1, lambda phi: (Gate("r", (0,), (math.pi / 2, phi)),)),
    "ms": Definition(3, 2, _molmer_sorensen),
}


def _spread(chance: float, letters: str, width: int) -> Kraus:
    """Shared evenly among the errors, as Braket counts it."""
    channels.check_probability(chance, "the error")
    errors = ["".join(string) for string in product(letters, repeat=width)][1:]
    return channels.pauli(dict.fromkeys(errors, chance / len(errors)))


def _generalised_damping(decay: float, downwards: float) -> Kraus:
    channels.check_probability(downwards, "probability")
    return channels.towards(_named("amplitude_damping")(decay), 1 - downwards)


def _named(name: str) -> Callable[[float], Any]:
    return lambda chance: channels.named(name, chance)


_NOISE: dict[str, Callable[..., Kraus]] = {
    **{name: _named(name) for name in ("bit_flip", "phase_flip", "amplitude_damping", "phase_damping")},
    "depolarizing": lambda chance: _spread(chance, "IXYZ", 1),
    "two_qubit_depolarizing": lambda chance: _spread(chance, "IXYZ", 2),
    "two_qubit_dephasing": lambda chance: _spread(chance, "IZ", 2),
    "pauli_channel": lambda x, y, z: channels.pauli({"X": x, "Y": y, "Z": z}),
    "generalized_amplitude_damping": _generalised_damping,
    "kraus": lambda *rows: channels.kraus(
        [from_textbook_order(np.array(one, np.complex128)) for one in rows]
    ),
}
PRAGMA = re.compile(r"\s*#?pragma\s+braket\s+(?:noise\s+(\w+)|unitary)\s*\((.*)\)([^();]*);?\s*")
"""The channel's name or None, the arguments, and the qubits."""


def pragma_operation(name: str | None, arguments: str) -> Gate | Channel:
    """On qubits 0, 1 and so on."""
    if name is not None and name not in _NOISE:
        help = f"those that flowsim reads are {', '.join(_NOISE)}"
        raise ConfigError.of(Code.QASM_UNSUPPORTED, f"`{name[:60]}` is no channel of Braket's", help=help)
    if arguments.count(",") > 4**MAX_MATRIX_QUBITS:
        raise past_limit("qubits in a matrix", MAX_MATRIX_QUBITS, None)
    try:
        numbers = ast.literal_eval(f"({re.sub(r'(?<=[0-9.]) *im', 'j', arguments)},)")
        if name is not None:
            kraus = _NOISE[name](*numbers)
            return Channel(tuple(range(matrix_width(kraus[0]))), kraus)
        (rows,) = numbers
        matrix = from_textbook_order(np.array(rows, np.complex128))
    except (SyntaxError, ValueError, TypeError, OverflowError, MemoryError, RecursionError):
        message = "the pragma's arguments are not the plain numbers that it takes"
        raise ConfigError.of(Code.QASM, message, help="write numbers as `0.1` or `0.5 + 0.5im`") from None
    return Gate(UNITARY, tuple(range(matrix_width(matrix))), matrix=nearest_unitary(matrix))
