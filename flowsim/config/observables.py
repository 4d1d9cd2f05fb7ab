"""The value of `expectation` as Pauli sums."""

from flowsim.circuit.formula import brief
from flowsim.circuit.observables import PauliParser, are_equal, maxcut, on_each_qubit, sum_of
from flowsim.circuit.pauli import PauliSum
from flowsim.circuit.pauli_files import parse_pauli_lines
from flowsim.codes import Code
from flowsim.config.circuits import Written
from flowsim.config.document import At
from flowsim.config.findings import quoted
from flowsim.config.models import Observable
from flowsim.config.qubits import need_edges
from flowsim.config.scope import Scope
from flowsim.errors import ConfigError, did_you_mean


def read_observables(scope: Scope, raw: str | Observable, at: At, written: Written) -> tuple[PauliSum, ...]:
    if isinstance(raw, str):
        if raw.strip().lower() == "maxcut":
            return (maxcut(need_edges(scope, written.edges, at)),)
        if did_you_mean(raw[:100], ["maxcut"]) and raw not in scope.known():
            raise ConfigError.of(
                Code.OBSERVABLE, f"no observable is called {quoted([raw])}", help="did you mean `maxcut`?"
            )
        needs_order = "beside a Qiskit circuit" if written.is_from_qiskit else None
        return (_pauli_sum(scope, raw, None, written, needs_order),)
    key = scope.one_of(raw, Observable.known_keys(), at)
    if raw.file is not None:
        return (_pauli_sum(scope, *scope.text_file(raw.file, (*at, key)), written, "in a file"),)
    strings = on_each_qubit(getattr(raw, key).upper(), written.built().qubits)
    if key == "mean":
        return (PauliSum(strings, (1 / len(strings),) * len(strings)),)
    return tuple(PauliSum((string,), (1.0,)) for string in strings)


def _pauli_sum(
    scope: Scope, text: str, file: str | None, written: Written, needs_order: str | None
) -> PauliSum:
    """`needs_order` says where the text stands, if its labels may well be in Qiskit's order."""

    def read(zero_right: bool) -> tuple[PauliSum, str | None]:
        parser = PauliParser(scope, written.circuit.qubits if written.circuit else None, zero_right)
        terms = parse_pauli_lines(text, file, parser) if file or "\n" in text.strip() else parser.read(text)
        return sum_of(terms), parser.label

    observable, label = read(scope.zero_right())
    if label and needs_order and scope.bit_order is None and not are_equal(observable, read(True)[0]):
        message = (
            f"`{brief(label)}` {needs_order} could have qubit 0 at either end, and no `bit_order` says which"
        )
        help = (
            "add `bit_order: zero_right` for Qiskit's labels, or `bit_order: zero_left` if qubit 0 is first"
        )
        raise ConfigError.of(Code.OBSERVABLE, message, help=help)
    return observable
