"""One pass over all the branches of a program. Shots, or probability, are split where branches part."""

import math
from collections.abc import Callable, Sequence
from functools import cached_property
from operator import methodcaller
from typing import Any, cast

import numpy as np

from flowsim.circuit.expression import Expression, Values, evaluate
from flowsim.circuit.limits import MAX_EVOLUTION, MAX_LOOP_TURNS, past_limit, too_long_evolution
from flowsim.circuit.operations import Assign, Block, Evolution, Measure, Reset, Snapshot, Store
from flowsim.codes import Code
from flowsim.errors import RunError
from flowsim.methods.stateful import collapse
from flowsim.methods.stateful.branch import Branch
from flowsim.methods.stateful.frontier import Frontier, Merger, entries_of
from flowsim.methods.stateful.hamiltonian import Hamiltonian
from flowsim.methods.stateful.liveness import Liveness
from flowsim.methods.stateful.noise import NoisySegment
from flowsim.methods.stateful.program import Job, Join, Jump, Misread, Noisy, Turn
from flowsim.methods.stateful.protocol import CappedState, EvolvingState, OrderedState, State
from flowsim.methods.stateful.readers import OutputReaders
from flowsim.methods.stateful.states import States
from flowsim.outputs.tally import MAX_PAIRED_SHOTS

MAX_BRANCHES = 4096
"""The most branches that an exact walk follows."""
_NEGLIGIBLE = 1e-15
"""An exact walk drops a branch of less weight. That is what ends a repeat-until-success loop."""
_DIGITS = 12
"""Odds are rounded to this before a draw, so that rounding in the engine does not change the shots."""


class TooManyBranches(Exception):
    """An exact walk cannot follow them all."""


class Walk:
    """With `rng`, it splits `weight` shots at random. Without, it follows every branch exactly."""

    def __init__(
        self,
        job: Job,
        readers: OutputReaders,
        weight: float,
        rng: np.random.Generator | None,
        tick: Callable[[float], None],
        most_branches: int = MAX_BRANCHES,
    ) -> None:
        self._job, self._circuit, self._program = job, job.task.circuit, job.program
        self._readers, self._weight, self._rng = readers, weight, rng
        self._tick, self._most_branches = tick, most_branches
        self._mixed, self._tolerance = job.traits.mixed, collapse.TOLERANCES[job.precision]
        self._states = States(lambda: job.starts.first(self._circuit), job.held_states)
        self._frontier = Frontier(job.program.merges)
        self._ended = 0
        self._ended_weight = 0.0

    def run(self) -> None:
        try:
            self._follow(Branch(self._weight))
            while self._frontier:
                branch = self._frontier.pop()
                assert branch.parked is not None
                self._states.resume(branch.parked)
                branch.parked = None
                self._follow(branch)
        finally:
            self._states.close()

    def _follow(self, branch: Branch | None) -> None:
        """Run a branch until it ends or has to wait."""
        steps = self._program.steps
        while branch is not None:
            if branch.action is not None:
                self._states.do(branch.action)
                branch.action = None
            self._tick(self._progress(branch))
            if branch.step >= self._readers.stop:
                self._readers.read(None, 0, branch, self._states.live)
                self._account_for(branch)
                self._end(branch)
                return
            step = steps[branch.step]
            branch.step += 1
            branch = _HANDLERS[type(step)](self, step, branch)

    def _account_for(self, branch: Branch) -> None:
        """A branch is checked if its bound is the lowest so far. The others take the lowest check."""
        state, floor, total = self._states.live, self._job.min_fidelity, self._readers.truncation
        loss = state.truncation
        if (
            loss
            and floor
            and loss.fidelity_bound < min(floor, total.total.fidelity_bound if total.total else 1)
        ):
            is_lost = loss.fidelity_estimate < floor and branch.weight == self._weight
            checked = None if is_lost else cast(CappedState, state).checked_fidelity(self._replay)
            total.checks.append(checked or 0.0)
        total.add(loss, branch.weight)

    def _replay(self, state: State) -> None:
        cast(OrderedState, state).arrange(self._circuit)
        for action in self._states.history():
            self._tick(self._ended_weight / self._weight)
            action(state)

    def _progress(self, branch: Branch) -> float:
        done = (self._ended_weight + branch.weight * branch.step / max(self._readers.stop, 1)) / self._weight
        return done if self._rng else max(done, self._ended / MAX_BRANCHES)

    def _end(self, branch: Branch) -> None:
        self._ended += 1
        self._ended_weight += branch.weight
        if self._rng is None and self._ended + len(self._frontier) > self._most_branches:
            raise TooManyBranches

    @cached_property
    def _liveness(self) -> Liveness:
        return Liveness(self._program, self._readers.observed)

    @cached_property
    def _merger(self) -> Merger:
        keeps_records = self._readers.counts_shots and self._weight <= MAX_PAIRED_SHOTS
        return Merger(self._program, self._readers.observed, self._rng if keeps_records else None)

    def _values(self, branch: Branch) -> Values:
        return {**self._job.values, **branch.variables} if branch.variables else self._job.values

    def _evaluate(self, expression: Expression, branch: Branch) -> float:
        try:
            value = evaluate(expression, self._values(branch), branch.bits)
            if isinstance(value, float) and not math.isfinite(value):
                raise OverflowError("it is not finite")
        except (ArithmeticError, ValueError) as error:
            message = f"a value that the circuit computes from its measurements does not exist: {error}"
            help = "guard the calculation with an `if` for the outcomes that it cannot take"
            raise RunError.of(Code.EXPRESSION, message, help=help) from error
        return value

    def _split(self, weight: float, odds: Any) -> list[float]:
        if self._rng is None:
            return [weight * chance for chance in odds]
        rounded = np.maximum(np.round(odds, _DIGITS), 0)
        weights: list[float] = self._rng.multinomial(int(weight), rounded / rounded.sum()).tolist()
        return weights

    def _fork(self, children: Sequence[Branch]) -> Branch | None:
        """Go on with an only child, or let them all wait. The heaviest goes last, so few states are held."""
        kept = [child for child in children if child.weight > _NEGLIGIBLE]
        for child in children:
            if 0 < child.weight <= _NEGLIGIBLE:
                self._end(child)
        if len(kept) <= 1:
            return kept[0] if kept else None
        parked = self._states.park(len(kept))
        for child in kept:
            child.parked = parked
        self._frontier.add_children(sorted(kept, key=lambda one: -round(one.weight, _DIGITS)))
        return None

    def _children(self, branch: Branch, outcomes: Sequence[collapse.Outcome]) -> list[Branch]:
        if len(outcomes) == 1:
            branch.action = outcomes[0].action
            self._readers.dropped += outcomes[0].dropped * branch.weight / self._weight
            return [branch]
        self._readers.branch_off()
        weights = self._split(branch.weight, [outcome.probability for outcome in outcomes])
        pairs = zip(weights, outcomes, strict=True)
        return [branch.child(weight, outcome.action, outcome.probability) for weight, outcome in pairs]

    def _gates(self, block: Block, branch: Branch) -> Branch:
        self._states.do(methodcaller("apply", block, self._values(branch)))
        return branch

    def _noisy(self, step: Noisy, branch: Branch) -> Branch:
        self._states.do(methodcaller("apply_noisy", step.operations, self._values(branch)))
        return branch

    def _evolve(self, step: Evolution, branch: Branch) -> Branch:
        hamiltonian = Hamiltonian.at(step.hamiltonian, self._job.values)
        time = evaluate(step.time, self._job.values)
        if not abs(time) * hamiltonian.norm <= MAX_EVOLUTION:
            raise too_long_evolution(abs(time) * hamiltonian.norm, step.place)
        done, share = self._progress(branch), branch.weight / self._weight / self._readers.stop

        def tick(fraction: float) -> None:
            self._tick(max(done - share * (1 - fraction), 0.0))

        self._states.do(lambda state: cast(EvolvingState, state).evolve(hamiltonian, time, tick))
        return branch

    def _measure(self, step: Measure, branch: Branch) -> Branch | None:
        density = self._states.live.density_matrix((step.qubit,))
        outcomes = collapse.measurement(density, step.qubit, self._tolerance)
        if self._mixed and len(outcomes) > 1 and not self._liveness.is_live(step.bit, branch.step):
            self._readers.branch_off()
            branch.action = collapse.dephasing(step.qubit)
            return branch
        children = self._children(branch, outcomes)
        for child, outcome in zip(children, outcomes, strict=True):
            child.write(step.bit, outcome.bit)
            if self._circuit.readout:
                child.sources[step.bit] = step.qubit
        return self._fork(children)

    def _reset(self, step: Reset, branch: Branch) -> Branch | None:
        density = self._states.live.density_matrix((step.qubit,))
        return self._fork(self._children(branch, collapse.reset(density, step.qubit, self._tolerance)))

    def _misread(self, step: Misread, branch: Branch) -> Branch | None:
        truth = branch.bits >> step.bit & 1
        odds = {truth: 1 - step.rates[truth], 1 - truth: step.rates[truth]}
        outcomes = [collapse.Outcome(chance, bit, None) for bit, chance in odds.items() if chance]
        children = self._children(branch, outcomes)
        for child, outcome in zip(children, outcomes, strict=True):
            child.write(step.bit, outcome.bit)
        return self._fork(children)

    def _segment(self, segment: NoisySegment, branch: Branch) -> Branch | None:
        """Run up to the next site where some of the branch's trajectories are hit, and part there."""
        assert self._rng is not None
        self._readers.branch_off()
        event = segment.next_error(branch.site, int(branch.weight), self._rng)
        stop = len(segment.pieces) if event is None else segment.sites[event[0]].start
        for block in segment.blocks(branch.piece, stop):
            self._gates(block, branch)
        if event is None:
            branch.site = branch.piece = 0
            branch.action = segment.normalising(self._states.live)
            return branch
        index, hit = event
        site = segment.sites[index]
        branch.step, branch.site, branch.piece = branch.step - 1, index + 1, site.stop
        odds, action_of = segment.errors_at(site, self._states.live)
        weights = enumerate(self._split(hit, odds))
        children = [branch.child(weight, action_of(error)) for error, weight in weights if weight]
        branch.piece = site.start
        return self._fork([branch, *children])

    def _store(self, step: Store, branch: Branch) -> Branch:
        value = int(self._evaluate(step.value, branch))
        for place, bit in enumerate(step.bits):
            branch.write(bit, value >> place & 1)
        return branch

    def _assign(self, step: Assign, branch: Branch) -> Branch:
        branch.variables[step.name] = self._evaluate(step.value, branch)
        return branch

    def _snapshot(self, step: Snapshot, branch: Branch) -> Branch:
        self._readers.read(step.name, branch.visit(step.name), branch, self._states.live)
        return branch

    def _jump(self, step: Jump, branch: Branch) -> Branch:
        if self._evaluate(step.condition, branch):
            branch.step = step.target
        return branch

    def _turn(self, step: Turn, branch: Branch) -> Branch:
        if branch.visit(branch.step) < MAX_LOOP_TURNS:
            return branch
        if self._rng is None and branch.weight < 1 / MAX_LOOP_TURNS:
            raise TooManyBranches
        help = "check that the loop's body can make its condition false"
        raise past_limit("turns of a `while` loop in one shot", MAX_LOOP_TURNS, step.place, help)

    def _join(self, _: Join, branch: Branch) -> Branch | None:
        if not self._frontier.has_company(branch):
            return branch
        entries = entries_of(self._states.live, self._circuit.qubits, self._mixed)
        equal = self._frontier.join(branch, self._merger.memory(branch), entries, self._tolerance.distance)
        if equal is None:
            branch.parked = self._states.park(1)
        else:
            other, apart = equal
            # Equal states differ by their rounding, which is not counted.
            self._readers.dropped += (
                apart * (apart > self._tolerance.distance / 20) * branch.weight / self._weight
            )
            self._merger.merge(branch, other, self._job.context.budget)
        return None


_HANDLERS: dict[type, Callable[[Walk, Any, Branch], Branch | None]] = {
    Block: Walk._gates,
    Noisy: Walk._noisy,
    NoisySegment: Walk._segment,
    Evolution: Walk._evolve,
    Measure: Walk._measure,
    Reset: Walk._reset,
    Misread: Walk._misread,
    Store: Walk._store,
    Assign: Walk._assign,
    Snapshot: Walk._snapshot,
    Jump: Walk._jump,
    Turn: Walk._turn,
    Join: Walk._join,
}
