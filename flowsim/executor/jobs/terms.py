"""The observables of an expectation, as one list of distinct Pauli strings and a sparse table over it."""

from weakref import WeakKeyDictionary

import numpy as np
from numpy.typing import NDArray

from flowsim.circuit.expression import Values, evaluate, is_constant
from flowsim.circuit.pauli import PauliString
from flowsim.circuit.requests import Expectation
from flowsim.engines.protocol import State


class Terms:
    def __init__(self, request: Expectation) -> None:
        places = {PauliString(): 0}
        every = [string for observable in request.observables for string in observable.strings]
        self.places = np.array([places.setdefault(string, len(places)) for string in every], np.intp)
        """For each term, its string's place in `strings` plus one, or 0 for the identity."""
        self.strings = tuple(places)[1:]
        self.count = len(request.observables)
        self.owners = np.repeat(np.arange(self.count), [len(one.strings) for one in request.observables])
        """For each term, its observable."""
        factors = [factor for observable in request.observables for factor in observable.coefficients]
        self.formulas = {term: factor for term, factor in enumerate(factors) if not is_constant(factor)}
        self._constants = np.array([factor if is_constant(factor) else 0 for factor in factors], np.float64)

    def coefficients(self, values: Values) -> NDArray[np.float64]:
        coefficients = self._constants.copy()
        for term, formula in self.formulas.items():
            coefficients[term] = evaluate(formula, values)
        return coefficients

    def means(self, state: State) -> NDArray[np.float64]:
        """The expectation of each term's string."""
        means = np.ones(len(self.strings) + 1)
        if self.strings:
            means[1:] = state.expectations(self.strings)
        return means[self.places]

    def totals(self, products: NDArray[np.float64]) -> NDArray[np.float64]:
        """For each observable, the sum of its terms' entries."""
        return np.bincount(self.owners, products, self.count).astype(np.float64)


_TERMS: WeakKeyDictionary[Expectation, Terms] = WeakKeyDictionary()


def terms_of(request: Expectation) -> Terms:
    """Made once for each request object, so that engines are handed the same strings at every point."""
    if request not in _TERMS:
        _TERMS[request] = Terms(request)
    return _TERMS[request]
