"""The item `evolve`: an exact evolution, or a product formula's gates."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from flowsim.circuit.expression import Expression
from flowsim.circuit.formula import brief
from flowsim.circuit.limits import MAX_EVOLUTION, MAX_OPERATIONS, too_long_evolution, too_many_operations
from flowsim.circuit.operations import Evolution, Gate
from flowsim.circuit.pauli import PauliSum
from flowsim.circuit.trotter import ORDERS, commutes, product_formula, step_length
from flowsim.codes import Code
from flowsim.config.build.observables import Observables
from flowsim.config.findings import stray_key_help
from flowsim.config.schema.models import Trotter
from flowsim.config.yaml.data import described
from flowsim.config.yaml.document import At
from flowsim.errors import ConfigError

EVOLVE = "evolve"


class Evolutions:
    def __init__(self, observables: Observables, watched: dict[Expression, At]) -> None:
        self._observables, self._scope, self._watched = observables, observables.register.scope, watched

    def count(self, item: dict[str, Any], head: str, at: At) -> int:
        """Its operations, if it is written correctly."""
        with suppress(ConfigError):
            hamiltonian = self._hamiltonian(item, head, at)
            if item.get("trotter") is not None:
                steps, order = self._formula(item["trotter"], (*at, "trotter"))
                return steps * step_length(len(hamiltonian.strings), order)
            return len(hamiltonian.strings) if commutes(hamiltonian) else 1
        return 1

    def operations(self, item: dict[str, Any], head: str, at: At) -> Sequence[Gate | Evolution]:
        scope, hamiltonian = self._scope, self._hamiltonian(item, head, at)
        if item.get("time") is None:
            raise scope.missing("`evolve` needs `time`", at, "write `{evolve: H, time: 0.5}`")
        time = scope.expression(item["time"], (*at, "time"))
        self._watched |= dict.fromkeys(hamiltonian.formulas, (*at, head)) | {time: (*at, "time")}
        with scope.placing((*at, head)):
            norm = sum(abs(scope.evaluate(one)) for one in hamiltonian.coefficients)
        with scope.placing((*at, "time")):
            size = abs(scope.evaluate(time)) * norm
            if not size <= MAX_EVOLUTION:
                raise too_long_evolution(size, None)
        if item.get("trotter") is None:
            return [Evolution(hamiltonian, time, size, scope.place((*at, head)))]
        steps, order = self._formula(item["trotter"], (*at, "trotter"))
        if steps * step_length(len(hamiltonian.strings), order) > MAX_OPERATIONS:
            raise too_many_operations(scope.place((*at, "trotter")))
        return product_formula(hamiltonian, time, steps, order)

    def _hamiltonian(self, item: dict[str, Any], head: str, at: At) -> PauliSum:
        raw = item[head]
        is_named = isinstance(raw, dict) and raw.keys() == {"observable"}
        return self._observables.one(raw["observable"] if is_named else raw, (*at, head))

    def _formula(self, raw: Any, at: At) -> tuple[int, int]:
        """Its steps and its order."""
        scope, help = self._scope, "write `trotter: {steps: 4, order: 2}`"
        if not isinstance(raw, dict):
            raise scope.error(Code.VALUE, f"`trotter` takes a mapping, not {described(raw)}", at, help)
        for key in raw.keys() - Trotter.known_keys():
            help = stray_key_help(key, Trotter.known_keys()) or help
            raise scope.error(
                Code.UNKNOWN_KEY, f"`trotter` has no key `{brief(key)}`", (*at, key), help, key=True
            )
        steps, order = (
            scope.integer(1 if raw.get(key) is None else raw[key], (*at, key), 1)
            for key in ("steps", "order")
        )
        if order not in ORDERS:
            raise scope.error(Code.VALUE, f"`order` takes 1, 2 or 4, not {order}", (*at, "order"), help)
        return steps, order
