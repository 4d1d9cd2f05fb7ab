"""Circuits that were written elsewhere, tied to the config's parameters."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from flowsim.circuit.expression import Expression, Symbol, substituted
from flowsim.circuit.formula import no_value
from flowsim.circuit.io.formats import circuit_format, refuse_other_than_qasm
from flowsim.circuit.io.jumps import is_variable
from flowsim.circuit.io.qsim_text import parse_qsim
from flowsim.circuit.io.saved import load_circuit
from flowsim.circuit.io.sources import Sources, decoded
from flowsim.circuit.modifiers import rewritten
from flowsim.circuit.operations import Assign, Body, Circuit, Composite, Gate, If, Operation, Store, While
from flowsim.codes import Code
from flowsim.config.build.parameters import form_of_symbol
from flowsim.config.build.scope import Scope
from flowsim.config.schema.models import CircuitSection
from flowsim.config.yaml.document import At
from flowsim.errors import ConfigError, Place, did_you_mean

if TYPE_CHECKING:
    from flowsim.circuit.io.from_stim import StimFile
    from flowsim.circuit.io.qasm.program import Program


class Imported(NamedTuple):
    circuit: Circuit
    skipped: Iterable[str] = ()
    """The names of the gates that stand where it never goes."""
    is_from_qiskit: bool = False
    stim: "StimFile | None" = None


def imported_circuit(scope: Scope, section: CircuitSection, key: str, at: At) -> Imported:
    """`key` is `file`, `qasm` or `saved`. Each file is parsed once, however many points bind it."""
    name, sources = getattr(section, key), scope.shared.layers.sources
    path, format = scope.path(name, at), section.format if key == "file" else key
    content = sources.content(path, scope.place(at))
    format = format or circuit_format(content, str(path))
    if format == "qasm":
        refuse_other_than_qasm(content, str(path))
        return _from_qasm(scope, scope.parsed(_program, path, sources, scope.place(at)), at, section.u_phase)
    content, file = scope.binary_file(name, at)
    if format == "stim":
        from flowsim.circuit.io.from_stim import StimFile

        stim = scope.parsed(StimFile, decoded(content, file), file)
        return Imported(stim.circuit, stim=stim)
    if format == "qsim":
        return Imported(scope.parsed(parse_qsim, decoded(content, file), file))
    text = decoded(content, file) if format == "saved" else isolated_text(scope, format, content, file)
    circuit = _with_forms(
        scope.parsed(load_circuit, text),
        lambda symbol: symbol if is_variable(symbol.name) else _form(scope, symbol.name),
    )
    return Imported(circuit, is_from_qiskit=format != "cirq")


def isolated_text(scope: Scope, format: str, content: bytes, file: str, part: str = "") -> str:
    from flowsim.circuit.io.isolated import read_isolated, usual_bytes

    scope.shared.expect(usual_bytes(format, content))
    return scope.parsed(read_isolated, format, content, file, part)


def _program(path: Path, sources: Sources, place: Place) -> "Program":
    from flowsim.circuit.io.qasm import parse_qasm

    return parse_qasm(path, sources, place)


def _from_qasm(scope: Scope, program: "Program", at: At, u_phase: Any) -> Imported:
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
        return Imported(binding.circuit, binding.skipped)
    return Imported(
        _with_forms(binding.circuit, lambda symbol: forms.get(symbol.name, symbol)), binding.skipped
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

    def call(old: Composite, body: Body) -> Composite:
        wait = old.duration and replace(old.duration, amount=substituted(old.duration.amount, form))
        return replace(old, body=body, duration=wait)

    def one(old: Operation) -> Operation:
        if isinstance(old, Gate):
            return gate(old)
        if isinstance(old, Composite):
            return rewritten((old,), gate, call)[0]
        if isinstance(old, If):
            return If(substituted(old.condition, form), each(old.then), each(old.otherwise))
        if isinstance(old, While):
            return replace(old, condition=substituted(old.condition, form), body=each(old.body))
        return replace(old, value=substituted(old.value, form)) if isinstance(old, Store | Assign) else old

    try:
        return replace(circuit, operations=each(circuit.operations))
    except (ArithmeticError, ValueError, TypeError) as error:
        raise no_value(error) from None
