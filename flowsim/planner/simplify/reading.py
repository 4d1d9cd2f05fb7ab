"""Each kind of request as probes, and as requests to the parts that hold those probes."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TypeAlias, cast

from flowsim.circuit.expression import Expression, is_constant
from flowsim.circuit.flow import flow_of
from flowsim.circuit.operations import Circuit
from flowsim.circuit.pauli import PauliString, PauliSum
from flowsim.circuit.requests import Amplitudes, Counts, Entropy, Expectation, Probabilities, Request
from flowsim.planner.route import Columns, Product, Recipe, Slot, Sums
from flowsim.planner.simplify.commuting import ANY, LETTERS, Z
from flowsim.planner.simplify.cones import Probe

Reading: TypeAlias = tuple[Probe, ...]
"""Probes that are read jointly: the factors of a Pauli string, or the columns of a bitstring."""

Divisible: TypeAlias = Counts | Probabilities | Expectation | Amplitudes | Entropy


@dataclass(frozen=True)
class Homes:
    """Where the probes of a reading are answered."""

    columns: Mapping[int, tuple[int, ...]]
    """For each part, the positions of its probes in the reading. A probe in no part reads 0."""
    places: Sequence[Mapping[int, int]]
    """For each part, its number for each of its qubits."""

    def moved(self, part: int, reading: Reading) -> tuple[int, ...]:
        return tuple(self.places[part][reading[column].wire] for column in self.columns[part])

    def idle(self, reading: Reading) -> list[int]:
        return sorted(set(range(len(reading))).difference(*self.columns.values()))


def readings_of(circuit: Circuit, request: Divisible) -> list[Reading]:
    """One for each term of an expectation, and a single one for any other request."""
    at = request.at
    if isinstance(request, Expectation):
        strings = (string for observable in request.observables for string in observable.strings)
        return [
            tuple(Probe(at, qubit, LETTERS[letter]) for qubit, letter in string.factors())
            for string in strings
        ]
    if isinstance(request, Amplitudes | Entropy):
        qubits = request.qubits if isinstance(request, Entropy) else range(circuit.qubits)
        return [tuple(Probe(at, qubit, ANY) for qubit in qubits)]
    if request.bits is None:
        return [tuple(Probe(at, qubit, Z) for qubit in request.qubits or ())]
    final = flow_of(circuit).final
    return [tuple(Probe(at, final[bit], Z) if bit in final else Probe(at, bit, None) for bit in request.bits)]


def divide(
    request: Divisible, readings: Sequence[Reading], homes: Sequence[Homes]
) -> tuple[Recipe, Mapping[int, Request]]:
    """What each part is asked, and how the answers are put together."""
    if isinstance(request, Expectation):
        return _divide_expectation(request, readings, homes)
    (reading,), (home,) = readings, homes
    parts = tuple(home.columns)
    if isinstance(request, Entropy):
        recipe = Sums(1, tuple(Product(0, 1.0, (Slot(part, 0),)) for part in parts), parts)
        return recipe, {part: replace(request, qubits=home.moved(part, reading)) for part in parts}
    if isinstance(request, Amplitudes):
        sums, listed = _divide_bitstrings(request.bitstrings, reading, home)
        return sums, {part: replace(request, bitstrings=listed[part]) for part in parts}
    asked = {part: _over_columns(request, part, reading, home) for part in parts}
    if isinstance(request, Counts) or request.bitstrings is None:
        return Columns(len(reading), home.columns), asked
    sums, listed = _divide_bitstrings(request.bitstrings, reading, home)
    return sums, {part: replace(cast(Probabilities, asked[part]), bitstrings=listed[part]) for part in parts}


def _over_columns(request: Counts | Probabilities, part: int, reading: Reading, home: Homes) -> Request:
    if request.bits is None:
        return replace(request, qubits=home.moved(part, reading))
    return replace(request, bits=tuple(request.bits[column] for column in home.columns[part]))


def _divide_bitstrings(
    bitstrings: Sequence[str], reading: Reading, home: Homes
) -> tuple[Sums, dict[int, tuple[str, ...]]]:
    listed: dict[int, dict[str, int]] = {part: {} for part in home.columns}
    idle = home.idle(reading)
    products = []
    for position, bitstring in enumerate(bitstrings):
        slots = []
        for part, columns in home.columns.items():
            piece = "".join(bitstring[column] for column in columns)
            slots.append(Slot(part, listed[part].setdefault(piece, len(listed[part]))))
        if all(bitstring[column] == "0" for column in idle):
            products.append(Product(position, 1.0, tuple(slots)))
    sums = Sums(len(bitstrings), tuple(products), tuple(home.columns))
    return sums, {part: tuple(pieces) for part, pieces in listed.items()}


class _Observables:
    """Gathers what the parts are asked to evaluate."""

    def __init__(self) -> None:
        self.of_part: dict[int, dict[object, tuple[int, list[tuple[PauliString, Expression]]]]] = defaultdict(
            dict
        )

    def slot(self, part: int, key: object) -> tuple[Slot, list[tuple[PauliString, Expression]]]:
        """The observable of this key, with its terms so far."""
        position, terms = self.of_part[part].setdefault(key, (len(self.of_part[part]), []))
        return Slot(part, position), terms

    def factor(self, part: int, string: PauliString, coefficient: Expression) -> Slot:
        slot, terms = self.slot(part, (string, coefficient))
        terms[:] = [(string, coefficient)]
        return slot

    def sums(self, part: int) -> tuple[PauliSum, ...]:
        return tuple(
            PauliSum(tuple(string for string, _ in terms), tuple(coefficient for _, coefficient in terms))
            for _, terms in self.of_part[part].values()
        )


def _divide_expectation(
    request: Expectation, readings: Sequence[Reading], homes: Sequence[Homes]
) -> tuple[Sums, dict[int, Request]]:
    """Terms that lie in one part are summed there, which keeps a sampled sum's standard error true."""
    observables = _Observables()
    products: list[Product] = []
    terms = [
        (position, coefficient)
        for position, observable in enumerate(request.observables)
        for coefficient in observable.coefficients
    ]
    for (position, coefficient), reading, home in zip(terms, readings, homes, strict=True):
        if any(reading[column].letter != Z for column in home.idle(reading)):
            continue
        factors = [(part, _string(part, reading, home)) for part in home.columns]
        if len(factors) == 1:
            ((part, string),) = factors
            slot, summed = observables.slot(part, position)
            if not summed:
                products.append(Product(position, 1.0, (slot,)))
            summed.append((string, coefficient))
        else:
            outer, inner = (cast(float, coefficient), 1.0) if is_constant(coefficient) else (1.0, coefficient)
            slots = [observables.factor(*factors[0], inner)]
            slots += [observables.factor(part, string, 1.0) for part, string in factors[1:]]
            products.append(Product(position, outer, tuple(slots)))
    parts = tuple(observables.of_part)
    asked: dict[int, Request] = {
        part: replace(request, observables=observables.sums(part), each=True) for part in parts
    }
    return Sums(len(request.observables), tuple(products), parts), asked


def _string(part: int, reading: Reading, home: Homes) -> PauliString:
    letters = ("XYZ"[cast(int, reading[column].letter)] for column in home.columns[part])
    return PauliString.of(zip(home.moved(part, reading), letters, strict=True))
