"""Other libraries' objects as the text or files that a config, and so an archive, can hold.

Each is known by the names of its classes, so that no library is imported to find out.
"""

import json
import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from flowsim.circuit.formula import brief
from flowsim.circuit.io.saved import dump_circuit
from flowsim.codes import Code
from flowsim.errors import ConfigError


@dataclass(frozen=True)
class MemoryFile:
    key: str
    """The config's key that names such a file: `saved`, `file` or `model`."""
    name: str
    content: bytes


def _kinds(value: Any) -> set[str]:
    return {
        f"{kind.__module__.partition('.')[0].lstrip('_')}.{kind.__name__}" for kind in type(value).__mro__
    }


def as_file(value: Any) -> MemoryFile | None:
    """For a circuit or a device's noise."""
    kinds = _kinds(value)
    if isinstance(value, MemoryFile):
        return value
    if "qiskit.QuantumCircuit" in kinds:
        from flowsim.circuit.io.from_qiskit import from_qiskit

        return MemoryFile("saved", "qiskit-circuit.json", dump_circuit(from_qiskit(value)).encode())
    if "cirq.AbstractCircuit" in kinds:
        import cirq

        return MemoryFile("file", "cirq-circuit.json", cirq.to_json(value, indent=None).encode())
    if "stim.Circuit" in kinds:
        return MemoryFile("file", "circuit.stim", str(value).encode())
    if "qiskit_aer.NoiseModel" in kinds:
        data = _noise_model(value)
    elif not kinds.isdisjoint(("qiskit.BackendV2", "qiskit.Target")):
        data = _properties(getattr(value, "target", value))
    elif type(value).__name__.endswith("BackendProperties"):
        data = value.to_dict()
    else:
        return None
    return MemoryFile("model", "noise-model.json", json.dumps(data, default=str).encode())


def _noise_model(model: Any) -> dict[str, Any]:
    """`to_dict` lacks the relaxation of idle qubits, and has identities that change from run to run."""
    data: dict[str, Any] = model.to_dict(serializable=True)
    for error in data["errors"]:
        error.pop("id", None)
    for step in model._custom_noise_passes:
        is_on_delays = [kind.__name__ for kind in getattr(step, "_ops", ())] == ["Delay"]
        if type(step).__name__ != "RelaxationNoisePass" or not is_on_delays or "relaxation" in data:
            message = f"the noise model has a `{type(step).__name__}` of its own, which flowsim cannot run"
            raise ConfigError.of(
                Code.CHANNEL, message, help="apply that pass to the circuit, and take it out of the model"
            )
        data["relaxation"] = [
            list(map(float, one)) for one in zip(step._t1s, step._t2s, step._p1s, strict=True)
        ]
        data["dt"] = step._dt
    return data


def _properties(target: Any) -> dict[str, Any]:
    """A target's figures, laid out as IBM's backend properties."""

    def figures(**values: float | None) -> list[dict[str, Any]]:
        return [{"name": name, "unit": "s", "value": value} for name, value in values.items()]

    idle, readout = target.qubit_properties or [None] * (target.num_qubits or 0), target.get("measure") or {}
    qubits = [
        figures(
            T1=getattr(own, "t1", None),
            T2=getattr(own, "t2", None),
            readout_error=getattr(readout.get((qubit,)), "error", None),
        )
        for qubit, own in enumerate(idle)
    ]
    gates = [
        {
            "gate": name,
            "qubits": where,
            "parameters": figures(gate_error=own.error, gate_length=own.duration) if own else [],
        }
        for name, places in target.items()
        for where, own in places.items()
    ]
    return {"qubits": qubits, "gates": gates, "dt": target.dt}


def as_pauli_text(value: Any) -> str | None:
    """For an operator."""
    kinds = _kinds(value)
    if not kinds.isdisjoint(("qiskit.SparsePauliOp", "qiskit.Pauli", "qiskit.SparseObservable")):
        from qiskit.quantum_info import SparsePauliOp

        read = SparsePauliOp.from_sparse_observable if "qiskit.SparseObservable" in kinds else SparsePauliOp
        if (operator := read(value)).parameters:
            help = "assign them; or write the sum under `observables`, where a coefficient may be a parameter"
            raise ConfigError.of(Code.OBSERVABLE, "the operator has Parameters", help=help)
        if operator.coeffs.astype(complex).imag.any():
            operator = operator.simplify(atol=0, rtol=0)
        return printed_as_qiskit(operator.to_list())
    if "openfermion.QubitOperator" in kinds:
        return numbered_text(value.terms.items())
    if not kinds.isdisjoint(("cirq.PauliSum", "cirq.PauliString")):
        terms = value if "cirq.PauliSum" in kinds else [value]
        return numbered_text(
            ([(getattr(at, "x", at), letter) for at, letter in one.items()], one.coefficient) for one in terms
        )
    if not kinds.isdisjoint(("pennylane.Operator", "pennylane.PauliSentence", "pennylane.PauliWord")):
        if value.pauli_rep is None:
            help = "write it as Paulis, as `pennylane.pauli_decompose` does"
            raise ConfigError.of(Code.OBSERVABLE, f"`{brief(value)}` is not a sum of Pauli words", help=help)
        return numbered_text((word.items(), number) for word, number in value.pauli_rep.items())
    if "openfermion.FermionOperator" in kinds:
        help = "map it to qubits first, as `openfermion.jordan_wigner` does"
        raise ConfigError.of(Code.OBSERVABLE, "the operator is fermionic", help=help)
    return None


def printed_as_qiskit(terms: Iterable[tuple[str, complex]]) -> str:
    """With every digit. Such labels keep their order, and must be as wide as the circuit."""
    labels, numbers = zip(*terms, strict=True)
    return f"SparsePauliOp({list(map(str, labels))}, coeffs=[{', '.join(map(_number, numbers))}])"


def numbered_text(terms: Iterable[tuple[Iterable[tuple[Any, Any]], Any]]) -> str:
    """From each term's pairs of a qubit and a letter, and its coefficient."""

    def factor(qubit: Any, letter: Any) -> str:
        if not hasattr(qubit, "__index__") or qubit < 0:
            message = f"`{brief(qubit)}` does not say which of the circuit's qubits it is"
            raise ConfigError.of(Code.OBSERVABLE, message, help="map the qubits or wires to numbers first")
        return f"{letter}{qubit}"

    parts = (
        f"{_number(number)} {' '.join(factor(*one) for one in factors) or 'I'}" for factors, number in terms
    )
    return " + ".join(parts) or "0 I"


def _number(value: Any) -> str:
    try:
        number = complex(value)
    except TypeError:
        number = complex(math.nan)
    if not math.isfinite(abs(number)):
        raise ConfigError.of(
            Code.OBSERVABLE, f"the coefficient `{brief(value)}` is no finite number", help="give it a value"
        )
    return repr(number if number.imag else number.real)
