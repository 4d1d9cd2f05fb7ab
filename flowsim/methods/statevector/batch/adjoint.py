"""Adjoint gradients at many rows of values. `stateful/adjoint.py` has the method."""

from collections.abc import Callable, Iterable, Sequence
from itertools import chain
from typing import NamedTuple, cast

import numpy as np
from numpy.typing import NDArray

from flowsim.circuit.operations import Block
from flowsim.methods.gradients.calculus import Derivatives
from flowsim.methods.runner import Bindings, Gradient, Task
from flowsim.methods.stateful.adjoint import layers_of
from flowsim.methods.statevector.batch.means import Means
from flowsim.methods.statevector.batch.members import Batches
from flowsim.methods.statevector.batch.writer import Picked, ScriptWriter
from flowsim.methods.statevector.program import structures_of
from flowsim.outputs.expectation import Expectation, sums_by


class _Handles(NamedTuple):
    means: Means
    weights: Picked
    overlaps: list[Picked]


class Adjoint:
    def __init__(self, batches: Batches, task: Task, block: Block, symbols: Sequence[str]) -> None:
        (self._request,) = cast(Iterable[Expectation], task.requests.values())
        self._batches, self._symbols = batches, symbols
        self._layers = layers_of(block, {symbol: place for place, symbol in enumerate(symbols)})
        strings, forward = self._request.terms.strings, list(structures_of(block))
        backward = [list(structures_of(layer.undo)) for layer in self._layers[:-1]]

        def write(writer: ScriptWriter) -> _Handles:
            for structure in forward:
                writer.apply(structure)
            writer.give_slots()
            handles = _Handles(Means.read(writer, strings), writer.multiply(strings), [])
            for layer, undo in zip(self._layers, [*backward, []], strict=False):
                handles.overlaps.append(writer.read(layer.strings, has_bra=True, imaginary=True))
                for structure in undo:
                    writer.apply(structure, also_on_bra=True)
            return handles

        key = Adjoint, strings, len(forward), *map(len, backward), *(layer.strings for layer in self._layers)
        self.prepared = batches.prepared(key, task.circuit.qubits, [*forward, *chain(*backward)], write)

    def gradient(
        self, bindings: Bindings, weights: NDArray[np.float64], tick: Callable[[float], None]
    ) -> Gradient:
        assert self.prepared
        (loaded, handles, arguments), terms = self.prepared, self._request.terms
        values, derivatives = (
            np.empty((bindings.rows, terms.count)),
            np.empty((bindings.rows, len(self._symbols))),
        )
        columns = 2 * len(terms.places) + len(self._symbols)
        for rows, buffers in self._batches.each(self.prepared, bindings.rows, columns, has_bra=True):
            tick(rows.start / bindings.rows)
            own, chosen = bindings.taken(rows), slice(rows.start, rows.stop)
            coefficients = terms.coefficient_rows(own.evaluate, own.rows)
            summed = sums_by(
                terms.places, coefficients * weights[chosen][:, terms.owners], len(terms.strings) + 1
            )
            given = zip(
                handles.weights.places.tolist(), (summed[:, 1:] * handles.weights.factors).T, strict=True
            )
            loaded.run(buffers, arguments.inputs(own, given))
            outputs, into = (
                self._batches.device.to_host(buffers.outputs),
                Derivatives(self._symbols, own.evaluate),
            )
            means, norms = handles.means.of(outputs)[:, terms.places], handles.means.norms(outputs)[:, None]
            into.add_coefficients(self._request, means, weights[chosen])
            for layer, overlaps in zip(self._layers, handles.overlaps, strict=True):
                layer.add_slopes(overlaps.of(outputs) / norms, into)
            values[chosen], derivatives[chosen] = terms.totals(coefficients * means), into.totals(own.rows)
        return Gradient(values, derivatives, "adjoint")
