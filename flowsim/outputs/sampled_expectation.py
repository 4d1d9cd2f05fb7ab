"""`expectation` with `shots`: an estimate from measurements, as a device would make it.

Strings that agree wherever both act share a basis. For each such group the circuit turns into that basis,
passes a snapshot at which shots are counted, and turns back.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self, cast
from weakref import WeakKeyDictionary

import numpy as np
from numpy.typing import NDArray

from flowsim.circuit.bits import members_of
from flowsim.circuit.expression import Expression, Values
from flowsim.circuit.flow import flow_of
from flowsim.circuit.operations import Circuit, Gate, If, Measure, Operation, Snapshot, While
from flowsim.circuit.pauli import PauliString
from flowsim.codes import Code
from flowsim.outputs.counts import MAX_SHOTS, Counts
from flowsim.outputs.expectation import Expectation
from flowsim.outputs.request import Answer, Derived, Request, Size, Statement
from flowsim.outputs.tables import Outcomes
from flowsim.outputs.tally import row_chunks

MAX_MEASURED_STRINGS = 20_000
_TO_Z = {"X": ("h",), "Y": ("sdg", "h"), "Z": ()}
_PREPARED: WeakKeyDictionary[Circuit, dict[Request, Circuit]] = WeakKeyDictionary()


def commuting_groups(strings: Sequence[PauliString]) -> tuple[list[PauliString], NDArray[np.intp]]:
    """The basis of each group, and each string's group. The longest strings choose first.

    >>> bases, groups = commuting_groups([PauliString(0, 1), PauliString(3, 0), PauliString(0, 2)])
    >>> list(map(str, bases)), groups.tolist()
    (['X0 X1', 'Z0 Z1'], [1, 0, 1])
    """
    bases: list[tuple[int, int]] = []
    groups = np.zeros(len(strings), np.intp)
    for place in sorted(range(len(strings)), key=lambda at: -(strings[at].x | strings[at].z).bit_count()):
        x, z = strings[place]
        fitting = (at for at, (a, b) in enumerate(bases) if not (a ^ x | b ^ z) & (a | b) & (x | z))
        group = groups[place] = next(fitting, len(bases))
        a, b = bases[group] if group < len(bases) else (0, 0)
        bases[group : group + 1] = [(a | x, b | z)]
    return [PauliString(*basis) for basis in bases or [(0, 0)]], groups


@dataclass(frozen=True, eq=False)
class SampledExpectation(Derived):
    key = Expectation.key

    exact: Expectation
    shots: int
    """Of each group."""
    snapshot: str

    @classmethod
    def of(cls, exact: Expectation, shots: Statement) -> Self:
        if len(exact.terms.strings) > MAX_MEASURED_STRINGS:
            message = f"shots can estimate at most {MAX_MEASURED_STRINGS:,} Pauli strings"
            raise shots.error(Code.LIMIT, message, "remove `shots`, or split the sum")
        return cls(exact, shots.integer(2, MAX_SHOTS), f"\0{shots.name}")

    @cached_property
    def _groups(self) -> tuple[list[PauliString], NDArray[np.intp]]:
        return commuting_groups(self.exact.terms.strings)

    @cached_property
    def asked(self) -> Counts:
        bases = self._groups[0]
        qubits = tuple(sorted({qubit for x, z in bases for qubit in members_of(x | z)})) or (0,)
        return Counts(self.shots, len(bases), qubits=qubits, at=self.snapshot, place=self.place)

    @property
    def formulas(self) -> Sequence[Expression]:
        return self.exact.formulas

    @property
    def shape(self) -> tuple[int, ...]:
        return self.exact.shape

    @property
    def labels(self) -> Sequence[str] | None:
        return self.exact.labels

    def size(self, circuit: Circuit) -> Size:
        outcomes, width, rows = self.asked.size(self.prepared(circuit))
        return Size(self.length or 1, width, rows + outcomes * (self.asked.experiments - 1) // 2)

    def spans(self, values: Values) -> NDArray[np.float64]:
        return self.exact.spans(values)

    def prepared(self, circuit: Circuit) -> Circuit:
        known = _PREPARED.setdefault(circuit, {})
        if self not in known:
            flow, turns = flow_of(circuit), tuple(self._turns())
            body = flow.body + turns if self.at is None else self._inserted(flow.body, turns)
            # What followed a measurement stays behind it, so the same ones are final.
            final = (Measure(qubit, bit) for bit, qubit in flow.final.items())
            known[self] = replace(circuit, operations=(*body, *final))
        return known[self]

    def _turns(self) -> Iterator[Operation]:
        for basis in self._groups[0]:
            gates = [Gate(name, (qubit,)) for qubit, letter in basis.factors() for name in _TO_Z[letter]]
            yield from gates
            yield Snapshot(self.snapshot)
            yield from (gate._replace(inverse=gate.name != "h") for gate in reversed(gates))

    def _inserted(self, body: Iterable[Operation], turns: tuple[Operation, ...]) -> tuple[Operation, ...]:
        operations: list[Operation] = []
        for one in body:
            if isinstance(one, If):
                one = If(one.condition, self._inserted(one.then, turns), self._inserted(one.otherwise, turns))
            elif isinstance(one, While):
                one = replace(one, body=self._inserted(one.body, turns))
            operations += (one, *turns) if isinstance(one, Snapshot) and one.name == self.at else (one,)
        return tuple(operations)

    def derived(self, answer: Answer, values: Values) -> Answer:
        terms, count = self.exact.terms, self.asked.experiments
        coefficients, groups = terms.coefficients(values), np.append(-1, self._groups[1])[terms.places]
        constant = terms.totals(coefficients * (groups < 0))
        means, stderrs, distances = [], [], []
        for start in range(0, len(answer.values), count):
            mean, variance = constant.copy(), np.zeros(terms.count)
            for group, table in enumerate(answer.values[start : start + count]):
                self._add(
                    cast(Outcomes, table), np.flatnonzero(groups == group), coefficients, mean, variance
                )
            means.append(mean)
            stderrs.append(np.sqrt(variance / (self.shots - 1)))
            distances.append(max(answer.distances[start : start + count]))
        return Answer(tuple(means), answer.accuracy, tuple(stderrs), tuple(distances))

    def _add(
        self,
        table: Outcomes,
        members: NDArray[np.intp],
        coefficients: NDArray[np.float64],
        mean: NDArray[np.float64],
        variance: NDArray[np.float64],
    ) -> None:
        """A group's terms are summed shot by shot, so that their covariances count."""
        terms, column = self.exact.terms, {qubit: at for at, qubit in enumerate(self.asked.qubits or ())}
        for owner in np.unique(terms.owners[members]).tolist():
            own = members[terms.owners[members] == owner].tolist()
            strings = (terms.strings[terms.places[term] - 1] for term in own)
            columns = [[column[qubit] for qubit in members_of(x | z)] for x, z in strings]
            first = second = 0.0
            for chunk in row_chunks(table, table.width + 32):
                bits, sums = chunk.bits().T, np.zeros(len(chunk.weights))
                for term, chosen in zip(own, columns, strict=True):
                    sums += np.where(np.bitwise_xor.reduce(bits[chosen]), -1, 1) * coefficients[term]
                first += float(chunk.weights @ sums) / self.shots
                second += float(chunk.weights @ sums**2) / self.shots
            mean[owner] += first
            variance[owner] += max(second - first**2, 0.0)
