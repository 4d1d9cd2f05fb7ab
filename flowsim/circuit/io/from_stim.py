"""A Stim circuit, read by Stim, with its noise and its detectors.

Each measurement gets the next bit. An error in a result alone, and a herald, need one more qubit.
"""

import math
from collections.abc import Iterator, Sequence
from functools import cache, cached_property
from itertools import product
from typing import Any

import numpy as np
import stim

from flowsim.circuit import channels
from flowsim.circuit.expression import Bits
from flowsim.circuit.gates import Matrix
from flowsim.circuit.io.sources import line_place
from flowsim.circuit.limits import MAX_NESTING, MAX_OPERATIONS, check_width, too_deep, too_many_operations
from flowsim.circuit.operations import (
    PAULI_ROTATION,
    UNITARY,
    Channel,
    Circuit,
    Composite,
    Gate,
    If,
    Measure,
    Operation,
    Parity,
    Reset,
    Store,
)
from flowsim.codes import Code
from flowsim.errors import ConfigError, Place

_SAME = {name: name.lower() for name in ("X", "Y", "Z", "H", "S", "CX", "CY", "CZ", "SWAP", "ISWAP")} | {
    "I": "id",
    "S_DAG": "sdg",
    "SQRT_X": "sx",
    "SQRT_X_DAG": "sxdg",
}
_NOTHING = {"TICK", "QUBIT_COORDS", "SHIFT_COORDS", "DETECTOR", "OBSERVABLE_INCLUDE", "I_ERROR", "II_ERROR"}
_FED = {"CX": "x", "CY": "y", "CZ": "z", "XCZ": "x", "YCZ": "y"}
_TO_Z = {"X": ("h",), "Y": ("sdg", "h"), "Z": ()}
_ENTRIES = np.array([0, 0.5, -0.5, 0.5**0.5, -(0.5**0.5), 1, -1])
_PAIRS = ["".join(pair) for pair in product("IXYZ", repeat=2)][1:]


class StimFile:
    def __init__(self, text: str, file: str) -> None:
        depth = 0
        for number, line in enumerate(text.split("\n"), 1):
            depth += (code := line.partition("#")[0]).count("{") - code.count("}")
            if depth > MAX_NESTING:
                raise too_deep(Place(file, number))
        self._source = _parsed(text, file)
        if _size(self._source) > MAX_OPERATIONS:
            raise too_many_operations(Place(file))
        check_width(self._source.num_qubits, self._source.num_measurements, Place(file))
        if not self._source.num_qubits:
            raise ConfigError.of(
                Code.QUBIT, "the Stim circuit has no qubits", Place(file), "name another file"
            )
        converter = _Converter(self._source.num_qubits)
        operations = tuple(converter.operations(self._source.flattened()))
        self.circuit = Circuit(self._source.num_qubits + converter.has_ancilla, operations, converter.bits)

    @cached_property
    def parities(self) -> tuple[Parity, ...]:
        """The detectors `D0`, `D1` and so on, and then the observables `L0` and so on."""
        check_width(0, self._source.num_observables, None)
        detectors, logical, count = (
            list[set[int]](),
            [set[int]() for _ in range(self._source.num_observables)],
            0,
        )
        for step in self._source.flattened():
            count += step.num_measurements
            if step.name not in ("DETECTOR", "OBSERVABLE_INCLUDE"):
                continue
            detectors += [set()] * (step.name == "DETECTOR")
            bits = detectors[-1] if step.name == "DETECTOR" else logical[int(step.gate_args_copy()[0])]
            for target in step.targets_copy():
                if not target.is_measurement_record_target:
                    message = "a logical observable includes a Pauli that is never measured"
                    raise ConfigError.of(
                        Code.OUTPUT_UNAVAILABLE, message, help="measure it, and include its record"
                    )
                bits ^= {_record(target, count)}
        reference = self._source.reference_sample()
        return tuple(
            Parity(f"{letter}{number}", tuple(sorted(bits)), int(reference[list(bits)].sum()) % 2)
            for letter, sets in (("D", detectors), ("L", logical))
            for number, bits in enumerate(sets)
        )


def _parsed(text: str, file: str) -> stim.Circuit:
    """Stim's errors have no line, so the first one that fails alone is looked for."""
    try:
        return stim.Circuit(_ended(text))
    except (ValueError, IndexError) as error:
        cause, place = str(error), Place(file)
    for number, line in enumerate(text.split("\n"), 1):
        code = line.partition("#")[0].strip().lstrip("}")
        try:
            stim.Circuit(_ended(code + "\n}" * code.count("{")))
        except (ValueError, IndexError) as error:
            cause, place = str(error), line_place(file, number, line)
            break
    message = f"Stim cannot read this: {cause.strip().splitlines()[0][:200]}"
    raise ConfigError.of(Code.FILE, message, place, "write it as in `CX 0 1` or `X_ERROR(0.01) 0`")


def _ended(text: str) -> str:
    """Stim looks for the end of a tag for ever, unless a line ends first."""
    return text.replace("\0", "?") + "\n"


def _size(circuit: stim.Circuit) -> int:
    return sum(
        step.repeat_count * max(_size(step.body_copy()), 1)
        if isinstance(step, stim.CircuitRepeatBlock)
        else max(len(step.target_groups()), 1)
        for step in circuit
    )


def _record(target: Any, count: int) -> int:
    if count + target.value < 0:
        message = f"`rec[{target.value}]` reaches back before the first measurement"
        raise ConfigError.of(Code.BITSTRING, message, help="correct the Stim circuit")
    return int(count + target.value)


@cache
def _matrix(name: str) -> Matrix:
    """Stim's is in single precision."""
    parts = np.array(stim.gate_data(name).unitary_matrix, np.complex128).view(np.float64)
    return np.asarray(_ENTRIES[np.abs(parts[..., None] - _ENTRIES).argmin(-1)].view(np.complex128))


@cache
def _noise(name: str, chances: tuple[float, ...]) -> channels.Kraus:
    strings = [name[0]] if name.endswith("_ERROR") else _PAIRS if name.endswith("2") else list("XYZ")
    each = chances if len(chances) > 1 else (chances[0] / len(strings),) * len(strings)
    return channels.pauli(dict(zip(strings, each, strict=True)))


def _into_z(factors: dict[int, str]) -> list[Gate]:
    """Gates after which the product is Z on its last qubit."""
    last = list(factors)[-1]
    turns = [Gate(name, (qubit,)) for qubit, letter in factors.items() for name in _TO_Z[letter]]
    return turns + [Gate("cx", (qubit, last)) for qubit in factors if qubit != last]


def _unseen(gates: Sequence[Gate]) -> list[Operation]:
    """Gates that the file does not hold, as one matrix each, so that no rule for `h` or `cx` follows them."""
    return [_as_matrix(gate) for gate in gates]


@cache
def _small_matrix(name: str, width: int, inverse: bool) -> Matrix:
    return Gate(name, tuple(range(width)), inverse=inverse).full_matrix({})


def _as_matrix(gate: Gate) -> Gate:
    return Gate(UNITARY, gate.qubits, matrix=_small_matrix(gate.name, len(gate.qubits), gate.inverse))


def _undone(gates: Sequence[Gate]) -> list[Operation]:
    return _unseen([gate._replace(inverse=True) for gate in reversed(gates)])


class _Converter:
    def __init__(self, qubits: int) -> None:
        self.bits, self.has_ancilla, self._ancilla = 0, False, qubits

    def operations(self, flat: stim.Circuit) -> Iterator[Operation]:
        chain: list[Any] = []
        for step in flat:
            if step.name in _NOTHING:
                continue
            if chain and step.name != "ELSE_CORRELATED_ERROR":
                yield from _correlated(chain)
                chain = []
            if step.name == "ELSE_CORRELATED_ERROR" and not chain:
                message = "an `ELSE_CORRELATED_ERROR` does not follow its `E` directly"
                raise ConfigError.of(Code.CHANNEL, message, help="move it there")
            if step.name in ("E", "ELSE_CORRELATED_ERROR"):
                chain.append(step)
            else:
                name, data, chances = step.name, stim.gate_data(step.name), tuple(step.gate_args_copy())
                for targets in step.target_groups():
                    yield from self._one(name, data, chances, targets)
        yield from _correlated(chain)

    def _one(
        self, name: str, data: Any, chances: tuple[float, ...], targets: Sequence[Any]
    ) -> Sequence[Operation]:
        qubits = tuple([target.value for target in targets])
        if name.startswith("HERALDED"):
            self.has_ancilla, each = True, chances if chances[1:] else (chances[0] / 4,) * 4
            noise = channels.pauli(
                {f"{letter}X": chance for letter, chance in zip("IXYZ", each, strict=True)}
            )
            return [
                Channel((*qubits, self._ancilla), noise),
                self._measure(self._ancilla),
                Reset(self._ancilla),
            ]
        if data.produces_measurements or data.is_reset:
            return self._collapse(name, data, chances[0] if chances else 0.0, targets)
        if data.is_noisy_gate:
            return [Channel(qubits, _noise(name, chances))] if any(chances) else []
        if name.startswith("SPP"):
            factors, is_negative = _product(targets)
            angle = math.pi / 2 * (-1) ** (is_negative + name.endswith("DAG"))
            return (
                [Gate(PAULI_ROTATION, tuple(factors), (angle,), paulis="".join(factors.values()))]
                if factors
                else []
            )
        if not all(target.is_qubit_target for target in targets):
            return self._feedback(name, targets)
        if name in _SAME:
            return [Gate(_SAME[name], qubits)]
        return [Composite(name.lower(), qubits, (Gate(UNITARY, qubits, matrix=_matrix(name)),))]

    def _feedback(self, name: str, targets: Sequence[Any]) -> list[Operation]:
        """Sweep bits are 0, as in Stim when none are given."""
        is_reversed = name in ("XCZ", "YCZ") or (name == "CZ" and targets[0].is_qubit_target)
        control, target = reversed(targets) if is_reversed else targets
        if control.is_qubit_target or not (target.is_qubit_target or name == "CZ"):
            raise ConfigError.of(
                Code.QUBIT, f"a `{name}` would change a classical bit", help="swap its targets"
            )
        if control.is_sweep_bit_target or not target.is_qubit_target:
            return []
        return [If(Bits((_record(control, self.bits),)), (Gate(_FED[name], (target.value,)),))]

    def _measure(self, qubit: int) -> Measure:
        self.bits += 1
        return Measure(qubit, self.bits - 1)

    def _collapse(self, name: str, data: Any, chance: float, targets: Sequence[Any]) -> list[Operation]:
        if name in ("MPP", "MPAD"):
            factors, is_inverted = _product(targets) if name == "MPP" else ({}, bool(targets[0].value))
        else:
            letters = name.lstrip("MR") or "Z"
            factors = {target.value: letter for target, letter in zip(targets, letters, strict=True)}
            is_inverted = bool(sum(target.is_inverted_result_target for target in targets) % 2)
        turns = _into_z(factors) if factors else []
        read = list(factors)[-1] if factors else self._ancilla
        if not data.produces_measurements:
            return [Reset(read), *_undone(turns)]
        if not factors and not chance:
            self.bits += 1
            return [Store((self.bits - 1,), int(is_inverted))]
        if chance and not data.is_reset:
            turns += [Gate("cx", (read, self._ancilla))] if factors else []
            self.has_ancilla, read = True, self._ancilla
        flip = _unseen([Gate("x", (read,))] * is_inverted)
        errors = [Channel((read,), _noise("X_ERROR", (chance,)))] if chance else []
        is_reset = data.is_reset or read == self._ancilla
        after = [Reset(read)] if is_reset else flip
        back = _undone([gate for gate in turns if self._ancilla not in gate.qubits])
        return [*_unseen(turns), *flip, *errors, self._measure(read), *after, *back]


def _product(targets: Sequence[Any]) -> tuple[dict[int, str], bool]:
    """The letter on each qubit, and whether the sign is negative."""
    qubits = list(dict.fromkeys(target.value for target in targets))
    string = stim.PauliString(len(qubits))
    for target in targets:
        string *= stim.PauliString(
            f"{'-' * target.is_inverted_result_target}{target.pauli_type}{qubits.index(target.value)}"
        )
    if string.sign.imag:
        raise ConfigError.of(Code.OBSERVABLE, "a Pauli product is not Hermitian", help="give each qubit once")
    return {qubit: "IXYZ"[string[at]] for at, qubit in enumerate(qubits) if string[at]}, string.sign == -1


def _correlated(chain: Sequence[Any]) -> Iterator[Channel]:
    """Errors of which one happens at most."""
    qubits = list(dict.fromkeys(target.value for step in chain for target in step.targets_copy()))
    channels.check_channel_width(len(qubits))
    chances, left = dict[str, float](), 1.0
    for step in chain:
        codes = [0] * len(qubits)
        for target in step.targets_copy():
            codes[qubits.index(target.value)] ^= "IXZY".index(target.pauli_type)
        string, chance = "".join("IXZY"[code] for code in codes), left * step.gate_args_copy()[0]
        chances[string], left = chances.get(string, 0.0) + chance, left - chance
    chances.pop("I" * len(qubits), None)
    if chances:
        yield Channel(tuple(qubits), channels.pauli(chances))
