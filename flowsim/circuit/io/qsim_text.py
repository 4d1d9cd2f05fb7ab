"""qsim's text: the number of qubits, and then `time gate qubits angles` on each line."""

import math
import re
from collections.abc import Callable, Sequence

from flowsim.circuit.formula import NUMBER, brief
from flowsim.circuit.io.table import Line, bad_row, error_on, lines_of, read_rows
from flowsim.circuit.limits import MAX_BITS, MAX_OPERATIONS, check_width, past_limit, too_many_operations
from flowsim.circuit.modifiers import controlled, placed
from flowsim.circuit.operations import Body, Circuit, Composite, Gate, Measure, Operation
from flowsim.codes import Code
from flowsim.errors import ConfigError, Place
from flowsim.records.text import plural

_EIGHTH = Gate("global_phase", (), (math.pi / 4,))
_OWN: dict[str, tuple[int, int, Callable[..., Body]]] = {
    "y_1_2": (1, 0, lambda: (Gate("ry", (0,), (math.pi / 2,)), _EIGHTH)),
    "hz_1_2": (1, 0, lambda: (Gate("r", (0,), (math.pi / 2, math.pi / 4)), _EIGHTH)),
    "rxy": (1, 2, lambda axis, angle: (Gate("r", (0,), (angle, axis)),)),
    "id2": (2, 0, lambda: ()),
    "cp": (2, 1, lambda angle: (Gate("cp", (0, 1), (-angle,)),)),
}
"""Gates with no row in the table: their qubits, their angles and their bodies."""
_SAME = {
    **{name: (1, 0, name) for name in "hxyzst"},
    **{name: (1, 1, name) for name in ("rx", "ry", "rz")},
    "p": (0, 1, "global_phase"),
    "id1": (1, 0, "id"),
    "x_1_2": (1, 0, "sx"),
    "cz": (2, 0, "cz"),
    "cx": (2, 0, "cx"),
    "cnot": (2, 0, "cx"),
    "sw": (2, 0, "swap"),
    "is": (2, 0, "iswap"),
    "fs": (2, 2, "fsim"),
}
_WHOLE, _REAL = re.compile("[0-9]{1,18}"), re.compile(f"[-+]?{NUMBER}")
_HELP = "write `TIME GATE QUBITS ANGLES`, as in `3 rx 0 0.25`"


def parse_qsim(text: str, file: str) -> Circuit:
    if text.count("\n") > MAX_OPERATIONS:
        raise too_many_operations(Place(file))
    lines = [line for line in lines_of(text) if line.text.strip()] or [Line(1, "")]
    if not _WHOLE.fullmatch(first := lines[0].text.strip()) or not int(first):
        raise error_on(
            file, lines[0], Code.FILE, "qsim's text begins with the number of qubits", "add that line"
        )
    check_width(int(first), 0, Place(file, lines[0].number))
    reader = _Reader(int(first))
    operations = tuple(step for steps in read_rows(lines[1:], file, reader.line) for step in steps)
    return Circuit(int(first), operations, reader.bits)


class _Reader:
    def __init__(self, qubits: int) -> None:
        self.bits, self._qubits, self._times = 0, qubits, dict[int, int]()

    def line(self, line: Line) -> Sequence[Operation]:
        words = line.text.split()
        if len(words) < 2 or not _WHOLE.fullmatch(words[0]):
            raise ConfigError.of(Code.FILE, "the line does not begin with a time and a gate", help=_HELP)
        time, name, rest = int(words[0]), words[1], words[2:]
        if name == "m":
            qubits = self._used(rest, time)
            self.bits += len(qubits)
            if self.bits > MAX_BITS:
                raise past_limit("classical bits", MAX_BITS, None)
            return [Measure(qubit, bit) for bit, qubit in enumerate(qubits, self.bits - len(qubits))]
        controls: list[str] = []
        if name == "c":
            count = next((at for at, word in enumerate(rest) if not _WHOLE.fullmatch(word)), 0)
            controls, (name, *rest) = rest[:count], rest[count:] or ["c"]
        if not (row := _SAME.get(name) or _OWN.get(name)):
            help = f"its gates are {', '.join(sorted([*_SAME, *_OWN, 'c', 'm']))}"
            raise ConfigError.of(Code.UNKNOWN_GATE, f"qsim's text has no gate `{brief(name)}`", help=help)
        width, count, meaning = row
        if len(rest) != width + count or not all(
            _REAL.fullmatch(one) and math.isfinite(float(one)) for one in rest
        ):
            message = f"`{name}` takes {plural(width, 'qubit')}, and then {plural(count, 'finite angle')}"
            raise bad_row(Code.ANGLES, message, line.text, _HELP)
        qubits, angles = self._used([*controls, *rest[:width]], time), tuple(map(float, rest[width:]))
        own = qubits[len(controls) :]
        step = (
            Gate(meaning, own, angles)
            if isinstance(meaning, str)
            else Composite(name, own, placed(meaning(*angles), own))
        )
        return controlled((step,), qubits[: len(controls)], [True] * len(controls))

    def _used(self, words: Sequence[str], time: int) -> tuple[int, ...]:
        qubits = tuple(int(word) if _WHOLE.fullmatch(word) else -1 for word in words)
        if len(set(qubits)) < len(qubits) or not all(0 <= qubit < self._qubits for qubit in qubits):
            message = f"`{brief(' '.join(words))}` are not different qubits of the circuit"
            raise ConfigError.of(Code.QUBIT, message, help=f"its qubits are 0 to {self._qubits - 1}")
        if any(self._times.get(qubit, 0) > time for qubit in qubits):
            raise ConfigError.of(
                Code.FILE, "the gate stands below a later one on its qubit", help="sort the lines by time"
            )
        self._times.update(dict.fromkeys(qubits, time))
        return qubits
