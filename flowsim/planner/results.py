"""The memory that a point's results take: as tables of packed bitstrings first, and then as text."""

from typing import NamedTuple

from flowsim.circuit.flow import flow_of
from flowsim.circuit.operations import Circuit, Gate, Measure, Reset, Snapshot
from flowsim.circuit.requests import Amplitudes, Counts, Expectation, Probabilities, Request
from flowsim.config.point import Point
from flowsim.engines.protocol import MAX_OUTCOMES
from flowsim.planner.simplify.commuting import Z, gate_letters
from flowsim.records.units import MIB

RESULTS = "results"
FEWER_RESULTS = "ask for fewer shots, `qubits` or snapshots, or raise `budget.host_memory`"

LARGE_TEXT_BYTES = 16 * MIB
"""Results past this size are turned into text only once the engine has given its memory back."""

_UNMERGED_ROWS = 3
"""A sum of tables holds up to this many rows for each distinct one, and a batch besides."""
_BATCH_BYTES = MIB

_KEEP_BASIS_STATES = frozenset({"x", "y", "cx", "cy", "ccx", "c3x", "c4x", "swap", "cswap", "iswap", "dcx"})


class _Size(NamedTuple):
    """Of one value, at most."""

    entries: int
    """The numbers that it reports."""
    width: int = 0
    """The bits in each one's key."""
    rows: int = 0
    """The rows of the tables that it is made from."""


def text_bytes(entries: int, width: int) -> int:
    """Bitstrings with their numbers as Python objects, and as JSON on its way to the disk."""
    return entries * (200 + 4 * width)


def sorting_bytes(width: int) -> int:
    """For each row of a table that is being made or sorted: its copies, keys and positions."""
    return 32 + 3 * _row_bytes(width)


def _row_bytes(width: int) -> int:
    return 8 + 8 * -(-width // 64)


def results_bytes(point: Point, freed: int) -> int:
    """The most that a point's outputs add to the peak, if closing the engine frees this much."""
    snapshots = flow_of(point.circuit).snapshots
    tables = sorting = text = 0
    for request in point.outputs.values():
        entries, width, rows = _size(point.circuit, request)
        passes = snapshots.get(request.at or "", 1)
        # A mean over trajectories keeps a second table, for its standard errors.
        tables += 2 * passes * rows * _row_bytes(width)
        sorting = max(sorting, rows * sorting_bytes(width) + _BATCH_BYTES * bool(rows))
        text += text_bytes(passes * entries, width)
    return tables + max(sorting, min(text, LARGE_TEXT_BYTES), text - freed)


def _size(circuit: Circuit, request: Request) -> _Size:
    if isinstance(request, Expectation):
        return _Size(len(request.observables))
    if isinstance(request, Amplitudes):
        return _Size(2 * len(request.bitstrings), circuit.qubits)
    if not isinstance(request, Counts | Probabilities):
        return _Size(1)
    width = len(request.bits or request.qubits or ())
    most = request.shots if isinstance(request, Counts) else MAX_OUTCOMES
    outcomes = min(most, 1 << _random_bits(circuit, min(width, most.bit_length())))
    if isinstance(request, Counts):
        return _Size(outcomes, width, min(_UNMERGED_ROWS * outcomes, most))
    if request.bitstrings is not None:
        # What is misread may have been any outcome.
        return _Size(len(request.bitstrings), width, outcomes * bool(circuit.readout))
    is_summed = circuit.readout or flow_of(circuit).is_mixture(request.at)
    return _Size(outcomes, width, outcomes * (_UNMERGED_ROWS if is_summed else 1))


def _random_bits(circuit: Circuit, enough: int) -> int:
    """A bound on log2 of the number of outcomes: only some gates turn a basis state into several.

    >>> _random_bits(Circuit(3, (Gate("h", (0,)), Gate("cx", (0, 1)), Gate("rzz", (1, 2), (0.3,)))), 3)
    1
    """
    if circuit.initial_state or circuit.readout:
        return enough
    bits = 0
    for operation in circuit.operations:
        if not isinstance(operation, Gate | Measure | Reset | Snapshot):
            return enough
        if isinstance(operation, Gate) and operation.name not in _KEEP_BASIS_STATES:
            bits += sum(letter != Z for letter in gate_letters(operation))
        if bits >= enough:
            return enough
    return bits
