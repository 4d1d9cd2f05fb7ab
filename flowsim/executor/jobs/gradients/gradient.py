"""Picks the way to differentiate a job's expectation."""

from collections.abc import Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from flowsim.circuit.block import Block
from flowsim.circuit.expression import Values
from flowsim.circuit.operations import Circuit
from flowsim.circuit.pauli import PauliSum
from flowsim.circuit.requests import Expectation
from flowsim.engines.protocol import DifferentiableState, Engine
from flowsim.executor.jobs.gradients import adjoint, shifts
from flowsim.executor.jobs.gradients.calculus import Derivatives, depends_on
from flowsim.executor.jobs.program import program_of
from flowsim.executor.jobs.results import JobContext
from flowsim.executor.jobs.run import run_job
from flowsim.executor.jobs.terms import terms_of
from flowsim.planner.job import Job
from flowsim.records.settings import Precision

_MOST_CONTROLS = 10
"""A generator has a Pauli string for each subset of its gate's controls. Past this, shifts are cheaper."""
_DIFFERENCE_STEP: dict[Precision, float] = {"double": 1e-5, "single": 5e-3}


@dataclass(frozen=True)
class Gradient:
    values: NDArray[np.float64]
    """The expectation of each observable."""
    derivatives: NDArray[np.float64]
    """Of the observables' weighted sum, by each symbol."""
    method: Literal["adjoint", "parameter-shift", "finite-difference"]


def has_adjoint(job: Job, request_name: str) -> bool:
    """Whether the output is an expectation at the end of a state vector's gates, with room for two states."""
    request = job.requests[request_name]
    if not isinstance(request, Expectation) or request.at is not None:
        return False
    if job.settings.method != "statevector" or job.held_states < 2:
        return False
    steps = program_of(replace(job, requests={request_name: request})).steps
    return len(steps) <= 1 and all(isinstance(step, Block) and _has_few_controls(step) for step in steps)


def _has_few_controls(block: Block) -> bool:
    if _has_few_controls not in block.derived:
        widths = (len(gate.controls + gate.anticontrols) for gate in block.gates if gate.params)
        block.derived[_has_few_controls] = max(widths, default=0) <= _MOST_CONTROLS
    return bool(block.derived[_has_few_controls])


def job_gradient(
    job: Job,
    engine: Engine,
    context: JobContext,
    request_name: str,
    weights: Sequence[float] | NDArray[np.float64],
    symbols: Sequence[str],
) -> Gradient:
    """Differentiate the sum of an expectation's observables, each times its weight."""
    task = _Task(job, engine, context, request_name, np.asarray(weights, np.float64), symbols)
    return (task.by_adjoint() if has_adjoint(job, request_name) else None) or task.by_runs()


class _Task:
    def __init__(
        self,
        job: Job,
        engine: Engine,
        context: JobContext,
        name: str,
        weights: NDArray[np.float64],
        symbols: Sequence[str],
    ) -> None:
        request = job.requests[name]
        assert isinstance(request, Expectation)
        self._job = replace(job, requests={name: request})
        self._engine, self._context, self._name, self._request = engine, context, name, request
        self._weights, self._terms = weights, terms_of(request)
        self._symbols: Mapping[str, int] = {symbol: place for place, symbol in enumerate(symbols)}
        self._derivatives = Derivatives(self._symbols, context.values)

    def by_adjoint(self) -> Gradient | None:
        """None if the engine's states cannot do it."""
        circuit, values, terms = self._job.circuit, self._context.values, self._terms
        block = next(iter(program_of(self._job).steps), Block(()))
        assert isinstance(block, Block)
        with closing(self._engine.start(circuit.qubits, circuit.initial_state)) as ket:
            if not isinstance(ket, DifferentiableState):
                return None
            ket.apply(block, values)
            means, coefficients = terms.means(ket), terms.coefficients(values)
            self._add_coefficients(means)
            if terms.strings:
                summed = np.bincount(terms.places, coefficients * self._weights[terms.owners])
                layers = adjoint.layers_of(block, self._symbols)
                with closing(ket.times(terms.strings, summed[1:].tolist())) as bra:
                    adjoint.sweep_back(layers, bra, ket, values, self._derivatives, self._context.tick)
        return Gradient(terms.totals(coefficients * means), self._derivatives.totals, "adjoint")

    def by_runs(self) -> Gradient:
        circuit, values = self._job.circuit, self._context.values
        centre = self._run(self._job, values)
        if not shifts.allows_shifts(circuit, self._symbols):
            step = _DIFFERENCE_STEP[self._job.settings.precision]
            shifts.add_differences(circuit, self._symbols, values, self._measured, step, self._derivatives)
            return Gradient(centre, self._derivatives.totals, "finite-difference")
        shifts.add_shifts(circuit, self._symbols, values, self._measured, self._derivatives)
        if any(depends_on(formula, self._symbols) for formula in self._terms.formulas.values()):
            strings = (string for observable in self._request.observables for string in observable.strings)
            each = replace(self._request, observables=tuple(PauliSum((one,), (1.0,)) for one in strings))
            self._add_coefficients(self._run(replace(self._job, requests={self._name: each}), values))
        return Gradient(centre, self._derivatives.totals, "parameter-shift")

    def _add_coefficients(self, means: NDArray[np.float64]) -> None:
        """The part of the derivative that comes from coefficients that depend on the symbols."""
        for term, formula in self._terms.formulas.items():
            self._derivatives.add(formula, means[term] * self._weights[self._terms.owners[term]])

    def _measured(self, circuit: Circuit, values: Values) -> float:
        return float(self._weights @ self._run(replace(self._job, circuit=circuit), values))

    def _run(self, job: Job, values: Values) -> NDArray[np.float64]:
        result = run_job(job, self._engine, replace(self._context, values=values))
        return np.asarray(result.outputs[self._name].values[0])
