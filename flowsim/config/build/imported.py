"""Circuits that were written elsewhere, in OpenQASM or Qiskit, tied to the config's parameters."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from flowsim.circuit.expression import Expression, Symbol, substituted
from flowsim.circuit.formula import no_value
from flowsim.circuit.io.jumps import is_variable
from flowsim.circuit.io.saved import load_circuit
from flowsim.circuit.modifiers import rewritten
from flowsim.circuit.operations import Assign, Circuit, Composite, Gate, If, Operation, Store, While
from flowsim.codes import Code
from flowsim.config.build.parameters import form_of_symbol
from flowsim.config.build.scope import Scope
from flowsim.config.yaml.document import At
from flowsim.errors import ConfigError, did_you_mean

if TYPE_CHECKING:
    from flowsim.circuit.io.qasm.program import Program, UPhase


class QasmFiles:
    """Parses each file once, however many points bind it."""

    def __init__(self) -> None:
        self._programs: dict[Path, Program | ConfigError] = {}

    def circuit(
        self, scope: Scope, name: str, at: At, u_phase: "UPhase | None"
    ) -> tuple[Circuit, Iterable[str]]:
        """The circuit, and the names of the gates that stand where it never goes."""
        program = self._parsed(scope, scope.path(name, at), at)
        scope.name_files(at, program.files)
        try:
            binding = program.bind(scope.values, u_phase)
        except ConfigError:
            if any(parameter.form is None for parameter in scope.parameters.values()):
                raise ConfigError from None
            raise
        forms = {symbol: _form(scope, symbol) for symbol in sorted(binding.inputs)}
        for symbol in sorted(binding.structural):
            scope.value(forms[symbol])
        if all(form == Symbol(symbol) for symbol, form in forms.items()):
            return binding.circuit, binding.skipped
        return _with_forms(binding.circuit, lambda symbol: forms.get(symbol.name, symbol)), binding.skipped

    def _parsed(self, scope: Scope, path: Path, at: At) -> "Program":
        if path not in self._programs:
            from flowsim.circuit.io.qasm import parse_qasm

            try:
                self._programs[path] = parse_qasm(path, scope.shared.layers.sources, scope.place(at))
            except ConfigError as error:
                self._programs[path] = error
        parsed = self._programs[path]
        if isinstance(parsed, ConfigError):
            raise parsed
        return parsed


def saved_circuit(scope: Scope, name: str, at: At) -> Circuit:
    circuit = load_circuit(scope.text_file(name, at)[0])
    return _with_forms(
        circuit, lambda symbol: symbol if is_variable(symbol.name) else _form(scope, symbol.name)
    )


def _form(scope: Scope, symbol: str) -> Expression:
    form = form_of_symbol(scope, symbol)
    if form is None:
        name = symbol.partition("[")[0]
        help = did_you_mean(name, set(scope.known()) - {name}) or f"give `{name}` under `parameters`"
        help += ", as a list that is long enough" * (name != symbol and help[-1] != "?")
        raise ConfigError.of(Code.UNKNOWN_NAME, f"the circuit's parameter `{symbol}` has no value", help=help)
    return form


def _with_forms(circuit: Circuit, form: Callable[[Symbol], Expression]) -> Circuit:
    """Each symbol replaced by its form, so that a derived parameter follows those that it is defined from."""

    def each(operations: Iterable[Operation]) -> tuple[Operation, ...]:
        return tuple(map(one, operations))

    def gate(old: Gate) -> Gate:
        return (
            old._replace(params=tuple(substituted(angle, form) for angle in old.params))
            if old.params
            else old
        )

    def one(old: Operation) -> Operation:
        if isinstance(old, Gate):
            return gate(old)
        if isinstance(old, Composite):
            return replace(old, body=rewritten(old.body, gate))
        if isinstance(old, If):
            return If(substituted(old.condition, form), each(old.then), each(old.otherwise))
        if isinstance(old, While):
            return replace(old, condition=substituted(old.condition, form), body=each(old.body))
        return replace(old, value=substituted(old.value, form)) if isinstance(old, Store | Assign) else old

    try:
        return replace(circuit, operations=each(circuit.operations))
    except (ArithmeticError, ValueError, TypeError) as error:
        raise no_value(error) from None
