"""The value of `expectation` as Pauli sums."""

from flowsim.circuit.observables import maxcut, on_each_qubit, parse_pauli_lines, parse_paulis
from flowsim.circuit.pauli import PauliSum
from flowsim.codes import Code
from flowsim.config.circuits import Written
from flowsim.config.document import At
from flowsim.config.findings import quoted
from flowsim.config.models import Observable
from flowsim.config.qubits import need_edges
from flowsim.config.scope import Scope
from flowsim.errors import ConfigError, did_you_mean


def read_observables(scope: Scope, raw: str | Observable, at: At, written: Written) -> tuple[PauliSum, ...]:
    qubits = written.circuit.qubits if written.circuit else None
    if isinstance(raw, str):
        if raw.strip().lower() == "maxcut":
            return (maxcut(need_edges(scope, written.edges, at)),)
        if did_you_mean(raw[:100], ["maxcut"]) and raw not in scope.known():
            raise ConfigError.of(
                Code.OBSERVABLE, f"no observable is called {quoted([raw])}", help="did you mean `maxcut`?"
            )
        if "\n" in raw.strip():
            return (parse_pauli_lines(raw, None, scope, qubits, scope.zero_right()),)
        return (parse_paulis(raw, scope, qubits, scope.zero_right()),)
    key = scope.one_of(raw, Observable.known_keys(), at)
    if raw.file is not None:
        return (parse_pauli_lines(*scope.text_file(raw.file, (*at, key)), scope, qubits, scope.zero_right()),)
    strings = on_each_qubit(getattr(raw, key).upper(), written.built().qubits)
    if key == "mean":
        return (PauliSum(strings, (1 / len(strings),) * len(strings)),)
    return tuple(PauliSum((string,), (1.0,)) for string in strings)
