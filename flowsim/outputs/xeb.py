"""`xeb`: the linear cross-entropy score of measured bitstrings."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
from numpy.typing import NDArray

from flowsim.circuit.expression import Values
from flowsim.circuit.operations import Circuit
from flowsim.codes import Code
from flowsim.outputs.probabilities import Probabilities
from flowsim.outputs.request import Answer, Derived, Size, Statement

MAX_SCORED_BITS = 1000
"""Past this, the probabilities are too small for a floating-point number."""


@dataclass(frozen=True, eq=False)
class Xeb(Derived):
    key, written_as, options = "xeb", "file", Probabilities.options
    quantity = "linear cross-entropy"
    doc = "For a file of n-bit samples: 2^n times the mean of their probabilities, less 1."

    probabilities: Probabilities
    weights: NDArray[np.float64]
    """For each bitstring, 2^n times its share of the samples."""

    @classmethod
    def parse(cls, statement: Statement) -> Self:
        measured = statement.measured()
        (indices,) = measured.values()
        if len(indices) > MAX_SCORED_BITS:
            message = f"the score covers {len(indices):,} bits, past the limit of {MAX_SCORED_BITS:,}"
            raise statement.error(Code.LIMIT, message, "choose some with `qubits`")
        samples = statement.samples(len(indices))
        counts = np.array(list(samples.values()), np.float64)
        return cls(Probabilities(tuple(samples), **measured), np.ldexp(counts / counts.sum(), len(indices)))

    @cached_property
    def asked(self) -> Probabilities:
        return replace(self.probabilities, at=self.at, place=self.place)

    def size(self, circuit: Circuit) -> Size:
        return Size(1, self.asked.width, self.asked.size(circuit).rows + len(self.weights))

    def spans(self, values: Values) -> NDArray[np.float64]:
        return np.array([self.weights.max()])

    def scale(self, spans: NDArray[np.float64]) -> float:
        return 2.0

    def derived(self, answer: Answer, values: Values) -> Answer:
        scores = (np.array([self.weights @ np.asarray(one) - 1]) for one in answer.values)
        stderrs = (np.array([self.weights @ one]) for one in answer.stderrs or ())
        return Answer(tuple(scores), answer.accuracy, tuple(stderrs) or None, answer.distances)
