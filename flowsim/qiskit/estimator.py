"""Qiskit's EstimatorV2."""

from collections import defaultdict
from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray
from qiskit.primitives import BaseEstimatorV2, DataBin, PrimitiveResult, PubResult
from qiskit.primitives.containers import EstimatorPub
from qiskit.quantum_info import SparsePauliOp

from flowsim.adapting import Simulator
from flowsim.circuit.io.objects import printed_as_qiskit
from flowsim.qiskit.jobs import Job, converted, described, rows_of

_MOST_UNASKED = 16
"""Every observable is read at every row, unless that is this many times what was asked for."""


class Estimator(BaseEstimatorV2):  # type: ignore[misc]
    """A precision above 0 is a `tolerance`: an exact value gets no noise added."""

    def __init__(
        self,
        *,
        default_precision: float = 0.0,
        noise_model: Any = None,
        seed: Any = None,
        tolerance: float | None = None,
        **keys: Any,
    ) -> None:
        self.default_precision = default_precision
        self._simulator = Simulator(keys, noise_model, seed, tolerance)

    def run(self, pubs: Iterable[Any], *, precision: float | None = None) -> Job:
        coerced = [
            EstimatorPub.coerce(pub, self.default_precision if precision is None else precision)
            for pub in pubs
        ]
        return Job(lambda: PrimitiveResult(list(map(self._result, coerced)), metadata={"version": 2}))

    def _result(self, pub: Any) -> Any:
        circuit, rows = converted(pub.circuit), rows_of(pub)
        texts = [_text(one) for one in pub.observables.sparse_observables_array().ravel()]
        row_of, text_of = (
            np.broadcast_to(np.arange(one.size).reshape(one.shape), pub.shape).ravel()
            for one in (pub.parameter_values, pub.observables)
        )
        tolerance = pub.precision or self._simulator.tolerance
        evs, stderrs, errors, columns = *np.zeros((3, pub.size)), []
        for places in _groups(row_of, text_of, len(rows) * len(texts)):
            own_rows, at_row = np.unique(row_of[places], return_inverse=True)
            own_texts, at_text = np.unique(text_of[places], return_inverse=True)
            output = {"expectation": [texts[at] for at in own_texts], "tolerance": tolerance}
            column = self._simulator.evaluate(circuit, {"evs": output}, rows[own_rows])["evs"]
            columns.append(column)
            for target, found in ((evs, column.value), (stderrs, column.stderr), (errors, column.error)):
                target[places] = 0 if found is None else found[at_row % len(found), at_text]
        evs, stderrs, errors = (one.reshape(pub.shape) for one in (evs, stderrs, errors))
        metadata = {"target_precision": pub.precision, "circuit_metadata": pub.circuit.metadata}
        metadata |= described(columns) | {"stderr": stderrs, "error": errors}
        return PubResult(
            DataBin(evs=evs, stds=np.asarray(np.hypot(stderrs, errors)), shape=pub.shape), metadata
        )


def _text(observable: Any) -> str:
    return printed_as_qiskit(SparsePauliOp.from_sparse_observable(observable).to_list())


def _groups(row_of: NDArray[Any], text_of: NDArray[Any], pairs: int) -> list[NDArray[np.intp]]:
    """The places that each call fills."""
    if pairs <= _MOST_UNASKED * len(row_of):
        return [np.arange(len(row_of))] * bool(len(row_of))
    by_text = defaultdict(list)
    for place, text in enumerate(text_of.tolist()):
        by_text[text // _MOST_UNASKED].append(place)
    return list(map(np.array, by_text.values()))
