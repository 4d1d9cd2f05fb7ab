"""The expectations that a script reads at one moment, from its outputs to each request's numbers."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from flowsim.circuit.pauli import PauliString
from flowsim.methods.runner import Bindings, Task
from flowsim.methods.statevector.batch.writer import Picked, ScriptWriter
from flowsim.outputs.expectation import Expectation


class Means(NamedTuple):
    """Where the strings' sums are, the identity's first. Dividing by it undoes any drift of the norm."""

    real: Picked
    imaginary: Picked | None = None
    """Of a density matrix, which is still to be multiplied by some complex number."""

    @classmethod
    def read(cls, writer: ScriptWriter, strings: Sequence[PauliString], is_mixed: bool = False) -> "Means":
        every = PauliString(), *strings
        return cls(*writer.read_traces(every)) if is_mixed else cls(writer.read(every))

    def norms(self, outputs: NDArray[np.float64]) -> NDArray[Any]:
        """Each member's squared norm, or trace."""
        real, *imaginary = (outputs[:, part.places[0]] * part.factors[0] for part in self if part)
        return np.asarray(real + 1j * imaginary[0] if imaginary else real)

    def of(self, outputs: NDArray[np.float64]) -> NDArray[np.float64]:
        """A row for each member."""
        means = self.real.of(outputs)
        if self.imaginary:
            other = self.imaginary.of(outputs)
            means = means * means[:, :1] + other * other[:, :1]
        means /= means[:, :1].copy()
        return means


class Observables:
    """The expectation requests of one moment, over their distinct strings."""

    def __init__(self, task: Task, at: str | None) -> None:
        self._terms = {
            name: request.terms
            for name, request in task.requests.items()
            if request.at == at and isinstance(request, Expectation)
        }
        strings = dict.fromkeys(string for terms in self._terms.values() for string in terms.strings)
        self.strings, columns = tuple(strings), {string: column for column, string in enumerate(strings, 1)}
        self._columns = {
            name: np.array([0, *map(columns.get, terms.strings)])[terms.places]
            for name, terms in self._terms.items()
        }
        self.terms = sum(map(len, self._columns.values()))
        self._is_one_sum = [(terms.count, terms.formulas) for terms in self._terms.values()] == [(1, {})]

    def values(self, means: NDArray[np.float64], bindings: Bindings) -> Mapping[str, NDArray[np.float64]]:
        """For each request, a row for each member. One row of bindings serves all members."""
        with np.errstate(over="ignore", invalid="ignore"):
            return {
                name: terms.totals(
                    means.take(self._columns[name], axis=1)
                    * terms.coefficient_rows(bindings.evaluate, bindings.rows)
                )
                for name, terms in self._terms.items()
            }

    def read(
        self, means: Means, outputs: NDArray[np.float64], bindings: Bindings
    ) -> Mapping[str, NDArray[np.float64]]:
        """As `values`, from a script's outputs. One sum of constant terms is a product for each row."""
        if not self._is_one_sum or means.imaginary:
            return self.values(means.of(outputs), bindings)
        ((name, terms),), (places, factors) = self._terms.items(), means.real
        with np.errstate(over="ignore", invalid="ignore"):
            weights = np.bincount(self._columns[name], terms.coefficients({}), len(places))
            first = places[factors != 0].min()
            spread = np.bincount(places[1:].clip(first) - first, (weights * factors)[1:], 1)
            # Unlike BLAS, this adds a row up in one order, whatever the number of rows.
            sums = np.einsum("rk,k->r", outputs[:, first : first + len(spread)], spread)
            return {name: (sums / means.norms(outputs) + weights[0])[:, None]}
