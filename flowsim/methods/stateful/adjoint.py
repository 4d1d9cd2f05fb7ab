"""Adjoint gradients: the state and the observable times the state go back through the circuit together.

With both taken to just after a gate, the derivative by its angle is 2 Im <bra| G |ket>, for its generator G.
That holds at any moment which only commuting gates separate from the gate. So the circuit is undone in a
few layers, and each layer's derivatives come from one request for overlaps.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from operator import mul
from typing import cast

import numpy as np
from numpy.typing import NDArray

from flowsim.circuit.commuting import ANY, gate_letters
from flowsim.circuit.expression import Values, evaluate
from flowsim.circuit.operations import Block, Gate
from flowsim.circuit.pauli import PauliString
from flowsim.methods.gradients.calculus import Derivatives, depends_on
from flowsim.methods.gradients.generators import Generator
from flowsim.methods.runner import Gradient, Task
from flowsim.methods.stateful.program import program_of
from flowsim.methods.stateful.protocol import DifferentiableState, State, Traits
from flowsim.outputs.expectation import Expectation

_MOST_CONTROLS = 10
"""A generator has a Pauli string for each subset of its gate's controls. Past this, shifts are cheaper."""


def adjoint_block(task: Task, traits: Traits) -> Block | None:
    """The task's gates, if its one request is an expectation at their end and the states can go back."""
    (request,) = task.requests.values()
    if not traits.differentiable or not isinstance(request, Expectation) or request.at is not None:
        return None
    if task.circuit.ground_state and task.circuit.ground_state.hamiltonian.formulas:
        return None
    block, *rest = program_of(task, traits).steps or (Block(()),)
    return block if not rest and isinstance(block, Block) and _has_few_controls(block) else None


def _has_few_controls(block: Block) -> bool:
    if _has_few_controls not in block.derived:
        widths = (len(gate.controls + gate.anticontrols) for gate in block.gates if gate.params)
        block.derived[_has_few_controls] = max(widths, default=0) <= _MOST_CONTROLS
    return bool(block.derived[_has_few_controls])


def adjoint_gradient(
    task: Task,
    block: Block,
    first: State,
    values: Values,
    symbols: Sequence[str],
    weights: NDArray[np.float64],
    tick: Callable[[float], None],
) -> Gradient:
    (request,) = cast(Iterable[Expectation], task.requests.values())
    terms, into = request.terms, Derivatives(symbols, partial(evaluate, values=values))
    with closing(cast(DifferentiableState, first)) as ket:
        ket.apply(block, values)
        means, coefficients = terms.means(ket), terms.coefficients(values)
        into.add_coefficients(request, means, weights)
        if terms.strings:
            summed = np.bincount(terms.places, coefficients * weights[terms.owners])
            layers = layers_of(block, into.symbols)
            with closing(ket.times(terms.strings, summed[1:].tolist())) as bra:
                for index, layer in enumerate(layers):
                    tick(index / len(layers))
                    if layer.strings:
                        layer.add_slopes(bra.overlaps(ket, layer.strings).imag, into)
                    if layer is not layers[-1]:
                        ket.apply(layer.undo, values)
                        bra.apply(layer.undo, values)
    return Gradient(terms.totals(coefficients * means), into.totals(), "adjoint")


class Layer:
    """Gates that are undone as one Block, once the derivatives by their angles have been read."""

    def __init__(self, last_first: Sequence[Gate], symbols: Mapping[str, int]) -> None:
        self.undo = Block(gate._replace(inverse=not gate.inverse) for gate in last_first)
        self._generators = [
            Generator(gate, angle)
            for gate in last_first
            for angle, param in enumerate(gate.params)
            if depends_on(param, symbols)
        ]
        places: dict[PauliString, int] = {}
        self._places = [
            np.array([places.setdefault(string, len(places)) for string in generator.strings], np.intp)
            for generator in self._generators
        ]
        self.strings = tuple(places)

    def add_slopes(self, overlaps: NDArray[np.float64], into: Derivatives) -> None:
        """The last axis of `overlaps` has the imaginary part of <bra| P |ket> for each string."""
        slopes = 2 * overlaps.T
        for generator, places in zip(self._generators, self._places, strict=True):
            factors = generator.coefficients(into.evaluate).T
            into.add(generator.expression, sum(map(mul, factors, slopes[places])))


def layers_of(block: Block, symbols: Mapping[str, int]) -> list[Layer]:
    """The block's layers, the last first. They are kept with the block."""
    key = Layer, tuple(symbols)
    if key not in block.derived:
        block.derived[key] = [Layer(gates, symbols) for gates in _levels(block.gates, symbols)]
    layers: list[Layer] = block.derived[key]
    return layers


@dataclass
class _Wire:
    """The later gates on one qubit. The nearest of them share `axis`, and so commute there."""

    axis: int = ANY
    level: int = -1
    """The highest level among them all."""
    barrier: int = -1
    """The highest level among those beyond the nearest."""

    def obstacle(self, axis: int) -> int:
        """The highest level of a later gate that does not commute with one of this axis."""
        return self.barrier if axis == self.axis != ANY else self.level


def _levels(gates: Sequence[Gate], symbols: Mapping[str, int]) -> list[list[Gate]]:
    """Undo each gate as early as may be: one whose derivative is wanted, a level after its obstacles."""
    wires: dict[int, _Wire] = {}
    levels: list[list[Gate]] = []
    for gate in reversed(gates):
        axes = zip(gate.support, gate_letters(gate), strict=True)
        own = [(wires.setdefault(qubit, _Wire()), axis) for qubit, axis in axes]
        wanted = any(depends_on(param, symbols) for param in gate.params)
        level = max(max((wire.obstacle(axis) for wire, axis in own), default=-1) + wanted, 0)
        for wire, axis in own:
            wire.barrier, wire.axis, wire.level = wire.obstacle(axis), axis, max(wire.level, level)
        if level == len(levels):
            levels.append([])
        levels[level].append(gate)
    return levels
