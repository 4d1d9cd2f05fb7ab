"""The states that a task starts from or compares with. They are kept for as long as tasks need them."""

from collections.abc import Callable, Hashable
from dataclasses import replace
from pathlib import Path
from typing import cast

from flowsim.circuit.expression import Values, evaluate
from flowsim.circuit.operations import Circuit, GroundState
from flowsim.methods.runner import Answers, Task
from flowsim.methods.stateful.hamiltonian import Hamiltonian
from flowsim.methods.stateful.protocol import Engine, SolvingEngine, State
from flowsim.outputs.expectation import Expectation
from flowsim.records.results import GroundStateSearch


class Starts:
    """A search starts from no random number of the run's, so keeping its result changes only the time."""

    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._states: dict[Hashable, State] = {}
        self._keys: dict[Path | GroundState, Hashable] = {}
        self._search: GroundStateSearch | None = None

    def prepare(self, task: Task, values: Values, tick: Callable[[float], None]) -> GroundStateSearch | None:
        """Hold what the task needs, and nothing else."""
        circuit, ground = task.circuit, task.circuit.ground_state
        self._keys = {path: (path, circuit.qubits) for path in task.references}
        if ground:
            formulas = ground.hamiltonian.formulas
            self._keys[ground] = ground, *(evaluate(formula, values) for formula in formulas)
        for key in self._states.keys() - self._keys.values():
            self._states.pop(key).close()
        for source, key in self._keys.items():
            if key in self._states:
                continue
            if isinstance(source, GroundState):
                self._states[key], self._search = cast(SolvingEngine, self._engine).ground_state(
                    circuit, Hamiltonian.at(source.hamiltonian, values), tick
                )
            else:
                self._states[key] = self._engine.start(circuit.qubits, source)
        return self._search if ground else None

    def held(self, source: Path | GroundState) -> State:
        return self._states[self._keys[source]]

    def first(self, circuit: Circuit) -> State:
        """The state that a circuit starts from, laid out for it if the engine has a choice."""
        if circuit.ground_state:
            return self.held(circuit.ground_state).copy()
        state = self._engine.start(circuit.qubits, circuit.initial_state)
        # An OrderedState. Asking `isinstance` of a protocol would take longer than a small circuit does.
        if hasattr(state, "arrange"):
            state.arrange(circuit)
        return state

    def close(self) -> None:
        while self._states:
            self._states.popitem()[1].close()


def with_search(answers: Answers, task: Task, values: Values, search: GroundStateSearch) -> Answers:
    """A ground state's own energy is off by at most its variance over the gap, which is Temple's bound."""
    ground, outputs = task.circuit.ground_state, dict(answers.outputs)
    if ground and search.gap and not task.circuit.operations:
        for name, request in task.requests.items():
            if isinstance(request, Expectation) and request.observables == (ground.hamiltonian,):
                share = search.variance / search.gap / float(request.spans(values)[0])
                distances = tuple(min(own, share) for own in outputs[name].distances)
                outputs[name] = replace(outputs[name], distances=distances)
    return replace(answers, outputs=outputs, ground_state=search)
