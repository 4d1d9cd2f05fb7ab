"""Draws shots in batches. Stim carries the Paulis by which each shot differs from a reference run."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import groupby
from typing import Any, TypeAlias, cast

import numpy as np
import stim
from numpy.typing import NDArray

from flowsim.circuit.expression import Apply, Expression, Values
from flowsim.circuit.operations import Gate, Measure, Reset, Store
from flowsim.methods.stabilizer.instructions import gate_lines, noise_lines
from flowsim.methods.stabilizer.script import (
    MAX_CONDITION_BITS,
    Feedback,
    Moment,
    PauliNoise,
    Script,
    Step,
    bits_in,
    value_at,
)
from flowsim.methods.stateful.branch import Branch
from flowsim.methods.stateful.columns import Columns
from flowsim.methods.stateful.program import Misread

Row: TypeAlias = NDArray[np.uint8]
"""One classical bit in every shot of a batch, packed."""


class Sampler:
    """For one moment of a flat script, and the columns of one output."""

    def __init__(self, script: Script, moment: Moment, columns: Columns, qubits: int, values: Values) -> None:
        self._columns, self._qubits, self._values = columns, qubits, values
        self._rates = columns.rates(Branch(0, sources=dict(moment.sources)))
        # The qubits that the output reads go to bits of their own, below 0.
        steps = [*script.steps[: moment.stop], *(Measure(qubit, ~qubit) for qubit in columns.qubits)]
        self._parts: list[tuple[stim.Circuit, list[int]] | Step] = []
        """Stim's circuits, each with the bits that it measures, between the steps that NumPy takes."""
        whole = stim.Circuit()
        for is_classical, group in groupby(steps, lambda step: isinstance(step, Feedback | Misread | Store)):
            run = list(group)
            if is_classical:
                self._parts += run
                continue
            whole += (circuit := stim.Circuit("\n".join(line for step in run for line in self._lines(step))))
            self._parts.append((circuit, [step.bit for step in run if isinstance(step, Measure)]))
        self._reference = whole.reference_sample().astype(np.uint8) * np.uint8(255)
        self._known: dict[Expression, dict[int, int]] = defaultdict(dict)

    def _lines(self, step: Step) -> Iterable[str]:
        if isinstance(step, Gate):
            return gate_lines([step], self._values)
        if isinstance(step, PauliNoise):
            return noise_lines(step)
        assert isinstance(step, Measure | Reset)
        return [f"{'M' if isinstance(step, Measure) else 'R'} {step.qubit}"]

    def draw(self, shots: int, batch: int, rng: np.random.Generator) -> Iterator[NDArray[np.uint8]]:
        """Packed outcomes, a row for each shot."""
        batch = min(batch, shots + -shots % 256)
        frames = stim.FlipSimulator(
            batch_size=batch, num_qubits=self._qubits, seed=int(rng.integers(1 << 63))
        )
        for done in range(0, shots, batch):
            frames.clear()
            bits, columns = self._run(frames, rng), self._columns
            rows = [
                bits[columns.stored[k] if qubit is None else ~qubit]
                for k, qubit in enumerate(columns.origins)
            ]
            if self._rates:
                rows = [_misread(row, pair, frames) for row, pair in zip(rows, self._rates, strict=True)]
            yield _transposed(rows)[: shots - done]

    def _run(self, frames: stim.FlipSimulator, rng: np.random.Generator) -> dict[int, Row]:
        zeros = np.zeros(frames.batch_size // 8, np.uint8)
        bits: dict[int, Row] = defaultdict(lambda: zeros)
        reference = iter(self._reference)
        for part in self._parts:
            if isinstance(part, Misread):
                bits[part.bit] = _misread(bits[part.bit], part.rates, frames)
            elif isinstance(part, Store):
                numbers, which = self._evaluate(part.value, bits, frames.batch_size)
                for place, bit in enumerate(part.bits):
                    bits[bit] = _pack(np.array([number >> place & 1 for number in numbers], np.uint8)[which])
            elif isinstance(part, Feedback):
                numbers, which = self._evaluate(Apply("not", (part.condition,)), bits, frames.batch_size)
                _apply(part.noise, np.logical_not(numbers)[which], frames, rng)
            else:
                circuit, measured = cast(tuple[stim.Circuit, list[int]], part)
                frames.do(circuit)
                for record, bit in enumerate(measured, -len(measured)):
                    bits[bit] = frames.get_measurement_flips(record_index=record, bit_packed=True) ^ next(
                        reference
                    )
        return bits

    def _evaluate(
        self, expression: Expression, bits: Mapping[int, Row], shots: int
    ) -> tuple[list[int], NDArray[Any]]:
        """The values that it takes, and the place among them of each shot's."""
        read, known = bits_in(expression), self._known[expression]
        keys = np.zeros(shots, np.int64 if len(read) < 63 else object)
        for place, bit in enumerate(read):
            keys |= np.unpackbits(bits[bit], bitorder="little").astype(keys.dtype) << place
        if len(read) <= MAX_CONDITION_BITS:
            is_drawn = np.bincount(keys) > 0
            patterns, which = np.flatnonzero(is_drawn), (is_drawn.cumsum() - 1)[keys]
        else:
            known = {}
            patterns, which = np.unique(keys, return_inverse=True)
        for pattern in set(patterns.tolist()) - known.keys():
            known[pattern] = value_at(expression, self._values, read, pattern)
        return [known[pattern] for pattern in patterns.tolist()], which


def _transposed(rows: Sequence[Row]) -> NDArray[np.uint8]:
    """Bit k of row j becomes bit j of row k. Each square of 8 by 8 bits is turned as one word."""
    squares = np.zeros((-(-len(rows) // 8), len(rows[0]), 8), np.uint8)
    for number, row in enumerate(rows):
        squares[number // 8, :, number % 8] = row
    words = squares.view("<u8")
    for shift, mask in ((7, 0x00AA00AA00AA00AA), (14, 0x0000CCCC0000CCCC), (28, 0x00000000F0F0F0F0)):
        moved = (words ^ words >> np.uint64(shift)) & np.uint64(mask)
        words ^= moved ^ moved << np.uint64(shift)
    return np.ascontiguousarray(squares.reshape(len(squares), -1).T)


def _pack(shots: NDArray[Any]) -> Row:
    return np.packbits(shots, bitorder="little")


def _misread(row: Row, rates: tuple[float, float], frames: stim.FlipSimulator) -> Row:
    up, down = (
        frames.generate_bernoulli_samples(frames.batch_size, p=rate, bit_packed=True) for rate in rates
    )
    return np.asarray(row ^ (~row & up | row & down))


def _apply(
    noise: PauliNoise, holds: NDArray[np.bool_], frames: stim.FlipSimulator, rng: np.random.Generator
) -> None:
    """Each Pauli is applied under the control of a record that is made up for it."""
    chances, words = noise.errors.chances, np.array([*noise.errors.words, (0,) * len(noise.qubits)], np.uint8)
    errors = 0 if chances == (1.0,) else np.cumsum(chances).searchsorted(rng.random(len(holds)), side="right")
    for letters, qubit in zip(words.T, noise.qubits, strict=True):
        for part, gate in ((1, "CX"), (2, "CZ")):
            if (letters & part).any():
                frames.append_measurement_flips(_pack(holds & (letters & part > 0)[errors]))
                frames.do(stim.Circuit(f"{gate} rec[-1] {qubit}"))
